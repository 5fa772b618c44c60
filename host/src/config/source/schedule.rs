//! The keys that say when a source is polled, read into a [`Schedule`].

use std::time::Duration;

use anyhow::Result;
use chrono_tz::{TZ_VARIANTS, Tz};

use crate::base::schedule::{Cron, Schedule};
use crate::base::text::suggestion;
use crate::base::time::clock;
use crate::config::shape::{ConfigKey, Shape};
use crate::config::table::ConfigTable;
use crate::config::value::ConfigValue;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);

/// The keys of a schedule.
pub const KEYS: &[ConfigKey] = &[
    ConfigKey(
        "every",
        Shape::Duration,
        "The time between the starts of polls (60s).",
    ),
    ConfigKey(
        "cron",
        Shape::Text,
        "Five fields for Unix cron, six or seven for Quartz.",
    ),
    ConfigKey(
        "timezone",
        Shape::Text,
        "The time zone for cron, and for times that name none (UTC).",
    ),
];

/// Returns the schedule and the source's time zone.
pub fn read(table: &mut ConfigTable) -> Result<(Schedule, Tz)> {
    let timezone = table.read("timezone", read_timezone)?.unwrap_or(Tz::UTC);
    let schedule = read_schedule(table, timezone)?;
    Ok((schedule, timezone))
}

fn read_timezone(value: &ConfigValue) -> Result<Tz> {
    let name = value.text()?;
    name.parse().map_err(|_| {
        let hint = suggestion(&name, TZ_VARIANTS.iter().map(|zone| zone.name()));
        value.span.error(format!(
            "`{name}` is not a time zone like \"Europe/Berlin\"{hint}"
        ))
    })
}

fn read_schedule(table: &mut ConfigTable, timezone: Tz) -> Result<Schedule> {
    let every = table.read("every", ConfigValue::duration)?;
    let cron = table.read("cron", |value| {
        value.check(every.is_none(), "a source has `every` or `cron`, not both")?;
        read_cron(value, timezone)
    })?;
    match cron {
        Some(cron) => Ok(Schedule::Cron(cron.into())),
        None => Ok(Schedule::Every(every.unwrap_or(DEFAULT_INTERVAL))),
    }
}

fn read_cron(value: &ConfigValue, timezone: Tz) -> Result<Cron> {
    let cron = Cron::parse(&value.text()?, timezone).map_err(|error| value.span.error(error))?;
    if cron.next_after(clock::now()).is_none() {
        tracing::warn!("{}", value.span.error("all its runs are in the past"));
    }
    Ok(cron)
}
