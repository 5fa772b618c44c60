//! A window that fails is left unread, and the poll goes on with the others. It ends in a failure
//! once it has tried them all.

use std::time::Duration;

use tracing::warn;

use super::report::FailureKind;
use super::windows::Windows;
use super::{Poll, Step};
use crate::base::text::count;
use crate::base::time::{Timestamp, between};
use crate::model::commit::Commit;
use crate::poll::window_queue::RoundPurpose;

/// After this many windows have failed in a row, the poll goes on only if the newest one works.
const MAX_FAILURES_IN_A_ROW: usize = 10;

impl Poll<'_> {
    /// Leaves the current window unread, and returns the step that goes on with another. It returns
    /// `None` if the poll has to end.
    pub(super) fn skip_window(
        &mut self,
        kind: FailureKind,
        message: &str,
        now: Timestamp,
    ) -> Option<Step> {
        let has_failed_before = self.has_window_failed_before();
        if !self.rules.holds_events() {
            self.mark_resent_keys();
        }
        let windows = self.windows.as_mut()?;
        let window = self.pass.bookmark.window.as_ref()?;
        let state = &self.loaded.state;
        let purpose = windows.queue.round.as_ref().map(|round| round.purpose);
        windows.pause = state
            .not_before
            .map_or(Duration::ZERO, |end| between(now, end));
        let must_pause = windows.pause > self.retry_policy.max_delay;
        if windows.stops_at_failure || must_pause || purpose == Some(RoundPurpose::Probe) {
            return None;
        }
        if purpose.is_none() {
            windows
                .failures_in_a_row
                .push((window.scan, window.stretch.end));
            if windows.failures_in_a_row.len() >= MAX_FAILURES_IN_A_ROW {
                windows
                    .queue
                    .begin_round(RoundPurpose::Probe, state.windows.as_ref()?, now);
            }
        }
        let next = windows.queue.next(state, now)?;
        self.loaded.state.not_before = None;
        // A later round reads the newest stretch again.
        if purpose != Some(RoundPurpose::Scheduled) {
            windows.note_failure(kind, message);
        }
        if !has_failed_before {
            let cause = message.lines().next().unwrap_or_default();
            warn!(
                source = self.rules.source.name,
                "{cause}; going on with the other windows"
            );
        }
        Some(self.go_on_with(next, Commit::default()))
    }

    /// Ends the poll's report in a failure, which may not be its first.
    pub(super) fn report_failure(&mut self, kind: FailureKind, message: String) {
        if let Some(windows) = &mut self.windows {
            windows.note_failure(kind, &message);
            return self.report_window_failures();
        }
        self.report.cause = kind;
        self.report.failure = Some(message);
    }

    /// Puts the first window that has failed into the report, with the number of the others.
    pub(super) fn report_window_failures(&mut self) {
        let windows = self.windows.as_mut().expect("the source has windows");
        let (kind, mut message) = windows.first_failure.take().expect("one has failed");
        if windows.failures > 1 {
            message += &format!(
                "\nIt is the first of {} that failed.",
                count(windows.failures, "window")
            );
        }
        self.report.cause = kind;
        self.report.failure = Some(message);
    }

    /// Returns whether a failure of the current request is not worth a retry, which would hold the
    /// other windows up. The next poll tries it again anyway.
    pub(super) fn has_single_try(&self) -> bool {
        let Some(windows) = &self.windows else {
            return false;
        };
        let is_suspect = !windows.failures_in_a_row.is_empty() || self.has_window_failed_before();
        is_suspect
            && windows.queue.round.is_none()
            && self.pass.pages_in_one_go == 0
            && !self.pass.bookmark.is_second_reading()
    }

    /// Returns whether an earlier poll has left the current window unread, and read others.
    fn has_window_failed_before(&self) -> bool {
        let (Some(stored), Some(window)) = (&self.loaded.state.windows, &self.pass.bookmark.window)
        else {
            return false;
        };
        let mut scans = stored.scans();
        scans.any(|(id, scan)| id == window.scan && Some(window.stretch.end) <= scan.tried_until)
    }
}

impl Windows<'_> {
    /// Counts a window that the poll leaves unread. If any may pass later, a chain's run is retried.
    fn note_failure(&mut self, kind: FailureKind, message: &str) {
        self.failures += 1;
        let (first_kind, _) = self
            .first_failure
            .get_or_insert_with(|| (kind, message.into()));
        if kind == FailureKind::Transient {
            *first_kind = kind;
        }
    }
}
