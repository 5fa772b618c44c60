//! JSON kept as text, so that no digit, escape or order of members is lost on the way through.

mod canonical;
// The SDK has the project's one JSON scanner. A published crate cannot depend on it by path, so the
// file is compiled here too.
#[path = "../../../sdk/rust/scan.rs"]
mod scan;

use std::borrow::Cow;
use std::fmt;

use anyhow::{Result, ensure};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

pub use canonical::{Canonical, Fingerprint};

use super::text;

/// Whatever walks a [`Json`] may recurse.
const MAX_DEPTH: usize = 256;

/// One valid JSON value with no white space between its tokens, and so on one line.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Json(String);

impl Json {
    pub fn parse(text: impl Into<String>) -> Result<Self> {
        let text = text.into();
        if scan::is_compact(text.as_bytes()) {
            return Ok(Self(text));
        }
        serde_json::from_str::<IgnoredAny>(&text)?;

        ensure!(
            scan::depth(text.as_bytes()) <= MAX_DEPTH,
            "it is nested more than {MAX_DEPTH} deep"
        );
        Ok(Self(scan::compact(text)))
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
        if !inner
            .bytes()
            .fold(false, |found, byte| found | (byte == b'\\'))
        {
            return Some(inner.into());
        }
        // Half a surrogate pair is JSON but not Unicode; its escape stands for it.
        Some(serde_json::from_str(&self.0).map_or(inner.into(), Cow::Owned))
    }

    /// The same as [`Json::string`], but in this value's own room.
    pub fn into_string(mut self) -> Result<String, Self> {
        match self.string() {
            None => Err(self),
            Some(Cow::Owned(unescaped)) => Ok(unescaped),
            Some(Cow::Borrowed(_)) => {
                self.0.pop();
                self.0.remove(0);
                Ok(self.0)
            }
        }
    }

    /// The content of a string, or any other value as it is written.
    pub fn plain_text(&self) -> Cow<'_, str> {
        self.string().unwrap_or(self.text().into())
    }

    /// The elements of an array; `None` for any other value.
    pub fn elements(&self) -> Option<Vec<Json>> {
        self.0
            .starts_with('[')
            .then(|| serde_json::from_str(&self.0).ok())?
    }

    /// The same value, with the characters escaped that JSON allows but a terminal would obey.
    pub fn for_a_terminal(&self) -> String {
        self.0.chars().fold(String::new(), |mut text, c| {
            if text::is_terminal_control(c) {
                text += &format!("\\u{:04x}", u32::from(c))
            } else {
                text.push(c)
            }
            text
        })
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Canonical::default().fingerprint(self)
    }

    /// See [`Canonical`].
    pub fn canonical(&self) -> Vec<u8> {
        Canonical::default().of(self).into()
    }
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
    use crate::base::testing::seeded;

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
        #![proptest_config(seeded())]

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
        assert!(
            nested(1_000_000)
                .unwrap_err()
                .to_string()
                .contains("nested")
        );
    }
}
