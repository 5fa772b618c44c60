//! Decides how far the watermark moves.
//!
//! Each page adds its items' watermarks to the [`Bookmark`]. At the end of a pass, those give the
//! target watermark, and the pass's [`Coverage`] says how far the source may move toward it. A
//! [`Stall`] counts the polls in which it could not move.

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
use crate::model::recheck::Stall;
use crate::model::source::DedupeMode;
use crate::model::state::{Bookmark, SourceState};

/// How far the clock that dates an API's rows may be behind the one in its `Date` header.
pub(super) const MAX_CLOCK_SKEW: TimeDelta = TimeDelta::seconds(5);
/// A watermark that is further in the future than this has probably been read in the wrong unit.
const MAX_PLAUSIBLE_DAYS_AHEAD: i64 = 366;
/// If a list is too busy for its gaps to close, the watermark moves anyway after this many polls.
/// Only a long run of bad luck makes all of their readings miss a row.
pub(super) const MAX_STALLED_POLLS: u64 = 3;

impl Bookmark {
    /// Returns the poll's start, by the server's clock if that is known.
    pub(super) fn start_time(&self) -> Timestamp {
        self.server_started.unwrap_or(self.started)
    }

    /// Keeps the watermark from moving past the Unix time `ceiling`.
    fn lower_ceiling(&mut self, ceiling: u32) {
        self.ceiling = Some(self.ceiling.map_or(ceiling, |old| old.min(ceiling)));
    }
}

/// Returns a watermark's time in Unix seconds, or 0 if it has none that fits.
fn unix_time(watermark: &Watermark) -> u32 {
    watermark
        .time()
        .and_then(|time| time.timestamp().try_into().ok())
        .unwrap_or(0)
}

/// Returns the key under which the dedupe index has the item's time. Where dedupe does not see the
/// earlier pages' keys, the times have a namespace of their own.
fn time_key(rules: &PollRules, item: &Item) -> Option<KeyDigest> {
    let key = item.labels.as_ref().ok()?.key.as_ref()?;
    let namespace = if rules.dedupe == DedupeMode::Off || rules.source.paging.reverse {
        KeyNamespace::KeyInPoll
    } else {
        KeyNamespace::Key
    };
    Some(KeyDigest::new(namespace, key.as_bytes()))
}

/// Returns the Unix time that the item's key had on an earlier page, if it was on one.
fn time_on_earlier_page(rules: &PollRules, dedupe_index: &DedupeIndex, item: &Item) -> Option<u32> {
    dedupe_index.first_item_time(time_key(rules, item)?)
}

/// Removes the rows that were edited during a `reverse` poll and have come again on this page.
/// They would be delivered before their older versions, so they are left to the next pass, and the
/// watermark stays before them.
pub(super) fn postpone_edited_rows(
    rules: &PollRules,
    dedupe_index: &DedupeIndex,
    bookmark: &mut Bookmark,
    items: &mut Vec<Item>,
    server_now: Timestamp,
) {
    let edits_since = bookmark.start_time() - MAX_CLOCK_SKEW;
    let time_of_edit = |item: &Item| {
        let earlier_time = time_on_earlier_page(rules, dedupe_index, item)?;
        let watermark = Watermark::of_item(item, rules.source.times)?;
        let is_recent = watermark.is_tick_open_at(edits_since) && watermark.time()? <= server_now;
        let time = unix_time(&watermark);
        (is_recent && time >= earlier_time).then_some(time)
    };
    if let Some(earliest) = items.iter().filter_map(time_of_edit).min() {
        items.retain(|item| time_of_edit(item).is_none());
        bookmark.lower_ceiling(earliest.saturating_sub(1));
    }
}

/// Adds a page's watermarks to the bookmark, and returns the Unix time of each, or 0. Call it
/// before the items are classified, while the dedupe index holds the earlier pages only.
pub(super) fn record_item_watermarks(
    rules: &PollRules,
    dedupe_index: &DedupeIndex,
    bookmark: &mut Bookmark,
    items: &[Item],
) -> Vec<u32> {
    if !rules.has_item_watermarks {
        return Vec::new();
    }
    let item_times = scan_watermarks(rules, dedupe_index, bookmark, items);
    let is_later_slice = bookmark
        .sliced_page
        .as_ref()
        .is_some_and(|page| page.next_slice > 0);
    if bookmark.page == 1 && !is_later_slice && !bookmark.is_second_reading() {
        warn_of_suspect_watermark(rules, bookmark, items);
    }
    item_times
}

/// Keeps the items' times for the later pages, unless classifying the items does that.
pub(super) fn remember_item_times(
    rules: &PollRules,
    dedupe_index: &mut DedupeIndex,
    bookmark: &Bookmark,
    items: &[Item],
    item_times: &[u32],
) {
    let is_rechecked = bookmark.recheck.is_some();
    let is_needed =
        rules.source.paging.reverse || (rules.dedupe == DedupeMode::Off && !is_rechecked);
    if !is_needed {
        return;
    }
    for (item, &time) in items.iter().zip(item_times) {
        if time > 0
            && let Some(key) = time_key(rules, item)
        {
            dedupe_index.observe(key, ContentDigest::NONE, Rule::Once, time);
        }
    }
}

/// Returns whether the watermark of any of the items is so recent that it could hold the source's
/// back.
pub(super) fn has_recent_item(rules: &PollRules, bookmark: &Bookmark, items: &[Item]) -> bool {
    let since = bookmark.start_time() - MAX_CLOCK_SKEW;
    let watermark_of = |item| Watermark::of_item(item, rules.source.times);
    let mut watermarks = items.iter().filter_map(watermark_of);
    watermarks.any(|watermark| watermark.is_tick_open_at(since))
}

/// Raises the bookmark's greatest watermark by the items that are old enough, and lowers its
/// ceiling for those that were edited during the poll. Returns the Unix time of each item, or 0.
fn scan_watermarks(
    rules: &PollRules,
    dedupe_index: &DedupeIndex,
    bookmark: &mut Bookmark,
    items: &[Item],
) -> Vec<u32> {
    let times = rules.source.times;
    let start = bookmark.start_time();
    let edits_after = start - TimeDelta::seconds(1);
    let is_rechecked = bookmark.recheck.is_some();
    // Suppose that a row on page 1 is edited after that page was read, and then a row on page 2 is
    // edited too. Page 2 shows the later edit, and a watermark there would pass the earlier one. A
    // second reading would find that edit. Without one, the watermark must stay before the poll's
    // start, by a margin for the clock that dates the rows.
    let cutoff = if bookmark.page > 1 && !is_rechecked {
        start - MAX_CLOCK_SKEW
    } else {
        start
    };

    let greatest_before = bookmark.greatest_watermark.take();
    let mut greatest = greatest_before
        .as_ref()
        .map(|json| Watermark::read(json, times));
    let mut item_times = vec![0; items.len()];
    for (item, item_time) in items.iter().zip(&mut item_times) {
        let Some(watermark) = Watermark::of_item(item, times) else {
            continue;
        };
        *item_time = unix_time(&watermark);
        // An opaque cursor may really hold an offset. If a row of an earlier page was edited and comes
        // again, the rows after its old place have moved up, so the watermark stays at that place.
        if !is_rechecked
            && watermark.time() > Some(edits_after)
            && let Some(time_before_edit) = time_on_earlier_page(rules, dedupe_index, item)
        {
            bookmark.lower_ceiling(time_before_edit);
        }
        let is_greatest = greatest
            .as_ref()
            .is_none_or(|greatest| watermark.exceeds(greatest));
        if !is_greatest {
            continue;
        }
        if bookmark.is_second_reading() || watermark.is_tick_open_at(cutoff) {
            bookmark.has_recent_item = true;
        } else {
            greatest = Some(watermark);
        }
    }
    bookmark.greatest_watermark = greatest.map(|greatest| greatest.json.clone());
    item_times
}

/// Logs a warning if the first page suggests that the `watermark` hook or its unit is wrong.
fn warn_of_suspect_watermark(rules: &PollRules, bookmark: &Bookmark, items: &[Item]) {
    let is_far_ahead = |watermark: &Watermark| {
        let lead = watermark.time().map(|time| time - bookmark.start_time());
        lead.is_some_and(|lead| lead.num_days() > MAX_PLAUSIBLE_DAYS_AHEAD)
    };
    let first = items
        .iter()
        .find_map(|item| Watermark::of_item(item, rules.source.times));
    let problem = match first {
        None if !items.is_empty() => "is null for every item; is its path right?",
        Some(first) if bookmark.greatest_watermark.is_none() && is_far_ahead(&first) => {
            "is years ahead and does not move; is `watermark_unit` right?"
        }
        Some(first) if first.looks_like_unknown_time() => {
            "looks like a time, but compares as text; convert it in the hook, as with \
             `strptime(…) | mktime`"
        }
        _ => return,
    };
    warn!(
        source = rules.source.name,
        "on page 1, `watermark` {problem}"
    );
}

impl PollRules {
    /// Returns the new watermark that the pages so far lead to, if they lead to one.
    pub(super) fn target_watermark(
        &self,
        state: &SourceState,
        bookmark: &Bookmark,
    ) -> Option<Json> {
        let is_resync = self.is_resync_in_place_of_poll(state, bookmark);
        // A whole listing often has no tombstones, so the next poll must still ask for them.
        if is_resync && self.has_tombstones && !self.source.changes.deletes {
            return None;
        }
        if let Some(token) = &bookmark.response_watermark {
            let is_no_advance =
                |old: &Json| old == token || (is_resync && self.is_ahead(old, token));
            if state.watermark.as_ref().is_some_and(is_no_advance) {
                return None;
            }
            return Some(token.clone());
        }
        let greatest = self.read_watermark(bookmark.greatest_watermark.as_ref()?);
        let target = match bookmark.ceiling {
            None => greatest.json.clone(),
            // The edited row's earlier time is unknown, so no move is safe.
            Some(0) => return None,
            Some(ceiling) => {
                let excess = greatest.time()? - Timestamp::from_timestamp(ceiling.into(), 0)?;
                let excess_seconds = excess.as_seconds_f64().ceil() as i64;
                greatest.set_back(excess_seconds.max(0))?
            }
        };
        self.may_replace_watermark(&target, state, bookmark.started)
            .then_some(target)
    }

    /// Returns whether two tokens are numbers or times, and the first is the greater.
    fn is_ahead(&self, token: &Json, other: &Json) -> bool {
        let token = self.read_watermark(token);
        !token.is_text() && token.exceeds(&self.read_watermark(other))
    }

    /// Moves the watermark toward the `target`, as far as the `coverage` allows.
    pub(super) fn advance_watermark(
        &self,
        state: &mut SourceState,
        target: Option<Json>,
        coverage: &Coverage,
        started: Timestamp,
    ) {
        let Some(target) = target else { return };
        let mut reached = self.covered_watermark(state, &target, coverage, started);
        let is_held_by_second_reading = matches!(
            coverage.confirmation,
            Confirmation::UpTo(_) | Confirmation::Doubtful
        );
        if reached.is_none() && is_held_by_second_reading {
            let fetch = &self.source.fetch;
            let config = (&fetch.subject, fetch.written_digest, &*self.hooks_digest);
            let start = self.source.watermark(state, started);
            let subject = Json::of(&(config, start)).fingerprint();
            reached = Stall::count_poll(&mut state.stall, hex::encode(subject.0), target);
        }
        if reached.is_some() {
            state.watermark = reached;
            state.stall = None;
        }
    }

    /// Returns the furthest new watermark, up to `target`, that the `coverage` vouches for.
    fn covered_watermark(
        &self,
        state: &SourceState,
        target: &Json,
        coverage: &Coverage,
        started: Timestamp,
    ) -> Option<Json> {
        if !coverage.lets_watermark_move() {
            return None;
        }
        let Confirmation::UpTo(missed) = &coverage.confirmation else {
            return Some(target.clone());
        };
        let earliest_missed = self.read_watermark(missed);
        if earliest_missed.exceeds(&self.read_watermark(target)) {
            Some(target.clone())
        } else if self.may_replace_watermark(missed, state, started) {
            Some(missed.clone())
        } else {
            None
        }
    }

    /// Returns whether an item's watermark may replace the source's. It logs a warning if that is
    /// ruled out because the two are of different kinds.
    fn may_replace_watermark(&self, new: &Json, state: &SourceState, started: Timestamp) -> bool {
        let Some(old) = self.source.watermark(state, started) else {
            return true;
        };
        let new = self.read_watermark(new);
        let old = self.read_watermark(&old);
        if new.exceeds(&old) {
            return true;
        }
        if new.is_same_kind(&old) {
            return false;
        }
        // An `initial_watermark` of 0 is just a way to say "everything".
        let is_initial = state.watermark.is_none();
        let is_text_for_time = new.is_text() && old.time().is_some();
        if is_initial && !is_text_for_time {
            return true;
        }
        let new = self.source.secrets().redact_json(new.json);
        let old = self.source.secrets().redact_json(old.json);
        warn!(
            source = self.source.name,
            "the watermark stays {old}, since {new} is of another kind; `poller state set` moves it"
        );
        false
    }
}

impl Stall {
    /// Counts one more poll that could not move the watermark to its `target`. If that makes enough
    /// of them, it ends the stall and returns the target of the first.
    fn count_poll(stall: &mut Option<Box<Self>>, subject: String, target: Json) -> Option<Json> {
        // An edited request may include rows that the earlier polls had no chance to read.
        stall.take_if(|earlier| earlier.subject != subject);
        let ongoing = stall.get_or_insert_with(|| {
            Box::new(Self {
                goal: target,
                polls: 0,
                subject,
            })
        });
        ongoing.polls += 1;
        if ongoing.polls < MAX_STALLED_POLLS {
            return None;
        }
        stall.take().map(|ended| ended.goal)
    }
}
