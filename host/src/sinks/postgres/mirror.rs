//! The table and the statement of `mode = "mirror"`, which has a row for each key.
//!
//! Unlike a repeated insert, a late write would undo newer ones. It can come from a node that has
//! frozen, or from a connection that has timed out. So only one session writes for a sink: it holds
//! an advisory lock, and ends the session that has held that before.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail};
use tokio_postgres::{Client, Error as PostgresError};

use super::Column;
use crate::model::event::{Change, Event};

/// The columns of a table that the sink creates.
pub const COLUMNS: &str = "\
    source text NOT NULL, parent text NOT NULL DEFAULT '', key text NOT NULL, \
    data jsonb NOT NULL, time timestamptz NOT NULL, id text NOT NULL, \
    PRIMARY KEY (source, key, parent)";
const REQUIRED_COLUMNS: [&str; 6] = ["source", "parent", "key", "data", "time", "id"];

/// The lock's two numbers are the table's id and a hash of the sink's name.
const END_LOCK_HOLDER: &str = "\
    SELECT pg_terminate_backend(pid) FROM pg_locks \
    WHERE locktype = 'advisory' AND objsubid = 2 \
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) \
        AND classid = $1::text::regclass::oid AND objid = hashtext($2)::oid";
const TAKE_LOCK: &str = "SELECT pg_advisory_lock($1::text::regclass::oid::int, hashtext($2))";

/// Makes this the only session that writes to the `table` for the `sink`.
pub async fn end_earlier_sessions(
    client: &Client,
    sink: &str,
    table: &str,
) -> Result<(), PostgresError> {
    client.execute(END_LOCK_HOLDER, &[&table, &sink]).await?;
    client.execute(TAKE_LOCK, &[&table, &sink]).await?;
    Ok(())
}

/// Returns the statement that applies [`columns`], if the table's `existing` ones allow that. A row
/// without data is a deletion.
pub fn write_sql(table: &str, existing: &[String]) -> Result<String> {
    let is_missing = |name: &&str| !existing.iter().any(|column| column == name);
    if let Some(name) = REQUIRED_COLUMNS.into_iter().find(is_missing) {
        bail!("it has no column `{name}`; a mirror needs a table of its own, which poller makes");
    }
    Ok(format!(
        "WITH event AS (
             SELECT * FROM unnest($1, $2, $3, $4, $5, $6) AS e (source, parent, key, data, time, id)
         ), deleted AS (
             DELETE FROM {table} AS old USING event
             WHERE event.data IS NULL
                 AND (old.source, old.key, old.parent) = (event.source, event.key, event.parent)
         )
         INSERT INTO {table} (source, parent, key, data, time, id)
         SELECT source, parent, key, data::jsonb, time::timestamptz, id
         FROM event WHERE data IS NOT NULL
         ON CONFLICT (source, key, parent)
         DO UPDATE SET data = excluded.data, time = excluded.time, id = excluded.id"
    ))
}

/// Returns the index of each event that has no key, with the reason for refusing it.
pub fn refuse_keyless(events: &[Event]) -> BTreeMap<usize, String> {
    let keyless = events
        .iter()
        .enumerate()
        .filter(|(_, event)| key_of(event).is_none());
    let reason = "a mirror keeps a row for each key, and the event has none";
    keyless.map(|(index, _)| (index, reason.into())).collect()
}

/// Returns the statement's parameters. They have only the last of these events for each row, since
/// one statement cannot change a row twice.
pub fn columns(events: &[Event]) -> Vec<Column<'_>> {
    let mut rows = HashSet::with_capacity(events.len());
    let mut last_events = Vec::with_capacity(events.len());
    for event in events.iter().rev() {
        if let Some(key) = key_of(event)
            && rows.insert((&event.source, &event.parent, key))
        {
            last_events.push(event);
        }
    }
    let fields: [fn(&Event) -> Option<&str>; 6] = [
        |event| Some(&event.source),
        |event| Some(event.parent.as_deref().unwrap_or_default()),
        key_of,
        |event| (event.change != Some(Change::Deleted)).then(|| event.data_text()),
        |event| Some(&event.time),
        |event| Some(&event.id),
    ];
    let column = |field: fn(&Event) -> Option<&str>| {
        last_events.iter().rev().map(|event| field(event)).collect()
    };
    fields.map(column).into()
}

/// Returns the event's key. An empty key is no `subject`, but its event has a `change`.
fn key_of(event: &Event) -> Option<&str> {
    event.subject.as_deref().or(event.change.map(|_| ""))
}
