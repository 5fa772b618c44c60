//! jq's functions of time, which follow C's. A "broken down" time is an array of the year, the month
//! from 0, the day, hour, minute and second, the weekday and the day of the year from 0.

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use chrono::{DateTime, Datelike, NaiveDate, TimeDelta, Timelike, Utc};
use jaq_json::{Num, Val};
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use jiff::tz::TimeZone;

use super::value::{Error, Result, describe, elements_of, number_of, string, text_of};

type Time = DateTime<Utc>;

pub fn gmtime(seconds: &Val) -> Result<Val> {
    let number = number_of(seconds)?;
    let mut fields = break_down(time_of(seconds)?);
    if number.fract() != 0.0 {
        fields[5] = (number_of(&fields[5])? + (number - number.floor())).into();
    }
    Ok(fields.into_iter().collect())
}

pub fn mktime(fields: &Val) -> Result<Val> {
    elements_of(fields)?;
    Ok(Val::Num(Num::from_integral(time_of(fields)?.timestamp())))
}

pub fn strftime(time: &Val, format: &Val) -> Result<Val> {
    let seconds = jiff::Timestamp::from_second(time_of(time)?.timestamp()).map_err(Error::str)?;
    let format = replace_codes(text_of(format)?, &[("%Z", "GMT")]);
    BrokenDownTime::from(&seconds.to_zoned(TimeZone::UTC))
        .to_string_with_config(&Config::new().custom(PosixCustom::new()), format)
        .map(Val::from)
        .map_err(Error::str)
}

/// As in jq, an offset or a zone is read and has no effect.
pub fn strptime(text: &Val, format: &Val) -> Result<Val> {
    let mismatch = || Error::str(format!("date {text} does not match format {format}"));
    let mut parsed = Parsed::new();
    // C takes long and short names alike, and any spelling of an offset.
    let codes = [("%a", "%A"), ("%b", "%B"), ("%h", "%B"), ("%z", "%#z"), (".%f", "%.f")];
    let lenient = replace_codes(text_of(format)?, &codes);
    let rest = parse_and_remainder(&mut parsed, text_of(text)?, StrftimeItems::new(&lenient))
        .map_err(|_| mismatch())?;
    if !rest.is_empty() && !rest.starts_with(char::is_whitespace) {
        return Err(mismatch());
    }
    let mut fields = match parsed.timestamp() {
        Some(seconds) => break_down(Time::from_timestamp(seconds, 0).ok_or_else(mismatch)?),
        None => fields_of(&parsed).ok_or_else(mismatch)?,
    };
    fields.extend((!rest.is_empty()).then(|| string(rest)));
    Ok(fields.into_iter().collect())
}

fn replace_codes(format: &str, codes: &[(&str, &str)]) -> String {
    let replace_in =
        |part: &str| codes.iter().fold(part.to_owned(), |part, (old, new)| part.replace(old, new));
    format.split("%%").map(replace_in).collect::<Vec<_>>().join("%%")
}

/// What the text does not give is 0, the day too, and 1900 for the year.
fn fields_of(parsed: &Parsed) -> Option<Vec<Val>> {
    let short_year = parsed.year_mod_100().map(|year| year + if year < 69 { 2000 } else { 1900 });
    let by_count =
        [parsed.ordinal(), parsed.week_from_sun(), parsed.week_from_mon(), parsed.isoweek()];
    let (year, month, day) = if parsed.day().is_none() && by_count.iter().any(Option::is_some) {
        let date = parsed.to_naive_date().ok()?;
        (date.year(), date.month(), date.day())
    } else {
        let year = parsed.year().or(short_year).unwrap_or(1900);
        (year, parsed.month().unwrap_or(1), parsed.day().unwrap_or(0))
    };
    let hour = 12 * parsed.hour_div_12().unwrap_or(0) + parsed.hour_mod_12().unwrap_or(0);
    let [minute, second] = [parsed.minute(), parsed.second()].map(Option::unwrap_or_default);
    let date = NaiveDate::from_ymd_opt(year, month, 1)? + TimeDelta::days(i64::from(day) - 1);
    let weekday = parsed.weekday().unwrap_or(date.weekday()).num_days_from_sunday();
    let day_of_year = (date - NaiveDate::from_yo_opt(year, 1)?).num_days() as isize;
    let middle = [month - 1, day, hour, minute, second, weekday].map(|field| field as isize);
    Some([year as isize].into_iter().chain(middle).chain([day_of_year]).map(Val::from).collect())
}

fn break_down(time: Time) -> Vec<Val> {
    let weekday = time.weekday().num_days_from_sunday();
    let rest = [
        time.month0(),
        time.day(),
        time.hour(),
        time.minute(),
        time.second(),
        weekday,
        time.ordinal0(),
    ];
    [time.year() as isize]
        .into_iter()
        .chain(rest.map(|field| field as isize))
        .map(Val::from)
        .collect()
}

/// Reads Unix seconds or a broken down time. A field may overflow, as the 32nd of January does.
fn time_of(value: &Val) -> Result<Time> {
    let time = match value {
        Val::Arr(elements) => {
            let mut fields = [1900, 0, 0, 0, 0, 0];
            for (field, element) in fields.iter_mut().zip(elements.iter()) {
                *field = i64::from(number_of(element)? as i32);
            }
            let [year, month, day, hour, minute, second] = fields;
            let year = (year + month.div_euclid(12)) as i32;
            let start = NaiveDate::from_ymd_opt(year, month.rem_euclid(12) as u32 + 1, 1);
            let seconds = (((day - 1) * 24 + hour) * 60 + minute) * 60 + second;
            start.and_then(|start| {
                start
                    .and_time(Default::default())
                    .and_utc()
                    .checked_add_signed(TimeDelta::seconds(seconds))
            })
        }
        seconds => Time::from_timestamp(number_of(seconds)? as i64, 0),
    };
    // Milliseconds that are taken for seconds would give a year of five digits.
    time.filter(|time| (0..=9999).contains(&time.year()))
        .ok_or_else(|| Error::str(format!("{} is out of the range of times", describe(value))))
}
