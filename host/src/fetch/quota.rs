//! What a response's headers say about the API's rate limit.

use std::time::Duration;

use super::Response;
use crate::Timestamp;
use crate::schedule::{after, between};
use crate::times::Times;

const PREFIXES: [&str; 3] = ["x-ratelimit", "x-rate-limit", "ratelimit"];

impl Response {
    /// If a quota is spent, returns the time until it is renewed. That is zero if no header tells it.
    pub(super) fn spent_quota(&self, server_now: Timestamp) -> Option<Duration> {
        let field =
            |name| PREFIXES.iter().find_map(|prefix| self.header(&format!("{prefix}-{name}")));
        let reset = field("reset-after").or_else(|| field("reset"));
        let remaining = field("remaining");
        let combined = self.header("ratelimit").unwrap_or_default();
        let quotas = quotas_in(&combined).chain([(remaining.as_deref(), reset.as_deref())]);
        quotas
            .filter(|(remaining, _)| remaining.is_some_and(|count| count.trim().parse() == Ok(0.0)))
            .map(|(_, reset)| {
                reset.and_then(|reset| until(reset.trim(), server_now)).unwrap_or_default()
            })
            .max()
    }
}

/// Returns what remains of each quota in the IETF's `RateLimit` header, and its reset. The drafts
/// write `limit=9, remaining=0, reset=5`, or a list like `"hour";r=0;t=5, "day";r=80;t=900`.
fn quotas_in(header: &str) -> impl Iterator<Item = (Option<&str>, Option<&str>)> {
    let listed = header.split(',').map(|quota| (parameter(quota, "r"), parameter(quota, "t")));
    listed.chain([(parameter(header, "remaining"), parameter(header, "reset"))])
}

fn parameter<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.split([',', ';']).find_map(|part| part.trim().strip_prefix(name)?.strip_prefix('='))
}

/// APIs give seconds to wait, a Unix time, that in milliseconds, or a date.
fn until(reset: &str, now: Timestamp) -> Option<Duration> {
    let Ok(number) = reset.parse() else {
        return Some(between(now, Times::default().read(reset)?));
    };
    let length = Duration::try_from_secs_f64(number).ok()?;
    let length = if length.as_secs() > 100_000_000_000 { length / 1000 } else { length };
    let is_time = length.as_secs() > 1_000_000_000;
    Some(if is_time { between(now, after(Timestamp::UNIX_EPOCH, length)) } else { length })
}
