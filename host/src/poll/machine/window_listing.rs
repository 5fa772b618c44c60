//! A whole listing of a source with `window` is no single pass. It is a [`WindowListing`], which may
//! last for several polls, and a key is lacking if no window has returned it since that began.

use std::time::Duration;

use super::Poll;
use crate::base::time::{Stretch, Stretches, Timestamp};
use crate::model::listing::ResyncRequest;
use crate::model::time_scale::TimeScale;
use crate::model::window::{Scan, Window, WindowListing};
use crate::poll::absence;
use crate::poll::coverage::{Confirmation, End};
use crate::poll::dedupe::MarkSet;

/// The clock of the dedupe index moves by at least this much at the start of a listing.
const MIN_CLOCK_STEP: Duration = Duration::from_millis(1);

impl Poll<'_> {
    /// Begins a listing if one is due. One that is under way goes on, unless a resync is asked for.
    pub(super) fn begin_window_listing(&mut self, scale: &TimeScale, now: Timestamp) {
        let is_under_way = self.window_state().listing.is_some();
        if is_under_way && self.loaded.state.listings.requested.is_none() {
            return;
        }
        let Some(mut listing) = self.next_listing(now) else {
            return;
        };
        self.check_listing_start(now);

        let elapsed = self.time_since_last_listing(now).max(MIN_CLOCK_STEP);
        let index = &mut self.loaded.dedupe_index;
        index.begin_poll(self.rules.holds_events());
        index.finish_poll(elapsed, self.rules.source.dedupe.remember);
        index.clear_marks(MarkSet::Superseded);
        listing.known = index.count_remembered_keys() as u64;
        listing.has_checked_windows = true;
        listing.is_resync = self.loaded.state.watermark.is_some();

        let key_clock = index.clock();
        let windows = self.window_state_mut();
        let mut end = windows.start_of_tail();
        if let Some(watermark) = windows.watermark
            && listing.is_resync
        {
            // Items of the watermark's own second or day may have been read too.
            end = end.max(scale.next_after(watermark));
        }
        windows.listing = Some(Box::new(WindowListing {
            scan: Scan::of(Stretch::new(scale.origin, end)),
            began: now,
            key_clock,
            without_content: Stretches::default(),
            listing,
        }));
    }

    /// Notes what a window that is done leaves open about its keys.
    pub(super) fn note_window_in_listing(
        &mut self,
        window: &Window,
        end: End,
        confirmation: &Confirmation,
    ) {
        let windows = self.loaded.state.windows.as_mut();
        let Some(listing) = windows.and_then(|windows| windows.listing.as_mut()) else {
            return;
        };
        if matches!(end, End::NoContent | End::MissingBody) {
            listing.without_content.add(window.stretch);
        }
        if *confirmation == Confirmation::Doubtful {
            listing.listing.has_checked_windows = false;
        }
    }

    /// Draws the conclusions from a poll that has left no window unread, and returns whether keys are
    /// to be deleted. `reaches_present` says that its last window had not ended when it was read.
    pub(super) fn end_window_listing(&mut self, reaches_present: bool, now: Timestamp) -> bool {
        let deletes = self.rules.source.changes.deletes;
        let origin = self
            .windows
            .as_ref()
            .expect("the source has windows")
            .queue
            .scale
            .origin;
        let windows = self.window_state_mut();
        let is_whole = |listing: &mut Box<WindowListing>| {
            listing.scan.unread.is_empty() && (reaches_present || !deletes)
        };
        let ended = windows.listing.take_if(is_whole);
        if windows.listing.is_some() {
            return false;
        }

        let index = &mut self.loaded.dedupe_index;
        if let Some(listing) = &ended
            && deletes
        {
            absence::mark_lacking_in_windows(index, listing, origin);
        }
        // No later window has these keys any more, so the next reading delivers what was skipped.
        let moved_back: Vec<_> = index.marks(MarkSet::Superseded).collect();
        for (key, _) in &moved_back {
            index.move_key(*key, Stretch::new(origin, origin));
        }
        index.clear_marks(MarkSet::Superseded);
        let Some(ended) = ended else {
            return false;
        };
        if !moved_back.is_empty() {
            self.loaded
                .state
                .listings
                .request_resync(ResyncRequest::default());
        }
        if ended.listing.is_resync {
            self.report.missed.get_or_insert(0);
        }
        self.report.is_sweep_due = self.claim_sweep();
        self.end_listing(&ended.listing, ended.began, now)
    }
}
