//! The fast path for hooks like `.id` and `.data.items[]`.
//!
//! A [`PlainPath`] finds its outputs in the raw JSON text, without building values. Its methods
//! return `None` for anything unusual. The caller then runs jaq, which gives the result or the
//! error.

use std::fmt;
use std::marker::PhantomData;

use poller_sdk::Json;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

/// An expression that is only a series of member names, with an optional `[]` or `[]?` at its end.
pub struct PlainPath {
    names: Vec<String>,
    /// Whether the path ends in `[]` or `[]?`.
    iterates: bool,
}

impl PlainPath {
    /// Returns the path that an expression consists of, or `None` if it is anything else.
    pub fn parse(expression: &str) -> Option<Self> {
        let expression = expression.trim();
        let before_brackets = expression
            .strip_suffix("[]?")
            .or(expression.strip_suffix("[]"));
        let dotted_names = before_brackets.unwrap_or(expression).strip_prefix('.')?;
        let mut names = Vec::new();
        if !dotted_names.is_empty() {
            for name in dotted_names.split('.') {
                if !is_identifier(name) {
                    return None;
                }
                names.push(name.to_owned());
            }
        }
        Some(Self {
            names,
            iterates: before_brackets.is_some(),
        })
    }

    /// Returns the one output of a path without `[]`, and validates the whole text on the way.
    pub fn value(&self, json: &str) -> Option<Json> {
        if self.iterates {
            return None;
        }
        let found = self.find::<Json>(json).ok()?;
        Some(found.unwrap_or_else(|| RawValue::NULL.to_owned()))
    }

    /// Returns what [`Self::value`] does, for a text that is known to be JSON. It is faster,
    /// because it skips the other values without validating them.
    pub fn value_in_valid(&self, json: &str) -> Option<Json> {
        if self.iterates {
            return None;
        }
        let found = self
            .names
            .iter()
            .try_fold(json, |text, name| poller_sdk::member(text, name));
        let value = found.and_then(|text| serde_json::from_str(text).ok());
        value.or_else(|| self.value(json))
    }

    /// Returns the outputs as items, or `None` if any of them is `null`.
    pub fn items(&self, json: &str) -> Option<Vec<Json>> {
        let items: Vec<Json> = if self.iterates {
            self.find(json).ok().flatten()?
        } else {
            vec![self.value(json)?]
        };
        let has_null = items.iter().any(|item| item.get() == "null");
        if has_null { None } else { Some(items) }
    }

    /// Deserialises the value under the names, or returns `None` if a member is missing. It reads
    /// all of the text, so that a body that is cut off is an error.
    fn find<'a, T: Deserialize<'a>>(&self, json: &'a str) -> serde_json::Result<Option<T>> {
        let mut deserializer = serde_json::Deserializer::from_str(json);
        let found = PathSeed::new(&self.names).deserialize(&mut deserializer)?;
        deserializer.end()?;
        Ok(found)
    }
}

/// Returns whether jq accepts a name after a dot, without quotes.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Descends through nested objects by `names`, and deserialises a `T` at the end.
struct PathSeed<'a, T> {
    names: &'a [String],
    output: PhantomData<T>,
}

impl<'a, T> PathSeed<'a, T> {
    fn new(names: &'a [String]) -> Self {
        Self {
            names,
            output: PhantomData,
        }
    }
}

impl<'de, T: Deserialize<'de>> DeserializeSeed<'de> for PathSeed<'_, T> {
    type Value = Option<T>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Option<T>, D::Error> {
        if self.names.is_empty() {
            T::deserialize(deserializer).map(Some)
        } else {
            deserializer.deserialize_any(self)
        }
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for PathSeed<'_, T> {
    type Value = Option<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object or null")
    }

    fn visit_unit<E>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<Option<T>, M::Error> {
        let mut found = None;
        // The loop goes on after a match, because the last of several equal names counts.
        while let Some(is_match) = members.next_key_seed(NameMatcher(&self.names[0]))? {
            if is_match {
                found = members.next_value_seed(PathSeed::new(&self.names[1..]))?;
            } else {
                members.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}

/// Deserialises a member's name into whether it equals this one, without allocating.
struct NameMatcher<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for NameMatcher<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for NameMatcher<'_> {
    type Value = bool;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a name")
    }

    fn visit_str<E>(self, name: &str) -> Result<bool, E> {
        Ok(name == self.0)
    }
}

#[cfg(test)]
mod tests {
    use jaq_json::Val;
    use poller_sdk::Page;
    use proptest::prelude::*;

    use super::*;
    use crate::expression::{Expression, Variables};
    use crate::json;

    const PATHS: &str = r"(\.|(\.[ab]){1,2})(\[\]\??)?";
    const LEAVES: &[&str] = &[
        "null",
        "false",
        "1.10",
        "-12345678901234567890",
        r#""a\n\u00e9""#,
        r#""]}""#,
        "1,",
    ];
    const NAMES: &[&str] = &[r#""a""#, r#""b""#, r#""\u0061""#, r#""ab""#];

    /// Generates nested JSON texts. Those with the leaf `1,` are invalid.
    fn documents() -> impl Strategy<Value = String> {
        let leaf = prop::sample::select(LEAVES).prop_map(String::from);
        leaf.prop_recursive(3, 20, 3, |inner| {
            let member = (prop::sample::select(NAMES), inner.clone())
                .prop_map(|(name, value)| format!("{name} : {value}"));
            let array = prop::collection::vec(inner, 0..3)
                .prop_map(|values| format!("[ {} ]", values.join(",")));
            let object = prop::collection::vec(member, 0..4)
                .prop_map(|members| format!("{{{}}}", members.join(",\n")));
            prop_oneof![1 => array, 2 => object]
        })
    }

    fn config() -> ProptestConfig {
        ProptestConfig {
            cases: 1500,
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        }
    }

    fn outputs_of_jaq(text: &str, document: &str) -> Vec<Val> {
        let expression: Expression = serde_json::from_value(text.into()).unwrap();
        let variables = Variables::new(&Page::new(""), Val::Null).unwrap();
        let outputs = expression
            .run(json::read(document).unwrap(), &variables, None)
            .unwrap();
        outputs.map(Result::unwrap).collect()
    }

    fn check_against_jaq(text: &str, document: &str) -> Result<(), TestCaseError> {
        let path = PlainPath::parse(text).unwrap();
        if json::read(document).is_ok() {
            let text_of = |value: Option<Json>| value.map(|value| value.get().to_owned());
            prop_assert_eq!(
                text_of(path.value_in_valid(document)),
                text_of(path.value(document))
            );
        }
        let outputs = match path.value(document) {
            Some(value) => Some(vec![value]),
            None => path.items(document),
        };
        if let Some(outputs) = outputs {
            let values: Vec<_> = outputs
                .iter()
                .map(|output| json::read(output.get()).unwrap())
                .collect();
            prop_assert_eq!(values, outputs_of_jaq(text, document));
        }
        Ok(())
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn every_answer_is_jaqs(text in PATHS, document in documents()) {
            check_against_jaq(&text, &document)?;
        }
    }

    #[test]
    fn the_usual_paths_are_plain_and_no_others() {
        let path = PlainPath::parse(" .a.b_1[] ").unwrap();
        assert_eq!(path.items(r#"{"a": {"b_1": [1, {}]}}"#).unwrap().len(), 2);
        for other in [
            "..", ".a?", ".a.", ".1", ".a[0]", ".a[].b", ".a | .b", ".a-b", "a", ".a[][]",
        ] {
            assert!(PlainPath::parse(other).is_none(), "{other}");
        }
    }
}
