//! The narrow interface behind which SQLite and PostgreSQL sit. The store's statements are written
//! once, in what both understand, with `?1` for a value and `IN LIST(?1)` for a list of them.

use anyhow::{Context, Result, bail};

use crate::model::ids::{ConsumerId, WorkId};

/// A transaction.
pub trait Database {
    /// PostgreSQL does not wait for the answer, so an error may come from a later call.
    fn execute(&self, sql: &str, values: &[Value]) -> Result<()>;

    /// `each` must not use the database.
    fn query(
        &self,
        sql: &str,
        values: &[Value],
        each: &mut dyn FnMut(&[Value]) -> Result<()>,
    ) -> Result<()>;

    /// Where several processes write at once, a number that is this one's alone; or 0 for a command.
    fn node(&self) -> Option<i64>;

    /// Keeps out the other transactions that lock this name.
    fn lock(&self, name: &str) -> Result<()>;

    /// A number that changes when another process has written.
    fn outside_changes(&self) -> Result<i64>;

    /// The greatest id that the table has ever given out.
    fn last_id(&self, table: &str) -> Result<i64>;

    fn set_last_id(&self, table: &str, id: i64) -> Result<()>;
}

impl dyn Database + '_ {
    pub fn each<T: FromRow>(
        &self,
        sql: &str,
        values: &[Value],
        mut each: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        self.query(sql, values, &mut |row| each(T::from_row(row)?))
    }

    pub fn all<T: FromRow>(&self, sql: &str, values: &[Value]) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(sql, values, |row| {
            all.push(row);
            Ok(())
        })?;
        Ok(all)
    }

    pub fn optional<T: FromRow>(&self, sql: &str, values: &[Value]) -> Result<Option<T>> {
        Ok(self.all(sql, values)?.pop())
    }

    pub fn one<T: FromRow>(&self, sql: &str, values: &[Value]) -> Result<T> {
        self.optional(sql, values)?.context("a record is missing")
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    Text(&'a str),
    Blob(&'a [u8]),
    Integers(&'a [i64]),
    Texts(&'a [String]),
}

macro_rules! values {
    ($($value:expr),* $(,)?) => { &[$($crate::store::sql::ToValue::to_value(&$value)),*] };
}
pub(super) use values;

pub trait ToValue {
    fn to_value(&self) -> Value<'_>;
}

macro_rules! to_value {
    ($($type:ty: $it:ident => $value:expr),*) => {$(
        impl ToValue for $type {
            fn to_value(&self) -> Value<'_> {
                let $it = self;
                $value
            }
        }
    )*};
}

to_value!(
    i64: it => Value::Integer(*it),
    u64: it => Value::Integer(*it as i64),
    usize: it => Value::Integer(*it as i64),
    bool: it => Value::Integer((*it).into()),
    str: it => Value::Text(it),
    String: it => Value::Text(it),
    [u8]: it => Value::Blob(it),
    Vec<u8>: it => Value::Blob(it),
    [i64]: it => Value::Integers(it),
    Vec<i64>: it => Value::Integers(it),
    Vec<String>: it => Value::Texts(it)
);

impl<T: ToValue + ?Sized> ToValue for &T {
    fn to_value(&self) -> Value<'_> {
        T::to_value(self)
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Value<'_> {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}

pub trait FromValue: Sized {
    fn from_value(value: Value) -> Result<Self>;
}

macro_rules! from_value {
    ($($type:ty: $pattern:pat => $value:expr),*) => {$(
        impl FromValue for $type {
            fn from_value(value: Value) -> Result<Self> {
                let $pattern = value else { bail!("it is damaged: a column has the wrong type") };
                Ok($value)
            }
        }
    )*};
}

from_value!(
    i64: Value::Integer(it) => it,
    u64: Value::Integer(it) => it.try_into()?,
    bool: Value::Integer(it) => it != 0,
    String: Value::Text(it) => it.into(),
    Vec<u8>: Value::Blob(it) => it.into()
);

impl FromValue for ConsumerId {
    fn from_value(value: Value) -> Result<Self> {
        Ok(Self::from_stored(&String::from_value(value)?))
    }
}

impl FromValue for WorkId {
    fn from_value(value: Value) -> Result<Self> {
        Ok(Self::from_stored(&String::from_value(value)?))
    }
}

/// Returns identities as a list for a statement.
pub fn stored_names<T: ToString>(ids: impl IntoIterator<Item = T>) -> Vec<String> {
    ids.into_iter().map(|id| id.to_string()).collect()
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value) -> Result<Self> {
        if matches!(value, Value::Null) {
            Ok(None)
        } else {
            T::from_value(value).map(Some)
        }
    }
}

pub trait FromRow: Sized {
    fn from_row(row: &[Value]) -> Result<Self>;
}

impl<T: FromValue> FromRow for T {
    fn from_row(row: &[Value]) -> Result<Self> {
        T::from_value(row[0])
    }
}

macro_rules! from_row {
    ($(($($type:ident $column:literal),*))*) => {$(
        impl<$($type: FromValue),*> FromRow for ($($type),*) {
            fn from_row(row: &[Value]) -> Result<Self> {
                Ok(($($type::from_value(row[$column])?),*))
            }
        }
    )*};
}

from_row! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

/// Puts `with(N)` for each `IN LIST(?N)`.
pub fn spell_lists(sql: &str, with: impl Fn(&str) -> String) -> String {
    let mut parts = sql.split("IN LIST(?");
    let start = parts.next().unwrap_or_default().to_owned();
    parts
        .filter_map(|part| part.split_once(')'))
        .fold(start, |sql, (number, rest)| sql + &with(number) + rest)
}
