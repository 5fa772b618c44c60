//! One recorded response. Users keep these files, so a new field needs a default.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::base::json::Json;
use crate::base::secrets::Redactor;
use crate::base::time::Timestamp;
use crate::hooks::Hooks;
use crate::model::event::Parent;
use crate::model::hook::{AskUntil, HookInput, HookOutcome};
use crate::model::page::{NextPage, RowCount};
use crate::model::request::without_login;
use crate::model::response::Response;
use crate::poll::PollRules;

const FORMAT: u32 = 1;
/// Stands for an origin that was itself a secret.
const HIDDEN_ORIGIN: &str = "https://hidden.invalid/";

#[derive(Serialize, Deserialize)]
pub struct Entry {
    format: u32,
    pub url: String,
    status: u16,
    headers: IndexMap<String, String>,
    #[serde(skip)]
    body: Bytes,
    started: Timestamp,
    received: Timestamp,
    pub page: u64,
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
    pub results: Results,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    pub verdict: String,
    /// For the reader. It quotes the hook, so it may change while the verdict does not.
    pub reason: Option<String>,
    pub next: Option<String>,
    /// What the paging hook saw as the count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    pub response_watermark: Option<Json>,
    pub items: Vec<ItemResult>,
}

#[derive(Serialize, Deserialize)]
pub struct ItemResult {
    pub key: Option<String>,
    pub watermark: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<String>,
    pub data: Json,
}

impl Entry {
    /// The results are those of a replay, so that one on the same logic agrees with them.
    pub async fn record(
        input: &HookInput,
        live: &HookOutcome,
        rules: &PollRules,
        hooks: &Hooks,
    ) -> Result<Self> {
        let mut entry = Self::new(input, rules, Redactor::redact_body);
        entry.results = entry.replay(rules, hooks).await?;
        let live_count = if let HookOutcome::Page(page) = live {
            page.items.len()
        } else {
            0
        };
        if (&entry.results.verdict, entry.results.items.len()) != (&live.verdict(), live_count) {
            // A recording in which the logic finds nothing would be a test that cannot fail.
            tracing::warn!(
                source = rules.source.name,
                "the hooks need a variable's value that is in the body, so the recording keeps it; credentials stay hidden"
            );
            entry = Self::new(input, rules, Redactor::redact_data);
            entry.results = entry.replay(rules, hooks).await?;
        }
        Ok(entry)
    }

    fn new(
        input: &HookInput,
        rules: &PollRules,
        redact: fn(&mut Redactor, &Bytes, &'static Encoding) -> Bytes,
    ) -> Self {
        let response = &input.response;
        let mut redactor = response.redactor(rules.source.secrets());
        Self {
            format: FORMAT,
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
            started: input.started,
            received: input.received,
            page: input.page,
            total: input.total.least,
            unclear_rows: input.total.most - input.total.least,
            has_never_paged: !input.has_paged,
            watermark: input
                .watermark
                .as_ref()
                .map(|json| redactor.redact_json(json)),
            cursor: input.cursor.as_ref().map(|json| redactor.redact_json(json)),
            wait_is_over: rules.waiting.is_some() && input.until == AskUntil::No,
            parent: input.parent.clone(),
            results: Results::default(),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let entry: Self = serde_json::from_slice(&fs::read(path)?)?;
            ensure!(entry.format <= FORMAT, "it is from a newer poller");
            Ok(Self {
                body: fs::read(path.with_extension("body"))
                    .context("its .body file")?
                    .into(),
                ..entry
            })
        };
        read().with_context(|| format!("cannot read the recording {}", path.display()))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        // The entry appears last and whole, so a crash leaves nothing that a replay would trip on.
        let (text, unfinished) = (
            serde_json::to_string_pretty(self)? + "\n",
            path.with_extension("new"),
        );
        fs::write(path.with_extension("body"), &self.body)
            .and_then(|()| fs::write(&unfinished, text))
            .and_then(|()| fs::rename(&unfinished, path))
            .with_context(|| format!("cannot record to {}", path.display()))
    }

    /// What today's logic makes of the response. Computes on the calling thread.
    pub async fn replay(&self, rules: &PollRules, hooks: &Hooks) -> Result<Results> {
        let headers = self.headers.iter().map(|(name, value)| {
            Ok((
                name.parse()?,
                http::HeaderValue::from_bytes(value.as_bytes())?,
            ))
        });
        let url = self.url.parse().or_else(|_| HIDDEN_ORIGIN.parse())?;
        let response = Response::new(
            url,
            self.status.try_into()?,
            headers.collect::<Result<_>>()?,
            self.body.clone(),
        );
        let input = HookInput {
            status: rules.meaning_of(response.status),
            response,
            received: self.received,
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
        };
        let results = Json::of(&Results::of(hooks.without_secrets().read(&input).await.0));
        // An expression may have a credential of its own to build a link with.
        let hidden = rules
            .source
            .secrets()
            .redactor()
            .redact_data(&results.to_string().into(), UTF_8);
        Ok(serde_json::from_slice(&hidden)?)
    }
}

impl Results {
    fn of(reading: HookOutcome) -> Self {
        let verdict = reading.verdict();
        let page = match reading {
            HookOutcome::Page(page) => page,
            HookOutcome::Failed(reason) | HookOutcome::Broken(reason) => {
                return Self {
                    verdict,
                    reason: Some(reason),
                    ..Self::default()
                };
            }
            _ => {
                return Self {
                    verdict,
                    ..Self::default()
                };
            }
        };
        let items = page.items.into_iter().map(|item| match item.labels {
            Ok(labels) => ItemResult {
                key: labels.key,
                watermark: labels.watermark,
                set_aside: None,
                data: item.data,
            },
            Err(reason) => ItemResult {
                key: None,
                watermark: None,
                set_aside: Some(reason),
                data: item.data,
            },
        });
        let next = page.next.map(|next| match next {
            NextPage::Url(url) => format!("url {}", page.link.unwrap_or(url.into())),
            NextPage::Cursor(cursor) => format!("cursor {cursor}"),
        });
        Self {
            verdict,
            reason: None,
            next,
            rows: Some(page.rows.least),
            response_watermark: page.response_watermark,
            items: items.collect(),
        }
    }
}
