//! One HTTP request, and the templates that make one.
//!
//! A [`RequestTemplate`] is what the config describes, with a [`Template`] for each part. Rendered
//! with a [`TemplateContext`], which holds the source's place in a poll, it gives a [`Request`].
//! [`Origins`] says where that may be sent.

mod body_template;
mod context;
mod encoding;
mod environment;
mod filters;
pub mod kept;
mod origins;
mod parameters;
mod request_template;
mod template;
#[cfg(test)]
mod tests;
mod tokens;
mod value;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::connection::FetchError;
use crate::base::secrets::Secrets;

pub use body_template::{BodyTemplate, JsonTemplate};
pub use context::{ITEM_VARIABLES, POLL_VARIABLES, TemplateContext, WINDOW_VARIABLE};
pub use encoding::EncodeContext;
pub use origins::{OriginPattern, Origins};
pub use request_template::RequestTemplate;
pub use template::Template;

/// The name of the header by which a server recognises a request that is sent again.
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// The name of the header that has the id of a signed webhook.
pub const WEBHOOK_ID: &str = "webhook-id";

const FORM_CONTENT_TYPE: &str = "application/x-www-form-urlencoded";

/// An HTTP request with all of its templates rendered.
#[derive(Clone, PartialEq)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    /// The configured headers. Any of them may be a credential; see [`Origins::is_home`].
    pub headers: HeaderMap,
    pub body: Option<Body>,
}

/// The body of a request. It carries its own `Content-Type`, which is dropped along with it.
#[derive(Clone, PartialEq)]
pub struct Body {
    pub content_type: HeaderValue,
    pub bytes: Bytes,
}

impl Body {
    fn from_text(content_type: &'static str, text: String) -> Self {
        Self {
            content_type: HeaderValue::from_static(content_type),
            bytes: text.into(),
        }
    }
}

impl Request {
    /// Returns a request with no headers and no body.
    #[cfg(any(feature = "s3", test))]
    pub fn without_body(method: Method, url: Url) -> Self {
        Self {
            method,
            url,
            headers: HeaderMap::new(),
            body: None,
        }
    }

    /// Returns a POST of a form whose fields are already percent-encoded.
    pub fn form(url: Url, encoded: String) -> Self {
        Self {
            method: Method::POST,
            url,
            headers: HeaderMap::new(),
            body: Some(Body::from_text(FORM_CONTENT_TYPE, encoded)),
        }
    }

    /// Returns the bytes of the body, which are empty if there is none.
    pub fn body_bytes(&self) -> &[u8] {
        self.body.as_ref().map_or(&[], |body| &body.bytes)
    }

    /// Sets a header that holds a credential.
    pub fn set_credential(&mut self, name: HeaderName, value: &str) -> Result<(), FetchError> {
        let Some(value) = sensitive_header_value(value) else {
            let reason =
                format!("the credential for `{name}` has a line break or control character");
            return Err(FetchError::Permanent(reason));
        };
        self.headers.insert(name, value);
        Ok(())
    }

    /// Returns the request that a redirect asks for. Methods change as they do in a browser.
    pub fn redirected(mut self, status: StatusCode, location: &str) -> Result<Self> {
        self.url = follow(&self.url, location).context("the redirect cannot be followed")?;
        let becomes_get = match status {
            StatusCode::SEE_OTHER => self.method != Method::HEAD,
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => self.method == Method::POST,
            _ => false,
        };
        if becomes_get {
            self.method = Method::GET;
            self.body = None;
        }
        Ok(self)
    }

    /// Adds the request's cookies and the login in its URL to `secrets`. These are secrets even
    /// when they are typed into the config.
    pub fn add_credentials_to(&self, secrets: &mut Secrets) {
        if let Some(cookies) = self.headers.get(header::COOKIE) {
            let were_sent = true;
            secrets.add_cookies(&String::from_utf8_lossy(cookies.as_bytes()), were_sent);
        }
        let username = self.url.username();
        if username.is_empty() {
            return;
        }
        let password = self.url.password().unwrap_or_default();
        // The login is sent as Basic authentication, and a server may echo it in that form.
        let login: Vec<u8> = percent_decode_str(&format!("{username}:{password}")).collect();
        secrets.add_credential("login", &BASE64_STANDARD.encode(login), None);
        let password = percent_decode_str(password).decode_utf8_lossy();
        secrets.add_credential("password", &password, None);
    }

    /// Returns whether the body holds any of the secrets.
    pub fn body_holds_any(&self, secrets: &Secrets) -> bool {
        self.body
            .as_ref()
            .is_some_and(|body| secrets.occur_in(&String::from_utf8_lossy(&body.bytes)))
    }
}

/// Resolves a link against the URL that it came from. A user name and password in `from` go along
/// within its origin.
pub fn follow(from: &Url, link: &str) -> Result<Url> {
    let mut url = from.join(link).context("it is not a URL")?;
    ensure!(is_http(&url), "it leads away from HTTP");
    url.set_fragment(None);
    if url.origin() == from.origin() && url.username().is_empty() {
        // Both succeed on any URL with a host.
        let _ = url.set_username(from.username());
        let _ = url.set_password(from.password());
    }
    Ok(url)
}

/// Returns whether a receiver needs this header to know an event, or to recognise a repeat of it.
pub fn describes_event(header: &str) -> bool {
    header.starts_with("ce-") || header == IDEMPOTENCY_KEY || header == WEBHOOK_ID
}

/// Formats a URL without the user name and password that it may hold.
pub fn without_login(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..])
}

fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// Returns a header value that is marked as sensitive, or `None` if the text has a line break or a
/// control character.
fn sensitive_header_value(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(text.as_bytes()).ok()?;
    value.set_sensitive(true);
    Some(value)
}
