//! When a source's next poll is due, and when its wait has gone on too long.

use std::time::Duration;

use super::rules::PollRules;
use crate::base::schedule::{Backoff, Schedule};
use crate::base::text;
use crate::base::time::{Timestamp, after, between};
use crate::model::state::{SourceState, WaitStatus};

impl PollRules {
    pub fn is_finished(&self, state: &SourceState) -> bool {
        (self.waiting.is_some() && state.status != WaitStatus::Active)
            || state.status == WaitStatus::Waiting
    }

    /// The first poll after start-up. Unfinished work goes on at once, and so does a source that
    /// was failing, unless the server asked for a pause: the restart may well be the fix.
    pub fn first_due(&self, state: &SourceState, now: Timestamp) -> Option<Timestamp> {
        let is_failing = state.failures > 0 && matches!(self.source.schedule, Schedule::Every(_));
        if !self.is_finished(state)
            && (state.bookmark.is_some() || state.submission.is_some() || is_failing)
        {
            return Some(now.max(state.end_of_pause(now).unwrap_or(now)));
        }
        self.next_due(state, now)
    }

    /// `None` if there is no poll to come. A time in the past means now.
    pub fn next_due(&self, state: &SourceState, now: Timestamp) -> Option<Timestamp> {
        if self.is_finished(state) {
            return None;
        }
        let wait = self.waiting.as_ref().zip(state.wait.as_ref());
        // A clock that was set back must not put the next poll off.
        let last = state.scheduled_from.map(|last| last.min(now));
        let scheduled = match (&self.source.schedule, last) {
            (Schedule::Cron(cron), _) => cron.next_after(last.unwrap_or(now))?,
            (Schedule::Every(_), None) => now,
            (Schedule::Every(every), Some(last)) => match wait {
                Some((rules, wait)) => after(
                    last,
                    self.cap_interval(rules.backoff.delay(*every, wait.polls)),
                ),
                None => after(last, *every),
            },
        };
        let asked =
            wait.and_then(|(_, wait)| by_todays_clock(wait.next_poll, state.last_success, now));
        let due = asked
            .unwrap_or(scheduled)
            .max(state.end_of_pause(now).unwrap_or(Timestamp::MIN_UTC));
        // One last look when the deadline comes.
        Some(due.min(self.deadline(state).unwrap_or(Timestamp::MAX_UTC)))
    }

    /// A longer gap after `last` means that poller was not running. A day allows for `--once`.
    pub(super) fn longest_gap(&self, last: Timestamp) -> Duration {
        let scheduled = match &self.source.schedule {
            Schedule::Every(every) => *every,
            Schedule::Cron(cron) => between(last, cron.next_after(last).unwrap_or(last)),
        };
        scheduled.max(Duration::from_secs(24 * 3600))
    }

    pub(super) fn cap_interval(&self, interval: Duration) -> Duration {
        interval.min(
            self.waiting
                .as_ref()
                .and_then(|rules| rules.max_interval)
                .unwrap_or(Duration::MAX),
        )
    }

    /// Keeps a source that polls back to back from hammering a server that fails.
    pub(super) fn pause_after_failures(&self, failures: u64) -> Duration {
        match self.source.schedule {
            Schedule::Every(Duration::ZERO) => Backoff::Exponential
                .delay(Duration::from_secs(1), failures)
                .min(Duration::from_secs(60)),
            _ => Duration::ZERO,
        }
    }

    pub(super) fn deadline(&self, state: &SourceState) -> Option<Timestamp> {
        let wait = state.wait.as_ref().filter(|_| !state.has_final_answer())?;
        Some(after(wait.began, self.waiting.as_ref()?.deadline?))
    }

    /// Why a wait that is still pending ends here, if it does.
    pub(super) fn reason_to_give_up(&self, state: &SourceState, now: Timestamp) -> Option<String> {
        let (rules, wait) = self
            .waiting
            .as_ref()
            .zip(state.wait.as_ref())
            .filter(|_| !state.has_final_answer())?;
        if rules.max_polls.is_some_and(|most| wait.polls >= most) {
            return Some(format!(
                "`until` is still not true after `max_polls` ({})",
                wait.polls
            ));
        }
        let deadline = rules
            .deadline
            .filter(|deadline| now >= after(wait.began, *deadline))?;
        Some(format!(
            "`until` is still not true at the `deadline` ({})",
            text::duration(deadline)
        ))
    }
}

/// The end of a delay that `began` then. A clock that has since been set back must not lengthen it.
fn by_todays_clock(
    end: Option<Timestamp>,
    began: Option<Timestamp>,
    now: Timestamp,
) -> Option<Timestamp> {
    end.map(|end| end.min(after(now, between(began.unwrap_or(now), end))))
}

impl SourceState {
    /// Returns when the pause after the last failure ends, even if the clock has been set back since.
    pub fn end_of_pause(&self, now: Timestamp) -> Option<Timestamp> {
        by_todays_clock(self.not_before, self.last_failure, now)
    }
    fn has_final_answer(&self) -> bool {
        self.bookmark
            .as_ref()
            .is_some_and(|bookmark| bookmark.wait_is_over)
    }
}
