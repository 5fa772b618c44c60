//! Reads times in the formats that APIs use, and writes others in the same format.
//! [`TimeSettings`] does both, and supplies the zone or the unit that a text leaves out.

use chrono::{DateTime, NaiveDateTime, SubsecRound, TimeDelta, TimeZone};
use chrono_tz::{GapInfo, Tz};

use super::Timestamp;
use super::local::{LocalTime, parse_offset};

/// This is the one format with something after its zone, as in `Sun Mar 01 08:10:00 +0000 2026`.
const YEAR_LAST_FORMAT: &str = "%a %b %d %T %z %Y";

const MICROSECONDS_PER_SECOND: f64 = 1e6;
/// A fraction of a second is taken to count in one of these steps, given in microseconds.
const FRACTION_STEPS: [u32; 4] = [100_000, 10_000, 1000, 1];

/// What a source's times mean where they do not say so themselves.
#[derive(Debug, Clone, Copy)]
pub struct TimeSettings {
    /// The zone of a time that names none.
    pub zone: Tz,
    /// How many units of a Unix time make a second. Without it, a number is not a time.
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
    /// Parses a time in any of the known formats.
    pub fn read(&self, text: &str) -> Option<Timestamp> {
        let text = text.trim();
        if let Ok(time) = DateTime::parse_from_rfc3339(text) {
            return Some(time.to_utc());
        }
        if let Some(per_second) = self.per_second
            && is_number(text)
        {
            return read_unix_time(text, per_second);
        }
        let Some(local) = LocalTime::parse(text) else {
            let time = DateTime::parse_from_str(text, YEAR_LAST_FORMAT).ok()?;
            return Some(time.to_utc());
        };
        let date_time = local.date_time + local.fraction()?;
        let Some(zone) = local.zone() else {
            return self.in_default_zone(date_time);
        };
        let offset = parse_offset(zone)?;
        let time = offset.from_local_datetime(&date_time).single()?;
        Some(time.to_utc())
    }

    /// Returns the time `seconds` later, in the format of `text`. A format without seconds rounds
    /// down.
    pub fn shift(&self, text: &str, seconds: i64) -> Option<String> {
        let text = text.trim();
        let delta = TimeDelta::try_seconds(seconds)?;
        let shifted = self.read(text)?.checked_add_signed(delta)?;
        if let Some(per_second) = self.per_second
            && is_number(text)
        {
            return shift_unix_time(text, seconds.checked_mul(per_second)?);
        }
        let Some(local) = LocalTime::parse(text) else {
            let time = DateTime::parse_from_str(text, YEAR_LAST_FORMAT).ok()?;
            return Some((time + delta).format(YEAR_LAST_FORMAT).to_string());
        };
        let date_time = if local.zone().is_some() || local.is_date_only() {
            local.date_time + delta
        } else {
            // The default zone may change its offset between the two times.
            shifted.with_timezone(&self.zone).naive_local()
        };
        let start = date_time.format(local.format);
        Some(format!("{start}{}", local.suffix))
    }

    /// Returns `time` in the format and zone of the `example`. It is rounded down to what that format
    /// can say, and to a millisecond.
    pub fn format_like(&self, example: &str, time: Timestamp) -> Option<String> {
        let example = example.trim();
        let time = time.trunc_subsecs(3);
        if let Some(per_second) = self.per_second
            && is_number(example)
        {
            let units = i128::from(time.timestamp_millis()) * i128::from(per_second) / 1000;
            return Some(units.max(0).to_string());
        }
        let Some(local) = LocalTime::parse(example) else {
            let example = DateTime::parse_from_str(example, YEAR_LAST_FORMAT).ok()?;
            let time = time.with_timezone(example.offset());
            return Some(time.format(YEAR_LAST_FORMAT).to_string());
        };
        let date_time = match local.zone() {
            Some(zone) => time.with_timezone(&parse_offset(zone)?).naive_local(),
            None => time.with_timezone(&self.zone).naive_local(),
        };
        Some(local.format_like(date_time))
    }

    /// Returns the first instant after the day, minute, second or fraction that `text` stands for.
    /// `time` is what [`TimeSettings::read`] has returned for it.
    pub fn end_of_tick(&self, text: &str, time: Timestamp) -> Option<Timestamp> {
        let tick = match LocalTime::parse(text.trim()) {
            Some(local) if local.is_date_only() => {
                // A day is not always 24 hours long.
                let next_midnight = local.date_time.checked_add_signed(TimeDelta::days(1))?;
                return self.in_default_zone(next_midnight);
            }
            Some(local) if local.ends_with_minutes() => TimeDelta::minutes(1),
            _ => apparent_precision(time)?,
        };
        time.checked_add_signed(tick)
    }

    /// Returns the instant of a local time. If daylight saving repeats that time, it is the first
    /// of the two, and if it skips that time, it is the end of the gap.
    fn in_default_zone(&self, local: NaiveDateTime) -> Option<Timestamp> {
        let time = match self.zone.from_local_datetime(&local).earliest() {
            Some(time) => time,
            None => GapInfo::new(&local, &self.zone)?.end?,
        };
        Some(time.to_utc())
    }
}

fn is_number(text: &str) -> bool {
    let is_in_number = |byte: u8| byte.is_ascii_digit() || byte == b'.';
    !text.is_empty() && text.bytes().all(is_in_number)
}

fn read_unix_time(number: &str, per_second: i64) -> Option<Timestamp> {
    let seconds = number.parse::<f64>().ok()? / per_second as f64;
    let microseconds = (seconds * MICROSECONDS_PER_SECOND).round();
    Timestamp::from_timestamp_micros(microseconds as i64)
}

/// Adds `units` to the whole part of a number, down to zero at most. The fraction keeps its digits.
fn shift_unix_time(number: &str, units: i64) -> Option<String> {
    let point = number.find('.').unwrap_or(number.len());
    let (whole, fraction) = number.split_at(point);
    let shifted = whole.parse::<i64>().ok()?.checked_add(units)?;
    Some(format!("{}{fraction}", shifted.max(0)))
}

/// Returns the largest step, up to a second, of which the time is a multiple.
fn apparent_precision(time: Timestamp) -> Option<TimeDelta> {
    let microseconds = time.timestamp_subsec_micros();
    if microseconds == 0 {
        // Many APIs keep whole seconds, and write `.000`.
        return Some(TimeDelta::seconds(1));
    }
    let step = FRACTION_STEPS
        .into_iter()
        .find(|step| microseconds.is_multiple_of(*step))?;
    Some(TimeDelta::microseconds(step.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shifted_time_keeps_its_format() {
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
    fn a_tick_is_as_long_as_its_format_says() {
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
}
