//! Tells an endpoint that is down from a few events that it chokes on.

use std::time::Duration;

use tokio::time::Instant;

use super::Failure;
use crate::fetch::Retry;

/// This many failures with no success between them are an outage.
const STREAK: u64 = 3;

#[derive(Default)]
pub struct Health {
    failures: u64,
    /// Of those, the ones on events that had not failed before.
    fresh_failures: u64,
    probes: u64,
    next_probe: Option<Instant>,
}

impl Health {
    pub fn is_down(&self) -> bool {
        self.failures >= STREAK
    }

    /// While only old events fail, the fault may be theirs, so new ones are not kept waiting.
    pub fn holds_back_fresh_events(&self) -> bool {
        self.fresh_failures >= STREAK
    }

    pub fn next_probe(&self) -> Option<Instant> {
        self.next_probe.filter(|_| self.is_down())
    }

    pub fn note_probe(&mut self, retry: &Retry) {
        self.probes += 1;
        self.put_off(retry.delay_after(self.probes + 1, fastrand::f64()));
    }

    pub fn note_failure(&mut self, failure: &Failure, is_fresh: bool, retry: &Retry) {
        let was_down = self.is_down();
        // No event is to blame for a refused connection, or for the server's asking for a pause.
        let weight = if failure.concerns_all || !failure.pause.is_zero() { STREAK } else { 1 };
        self.failures += weight;
        self.fresh_failures += if is_fresh || weight == STREAK { weight } else { 0 };
        self.put_off(if was_down {
            failure.pause
        } else {
            failure.pause.max(retry.delay_after(1, fastrand::f64()))
        });
    }

    fn put_off(&mut self, delay: Duration) {
        self.next_probe = self.next_probe.max(Some(Instant::now() + delay));
    }
}
