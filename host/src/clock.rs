//! The time of day, for all that the simulation drives. Durations are measured with tokio's clock.

use crate::Timestamp;

pub fn now() -> Timestamp {
    #[cfg(test)]
    if let Some(now) = crate::simulation::our_time() {
        return now;
    }
    chrono::Utc::now()
}
