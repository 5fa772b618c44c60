//! The keys that say when a source is polled.

use std::time::Duration;

use anyhow::Result;
use chrono_tz::Tz;

use crate::base::schedule::{Cron, Schedule};
use crate::base::text::suggestion;
use crate::config::document::ConfigTable;
use crate::config::shape::{ConfigKey, Shape};
use crate::config::value::ConfigValue;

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
        "For cron, and for times that name no zone (UTC).",
    ),
];

/// Returns the schedule and the source's time zone.
pub fn read(table: &mut ConfigTable) -> Result<(Schedule, Tz)> {
    let timezone = table.read("timezone", read_timezone)?.unwrap_or(Tz::UTC);
    Ok((read_schedule(table, timezone)?, timezone))
}

fn read_timezone(value: &ConfigValue) -> Result<Tz> {
    let name = value.text()?;
    name.parse().map_err(|_| {
        let hint = suggestion(&name, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()));
        value.span.error(format!(
            "`{name}` is not a time zone like \"Europe/Berlin\"{hint}"
        ))
    })
}

fn read_schedule(table: &mut ConfigTable, timezone: Tz) -> Result<Schedule> {
    let every = table.read("every", ConfigValue::duration)?;
    let cron = table.read("cron", |value| {
        value.check(every.is_none(), "a source has `every` or `cron`, not both")?;
        let cron =
            Cron::parse(&value.text()?, timezone).map_err(|error| value.span.error(error))?;
        if cron.next_after(chrono::Utc::now()).is_none() {
            tracing::warn!("{}", value.span.error("all its runs are in the past"));
        }
        Ok(cron)
    })?;
    Ok(cron.map_or(
        Schedule::Every(every.unwrap_or(Duration::from_secs(60))),
        |cron| Schedule::Cron(cron.into()),
    ))
}
