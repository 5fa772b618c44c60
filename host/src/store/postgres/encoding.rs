//! Converts between the store's [`Value`] and PostgreSQL's types: parameters become [`Encoded`],
//! and the columns of a [`Row`] become values.

use std::error::Error as StdError;

use anyhow::Result;
use bytes::BytesMut;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Error, Row, Statement};

use crate::store::sql::Value;

/// A parameter in the server's binary form, or `None` for NULL. Unlike a [`Value`], it can be owned
/// by a statement that is still pending.
#[derive(Debug)]
pub struct Encoded(Option<BytesMut>);

impl Encoded {
    /// Returns the number of bytes.
    pub fn size(&self) -> usize {
        self.0.as_ref().map_or(0, BytesMut::len)
    }
}

impl ToSql for Encoded {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn StdError + Sync + Send>> {
        let Some(bytes) = &self.0 else {
            return Ok(IsNull::Yes);
        };
        out.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    /// The type was checked when the value was encoded.
    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// Encodes each value as the type that the statement expects for it.
pub fn encode_all(values: &[Value], statement: &Statement) -> Result<Vec<Encoded>> {
    let with_types = values.iter().zip(statement.params());
    with_types
        .map(|(value, kind)| encode(*value, kind))
        .collect()
}

fn encode(value: Value, kind: &Type) -> Result<Encoded> {
    let mut bytes = BytesMut::new();
    let result = match value {
        Value::Null => return Ok(Encoded(None)),
        Value::Integer(number) if *kind == Type::INT4 => {
            i32::try_from(number)?.to_sql_checked(kind, &mut bytes)
        }
        Value::Integer(number) => number.to_sql_checked(kind, &mut bytes),
        Value::Text(text) => {
            // PostgreSQL's text cannot hold a NUL. Of all that is stored, only a message has one.
            let text = text.replace('\0', "\u{FFFD}");
            text.to_sql_checked(kind, &mut bytes)
        }
        Value::Blob(blob) => blob.to_sql_checked(kind, &mut bytes),
        Value::Integers(list) => list.to_sql_checked(kind, &mut bytes),
        Value::Texts(list) => list.to_sql_checked(kind, &mut bytes),
    };
    result.map_err(anyhow::Error::from_boxed)?;
    Ok(Encoded(Some(bytes)))
}

/// Returns the columns of a row. A boolean becomes 0 or 1, as in SQLite.
pub fn decode_row(row: &Row) -> Result<Vec<Value<'_>>, Error> {
    (0..row.len()).map(|column| decode(row, column)).collect()
}

fn decode(row: &Row, column: usize) -> Result<Value<'_>, Error> {
    let value = match *row.columns()[column].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(column)?.map(Value::Integer),
        Type::INT4 => {
            let number: Option<i32> = row.try_get(column)?;
            number.map(i64::from).map(Value::Integer)
        }
        Type::BOOL => {
            let flag: Option<bool> = row.try_get(column)?;
            flag.map(i64::from).map(Value::Integer)
        }
        Type::BYTEA => row.try_get::<_, Option<&[u8]>>(column)?.map(Value::Blob),
        _ => row.try_get::<_, Option<&str>>(column)?.map(Value::Text),
    };
    Ok(value.unwrap_or(Value::Null))
}
