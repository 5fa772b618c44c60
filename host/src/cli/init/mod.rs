//! `poller init`: finds out how an API lists and pages, and adds a source for it to the config.
//!
//! An [`Explorer`] fills in a [`Draft`] step by step: the list, the key, the paging and the watermark.
//! It tests each guess by polling with the very text that it would write.

mod config_file;
mod draft;
mod list;
mod paging;
mod positions;
mod request;
mod rewind;
mod tokens;
mod watermark;

use std::collections::HashSet;
use std::env::VarError;
use std::path::Path;

use anyhow::{Result, anyhow};
use clap::Args;
use indexmap::IndexMap;

use super::arguments::DEFAULT_CONFIG;
use super::output::print;
use super::sampling::{self, End, KeyGuess, Route, Sample, Sampler, guess_key};
use super::{log, lone_source};
use crate::base::secrets::Secrets;
use crate::base::text::count;
use crate::http::Clients;
use crate::model::response::Response;
use crate::runtime::PreparedSource;
use config_file::ConfigFile;
use draft::Draft;

const MAX_REQUESTS: usize = 50;
/// The finished draft is tested on at most this many pages.
const MAX_PAGES: usize = 5;

// The arguments of `poller init`.
#[derive(Args)]
pub(super) struct Options {
    /// The URL of a list's first page
    url: String,
    /// The source's name [default: the last part of the URL's path]
    #[arg(long)]
    name: Option<String>,
    /// A header to send, like 'Authorization: Bearer …'; the config gets a variable for its value
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,
    /// A jq expression for the items, like '.orders[]', if the body has several lists
    #[arg(long, value_name = "JQ")]
    split: Option<String>,
}

/// The values that the draft has as variables, by the names of those.
type Variables = IndexMap<String, String>;

/// Tests guesses about one API.
struct Explorer {
    /// What is known so far.
    draft: Draft,
    variables: Variables,
    sampler: Sampler,
    secrets: Secrets,
    /// The error of a test request whose failure says nothing about its parameters, as a 503 does.
    disturbance: Option<String>,
}

/// Explores the API, and appends the source to the config. Returns false, and leaves the config as
/// it was, if it has found no source that is sure to get every item.
pub(super) async fn execute(config_path: &Path, options: Options) -> Result<bool> {
    let (draft, variables) = request::draft_from(&options)?;
    let file = ConfigFile::read(config_path)?;
    file.check_has_room_for(&draft)?;
    let mut explorer = Explorer::new(draft, variables).await?;
    let sample = match explorer.explore(options.split.as_deref()).await {
        Ok(sample) => sample,
        Err(error) => {
            let message = explorer.secrets.redact(&format!("{error:#}"));
            log::say_error(&format!("{message}\nNothing was written."));
            return Ok(false);
        }
    };
    file.append(&explorer.draft)?;
    print(explorer.draft.to_string().trim_end())?;
    log::say(&explorer.summary(config_path, &sample));
    Ok(true)
}

/// Prepares the source that a draft stands for.
async fn prepare(draft: &Draft, variables: &Variables) -> Result<(PreparedSource, Clients)> {
    let environment = |name: &str| variables.get(name).cloned().ok_or(VarError::NotPresent);
    let (source, clients) = lone_source::prepare(&draft.to_string(), &environment).await?;
    Ok((sampling::simplify(source)?, clients))
}

impl Explorer {
    async fn new(mut draft: Draft, variables: Variables) -> Result<Self> {
        // With this `split`, the client accepts a body of any size that can be read in slices.
        draft.split = ".[]".into();
        let (source, mut clients) = prepare(&draft, &variables).await?;
        Ok(Self {
            sampler: Sampler::new(source.client(&mut clients, true)?, None, MAX_REQUESTS)
                .with_cache(),
            secrets: source.rules.source.secrets().clone(),
            disturbance: None,
            draft,
            variables,
        })
    }

    /// Completes the draft, and returns what a first poll of it has read.
    async fn explore(&mut self, split: Option<&str>) -> Result<Sample> {
        self.rewind_url();
        let first_page = self.find_list(split).await?;
        // A key lets the next steps recognise an item whose content differs in every response.
        self.draft.key = self.find_key(&first_page).map(|guess| guess.expression);
        self.find_first_position().await?;
        self.find_paging().await?;
        let sample = self.check_paging().await?;
        let key = self.find_key(&sample);
        let is_id = key.as_ref().is_some_and(|key| key.is_id);
        self.draft.key = key.map(|key| key.expression);
        match &self.draft.key {
            Some(_) if is_id => {}
            Some(key) => self.draft.notes.push(format!(
                "`{key}` was unique among the items read, but check that it always is."
            )),
            None => self
                .draft
                .notes
                .push("No field looks like an id, so an edited item counts as a new one.".into()),
        }
        if is_id {
            self.find_watermark(&sample).await?;
        }
        // The key may have changed, and a later item may lack it.
        self.sample_or_fail(&self.draft.clone(), MAX_PAGES).await
    }

    fn find_key(&self, sample: &Sample) -> Option<KeyGuess> {
        // Pages may overlap, and then the same item is on both.
        let mut seen = HashSet::new();
        let items = sample.items().filter(|item| seen.insert(item.content));
        let has_keyless_items = sample.pages.iter().any(|page| !page.item_errors.is_empty());
        if has_keyless_items {
            return None;
        }
        guess_key(&Vec::from_iter(items.map(|item| &item.data)))
    }

    /// Polls as the `draft` would.
    async fn sample(&mut self, draft: &Draft, route: Route) -> Result<Sample> {
        let (source, _) = prepare(draft, &self.variables).await?;
        let sample = self.sampler.sample(&source, route).await;
        let is_turned_away = |response: &Response| {
            response.is_retryable() || matches!(response.status.as_u16(), 401 | 403)
        };
        if let Some(error) = sample.error()
            && sample.last_response().is_none_or(is_turned_away)
        {
            self.disturbance = Some(error.into());
        }
        Ok(sample)
    }

    async fn sample_or_fail(&mut self, draft: &Draft, max_pages: usize) -> Result<Sample> {
        let sample = self.sample(draft, Route::first(max_pages)).await?;
        match sample.error() {
            Some(error) => Err(anyhow!("{error}")),
            None => Ok(sample),
        }
    }

    /// Returns what has been done, and what the user does next.
    fn summary(&self, config_path: &Path, sample: &Sample) -> String {
        let name = &self.draft.name;
        let extent = if sample.end == End::Cut {
            "the first "
        } else {
            ""
        };
        let mut lines = vec![format!(
            "Added `{name}` to {}. It read {extent}{} on {}, in a test of {}. Next:",
            config_path.display(),
            count(sample.items().count(), "item"),
            count(sample.pages.len(), "page"),
            count(self.sampler.requests, "request"),
        )];
        lines.extend(
            self.variables
                .keys()
                .map(|variable| format!("export {variable}=…")),
        );
        let mut option = String::new();
        if config_path != Path::new(DEFAULT_CONFIG) {
            option = format!(" --config '{}'", config_path.display());
        }
        lines.push(format!("poller verify {name}{option}"));
        lines.push(format!("poller run{option}"));
        lines.join("\n")
    }
}
