//! Encodes a template's values for the kind of text that they are put into, which an
//! [`EncodeContext`] names.
//!
//! While a URL is rendered, two marker characters carry facts that its text would lose.
//! [`resolve_markers`] takes them out again.

use std::borrow::Cow;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::value;
use crate::base::json;
use crate::base::text::percent_encode;

/// This marks where an empty value went into a URL. No value can pass for it, since values there
/// are percent-encoded.
pub(super) const EMPTY_MARKER: &str = "\u{E000}";
/// This stands for a `%` that `urlencode` has written in a URL, so that it is not encoded again.
/// Unicode keeps this code for a program's own use.
const PERCENT_MARKER: &str = "\u{FDD0}";

/// The kind of text that a value is put into.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum EncodeContext {
    /// The result needs no encoding, or goes into a JSON body as a whole.
    Plain,
    /// The result is a value of `query` or `form`, which is percent-encoded as a whole afterwards.
    Parameter,
    /// The result is a URL, so each value is percent-encoded.
    Url,
    /// The result is JSON text, and each value is escaped for the inside of a string.
    JsonString,
    /// The result is XML, so each value gets entities for its special characters.
    Xml,
}

impl EncodeContext {
    /// This lists every variant, in the order of their declaration.
    pub(super) const ALL: [Self; 5] = [
        Self::Plain,
        Self::Parameter,
        Self::Url,
        Self::JsonString,
        Self::Xml,
    ];

    /// Encodes a text so that it stays one value in this context.
    pub fn encode(self, text: &str) -> Cow<'_, str> {
        match self {
            Self::Plain | Self::Parameter => text.into(),
            Self::Url => percent_encode(text),
            Self::JsonString => json::escape(text).into(),
            Self::Xml => escape_xml(text).into(),
        }
    }

    /// Returns the text that `{{ value }}` writes in this context.
    pub(super) fn format_value(self, value: &Value) -> String {
        let text = value::to_text(value).unwrap_or_default();
        if self == Self::Url && text.is_empty() {
            return EMPTY_MARKER.into();
        }
        if value.is_safe() {
            return text;
        }
        let parts: Vec<_> = text
            .split(PERCENT_MARKER)
            .map(|part| self.encode(part))
            .collect();
        parts.join(PERCENT_MARKER)
    }

    /// Applies the filter `tojson`. In JSON text its result is not escaped a second time.
    pub(super) fn tojson_filter(self, value: &Value) -> Value {
        let json = value::to_json(value);
        match self {
            Self::JsonString => Value::from_safe_string(json),
            _ => Value::from(json),
        }
    }

    /// Applies the filter `urlencode`. The value ends up encoded once, however the text that it
    /// goes into is encoded later.
    pub(super) fn urlencode_filter(self, value: Value) -> Value {
        if value.kind() == ValueKind::Map {
            let query = map_to_query(&value);
            return match self {
                Self::Url => Value::from_safe_string(query),
                _ => Value::from(query),
            };
        }
        let Some(encoded) = percent_encode_value(&value) else {
            return value;
        };
        match self {
            Self::Parameter => value,
            Self::Url => encoded.replace('%', PERCENT_MARKER).into(),
            _ => encoded.into(),
        }
    }
}

/// Returns a rendered URL with its markers replaced by what they stand for.
pub(super) fn resolve_markers(url: &str) -> String {
    url.replace(EMPTY_MARKER, "").replace(PERCENT_MARKER, "%")
}

fn escape_xml(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&apos;")
}

/// Formats a map as `a=1&b=2`, and leaves out the members that have no value.
fn map_to_query(map: &Value) -> String {
    let mut pairs = Vec::new();
    for key in value::children(map) {
        let member = map.get_item(&key).unwrap_or_default();
        if let Some(name) = percent_encode_value(&key)
            && let Some(text) = percent_encode_value(&member)
        {
            pairs.push(format!("{name}={text}"));
        }
    }
    pairs.join("&")
}

fn percent_encode_value(value: &Value) -> Option<String> {
    let text = value::to_text(value)?;
    Some(percent_encode(&text).into_owned())
}
