//! Reads what a response's headers say about the API's rate limits.
//!
//! The headers describe one [`Quota`] for each window of time. [`SpentQuotas`] keeps those that
//! have nothing left, and tells when they will be reset.

use std::time::Duration;

use super::Response;
use crate::base::time::{TimeSettings, Timestamp, after, between};

/// These headers say how many requests are left. The first one that is present counts.
const REMAINING_HEADERS: &[&str] = &[
    "x-ratelimit-remaining",
    "x-rate-limit-remaining",
    "ratelimit-remaining",
];
/// These headers say when the quota is reset. The first one that is present counts.
const RESET_HEADERS: &[&str] = &[
    "x-ratelimit-reset-after",
    "x-rate-limit-reset-after",
    "ratelimit-reset-after",
    "x-ratelimit-reset",
    "x-rate-limit-reset",
    "ratelimit-reset",
];
/// The header of the IETF's drafts, which says both.
const COMBINED_HEADER: &str = "ratelimit";

/// A greater number in a reset is a Unix time, and not a number of seconds to wait.
const MAX_RELATIVE_SECONDS: u64 = 1_000_000_000;
/// A greater number in a reset counts milliseconds.
const MAX_UNIX_SECONDS: u64 = 100_000_000_000;

/// The quotas that a response reports as used up. There is at least one.
pub(super) struct SpentQuotas {
    /// Each quota's reset as the header has it, if it has one.
    resets: Vec<Option<String>>,
}

/// One quota, with its values as the headers have them.
struct Quota<'a> {
    remaining: Option<&'a str>,
    reset: Option<&'a str>,
}

impl SpentQuotas {
    /// Parses the quota headers, and returns `None` unless a quota is spent. It allocates nothing
    /// for a response without such headers.
    pub(super) fn of(response: &Response) -> Option<Self> {
        let mut resets = Vec::new();
        if let Some(header) = response.header(COMBINED_HEADER) {
            resets.extend(spent_resets(parse_combined(&header)));
        }
        if let Some(remaining) = first_header(response, REMAINING_HEADERS) {
            let reset = first_header(response, RESET_HEADERS);
            resets.extend(spent_resets(parse_separate(&remaining, reset.as_deref())));
        }
        if resets.is_empty() {
            return None;
        }
        Some(Self { resets })
    }

    /// Returns the time until the last of the quotas is reset, or `None` if no header tells it.
    pub(super) fn time_until_reset(&self, server_now: Timestamp) -> Option<Duration> {
        self.resets
            .iter()
            .flatten()
            .filter_map(|reset| parse_reset(reset.trim(), server_now))
            .max()
    }
}

impl Quota<'_> {
    fn is_spent(&self) -> bool {
        let remaining = self.remaining.and_then(|text| text.trim().parse().ok());
        remaining.is_some_and(|count: f64| count <= 0.0)
    }
}

/// Returns the reset of each quota that is spent.
fn spent_resets(quotas: Vec<Quota<'_>>) -> impl Iterator<Item = Option<String>> {
    quotas
        .into_iter()
        .filter(Quota::is_spent)
        .map(|quota| quota.reset.map(str::to_owned))
}

fn first_header(response: &Response, names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| response.header(name))
}

/// Returns the quotas in the IETF's `RateLimit` header. The drafts write a list like
/// `"hour";r=0;t=5, "day";r=80;t=900`, or one quota like `limit=9, remaining=0, reset=5`.
fn parse_combined(header: &str) -> Vec<Quota<'_>> {
    let listed = header.split(',').map(|entry| Quota {
        remaining: parameter(entry, "r"),
        reset: parameter(entry, "t"),
    });
    let single = Quota {
        remaining: parameter(header, "remaining"),
        reset: parameter(header, "reset"),
    };
    listed.chain([single]).collect()
}

/// Returns the quotas in a pair of headers. An API with several windows lists them in both.
fn parse_separate<'a>(remaining: &'a str, reset: Option<&'a str>) -> Vec<Quota<'a>> {
    // The reset of a single quota is not split, since it may be a date with a comma.
    if !remaining.contains(',') {
        return vec![Quota {
            remaining: Some(remaining),
            reset,
        }];
    }
    let mut resets = reset.unwrap_or_default().split(',');
    let quotas = remaining.split(',').map(|count| Quota {
        remaining: Some(count),
        reset: resets.next(),
    });
    quotas.collect()
}

/// Returns the value of `name=value` in a list that is separated by commas or semicolons.
fn parameter<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.split([',', ';'])
        .find_map(|part| part.trim().strip_prefix(name)?.strip_prefix('='))
}

/// Returns the time until a reset. APIs give it as seconds to wait, as a Unix time in seconds or in
/// milliseconds, as a date, or as a duration like `1m30s`.
fn parse_reset(reset: &str, now: Timestamp) -> Option<Duration> {
    if let Ok(number) = reset.parse() {
        return numeric_reset(number, now);
    }
    if let Some(time) = TimeSettings::default().read(reset) {
        return Some(between(now, time));
    }
    humantime::parse_duration(reset).ok()
}

/// Returns the time until a reset that is a bare number, whose size shows what it counts.
fn numeric_reset(number: f64, now: Timestamp) -> Option<Duration> {
    let mut duration = Duration::try_from_secs_f64(number).ok()?;
    if duration.as_secs() > MAX_UNIX_SECONDS {
        duration /= 1000;
    }
    if duration.as_secs() > MAX_RELATIVE_SECONDS {
        let time = after(Timestamp::UNIX_EPOCH, duration);
        return Some(between(now, time));
    }
    Some(duration)
}
