//! Whether a page can be trusted to follow the one before it.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};

use http::{Method, StatusCode};

use super::Poll;
use crate::model::hook::StatusMeaning;
use crate::model::page::Page;
use crate::model::request::Request;
use crate::model::response::Response;
use crate::model::state::Bookmark;
use crate::poll::{position, recheck};

/// The requests of one reading and the pages that they gave, as hashes.
#[derive(Default)]
pub(super) struct Trail {
    requests: HashSet<u64>,
    pages: HashSet<u64>,
    hasher: RandomState,
}

impl Trail {
    pub fn add(&mut self, request: &Request, page: &Page, response: &Response) {
        self.requests.insert(self.hash_request(request));
        self.pages.insert(self.hash_page(request, page, response));
    }

    fn hash_request(&self, request: &Request) -> u64 {
        let headers = Vec::from_iter(&request.headers);
        self.hasher.hash_one((
            &request.url,
            headers,
            request.body.as_ref().map(|body| &body.bytes),
        ))
    }

    fn hash_page(&self, request: &Request, page: &Page, response: &Response) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        self.hash_request(request).hash(&mut hasher);
        page.items
            .iter()
            .for_each(|item| hasher.write(&recheck::identity(item).to_bytes()));
        // Two pages whose rows were all left out differ only in their bodies.
        if page.items.is_empty() && page.rows.most > 0 {
            response.body.hash(&mut hasher);
        }
        hasher.finish()
    }

    fn has_page(&self, request: &Request, page: &Page, response: &Response) -> bool {
        self.requests.contains(&self.hash_request(request))
            && self
                .pages
                .contains(&self.hash_page(request, page, response))
    }
}

/// Why a page that the hooks have read cannot be taken.
pub(super) enum Objection {
    /// The poll fails, and the next one asks for this page again.
    Fail(String),
    /// The poll fails, and the next one starts afresh.
    Circle,
    /// The poll starts again at once.
    Restart(&'static str),
}

impl Poll<'_> {
    /// Returns the request that is sure to follow `page`, if it may be sent before that is stored.
    pub fn look_ahead(&self, page: &Page, response: &Response) -> Option<Request> {
        let bookmark = self.bookmark_after(page)?;
        let request = self.request_after(page)?;
        let is_sure = self.rules.can_repeat_requests()
            && self.objection(page, response, Some(&request)).is_none()
            && response.status != StatusCode::ACCEPTED
            && self
                .exceeded_limit(&bookmark, self.pages_in_one_go + 1)
                .is_none()
            && self
                .rules
                .source
                .fetch
                .http
                .origins
                .permit(&request.url)
                .is_ok();
        is_sure.then_some(request)
    }

    /// Returns the request for the next page. If it cannot be made, the fetch says why.
    pub(super) fn request_after(&self, page: &Page) -> Option<Request> {
        self.rules
            .request(&self.loaded.state, &self.bookmark_after(page)?, self.parent)
            .ok()
    }

    fn bookmark_after(&self, page: &Page) -> Option<Bookmark> {
        let next = Some(page.next.clone()?);
        Some(Bookmark {
            next,
            page: self.bookmark.page + 1,
            ..self.bookmark.clone()
        })
    }

    /// Whether this reading has made the `next` request before.
    pub(super) fn repeats_a_request(&self, next: &Request) -> bool {
        let hash = self.trail.hash_request(next);
        self.trail.requests.contains(&hash)
            || self
                .request
                .as_ref()
                .is_some_and(|current| self.trail.hash_request(current) == hash)
    }

    pub(super) fn objection(
        &self,
        page: &Page,
        response: &Response,
        next: Option<&Request>,
    ) -> Option<Objection> {
        let is_later_page = self.bookmark.page > 1;
        let means_empty = self.rules.meaning_of(response.status) == StatusMeaning::Empty;
        if is_later_page && means_empty && self.is_resuming && !self.is_by_position() {
            return Some(Objection::Restart(
                "its status may mean that the stored position has expired",
            ));
        }
        let is_silent = self.is_silent(response) || response.status == StatusCode::NOT_MODIFIED;
        if is_later_page && is_silent {
            let why = "the body is empty, though the page before said there was more";
            return Some(Objection::Fail(why.into()));
        }
        if is_later_page && self.has_lost_answer && self.may_have_moved_on(response, next) {
            return Some(Objection::Restart(
                "the server keeps the position, and an answer was lost",
            ));
        }
        let is_repeat = |request| self.trail.has_page(request, page, response);
        if page.next.is_some() && self.request.as_ref().is_some_and(is_repeat) {
            return Some(Objection::Circle);
        }
        let why = page
            .items
            .first()?
            .labels
            .as_ref()
            .err()
            .filter(|_| !self.has_passed_an_item(page))?;
        let advice = "No item has ever passed this hook, so the hook is taken to be wrong.";
        Some(Objection::Fail(format!("{why}\n{advice}")))
    }

    /// Whether the current request is for an offset or a page number, which cannot expire.
    pub(super) fn is_by_position(&self) -> bool {
        let first_page = Bookmark::first_page(String::new(), self.bookmark.started);
        match (
            self.rules
                .request(&self.loaded.state, &first_page, self.parent),
            &self.request,
        ) {
            (Ok(first), Some(current)) => {
                position::is_by_position(&first, current, self.bookmark.rows, &[])
            }
            _ => false,
        }
    }

    /// Whether the response lacks a body that it should have had.
    pub(super) fn is_silent(&self, response: &Response) -> bool {
        response.is_empty()
            && !matches!(
                response.status,
                StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED
            )
            && self.rules.meaning_of(response.status) != StatusMeaning::Empty
            && self.rules.source.fetch.request.method != Method::HEAD
    }

    /// Whether this page shows that the same request gives another page each time.
    fn may_have_moved_on(&self, response: &Response, next: Option<&Request>) -> bool {
        if let Some(next) = next {
            return self.repeats_a_request(next);
        }
        if self.bookmark.page != 2 || self.loaded.state.repeats_position.is_some() {
            return false;
        }
        // No poll has shown yet how the API pages. Starting again is harmless for a GET, and it is
        // needed if the last page still names the handle.
        let handle = self
            .bookmark
            .cursor()
            .filter(|cursor| cursor.string().is_some());
        let body = String::from_utf8_lossy(&response.body);
        let may_be_a_handle = self.rules.can_repeat_requests() && !self.is_by_position();
        (may_be_a_handle && !self.is_resuming)
            || handle.is_some_and(|handle| body.contains(handle.text()))
    }

    pub(super) fn has_passed_an_item(&self, page: &Page) -> bool {
        self.loaded.state.has_passed_an_item || page.items.iter().any(|item| item.labels.is_ok())
    }
}
