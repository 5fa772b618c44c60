//! The end of a pass: works out its [`Coverage`], and applies that to the watermark, the ETag and
//! the keys. Then the poll succeeds, starts its second reading, or goes on to its deletions.

use std::mem;
use std::time::Duration;

use http::StatusCode;

use super::{Poll, Step};
use crate::base::json::Json;
use crate::base::time::{Timestamp, between};
use crate::model::commit::{Commit, Spool};
use crate::model::page::{Item, Page, WaitProgress};
use crate::model::response::Response;
use crate::model::source::DedupeMode;
use crate::model::state::Validator;
use crate::poll::classify::PageOrder;
use crate::poll::coverage::{Confirmation, Coverage, End, Extent};
use crate::poll::position;
use crate::poll::rules::Pagination;

/// A sweep reads the state of every child, so it runs at most this often within `remember`.
const MAX_SWEEPS_PER_REMEMBER: u32 = 10;

impl Poll<'_> {
    /// Returns the ETag of the pass's last response, if its request could send one and a 304 would
    /// stand for the whole answer.
    pub(super) fn usable_etag(&mut self, page: &Page, response: &Response) -> Option<Validator> {
        let conditions = self.page_request.etag_conditions.take()?;
        let etag = response.header("etag")?;
        let is_usable = self.page() == 1 && self.is_covered_by_etag(&etag, page);
        is_usable.then_some(Validator { etag, conditions })
    }

    /// Returns how the pass ends at a response with this `status` that has no next page.
    pub(super) fn end_at(&self, status: StatusCode) -> End {
        if self.page() > 1 || self.pass.bookmark.has_silent_page {
            self.end_of_several_pages()
        } else if status == StatusCode::NOT_MODIFIED {
            End::NotModified
        } else if status == StatusCode::NO_CONTENT || self.rules.means_empty(status) {
            End::NoContent
        } else {
            End::LastPage {
                is_covered_by_etag: self.pass.etag.is_some(),
            }
        }
    }

    /// Returns how a pass ends that had several pages, or a page without a body.
    pub(super) fn end_of_several_pages(&self) -> End {
        if self.pass.bookmark.has_silent_page {
            End::MissingBody
        } else {
            End::LastPage {
                is_covered_by_etag: false,
            }
        }
    }

    /// Returns whether a second page could appear only together with a new ETag for `page`.
    ///
    /// A full page stays the same when rows are added after it, and only its next link appears. A
    /// weak ETag may be of the rows alone, and none covers a header.
    fn is_covered_by_etag(&self, etag: &str, page: &Page) -> bool {
        let Some(request) = &self.page_request.request else {
            return false;
        };
        match self.rules.pagination {
            Pagination::None => true,
            Pagination::InBody if !etag.starts_with("W/") => true,
            _ => position::has_room(request, page.rows.most, self.loaded.state.full_page),
        }
    }

    /// Commits the last `items` of a pass, and ends the poll or starts its second reading.
    pub(super) fn end_pass(
        &mut self,
        items: &[Item],
        spool: Spool,
        progress: Option<WaitProgress>,
        end: End,
        now: Timestamp,
    ) -> Step {
        if self.window().is_some() {
            let commit = self.classify_last(items, spool, true, now);
            return self.end_window(commit, end, now);
        }
        let rules = self.rules;
        let target = rules.target_watermark(&self.loaded.state, &self.pass.bookmark);
        let coverage = self.coverage(end, target.as_ref());
        let is_held_back = self.is_watermark_held_back(&coverage);
        let commit = self.classify_last(items, spool, is_held_back, now);

        rules.advance_watermark(
            &mut self.loaded.state,
            target,
            &coverage,
            self.pass.bookmark.started,
        );
        self.update_validator(&coverage, is_held_back);
        if coverage.spans_the_list() {
            self.mark_lacking_keys();
        }
        self.age_keys(&coverage, is_held_back, now);
        if coverage.confirmation == Confirmation::Due {
            return self.begin_second_reading(commit);
        }
        self.keep_row_fields();

        let mut has_deletions = false;
        if coverage.is_whole_listing() {
            self.report.is_sweep_due = self.claim_sweep();
            if let Some(listing) = self.pass.bookmark.listing.clone() {
                has_deletions = self.end_listing(&listing, self.pass.bookmark.started, now);
            }
        } else {
            self.explain_unfinished_resync();
        }
        self.end_poll(commit, has_deletions, progress, now)
    }

    /// Returns the commit for the last `items` of a pass, and counts the events that were deferred.
    fn classify_last(
        &mut self,
        items: &[Item],
        spool: Spool,
        is_held_back: bool,
        now: Timestamp,
    ) -> Commit {
        let mut commit = self.classify(items, &[], PageOrder::Last { is_held_back }, now);
        commit.spool = spool;
        let deferred = mem::take(&mut self.pass.bookmark.deferred);
        self.report.new += deferred;
        self.add_missed(deferred);
        commit
    }

    /// Stores the last `commit` of a first reading, and makes the poll go on with the second.
    pub(super) fn begin_second_reading(&mut self, mut commit: Commit) -> Step {
        self.pass = self.pass.second_reading();
        self.store_bookmark();
        commit.releases_held = true;
        self.commit(commit)
    }

    /// Stores the last `commit` of the last pass, and ends the poll once it has dealt with the texts of
    /// its keys.
    pub(super) fn end_poll(
        &mut self,
        mut commit: Commit,
        has_deletions: bool,
        mut progress: Option<WaitProgress>,
        now: Timestamp,
    ) -> Step {
        if has_deletions || self.has_stale_key_texts() {
            commit.releases_held = true;
            return self.begin_key_text_scan(commit);
        }
        if self.pass.bookmark.wait_is_over {
            progress = Some(WaitProgress::Done);
        }
        commit.hold = self.awaits_signal();
        commit.releases_held = !commit.hold;
        self.succeed(commit, progress, now)
    }

    /// Returns what the pass has proved. `target` is the new watermark that it leads to, if any.
    fn coverage(&self, end: End, target: Option<&Json>) -> Coverage {
        // A source that waits for a signal is never polled again.
        let moves_past_rows = target.is_some() && end != End::MissingBody && !self.awaits_signal();
        let confirmation = match &self.pass.bookmark.recheck {
            Some(recheck) if moves_past_rows => recheck.confirmation(),
            _ => Confirmation::NotNeeded,
        };
        let is_whole = match &self.pass.bookmark.listing {
            Some(listing) => !listing.is_in_doubt,
            None => !self.rules.is_incremental && !self.rules.tracks_listings(),
        };
        let extent = if is_whole {
            Extent::WholeListing
        } else {
            Extent::FromWatermark
        };
        Coverage {
            end,
            extent,
            confirmation,
        }
    }

    /// Returns whether the watermark stays short of some items, so that they will be read again.
    fn is_watermark_held_back(&self, coverage: &Coverage) -> bool {
        let stays_short = self.pass.bookmark.has_recent_item
            || self.pass.bookmark.ceiling.is_some()
            || coverage.end == End::MissingBody
            || coverage.confirmation != Confirmation::NotNeeded;
        self.rules.uses_watermark && stays_short
    }

    /// Replaces or drops the ETag that the next poll sends. A 304 leaves it as it is.
    fn update_validator(&mut self, coverage: &Coverage, is_held_back: bool) {
        if coverage.end == End::NotModified {
            return;
        }
        let etag = self.pass.etag.take();
        // After a 304, a watermark that is held back would never catch up.
        let is_usable = coverage.is_covered_by_etag() && !is_held_back;
        self.loaded.state.validator = if is_usable { etag } else { None };
    }

    /// Ends the pass in the dedupe index, which ages the keys that the pass has not returned.
    fn age_keys(&mut self, coverage: &Coverage, is_held_back: bool, now: Timestamp) {
        let elapsed = self.time_to_age_by(coverage, now);
        let dedupe_index = &mut self.loaded.dedupe_index;
        if coverage.confirmation != Confirmation::Due {
            dedupe_index.clear_row_pages();
        }
        if is_held_back || coverage.ages_keys() {
            let carries_new_items = is_held_back && self.rules.dedupe == DedupeMode::Off;
            dedupe_index.carry_over(carries_new_items);
        }
        dedupe_index.finish_poll(elapsed, self.rules.source.dedupe.remember);
    }

    /// Returns by how much the keys that this pass has not returned grow older.
    fn time_to_age_by(&self, coverage: &Coverage, now: Timestamp) -> Duration {
        let rules = self.rules;
        if rules.tracks_listings() && !coverage.is_whole_listing() {
            return Duration::ZERO;
        }
        if rules.tracks_listings() && rules.is_incremental {
            self.time_since_last_listing(now)
        } else if coverage.ages_keys() {
            self.time_since_last_success(now)
        } else {
            Duration::ZERO
        }
    }

    /// Returns by how much keys age from the last whole listing to this one.
    pub(super) fn time_since_last_listing(&self, now: Timestamp) -> Duration {
        // However rare listings are, one that a row has slipped through must not forget it.
        let last_began = self.loaded.state.listings.last_began;
        between(last_began.unwrap_or(now), now).min(self.rules.source.dedupe.remember / 2)
    }

    /// Returns by how much keys age from the last poll to this one.
    pub(super) fn time_since_last_success(&self, now: Timestamp) -> Duration {
        let state = &self.loaded.state;
        // Keys age only from one whole answer to the next. A stop at a limit is no outage.
        let had_no_outage = state.failures <= self.pass.bookmark.stops;
        match state.last_success {
            Some(last) if had_no_outage => between(last, now).min(self.rules.max_gap_after(last)),
            _ => Duration::ZERO,
        }
    }

    /// Returns whether it is time, after a whole listing, to remove the children of forgotten keys.
    /// If so, it records that this is being done.
    pub(super) fn claim_sweep(&mut self) -> bool {
        // Otherwise a key is also forgotten for being quiet, and its children must stay.
        let forgets_only_absent_keys = !self.rules.is_incremental || self.rules.tracks_listings();
        if !self.rules.is_keyed_parent() || !forgets_only_absent_keys {
            return false;
        }
        let forget_before = self.loaded.dedupe_index.forget_before();
        let state = &mut self.loaded.state;
        let interval = self.rules.source.dedupe.remember / MAX_SWEEPS_PER_REMEMBER;
        let due_after = state.swept_at.map_or(Duration::ZERO, |at| at + interval);
        let is_due = forget_before > due_after;
        if is_due {
            state.swept_at = Some(forget_before);
        }
        is_due
    }

    /// Returns whether the wait is over, and its events are held for `poller complete`.
    fn awaits_signal(&self) -> bool {
        let wait = self.rules.waiting.as_ref();
        self.pass.bookmark.wait_is_over && wait.is_some_and(|wait| wait.await_signal)
    }
}
