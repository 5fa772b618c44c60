//! A pass that starts at the beginning of the API's list has a [`Listing`]. This file decides when
//! one does, and draws the conclusions once it has proved to be whole.

use tracing::{info, warn};

use super::Poll;
use super::report::FailureKind;
use crate::base::text::count;
use crate::base::time::Timestamp;
use crate::model::listing::{FinishedResync, KeyTextUsage, Listing, ResyncRequest};
use crate::model::page::Item;
use crate::model::window::ScanId;
use crate::poll::absence::{self, Judgement, MAX_LISTINGS_IN_DOUBT};
use crate::poll::dedupe::MarkSet;
use crate::poll::disposition::{Decision, Disposition};
use crate::poll::gaps::EdgeSets;

/// What it means for keys to be dropped before their text is known.
pub(super) const NO_DELETION: &str = "no deletion is sent for them";

impl Poll<'_> {
    /// Brings the state in line with `deletes` and the children's `revisit`. Turning either on asks
    /// for a resync, since the state has only a digest of each key. So does moving the listings' start.
    pub(super) fn adopt_listing_settings(&mut self, now: Timestamp) {
        let rules = self.rules;
        let deletes = rules.source.changes.deletes;
        let is_parent_deleted = self.is_parent_deleted();
        let has_key_texts = self.loaded.state.listings.key_texts.is_some();
        let is_switched = rules.keeps_key_texts() != has_key_texts;
        if is_switched {
            self.restart_key_texts();
        }
        let has_moved_start = deletes && {
            let state = &self.loaded.state;
            let stored = state.listings.start.as_ref();
            stored.is_some_and(|start| *start != rules.listing_start(state, now))
        };
        let index = &mut self.loaded.dedupe_index;
        let history = &mut self.loaded.state.listings;
        if !deletes {
            history.held = None;
            history.looks_left = 0;
            history.start = None;
            if !is_parent_deleted {
                index.clear_marks(MarkSet::Lacking);
            }
        } else if has_moved_start
            || (index.has_marks(MarkSet::Unnamed) && (is_switched || history.pending.is_none()))
        {
            history.request_resync(ResyncRequest::default());
        }

        let revisitors = if rules.has_revisitors() {
            &rules.source.output.revisitors[..]
        } else {
            index.clear_marks(MarkSet::Unintroduced);
            &[]
        };
        let has_new_revisitor = revisitors
            .iter()
            .any(|name| !history.revisitors.contains(name));
        if has_new_revisitor {
            index.mark_all_keys(MarkSet::Unintroduced, 0);
            history.request_resync(ResyncRequest {
                is_for_revisits: true,
                ..ResyncRequest::default()
            });
        }
        history.revisitors = revisitors.into();
        // A listing that is under way has read some of the keys before they were marked.
        if let Some(listing) = &mut self.pass.bookmark.listing {
            listing.is_in_doubt |= is_switched || has_new_revisitor;
        }
    }

    /// Drops the stored texts of the keys, and all evidence that keys are gone.
    fn restart_key_texts(&mut self) {
        let index = &mut self.loaded.dedupe_index;
        let history = &mut self.loaded.state.listings;
        self.key_texts.removes_all = history.key_texts.take().is_some();
        for set in [
            MarkSet::Lacking,
            MarkSet::Unnamed,
            MarkSet::EvenEdges,
            MarkSet::OddEdges,
        ] {
            index.clear_marks(set);
        }
        if self.rules.keeps_key_texts() {
            history.key_texts = Some(KeyTextUsage::default());
            index.mark_all_keys(MarkSet::Unnamed, 0);
            index.mark_deleted_keys(MarkSet::Unnamed);
        }
    }

    /// Gives a new pass a [`Listing`], if it is to read the whole list.
    pub(super) fn begin_listing(&mut self, now: Timestamp) {
        self.pass.bookmark.listing = self.next_listing(now).map(Box::new);
    }

    /// Returns a new [`Listing`], if it is time for one.
    pub(super) fn next_listing(&mut self, now: Timestamp) -> Option<Listing> {
        let rules = self.rules;
        let state = &mut self.loaded.state;
        let requested = state.listings.requested.take();
        if let Some(request) = requested {
            state.listings.pending = Some(request.and(state.listings.pending));
        }
        let is_postponed = requested.is_none() && rules.postpones_listing(state);
        if is_postponed {
            state.listings.failed_resyncs = 0;
        }
        let is_due = rules.is_resync_due(state, now);
        let is_second_look = !is_due && state.listings.looks_left > 0;
        let is_resync = (is_due || is_second_look) && !is_postponed;
        let is_from_beginning = state.watermark.is_none() || !rules.is_incremental;
        let is_listing = is_resync || (is_from_beginning && rules.tracks_listings());
        if !is_listing {
            return None;
        }
        let is_announced = is_due || rules.is_incremental;
        if is_resync && is_announced && state.last_success.is_some() {
            self.report.missed.get_or_insert(0);
        }
        let edges = EdgeSets::after(&state.listings);
        self.loaded.dedupe_index.clear_marks(edges.current);
        Some(Listing {
            is_resync: is_resync || rules.hides_watermark(),
            is_second_look,
            ..Listing::default()
        })
    }

    /// Notices that a listing may start later than the last one did, as after an edit of
    /// `initial_watermark`. The keys that it lacks may then lie before its start, so they are dropped.
    pub(super) fn check_listing_start(&mut self, now: Timestamp) {
        let rules = self.rules;
        if !rules.source.changes.deletes {
            return;
        }
        let state = &mut self.loaded.state;
        rules.raise_watermark_to_start(state, now);
        let start = rules.listing_start(state, now);
        let previous = state.listings.start.replace(start.clone());
        if previous.is_some_and(|previous| !rules.covers(&start, &previous)) {
            self.restart_key_texts();
        }
    }

    /// Returns whether the pass is a resync, where another poll would start from the watermark.
    pub(super) fn is_resync_in_place_of_poll(&self) -> bool {
        self.rules
            .is_resync_in_place_of_poll(&self.loaded.state, &self.pass.bookmark)
    }

    /// Counts the new items of a resync that a poll from the watermark would not have found.
    pub(super) fn count_missed(&mut self, items: &[Item], decisions: &[Decision]) {
        if self.resync_mut().is_none() {
            return;
        }
        let is_missed = |(item, decision): &(&Item, &Decision)| {
            use Disposition::{Changed, Deleted, New};
            matches!(decision.disposition, New | Changed | Deleted)
                && !self.rules.is_past_watermark(item, &self.loaded.state)
        };
        let missed = items.iter().zip(decisions).filter(is_missed).count() as u64;
        self.add_missed(missed);
    }

    /// Adds to the count of missed items, if the pass is a resync that can have any.
    pub(super) fn add_missed(&mut self, missed: u64) {
        if let Some(listing) = self.resync_mut() {
            listing.missed += missed;
            *self.report.missed.get_or_insert(0) += missed;
        }
    }

    /// Returns the listing, if the pass reads again what polls from the watermark have read.
    fn resync_mut(&mut self) -> Option<&mut Listing> {
        if self
            .window()
            .is_some_and(|window| window.scan == ScanId::Resync)
        {
            let whole = self.loaded.state.windows.as_mut()?.listing.as_mut()?;
            Some(&mut whole.listing)
        } else if self.is_resync_in_place_of_poll() {
            self.pass.bookmark.listing.as_deref_mut()
        } else {
            None
        }
    }

    /// Logs that a pass has not proved to be a whole listing, if it was meant as a resync.
    pub(super) fn explain_unfinished_resync(&mut self) {
        if self.report.missed.take().is_none() {
            return;
        }
        self.loaded.state.listings.failed_resyncs += u64::from(self.rules.is_incremental);
        // An API may well answer like this for as long as its list is empty.
        if self.loaded.dedupe_index.len() > 0 {
            warn!(
                source = self.rules.source.name,
                "the answer to the resync was no whole listing, so it is tried again"
            );
        }
    }

    /// Marks the keys that the pass lacks, if it is the first reading of a listing.
    pub(super) fn mark_lacking_keys(&mut self) {
        if self.follows_gaps()
            && let Some(listing) = &mut self.pass.bookmark.listing
        {
            absence::mark_lacking(&mut self.loaded.dedupe_index, listing);
        }
    }

    /// Draws the conclusions from a whole listing that `began` at this time, and returns whether keys
    /// are to be deleted.
    pub(super) fn end_listing(
        &mut self,
        listing: &Listing,
        began: Timestamp,
        now: Timestamp,
    ) -> bool {
        let dropped = self.drop_unreturned_keys();
        let has_deletions = self.rules.source.changes.deletes && self.judge_absences(listing);

        let history = &mut self.loaded.state.listings;
        let resync = history.pending.take().unwrap_or_default();
        history.failed_resyncs = 0;
        // After a reset, the children may still have state for keys that are long gone.
        let is_first_for_revisits = resync.is_for_revisits && self.parent.is_none();
        self.report.is_sweep_due |=
            self.rules.has_revisitors() && (dropped > 0 || is_first_for_revisits);
        if self.rules.tracks_listings() {
            history.last_began = Some(began);
        }
        if self.report.missed.is_some() {
            let earlier = match history.last_resync {
                Some(resync) if listing.is_second_look => resync.missed,
                _ => 0,
            };
            history.last_resync = Some(FinishedResync {
                ended: now,
                missed: earlier + listing.missed,
            });
        }
        has_deletions
    }

    /// Forgets the keys from before `deletes` or `revisit` that the listing has not returned, and
    /// returns their number.
    fn drop_unreturned_keys(&mut self) -> usize {
        let (set, consequence) = if self.rules.source.changes.deletes {
            (MarkSet::Unnamed, NO_DELETION)
        } else {
            (MarkSet::Unintroduced, "they are not revisited")
        };
        self.drop_marked_keys(set, consequence)
    }

    /// Forgets the keys of a set, and returns their number. If there are any, it logs the
    /// `consequence`.
    pub(super) fn drop_marked_keys(&mut self, set: MarkSet, consequence: &str) -> usize {
        let dropped = self.loaded.dedupe_index.forget_marked_keys(set);
        if dropped > 0 {
            warn!(
                source = self.rules.source.name,
                "dropped {} from before the config changed, which no poll has returned since; \
                 {consequence}",
                count(dropped, "key")
            );
        }
        dropped
    }

    /// Counts the listing against the keys that it lacks, and returns whether any is confirmed.
    fn judge_absences(&mut self, listing: &Listing) -> bool {
        let index = &mut self.loaded.dedupe_index;
        let history = &mut self.loaded.state.listings;
        let max_deletes = self.rules.source.changes.max_deletes;
        let judgement = absence::judge(index, listing, history, max_deletes);

        let needs_another_look = judgement.unconfirmed > 0 && judgement.held.is_none();
        history.looks_left = match (needs_another_look, listing.is_second_look) {
            (false, _) => 0,
            // A busy list lacks further keys each time, and must not be read whole for ever.
            (true, true) => history.looks_left.saturating_sub(1),
            (true, false) => MAX_LISTINGS_IN_DOUBT - 1,
        };
        let edges = EdgeSets::after(history);
        index.clear_marks(edges.earlier);
        if judgement.unconfirmed == 0 {
            index.clear_marks(edges.current);
        }
        history.has_odd_edges = !history.has_odd_edges;
        history.last_page = listing.gaps.last_page;
        history.had_untracked_rows = listing.gaps.has_untracked_rows();
        history.keyless_items = listing.keyless_items;
        history.held = judgement.held;
        self.explain_kept_keys(&judgement);
        judgement.confirmed > 0
    }

    /// Logs why lacking keys are not deleted yet.
    fn explain_kept_keys(&self, judgement: &Judgement) {
        let source = &self.rules.source.name;
        if judgement.unconfirmed > 0 && judgement.held.is_none() {
            info!(
                source,
                "the listing lacks {}; a row can slip between pages, so a later listing has to \
                 confirm that",
                count(judgement.unconfirmed, "key")
            );
        }
        if judgement.may_be_set_aside > 0 {
            warn!(
                source,
                "the listing lacks {}, but `key` has failed on items that may be theirs, so they \
                 are not deleted; see `poller dead list`",
                count(judgement.may_be_set_aside, "key")
            );
        }
    }

    /// Makes the poll's report a failure, for as long as `max_deletes` holds deletions back.
    pub(super) fn report_held_deletions(&mut self) {
        let Some(held) = self.loaded.state.listings.held else {
            return;
        };
        let source = &self.rules.source;
        let name = &source.name;
        self.report.cause = FailureKind::DeletionsHeld;
        self.report.failure = Some(format!(
            "nothing is deleted, because the last whole listing lacks {} of {} keys, which is more \
             than `max_deletes` ({}%)\nOther changes are delivered. `poller resync {name}` looks \
             again. If those keys are really gone, run `poller resync {name} --allow-deletes`.",
            held.lacking, held.known, source.changes.max_deletes
        ));
    }
}
