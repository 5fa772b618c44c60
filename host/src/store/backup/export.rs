//! Writes the state as an export, one [`Line`] at a time through a [`LineWriter`].

use std::collections::BTreeMap;
use std::io;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Cell, Line, TABLES, tables_with_ids};
use crate::store::Store;
use crate::store::migrations::FORMAT_VERSION;
use crate::store::sql::{Database, Read, Value};

impl Store {
    /// Writes the whole state as of one moment. Returns the number of rows.
    pub async fn export(&self, out: impl io::Write + Send + 'static) -> Result<u64> {
        self.transact(move |database| export(database, out)).await
    }
}

fn export(database: &dyn Database, out: impl io::Write) -> Result<u64> {
    let mut writer = LineWriter {
        out,
        checksum: crc32fast::Hasher::new(),
    };

    let mut last_ids = BTreeMap::new();
    for table in tables_with_ids() {
        if database.has_table(table)? {
            last_ids.insert(table.to_owned(), database.last_id(table)?);
        }
    }
    writer.write(&Line::Header {
        format: FORMAT_VERSION,
        last_ids,
    })?;

    let mut rows = 0;
    for table in TABLES {
        if !database.has_table(table.name)? {
            continue;
        }
        database.query(Read(&table.select_sql()).into(), &[], &mut |row| {
            let cells = row.iter().map(to_cell).collect();
            writer.write(&Line::Row(table.name.into(), cells))?;
            rows += 1;
            Ok(())
        })?;
    }
    writer.finish()?;
    Ok(rows)
}

fn to_cell(value: &Value) -> Option<Cell> {
    match *value {
        Value::Integer(number) => Some(Cell::Integer(number)),
        Value::Text(text) => Some(Cell::Text(text.into())),
        Value::Blob(bytes) => Some(Cell::Blob {
            base64: BASE64_STANDARD.encode(bytes),
        }),
        // A list is only ever a parameter.
        Value::Null | Value::Integers(_) | Value::Texts(_) => None,
    }
}

/// Writes lines and keeps their checksum, which leaves out the line breaks.
struct LineWriter<W> {
    out: W,
    checksum: crc32fast::Hasher,
}

impl<W: io::Write> LineWriter<W> {
    fn write(&mut self, line: &Line) -> Result<()> {
        let text = serde_json::to_string(line)?;
        self.checksum.update(text.as_bytes());
        writeln!(self.out, "{text}").context("cannot write the export")
    }

    /// Writes the last line, which has the checksum, and flushes.
    fn finish(mut self) -> Result<()> {
        let checksum = self.checksum.clone().finalize();
        self.write(&Line::End { checksum })?;
        self.out.flush().context("cannot write the export")
    }
}
