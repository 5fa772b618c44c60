//! A [`TrialReport`] is all that `poller try` has found out. Its parts are the request, the
//! response and the items as they are shown, with secrets redacted.

use http::{HeaderName, HeaderValue};
use indexmap::IndexMap;
use serde::Serialize;

use crate::base::json::Json;
use crate::base::secrets::{Secrets, is_credential_name};
use crate::model::event::Change;
use crate::model::hook::HookCall;
use crate::model::page::{Item, NextPage};
use crate::model::request::{Request, without_login};
use crate::model::response::Response;
use crate::model::window::WindowBounds;
use crate::poll::{Decision, Disposition};

/// What happened to one page. This is also the output of `--json`.
#[derive(Default, Serialize)]
pub(super) struct TrialReport {
    pub source: String,
    /// The page's number, which is above 1 if an unfinished poll goes on.
    pub page: u64,
    /// The stretch of time that the request asks for, if the source has `window`.
    pub window: Option<WindowBounds>,
    pub request: Option<ShownRequest>,
    pub response: Option<ShownResponse>,
    pub items: Vec<ShownItem>,
    /// The number that the paging hook saw as `$count`.
    pub rows: Option<u64>,
    pub next: Option<ShownNext>,
    /// The watermark before this page.
    pub watermark: Option<Json>,
    /// The watermark after this page, if it were the last.
    pub next_watermark: Option<Json>,
    /// The outcome in a word or two, such as `accept`, `retry` or `fail`.
    pub verdict: String,
    /// The reason why the poll would not go on.
    pub error: Option<String>,
    pub hooks: Vec<HookCall>,
    /// Notes on likely mistakes in the config.
    pub hints: Vec<String>,
}

/// The request for the page.
#[derive(Serialize)]
pub(super) struct ShownRequest {
    pub method: String,
    pub url: String,
    pub headers: IndexMap<String, String>,
    pub body: Option<String>,
    /// This is false if the response came from a file.
    pub sent: bool,
}

impl ShownRequest {
    /// Returns the request with its secrets redacted.
    pub fn new(request: &Request, secrets: &Secrets, sent: bool) -> Self {
        let mut headers = IndexMap::new();
        for (name, value) in &request.headers {
            headers.insert(name.to_string(), redact_header(name, value, secrets));
        }
        let body = request.body.as_ref();
        Self {
            method: request.method.to_string(),
            url: secrets.redact(&without_login(&request.url)),
            headers,
            body: body.map(|body| secrets.redact(&String::from_utf8_lossy(&body.bytes))),
            sent,
        }
    }
}

fn redact_header(name: &HeaderName, value: &HeaderValue, secrets: &Secrets) -> String {
    let value = String::from_utf8_lossy(value.as_bytes());
    let redacted = secrets.redact(&value);
    // This screen gets pasted into chats, so a credential typed into the config is hidden too.
    if is_credential_name(name.as_str()) && redacted == value {
        return "(hidden)".into();
    }
    redacted
}

/// The head of the response, and the size of its body.
#[derive(Serialize)]
pub(super) struct ShownResponse {
    pub status: u16,
    pub headers: IndexMap<String, String>,
    pub bytes: u64,
}

impl ShownResponse {
    /// Returns the response with its secrets redacted.
    pub fn new(response: &Response, secrets: &Secrets) -> Self {
        let headers = response.redacted_headers(&mut response.redactor(secrets));
        Self {
            status: response.status.as_u16(),
            headers: headers.into_iter().collect(),
            bytes: response.body_length(),
        }
    }
}

/// One item, with what a poll would do with it.
#[derive(Serialize)]
pub(super) struct ShownItem {
    pub key: Option<String>,
    pub watermark: Option<Json>,
    /// The `change` of the item's event, if it has one.
    pub change: Option<Change>,
    pub action: &'static str,
    /// The reason for the action, or the error of the hook that failed on the item.
    #[serde(rename = "why")]
    pub reason: String,
    pub data: Json,
}

impl ShownItem {
    /// Describes an item. It has no `decision` if the poll fails on this page.
    pub fn new(item: Item, decision: Option<Decision>) -> Self {
        let disposition = decision.map(|decision| decision.disposition);
        let (action, reason) = match disposition {
            Some(disposition) => disposition.action_and_reason(),
            None => ("none", "the poll fails"),
        };
        let mut shown = Self {
            key: None,
            watermark: None,
            change: decision.and_then(|decision| decision.change),
            action,
            reason: reason.into(),
            data: item.data,
        };
        match item.labels {
            Ok(labels) => {
                shown.key = labels.key;
                shown.watermark = labels.watermark;
            }
            Err(error) if disposition == Some(Disposition::SetAsideBefore) => {
                shown.reason = format!("{reason}: {error}");
            }
            Err(error) => shown.reason = error,
        }
        shown
    }
}

/// The way to the next page.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ShownNext {
    Url(String),
    Cursor(Json),
}

impl ShownNext {
    /// Returns the URL or the cursor with its secrets redacted.
    pub fn new(next: NextPage, secrets: &Secrets) -> Self {
        match next {
            NextPage::Url(url) => Self::Url(secrets.redact(&without_login(&url))),
            NextPage::Cursor(cursor) => Self::Cursor(secrets.redact_json(&cursor)),
        }
    }
}
