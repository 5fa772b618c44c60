//! What follows a request that gave no page: the same again, a fresh start, or the poll's failure.

use std::time::Duration;

use chrono::TimeDelta;
use http::{Method, StatusCode};
use tracing::warn;

use super::report::FailureKind;
use super::{Poll, Step};
use crate::base::text;
use crate::base::time::{Timestamp, after};
use crate::model::connection::FetchError;
use crate::model::hook::HookOutcome;
use crate::model::response::{Response, record};

/// A source that goes on failing gets another fresh token after this long.
const DOUBT_INTERVAL: TimeDelta = TimeDelta::hours(1);

impl Poll<'_> {
    pub(super) fn unanswered(&mut self, error: FetchError, now: Timestamp) -> Step {
        match error {
            FetchError::Paused(why, pause) => self.retry(why, pause, now),
            FetchError::Unreachable(why) => self.retry(why, Duration::ZERO, now),
            FetchError::Transient(why) => {
                self.has_lost_answer = true;
                self.retry(why, Duration::ZERO, now)
            }
            FetchError::Denied(why) => self.fail(FailureKind::Transient, why, now),
            FetchError::Permanent(why) => self.fail(FailureKind::Permanent, why, now),
        }
    }

    /// Whether a 202 says that the server is still putting the list together.
    pub(super) fn is_not_ready(&self, response: &Response, reading: &HookOutcome) -> bool {
        let has_no_rows = match reading {
            HookOutcome::Page(page) => page.rows.most == 0 && page.items.is_empty(),
            HookOutcome::Broken(_) => true,
            _ => false,
        };
        let source = &self.rules.source;
        response.status == StatusCode::ACCEPTED
            && has_no_rows
            && source.fetch.request.method == Method::GET
            && self.rules.is_split
            && self.rules.waiting.is_none()
            && !source
                .fetch
                .empty
                .as_ref()
                .is_some_and(|empty| empty.contains(response.status))
    }

    pub(super) fn refused(&mut self, response: &Response, now: Timestamp) -> Step {
        let why = format!(
            "the server answered {}{}",
            response.status,
            self.quote(response)
        );
        self.report.reply = self
            .parent
            .map(|_| record::of_refusal(response, self.rules.source.secrets()));
        // The server is still at work on our own earlier try with this `Idempotency-Key`.
        let is_our_conflict = response.status == StatusCode::CONFLICT
            && self.has_lost_answer
            && self.rules.source.fetch.request.submits();
        if response.is_retryable() || is_our_conflict {
            self.note_rejection(response, now);
            // A gateway may have lost the server's answer. A 503 turns a request away unread.
            self.has_lost_answer |= response.status.is_server_error()
                && (response.status != StatusCode::SERVICE_UNAVAILABLE
                    || self.bookmark.is_server_side);
            self.retry(why, response.pause(now), now)
        } else if self.is_resuming
            && response.status.is_client_error()
            && !matches!(response.status.as_u16(), 401 | 403)
        {
            self.begin_again(&why, now)
        } else {
            // The server would answer the same key with the same refusal. But these statuses say
            // nothing of an earlier try, and if that has started the job, a new key starts another.
            let may_have_started =
                self.has_lost_answer && matches!(response.status.as_u16(), 401 | 403 | 404);
            if !may_have_started {
                self.loaded.state.submission = None;
            }
            self.reject(why, response, now)
        }
    }

    /// Fails the poll on an answer that will not get better by itself.
    pub(super) fn reject(&mut self, why: String, response: &Response, now: Timestamp) -> Step {
        self.note_rejection(response, now);
        let is_unauthorized = response.status == StatusCode::UNAUTHORIZED;
        self.fail(
            if is_unauthorized {
                FailureKind::Unauthorized
            } else {
                FailureKind::Refusal
            },
            why,
            now,
        )
    }

    pub(super) fn retry(&mut self, why: String, pause: Duration, now: Timestamp) -> Step {
        self.failed_tries += 1;
        let must_restart = self.bookmark.is_server_side && self.has_lost_answer;
        let tries = self.failed_tries + if must_restart { self.restarts } else { 0 };
        let delay = self.retry.delay_after(tries, self.rng.f64()).max(pause);
        let deadline = self.rules.deadline(&self.loaded.state);
        let is_too_late = deadline.is_some_and(|deadline| after(now, delay) > deadline);
        if tries > self.retry.times || is_too_late {
            self.loaded.state.not_before = Some(after(now, pause));
            let tries = if tries > 1 {
                format!(" (tried {tries} times)")
            } else {
                String::new()
            };
            return self.fail(FailureKind::Transient, why + &tries, now);
        }
        let (page, wait) = (self.bookmark.page, text::duration(delay));
        if must_restart {
            warn!(
                source = self.rules.source.name,
                "page {page}: {why}; the server keeps the position, so the poll starts again in {wait}"
            );
            self.restarts += 1;
            self.rewind(now);
        } else {
            warn!(
                source = self.rules.source.name,
                "page {page}: {why}; trying again in {wait}"
            );
        }
        self.fetch(delay, now)
    }

    /// Some APIs answer a dead token with anything but a 401. A 401 has had its fresh token already.
    pub(super) fn note_rejection(&mut self, response: &Response, now: Timestamp) {
        let is_about_something_else = matches!(response.status.as_u16(), 401 | 409 | 429);
        if self.rules.source.fetch.http.auth.is_some() && !is_about_something_else {
            self.loaded.state.rejected_at = Some(now);
        }
    }

    /// Returns the time of the last rejection, if it is time for the request to get a fresh token.
    pub(super) fn doubt_token(&mut self, now: Timestamp) -> Option<Timestamp> {
        let state = &mut self.loaded.state;
        let rejected_at = state.rejected_at?;
        // One rejection proves little, unless it has failed a poll or there is only one more try.
        let keeps_failing = self.failed_tries != 1 || self.retry.times == 1;
        let is_due = state
            .token_doubted_at
            .is_none_or(|time| (now - time).abs() > DOUBT_INTERVAL);
        if !keeps_failing || !is_due {
            return None;
        }
        state.token_doubted_at = Some(now);
        Some(rejected_at)
    }
}
