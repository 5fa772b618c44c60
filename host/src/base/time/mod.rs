//! Points in time. [`Timestamp`] is the type, [`clock`] tells the present one, and
//! [`TimeSettings`] reads times as APIs write them. A [`Stretch`] lies between two of them.

pub mod clock;
mod local;
mod settings;
mod stretch;

use std::time::Duration;

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};

pub use settings::TimeSettings;
pub use stretch::{Stretch, Stretches};

/// A point in time, in UTC.
pub type Timestamp = DateTime<Utc>;

/// Returns `time + delay`, or the latest time there is if that overflows.
pub fn after(time: Timestamp, delay: Duration) -> Timestamp {
    let Ok(delay) = TimeDelta::from_std(delay) else {
        return Timestamp::MAX_UTC;
    };
    time.checked_add_signed(delay).unwrap_or(Timestamp::MAX_UTC)
}

/// Returns `time - delay`, or the earliest time there is if that overflows.
pub fn before(time: Timestamp, delay: Duration) -> Timestamp {
    let delay = TimeDelta::from_std(delay).unwrap_or(TimeDelta::MAX);
    time.checked_sub_signed(delay).unwrap_or(Timestamp::MIN_UTC)
}

/// Returns the time from `earlier` to `later`, or zero if they are the other way round.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    (later - earlier).to_std().unwrap_or_default()
}

/// Formats a time for a message, such as `2026-03-01T08:10:00Z`.
pub fn format_whole_seconds(time: Timestamp) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// Formats a time as hooks, templates and events see it, such as `2026-03-01T08:10:00.000Z`.
pub fn format_time(time: Timestamp) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}
