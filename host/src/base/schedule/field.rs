//! Reads the lists, ranges and steps of one [`Field`] of a cron expression, with the help of the
//! `cron` crate.

use anyhow::{Error, Result, anyhow};
use cron::{Schedule, TimeUnitSpec};

const QUARTZ_FIELD_COUNT: usize = 7;

/// A field of a cron expression. The variants must stay in the order of a Quartz expression.
#[derive(Clone, Copy)]
pub(super) enum Field {
    Second,
    Minute,
    Hour,
    /// The day of the month.
    Date,
    Month,
    /// The day of the week, counted from Sunday as 1.
    Weekday,
    Year,
}

impl Field {
    /// Returns the sorted values that a text like `1,5-9,*/15` stands for.
    pub fn parse(self, text: &str) -> Result<Vec<u32>> {
        let mut values = Vec::new();
        for part in text.split(',') {
            let part_values = self.parse_part(part).ok_or_else(|| self.invalid(part))?;
            values.extend(part_values);
        }
        values.sort_unstable();
        values.dedup();
        Ok(values)
    }

    /// Returns the error for a part that is not valid in this field.
    fn invalid(self, part: &str) -> Error {
        let (name, range) = match self {
            Self::Second => ("second", "0 to 59"),
            Self::Minute => ("minute", "0 to 59"),
            Self::Hour => ("hour", "0 to 23"),
            Self::Date => ("day of the month", "1 to 31"),
            Self::Month => ("month", "1 to 12, or JAN to DEC"),
            Self::Weekday => ("day of the week", "1 to 7 from Sunday, or SUN to SAT"),
            Self::Year => ("year", "1970 to 2100"),
        };
        anyhow!("`{part}` is not a valid {name} ({range})")
    }

    /// Parses one element of a comma-separated list.
    fn parse_part(self, part: &str) -> Option<Vec<u32>> {
        // Quartz takes `/15` for `*/15`.
        let part = if part.starts_with('/') {
            &format!("*{part}")
        } else {
            part
        };
        self.parse_with_crate(part)
            .or_else(|| self.parse_wrapping_range(part))
    }

    /// Has the `cron` crate parse the part, in an expression whose other fields are all `*`.
    fn parse_with_crate(self, part: &str) -> Option<Vec<u32>> {
        if part.is_empty() {
            return None;
        }
        let mut fields = ["*"; QUARTZ_FIELD_COUNT];
        fields[self as usize] = part;
        let schedule: Schedule = fields.join(" ").parse().ok()?;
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

    /// Parses what the `cron` crate refuses: a range that wraps around, like `22-2` or `FRI-MON`,
    /// and a step as long as the field, like `*/60`.
    fn parse_wrapping_range(self, part: &str) -> Option<Vec<u32>> {
        let all = self.parse_with_crate("*")?;
        let (range, step) = part.split_once('/').unwrap_or((part, "1"));
        let step: usize = step.parse().ok()?;
        if !(1..=all.len()).contains(&step) {
            return None;
        }
        let last = all.len() - 1;
        let (from, to) = match range.split_once('-') {
            Some((from, to)) => (self.index_of(from, &all)?, self.index_of(to, &all)?),
            None if range == "*" => (0, last),
            None => (self.index_of(range, &all)?, last),
        };
        let length = (to + all.len() - from) % all.len() + 1;
        let in_range = all.iter().copied().cycle().skip(from).take(length);
        Some(in_range.step_by(step).collect())
    }

    /// Returns the index of a single value, such as `22` or `FRI`, among `all` values of the field.
    fn index_of(self, text: &str, all: &[u32]) -> Option<usize> {
        match self.parse_with_crate(text)?[..] {
            [value] => all.iter().position(|&other| other == value),
            _ => None,
        }
    }
}
