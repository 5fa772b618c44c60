//! Takes the text of a time apart. [`LocalTime`] is the date and time of day at its start, and
//! gives access to the fraction and the zone that may follow.

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, TimeDelta, Timelike};

/// A time may start in any of these formats, which are tried in this order.
const DATE_TIME_FORMATS: [&str; 11] = [
    "%Y-%m-%dT%T",
    "%Y-%m-%d %T",
    "%Y-%m-%dt%T",
    "%Y/%m/%d %T",
    "%Y%m%dT%H%M%S",
    "%Y-%m-%dT%R",
    "%Y-%m-%d %R",
    "%Y/%m/%d %R",
    "%a, %d %b %Y %T",
    "%d %b %Y %T",
    "%a, %d %b %Y %R",
];
/// Nothing may follow a date in one of these formats.
const DATE_FORMATS: [&str; 2] = ["%Y-%m-%d", "%Y/%m/%d"];

const NANOSECONDS_PER_SECOND: f64 = 1e9;

/// The date and time of day that a text starts with, before any zone is applied.
pub(super) struct LocalTime<'a> {
    /// The date and time in whole seconds. For a date alone it is midnight.
    pub date_time: NaiveDateTime,
    /// The strftime format in which `date_time` is written.
    pub format: &'static str,
    /// The rest of the text, such as `.250 +01:00[Europe/Paris]`.
    pub suffix: &'a str,
}

impl<'a> LocalTime<'a> {
    /// Parses the start of a text. It returns `None` if no known format fits.
    pub fn parse(text: &'a str) -> Option<Self> {
        // `%Y` would also take the day in 31-12-26 for a year.
        let starts_with_year = text
            .as_bytes()
            .first_chunk::<4>()
            .is_some_and(|year| year.iter().all(u8::is_ascii_digit));
        let may_fit = |format: &&str| format.starts_with("%Y") == starts_with_year;

        for format in DATE_TIME_FORMATS.into_iter().filter(may_fit) {
            if let Ok((date_time, suffix)) = NaiveDateTime::parse_and_remainder(text, format) {
                return Some(Self {
                    date_time,
                    format,
                    suffix,
                });
            }
        }
        for format in DATE_FORMATS.into_iter().filter(may_fit) {
            if let Ok(date) = NaiveDate::parse_from_str(text, format) {
                return Some(Self {
                    date_time: date.into(),
                    format,
                    suffix: "",
                });
            }
        }
        None
    }

    /// Returns whether the text is a date without a time of day.
    pub fn is_date_only(&self) -> bool {
        DATE_FORMATS.contains(&self.format)
    }

    /// Returns whether the time of day is written in hours and minutes only.
    pub fn ends_with_minutes(&self) -> bool {
        self.format.ends_with("%R")
    }

    /// Returns the fraction of a second, which is zero if there is none and `None` if it is
    /// malformed.
    pub fn fraction(&self) -> Option<TimeDelta> {
        let fraction = &self.suffix[..self.fraction_length()];
        if !fraction.is_empty() && !fraction.starts_with('.') {
            return None;
        }
        let seconds: f64 = format!("0{fraction}").parse().ok()?;
        let nanoseconds = (seconds * NANOSECONDS_PER_SECOND).round();
        Some(TimeDelta::nanoseconds(nanoseconds as i64))
    }

    /// Returns the zone if there is one: `+01:00` for the suffix `.250 +01:00[Europe/Paris]`.
    pub fn zone(&self) -> Option<&'a str> {
        let after_fraction = &self.suffix[self.fraction_length()..];
        let zone = after_fraction.split('[').next()?.trim();
        if zone.is_empty() { None } else { Some(zone) }
    }

    /// Returns `date_time` in the format of this text, with as many digits for the fraction and with
    /// the same zone.
    pub fn format_like(&self, date_time: NaiveDateTime) -> String {
        let (fraction, zone) = self.suffix.split_at(self.fraction_length());
        let digits = format!(".{:09}", date_time.nanosecond());
        let width = fraction.len();
        format!(
            "{}{digits:0<width$.width$}{zone}",
            date_time.format(self.format)
        )
    }

    fn fraction_length(&self) -> usize {
        self.suffix
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(self.suffix.len())
    }
}

/// Parses a zone such as `Z`, `UTC`, `+0100` or `EST`.
pub(super) fn parse_offset(zone: &str) -> Option<FixedOffset> {
    // chrono reads all these forms only as part of a time, so the zone is put after a made-up one.
    let as_iso_8601 = format!("2000-01-01 00:00 {}", zone.replace("UTC", "Z"));
    let time = DateTime::parse_from_str(&as_iso_8601, "%F %R %#z")
        .or_else(|_| DateTime::parse_from_rfc2822(&format!("1 Jan 2000 00:00 {zone}")))
        .ok()?;
    Some(time.timezone())
}
