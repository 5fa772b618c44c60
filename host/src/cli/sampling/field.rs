//! A [`Field`] is a path into a JSON value, which can be followed and written as jq.

use std::fmt;

use indexmap::IndexMap;

use crate::base::json::Json;

/// Anything that is nested deeper than this counts as one value.
const MAX_DEPTH: usize = 6;

/// A path like `.author.name` or `.files[]?.url`. The default is `.`.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Field(Vec<Step>);

/// One step from a value to its children.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Step {
    Member(String),
    /// The only element of a list, which stands for a single XML element.
    Only,
    /// Every element of a list.
    Each,
}

impl Field {
    /// Returns the path of a top-level member.
    pub fn named(name: &str) -> Self {
        Self::default().member(name)
    }

    /// Returns this path with one more step.
    pub fn join(&self, step: Step) -> Self {
        Self([&self.0[..], &[step]].concat())
    }

    /// Returns the path of a member of the object at this path.
    pub fn member(&self, name: &str) -> Self {
        self.join(Step::Member(name.into()))
    }

    /// Returns the number of steps.
    pub fn depth(&self) -> usize {
        self.0.len()
    }

    /// Returns the name of the last member on the path, or an empty text.
    pub fn name(&self) -> &str {
        let mut names = self.0.iter().filter_map(|step| match step {
            Step::Member(name) => Some(name.as_str()),
            Step::Only | Step::Each => None,
        });
        names.next_back().unwrap_or_default()
    }

    /// Returns the one value at this path, unless it is absent or null.
    pub fn get(&self, root: &Json) -> Option<Json> {
        let mut value = root.clone();
        for step in &self.0 {
            value = match step {
                Step::Member(name) => members(&value).swap_remove(name)?,
                Step::Only => value.elements()?.into_iter().next()?,
                Step::Each => return None,
            };
        }
        (!value.is_null()).then_some(value)
    }
}

/// Writes the path as jq that can stand in a config. The names come from the API, so a `$` is
/// escaped, lest it start a variable.
impl fmt::Display for Field {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut text = String::new();
        for step in &self.0 {
            text += &match step {
                Step::Member(name) if is_identifier(name) => format!(".{name}"),
                Step::Member(name) => {
                    let quoted = Json::of(name).escape_for_terminal();
                    format!("[{}]", quoted.replace('$', "\\u0024"))
                }
                Step::Only => "[0]".into(),
                Step::Each => "[]?".into(),
            };
        }
        if !text.starts_with('.') {
            text.insert(0, '.');
        }
        formatter.write_str(&text)
    }
}

fn is_identifier(name: &str) -> bool {
    let is_in_word = |character: char| character.is_ascii_alphanumeric() || character == '_';
    name.starts_with(|first: char| !first.is_ascii_digit()) && name.chars().all(is_in_word)
}

/// Returns the members of an object in their order. Any other value has none.
pub fn members(value: &Json) -> IndexMap<String, Json> {
    if !is_object(value) {
        return IndexMap::new();
    }
    serde_json::from_str(value.text()).unwrap_or_default()
}

/// Returns whether the value is an object.
pub fn is_object(value: &Json) -> bool {
    value.text().starts_with('{')
}

/// Returns the innermost values of an item by their paths. A path through a list has several.
pub fn leaves(item: &Json) -> IndexMap<Field, Vec<Json>> {
    let mut found = IndexMap::new();
    add_leaves(item, Field::default(), &mut found);
    found
}

fn add_leaves(value: &Json, path: Field, found: &mut IndexMap<Field, Vec<Json>>) {
    if path.depth() >= MAX_DEPTH || !value.text().starts_with(['{', '[']) {
        found.entry(path).or_default().push(value.clone());
        return;
    }
    for (name, member) in members(value) {
        add_leaves(&member, path.member(&name), found);
    }
    for element in value.elements().unwrap_or_default() {
        add_leaves(&element, path.join(Step::Each), found);
    }
}
