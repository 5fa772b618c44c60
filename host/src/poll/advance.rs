//! How far the watermark moves: what each page contributes, and what a finished reading allows.

use chrono::TimeDelta;
use tracing::warn;

use super::coverage::{Confirmation, Coverage};
use super::dedupe::{DedupeIndex, Rule};
use super::rules::PollRules;
use super::watermark::Watermark;
use crate::base::json::Json;
use crate::base::time::Timestamp;
use crate::model::digest::{ContentDigest, KeyDigest, KeyNamespace};
use crate::model::page::Item;
use crate::model::recheck::{Recheck, Stall};
use crate::model::source::DedupeMode;
use crate::model::state::{Bookmark, SourceState};

/// How far the clock that dates an API's rows may be behind the one in its `Date` header.
pub(super) const MAX_SKEW: TimeDelta = TimeDelta::seconds(5);

impl Bookmark {
    /// Returns the poll's start, by the server's clock if that is known.
    pub(super) fn began(&self) -> Timestamp {
        self.server_started.unwrap_or(self.started)
    }

    fn is_second_reading(&self) -> bool {
        self.recheck
            .as_ref()
            .is_some_and(Recheck::is_second_reading)
    }
}

pub(super) fn watermark_of<'a>(rules: &PollRules, item: &'a Item) -> Option<Watermark<'a>> {
    Some(Watermark::read(
        item.labels.as_ref().ok()?.watermark.as_ref()?,
        rules.source.times,
    ))
}

/// Returns the Unix time of a watermark, or 0.
fn date_of(watermark: &Watermark) -> u32 {
    watermark
        .time()
        .and_then(|time| time.timestamp().try_into().ok())
        .unwrap_or(0)
}

/// Returns the key under which `seen` has the item's date. Where dedupe has not seen the earlier
/// pages' keys, they are noted apart.
fn dating_key(rules: &PollRules, item: &Item) -> Option<KeyDigest> {
    let is_apart = rules.dedupe == DedupeMode::Off || rules.source.paging.reverse;
    let space = if is_apart {
        KeyNamespace::KeyInPoll
    } else {
        KeyNamespace::Key
    };
    Some(KeyDigest::new(
        space,
        item.labels.as_ref().ok()?.key.as_ref()?.as_bytes(),
    ))
}

/// Takes out the rows that were edited during a `reverse` poll and have come again on this page.
/// They would be delivered before their older versions, so they are left to the next reading, and
/// the watermark stays before them.
pub(super) fn put_off_edited_rows(
    rules: &PollRules,
    dedupe_index: &DedupeIndex,
    bookmark: &mut Bookmark,
    items: &mut Vec<Item>,
    server_now: Timestamp,
) {
    let edits_since = bookmark.began() - MAX_SKEW;
    let date_of_edit = |item: &Item| {
        let earlier_date = dedupe_index.in_this_poll(dating_key(rules, item)?)?;
        let watermark = watermark_of(rules, item)?;
        let is_recent = watermark.is_open_at(edits_since) && watermark.time()? <= server_now;
        (is_recent && date_of(&watermark) >= earlier_date).then(|| date_of(&watermark))
    };
    if let Some(earliest) = items.iter().filter_map(date_of_edit).min() {
        items.retain(|item| date_of_edit(item).is_none());
        let ceiling = earliest.saturating_sub(1);
        bookmark.ceiling = Some(bookmark.ceiling.unwrap_or(ceiling).min(ceiling));
    }
}

/// Notes a page's watermarks, and returns the Unix time of each, or 0. Call it before the items are
/// sighted, while `seen` holds the earlier pages only.
pub(super) fn note_watermarks(
    rules: &PollRules,
    dedupe_index: &mut DedupeIndex,
    bookmark: &mut Bookmark,
    items: &[Item],
) -> Vec<u32> {
    if !rules.has_item_watermarks {
        return Vec::new();
    }
    let (began, is_rechecked) = (bookmark.began(), bookmark.recheck.is_some());
    // A later page may show an edit that was made after one to a row which has already gone by.
    // Only a second reading would find that one, so without it the watermark keeps clear of both.
    let closed_by = if bookmark.page > 1 && !is_rechecked {
        began - MAX_SKEW
    } else {
        began
    };
    let earlier = bookmark.greatest_watermark.take();
    let mut greatest = earlier
        .as_ref()
        .map(|json| Watermark::read(json, rules.source.times));
    let mut dates = vec![0; items.len()];
    for (item, date) in items.iter().zip(&mut dates) {
        let Some(watermark) = watermark_of(rules, item) else {
            continue;
        };
        *date = date_of(&watermark);
        // A cursor may be an offset in disguise. An edited row that comes again is the sign of a shift.
        if !is_rechecked && watermark.time() > Some(began - TimeDelta::seconds(1)) {
            let before_edit =
                dating_key(rules, item).and_then(|key| dedupe_index.in_this_poll(key));
            bookmark.ceiling = bookmark.ceiling.into_iter().chain(before_edit).min();
        }
        if greatest
            .as_ref()
            .is_none_or(|greatest| watermark.exceeds(greatest))
        {
            if bookmark.is_second_reading() || watermark.is_open_at(closed_by) {
                bookmark.has_recent_item = true;
            } else {
                greatest = Some(watermark);
            }
        }
    }
    bookmark.greatest_watermark = greatest.map(|greatest| greatest.json.clone());
    if rules.source.paging.reverse || (rules.dedupe == DedupeMode::Off && !is_rechecked) {
        for (item, date) in items.iter().zip(&dates).filter(|(_, date)| **date > 0) {
            if let Some(key) = dating_key(rules, item) {
                dedupe_index.observe(key, ContentDigest::NONE, Rule::Once, *date);
            }
        }
    }
    if bookmark.page == 1 && !bookmark.is_second_reading() {
        warn_of_misreading(rules, bookmark, items);
    }
    dates
}

fn warn_of_misreading(rules: &PollRules, bookmark: &Bookmark, items: &[Item]) {
    let is_far_off = |watermark: &Watermark| {
        watermark
            .time()
            .is_some_and(|time| (time - bookmark.began()).num_days() > 366)
    };
    let doubt = match items.iter().find_map(|item| watermark_of(rules, item)) {
        None if !items.is_empty() => "is null for every item; is its path right?",
        Some(first) if bookmark.greatest_watermark.is_none() && is_far_off(&first) => {
            "is years ahead and does not move; is `watermark_unit` right?"
        }
        Some(first) if first.looks_like_unknown_time() => {
            "looks like a time, but compares as text; convert it in the hook, as with `strptime(…) | mktime`"
        }
        _ => return,
    };
    warn!(source = rules.source.name, "on page 1, `watermark` {doubt}");
}

impl PollRules {
    /// Returns the new watermark that the pages so far lead to, if they lead to one.
    pub(super) fn goal(&self, state: &SourceState, bookmark: &Bookmark) -> Option<Json> {
        if let Some(token) = &bookmark.response_watermark {
            return (state.watermark.as_ref() != Some(token)).then(|| token.clone());
        }
        let greatest = Watermark::read(bookmark.greatest_watermark.as_ref()?, self.source.times);
        let goal = match bookmark.ceiling {
            None => greatest.json.clone(),
            Some(0) => return None,
            Some(ceiling) => {
                let excess = greatest.time()? - Timestamp::from_timestamp(ceiling.into(), 0)?;
                greatest.set_back((excess.as_seconds_f64().ceil() as i64).max(0))?
            }
        };
        self.is_ahead(&goal, state).then_some(goal)
    }

    /// Moves the watermark toward the `goal`, as far as the `coverage` allows.
    pub(super) fn advance(&self, state: &mut SourceState, goal: Option<Json>, coverage: &Coverage) {
        let Some(goal) = goal else { return };
        let reached = match &coverage.confirmation {
            _ if !coverage.lets_watermark_move() => None,
            Confirmation::UpTo(missed) if !self.exceeds(missed, &goal) => {
                self.is_ahead(missed, state).then(|| missed.clone())
            }
            _ => Some(goal.clone()),
        };
        let is_stalled = matches!(
            coverage.confirmation,
            Confirmation::UpTo(_) | Confirmation::Doubtful
        );
        let reached = match reached {
            None if is_stalled => Stall::prolong(&mut state.stall, goal),
            reached => reached,
        };
        if reached.is_some() {
            state.watermark = reached;
            state.stall = None;
        }
    }

    fn exceeds(&self, one: &Json, other: &Json) -> bool {
        Watermark::read(one, self.source.times).exceeds(&Watermark::read(other, self.source.times))
    }

    /// Whether an item's watermark may replace the source's.
    fn is_ahead(&self, new: &Json, state: &SourceState) -> bool {
        let Some(old) = self.source.watermark(state) else {
            return true;
        };
        let [new, old] = [new, &old].map(|json| Watermark::read(json, self.source.times));
        // An `initial_watermark` of 0 is just a way to say "everything".
        let is_placeholder = state.watermark.is_none() && !(new.is_text() && old.time().is_some());
        let is_ahead = new.exceeds(&old) || (!new.is_like(&old) && is_placeholder);
        if !is_ahead && !new.is_like(&old) {
            let [new, old] =
                [new.json, old.json].map(|json| self.source.secrets().redact_json(json));
            warn!(
                source = self.source.name,
                "the watermark stays {old}, since {new} is of another kind; `poller state set` moves it"
            );
        }
        is_ahead
    }
}
