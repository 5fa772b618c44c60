//! The [`Value`] on which programs run, and the helpers that inspect and index one by jq's rules.
//!
//! A [`Value`] wraps jaq's [`Val`], so that `value_traits` and `arithmetic` can give it jq's
//! behaviour. The helpers here take the plain [`Val`], and their errors are worded like jq's.

use std::ops::Range;

use jaq_core::ValT as _;
use jaq_json::{Map, Val};
use jaq_std::ValT as _;

use crate::json;

/// An error that a program can catch with `try`.
pub type Error = jaq_core::Error<Value>;
/// The result of an operation in a program.
pub type Result<T = Value> = std::result::Result<T, Error>;

/// One of jaq's values, which is indexed, computed with and printed by jq's rules.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value(pub Val);

/// Returns the name that jq's `type` gives.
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

/// Returns the type and the start of a value for a message, like `string ("abc")`.
pub fn describe(value: &Val) -> String {
    const MAX_LENGTH: usize = 30;
    let text = json::to_jq_text(value);
    let start = &text[..text.floor_char_boundary(MAX_LENGTH)];
    let ellipsis = if start == text { "" } else { "..." };
    format!("{} ({start}{ellipsis})", type_of(value))
}

/// Returns an error that names a value and its `problem`, like `number (1) is not a string`.
pub fn value_error(value: &Val, problem: &str) -> Error {
    Error::str(format!("{} {problem}", describe(value)))
}

/// Returns the error for an index that does not suit the type of the value.
pub fn index_error(value: &Val, index: &Val) -> Error {
    Error::str(format!(
        "Cannot index {} with {}",
        type_of(value),
        describe(index)
    ))
}

/// Returns the text of a string, and fails for any other value.
pub fn text_of(value: &Val) -> Result<&str> {
    let text = value
        .as_bytes()
        .and_then(|bytes| std::str::from_utf8(bytes).ok());
    text.ok_or_else(|| value_error(value, "is not a string"))
}

/// Returns a number as a float, and fails for any other value.
pub fn number_of(value: &Val) -> Result<f64> {
    value
        .as_f64()
        .ok_or_else(|| value_error(value, "is not a number"))
}

/// Returns the elements of an array, and fails for any other value.
pub fn elements_of(value: &Val) -> Result<&[Val]> {
    match value {
        Val::Arr(elements) => Ok(elements),
        other => Err(value_error(other, "is not an array")),
    }
}

/// Copies a text into a value. jaq's own conversion keeps the `String` in one more allocation.
pub fn string(text: &str) -> Val {
    Val::utf8_str(text.as_bytes().to_vec())
}

/// Returns an object with these members, whose names are constants and so are not copied.
pub fn object<const COUNT: usize>(members: [(&'static str, Val); COUNT]) -> Val {
    let members = members
        .into_iter()
        .map(|(name, value)| (Val::utf8_str(name), value));
    Val::obj(members.collect())
}

/// Converts jq's index into an array, where -1 is the last element, to one that counts from the
/// start. The result may be past the end. Returns `None` if it would be before the start.
pub fn resolve_index(index: f64, length: usize) -> Option<usize> {
    let index = from_start(index.trunc(), length);
    (index >= 0.0).then_some(index as usize)
}

/// Returns the range that a slice like `{"start": 1, "end": null}` covers.
pub fn resolve_slice(slice: &Map, length: usize) -> Result<Range<usize>> {
    let bound = |name: &'static str, default: usize| match slice.get(&Val::utf8_str(name)) {
        Some(Val::Null) => Ok(default as f64),
        Some(bound @ Val::Num(_)) => {
            let bound = from_start(number_of(bound)?, length);
            Ok(bound.clamp(0.0, length as f64))
        }
        _ => Err(Error::str("Array/string slice indices must be integers")),
    };
    let start = bound("start", 0)?.floor() as usize;
    let end = bound("end", length)?.ceil() as usize;
    Ok(start..end.max(start))
}

fn from_start(index: f64, length: usize) -> f64 {
    if index < 0.0 {
        index + length as f64
    } else {
        index
    }
}

/// Returns `value[index]`. An index that is an object is a slice, and one that is an array asks
/// where that array occurs in the value.
pub fn lookup(value: &Val, index: &Val) -> Result<Val> {
    Ok(match (value, index) {
        (Val::Obj(members), Val::TStr(_)) => members.get(index).cloned().unwrap_or_default(),
        (Val::Null, Val::TStr(_) | Val::Num(_) | Val::Obj(_)) => Val::Null,
        (Val::Arr(elements), Val::Num(_)) => {
            let index = resolve_index(number_of(index)?, elements.len());
            let element = index.and_then(|index| elements.get(index));
            element.cloned().unwrap_or_default()
        }
        (Val::Arr(elements), Val::Obj(slice)) => {
            let range = resolve_slice(slice, elements.len())?;
            elements[range].iter().cloned().collect()
        }
        (Val::TStr(_), Val::Obj(slice)) => slice_string(value, slice)?,
        (Val::Arr(_), Val::Arr(_)) => value.clone().index(index).map_err(Error::str)?,
        _ => return Err(index_error(value, index)),
    })
}

/// Returns a slice of a string, whose bounds count characters. The text is shared, not copied.
fn slice_string(value: &Val, slice: &Map) -> Result<Val> {
    let text = text_of(value)?;
    let range = resolve_slice(slice, text.chars().count())?;
    let byte_offset = |index| {
        text.char_indices()
            .nth(index)
            .map_or(text.len(), |(offset, _)| offset)
    };
    let bytes = byte_offset(range.start)..byte_offset(range.end);
    Ok(value.as_sub_str(&text.as_bytes()[bytes]))
}

/// Converts the result of one of jaq's own operations.
pub fn from_jaq_result(result: jaq_json::ValR) -> Result {
    result.map(Value).map_err(Error::str)
}
