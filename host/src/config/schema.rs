//! Turns the declared [`Shape`]s into the JSON Schema that `poller schema` prints for editors.

use serde_json::{Map, Value, json};

use super::kinds::{KindFamily, Kinds};
use super::root::ROOT;
use super::shape::{ConfigKey, KeyGroups, Shape};

const DURATION_PATTERN: &str = r"^\s*(0|([0-9.]+\s*[a-zµ]+\s*)+)$";
const SIZE_PATTERN: &str = r"^\s*[0-9.]+\s*[A-Za-z]*\s*$";
const VARIABLE_PATTERN: &str = r"\$\{";

/// Returns the JSON Schema of `poller.toml`.
pub fn json_schema(kinds: &Kinds) -> Value {
    let mut schema = shape_schema(ROOT, kinds);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("poller.toml");
    schema
}

fn shape_schema(shape: Shape, kinds: &Kinds) -> Value {
    match shape {
        Shape::Any => json!({}),
        Shape::Text => json!({"type": "string"}),
        Shape::Boolean => or_variable(json!({"type": "boolean"})),
        Shape::Count => or_variable(json!({"type": "integer", "minimum": 0})),
        Shape::Duration => or_variable(string_matching(DURATION_PATTERN)),
        Shape::Size => or_variable(string_matching(SIZE_PATTERN)),
        Shape::Choice(names) => or_variable(json!({"enum": names})),
        Shape::OneOrMany(inner) => {
            let one = shape_schema(*inner, kinds);
            let list = json!({"type": "array", "items": one});
            json!({"anyOf": [one, list]})
        }
        Shape::TextOr(inner) => {
            json!({"anyOf": [shape_schema(Shape::Text, kinds), shape_schema(*inner, kinds)]})
        }
        Shape::BooleanOr(inner) => {
            json!({"anyOf": [shape_schema(Shape::Boolean, kinds), shape_schema(*inner, kinds)]})
        }
        Shape::Map(inner) => {
            json!({"type": "object", "additionalProperties": shape_schema(*inner, kinds)})
        }
        Shape::Table(keys) => table_schema(keys, kinds),
        Shape::Kinds(family) => family_schema(family, kinds),
    }
}

fn table_schema(keys: KeyGroups, kinds: &Kinds) -> Value {
    let mut properties = Map::new();
    for ConfigKey(name, shape, description) in keys.iter().copied().flatten() {
        let mut schema = shape_schema(*shape, kinds);
        schema["description"] = json!(description);
        properties.insert(name.to_string(), schema);
    }
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

/// Returns a schema with one alternative for each `kind` of the family.
fn family_schema(family: KindFamily, kinds: &Kinds) -> Value {
    let mut alternatives = Vec::new();
    for (kind, keys) in kinds.keys_by_kind(family) {
        let mut schema = table_schema(keys, kinds);
        schema["properties"]["kind"] = json!({"const": kind});
        schema["required"] = json!(["kind"]);
        alternatives.push(schema);
    }
    json!({"oneOf": alternatives})
}

/// Widens a schema, since any value may also be a string with a variable in it.
fn or_variable(schema: Value) -> Value {
    json!({"anyOf": [schema, string_matching(VARIABLE_PATTERN)]})
}

fn string_matching(pattern: &str) -> Value {
    json!({"type": "string", "pattern": pattern})
}
