//! What a response's headers say about the API's rate limit.

use std::time::Duration;

use super::Response;
use crate::base::time::{TimeSettings, Timestamp, after, between};

const PREFIXES: [&str; 3] = ["x-ratelimit", "x-rate-limit", "ratelimit"];

impl Response {
    /// If a quota is spent, returns the time until it is renewed. That is zero if no header tells it.
    pub fn spent_quota(&self, server_now: Timestamp) -> Option<Duration> {
        let field = |name| {
            PREFIXES
                .iter()
                .find_map(|prefix| self.header(&format!("{prefix}-{name}")))
        };
        let reset = field("reset-after").or_else(|| field("reset"));
        let remaining = field("remaining");
        let combined = self.header("ratelimit").unwrap_or_default();
        let quotas = quotas_in(&combined).chain(paired(remaining.as_deref(), reset.as_deref()));
        quotas
            .filter(|(remaining, _)| {
                remaining
                    .is_some_and(|count| count.trim().parse().is_ok_and(|count: f64| count <= 0.0))
            })
            .map(|(_, reset)| {
                reset
                    .and_then(|reset| until(reset.trim(), server_now))
                    .unwrap_or_default()
            })
            .max()
    }
}

/// Returns what remains of each quota in the IETF's `RateLimit` header, and its reset. The drafts
/// write `limit=9, remaining=0, reset=5`, or a list like `"hour";r=0;t=5, "day";r=80;t=900`.
fn quotas_in(header: &str) -> impl Iterator<Item = (Option<&str>, Option<&str>)> {
    let listed = header
        .split(',')
        .map(|quota| (parameter(quota, "r"), parameter(quota, "t")));
    listed.chain([(parameter(header, "remaining"), parameter(header, "reset"))])
}

/// An API with several windows lists them in both headers. But one reset may be a date with a comma.
fn paired<'a>(
    remaining: Option<&'a str>,
    reset: Option<&'a str>,
) -> Vec<(Option<&'a str>, Option<&'a str>)> {
    let Some(counts) = remaining.filter(|counts| counts.contains(',')) else {
        return vec![(remaining, reset)];
    };
    let mut resets = reset.unwrap_or_default().split(',');
    counts
        .split(',')
        .map(|count| (Some(count), resets.next()))
        .collect()
}

fn parameter<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.split([',', ';'])
        .find_map(|part| part.trim().strip_prefix(name)?.strip_prefix('='))
}

/// APIs give seconds to wait, a Unix time, that in milliseconds, a date, or a length like `1m30s`.
fn until(reset: &str, now: Timestamp) -> Option<Duration> {
    let Ok(number) = reset.parse() else {
        let until_date = TimeSettings::default()
            .read(reset)
            .map(|time| between(now, time));
        return until_date.or_else(|| humantime::parse_duration(reset).ok());
    };
    let length = Duration::try_from_secs_f64(number).ok()?;
    let length = if length.as_secs() > 100_000_000_000 {
        length / 1000
    } else {
        length
    };
    let is_time = length.as_secs() > 1_000_000_000;
    Some(if is_time {
        between(now, after(Timestamp::UNIX_EPOCH, length))
    } else {
        length
    })
}
