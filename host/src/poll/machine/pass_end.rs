//! The end of a reading: works out its [`Coverage`], and applies that to all that depends on it.

use std::time::Duration;

use http::StatusCode;

use super::paging::Trail;
use super::{Poll, Step};
use crate::base::time::{Timestamp, between};
use crate::model::commit::{Commit, Spool};
use crate::model::hook::StatusMeaning;
use crate::model::page::{Item, Page, WaitProgress};
use crate::model::response::Response;
use crate::model::source::DedupeMode;
use crate::model::state::{Bookmark, Validator};
use crate::poll::classify::Order;
use crate::poll::coverage::{Confirmation, Coverage, End, Extent};
use crate::poll::position;
use crate::poll::rules::Paging;

impl Poll<'_> {
    /// Says how the reading ends, on a page that has no next one.
    pub(super) fn end_at(&mut self, page: &Page, response: &Response) -> End {
        let etag = response.header("etag");
        self.etag = etag
            .zip(self.etag_conditions.take())
            .map(|(etag, conditions)| Validator { etag, conditions });
        let has_no_content = response.status == StatusCode::NO_CONTENT
            || self.rules.meaning_of(response.status) == StatusMeaning::Empty;
        if self.bookmark.page > 1 || self.bookmark.has_silent_page {
            self.end_of_several_pages()
        } else if response.status == StatusCode::NOT_MODIFIED {
            End::Unchanged
        } else if has_no_content {
            End::NoContent
        } else {
            End::Stated {
                is_under_etag: self.is_under_etag(page),
            }
        }
    }

    pub(super) fn end_of_several_pages(&self) -> End {
        if self.bookmark.has_silent_page {
            End::Silent
        } else {
            End::Stated {
                is_under_etag: false,
            }
        }
    }

    /// A full page stays the same when rows are added after it, and only its next link appears. A
    /// weak ETag may be of the rows alone, and none covers a header.
    fn is_under_etag(&self, page: &Page) -> bool {
        let (Some(validator), Some(request)) = (&self.etag, &self.request) else {
            return false;
        };
        match self.rules.paging {
            Paging::None => true,
            Paging::InBody if !validator.etag.starts_with("W/") => true,
            _ => position::has_room(request, page.rows.most, self.loaded.state.full_page),
        }
    }

    /// Takes the last `items` of a reading, and ends the poll or starts its second reading.
    pub(super) fn end_reading(
        &mut self,
        items: &[Item],
        spool: Spool,
        progress: Option<WaitProgress>,
        end: End,
        now: Timestamp,
    ) -> Step {
        let goal = self.rules.goal(&self.loaded.state, &self.bookmark);
        let coverage = self.coverage(end, goal.is_some());
        let is_held_back = self.is_held_back(&coverage);
        let commit = Commit {
            spool,
            ..self.classify(items, &[], Order::Last { is_held_back }, now)
        };

        self.rules.advance(&mut self.loaded.state, goal, &coverage);
        if coverage.end != End::Unchanged {
            // After a 304, a watermark that is held back would never catch up.
            let is_usable = coverage.is_under_etag() && !is_held_back;
            self.loaded.state.validator = self.etag.take().filter(|_| is_usable);
        }
        self.age_keys(&coverage, is_held_back, now);
        if coverage.confirmation == Confirmation::Due {
            self.begin_second_reading();
            return self.commit(Commit {
                finish_poll: true,
                ..commit
            });
        }
        self.report.is_sweep_due = self.is_sweep_due(&coverage);
        let progress = if self.bookmark.wait_is_over {
            Some(WaitProgress::Done)
        } else {
            progress
        };
        let hold = self.awaits_signal();
        self.finish(
            Commit {
                finish_poll: !hold,
                hold,
                ..commit
            },
            progress,
            now,
        )
    }

    fn coverage(&self, end: End, would_move: bool) -> Coverage {
        // A source that waits for a signal is never polled again.
        let passes_rows = would_move && end != End::Silent && !self.awaits_signal();
        let confirmation = match &self.bookmark.recheck {
            Some(recheck) if passes_rows => recheck.confirmation(),
            _ => Confirmation::Needless,
        };
        let extent = if self.rules.uses_watermark {
            Extent::Stretch
        } else {
            Extent::Listing
        };
        Coverage {
            end,
            extent,
            confirmation,
        }
    }

    /// Whether the watermark stays short of some of the items, so that they will be read again.
    fn is_held_back(&self, coverage: &Coverage) -> bool {
        let is_short = self.bookmark.has_recent_item
            || self.bookmark.ceiling.is_some()
            || coverage.end == End::Silent
            || coverage.confirmation != Confirmation::Needless;
        coverage.extent == Extent::Stretch && is_short
    }

    fn age_keys(&mut self, coverage: &Coverage, is_held_back: bool, now: Timestamp) {
        let (state, dedupe_index) = (&self.loaded.state, &mut self.loaded.dedupe_index);
        // Keys age only from one whole answer to the next.
        let elapsed = match state.last_success {
            Some(last) if state.failures <= self.bookmark.stops && coverage.ages_keys() => {
                between(last, now).min(self.rules.longest_gap(last))
            }
            _ => Duration::ZERO,
        };
        if coverage.confirmation != Confirmation::Due {
            dedupe_index.drop_places();
        }
        if is_held_back || coverage.ages_keys() {
            dedupe_index.carry_over(is_held_back && self.rules.dedupe == DedupeMode::Off);
        }
        dedupe_index.finish_poll(elapsed, self.rules.source.dedupe.remember);
    }

    fn begin_second_reading(&mut self) {
        let first = std::mem::take(&mut self.bookmark);
        let began = first.began();
        let mut recheck = first.recheck;
        recheck
            .iter_mut()
            .for_each(|recheck| recheck.begin_second_reading(began, first.page));
        self.bookmark = Bookmark {
            events: first.events,
            stops: first.stops,
            greatest_watermark: first.greatest_watermark,
            response_watermark: first.response_watermark,
            wait_is_over: first.wait_is_over,
            recheck,
            ..Bookmark::first_page(first.poll_id, first.started)
        };
        self.trail = Trail::default();
        self.pages_in_one_go = 0;
        self.store_bookmark();
    }

    /// A sweep reads the state of every child, so it waits until a tenth of `remember` has passed.
    fn is_sweep_due(&mut self, coverage: &Coverage) -> bool {
        let (horizon, state) = (self.loaded.dedupe_index.horizon(), &mut self.loaded.state);
        let is_due = self.rules.is_keyed_parent()
            && coverage.is_whole_listing()
            && horizon
                > state.swept_at.map_or(Duration::ZERO, |at| {
                    at + self.rules.source.dedupe.remember / 10
                });
        if is_due {
            state.swept_at = Some(horizon);
        }
        is_due
    }

    fn awaits_signal(&self) -> bool {
        self.bookmark.wait_is_over
            && self
                .rules
                .waiting
                .as_ref()
                .is_some_and(|rules| rules.await_signal)
    }
}
