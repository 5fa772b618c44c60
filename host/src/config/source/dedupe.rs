//! The keys that say which items are skipped as duplicates, read into a [`DedupeSpec`].

use std::time::Duration;

use anyhow::Result;

use crate::config::shape::{ConfigKey, Shape};
use crate::config::table::ConfigTable;
use crate::config::value::ConfigValue;
use crate::model::source::{DedupeMode, DedupeSpec};

const DEFAULT_REMEMBER: Duration = Duration::from_secs(30 * 24 * 3600);

/// The keys of deduplication.
pub const KEYS: &[ConfigKey] = &[
    ConfigKey(
        "dedupe",
        Shape::Choice(&["changes", "key", "off"]),
        "Which items are skipped.",
    ),
    ConfigKey(
        "remember",
        Shape::Duration,
        "How long a key is kept that no poll returns (30d).",
    ),
];

/// Reads the keys of [`KEYS`].
pub fn read(table: &mut ConfigTable) -> Result<DedupeSpec> {
    let modes = [
        ("changes", DedupeMode::Changes),
        ("key", DedupeMode::Key),
        ("off", DedupeMode::Off),
    ];
    let mode = table.read("dedupe", |value| value.one_of(&modes))?;
    let remember = table.read("remember", ConfigValue::duration)?;
    Ok(DedupeSpec {
        mode,
        remember: remember.unwrap_or(DEFAULT_REMEMBER),
    })
}
