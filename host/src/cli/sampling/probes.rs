//! Finds out what an API makes of a watermark. A [`Probe`] is a poll from a watermark that is chosen
//! among those of a first poll's items, so that it is known which of them must come again.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};

use super::field::{Field, leaves};
use super::{End, Route, Sample, SampledItem, Sampler};
use crate::base::json::Json;
use crate::poll::PollRules;
use crate::runtime::PreparedSource;

const MAX_PAGES: usize = 3;
/// A watermark this many seconds later is past every real item.
const FAR_FUTURE: i64 = 5 * 365 * 86_400;
const MAX_TIME_FIELDS: usize = 10;

/// One poll from a chosen watermark.
#[derive(Clone)]
pub struct Probe {
    pub watermark: Json,
    pub sample: Sample,
}

/// An item as it was at one time. One that has been edited since is another version.
pub type Version<'a> = (Option<&'a str>, Option<&'a Json>);

/// Returns the item's key and watermark.
pub fn version(item: &SampledItem) -> Version<'_> {
    (item.key.as_deref(), item.watermark.as_ref())
}

impl Sampler {
    /// Polls as if this `watermark` were stored.
    pub async fn probe(&mut self, source: &PreparedSource, watermark: &Json) -> Probe {
        let route = Route {
            watermark: Some(watermark.clone()),
            ..Route::first(MAX_PAGES)
        };
        Probe {
            watermark: watermark.clone(),
            sample: self.sample(source, route).await,
        }
    }
}

impl Probe {
    /// Returns those of a first poll's `items` that are past the watermark, and yet have not come.
    pub fn missed<'a>(&self, items: &'a [SampledItem], rules: &PollRules) -> Vec<&'a SampledItem> {
        let returned: HashSet<_> = self.sample.items().map(version).collect();
        items[..self.reach(items)]
            .iter()
            .filter(|item| {
                item.watermark
                    .as_ref()
                    .is_some_and(|own| compare(own, &self.watermark, rules).is_gt())
            })
            .filter(|item| !returned.contains(&version(item)))
            .collect()
    }

    /// Returns how many of the `items` the probe has got past. One that was cut short shows that only
    /// if it has the same order.
    fn reach(&self, items: &[SampledItem]) -> usize {
        if self.sample.end == End::Complete {
            return items.len();
        }
        let positions: HashMap<_, _> = items.iter().map(version).zip(0..).collect();
        let shared: Vec<usize> = self
            .sample
            .items()
            .filter_map(|item| positions.get(&version(item)).copied())
            .collect();
        match shared[..] {
            [_, .., last] if shared.is_sorted() => last,
            _ => 0,
        }
    }

    /// Returns whether the probe's first page has far fewer items from before its watermark than that
    /// of the `first` poll, which shows that the API filters.
    pub fn has_dropped_older(&self, first: &Sample, rules: &PollRules) -> bool {
        let sent = as_sent(&self.watermark, rules);
        let count_older = |sample: &Sample| {
            let items = sample.pages.iter().take(1).flat_map(|page| &page.items);
            items.filter(|item| is_before(item, &sent, rules)).count()
        };
        count_older(&self.sample) * 2 < count_older(first)
    }

    /// Returns the items that have come although they are before the watermark that was sent.
    pub fn older(&self, rules: &PollRules) -> Vec<&SampledItem> {
        let sent = as_sent(&self.watermark, rules);
        self.sample
            .items()
            .filter(|item| is_before(item, &sent, rules))
            .collect()
    }
}

/// Returns the watermark that a request has, if this one is stored.
fn as_sent(stored: &Json, rules: &PollRules) -> Json {
    rules.set_back_by_lookback(stored).unwrap_or(stored.clone())
}

fn is_before(item: &SampledItem, watermark: &Json, rules: &PollRules) -> bool {
    item.watermark
        .as_ref()
        .is_some_and(|own| compare(own, watermark, rules).is_lt())
}

/// Compares two watermarks as the source's polls do.
pub fn compare(one: &Json, other: &Json, rules: &PollRules) -> Ordering {
    let (one, other) = (rules.read_watermark(one), rules.read_watermark(other));
    one.exceeds(&other).cmp(&other.exceeds(&one))
}

/// Returns the greatest watermark of the items.
pub fn latest<'a>(items: &'a [SampledItem], rules: &PollRules) -> Option<&'a Json> {
    let watermarks = items.iter().filter_map(|item| item.watermark.as_ref());
    watermarks.max_by(|one, other| compare(one, other, rules))
}

/// Returns the watermarks to probe from. The one just before the latest item shows a wrong zone, the
/// median a wrong format, and the one just before an edit a filter on another field.
pub fn watermarks_to_probe(items: &[SampledItem], rules: &PollRules) -> Vec<Json> {
    let mut sorted: Vec<_> = items
        .iter()
        .filter_map(|item| item.watermark.as_ref())
        .collect();
    sorted.sort_by(|one, other| compare(one, other, rules));
    sorted.dedup_by(|one, other| compare(one, other, rules).is_eq());
    let Some((latest, earlier)) = sorted.split_last() else {
        return Vec::new();
    };
    let just_before = |watermark| rules.read_watermark(watermark).set_back(1);
    let mut chosen: Vec<Json> = Vec::new();
    let candidates = [
        just_before(latest).or(earlier.last().copied().cloned()),
        earlier.get(earlier.len() / 2).copied().cloned(),
        latest_edit(items, rules).and_then(just_before),
    ];
    for candidate in candidates.into_iter().flatten() {
        if !chosen.contains(&candidate) {
            chosen.push(candidate);
        }
    }
    chosen
}

/// Returns the watermark of an item that has been edited, since it has earlier times too, such as that
/// of its creation. Of the items with the most such times, this takes the latest.
pub fn latest_edit<'a>(items: &'a [SampledItem], rules: &PollRules) -> Option<&'a Json> {
    let fields = time_fields(items, rules);
    let edit = |item: &'a SampledItem| {
        let watermark = item.watermark.as_ref()?;
        let sent = as_sent(watermark, rules);
        let sent = rules.read_watermark(&sent).set_back(1)?;
        let earlier = fields.iter().filter_map(|field| field.get(&item.data));
        let count = earlier
            .filter(|time| compare(time, &sent, rules).is_lt())
            .count();
        (count > 0).then_some((count, watermark))
    };
    let best = items.iter().filter_map(edit).max_by(|one, other| {
        one.0
            .cmp(&other.0)
            .then_with(|| compare(one.1, other.1, rules))
    });
    Some(best?.1)
}

/// Returns the fields of the first item that hold a time.
pub fn time_fields(items: &[SampledItem], rules: &PollRules) -> Vec<Field> {
    let Some(first) = items.first() else {
        return Vec::new();
    };
    let is_time = |field: &Field| {
        field
            .get(&first.data)
            .is_some_and(|value| rules.read_watermark(&value).time().is_some())
    };
    leaves(&first.data)
        .into_keys()
        .filter(is_time)
        .take(MAX_TIME_FIELDS)
        .collect()
}

/// Returns a watermark that is past every real item, if this one is a time or a whole number.
pub fn far_beyond(watermark: &Json, rules: &PollRules) -> Option<Json> {
    if let Some(time) = rules.read_watermark(watermark).set_back(-FAR_FUTURE) {
        return Some(time);
    }
    let number: u64 = watermark.plain_text().parse().ok()?;
    let far = number.checked_add(FAR_FUTURE as u64)?;
    Some(match watermark.string() {
        Some(_) => Json::of(&far.to_string()),
        None => Json::of(&far),
    })
}
