//! The kinds of value that a config has. The parser refuses by them, and `poller schema` prints them.

use serde_json::{Map, Value, json};

use super::kinds::{Family, Kinds};

#[derive(Clone, Copy)]
pub enum Shape {
    Any,
    Text,
    Boolean,
    Count,
    Duration,
    Size,
    Choice(&'static [&'static str]),
    /// One, or a list of them.
    Some(&'static Shape),
    /// A string, or the other.
    TextOr(&'static Shape),
    /// A table whose keys are the user's own.
    Named(&'static Shape),
    Table(KeyGroups),
    /// A table whose `kind` says which keys it has.
    Kinds(Family),
}

/// In groups, which several tables can share.
pub type KeyGroups = &'static [&'static [ConfigKey]];

/// Its name, shape and meaning.
pub struct ConfigKey(pub &'static str, pub Shape, pub &'static str);

impl Shape {
    /// Of a table with this `kind`.
    pub fn keys(
        self,
        kind: Option<&str>,
        kinds: &Kinds,
    ) -> impl Iterator<Item = &'static ConfigKey> + use<> {
        let groups = match self {
            Self::Table(keys) | Self::TextOr(&Self::Table(keys)) => keys,
            Self::Kinds(family) => kinds
                .of(family)
                .into_iter()
                .find(|(name, _)| kind.is_some_and(|kind| kind.eq_ignore_ascii_case(name)))
                .map_or(&[][..], |(_, keys)| keys),
            _ => &[],
        };
        groups.iter().copied().flatten()
    }

    pub fn of_member(self, kind: Option<&str>, name: &str, kinds: &Kinds) -> Self {
        match self {
            Self::Named(shape) => *shape,
            _ => self
                .keys(kind, kinds)
                .find(|key| key.0 == name)
                .map_or(Self::Any, |key| key.1),
        }
    }

    /// As JSON Schema. Any value may also be a string with a variable in it.
    pub fn schema(self, kinds: &Kinds) -> Value {
        let or_variable =
            |schema| json!({"anyOf": [schema, {"type": "string", "pattern": r"\$\{"}]});
        let spelt = |pattern| or_variable(json!({"type": "string", "pattern": pattern}));
        match self {
            Self::Any => json!({}),
            Self::Text => json!({"type": "string"}),
            Self::Boolean => or_variable(json!({"type": "boolean"})),
            Self::Count => or_variable(json!({"type": "integer", "minimum": 0})),
            Self::Duration => spelt(r"^\s*(0|([0-9.]+\s*[a-zµ]+\s*)+)$"),
            Self::Size => spelt(r"^\s*[0-9.]+\s*[A-Za-z]*\s*$"),
            Self::Choice(names) => or_variable(json!({"enum": names})),
            Self::Some(shape) => {
                json!({"anyOf": [shape.schema(kinds), {"type": "array", "items": shape.schema(kinds)}]})
            }
            Self::TextOr(shape) => {
                json!({"anyOf": [Self::Text.schema(kinds), shape.schema(kinds)]})
            }
            Self::Named(shape) => {
                json!({"type": "object", "additionalProperties": shape.schema(kinds)})
            }
            Self::Table(_) => {
                let property = |ConfigKey(name, shape, meaning): &ConfigKey| {
                    let mut schema = shape.schema(kinds);
                    schema["description"] = json!(meaning);
                    (name.to_string(), schema)
                };
                json!({"type": "object", "properties": Map::from_iter(self.keys(None, kinds).map(property)), "additionalProperties": false})
            }
            Self::Kinds(family) => {
                let variant = |(kind, keys): &(&str, KeyGroups)| {
                    let mut schema = Self::Table(keys).schema(kinds);
                    (schema["properties"]["kind"], schema["required"]) =
                        (json!({"const": kind}), json!(["kind"]));
                    schema
                };
                json!({"oneOf": Vec::from_iter(kinds.of(family).iter().map(variant))})
            }
        }
    }
}
