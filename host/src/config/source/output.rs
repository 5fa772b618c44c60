//! The keys that join a source to its sinks and to its parent in a chain, read into an
//! [`OutputSpec`] and a [`ChainSpec`].

use anyhow::Result;

use super::Definitions;
use crate::config::sender::read_delivery_limits;
use crate::config::shape::{ConfigKey, Shape};
use crate::config::table::ConfigTable;
use crate::config::value::ConfigValue;
use crate::model::ids::ConsumerId;
use crate::model::source::{ChainSpec, OutputSpec};

/// The keys that name a source's parent and its sinks.
pub const KEYS: &[ConfigKey] = &[
    ConfigKey(
        "for_each",
        Shape::Text,
        "Runs once for each event of this source.",
    ),
    ConfigKey(
        "revisit",
        Shape::Duration,
        "How often it runs again for every key of that source.",
    ),
    ConfigKey(
        "sink",
        Shape::OneOrMany(&Shape::Text),
        "Where its events go (stdout).",
    ),
];

/// Reads the source's sinks. The sources that run for its events are added once all are read.
pub fn read(table: &mut ConfigTable, definitions: &Definitions) -> Result<OutputSpec> {
    let sinks = table
        .read("sink", |value| read_sinks(value, definitions))?
        .unwrap_or_default();
    Ok(OutputSpec {
        consumers: sinks.into_iter().map(ConsumerId::Sink).collect(),
        ..OutputSpec::default()
    })
}

fn read_sinks(value: &ConfigValue, definitions: &Definitions) -> Result<Vec<String>> {
    let mut sinks = Vec::new();
    for element in value.list() {
        let known = definitions.sinks.iter().map(|sink| sink.name.as_str());
        let name = element.name_among("sink", known)?;
        element.check(!sinks.contains(&name), format!("`{name}` is listed twice"))?;
        sinks.push(name);
    }
    value.check(
        !sinks.is_empty(),
        "the events would go nowhere; name at least one sink",
    )?;
    Ok(sinks)
}

/// Reads `for_each` and the keys that go with it. It returns `None` for a source without a parent.
pub fn read_chain(table: &mut ConfigTable) -> Result<Option<Box<ChainSpec>>> {
    let parent = table.get("for_each");
    let limits = read_delivery_limits(table)?;
    let revisit = table.read("revisit", |value| {
        let interval = value.duration()?;
        value.check(!interval.is_zero(), "it must be longer than zero")?;
        Ok(interval)
    })?;
    let Some(parent) = parent else {
        refuse_keys(
            table,
            &["concurrency", "expire", "revisit"],
            "this is for a source with `for_each`",
        )?;
        return Ok(None);
    };
    refuse_keys(
        table,
        &["cron", "await_signal"],
        "this does not go with `for_each`",
    )?;
    Ok(Some(Box::new(ChainSpec {
        parent: parent.text()?,
        span: parent.span,
        concurrency: limits.concurrency,
        expire: limits.expire,
        revisit,
    })))
}

/// Fails with `reason` at the first of `keys` that the table has.
fn refuse_keys(table: &mut ConfigTable, keys: &[&'static str], reason: &str) -> Result<()> {
    match keys.iter().find_map(|key| table.get(key)) {
        Some(value) => Err(value.span.error(reason)),
        None => Ok(()),
    }
}
