//! The steps of a poll: fetch, read, commit, and on to the next page or the end.

mod finish;
mod page;
mod paging;
mod pass_end;
mod report;
mod request;
mod retry;

use std::time::Duration;

use http::StatusCode;
use tracing::{debug, warn};

pub use report::{FailureKind, PollReport};

use super::LoadedState;
use super::classify::Disposition;
use super::rules::PollRules;
use crate::base::json::Json;
use crate::base::time::Timestamp;
use crate::model::commit::Commit;
use crate::model::connection::FetchError;
use crate::model::event::Parent;
use crate::model::hook::{HookInput, HookOutcome};
use crate::model::page::WaitProgress;
use crate::model::request::Request;
use crate::model::response::Response;
use crate::model::retry::RetryPolicy;
use crate::model::state::{Bookmark, Validator, Wait, WaitStatus};
use paging::Trail;

const MAX_FAILED_RESUMES: u64 = 3;

pub enum Step {
    /// Answer with [`Poll::fetched`].
    Fetch {
        after: Duration,
        request: Request,
        /// If the request keeps being rejected, when it last was. It should get a fresh token.
        rejected_at: Option<Timestamp>,
    },
    /// Answer with [`Poll::read`].
    Read(Box<HookInput>),
    /// Answer with [`Poll::unspooled`] and the top page of the spool.
    Unspool,
    /// Answer with [`Poll::committed`], or drop the poll if the commit fails.
    Commit(Box<Commit>),
    Finish(PollReport),
}

pub struct Poll<'a> {
    rules: &'a PollRules,
    loaded: &'a mut LoadedState,
    parent: Option<&'a Parent>,
    /// Of the current page's events.
    context: Option<String>,
    rng: fastrand::Rng,
    bookmark: Bookmark,
    /// On a page that an earlier poll left.
    is_resuming: bool,
    /// Nothing has been committed since the poll began from the watermark.
    is_fresh: bool,
    has_reset: bool,
    is_over: bool,
    retry: RetryPolicy,
    failed_tries: u64,
    /// Whether an earlier try of this page may have reached the server without an answer to show for it.
    has_lost_answer: bool,
    /// How often a lost answer has made the poll start again.
    restarts: u64,
    /// The pages of this reading since the process took it up, which `max_pages` bounds.
    pages_in_one_go: u64,
    trail: Trail,
    /// The current request, without the headers that the poll adds.
    request: Option<Request>,
    /// The ETag of the reading's first page, if a later poll could send it.
    etag: Option<Validator>,
    /// The current request and its status, for messages.
    exchange: String,
    etag_conditions: Option<String>,
    dispositions: Vec<Disposition>,
    report: PollReport,
}

impl<'a> Poll<'a> {
    /// `seed` decides the events' ids and the jitter.
    pub fn start(
        rules: &'a PollRules,
        loaded: &'a mut LoadedState,
        parent: Option<&'a Parent>,
        now: Timestamp,
        seed: u64,
    ) -> (Self, Step) {
        let state = &mut loaded.state;
        (state.status, state.scheduled_from, state.not_before) =
            (WaitStatus::Active, Some(now), None);
        if rules.source.has_new_subject(state) {
            state.wait = None;
        }
        state.wait_subject = rules
            .waiting
            .as_ref()
            .map(|_| rules.source.fetch.subject.clone());
        state.wait = rules.waiting.as_ref().map(|_| match state.wait.take() {
            Some(wait) => Wait {
                next_poll: None,
                ..wait
            },
            None => Wait {
                began: now,
                polls: 0,
                next_poll: None,
            },
        });
        state.watermark = rules.source.renewed_watermark(state);
        let stored = state.bookmark.as_deref().cloned();
        let has_submitted = state.submission.is_some();
        let mut poll = Self {
            rules,
            loaded,
            parent,
            context: None,
            rng: fastrand::Rng::with_seed(seed),
            bookmark: stored
                .clone()
                .unwrap_or_else(|| Bookmark::first_page(String::new(), now)),
            is_resuming: true,
            is_fresh: false,
            has_reset: false,
            is_over: false,
            // A chain's run goes back to the store after a few tries, and so gives up its place.
            retry: RetryPolicy {
                times: rules.source.fetch.retry.times.min(if parent.is_some() {
                    2
                } else {
                    u64::MAX
                }),
                ..rules.source.fetch.retry
            },
            failed_tries: 0,
            has_lost_answer: true,
            restarts: 0,
            pages_in_one_go: 0,
            trail: Trail::default(),
            request: None,
            etag: None,
            exchange: String::new(),
            etag_conditions: None,
            dispositions: Vec::new(),
            report: PollReport::default(),
        };
        let step = match stored {
            None => poll.begin(now),
            Some(stored) if stored.is_unspooling => Step::Unspool,
            Some(stored) if stored.failed_resumes >= MAX_FAILED_RESUMES => {
                poll.begin_again("it keeps failing", now)
            }
            Some(stored)
                if stored.requests
                    != rules.digest_requests(&poll.loaded.state, &stored, parent) =>
            {
                poll.begin_again("the request has been edited", now)
            }
            Some(stored) if stored.is_server_side => {
                poll.begin_again("the server keeps the position, and may have moved on", now)
            }
            Some(_) => poll.resume(now),
        };
        poll.has_lost_answer |= has_submitted;
        (poll, step)
    }

    pub fn fetched(&mut self, result: Result<Response, FetchError>, now: Timestamp) -> Step {
        let response = match result {
            Ok(response) => response,
            Err(error) => return self.unanswered(error, now),
        };
        self.exchange += &format!(" → {}", response.status.as_u16());
        debug!(source = self.rules.source.name, "{}", self.exchange);
        if response.status == StatusCode::PARTIAL_CONTENT && !self.rules.asks_for_a_part() {
            let why = "the server answered 206, with only a part of the body\nIf each part is a whole page, list the status: `success = \"200,206\"`.";
            return self.reject(why.into(), &response, now);
        }
        if self.bookmark.page == 1 {
            self.bookmark.server_started = self.start_by_server(&response, now);
        }
        Step::Read(Box::new(HookInput {
            status: self.rules.meaning_of(response.status),
            response,
            received: now,
            watermark: self.rules.source.watermark(&self.loaded.state),
            cursor: self.bookmark.cursor().cloned(),
            page: self.bookmark.page,
            total: self.bookmark.total(),
            has_paged: self.loaded.state.full_page.is_some() || self.bookmark.page > 1,
            started: self.bookmark.started,
            parent: self.parent.cloned(),
            until: self.rules.ask_until(self.bookmark.wait_is_over),
        }))
    }

    /// Returns a time by the server's clock that is no later than the data in its answer. The `Date`
    /// is of the answer's end, and is rounded down to the second.
    fn start_by_server(&self, response: &Response, now: Timestamp) -> Option<Timestamp> {
        let date = response.time("date")?;
        let earliest = date - response.latency;
        let clocks_agree = date.timestamp() == now.timestamp();
        Some(if clocks_agree {
            earliest.max(self.bookmark.started.min(now - response.latency))
        } else {
            earliest
        })
    }

    pub fn read(&mut self, response: &Response, reading: HookOutcome, now: Timestamp) -> Step {
        match reading {
            _ if self.is_not_ready(response, &reading) => {
                let why = "the server answered 202 Accepted, and has no items yet".into();
                self.retry(why, response.pause(now), now)
            }
            HookOutcome::Retry(delay) => {
                self.note_rejection(response, now);
                let pause = delay.min(RetryPolicy::MAX_PAUSE).max(response.pause(now));
                let why = format!("a hook asks for another try{}", self.quote(response));
                self.retry(why, pause, now)
            }
            HookOutcome::Reset if self.has_reset => self.reject(
                "a hook asks for a reset again, right after one".into(),
                response,
                now,
            ),
            HookOutcome::Reset => {
                warn!(
                    source = self.rules.source.name,
                    "the watermark has expired; going back to `initial_watermark`"
                );
                self.has_reset = true;
                let state = &mut self.loaded.state;
                state.watermark = None;
                state.validator = None;
                state.stall = None;
                self.begin(now)
            }
            HookOutcome::Refused => self.refused(response, now),
            HookOutcome::Failed(why) => {
                // The server would answer the same key with the same error.
                self.loaded.state.submission = None;
                if self.rules.waiting.is_some() {
                    self.loaded.state.status = WaitStatus::Failed;
                }
                self.reject(why, response, now)
            }
            HookOutcome::Broken(why) => self.reject(why, response, now),
            HookOutcome::Pending(delay) => {
                self.report.pages += 1;
                self.finish(Commit::default(), Some(WaitProgress::Pending(delay)), now)
            }
            HookOutcome::Page(page) => self.accept(page, response, now),
        }
    }

    pub fn committed(&mut self, now: Timestamp) -> Step {
        if self.is_over {
            return Step::Finish(self.report.clone());
        }
        if self.bookmark.is_unspooling {
            return Step::Unspool;
        }
        self.fetch_next_page(now)
    }

    /// Whether [`Poll::committed`] may be called while the commit is still under way.
    pub fn may_go_on_before_commit(&self) -> bool {
        !self.is_over && !self.bookmark.is_unspooling && self.rules.can_repeat_requests()
    }

    pub fn forgo_retries(&mut self) {
        self.retry.times = 0;
    }

    /// Whether the index of keys is large enough for the end of a poll to take a while.
    pub fn has_many_keys(&self) -> bool {
        self.loaded.dedupe_index.len() > 50_000
    }

    pub fn report(&self) -> &PollReport {
        &self.report
    }

    /// The request that is due, with no secret; and whether it has been tried before.
    pub fn request_in_words(&self) -> (&str, bool) {
        (&self.exchange, self.failed_tries > 0)
    }

    pub fn page(&self) -> u64 {
        self.bookmark.page
    }

    /// What became of each item of the last page.
    pub fn dispositions(&self) -> &[Disposition] {
        &self.dispositions
    }

    /// What the watermark becomes if the poll ends here.
    pub fn watermark_so_far(&self) -> Option<Json> {
        let state = &self.loaded.state;
        self.rules
            .goal(state, &self.bookmark)
            .or_else(|| self.rules.source.watermark(state))
    }

    fn redact(&self, text: &str) -> String {
        self.rules.source.secrets().redact(text)
    }

    fn quote(&self, response: &Response) -> String {
        response.quote(self.rules.source.secrets())
    }
}
