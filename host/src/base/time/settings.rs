//! Times as APIs spell them: read, and shifted without changing the spelling.

use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta, TimeZone};
use chrono_tz::{GapInfo, Tz};

use super::Timestamp;

/// How a time starts. What follows may be a fraction and a zone.
const STARTS: [&str; 11] = [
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
const DATES: [&str; 2] = ["%Y-%m-%d", "%Y/%m/%d"];
const WITH_YEAR_LAST: &str = "%a %b %d %T %z %Y";

/// What a source's times mean where they do not say.
#[derive(Debug, Clone, Copy)]
pub struct TimeSettings {
    pub zone: Tz,
    /// How many of a number make a second, if numbers are times at all.
    pub per_second: Option<i64>,
}

impl Default for TimeSettings {
    fn default() -> Self {
        Self {
            zone: Tz::UTC,
            per_second: None,
        }
    }
}

impl TimeSettings {
    pub fn read(&self, text: &str) -> Option<Timestamp> {
        let text = text.trim();
        if let Ok(time) = DateTime::parse_from_rfc3339(text) {
            return Some(time.to_utc());
        }
        if let Some((number, per_second)) = self.number(text) {
            let seconds = number.parse::<f64>().ok()? / per_second as f64;
            return Timestamp::from_timestamp_micros((seconds * 1e6).round() as i64);
        }
        let Some((local, _, rest)) = split(text) else {
            return Some(
                DateTime::parse_from_str(text, WITH_YEAR_LAST)
                    .ok()?
                    .to_utc(),
            );
        };
        let (fraction, zone) = split_fraction(rest);
        if !fraction.is_empty() && !fraction.starts_with('.') {
            return None;
        }
        let local = local
            + TimeDelta::nanoseconds(
                (format!("0{fraction}").parse::<f64>().ok()? * 1e9).round() as i64
            );
        if zone.is_empty() {
            return self.in_zone(local);
        }
        let offset = DateTime::parse_from_str(
            &format!("2000-01-01 00:00 {}", zone.replace("UTC", "Z")),
            "%F %R %#z",
        )
        .or_else(|_| DateTime::parse_from_rfc2822(&format!("1 Jan 2000 00:00 {zone}")));
        Some(
            offset
                .ok()?
                .timezone()
                .from_local_datetime(&local)
                .single()?
                .to_utc(),
        )
    }

    /// The time `seconds` later, spelt as `text` is. A spelling without seconds rounds down.
    pub fn shift(&self, text: &str, seconds: i64) -> Option<String> {
        let (text, by) = (text.trim(), TimeDelta::try_seconds(seconds)?);
        let shifted = self.read(text)?.checked_add_signed(by)?;
        if let Some((number, per_second)) = self.number(text) {
            let (whole, fraction) = number.split_at(number.find('.').unwrap_or(number.len()));
            let whole = whole
                .parse::<i64>()
                .ok()?
                .checked_add(seconds.checked_mul(per_second)?)?;
            return Some(format!("{}{fraction}", whole.max(0)));
        }
        let Some((local, start, rest)) = split(text) else {
            return Some(
                (DateTime::parse_from_str(text, WITH_YEAR_LAST).ok()? + by)
                    .format(WITH_YEAR_LAST)
                    .to_string(),
            );
        };
        let has_zone = !split_fraction(rest).1.is_empty();
        let local = if has_zone || DATES.contains(&start) {
            local + by
        } else {
            shifted.with_timezone(&self.zone).naive_local()
        };
        Some(format!("{}{rest}", local.format(start)))
    }

    /// Returns the first instant after the day, minute, second or fraction that `text` stands for.
    /// `time` is what it was read as.
    pub fn end_of_tick(&self, text: &str, time: Timestamp) -> Option<Timestamp> {
        let format = split(text.trim()).map(|(local, format, _)| (local, format));
        let tick = match (format, time.timestamp_subsec_micros()) {
            // A day is not always 24 hours long.
            (Some((local, format)), _) if DATES.contains(&format) => {
                return self.in_zone(local.checked_add_signed(TimeDelta::days(1))?);
            }
            (Some((_, format)), _) if format.ends_with("%R") => TimeDelta::minutes(1),
            // Many APIs keep whole seconds, and write `.000`.
            (_, 0) => TimeDelta::seconds(1),
            (_, micros) => {
                let steps = [100_000, 10_000, 1000, 1];
                TimeDelta::microseconds(steps.into_iter().find(|step| micros % step == 0)?.into())
            }
        };
        time.checked_add_signed(tick)
    }

    fn number<'a>(&self, text: &'a str) -> Option<(&'a str, i64)> {
        let is_number = !text.is_empty()
            && text
                .bytes()
                .all(|byte| byte.is_ascii_digit() || byte == b'.');
        Some((text, self.per_second.filter(|_| is_number)?))
    }

    fn in_zone(&self, local: NaiveDateTime) -> Option<Timestamp> {
        let time = self.zone.from_local_datetime(&local).earliest();
        Some(
            time.or_else(|| GapInfo::new(&local, &self.zone)?.end)?
                .to_utc(),
        )
    }
}

/// The clock's reading, its format, and the rest of the text.
fn split(text: &str) -> Option<(NaiveDateTime, &'static str, &str)> {
    // `%Y` would also take the day in 31-12-26 for a year.
    let starts_with_year = text
        .as_bytes()
        .first_chunk::<4>()
        .is_some_and(|year| year.iter().all(u8::is_ascii_digit));
    let fits = |format: &&&str| format.starts_with("%Y") == starts_with_year;
    let with_time = STARTS.iter().filter(fits).find_map(|format| {
        NaiveDateTime::parse_and_remainder(text, format)
            .ok()
            .map(|(local, rest)| (local, *format, rest))
    });
    with_time.or_else(|| {
        DATES.iter().filter(fits).find_map(|format| {
            Some((
                NaiveDate::parse_from_str(text, format).ok()?.into(),
                *format,
                "",
            ))
        })
    })
}

/// `.250 +01:00[Europe/Paris]` as `.250` and `+01:00`.
fn split_fraction(rest: &str) -> (&str, &str) {
    let (fraction, zone) = rest.split_at(
        rest.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(rest.len()),
    );
    (fraction, zone.split('[').next().unwrap_or_default().trim())
}

#[test]
fn a_shifted_time_keeps_its_spelling() {
    let times = TimeSettings {
        zone: Tz::Europe__Berlin,
        per_second: Some(1),
    };
    for (text, expected) in [
        ("2026-03-01T00:02:00Z", "2026-02-28T23:57:00Z"),
        (
            "2026-03-01T08:10:00.250000+05:30",
            "2026-03-01T08:05:00.250000+05:30",
        ),
        (
            "2026-03-01T08:10:00.000+0100[Europe/Paris]",
            "2026-03-01T08:05:00.000+0100[Europe/Paris]",
        ),
        ("2026-03-01 08:10:00 UTC", "2026-03-01 08:05:00 UTC"),
        ("2026-03-29 03:02:00", "2026-03-29 01:57:00"),
        ("2026/03/01 08:10", "2026/03/01 08:05"),
        ("20260301T081000Z", "20260301T080500Z"),
        ("2026-03-01", "2026-02-28"),
        (
            "Sun, 01 Mar 2026 00:00:00 GMT",
            "Sat, 28 Feb 2026 23:55:00 GMT",
        ),
        (
            "Sun Mar 01 08:10:00 +0000 2026",
            "Sun Mar 01 08:05:00 +0000 2026",
        ),
        ("1767225600.000100", "1767225300.000100"),
        ("7", "0"),
    ] {
        assert_eq!(times.shift(text, -300).as_deref(), Some(expected));
    }
    assert_eq!(
        TimeSettings {
            per_second: Some(1000),
            ..times
        }
        .shift("1767225600123", -1)
        .unwrap(),
        "1767225599123"
    );
    for other in [
        "1767225600",
        "01/02/2026",
        "31-12-26",
        "2026-03-01 08:10123",
        "2026-03-01T08:10:00 soon",
    ] {
        assert_eq!(TimeSettings::default().read(other), None, "{other}");
    }
}

#[test]
fn a_tick_is_as_long_as_its_spelling_says() {
    let times = TimeSettings {
        zone: Tz::Europe__Berlin,
        per_second: Some(1000),
    };
    for (text, milliseconds) in [
        ("2026-03-01T08:10:00Z", 1000),
        ("2026-03-01T08:10:05.000+0100", 1000),
        ("2026-03-01T08:10:05.123Z", 1),
        ("2026-03-01 08:10", 60_000),
        ("2026-10-25", 25 * 3_600_000),
        ("1767225600000", 1000),
        ("1767225600001", 1),
    ] {
        let time = times.read(text).unwrap();
        let tick = times.end_of_tick(text, time).unwrap() - time;
        assert_eq!(tick.num_milliseconds(), milliseconds, "{text}");
    }
}
