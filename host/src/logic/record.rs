//! The item that stands for a whole response, where a source has no `split`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use indexmap::IndexMap;
use serde::Serialize;

use super::session::Session;
use super::{Logic, Question};
use crate::Timestamp;
use crate::fetch::Response;
use crate::json::Json;
use crate::sandbox::PageInput;
use crate::secrets::Secrets;

#[derive(Serialize)]
struct Record<'a> {
    ts: i64,
    url: &'a str,
    status: u16,
    headers: IndexMap<&'a str, &'a str>,
    #[serde(flatten)]
    body: &'a Body,
}

#[derive(Serialize)]
enum Body {
    #[serde(rename = "body")]
    Text(String),
    #[serde(rename = "body_base64")]
    Binary(String),
}

/// The record, and the part of it that dedupe compares: the time and headers always differ.
pub(super) fn of(page: &PageInput, received: Timestamp) -> (Json, Json) {
    let body = match (page.text)() {
        Ok(text) if !text.contains('\0') => Body::Text(text),
        _ => Body::Binary(BASE64_STANDARD.encode(&page.body)),
    };
    let record = Record {
        ts: received.timestamp_millis(),
        url: &page.head.url,
        status: page.head.status,
        headers: page
            .head
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .collect(),
        body: &body,
    };
    (Json::of(&record), Json::of(&(record.status, &body)))
}

/// The record of a sink's reply.
pub fn of_reply(response: &Response, secrets: &Secrets) -> Json {
    let logic = Logic { secrets: secrets.clone(), ..Logic::default() };
    let question = Question::alone(response.clone());
    of(&Session::new(&logic, &question).page, question.received).0
}

/// The same for a dead letter, which keeps only the start of the body.
pub fn of_refusal(response: &Response, secrets: &Secrets) -> Json {
    of_reply(
        &Response {
            body: response.body.slice(..response.body.len().min(1 << 16)),
            ..response.clone()
        },
        secrets,
    )
}
