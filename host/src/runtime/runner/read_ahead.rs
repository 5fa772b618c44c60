//! A [`ReadAhead`] sends a poll's requests before their turn, and keeps the responses until the poll
//! asks for them.
//!
//! Each [`Forecast`] gets a [`Prefetch`]: a task that fetches its page and runs the hooks on it, and for
//! a window goes on through the further pages. The poll gets an [`EarlyResponse`] only if it asks
//! for the very same request, so it has the same pages in the same order as without any.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::base::time::{Timestamp, clock};
use crate::hooks::Part;
use crate::model::connection::FetchError;
use crate::model::hook::{HookCall, HookInput, HookOutcome, PollPosition, StatusMeaning};
use crate::model::page::Page;
use crate::model::request::Request;
use crate::model::response::Response;
use crate::poll::{Forecast, Foresight, Poll};
use crate::runtime::api::SourceApi;
use crate::runtime::page_memory::Reservation;
use crate::runtime::shared::Shared;

/// The requests of one poll. Dropping this cancels those that were sent early.
pub struct ReadAhead {
    fetcher: Fetcher,
    prefetches: Vec<Prefetch>,
}

/// Sends the requests of one poll, no more than `parallel` at once.
#[derive(Clone)]
struct Fetcher {
    api: Arc<SourceApi>,
    shared: Arc<Shared>,
    slots: Arc<Semaphore>,
}

/// The early responses for one page, or for the pages of one window.
struct Prefetch {
    foresight: Foresight,
    pass_id: String,
    /// The number of the page that its next response is for.
    page: u64,
    responses: mpsc::UnboundedReceiver<Result<EarlyResponse>>,
    _task: JoinSet<()>,
}

/// The result of a request that was sent before its turn.
pub struct EarlyResponse {
    request: Request,
    pub result: Result<Response, FetchError>,
    pub received: Instant,
    pub is_guessed: bool,
    /// What the hooks have made of it, if that is a page.
    pub reading: Option<EarlyReading>,
    /// The number of the page that the prefetch goes on with, if it does.
    next_page: Option<u64>,
    /// The prefetch goes on at once if it has got room for this response, and otherwise when this sender
    /// is dropped.
    _room: Result<Reservation, oneshot::Sender<()>>,
}

/// The page that the hooks have found in an early response.
pub struct EarlyReading {
    position: PollPosition,
    page: Page,
    calls: Vec<HookCall>,
}

impl EarlyReading {
    /// Returns the hooks' outcome and calls, unless the poll has come to the page in another state
    /// than was foreseen.
    pub fn at(self, position: &PollPosition) -> Option<(HookOutcome, Vec<HookCall>)> {
        let foreseen = &self.position;
        let is_same = foreseen.total == position.total
            && foreseen.cursor == position.cursor
            && foreseen.until == position.until;
        is_same.then_some((HookOutcome::Page(self.page), self.calls))
    }
}

impl ReadAhead {
    /// Returns one that has sent nothing yet.
    pub fn new(api: &Arc<SourceApi>, shared: &Arc<Shared>) -> Self {
        let fetcher = Fetcher {
            api: api.clone(),
            shared: shared.clone(),
            slots: Semaphore::new(api.rules.source.paging.parallel).into(),
        };
        Self {
            fetcher,
            prefetches: Vec::new(),
        }
    }

    /// Starts a prefetch for each of the poll's upcoming windows, and ends those that it has passed by.
    pub fn follow_windows(&mut self, poll: &Poll<'_>) {
        self.prefetches.retain(|prefetch| match prefetch.foresight {
            Foresight::Window => {
                prefetch.pass_id == poll.pass_id()
                    || poll.upcoming_windows().any(|id| id == prefetch.pass_id)
            }
            // A second reading has the id of the first, whose pages it must not get.
            Foresight::NextPage | Foresight::Guess => {
                prefetch.pass_id == poll.pass_id()
                    && poll.page() > 1
                    && prefetch.page >= poll.page()
            }
        });
        for id in poll.upcoming_windows() {
            if self
                .prefetches
                .iter()
                .all(|prefetch| prefetch.pass_id != id)
                && let Some(forecast) = poll.forecast_window(id)
            {
                self.start(forecast);
            }
        }
    }

    /// Starts a prefetch for each page after `page` that the poll can foresee, and that has none yet.
    pub fn follow_pages(&mut self, poll: &Poll<'_>, page: &Page, response: &Response) {
        let own_prefetches = || {
            self.prefetches
                .iter()
                .filter(|prefetch| prefetch.pass_id == poll.pass_id())
        };
        if own_prefetches().any(|prefetch| prefetch.foresight == Foresight::Window) {
            return;
        }
        let known_up_to = own_prefetches()
            .map(|prefetch| prefetch.page)
            .max()
            .unwrap_or(0);
        for forecast in poll.forecast_pages(page, response, known_up_to) {
            self.start(forecast);
        }
    }

    /// Waits for the response to the poll's current `request`, if that was sent early.
    pub async fn take(
        &mut self,
        pass_id: &str,
        page: u64,
        request: &Request,
    ) -> Result<Option<EarlyResponse>> {
        let is_for_page =
            |prefetch: &Prefetch| prefetch.pass_id == pass_id && prefetch.page == page;
        let Some(index) = self.prefetches.iter().position(is_for_page) else {
            return Ok(None);
        };
        let prefetch = &mut self.prefetches[index];
        let early = prefetch
            .responses
            .recv()
            .await
            .expect("a prefetch sends what it has announced")?;
        if early.request != *request {
            // The pages after a wrong guess are wrong too.
            self.prefetches
                .retain(|prefetch| prefetch.pass_id != pass_id);
            return Ok(None);
        }
        match early.next_page {
            Some(next_page) => prefetch.page = next_page,
            None => drop(self.prefetches.remove(index)),
        }
        Ok(Some(early))
    }

    /// Sends a request in its turn. See [`Step::Fetch`](crate::poll::Step::Fetch) for `rejected_at`.
    pub async fn fetch(
        &self,
        request: Request,
        rejected_at: Option<Timestamp>,
    ) -> Result<Result<Response, FetchError>> {
        self.fetcher.fetch(request, rejected_at).await
    }

    fn start(&mut self, forecast: Forecast) {
        let (sender, responses) = mpsc::unbounded_channel();
        let mut prefetch = Prefetch {
            foresight: forecast.foresight,
            pass_id: forecast.pass_id().into(),
            page: forecast.page(),
            responses,
            _task: JoinSet::new(),
        };
        let fetcher = self.fetcher.clone();
        prefetch._task.spawn(async move {
            if let Err(error) = fetcher.follow(forecast, &sender).await {
                let _ = sender.send(Err(error));
            }
        });
        self.prefetches.push(prefetch);
    }
}

impl Fetcher {
    async fn fetch(
        &self,
        request: Request,
        rejected_at: Option<Timestamp>,
    ) -> Result<Result<Response, FetchError>> {
        let _slot = self.slots.acquire().await?;
        self.shared.store.check_lease()?;
        Ok(self.api.fetch(request, rejected_at).await)
    }

    /// Fetches the page of a forecast and those that follow from it, and sends each to `responses`.
    async fn follow(
        &self,
        first: Forecast,
        responses: &mpsc::UnboundedSender<Result<EarlyResponse>>,
    ) -> Result<()> {
        let rules = &self.api.rules;
        let mut next = Some(first);
        while let Some(forecast) = next {
            let request = forecast.request(rules);
            let result = self.fetch(request.clone(), None).await?;
            let received = Instant::now();
            let reading = match &result {
                Ok(response) => self.read(response, forecast.position(rules)).await?,
                Err(_) => None,
            };
            let is_guessed = forecast.foresight == Foresight::Guess;
            next = reading
                .as_ref()
                .and_then(|reading| forecast.after(&reading.page, rules));

            let bytes = result.as_ref().map_or(0, |response| response.body.len());
            let (taken_sender, taken) = oneshot::channel();
            let room = self.shared.read_ahead_memory.try_reserve(bytes as u64);
            let _ = responses.send(Ok(EarlyResponse {
                request,
                result,
                received,
                is_guessed,
                reading,
                next_page: next.as_ref().map(Forecast::page),
                _room: room.ok_or(taken_sender),
            }));
            let _ = taken.await;
        }
        Ok(())
    }

    /// Runs the hooks, unless the response is one that the poll must see first.
    async fn read(
        &self,
        response: &Response,
        position: PollPosition,
    ) -> Result<Option<EarlyReading>> {
        let api = &self.api;
        let limits = api.rules.source.hooks.slice_limits;
        let status = api.rules.status_meaning(response.status);
        // A recording must not hold a page that the poll never takes.
        if status == StatusMeaning::Refusal
            || response.body_length() > limits.max_small_body
            || api.recorder.is_some()
        {
            return Ok(None);
        }
        let input = HookInput {
            response: response.clone(),
            status,
            received: clock::now(),
            position: position.clone(),
        };
        match api.read(input, Part::Whole).await? {
            (HookOutcome::Page(page), calls) => Ok(Some(EarlyReading {
                position,
                page,
                calls,
            })),
            _ => Ok(None),
        }
    }
}
