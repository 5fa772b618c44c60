//! Replaces the state with that of an export. Each [`Line`] is checked against the [`Stage`] that
//! the import has reached, and any fault rolls everything back.

use std::collections::BTreeMap;
use std::io::BufRead;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Cell, Line, STATUS_TABLES, TABLES, UNEXPORTED_TABLES, tables_with_ids};
use crate::store::migrations::check_format;
use crate::store::sql::{Database, Read, Value, Write, values};
use crate::store::{Store, backlog, dead_letters, queue};

const BYTE_ORDER_MARK: char = '\u{FEFF}';

/// This finds each entry of the queue whose batch an earlier entry has too.
const SELECT_ENTRIES_SHARING_A_BATCH: Read = Read(
    "SELECT id, batch
     FROM queue
     WHERE id NOT IN (SELECT min(id) FROM queue GROUP BY batch)",
);
const SET_BATCH_OF_ENTRY: Write = Write("UPDATE queue SET batch = ?2 WHERE id = ?1");
/// Without `MATERIALIZED`, SQLite would copy every blob to sort it, and take its length afterwards.
const SELECT_UNDELIVERED_BYTES: Read = Read(
    "WITH sizes AS MATERIALIZED (
         SELECT source, length(sealed) AS size FROM batches WHERE id IN (SELECT batch FROM queue)
         UNION ALL
         SELECT source, length(sealed) FROM tasks
     )
     SELECT source, CAST(sum(size) AS BIGINT) FROM sizes GROUP BY source",
);

fn has_rows_sql(table: &str) -> String {
    format!("SELECT EXISTS (SELECT 1 FROM {table})")
}

fn delete_all_sql(table: &str) -> String {
    format!("DELETE FROM {table}")
}

impl Store {
    /// Reads an export into the store, which must be empty unless the export `replaces` its state.
    /// Returns the number of rows.
    pub async fn import(
        &self,
        input: impl BufRead + Send + 'static,
        replaces: bool,
    ) -> Result<u64> {
        self.transact(move |database| {
            let exported_tables = TABLES.iter().map(|table| table.name);
            for table in exported_tables.chain(UNEXPORTED_TABLES) {
                let has_rows: bool = database.one(Read(&has_rows_sql(table)), &[])?;
                ensure!(
                    replaces || !has_rows,
                    "it is not empty; to throw away all that it holds, say --replace"
                );
                database.execute(Write(&delete_all_sql(table)), &[])?;
            }
            for table in STATUS_TABLES {
                database.execute(Write(&delete_all_sql(table)), &[])?;
            }
            let rows = import_lines(database, input).context("nothing is imported")?;
            if database.is_shared() {
                copy_shared_batches(database)?;
            }
            recount_backlogs(database)?;
            Ok(rows)
        })
        .await
    }
}

/// How far through an export the import is.
#[derive(Clone, Copy)]
enum Stage {
    BeforeHeader,
    InRows,
    AfterEnd,
}

/// Inserts the rows of an export, and returns their number.
fn import_lines(database: &dyn Database, input: impl BufRead) -> Result<u64> {
    let mut stage = Stage::BeforeHeader;
    let mut checksum = crc32fast::Hasher::new();
    let mut last_ids = BTreeMap::new();
    let mut rows = 0;
    for (index, text) in input.lines().enumerate() {
        let line_number = index + 1;
        let text = text.context("the export cannot be read")?;
        // What an editor or another system adds is no part of the export.
        let text = text.trim_start_matches(BYTE_ORDER_MARK).trim();
        if text.is_empty() {
            continue;
        }
        match (stage, serde_json::from_str(text)) {
            (
                Stage::BeforeHeader,
                Ok(Line::Header {
                    format,
                    last_ids: ids,
                }),
            ) => {
                check_format(format).context("the export")?;
                last_ids = ids;
                stage = Stage::InRows;
            }
            (Stage::BeforeHeader, _) => bail!("this is no export of poller's state"),
            (Stage::InRows, Ok(Line::Row(table, cells))) => {
                insert_row(database, &table, &cells)
                    .with_context(|| format!("line {line_number} of the export"))?;
                rows += 1;
            }
            (Stage::InRows, Ok(Line::End { checksum: expected })) => {
                ensure!(
                    checksum.clone().finalize() == expected,
                    "the export has been changed: it does not match its checksum"
                );
                stage = Stage::AfterEnd;
            }
            _ => bail!("line {line_number} of the export is damaged or cut off"),
        }
        checksum.update(text.as_bytes());
    }
    match stage {
        Stage::BeforeHeader => bail!("the export is empty"),
        Stage::InRows => bail!("the export is cut off"),
        Stage::AfterEnd => {}
    }
    for table in tables_with_ids() {
        let last_id = last_ids.get(table).copied().unwrap_or(0);
        database.set_last_id(table, last_id)?;
    }
    Ok(rows)
}

fn insert_row(database: &dyn Database, table_name: &str, cells: &[Option<Cell>]) -> Result<()> {
    let table = TABLES
        .iter()
        .find(|table| table.name == table_name && table.column_count() == cells.len())
        .context("it is no row of the state")?;
    // A value only borrows its bytes, so the blobs are decoded first.
    let blobs = cells.iter().map(decode_blob).collect::<Result<Vec<_>>>()?;
    let values: Vec<Value> = cells
        .iter()
        .zip(&blobs)
        .map(|(cell, blob)| match cell {
            None => Value::Null,
            Some(Cell::Integer(number)) => Value::Integer(*number),
            Some(Cell::Text(text)) => Value::Text(text),
            Some(Cell::Blob { .. }) => Value::Blob(blob),
        })
        .collect();
    database.execute(Write(&table.insert_sql()), &values)
}

/// Returns the bytes of a blob, and no bytes for any other cell.
fn decode_blob(cell: &Option<Cell>) -> Result<Vec<u8>> {
    match cell {
        Some(Cell::Blob { base64 }) => Ok(BASE64_STANDARD.decode(base64)?),
        _ => Ok(Vec::new()),
    }
}

/// Gives each consumer its own copy of a batch, as a cluster needs. In SQLite they share one.
fn copy_shared_batches(database: &dyn Database) -> Result<()> {
    let entries: Vec<(i64, i64)> = database.all(SELECT_ENTRIES_SHARING_A_BATCH, &[])?;
    for (entry, batch) in entries {
        let copy = queue::copy_batch(database, batch)?;
        database.execute(SET_BATCH_OF_ENTRY, values![entry, copy])?;
    }
    Ok(())
}

fn recount_backlogs(database: &dyn Database) -> Result<()> {
    for select in [SELECT_UNDELIVERED_BYTES, dead_letters::SELECT_SIZES] {
        let sizes: Vec<(String, i64)> = database.all(select, &[])?;
        backlog::add(database, sizes)?;
    }
    Ok(())
}
