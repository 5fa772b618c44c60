//! The item that stands for a whole response, where a source has no `split`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use indexmap::IndexMap;
use serde::Serialize;

use crate::Timestamp;
use crate::json::Json;
use crate::sandbox::PageInput;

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
