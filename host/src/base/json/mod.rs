//! JSON kept as text, so that no digit, escape or order of members is lost on the way through.
//!
//! [`Json`] is one value. [`Canonicalizer`] sorts its members and hashes it into a [`Fingerprint`],
//! by which two values are compared.

mod canonical;
pub mod cursor;
// The SDK has the project's one JSON scanner. A published crate cannot depend on it by path, so the
// file is compiled here too.
#[path = "../../../sdk/rust/scan.rs"]
pub mod scan;

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::de::{self, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::value::RawValue;

use super::text::is_terminal_control;

use canonical::Canonicalizer;
pub use canonical::Fingerprint;

/// Nesting is limited to this depth, so that code which walks a [`Json`] may recurse.
const MAX_DEPTH: usize = 256;

/// One valid JSON value. It has no white space between its tokens, and so is on one line.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Json(String);

impl Json {
    /// Validates a JSON text and removes the white space between its tokens.
    pub fn parse(text: impl Into<String>) -> Result<Self> {
        let text = text.into();
        if scan::end_of_compact(text.as_bytes(), 0) == Some(text.len()) {
            return Ok(Self(text));
        }
        serde_json::from_str::<IgnoredAny>(&text)?;
        ensure!(
            scan::depth(text.as_bytes()) <= MAX_DEPTH,
            "it is nested more than {MAX_DEPTH} deep"
        );
        Ok(Self(scan::compact(&text)))
    }

    /// Does what [`Self::parse`] does for each element of an array, and hands the results to `take`
    /// until that fails. It also fails if the text is no array.
    pub fn parse_elements(
        array: &str,
        mut take: impl FnMut(Result<Self>) -> Result<()>,
    ) -> Result<()> {
        let array = array.trim_ascii();
        let elements = array
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        let mut rest = elements
            .context("the answer is not an array")?
            .trim_ascii_start();
        while !rest.is_empty() {
            let (element, length) = Self::parse_start(rest);
            take(element)?;
            rest = rest[length..].trim_ascii_start();
            if !rest.is_empty() {
                rest = rest
                    .strip_prefix(',')
                    .context("the answer is not JSON")?
                    .trim_ascii_start();
                ensure!(!rest.is_empty(), "the answer is not JSON");
            }
        }
        Ok(())
    }

    /// Parses the value that a text starts with, and also returns its length in the text.
    fn parse_start(text: &str) -> (Result<Self>, usize) {
        let bytes = text.as_bytes();
        if let Some(end) = scan::end_of_compact(bytes, 0) {
            return (Ok(Self(text[..end].into())), end);
        }
        if let Some(end) = scan::end_of_valid(bytes, 0) {
            return (Ok(Self(scan::compact(&text[..end]))), end);
        }
        let end = scan::end_of_value(bytes, 0);
        (Self::parse(&text[..end]), end)
    }

    /// Serialises a value. It panics if that fails, which it never does for the host's own types.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        Self(serde_json::to_string(value).expect("the value has a JSON form"))
    }

    /// Takes JSON that the host itself wrote, without checking it. The envelope of an event may
    /// take it past the depth limit of [`Json::parse`].
    pub fn stored(line: String) -> Self {
        Self(line.trim_end().into())
    }

    /// Takes the text of a [`Json`] back, without checking it.
    pub fn from_own_text(text: &str) -> Self {
        Self(text.into())
    }

    /// Returns the JSON text. That of a string includes its quotes and escapes.
    pub fn text(&self) -> &str {
        &self.0
    }

    /// Returns whether the value is `null`.
    pub fn is_null(&self) -> bool {
        self.0 == "null"
    }

    /// Returns the content of a string, or `None` for any other value.
    pub fn string(&self) -> Option<Cow<'_, str>> {
        let content = self.0.strip_prefix('"')?.strip_suffix('"')?;
        let has_escapes = scan::find_special_byte(content.as_bytes(), 0) < content.len();
        if !has_escapes {
            return Some(Cow::Borrowed(content));
        }
        match serde_json::from_str(&self.0) {
            Ok(unescaped) => Some(Cow::Owned(unescaped)),
            // Half a surrogate pair is JSON but not Unicode, so its escape stands for it.
            Err(_) => Some(Cow::Borrowed(content)),
        }
    }

    /// Returns the content of a string, reusing the value's buffer if it can. Any other value is
    /// handed back as the error.
    pub fn into_string(self) -> Result<String, Self> {
        match self.string() {
            None => Err(self),
            Some(Cow::Owned(unescaped)) => Ok(unescaped),
            Some(Cow::Borrowed(_)) => Ok(remove_quotes(self.0)),
        }
    }

    /// Returns the content of a string, or the JSON text of any other value.
    pub fn plain_text(&self) -> Cow<'_, str> {
        self.string().unwrap_or(self.text().into())
    }

    /// Returns the elements of an array, or `None` for any other value.
    pub fn elements(&self) -> Option<Vec<Json>> {
        if !self.0.starts_with('[') {
            return None;
        }
        serde_json::from_str(&self.0).ok()
    }

    /// Returns the JSON text with escapes for the characters that JSON allows but that a terminal
    /// would take for commands.
    pub fn escape_for_terminal(&self) -> String {
        let mut escaped = String::new();
        for character in self.0.chars() {
            if is_terminal_control(character) {
                escaped += &format!("\\u{:04x}", u32::from(character));
            } else {
                escaped.push(character);
            }
        }
        escaped
    }

    /// Returns a hash of the value that does not depend on the order of members.
    pub fn fingerprint(&self) -> Fingerprint {
        Canonicalizer::fingerprint(self)
    }

    /// Returns the JSON text with the members of every object sorted by name.
    pub fn canonical(&self) -> Vec<u8> {
        Canonicalizer::text(self)
    }
}

/// Returns whether a text, read as JSON, may have a number that a double cannot hold. That takes
/// sixteen digits, or an exponent of three.
pub fn has_long_numbers(text: &[u8]) -> bool {
    const MAX_SAFE_LENGTH: usize = 15;
    const MAX_SAFE_EXPONENT_DIGITS: usize = 2;
    let mut at = 0;
    while let Some(byte) = text.get(at) {
        at = match byte {
            b'"' => scan::end_of_string(text, at),
            b'0'..=b'9' => {
                let end = scan::end_of_value(text, at);
                let mut parts = text[at..end].split(|byte| matches!(byte, b'e' | b'E'));
                let mantissa = parts.next().unwrap_or_default();
                let exponent = parts.flatten().filter(|byte| byte.is_ascii_digit());
                if mantissa.len() > MAX_SAFE_LENGTH || exponent.count() > MAX_SAFE_EXPONENT_DIGITS {
                    return true;
                }
                end
            }
            _ => at + 1,
        };
    }
    false
}

/// Escapes a text for the inside of a JSON string. It adds no quotes.
pub fn escape(text: &str) -> String {
    remove_quotes(Json::of(text).0)
}

fn remove_quotes(mut quoted: String) -> String {
    quoted.pop();
    quoted.remove(0);
    quoted
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue = serde_json::from_str(&self.0).map_err(ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        Self::parse(raw.get()).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;
    use crate::base::testing::seeded_config;

    fn values() -> impl Strategy<Value = Value> {
        let text = r#"[ a"\\\n,:\]}é]{0,5}"#;
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<i64>().prop_map(Value::from),
            text.prop_map(Value::from)
        ];
        leaf.prop_recursive(4, 30, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((text, inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(seeded_config())]

        #[test]
        fn only_white_space_is_dropped(value in values()) {
            let json = Json::parse(format!(" {value:#}\r\n")).unwrap();
            prop_assert_eq!(json.text(), value.to_string());
            prop_assert_eq!(serde_json::from_slice::<Value>(&json.canonical()).unwrap(), value);
        }
    }

    #[test]
    fn the_canonical_text_ignores_the_order_of_members_only() {
        let canonical = |text| String::from_utf8(Json::parse(text).unwrap().canonical()).unwrap();
        assert_eq!(
            canonical(r#"{"b":[2,{"y":1.10,"x":{}}],"a":[]}"#),
            r#"{"a":[],"b":[2,{"x":{},"y":1.10}]}"#
        );
    }

    #[test]
    fn an_array_is_parsed_element_by_element() {
        let parse = |array| {
            let mut texts = Vec::new();
            let result = Json::parse_elements(array, |element| {
                texts.push(element.map_or("bad".into(), |json| json.0));
                Ok(())
            });
            result.ok().map(|()| texts.join(" "))
        };
        assert_eq!(parse(" [ ] ").unwrap(), "");
        assert_eq!(
            parse(r#"[1, { "a": [ "]" ] } ,{a},2]"#).unwrap(),
            r#"1 {"a":["]"]} bad 2"#
        );
        for broken in ["", "{}", "[1", "[1,]", "[1 2]", "[1x]", "[1],[2]"] {
            assert_eq!(parse(broken), None, "{broken}");
        }
    }

    #[test]
    fn only_digits_outside_strings_make_a_long_number() {
        for (text, expected) in [
            (
                r#"[123456789012345, -1.5e-99, "1234567890123456", "\" 1e100"]"#,
                false,
            ),
            ("[1234567890123456]", true),
            (r#"{"a":0.10000000000000001}"#, true),
            ("1E+400", true),
        ] {
            assert_eq!(has_long_numbers(text.as_bytes()), expected, "{text}");
        }
    }

    #[test]
    fn absurd_nesting_is_refused() {
        let nested = |depth| Json::parse("[".repeat(depth) + &"]".repeat(depth));
        assert!(nested(MAX_DEPTH).is_ok());
        assert!(
            nested(1_000_000)
                .unwrap_err()
                .to_string()
                .contains("nested")
        );
    }
}
