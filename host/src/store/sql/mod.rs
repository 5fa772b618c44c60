//! The narrow interface behind which SQLite and PostgreSQL sit. A [`Database`] runs a [`Read`] or a
//! [`Write`] with a list of [`Value`]s, and each row of the result becomes a [`FromRow`] type.
//!
//! The store's statements are written once, in SQL that both understand, with `?1` for a value and
//! `IN LIST(?1)` for a list of values.

mod id;
mod value;

use anyhow::{Context, Result};

pub use id::{StoredConsumer, StoredId, StoredScope};
pub use value::{FromRow, FromValue, ToValue, Value};
pub(super) use value::{impl_from_row, values};

/// A statement that changes nothing. PostgreSQL runs it without fencing.
#[derive(Clone, Copy)]
pub struct Read<'a>(pub &'a str);

/// A statement that changes something. PostgreSQL fences it: the statement runs only while this
/// node holds its lease, and no other node can take the work over until the transaction ends.
#[derive(Clone, Copy)]
pub struct Write<'a>(pub &'a str);

/// A statement that returns rows: a [`Read`], or a [`Write`] with `RETURNING`.
#[derive(Clone, Copy)]
pub enum Statement<'a> {
    Read(&'a str),
    Write(&'a str),
}

impl<'a> Statement<'a> {
    /// Returns the statement's text.
    pub fn sql(self) -> &'a str {
        match self {
            Self::Read(sql) | Self::Write(sql) => sql,
        }
    }
}

impl<'a> From<Read<'a>> for Statement<'a> {
    fn from(Read(sql): Read<'a>) -> Self {
        Self::Read(sql)
    }
}

impl<'a> From<Write<'a>> for Statement<'a> {
    fn from(Write(sql): Write<'a>) -> Self {
        Self::Write(sql)
    }
}

/// An open transaction. A job calls these methods while it runs, on the store's thread.
pub trait Database {
    /// Runs a statement whose rows are not needed. PostgreSQL does not wait for the response, so an
    /// error may come from a later call.
    fn execute(&self, statement: Write, values: &[Value]) -> Result<()>;

    /// Runs a statement and calls `visit` with each row. `visit` must not use the database.
    fn query(
        &self,
        statement: Statement,
        values: &[Value],
        visit: &mut dyn FnMut(&[Value]) -> Result<()>,
    ) -> Result<()>;

    /// Returns this node's id in a cluster, or 0 for a command. SQLite has no nodes.
    fn node(&self) -> Option<i64>;

    /// Keeps out the other transactions that lock this name, until this one ends.
    fn lock(&self, name: &str) -> Result<()>;

    /// Returns a number that changes when another process has written.
    fn data_version(&self) -> Result<i64>;

    /// Returns whether the table exists, which it may not in an earlier format.
    fn has_table(&self, table: &str) -> Result<bool>;

    /// Returns the greatest id that the table has ever given out.
    fn last_id(&self, table: &str) -> Result<i64>;

    /// Makes the table give out ids after `id`.
    fn set_last_id(&self, table: &str, id: i64) -> Result<()>;
}

impl dyn Database + '_ {
    /// Calls `visit` with each row, without holding them all. `visit` must not use the database.
    pub fn each<'s, T: FromRow>(
        &self,
        statement: impl Into<Statement<'s>>,
        values: &[Value],
        mut visit: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        self.query(statement.into(), values, &mut |row| {
            visit(T::from_row(row)?)
        })
    }

    /// Returns all rows.
    pub fn all<'s, T: FromRow>(
        &self,
        statement: impl Into<Statement<'s>>,
        values: &[Value],
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each(statement, values, |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    /// Returns the row of a statement that has at most one.
    pub fn optional<'s, T: FromRow>(
        &self,
        statement: impl Into<Statement<'s>>,
        values: &[Value],
    ) -> Result<Option<T>> {
        Ok(self.all(statement, values)?.pop())
    }

    /// Returns the row of a statement that must have one.
    pub fn one<'s, T: FromRow>(
        &self,
        statement: impl Into<Statement<'s>>,
        values: &[Value],
    ) -> Result<T> {
        self.optional(statement, values)?
            .context("a record is missing")
    }

    /// Returns whether several nodes may be writing to this database.
    pub fn is_shared(&self) -> bool {
        self.node().is_some()
    }

    /// Returns the number under which this process keeps its own counters: its node's id, or 0.
    pub fn writer_id(&self) -> i64 {
        self.node().unwrap_or(0)
    }
}

/// Returns `sql` with each `IN LIST(?N)` replaced by `format_list(N)`.
pub fn expand_lists(sql: &str, format_list: impl Fn(&str) -> String) -> String {
    let mut parts = sql.split("IN LIST(?");
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        if let Some((number, rest)) = part.split_once(')') {
            expanded.push_str(&format_list(number));
            expanded.push_str(rest);
        }
    }
    expanded
}
