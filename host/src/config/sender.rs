//! The keys that sources and HTTP sinks both have, besides those of a request and a connection.

use std::time::Duration;

use anyhow::Result;

use super::document::ConfigTable;
use super::shape::{ConfigKey, Shape};
use super::value::ConfigValue;
use crate::model::response::Statuses;

pub const SENDER: &[ConfigKey] = &[
    ConfigKey("connection", Shape::Text, "The name of a connection."),
    ConfigKey("success", Shape::Any, "Accepted statuses (200..299)."),
    ConfigKey(
        "concurrency",
        Shape::Count,
        "Requests of a sink, or runs of a chain, at once (16).",
    ),
    ConfigKey(
        "expire",
        Shape::Duration,
        "How long an event or a run is tried for (24h).",
    ),
];

/// `concurrency` and `expire`, which chains have too.
pub fn read_pace(table: &mut ConfigTable) -> Result<(usize, Duration)> {
    let concurrency = table
        .read("concurrency", ConfigValue::positive_count)?
        .unwrap_or(16) as usize;
    Ok((
        concurrency,
        table
            .read("expire", ConfigValue::duration)?
            .unwrap_or(Duration::from_secs(24 * 3600)),
    ))
}

pub fn read_statuses(value: &ConfigValue) -> Result<Statuses> {
    let parts = value
        .list()
        .into_iter()
        .map(|part| Ok(part.json()?.plain_text().into_owned()));
    let text = parts.collect::<Result<Vec<_>>>()?.join(",");
    Statuses::parse(&text).ok_or_else(|| value.expected("statuses like \"200..299,301\""))
}
