//! The whole state as lines of JSON, which either store reads: a heading, a line for each row, and an
//! end with a checksum of all before it.

use std::collections::BTreeMap;
use std::io::{BufRead, Write};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::migrations::{FORMAT_VERSION, check_format};
use super::sql::{Database, Value, values};
use super::{Store, dead, outbox};

/// The web page's history is left out, and `backlogs` is worked out anew. So are the columns that
/// format 1 lacks, which only spare an event a try.
const TABLES: [(&str, &str); 12] = [
    ("scopes", "scope, sealed"),
    ("key_blocks", "id, scope, sealed"),
    ("spool", "id, scope, sealed"),
    ("batches", "id, source, events, context, sealed"),
    ("queue", "id, reader, batch"),
    ("held", "batch, scope, key"),
    (
        "tasks",
        "id, reader, source, lane, position, due, failures, first_try, not_before, put_off, context, sealed",
    ),
    ("contexts", "id, json"),
    ("checkpoints", "reader, sealed"),
    (
        "dead_letters",
        "id, source, reader, lane, position, is_stale, time, reason, reply, context, sealed",
    ),
    ("tokens", "name, sealed"),
    ("controls", "source, is_paused, wants_poll"),
];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    PollerState {
        format: i64,
        last_ids: BTreeMap<String, i64>,
    },
    Row(String, Vec<Option<Cell>>),
    End {
        checksum: u32,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Cell {
    Integer(i64),
    Text(String),
    Blob { base64: String },
}

fn tables_with_ids() -> impl Iterator<Item = &'static str> {
    TABLES
        .into_iter()
        .filter(|(_, columns)| columns.starts_with("id,"))
        .map(|(table, _)| table)
}

impl Store {
    /// As of one moment. Returns the number of rows.
    pub async fn export(&self, out: impl Write + Send + 'static) -> Result<u64> {
        self.transact(move |database| {
            let (mut out, mut checksum, mut rows) = (out, crc32fast::Hasher::new(), 0);
            let mut write = |line: &Line| -> Result<u32> {
                let text = serde_json::to_string(line)?;
                checksum.update(text.as_bytes());
                writeln!(out, "{text}").context("cannot write the export")?;
                Ok(checksum.clone().finalize())
            };
            let last_ids = tables_with_ids()
                .map(|table| Ok((table.into(), database.last_id(table)?)))
                .collect::<Result<_>>()?;
            let mut so_far = write(&Line::PollerState {
                format: FORMAT_VERSION,
                last_ids,
            })?;
            for (table, columns) in TABLES {
                database.query(&format!("SELECT {columns} FROM {table}"), &[], &mut |row| {
                    let cell = |value: &Value| match *value {
                        Value::Integer(number) => Some(Cell::Integer(number)),
                        Value::Text(text) => Some(Cell::Text(text.into())),
                        Value::Blob(bytes) => Some(Cell::Blob {
                            base64: BASE64_STANDARD.encode(bytes),
                        }),
                        _ => None,
                    };
                    (so_far, rows) = (
                        write(&Line::Row(table.into(), row.iter().map(cell).collect()))?,
                        rows + 1,
                    );
                    Ok(())
                })?;
            }
            write(&Line::End { checksum: so_far })?;
            out.flush()
                .context("cannot write the export")
                .map(|()| rows)
        })
        .await
    }

    /// Returns the number of rows.
    pub async fn import(
        &self,
        input: impl BufRead + Send + 'static,
        replaces: bool,
    ) -> Result<u64> {
        self.transact(move |database| {
            for (table, _) in TABLES.iter().chain(&[("backlogs", ""), ("polls", ""), ("activity", "")]) {
                let has_rows: bool = database.one(&format!("SELECT EXISTS (SELECT 1 FROM {table})"), &[])?;
                ensure!(replaces || !has_rows, "it is not empty; to throw away all that it holds, say --replace");
                database.execute(&format!("DELETE FROM {table}"), &[])?;
            }
            let rows = read_rows(database, input).context("nothing is imported")?;
            if database.node().is_some() {
                let sql = "SELECT id, batch FROM queue WHERE id NOT IN (SELECT min(id) FROM queue GROUP BY batch)";
                for (id, batch) in database.all::<(i64, i64)>(sql, &[])? {
                    database.execute("UPDATE queue SET batch = ?2 WHERE id = ?1", values![id, outbox::copy_batch(database, batch)?])?;
                }
            }
            let sql = "SELECT source, CAST(sum(length(sealed)) AS BIGINT) FROM batches WHERE id IN (SELECT batch FROM queue) GROUP BY source
                UNION ALL SELECT source, CAST(sum(length(sealed)) AS BIGINT) FROM tasks GROUP BY source";
            outbox::add_to_backlogs(database, database.all(sql, &[])?)?;
            let sql = format!("SELECT source, {} FROM dead_letters", dead::SIZE);
            outbox::add_to_backlogs(database, database.all(&sql, &[])?).map(|()| rows)
        })
        .await
    }
}

fn read_rows(database: &dyn Database, input: impl BufRead) -> Result<u64> {
    let (mut checksum, mut rows, mut last_ids, mut has_ended) =
        (crc32fast::Hasher::new(), 0, None, false);
    for (index, text) in input.lines().enumerate() {
        let text = text.context("the export cannot be read")?;
        // What an editor or another system adds is no part of it.
        let text = text.trim_start_matches('\u{FEFF}').trim();
        if text.is_empty() {
            continue;
        }
        match (serde_json::from_str(text).ok(), &last_ids) {
            (
                Some(Line::PollerState {
                    format,
                    last_ids: ids,
                }),
                None,
            ) => {
                check_format(format).context("the export")?;
                last_ids = Some(ids);
            }
            (_, None) => bail!("this is no export of poller's state"),
            (Some(Line::Row(table, cells)), _) if !has_ended => {
                insert(database, &table, &cells)
                    .with_context(|| format!("line {} of the export", index + 1))?;
                rows += 1;
            }
            (Some(Line::End { checksum: expected }), _) if !has_ended => {
                ensure!(
                    checksum.clone().finalize() == expected,
                    "the export has been changed: it does not match its checksum"
                );
                has_ended = true;
            }
            _ => bail!("line {} of the export is damaged or cut off", index + 1),
        }
        checksum.update(text.as_bytes());
    }
    let last_ids = last_ids.context("the export is empty")?;
    ensure!(has_ended, "the export is cut off");
    tables_with_ids()
        .try_for_each(|table| {
            database.set_last_id(table, last_ids.get(table).copied().unwrap_or(0))
        })
        .map(|()| rows)
}

fn insert(database: &dyn Database, table: &str, cells: &[Option<Cell>]) -> Result<()> {
    let known = TABLES
        .iter()
        .find(|(name, columns)| *name == table && columns.split(',').count() == cells.len());
    let (table, columns) = known.context("it is no row of the state")?;
    let decode = |cell: &Option<Cell>| {
        if let Some(Cell::Blob { base64 }) = cell {
            BASE64_STANDARD.decode(base64)
        } else {
            Ok(Vec::new())
        }
    };
    let blobs = cells.iter().map(decode).collect::<Result<Vec<_>, _>>()?;
    let values = cells.iter().zip(&blobs).map(|(cell, blob)| match cell {
        None => Value::Null,
        Some(Cell::Integer(number)) => Value::Integer(*number),
        Some(Cell::Text(text)) => Value::Text(text),
        Some(Cell::Blob { .. }) => Value::Blob(blob),
    });
    let places = Vec::from_iter((1..=cells.len()).map(|number| format!("?{number}"))).join(", ");
    database.execute(
        &format!("INSERT INTO {table} ({columns}) VALUES ({places})"),
        &Vec::from_iter(values),
    )
}
