//! A [`StoredId`] is a [`ConsumerId`], [`WorkId`] or [`Scope`] in the form that the tables hold.
//!
//! A method of the store converts its id once and passes that on, so the functions below it are
//! typed, and yet format nothing for each statement.

use std::fmt::Display;
use std::marker::PhantomData;

use anyhow::Result;

use super::{FromValue, ToValue, Value};
use crate::model::ids::{ConsumerId, Scope, WorkId};

/// The text of an id of type `T`.
pub struct StoredId<T> {
    text: String,
    kind: PhantomData<T>,
}

/// The value of a `reader` column.
pub type StoredConsumer = StoredId<ConsumerId>;

/// The value of a `scope` column.
pub type StoredScope = StoredId<Scope>;

impl<T: Display> StoredId<T> {
    /// Returns the stored form of `id`.
    pub fn of(id: &T) -> Self {
        Self {
            text: id.to_string(),
            kind: PhantomData,
        }
    }

    /// Returns the stored forms of `ids`, as a list for a statement.
    pub fn list<'a>(ids: impl IntoIterator<Item = &'a T>) -> Vec<String>
    where
        T: 'a,
    {
        ids.into_iter().map(|id| Self::of(id).text).collect()
    }

    /// Returns the text.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl StoredConsumer {
    /// Returns the id that the text stands for.
    pub fn to_id(&self) -> ConsumerId {
        ConsumerId::from_stored(&self.text)
    }
}

impl<T> ToValue for StoredId<T> {
    fn to_value(&self) -> Value<'_> {
        Value::Text(&self.text)
    }
}

impl<T> FromValue for StoredId<T> {
    fn from_value(value: Value) -> Result<Self> {
        Ok(Self {
            text: String::from_value(value)?,
            kind: PhantomData,
        })
    }
}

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
