//! Which responses are worth another try, and how long to wait for it.

use std::time::Duration;

use super::response::Response;
use crate::base::schedule::Backoff;
use crate::base::time::{Timestamp, between};

#[derive(Debug, Clone, Copy)]
pub struct RetryPolicy {
    /// Tries after the first.
    pub times: u64,
    pub delay: Duration,
    pub max_delay: Duration,
    pub backoff: Backoff,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            times: 5,
            delay: Duration::from_secs(1),
            max_delay: Duration::from_secs(60),
            backoff: Backoff::Exponential,
        }
    }
}

impl RetryPolicy {
    /// The longest pause that a server or a hook can ask for.
    pub const MAX_PAUSE: Duration = Duration::from_secs(3600);

    /// The wait after the `nth` failed try. `dice`, from 0 to 1, takes up to a quarter off, so
    /// that sources which failed together do not come back together.
    pub fn delay_after(&self, nth: u64, rng: f64) -> Duration {
        self.backoff
            .delay(self.delay, nth)
            .min(self.max_delay)
            .mul_f64(1.0 - rng / 4.0)
    }
}

impl Response {
    pub fn is_retryable(&self) -> bool {
        match self.status.as_u16() {
            408 | 429 | 500.. => true,
            403 => {
                self.headers.contains_key("retry-after")
                    || self.spent_quota(Timestamp::UNIX_EPOCH).is_some()
            }
            _ => false,
        }
    }

    /// How long the server asks to be left alone.
    pub fn pause(&self, now: Timestamp) -> Duration {
        // Times are measured against the server's own clock, which may not agree with ours.
        let now = self.time("date").unwrap_or(now);
        let retry_after = self
            .seconds("retry-after")
            .or_else(|| Some(between(now, self.time("retry-after")?)));
        retry_after
            .max(self.spent_quota(now))
            .unwrap_or_default()
            .min(RetryPolicy::MAX_PAUSE)
    }

    /// If the response says that the quota is spent, returns how long the next request must wait.
    pub fn wait_for_quota(&self, now: Timestamp) -> Option<Duration> {
        let is_spent =
            self.status == http::StatusCode::TOO_MANY_REQUESTS || self.spent_quota(now).is_some();
        is_spent
            .then(|| self.pause(now))
            .filter(|wait| !wait.is_zero())
    }

    fn seconds(&self, name: &str) -> Option<Duration> {
        Duration::try_from_secs_f64(self.header(name)?.trim().parse().ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_the_cap_and_jitter_only_shortens() {
        let seconds = |nth, rng| RetryPolicy::default().delay_after(nth, rng).as_secs_f64();
        assert_eq!(
            [1, 2, 3, 7, u64::MAX].map(|nth| seconds(nth, 0.0)),
            [1.0, 2.0, 4.0, 60.0, 60.0]
        );
        assert_eq!(seconds(3, 1.0), 3.0);
    }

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
                http::StatusCode::FORBIDDEN,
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
