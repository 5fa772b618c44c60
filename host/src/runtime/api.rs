//! An API as a poll meets it: what it answers, and what the hooks make of that.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use tracing::{debug, info};

use super::hook_pool::{HookPool, Pace};
use super::recording::{Entry, Recorder};
use super::runner::LARGE_PAGE;
use crate::base::time::Timestamp;
use crate::hooks::Hooks;
use crate::http::Client;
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
    pub pace: Mutex<Pace>,
}

impl SourceApi {
    /// Sends a request. See [`Step::Fetch`](crate::poll::Step::Fetch) for `rejected_at`.
    pub async fn fetch(
        &self,
        request: Request,
        rejected_at: Option<Timestamp>,
    ) -> Result<Response, FetchError> {
        if let Some(time) = rejected_at {
            self.client.doubt_token(time).await;
        }
        self.client.fetch(request).await
    }

    /// Asks the hooks about a response, on a thread of the [`HookPool`].
    pub async fn read(&self, input: HookInput) -> Result<(HookOutcome, Vec<HookCall>)> {
        let (rules, hooks, recorder) = (
            self.rules.clone(),
            self.hooks.clone(),
            self.recorder.clone(),
        );
        let pace = *self.pace.lock().expect("no holder panics");
        // While a page is read in place its poll stores nothing, so the hooks must have been quick.
        let may_stay =
            input.page > 2 && input.response.body.len() > LARGE_PAGE && pace == Pace::Quick;
        let read = async move |overtime| {
            let (reading, calls) = hooks.read_paced(&input, Some(overtime)).await;
            if let Some(recorder) = recorder {
                recorder.save(
                    &rules.source.name,
                    &Entry::record(&input, &reading, &rules, &hooks).await?,
                )?;
            }
            anyhow::Ok((reading, calls))
        };
        let instances = self.hooks.instances();
        let (reading, calls) = self
            .hook_pool
            .run(pace, instances, may_stay, read)
            .await??;
        *self.pace.lock().expect("no holder panics") = Pace::of(&calls);
        if matches!(reading, HookOutcome::Page(_) | HookOutcome::Pending(_)) {
            self.client.note_accepted();
        }
        let (source, milliseconds) = (
            &self.rules.source.name,
            calls.iter().map(|call| call.milliseconds).sum::<f64>(),
        );
        for call in calls.iter().filter(|call| !call.log.is_empty()) {
            info!(source, "{} printed: {}", call.hook, call.log);
        }
        debug!(source, "hooks took {milliseconds:.3} ms");
        Ok((reading, calls))
    }
}
