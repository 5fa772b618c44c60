//! Builds the [`Step::Fetch`] for the current page, unless a limit forbids it. A [`PageRequest`]
//! tracks that request across its retries.

use std::time::Duration;

use anyhow::Result;
use http::header::IF_NONE_MATCH;

use super::report::FailureKind;
use super::{Poll, Step};
use crate::base::time::Timestamp;
use crate::model::commit::Commit;
use crate::model::request::{Request, without_login};
use crate::model::state::Bookmark;

/// The request for one page, and how its tries have gone.
#[derive(Default)]
pub(super) struct PageRequest {
    /// The request as last rendered, without the headers that the poll adds.
    pub request: Option<Request>,
    /// The method, the redacted URL and, once there is one, the status, for messages.
    pub description: String,
    /// What must stay the same for the response's ETag to hold, if the request can use one.
    pub etag_conditions: Option<String>,
    pub failed_tries: u64,
    /// Whether an earlier try may have reached the server, though no response to it has arrived.
    pub has_lost_response: bool,
    /// Whether the server may have answered it before an earlier page.
    pub is_out_of_order: bool,
}

impl PageRequest {
    /// Forgets the earlier tries. The other fields stay until the next fetch replaces them.
    pub fn reset_tries(&mut self) {
        self.failed_tries = 0;
        self.has_lost_response = false;
    }
}

impl Poll<'_> {
    /// Requests the bookmark's page, or fails the poll if it has reached a limit.
    pub(super) fn fetch_next_page(&mut self, now: Timestamp) -> Step {
        let Some(reason) = self.exceeded_limit(&self.pass.bookmark, self.pass.pages_in_one_go)
        else {
            return self.fetch(Duration::ZERO, now);
        };
        self.page_request.description.clear();
        if let Some(stored) = &mut self.loaded.state.bookmark {
            stored.stops += 1;
        }
        let bookmark = &self.pass.bookmark;
        if self.rules.holds_events() || bookmark.is_server_side {
            return self.fail(FailureKind::Transient, reason, now);
        }
        // The next poll goes on from this very page, so no other window may take its place.
        self.report_failure(FailureKind::Transient, self.format_failure(&reason));
        self.finish_in_failure(Commit::default(), now)
    }

    /// Returns a message if a limit forbids requesting the page of `bookmark` after so many
    /// `pages_in_one_go`.
    pub(super) fn exceeded_limit(
        &self,
        bookmark: &Bookmark,
        pages_in_one_go: u64,
    ) -> Option<String> {
        let max_pages = self.rules.source.paging.max_pages;
        let max_held = self.rules.source.paging.max_held;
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

    /// Requests the bookmark's page after `delay`, or fails the poll if the request cannot be made.
    pub(super) fn fetch(&mut self, delay: Duration, now: Timestamp) -> Step {
        self.page_request.description.clear();
        self.page_request.is_out_of_order = false;
        let mut request = match self.prepare_request() {
            Ok(request) => request,
            Err(error) => {
                let reason = self.redact(&format!("{error:#}"));
                return self.fail(FailureKind::Permanent, reason, now);
            }
        };
        self.page_request.request = Some(request.clone());
        self.add_etag(&mut request);
        self.rules
            .add_idempotency_key(&self.loaded.state, &self.pass.bookmark, &mut request);
        Step::Fetch {
            after: delay,
            request,
            rejected_at: self.claim_token_refresh(now),
        }
    }

    /// Renders the request for the page of `bookmark`.
    pub(super) fn request_for(&self, bookmark: &Bookmark) -> Result<Request> {
        self.rules
            .request(&self.loaded.state, bookmark, self.parent)
    }

    /// Returns the value of [`Bookmark::requests`] for the current page.
    pub(super) fn digest_requests(&self) -> String {
        self.rules
            .digest_requests(&self.loaded.state, &self.pass.bookmark, self.parent)
    }

    /// Renders and describes the current request, and checks that its origin is permitted.
    fn prepare_request(&mut self) -> Result<Request> {
        let request = self.request_for(&self.pass.bookmark)?;
        let url = self.redact(&without_login(&request.url));
        self.page_request.description = format!("{} {}", request.method, url);
        self.rules.source.fetch.http.origins.permit(&request.url)?;
        Ok(request)
    }

    /// Adds `If-None-Match` to a poll's first request, if the stored ETag holds for it.
    fn add_etag(&mut self, request: &mut Request) {
        let is_first_request = self.page() == 1 && self.pass.bookmark.recheck.is_none();
        self.page_request.etag_conditions = if is_first_request {
            self.rules.etag_conditions(request, self.parent)
        } else {
            None
        };
        if let Some(stored) = &self.loaded.state.validator
            && !self.pass.bookmark.is_resync()
            && self.page_request.etag_conditions.as_ref() == Some(&stored.conditions)
            && let Ok(etag) = stored.etag.parse()
        {
            request.headers.insert(IF_NONE_MATCH, etag);
        }
    }
}
