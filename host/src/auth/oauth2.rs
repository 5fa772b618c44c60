//! OAuth 2 (RFC 6749): client credentials, and refresh tokens that may work only once.

use anyhow::Result;
use async_trait::async_trait;
use sha2::{Digest, Sha256};
use url::Url;

use super::basic::encode_login;
use super::token_endpoint::{Tokens, reports_error, token_request};
use crate::base::json::Json;
use crate::base::secrets::{Secrets, names_a_credential};
use crate::base::text::percent_encode;
use crate::config::{AuthKind, AuthReader, ConfigKey, ConfigTable, ConfigValue, Shape};
use crate::model::auth::{AuthScheme, Grant, Renewal, RenewalPolicy};
use crate::model::connection::FetchError;
use crate::model::request::Request;

pub const KIND: AuthKind = AuthKind {
    name: "oauth2",
    keys: &[&[
        ConfigKey("token_url", Shape::Text, "Where tokens come from."),
        ConfigKey("client_id", Shape::Text, "The client's name."),
        ConfigKey("client_secret", Shape::Text, "The client's secret."),
        ConfigKey(
            "refresh_token",
            Shape::Text,
            "In place of the client credentials grant.",
        ),
        ConfigKey(
            "client_auth",
            Shape::Choice(&["basic", "body"]),
            "Where the secret goes (both are tried).",
        ),
        ConfigKey("scope", Shape::Some(&Shape::Text), "What to ask for."),
        ConfigKey(
            "params",
            Shape::Named(&Shape::Text),
            "More fields for the request.",
        ),
    ]],
    read,
};

fn read(reader: &mut AuthReader) -> Result<Box<dyn AuthScheme>> {
    let token_url = reader.url("token_url")?;
    let (client_id, client_secret) = (
        reader.need("client_id", AuthReader::name)?,
        reader.secret("client_secret")?,
    );
    let refresh_token = reader.secret("refresh_token")?;
    let client_auth = reader.table.read("client_auth", |value| {
        value.one_of(&[("basic", ClientAuth::Basic), ("body", ClientAuth::Body)])
    })?;
    let scope = reader.table.read("scope", |value| {
        value
            .list()
            .iter()
            .map(ConfigValue::text)
            .collect::<Result<Vec<_>>>()
    })?;
    let mut parameters = Vec::from_iter(scope.map(|scopes| ("scope".to_owned(), scopes.join(" "))));
    for (name, value) in reader
        .table
        .read("params", ConfigValue::table)?
        .iter()
        .flat_map(ConfigTable::entries)
    {
        value.expanded()?.add_secrets_to(reader.secrets, None);
        if names_a_credential(name) {
            reader.secrets.add_credential(name, &value.text()?, None);
        }
        parameters.push((name.into(), value.text()?));
    }
    reader.finish()?;
    let token_url = reader.table.require("token_url", token_url)?;
    Ok(Box::new(OAuth2 {
        token_url,
        client_id,
        client_secret,
        client_auth,
        refresh_token,
        parameters,
        unsaved: Default::default(),
    }))
}

struct OAuth2 {
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: Option<String>,
    /// `None` tries the header, which every server must take, and then the body, which many want.
    pub client_auth: Option<ClientAuth>,
    pub refresh_token: Option<String>,
    /// `scope` and the like.
    pub parameters: Vec<(String, String)>,
    /// Tokens that the store could not take yet.
    unsaved: tokio::sync::Mutex<Option<Tokens>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ClientAuth {
    Basic,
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
        let Some(configured) = &self.refresh_token else {
            return Ok(self.request(renewal, None).await?.into_grant());
        };
        let name = hex::encode(Sha256::digest(
            Json::of(&(&self.client_id, configured)).text(),
        ));
        let unstored = |error: anyhow::Error| FetchError::Transient(format!("{error:#}"));
        // Other processes wait here, and then find the tokens that we got.
        let slot = renewal.store.lock_tokens(&name).await.map_err(unstored)?;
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
                && renewal
                    .previous
                    .is_none_or(|old| old.header != grant.header)
        };
        let tokens = match known {
            Some(tokens) if is_usable(&tokens) => tokens,
            known => {
                let refresh = known
                    .and_then(|tokens| tokens.refresh)
                    .unwrap_or_else(|| configured.clone());
                slot.set_renewing(true).await.map_err(unstored)?;
                let answer = self.request(renewal, Some(&refresh)).await;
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
            slot.write(Json::of(&tokens).text().into())
                .await
                .map_err(unstored)?;
            *unsaved = None;
        }
        Ok(tokens.into_grant())
    }
}

impl OAuth2 {
    async fn request(
        &self,
        renewal: Renewal<'_>,
        refresh: Option<&str>,
    ) -> Result<Tokens, FetchError> {
        let mut secrets = renewal.secrets.clone();
        secrets.add_credential("refresh_token", refresh.unwrap_or_default(), None);
        let first = self.client_auth.unwrap_or(ClientAuth::Basic);
        let mut response = renewal
            .server
            .send(self.build(refresh, first, &mut secrets)?)
            .await?;
        let is_refused = matches!(response.status.as_u16(), 400 | 401 | 403 | 422)
            || (response.status.is_success() && reports_error(&response));
        let may_want_body =
            self.client_auth.is_none() && self.client_secret.is_some() && is_refused;
        if may_want_body && !String::from_utf8_lossy(&response.body).contains("invalid_grant") {
            response = renewal
                .server
                .send(self.build(refresh, ClientAuth::Body, &mut secrets)?)
                .await?;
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
        fields.extend(
            self.parameters
                .iter()
                .map(|(name, value)| (name.as_str(), value.as_str())),
        );
        let in_header = self
            .client_secret
            .as_ref()
            .filter(|_| client_auth == ClientAuth::Basic);
        if in_header.is_none() {
            fields.push(("client_id", &self.client_id));
            fields.extend(
                self.client_secret
                    .as_deref()
                    .map(|secret| ("client_secret", secret)),
            );
        }
        let mut request = token_request(&self.token_url, &fields);
        if let Some(secret) = in_header {
            let login = encode_login(&percent_encode(&self.client_id), &percent_encode(secret));
            secrets.add_credential("client_secret", &login, None);
            request.set_credential(http::header::AUTHORIZATION, &format!("Basic {login}"))?;
        }
        Ok(request)
    }
}
