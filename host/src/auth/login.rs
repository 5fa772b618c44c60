//! `kind = "login"`: a [`Login`] sends a request that the config describes, and keeps the token or
//! the session cookie from its response.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use http::StatusCode;
use http::header::SET_COOKIE;
use url::Url;

use super::header::{TOKEN_HEADER, TokenHeader};
use super::token_endpoint::refusal_error;
use crate::config::{
    AuthKind, AuthReader, ConfigKey, ConfigValue, KindFamily, REQUEST, RequestKeys, Shape,
    read_headers,
};
use crate::model::auth::{AuthScheme, Grant, Renewal, RenewalPolicy, renewal_time};
use crate::model::connection::FetchError;
use crate::model::request::{Request, RequestTemplate, TemplateContext};
use crate::model::response::Response;

/// Declares the `login` kind and its config keys.
pub const KIND: AuthKind = AuthKind {
    name: "login",
    keys: &[
        REQUEST,
        TOKEN_HEADER,
        &[
            ConfigKey(
                "headers",
                Shape::Map(&Shape::Any),
                "The headers of the login request.",
            ),
            ConfigKey(
                "token",
                Shape::Text,
                "A jq expression that finds the token in the answer.",
            ),
            ConfigKey(
                "auth",
                Shape::Kinds(KindFamily::LoginAuth),
                "How the login request itself is authenticated.",
            ),
            ConfigKey("lifetime", Shape::Duration, "How long a login lasts."),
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
    let token_expression = reader
        .table
        .read("token", |value| Ok(value.expanded()?.to_jq()))?;
    let header = TokenHeader::read(reader)?;
    let request_auth = reader.inner_auth()?.map(|auth| auth.scheme);
    let lifetime = reader.table.read("lifetime", ConfigValue::duration)?;
    reader.finish()?;
    reader.table.require("url", keys.url.as_ref())?;
    if let Some(scheme) = &request_auth
        && !matches!(
            scheme.renewal_policy(),
            RenewalPolicy::Never | RenewalPolicy::Token
        )
    {
        let span = reader.table.span_of("auth");
        return Err(
            span.error("a login request is sent only once, so it cannot wait for a challenge")
        );
    }

    let connection = reader.connection.for_login_request(headers);
    let (template, secrets) = keys.build(&connection, &reader.table.span, &[])?;
    reader.secrets.extend(&secrets);
    for value in keys.strings() {
        reader.secrets.add_login("login", &value.text()?);
    }
    let request = render_request(&template, reader)?;
    Ok(Box::new(Login {
        request,
        request_auth,
        token_expression,
        header,
        lifetime,
    }))
}

/// Renders the login request, and tells the reader its credentials and its URL.
fn render_request(template: &RequestTemplate, reader: &mut AuthReader) -> Result<Request> {
    let request = template
        .render(&TemplateContext::empty())
        .map_err(|error| {
            let reason = reader.secrets.redact(&format!("{error:#}"));
            reader.table.span.error(reason)
        })?;
    request.add_credentials_to(reader.secrets);
    // The same relative `url` under another `base_url` is another login.
    reader.add_to_digest(request.url.as_str());
    Ok(request)
}

/// Logs in with a fixed request, and then sends the token or the cookies that this has yielded.
struct Login {
    request: Request,
    /// What signs the login request, such as the JWT of a GitHub App.
    request_auth: Option<Box<dyn AuthScheme>>,
    /// The jq code that finds the token in the response. Without it, only cookies are kept.
    token_expression: Option<String>,
    header: TokenHeader,
    /// How long a login lasts. Without this, it is used until the server refuses it.
    lifetime: Option<Duration>,
}

#[async_trait]
impl AuthScheme for Login {
    fn renewal_policy(&self) -> RenewalPolicy {
        RenewalPolicy::Token
    }

    fn is_refusal(&self, response: &Response) -> bool {
        // Web applications end a cookie session with a redirect to the login page, not with a 401.
        let has_cookie_session = self.token_expression.is_none();
        response.status == StatusCode::UNAUTHORIZED
            || (has_cookie_session && self.is_login_page(&response.url))
    }

    fn token_expression(&self) -> Option<&str> {
        self.token_expression.as_deref()
    }

    fn stores_tokens(&self) -> bool {
        self.request_auth
            .as_ref()
            .is_some_and(|scheme| scheme.stores_tokens())
    }

    async fn renew(&self, renewal: Renewal<'_>) -> Result<Grant, FetchError> {
        let mut request = self.request.clone();
        let mut secrets = renewal.secrets.clone();
        if let Some(scheme) = &self.request_auth {
            let from_scratch = Renewal {
                extractor: None,
                previous: None,
                ..renewal
            };
            let grant = scheme.renew(from_scratch).await?;
            scheme.sign(&mut request, &grant)?;
            secrets.extend(&grant.secrets);
        }
        let response = renewal.server.send_with_failover(request).await?;
        // A form accepts a login with a redirect, and its cookie is all that we need of that.
        if !response.status.is_success() && !response.status.is_redirection() {
            return Err(refusal_error(&response, &secrets));
        }
        let renew_at = self.lifetime.map(renewal_time);
        let mut grant = match renewal.extractor {
            Some(extract) => {
                let Some(token) = extract(response.clone()).await else {
                    let problem = "has no string where `token` looks";
                    return Err(no_credential_error(&response, problem));
                };
                self.header.grant(&token, renew_at)
            }
            None if response.headers.contains_key(SET_COOKIE) => Grant {
                renew_at,
                ..Grant::default()
            },
            None => {
                let problem = "sets no cookie; if it holds a token, say where with `token`";
                return Err(no_credential_error(&response, problem));
            }
        };
        grant.cookies = Some(Mutex::default());
        grant.note_cookies(&response);
        Ok(grant)
    }
}

impl Login {
    fn is_login_page(&self, url: &Url) -> bool {
        url.origin() == self.request.url.origin() && url.path() == self.request.url.path()
    }
}

/// Returns the error for a response in which no credential was found. It does not quote the body,
/// which may hold a token that we cannot recognise and so cannot redact.
fn no_credential_error(response: &Response, problem: &str) -> FetchError {
    FetchError::Permanent(format!("the answer ({}) {problem}", response.status))
}
