//! Finds different items that share a key.

use std::collections::{HashMap, HashSet};

use super::Verifier;
use super::report::{Kind, config_line, evidence};
use crate::base::json::Json;
use crate::cli::sampling::field::{Field, leaves};
use crate::cli::sampling::{Sample, SampledItem, guess_key};

/// Only this many of an item's fields are tried as a part of its key.
const MAX_FIELDS: usize = 30;

/// Two different items with one key.
struct Clash<'a> {
    items: [&'a SampledItem; 2],
    is_on_one_page: bool,
}

impl Verifier {
    /// An item that is edited during a poll may be on two pages. So a clash between pages counts only
    /// if the `second` reading has it for the same key too, with the same earlier version.
    pub(super) fn check_keys(&mut self, first: &Sample, second: &Sample, volatile: &[Field]) {
        let repeated: HashMap<_, _> = clashes(second, volatile)
            .into_iter()
            .map(|clash| (&clash.items[0].key, clash))
            .collect();
        let is_repeated = |clash: &Clash| {
            repeated
                .get(&clash.items[0].key)
                .is_some_and(|again| !differ(again.items[0], clash.items[0], volatile))
        };
        // Each window is a listing of its own.
        let has_windows = self.source.rules.source.has_windows();
        let mut found = clashes(first, volatile);
        found.retain(|clash| clash.is_on_one_page || (!has_windows && is_repeated(clash)));
        let Some(Clash {
            items: [one, other],
            ..
        }) = found.first()
        else {
            return;
        };
        let secrets = self.source.rules.source.secrets();
        let message = format!(
            "Different items share a key, so each is taken for a change of the other. These both \
             have the key `{}`:\n{}\n{}",
            evidence(one.key.as_deref().unwrap_or_default(), secrets),
            evidence(one.data.text(), secrets),
            evidence(other.data.text(), secrets),
        );
        let fix = match better_key(first, volatile) {
            Some(expression) => config_line("key", &expression),
            None => {
                "dedupe = \"changes\"  # and remove `key`, since no field tells the items apart"
                    .into()
            }
        };
        self.report.add(Kind::KeyNotUnique, message, fix);
    }
}

/// Returns the first clash of each key that has one.
fn clashes<'a>(sample: &'a Sample, volatile: &[Field]) -> Vec<Clash<'a>> {
    let mut latest = HashMap::new();
    let mut reported = HashSet::new();
    let mut found = Vec::new();
    for (number, page) in sample.pages.iter().enumerate() {
        for item in page.items.iter().filter(|item| item.key.is_some()) {
            if let Some((earlier_number, earlier)) = latest.insert(&item.key, (number, item))
                && !reported.contains(&item.key)
                && differ(earlier, item, volatile)
            {
                reported.insert(&item.key);
                found.push(Clash {
                    items: [earlier, item],
                    is_on_one_page: earlier_number == number,
                });
            }
        }
    }
    found
}

/// Returns whether two items differ in a field that does not change with every response.
fn differ(one: &SampledItem, other: &SampledItem, volatile: &[Field]) -> bool {
    let stable_leaves = |item: &SampledItem| {
        let mut leaves = leaves(&item.data);
        leaves.retain(|field, _| !volatile.contains(field));
        leaves
    };
    one.content != other.content && stable_leaves(one) != stable_leaves(other)
}

/// Returns a key that is unique in the sample: a field that is named like an id, or else the present
/// key's field together with another.
pub(super) fn better_key(sample: &Sample, volatile: &[Field]) -> Option<String> {
    let mut contents = HashSet::new();
    let items: Vec<_> = sample
        .items()
        .filter(|item| contents.insert(item.content))
        .collect();
    let data: Vec<&Json> = items.iter().map(|item| &item.data).collect();
    let is_volatile =
        |expression: &str| volatile.iter().any(|field| field.to_string() == expression);
    let guess = guess_key(&data).filter(|guess| !is_volatile(&guess.expression));
    if let Some(guess) = guess.as_ref().filter(|guess| guess.is_id) {
        return Some(guess.expression.clone());
    }
    let first = items.first()?;
    let fields: Vec<_> = leaves(&first.data)
        .into_keys()
        .filter(|field| !volatile.contains(field))
        .take(MAX_FIELDS)
        .collect();
    let value_as_key = |field: &Field| Some(field.get(&first.data)?.plain_text().into_owned());
    let compound = fields
        .iter()
        .find(|field| value_as_key(field) == first.key)
        .and_then(|present| {
            let completes_key = |field: &&Field| {
                let mut seen = HashSet::new();
                items.iter().all(|item| {
                    field
                        .get(&item.data)
                        .is_some_and(|value| seen.insert((&item.key, value)))
                })
            };
            Some(format!(
                "[{present}, {}]",
                fields.iter().find(completes_key)?
            ))
        });
    compound.or(guess.map(|guess| guess.expression))
}
