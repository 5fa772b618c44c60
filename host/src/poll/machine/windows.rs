//! The poll of a source with `window` makes one [`Pass`] for each window of its [`WindowQueue`].
//! This file goes from one to the next.

use std::mem;
use std::time::Duration;

use super::report::FailureKind;
use super::{Phase, Poll, Step};
use crate::base::time::{Stretches, Timestamp, between};
use crate::model::commit::Commit;
use crate::model::source::DedupeMode;
use crate::model::state::Bookmark;
use crate::model::time_scale::TimeScale;
use crate::model::window::{ScanId, Window, WindowState};
use crate::poll::advance::MAX_STALLED_POLLS;
use crate::poll::coverage::{Confirmation, End};
use crate::poll::scan::DoneWindow;
use crate::poll::window_queue::WindowQueue;

/// What a poll knows of its windows, beyond the stored state.
pub(super) struct Windows<'a> {
    pub queue: WindowQueue<'a>,
    /// The first page of the window that follows, from the end of one window to the next step.
    next: Option<Bookmark>,
    /// When the window before the current one ended.
    last_ended: Timestamp,
    /// Whether the keys have been made older by the time since the last poll.
    has_aged_keys: bool,
    /// The scan and the end of each window that has failed since the last one was done.
    pub failures_in_a_row: Vec<(ScanId, Timestamp)>,
    /// How many windows this poll leaves unread, and why the first of them has failed.
    pub failures: u64,
    pub first_failure: Option<(FailureKind, String)>,
    /// How long the server has asked to wait before the next window.
    pub pause: Duration,
    /// Whether a window that fails ends the poll.
    pub stops_at_failure: bool,
}

impl Poll<'_> {
    /// Starts the poll of a source with `window`, and returns its first step.
    pub(super) fn start_windows(&mut self, now: Timestamp) -> Step {
        let is_resumed = self.can_resume_window();
        if !is_resumed {
            self.loaded.state.bookmark = None;
            self.pass.bookmark = Bookmark::first_page(String::new(), now);
        }
        self.keep_values();
        let scale = match self.follow_watermark(now) {
            Ok(scale) => scale,
            Err(reason) => return self.fail(FailureKind::Permanent, reason, now),
        };
        // The keys of a resumed window are still in a poll of the index, which a listing would end.
        if !is_resumed {
            self.begin_window_listing(&scale, now);
        }

        self.forget_resent_keys_if_unneeded();

        let source = &*self.rules.source;
        let state = &self.loaded.state;
        let resumed = self.pass.bookmark.window.as_deref();
        let rng = self.rng.fork();
        let mut queue = WindowQueue::new(source, scale, self.window_state(), resumed, rng, now);
        let next = match resumed {
            Some(window) => {
                queue.plan_ahead(window.scan, state, now);
                None
            }
            None => queue.next(state, now),
        };
        self.windows = Some(Box::new(Windows {
            queue,
            next,
            last_ended: now,
            has_aged_keys: false,
            failures_in_a_row: Vec::new(),
            failures: 0,
            first_failure: None,
            pause: Duration::ZERO,
            stops_at_failure: false,
        }));
        self.update_progress(now);
        if is_resumed {
            self.resume_or_restart(now)
        } else {
            self.begin_next_window(now)
        }
    }

    /// Returns whether the poll goes on within the window in which the last one has stopped.
    fn can_resume_window(&mut self) -> bool {
        let state = &mut self.loaded.state;
        let (Some(windows), Some(window)) = (&mut state.windows, &self.pass.bookmark.window) else {
            return false;
        };
        if self.pass.bookmark.key_text_scan.is_some() {
            return true;
        }
        windows.scan_mut(window.scan).is_some()
            && (self.pass.bookmark.has_stored_work() || self.reason_not_to_resume().is_none())
    }

    /// Brings the stored windows in line with the watermark and the config, and returns their scale.
    fn follow_watermark(&mut self, now: Timestamp) -> Result<TimeScale, String> {
        let rules = self.rules;
        let source = &rules.source;
        let state = &mut self.loaded.state;
        if source.changes.deletes {
            rules.raise_watermark_to_start(state, now);
        }
        let initial = source.initial_watermark(state, now);
        let scale = initial.and_then(|initial| TimeScale::of(initial, source.times));
        let scale = scale.ok_or("`initial_watermark` is no time")?;
        let watermark = match &state.watermark {
            None => scale.origin,
            Some(stored) => rules.read_watermark(stored).time().ok_or(
                "`window` needs a time, and the stored watermark is none\n\
                 `poller state set` replaces it.",
            )?,
        };
        let spec = source.watermark.window.expect("it has windows");
        let windows = state.windows.get_or_insert_default();
        windows.follow_watermark(scale.floor(watermark), &scale, spec);
        if state.is_first_poll {
            windows.existing_until.get_or_insert(now);
        }
        Ok(scale)
    }

    /// Starts the pass for the window that has been chosen.
    pub(super) fn begin_next_window(&mut self, now: Timestamp) -> Step {
        let windows = self.windows.as_mut().expect("the source has windows");
        let bookmark = windows.next.take().expect("one has been chosen");
        let pause = mem::take(&mut windows.pause);
        let window = bookmark.window.as_ref().expect("it is a window's");
        if let Some(until) = self.window_state().existing_until {
            let is_backfill = matches!(window.scan, ScanId::Backfill(_));
            self.loaded.state.is_first_poll = window.stretch.start < until && !is_backfill;
        }
        self.restarts = 0;
        self.begin_pass(bookmark);
        self.fetch(pause, now)
    }

    /// Ends a window, or its first reading. `commit` has its last items.
    pub(super) fn end_window(&mut self, mut commit: Commit, end: End, now: Timestamp) -> Step {
        commit.releases_held = true;
        let recheck = self.pass.bookmark.recheck.as_ref();
        let confirmation =
            recheck.map_or(Confirmation::NotNeeded, |recheck| recheck.confirmation());
        if confirmation.needs_another_reading() {
            // The window may still fail in a later reading.
            self.mark_resent_keys();
        }
        self.finish_window_keys(&confirmation, now);
        if confirmation == Confirmation::Due {
            return self.begin_second_reading(commit);
        }
        self.keep_row_fields();

        let mut window = self.pass.bookmark.window.clone().expect("it is a window's");
        let read_at = self.pass.bookmark.first_start_time();
        let mut done_as_of = self.window_state().by_earlier_clock(read_at);
        if confirmation == Confirmation::Doubtful {
            // A row that has appeared since the first try has had fewer readings than the others.
            done_as_of = done_as_of.min(*window.first_try_at.get_or_insert(done_as_of));
            window.doubts += 1;
            if window.doubts < MAX_STALLED_POLLS {
                window.resends = false;
                let again = Bookmark::of_new_pass(Some(window), &mut self.rng, now);
                return self.go_on_with(again, commit);
            }
        }
        self.note_window_in_listing(&window, end, &confirmation);
        self.record_done(&window, done_as_of, now);

        let windows = self.windows.as_mut().expect("the source has windows");
        if let Some(next) = windows.queue.next(&self.loaded.state, now) {
            return self.go_on_with(next, commit);
        }
        self.loaded.state.bookmark = None;
        if windows.failures > 0 {
            self.report_window_failures();
            return self.finish_in_failure(commit, now);
        }
        let has_deletions = self.end_window_listing(read_at < window.stretch.end, now);
        self.end_poll(commit, has_deletions, None, now)
    }

    /// Ends the pass in the dedupe index.
    fn finish_window_keys(&mut self, confirmation: &Confirmation, now: Timestamp) {
        let mut elapsed = Duration::ZERO;
        let windows = self.windows.as_mut().expect("the source has windows");
        if !windows.has_aged_keys && !self.rules.tracks_listings() {
            windows.has_aged_keys = true;
            elapsed = self.time_since_last_success(now);
        }
        let index = &mut self.loaded.dedupe_index;
        if *confirmation != Confirmation::Due {
            index.clear_row_pages();
        }
        index.finish_poll(elapsed, self.rules.source.dedupe.remember);
    }

    /// Takes a window off its scan, and moves the watermark as far as all windows are done.
    fn record_done(&mut self, window: &Window, read_at: Timestamp, now: Timestamp) {
        let windows = self.windows.as_mut().expect("the source has windows");
        let state = &mut self.loaded.state;
        let stored = state.windows.as_mut().expect("the poll has set it up");
        let done = DoneWindow {
            window,
            read_at,
            spent: between(windows.last_ended, now),
        };
        windows.last_ended = now;
        if let Some(watermark) = stored.record_done(&done, &windows.queue.scale) {
            state.watermark = Some(windows.queue.scale.write(watermark));
        }
        // The API works, so those failures were the windows' own.
        for (id, end) in windows.failures_in_a_row.drain(..) {
            if let Some(scan) = stored.scan_mut(id) {
                scan.tried_until = scan.tried_until.max(Some(end));
            }
        }
        // What the newest stretch has from now on has not existed at the start.
        if windows
            .queue
            .round
            .as_ref()
            .is_some_and(|round| round.left.is_empty())
            && let Some(until) = &mut stored.existing_until
        {
            *until = windows.queue.newest_from.min(*until);
        }
        // Fresh items flow, so the source is not stale, however long its history takes.
        if windows.queue.round.is_some() && windows.failures == 0 {
            state.last_success = Some(now);
        }
        if self.rules.dedupe == DedupeMode::Off {
            let mut unread = Stretches::default();
            for (_, scan) in stored.scans() {
                for stretch in scan.unread.as_slice() {
                    unread.add(*stretch);
                }
            }
            self.loaded.dedupe_index.forget_outside(unread);
        }
        self.update_progress(now);
    }

    fn update_progress(&mut self, now: Timestamp) {
        let spec = self.rules.source.watermark.window.expect("it has windows");
        let stored = self.window_state_mut();
        stored.update_is_behind(spec.length, now);
        self.report.progress = stored.progress(now).into_iter().next();
    }

    /// Stores `commit`, and makes the poll go on with the pass of `next`.
    pub(super) fn go_on_with(&mut self, next: Bookmark, commit: Commit) -> Step {
        self.windows.as_mut().expect("the source has windows").next = Some(next);
        self.loaded.state.bookmark = None;
        self.pass.bookmark.sliced_page = None;
        let step = self.commit(commit);
        self.phase = Phase::BetweenWindows;
        step
    }

    /// Makes the poll read the newest stretch on schedule, for as long as it has history to read.
    pub fn keep_schedule(&mut self, now: Timestamp) {
        if let Some(windows) = &mut self.windows {
            windows.queue.keep_schedule(now);
        }
    }

    /// Returns the window that the current pass asks for, if the source has `window`.
    pub fn window(&self) -> Option<&Window> {
        self.pass.bookmark.window.as_deref()
    }

    pub(super) fn window_state_mut(&mut self) -> &mut WindowState {
        let windows = self.loaded.state.windows.as_mut();
        windows.expect("the poll has set it up")
    }

    pub(super) fn window_state(&self) -> &WindowState {
        self.loaded
            .state
            .windows
            .as_ref()
            .expect("the poll has set it up")
    }
}
