//! Whether a rejection is a reason to replace a token.
//!
//! Many sources and events share one token, and any of them may be rejected for its own reasons.
//! [`Trust`] keeps them from flooding the token endpoint.

use std::time::{Duration, Instant};

use crate::base::time::Timestamp;

const MAX_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Trust {
    /// When an answer was last good.
    accepted_at: Option<Timestamp>,
    last_doubt: Option<Doubt>,
}

struct Doubt {
    at: Instant,
    /// The least time to the next one. It grows while doubts keep coming.
    pause: Duration,
    /// Whether an answer has been good since.
    has_helped: bool,
}

impl Trust {
    pub fn note_accepted(&mut self, now: Timestamp) {
        self.accepted_at = Some(now);
        self.last_doubt
            .iter_mut()
            .for_each(|doubt| doubt.has_helped = true);
    }

    /// Returns whether to replace the token, for a request that was last rejected at that time.
    pub fn doubt(&mut self, rejected_at: Timestamp) -> bool {
        if self.accepted_at > Some(rejected_at) {
            return false;
        }
        let pause = match self
            .last_doubt
            .as_ref()
            .filter(|last| last.at.elapsed() < MAX_PAUSE)
        {
            Some(last) if !last.has_helped || last.at.elapsed() < last.pause => return false,
            Some(last) => 2 * last.pause + Duration::from_secs(1),
            None => Duration::ZERO,
        };
        self.last_doubt = Some(Doubt {
            at: Instant::now(),
            pause,
            has_helped: false,
        });
        true
    }
}
