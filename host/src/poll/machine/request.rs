//! Which request comes next: the first, or the one for the next page.

use std::time::Duration;

use http::header::IF_NONE_MATCH;
use tracing::warn;

use super::paging::Trail;
use super::report::FailureKind;
use super::{Poll, Step};
use crate::base::time::Timestamp;
use crate::model::commit::Commit;
use crate::model::recheck::Recheck;
use crate::model::request::{IDEMPOTENCY_KEY, Request, without_login};
use crate::model::state::Bookmark;
use crate::poll::rules::digest;

impl Poll<'_> {
    /// Starts from the watermark. What an unfinished poll has delivered will be skipped.
    pub(super) fn begin(&mut self, now: Timestamp) -> Step {
        self.rewind(now);
        let (source, state) = (&self.rules.source, &mut self.loaded.state);
        let mut must_commit = false;
        // In a chain a POST starts a job, which a crash or a lost answer must not start twice.
        if source.output.is_in_chain && source.fetch.request.submits() && state.submission.is_none()
        {
            state.submission = Some(self.bookmark.poll_id.clone());
            must_commit = true;
        }
        // If the request cannot be made, the fetch says why.
        if state.watermark.is_none()
            && self.rules.remembers_anything()
            && let Ok(kept) = self
                .rules
                .values_to_keep(state, &self.bookmark, self.parent)
            && kept != state.kept
        {
            state.kept = kept;
            must_commit = true;
        }
        if must_commit {
            self.commit(Commit::default())
        } else {
            self.fetch(Duration::ZERO, now)
        }
    }

    pub(super) fn rewind(&mut self, now: Timestamp) {
        // The time keeps ids apart even if two seeds should ever be equal.
        let poll_id = format!("{:x}{:016x}", now.timestamp_millis(), self.rng.u64(..));
        self.bookmark = Bookmark::first_page(poll_id, now);
        self.loaded.state.bookmark = None;
        self.loaded
            .dedupe_index
            .begin_poll(self.rules.holds_events());
        self.trail = Trail::default();
        self.is_resuming = false;
        self.is_fresh = true;
        self.has_lost_answer = false;
        self.failed_tries = 0;
        self.pages_in_one_go = 0;
    }

    pub(super) fn begin_again(&mut self, why: &str, now: Timestamp) -> Step {
        let page = self.bookmark.page;
        warn!(
            source = self.rules.source.name,
            "starting again from the watermark, not from page {page}: {why}"
        );
        self.begin(now)
    }

    /// Goes on from the stored page.
    pub(super) fn resume(&mut self, now: Timestamp) -> Step {
        let step = self.fetch_next_page(now);
        // Format 1 does not say whether the earlier pages were by position.
        let is_undecided = self.loaded.state.full_page.is_none() && self.bookmark.recheck.is_none();
        if is_undecided
            && self.rules.uses_watermark
            && self
                .rules
                .source
                .paging
                .recheck
                .unwrap_or_else(|| self.is_by_position())
        {
            self.bookmark.recheck = Some(Recheck::default());
        }
        step
    }

    pub(super) fn fetch_next_page(&mut self, now: Timestamp) -> Step {
        let Some(why) = self.exceeded_limit(&self.bookmark, self.pages_in_one_go) else {
            return self.fetch(Duration::ZERO, now);
        };
        self.exchange.clear();
        if let Some(stored) = &mut self.loaded.state.bookmark {
            stored.stops += 1;
        }
        self.fail(FailureKind::Transient, why, now)
    }

    /// Says why the page of this `bookmark` may not be asked for, after so many `pages_in_one_go`.
    pub(super) fn exceeded_limit(
        &self,
        bookmark: &Bookmark,
        pages_in_one_go: u64,
    ) -> Option<String> {
        let (max_pages, max_held) = (
            self.rules.source.paging.max_pages,
            self.rules.source.paging.max_held,
        );
        let advice = "Its events stay held. If the list is really that long, raise the limit.";
        if self.rules.holds_events() && bookmark.page > max_pages {
            Some(format!("stopped after `max_pages` ({max_pages})\n{advice}"))
        } else if bookmark.held_bytes > max_held.as_u64() {
            Some(format!(
                "stopped, because its events fill `max_held` ({max_held})\n{advice}"
            ))
        } else if pages_in_one_go >= max_pages && bookmark.is_server_side {
            let advice =
                "The server keeps the position, so the next poll starts again. Raise the limit.";
            Some(format!("stopped after `max_pages` ({max_pages})\n{advice}"))
        } else if pages_in_one_go >= max_pages {
            Some(format!("stopped after `max_pages` ({max_pages}) in one go"))
        } else {
            None
        }
    }

    pub(super) fn fetch(&mut self, after: Duration, now: Timestamp) -> Step {
        self.exchange.clear();
        match self.permitted_request() {
            Ok(mut request) => {
                self.request = Some(request.clone());
                self.add_etag(&mut request);
                self.add_idempotency_key(&mut request);
                Step::Fetch {
                    after,
                    request,
                    rejected_at: self.doubt_token(now),
                }
            }
            Err(error) => self.fail(
                FailureKind::Permanent,
                self.redact(&format!("{error:#}")),
                now,
            ),
        }
    }

    fn permitted_request(&mut self) -> anyhow::Result<Request> {
        let request = self
            .rules
            .request(&self.loaded.state, &self.bookmark, self.parent)?;
        self.exchange = format!(
            "{} {}",
            request.method,
            self.redact(&without_login(&request.url))
        );
        self.rules.source.fetch.http.origins.permit(&request.url)?;
        Ok(request)
    }

    fn add_etag(&mut self, request: &mut Request) {
        let is_first_request = self.bookmark.page == 1 && self.bookmark.recheck.is_none();
        self.etag_conditions = is_first_request
            .then(|| self.rules.etag_conditions(request, self.parent))
            .flatten();
        if let Some(known) = &self.loaded.state.validator
            && self.etag_conditions.as_ref() == Some(&known.conditions)
            && let Ok(etag) = known.etag.parse()
        {
            request.headers.insert(IF_NONE_MATCH, etag);
        }
    }

    fn add_idempotency_key(&self, request: &mut Request) {
        if !self.rules.source.fetch.request.submits() {
            return;
        }
        let submission = self
            .loaded
            .state
            .submission
            .as_ref()
            .unwrap_or(&self.bookmark.poll_id);
        // Under the same key, a server would give the first reading's answer again.
        let is_second = self
            .bookmark
            .recheck
            .as_ref()
            .is_some_and(Recheck::is_second_reading);
        let reading = if is_second { " again" } else { "" };
        let key = digest(
            &format!("{submission} {}{reading}", self.bookmark.page),
            std::slice::from_ref(request),
        );
        request
            .headers
            .entry(IDEMPOTENCY_KEY)
            .or_insert(key.parse().expect("it is hex"));
    }
}
