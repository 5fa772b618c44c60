//! Converts JSON text to jq values and back.
//!
//! jaq's own dialect is wider than JSON in both directions. So the text is validated before jaq
//! parses it, and values are written here and not by jaq.

use std::io::Write;
use std::ops::Range;

use jaq_json::{Map, Num, Val, read};
use poller_sdk::{__scan as scan, Error, Json, Result, bail, ensure};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::dialect::number;

/// The greatest nesting of a body in any format. The parsers recurse, and must not run out of
/// stack.
const MAX_DEPTH: usize = 1000;

const HIGH_SURROGATES: Range<u16> = 0xD800..0xDC00;
const LOW_SURROGATES: Range<u16> = 0xDC00..0xE000;
const UNICODE_ESCAPE_LENGTH: usize = r"\uD83D".len();
const SHORT_ESCAPE_LENGTH: usize = r"\n".len();

/// Validates and parses a JSON text.
pub fn read(text: &str) -> Result<Val> {
    validate(text)?;
    read_valid(text)
}

/// Fails if a text is not JSON, or is nested more deeply than the parsers accept.
pub fn validate(text: &str) -> Result<()> {
    let bytes = text.as_bytes();
    let end = scan::end_of_valid(bytes, scan::skip_white_space(bytes, 0));
    if end.is_some_and(|end| scan::skip_white_space(bytes, end) == bytes.len()) {
        return Ok(());
    }
    serde_json::from_str::<IgnoredAny>(text)?;
    check_depth(scan::depth(bytes))
}

/// Fails if a nesting of `depth` is more than the parsers accept.
pub fn check_depth(depth: usize) -> Result<()> {
    ensure!(
        depth <= MAX_DEPTH,
        "it is nested more than {MAX_DEPTH} deep"
    );
    Ok(())
}

/// Parses a text that is known to be JSON.
pub fn read_valid(text: &str) -> Result<Val> {
    // Most values that a hook reads are short strings without an escape.
    if is_plain_string(text) {
        return Ok(text[1..text.len() - 1].to_owned().into());
    }
    read::parse_single(text.as_bytes())
        .or_else(|_| read::parse_single(replace_lone_surrogates(text).as_bytes()))
        .map_err(|error| Error::msg(error.to_string()))
}

/// Returns whether a JSON text is a string without an escape.
pub fn is_plain_string(text: &str) -> bool {
    text.starts_with('"') && scan::find_special_byte(text.as_bytes(), 1) == text.len() - 1
}

/// Replaces each escape of half a surrogate pair by U+FFFD, as jq does. An API leaves such an
/// escape when it cuts a text inside an emoji. That is valid JSON, but jaq refuses it.
fn replace_lone_surrogates(text: &str) -> String {
    let mut repaired = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(backslash) = rest.find('\\') {
        repaired.push_str(&rest[..backslash]);
        rest = &rest[backslash..];
        let is_high = starts_with_escape_in(HIGH_SURROGATES, rest);
        let is_low = starts_with_escape_in(LOW_SURROGATES, rest);
        let is_pair =
            is_high && starts_with_escape_in(LOW_SURROGATES, &rest[UNICODE_ESCAPE_LENGTH..]);
        if (is_high || is_low) && !is_pair {
            repaired.push(char::REPLACEMENT_CHARACTER);
            rest = &rest[UNICODE_ESCAPE_LENGTH..];
        } else {
            let length = if is_pair {
                2 * UNICODE_ESCAPE_LENGTH
            } else {
                SHORT_ESCAPE_LENGTH
            };
            repaired.push_str(&rest[..length]);
            rest = &rest[length..];
        }
    }
    repaired + rest
}

/// Returns whether a text starts with a `\u` escape of one of these UTF-16 code `units`.
fn starts_with_escape_in(units: Range<u16>, text: &str) -> bool {
    let escape = text.get(..UNICODE_ESCAPE_LENGTH).unwrap_or_default();
    let Some(digits) = escape.strip_prefix("\\u") else {
        return false;
    };
    u16::from_str_radix(digits, 16).is_ok_and(|unit| units.contains(&unit))
}

/// Returns the member of an object that has this name.
pub fn member<'v>(members: &'v Map, name: &str) -> Option<&'v Val> {
    members.get(&Val::from(name.to_owned()))
}

/// Returns an object with these names and string values.
pub fn object_of_strings(pairs: &[(String, String)]) -> Val {
    let members = pairs
        .iter()
        .map(|(name, value)| (name.clone().into(), value.clone().into()));
    Val::obj(members.collect())
}

/// Says how numbers are written.
#[derive(Clone, Copy, PartialEq)]
enum NumberStyle {
    /// A decimal keeps the API's own text, and a number that JSON cannot hold is an error.
    Exact,
    /// Every number is written as jq prints it.
    Jq,
}

/// Returns a value as compact JSON. Fails on what JSON cannot hold, such as `nan`.
pub fn write(value: &Val) -> Result<Json> {
    const INITIAL_CAPACITY: usize = 64;
    let mut text = Vec::with_capacity(INITIAL_CAPACITY);
    write_to(&mut text, value, NumberStyle::Exact)?;
    Ok(RawValue::from_string(String::from_utf8(text)?)?)
}

/// Appends what [`write`] returns to `out`.
pub fn append(value: &Val, out: &mut Vec<u8>) -> Result<()> {
    write_to(out, value, NumberStyle::Exact)
}

/// Appends a text as a JSON string.
pub fn append_string(text: &str, out: &mut Vec<u8>) {
    if scan::find_special_byte(text.as_bytes(), 0) < text.len() {
        serde_json::to_writer(out, text).expect("a Vec takes any string");
        return;
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

/// Returns the text that jq's `tojson` gives.
pub fn to_jq_text(value: &Val) -> String {
    let mut text = Vec::new();
    match write_to(&mut text, value, NumberStyle::Jq) {
        // jq escapes DEL, and serde_json does not.
        Ok(()) => String::from_utf8_lossy(&text).replace('\x7f', "\\u007f"),
        Err(_) => value.to_string(),
    }
}

/// Returns a string's own text, or any other value as JSON.
pub fn to_plain_text(value: &Val) -> Result<String> {
    Ok(match value {
        Val::TStr(text) => String::from_utf8_lossy(text).into_owned(),
        other => write(other)?.get().to_owned(),
    })
}

fn write_to(out: &mut Vec<u8>, value: &Val, style: NumberStyle) -> Result<()> {
    match value {
        Val::Num(Num::Float(float)) if !float.is_finite() && style == NumberStyle::Exact => {
            bail!("{value} is not a JSON number")
        }
        Val::Num(Num::Float(float)) => out.extend(number::format_float(*float).bytes()),
        Val::Num(Num::Dec(text)) if style == NumberStyle::Jq => {
            let formatted = number::format_decimal(text);
            out.extend(formatted.as_ref().unwrap_or(text).bytes());
        }
        Val::Null | Val::Bool(_) | Val::Num(_) => write!(out, "{value}")?,
        Val::TStr(text) | Val::BStr(text) => match std::str::from_utf8(text) {
            Ok(text) => append_string(text, out),
            Err(_) => bail!("a string in the result is not valid UTF-8"),
        },
        Val::Arr(elements) => {
            out.push(b'[');
            for (index, element) in elements.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write_to(out, element, style)?;
            }
            out.push(b']');
        }
        Val::Obj(members) => {
            out.push(b'{');
            for (index, (name, member)) in members.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                ensure!(
                    matches!(name, Val::TStr(_) | Val::BStr(_)),
                    "the name {name} is not a string"
                );
                write_to(out, name, style)?;
                out.push(b':');
                write_to(out, member, style)?;
            }
            out.push(b'}');
        }
    }
    Ok(())
}
