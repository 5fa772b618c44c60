//! Decides whether a rejected request is a reason to replace a token that has not expired.
//!
//! Many sources and events share one token, and any of them may be rejected for its own reasons.
//! A [`RenewalThrottle`] keeps them from flooding the token endpoint.

use std::time::{Duration, Instant};

use crate::base::time::Timestamp;

/// A forced renewal is forgotten after this long, so no pause between two of them is longer.
const MAX_PAUSE: Duration = Duration::from_secs(3600);
/// Each pause is twice the last one plus this.
const PAUSE_INCREMENT: Duration = Duration::from_secs(1);

/// Limits how often rejections may force the renewal of one login's token.
#[derive(Default)]
pub struct RenewalThrottle {
    /// The time at which a request was last accepted.
    accepted_at: Option<Timestamp>,
    last_renewal: Option<ForcedRenewal>,
}

/// A renewal that the throttle has allowed.
struct ForcedRenewal {
    at: Instant,
    /// The least time until the next one. It grows while such renewals keep coming.
    pause: Duration,
    /// Whether a request has been accepted since.
    has_helped: bool,
}

impl RenewalThrottle {
    /// Notes that a request was accepted, which shows that the token is good.
    pub fn note_accepted(&mut self, now: Timestamp) {
        self.accepted_at = Some(now);
        if let Some(renewal) = &mut self.last_renewal {
            renewal.has_helped = true;
        }
    }

    /// Returns whether to replace the token for a request that was last rejected at `rejected_at`.
    /// If so, that renewal is counted.
    pub fn admit(&mut self, rejected_at: Timestamp) -> bool {
        if self.accepted_at > Some(rejected_at) {
            return false;
        }
        let recent_renewal = self
            .last_renewal
            .as_ref()
            .filter(|last| last.at.elapsed() < MAX_PAUSE);
        let pause = match recent_renewal {
            Some(last) if !last.has_helped || last.at.elapsed() < last.pause => return false,
            Some(last) => 2 * last.pause + PAUSE_INCREMENT,
            None => Duration::ZERO,
        };
        self.last_renewal = Some(ForcedRenewal {
            at: Instant::now(),
            pause,
            has_helped: false,
        });
        true
    }
}
