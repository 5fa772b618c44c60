//! When a source is polled.

mod cron;
mod days;

use std::time::Duration;

pub use self::cron::Cron;

#[derive(Debug, Clone)]
pub enum Schedule {
    /// The time between the starts of polls.
    Every(Duration),
    Cron(Box<Cron>),
}

/// How a delay grows: between the tries of a request, or the polls of a wait.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Backoff {
    Fixed,
    Linear,
    Exponential,
}

impl Backoff {
    /// The delay after the `nth` try, counted from 1.
    pub fn delay(self, base: Duration, nth: u64) -> Duration {
        let nth = u32::try_from(nth).unwrap_or(u32::MAX);
        base.saturating_mul(match self {
            Self::Fixed => 1,
            Self::Linear => nth,
            Self::Exponential => 2_u32.saturating_pow(nth.saturating_sub(1)),
        })
    }
}
