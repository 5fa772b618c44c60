//! The keys about deletions, resyncs and the first poll, read into a [`ChangesSpec`].

use anyhow::Result;

use crate::config::shape::{ConfigKey, Shape};
use crate::config::table::ConfigTable;
use crate::config::value::ConfigValue;
use crate::model::source::{ChangesSpec, WaitSpec};

const DEFAULT_MAX_DELETES: f64 = 50.0;

/// The keys of change capture, apart from its hooks.
pub const KEYS: &[ConfigKey] = &[
    ConfigKey(
        "deletes",
        Shape::Boolean,
        "Whether a key that a whole listing lacks is deleted (false).",
    ),
    ConfigKey(
        "max_deletes",
        Shape::Text,
        "The share of the keys that one listing may delete (50%).",
    ),
    ConfigKey(
        "resync",
        Shape::Duration,
        "How often a poll starts from initial_watermark.",
    ),
    ConfigKey(
        "skip_existing",
        Shape::Boolean,
        "Whether the first poll only learns what there is (false).",
    ),
];

/// Reads the keys of [`KEYS`].
pub fn read(table: &mut ConfigTable, wait: &WaitSpec) -> Result<ChangesSpec> {
    let read_switch = |value: &ConfigValue| {
        let is_on = value.boolean()?;
        let message = "this does not go with `await_signal`";
        value.check(!(is_on && wait.await_signal), message)?;
        Ok(is_on)
    };
    let deletes = table.read("deletes", read_switch)?;
    let max_deletes = table.read("max_deletes", |value| {
        value.check(deletes.is_some(), "this is for a source with `deletes`")?;
        read_percentage(value)
    })?;
    Ok(ChangesSpec {
        deletes: deletes.unwrap_or(false),
        max_deletes: max_deletes.unwrap_or(DEFAULT_MAX_DELETES),
        resync: table.read("resync", ConfigValue::duration)?,
        skip_existing: table.read("skip_existing", read_switch)?,
        parent_skips_existing: false,
    })
}

fn read_percentage(value: &ConfigValue) -> Result<f64> {
    value.parse("a share from \"0%\" to \"100%\"", |text| {
        let percent = text.trim().strip_suffix('%')?.trim_end().parse().ok()?;
        (0.0..=100.0).contains(&percent).then_some(percent)
    })
}
