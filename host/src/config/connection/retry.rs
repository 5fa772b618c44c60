//! Reads a connection's `retry` table into [`RetryKeys`], which become a [`RetryPolicy`].

use std::time::Duration;

use anyhow::Result;

use crate::base::schedule::Backoff;
use crate::config::shape::{ConfigKey, Shape};
use crate::config::value::ConfigValue;
use crate::model::retry::RetryPolicy;

/// The keys of `retry`.
pub const RETRY: Shape = Shape::Table(&[&[
    ConfigKey(
        "times",
        Shape::Count,
        "How often a failed request is repeated (5).",
    ),
    ConfigKey(
        "delay",
        Shape::Duration,
        "The delay before the first retry (1s).",
    ),
    ConfigKey("max_delay", Shape::Duration, "The longest delay (60s)."),
    ConfigKey("backoff", BACKOFF, "How the delay grows (exponential)."),
]]);

/// The values of a `backoff` key, which a wait has too.
pub const BACKOFF: Shape = Shape::Choice(&["fixed", "linear", "exponential"]);

/// The keys that a `retry` table sets. No default is applied yet.
#[derive(Clone, Default)]
pub struct RetryKeys {
    times: Option<u64>,
    delay: Option<Duration>,
    max_delay: Option<Duration>,
    backoff: Option<Backoff>,
}

impl RetryKeys {
    /// Reads a `retry` table.
    pub fn read(value: &ConfigValue) -> Result<Self> {
        let mut table = value.table()?;
        let keys = Self {
            times: table.read("times", ConfigValue::count)?,
            delay: table.read("delay", ConfigValue::duration)?,
            max_delay: table.read("max_delay", ConfigValue::duration)?,
            backoff: table.read("backoff", read_backoff)?,
        };
        table.finish()?;
        Ok(keys)
    }

    /// Fills in from `shared` what these keys leave out.
    pub fn merge_over(self, shared: Self) -> Self {
        Self {
            times: self.times.or(shared.times),
            delay: self.delay.or(shared.delay),
            max_delay: self.max_delay.or(shared.max_delay),
            backoff: self.backoff.or(shared.backoff),
        }
    }

    /// Applies the defaults. The default `max_delay` is never shorter than `delay`.
    pub fn to_policy(&self) -> RetryPolicy {
        let defaults = RetryPolicy::default();
        let delay = self.delay.unwrap_or(defaults.delay);
        RetryPolicy {
            times: self.times.unwrap_or(defaults.times),
            delay,
            max_delay: self.max_delay.unwrap_or(defaults.max_delay.max(delay)),
            backoff: self.backoff.unwrap_or(defaults.backoff),
        }
    }
}

/// Reads a key whose shape is [`BACKOFF`].
pub fn read_backoff(value: &ConfigValue) -> Result<Backoff> {
    value.one_of(&[
        ("fixed", Backoff::Fixed),
        ("linear", Backoff::Linear),
        ("exponential", Backoff::Exponential),
    ])
}
