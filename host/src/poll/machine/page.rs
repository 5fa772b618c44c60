//! A page that is good: what is stored of it, and where the poll goes from there.

use chrono::TimeDelta;

use super::paging::Objection;
use super::report::FailureKind;
use super::{Poll, Step};
use crate::base::json::Json;
use crate::base::time::Timestamp;
use crate::model::commit::{Commit, Spool, SpooledPage};
use crate::model::event::EventContext;
use crate::model::page::{Item, Page, WaitProgress};
use crate::model::recheck::Recheck;
use crate::model::request::Request;
use crate::model::response::Response;
use crate::poll::classify::Order;
use crate::poll::coverage::End;
use crate::poll::recheck::PageRows;
use crate::poll::{advance, classify, position};

impl Poll<'_> {
    pub(super) fn accept(&mut self, mut page: Page, response: &Response, now: Timestamp) -> Step {
        let next_request = self.request_after(&page);
        if let Some(objection) = self.objection(&page, response, next_request.as_ref()) {
            return self.object(objection, response, now);
        }
        self.note_paging(&page, response, next_request.as_ref());
        let dates = self.note_progress(&mut page, response, now);
        self.context = self.context_of(response);

        let Some(next) = page.next.take() else {
            let end = self.end_at(&page, response);
            if self.rules.source.paging.reverse {
                page.items.reverse();
            }
            return self.deliver(&page.items, Spool::Keep, page.progress, end, now);
        };
        let commit = if self.rules.source.paging.reverse {
            self.bookmark.spooled += 1;
            self.bookmark.held_bytes += page
                .items
                .iter()
                .map(|item| item.data.text().len() as u64)
                .sum::<u64>();
            let spooled = SpooledPage {
                items: page.items,
                context: self.context.take(),
            };
            Commit {
                spool: Spool::Push(spooled),
                ..Commit::default()
            }
        } else {
            let commit = self.classify(&page.items, &dates, Order::Earlier, now);
            if self.rules.holds_events() {
                self.bookmark.held_bytes += commit.size();
            }
            commit
        };
        self.bookmark.next = Some(next);
        self.bookmark.page += 1;
        self.store_bookmark();
        self.commit(Commit {
            hold: self.rules.holds_events(),
            ..commit
        })
    }

    fn object(&mut self, objection: Objection, response: &Response, now: Timestamp) -> Step {
        match objection {
            Objection::Fail(why) => self.reject(why, response, now),
            Objection::Circle => {
                // Going on from here would only walk the same circle.
                self.loaded.state.bookmark = None;
                self.loaded.state.repeats_position = None;
                let why =
                    "paging goes in a circle: this poll has had this page, with the same items";
                self.fail(FailureKind::Permanent, why.into(), now)
            }
            Objection::Restart(why) if self.restarts > self.retry.times => {
                self.loaded.state.bookmark = None;
                self.fail(FailureKind::Transient, why.into(), now)
            }
            Objection::Restart(why) => {
                self.restarts += 1;
                self.begin_again(why, now)
            }
        }
    }

    /// Learns from the `next` request how the API pages.
    fn note_paging(&mut self, page: &Page, response: &Response, next: Option<&Request>) {
        if page.next.is_some() {
            self.loaded.state.full_page = Some(page.rows.least);
        }
        let (Some(request), Some(next)) = (&self.request, next) else {
            return;
        };
        let is_repeated = self.repeats_a_request(next);
        match self.bookmark.page {
            1 => self.bookmark.is_server_side = self.loaded.state.repeats_position == Some(true),
            2 => self.loaded.state.repeats_position = Some(is_repeated),
            _ => {}
        }
        self.bookmark.is_server_side |= is_repeated;
        self.trail.add(request, page, response);
        if self.bookmark.page == 1 && self.bookmark.recheck.is_none() && self.rules.uses_watermark {
            let is_by_position =
                || position::is_by_position(request, next, page.rows.least, &page.items);
            if self
                .rules
                .source
                .paging
                .recheck
                .unwrap_or_else(is_by_position)
            {
                self.bookmark.recheck = Some(Recheck::default());
            }
        }
    }

    /// Adds the page to the bookmark. Returns the Unix time of each item's watermark, or 0.
    fn note_progress(&mut self, page: &mut Page, response: &Response, now: Timestamp) -> Vec<u32> {
        self.loaded.state.has_passed_an_item = self.has_passed_an_item(page);
        self.loaded.state.rejected_at = None;
        self.bookmark.has_silent_page |= self.is_silent(response);
        self.report.pages += 1;
        self.pages_in_one_go += 1;
        self.is_resuming = false;
        self.has_lost_answer = false;
        self.failed_tries = 0;

        let (rules, dedupe_index, bookmark) = (
            self.rules,
            &mut self.loaded.dedupe_index,
            &mut self.bookmark,
        );
        if rules.source.paging.reverse && bookmark.recheck.is_some() {
            let server_now = response.time("date").unwrap_or(now) + TimeDelta::seconds(1);
            advance::put_off_edited_rows(
                rules,
                dedupe_index,
                bookmark,
                &mut page.items,
                server_now,
            );
        }
        let dates = advance::note_watermarks(rules, dedupe_index, bookmark, &page.items);
        if let Some(recheck) = &mut bookmark.recheck {
            let rows = PageRows {
                number: bookmark.page,
                rows: page.rows.least,
                items: &page.items,
                is_last: page.next.is_none(),
            };
            recheck.note_page(
                dedupe_index,
                &rows,
                bookmark.greatest_watermark.as_ref(),
                rules.source.times,
            );
        }
        // A second reading's token would stand for rows that have been read only once.
        if page.response_watermark.is_some()
            && !bookmark
                .recheck
                .as_ref()
                .is_some_and(Recheck::is_second_reading)
        {
            bookmark.response_watermark = page.response_watermark.take();
        }
        bookmark.add_rows(page.rows);
        bookmark.wait_is_over |= page.progress == Some(WaitProgress::Done);
        bookmark.failed_resumes = 0;
        dates
    }

    fn context_of(&self, response: &Response) -> Option<String> {
        let source = &self.rules.source;
        let headers = source.output.keeps_headers.then(|| {
            response.redacted_headers(&mut response.credentials_redactor(source.secrets()))
        });
        (headers.is_some() || self.parent.is_some()).then(|| {
            let inherited = self
                .parent
                .map(|parent| parent.context.clone())
                .unwrap_or_default();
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
        self.deliver(&items, Spool::Pop, None, self.end_of_several_pages(), now)
    }

    /// Takes what is left once nothing is to be fetched: the last page, and then those in the spool.
    fn deliver(
        &mut self,
        items: &[Item],
        spool: Spool,
        progress: Option<WaitProgress>,
        end: End,
        now: Timestamp,
    ) -> Step {
        self.bookmark.is_unspooling = self.bookmark.spooled > 0;
        if !self.bookmark.is_unspooling {
            return self.end_reading(items, spool, progress, end, now);
        }
        let commit = self.classify(items, &[], Order::Earlier, now);
        self.store_bookmark();
        self.commit(Commit {
            spool,
            hold: true,
            ..commit
        })
    }

    pub(super) fn classify(
        &mut self,
        items: &[Item],
        dates: &[u32],
        order: Order,
        now: Timestamp,
    ) -> Commit {
        let (dedupe_index, bookmark) = (&mut self.loaded.dedupe_index, &mut self.bookmark);
        let (commit, dispositions) =
            classify::classify(self.rules, dedupe_index, bookmark, items, dates, order, now);
        items
            .iter()
            .zip(&dispositions)
            .for_each(|(item, disposition)| self.report.count(item, *disposition));
        self.dispositions = dispositions;
        commit
    }

    /// Makes the next commit store the place from which the poll goes on.
    pub(super) fn store_bookmark(&mut self) {
        self.bookmark.requests =
            self.rules
                .digest_requests(&self.loaded.state, &self.bookmark, self.parent);
        self.loaded.state.bookmark = Some(self.bookmark.clone().into());
    }
}
