//! A record is the JSON that stands for a whole [`Response`]. It is the item of a source that has
//! no `split`, and the form in which a sink's reply or refusal is passed on.

use base64::prelude::{BASE64_STANDARD, Engine};
use encoding_rs::Encoding;
use indexmap::IndexMap;
use serde::Serialize;

use super::Response;
use crate::base::json::Json;
use crate::base::secrets::Secrets;
use crate::base::time::{Timestamp, clock};
use crate::model::request::without_login;

/// The members of a record, in the order in which they are written.
#[derive(Serialize)]
struct Record<'a> {
    /// The time at which the response came, in Unix milliseconds.
    #[serde(rename = "ts")]
    received: i64,
    url: String,
    status: u16,
    headers: IndexMap<String, String>,
    #[serde(flatten)]
    body: &'a Body,
}

/// A record's body. The name of its member says how it is encoded.
#[derive(Serialize)]
enum Body {
    #[serde(rename = "body")]
    Text(String),
    #[serde(rename = "body_base64")]
    Binary(String),
}

impl Body {
    /// Returns the body as text if it is text, and else in Base64.
    fn of(response: &Response, charset: Option<&'static Encoding>) -> Self {
        match response.text(charset) {
            Ok(text) if !text.contains('\0') => Self::Text(text.into()),
            _ => Self::Binary(BASE64_STANDARD.encode(&response.body)),
        }
    }
}

/// Returns the record of a successful response, and then the part of it that dedupe compares. That
/// part is the status and the body, since the time and the headers always differ.
pub fn of(
    response: &Response,
    secrets: &Secrets,
    charset: Option<&'static Encoding>,
    received: Timestamp,
) -> (Json, Json) {
    let mut redactor = response.redactor(secrets);
    let url = redactor.redact_url(&without_login(&response.url));
    let headers = response.redacted_headers(&mut redactor);
    let redacted = Response {
        body: redactor.redact_data(&response.body, response.charset_or_utf8(charset)),
        ..response.clone()
    };
    let record = Record {
        received: received.timestamp_millis(),
        url,
        status: response.status.as_u16(),
        headers: headers.into_iter().collect(),
        body: &Body::of(&redacted, charset),
    };
    let compared = (record.status, record.body);
    (Json::of(&record), Json::of(&compared))
}

/// Returns the record of a sink's reply.
pub fn of_reply(response: &Response, secrets: &Secrets) -> Json {
    let (record, _) = of(response, secrets, None, clock::now());
    record
}

/// Returns the record for a dead letter. It keeps only the start of the body, with every variable
/// redacted as in a message.
pub fn of_refusal(response: &Response, secrets: &Secrets) -> Json {
    let mut redactor = response.redactor(secrets);
    let shortened = Response {
        body: redactor.redact_body(&response.error_body(), response.charset_or_utf8(None)),
        ..response.clone()
    };
    of_reply(&shortened, secrets)
}
