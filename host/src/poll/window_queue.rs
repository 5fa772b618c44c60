//! A [`WindowQueue`] says which window one poll reads next.
//!
//! The history, which is all that a source has to read before its newest window, goes from the
//! oldest window on. Each window is tried once in a poll. A [`Round`] reads what is left of the
//! newest stretch, up to the present. One ends the poll, and others come in between on schedule.

use std::collections::VecDeque;
use std::time::Duration;

use crate::base::schedule::Schedule;
use crate::base::time::{Stretch, Stretches, Timestamp, after, between};
use crate::model::source::SourceSpec;
use crate::model::state::{Bookmark, SourceState};
use crate::model::time_scale::TimeScale;
use crate::model::window::{ScanId, Window, WindowState};

/// A history that takes no longer than this is read in order, with no round in between.
const FIRST_ROUND_DELAY: Duration = Duration::from_secs(1);
/// The last round of a listing reaches this far into the future. Otherwise a row that keeps being
/// edited could always be past the end, and be taken for deleted.
const LISTING_MARGIN: Duration = Duration::from_secs(60);

/// The windows that one poll has yet to read.
pub(super) struct WindowQueue<'a> {
    source: &'a SourceSpec,
    pub scale: TimeScale,
    length: Duration,
    rng: fastrand::Rng,
    /// The next windows of the history, which may be fetched ahead of their turn.
    pub upcoming: VecDeque<Bookmark>,
    /// The rest of the history, scan by scan.
    history: VecDeque<(ScanId, Stretches)>,
    /// The regular scan's history ends here, and its newest stretch starts.
    pub newest_from: Timestamp,
    /// This is present while the newest stretch is being read.
    pub round: Option<Round>,
    /// When the next round is due, if there are to be any before the last.
    round_due: Option<Timestamp>,
}

/// One reading of the newest stretch.
pub(super) struct Round {
    pub purpose: RoundPurpose,
    pub left: Stretches,
    began: Timestamp,
}

/// Why the newest stretch is read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RoundPurpose {
    /// The schedule asks for it.
    Scheduled,
    /// Many windows have failed, and it is to show whether the API works at all.
    Probe,
    /// The history has been read.
    Last,
}

impl<'a> WindowQueue<'a> {
    /// Returns the queue of all that is unread, apart from a window that is `resumed`.
    pub fn new(
        source: &'a SourceSpec,
        scale: TimeScale,
        windows: &WindowState,
        resumed: Option<&Window>,
        rng: fastrand::Rng,
        now: Timestamp,
    ) -> Self {
        let length = source.watermark.window.expect("it has windows").length;
        let present = windows.server_time(now, length);
        let tail = Stretch::new(windows.start_of_tail(), scale.next_after(present));
        let newest_from = if tail.is_empty() || scale.first_window(tail, length).end >= tail.end {
            tail.start
        } else {
            scale.border_before(present, length).max(tail.start)
        };

        let mut history = VecDeque::new();
        for (id, scan) in windows.scans() {
            let mut left = scan.unread.clone();
            if id == ScanId::Regular {
                left.remove(Stretch::from(newest_from));
            }
            if let Some(window) = resumed.filter(|window| window.scan == id) {
                left.remove(window.stretch);
            }
            history.push_back((id, left));
        }
        Self {
            source,
            scale,
            length,
            rng,
            upcoming: VecDeque::new(),
            history,
            newest_from,
            round: None,
            round_due: None,
        }
    }

    /// Has the newest stretch read on the source's schedule, while there is history.
    pub fn keep_schedule(&mut self, now: Timestamp) {
        let soon = after(now, FIRST_ROUND_DELAY);
        self.round_due = Some(self.scheduled_after(now).map_or(soon, |due| due.min(soon)));
    }

    /// Returns the first page of the next window, or `None` if the last round is over.
    pub fn next(&mut self, state: &SourceState, now: Timestamp) -> Option<Bookmark> {
        let windows = state.windows.as_deref().expect("the poll has set it up");
        // Our clock may have turned out to be ahead of the server's.
        if let Some(purpose) = self.round.as_ref().map(|round| round.purpose) {
            let future = Stretch::from(self.end_of_round(purpose, windows, now));
            self.round.as_mut()?.left.remove(future);
        }
        if let Some(round) = self.round.take_if(|round| round.left.is_empty()) {
            if round.purpose == RoundPurpose::Last {
                return None;
            }
            self.schedule_round_after(round.began, now);
        }
        if self.round.is_none() {
            self.leave_out_the_future(windows, now);
            if self.upcoming.is_empty() && self.peek().is_none() {
                self.begin_round(RoundPurpose::Last, windows, now);
            } else if self.round_due.is_some_and(|due| due <= now) {
                self.begin_round(RoundPurpose::Scheduled, windows, now);
            }
        }
        if let Some(round) = &mut self.round {
            let stretch = self
                .scale
                .first_window(round.left.as_slice()[0], self.length);
            round.left.remove(stretch);
            return Some(self.first_page(ScanId::Regular, stretch, state, now));
        }
        let next = self.upcoming.pop_front().or_else(|| self.cut(state, now))?;
        self.plan_ahead(next.window.as_ref()?.scan, state, now);
        Some(next)
    }

    /// Makes the next windows those of the newest stretch.
    pub fn begin_round(&mut self, purpose: RoundPurpose, windows: &WindowState, now: Timestamp) {
        let newest = Stretch::new(self.newest_from, self.end_of_round(purpose, windows, now));
        self.round = Some(Round {
            purpose,
            left: windows.regular.unread.within(newest),
            began: now,
        });
    }

    /// Returns how far a round reaches that begins at `now`.
    fn end_of_round(
        &self,
        purpose: RoundPurpose,
        windows: &WindowState,
        now: Timestamp,
    ) -> Timestamp {
        let mut present = windows.server_time(now, self.length);
        if purpose == RoundPurpose::Last && windows.listing.is_some() && self.source.changes.deletes
        {
            present = after(present, LISTING_MARGIN.min(self.length));
        }
        // Even if our clock is far behind, there is a request, whose response tells the time.
        let latest = present.max(self.newest_from).max(windows.start_of_tail());
        self.scale.next_after(latest)
    }

    /// Fills `upcoming` with the windows that follow one of this `scan`.
    pub fn plan_ahead(&mut self, scan: ScanId, state: &SourceState, now: Timestamp) {
        let windows = state.windows.as_deref().expect("the poll has set it up");
        while self.upcoming.len() + 1 < self.source.paging.parallel
            && let Some((id, stretch)) = self.peek()
        {
            // An early response must not follow a later one for the same time.
            let is_read_twice = id != ScanId::Regular && windows.regular.unread.overlaps(stretch);
            if id != scan || is_read_twice {
                return;
            }
            let planned = self.cut(state, now);
            self.upcoming.extend(planned);
        }
    }

    fn scheduled_after(&self, time: Timestamp) -> Option<Timestamp> {
        match &self.source.schedule {
            Schedule::Every(every) => Some(after(time, *every)),
            Schedule::Cron(cron) => cron.next_after(time),
        }
    }

    /// Sets the time of the round after one that has lasted from `began` until `now`. The history
    /// gets at least half of the time.
    fn schedule_round_after(&mut self, began: Timestamp, now: Timestamp) {
        if self.round_due.is_some() {
            let earliest = after(now, between(began, now));
            self.round_due = self.scheduled_after(began).map(|due| due.max(earliest));
        }
    }

    /// Ends the history at the server's time, if our clock has turned out to be ahead of that.
    fn leave_out_the_future(&mut self, windows: &WindowState, now: Timestamp) {
        let present = self.scale.floor(windows.server_time(now, self.length));
        if self.newest_from <= present {
            return;
        }
        self.newest_from = present;
        let Some((ScanId::Regular, left)) = self.history.back_mut() else {
            return;
        };
        self.upcoming.retain(|bookmark| match &bookmark.window {
            Some(window) if window.scan == ScanId::Regular && window.stretch.end > present => {
                left.add(window.stretch);
                false
            }
            _ => true,
        });
        left.remove(Stretch::from(present));
    }

    /// Returns the first window of the history that is not among the `upcoming` ones.
    fn peek(&self) -> Option<(ScanId, Stretch)> {
        let (id, left) = self.history.iter().find(|(_, left)| !left.is_empty())?;
        Some((
            *id,
            self.scale.first_window(left.as_slice()[0], self.length),
        ))
    }

    /// Takes that window out of the history, and returns its first page.
    fn cut(&mut self, state: &SourceState, now: Timestamp) -> Option<Bookmark> {
        let (id, stretch) = self.peek()?;
        let (_, left) = self.history.iter_mut().find(|(other, _)| *other == id)?;
        left.remove(stretch);
        Some(self.first_page(id, stretch, state, now))
    }

    fn first_page(
        &mut self,
        scan: ScanId,
        stretch: Stretch,
        state: &SourceState,
        now: Timestamp,
    ) -> Bookmark {
        let resends = match scan {
            ScanId::Regular => false,
            ScanId::Resync => state.listings.pending.is_some_and(|resync| resync.resends),
            ScanId::Backfill(request) => request.resends,
        };
        let window = Window {
            scan,
            stretch,
            bounds: self.scale.write_bounds(stretch),
            resends,
            doubts: 0,
            first_try_at: None,
        };
        Bookmark::of_new_pass(Some(window.into()), &mut self.rng, now)
    }
}
