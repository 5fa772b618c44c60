//! Cron expressions in both dialects. The `cron` crate reads the fields; the calendar and the time
//! zone are ours, because it knows neither Unix days, `L`, `W` and `#`, nor daylight saving.

use anyhow::{Result, anyhow, bail, ensure};
use chrono::{
    Datelike, LocalResult, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Timelike,
};
use chrono_tz::Tz;
use cron::TimeUnitSpec;

use super::days::Days;
use crate::base::time::Timestamp;

const LAST_YEAR: i32 = 2100;

#[derive(Debug, Clone)]
pub struct Cron {
    seconds: Vec<u32>,
    minutes: Vec<u32>,
    hours: Vec<u32>,
    days: Days,
    months: Vec<u32>,
    years: Option<Vec<u32>>,
    timezone: Tz,
}

impl Cron {
    pub fn parse(expression: &str, timezone: Tz) -> Result<Self> {
        let expression = match expression.trim().to_ascii_lowercase().as_str() {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            _ => expression,
        }
        .to_ascii_uppercase();
        let (second, minute, hour, month, year, days) =
            match expression.split_whitespace().collect::<Vec<_>>()[..] {
                [minute, hour, date, month, weekday] => {
                    ("0", minute, hour, month, None, Days::unix(date, weekday)?)
                }
                [second, minute, hour, date, month, weekday, ref year @ ..] if year.len() <= 1 => (
                    second,
                    minute,
                    hour,
                    month,
                    year.first().copied(),
                    Days::quartz(date, weekday)?,
                ),
                ref fields => {
                    bail!(
                        "expected 5 fields (Unix) or 6 or 7 (Quartz), found {}",
                        fields.len()
                    )
                }
            };
        let cron = Self {
            seconds: Field::Second.read(second)?,
            minutes: Field::Minute.read(minute)?,
            hours: Field::Hour.read(hour)?,
            days,
            months: Field::Month.read(month)?,
            years: year.map(|year| Field::Year.read(year)).transpose()?,
            timezone,
        };
        ensure!(
            cron.next_after(Timestamp::UNIX_EPOCH).is_some(),
            "no such day ever comes"
        );
        Ok(cron)
    }

    /// The first run strictly after `time`.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let first_run_after = |local| {
            std::iter::successors(self.next_local(local), |&local| self.next_local(local))
                .flat_map(|local| self.instants(local))
                .flatten()
                .find(|&run| run > time)
        };
        let local = time.with_timezone(&self.timezone).naive_local();
        // Before the clocks go back, earlier readings of the clock are still to come.
        let repeated = match self.timezone.from_local_datetime(&local) {
            LocalResult::Ambiguous(first, second) if time < second => {
                first_run_after(local - (second - first))
            }
            _ => None,
        };
        first_run_after(local).into_iter().chain(repeated).min()
    }

    /// When the job runs for one reading of the clock. A job for every hour follows real time. Any
    /// other runs once: on the first pass of a repeated hour, or as soon as a skipped one is over.
    fn instants(&self, local: NaiveDateTime) -> [Option<Timestamp>; 2] {
        let is_hourly = self.hours.len() == 24;
        let instants = match self.timezone.from_local_datetime(&local) {
            LocalResult::Single(only) => [Some(only), None],
            LocalResult::Ambiguous(first, second) => [Some(first), is_hourly.then_some(second)],
            LocalResult::None if is_hourly => [None, None],
            LocalResult::None => [
                chrono_tz::GapInfo::new(&local, &self.timezone).and_then(|gap| gap.end),
                None,
            ],
        };
        instants.map(|instant| Some(instant?.to_utc()))
    }

    fn next_local(&self, after: NaiveDateTime) -> Option<NaiveDateTime> {
        let start = after.with_nanosecond(0)? + TimeDelta::seconds(1);
        let days = start
            .date()
            .iter_days()
            .take_while(|day| day.year() <= LAST_YEAR);
        days.filter(|&day| self.runs_on(day)).find_map(|day| {
            let earliest = if day == start.date() {
                start.time()
            } else {
                NaiveTime::MIN
            };
            Some(day.and_time(self.first_time_from(earliest)?))
        })
    }

    fn runs_on(&self, day: NaiveDate) -> bool {
        self.months.contains(&day.month())
            && self
                .years
                .as_ref()
                .is_none_or(|years| years.contains(&day.year_ce().1))
            && self.days.include(day)
    }

    fn first_time_from(&self, earliest: NaiveTime) -> Option<NaiveTime> {
        self.hours
            .iter()
            .flat_map(|&hour| self.minutes.iter().map(move |&minute| (hour, minute)))
            .filter(|&start| start >= (earliest.hour(), earliest.minute()))
            .flat_map(|(hour, minute)| {
                self.seconds
                    .iter()
                    .flat_map(move |&second| NaiveTime::from_hms_opt(hour, minute, second))
            })
            .find(|&time| time >= earliest)
    }
}

/// In the order of a Quartz expression.
#[derive(Clone, Copy)]
pub(super) enum Field {
    Second,
    Minute,
    Hour,
    Date,
    Month,
    /// From Sunday as 1.
    Weekday,
    Year,
}

impl Field {
    /// The values that `text` stands for, in order.
    pub fn read(self, text: &str) -> Result<Vec<u32>> {
        let (name, range) = match self {
            Self::Second => ("second", "0 to 59"),
            Self::Minute => ("minute", "0 to 59"),
            Self::Hour => ("hour", "0 to 23"),
            Self::Date => ("day of the month", "1 to 31"),
            Self::Month => ("month", "1 to 12, or JAN to DEC"),
            Self::Weekday => ("day of the week", "1 to 7 from Sunday, or SUN to SAT"),
            Self::Year => ("year", "1970 to 2100"),
        };
        let mut values = Vec::new();
        for part in text.split(',') {
            // Quartz takes `/15` for `*/15`.
            let whole = if part.starts_with('/') {
                &format!("*{part}")
            } else {
                part
            };
            let read = self
                .read_part(whole)
                .or_else(|| self.read_wrapping_range(whole));
            values.extend(read.ok_or_else(|| anyhow!("`{part}` is not a valid {name} ({range})"))?);
        }
        values.sort_unstable();
        values.dedup();
        Ok(values)
    }

    fn read_part(self, part: &str) -> Option<Vec<u32>> {
        let mut fields = ["*"; 7];
        fields[self as usize] = Some(part).filter(|part| !part.is_empty())?;
        let schedule: cron::Schedule = fields.join(" ").parse().ok()?;
        Some(match self {
            Self::Second => schedule.seconds().iter().collect(),
            Self::Minute => schedule.minutes().iter().collect(),
            Self::Hour => schedule.hours().iter().collect(),
            Self::Date => schedule.days_of_month().iter().collect(),
            Self::Month => schedule.months().iter().collect(),
            Self::Weekday => schedule.days_of_week().iter().collect(),
            Self::Year => schedule.years().iter().collect(),
        })
    }

    /// `22-2` or `FRI-MON`, and steps as long as the field, like `*/60`: the crate refuses them.
    fn read_wrapping_range(self, part: &str) -> Option<Vec<u32>> {
        let all = self.read_part("*")?;
        let index = |bound| match self.read_part(bound)?[..] {
            [value] => all.iter().position(|&other| other == value),
            _ => None,
        };
        let (range, step) = part.split_once('/').unwrap_or((part, "1"));
        let step = step
            .parse()
            .ok()
            .filter(|step| (1..=all.len()).contains(step))?;
        let (from, to) = match range.split_once('-') {
            Some((from, to)) => (index(from)?, index(to)?),
            None if range == "*" => (0, all.len() - 1),
            None => (index(range)?, all.len() - 1),
        };
        let length = (to + all.len() - from) % all.len() + 1;
        Some(
            all.iter()
                .copied()
                .cycle()
                .skip(from)
                .take(length)
                .step_by(step)
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `from` and the runs are local times, the runs with their offset and without the year.
    #[track_caller]
    fn check(expression: &str, zone: &str, from: &str, expected: &[&str]) {
        let zone: Tz = zone.parse().unwrap();
        let cron = Cron::parse(expression, zone).unwrap();
        let from = NaiveDateTime::parse_from_str(from, "%F %R").unwrap();
        let from = zone.from_local_datetime(&from).earliest().unwrap().to_utc();
        let runs: Vec<_> =
            std::iter::successors(cron.next_after(from), |&run| cron.next_after(run))
                .take(expected.len())
                .map(|run| {
                    run.with_timezone(&zone)
                        .format("%a %m-%d %T%:::z")
                        .to_string()
                })
                .collect();
        assert_eq!(runs, expected);
    }

    #[track_caller]
    fn check_days(expression: &str, expected: &[&str]) {
        let runs: Vec<_> = expected
            .iter()
            .map(|day| format!("{day} 00:00:00+00"))
            .collect();
        check(
            expression,
            "UTC",
            "2026-01-01 00:00",
            &runs.iter().map(String::as_str).collect::<Vec<_>>(),
        );
    }

    #[test]
    fn sunday_is_0_or_7_in_unix_and_1_in_quartz() {
        for sunday in [
            "0 0 * * 0",
            "0 0 * * 7",
            "0 0 * * sun",
            "0 0 0 ? * 1",
            "0 0 0 ? * SUN *",
            "@weekly",
        ] {
            check_days(sunday, &["Sun 01-04", "Sun 01-11"]);
        }
        for weekend in [
            "0 0 * * 5-7",
            "0 0 * * 0,5,6",
            "0 0 * * fri-sun",
            "0 0 0 ? * 6-1",
        ] {
            check_days(
                weekend,
                &["Fri 01-02", "Sat 01-03", "Sun 01-04", "Fri 01-09"],
            );
        }
        check_days("0 0 * * */3", &["Sat 01-03", "Sun 01-04", "Wed 01-07"]);
        check_days(
            "0 0 * * 0-7",
            &["Fri 01-02", "Sat 01-03", "Sun 01-04", "Mon 01-05"],
        );
    }

    #[test]
    fn a_step_needs_no_start() {
        check(
            "0 /15 * * * ?",
            "UTC",
            "2026-01-01 00:40",
            &["Thu 01-01 00:45:00+00", "Thu 01-01 01:00:00+00"],
        );
        check_days("0 0 0 /10 * ?", &["Sun 01-11", "Wed 01-21"]);
    }

    #[test]
    fn unix_runs_on_either_day_when_both_are_given() {
        check_days("0 0 6 * 5", &["Fri 01-02", "Tue 01-06", "Fri 01-09"]);
        check_days("0 0 */2 * 5", &["Fri 01-09", "Fri 01-23"]);
    }

    #[test]
    fn last_days() {
        check_days("0 0 0 L * ?", &["Sat 01-31", "Sat 02-28", "Tue 03-31"]);
        check_days("0 0 0 L-2 * ?", &["Thu 01-29", "Thu 02-26"]);
        check_days("0 0 0 LW * ?", &["Fri 01-30", "Fri 02-27", "Tue 03-31"]);
        check_days("0 0 0 ? * 6L", &["Fri 01-30", "Fri 02-27", "Fri 03-27"]);
        check_days("0 0 0 ? * L", &["Sat 01-03", "Sat 01-10"]);
        check_days("0 0 * * 5L", &["Fri 01-30"]);
    }

    #[test]
    fn the_nearest_weekday_stays_in_its_month() {
        check_days("0 0 0 15W 2,8 ?", &["Mon 02-16", "Fri 08-14"]);
        check_days("0 0 0 1W 8 ?", &["Mon 08-03"]);
        check_days("0 0 0 31W 4,5 ?", &["Fri 05-29"]);
    }

    #[test]
    fn nth_weekdays() {
        check_days("0 0 0 ? * 6#3", &["Fri 01-16", "Fri 02-20"]);
        check_days("0 0 0 ? * MON#5", &["Mon 03-30", "Mon 06-29"]);
    }

    #[test]
    fn steps_and_ranges_over_midnight() {
        check(
            "10/25 * * * * ?",
            "UTC",
            "2026-01-01 00:00",
            &[
                "Thu 01-01 00:00:10+00",
                "Thu 01-01 00:00:35+00",
                "Thu 01-01 00:01:10+00",
            ],
        );
        check(
            "*/60 23-0 * * *",
            "UTC",
            "2026-01-01 12:00",
            &[
                "Thu 01-01 23:00:00+00",
                "Fri 01-02 00:00:00+00",
                "Fri 01-02 23:00:00+00",
            ],
        );
    }

    #[test]
    fn a_daily_job_runs_once_on_both_daylight_saving_days() {
        let berlin = |from, runs| check("30 2 * * *", "Europe/Berlin", from, runs);
        berlin(
            "2026-03-28 12:00",
            &["Sun 03-29 03:00:00+02", "Mon 03-30 02:30:00+02"],
        );
        berlin(
            "2026-10-24 12:00",
            &["Sun 10-25 02:30:00+02", "Mon 10-26 02:30:00+01"],
        );
        berlin("2026-10-25 02:45", &["Mon 10-26 02:30:00+01"]);
    }

    #[test]
    fn an_hourly_job_keeps_its_pace_on_both() {
        let berlin = |from, runs| check("15,45 * * * *", "Europe/Berlin", from, runs);
        berlin(
            "2026-03-29 01:30",
            &["Sun 03-29 01:45:00+01", "Sun 03-29 03:15:00+02"],
        );
        berlin(
            "2026-10-25 02:00",
            &[
                "Sun 10-25 02:15:00+02",
                "Sun 10-25 02:45:00+02",
                "Sun 10-25 02:15:00+01",
                "Sun 10-25 02:45:00+01",
                "Sun 10-25 03:15:00+01",
            ],
        );
    }

    #[test]
    fn a_year_ends_the_schedule() {
        let cron = Cron::parse("0 0 0 1 1 ? 2027", Tz::UTC).unwrap();
        let only = cron.next_after(Timestamp::UNIX_EPOCH).unwrap();
        assert_eq!((only.year(), cron.next_after(only)), (2027, None));
    }

    #[test]
    fn mistakes_are_named() {
        for (expression, cause) in [
            ("61 * * * *", "`61` is not a valid minute"),
            ("* * * *", "found 4"),
            ("0 0 * * 8", "`8` is not a valid day of the week"),
            ("0 0 0 ? * 0", "`0` is not a valid day of the week"),
            ("0 0 0 ? * 2#6", "`2#6`"),
            ("0 0 0 1 * MON", "write `?`"),
            ("0 0 30 2 *", "no such day"),
            ("*/0 * * * *", "`*/0`"),
            ("1,,2 * * * *", "not a valid minute"),
        ] {
            let error = Cron::parse(expression, Tz::UTC).unwrap_err().to_string();
            assert!(error.contains(cause), "{expression}: {error}");
        }
    }
}
