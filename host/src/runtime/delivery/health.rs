//! Tells an endpoint that is down from a few events that it chokes on.

use std::time::Duration;

use tokio::time::Instant;

use crate::base::time::Timestamp;
use crate::model::delivery::{Failure, REFUSAL_STREAK, Refusal};
use crate::model::retry::RetryPolicy;

/// This many failures with no success between them are an outage.
const FAILURE_STREAK: u64 = 3;

/// What has happened since the endpoint last took something.
#[derive(Default)]
pub struct Health {
    /// `None` if it has taken nothing since this reader started.
    last_success: Option<Timestamp>,
    failures: u64,
    /// Of those, the ones on events that had not failed before.
    fresh_failures: u64,
    refusals: u64,
    probes: u64,
    next_probe: Option<Instant>,
}

impl Health {
    pub fn after_success(now: Timestamp) -> Self {
        Self {
            last_success: Some(now),
            ..Self::default()
        }
    }

    pub fn is_down(&self) -> bool {
        self.failures >= FAILURE_STREAK || self.refuses_everything()
    }

    pub fn refuses_everything(&self) -> bool {
        self.refusals >= REFUSAL_STREAK
    }

    /// While only old events fail, the fault may be theirs, so new ones are not kept waiting.
    pub fn holds_back_fresh_events(&self) -> bool {
        self.fresh_failures >= FAILURE_STREAK || self.refuses_everything()
    }

    pub fn next_probe(&self) -> Option<Instant> {
        self.next_probe.filter(|_| self.is_down())
    }

    pub fn note_probe(&mut self, retry: &RetryPolicy) {
        self.probes += 1;
        self.put_off(retry.delay_after(self.probes + 1, fastrand::f64()));
    }

    /// `failing_since` is the event's own first failure, if this is not it.
    pub fn note_failure(
        &mut self,
        failure: &Failure,
        failing_since: Option<Timestamp>,
        retry: &RetryPolicy,
    ) {
        // An event that was failing while others got through says nothing about the endpoint.
        if !failure.concerns_all && failing_since.is_some() && failing_since < self.last_success {
            return;
        }
        let was_down = self.is_down();
        let weight = if failure.concerns_all {
            FAILURE_STREAK
        } else {
            1
        };
        self.failures += weight;
        if failing_since.is_none() || failure.concerns_all {
            self.fresh_failures += weight;
        }
        self.plan_probe(was_down, failure.pause, retry);
    }

    pub fn note_refusal(&mut self, refusal: &Refusal, retry: &RetryPolicy) {
        let was_down = self.is_down();
        // An endpoint that refuses is at least there.
        self.failures = 0;
        self.fresh_failures = 0;
        self.refusals += if refusal.is_unauthorized {
            REFUSAL_STREAK
        } else {
            1
        };
        self.plan_probe(was_down, Duration::ZERO, retry);
    }

    fn plan_probe(&mut self, was_down: bool, pause: Duration, retry: &RetryPolicy) {
        if self.is_down() {
            let first_delay = if was_down {
                Duration::ZERO
            } else {
                retry.delay_after(1, fastrand::f64())
            };
            self.put_off(pause.max(first_delay));
        }
    }

    fn put_off(&mut self, delay: Duration) {
        self.next_probe = self.next_probe.max(Some(Instant::now() + delay));
    }
}
