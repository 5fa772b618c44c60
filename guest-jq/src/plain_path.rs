//! The fast path for hooks like `.id` and `.meta.next`.
//!
//! A [`PlainPath`] finds its output in the raw JSON text, without building values. Its methods
//! return `None` for anything unusual. The caller then runs jaq, which gives the result or the
//! error.

use std::collections::HashMap;

use serde_json::value::RawValue;

use crate::json;

/// An expression that is only a series of member names.
pub struct PlainPath {
    names: Vec<String>,
}

impl PlainPath {
    /// Returns the path that an expression consists of, or `None` if it is anything else.
    pub fn parse(expression: &str) -> Option<Self> {
        let dotted_names = expression.trim().strip_prefix('.')?;
        let mut names = Vec::new();
        if !dotted_names.is_empty() {
            for name in dotted_names.split('.') {
                if !is_identifier(name) {
                    return None;
                }
                names.push(name.to_owned());
            }
        }
        Some(Self { names })
    }

    /// Returns the output for a text that may not be JSON.
    pub fn validate_and_find<'a>(&self, text: &'a str) -> Option<&'a str> {
        json::validate(text).ok()?;
        self.find(text.trim_ascii())
    }

    /// Returns the output for a text that is known to be JSON.
    #[inline]
    pub fn find<'a>(&self, valid_json: &'a str) -> Option<&'a str> {
        self.names.iter().try_fold(valid_json, |text, name| {
            poller_sdk::member(text, name).or_else(|| unusual_member(text, name))
        })
    }
}

/// Returns a member of `null`, or of an object that has an escape in one of its names.
fn unusual_member<'a>(valid_json: &'a str, name: &str) -> Option<&'a str> {
    let members: Option<HashMap<String, &RawValue>> = serde_json::from_str(valid_json).ok()?;
    let value = members.and_then(|mut members| members.remove(name));
    Some(value.map_or("null", RawValue::get))
}

/// Returns whether jq accepts a name after a dot, without quotes.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use super::PlainPath;

    #[test]
    fn only_a_series_of_names_is_plain() {
        for plain in [".", ".id", " .meta.next_page ", "._2"] {
            assert!(PlainPath::parse(plain).is_some(), "{plain}");
        }
        for other in [
            "", "id", "..", ".a.", ".a[0]", ".a?", ".a | .b", ".2", ".a-b",
        ] {
            assert!(PlainPath::parse(other).is_none(), "{other}");
        }
    }
}
