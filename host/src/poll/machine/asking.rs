//! Which request comes next: the first, the next page, or the same again.

use std::hash::BuildHasher;
use std::time::Duration;

use http::header::IF_NONE_MATCH;
use tracing::warn;

use crate::poll::Commit;
use crate::poll::state::Bookmark;

use crate::fetch::Response;
use crate::logic::{Next, record};
use crate::request::{IDEMPOTENCY_KEY, without_login};
use crate::schedule::after;
use crate::{Timestamp, wording};

use super::{Poll, Step};

impl Poll<'_> {
    /// Starts from the watermark. What an unfinished poll has delivered will be skipped.
    pub(super) fn begin(&mut self, now: Timestamp) -> Step {
        // The time keeps ids apart even if two seeds should ever be equal.
        let poll_id = format!("{:x}{:016x}", now.timestamp_millis(), self.dice.u64(..));
        self.bookmark = Bookmark::first_page(poll_id, now);
        self.memory.state.bookmark = None;
        self.memory.seen.begin_poll(self.rules.holds_events());
        self.visited.clear();
        (self.is_resuming, self.is_fresh, self.failed_tries) = (false, true, 0);
        // In a chain a POST starts a job, which a crash or a lost answer must not start twice.
        if self.rules.source.is_in_chain
            && self.rules.source.request.submits()
            && self.memory.state.submission.is_none()
        {
            self.memory.state.submission = Some(self.bookmark.poll_id.clone());

            return self.commit(Commit::default());
        }
        self.fetch(Duration::ZERO, now)
    }

    pub(super) fn begin_again(&mut self, why: &str, now: Timestamp) -> Step {
        let page = self.bookmark.page;
        warn!(
            source = self.rules.source.name,
            "starting again from the watermark, not from page {page}: {why}"
        );
        self.begin(now)
    }

    pub(super) fn fetch(&mut self, after: Duration, now: Timestamp) -> Step {
        self.exchange.clear();
        let request = self.rules.request(&self.memory.state, &self.bookmark, self.parent).and_then(
            |request| {
                self.exchange =
                    format!("{} {}", request.method, self.hide(&without_login(&request.url)));
                self.rules.source.route.origins.permit(&request.url).map(|()| request)
            },
        );
        match request {
            Ok(mut request) => {
                self.etag_conditions = self
                    .rules
                    .etag_conditions(&request, self.parent)
                    .filter(|_| self.bookmark.page == 1);
                let validator = self
                    .memory
                    .state
                    .validator
                    .as_ref()
                    .filter(|known| Some(&known.conditions) == self.etag_conditions.as_ref());
                request.headers.extend(
                    validator.and_then(|known| Some((IF_NONE_MATCH, known.etag.parse().ok()?))),
                );
                if self.rules.source.request.submits() {
                    let submission =
                        self.memory.state.submission.as_ref().unwrap_or(&self.bookmark.poll_id);
                    let key = crate::poll::rules::digest(
                        &format!("{submission} {}", self.bookmark.page),
                        std::slice::from_ref(&request),
                    );
                    request
                        .headers
                        .entry(IDEMPOTENCY_KEY)
                        .or_insert(key.parse().expect("it is hex"));
                }
                let position =
                    self.bookmark.next.clone().unwrap_or_else(|| Next::Url(request.url.clone()));
                self.visited.insert(self.hasher.hash_one(position));
                Step::Fetch { after, request }
            }
            Err(error) => self.fail(self.hide(&format!("{error:#}")), now),
        }
    }

    pub(super) fn retry(&mut self, why: String, pause: Duration, now: Timestamp) -> Step {
        let retry = self.retry;
        self.failed_tries += 1;
        let delay = retry.delay_after(self.failed_tries, self.dice.f64()).max(pause);
        let is_too_late = self
            .rules
            .deadline(&self.memory.state)
            .is_some_and(|deadline| after(now, delay) > deadline);
        if self.failed_tries > retry.times || is_too_late {
            self.memory.state.not_before = Some(after(now, pause));
            self.report.may_pass = true;
            let tries = if self.failed_tries > 1 {
                format!(" (tried {} times)", self.failed_tries)
            } else {
                String::new()
            };
            return self.fail(why + &tries, now);
        }
        let (page, wait) = (self.bookmark.page, wording::duration(delay));
        warn!(source = self.rules.source.name, "page {page}: {why}; trying again in {wait}");
        self.fetch(delay, now)
    }

    pub(super) fn refused(&mut self, response: &Response, now: Timestamp) -> Step {
        let why = format!("the server answered {}{}", response.status, self.quote(response));
        self.report.reply =
            self.parent.map(|_| record::of_refusal(response, &self.rules.source.route.secrets));
        if response.is_worth_retrying() {
            self.retry(why, response.pause(now), now)
        } else if self.is_resuming
            && response.status.is_client_error()
            && !matches!(response.status.as_u16(), 401 | 403)
        {
            self.begin_again(&why, now)
        } else {
            self.fail(why, now)
        }
    }
}
