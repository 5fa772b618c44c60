//! A request of the user's own that yields a token or a session cookie.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use http::StatusCode;
use http::header::{AUTHORIZATION, HeaderName};
use url::Url;

use super::token_endpoint::refusal;
use crate::config::{
    AuthKind, AuthReader, ConfigKey, ConfigValue, REQUEST, RequestKeys, Shape, read_headers,
};
use crate::model::auth::{AuthScheme, Grant, Renewal, RenewalPolicy, renewal_time};
use crate::model::connection::FetchError;
use crate::model::request::{Request, TemplateContext};
use crate::model::response::Response;

pub const KIND: AuthKind = AuthKind {
    name: "login",
    keys: &[
        REQUEST,
        &[
            ConfigKey(
                "headers",
                Shape::Named(&Shape::Any),
                "Of the login request.",
            ),
            ConfigKey(
                "token",
                Shape::Text,
                "A jq expression that finds the token in the answer.",
            ),
            ConfigKey(
                "header",
                Shape::Text,
                "Where the token goes (Authorization).",
            ),
            ConfigKey("prefix", Shape::Text, "What comes before it."),
            ConfigKey("lifetime", Shape::Duration, "How long it lasts."),
        ],
    ],
    read,
};

fn read(reader: &mut AuthReader) -> Result<Box<dyn AuthScheme>> {
    let keys = RequestKeys::read(&mut reader.table, "POST")?;
    let headers = reader
        .table
        .read("headers", read_headers)?
        .unwrap_or_default();
    let token = reader
        .table
        .read("token", |value| Ok(value.expanded()?.to_jq()))?;
    let header = reader.header_name()?.unwrap_or(AUTHORIZATION);
    let prefix = reader
        .plain("prefix")?
        .unwrap_or(if header == AUTHORIZATION {
            "Bearer ".into()
        } else {
            String::new()
        });
    let lifetime = reader.table.read("lifetime", ConfigValue::duration)?;
    reader.finish()?;
    reader.table.require("url", keys.url.as_ref())?;
    let (template, secrets) = keys.build(
        &reader.connection.for_login(headers),
        &reader.table.span,
        &[],
    )?;
    reader.secrets.extend(&secrets);
    for value in keys.strings() {
        reader.secrets.add_login("login", &value.text()?);
    }
    let request = template
        .render(&TemplateContext::empty())
        .map_err(|error| {
            reader
                .table
                .span
                .error(reader.secrets.redact(&format!("{error:#}")))
        })?;
    request.add_credentials_to(reader.secrets);
    reader.add_to_digest(request.url.as_str());
    Ok(Box::new(Login {
        request,
        token,
        header,
        prefix,
        lifetime,
    }))
}

struct Login {
    pub request: Request,
    /// The jq code; without it, only cookies are kept.
    pub token: Option<String>,
    pub header: HeaderName,
    pub prefix: String,
    pub lifetime: Option<Duration>,
}

impl Login {
    /// Web applications end a session with a redirect here, not with a 401.
    pub fn is_its_page(&self, url: &Url) -> bool {
        url.origin() == self.request.url.origin()
            && url.path() == self.request.url.path()
            && self.token.is_none()
    }
}

#[async_trait]
impl AuthScheme for Login {
    fn renewal_policy(&self) -> RenewalPolicy {
        RenewalPolicy::Token
    }

    fn is_refusal(&self, response: &Response) -> bool {
        response.status == StatusCode::UNAUTHORIZED || self.is_its_page(&response.url)
    }

    fn token_expression(&self) -> Option<&str> {
        self.token.as_deref()
    }

    async fn renew(&self, renewal: Renewal<'_>) -> Result<Grant, FetchError> {
        // A redirect is how a form says yes, and its cookie is all that we need of it.
        let response = renewal
            .server
            .send_with_failover(self.request.clone())
            .await?;
        if !response.status.is_success() && !response.status.is_redirection() {
            return Err(refusal(&response, renewal.secrets));
        }
        let renew_at = self.lifetime.map(renewal_time);
        // Neither error quotes the answer, in which we could not tell the token to hide it.
        let lacking =
            |what: &str| FetchError::Permanent(format!("the answer ({}) {what}", response.status));
        let grant = match renewal.extractor {
            Some(extract) => {
                let token = extract(response.clone())
                    .await
                    .ok_or_else(|| lacking("has no string where `token` looks"))?;
                Grant::with_token(self.header.clone(), &self.prefix, &token, renew_at)
            }
            None if response.headers.contains_key("set-cookie") => Grant {
                renew_at,
                ..Grant::default()
            },
            None => {
                return Err(lacking(
                    "sets no cookie; if it holds a token, say where with `token`",
                ));
            }
        };
        let grant = Grant {
            cookies: Some(Default::default()),
            ..grant
        };
        grant.note_cookies(&response);
        Ok(grant)
    }
}
