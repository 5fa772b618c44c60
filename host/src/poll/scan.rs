//! Keeps a source's [`WindowState`] in step with the windows that are done, and works out from it
//! how far the watermark moves.

use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};

use crate::base::time::{Stretch, Timestamp, after, before};
use crate::model::source::WindowSpec;
use crate::model::time_scale::TimeScale;
use crate::model::window::{Scan, ScanId, Window, WindowState};

/// A `Date` header has whole seconds and takes time to arrive, so a smaller lead means nothing.
const MIN_CLOCK_LEAD_SECONDS: i64 = 3;
/// A greater lead gets a warning.
const MAX_QUIET_CLOCK_LEAD_SECONDS: i64 = 60;

/// A window whose last page is in.
pub(super) struct DoneWindow<'a> {
    pub window: &'a Window,
    /// When the server answered the first request, by [`WindowState::by_earlier_clock`].
    pub read_at: Timestamp,
    /// How long the poll has spent on it.
    pub spent: Duration,
}

impl WindowState {
    /// Makes the regular scan go with the source's `watermark`, which an operator or an edit of the
    /// config may have moved.
    pub(super) fn follow_watermark(
        &mut self,
        watermark: Timestamp,
        scale: &TimeScale,
        spec: WindowSpec,
    ) {
        let set_back = scale.floor(before(watermark, spec.lookback));
        let start = set_back.max(scale.origin).min(watermark);
        match self.watermark {
            Some(old) if old < watermark => self.regular.unread.remove(Stretch::before(watermark)),
            Some(old) if old == watermark => {}
            _ => self.regular = Scan::of(Stretch::from(start)),
        }
        if spec.lookback > self.lookback {
            self.regular.unread.add(Stretch::from(start));
        }
        if self.watermark != Some(watermark) {
            self.listing = None;
        }
        self.watermark = Some(watermark);
        self.lookback = spec.lookback;
    }

    /// Takes a window off its scan, and returns the new watermark if that has moved.
    pub(super) fn record_done(
        &mut self,
        done: &DoneWindow,
        scale: &TimeScale,
    ) -> Option<Timestamp> {
        let Window {
            scan: id, stretch, ..
        } = *done.window;
        // Many APIs keep whole seconds, whatever they write.
        let read_at = done.read_at.trunc_subsecs(0);
        let mut settled = stretch;
        if id == ScanId::Regular {
            settled.end = settled.end.min(scale.floor(before(read_at, self.lookback)));
        }
        let scan = self.scan_mut(id)?;
        scan.done += scan.unread.within(settled).length();
        scan.spent += done.spent;
        scan.unread.remove(settled);
        self.backfills
            .retain(|backfill| !backfill.scan.unread.is_empty());

        let old = self.watermark?;
        let has_gap = self
            .regular
            .unread
            .overlaps(Stretch::new(old, stretch.start.max(old)));
        if id != ScanId::Regular || has_gap {
            return None;
        }
        let reached = old.max(stretch.end.min(scale.floor(read_at)));
        // Later windows may be done already.
        let still_unread = self.regular.unread.within(Stretch::from(reached));
        // A window that was fetched early may have left some of its time to be read again.
        let first_unread = self.regular.unread.as_slice().first()?.start;
        let limit = scale.floor(after(first_unread, self.lookback)).max(old);
        let watermark = still_unread.as_slice().first()?.start.min(limit);
        self.watermark = Some(watermark);
        (watermark > old).then_some(watermark)
    }

    /// Notes whether the watermark is more than one window behind.
    pub(super) fn update_is_behind(&mut self, length: Duration, now: Timestamp) {
        let now = self.server_time(now, length);
        let regular = &mut self.regular;
        regular.is_behind = self.watermark.is_some_and(|time| after(time, length) < now);
        if !regular.is_behind {
            regular.done = Duration::ZERO;
            regular.spent = Duration::ZERO;
        }
    }

    /// Returns the time from which the regular scan has everything still to read.
    pub(super) fn start_of_tail(&self) -> Timestamp {
        let tail = self.regular.unread.as_slice().last();
        tail.expect("the regular scan has no end").start
    }

    /// Returns what the server's clock shows at `now`, as far as that is known. Time that is ahead
    /// of our clock is read again by each poll, so that is at most one window of this `length`.
    pub(super) fn server_time(&self, now: Timestamp, length: Duration) -> Timestamp {
        (now + TimeDelta::seconds(self.clock_lead)).min(after(now, length))
    }

    /// Returns what the earlier of the two clocks shows at `server_time`, since either may be wrong.
    pub(super) fn by_earlier_clock(&self, server_time: Timestamp) -> Timestamp {
        server_time - TimeDelta::seconds(self.clock_lead.max(0))
    }

    /// Learns the lead of the server's clock from the `date` of a response that has come at `now`.
    /// Returns the lead if it has just become large.
    pub(super) fn note_server_time(
        &mut self,
        date: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Duration> {
        let was_large = self.clock_lead > MAX_QUIET_CLOCK_LEAD_SECONDS;
        let lead = date.map_or(0, |date| (date - now).num_seconds());
        let is_noticeable = lead.abs() >= MIN_CLOCK_LEAD_SECONDS;
        self.clock_lead = if is_noticeable { lead + 1 } else { 0 };
        let is_large = self.clock_lead > MAX_QUIET_CLOCK_LEAD_SECONDS;
        (is_large && !was_large).then(|| Duration::from_secs(lead.unsigned_abs()))
    }
}
