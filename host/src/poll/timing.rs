//! Works out from the [`PollRules`] and the [`SourceState`] when a source's next poll is due, and
//! when its wait has gone on too long.

use std::time::Duration;

use super::rules::PollRules;
use crate::base::schedule::{Backoff, Schedule};
use crate::base::text;
use crate::base::time::{Timestamp, after, between};
use crate::model::source::WaitSpec;
use crate::model::state::{SourceState, Wait, WaitStatus};

/// A gap of this length between polls is normal on any schedule, which allows for a daily `--once`.
const MIN_TOLERATED_GAP: Duration = Duration::from_secs(24 * 3600);
/// The pause after the first failure of a source that polls back to back.
const MIN_FAILURE_PAUSE: Duration = Duration::from_secs(1);
/// The longest pause between the failing polls of a source that polls back to back.
const MAX_FAILURE_PAUSE: Duration = Duration::from_secs(60);

impl PollRules {
    /// Returns whether the source's wait has ended, so that it is not polled again.
    pub fn is_finished(&self, state: &SourceState) -> bool {
        (self.waiting.is_some() && state.status != WaitStatus::Active)
            || state.status == WaitStatus::Waiting
    }

    /// Returns when the first poll after start-up is due. Unfinished work goes on at once, and so
    /// does a source that was failing, unless the server asked for a pause: the restart may well be
    /// the fix.
    pub fn first_due(&self, state: &SourceState, now: Timestamp) -> Option<Timestamp> {
        let has_unfinished_work = state.bookmark.is_some()
            || state.submission.is_some()
            || state.has_slices
            || !self.source.progress(state, now).is_empty();
        let is_failing = state.failures > 0 && matches!(self.source.schedule, Schedule::Every(_));
        if !self.is_finished(state) && (has_unfinished_work || is_failing) {
            let end_of_pause = state.end_of_pause(now).unwrap_or(now);
            return Some(now.max(end_of_pause));
        }
        self.next_due(state, now)
    }

    /// Returns when the next poll is due, or `None` if there is none to come. A time in the past
    /// means now.
    pub fn next_due(&self, state: &SourceState, now: Timestamp) -> Option<Timestamp> {
        if self.is_finished(state) {
            return None;
        }
        let mut due = self.next_scheduled(state, now)?;
        // A delay that the `until` hook has asked for replaces the schedule.
        if let Some((_, wait)) = self.wait(state)
            && let Some(next_poll) = wait.next_poll
        {
            due = end_of_delay(state.last_success, next_poll, now);
        }
        if state.listings.requested.is_some() {
            due = due.min(now);
        }
        if let Some(end_of_pause) = state.end_of_pause(now) {
            due = due.max(end_of_pause);
        }
        // A wait polls once more at its deadline.
        if let Some(deadline) = self.deadline(state) {
            due = due.min(deadline);
        }
        Some(due)
    }

    /// Returns the time of the next poll by the schedule and a wait's backoff alone.
    fn next_scheduled(&self, state: &SourceState, now: Timestamp) -> Option<Timestamp> {
        // A clock that was set back must not put the next poll off.
        let last = state.scheduled_from.map(|last| last.min(now));
        match (&self.source.schedule, last) {
            (Schedule::Cron(cron), _) => cron.next_after(last.unwrap_or(now)),
            (Schedule::Every(_), None) => Some(now),
            (Schedule::Every(every), Some(last)) => {
                let interval = match self.wait(state) {
                    Some((spec, wait)) => self.cap_interval(spec.backoff.delay(*every, wait.polls)),
                    None => *every,
                };
                Some(after(last, interval))
            }
        }
    }

    /// Returns the longest normal gap after a poll at `last`. A longer one means that poller was
    /// not running.
    pub(super) fn max_gap_after(&self, last: Timestamp) -> Duration {
        let scheduled = match &self.source.schedule {
            Schedule::Every(every) => *every,
            Schedule::Cron(cron) => between(last, cron.next_after(last).unwrap_or(last)),
        };
        scheduled.max(MIN_TOLERATED_GAP)
    }

    /// Returns `interval`, or the wait's `max_interval` if that is shorter.
    pub(super) fn cap_interval(&self, interval: Duration) -> Duration {
        match self.waiting.as_ref().and_then(|spec| spec.max_interval) {
            Some(max_interval) => interval.min(max_interval),
            None => interval,
        }
    }

    /// Returns the pause after this many failed polls in a row. It keeps a source that polls back
    /// to back from hammering a server that fails, and is zero for any other.
    pub(super) fn pause_after_failures(&self, failures: u64) -> Duration {
        match self.source.schedule {
            Schedule::Every(Duration::ZERO) => Backoff::Exponential
                .delay(MIN_FAILURE_PAUSE, failures)
                .min(MAX_FAILURE_PAUSE),
            _ => Duration::ZERO,
        }
    }

    /// Returns when a wait that is still pending reaches its `deadline`, if it has one.
    pub(super) fn deadline(&self, state: &SourceState) -> Option<Timestamp> {
        let (spec, wait) = self.pending_wait(state)?;
        Some(after(wait.began, spec.deadline?))
    }

    /// Returns a message if a wait that is still pending has reached `max_polls` or `deadline`.
    pub(super) fn reason_to_give_up(&self, state: &SourceState, now: Timestamp) -> Option<String> {
        let (spec, wait) = self.pending_wait(state)?;
        if spec.max_polls.is_some_and(|max| wait.polls >= max) {
            return Some(format!(
                "`until` is still not true after `max_polls` ({})",
                wait.polls
            ));
        }
        let deadline = spec.deadline?;
        if now < after(wait.began, deadline) {
            return None;
        }
        Some(format!(
            "`until` is still not true at the `deadline` ({})",
            text::duration(deadline)
        ))
    }

    /// Returns the settings and the progress of the source's wait, if one has begun.
    fn wait<'a>(&'a self, state: &'a SourceState) -> Option<(&'a WaitSpec, &'a Wait)> {
        self.waiting.as_deref().zip(state.wait.as_ref())
    }

    /// Returns the wait, unless `until` was true and only the final answer's pages are left.
    fn pending_wait<'a>(&'a self, state: &'a SourceState) -> Option<(&'a WaitSpec, &'a Wait)> {
        match &state.bookmark {
            Some(bookmark) if bookmark.wait_is_over => None,
            _ => self.wait(state),
        }
    }
}

impl SourceState {
    /// Returns when the pause after the last failure ends, even if the clock has been set back
    /// since.
    pub fn end_of_pause(&self, now: Timestamp) -> Option<Timestamp> {
        Some(end_of_delay(self.last_failure, self.not_before?, now))
    }
}

/// Returns the end of a delay that was set from `start` to `end`. A clock that has since been set
/// back must not lengthen it, so it ends no later than its whole length from `now`.
fn end_of_delay(start: Option<Timestamp>, end: Timestamp, now: Timestamp) -> Timestamp {
    let length = between(start.unwrap_or(now), end);
    end.min(after(now, length))
}
