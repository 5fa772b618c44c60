//! A [`RetryPolicy`] says how often a failed request is tried again, and after what delays.

use std::time::Duration;

use crate::base::schedule::Backoff;

/// Jitter shortens a delay by up to this share of it.
const MAX_JITTER: f64 = 0.25;

/// The retry settings of a source or a sink.
#[derive(Debug, Clone, Copy)]
pub struct RetryPolicy {
    /// The number of tries after the first.
    pub times: u64,
    /// The delay after the first failure. `backoff` makes it grow, up to `max_delay`.
    pub delay: Duration,
    pub max_delay: Duration,
    pub backoff: Backoff,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            times: 5,
            delay: Duration::from_secs(1),
            max_delay: Duration::from_secs(60),
            backoff: Backoff::Exponential,
        }
    }
}

impl RetryPolicy {
    /// The longest pause that a server or a hook can ask for.
    pub const MAX_PAUSE: Duration = Duration::from_secs(3600);

    /// Returns the delay after this many failed tries. `jitter` is a random number from 0 to 1, and
    /// takes up to a quarter off, so that sources which failed together do not retry together.
    pub fn delay_after(&self, failures: u64, jitter: f64) -> Duration {
        let delay = self.backoff.delay(self.delay, failures).min(self.max_delay);
        delay.mul_f64(1.0 - jitter * MAX_JITTER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_the_cap_and_jitter_only_shortens() {
        let seconds = |nth, jitter| {
            RetryPolicy::default()
                .delay_after(nth, jitter)
                .as_secs_f64()
        };
        assert_eq!(
            [1, 2, 3, 7, u64::MAX].map(|nth| seconds(nth, 0.0)),
            [1.0, 2.0, 4.0, 60.0, 60.0]
        );
        assert_eq!(seconds(3, 1.0), 3.0);
    }
}
