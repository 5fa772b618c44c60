//! A [`Value`] is a parameter or a column. [`ToValue`] makes one of a Rust value, [`FromValue`]
//! reads one back, and [`FromRow`] reads a whole row.

use anyhow::{Result, bail};

/// A borrowed parameter of a statement, or a column of a row.
#[derive(Debug, Clone, Copy)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    Text(&'a str),
    Blob(&'a [u8]),
    /// A list of numbers, for `IN LIST(?N)`.
    Integers(&'a [i64]),
    /// A list of strings, for `IN LIST(?N)`.
    Texts(&'a [String]),
}

/// Borrows its arguments as the parameters `?1`, `?2` and so on.
macro_rules! values {
    ($($value:expr),* $(,)?) => {
        &[$($crate::store::sql::ToValue::to_value(&$value)),*]
    };
}
pub(in crate::store) use values;

/// A type that can be a statement's parameter.
pub trait ToValue {
    /// Runs when `values!` builds the parameters, and returns this one.
    fn to_value(&self) -> Value<'_>;
}

macro_rules! impl_to_value {
    ($type:ty, |$name:ident| $value:expr) => {
        impl ToValue for $type {
            fn to_value(&self) -> Value<'_> {
                let $name = self;
                $value
            }
        }
    };
}

impl_to_value!(i64, |number| Value::Integer(*number));
impl_to_value!(u64, |number| Value::Integer(*number as i64));
impl_to_value!(usize, |number| Value::Integer(*number as i64));
impl_to_value!(bool, |flag| Value::Integer((*flag).into()));
impl_to_value!(str, |text| Value::Text(text));
impl_to_value!(String, |text| Value::Text(text));
impl_to_value!([u8], |bytes| Value::Blob(bytes));
impl_to_value!(Vec<u8>, |bytes| Value::Blob(bytes));
impl_to_value!([i64], |list| Value::Integers(list));
impl_to_value!(Vec<i64>, |list| Value::Integers(list));
impl_to_value!(Vec<String>, |list| Value::Texts(list));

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

/// A type that a column can be read into.
pub trait FromValue: Sized {
    /// Runs for each column that is read, and fails if the column has another type.
    fn from_value(value: Value) -> Result<Self>;
}

macro_rules! impl_from_value {
    ($type:ty, $variant:path, |$name:ident| $value:expr) => {
        impl FromValue for $type {
            fn from_value(value: Value) -> Result<Self> {
                let $variant($name) = value else {
                    bail!("it is damaged: a column has the wrong type")
                };
                Ok($value)
            }
        }
    };
}

impl_from_value!(i64, Value::Integer, |number| number);
impl_from_value!(u64, Value::Integer, |number| number.try_into()?);
impl_from_value!(bool, Value::Integer, |number| number != 0);
impl_from_value!(String, Value::Text, |text| text.into());
impl_from_value!(Vec<u8>, Value::Blob, |bytes| bytes.into());

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value) -> Result<Self> {
        match value {
            Value::Null => Ok(None),
            _ => T::from_value(value).map(Some),
        }
    }
}

/// A type that a row can be read into: a single value, a pair, or a struct that has
/// `impl_from_row!`.
pub trait FromRow: Sized {
    /// Runs for each row of a result, and converts its columns.
    fn from_row(row: &[Value]) -> Result<Self>;
}

impl<T: FromValue> FromRow for T {
    fn from_row(row: &[Value]) -> Result<Self> {
        T::from_value(row[0])
    }
}

impl<A: FromValue, B: FromValue> FromRow for (A, B) {
    fn from_row(row: &[Value]) -> Result<Self> {
        Ok((A::from_value(row[0])?, B::from_value(row[1])?))
    }
}

/// Implements [`FromRow`] for a struct. The fields are listed in the order of the columns.
macro_rules! impl_from_row {
    ($name:ident: $($field:ident),+) => {
        impl $crate::store::sql::FromRow for $name {
            fn from_row(row: &[$crate::store::sql::Value]) -> anyhow::Result<Self> {
                let mut columns = row.iter();
                $(
                    let column = columns.next().expect("the row has a column for each field");
                    let $field = $crate::store::sql::FromValue::from_value(*column)?;
                )+
                Ok(Self { $($field),+ })
            }
        }
    };
}
pub(in crate::store) use impl_from_row;
