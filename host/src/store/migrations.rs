//! Brings the tables of an earlier release up to today's format.
//!
//! A command that only reads does not migrate, so its statements must work on every format.

use anyhow::{Result, ensure};

pub const FORMAT_VERSION: i64 = 2;

/// What leads from format 1 to 2, and so on. `INTEGER` is spelt for each database as in the schema.
const STEPS: [&str; FORMAT_VERSION as usize - 1] = [include_str!("to_format_2.sql")];

pub fn check_format(version: i64) -> Result<()> {
    ensure!(
        version <= FORMAT_VERSION,
        "it has format {version}, from a newer poller; this one reads format {FORMAT_VERSION}"
    );
    ensure!(version >= 1, "it is damaged: there is no format {version}");
    Ok(())
}

/// Returns the statements for tables of a format that has passed [`check_format`].
pub fn statements_from(version: i64) -> String {
    STEPS[version as usize - 1..].concat()
}
