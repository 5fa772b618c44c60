//! Finds fields that differ in every response, such as a signed link, and so make every poll repeat
//! their items.

use std::collections::{HashMap, HashSet};
use std::ptr;

use chrono::TimeDelta;
use indexmap::IndexMap;

use super::Verifier;
use super::keys::better_key;
use super::report::{Kind, config_line, evidence, name_item};
use crate::base::json::Json;
use crate::base::time::clock;
use crate::cli::sampling::field::{Field, leaves};
use crate::cli::sampling::{Sample, SampledItem};
use crate::model::hook::Hook;
use crate::model::source::DedupeMode;

/// The fields of at most this many changed items, and as many others, are compared.
const MAX_ITEMS: usize = 200;
/// An edit gives a new watermark to an item whose watermark is older than this, even if that is only
/// a date.
const SETTLED_AGE: TimeDelta = TimeDelta::days(2);
/// Edits hardly change one field of this many items twice in as many seconds.
const MIN_CHANGED_TWICE: usize = 3;

/// One item in two readings, in which it has the same watermark.
type Pair<'a> = [&'a SampledItem; 2];

/// How a field has behaved between two readings.
#[derive(Default)]
struct Behaviour<'a> {
    /// The number of items in which it has a value that has stayed.
    unchanged: usize,
    changed: Vec<Pair<'a>>,
    /// Whether it has changed in most items, or in one whose watermark would have shown an edit.
    is_unlike_edits: bool,
}

impl Verifier {
    /// Reports the fields that differ between these readings, and again in a third. Returns them.
    pub(super) async fn check_content(&mut self, first: &Sample, second: &Sample) -> Vec<Field> {
        let mut suspects = self.changing_fields(first, second);
        if suspects.is_empty() {
            return Vec::new();
        }
        let third = self.read_list(second.pages.len()).await;
        let again = self.changing_fields(second, &third);
        suspects.retain(|field, before| {
            again.get(field).is_some_and(|after| {
                let changed_twice = after.changed.iter().filter(|pair| {
                    before
                        .changed
                        .iter()
                        .any(|earlier| ptr::eq(earlier[1], pair[0]))
                });
                (before.is_unlike_edits && after.is_unlike_edits)
                    || changed_twice.count() >= MIN_CHANGED_TWICE
            })
        });
        let fields: Vec<_> = suspects.keys().cloned().collect();
        if let Some((field, behaviour)) = suspects.first() {
            self.report_volatile(field, behaviour.changed[0], &fields, first);
        }
        fields
    }

    /// Returns the fields whose changes between two readings may not be edits.
    fn changing_fields<'a>(
        &self,
        earlier: &'a Sample,
        later: &'a Sample,
    ) -> IndexMap<Field, Behaviour<'a>> {
        let (changed, unchanged): (Vec<_>, Vec<_>) = pairs(earlier, later)
            .into_iter()
            .partition(|[one, other]| one.content != other.content || one.key != other.key);
        let share = MAX_ITEMS as f64 / changed.len().max(unchanged.len()).max(MAX_ITEMS) as f64;
        let part = |pairs: Vec<Pair<'a>>| {
            let count = (pairs.len() as f64 * share).ceil() as usize;
            pairs.into_iter().take(count)
        };
        let mut fields: IndexMap<Field, Behaviour> = IndexMap::new();
        let has_changes = !changed.is_empty();
        for pair in part(changed).chain(part(unchanged)) {
            let later_leaves = leaves(&pair[1].data);
            for (field, values) in leaves(&pair[0].data) {
                if later_leaves
                    .get(&field)
                    .is_some_and(|later| *later != values)
                {
                    fields.entry(field).or_default().changed.push(pair);
                } else if !values.iter().all(Json::is_null) {
                    fields.entry(field).or_default().unchanged += 1;
                }
            }
        }
        fields.retain(|_, behaviour| {
            let changed = &behaviour.changed;
            behaviour.is_unlike_edits = changed.len() > behaviour.unchanged
                || changed.iter().any(|[item, _]| self.is_settled(item));
            has_changes && (behaviour.is_unlike_edits || changed.len() >= MIN_CHANGED_TWICE)
        });
        fields
    }

    /// Returns whether the item's watermark is a time that any edit would have changed.
    fn is_settled(&self, item: &SampledItem) -> bool {
        let time = item
            .watermark
            .as_ref()
            .and_then(|json| self.source.rules.read_watermark(json).time());
        time.is_some_and(|time| clock::now() - time > SETTLED_AGE)
    }

    fn report_volatile(&mut self, field: &Field, pair: Pair, fields: &[Field], sample: &Sample) {
        let rules = &self.source.rules;
        let secrets = rules.source.secrets();
        let has_new_keys = pair[0].key != pair[1].key;
        if rules.dedupe == DedupeMode::Off || (rules.dedupe == DedupeMode::Key && !has_new_keys) {
            return;
        }
        let [before, after] = pair.map(|item| {
            evidence(
                Json::of(&leaves(&item.data)[field])
                    .text()
                    .trim_matches(['[', ']']),
                secrets,
            )
        });
        // The part that differs may be a credential, and is then hidden.
        let change = if before == after {
            "another one".into()
        } else {
            after
        };
        let message = format!(
            "`{field}` differs in every response, so every poll repeats its item. In {} it was \
             {before}, and a second later {change}. The fix hides its changes, so pass over this if \
             you want them.",
            name_item(pair[0], secrets)
        );
        let paths: Vec<_> = fields.iter().map(Field::to_string).collect();
        let mut expression = format!("del({})", paths.join(", "));
        if let Some(present) = rules.source.hooks.jq_code(Hook::Compare) {
            expression = format!("{expression} | {present}");
        }
        let mut fix = config_line("compare", &expression);
        if has_new_keys && let Some(key) = better_key(sample, fields) {
            fix = format!("{}\n{fix}", config_line("key", &key));
        }
        self.report.add(Kind::VolatileContent, message, fix);
    }
}

/// Returns the items that both readings have with the same watermark. They are matched by a key that
/// only one item has, or if no key recurs, by their position.
fn pairs<'a>(earlier: &'a Sample, later: &'a Sample) -> Vec<Pair<'a>> {
    let later_by_key = by_key(later);
    let earlier_by_key = by_key(earlier);
    let partner = |item: &'a SampledItem| {
        let key = item.key.as_deref()?;
        earlier_by_key[key]?;
        Some([item, (*later_by_key.get(key)?)?])
    };
    let mut pairs: Vec<_> = earlier.items().filter_map(partner).collect();
    if pairs.is_empty() {
        pairs = earlier.items().zip(later.items()).map(Pair::from).collect();
        // Rows that have shifted or been replaced have only such fields in common as all rows have.
        let mut seen = HashSet::new();
        let is_same_row = |pair| common_part(pair).is_some_and(|part| seen.insert(part));
        if !pairs.iter().take(MAX_ITEMS).all(is_same_row) || earlier.rows() != later.rows() {
            return Vec::new();
        }
    }
    pairs.retain(|[one, other]| one.watermark == other.watermark);
    pairs
}

/// Returns the item of each key, or `None` for a key that several have.
fn by_key(sample: &Sample) -> HashMap<&str, Option<&SampledItem>> {
    let mut items = HashMap::new();
    for item in sample.items() {
        if let Some(key) = item.key.as_deref() {
            items
                .entry(key)
                .and_modify(|found| *found = None)
                .or_insert(Some(item));
        }
    }
    items
}

/// Returns the values that two items share, if those are at least half of their fields.
fn common_part([one, other]: &Pair) -> Option<Vec<Vec<Json>>> {
    let (mut one, other) = (leaves(&one.data), leaves(&other.data));
    let fields = one.len();
    one.retain(|field, values| other.get(field) == Some(values));
    (one.len() * 2 >= fields).then(|| one.into_values().collect())
}
