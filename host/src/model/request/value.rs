//! Converts between [`Json`] and a template's [`Value`] without changing a digit. Two kinds of
//! value are poller's own: [`ExactNumber`] and [`Omit`].

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;
use minijinja::value::{Object, ObjectRepr, ValueKind};

use crate::base::json::Json;

/// The text of a number that would be printed otherwise after a trip through a float, like `1.10`.
#[derive(Debug)]
pub(super) struct ExactNumber(pub String);

impl Object for ExactNumber {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The value of `omit`, which leaves its member out of a JSON body.
#[derive(Debug)]
pub(super) struct Omit;

impl Object for Omit {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

/// Returns whether the value is `omit`.
pub(super) fn is_omitted(value: &Value) -> bool {
    value.downcast_object_ref::<Omit>().is_some()
}

/// Returns the elements of a sequence, or the keys of a map.
pub(super) fn children(value: &Value) -> impl Iterator<Item = Value> {
    value.try_iter().into_iter().flatten()
}

/// Converts JSON to a value that a template can work with.
pub(super) fn from_json(json: &Json) -> Value {
    let text = json.text();
    if let Some(string) = json.string() {
        string.as_ref().into()
    } else if let Some(elements) = json.elements() {
        let elements: Vec<_> = elements.iter().map(from_json).collect();
        elements.into()
    } else if text.starts_with('{')
        && let Ok(members) = serde_json::from_str::<IndexMap<String, Json>>(text)
    {
        let members = members
            .into_iter()
            .map(|(name, value)| (name, from_json(&value)));
        Value::from_pairs(members)
    } else if let Ok(boolean) = text.parse::<bool>() {
        boolean.into()
    } else if json.is_null() {
        Value::from(())
    } else {
        from_number(text)
    }
}

/// Returns a native number if that prints as `text` again, and otherwise an [`ExactNumber`].
fn from_number(text: &str) -> Value {
    let native = match text.parse::<i128>() {
        Ok(integer) => Some(Value::from(integer)),
        Err(_) => text.parse::<f64>().ok().map(Value::from),
    };
    match native {
        Some(number) if to_json(&number) == text => number,
        _ => Value::from_object(ExactNumber(text.into())),
    }
}

/// Returns a value as JSON text. Undefined, `omit`, infinity and NaN become `null`.
pub(super) fn to_json(value: &Value) -> String {
    if is_absent(value) {
        return "null".into();
    }
    match value.kind() {
        ValueKind::Bool => value.is_true().to_string(),
        ValueKind::Number if is_infinite_or_nan(value) => "null".into(),
        ValueKind::Number => value.to_string(),
        ValueKind::Plain if value.downcast_object_ref::<ExactNumber>().is_some() => {
            value.to_string()
        }
        ValueKind::Seq | ValueKind::Iterable => sequence_to_json(value),
        ValueKind::Map => map_to_json(value),
        _ => Json::of(&value.to_string()).to_string(),
    }
}

fn sequence_to_json(sequence: &Value) -> String {
    let elements: Vec<_> = children(sequence)
        .filter(|element| !is_omitted(element))
        .map(|element| to_json(&element))
        .collect();
    format!("[{}]", elements.join(","))
}

fn map_to_json(map: &Value) -> String {
    let mut members = Vec::new();
    for key in children(map) {
        let member = map.get_item(&key).unwrap_or_default();
        if !is_omitted(&member) {
            let name = Json::of(&key.to_string());
            members.push(format!("{name}:{}", to_json(&member)));
        }
    }
    format!("{{{}}}", members.join(","))
}

/// Returns a string's own text, `None` for undefined, null and `omit`, and JSON for the rest.
pub(super) fn to_text(value: &Value) -> Option<String> {
    match value.as_str() {
        Some(text) => Some(text.to_owned()),
        None if is_absent(value) => None,
        None => Some(to_json(value)),
    }
}

fn is_absent(value: &Value) -> bool {
    value.is_undefined() || value.is_none() || is_omitted(value)
}

fn is_infinite_or_nan(number: &Value) -> bool {
    f64::try_from(number.clone()).is_ok_and(|float| !float.is_finite())
}
