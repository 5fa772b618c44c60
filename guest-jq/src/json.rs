//! JSON text to jq values and back. jaq's own dialect is wider than JSON, in both directions.

use std::io::Write;

use jaq_json::{Num, Val, read};
use poller_sdk::{Error, Json, Result, bail};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::dialect::number;

pub fn read(text: &str) -> Result<Val> {
    serde_json::from_str::<IgnoredAny>(text)?;
    let (mut depth, mut bytes) = (0, text.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            b'"' => {
                while let Some(byte) = bytes.next().filter(|byte| *byte != b'"') {
                    if byte == b'\\' {
                        bytes.next();
                    }
                }
            }
            _ => {}
        }
        check_depth(depth)?;
    }
    read_valid(text)
}

/// The parsers recurse.
pub fn check_depth(depth: usize) -> Result<()> {
    const MAX_DEPTH: usize = 1000;
    poller_sdk::ensure!(depth <= MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
    Ok(())
}

/// Reads text that is known to be JSON.
pub fn read_valid(text: &str) -> Result<Val> {
    read::parse_single(text.as_bytes())
        .or_else(|_| read::parse_single(mend_surrogates(text).as_bytes()))
        .map_err(|error| Error::msg(error.to_string()))
}

/// An API that cuts a text inside an emoji leaves half of its escape. That is valid JSON, which
/// jq reads as U+FFFD and jaq refuses.
fn mend_surrogates(text: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut mended, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(at) = rest.find('\\') {
        mended.push_str(&rest[..at]);
        rest = &rest[at..];
        let (length, replacement) = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (12, None),
            (Some(0xD800..0xE000), _) => (6, Some("\u{FFFD}")),
            _ => (2, None),
        };
        mended.push_str(replacement.unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    mended + rest
}

/// Which text a number gets.
#[derive(Clone, Copy, PartialEq)]
enum Numbers {
    /// A decimal keeps the API's own spelling, and what JSON cannot hold is an error.
    Exact,
    AsJqPrints,
}

pub fn write(value: &Val) -> Result<Json> {
    let mut text = Vec::with_capacity(64);
    write_to(&mut text, value, Numbers::Exact)?;
    Ok(RawValue::from_string(String::from_utf8(text)?)?)
}

/// Returns what jq's `tojson` gives.
pub fn to_jq_text(value: &Val) -> String {
    let mut text = Vec::new();
    match write_to(&mut text, value, Numbers::AsJqPrints) {
        Ok(()) => String::from_utf8_lossy(&text).replace('\x7f', "\\u007f"),
        Err(_) => value.to_string(),
    }
}

/// A string's own text, or any other value as JSON.
pub fn to_plain_text(value: &Val) -> Result<String> {
    Ok(match value {
        Val::TStr(text) => String::from_utf8_lossy(text).into_owned(),
        other => write(other)?.get().to_owned(),
    })
}

fn write_to(out: &mut Vec<u8>, value: &Val, numbers: Numbers) -> Result<()> {
    match value {
        Val::Num(Num::Float(float)) if !float.is_finite() && numbers == Numbers::Exact => {
            bail!("{value} is not a JSON number")
        }
        Val::Num(Num::Float(float)) => out.extend(number::format_float(*float).bytes()),
        Val::Num(Num::Dec(text)) if numbers == Numbers::AsJqPrints => {
            out.extend(number::format_decimal(text).as_ref().unwrap_or(text).bytes())
        }
        Val::Null | Val::Bool(_) | Val::Num(_) => write!(out, "{value}")?,
        Val::TStr(text) | Val::BStr(text) => match std::str::from_utf8(text) {
            Ok(text) => serde_json::to_writer(out, text)?,
            Err(_) => bail!("a string in the result is not valid UTF-8"),
        },
        Val::Arr(values) => {
            out.push(b'[');
            for (index, value) in values.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_to(out, value, numbers)?;
            }
            out.push(b']');
        }
        Val::Obj(members) => {
            out.push(b'{');
            for (index, (name, value)) in members.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_to(out, name, numbers)?;
                out.push(b':');
                write_to(out, value, numbers)?;
            }
            out.push(b'}');
        }
    }
    Ok(())
}
