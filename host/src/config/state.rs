//! Reads the `[state]` table into a [`StateSpec`], which names a SQLite file or a PostgreSQL
//! database.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;

use super::postgres::{check_postgres_identifier, read_postgres_address};
use super::shape::{ConfigKey, Shape};
use super::table::ConfigTable;
use super::tls::TLS;
use super::value::ConfigValue;
use crate::model::storage::{PostgresLocation, StoreLocation};

const DEFAULT_FILE: &str = "poller.db";
const DEFAULT_MAX_OUTBOX: ByteSize = ByteSize::gib(1);
const DEFAULT_SCHEMA: &str = "poller";
const DEFAULT_LEASE: Duration = Duration::from_secs(15);
const MIN_LEASE: Duration = Duration::from_secs(1);

/// The keys of `[state]`.
pub const STATE: Shape = Shape::Table(&[&[
    ConfigKey(
        "url",
        Shape::Text,
        "A SQLite file (poller.db), or postgres://… for several machines.",
    ),
    ConfigKey(
        "max_outbox",
        Shape::Size,
        "A source pauses while this much of it is undelivered or dead (1GiB).",
    ),
    ConfigKey(
        "lease",
        Shape::Duration,
        "PostgreSQL: how soon a dead node's work moves on (15s).",
    ),
    ConfigKey(
        "schema",
        Shape::Text,
        "PostgreSQL: where the tables are (poller).",
    ),
    ConfigKey("tls", TLS, "PostgreSQL: certificates."),
]]);

/// Where the state is kept, and how large a source's outbox may grow.
pub struct StateSpec {
    pub location: StoreLocation,
    pub max_outbox: ByteSize,
}

/// Reads the table, if the config has one. The default file is in the config's `directory`.
pub fn read(table: Option<ConfigTable>, directory: &Path) -> Result<StateSpec> {
    let default_location = StoreLocation::File(directory.join(DEFAULT_FILE));
    let Some(mut table) = table else {
        return Ok(StateSpec {
            location: default_location,
            max_outbox: DEFAULT_MAX_OUTBOX,
        });
    };
    let max_outbox = table.read("max_outbox", ConfigValue::size)?;
    let lease = table.read("lease", read_lease)?;
    let schema = table.read("schema", read_schema)?;
    let url = table.get("url").filter(|url| !url.has_placeholder());
    let tls = table.get("tls");
    table.finish()?;

    let location = match url {
        Some(url) if url.text()?.contains("://") => {
            let location = PostgresLocation {
                address: read_postgres_address(&url, tls)?,
                schema: schema.unwrap_or(DEFAULT_SCHEMA.into()),
                lease: lease.unwrap_or(DEFAULT_LEASE),
            };
            StoreLocation::Shared(location.into())
        }
        Some(url) => {
            // A file's name is shown in messages, so a mistyped URL must not pass for one.
            url.check(
                !looks_like_connection_string(&url.text()?),
                "a PostgreSQL URL starts with postgres://",
            )?;
            StoreLocation::File(url.path()?)
        }
        None => default_location,
    };
    Ok(StateSpec {
        location,
        max_outbox: max_outbox.unwrap_or(DEFAULT_MAX_OUTBOX),
    })
}

fn read_lease(value: &ConfigValue) -> Result<Duration> {
    let lease = value.duration()?;
    value.check(lease >= MIN_LEASE, "a lease lasts a second or more")?;
    Ok(lease)
}

fn read_schema(value: &ConfigValue) -> Result<String> {
    let name = value.text()?;
    check_postgres_identifier(value, &name)?;
    Ok(name)
}

fn looks_like_connection_string(text: &str) -> bool {
    text.contains("password=")
        || text
            .split_once(':')
            .is_some_and(|(start, rest)| rest.contains('@') || start.starts_with("postgres"))
}
