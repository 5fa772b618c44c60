//! The request to an OAuth 2 token endpoint, and its response as [`Tokens`] (RFC 6749, section 5).

use std::time::Duration;

use http::header::{ACCEPT, HeaderValue};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::header::TokenHeader;
use crate::base::secrets::Secrets;
use crate::base::time::{Timestamp, clock};
use crate::model::auth::{Grant, renewal_time};
use crate::model::connection::FetchError;
use crate::model::request::{Request, without_login};
use crate::model::response::Response;

/// The tokens that a token endpoint has issued. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tokens {
    pub access: String,
    /// The time at which `access` is to be replaced, if the server has given its lifetime.
    pub renew_at: Option<Timestamp>,
    pub refresh: Option<String>,
    /// The parameters that `access` was requested with. Another scope needs another token.
    pub parameters: Vec<(String, String)>,
    /// While these tokens are not stored yet, this is the refresh token that the store holds.
    #[serde(skip)]
    pub replaces: Option<String>,
}

impl Tokens {
    /// Reads the response of a token endpoint. No error shows any of `secrets`.
    pub fn from_response(response: &Response, secrets: &Secrets) -> Result<Self, FetchError> {
        if !response.status.is_success() {
            return Err(refusal_error(response, secrets));
        }
        let body = parse_body(response);
        let Some(access) = string_member(&body, "access_token") else {
            return Err(missing_token_error(&body, secrets));
        };
        Ok(Self {
            access: access.into(),
            renew_at: lifetime(&body).map(renewal_time),
            refresh: string_member(&body, "refresh_token").map(str::to_owned),
            parameters: Vec::new(),
            replaces: None,
        })
    }

    /// Returns a grant that sends the access token, and has both tokens among its secrets.
    pub fn to_grant(&self, header: &TokenHeader) -> Grant {
        let mut grant = header.grant(&self.access, self.renew_at);
        let refresh = self.refresh.as_deref().unwrap_or_default();
        grant.secrets.add_credential("refresh_token", refresh, None);
        grant
    }
}

/// Returns a request that posts `fields` as a form, and asks for JSON.
pub fn token_request(url: &Url, fields: &[(&str, &str)]) -> Request {
    let form = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(fields)
        .finish();
    let mut request = Request::form(url.clone(), form);
    let json = HeaderValue::from_static("application/json");
    request.headers.insert(ACCEPT, json);
    request
}

/// Returns whether the body has an error and no token. Slack, GitHub and others refuse a client
/// in this way, with status 200.
pub fn reports_error(response: &Response) -> bool {
    let body = parse_body(response);
    !body["error"].is_null() && string_member(&body, "access_token").is_none()
}

/// Returns the error for a response whose status says that it gives no credentials.
pub fn refusal_error(response: &Response, secrets: &Secrets) -> FetchError {
    let url = secrets.redact(&without_login(&response.url));
    let reason = format!(
        "{url} answered {}{}",
        response.status,
        response.quote(secrets)
    );
    if response.is_retryable() {
        FetchError::Paused(reason, response.pause(clock::now()))
    } else {
        FetchError::Permanent(reason)
    }
}

/// Returns the error for a success without `access_token`. It quotes only the member `error`, since
/// the rest of such a body may be tokens under other names.
fn missing_token_error(body: &Value, secrets: &Secrets) -> FetchError {
    let detail = match string_member(body, "error") {
        Some(error) => format!(", but the error {}", secrets.redact(error)),
        None => String::new(),
    };
    FetchError::Permanent(format!(
        "the answer from `token_url` has no `access_token`{detail}"
    ))
}

/// Returns the body as JSON, or `null` if it is something else.
fn parse_body(response: &Response) -> Value {
    let text = response.text(None).unwrap_or_default();
    serde_json::from_str(&text).unwrap_or_default()
}

/// Returns a member of the body if it is a string that is not empty.
fn string_member<'a>(body: &'a Value, name: &str) -> Option<&'a str> {
    body[name].as_str().filter(|text| !text.is_empty())
}

/// Returns the value of `expires_in`, which may be a number or a string.
fn lifetime(body: &Value) -> Option<Duration> {
    let seconds = match body["expires_in"].as_f64() {
        Some(seconds) => seconds,
        None => string_member(body, "expires_in")?.parse().ok()?,
    };
    // A token with no time left serves the request that has asked for it, and no other.
    Duration::try_from_secs_f64(seconds.max(0.0)).ok()
}
