//! JSON into template values and out again, without changing a digit.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::value::{Kwargs, Object, ObjectRepr, ValueKind};
use minijinja::{Environment, State, Value, filters};

use crate::base::json::Json;

/// A number that would be printed otherwise after a trip through a float, like `1.10`.
#[derive(Debug)]
struct ExactNumber(String);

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
pub struct Omit;

impl Object for Omit {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

pub fn is_omitted(value: &Value) -> bool {
    value.downcast_object_ref::<Omit>().is_some()
}

pub fn from_json(json: &Json) -> Value {
    let text = json.text();
    if let Some(string) = json.string() {
        string.as_ref().into()
    } else if let Some(elements) = json.elements() {
        elements.iter().map(from_json).collect::<Vec<_>>().into()
    } else if let Ok(members) = serde_json::from_str::<IndexMap<String, Json>>(text) {
        Value::from_pairs(
            members
                .into_iter()
                .map(|(name, value)| (name, from_json(&value))),
        )
    } else if let Ok(flag) = text.parse::<bool>() {
        flag.into()
    } else if json.is_null() {
        ().into()
    } else {
        let native = text
            .parse::<i128>()
            .map(Value::from)
            .or(text.parse::<f64>().map(Value::from));
        let exact = native.ok().filter(|number| to_json(number) == text);
        exact.unwrap_or_else(|| Value::from_object(ExactNumber(text.into())))
    }
}

pub fn to_json(value: &Value) -> String {
    let children = || value.try_iter().into_iter().flatten();
    match value.kind() {
        ValueKind::Undefined | ValueKind::None => "null".into(),
        _ if is_omitted(value) => "null".into(),
        ValueKind::Bool => value.is_true().to_string(),
        ValueKind::Number
            if f64::try_from(value.clone()).is_ok_and(|number| !number.is_finite()) =>
        {
            "null".into()
        }
        ValueKind::Number => value.to_string(),
        ValueKind::Plain if value.downcast_object_ref::<ExactNumber>().is_some() => {
            value.to_string()
        }
        ValueKind::Seq | ValueKind::Iterable => {
            let elements = children().filter(|element| !is_omitted(element));
            format!(
                "[{}]",
                elements
                    .map(|element| to_json(&element))
                    .collect::<Vec<_>>()
                    .join(",")
            )
        }
        ValueKind::Map => {
            let members = children().filter_map(|name| {
                let member = value.get_item(&name).unwrap_or_default();
                let name = Json::of(&name.to_string());
                (!is_omitted(&member)).then(|| format!("{name}:{}", to_json(&member)))
            });
            format!("{{{}}}", members.collect::<Vec<_>>().join(","))
        }
        _ => Json::of(&value.to_string()).to_string(),
    }
}

/// A string's own text, nothing for undefined, null and `omit`, and JSON for the rest.
pub fn to_text(value: &Value) -> Option<String> {
    match value.as_str() {
        Some(text) => Some(text.to_owned()),
        None if value.is_undefined() || value.is_none() || is_omitted(value) => None,
        None => Some(to_json(value)),
    }
}

/// `int` and `float` are the way to compute with an [`ExactNumber`].
pub fn add_number_filters(jinja: &mut Environment) {
    fn readable(value: Value) -> Value {
        value
            .downcast_object_ref()
            .map_or(value.clone(), |ExactNumber(text)| text.as_str().into())
    }
    jinja.add_filter(
        "int",
        |state: &State, value: Value, default: Option<Value>, options: Kwargs| {
            filters::int(state, &readable(value), default, None, options)
        },
    );
    jinja.add_filter(
        "float",
        |state: &State, value: Value, default: Option<Value>, options: Kwargs| {
            filters::float(state, &readable(value), default, options)
        },
    );
}
