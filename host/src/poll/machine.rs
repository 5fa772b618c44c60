//! The steps of a poll: fetch, read, commit, and on to the next page or the end.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use http::header::IF_NONE_MATCH;
use http::{Method, StatusCode};
use tracing::{debug, warn};

use super::state::{Bookmark, Validator, Wait};
use super::{Commit, EventContext, Fate, Memory, Parent, Rules, Spool, SpooledPage, Status, page};

use crate::fetch::{FetchError, Response, Retry};
use crate::json::Json;
use crate::logic::{Item, Next, Page, Progress, Question, Reading, record};
use crate::request::{IDEMPOTENCY_KEY, Request, without_login};
use crate::schedule::{after, between};
use crate::{Timestamp, wording};

const MAX_FAILED_RESUMES: u64 = 3;

pub enum Step {
    /// Answer with [`Poll::fetched`].
    Fetch {
        after: Duration,
        request: Request,
    },
    /// Answer with [`Poll::read`].
    Read(Question),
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
    pub failure: Option<String>,
    /// The failure is of a kind that time can mend.
    pub may_pass: bool,
    /// The response that refused a chain's run.
    pub reply: Option<Json>,
}

impl Report {
    fn count(&mut self, fate: Fate) {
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
        let stored = state.bookmark.clone();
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
            retry: rules.source.retry,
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
        Step::Read(Question {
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
        })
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

    /// Whether [`Poll::committed`] may be called while the commit is still under way. A GET can be
    /// sent again if that fails; any other request must not get ahead of the store.
    pub fn may_go_on_before_commit(&self) -> bool {
        !self.is_over
            && !self.bookmark.is_unspooling
            && self.rules.source.request.method == Method::GET
    }

    pub fn forgo_retries(&mut self) {
        self.retry.times = 0;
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

    /// Starts from the watermark. What an unfinished poll has delivered will be skipped.
    fn begin(&mut self, now: Timestamp) -> Step {
        // The time keeps ids apart even if two seeds should ever be equal.
        let poll_id = format!("{:x}{:016x}", now.timestamp_millis(), self.dice.u64(..));
        self.bookmark = Bookmark::first_page(poll_id, now);
        self.memory.state.bookmark = None;
        self.memory.seen.begin_poll(self.rules.holds_events());
        self.visited.clear();
        (self.is_resuming, self.is_fresh, self.failed_tries) = (false, true, 0);
        // In a chain a POST starts a job, which a crash or a lost answer must not start twice.
        if self.rules.source.is_in_chain
            && self.rules.source.request.submits()
            && self.memory.state.submission.is_none()
        {
            self.memory.state.submission = Some(self.bookmark.poll_id.clone());

            return self.commit(Commit::default());
        }
        self.fetch(Duration::ZERO, now)
    }

    fn begin_again(&mut self, why: &str, now: Timestamp) -> Step {
        let page = self.bookmark.page;
        warn!(
            source = self.rules.source.name,
            "starting again from the watermark, not from page {page}: {why}"
        );
        self.begin(now)
    }

    fn fetch(&mut self, after: Duration, now: Timestamp) -> Step {
        self.exchange.clear();
        let request = self.rules.request(&self.memory.state, &self.bookmark, self.parent).and_then(
            |request| {
                self.exchange =
                    format!("{} {}", request.method, self.hide(&without_login(&request.url)));
                self.rules.source.route.origins.permit(&request.url).map(|()| request)
            },
        );
        match request {
            Ok(mut request) => {
                self.etag_conditions = self
                    .rules
                    .etag_conditions(&request, self.parent)
                    .filter(|_| self.bookmark.page == 1);
                let validator = self
                    .memory
                    .state
                    .validator
                    .as_ref()
                    .filter(|known| Some(&known.conditions) == self.etag_conditions.as_ref());
                request.headers.extend(
                    validator.and_then(|known| Some((IF_NONE_MATCH, known.etag.parse().ok()?))),
                );
                if self.rules.source.request.submits() {
                    let submission =
                        self.memory.state.submission.as_ref().unwrap_or(&self.bookmark.poll_id);
                    let key = super::rules::digest(
                        &format!("{submission} {}", self.bookmark.page),
                        std::slice::from_ref(&request),
                    );
                    request
                        .headers
                        .entry(IDEMPOTENCY_KEY)
                        .or_insert(key.parse().expect("it is hex"));
                }
                let position =
                    self.bookmark.next.clone().unwrap_or_else(|| Next::Url(request.url.clone()));
                self.visited.insert(self.hasher.hash_one(position));
                Step::Fetch { after, request }
            }
            Err(error) => self.fail(self.hide(&format!("{error:#}")), now),
        }
    }

    fn retry(&mut self, why: String, pause: Duration, now: Timestamp) -> Step {
        let retry = self.retry;
        self.failed_tries += 1;
        let delay = retry.delay_after(self.failed_tries, self.dice.f64()).max(pause);
        let is_too_late = self
            .rules
            .deadline(&self.memory.state)
            .is_some_and(|deadline| after(now, delay) > deadline);
        if self.failed_tries > retry.times || is_too_late {
            self.memory.state.not_before = Some(after(now, pause));
            self.report.may_pass = true;
            let tries = if self.failed_tries > 1 {
                format!(" (tried {} times)", self.failed_tries)
            } else {
                String::new()
            };
            return self.fail(why + &tries, now);
        }
        let (page, wait) = (self.bookmark.page, wording::duration(delay));
        warn!(source = self.rules.source.name, "page {page}: {why}; trying again in {wait}");
        self.fetch(delay, now)
    }

    fn refused(&mut self, response: &Response, now: Timestamp) -> Step {
        let why = format!("the server answered {}{}", response.status, self.quote(response));
        self.report.reply =
            self.parent.map(|_| record::of_refusal(response, &self.rules.source.route.secrets));
        if response.is_worth_retrying() {
            self.retry(why, response.pause(now), now)
        } else if self.is_resuming
            && response.status.is_client_error()
            && !matches!(response.status.as_u16(), 401 | 403)
        {
            self.begin_again(&why, now)
        } else {
            self.fail(why, now)
        }
    }

    fn accept(&mut self, page: Page, response: &Response, now: Timestamp) -> Step {
        let should_have_body = response.status != StatusCode::NO_CONTENT
            && self.rules.source.request.method != Method::HEAD;
        if self.bookmark.page > 1 && should_have_body && response.is_empty() {
            return self
                .fail("the body is empty, though the page before said there was more".into(), now);
        }
        if page.next.as_ref().is_some_and(|next| self.visited.contains(&self.hasher.hash_one(next)))
        {
            // Going on from here would only walk the same circle.
            self.memory.state.bookmark = None;
            return self.fail(
                "paging goes in a circle: the next page is one that this poll has had".into(),
                now,
            );
        }
        let has_good_item = page.items.iter().any(|item| item.labels.is_ok());
        self.memory.state.has_passed_an_item |= has_good_item;
        if let Some(Err(why)) = page.items.first().map(|item| &item.labels)
            && !self.memory.state.has_passed_an_item
        {
            return self.fail(
                format!(
                    "{why}\nNo item has ever passed this hook, so the hook is taken to be wrong."
                ),
                now,
            );
        }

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

    fn context_of(&self, response: &Response) -> Option<String> {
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
    fn deliver(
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

    fn absorb(&mut self, items: &[Item], dates: &[u32], is_last: bool, now: Timestamp) -> Commit {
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
        self.fates.iter().for_each(|fate| self.report.count(*fate));
        commit
    }

    fn commit_and_go_on(&mut self, commit: Commit) -> Step {
        self.memory.state.bookmark = Some(self.bookmark.clone());
        self.commit(Commit { hold: self.rules.holds_events(), ..commit })
    }

    fn awaits_signal(&self) -> bool {
        self.bookmark.wait_is_over && self.rules.waiting.is_some_and(|rules| rules.await_signal)
    }

    fn finish(&mut self, commit: Commit, progress: Option<Progress>, now: Timestamp) -> Step {
        let state = &mut self.memory.state;
        (state.bookmark, state.last_success, state.last_error, state.failures) =
            (None, Some(now), None, 0);
        if let Some(wait) = &mut state.wait {
            wait.polls += 1;
            match progress {
                Some(Progress::Done) => {
                    state.status = if commit.hold { Status::Waiting } else { Status::Done }
                }
                Some(Progress::Pending(Some(delay))) => {
                    wait.next_poll = Some(after(now, self.rules.cap_interval(delay)))
                }
                _ => {}
            }
        }
        state.submission = None;
        let is_success_for_good = state.wait.is_none() || state.status == Status::Done;
        self.end(Commit { is_success_for_good, ..commit }, now)
    }

    fn fail(&mut self, why: String, now: Timestamp) -> Step {
        let state = &mut self.memory.state;
        let (cause, advice) = why.split_once('\n').unwrap_or((&why, ""));
        let lines = [&format!("page {}: {cause}", self.bookmark.page), &self.exchange, advice];
        self.report.failure =
            Some(lines.into_iter().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"));
        state.failures += 1;
        // The server would answer the same key with the same refusal.
        state.submission.take_if(|_| !self.report.may_pass);
        state.not_before =
            state.not_before.max(Some(after(now, self.rules.pause_after_failures(state.failures))));
        if let Some(stored) = state.bookmark.as_mut().filter(|_| self.is_resuming) {
            stored.failed_resumes += 1;
        }
        if let Some(wait) = &mut state.wait {
            wait.polls += 1;
        }
        self.end(Commit::default(), now)
    }

    fn end(&mut self, commit: Commit, now: Timestamp) -> Step {
        let state = &mut self.memory.state;
        if state.status == Status::Active
            && let Some(reason) = self.rules.reason_to_give_up(state, now)
        {
            state.status = Status::Failed;
            self.report.failure = Some(
                [reason]
                    .into_iter()
                    .chain(self.report.failure.take())
                    .collect::<Vec<_>>()
                    .join("\n"),
            );
        }
        state.last_error = self.report.failure.clone();
        self.is_over = true;
        self.commit(commit)
    }

    fn commit(&mut self, commit: Commit) -> Step {
        Step::Commit(Box::new(Commit {
            discard_unfinished: std::mem::take(&mut self.is_fresh),
            keys: self.memory.seen.take_log(),
            context: self.context.take(),
            state: self.memory.state.clone(),
            ..commit
        }))
    }

    fn hide(&self, text: &str) -> String {
        self.rules.source.route.secrets.hide(text)
    }

    fn quote(&self, response: &Response) -> String {
        response.quote(&self.rules.source.route.secrets)
    }
}
