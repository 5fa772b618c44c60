//! Tells the time of day. Durations are measured with tokio's clock instead.
//!
//! All code below the commands calls [`now`], so that the simulation can put a clock of its own in
//! place.

use std::cell::Cell;

use chrono::Utc;

use super::Timestamp;

thread_local! {
    /// The function that tells this thread the time.
    pub static CLOCK: Cell<fn() -> Timestamp> = const { Cell::new(Utc::now) };
}

/// Returns the time of day.
pub fn now() -> Timestamp {
    CLOCK.get()()
}
