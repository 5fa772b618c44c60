//! Implements [`Database`] for SQLite's [`Connection`]. A list parameter is bound as a JSON array.

use anyhow::{Result, bail};
use rusqlite::types::{Null, ValueRef};
use rusqlite::{CachedStatement, Connection, Row};

use crate::base::json::Json;
use crate::store::sql::{Database, Read, Statement, Value, Write, expand_lists, values};

const SELECT_DATA_VERSION: Read = Read("PRAGMA data_version");
const COUNT_TABLES: Read = Read("SELECT count(*) FROM sqlite_schema WHERE name = ?1");
const DELETE_SEQUENCE: Write = Write("DELETE FROM sqlite_sequence WHERE name = ?1");
const INSERT_SEQUENCE: Write = Write("INSERT INTO sqlite_sequence VALUES (?1, ?2)");

/// Only a table with `AUTOINCREMENT` keeps its last id in `sqlite_sequence`.
fn last_id_sql(table: &str) -> String {
    format!(
        "SELECT max(
             coalesce(max(id), 0),
             coalesce((SELECT seq FROM sqlite_sequence WHERE name = ?1), 0))
         FROM {table}"
    )
}

fn list_sql(parameter_number: &str) -> String {
    format!("IN (SELECT value FROM json_each(?{parameter_number}))")
}

impl Database for Connection {
    fn execute(&self, Write(sql): Write, values: &[Value]) -> Result<()> {
        prepare(self, sql, values)?.raw_execute()?;
        Ok(())
    }

    fn query(
        &self,
        statement: Statement,
        values: &[Value],
        visit: &mut dyn FnMut(&[Value]) -> Result<()>,
    ) -> Result<()> {
        let mut prepared = prepare(self, statement.sql(), values)?;
        let column_count = prepared.column_count();
        let mut rows = prepared.raw_query();
        while let Some(row) = rows.next()? {
            let columns = (0..column_count)
                .map(|column| decode(row, column))
                .collect::<Result<Vec<_>>>()?;
            visit(&columns)?;
        }
        Ok(())
    }

    fn node(&self) -> Option<i64> {
        None
    }

    /// This does nothing, since SQLite has one writer at a time.
    fn lock(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn data_version(&self) -> Result<i64> {
        <dyn Database>::one(self, SELECT_DATA_VERSION, &[])
    }

    fn has_table(&self, table: &str) -> Result<bool> {
        let count: i64 = <dyn Database>::one(self, COUNT_TABLES, values![table])?;
        Ok(count > 0)
    }

    fn last_id(&self, table: &str) -> Result<i64> {
        <dyn Database>::one(self, Read(&last_id_sql(table)), values![table])
    }

    fn set_last_id(&self, table: &str, id: i64) -> Result<()> {
        Database::execute(self, DELETE_SEQUENCE, values![table])?;
        Database::execute(self, INSERT_SEQUENCE, values![table, id])
    }
}

/// Returns the prepared statement, with `values` bound to it.
fn prepare<'a>(
    connection: &'a Connection,
    sql: &str,
    values: &[Value],
) -> rusqlite::Result<CachedStatement<'a>> {
    let has_list = values
        .iter()
        .any(|value| matches!(value, Value::Integers(_) | Value::Texts(_)));
    let mut statement = if has_list {
        connection.prepare_cached(&expand_lists(sql, list_sql))?
    } else {
        connection.prepare_cached(sql)?
    };
    for (index, value) in values.iter().enumerate() {
        bind(&mut statement, index + 1, *value)?;
    }
    Ok(statement)
}

fn bind(statement: &mut CachedStatement, position: usize, value: Value) -> rusqlite::Result<()> {
    match value {
        Value::Null => statement.raw_bind_parameter(position, Null),
        Value::Integer(number) => statement.raw_bind_parameter(position, number),
        Value::Text(text) => statement.raw_bind_parameter(position, text),
        Value::Blob(bytes) => statement.raw_bind_parameter(position, bytes),
        Value::Integers(list) => statement.raw_bind_parameter(position, Json::of(list).to_string()),
        Value::Texts(list) => statement.raw_bind_parameter(position, Json::of(list).to_string()),
    }
}

fn decode<'a>(row: &'a Row, column: usize) -> Result<Value<'a>> {
    Ok(match row.get_ref(column)? {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Text(text) => Value::Text(str::from_utf8(text)?),
        ValueRef::Blob(bytes) => Value::Blob(bytes),
        ValueRef::Real(_) => bail!("it is damaged: a column has the wrong type"),
    })
}
