//! The two day fields of a cron expression, where the dialects differ.

use anyhow::{Context, Result, ensure};
use chrono::{Datelike, NaiveDate, Weekday};

use super::cron::Field;

#[derive(Debug, Clone)]
pub struct Days {
    dates: Vec<Rule>,
    weekdays: Vec<Rule>,
    /// Whether a day need match only one of the fields.
    either: bool,
}

/// Weekdays count from Sunday as 1.
#[derive(Debug, Clone, Copy)]
enum Rule {
    Date(u32),
    /// `L`, `L-2`
    BeforeLastDate(u32),
    /// `15W`
    WorkdayNearest(u32),
    /// `LW`, `L-2W`
    WorkdayNearestBeforeLast(u32),
    Weekday(u32),
    /// `6L`
    LastWeekday(u32),
    /// `6#3`
    NthWeekday(u32, u32),
}

impl Days {
    pub fn unix(dates: &str, weekdays: &str) -> Result<Self> {
        let either = !dates.starts_with(['*', '?']) && !weekdays.starts_with(['*', '?']);
        Ok(Self {
            dates: read_dates(dates)?,
            weekdays: read_weekdays(weekdays, unix_weekdays)?,
            either,
        })
    }

    pub fn quartz(dates: &str, weekdays: &str) -> Result<Self> {
        ensure!(
            [dates, weekdays]
                .iter()
                .any(|field| matches!(*field, "*" | "?")),
            "Quartz takes a day of the month or a day of the week; write `?` for the other"
        );
        let weekdays = read_weekdays(weekdays, |text| Field::Weekday.read(text))?;
        Ok(Self {
            dates: read_dates(dates)?,
            weekdays,
            either: false,
        })
    }

    pub fn include(&self, day: NaiveDate) -> bool {
        let [date, weekday] =
            [&self.dates, &self.weekdays].map(|rules| rules.iter().any(|rule| rule.matches(day)));
        if self.either {
            date || weekday
        } else {
            date && weekday
        }
    }
}

impl Rule {
    fn matches(self, day: NaiveDate) -> bool {
        let (date, weekday) = (day.day(), day.weekday().number_from_sunday());
        let last = u32::from(day.num_days_in_month());
        let is_workday_nearest = |target| {
            day.with_day(target).is_some_and(|target_day| {
                date == match target_day.weekday() {
                    Weekday::Sat if target == 1 => 3,
                    Weekday::Sat => target - 1,
                    Weekday::Sun if target == last => target - 2,
                    Weekday::Sun => target + 1,
                    _ => target,
                }
            })
        };
        match self {
            Self::Date(wanted) => date == wanted,
            Self::BeforeLastDate(days) => date + days == last,
            Self::WorkdayNearest(target) => is_workday_nearest(target),
            Self::WorkdayNearestBeforeLast(days) => is_workday_nearest(last.saturating_sub(days)),
            Self::Weekday(wanted) => weekday == wanted,
            Self::LastWeekday(wanted) => weekday == wanted && date + 7 > last,
            Self::NthWeekday(wanted, nth) => weekday == wanted && date.div_ceil(7) == nth,
        }
    }
}

fn read_dates(field: &str) -> Result<Vec<Rule>> {
    let mut rules = Vec::new();
    for part in field.split(',') {
        let (date, is_workday) = part
            .strip_suffix('W')
            .map_or((part, false), |date| (date, true));
        let number = |text: &str, most| {
            let number = text
                .parse()
                .ok()
                .filter(|number| (1..=most).contains(number));
            number.with_context(|| format!("`{part}` is not a valid day of the month"))
        };
        let before_last = match date.strip_prefix("L-") {
            Some(days) => Some(number(days, 30)?),
            None => (date == "L").then_some(0),
        };
        match (before_last, is_workday) {
            (Some(days), true) => rules.push(Rule::WorkdayNearestBeforeLast(days)),
            (Some(days), false) => rules.push(Rule::BeforeLastDate(days)),
            (None, true) => rules.push(Rule::WorkdayNearest(number(date, 31)?)),
            (None, false) => rules.extend(Field::Date.read(part)?.into_iter().map(Rule::Date)),
        }
    }
    Ok(rules)
}

fn read_weekdays(field: &str, read: fn(&str) -> Result<Vec<u32>>) -> Result<Vec<Rule>> {
    let mut rules = Vec::new();
    for part in field.split(',') {
        if part == "L" {
            rules.push(Rule::Weekday(7));
        } else if let Some(days) = part.strip_suffix('L') {
            rules.extend(read(days)?.into_iter().map(Rule::LastWeekday));
        } else if let Some((days, nth)) = part.split_once('#') {
            let nth = nth.parse().ok().filter(|nth| (1..=5).contains(nth));
            let nth =
                nth.with_context(|| format!("in `{part}`, `#` takes a number from 1 to 5"))?;
            rules.extend(
                read(days)?
                    .into_iter()
                    .map(|day| Rule::NthWeekday(day, nth)),
            );
        } else {
            rules.extend(read(part)?.into_iter().map(Rule::Weekday));
        }
    }
    Ok(rules)
}

/// Unix counts from Sunday as 0 to Sunday as 7, so a range may name one day twice.
fn unix_weekdays(part: &str) -> Result<Vec<u32>> {
    let (range, step) = part
        .split_once('/')
        .map_or((part, None), |(range, step)| (range, Some(step)));
    let number = |day: &str| match day.parse() {
        Ok(number) => Some(number).filter(|number| *number <= 7),
        Err(_) if day.chars().all(char::is_alphabetic) => {
            Some(Field::Weekday.read(day).ok()?[0] - 1)
        }
        Err(_) => None,
    };
    let days = || {
        let (from, to): (u32, u32) = match range.split_once('-') {
            _ if matches!(range, "*" | "?") => (0, 6),
            Some((from, to)) => (number(from)?, number(to)?),
            None if step.is_some() => (number(range)?, 7),
            None => (number(range)?, number(range)?),
        };
        let step = step.unwrap_or("1").parse().ok().filter(|step| *step > 0)?;
        let to = if to < from { to + 7 } else { to };
        Some((from..=to).step_by(step).map(|day| day % 7 + 1).collect())
    };
    days().with_context(|| {
        format!("`{part}` is not a valid day of the week (0 to 7 from Sunday, or SUN to SAT)")
    })
}
