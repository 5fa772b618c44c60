//! Takes a [`Page`] from the hooks: records it in the bookmark, and commits its events together
//! with the position of the next page.
//!
//! A `reverse` poll pushes its pages onto the spool instead. Once the last page has arrived, it
//! takes them back one by one, as [`SpooledPage`]s.

use std::time::Duration;

use chrono::TimeDelta;
use http::StatusCode;

use super::paging::PageProblem;
use super::report::FailureKind;
use super::{Phase, Poll, Step};
use crate::base::json::Json;
use crate::base::time::Timestamp;
use crate::model::commit::{Commit, Spool, SpooledPage};
use crate::model::event::{Envelope, EventContext};
use crate::model::page::{Item, Page, WaitProgress};
use crate::model::response::Response;
use crate::model::slice::Sequel;
use crate::poll::advance;
use crate::poll::classify::{Classifier, PageOrder};
use crate::poll::coverage::End;
use crate::poll::recheck::PageRows;

impl Poll<'_> {
    /// Returns the step after the hooks have found `page` in `response`.
    pub(super) fn handle_page(
        &mut self,
        mut page: Page,
        response: &Response,
        now: Timestamp,
    ) -> Step {
        if page.slices > 0 {
            page.items = self.staging.take_outline();
        }
        let next_request = self.request_after(&page);
        if let Some(problem) = self.find_problem(&page, response, next_request.as_ref()) {
            return self.handle_problem(problem, response, now);
        }
        self.learn_pagination(&page, response, next_request.as_ref());
        self.record_acceptance(&page, response);
        // A second reading's token would stand for rows that have been read only once.
        if page.response_watermark.is_some() && !self.pass.bookmark.is_second_reading() {
            self.pass.bookmark.response_watermark = page.response_watermark.take();
        }
        let sequel = Sequel {
            etag: match page.next {
                Some(_) => None,
                None => self.usable_etag(&page, response),
            },
            next: page.next.clone(),
            progress: page.progress,
            server_time: response.time("date").unwrap_or(now),
            context: self.event_context_of(Some(response)),
        };
        let dropped_rows = self.record_dropped_rows(&page, response);
        self.begin_listed_page(page.rows, dropped_rows);
        if page.slices > 0 {
            self.record_rows(&page, dropped_rows);
            return self.begin_slices(page.slices, sequel);
        }
        let item_times = self.record_items(&mut page.items, &sequel);
        self.record_rows(&page, dropped_rows);
        self.commit_page_end(page.items, &item_times, sequel, response.status, now)
    }

    /// Commits the last `items` of a page, or all of them, and moves on to what follows the page.
    pub(super) fn commit_page_end(
        &mut self,
        mut items: Vec<Item>,
        item_times: &[u32],
        sequel: Sequel,
        status: StatusCode,
        now: Timestamp,
    ) -> Step {
        self.end_listed_page(sequel.next.is_none(), status);
        self.event_context = sequel.context;
        let commit = if sequel.next.is_some() {
            self.classify_or_spool(items, item_times, now)
        } else {
            let continues = self.continue_listing(&mut items);
            if self.rules.source.paging.reverse {
                items.reverse();
            }
            if !continues {
                self.pass.etag = sequel.etag;
                let end = self.end_at(status);
                return self.commit_remaining(&items, Spool::Keep, sequel.progress, end, now);
            }
            let commit = self.classify(&items, &[], PageOrder::Earlier, now);
            self.hold_if_needed(commit)
        };
        self.pass.bookmark.next = sequel.next;
        self.pass.bookmark.page += 1;
        self.store_bookmark();
        self.commit(commit)
    }

    /// Returns the commit for items that are not the last of their pass.
    pub(super) fn classify_or_spool(
        &mut self,
        items: Vec<Item>,
        item_times: &[u32],
        now: Timestamp,
    ) -> Commit {
        let commit = if self.rules.source.paging.reverse {
            self.spool(items)
        } else {
            self.classify(&items, item_times, PageOrder::Earlier, now)
        };
        self.hold_if_needed(commit)
    }

    /// Has the commit hold its events, if they are to wait for the poll's end.
    fn hold_if_needed(&mut self, mut commit: Commit) -> Commit {
        commit.hold = self.rules.holds_events();
        if commit.hold {
            self.pass.bookmark.held_bytes += commit.size();
        }
        commit
    }

    /// Takes the page that a [`Step::Unspool`] has asked for, and returns the next step.
    pub fn unspooled(&mut self, page: SpooledPage, now: Timestamp) -> Step {
        let SpooledPage { mut items, context } = page;
        self.event_context = context;
        items.reverse();
        self.pass.bookmark.spooled -= 1;
        self.commit_remaining(&items, Spool::Pop, None, self.end_of_several_pages(), now)
    }

    fn handle_problem(
        &mut self,
        problem: PageProblem,
        response: &Response,
        now: Timestamp,
    ) -> Step {
        match problem {
            PageProblem::Invalid(reason) => self.reject(reason, response, now),
            PageProblem::Outdated => self.fetch(Duration::ZERO, now),
            PageProblem::Cycle => {
                // Going on from here would only walk the same circle.
                self.loaded.state.bookmark = None;
                self.loaded.state.repeats_position = None;
                let reason =
                    "paging goes in a circle: this poll has had this page, with the same items";
                self.fail(FailureKind::Permanent, reason.into(), now)
            }
            PageProblem::LostPosition(reason) if self.restarts > self.retry_policy.times => {
                self.loaded.state.bookmark = None;
                self.fail(FailureKind::Transient, reason.into(), now)
            }
            PageProblem::LostPosition(reason) => {
                self.restarts += 1;
                self.restart(reason, now)
            }
        }
    }

    /// Counts an accepted page, and forgets the failures that came before it.
    fn record_acceptance(&mut self, page: &Page, response: &Response) {
        self.loaded.state.has_passed_an_item = self.has_passed_an_item(page);
        self.loaded.state.rejected_at = None;
        self.report.pages += 1;
        self.pass.pages_in_one_go += 1;
        self.pass.bookmark.has_silent_page |= self.lacks_body(response);
        self.note_empty_continuation(response);
        self.pass.bookmark.failed_resumes = 0;
        self.page_request.reset_tries();
        if self.is_resuming() {
            self.phase = Phase::Running;
        }
    }

    /// Adds the items of a page or slice to the bookmark, and returns the Unix time of each, or 0. In
    /// a `reverse` poll, it removes the items that have to wait for the next pass.
    pub(super) fn record_items(&mut self, items: &mut Vec<Item>, sequel: &Sequel) -> Vec<u32> {
        self.record_listed_items(items, sequel.next.is_none());
        let rules = self.rules;
        let index = &mut self.loaded.dedupe_index;
        let bookmark = &mut self.pass.bookmark;
        if rules.source.paging.reverse && bookmark.recheck.is_some() {
            let server_now = sequel.server_time + TimeDelta::seconds(1);
            advance::postpone_edited_rows(rules, index, bookmark, items, server_now);
        }
        let item_times = advance::record_item_watermarks(rules, index, bookmark, items);
        if sequel.next.is_some() {
            advance::remember_item_times(rules, index, bookmark, items, &item_times);
        }
        item_times
    }

    /// Adds the page's rows, and whether it ends the wait, to the bookmark.
    fn record_rows(&mut self, page: &Page, dropped_rows: u64) {
        let bookmark = &mut self.pass.bookmark;
        if let Some(recheck) = &mut bookmark.recheck {
            let rows = PageRows {
                number: bookmark.page,
                rows: page.rows,
                dropped_rows,
                items: &page.items,
                is_last: page.next.is_none(),
                is_in_order: self.rules.reads_in_order(bookmark.page),
            };
            recheck.record_page(
                &mut self.loaded.dedupe_index,
                &rows,
                bookmark.greatest_watermark.as_ref(),
                self.rules.source.times,
            );
        }
        bookmark.add_rows(page.rows);
        bookmark.wait_is_over |= page.progress == Some(WaitProgress::Done);
    }

    /// Returns the [`EventContext`] of this poll's events as JSON, if they have one. A deletion comes
    /// in no `response`.
    pub(super) fn event_context_of(&self, response: Option<&Response>) -> Option<String> {
        let source = &self.rules.source;
        let is_existing = self.loaded.state.is_first_poll;
        if !source.output.keeps_headers && self.parent.is_none() && !is_existing {
            return None;
        }
        let mut context = match self.parent {
            Some(parent) => parent.context.clone(),
            None => EventContext::default(),
        };
        context.headers.clear();
        context.is_existing = is_existing;
        if source.output.keeps_headers
            && let Some(response) = response
        {
            let mut redactor = response.credentials_redactor(source.secrets());
            let headers = response.redacted_headers(&mut redactor);
            context.headers.extend(headers);
        }
        Some(Json::of(&context).to_string())
    }

    /// Returns the commit that pushes `items` onto the spool, and counts them as held.
    fn spool(&mut self, items: Vec<Item>) -> Commit {
        let bytes: u64 = items.iter().map(|item| item.data.text().len() as u64).sum();
        // The store's thread would otherwise work these out, and hold up all other sources.
        for item in &items {
            item.fingerprint();
        }
        self.pass.bookmark.spooled += 1;
        self.pass.bookmark.held_bytes += bytes;
        let page = SpooledPage {
            items,
            context: self.event_context.take(),
        };
        Commit {
            spool: Spool::Push(page),
            ..Commit::default()
        }
    }

    /// Commits one of the pages that remain once nothing is to be fetched: the last page, and then
    /// those in the spool. The last of them ends the pass.
    fn commit_remaining(
        &mut self,
        items: &[Item],
        spool: Spool,
        progress: Option<WaitProgress>,
        end: End,
        now: Timestamp,
    ) -> Step {
        self.pass.bookmark.is_unspooling = self.pass.bookmark.spooled > 0;
        if !self.pass.bookmark.is_unspooling {
            return self.end_pass(items, spool, progress, end, now);
        }
        let mut commit = self.classify(items, &[], PageOrder::Earlier, now);
        commit.spool = spool;
        commit.hold = true;
        self.store_bookmark();
        self.commit(commit)
    }

    /// Returns a commit with the events and dead letters among `items`, and counts all items in the
    /// report. `item_times` are from [`Self::record_items`], or empty.
    pub(super) fn classify(
        &mut self,
        items: &[Item],
        item_times: &[u32],
        order: PageOrder,
        now: Timestamp,
    ) -> Commit {
        let envelope = self.envelope(now);
        let classifier = Classifier {
            rules: self.rules,
            state: &self.loaded.state,
            key_texts: &mut self.key_texts,
            dedupe_index: &mut self.loaded.dedupe_index,
            bookmark: &mut self.pass.bookmark,
            order,
        };
        let (mut commit, decisions) = classifier.classify(items, item_times, &envelope);
        for (item, decision) in items.iter().zip(&decisions) {
            self.report.count(item.key(), decision.disposition);
        }
        self.count_missed(items, &decisions);
        for (_, event) in &commit.deferred {
            let deferred = &mut self.pass.bookmark.deferred;
            *deferred = deferred.saturating_add_signed(if event.is_some() { 1 } else { -1 });
        }
        self.decisions = decisions;
        if commit.introductions.events.count > 0 {
            commit.introductions.context = Some(self.context_of_introductions());
        }
        commit
    }

    /// Returns the [`EventContext`] of the current page as JSON, but for items that were there before.
    fn context_of_introductions(&self) -> String {
        let context = EventContext {
            is_existing: true,
            ..EventContext::parse(self.event_context.as_deref()).unwrap_or_default()
        };
        Json::of(&context).to_string()
    }

    /// Returns the envelope for the events of one commit.
    pub(super) fn envelope(&self, now: Timestamp) -> Envelope {
        let lineage = self
            .parent
            .map_or(&[][..], |parent| &parent.context.lineage);
        let rules = self.rules;
        let poll_id = &self.pass.bookmark.poll_id;
        Envelope::new(&rules.source.name, rules.is_split, lineage, poll_id, now)
    }

    /// Makes the next commit store the position from which the poll goes on.
    pub(super) fn store_bookmark(&mut self) {
        // A position from before an edit of the request must still show that after a crash.
        if self.reason_to_restart.is_none() {
            self.pass.bookmark.requests = self.digest_requests();
        }
        self.loaded.state.bookmark = Some(Box::new(self.pass.bookmark.clone()));
    }
}
