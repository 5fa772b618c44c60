//! The store in one SQLite file.

pub mod file;

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use rusqlite::types::{Null, ValueRef};
use rusqlite::{CachedStatement, Connection};

use super::Access;
use super::sql::{Database, Value, spell_lists, values};
use super::worker::{Group, Job, JobQueue, reply_to_all, start_thread};
use crate::base::json::Json;
use file::without_codes;

/// Opens the file on a thread of its own, which then runs the jobs.
pub(super) fn start(
    path: PathBuf,
    access: Access,
    jobs: JobQueue,
) -> Result<std::thread::JoinHandle<()>> {
    start_thread(jobs, move || {
        let connection = match access {
            Access::Read => file::open_to_read(&path)?,
            Access::Beside => file::open_to_write(&path, false)?,
            Access::Poll | Access::Alone => file::open_to_write(&path, true)?,
        };
        Ok(move |group| run_group(&connection, group, || statement(&connection, "COMMIT")))
    })
}

pub fn run_group(connection: &Connection, mut jobs: Group, commit: impl FnOnce() -> Result<()>) {
    // A transaction that only later asks to write cannot wait for another process.
    let is_reading = connection.is_readonly(rusqlite::MAIN_DB).unwrap_or(true);
    let began = statement(
        connection,
        if is_reading {
            "BEGIN"
        } else {
            "BEGIN IMMEDIATE"
        },
    );
    let is_alone = jobs.len() == 1;
    // After a full disk or an I/O error, SQLite may have rolled the whole group back.
    let running = jobs.iter_mut().take_while(|_| !connection.is_autocommit());
    let own = running
        .map(|job| all_or_nothing(connection, &mut **job, is_alone).map_err(without_codes))
        .collect();
    let ended = began.and_then(|()| match connection.is_autocommit() {
        true => Err(anyhow!("a write has failed; is the disk full?")),
        false => commit(),
    });
    if !connection.is_autocommit() {
        let _ = statement(connection, "ROLLBACK");
    }
    reply_to_all(jobs, own, ended.map_err(without_codes));
}

fn all_or_nothing(connection: &Connection, job: &mut dyn Job, is_alone: bool) -> Result<()> {
    // A savepoint copies every page before it is changed.
    if is_alone {
        return job
            .run(connection)
            .inspect_err(|_| drop(statement(connection, "ROLLBACK")));
    }
    statement(connection, "SAVEPOINT job")?;
    let result = job
        .run(connection)
        .and_then(|()| statement(connection, "RELEASE job"));
    if result.is_err()
        && connection
            .execute_batch("ROLLBACK TO job; RELEASE job")
            .is_err()
    {
        let _ = statement(connection, "ROLLBACK");
    }
    result
}

pub fn statement(connection: &Connection, sql: &str) -> Result<()> {
    Database::execute(connection, sql, &[])
}

fn prepare<'a>(
    connection: &'a Connection,
    sql: &str,
    values: &[Value],
) -> rusqlite::Result<CachedStatement<'a>> {
    let mut statement = if values
        .iter()
        .any(|value| matches!(value, Value::Integers(_) | Value::Texts(_)))
    {
        connection.prepare_cached(&spell_lists(sql, |number| {
            format!("IN (SELECT value FROM json_each(?{number}))")
        }))?
    } else {
        connection.prepare_cached(sql)?
    };
    for (place, value) in (1_usize..).zip(values) {
        match *value {
            Value::Null => statement.raw_bind_parameter(place, Null),
            Value::Integer(number) => statement.raw_bind_parameter(place, number),
            Value::Text(text) => statement.raw_bind_parameter(place, text),
            Value::Blob(bytes) => statement.raw_bind_parameter(place, bytes),
            Value::Integers(list) => {
                statement.raw_bind_parameter(place, Json::of(list).to_string())
            }
            Value::Texts(list) => statement.raw_bind_parameter(place, Json::of(list).to_string()),
        }?;
    }
    Ok(statement)
}

impl Database for Connection {
    fn execute(&self, sql: &str, values: &[Value]) -> Result<()> {
        prepare(self, sql, values)?.raw_execute()?;
        Ok(())
    }

    fn query(
        &self,
        sql: &str,
        values: &[Value],
        each: &mut dyn FnMut(&[Value]) -> Result<()>,
    ) -> Result<()> {
        let mut statement = prepare(self, sql, values)?;
        let columns = statement.column_count();
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let read = |column| {
                Ok(match row.get_ref(column)? {
                    ValueRef::Null => Value::Null,
                    ValueRef::Integer(number) => Value::Integer(number),
                    ValueRef::Text(text) => Value::Text(str::from_utf8(text)?),
                    ValueRef::Blob(bytes) => Value::Blob(bytes),
                    ValueRef::Real(_) => bail!("it is damaged: a column has the wrong type"),
                })
            };
            each(&(0..columns).map(read).collect::<Result<Vec<_>>>()?)?;
        }
        Ok(())
    }

    fn node(&self) -> Option<i64> {
        None
    }

    /// SQLite has one writer at a time.
    fn lock(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn outside_changes(&self) -> Result<i64> {
        <dyn Database>::one(self, "PRAGMA data_version", &[])
    }

    fn last_id(&self, table: &str) -> Result<i64> {
        let sql = format!(
            "SELECT max(coalesce(max(id), 0), coalesce((SELECT seq FROM sqlite_sequence WHERE name = ?1), 0)) FROM {table}"
        );
        <dyn Database>::one(self, &sql, values![table])
    }

    fn set_last_id(&self, table: &str, id: i64) -> Result<()> {
        Database::execute(
            self,
            "DELETE FROM sqlite_sequence WHERE name = ?1",
            values![table],
        )?;
        Database::execute(
            self,
            "INSERT INTO sqlite_sequence VALUES (?1, ?2)",
            values![table, id],
        )
    }
}
