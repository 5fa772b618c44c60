//! OAuth 2 (RFC 6749): client credentials, and refresh tokens that may work only once.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use url::Url;

use super::grant::renewal_time;
use super::session::{refusal, set};
use super::{Grant, basic, encode};
use crate::Timestamp;
use crate::fetch::transport::Transport;
use crate::fetch::{FetchError, Response};
use crate::json::Json;
use crate::request::Request;
use crate::secrets::Secrets;
use crate::store::Store;

pub struct OAuth2 {
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: Option<String>,
    /// `None` tries the header, which every server must take, and then the body, which many want.
    pub client_auth: Option<ClientAuth>,
    pub refresh_token: Option<String>,
    /// `scope` and the like.
    pub parameters: Vec<(String, String)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ClientAuth {
    Basic,
    Body,
}

/// As stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tokens {
    pub access: String,
    pub renew_at: Option<Timestamp>,
    refresh: Option<String>,
    /// What `access` was asked for with; another scope needs another token.
    parameters: Vec<(String, String)>,
    /// The stored refresh token, while these are not stored yet.
    #[serde(skip)]
    replaces: Option<String>,
}

impl OAuth2 {
    pub async fn renew(
        &self,
        transport: &Transport,
        store: &Store,
        old: Option<&Grant>,
        unsaved: &mut Option<Tokens>,
    ) -> Result<Grant, FetchError> {
        let Some(configured) = &self.refresh_token else {
            return Ok(self.request(transport, None).await?.into_grant());
        };
        let name = hex::encode(Sha256::digest(Json::of(&(&self.client_id, configured)).text()));
        let unstored = |error: anyhow::Error| FetchError::Passing(format!("{error:#}"));
        // Other processes wait here, and then find the tokens that we got.
        let slot = store.lock_tokens(&name).await.map_err(unstored)?;
        let stored = slot
            .read()
            .await
            .map_err(unstored)?
            .and_then(|text| serde_json::from_slice::<Tokens>(&text).ok());
        // Another process has got further since.
        let replaces = stored.as_ref().and_then(|tokens| tokens.refresh.clone());
        unsaved.take_if(|tokens| tokens.replaces != replaces);
        let known = unsaved.clone().or(stored);
        let is_usable = |tokens: &Tokens| {
            let grant = tokens.clone().into_grant();
            tokens.parameters == self.parameters
                && grant.is_fresh()
                && old.is_none_or(|old| old.header != grant.header)
        };
        let tokens = match known {
            Some(tokens) if is_usable(&tokens) => tokens,
            known => {
                let refresh =
                    known.and_then(|tokens| tokens.refresh).unwrap_or_else(|| configured.clone());
                slot.set_renewing(true).await.map_err(unstored)?;
                let answer = self.request(transport, Some(&refresh)).await;
                if answer.is_err() {
                    let _ = slot.set_renewing(false).await;
                }
                let tokens = answer?;
                unsaved
                    .insert(Tokens {
                        refresh: tokens.refresh.or(Some(refresh)),
                        parameters: self.parameters.clone(),
                        replaces,
                        ..tokens
                    })
                    .clone()
            }
        };
        if unsaved.is_some() {
            slot.write(Json::of(&tokens).text().into()).await.map_err(unstored)?;
            *unsaved = None;
        }
        Ok(tokens.into_grant())
    }

    async fn request(
        &self,
        transport: &Transport,
        refresh: Option<&str>,
    ) -> Result<Tokens, FetchError> {
        let mut secrets = transport.route.secrets.clone();
        secrets.add_credential("refresh_token", refresh.unwrap_or_default(), None);
        let first = self.client_auth.unwrap_or(ClientAuth::Basic);
        let mut response = transport.send(self.build(refresh, first, &mut secrets)?).await?;
        let is_refused = matches!(response.status.as_u16(), 400 | 401 | 403 | 422)
            || (response.status.is_success() && reports_error(&response));
        let may_want_body =
            self.client_auth.is_none() && self.client_secret.is_some() && is_refused;
        if may_want_body && !String::from_utf8_lossy(&response.body).contains("invalid_grant") {
            response = transport.send(self.build(refresh, ClientAuth::Body, &mut secrets)?).await?;
        }
        Tokens::read(&response, &secrets)
    }

    fn build(
        &self,
        refresh: Option<&str>,
        client_auth: ClientAuth,
        secrets: &mut Secrets,
    ) -> Result<Request, FetchError> {
        let mut fields = match refresh {
            Some(token) => vec![("grant_type", "refresh_token"), ("refresh_token", token)],
            None => vec![("grant_type", "client_credentials")],
        };
        fields.retain(|(name, _)| self.parameters.iter().all(|(given, _)| given != name));
        fields.extend(self.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let in_header = self.client_secret.as_ref().filter(|_| client_auth == ClientAuth::Basic);
        if in_header.is_none() {
            fields.push(("client_id", &self.client_id));
            fields.extend(self.client_secret.as_deref().map(|secret| ("client_secret", secret)));
        }
        let mut request = token_request(&self.token_url, &fields);
        if let Some(secret) = in_header {
            let login = basic(&encode(&self.client_id), &encode(secret));
            secrets.add_credential("client_secret", &login, None);
            set(&mut request, http::header::AUTHORIZATION, &format!("Basic {login}"))?;
        }
        Ok(request)
    }
}

fn parse_answer(response: &Response) -> serde_json::Value {
    serde_json::from_str(&response.text(None).unwrap_or_default()).unwrap_or_default()
}

/// Slack, GitHub and others refuse a client inside a 200.
fn reports_error(response: &Response) -> bool {
    let answer = parse_answer(response);
    !answer["error"].is_null() && answer["access_token"].as_str().is_none_or(str::is_empty)
}

pub(super) fn token_request(url: &Url, fields: &[(&str, &str)]) -> Request {
    let mut request = Request::form(
        url.clone(),
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish(),
    );
    request
        .headers
        .insert(http::header::ACCEPT, http::HeaderValue::from_static("application/json"));
    request
}

impl Tokens {
    pub(super) fn read(response: &Response, secrets: &Secrets) -> Result<Self, FetchError> {
        if !response.status.is_success() {
            return Err(refusal(response, secrets));
        }
        let answer = parse_answer(response);
        let text =
            |name: &str| answer[name].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        // The rest of such an answer may be tokens under other names, so it is not quoted.
        let access = text("access_token").ok_or_else(|| {
            let error = text("error")
                .map(|error| format!(", but the error {}", secrets.hide(&error)))
                .unwrap_or_default();
            FetchError::Lasting(format!("the answer from `token_url` has no `access_token`{error}"))
        })?;
        let lifetime = answer["expires_in"].as_f64().or_else(|| text("expires_in")?.parse().ok());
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

    pub(super) fn into_grant(self) -> Grant {
        let mut grant = Grant::bearer(&self.access, self.renew_at);
        grant.secrets.add_credential("refresh_token", &self.refresh.unwrap_or_default(), None);
        grant
    }
}
