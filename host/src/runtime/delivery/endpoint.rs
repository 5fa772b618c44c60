//! Tells an endpoint that is down from one that only fails on a few events.
//!
//! [`EndpointHealth`] counts the failures and refusals since the last success. Enough of them are an
//! outage, during which it schedules the probes.

use std::time::Duration;

use tokio::time::Instant;

use crate::base::time::Timestamp;
use crate::model::delivery::{Failure, MAX_CONSECUTIVE_REFUSALS, Refusal};
use crate::model::retry::RetryPolicy;

/// This many failures with no success between them are an outage.
const FAILURE_STREAK: u64 = 3;

/// What has happened since the endpoint last accepted a task.
#[derive(Default)]
pub struct EndpointHealth {
    /// This is `None` if the endpoint has accepted nothing since the consumer started.
    last_success: Option<Timestamp>,
    failures: u64,
    /// How many of the `failures` were on events that had not failed before.
    fresh_failures: u64,
    refusals: u64,
    probes: u64,
    next_probe: Option<Instant>,
}

impl EndpointHealth {
    /// Returns the health of an endpoint that has just accepted a task.
    pub fn after_success(now: Timestamp) -> Self {
        Self {
            last_success: Some(now),
            ..Self::default()
        }
    }

    /// Returns whether the endpoint has failed or refused often enough to count as down.
    pub fn is_down(&self) -> bool {
        self.failures >= FAILURE_STREAK || self.refuses_everything()
    }

    /// Returns whether so many tasks were refused in a row that the endpoint is the suspect.
    pub fn refuses_everything(&self) -> bool {
        self.refusals >= MAX_CONSECUTIVE_REFUSALS
    }

    /// Returns whether events that have never failed must wait too. While only old events fail, the
    /// fault may be theirs, so new ones are not kept waiting.
    pub fn holds_back_fresh_events(&self) -> bool {
        self.fresh_failures >= FAILURE_STREAK || self.refuses_everything()
    }

    /// Returns when the next probe is due, or `None` if the endpoint is up.
    pub fn next_probe(&self) -> Option<Instant> {
        if self.is_down() {
            self.next_probe
        } else {
            None
        }
    }

    /// Counts a probe that starts now, and backs off the next one.
    pub fn note_probe(&mut self, retry: &RetryPolicy) {
        self.probes += 1;
        self.postpone_probe(retry.delay_after(self.probes + 1, fastrand::f64()));
    }

    /// Counts a failed call. `failing_since` is when its events first failed, if they have before.
    pub fn note_failure(
        &mut self,
        failure: &Failure,
        failing_since: Option<Timestamp>,
        retry: &RetryPolicy,
    ) {
        // An event that was failing while others got through says nothing about the endpoint.
        if !failure.affects_all_tasks
            && failing_since.is_some()
            && failing_since < self.last_success
        {
            return;
        }
        let was_down = self.is_down();
        let weight = if failure.affects_all_tasks {
            FAILURE_STREAK
        } else {
            1
        };
        self.failures += weight;
        if failing_since.is_none() || failure.affects_all_tasks {
            self.fresh_failures += weight;
        }
        self.schedule_probe(was_down, failure.pause, retry);
    }

    /// Counts a refusal. One that is about the login is an outage by itself.
    pub fn note_refusal(&mut self, refusal: &Refusal, retry: &RetryPolicy) {
        let was_down = self.is_down();
        // An endpoint that refuses is at least there.
        self.failures = 0;
        self.fresh_failures = 0;
        self.refusals += if refusal.is_unauthorized {
            MAX_CONSECUTIVE_REFUSALS
        } else {
            1
        };
        self.schedule_probe(was_down, Duration::ZERO, retry);
    }

    /// Schedules a probe if the endpoint is down, no sooner than the `pause` that it asked for.
    fn schedule_probe(&mut self, was_down: bool, pause: Duration, retry: &RetryPolicy) {
        if self.is_down() {
            let first_delay = if was_down {
                Duration::ZERO
            } else {
                retry.delay_after(1, fastrand::f64())
            };
            self.postpone_probe(pause.max(first_delay));
        }
    }

    /// Makes the next probe wait for at least `delay`. It never moves to an earlier time.
    fn postpone_probe(&mut self, delay: Duration) {
        self.next_probe = self.next_probe.max(Some(Instant::now() + delay));
    }
}
