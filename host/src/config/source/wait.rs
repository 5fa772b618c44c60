//! The keys of a source that waits with `until`, read into a [`WaitSpec`].

use anyhow::Result;

use crate::base::schedule::{Backoff, Schedule};
use crate::config::connection::{BACKOFF, read_backoff};
use crate::config::shape::{ConfigKey, Shape};
use crate::config::table::ConfigTable;
use crate::config::value::ConfigValue;
use crate::model::source::{Emit, WaitSpec};

/// The keys of a wait. Each of them needs an `until` hook.
pub const KEYS: &[ConfigKey] = &[
    ConfigKey(
        "backoff",
        BACKOFF,
        "How the time between the polls of a wait grows (fixed).",
    ),
    ConfigKey(
        "max_interval",
        Shape::Duration,
        "The longest time between the polls of a wait.",
    ),
    ConfigKey(
        "max_polls",
        Shape::Count,
        "The wait fails after this many polls.",
    ),
    ConfigKey(
        "deadline",
        Shape::Duration,
        "The wait fails after this long.",
    ),
    ConfigKey(
        "emit",
        Shape::Choice(&["final", "every"]),
        "Which answers of a wait become events (final).",
    ),
    ConfigKey(
        "await_signal",
        Shape::Boolean,
        "Holds the final events until `poller complete`.",
    ),
];

/// Reads the keys of a wait. The source's `schedule` decides whether `backoff` is allowed.
pub fn read(table: &mut ConfigTable, schedule: &Schedule) -> Result<WaitSpec> {
    let backoff = table.get("backoff");
    let max_interval = table.get("max_interval");
    let max_polls = table.get("max_polls");
    let deadline = table.get("deadline");
    let emit = table.get("emit");
    let await_signal = table.get("await_signal");

    if let Some(value) = &backoff {
        value.check(
            matches!(schedule, Schedule::Every(_)),
            "this stretches `every`, so it does not go with `cron`",
        )?;
    }
    let values = [
        &backoff,
        &max_interval,
        &max_polls,
        &deadline,
        &emit,
        &await_signal,
    ];
    let first_value = values.into_iter().flatten().next();
    Ok(WaitSpec {
        backoff: read_if_set(&backoff, read_backoff)?.unwrap_or(Backoff::Fixed),
        max_interval: read_if_set(&max_interval, ConfigValue::duration)?,
        max_polls: read_if_set(&max_polls, ConfigValue::positive_count)?,
        deadline: read_if_set(&deadline, ConfigValue::duration)?,
        emit: read_if_set(&emit, read_emit)?.unwrap_or(Emit::Final),
        await_signal: read_if_set(&await_signal, ConfigValue::boolean)?.unwrap_or(false),
        span: first_value.map(|value| value.span.clone()),
    })
}

/// Reads a value that may be absent. Unlike [`ConfigTable::read`], it fails on a placeholder.
fn read_if_set<'a, T>(
    value: &Option<ConfigValue<'a>>,
    read: impl FnOnce(&ConfigValue<'a>) -> Result<T>,
) -> Result<Option<T>> {
    value.as_ref().map(read).transpose()
}

fn read_emit(value: &ConfigValue) -> Result<Emit> {
    value.one_of(&[("final", Emit::Final), ("every", Emit::Every)])
}
