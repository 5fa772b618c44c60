//! The export format, which holds the whole state and which either database can import. Each
//! [`Line`] is JSON: first a header, then the rows of each [`Table`], and last a checksum of all
//! lines before it.

mod export;
mod import;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A table, and those of its columns that are exported.
struct Table {
    name: &'static str,
    /// The columns are listed as in SQL, with commas between them.
    columns: &'static str,
}

/// The exported tables. The columns that format 1 lacks are left out, since they only spare an
/// event a try, or tell of its last.
const TABLES: &[Table] = &[
    Table::new("scopes", "scope, sealed"),
    Table::new("key_blocks", "id, scope, sealed"),
    Table::new("key_texts", "id, scope, is_held, sealed"),
    Table::new("revisits", "scope, source, phase, ran_at, context, sealed"),
    Table::new("state_changes", "id, source, json"),
    Table::new("slices", "scope, number, sealed"),
    Table::new("spool", "id, scope, sealed"),
    Table::new("batches", "id, source, events, context, sealed"),
    Table::new("queue", "id, reader, batch"),
    Table::new("held", "batch, scope, key"),
    Table::new(
        "tasks",
        "id, reader, source, lane, position, due, failures, first_try, not_before, put_off, \
         context, sealed",
    ),
    Table::new("contexts", "id, json"),
    Table::new("checkpoints", "reader, sealed"),
    Table::new(
        "dead_letters",
        "id, source, reader, lane, position, is_stale, time, reason, reply, context, sealed",
    ),
    Table::new("tokens", "name, sealed"),
    Table::new("controls", "source, is_paused, wants_poll"),
    Table::new("held_deletions", "scope, source, keys"),
    Table::new(
        "past_letters",
        "id, source, reader, key, event, read_at, is_dropped, reason",
    ),
];

/// An import works out the backlogs anew, and the web page's history starts empty.
const UNEXPORTED_TABLES: [&str; 3] = ["backlogs", "polls", "activity"];
/// These only tell how the last run has gone, so a state that has nothing else is empty.
const STATUS_TABLES: [&str; 2] = ["heartbeats", "outcomes"];

impl Table {
    const fn new(name: &'static str, columns: &'static str) -> Self {
        Self { name, columns }
    }

    fn column_count(&self) -> usize {
        self.columns.split(',').count()
    }

    fn select_sql(&self) -> String {
        format!("SELECT {} FROM {}", self.columns, self.name)
    }

    fn insert_sql(&self) -> String {
        let Self { name, columns } = self;
        let numbers = 1..=self.column_count();
        let placeholders: Vec<_> = numbers.map(|number| format!("?{number}")).collect();
        let placeholders = placeholders.join(", ");
        format!("INSERT INTO {name} ({columns}) VALUES ({placeholders})")
    }
}

/// Returns the names of the exported tables that give out ids.
fn tables_with_ids() -> impl Iterator<Item = &'static str> {
    TABLES
        .iter()
        .filter(|table| table.columns.starts_with("id,"))
        .map(|table| table.name)
}

/// One line of an export.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    #[serde(rename = "poller_state")]
    Header {
        format: i64,
        /// The greatest id that each table has given out, so that none is used again.
        last_ids: BTreeMap<String, i64>,
    },
    /// A table's name and one of its rows, with `None` for NULL.
    Row(String, Vec<Option<Cell>>),
    End {
        checksum: u32,
    },
}

/// One column of an exported row.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Cell {
    Integer(i64),
    Text(String),
    Blob { base64: String },
}
