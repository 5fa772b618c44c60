//! JSON kept as text, so that no digit, escape or order of members is lost on the way through.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Result, ensure};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

/// Whatever walks a [`Json`] may recurse.
const MAX_DEPTH: usize = 256;

/// One valid JSON value with no white space between its tokens, and so on one line.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Json(String);

impl Json {
    pub fn parse(text: impl Into<String>) -> Result<Self> {
        let text = text.into();
        serde_json::from_str::<IgnoredAny>(&text)?;
        let mut bytes = text.into_bytes();
        let (mut read, mut written, mut depth) = (0, 0, 0);
        while let Some(&byte) = bytes.get(read) {
            let end = if byte == b'"' { end_of_string(&bytes, read) } else { read + 1 };
            match byte {
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth -= 1,
                _ => {}
            }
            ensure!(depth <= MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
            if !byte.is_ascii_whitespace() {
                if read != written {
                    bytes.copy_within(read..end, written);
                }
                written += end - read;
            }
            read = end;
        }
        bytes.truncate(written);
        Ok(Self(String::from_utf8(bytes)?))
    }

    /// For the host's own types, which always serialise.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        Self(serde_json::to_string(value).expect("the value has a JSON form"))
    }

    /// For an event that the host itself wrote, whose envelope may take it past the depth limit.
    pub fn stored(line: String) -> Self {
        Self(line.trim_end().into())
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn is_null(&self) -> bool {
        self.0 == "null"
    }

    /// The content of a string; `None` for any other value.
    pub fn string(&self) -> Option<Cow<'_, str>> {
        let inner = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if !inner.contains('\\') {
            return Some(inner.into());
        }
        // Half a surrogate pair is JSON but not Unicode; its escape stands for it.
        Some(serde_json::from_str(&self.0).map_or(inner.into(), Cow::Owned))
    }

    /// The content of a string, or any other value as it is written.
    pub fn plain_text(&self) -> Cow<'_, str> {
        self.string().unwrap_or(self.text().into())
    }

    /// The elements of an array; `None` for any other value.
    pub fn elements(&self) -> Option<Vec<Json>> {
        self.0.starts_with('[').then(|| serde_json::from_str(&self.0).ok())?
    }

    /// The text with every object's members sorted, since some APIs shuffle them between answers.
    pub fn canonical(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.0.len());
        write_canonical(self.0.as_bytes(), 0, &mut out);
        out
    }
}

/// The index after the closing quote of the string that opens at `start`.
fn end_of_string(text: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    while text[at] != b'"' {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    at + 1
}

/// Appends the value that begins at `start`, and returns the index after it.
fn write_canonical(text: &[u8], start: usize, out: &mut Vec<u8>) -> usize {
    let end = match text[start] {
        b'"' => end_of_string(text, start),
        b'[' | b'{' if matches!(text[start + 1], b']' | b'}') => start + 2,
        b'[' => {
            let mut at = start;
            while text[at] != b']' {
                out.push(text[at]);
                at = write_canonical(text, at + 1, out);
            }
            out.push(b']');
            return at + 1;
        }
        b'{' => {
            let (mut at, base, mut members) = (start, out.len(), Vec::new());
            while text[at] != b'}' {
                let (name, from) = (&text[at + 1..=end_of_string(text, at + 1)], out.len());
                out.extend_from_slice(name);
                at = write_canonical(text, at + 1 + name.len(), out);
                members.push((name, from..out.len()));
            }
            members.sort_by_key(|(name, _)| *name);
            let unsorted_end = out.len();
            for (index, (_, member)) in members.into_iter().enumerate() {
                out.push(if index == 0 { b'{' } else { b',' });
                out.extend_from_within(member);
            }
            out.push(b'}');
            out.drain(base..unsorted_end);
            return at + 1;
        }
        _ => {
            let length = text[start..].iter().position(|byte| matches!(byte, b',' | b']' | b'}'));
            length.map_or(text.len(), |length| start + length)
        }
    };
    out.extend_from_slice(&text[start..end]);
    end
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue = serde_json::from_str(&self.0).map_err(serde::ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(Box::<RawValue>::deserialize(deserializer)?.get())
            .map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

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
        #![proptest_config(crate::seeded())]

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
    fn absurd_nesting_is_refused() {
        let nested = |depth| Json::parse("[".repeat(depth) + &"]".repeat(depth));
        assert!(nested(MAX_DEPTH).is_ok());
        assert!(nested(1_000_000).unwrap_err().to_string().contains("nested"));
    }
}
