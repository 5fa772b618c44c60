//! Checks whether a page can be trusted to follow the one before it, and learns how the API
//! paginates. A page that cannot be accepted has a [`PageProblem`].

use http::{Method, StatusCode};

use super::Poll;
use crate::model::page::Page;
use crate::model::recheck::Recheck;
use crate::model::request::Request;
use crate::model::response::{BodyFormat, Response};
use crate::poll::position;

/// Why a page that the hooks have read cannot be accepted.
pub(super) enum PageProblem {
    /// The poll fails, and the next one requests this page again.
    Invalid(String),
    /// The pagination goes in a circle. The poll fails, and the next one starts from the watermark.
    Cycle,
    /// Rows may have been skipped, so the poll starts again at once.
    LostPosition(&'static str),
    /// It was fetched early, and an earlier page may be newer. The poll requests it again at once.
    Outdated,
}

impl Poll<'_> {
    /// Returns the request for the page after `page`. If it cannot be rendered, this returns `None`
    /// and the fetch reports the error.
    pub(super) fn request_after(&self, page: &Page) -> Option<Request> {
        let bookmark = self.pass.bookmark.after(page)?;
        self.request_for(&bookmark).ok()
    }

    /// Returns what keeps `page` from being accepted, if anything. `next` is the request that would
    /// follow it.
    pub(super) fn find_problem(
        &self,
        page: &Page,
        response: &Response,
        next: Option<&Request>,
    ) -> Option<PageProblem> {
        if self.page_request.is_out_of_order
            && self
                .pass
                .trail
                .may_be_outdated(page, self.rules.source.times)
        {
            return Some(PageProblem::Outdated);
        }
        if self.page() == 1 && self.window().is_some() && self.says_nothing_of_window(response) {
            let reason = "the body is empty, which does not say that the window has no items";
            return Some(PageProblem::Invalid(reason.into()));
        }
        if self.page() > 1
            && let Some(problem) = self.find_break_in_sequence(response, next)
        {
            return Some(problem);
        }
        if page.next.is_some()
            && let Some(request) = &self.page_request.request
            && self.pass.trail.has_page(request, page, response)
        {
            return Some(PageProblem::Cycle);
        }
        if let Some(first_item) = page.items.first()
            && let Err(reason) = &first_item.labels
            && !self.has_passed_an_item(page)
        {
            let advice = "No item has ever passed this hook, so the hook is taken to be wrong.";
            return Some(PageProblem::Invalid(format!("{reason}\n{advice}")));
        }
        None
    }

    /// Returns whether the response lacks a body, in a format in which even an empty list has one.
    fn says_nothing_of_window(&self, response: &Response) -> bool {
        let format = response.format(self.rules.source.hooks.format);
        let may_be_empty =
            !self.rules.is_split || matches!(format, BodyFormat::Ndjson | BodyFormat::Csv);
        response.status == StatusCode::NOT_MODIFIED || (self.lacks_body(response) && !may_be_empty)
    }

    /// Checks that the response for a page after the first continues the list.
    fn find_break_in_sequence(
        &self,
        response: &Response,
        next: Option<&Request>,
    ) -> Option<PageProblem> {
        if self.rules.means_empty(response.status) && self.is_resuming() && !self.is_by_position() {
            let reason = "its status may mean that the stored position has expired";
            return Some(PageProblem::LostPosition(reason));
        }
        if self.lacks_body(response) || response.status == StatusCode::NOT_MODIFIED {
            let reason = "the body is empty, though the page before said there was more";
            return Some(PageProblem::Invalid(reason.into()));
        }
        if self.page_request.has_lost_response && self.server_may_have_moved_on(response, next) {
            let reason = "the server keeps the position, and an answer was lost";
            return Some(PageProblem::LostPosition(reason));
        }
        None
    }

    /// Learns how the API paginates from an accepted page and the `next` request.
    pub(super) fn learn_pagination(
        &mut self,
        page: &Page,
        response: &Response,
        next: Option<&Request>,
    ) {
        if !self.rules.reads_in_order(self.page()) && page.next.is_some() {
            let parallel = self.rules.source.paging.parallel as u64;
            self.pass.trail.add_versions(page, self.page(), parallel);
        }
        let state = &mut self.loaded.state;
        if page.next.is_some() {
            state.full_page = Some(page.rows.least);
        }
        let (Some(request), Some(next)) = (&self.page_request.request, next) else {
            return;
        };
        let is_repeated = self.pass.trail.is_repeated(next, Some(request));
        let bookmark = &mut self.pass.bookmark;
        match bookmark.page {
            1 => bookmark.is_server_side = state.repeats_position == Some(true),
            2 => state.repeats_position = Some(is_repeated),
            _ => {}
        }
        bookmark.is_server_side |= is_repeated;
        self.pass.trail.add(request, page, response);

        let by_position = || position::is_by_position(request, next, page.rows.least, &page.items);
        let is_undecided = bookmark.page == 1 && bookmark.recheck.is_none();
        if is_undecided && self.rules.needs_recheck(by_position) {
            bookmark.recheck = Some(Recheck::default());
        }
    }

    /// Returns whether the current request is for an offset or a page number, which cannot expire.
    pub(super) fn is_by_position(&self) -> bool {
        let bookmark = &self.pass.bookmark;
        let first_page = bookmark.at_first_page();
        match (self.request_for(&first_page), &self.page_request.request) {
            (Ok(first), Some(current)) => {
                position::is_by_position(&first, current, bookmark.rows, &[])
            }
            _ => false,
        }
    }

    /// Returns whether the response lacks a body that it should have had.
    pub(super) fn lacks_body(&self, response: &Response) -> bool {
        let never_has_body = matches!(
            response.status,
            StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED
        );
        response.is_empty()
            && !never_has_body
            && self.pass.bookmark.continuation().is_none()
            && !self.rules.means_empty(response.status)
            && self.rules.source.fetch.request.method != Method::HEAD
    }

    /// Returns whether this page suggests that the same request gives another page each time.
    fn server_may_have_moved_on(&self, response: &Response, next: Option<&Request>) -> bool {
        if let Some(next) = next {
            let current = self.page_request.request.as_ref();
            return self.pass.trail.is_repeated(next, current);
        }
        if self.page() != 2 || self.loaded.state.repeats_position.is_some() {
            return false;
        }
        // No poll has shown yet how the API paginates, so the cursor may be a scroll id. Starting
        // again is harmless for a GET, and it is needed if the last page still names that id.
        let cursor = self.pass.bookmark.cursor();
        let scroll_id = cursor.filter(|cursor| cursor.string().is_some());
        let body = String::from_utf8_lossy(&response.body);
        let is_get_by_cursor = self.rules.can_repeat_requests() && !self.is_by_position();
        (is_get_by_cursor && !self.is_resuming())
            || scroll_id.is_some_and(|id| body.contains(id.text()))
    }

    /// Returns whether `key` and `watermark` have succeeded on any item, of `page` or before it.
    pub(super) fn has_passed_an_item(&self, page: &Page) -> bool {
        self.loaded.state.has_passed_an_item || page.items.iter().any(|item| item.labels.is_ok())
    }
}
