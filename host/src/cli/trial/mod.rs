//! `poller try`: one page through the real state machine, with nothing stored or delivered.

mod display;
mod hints;
mod saved;

use std::path::Path;

use anyhow::{Context, Result, bail};
use chrono::Utc;
use indexmap::IndexMap;
use serde::Serialize;

pub use display::execute;

use crate::base::json::Json;
use crate::base::secrets::{Secrets, names_a_credential};
use crate::http::transport::NetworkConnector;
use crate::model::connection::HttpClient;
use crate::model::event::{EventContext, Parent};
use crate::model::hook::{HookCall, HookOutcome};
use crate::model::page::{Item, NextPage};
use crate::model::request::{Request, without_login};
use crate::model::response::Response;
use crate::model::source::SourceSpec;
use crate::poll::{Disposition, Poll, Step};
use crate::runtime::keys::load_state;
use crate::runtime::{PreparedSource, http_clients};
use crate::store::Store;

/// This is also the output of `--json`.
#[derive(Default, Serialize)]
pub struct Trial {
    pub source: String,
    pub page: u64,
    pub request: Option<ShownRequest>,
    pub response: Option<ShownResponse>,
    pub items: Vec<ShownItem>,
    /// What the paging hook saw as `$count`.
    pub rows: Option<u64>,
    pub next: Option<ShownNext>,
    pub watermark: Option<Json>,
    /// What this page would make it, were it the last.
    pub next_watermark: Option<Json>,
    pub verdict: String,
    /// Why the poll would not go on.
    pub error: Option<String>,
    pub hooks: Vec<HookCall>,
    pub hints: Vec<String>,
}

#[derive(Serialize)]
pub struct ShownRequest {
    pub method: String,
    pub url: String,
    pub headers: IndexMap<String, String>,
    pub body: Option<String>,
    pub sent: bool,
}

#[derive(Serialize)]
pub struct ShownResponse {
    pub status: u16,
    pub headers: IndexMap<String, String>,
    pub bytes: usize,
}

#[derive(Serialize)]
pub struct ShownItem {
    pub key: Option<String>,
    pub watermark: Option<Json>,
    pub action: &'static str,
    pub why: String,
    pub data: Json,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ShownNext {
    Url(String),
    Cursor(Json),
}

/// Sends the request that the next poll would, unless there is a `saved` response.
pub async fn run(
    source: PreparedSource,
    store: Store,
    saved: Option<&Path>,
    item: Option<String>,
) -> Result<Trial> {
    let PreparedSource {
        rules,
        hooks,
        login,
    } = source;
    let parent = parent_of(&rules.source, item)?;
    let scope = parent.as_ref().map_or(rules.source.scope(), |parent| {
        parent.scope(&rules.source.name, "trial")
    });
    let mut loaded = load_state(&store, &scope).await?;
    // This request is no retry of a real one.
    loaded.state.submission = Some(format!("trial {}", Utc::now()));
    loaded
        .state
        .bookmark
        .take_if(|bookmark| saved.is_some() || bookmark.is_unspooling);
    // A 304 would show nothing.
    loaded.state.validator = None;
    let (source, now) = (&rules.source, Utc::now());
    let secrets = source.secrets();
    let mut trial = Trial {
        source: source.name.clone(),
        watermark: source.shown_watermark(&loaded.state),
        verdict: "fail".into(),
        ..Trial::default()
    };

    let (mut poll, mut step) =
        quietly(|| Poll::start(&rules, &mut loaded, parent.as_ref(), now, 0));
    poll.forgo_retries();
    // A poll may store something before its first request. Here that is dropped.
    if matches!(&step, Step::Commit(_)) && poll.report().failure.is_none() {
        step = quietly(|| poll.committed(now));
    }
    trial.page = poll.page();
    if let Step::Fetch { request, .. } = step {
        trial.request = Some(show_request(&request, secrets, saved.is_none()));
        let result = match saved {
            Some(path) => Ok(saved::response(path, request.url)?),
            None => {
                http_clients(NetworkConnector, &store)
                    .client(&source.fetch.http, login)?
                    .fetch(request)
                    .await
            }
        };
        step = quietly(|| poll.fetched(result, Utc::now()));
    }
    if let Step::Read(input) = step {
        let response = &input.response;
        let (reading, calls) = hooks.read(&input).await;
        (trial.response, trial.hooks, trial.verdict) = (
            Some(show_response(response, secrets)),
            calls,
            reading.verdict(),
        );
        let page = if let HookOutcome::Page(page) = &reading {
            Some(page.clone())
        } else {
            None
        };
        trial.hints = hints::about(&rules, &hooks, &input, page.as_ref());
        step = quietly(|| poll.read(response, reading, Utc::now()));
        if let Some(page) = page {
            trial.rows = Some(page.rows.least);
            trial.next = page.next.map(|next| match next {
                NextPage::Url(url) => ShownNext::Url(secrets.redact(&without_login(&url))),
                NextPage::Cursor(cursor) => ShownNext::Cursor(secrets.redact_json(&cursor)),
            });
            let is_spooled = source.paging.reverse && trial.next.is_some();
            let dispositions =
                poll.dispositions()
                    .iter()
                    .copied()
                    .map(Some)
                    .chain(std::iter::repeat(
                        is_spooled.then_some(Disposition::Spooled),
                    ));
            let mut items = page.items;
            if source.paging.reverse {
                items.reverse();
            }
            trial.items = items
                .into_iter()
                .zip(dispositions)
                .map(|(item, disposition)| show_item(item, disposition))
                .collect();
        }
        trial.next_watermark = poll
            .watermark_so_far()
            .map(|json| secrets.redact_json(&json));
    }
    if let Step::Commit(commit) = step
        && commit.state.failures > 0
    {
        trial.error = commit.state.last_error;
        if !matches!(trial.verdict.split(' ').next(), Some("retry" | "refused")) {
            trial.verdict = "fail".into();
        }
    }
    Ok(trial)
}

fn parent_of(source: &SourceSpec, item: Option<String>) -> Result<Option<Parent>> {
    match (&source.chain, item) {
        (None, None) => Ok(None),
        (Some(chain), Some(item)) => {
            let item = Json::parse(item).context("--item is not JSON")?;
            let context = EventContext {
                outputs: [(chain.parent.clone(), item.clone())].into(),
                ..EventContext::default()
            };
            Ok(Some(Parent {
                item,
                key: None,
                context,
            }))
        }
        (Some(chain), None) => {
            bail!(
                "it runs for each event of `{}`; give one's data with --item",
                chain.parent
            )
        }
        (None, Some(_)) => bail!("--item is for a source with `for_each`"),
    }
}

/// The machine's log tells of things that it takes to be really happening.
fn quietly<T>(step: impl FnOnce() -> T) -> T {
    tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), step)
}

fn show_request(request: &Request, secrets: &Secrets, sent: bool) -> ShownRequest {
    let headers = request.headers.iter().map(|(name, value)| {
        let value = String::from_utf8_lossy(value.as_bytes());
        let hidden = secrets.redact(&value);
        // This screen gets pasted into chats, so a credential typed into the config is hidden too.
        let is_credential = names_a_credential(name.as_str());
        (
            name.to_string(),
            if is_credential && hidden == value {
                "(hidden)".into()
            } else {
                hidden
            },
        )
    });
    ShownRequest {
        method: request.method.to_string(),
        url: secrets.redact(&without_login(&request.url)),
        headers: headers.collect(),
        body: request
            .body
            .as_ref()
            .map(|body| secrets.redact(&String::from_utf8_lossy(&body.bytes))),
        sent,
    }
}

fn show_response(response: &Response, secrets: &Secrets) -> ShownResponse {
    let headers = response
        .redacted_headers(&mut response.redactor(secrets))
        .into_iter()
        .collect();
    ShownResponse {
        status: response.status.as_u16(),
        headers,
        bytes: response.body.len(),
    }
}

/// There is no `fate` if the poll fails on this page.
fn show_item(item: Item, disposition: Option<Disposition>) -> ShownItem {
    let (action, why) = disposition.map_or(("none", "the poll fails"), Disposition::in_words);
    match item.labels {
        Ok(labels) => ShownItem {
            key: labels.key,
            watermark: labels.watermark,
            action,
            why: why.into(),
            data: item.data,
        },
        Err(reason) => {
            let why = if disposition == Some(Disposition::SetAsideBefore) {
                format!("{why}: {reason}")
            } else {
                reason
            };
            ShownItem {
                key: None,
                watermark: None,
                action,
                why,
                data: item.data,
            }
        }
    }
}
