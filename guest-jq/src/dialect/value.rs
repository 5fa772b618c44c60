//! A [`Value`] is one of jaq's, but it is indexed, computed with and printed by jq's rules.

use std::fmt;
use std::ops::{Add, Div, Mul, Neg, Range, Rem, Sub};

use jaq_core::box_iter::{BoxIter, box_once};
use jaq_core::path::Opt;
use jaq_core::{ValT, ValX};
use jaq_json::{Map, Num, Val};
use jaq_std::ValT as _;

use super::number;
use crate::json;

pub type Error = jaq_core::Error<Value>;
pub type Result<T = Value> = std::result::Result<T, Error>;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value(pub Val);

pub fn type_of(value: &Val) -> &'static str {
    match value {
        Val::Null => "null",
        Val::Bool(_) => "boolean",
        Val::Num(_) => "number",
        Val::TStr(_) | Val::BStr(_) => "string",
        Val::Arr(_) => "array",
        Val::Obj(_) => "object",
    }
}

/// Names a value in an error, like `string ("abc")`.
pub fn describe(value: &Val) -> String {
    const MAX_LENGTH: usize = 30;
    let text = json::to_jq_text(value);
    let start = &text[..text.floor_char_boundary(MAX_LENGTH)];
    format!("{} ({start}{})", type_of(value), if start == text { "" } else { "..." })
}

pub fn text_of(value: &Val) -> Result<&str> {
    let text = value.as_bytes().and_then(|bytes| std::str::from_utf8(bytes).ok());
    text.ok_or_else(|| Error::str(format!("{} is not a string", describe(value))))
}

pub fn number_of(value: &Val) -> Result<f64> {
    value.as_f64().ok_or_else(|| Error::str(format!("{} is not a number", describe(value))))
}

pub fn elements_of(value: &Val) -> Result<&[Val]> {
    match value {
        Val::Arr(elements) => Ok(elements),
        other => Err(Error::str(format!("{} is not an array", describe(other)))),
    }
}

/// Copies a text into a value. jaq's own conversion keeps the `String` in one more allocation.
pub fn string(text: &str) -> Val {
    Val::utf8_str(text.as_bytes().to_vec())
}

pub fn cannot_index(value: &Val, index: &Val) -> Error {
    Error::str(format!("Cannot index {} with {}", type_of(value), describe(index)))
}

/// Returns the place that an index stands for in an array, where -1 is the last. It may be past the end.
pub fn position(index: f64, length: usize) -> Option<usize> {
    let index = index.trunc();
    let from_start = if index < 0.0 { index + length as f64 } else { index };
    (from_start >= 0.0).then_some(from_start as usize)
}

/// Returns the places that a slice like `{"start": 1, "end": null}` covers.
pub fn bounds(slice: &Map, length: usize) -> Result<Range<usize>> {
    let bound = |name: &'static str, default: usize| match slice.get(&Val::utf8_str(name)) {
        Some(Val::Null) => Ok(default as f64),
        Some(bound @ Val::Num(_)) => {
            let bound = number_of(bound)?;
            Ok(if bound < 0.0 { bound + length as f64 } else { bound }.clamp(0.0, length as f64))
        }
        _ => Err(Error::str("Array/string slice indices must be integers")),
    };
    let start = bound("start", 0)?.floor() as usize;
    let end = bound("end", length)?.ceil() as usize;
    Ok(start..end.max(start))
}

pub fn lookup(value: &Val, index: &Val) -> Result<Val> {
    Ok(match (value, index) {
        (Val::Obj(members), Val::TStr(_)) => members.get(index).cloned().unwrap_or_default(),
        (Val::Null, Val::TStr(_) | Val::Num(_) | Val::Obj(_)) => Val::Null,
        (Val::Arr(elements), Val::Num(_)) => {
            let at = position(number_of(index)?, elements.len());
            at.and_then(|at| elements.get(at)).cloned().unwrap_or_default()
        }
        (Val::Arr(elements), Val::Obj(slice)) => {
            elements[bounds(slice, elements.len())?].iter().cloned().collect()
        }
        (Val::TStr(_), Val::Obj(slice)) => {
            let text = text_of(value)?;
            let range = bounds(slice, text.chars().count())?;
            let offset = |count| text.char_indices().nth(count).map_or(text.len(), |(at, _)| at);
            value.as_sub_str(&text.as_bytes()[offset(range.start)..offset(range.end)])
        }
        (Val::Arr(_), Val::Arr(_)) => value.clone().index(index).map_err(Error::str)?,
        _ => return Err(cannot_index(value, index)),
    })
}

impl Value {
    fn cannot_iterate(&self) -> Option<Error> {
        let is_iterable = matches!(self.0, Val::Arr(_) | Val::Obj(_));
        (!is_iterable).then(|| Error::str(format!("Cannot iterate over {}", describe(&self.0))))
    }

    fn cannot_be(&self, other: &Self, done: &str) -> Error {
        Error::str(format!("{} and {} cannot be {done}", describe(&self.0), describe(&other.0)))
    }

    /// `syntax::rewrite` leaves no assignment for jaq's own way of updating.
    fn refuse_update<'a>(self) -> ValX<'a, Self> {
        Err(Error::path_expr(self).into())
    }
}

fn adopt(result: jaq_json::ValR) -> Result {
    result.map(Value).map_err(Error::str)
}

impl ValT for Value {
    fn from_num(text: &str) -> Result {
        let number = number::parse(text).ok_or_else(|| Error::str(format!("{text} is no number")));
        number.map(|number| Self(Val::Num(number)))
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(members: I) -> Result {
        let member = |(name, value): (Self, Self)| match name.0 {
            name @ Val::TStr(_) => Ok((name, value.0)),
            name => Err(Error::str(format!("Cannot use {} as object key", describe(&name)))),
        };
        Ok(Self(Val::obj(members.into_iter().map(member).collect::<Result<_>>()?)))
    }

    fn key_values(self) -> BoxIter<'static, Result<(Self, Self)>> {
        match self.cannot_iterate() {
            Some(error) => box_once(Err(error)),
            None => Box::new(
                self.0.key_values().flatten().map(|(key, value)| Ok((Self(key), Self(value)))),
            ),
        }
    }

    fn values(self) -> Box<dyn Iterator<Item = Result>> {
        match self.cannot_iterate() {
            Some(error) => box_once(Err(error)),
            None => Box::new(self.0.values().map(adopt)),
        }
    }

    fn index(self, index: &Self) -> Result {
        lookup(&self.0, &index.0).map(Self)
    }

    fn range(self, range: Range<Option<&Self>>) -> Result {
        self.index(&Self::from(range.start.cloned()..range.end.cloned()))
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
        Ok(self.0.into_seq::<Vec<_>>().map_err(Self)?.into_iter().map(Self).collect())
    }

    fn is_int(&self) -> bool {
        self.0.is_int()
    }

    fn as_isize(&self) -> Option<isize> {
        // jq has one type of number, so 2.0 serves wherever 2 does.
        let number = self.as_f64()?;
        self.0.as_isize().or((number as isize as f64 == number).then_some(number as isize))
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

impl Add for Value {
    type Output = Result;

    fn add(self, other: Self) -> Result {
        match (&self.0, &other.0) {
            (Val::Null, _) | (_, Val::Null) => adopt(self.0 + other.0),
            (left, right) if type_of(left) != type_of(right) || type_of(left) == "boolean" => {
                Err(self.cannot_be(&other, "added"))
            }
            _ => adopt(self.0 + other.0),
        }
    }
}

impl Sub for Value {
    type Output = Result;

    fn sub(self, other: Self) -> Result {
        match (&self.0, &other.0) {
            (Val::Num(_), Val::Num(_)) | (Val::Arr(_), Val::Arr(_)) => adopt(self.0 - other.0),
            _ => Err(self.cannot_be(&other, "subtracted")),
        }
    }
}

impl Mul for Value {
    type Output = Result;

    fn mul(self, other: Self) -> Result {
        match (&self.0, &other.0) {
            (Val::Num(_), Val::Num(_)) | (Val::Obj(_), Val::Obj(_)) => adopt(self.0 * other.0),
            (text @ Val::TStr(_), times @ Val::Num(_))
            | (times @ Val::Num(_), text @ Val::TStr(_)) => {
                let times = number_of(times)?;
                Ok(if times >= 0.0 {
                    text_of(text)?.repeat(times as usize).into()
                } else {
                    Self(Val::Null)
                })
            }
            _ => Err(self.cannot_be(&other, "multiplied")),
        }
    }
}

impl Div for Value {
    type Output = Result;

    fn div(self, other: Self) -> Result {
        match (&self.0, &other.0) {
            (Val::Num(_), divisor) if divisor.as_f64() == Some(0.0) => {
                Err(self.cannot_be(&other, "divided because the divisor is zero"))
            }
            (Val::Num(_), Val::Num(_)) | (Val::TStr(_), Val::TStr(_)) => adopt(self.0 / other.0),
            _ => Err(self.cannot_be(&other, "divided")),
        }
    }
}

impl Rem for Value {
    type Output = Result;

    /// jq cuts both operands to integers first.
    fn rem(self, other: Self) -> Result {
        let (Some(dividend), Some(divisor)) = (self.as_f64(), other.as_f64()) else {
            return Err(self.cannot_be(&other, "divided (remainder)"));
        };
        if dividend.is_nan() || divisor.is_nan() {
            return Ok(f64::NAN.into());
        }
        if divisor.trunc() == 0.0 {
            return Err(self.cannot_be(&other, "divided (remainder) because the divisor is zero"));
        }
        let integer = |value: Val, float: f64| match value.is_int() {
            true => value,
            false => Val::Num(Num::from_integral(float as i64)),
        };
        adopt(integer(self.0, dividend) % integer(other.0, divisor))
    }
}

impl Neg for Value {
    type Output = Result;

    fn neg(self) -> Result {
        match self.0 {
            Val::Num(number) => Ok(Self(Val::Num(-number))),
            other => Err(Error::str(format!("{} cannot be negated", describe(&other)))),
        }
    }
}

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

impl From<Range<Option<Self>>> for Value {
    fn from(range: Range<Option<Self>>) -> Self {
        let bounds = [("start", range.start), ("end", range.end)];
        let member = |(name, bound): (&'static str, Option<Self>)| {
            (Val::utf8_str(name), bound.unwrap_or_default().0)
        };
        Self(Val::obj(bounds.into_iter().map(member).collect()))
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
