//! Finds the field that tells the items of a list apart.

use std::collections::HashSet;

use super::field::{Field, leaves};
use crate::base::json::Json;
use crate::base::paging_names::normalize_name;

/// The normalised names of ids, from the likeliest on.
const ID_NAMES: [&str; 8] = ["id", "uuid", "guid", "pk", "rowid", "uid", "key", "sysid"];
/// These name a thing in many APIs, but may as well be unique by chance.
const LIKELY_NAMES: [&str; 10] = [
    "code", "sku", "slug", "number", "path", "name", "filename", "url", "href", "email",
];

/// A `key` hook that gives each of the sampled items another key.
pub struct KeyGuess {
    pub expression: String,
    /// Whether the field's name says that it is an id.
    pub is_id: bool,
}

/// Returns the best key for these items, which all differ, if any field has a fitting name and is
/// unique among them.
pub fn guess_key(items: &[&Json]) -> Option<KeyGuess> {
    let mut candidates: Vec<_> = leaves(items.first()?)
        .into_keys()
        .filter(|field| field.depth() == 1)
        .enumerate()
        .filter_map(|(position, field)| Some((rank(field.name(), position)?, field)))
        .collect();
    candidates.sort_by_key(|(rank, _)| *rank);
    for (rank, field) in candidates {
        let is_id = rank < ID_NAMES.len();
        // In JSON:API, an id is unique only among the resources of one type.
        let expression = if is_unique(items, &[&field]) {
            field.to_string()
        } else if is_id && is_unique(items, &[&Field::named("type"), &field]) {
            format!("[.type, {field}]")
        } else {
            continue;
        };
        return Some(KeyGuess { expression, is_id });
    }
    None
}

/// Returns how likely a field of this name and `position` is the key, where lower is better.
fn rank(name: &str, position: usize) -> Option<usize> {
    // XML has the text of an element with attributes under this name.
    let normalized = if name == "#text" {
        "name".into()
    } else {
        normalize_name(name)
    };
    let ends_in_id = ["_id", "Id", "ID", " id"]
        .iter()
        .any(|end| name.ends_with(end));
    // A table starts with its own id, and those of other tables come later.
    if ends_in_id && position == 0 && !ID_NAMES.contains(&normalized.as_str()) {
        return Some(ID_NAMES.len());
    }
    let mut names = ID_NAMES.iter().chain(&LIKELY_NAMES);
    let position = names.position(|known| *known == normalized);
    position.or(ends_in_id.then_some(ID_NAMES.len() + LIKELY_NAMES.len()))
}

fn is_unique(items: &[&Json], fields: &[&Field]) -> bool {
    let mut seen = HashSet::new();
    items.iter().all(|item| {
        let values: Option<Vec<_>> = fields.iter().map(|field| field.get(item)).collect();
        values.is_some_and(|values| {
            values.iter().all(|value| value.text() != "\"\"") && seen.insert(values)
        })
    })
}
