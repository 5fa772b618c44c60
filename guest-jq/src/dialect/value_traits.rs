//! Implements the traits through which jaq builds, indexes, iterates over and prints a [`Value`].

use std::fmt;
use std::ops::Range;

use jaq_core::box_iter::{BoxIter, box_once};
use jaq_core::path::Opt;
use jaq_core::{ValT, ValX};
use jaq_json::Val;

use super::number;
use super::value::{Error, Result, Value, describe, from_jaq_result, lookup, object};
use crate::json;

impl Value {
    fn check_iterable(&self) -> Result<()> {
        match &self.0 {
            Val::Arr(_) | Val::Obj(_) => Ok(()),
            other => Err(Error::str(format!(
                "Cannot iterate over {}",
                describe(other)
            ))),
        }
    }

    /// Fails an update in jaq's own way. `rewrite` leaves no assignment that would need one.
    fn refuse_update<'a>(self) -> ValX<'a, Self> {
        Err(Error::path_expr(self).into())
    }
}

impl ValT for Value {
    fn from_num(text: &str) -> Result {
        match number::parse(text) {
            Some(number) => Ok(Self(Val::Num(number))),
            None => Err(Error::str(format!("{text} is no number"))),
        }
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(members: I) -> Result {
        let check_name = |(name, value): (Self, Self)| match name.0 {
            name @ Val::TStr(_) => Ok((name, value.0)),
            name => Err(Error::str(format!(
                "Cannot use {} as object key",
                describe(&name)
            ))),
        };
        let members = members.into_iter().map(check_name).collect::<Result<_>>()?;
        Ok(Self(Val::obj(members)))
    }

    fn key_values(self) -> BoxIter<'static, Result<(Self, Self)>> {
        if let Err(error) = self.check_iterable() {
            return box_once(Err(error));
        }
        let pairs = self.0.key_values().flatten();
        Box::new(pairs.map(|(key, value)| Ok((Self(key), Self(value)))))
    }

    fn values(self) -> Box<dyn Iterator<Item = Result>> {
        if let Err(error) = self.check_iterable() {
            return box_once(Err(error));
        }
        Box::new(self.0.values().map(from_jaq_result))
    }

    fn index(self, index: &Self) -> Result {
        lookup(&self.0, &index.0).map(Self)
    }

    fn range(self, range: Range<Option<&Self>>) -> Result {
        let slice = Self::from(range.start.cloned()..range.end.cloned());
        self.index(&slice)
    }

    fn map_values<'a, I>(self, _: Opt, _: impl Fn(Self) -> I) -> ValX<'a, Self> {
        self.refuse_update()
    }

    fn map_index<'a, I>(self, _: &Self, _: Opt, _: impl Fn(Self) -> I) -> ValX<'a, Self> {
        self.refuse_update()
    }

    fn map_range<'a, I>(
        self,
        _: Range<Option<&Self>>,
        _: Opt,
        _: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        self.refuse_update()
    }

    fn as_bool(&self) -> bool {
        self.0.as_bool()
    }

    fn into_string(self) -> Self {
        match self.0 {
            Val::TStr(_) => self,
            other => json::to_jq_text(&other).into(),
        }
    }
}

impl jaq_std::ValT for Value {
    fn into_seq<S: FromIterator<Self>>(self) -> std::result::Result<S, Self> {
        let elements: Vec<_> = self.0.into_seq().map_err(Self)?;
        Ok(elements.into_iter().map(Self).collect())
    }

    fn is_int(&self) -> bool {
        self.0.is_int()
    }

    fn as_isize(&self) -> Option<isize> {
        // jq has one type of number, so 2.0 serves wherever 2 does.
        let number = self.as_f64()?;
        let truncated = number as isize;
        let is_whole = truncated as f64 == number;
        self.0.as_isize().or(is_whole.then_some(truncated))
    }

    fn as_f64(&self) -> Option<f64> {
        self.0.as_f64()
    }

    fn is_utf8_str(&self) -> bool {
        self.0.is_utf8_str()
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        self.0.as_bytes()
    }

    fn as_sub_str(&self, part: &[u8]) -> Self {
        Self(self.0.as_sub_str(part))
    }

    fn from_utf8_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self(Val::from_utf8_bytes(bytes))
    }
}

/// Implements `From` for [`Value`] through the same conversion of [`Val`].
macro_rules! from_through_val {
    ($($source:ty),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self(value.into())
            }
        }
    )*};
}

from_through_val!(bool, isize, usize, f64, String);

/// Converts the bounds of a slice to the object by which jq stands for it in a path.
impl From<Range<Option<Self>>> for Value {
    fn from(range: Range<Option<Self>>) -> Self {
        let Self(start) = range.start.unwrap_or_default();
        let Self(end) = range.end.unwrap_or_default();
        Self(object([("start", start), ("end", end)]))
    }
}

impl FromIterator<Self> for Value {
    fn from_iter<I: IntoIterator<Item = Self>>(elements: I) -> Self {
        Self(elements.into_iter().map(|element| element.0).collect())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&json::to_jq_text(&self.0))
    }
}
