//! Reads a live API as a source would, for `poller init` and `poller verify`.
//!
//! A [`Sampler`] drives the source's real polls, drops their commits, and keeps their pages as a
//! [`Sample`]. The other files each answer one question about a sample:
//!
//! | File | Question |
//! | --- | --- |
//! | `offers.rs` | What does a response say about further pages? |
//! | `endless.rs` | Does the list ever end? |
//! | `keys.rs` | Which field tells the items apart? |
//! | `probes.rs` | What does the API make of a watermark? |

mod endless;
pub mod field;
mod keys;
mod offers;
pub mod probes;
mod sample;

use std::collections::HashMap;
use std::env::VarError;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::sleep;
use url::Url;

pub use endless::{ENDLESS, MAX_EMPTY_PAGES, Outlook};
pub use keys::{KeyGuess, guess_key};
pub use offers::{Offer, Offers};
pub use sample::{End, Sample, SampledItem, SampledPage};

use super::lone_source;
use super::trial::{read_response, without_log};
use crate::base::json::Json;
use crate::base::text;
use crate::base::time::clock;
use crate::http::Client;
use crate::model::connection::{FetchError, HttpClient};
use crate::model::event::Parent;
use crate::model::hook::{HookInput, HookOutcome};
use crate::model::page::NextPage;
use crate::model::request::Request;
use crate::model::response::{BodyFormat, Response};
use crate::model::source::SourceSpec;
use crate::poll::{LoadedState, Poll, PollRules, Step};
use crate::runtime::PreparedSource;

/// The `next_cursor` of a source that pages by an offset.
pub const OFFSET_HOOK: &str = "select($count > 0) | $total + $count";
/// Someone waits for the answer, so a request is retried less than a poll would.
const MAX_RETRIES: u64 = 2;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

/// Sends a bounded number of requests, and stores nothing.
pub struct Sampler {
    client: Client,
    parent: Option<Parent>,
    /// The number of requests that have been sent.
    pub requests: usize,
    max_requests: usize,
    /// The responses by their URL, if no request is to be sent twice.
    cache: Option<HashMap<Url, Response>>,
}

/// Where a sampled poll goes.
#[derive(Default)]
pub struct Route {
    pub max_pages: usize,
    /// The stored watermark. Without one, this is a source's first poll.
    pub watermark: Option<Json>,
    /// The second page, in place of the one that the paging hook names.
    pub detour: Option<NextPage>,
}

impl Route {
    /// Returns the route of a first poll.
    pub fn first(max_pages: usize) -> Self {
        Self {
            max_pages,
            ..Self::default()
        }
    }

    /// Returns the route from the first page straight to this one.
    pub fn to(page: NextPage) -> Self {
        Self {
            detour: Some(page),
            ..Self::first(2)
        }
    }
}

impl Sampler {
    /// Returns a sampler whose polls run for the `parent`'s event, if there is one.
    pub fn new(client: Client, parent: Option<Parent>, max_requests: usize) -> Self {
        Self {
            client,
            parent,
            requests: 0,
            max_requests,
            cache: None,
        }
    }

    /// Makes the sampler answer a URL that it has requested before from memory.
    pub fn with_cache(self) -> Self {
        Self {
            cache: Some(HashMap::new()),
            ..self
        }
    }

    /// Returns whether it has sent all the requests that it may.
    pub fn is_spent(&self) -> bool {
        self.requests >= self.max_requests
    }

    /// Runs one poll of a source that [`simplify`] has returned.
    pub async fn sample(&mut self, source: &PreparedSource, mut route: Route) -> Sample {
        let mut sample = Sample::default();
        let mut loaded = LoadedState::default();
        loaded.state.watermark = route.watermark;
        let parent = self.parent.clone();
        let (mut poll, mut step) = without_log(|| {
            Poll::start(
                &source.rules,
                &mut loaded,
                parent.as_ref(),
                clock::now(),
                fastrand::u64(..),
            )
        });
        loop {
            step = match step {
                Step::Fetch { .. } if sample.pages.len() >= route.max_pages => {
                    sample.end = End::Cut;
                    return sample;
                }
                Step::Fetch { after, request, .. } => {
                    let result = self.fetch(after, request).await;
                    without_log(|| poll.fetched(result, clock::now()))
                }
                Step::Read(input) => {
                    let reading = read_response(source, &input).await;
                    let mut outcome = reading.outcome;
                    if let HookOutcome::Page(page) = &mut outcome {
                        page.next = route.detour.take().or(page.next.take());
                        sample.pages.push(SampledPage::new(*input.clone(), page));
                    }
                    if reading.hint.is_some() {
                        sample.end = End::Cut;
                    }
                    sample.last_input = Some(*input.clone());
                    without_log(|| poll.read(&input.response, outcome, clock::now()))
                }
                Step::Commit(_) => without_log(|| poll.committed(clock::now())),
                Step::Finish(report) => {
                    sample.end = report.failure.map_or(sample.end, End::Failed);
                    return sample;
                }
                Step::LoadSlice(_) | Step::Unspool | Step::LoadKeyTexts(_) => {
                    unreachable!("a simplified source keeps nothing in the store")
                }
            };
        }
    }

    async fn fetch(&mut self, delay: Duration, request: Request) -> Result<Response, FetchError> {
        let url = request.url.clone();
        if let Some(response) = self.cache.as_ref().and_then(|cache| cache.get(&url)) {
            return Ok(response.clone());
        }
        if self.is_spent() {
            let reason = format!(
                "not sent, since the limit is {} requests",
                self.max_requests
            );
            return Err(FetchError::Permanent(reason));
        }
        if delay > MAX_RETRY_DELAY {
            // The other requests would meet the same refusal.
            self.max_requests = self.requests;
            let reason = format!("the server asks for a pause of {}", text::duration(delay));
            return Err(FetchError::Permanent(reason));
        }
        sleep(delay).await;
        self.requests += 1;
        let response = self.client.fetch(request).await?;
        if let Some(cache) = &mut self.cache
            && !response.is_retryable()
        {
            cache.insert(url, response.clone());
        }
        Ok(response)
    }
}

/// Returns the source without what would make a poll read a page twice, or need the store.
pub fn simplify(source: PreparedSource) -> Result<PreparedSource> {
    let mut spec = SourceSpec::clone(&source.rules.source);
    spec.paging.recheck = Some(false);
    spec.paging.atomic = false;
    spec.paging.reverse = false;
    spec.paging.parallel = 1;
    spec.changes.deletes = false;
    spec.changes.resync = None;
    spec.output = Arc::default();
    spec.fetch.retry.times = spec.fetch.retry.times.min(MAX_RETRIES);
    let comparison_id = source.hooks.comparison_id(&spec.hooks);
    let has_hook = |hook| source.hooks.has(hook);
    let digest = source.rules.hooks_digest.clone();
    let rules = PollRules::new(spec.into(), has_hook, digest, comparison_id)?;
    Ok(PreparedSource {
        rules: rules.into(),
        ..source
    })
}

/// Returns a JSON or XML body as a jq hook sees it, or `None` for a format that has only records.
pub async fn read_body(input: &HookInput, format: BodyFormat) -> Result<Option<Json>> {
    if !matches!(format, BodyFormat::Json | BodyFormat::Xml) || input.response.is_empty() {
        return Ok(None);
    }
    let config = format!(
        "sources.body = {{ url = 'http://unused', format = '{}', split = '.', fail_when = 'false' }}",
        format.name()
    );
    let (source, _) = lone_source::prepare(&config, &|_| Err(VarError::NotPresent)).await?;
    match read_response(&source, &HookInput::alone(input.response.clone()))
        .await
        .outcome
    {
        HookOutcome::Page(mut page) => Ok(page.items.pop().map(|item| item.data)),
        HookOutcome::Broken(reason) => Err(anyhow!(reason)),
        _ => Ok(None),
    }
}

/// Returns the format that a feed is written in. Only in that does a hook see its link to a next page.
pub fn underlying_format(feed: &Response) -> BodyFormat {
    match feed.body.iter().find(|byte| b"<{".contains(byte)) {
        Some(b'{') => BodyFormat::Json,
        _ => BodyFormat::Xml,
    }
}

/// Returns what a response of the `source` says about further pages.
pub async fn offers_in(input: &HookInput, source: &SourceSpec) -> Offers {
    let mut format = input.response.format(source.hooks.format);
    if format == BodyFormat::Feed {
        format = underlying_format(&input.response);
    }
    // A module may read a body that is in none of the formats. Its headers still count.
    let body = read_body(input, format).await.unwrap_or_default();
    Offers::of(&input.response, body.as_ref())
}
