//! A [`Response`] is a whole HTTP response, whose body is in memory or, if it is large, on disk.
//!
//! This file reads its headers. The others here each add one group of methods: the body's bytes,
//! its charset and its [`BodyFormat`], redaction, and retries. [`record`] turns a response into an
//! item.

mod body;
mod charset;
mod format;
mod links;
mod quota;
pub mod record;
mod redact;
mod retry;
mod statuses;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chrono::DateTime;
use http::{HeaderMap, StatusCode};
use mime::Mime;
use url::Url;

pub use format::BodyFormat;
pub use statuses::Statuses;

use crate::base::secrets::Secrets;
use crate::base::temp_file::TempFile;
use crate::base::time::Timestamp;

/// The byte order mark of UTF-8.
pub const UTF8_BOM: &[u8] = "\u{FEFF}".as_bytes();

/// The status, the headers and the whole body of one response.
#[derive(Clone)]
pub struct Response {
    /// The URL that has answered, after any redirects.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// The body. If there is a `file`, this is only its start.
    pub body: Bytes,
    /// The whole body, if that is large. Only the response to a source's request can have this.
    pub file: Option<Arc<TempFile>>,
    /// The time from sending the request to receiving the response's head.
    pub latency: Duration,
    /// The tokens and cookies that the request carried and that the config does not know.
    pub credentials: Secrets,
}

impl Response {
    /// Returns a response with no latency and no credentials.
    pub fn new(url: Url, status: StatusCode, headers: HeaderMap, body: Bytes) -> Self {
        Self {
            url,
            status,
            headers,
            body,
            file: None,
            latency: Duration::ZERO,
            credentials: Secrets::default(),
        }
    }

    /// Returns all values of a header, joined by commas, or `None` if it is absent.
    pub fn header(&self, name: &str) -> Option<String> {
        if !self.headers.contains_key(name) {
            return None;
        }
        let values: Vec<_> = self
            .headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect();
        Some(values.join(", "))
    }

    /// Returns each relation of the `Link` header with its first URL.
    pub fn links(&self) -> Vec<(String, String)> {
        links::parse(&self.header("link").unwrap_or_default())
    }

    /// Returns the time in a header that holds an HTTP date, or a date as e-mail writes it.
    pub fn time(&self, name: &str) -> Option<Timestamp> {
        let text = self.header(name)?;
        if let Ok(time) = DateTime::parse_from_rfc2822(&text) {
            return Some(time.to_utc());
        }
        httpdate::parse_http_date(&text).ok().map(Timestamp::from)
    }

    /// Returns whether the body has nothing but white space and a byte order mark.
    pub fn is_empty(&self) -> bool {
        self.file.is_none() && self.body_without_bom().trim_ascii_start().is_empty()
    }

    /// Returns the media type. If there are several, the last one counts, as in a browser.
    pub fn content_type(&self) -> Option<Mime> {
        self.content_types().pop()
    }

    /// Returns each valid media type in `Content-Type`. A server and its proxy may each have added
    /// one.
    fn content_types(&self) -> Vec<Mime> {
        let header = self.header("content-type").unwrap_or_default();
        let mut is_quoted = false;
        let is_separator = |character| {
            if character == '"' {
                is_quoted = !is_quoted;
            }
            character == ',' && !is_quoted
        };
        header
            .split(is_separator)
            .filter_map(|media_type| media_type.trim_matches([';', ' ']).parse().ok())
            .collect()
    }

    fn body_without_bom(&self) -> &[u8] {
        self.body.strip_prefix(UTF8_BOM).unwrap_or(&self.body)
    }
}
