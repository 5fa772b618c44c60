//! What follows a request that gave no page: a retry, a restart from the watermark, or the poll's
//! failure. Repeated rejections also make the request get a fresh token.

use std::time::Duration;

use chrono::TimeDelta;
use http::StatusCode;
use tracing::warn;

use super::report::FailureKind;
use super::{Poll, Step};
use crate::base::text;
use crate::base::time::{Timestamp, after};
use crate::model::connection::FetchError;
use crate::model::response::{Response, record};

/// A source that goes on failing gets another fresh token after this long.
const TOKEN_REFRESH_INTERVAL: TimeDelta = TimeDelta::hours(1);

impl Poll<'_> {
    /// Returns the step after a request that got no response.
    pub(super) fn handle_fetch_error(&mut self, error: FetchError, now: Timestamp) -> Step {
        match error {
            FetchError::Paused(reason, pause) => self.retry(reason, pause, now),
            FetchError::Unreachable(reason) => self.retry(reason, Duration::ZERO, now),
            FetchError::Transient(reason) => {
                self.page_request.has_lost_response = true;
                self.retry(reason, Duration::ZERO, now)
            }
            FetchError::Denied(reason) => self.fail(FailureKind::Transient, reason, now),
            FetchError::Permanent(reason) => self.fail(FailureKind::Permanent, reason, now),
        }
    }

    /// Returns the step after a response whose status is no success.
    pub(super) fn handle_refusal(&mut self, response: &Response, now: Timestamp) -> Step {
        let status = response.status;
        let reason = format!("the server answered {}{}", status, self.quote(response));
        if self.parent.is_some() {
            self.report.reply = Some(record::of_refusal(response, self.rules.source.secrets()));
        }

        // The server is still at work on our own earlier try with this `Idempotency-Key`.
        let is_own_conflict = status == StatusCode::CONFLICT
            && self.page_request.has_lost_response
            && self.rules.source.fetch.request.is_submission();
        if response.is_retryable() || is_own_conflict {
            self.record_rejection(response, now);
            // A gateway may have lost the server's response. A 503 turns a request away unread.
            self.page_request.has_lost_response |= status.is_server_error()
                && (status != StatusCode::SERVICE_UNAVAILABLE || self.pass.bookmark.is_server_side);
            return self.retry(reason, response.pause(now), now);
        }

        let is_about_access = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        if self.is_resuming() && status.is_client_error() && !is_about_access {
            return self.restart(&reason, now);
        }

        // The server would answer the same key with the same refusal. But these statuses say
        // nothing of an earlier try, and if that has started the job, a new key starts another.
        let may_have_started_job = self.page_request.has_lost_response
            && (is_about_access || status == StatusCode::NOT_FOUND);
        if !may_have_started_job {
            self.loaded.state.submission = None;
        }
        self.reject(reason, response, now)
    }

    /// Fails the poll on a response that a retry would not cure.
    pub(super) fn reject(&mut self, reason: String, response: &Response, now: Timestamp) -> Step {
        self.record_rejection(response, now);
        let kind = if response.status == StatusCode::UNAUTHORIZED {
            FailureKind::Unauthorized
        } else {
            FailureKind::Refusal
        };
        self.fail(kind, reason, now)
    }

    /// Tries again after at least `pause`, or fails the poll if it is out of tries or of time.
    pub(super) fn retry(&mut self, mut reason: String, pause: Duration, now: Timestamp) -> Step {
        self.page_request.failed_tries += 1;
        let must_restart = self.pass.bookmark.is_server_side && self.page_request.has_lost_response;
        let mut tries = self.page_request.failed_tries;
        if must_restart {
            tries += self.restarts;
        }
        let backoff = self.retry_policy.delay_after(tries, self.rng.f64());
        let delay = backoff.max(pause);
        let deadline = self.rules.deadline(&self.loaded.state);
        let is_too_late = deadline.is_some_and(|deadline| after(now, delay) > deadline);
        let is_last_try =
            tries > self.retry_policy.times || (pause.is_zero() && self.has_single_try());
        if is_last_try || is_too_late {
            self.loaded.state.not_before = Some(after(now, pause));
            if tries > 1 {
                reason.push_str(&format!(" (tried {tries} times)"));
            }
            return self.fail(FailureKind::Transient, reason, now);
        }

        self.retry_reason = Some(self.format_failure(&reason));
        let place = self.describe_place();
        let wait = text::duration(delay);
        if must_restart {
            warn!(
                source = self.rules.source.name,
                "{place}: {reason}; the server keeps the position, so the poll starts again \
                 in {wait}"
            );
            self.restarts += 1;
            self.rewind(now);
        } else {
            warn!(
                source = self.rules.source.name,
                "{place}: {reason}; trying again in {wait}"
            );
        }
        self.fetch(delay, now)
    }

    /// Records a rejection that may be due to the token. Some APIs answer an expired token with
    /// anything but a 401. A 401 has had its fresh token already.
    pub(super) fn record_rejection(&mut self, response: &Response, now: Timestamp) {
        let is_about_something_else = matches!(
            response.status,
            StatusCode::UNAUTHORIZED | StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS
        );
        if self.rules.source.fetch.http.auth.is_some() && !is_about_something_else {
            self.loaded.state.rejected_at = Some(now);
        }
    }

    /// If the request is due a fresh token, records that it gets one and returns the time of the
    /// last rejection.
    pub(super) fn claim_token_refresh(&mut self, now: Timestamp) -> Option<Timestamp> {
        let state = &mut self.loaded.state;
        let rejected_at = state.rejected_at?;
        // One rejection proves little, unless it has failed a poll or there is only one more try.
        let keeps_failing = self.page_request.failed_tries != 1 || self.retry_policy.times == 1;
        let is_due = state
            .token_doubted_at
            .is_none_or(|time| (now - time).abs() > TOKEN_REFRESH_INTERVAL);
        if !keeps_failing || !is_due {
            return None;
        }
        state.token_doubted_at = Some(now);
        Some(rejected_at)
    }
}
