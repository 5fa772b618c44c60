//! Cron expressions in the Unix and Quartz dialects. [`Cron`] holds the values of each [`Field`]
//! and the [`Days`], and finds the next run.
//!
//! The `cron` crate only reads the fields. The calendar and the time zone are handled here, because
//! that crate knows neither Unix days, `L`, `W` and `#`, nor daylight saving.

use std::iter;

use anyhow::{Result, bail, ensure};
use chrono::{
    Datelike, LocalResult, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Timelike,
};
use chrono_tz::{GapInfo, Tz};

use super::days::Days;
use super::field::Field;
use crate::base::time::Timestamp;

/// The search for a next run ends with this year.
const MAX_YEAR: i32 = 2100;
const HOURS_PER_DAY: usize = 24;

/// A parsed cron expression with its time zone. Each list of values is sorted.
#[derive(Debug, Clone)]
pub struct Cron {
    seconds: Vec<u32>,
    minutes: Vec<u32>,
    hours: Vec<u32>,
    days: Days,
    months: Vec<u32>,
    /// This is `None` if the expression has no field for the year.
    years: Option<Vec<u32>>,
    timezone: Tz,
}

impl Cron {
    /// Parses an expression of five fields (Unix), of six or seven (Quartz), or an alias such as
    /// `@daily`. One that never runs is an error.
    pub fn parse(expression: &str, timezone: Tz) -> Result<Self> {
        let expression = expand_alias(expression).to_ascii_uppercase();
        let fields = Fields::split(&expression)?;
        let cron = Self {
            seconds: Field::Second.parse(fields.second)?,
            minutes: Field::Minute.parse(fields.minute)?,
            hours: Field::Hour.parse(fields.hour)?,
            days: fields.days,
            months: Field::Month.parse(fields.month)?,
            years: fields
                .year
                .map(|year| Field::Year.parse(year))
                .transpose()?,
            timezone,
        };
        ensure!(
            cron.next_after(Timestamp::UNIX_EPOCH).is_some(),
            "no such day ever comes"
        );
        Ok(cron)
    }

    /// Returns the first run strictly after `time`, or `None` if there are no more.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let local = time.with_timezone(&self.timezone).naive_local();
        // Just before the clocks go back, earlier local times are still to come.
        let in_repeated_hour = match self.timezone.from_local_datetime(&local) {
            LocalResult::Ambiguous(first, second) if time < second => {
                let set_back_by = second - first;
                self.search_from(local - set_back_by, time)
            }
            _ => None,
        };
        let at_later_local_time = self.search_from(local, time);
        [at_later_local_time, in_repeated_hour]
            .into_iter()
            .flatten()
            .min()
    }

    /// Goes through the matching local times after `start`, and returns the first run after `time`.
    fn search_from(&self, start: NaiveDateTime, time: Timestamp) -> Option<Timestamp> {
        let first = self.next_local_time(start);
        iter::successors(first, |&local| self.next_local_time(local))
            .flat_map(|local| self.runs_at(local))
            .flatten()
            .find(|&run| run > time)
    }

    /// Returns the runs for one local time, which daylight saving may repeat or skip. A job for
    /// every hour follows real time. Any other runs once: the first time through a repeated hour,
    /// or as soon as a skipped one is over.
    fn runs_at(&self, local: NaiveDateTime) -> [Option<Timestamp>; 2] {
        let is_hourly = self.hours.len() == HOURS_PER_DAY;
        let runs = match self.timezone.from_local_datetime(&local) {
            LocalResult::Single(only) => [Some(only), None],
            LocalResult::Ambiguous(first, second) if is_hourly => [Some(first), Some(second)],
            LocalResult::Ambiguous(first, _) => [Some(first), None],
            LocalResult::None if is_hourly => [None, None],
            LocalResult::None => {
                let end_of_gap = GapInfo::new(&local, &self.timezone).and_then(|gap| gap.end);
                [end_of_gap, None]
            }
        };
        runs.map(|run| Some(run?.to_utc()))
    }

    /// Returns the first local time strictly after `after` that the expression matches.
    fn next_local_time(&self, after: NaiveDateTime) -> Option<NaiveDateTime> {
        let start = after.with_nanosecond(0)? + TimeDelta::seconds(1);
        let days = start
            .date()
            .iter_days()
            .take_while(|day| day.year() <= MAX_YEAR)
            .filter(|&day| self.runs_on(day));
        for day in days {
            let earliest = if day == start.date() {
                start.time()
            } else {
                NaiveTime::MIN
            };
            if let Some(time) = self.first_time_from(earliest) {
                return Some(day.and_time(time));
            }
        }
        None
    }

    fn runs_on(&self, day: NaiveDate) -> bool {
        let (_, year) = day.year_ce();
        let year_matches = self
            .years
            .as_ref()
            .is_none_or(|years| years.contains(&year));
        year_matches && self.months.contains(&day.month()) && self.days.contains(day)
    }

    /// Returns the first matching time of day that is not before `earliest`.
    fn first_time_from(&self, earliest: NaiveTime) -> Option<NaiveTime> {
        for &hour in &self.hours {
            for &minute in &self.minutes {
                if (hour, minute) < (earliest.hour(), earliest.minute()) {
                    continue;
                }
                for &second in &self.seconds {
                    if let Some(time) = NaiveTime::from_hms_opt(hour, minute, second)
                        && time >= earliest
                    {
                        return Some(time);
                    }
                }
            }
        }
        None
    }
}

/// Returns the Unix expression for an alias such as `@daily`, and any other text as it is.
fn expand_alias(expression: &str) -> &str {
    match expression.trim().to_ascii_lowercase().as_str() {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        _ => expression,
    }
}

/// The fields of an expression in either dialect. Only the days are already parsed, since their
/// meaning depends on the dialect.
struct Fields<'a> {
    second: &'a str,
    minute: &'a str,
    hour: &'a str,
    days: Days,
    month: &'a str,
    year: Option<&'a str>,
}

impl<'a> Fields<'a> {
    fn split(expression: &'a str) -> Result<Self> {
        let fields: Vec<_> = expression.split_whitespace().collect();
        match fields[..] {
            [minute, hour, date, month, weekday] => Ok(Self {
                second: "0",
                minute,
                hour,
                days: Days::parse_unix(date, weekday)?,
                month,
                year: None,
            }),
            [second, minute, hour, date, month, weekday, ref rest @ ..] if rest.len() <= 1 => {
                Ok(Self {
                    second,
                    minute,
                    hour,
                    days: Days::parse_quartz(date, weekday)?,
                    month,
                    year: rest.first().copied(),
                })
            }
            _ => bail!(
                "expected 5 fields (Unix) or 6 or 7 (Quartz), found {}",
                fields.len()
            ),
        }
    }
}
