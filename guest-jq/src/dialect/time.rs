//! jq's time functions, which follow C's.
//!
//! They take Unix seconds or a broken-down time, which is an array of the [`TimeFields`].

use std::ops::RangeInclusive;

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, TimeDelta, Timelike, Utc};
use jaq_json::{Num, Val};
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use jiff::tz::TimeZone;

use super::value::{Error, Result, elements_of, number_of, string, text_of, value_error};

type Time = DateTime<Utc>;

/// Milliseconds that are taken for seconds would give a year of five digits, which is refused.
const VALID_YEARS: RangeInclusive<i32> = 0..=9999;
/// The year of a time that gives none, as in C.
const DEFAULT_YEAR: i32 = 1900;
/// A year of two digits is in the 1900s from this one on, and else in the 2000s, as in POSIX.
const CENTURY_PIVOT: i32 = 69;
/// The index of the second in a broken-down time.
const SECOND_INDEX: usize = 5;
/// The format codes that make chrono's parser as lenient as C's, which takes long and short names
/// alike, and an offset in any form.
const LENIENT_CODES: [(&str, &str); 5] = [
    ("%a", "%A"),
    ("%b", "%B"),
    ("%h", "%B"),
    ("%z", "%#z"),
    (".%f", "%.f"),
];

/// Returns Unix seconds as a broken-down time, whose second keeps any fraction.
pub fn gmtime(input: &Val) -> Result<Val> {
    let seconds = number_of(input)?;
    let fields = TimeFields::of(to_time(input)?);
    let mut values = fields.to_values();
    if seconds.fract() != 0.0 {
        let fraction = seconds - seconds.floor();
        values[SECOND_INDEX] = (f64::from(fields.second) + fraction).into();
    }
    Ok(values.into_iter().collect())
}

/// Returns a broken-down time as Unix seconds.
pub fn mktime(input: &Val) -> Result<Val> {
    // `to_time` would also accept a number, which `mktime` must refuse.
    elements_of(input)?;
    let seconds = to_time(input)?.timestamp();
    Ok(Val::Num(Num::from_integral(seconds)))
}

/// Formats Unix seconds or a broken-down time. This uses jiff, which has C's flags like `%^b`.
pub fn strftime(input: &Val, format: &Val) -> Result<Val> {
    let seconds = to_time(input)?.timestamp();
    let timestamp = jiff::Timestamp::from_second(seconds).map_err(Error::str)?;
    let format = replace_codes(text_of(format)?, &[("%Z", "GMT")]);
    let config = Config::new().custom(PosixCustom::new());
    let text = BrokenDownTime::from(&timestamp.to_zoned(TimeZone::UTC))
        .to_string_with_config(&config, format)
        .map_err(Error::str)?;
    Ok(text.into())
}

/// Parses a string into a broken-down time. As in jq, an offset or a zone is read and has no
/// effect, and a rest that starts with whitespace becomes one more element.
pub fn strptime(input: &Val, format: &Val) -> Result<Val> {
    let mismatch = || Error::str(format!("date {input} does not match format {format}"));
    let lenient_format = replace_codes(text_of(format)?, &LENIENT_CODES);
    let items = StrftimeItems::new(&lenient_format);
    let mut parsed = Parsed::new();
    let rest = parse_and_remainder(&mut parsed, text_of(input)?, items).map_err(|_| mismatch())?;
    if !rest.is_empty() && !rest.starts_with(char::is_whitespace) {
        return Err(mismatch());
    }
    let fields = TimeFields::from_parsed(&parsed).ok_or_else(mismatch)?;
    let mut values = fields.to_values();
    if !rest.is_empty() {
        values.push(string(rest));
    }
    Ok(values.into_iter().collect())
}

/// Replaces the codes in a format, each given as the old and the new. A `%%` stays as it is.
fn replace_codes(format: &str, replacements: &[(&str, &str)]) -> String {
    let mut parts: Vec<_> = format.split("%%").map(str::to_owned).collect();
    for part in &mut parts {
        for (old, new) in replacements {
            *part = part.replace(old, new);
        }
    }
    parts.join("%%")
}

/// The fields of a broken-down time, in the order of its array.
struct TimeFields {
    year: i32,
    /// The month, where January is 0.
    month0: u32,
    day: u32,
    hour: u32,
    minute: u32,
    second: u32,
    /// The day of the week, where Sunday is 0.
    weekday: u32,
    /// The day of the year, where 1 January is 0. It is -1 for the day 0 of January.
    day_of_year: i64,
}

impl TimeFields {
    fn of(time: Time) -> Self {
        Self {
            year: time.year(),
            month0: time.month0(),
            day: time.day(),
            hour: time.hour(),
            minute: time.minute(),
            second: time.second(),
            weekday: time.weekday().num_days_from_sunday(),
            day_of_year: time.ordinal0().into(),
        }
    }

    /// Returns the fields that `strptime` has parsed. A field that the text does not give is 0,
    /// even the day. Only the year has another default.
    fn from_parsed(parsed: &Parsed) -> Option<Self> {
        if let Some(seconds) = parsed.timestamp() {
            return Time::from_timestamp(seconds, 0).map(Self::of);
        }
        let mut year = parsed_year(parsed);
        let mut month = parsed.month().unwrap_or(1);
        let mut day = parsed.day().unwrap_or(0);
        if parsed.day().is_none() && has_week_or_day_of_year(parsed) {
            let date = parsed.to_naive_date().ok()?;
            year = date.year();
            month = date.month();
            day = date.day();
        }
        // The day may be 0 or past the end of the month, so it is added as an offset.
        let date = NaiveDate::from_ymd_opt(year, month, 1)? + TimeDelta::days(i64::from(day) - 1);
        let start_of_year = NaiveDate::from_yo_opt(year, 1)?;
        Some(Self {
            year,
            month0: month - 1,
            day,
            hour: 12 * parsed.hour_div_12().unwrap_or(0) + parsed.hour_mod_12().unwrap_or(0),
            minute: parsed.minute().unwrap_or(0),
            second: parsed.second().unwrap_or(0),
            weekday: parsed
                .weekday()
                .unwrap_or(date.weekday())
                .num_days_from_sunday(),
            day_of_year: (date - start_of_year).num_days(),
        })
    }

    fn to_values(&self) -> Vec<Val> {
        let fields = [
            self.year as isize,
            self.month0 as isize,
            self.day as isize,
            self.hour as isize,
            self.minute as isize,
            self.second as isize,
            self.weekday as isize,
            self.day_of_year as isize,
        ];
        fields.into_iter().map(Val::from).collect()
    }
}

fn parsed_year(parsed: &Parsed) -> i32 {
    match (parsed.year(), parsed.year_mod_100()) {
        (Some(year), _) => year,
        (None, Some(short_year)) if short_year < CENTURY_PIVOT => 2000 + short_year,
        (None, Some(short_year)) => 1900 + short_year,
        (None, None) => DEFAULT_YEAR,
    }
}

fn has_week_or_day_of_year(parsed: &Parsed) -> bool {
    parsed.ordinal().is_some()
        || parsed.week_from_sun().is_some()
        || parsed.week_from_mon().is_some()
        || parsed.isoweek().is_some()
}

/// Reads Unix seconds or a broken-down time.
fn to_time(value: &Val) -> Result<Time> {
    let time = match value {
        Val::Arr(elements) => from_broken_down(elements)?,
        seconds => Time::from_timestamp(number_of(seconds)? as i64, 0),
    };
    match time {
        Some(time) if VALID_YEARS.contains(&time.year()) => Ok(time),
        _ => Err(value_error(value, "is out of the range of times")),
    }
}

/// Reads a broken-down time, in which a field may overflow, as the 32nd of January does. Returns
/// `None` if the time is out of chrono's range.
fn from_broken_down(elements: &[Val]) -> Result<Option<Time>> {
    let mut fields = [i64::from(DEFAULT_YEAR), 0, 0, 0, 0, 0];
    for (field, element) in fields.iter_mut().zip(elements) {
        *field = i64::from(number_of(element)? as i32);
    }
    let [year, month0, day, hour, minute, second] = fields;
    let year = (year + month0.div_euclid(12)) as i32;
    let month = month0.rem_euclid(12) as u32 + 1;
    let Some(first_of_month) = NaiveDate::from_ymd_opt(year, month, 1) else {
        return Ok(None);
    };
    let start = first_of_month.and_time(NaiveTime::MIN).and_utc();
    let elapsed = TimeDelta::days(day - 1)
        + TimeDelta::hours(hour)
        + TimeDelta::minutes(minute)
        + TimeDelta::seconds(second);
    Ok(start.checked_add_signed(elapsed))
}
