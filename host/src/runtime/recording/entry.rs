//! One recorded response: an [`Entry`] has the hook input without its secrets, and the [`Results`]
//! that the hooks gave. Users keep these files, so a new field needs a default.

use std::ops::Not;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use http::{HeaderMap, HeaderValue};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::{cannot_read, cannot_write};
use crate::base::json::Json;
use crate::base::secrets::Redactor;
use crate::base::time::Timestamp;
use crate::hooks::Hooks;
use crate::model::event::Parent;
use crate::model::hook::{
    BROKEN_VERDICT, HookInput, HookOutcome, NULL_KEY, PollPosition, UntilMode,
};
use crate::model::page::{Item, Labels, NextPage, RowCount};
use crate::model::request::without_login;
use crate::model::response::Response;
use crate::model::window::WindowBounds;
use crate::poll::PollRules;

/// The version of the file format. An entry with a higher one is refused.
const FORMAT_VERSION: u32 = 1;
/// This URL stands in for one whose origin was itself a secret.
const HIDDEN_ORIGIN: &str = "https://hidden.invalid/";

/// A response with all else that the hooks were given, and what they made of it.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    format: u32,
    pub url: String,
    status: u16,
    headers: IndexMap<String, String>,
    /// The body is stored in a file of its own.
    #[serde(skip)]
    body: Bytes,
    started: Timestamp,
    received: Timestamp,
    pub page: u64,
    /// The rows that the poll had counted for certain.
    total: u64,
    /// The rows beyond `total`, if it is unclear which list is paged.
    #[serde(default)]
    unclear_rows: u64,
    /// Whether the paging hook had yet to give its first page.
    #[serde(default)]
    has_never_paged: bool,
    watermark: Option<Json>,
    cursor: Option<Json>,
    wait_is_over: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    parent: Option<Parent>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    window: Option<WindowBounds>,
    pub results: Results,
}

/// What the hooks made of a response, in the form in which it is stored and compared.
#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    pub verdict: String,
    /// Why the hooks failed. It quotes the hook, so it may change while the verdict does not, and
    /// is only there for people to read.
    pub reason: Option<String>,
    /// The URL or the cursor of the next page.
    pub next: Option<String>,
    /// The count of rows that the paging hook saw.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    pub response_watermark: Option<Json>,
    pub items: Vec<ItemResult>,
}

/// One item, with what the hooks said about it.
#[derive(Serialize, Deserialize)]
pub struct ItemResult {
    pub key: Option<String>,
    pub watermark: Option<Json>,
    /// A digest of what `compare` has returned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compared: Option<String>,
    /// Whether `deleted_when` was true.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub deleted: bool,
    /// Why the item is a dead letter, if it is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<String>,
    pub data: Json,
}

impl Entry {
    /// Makes the entry for a response whose outcome was `live`. Its results come from a replay, so
    /// that a later replay with the same hooks agrees with them.
    pub(in crate::runtime) async fn record(
        input: &HookInput,
        live: &HookOutcome,
        rules: &PollRules,
        hooks: &Hooks,
    ) -> Result<Self> {
        let mut entry = Self::new(input, rules, Redactor::redact_body);
        entry.results = entry.replay(rules, hooks).await?;
        if !entry.results.agrees_with(live) {
            // A recording in which the logic finds nothing would be a test that cannot fail.
            warn!(
                source = rules.source.name,
                "the hooks need a variable's value that is in the body, so the recording keeps \
                 it; credentials stay hidden"
            );
            entry = Self::new(input, rules, Redactor::redact_data);
            entry.results = entry.replay(rules, hooks).await?;
        }
        Ok(entry)
    }

    /// Returns an entry without results, whose body has gone through `redact`.
    fn new(
        input: &HookInput,
        rules: &PollRules,
        redact: fn(&mut Redactor, &Bytes, &'static Encoding) -> Bytes,
    ) -> Self {
        let response = &input.response;
        let mut redactor = response.redactor(rules.source.secrets());
        Self {
            format: FORMAT_VERSION,
            url: redactor.redact_url(&without_login(&response.url)),
            status: response.status.as_u16(),
            headers: response
                .redacted_headers(&mut redactor)
                .into_iter()
                .collect(),
            body: redact(
                &mut redactor,
                &response.body,
                response.charset_or_utf8(rules.source.hooks.charset),
            ),
            started: input.position.started,
            received: input.received,
            page: input.position.page,
            total: input.position.total.least,
            unclear_rows: input.position.total.most - input.position.total.least,
            has_never_paged: !input.position.has_paged,
            watermark: input
                .position
                .watermark
                .as_ref()
                .map(|json| redactor.redact_json(json)),
            cursor: input
                .position
                .cursor
                .as_ref()
                .map(|json| redactor.redact_json(json)),
            wait_is_over: rules.waiting.is_some() && input.position.until == UntilMode::No,
            parent: input.position.parent.clone(),
            window: input.position.window.clone(),
            results: Results::default(),
        }
    }

    /// Reads the entry at `path`, and the body beside it.
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_files(path).with_context(|| cannot_read(path))
    }

    fn read_files(path: &Path) -> Result<Self> {
        let mut entry: Self = serde_json::from_slice(&fs::read(path)?)?;
        ensure!(entry.format <= FORMAT_VERSION, "it is from a newer poller");
        let body = fs::read(path.with_extension("body")).context("its .body file")?;
        entry.body = body.into();
        Ok(entry)
    }

    /// Writes the entry to `path`, and its body beside it.
    pub fn write(&self, path: &Path) -> Result<()> {
        let json = serde_json::to_string_pretty(self)? + "\n";
        self.write_files(path, &json)
            .with_context(|| cannot_write(path))
    }

    fn write_files(&self, path: &Path, json: &str) -> io::Result<()> {
        // The entry appears last and whole, so a crash leaves nothing that a replay would trip on.
        let unfinished = path.with_extension("new");
        fs::write(path.with_extension("body"), &self.body)?;
        fs::write(&unfinished, json)?;
        fs::rename(&unfinished, path)
    }

    /// Returns what the current hooks make of the response. It computes on the calling thread.
    pub async fn replay(&self, rules: &PollRules, hooks: &Hooks) -> Result<Results> {
        let response = self.response()?;
        let input = HookInput {
            status: rules.status_meaning(response.status),
            response,
            received: self.received,
            position: PollPosition {
                watermark: self.watermark.clone(),
                cursor: self.cursor.clone(),
                page: self.page,
                total: RowCount {
                    least: self.total,
                    most: self.total.saturating_add(self.unclear_rows),
                },
                has_paged: !self.has_never_paged,
                started: self.started,
                until: rules.ask_until(self.wait_is_over),
                parent: self.parent.clone(),
                window: self.window.clone(),
            },
        };
        let (outcome, _) = hooks.without_secrets().read(&input).await;
        let results = Json::of(&Results::of(outcome)).to_string();
        // An expression may have a credential of its own to build a link with.
        let redacted = rules
            .source
            .secrets()
            .redactor()
            .redact_data(&results.into(), UTF_8);
        Ok(serde_json::from_slice(&redacted)?)
    }

    /// Rebuilds the response that was recorded.
    fn response(&self) -> Result<Response> {
        let url = self.url.parse().or_else(|_| HIDDEN_ORIGIN.parse())?;
        let status = self.status.try_into()?;
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| Ok((name.parse()?, HeaderValue::from_bytes(value.as_bytes())?)));
        let headers: HeaderMap = headers.collect::<Result<_>>()?;
        Ok(Response::new(url, status, headers, self.body.clone()))
    }
}

impl Results {
    /// Returns the error, if a hook has itself failed, on the response or on one of its items.
    pub fn hook_error(&self) -> Option<&str> {
        if self.verdict == BROKEN_VERDICT {
            return self.reason.as_deref();
        }
        let mut item_errors = self
            .items
            .iter()
            .filter_map(|item| item.set_aside.as_deref());
        item_errors.find(|error| !error.ends_with(NULL_KEY))
    }

    fn of(outcome: HookOutcome) -> Self {
        let mut results = Self {
            verdict: outcome.verdict(),
            ..Self::default()
        };
        match outcome {
            HookOutcome::Page(page) => {
                results.next = page.next.map(|next| match next {
                    NextPage::Url(url) => format!("url {}", page.link.unwrap_or(url.into())),
                    NextPage::Cursor(cursor) => format!("cursor {cursor}"),
                });
                results.rows = Some(page.rows.least);
                results.response_watermark = page.response_watermark;
                results.items = page.items.into_iter().map(ItemResult::of).collect();
            }
            HookOutcome::Failed(reason) | HookOutcome::Broken(reason) => {
                results.reason = Some(reason);
            }
            _ => {}
        }
        results
    }

    /// Returns whether these results have the verdict and the number of items of the live outcome.
    fn agrees_with(&self, live: &HookOutcome) -> bool {
        let live_items = match live {
            HookOutcome::Page(page) => page.items.len(),
            _ => 0,
        };
        self.verdict == live.verdict() && self.items.len() == live_items
    }
}

impl ItemResult {
    fn of(item: Item) -> Self {
        let (labels, set_aside) = match item.labels {
            Ok(labels) => (labels, None),
            Err(reason) => (Labels::default(), Some(reason)),
        };
        Self {
            key: labels.key,
            watermark: labels.watermark,
            compared: labels.compared.map(|part| hex::encode(part.0)),
            deleted: labels.is_deleted,
            set_aside,
            data: item.data,
        }
    }
}
