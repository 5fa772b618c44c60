//! The kinds of value that a config has. The parser refuses by them, and `poller schema` prints them.

use serde_json::{Map, Value, json};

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
    Table(Keys),
    /// A table whose `kind` says which keys it has.
    Kinds(&'static [(&'static str, Keys)]),
}

/// In groups, which several tables can share.
pub type Keys = &'static [&'static [Key]];

/// Its name, shape and meaning.
pub struct Key(pub &'static str, pub Shape, pub &'static str);

impl Shape {
    /// Of a table with this `kind`.
    pub fn keys(self, kind: Option<&str>) -> impl Iterator<Item = &'static Key> + use<> {
        let groups = match self {
            Self::Table(keys) | Self::TextOr(&Self::Table(keys)) => keys,
            Self::Kinds(kinds) => kinds
                .iter()
                .find(|(name, _)| kind.is_some_and(|kind| kind.eq_ignore_ascii_case(name)))
                .map_or(&[][..], |(_, keys)| keys),
            _ => &[],
        };
        groups.iter().copied().flatten()
    }

    pub fn of_member(self, kind: Option<&str>, name: &str) -> Self {
        match self {
            Self::Named(shape) => *shape,
            _ => self.keys(kind).find(|key| key.0 == name).map_or(Self::Any, |key| key.1),
        }
    }

    /// As JSON Schema. Any value may also be a string with a variable in it.
    pub fn schema(self) -> Value {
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
                json!({"anyOf": [shape.schema(), {"type": "array", "items": shape.schema()}]})
            }
            Self::TextOr(shape) => json!({"anyOf": [Self::Text.schema(), shape.schema()]}),
            Self::Named(shape) => json!({"type": "object", "additionalProperties": shape.schema()}),
            Self::Table(_) => {
                let property = |Key(name, shape, meaning): &Key| {
                    let mut schema = shape.schema();
                    schema["description"] = json!(meaning);
                    (name.to_string(), schema)
                };
                json!({"type": "object", "properties": Map::from_iter(self.keys(None).map(property)), "additionalProperties": false})
            }
            Self::Kinds(kinds) => {
                let variant = |(kind, keys): &(&str, Keys)| {
                    let mut schema = Self::Table(keys).schema();
                    (schema["properties"]["kind"], schema["required"]) =
                        (json!({"const": kind}), json!(["kind"]));
                    schema
                };
                json!({"oneOf": Vec::from_iter(kinds.iter().map(variant))})
            }
        }
    }
}
