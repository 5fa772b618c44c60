//! The format version of the tables, and the [`Schema`] that creates them or brings those of an
//! earlier release up to date. SQLite and PostgreSQL each have their own `Schema`.
//!
//! A command that only reads does not migrate, so its statements must work on every format.

use anyhow::{Result, ensure};

/// The format that this release writes.
pub const FORMAT_VERSION: i64 = 2;

/// The SQL scripts that define the tables in one kind of database.
pub struct Schema {
    /// This creates the tables in today's format.
    pub tables: &'static str,
    /// The first of these leads from format 1 to format 2, and so on.
    pub migrations: [&'static str; FORMAT_VERSION as usize - 1],
}

impl Schema {
    /// Returns the script that leads from `version`, which has passed [`check_format`], to today's
    /// format.
    pub fn migrations_from(&self, version: i64) -> String {
        self.migrations[version as usize - 1..].concat()
    }
}

/// Fails unless this release can read the format `version`.
pub fn check_format(version: i64) -> Result<()> {
    ensure!(
        version <= FORMAT_VERSION,
        "it has format {version}, from a newer poller; this one reads format {FORMAT_VERSION}"
    );
    ensure!(version >= 1, "it is damaged: there is no format {version}");
    Ok(())
}
