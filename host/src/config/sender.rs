//! The keys that sources and HTTP sinks both have, besides those of a request and a connection.
//! They are read into [`Statuses`] and [`DeliveryLimits`].

use std::time::Duration;

use anyhow::Result;

use super::shape::{ConfigKey, Shape};
use super::table::ConfigTable;
use super::value::ConfigValue;
use crate::model::response::Statuses;

const DEFAULT_CONCURRENCY: u64 = 16;
const DEFAULT_EXPIRE: Duration = Duration::from_secs(24 * 3600);

/// The keys of any table that sends requests.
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

/// The limits within which an HTTP sink or a chain works on its events.
pub struct DeliveryLimits {
    /// How many requests or runs may be under way at once.
    pub concurrency: usize,
    /// How long one event is tried for.
    pub expire: Duration,
}

/// Reads `concurrency` and `expire`.
pub fn read_delivery_limits(table: &mut ConfigTable) -> Result<DeliveryLimits> {
    let concurrency = table.read("concurrency", ConfigValue::positive_count)?;
    let expire = table.read("expire", ConfigValue::duration)?;
    Ok(DeliveryLimits {
        concurrency: concurrency.unwrap_or(DEFAULT_CONCURRENCY) as usize,
        expire: expire.unwrap_or(DEFAULT_EXPIRE),
    })
}

/// Reads HTTP statuses from a number, a string like `"200..299,301"`, or a list of those.
pub fn read_statuses(value: &ConfigValue) -> Result<Statuses> {
    let parts = value.list_of(|part| Ok(part.json()?.plain_text().into_owned()))?;
    let text = parts.join(",");
    Statuses::parse(&text).ok_or_else(|| value.expected("statuses like \"200..299,301\""))
}
