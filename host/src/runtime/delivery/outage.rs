//! An [`Outage`] counts the failures in a row of a sink that takes whole batches or objects. It
//! logs each new reason and the recovery, and says how long to wait before the next try.

use std::time::Duration;

use anyhow::Error;
use tokio::time::Instant;
use tracing::{error, info};

use super::Consumer;
use crate::base::schedule::Backoff;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);
/// A failure with another reason is logged too, but not more often than this.
const MIN_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// The failures of one sink since its last success.
#[derive(Default)]
pub struct Outage {
    failures: u64,
    /// The last reason that was logged, and when.
    logged: Option<(String, Instant)>,
}

impl Outage {
    /// Returns whether the last try has failed.
    pub fn is_on(&self) -> bool {
        self.failures > 0
    }

    /// Reports a failure, and returns the delay before the next try.
    pub fn note_failure(&mut self, consumer: &Consumer, error: &Error) -> Duration {
        let state = consumer.consumer_states.of(consumer.id);
        state.set_stuck(true);
        let reason = format!("{error:#}");
        state.count_failed_try();
        state.note_failure(&reason);
        self.failures += 1;
        let is_news = |(logged, at): &(String, Instant)| {
            *logged != reason && at.elapsed() >= MIN_LOG_INTERVAL
        };
        if self.logged.as_ref().is_none_or(is_news) {
            self.logged = Some((reason, Instant::now()));
            error!(
                sink = consumer.id.sink(),
                "{error:#}\nThe events stay stored, and delivery is tried again."
            );
        }
        let delay = Backoff::Exponential.delay(MIN_RETRY_DELAY, self.failures);
        delay.min(MAX_RETRY_DELAY)
    }

    /// Reports that the sink has made progress, which ends any outage.
    pub fn note_progress(&mut self, consumer: &Consumer) {
        if self.is_on() {
            info!(sink = consumer.id.sink(), "delivering again");
        }
        *self = Self::default();
        consumer.consumer_states.of(consumer.id).set_stuck(false);
        consumer.consumer_states.progress.notify_waiters();
    }
}
