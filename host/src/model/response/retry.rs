//! Says whether a [`Response`] is worth another try, and how long the server asks us to wait.

use std::time::Duration;

use http::StatusCode;

use super::Response;
use super::quota::SpentQuotas;
use crate::base::time::{Timestamp, between};
use crate::model::retry::RetryPolicy;

impl Response {
    /// Returns whether the status shows a transient failure.
    pub fn is_retryable(&self) -> bool {
        match self.status.as_u16() {
            408 | 429 | 500.. => true,
            // Some APIs enforce their rate limit with a 403.
            403 => self.headers.contains_key("retry-after") || SpentQuotas::of(self).is_some(),
            _ => false,
        }
    }

    /// Returns how long the server asks us to wait, by `Retry-After` or by its quota headers. That
    /// is zero if it does not say, and at most [`RetryPolicy::MAX_PAUSE`].
    pub fn pause(&self, now: Timestamp) -> Duration {
        self.pause_given(SpentQuotas::of(self), now)
    }

    /// Returns how long the next request must wait, if the response says that a quota is spent. It
    /// runs on every response, and allocates nothing unless that is a 429 or has quota headers.
    pub fn wait_for_quota(&self, now: Timestamp) -> Option<Duration> {
        let spent = SpentQuotas::of(self);
        if spent.is_none() && self.status != StatusCode::TOO_MANY_REQUESTS {
            return None;
        }
        let wait = self.pause_given(spent, now);
        if wait.is_zero() { None } else { Some(wait) }
    }

    /// Returns the [`pause`](Self::pause) of a response whose quota headers have been parsed.
    fn pause_given(&self, spent: Option<SpentQuotas>, now: Timestamp) -> Duration {
        // Times are measured against the server's own clock, which may not agree with ours.
        let server_now = self.time("date").unwrap_or(now);
        let retry_after = self.retry_after(server_now);
        let until_reset = spent.and_then(|spent| spent.time_until_reset(server_now));
        let longest = retry_after.max(until_reset).unwrap_or_default();
        longest.min(RetryPolicy::MAX_PAUSE)
    }

    /// Returns the wait in `Retry-After`, which holds a number of seconds or a date.
    fn retry_after(&self, server_now: Timestamp) -> Option<Duration> {
        let header = self.header("retry-after")?;
        if let Ok(seconds) = header.trim().parse()
            && let Ok(wait) = Duration::try_from_secs_f64(seconds)
        {
            return Some(wait);
        }
        Some(between(server_now, self.time("retry-after")?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_names_its_pause_in_many_ways() {
        let spent = ("x-ratelimit-remaining", "0");
        for (headers, seconds) in [
            (vec![("retry-after", "7")], 7),
            (vec![("retry-after", "Thu, 01 Jan 2026 00:00:30 GMT")], 30),
            (vec![("retry-after", "Thu Jan  1 00:00:30 2026")], 30),
            (
                vec![("retry-after", "Thursday, 01-Jan-26 00:00:30 GMT")],
                30,
            ),
            (vec![("retry-after", "86400")], 3600),
            (vec![spent, ("x-ratelimit-reset", "1m3s")], 63),
            (
                vec![
                    ("x-ratelimit-remaining", "-1, 900"),
                    ("x-ratelimit-reset", "3, 900"),
                ],
                3,
            ),
            (vec![("ratelimit", "limit=100, remaining=0, reset=5")], 5),
            (vec![("ratelimit", "limit=100, remaining=10, reset=5")], 0),
            (
                vec![("ratelimit", r#""day";r=9;t=900, "minute";r=0;t=5"#)],
                5,
            ),
            (
                vec![spent, ("x-ratelimit-reset", "2026-01-01T00:00:40.5Z")],
                40,
            ),
            (vec![spent, ("x-ratelimit-reset", "2026-01-01T00:01Z")], 60),
            (vec![("retry-after", "soon")], 0),
            (vec![spent, ("x-ratelimit-reset", "12")], 12),
            (vec![spent, ("x-ratelimit-reset", "1767225640")], 40),
            (vec![spent, ("x-ratelimit-reset", "1767225640000")], 40),
            (
                vec![("x-ratelimit-remaining", "9"), ("x-ratelimit-reset", "12")],
                0,
            ),
        ] {
            let all = headers
                .iter()
                .chain(&[("date", "Thu, 01 Jan 2026 00:00:00 GMT")]);
            let all = all.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let response = Response::new(
                "https://api.example".parse().unwrap(),
                StatusCode::FORBIDDEN,
                all.collect(),
                Default::default(),
            );
            assert_eq!(
                response.pause(Timestamp::UNIX_EPOCH).as_secs(),
                seconds,
                "{headers:?}"
            );
        }
    }
}
