//! Converts the dates of a feed, which publishers write in many formats, to RFC 3339 in UTC.
//!
//! A text is first taken apart into a [`ParsedDate`]. The [`DateReader`] then applies the zone that
//! the text names, or else the source's own.

use std::cell::OnceCell;

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use jiff::tz::TimeZone;
use poller_sdk::Result;

use super::zones;
use crate::excerpt;

const ISO_DATE_FORMAT: &str = "%Y-%m-%d";
/// The date of RFC 822, in its own order and in the American one.
const MAIL_DATE_FORMATS: [&str; 2] = ["%d %B %Y", "%B %d %Y"];
/// No format has the day and the month as two numbers before the year, as their order is unknown.
const OTHER_DATE_FORMATS: [&str; 4] = ["%Y/%m/%d", "%B %d, %Y", "%d-%B-%Y", "%d %B, %Y"];
const ISO_TIME_FORMAT: &str = "%H:%M:%S%.f";
const TIME_FORMATS: [&str; 4] = ["%I:%M:%S %p", "%I:%M %p", ISO_TIME_FORMAT, "%H:%M"];

/// Reads the dates of one feed, and remembers the first that it could not read.
pub struct DateReader {
    /// The zone of a date that names none.
    default_zone: TimeZone,
    first_failure: OnceCell<String>,
}

/// Returns a date in UTC only if it is close to RFC 3339 or RFC 822. The result does not depend on
/// the config, so it can go into an entry's id.
pub fn read_standard(text: &str) -> Option<String> {
    let repaired = repair(text);
    let date = ParsedDate::parse(&repaired)?;
    if date.is_standard() {
        date.format_in_utc(&TimeZone::UTC)
    } else {
        None
    }
}

impl DateReader {
    /// Returns a reader for which a date without a zone is in the IANA zone `zone_name`, or else in
    /// UTC.
    pub fn new(zone_name: Option<&str>) -> Result<Self> {
        let default_zone = zone_name.map_or(Ok(TimeZone::UTC), TimeZone::get)?;
        Ok(Self {
            default_zone,
            first_failure: OnceCell::new(),
        })
    }

    /// Returns a date in UTC, or `None` if its format or its zone is not understood.
    pub fn read(&self, text: &str) -> Option<String> {
        let repaired = repair(text);
        let utc =
            ParsedDate::parse(&repaired).and_then(|date| date.format_in_utc(&self.default_zone));
        if utc.is_none() && !text.trim().is_empty() {
            self.first_failure.get_or_init(|| text.trim().into());
        }
        utc
    }

    /// Says in the source's log that a date has become `null`, if any has.
    pub fn log_first_failure(&self) {
        if let Some(text) = self.first_failure.get() {
            eprintln!(
                "the feed's date `{}` is not understood, and is null",
                excerpt(text)
            );
        }
    }
}

/// A date as it is written, before its zone is applied.
struct ParsedDate<'a> {
    local: NaiveDateTime,
    date_format: &'static str,
    /// The format of the time, or `None` for a date without a time.
    time_format: Option<&'static str>,
    /// Whether a weekday is in English and has its comma, and an ISO date has all of its zeros.
    has_standard_start: bool,
    /// The text that follows the time.
    zone: &'a str,
}

impl<'a> ParsedDate<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (weekday, text) = split_weekday(text);
        let mut date_formats = [ISO_DATE_FORMAT]
            .into_iter()
            .chain(MAIL_DATE_FORMATS)
            .chain(OTHER_DATE_FORMATS);
        let (date_format, (date, rest)) = date_formats.find_map(|format| {
            let parsed = NaiveDate::parse_and_remainder(text, format).ok()?;
            Some((format, parsed))
        })?;
        let date_text = &text[..text.len() - rest.len()];
        let date = with_full_year(date, date_format, date_text)?;
        let has_standard_start = if weekday.is_empty() {
            date_format != ISO_DATE_FORMAT || text.starts_with(&date.to_string())
        } else {
            weekday.contains(',') && starts_with_english_weekday(weekday)
        };

        let rest = rest.trim_start_matches([' ', ',', '-', 'T', 't']);
        let mut parsed = Self {
            local: date.and_time(NaiveTime::MIN),
            date_format,
            time_format: None,
            has_standard_start,
            zone: rest,
        };
        for format in TIME_FORMATS {
            if let Ok((time, zone)) = NaiveTime::parse_and_remainder(rest, format) {
                parsed.local = date.and_time(time);
                parsed.time_format = Some(format);
                parsed.zone = zone;
                break;
            }
        }
        Some(parsed)
    }

    /// Returns whether the date is close to RFC 3339 or RFC 822.
    fn is_standard(&self) -> bool {
        if !self.has_standard_start {
            return false;
        }
        let Some(time_format) = self.time_format else {
            return self.date_format == ISO_DATE_FORMAT;
        };
        let zone = self.zone.trim();
        let is_offset = zone.starts_with(['+', '-']) && zone.len() >= "+0100".len();
        if self.date_format == ISO_DATE_FORMAT {
            let has_space_around_zone = zone != self.zone;
            time_format == ISO_TIME_FORMAT
                && !has_space_around_zone
                && (is_offset || zone.eq_ignore_ascii_case("Z"))
        } else {
            let is_twelve_hour = time_format.contains("%p");
            MAIL_DATE_FORMATS.contains(&self.date_format)
                && !is_twelve_hour
                && (is_offset || zones::is_standard(zone))
        }
    }

    /// Returns the date in RFC 3339, or `None` if its zone is not understood.
    fn format_in_utc(&self, default_zone: &TimeZone) -> Option<String> {
        let utc = self.local.checked_sub_signed(self.offset(default_zone)?)?;
        Some(utc.and_utc().format("%FT%T%.fZ").to_string())
    }

    /// Returns the date's offset from UTC, or `None` if its zone is not understood.
    fn offset(&self, default_zone: &TimeZone) -> Option<TimeDelta> {
        // A comment may follow the zone, as in `+0100 (CET)`.
        let zone = self.zone.split('(').next()?.trim().to_uppercase();
        if let Some(offset) = zones::named_offset(&zone) {
            return Some(offset);
        }
        if self.time_format.is_none() {
            return zone.is_empty().then_some(TimeDelta::zero());
        }
        if zones::is_military(&zone) {
            return Some(TimeDelta::zero());
        }
        if let Some(sign) = zone.find(['+', '-']) {
            let (reference, offset) = zone.split_at(sign);
            return match reference.trim() {
                "" | "GMT" | "UTC" | "UT" => zones::parse_offset(offset),
                _ => None,
            };
        }
        self.offset_in(default_zone, &zone)
    }

    /// Returns the offset that `zone` has at this date. Returns `None` if the date has an
    /// `abbreviation` other than the one that the zone then uses.
    fn offset_in(&self, zone: &TimeZone, abbreviation: &str) -> Option<TimeDelta> {
        // The local time passes from chrono to jiff as if it were UTC.
        let as_if_utc = jiff::Timestamp::from_second(self.local.and_utc().timestamp()).ok()?;
        let zoned = zone.to_zoned(TimeZone::UTC.to_datetime(as_if_utc)).ok()?;
        if !abbreviation.is_empty() && abbreviation != zoned.strftime("%Z").to_string() {
            return None;
        }
        Some(TimeDelta::seconds(zoned.offset().seconds().into()))
    }
}

/// Adds the century to a short year, by the rule of RFC 2822. Returns `None` if the year is only a
/// part of a number in the `text`, as the 26 in `March 2026` would be.
fn with_full_year(date: NaiveDate, format: &str, text: &str) -> Option<NaiveDate> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit());
    let is_year_first = format.starts_with("%Y");
    let digits = if is_year_first {
        numbers.next()?
    } else {
        numbers.next_back()?
    };
    let year = date.year();
    if digits.parse() != Ok(year) {
        return None;
    }
    match digits.len() {
        4 => Some(date),
        _ if is_year_first => None,
        2 if year < 50 => date.with_year(2000 + year),
        2 | 3 => date.with_year(1900 + year),
        _ => None,
    }
}

/// Corrects two habits of publishers: counting the hours from 1 to 24, and giving September four
/// letters.
fn repair(text: &str) -> String {
    text.trim().replace(" 24:", " 00:").replace("Sept ", "Sep ")
}

/// Splits a text into its weekday, which may be empty, and the rest. The weekday is not parsed,
/// because it is often wrong or in another language.
fn split_weekday(text: &str) -> (&str, &str) {
    let after_word = text.trim_start_matches(char::is_alphabetic);
    if starts_with_english_weekday(text) || after_word.starts_with(',') {
        let rest = after_word.trim_start_matches([',', ' ']);
        text.split_at(text.len() - rest.len())
    } else {
        ("", text)
    }
}

fn starts_with_english_weekday(text: &str) -> bool {
    text.get(.."Mon".len())
        .is_some_and(|start| start.parse::<chrono::Weekday>().is_ok())
}
