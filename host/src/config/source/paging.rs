//! The keys about polls of several pages, read into a [`PagingSpec`].

use anyhow::Result;
use bytesize::ByteSize;

use crate::config::shape::{ConfigKey, Shape};
use crate::config::table::ConfigTable;
use crate::config::value::ConfigValue;
use crate::model::source::PagingSpec;

const DEFAULT_MAX_PAGES: u64 = 100_000;
const DEFAULT_MAX_HELD: ByteSize = ByteSize::gib(4);
const MAX_PARALLEL: u64 = 256;

/// The keys that say how the pages of a poll are read and delivered.
pub const KEYS: &[ConfigKey] = &[
    ConfigKey(
        "atomic",
        Shape::Boolean,
        "Holds a poll's events until its last page is in.",
    ),
    ConfigKey(
        "reverse",
        Shape::Boolean,
        "Holds events as `atomic` does, and delivers them from last to first.",
    ),
    ConfigKey(
        "max_pages",
        Shape::Count,
        "The most pages that a poll reads before it stops (100000).",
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
    ConfigKey(
        "parallel",
        Shape::Count,
        "Requests of one poll at once, for windows and for pages by number or offset (1).",
    ),
];

/// Reads the keys of [`KEYS`]. `reverse` implies `atomic`.
pub fn read(table: &mut ConfigTable) -> Result<PagingSpec> {
    let reverse = table
        .read("reverse", ConfigValue::boolean)?
        .unwrap_or(false);
    let atomic = table.read("atomic", ConfigValue::boolean)?.unwrap_or(false);
    let max_pages = table.read("max_pages", ConfigValue::positive_count)?;
    let max_held = table.read("max_held", ConfigValue::size)?;
    let recheck = table.read("recheck", ConfigValue::boolean)?;
    let parallel = table.read("parallel", |value| {
        let count = value.positive_count()?;
        value.check(
            count <= MAX_PARALLEL,
            format_args!("it may be at most {MAX_PARALLEL}"),
        )?;
        Ok(count)
    })?;
    Ok(PagingSpec {
        atomic: atomic || reverse,
        reverse,
        max_pages: max_pages.unwrap_or(DEFAULT_MAX_PAGES),
        max_held: max_held.unwrap_or(DEFAULT_MAX_HELD),
        recheck,
        parallel: parallel.unwrap_or(1) as usize,
    })
}
