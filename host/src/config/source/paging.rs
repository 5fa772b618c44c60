//! The keys about polls of several pages, read into a [`PagingSpec`].

use anyhow::Result;
use bytesize::ByteSize;

use crate::config::document::ConfigTable;
use crate::config::shape::{ConfigKey, Shape};
use crate::config::value::ConfigValue;
use crate::model::source::PagingSpec;

pub const KEYS: &[ConfigKey] = &[
    ConfigKey(
        "atomic",
        Shape::Boolean,
        "Holds a poll's events until its last page is in.",
    ),
    ConfigKey(
        "reverse",
        Shape::Boolean,
        "The same, and delivers them last to first.",
    ),
    ConfigKey(
        "max_pages",
        Shape::Count,
        "In one go, or for a whole poll that holds its events (100000).",
    ),
    ConfigKey(
        "max_held",
        Shape::Size,
        "The most that a poll may hold back on disk (4GiB).",
    ),
    ConfigKey(
        "recheck",
        Shape::Boolean,
        "Reads pages twice before the watermark passes (if they are by position).",
    ),
];

pub fn read(table: &mut ConfigTable) -> Result<PagingSpec> {
    let reverse = table
        .read("reverse", ConfigValue::boolean)?
        .unwrap_or(false);
    Ok(PagingSpec {
        atomic: table.read("atomic", ConfigValue::boolean)?.unwrap_or(false) || reverse,
        reverse,
        max_pages: table
            .read("max_pages", ConfigValue::positive_count)?
            .unwrap_or(100_000),
        max_held: table
            .read("max_held", ConfigValue::size)?
            .unwrap_or(ByteSize::gib(4)),
        recheck: table.read("recheck", ConfigValue::boolean)?,
    })
}
