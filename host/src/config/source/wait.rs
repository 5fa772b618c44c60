//! The keys of a source that waits with `until`, read into a [`WaitSpec`].

use anyhow::Result;

use crate::base::schedule::{Backoff, Schedule};
use crate::config::connection::BACKOFF;
use crate::config::document::ConfigTable;
use crate::config::shape::{ConfigKey, Shape};
use crate::config::value::ConfigValue;
use crate::model::source::{Emit, WaitSpec};

pub const KEYS: &[ConfigKey] = &[
    ConfigKey(
        "backoff",
        BACKOFF,
        "How the time between the polls of a wait grows (fixed).",
    ),
    ConfigKey(
        "max_interval",
        Shape::Duration,
        "The longest of those times.",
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

pub fn read(table: &mut ConfigTable, schedule: &Schedule) -> Result<WaitSpec> {
    let values = [
        "backoff",
        "max_interval",
        "max_polls",
        "deadline",
        "emit",
        "await_signal",
    ]
    .map(|key| table.get(key));
    let [
        backoff,
        max_interval,
        max_polls,
        deadline,
        emit,
        await_signal,
    ] = values.each_ref().map(Option::as_ref);
    if let Some(value) = backoff {
        value.check(
            matches!(schedule, Schedule::Every(_)),
            "this stretches `every`, so it does not go with `cron`",
        )?;
    }
    let emit = emit.map(|value| value.one_of(&[("final", Emit::Final), ("every", Emit::Every)]));
    Ok(WaitSpec {
        backoff: backoff
            .map(ConfigValue::backoff)
            .transpose()?
            .unwrap_or(Backoff::Fixed),
        max_interval: max_interval.map(ConfigValue::duration).transpose()?,
        max_polls: max_polls.map(ConfigValue::positive_count).transpose()?,
        deadline: deadline.map(ConfigValue::duration).transpose()?,
        emit: emit.transpose()?.unwrap_or(Emit::Final),
        await_signal: await_signal
            .map(ConfigValue::boolean)
            .transpose()?
            .unwrap_or(false),
        span: values
            .iter()
            .flatten()
            .next()
            .map(|value| value.span.clone()),
    })
}
