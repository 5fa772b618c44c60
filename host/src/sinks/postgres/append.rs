//! The table and the statement of `mode = "append"`, which has a row for each event.

use super::Column;
use crate::model::event::{Change, Event};

/// The columns of a table that the sink creates.
pub const COLUMNS: &str = "\
    id text PRIMARY KEY, source text NOT NULL, type text NOT NULL, \
    time timestamptz NOT NULL, subject text, data jsonb NOT NULL, \
    position bigint GENERATED ALWAYS AS IDENTITY, change text, parent text";
/// A table that the user has made need not have these.
const OPTIONAL_COLUMNS: [&str; 2] = ["change", "parent"];

/// Returns the statement that inserts [`columns`] into a table that has the `existing` ones.
pub fn write_sql(table: &str, existing: &[String]) -> String {
    let optional: String = OPTIONAL_COLUMNS
        .iter()
        .filter(|name| existing.iter().any(|column| column == *name))
        .map(|name| format!(", {name}"))
        .collect();
    format!(
        "INSERT INTO {table} (id, source, type, time, subject, data{optional})
         SELECT id, source, type, time::timestamptz, subject, data::jsonb{optional}
         FROM unnest($1, $2, $3, $4, $5, $6, $7, $8)
             AS event (id, source, type, time, subject, data, change, parent)
         ON CONFLICT (id) DO NOTHING"
    )
}

/// Returns the statement's parameters for these events.
pub fn columns(events: &[Event]) -> Vec<Column<'_>> {
    let fields: [fn(&Event) -> Option<&str>; 8] = [
        |event| Some(&event.id),
        |event| Some(&event.source),
        |event| Some(&event.kind),
        |event| Some(&event.time),
        |event| event.subject.as_deref(),
        |event| Some(event.data_text()),
        |event| event.change.map(Change::name),
        |event| event.parent.as_deref(),
    ];
    fields
        .map(|field| events.iter().map(field).collect())
        .into()
}
