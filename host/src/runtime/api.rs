//! An API as a poll meets it. [`SourceApi`] sends a source's requests, and runs its hooks on the
//! responses.

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;

use tracing::{debug, info};

use super::hook_pool::{HookPool, Placement, SpeedClass, total_milliseconds};
use super::prepare::PreparedSource;
use super::recording::{Entry, Recorder};
use super::runner::LARGE_PAGE_BYTES;
use crate::base::blocking;
use crate::base::time::Timestamp;
use crate::hooks::slices::Reading;
use crate::hooks::{Hooks, Part};
use crate::http::{Client, Clients};
use crate::model::connection::{FetchError, HttpClient};
use crate::model::hook::{HookCall, HookInput, HookOutcome};
use crate::model::request::Request;
use crate::model::response::Response;
use crate::poll::PollRules;

/// One source's HTTP client and hooks.
pub struct SourceApi {
    pub rules: Arc<PollRules>,
    pub hooks: Arc<Hooks>,
    pub client: Client,
    pub hook_pool: Arc<HookPool>,
    pub recorder: Option<Arc<Recorder>>,
    /// How fast the hooks were on the last page.
    pub speed_class: Mutex<SpeedClass>,
}

/// Makes each [`SourceApi`], and holds what they share: connections, rate limits and logins.
pub struct ApiFactory {
    clients: Mutex<Clients>,
    hook_pool: Arc<HookPool>,
    recorder: Option<Arc<Recorder>>,
}

impl ApiFactory {
    /// Returns a factory whose sources save their responses to the `recorder`, if there is one.
    pub fn new(clients: Clients, hook_pool: HookPool, recorder: Option<Recorder>) -> Self {
        Self {
            clients: clients.into(),
            hook_pool: hook_pool.into(),
            recorder: recorder.map(Arc::new),
        }
    }

    /// Locks the maker of HTTP clients.
    pub fn clients(&self) -> MutexGuard<'_, Clients> {
        self.clients.lock().expect("no holder panics")
    }

    /// Returns the API of a source whose hooks have been this fast so far.
    pub fn make(&self, source: &PreparedSource, speed_class: SpeedClass) -> Result<SourceApi> {
        // A recording holds a page's body and its items in one piece.
        let client = source.client(&mut self.clients(), self.recorder.is_none())?;
        Ok(SourceApi {
            rules: source.rules.clone(),
            hooks: source.hooks.clone(),
            client,
            hook_pool: self.hook_pool.clone(),
            recorder: self.recorder.clone(),
            speed_class: speed_class.into(),
        })
    }
}

impl SourceApi {
    /// Sends a request. See [`Step::Fetch`](crate::poll::Step::Fetch) for `rejected_at`.
    pub async fn fetch(
        &self,
        request: Request,
        rejected_at: Option<Timestamp>,
    ) -> Result<Response, FetchError> {
        if let Some(time) = rejected_at {
            self.client.force_token_renewal(time).await;
        }
        self.client.fetch(request).await
    }

    /// Decides how the hooks read a large body, or returns why they cannot.
    pub async fn plan_reading(&self, input: &HookInput) -> Result<Result<Reading, String>> {
        if self.recorder.is_some() {
            return Ok(Ok(Reading::Whole));
        }
        let hooks = self.hooks.clone();
        let source = self.rules.source.clone();
        let input = input.clone();
        Ok(blocking::spawn(move || hooks.plan_reading(&input, &source)).await?)
    }

    /// Runs the hooks on one `part` of a page, in the [`HookPool`]. Returns their outcome, and the
    /// cost and output of each call.
    pub async fn read(&self, input: HookInput, part: Part) -> Result<(HookOutcome, Vec<HookCall>)> {
        let class = *self.speed_class();
        let is_brief = class == SpeedClass::Instant
            && input.response.body.len() <= LARGE_PAGE_BYTES
            && self.recorder.is_none();
        let placement = if is_brief {
            Placement::PreferInline
        } else {
            Placement::BlockingThread
        };
        let rules = self.rules.clone();
        let hooks = self.hooks.clone();
        let recorder = self.recorder.clone();
        let read = async move |overtime| {
            let (outcome, calls) = hooks.read_part(&input, part, Some(overtime)).await;
            if let Some(recorder) = &recorder {
                let entry = Entry::record(&input, &outcome, &rules, &hooks).await?;
                recorder.save(&rules.source.name, &entry)?;
            }
            anyhow::Ok((outcome, calls))
        };
        let instances = self.hooks.instances();
        let (outcome, calls) = self
            .hook_pool
            .run(class, instances, placement, read)
            .await??;
        *self.speed_class() = SpeedClass::of(&calls);
        if matches!(outcome, HookOutcome::Page(_) | HookOutcome::Pending(_)) {
            self.client.note_accepted();
        }
        self.log_calls(&calls);
        Ok((outcome, calls))
    }

    /// Locks how fast the hooks were on the last page.
    pub fn speed_class(&self) -> MutexGuard<'_, SpeedClass> {
        self.speed_class.lock().expect("no holder panics")
    }

    /// Logs what the hooks have printed, and how long they took.
    fn log_calls(&self, calls: &[HookCall]) {
        let source = &self.rules.source.name;
        for call in calls.iter().filter(|call| !call.log.is_empty()) {
            info!(source, "{} printed: {}", call.hook, call.log);
        }
        debug!(source, "hooks took {:.3} ms", total_milliseconds(calls));
    }
}
