//! Points in time. [`Timestamp`] is the type, [`clock`] tells the present one, and
//! [`TimeSettings`] reads times as APIs write them.

pub mod clock;
mod settings;

use std::time::Duration;

use chrono::TimeDelta;

pub use settings::TimeSettings;

pub type Timestamp = chrono::DateTime<chrono::Utc>;

/// `time + delay`, or the end of time.
pub fn after(time: Timestamp, delay: Duration) -> Timestamp {
    let later = TimeDelta::from_std(delay)
        .ok()
        .and_then(|delay| time.checked_add_signed(delay));
    later.unwrap_or(Timestamp::MAX_UTC)
}

/// The time from `earlier` to `later`, or none if they are the other way round.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    (later - earlier).to_std().unwrap_or_default()
}

/// A time as hooks, templates and events see it.
pub fn format_time(time: Timestamp) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}
