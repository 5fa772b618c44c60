//! The steps of a poll: fetch, read, commit, and on to the next page or the end.

mod accepting;
mod asking;
mod ending;

use std::collections::{BTreeMap, HashSet};
use std::hash::RandomState;
use std::time::Duration;

use tracing::{debug, warn};

use super::state::{Bookmark, Wait};
use super::{Commit, Fate, Memory, Parent, Rules, Status};

use crate::Timestamp;
use crate::fetch::{FetchError, Response, Retry};
use crate::json::Json;
use crate::logic::{Item, Labels, Progress, Question, Reading};
use crate::request::Request;
use crate::wording::excerpt;

const MAX_FAILED_RESUMES: u64 = 3;
const SAMPLES_OF_EACH_FATE: u64 = 10;

pub enum Step {
    /// Answer with [`Poll::fetched`].
    Fetch {
        after: Duration,
        request: Request,
    },
    /// Answer with [`Poll::read`].
    Read(Box<Question>),
    /// Answer with [`Poll::unspooled`] and the top page of the spool.
    Unspool,
    /// Answer with [`Poll::committed`], or drop the poll if the commit fails.
    Commit(Box<Commit>),
    Finish(Report),
}

#[derive(Debug, Default, Clone)]
pub struct Report {
    pub pages: u64,
    pub new: u64,
    pub repeated: u64,
    pub dead: u64,
    /// How many items met each fate.
    pub fates: BTreeMap<Fate, u64>,
    /// The keys of the first few that did.
    pub samples: Vec<(String, Fate)>,
    pub failure: Option<String>,
    /// The failure is of a kind that time can mend.
    pub may_pass: bool,
    /// The response that refused a chain's run.
    pub reply: Option<Json>,
}

impl Report {
    fn count(&mut self, item: &Item, fate: Fate) {
        let count = self.fates.entry(fate).or_default();
        *count += 1;
        if *count <= SAMPLES_OF_EACH_FATE
            && let Ok(Labels { key: Some(key), .. }) = &item.labels
        {
            self.samples.push((excerpt(key, 80), fate));
        }
        match fate {
            Fate::New | Fate::Changed | Fate::NotCompared => self.new += 1,
            Fate::SetAside => self.dead += 1,
            Fate::Deferred => {}
            _ => self.repeated += 1,
        }
    }
}

pub struct Poll<'a> {
    rules: &'a Rules,
    memory: &'a mut Memory,
    parent: Option<&'a Parent>,
    /// Of the current page's events.
    context: Option<String>,
    dice: fastrand::Rng,
    bookmark: Bookmark,
    /// On a page that an earlier poll left.
    is_resuming: bool,
    /// Nothing has been committed since the poll began from the watermark.
    is_fresh: bool,
    has_reset: bool,
    is_over: bool,
    retry: Retry,
    failed_tries: u64,
    visited: HashSet<u64>,
    hasher: RandomState,
    /// The current request and its status, for messages.
    exchange: String,
    etag_conditions: Option<String>,
    fates: Vec<Fate>,
    report: Report,
}

impl<'a> Poll<'a> {
    /// `seed` decides the events' ids and the jitter.
    pub fn start(
        rules: &'a Rules,
        memory: &'a mut Memory,
        parent: Option<&'a Parent>,
        now: Timestamp,
        seed: u64,
    ) -> (Self, Step) {
        let state = &mut memory.state;
        (state.status, state.scheduled_from, state.not_before) = (Status::Active, Some(now), None);
        state.wait = rules.waiting.map(|_| match state.wait.take() {
            Some(wait) => Wait { next_poll: None, ..wait },
            None => Wait { began: now, polls: 0, next_poll: None },
        });
        state.watermark = rules.source.renewed_watermark(state);
        let stored = state.bookmark.as_deref().cloned();
        let mut poll = Self {
            rules,
            memory,
            parent,
            context: None,
            dice: fastrand::Rng::with_seed(seed),
            bookmark: stored.clone().unwrap_or_else(|| Bookmark::first_page(String::new(), now)),
            is_resuming: true,
            is_fresh: false,
            has_reset: false,
            is_over: false,
            // A chain's run goes back to the store after a few tries, and so gives up its place.
            retry: Retry {
                times: rules.source.retry.times.min(if parent.is_some() { 2 } else { u64::MAX }),
                ..rules.source.retry
            },
            failed_tries: 0,
            visited: HashSet::new(),
            hasher: RandomState::new(),
            exchange: String::new(),
            etag_conditions: None,
            fates: Vec::new(),
            report: Report::default(),
        };
        let step = match stored {
            None => poll.begin(now),
            Some(stored) if stored.is_unspooling => Step::Unspool,
            Some(stored) if stored.failed_resumes >= MAX_FAILED_RESUMES => {
                poll.begin_again("it keeps failing", now)
            }
            Some(stored)
                if stored.requests
                    != rules.digest_requests(&poll.memory.state, &stored, parent) =>
            {
                poll.begin_again("the request has been edited", now)
            }
            Some(_) => poll.fetch(Duration::ZERO, now),
        };
        (poll, step)
    }

    pub fn fetched(&mut self, result: Result<Response, FetchError>, now: Timestamp) -> Step {
        let response = match result {
            Ok(response) => response,
            Err(FetchError::Paused(why, pause)) => return self.retry(why, pause, now),
            Err(error) if error.is_worth_retrying() => {
                return self.retry(error.text().into(), Duration::ZERO, now);
            }
            Err(error) => {
                self.report.may_pass = matches!(error, FetchError::Denied(_));
                return self.fail(error.text().into(), now);
            }
        };
        self.exchange += &format!(" → {}", response.status.as_u16());
        debug!(source = self.rules.source.name, "{}", self.exchange);
        if self.bookmark.page == 1 {
            self.bookmark.server_started = response.time("date");
        }
        Step::Read(Box::new(Question {
            is_success: self.rules.accepts(response.status),
            response,
            received: now,
            watermark: self.rules.watermark(&self.memory.state).cloned(),
            cursor: self.bookmark.cursor().cloned(),
            page: self.bookmark.page,
            total: self.bookmark.items,
            started: self.bookmark.started,
            parent: self.parent.cloned(),
            until: self.rules.ask_until(self.bookmark.wait_is_over),
        }))
    }

    pub fn read(&mut self, response: &Response, reading: Reading, now: Timestamp) -> Step {
        match reading {
            Reading::Retry(delay) => {
                let pause = delay.min(Retry::LONGEST_PAUSE).max(response.pause(now));
                self.retry(
                    format!("a hook asks for another try{}", self.quote(response)),
                    pause,
                    now,
                )
            }
            Reading::Reset if self.has_reset => {
                self.fail("a hook asks for a reset again, right after one".into(), now)
            }
            Reading::Reset => {
                warn!(
                    source = self.rules.source.name,
                    "the watermark has expired; going back to `initial_watermark`"
                );
                (self.has_reset, self.memory.state.watermark, self.memory.state.validator) =
                    (true, None, None);
                self.begin(now)
            }
            Reading::Refused => self.refused(response, now),
            Reading::Failed(why) => {
                if self.rules.waiting.is_some() {
                    self.memory.state.status = Status::Failed;
                }
                self.fail(why, now)
            }
            Reading::Broken(why) => self.fail(why, now),
            Reading::Pending(delay) => {
                self.report.pages += 1;
                self.finish(Commit::default(), Some(Progress::Pending(delay)), now)
            }
            Reading::Page(page) => self.accept(page, response, now),
        }
    }

    pub fn committed(&mut self, now: Timestamp) -> Step {
        if self.is_over {
            return Step::Finish(self.report.clone());
        }
        if self.bookmark.is_unspooling {
            return Step::Unspool;
        }
        if self.report.pages >= self.rules.source.max_pages {
            self.exchange.clear();
            self.report.may_pass = true;
            return self
                .fail(format!("stopped after `max_pages` ({}) in one go", self.report.pages), now);
        }
        self.fetch(Duration::ZERO, now)
    }

    /// Whether [`Poll::committed`] may be called while the commit is still under way.
    pub fn may_go_on_before_commit(&self) -> bool {
        !self.is_over && !self.bookmark.is_unspooling && self.rules.can_repeat_requests()
    }

    pub fn forgo_retries(&mut self) {
        self.retry.times = 0;
    }

    pub fn report(&self) -> &Report {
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
    pub fn fates(&self) -> &[Fate] {
        &self.fates
    }

    /// What the watermark becomes if the poll ends here.
    pub fn watermark_so_far(&self) -> Option<Json> {
        self.rules.next_watermark(&self.memory.state, &self.bookmark).or(self
            .rules
            .source
            .initial_watermark
            .clone())
    }

    fn hide(&self, text: &str) -> String {
        self.rules.source.route.secrets.hide(text)
    }

    fn quote(&self, response: &Response) -> String {
        response.quote(&self.rules.source.route.secrets)
    }
}
