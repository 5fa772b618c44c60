//! When things happen. A [`Schedule`] says when a source is polled, at an interval or by a
//! [`Cron`] expression. A [`Backoff`] says how a delay grows from one attempt to the next.

mod cron;
mod days;
mod field;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::cron::Cron;

/// When a source is polled.
#[derive(Debug, Clone)]
pub enum Schedule {
    /// Polls start this far apart.
    Every(Duration),
    /// Polls start at the times that the expression names.
    Cron(Box<Cron>),
}

/// How a delay grows between the attempts of a request, or between the polls of a wait.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Backoff {
    Fixed,
    Linear,
    Exponential,
}

impl Backoff {
    /// Returns the delay after the given attempt. Attempts are counted from 1.
    pub fn delay(self, base: Duration, attempt: u64) -> Duration {
        let attempt = u32::try_from(attempt).unwrap_or(u32::MAX);
        let factor = match self {
            Self::Fixed => 1,
            Self::Linear => attempt,
            Self::Exponential => 2_u32.saturating_pow(attempt.saturating_sub(1)),
        };
        base.saturating_mul(factor)
    }
}
