//! Answers plain paths like `.id` and `.data.items[]` from the raw text, without building values.
//! Whatever is unusual gives `None`, and jaq then has the say, with its errors.

use std::fmt;
use std::marker::PhantomData;

use poller_sdk::Json;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

pub struct Path {
    names: Vec<String>,
    iterates: bool,
}

impl Path {
    pub fn parse(expression: &str) -> Option<Self> {
        let expression = expression.trim();
        let iterated = expression.strip_suffix("[]?").or(expression.strip_suffix("[]"));
        let names = match iterated.unwrap_or(expression).strip_prefix('.')? {
            "" => Vec::new(),
            names => names
                .split('.')
                .map(|name| is_identifier(name).then(|| name.to_owned()))
                .collect::<Option<_>>()?,
        };
        Some(Self { names, iterates: iterated.is_some() })
    }

    /// The one output of a path without `[]`.
    pub fn value(&self, json: &str) -> Option<Json> {
        let found = (!self.iterates).then(|| self.follow::<Json>(json))??;
        Some(found.unwrap_or_else(|| RawValue::NULL.to_owned()))
    }

    /// The same for a text that is known to be JSON, whose other values need only be stepped over.
    pub fn value_in_valid(&self, json: &str) -> Option<Json> {
        let step = |json, name: &String| poller_sdk::member(json, name);
        let found = self.names.iter().try_fold(json, step).filter(|_| !self.iterates);
        found.and_then(|found| serde_json::from_str(found).ok()).or_else(|| self.value(json))
    }

    /// The outputs as items, of which none may be null.
    pub fn items(&self, json: &str) -> Option<Vec<Json>> {
        let items = if self.iterates { self.follow(json)?? } else { vec![self.value(json)?] };
        items.iter().all(|item| item.get() != "null").then_some(items)
    }

    /// Reads all of the text, so a body that is cut off gives nothing.
    fn follow<'a, T: Deserialize<'a>>(&self, json: &'a str) -> Option<Option<T>> {
        let mut reader = serde_json::Deserializer::from_str(json);
        let found = Follow(&self.names, PhantomData).deserialize(&mut reader).ok()?;
        reader.end().ok().map(|()| found)
    }
}

pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

struct Follow<'a, T>(&'a [String], PhantomData<T>);

impl<'de, T: Deserialize<'de>> DeserializeSeed<'de> for Follow<'_, T> {
    type Value = Option<T>;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Option<T>, D::Error> {
        if self.0.is_empty() {
            T::deserialize(reader).map(Some)
        } else {
            reader.deserialize_any(self)
        }
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Follow<'_, T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or null")
    }

    fn visit_unit<E>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<Option<T>, M::Error> {
        let mut found = None;
        // To the end: of a repeated name, the last counts.
        while let Some(is_wanted) = members.next_key_seed(IsNamed(&self.0[0]))? {
            match is_wanted {
                true => found = members.next_value_seed(Follow(&self.0[1..], PhantomData))?,
                false => IgnoredAny = members.next_value()?,
            }
        }
        Ok(found)
    }
}

struct IsNamed<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for IsNamed<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<bool, D::Error> {
        reader.deserialize_str(self)
    }
}

impl Visitor<'_> for IsNamed<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_str<E>(self, name: &str) -> Result<bool, E> {
        Ok(name == self.0)
    }
}

#[cfg(test)]
mod tests {
    use poller_sdk::Page;
    use proptest::prelude::*;

    use super::*;
    use crate::expression::{Expression, Variables};
    use crate::json;

    fn documents() -> impl Strategy<Value = String> {
        let leaf = prop::sample::select(
            &["null", "false", "1.10", "-12345678901234567890", r#""a\n\u00e9""#, r#""]}""#, "1,"]
                [..],
        );
        let name = prop::sample::select(&[r#""a""#, r#""b""#, r#""\u0061""#, r#""ab""#][..]);
        leaf.prop_map(String::from).prop_recursive(3, 20, 3, move |inner| {
            let member = (name.clone(), inner.clone()).prop_map(|(name, value)| format!("{name} : {value}"));
            prop_oneof![
                1 => prop::collection::vec(inner, 0..3).prop_map(|values| format!("[ {} ]", values.join(","))),
                2 => prop::collection::vec(member, 0..4).prop_map(|members| format!("{{{}}}", members.join(",\n"))),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1500, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_answer_is_jaqs(text in r"(\.|(\.[ab]){1,2})(\[\]\??)?", document in documents()) {
            let path = Path::parse(&text).unwrap();
            if json::read(&document).is_ok() {
                let text = |value: Option<Json>| value.map(|value| value.get().to_owned());
                prop_assert_eq!(text(path.value_in_valid(&document)), text(path.value(&document)));
            }
            let Some(quick) = path.value(&document).map(|value| vec![value]).or_else(|| path.items(&document)) else { return Ok(()) };
            let expression: Expression = serde_json::from_value(text.into()).unwrap();
            let variables = Variables::new(&Page::new(""), Default::default()).unwrap();
            let slow: Vec<_> = expression.run(json::read(&document).unwrap(), &variables, None).unwrap().map(Result::unwrap).collect();
            prop_assert_eq!(Vec::from_iter(quick.iter().map(|value| json::read(value.get()).unwrap())), slow);
        }
    }

    #[test]
    fn the_usual_paths_are_plain_and_no_others() {
        assert_eq!(
            Path::parse(" .a.b_1[] ").unwrap().items(r#"{"a": {"b_1": [1, {}]}}"#).unwrap().len(),
            2
        );
        for other in ["..", ".a?", ".a.", ".1", ".a[0]", ".a[].b", ".a | .b", ".a-b", "a", ".a[][]"]
        {
            assert!(Path::parse(other).is_none(), "{other}");
        }
    }
}
