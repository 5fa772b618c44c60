//! The steps of a poll. A [`Poll`] hands its caller one [`Step`] at a time, and the caller does the
//! I/O and reports the result.
//!
//! ```text
//! start ─▶ Fetch ─▶ Read ─▶ Commit ─▶ Finish
//!            ▲─ retry ─┘      │ ▲
//!            └── next page ───┤ │
//!                             └─┴─ LoadSlice, for each slice of a large page
//!                                  Unspool, for each earlier page of a `reverse` poll
//!                                  LoadKeyTexts, to name the keys that are gone
//! ```
//!
//! | File | What it handles |
//! | --- | --- |
//! | `start.rs` | Starting from the watermark, or resuming from a stored page. |
//! | `request.rs` | Building the [`Step::Fetch`] for a page. |
//! | `response.rs` | Handing a response to the hooks, and acting on their outcome. |
//! | `retry.rs` | A request that gave no page: retrying it, starting again or failing. |
//! | `paging.rs` | Checking that a page follows the one before it, with the help of `trail.rs`. |
//! | `page.rs` | Committing a good page, and reading the spool back. |
//! | `compared_pages.rs` | Recording a page for the comparison with another reading or listing. |
//! | `slices.rs` | A large page: storing its slices, and taking them back one by one. |
//! | `pass_end.rs` | The last page: moving the watermark, or starting the second reading. |
//! | `listing.rs` | Whether a pass reads the whole list, and what follows once it has. |
//! | `deletions.rs` | Turning the keys that are gone into events. |
//! | `windows.rs`, `window_listing.rs` | Going from one window to the next, and listings of those. |
//! | `forecast.rs` | The requests that may be sent ahead of their turn. |
//! | `finish.rs` | Building each commit, and ending the poll with the report of `report.rs`. |
//!
//! The state has three lifetimes. [`Poll`] holds what lasts for the whole poll, [`Pass`] what
//! belongs to one run through the pages, and [`PageRequest`] what belongs to one page's request.

mod compared_pages;
mod continuation;
mod deletions;
mod finish;
mod forecast;
mod listing;
mod page;
mod paging;
mod pass;
mod pass_end;
mod report;
mod request;
mod response;
mod retry;
mod slices;
mod start;
mod trail;
mod window_failures;
mod window_listing;
mod window_resends;
mod windows;

use std::time::Duration;

pub use forecast::{Forecast, Foresight};
pub use report::{FailureKind, PollReport};

use super::LoadedState;
use super::disposition::Decision;
use super::rules::PollRules;
use crate::base::json::Json;
use crate::base::time::Timestamp;
use crate::model::commit::Commit;
use crate::model::event::Parent;
use crate::model::hook::HookInput;
use crate::model::key_texts::KeyTextChanges;
use crate::model::request::Request;
use crate::model::response::Response;
use crate::model::retry::RetryPolicy;
use pass::Pass;
use request::PageRequest;
use slices::Staging;
use windows::Windows;

/// With more entries than this in the dedupe index, the end of a poll takes a while.
const MAX_KEYS_FOR_QUICK_FINISH: usize = 50_000;

/// What the caller of a [`Poll`] has to do next.
pub enum Step {
    /// The caller sends the request, and answers with [`Poll::fetched`].
    Fetch {
        /// How long to wait before sending.
        after: Duration,
        request: Request,
        /// The time of the last rejection, if the request keeps being rejected and should get a
        /// fresh token.
        rejected_at: Option<Timestamp>,
    },
    /// The caller runs the hooks, and answers with [`Poll::read`]. If it reads the body in slices,
    /// it first hands each to [`Poll::stage`].
    Read(Box<HookInput>),
    /// The caller loads the stored slice of this number, and answers with [`Poll::slice_loaded`].
    LoadSlice(u64),
    /// The caller loads the top page of the spool, and answers with [`Poll::unspooled`].
    Unspool,
    /// The caller loads the blocks of key texts after the one with this id, and answers with
    /// [`Poll::key_texts_loaded`].
    LoadKeyTexts(i64),
    /// The caller stores the commit and answers with [`Poll::committed`], or drops the poll if the
    /// commit fails.
    Commit(Box<Commit>),
    /// The poll is over, and takes no more answers.
    Finish(PollReport),
}

/// One poll of one source, from [`Poll::start`] to [`Step::Finish`].
pub struct Poll<'a> {
    rules: &'a PollRules,
    loaded: &'a mut LoadedState,
    /// The event that this poll runs for, if the source is a child in a chain.
    parent: Option<&'a Parent>,
    rng: fastrand::Rng,
    retry_policy: RetryPolicy,
    phase: Phase,
    pass: Pass,
    page_request: PageRequest,
    /// Whether a hook has reset the watermark, which it may do only once in a poll.
    has_reset: bool,
    /// How often a response that may have been lost has made the poll start again.
    restarts: u64,
    /// Why the last try has failed, until the caller has taken that for the [`Step::Fetch`] after it.
    retry_reason: Option<String>,
    /// Why the poll cannot go on to the next page, once it has taken the slices that it resumes.
    reason_to_restart: Option<&'static str>,
    /// The context of the current page's events as JSON, until the next commit takes it.
    event_context: Option<String>,
    /// What is known of the slices that have been stored for the current response.
    staging: Staging,
    /// What became of each item of the last page.
    decisions: Vec<Decision>,
    /// The changes to the texts of the keys, until the next commit takes them.
    key_texts: KeyTextChanges,
    /// This is present if the source has `window`.
    windows: Option<Box<Windows<'a>>>,
    report: PollReport,
}

/// How far a [`Poll`] has come.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The poll continues from where an earlier one stopped, and has not accepted a page yet.
    Resuming,
    /// The poll has started from the watermark, and has committed nothing since. Its next commit
    /// discards what an unfinished poll has left in the store.
    Starting,
    /// The poll is working through its pages.
    Running,
    /// The poll has handed out the last commit of a window, and another window follows.
    BetweenWindows,
    /// The poll has handed out its last commit.
    Finished,
}

impl Poll<'_> {
    /// Returns the step that follows a [`Step::Commit`].
    pub fn committed(&mut self, now: Timestamp) -> Step {
        if self.phase == Phase::Finished {
            return Step::Finish(self.report.clone());
        }
        if self.phase == Phase::BetweenWindows {
            return self.begin_next_window(now);
        }
        if let Some(step) = self.stored_step() {
            return step;
        }
        match self.reason_to_restart.take() {
            Some(reason) => self.restart(reason, now),
            None => self.fetch_next_page(now),
        }
    }

    /// Returns the step that goes on with items from the store, if the poll has any left there.
    fn stored_step(&self) -> Option<Step> {
        let bookmark = &self.pass.bookmark;
        if let Some(scan) = bookmark.key_text_scan {
            return Some(Step::LoadKeyTexts(scan.after));
        }
        match &bookmark.sliced_page {
            Some(page) => Some(Step::LoadSlice(page.next_slice)),
            None if bookmark.is_unspooling => Some(Step::Unspool),
            None => None,
        }
    }

    /// Returns whether [`Poll::committed`] may be called while the commit is still under way.
    pub fn can_continue_before_commit(&self) -> bool {
        let needs_request = self.stored_step().is_none();
        self.phase != Phase::Finished && (!needs_request || self.rules.can_repeat_requests())
    }

    /// Makes the poll fail where it would otherwise retry a request, or go on with another window.
    pub fn disable_retries(&mut self) {
        self.retry_policy.times = 0;
        if let Some(windows) = &mut self.windows {
            windows.stops_at_failure = true;
        }
    }

    /// Returns whether the dedupe index is large enough for the end of a poll to take a while.
    pub fn has_many_keys(&self) -> bool {
        self.loaded.dedupe_index.len() > MAX_KEYS_FOR_QUICK_FINISH
    }

    /// Returns the report of the poll so far.
    pub fn report(&self) -> &PollReport {
        &self.report
    }

    /// Returns a redacted description of the current request, and whether that is a retry.
    pub fn describe_request(&self) -> (&str, bool) {
        let is_retry = self.page_request.failed_tries > 0;
        (&self.page_request.description, is_retry)
    }

    /// Returns the failure that has led to the current [`Step::Fetch`], if one has.
    pub fn take_retry_reason(&mut self) -> Option<String> {
        self.retry_reason.take()
    }

    /// Returns the number of the current page, counted from 1 in each pass.
    pub fn page(&self) -> u64 {
        self.pass.bookmark.page
    }

    /// Returns what became of each item of the last page.
    pub fn decisions(&self) -> &[Decision] {
        &self.decisions
    }

    /// Returns what the watermark becomes if the poll ends here.
    pub fn watermark_so_far(&self) -> Option<Json> {
        let state = &self.loaded.state;
        self.rules
            .target_watermark(state, &self.pass.bookmark)
            .or_else(|| {
                self.rules
                    .source
                    .watermark(state, self.pass.bookmark.started)
            })
    }

    fn is_resuming(&self) -> bool {
        self.phase == Phase::Resuming
    }

    fn redact(&self, text: &str) -> String {
        self.rules.source.secrets().redact(text)
    }

    /// Returns a redacted excerpt of the response, to append to a message.
    fn quote(&self, response: &Response) -> String {
        response.quote(self.rules.source.secrets())
    }
}
