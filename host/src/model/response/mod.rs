//! A whole response, and what its head says about it.

mod format;
mod links;
mod quota;
pub mod record;
mod statuses;

use std::borrow::Cow;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use chrono::DateTime;
use encoding_rs::Encoding;
use http::{HeaderMap, StatusCode};
use mime::Mime;
use url::Url;

pub use format::BodyFormat;
pub use statuses::Statuses;

use crate::base::secrets::{Redactor, Secrets};
use crate::base::text;
use crate::base::time::Timestamp;

#[derive(Clone)]
pub struct Response {
    /// After redirects.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// From sending the request to the response's head.
    pub latency: Duration,
    /// Tokens and cookies that the request carried, which the config does not know.
    pub credentials: Secrets,
}

impl Response {
    pub fn new(url: Url, status: StatusCode, headers: HeaderMap, body: Bytes) -> Self {
        Self {
            url,
            status,
            headers,
            body,
            latency: Duration::ZERO,
            credentials: Secrets::default(),
        }
    }

    /// The start of an error's body, which is where APIs say what is wrong, to end a message with.
    pub fn quote(&self, secrets: &Secrets) -> String {
        // Hidden before it is cut short, so that no half of a secret is left.
        let (charset, mut redactor) = (self.charset_or_utf8(None), self.redactor(secrets));
        let start = redactor.redact_body(&self.body.slice(..self.body.len().min(1 << 16)), charset);
        match text::excerpt(&redactor.redact(&charset.decode(&start).0), 300) {
            body if body.is_empty() => body,
            body => format!(": {body}"),
        }
    }

    /// All values of a header, joined by commas.
    pub fn header(&self, name: &str) -> Option<String> {
        let values = self
            .headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()));
        self.headers
            .contains_key(name)
            .then(|| values.collect::<Vec<_>>().join(", "))
    }

    /// For hiding `secrets` in this response, and the cookies that it sets.
    pub fn redactor(&self, secrets: &Secrets) -> Redactor {
        self.with_own(secrets).redactor()
    }

    /// The same for credentials only, where the response goes to a hook, a chain or a sink.
    pub fn credentials_redactor(&self, secrets: &Secrets) -> Redactor {
        self.with_own(secrets).credentials().redactor()
    }

    fn with_own(&self, secrets: &Secrets) -> Secrets {
        let mut secrets = secrets.clone();
        secrets.extend(&self.credentials);
        for cookie in self.headers.get_all("set-cookie") {
            secrets.add_cookies(
                String::from_utf8_lossy(cookie.as_bytes())
                    .split(';')
                    .next()
                    .unwrap_or_default(),
                false,
            );
        }
        secrets
    }

    /// The headers as anything outside the host may see them.
    pub fn redacted_headers(&self, redactor: &mut Redactor) -> Vec<(String, String)> {
        let redacted = self.headers.keys().map(|name| {
            let value = self.header(name.as_str()).unwrap_or_default();
            let value = match name.as_str() {
                "set-cookie" => "${cookie}".into(),
                "authorization" | "x-auth-token" | "x-access-token" | "x-api-key" => {
                    format!("${{{name}}}")
                }
                "link" | "location" | "content-location" => redactor.redact_url(&value),
                _ => redactor.redact_value(&value),
            };
            (name.to_string(), value)
        });
        redacted.collect()
    }

    pub fn links(&self) -> Vec<(String, String)> {
        links::parse(&self.header("link").unwrap_or_default())
    }

    /// A header that holds an HTTP date.
    pub fn time(&self, name: &str) -> Option<Timestamp> {
        let text = self.header(name)?;
        let of_mail = DateTime::parse_from_rfc2822(&text).map(|time| time.to_utc());
        of_mail
            .or_else(|_| httpdate::parse_http_date(&text).map(Timestamp::from))
            .ok()
    }

    pub fn is_empty(&self) -> bool {
        self.without_utf8_mark().trim_ascii().is_empty()
    }

    pub fn format(&self) -> BodyFormat {
        let mime = self
            .content_type()
            .unwrap_or(mime::APPLICATION_OCTET_STREAM);
        let by_extension =
            || BodyFormat::named(self.url.path().trim_end_matches(".gz").rsplit_once('.')?.1);
        let looks_like_json = matches!(
            self.without_utf8_mark().trim_ascii_start(),
            [b'{' | b'[', ..]
        );
        let has_columns = || self.body.iter().any(|byte| b",;\t".contains(byte));
        let format = match mime.subtype().as_str() {
            // A login page must not pass for data.
            "xhtml" => None,
            // File hosts say little about what they serve.
            "plain" => by_extension().or((!looks_like_json).then_some(BodyFormat::Text)),
            "octet-stream" | "gzip" | "x-gzip" | "download" | "force-download" => by_extension(),
            // Windows has this type for `.csv`. A real workbook is no text, and fails.
            "vnd.ms-excel" => by_extension().or_else(|| has_columns().then_some(BodyFormat::Csv)),
            subtype => {
                BodyFormat::named(subtype).or_else(|| BodyFormat::named(mime.suffix()?.as_str()))
            }
        };
        format.unwrap_or(BodyFormat::Json)
    }

    /// The body in the charset that its byte order mark, the config or the response names.
    pub fn text(&self, configured: Option<&'static Encoding>) -> Result<Cow<'_, str>> {
        let (encoding, mark_length) = self.charset(configured)?;
        encoding
            .decode_without_bom_handling_and_without_replacement(&self.body[mark_length..])
            .with_context(|| {
                format!(
                    "the body is not valid {}; if it is in another charset, set `charset`",
                    encoding.name()
                )
            })
    }

    /// Returns the body's charset, for a use that must go on even if that is unknown.
    pub fn charset_or_utf8(&self, configured: Option<&'static Encoding>) -> &'static Encoding {
        self.charset(configured)
            .map_or(encoding_rs::UTF_8, |(encoding, _)| encoding)
    }

    /// Returns the body's charset and the length of its byte order mark.
    fn charset(&self, configured: Option<&'static Encoding>) -> Result<(&'static Encoding, usize)> {
        match (
            Encoding::for_bom(&self.body),
            configured,
            self.declared_charset(),
        ) {
            (Some(marked), ..) => Ok(marked),
            (None, Some(encoding), _) => Ok((encoding, 0)),
            (None, None, Some(label)) => {
                let encoding = Encoding::for_label(label.as_bytes()).with_context(|| {
                    format!("the body is in the unknown charset {label:?}; set `charset`")
                })?;
                Ok((encoding, 0))
            }
            (None, None, None) => Ok((encoding_rs::UTF_8, 0)),
        }
    }

    fn declared_charset(&self) -> Option<String> {
        let charset_of =
            |mime: Mime| Some(mime.get_param(mime::CHARSET)?.as_str().replace('\'', ""));
        let in_header = self.content_types().into_iter().rev().find_map(charset_of);
        in_header.or_else(|| {
            let start = self.body.trim_ascii_start().strip_prefix(b"<?xml")?;
            let declaration = String::from_utf8_lossy(&start[..start.len().min(200)]);
            let (_, attribute) = declaration.split_once("?>")?.0.split_once("encoding")?;
            // The declaration has just been read as ASCII, so it cannot be right about UTF-16.
            let label = attribute.split(['"', '\'']).nth(1)?.to_lowercase();
            (!label.starts_with("utf-16")).then_some(label)
        })
    }

    pub fn content_type(&self) -> Option<Mime> {
        self.content_types().pop()
    }

    /// A server and its proxy may each have added the header. As in a browser, the last counts.
    fn content_types(&self) -> Vec<Mime> {
        let header = self.header("content-type").unwrap_or_default();
        let mut is_quoted = false;
        let is_separator = |character| {
            is_quoted ^= character == '"';
            character == ',' && !is_quoted
        };
        header
            .split(is_separator)
            .filter_map(|kind| kind.trim_matches([';', ' ']).parse().ok())
            .collect()
    }

    fn without_utf8_mark(&self) -> &[u8] {
        self.body
            .strip_prefix("\u{FEFF}".as_bytes())
            .unwrap_or(&self.body)
    }
}
