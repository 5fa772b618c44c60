//! A [`Prefetch`] gets a poll's next page while the poll is still busy with the one before.

use std::sync::Arc;

use anyhow::Result;
use tokio::task::JoinSet;

use crate::base::time::clock;
use crate::hooks::Part;
use crate::model::connection::FetchError;
use crate::model::hook::{HookCall, HookInput, HookOutcome, PollPosition, StatusMeaning};
use crate::model::request::Request;
use crate::model::response::Response;
use crate::runtime::api::SourceApi;

/// What the hooks have made of a response, and their calls.
type HookReading = (HookOutcome, Vec<HookCall>);
type Fetched = Result<Response, FetchError>;

/// At most one request that was sent early. Dropping this cancels it.
#[derive(Default)]
pub struct Prefetch {
    task: JoinSet<Result<(Fetched, Option<HookReading>)>>,
    /// The reading of the response that [`Self::response`] has returned last.
    reading: Option<HookReading>,
}

impl Prefetch {
    /// Sends the request, and runs the hooks on its response as a poll at `position` would.
    pub fn start(&mut self, api: Arc<SourceApi>, request: Request, position: PollPosition) {
        self.task.spawn(async move {
            let fetched = api.fetch(request, None).await;
            let reading = match &fetched {
                Ok(response) => read(&api, response, position).await?,
                Err(_) => None,
            };
            Ok((fetched, reading))
        });
    }

    /// Waits for the result of the request that was sent early, if one was.
    pub async fn response(&mut self) -> Result<Option<Fetched>> {
        self.reading = None;
        let Some(finished) = self.task.join_next().await else {
            return Ok(None);
        };
        let fetched;
        (fetched, self.reading) = finished??;
        Ok(Some(fetched))
    }

    /// Returns what the hooks have made of that response, if they have run.
    pub fn take_reading(&mut self) -> Option<HookReading> {
        self.reading.take()
    }
}

/// Runs the hooks, unless the response is one that the poll must see first.
async fn read(
    api: &SourceApi,
    response: &Response,
    position: PollPosition,
) -> Result<Option<HookReading>> {
    let limits = api.rules.source.hooks.slice_limits;
    let status = api.rules.status_meaning(response.status);
    // A recording must not hold a page that the poll never takes.
    if status != StatusMeaning::Success
        || response.body_length() > limits.max_small_body
        || api.recorder.is_some()
    {
        return Ok(None);
    }
    let input = HookInput {
        response: response.clone(),
        status,
        received: clock::now(),
        position,
    };
    Ok(Some(api.read(input, Part::Whole).await?))
}
