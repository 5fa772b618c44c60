//! The item that stands for a whole response, where a source has no `split`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use encoding_rs::Encoding;
use indexmap::IndexMap;
use serde::Serialize;

use super::Response;
use crate::base::json::Json;
use crate::base::secrets::Secrets;
use crate::base::time::Timestamp;
use crate::model::request::without_login;

#[derive(Serialize)]
struct Record<'a> {
    ts: i64,
    url: String,
    status: u16,
    headers: IndexMap<String, String>,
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

/// Returns the record of a successful response, and the part of it that dedupe compares: the time
/// and headers always differ.
pub fn of(
    response: &Response,
    secrets: &Secrets,
    charset: Option<&'static Encoding>,
    received: Timestamp,
) -> (Json, Json) {
    let mut redactor = response.redactor(secrets);
    let url = redactor.redact_url(&without_login(&response.url));
    let headers = response
        .redacted_headers(&mut redactor)
        .into_iter()
        .collect();
    let body = redactor.redact_data(&response.body, response.charset_or_utf8(charset));
    let hidden = Response {
        body,
        ..response.clone()
    };
    let body = match hidden.text(charset) {
        Ok(text) if !text.contains('\0') => Body::Text(text.into()),
        _ => Body::Binary(BASE64_STANDARD.encode(&hidden.body)),
    };
    let (ts, status) = (received.timestamp_millis(), response.status.as_u16());
    (
        Json::of(&Record {
            ts,
            url,
            status,
            headers,
            body: &body,
        }),
        Json::of(&(status, &body)),
    )
}

/// Returns the record of a sink's reply.
pub fn of_reply(response: &Response, secrets: &Secrets) -> Json {
    of(response, secrets, None, chrono::Utc::now()).0
}

/// Returns the record for a dead letter. It keeps only the start of the body, with every variable
/// hidden as in a message.
pub fn of_refusal(response: &Response, secrets: &Secrets) -> Json {
    let start = response.body.slice(..response.body.len().min(1 << 16));
    let body = response
        .redactor(secrets)
        .redact_body(&start, response.charset_or_utf8(None));
    of_reply(
        &Response {
            body,
            ..response.clone()
        },
        secrets,
    )
}
