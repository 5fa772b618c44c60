//! The request to an OAuth 2 token endpoint, and its answer as [`Tokens`] (RFC 6749, section 5).

use std::time::Duration;

use serde::Deserialize;
use serde::Serialize;
use url::Url;

use crate::base::secrets::Secrets;
use crate::base::time::Timestamp;
use crate::model::auth::{Grant, renewal_time};
use crate::model::connection::FetchError;
use crate::model::request::{Request, without_login};
use crate::model::response::Response;

/// As stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tokens {
    pub access: String,
    pub renew_at: Option<Timestamp>,
    pub refresh: Option<String>,
    /// What `access` was asked for with; another scope needs another token.
    pub parameters: Vec<(String, String)>,
    /// The stored refresh token, while these are not stored yet.
    #[serde(skip)]
    pub replaces: Option<String>,
}

impl Tokens {
    pub fn read(response: &Response, secrets: &Secrets) -> Result<Self, FetchError> {
        if !response.status.is_success() {
            return Err(refusal(response, secrets));
        }
        let answer = parse_answer(response);
        let text = |name: &str| {
            answer[name]
                .as_str()
                .filter(|text| !text.is_empty())
                .map(str::to_owned)
        };
        // The rest of such an answer may be tokens under other names, so it is not quoted.
        let access = text("access_token").ok_or_else(|| {
            let error = text("error")
                .map(|error| format!(", but the error {}", secrets.redact(&error)))
                .unwrap_or_default();
            FetchError::Permanent(format!(
                "the answer from `token_url` has no `access_token`{error}"
            ))
        })?;
        let lifetime = answer["expires_in"]
            .as_f64()
            .or_else(|| text("expires_in")?.parse().ok());
        // A token with no time left serves the request that has asked for it, and no other.
        let lifetime =
            lifetime.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        Ok(Self {
            access,
            renew_at: lifetime.map(renewal_time),
            refresh: text("refresh_token"),
            parameters: Vec::new(),
            replaces: None,
        })
    }

    pub fn into_grant(self) -> Grant {
        let mut grant = Grant::bearer(&self.access, self.renew_at);
        grant
            .secrets
            .add_credential("refresh_token", &self.refresh.unwrap_or_default(), None);
        grant
    }
}

pub fn token_request(url: &Url, fields: &[(&str, &str)]) -> Request {
    let mut request = Request::form(
        url.clone(),
        url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .finish(),
    );
    request.headers.insert(
        http::header::ACCEPT,
        http::HeaderValue::from_static("application/json"),
    );
    request
}

fn parse_answer(response: &Response) -> serde_json::Value {
    serde_json::from_str(&response.text(None).unwrap_or_default()).unwrap_or_default()
}

/// Slack, GitHub and others refuse a client inside a 200.
pub fn reports_error(response: &Response) -> bool {
    let answer = parse_answer(response);
    !answer["error"].is_null() && answer["access_token"].as_str().is_none_or(str::is_empty)
}

/// The error for an answer that gave no credentials.
pub fn refusal(response: &Response, secrets: &Secrets) -> FetchError {
    let url = secrets.redact(&without_login(&response.url));
    let why = format!(
        "{url} answered {}{}",
        response.status,
        response.quote(secrets)
    );
    if response.is_retryable() {
        FetchError::Paused(why, response.pause(chrono::Utc::now()))
    } else {
        FetchError::Permanent(why)
    }
}
