//! The keys that join a source to its sinks and to its parent in a chain.

use anyhow::Result;

use crate::config::Named;
use crate::config::document::ConfigTable;
use crate::config::sender::read_pace;
use crate::config::shape::{ConfigKey, Shape};
use crate::config::value::ConfigValue;
use crate::model::ids::ConsumerId;
use crate::model::source::{ChainSpec, OutputSpec};

pub const KEYS: &[ConfigKey] = &[
    ConfigKey(
        "for_each",
        Shape::Text,
        "Runs once for each event of this source.",
    ),
    ConfigKey(
        "sink",
        Shape::Some(&Shape::Text),
        "Where its events go (stdout).",
    ),
];

/// Reads the source's sinks. The sources that run for its events are added once all are read.
pub fn read(table: &mut ConfigTable, named: &Named) -> Result<OutputSpec> {
    let sinks = table
        .read("sink", |value| read_sinks(value, named))?
        .unwrap_or_default();
    Ok(OutputSpec {
        consumers: sinks.into_iter().map(ConsumerId::Sink).collect(),
        ..OutputSpec::default()
    })
}

fn read_sinks(value: &ConfigValue, named: &Named) -> Result<Vec<String>> {
    let mut sinks = Vec::new();
    for value in value.list() {
        let name = value.name_among("sink", named.sinks.iter().map(|sink| sink.name.as_str()))?;
        value.check(!sinks.contains(&name), format!("`{name}` is listed twice"))?;
        sinks.push(name);
    }
    value.check(
        !sinks.is_empty(),
        "the events would go nowhere; name at least one sink",
    )?;
    Ok(sinks)
}

pub fn read_chain(table: &mut ConfigTable) -> Result<Option<ChainSpec>> {
    let (parent, (concurrency, expire)) = (table.get("for_each"), read_pace(table)?);
    let (unfit, why) = match parent {
        Some(_) => (["cron", "await_signal"], "this does not go with `for_each`"),
        None => (
            ["concurrency", "expire"],
            "this is for a source with `for_each`",
        ),
    };
    unfit
        .into_iter()
        .filter_map(|key| table.get(key))
        .try_for_each(|value| value.check(false, why))?;
    parent
        .map(|value| {
            Ok(ChainSpec {
                parent: value.text()?,
                span: value.span,
                concurrency,
                expire,
            })
        })
        .transpose()
}
