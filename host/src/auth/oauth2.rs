//! `kind = "oauth2"`: access tokens for client credentials or for a refresh token (RFC 6749).
//!
//! [`OAuth2`] gets its [`Tokens`] from the token endpoint. A refresh token may work only once, so
//! the tokens that replace it are stored, under a lock that all processes share.

use anyhow::Result;
use async_trait::async_trait;
use http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use url::Url;

use super::basic::encode_login;
use super::header::{TOKEN_HEADER, TokenHeader};
use super::token_endpoint::{Tokens, reports_error, token_request};
use crate::base::json::Json;
use crate::base::secrets::{Secrets, is_credential_name};
use crate::base::text::percent_encode;
use crate::config::{AuthKind, AuthReader, ConfigKey, ConfigValue, Shape};
use crate::model::auth::{AuthScheme, Grant, Renewal, RenewalPolicy, TokenLock};
use crate::model::connection::FetchError;
use crate::model::request::Request;
use crate::model::response::Response;

/// Declares the `oauth2` kind and its config keys.
pub const KIND: AuthKind = AuthKind {
    name: "oauth2",
    keys: &[
        TOKEN_HEADER,
        &[
            ConfigKey("token_url", Shape::Text, "Where tokens come from."),
            ConfigKey("client_id", Shape::Text, "The client's name."),
            ConfigKey("client_secret", Shape::Text, "The client's secret."),
            ConfigKey(
                "refresh_token",
                Shape::Text,
                "A refresh token, in place of the client credentials grant.",
            ),
            ConfigKey(
                "client_auth",
                Shape::Choice(&["basic", "body"]),
                "Where the secret goes (both are tried).",
            ),
            ConfigKey("scope", Shape::OneOrMany(&Shape::Text), "What to ask for."),
            ConfigKey(
                "params",
                Shape::Map(&Shape::Text),
                "More fields for the request.",
            ),
        ],
    ],
    read,
};

fn read(reader: &mut AuthReader) -> Result<Box<dyn AuthScheme>> {
    let token_url = reader.url("token_url")?;
    let client_id = reader.required("client_id", AuthReader::login_name)?;
    let client_secret = reader.secret("client_secret")?;
    let refresh_token = reader.secret("refresh_token")?;
    let client_auth = reader.table.read("client_auth", |value| {
        value.one_of(&[("basic", ClientAuth::Basic), ("body", ClientAuth::Body)])
    })?;
    let parameters = read_parameters(reader)?;
    let header = TokenHeader::read(reader)?;
    reader.finish()?;
    Ok(Box::new(OAuth2 {
        token_url: reader.table.require("token_url", token_url)?,
        client_id,
        client_secret,
        client_auth,
        refresh_token,
        parameters,
        header,
        unsaved: Mutex::default(),
    }))
}

/// Reads `scope` and `params`, as the form fields that they add to a token request.
fn read_parameters(reader: &mut AuthReader) -> Result<Vec<(String, String)>> {
    let mut parameters = Vec::new();
    if let Some(scope) = reader.table.read("scope", read_scope)? {
        parameters.push(("scope".into(), scope));
    }
    let Some(params) = reader.table.read("params", ConfigValue::table)? else {
        return Ok(parameters);
    };
    for (name, value) in params.entries() {
        value.expanded()?.add_secrets_to(reader.secrets, None);
        let text = value.text()?;
        if is_credential_name(name) {
            reader.secrets.add_credential(name, &text, None);
        }
        parameters.push((name.into(), text));
    }
    Ok(parameters)
}

/// Reads one scope or a list of them, and joins them with spaces.
fn read_scope(value: &ConfigValue) -> Result<String> {
    let scopes: Result<Vec<_>> = value.list().iter().map(ConfigValue::text).collect();
    Ok(scopes?.join(" "))
}

/// Sends a token from an OAuth 2 token endpoint.
struct OAuth2 {
    token_url: Url,
    client_id: String,
    client_secret: Option<String>,
    /// `None` tries the header, which every server must take, and then the body, which many want.
    client_auth: Option<ClientAuth>,
    /// The refresh token of the config. Once the server has replaced it, the stored one is used.
    refresh_token: Option<String>,
    /// Further fields of the token request, such as `scope`.
    parameters: Vec<(String, String)>,
    header: TokenHeader,
    /// The tokens that the store could not take yet.
    unsaved: Mutex<Option<Tokens>>,
}

/// Where a token request carries the client's id and secret.
#[derive(Clone, Copy)]
enum ClientAuth {
    /// They are in the `Authorization` header.
    Basic,
    /// They are fields of the form.
    Body,
}

#[async_trait]
impl AuthScheme for OAuth2 {
    fn renewal_policy(&self) -> RenewalPolicy {
        RenewalPolicy::Token
    }

    fn stores_tokens(&self) -> bool {
        self.refresh_token.is_some()
    }

    async fn renew(&self, renewal: Renewal<'_>) -> Result<Grant, FetchError> {
        let mut unsaved = self.unsaved.lock().await;
        let tokens = match &self.refresh_token {
            Some(configured) => self.renew_stored(renewal, configured, &mut unsaved).await?,
            None => self.request_tokens(renewal, None).await?,
        };
        Ok(tokens.to_grant(&self.header))
    }
}

impl OAuth2 {
    /// Returns usable tokens that descend from the `configured` refresh token, once they are in the
    /// store. It asks the server only if the latest known ones will not do.
    async fn renew_stored(
        &self,
        renewal: Renewal<'_>,
        configured: &str,
        unsaved: &mut Option<Tokens>,
    ) -> Result<Tokens, FetchError> {
        let name = self.name_in_store(configured);
        // Other processes wait here, and then find the tokens that we got.
        let lock = renewal
            .store
            .lock_tokens(&name)
            .await
            .map_err(store_error)?;
        let stored = read_stored(&*lock).await?;
        let stored_refresh = stored.as_ref().and_then(|tokens| tokens.refresh.clone());
        // Unsaved tokens are out of date if another process has stored new ones since.
        unsaved.take_if(|tokens| tokens.replaces != stored_refresh);

        let tokens = match unsaved.clone().or(stored) {
            Some(latest) if self.is_usable(&latest, renewal.previous) => latest,
            latest => {
                let refresh_token = latest
                    .and_then(|tokens| tokens.refresh)
                    .unwrap_or_else(|| configured.into());
                let mut tokens = self.redeem(renewal, &*lock, refresh_token).await?;
                tokens.replaces = stored_refresh;
                *unsaved = Some(tokens.clone());
                tokens
            }
        };
        if unsaved.is_some() {
            let json = Json::of(&tokens);
            lock.write(json.text().into()).await.map_err(store_error)?;
            *unsaved = None;
        }
        Ok(tokens)
    }

    /// Returns the name under which the successors of the `configured` refresh token are stored.
    fn name_in_store(&self, configured: &str) -> String {
        let identity = Json::of(&(&self.client_id, configured));
        hex::encode(Sha256::digest(identity.text()))
    }

    /// Returns whether the access token is for the configured parameters, is fresh, and is not that
    /// of the `previous` grant, which is being replaced.
    fn is_usable(&self, tokens: &Tokens, previous: Option<&Grant>) -> bool {
        let grant = tokens.to_grant(&self.header);
        tokens.parameters == self.parameters
            && grant.is_fresh()
            && previous.is_none_or(|previous| previous.header != grant.header)
    }

    /// Exchanges a refresh token for new tokens, and tells the other nodes of that beforehand.
    async fn redeem(
        &self,
        renewal: Renewal<'_>,
        lock: &dyn TokenLock,
        refresh_token: String,
    ) -> Result<Tokens, FetchError> {
        lock.set_renewing(true).await.map_err(store_error)?;
        let result = self.request_tokens(renewal, Some(&refresh_token)).await;
        if result.is_err() {
            // The request's own error is the one to report.
            let _ = lock.set_renewing(false).await;
        }
        let mut tokens = result?;
        // If the server sends no new refresh token, the old one stays valid.
        tokens.refresh.get_or_insert(refresh_token);
        tokens.parameters = self.parameters.clone();
        Ok(tokens)
    }

    /// Asks the token endpoint for tokens, with a refresh token or else the client credentials.
    async fn request_tokens(
        &self,
        renewal: Renewal<'_>,
        refresh_token: Option<&str>,
    ) -> Result<Tokens, FetchError> {
        let mut secrets = renewal.secrets.clone();
        secrets.add_credential("refresh_token", refresh_token.unwrap_or_default(), None);
        let client_auth = self.client_auth.unwrap_or(ClientAuth::Basic);
        let request = self.build_request(refresh_token, client_auth, &mut secrets)?;
        let mut response = renewal.server.send(request).await?;

        let may_try_body = self.client_auth.is_none() && self.client_secret.is_some();
        if may_try_body && is_client_refused(&response) {
            let request = self.build_request(refresh_token, ClientAuth::Body, &mut secrets)?;
            response = renewal.server.send(request).await?;
        }
        Tokens::from_response(&response, &secrets)
    }

    /// Returns a token request. If that has the client's secret encoded, it is added to `secrets`.
    fn build_request(
        &self,
        refresh_token: Option<&str>,
        client_auth: ClientAuth,
        secrets: &mut Secrets,
    ) -> Result<Request, FetchError> {
        let mut fields = self.grant_fields(refresh_token);
        if let (ClientAuth::Basic, Some(secret)) = (client_auth, &self.client_secret) {
            let login = encode_login(&percent_encode(&self.client_id), &percent_encode(secret));
            secrets.add_credential("client_secret", &login, None);
            let mut request = token_request(&self.token_url, &fields);
            request.set_credential(AUTHORIZATION, &format!("Basic {login}"))?;
            return Ok(request);
        }
        fields.push(("client_id", &self.client_id));
        if let Some(secret) = &self.client_secret {
            fields.push(("client_secret", secret));
        }
        Ok(token_request(&self.token_url, &fields))
    }

    /// Returns the form fields that say what is requested. A configured parameter replaces a
    /// standard field of the same name.
    fn grant_fields<'a>(&'a self, refresh_token: Option<&'a str>) -> Vec<(&'a str, &'a str)> {
        let mut fields = match refresh_token {
            Some(token) => vec![("grant_type", "refresh_token"), ("refresh_token", token)],
            None => vec![("grant_type", "client_credentials")],
        };
        fields.retain(|(name, _)| self.parameters.iter().all(|(given, _)| given != name));
        for (name, value) in &self.parameters {
            fields.push((name, value));
        }
        fields
    }
}

/// Returns whether a response may be a refusal of the way in which the client has authenticated.
/// The error `invalid_grant` is not: it finds fault with the grant.
fn is_client_refused(response: &Response) -> bool {
    let is_refused = matches!(response.status.as_u16(), 400 | 401 | 403 | 422)
        || (response.status.is_success() && reports_error(response));
    is_refused && !String::from_utf8_lossy(&response.body).contains("invalid_grant")
}

/// Returns the stored tokens. Any that cannot be parsed count as absent.
async fn read_stored(lock: &dyn TokenLock) -> Result<Option<Tokens>, FetchError> {
    let json = lock.read().await.map_err(store_error)?;
    Ok(json.and_then(|json| serde_json::from_slice(&json).ok()))
}

fn store_error(error: anyhow::Error) -> FetchError {
    FetchError::Transient(format!("{error:#}"))
}
