//! Reads `max_connections`, `max_connections_per_host` and `rate_limit` into [`Limit`]s.

use std::time::Duration;

use anyhow::Result;

use crate::config::table::ConfigTable;
use crate::config::value::ConfigValue;
use crate::model::connection::{Limit, LimitKind};

const DEFAULT_MAX_CONNECTIONS_PER_HOST: usize = 64;
/// The longest window of a rate is a leap year.
const MAX_WINDOW_MILLIS: u128 = 366 * 24 * 3600 * 1000;

/// The value of `rate_limit`, which allows `count` requests in each `window`.
struct Rate {
    count: usize,
    window: Duration,
}

/// Returns the limits that the table sets.
pub fn read(table: &mut ConfigTable) -> Result<Vec<Limit>> {
    let total = table.read("max_connections", ConfigValue::positive_count)?;
    let per_host = table.read("max_connections_per_host", ConfigValue::positive_count)?;
    let rate = table.read("rate_limit", |value| {
        value.parse(
            "a rate like \"10/s\", \"5000/h\" or \"100/15m\"",
            parse_rate,
        )
    })?;

    let limit = |kind, count| Limit {
        owner: table.limit_owner(),
        kind,
        count,
    };
    let mut limits = Vec::new();
    if let Some(count) = total {
        limits.push(limit(LimitKind::Total, count as usize));
    }
    if let Some(count) = per_host {
        limits.push(limit(LimitKind::PerHost, count as usize));
    }
    if let Some(rate) = rate {
        limits.push(limit(LimitKind::Rate(rate.window), rate.count));
    }
    Ok(limits)
}

/// Adds the limits that hold without a key: the API's own quota, and a default for each host. The
/// result is in the order in which a request passes them.
pub fn with_implicit(mut limits: Vec<Limit>, quota_owner: Option<String>) -> Vec<Limit> {
    if let Some(owner) = quota_owner {
        limits.push(Limit {
            owner,
            kind: LimitKind::Quota,
            count: 0,
        });
    }
    if limits.iter().all(|limit| limit.kind != LimitKind::PerHost) {
        limits.push(Limit {
            owner: String::new(),
            kind: LimitKind::PerHost,
            count: DEFAULT_MAX_CONNECTIONS_PER_HOST,
        });
    }
    limits.sort_by_key(|limit| limit.kind);
    limits
}

/// Returns how many connections to one host the limits allow at once.
pub fn max_connections_per_host(limits: &[Limit]) -> usize {
    limits
        .iter()
        .filter(|limit| matches!(limit.kind, LimitKind::PerHost | LimitKind::Total))
        .map(|limit| limit.count)
        .min()
        .unwrap_or(DEFAULT_MAX_CONNECTIONS_PER_HOST)
}

fn parse_rate(text: &str) -> Option<Rate> {
    let (count, window) = text.split_once('/')?;
    let count: usize = count.trim().parse().ok()?;
    let window = parse_window(window.trim())?;
    if count == 0 || !(1..=MAX_WINDOW_MILLIS).contains(&window.as_millis()) {
        return None;
    }
    Some(Rate { count, window })
}

/// Parses a duration like `15m`, or a bare unit like `s`, which means one of it.
fn parse_window(text: &str) -> Option<Duration> {
    humantime::parse_duration(text)
        .or_else(|_| humantime::parse_duration(&format!("1{text}")))
        .ok()
}
