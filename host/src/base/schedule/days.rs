//! The two day fields of a cron expression, where the Unix and Quartz dialects differ. [`Days`]
//! holds a list of [`Rule`]s for each.

use anyhow::{Context, Result, ensure};
use chrono::{Datelike, NaiveDate, Weekday};

use super::field::Field;

const DAYS_PER_WEEK: u32 = 7;
const MAX_DAYS_PER_MONTH: u32 = 31;
const MAX_WEEKS_PER_MONTH: u32 = 5;
const QUARTZ_SATURDAY: u32 = 7;
const UNIX_SATURDAY: u32 = 6;
/// Unix has two numbers for Sunday: 0 and this one.
const UNIX_LAST_SUNDAY: u32 = 7;

/// The days on which a job runs.
#[derive(Debug, Clone)]
pub(super) struct Days {
    /// The rules of the field for the day of the month.
    dates: Vec<Rule>,
    /// The rules of the field for the day of the week.
    weekdays: Vec<Rule>,
    /// Whether a day need match only one of the two fields.
    is_either_enough: bool,
}

/// One element of a day field. Weekdays count from Sunday as 1, and a workday is Monday to Friday.
#[derive(Debug, Clone, Copy)]
enum Rule {
    /// `15` is the 15th of the month.
    Date(u32),
    /// `L` is the last day of the month, and `L-2` is two days before it.
    BeforeLastDate(u32),
    /// `15W` is the workday nearest to the 15th.
    WorkdayNearest(u32),
    /// `LW` and `L-2W` are the workdays nearest to `L` and `L-2`.
    WorkdayNearestBeforeLast(u32),
    /// `6` is every Friday.
    Weekday(u32),
    /// `6L` is the last Friday of the month.
    LastWeekday(u32),
    /// `6#3` is the third Friday of the month.
    NthWeekday { weekday: u32, nth: u32 },
}

impl Days {
    /// Parses the day fields of a Unix expression. If both name days, a job runs on either.
    pub fn parse_unix(dates: &str, weekdays: &str) -> Result<Self> {
        let names_days = |field: &str| !field.starts_with(['*', '?']);
        Ok(Self {
            dates: parse_date_rules(dates)?,
            weekdays: parse_weekday_rules(weekdays, parse_unix_weekdays)?,
            is_either_enough: names_days(dates) && names_days(weekdays),
        })
    }

    /// Parses the day fields of a Quartz expression, of which only one may name days.
    pub fn parse_quartz(dates: &str, weekdays: &str) -> Result<Self> {
        ensure!(
            matches!(dates, "*" | "?") || matches!(weekdays, "*" | "?"),
            "Quartz takes a day of the month or a day of the week; write `?` for the other"
        );
        let weekdays = parse_weekday_rules(weekdays, |text| Field::Weekday.parse(text))?;
        Ok(Self {
            dates: parse_date_rules(dates)?,
            weekdays,
            is_either_enough: false,
        })
    }

    /// Returns whether the job runs on this day.
    pub fn contains(&self, day: NaiveDate) -> bool {
        let date_matches = self.dates.iter().any(|rule| rule.matches(day));
        let weekday_matches = self.weekdays.iter().any(|rule| rule.matches(day));
        if self.is_either_enough {
            date_matches || weekday_matches
        } else {
            date_matches && weekday_matches
        }
    }
}

impl Rule {
    fn matches(self, day: NaiveDate) -> bool {
        let date = day.day();
        let day_of_week = day.weekday().number_from_sunday();
        let last_date = u32::from(day.num_days_in_month());
        match self {
            Self::Date(wanted) => date == wanted,
            Self::BeforeLastDate(days) => date + days == last_date,
            Self::WorkdayNearest(target) => is_nearest_workday(day, target),
            Self::WorkdayNearestBeforeLast(days) => {
                is_nearest_workday(day, last_date.saturating_sub(days))
            }
            Self::Weekday(weekday) => day_of_week == weekday,
            Self::LastWeekday(weekday) => {
                day_of_week == weekday && date + DAYS_PER_WEEK > last_date
            }
            Self::NthWeekday { weekday, nth } => {
                day_of_week == weekday && date.div_ceil(DAYS_PER_WEEK) == nth
            }
        }
    }
}

/// Returns whether `day` is the workday of its month that is nearest to the date `target`.
fn is_nearest_workday(day: NaiveDate, target: u32) -> bool {
    let Some(target_day) = day.with_day(target) else {
        return false;
    };
    let last_date = u32::from(day.num_days_in_month());
    let nearest = match target_day.weekday() {
        Weekday::Sat if target == 1 => target + 2,
        Weekday::Sat => target - 1,
        Weekday::Sun if target == last_date => target - 2,
        Weekday::Sun => target + 1,
        _ => target,
    };
    day.day() == nearest
}

/// Parses the field for the day of the month.
fn parse_date_rules(field: &str) -> Result<Vec<Rule>> {
    let mut rules = Vec::new();
    for part in field.split(',') {
        let invalid = || format!("`{part}` is not a valid day of the month");
        let is_workday = part.ends_with('W');
        let date = part.strip_suffix('W').unwrap_or(part);
        let days_before_last = match date.strip_prefix("L-") {
            Some(days) => Some(parse_positive(days, MAX_DAYS_PER_MONTH - 1).with_context(invalid)?),
            None if date == "L" => Some(0),
            None => None,
        };
        match days_before_last {
            Some(days) if is_workday => rules.push(Rule::WorkdayNearestBeforeLast(days)),
            Some(days) => rules.push(Rule::BeforeLastDate(days)),
            None if is_workday => {
                let target = parse_positive(date, MAX_DAYS_PER_MONTH).with_context(invalid)?;
                rules.push(Rule::WorkdayNearest(target));
            }
            None => rules.extend(Field::Date.parse(part)?.into_iter().map(Rule::Date)),
        }
    }
    Ok(rules)
}

/// Parses the field for the day of the week. `parse_weekdays` reads a day or a range in the
/// dialect's own numbers, and returns the days counted from Sunday as 1.
fn parse_weekday_rules(
    field: &str,
    parse_weekdays: fn(&str) -> Result<Vec<u32>>,
) -> Result<Vec<Rule>> {
    let mut rules = Vec::new();
    for part in field.split(',') {
        if part == "L" {
            // On its own, `L` is the last day of the week.
            rules.push(Rule::Weekday(QUARTZ_SATURDAY));
        } else if let Some(days) = part.strip_suffix('L') {
            rules.extend(parse_weekdays(days)?.into_iter().map(Rule::LastWeekday));
        } else if let Some((days, nth)) = part.split_once('#') {
            let nth = parse_positive(nth, MAX_WEEKS_PER_MONTH)
                .with_context(|| format!("in `{part}`, `#` takes a number from 1 to 5"))?;
            for weekday in parse_weekdays(days)? {
                rules.push(Rule::NthWeekday { weekday, nth });
            }
        } else {
            rules.extend(parse_weekdays(part)?.into_iter().map(Rule::Weekday));
        }
    }
    Ok(rules)
}

/// Parses a number from 1 to `max`.
fn parse_positive(text: &str, max: u32) -> Option<u32> {
    let number = text.parse().ok();
    number.filter(|number| (1..=max).contains(number))
}

/// Parses a Unix day or range of days, and returns the days counted from Sunday as 1.
fn parse_unix_weekdays(part: &str) -> Result<Vec<u32>> {
    expand_unix_range(part).with_context(|| {
        format!("`{part}` is not a valid day of the week (0 to 7 from Sunday, or SUN to SAT)")
    })
}

/// Returns the days of a range like `5-7` or `*/2`, counted from Sunday as 1. Unix counts from
/// Sunday as 0 to Sunday as 7, so a range may name one day twice.
fn expand_unix_range(part: &str) -> Option<Vec<u32>> {
    let has_step = part.contains('/');
    let (range, step) = part.split_once('/').unwrap_or((part, "1"));
    let (from, mut to) = match range.split_once('-') {
        Some((from, to)) => (parse_unix_weekday(from)?, parse_unix_weekday(to)?),
        None if matches!(range, "*" | "?") => (0, UNIX_SATURDAY),
        None if has_step => (parse_unix_weekday(range)?, UNIX_LAST_SUNDAY),
        None => {
            let day = parse_unix_weekday(range)?;
            (day, day)
        }
    };
    if to < from {
        to += DAYS_PER_WEEK;
    }
    let step = step.parse().ok().filter(|step| *step > 0)?;
    let days = (from..=to).step_by(step);
    Some(days.map(|day| day % DAYS_PER_WEEK + 1).collect())
}

/// Returns the Unix number of a day that is given by its number or its name.
fn parse_unix_weekday(day: &str) -> Option<u32> {
    match day.parse() {
        Ok(number) if number <= UNIX_LAST_SUNDAY => Some(number),
        Err(_) if day.chars().all(char::is_alphabetic) => {
            let quartz_numbers = Field::Weekday.parse(day).ok()?;
            Some(quartz_numbers[0] - 1)
        }
        _ => None,
    }
}
