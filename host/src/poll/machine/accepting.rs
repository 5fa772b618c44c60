//! A page that is good: what is stored of it, and where the poll goes from there.

use std::hash::BuildHasher;
use std::time::Duration;

use http::{Method, StatusCode};

use crate::poll::state::{Bookmark, Validator};
use crate::poll::{Commit, EventContext, Spool, SpooledPage, page};

use crate::Timestamp;
use crate::fetch::Response;
use crate::json::Json;
use crate::logic::{Item, Page, Progress};
use crate::request::Request;
use crate::schedule::between;

use super::{Poll, Step};

impl Poll<'_> {
    /// The request that is sure to follow `page`, if it may be sent before that is stored.
    pub fn look_ahead(&self, page: &Page, response: &Response) -> Option<Request> {
        let goes_on = self.objection(page, response).is_none()
            && self.report.pages + 1 < self.rules.source.max_pages;
        let next = page.next.clone().filter(|_| goes_on && self.rules.can_repeat_requests())?;
        let bookmark =
            Bookmark { next: Some(next), page: self.bookmark.page + 1, ..self.bookmark.clone() };
        let request = self.rules.request(&self.memory.state, &bookmark, self.parent).ok()?;
        self.rules.source.route.origins.permit(&request.url).ok().map(|()| request)
    }

    /// Why the page fails the poll, if it does.
    fn objection(&self, page: &Page, response: &Response) -> Option<String> {
        let should_have_body = response.status != StatusCode::NO_CONTENT
            && self.rules.source.request.method != Method::HEAD;
        if self.bookmark.page > 1 && should_have_body && response.is_empty() {
            return Some("the body is empty, though the page before said there was more".into());
        }
        if self.is_circle(page) {
            return Some(
                "paging goes in a circle: the next page is one that this poll has had".into(),
            );
        }
        let why =
            page.items.first()?.labels.as_ref().err().filter(|_| !self.has_passed_an_item(page))?;
        Some(format!("{why}\nNo item has ever passed this hook, so the hook is taken to be wrong."))
    }

    fn is_circle(&self, page: &Page) -> bool {
        page.next.as_ref().is_some_and(|next| self.visited.contains(&self.hasher.hash_one(next)))
    }

    fn has_passed_an_item(&self, page: &Page) -> bool {
        self.memory.state.has_passed_an_item || page.items.iter().any(|item| item.labels.is_ok())
    }

    pub(super) fn accept(&mut self, page: Page, response: &Response, now: Timestamp) -> Step {
        if let Some(why) = self.objection(&page, response) {
            // Going on from here would only walk the same circle.
            if self.is_circle(&page) {
                self.memory.state.bookmark = None;
            }
            return self.fail(why, now);
        }
        self.memory.state.has_passed_an_item = self.has_passed_an_item(&page);

        let Page { mut items, response_watermark, next, progress, .. } = page;
        let dates =
            page::note_watermarks(self.rules, &mut self.memory.seen, &mut self.bookmark, &items);
        self.bookmark.items += items.len() as u64;
        self.bookmark.response_watermark =
            response_watermark.or(self.bookmark.response_watermark.take());
        self.bookmark.wait_is_over |= progress == Some(Progress::Done);
        self.report.pages += 1;
        (self.is_resuming, self.failed_tries, self.bookmark.failed_resumes) = (false, 0, 0);
        self.context = self.context_of(response);
        let is_modified = response.status != StatusCode::NOT_MODIFIED;
        if is_modified {
            let validator =
                response.header("etag").zip(self.etag_conditions.take()).filter(|_| next.is_none());
            self.memory.state.validator =
                validator.map(|(etag, conditions)| Validator { etag, conditions });
        }
        let Some(next) = next else {
            if self.rules.source.reverse {
                items.reverse();
            }
            return self.deliver(&items, Spool::Keep, progress, is_modified, now);
        };

        let commit = if self.rules.source.reverse {
            self.bookmark.spooled += 1;
            Commit {
                spool: Spool::Push(SpooledPage { items, context: self.context.take() }),
                ..Commit::default()
            }
        } else {
            self.absorb(&items, &dates, false, now)
        };
        if self.bookmark.page == 1 {
            // An answer is dated at its end, but may show the data as of its start. An edit in
            // between is missing from it, and no item of a later page may carry the watermark past that.
            self.bookmark.server_started =
                self.bookmark.server_started.map(|date| date - response.latency);
        }
        (self.bookmark.next, self.bookmark.page) = (Some(next), self.bookmark.page + 1);
        self.bookmark.requests =
            self.rules.digest_requests(&self.memory.state, &self.bookmark, self.parent);
        self.commit_and_go_on(commit)
    }

    pub(super) fn context_of(&self, response: &Response) -> Option<String> {
        let source = &self.rules.source;
        let headers = source
            .keeps_headers
            .then(|| response.veiled_headers(&mut response.veil(&source.route.secrets)));
        (headers.is_some() || self.parent.is_some()).then(|| {
            let inherited = self.parent.map(|parent| parent.context.clone()).unwrap_or_default();
            Json::of(&EventContext {
                headers: headers.into_iter().flatten().collect(),
                ..inherited
            })
            .to_string()
        })
    }

    pub fn unspooled(
        &mut self,
        SpooledPage { mut items, context }: SpooledPage,
        now: Timestamp,
    ) -> Step {
        self.context = context;
        items.reverse();
        self.bookmark.spooled -= 1;
        self.deliver(&items, Spool::Pop, None, true, now)
    }

    /// Once nothing is left to fetch: the last page, and after it those in the spool.
    pub(super) fn deliver(
        &mut self,
        items: &[Item],
        spool: Spool,
        progress: Option<Progress>,
        is_modified: bool,
        now: Timestamp,
    ) -> Step {
        self.bookmark.is_unspooling = self.bookmark.spooled > 0;
        let commit = Commit { spool, ..self.absorb(items, &[], !self.bookmark.is_unspooling, now) };
        if self.bookmark.is_unspooling {
            return self.commit_and_go_on(commit);
        }
        let state = &self.memory.state;
        // Keys age only from one whole answer to the next, so an outage or a 304 forgets nothing.
        let last = state.last_success.filter(|_| state.failures == 0 && is_modified);
        let elapsed = last
            .map_or(Duration::ZERO, |last| between(last, now).min(self.rules.longest_gap(last)));
        self.memory.seen.finish_poll(elapsed, self.rules.source.remember);
        self.memory.state.watermark = self.rules.next_watermark(&self.memory.state, &self.bookmark);
        let progress = if self.bookmark.wait_is_over { Some(Progress::Done) } else { progress };
        let hold = self.awaits_signal();
        self.finish(Commit { finish_poll: !hold, hold, ..commit }, progress, now)
    }

    pub(super) fn absorb(
        &mut self,
        items: &[Item],
        dates: &[u32],
        is_last: bool,
        now: Timestamp,
    ) -> Commit {
        let commit;
        (commit, self.fates) = page::absorb(
            self.rules,
            &mut self.memory.seen,
            &mut self.bookmark,
            items,
            dates,
            is_last,
            now,
        );
        items.iter().zip(&self.fates).for_each(|(item, fate)| self.report.count(item, *fate));
        commit
    }

    pub(super) fn commit_and_go_on(&mut self, commit: Commit) -> Step {
        self.memory.state.bookmark = Some(self.bookmark.clone().into());
        self.commit(Commit { hold: self.rules.holds_events(), ..commit })
    }

    pub(super) fn awaits_signal(&self) -> bool {
        self.bookmark.wait_is_over && self.rules.waiting.is_some_and(|rules| rules.await_signal)
    }
}
