//! From a source's templates and its place in a poll to one HTTP request.

mod filters;
pub mod kept;
mod origins;
mod template;
mod tokens;
mod value;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use url::Url;

pub use origins::{OriginPattern, Origins};
pub use template::{EncodeContext, ITEM_NAMES, POLL_NAMES, Template, TemplateContext};

use super::connection::FetchError;
use crate::base::json::Json;
use crate::base::secrets::Secrets;

pub const IDEMPOTENCY_KEY: &str = "idempotency-key";

#[derive(Clone)]
pub struct RequestTemplate {
    pub method: Method,
    pub base_url: Option<Url>,
    pub url: Template,
    pub query: Vec<(String, Template)>,
    pub headers: Vec<(HeaderName, Template)>,
    pub body: Option<BodyTemplate>,
}

#[derive(Clone)]
pub enum BodyTemplate {
    Json(JsonTemplate),
    Form(Vec<(String, Template)>),
    Text(Template),
}

#[derive(Clone)]
pub enum JsonTemplate {
    Constant(Json),
    Text(Template),
    List(Vec<JsonTemplate>),
    Object(Vec<(String, JsonTemplate)>),
}

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    /// The configured headers. Any of them may be a credential; see [`Origins::is_home`].
    pub headers: HeaderMap,
    pub body: Option<Body>,
}

#[derive(Clone)]
pub struct Body {
    pub content_type: HeaderValue,
    pub bytes: Bytes,
}

impl RequestTemplate {
    /// An error starts with the config key that it is about.
    pub fn render(&self, context: &TemplateContext) -> Result<Request> {
        let mut url = self.render_url(context).context("url")?;
        let mut query = render_pairs(&self.query, context).context("query")?;
        if self.url.is_one_value() {
            // A stored link already holds the parameters of the request that it came from.
            query.retain(|(name, _)| !url.query_pairs().any(|(present, _)| present == *name));
        }
        if !query.is_empty() {
            let written = url.query().filter(|written| !written.is_empty());
            let parts: Vec<_> = written
                .map(str::to_owned)
                .into_iter()
                .chain([encode_pairs(&query)])
                .collect();
            url.set_query(Some(&parts.join("&")));
        }
        self.render_to(url, context)
    }

    /// The request for a URL that a hook gave, which is taken as it is.
    pub fn render_to(&self, mut url: Url, context: &TemplateContext) -> Result<Request> {
        url.set_fragment(None);
        let mut headers = HeaderMap::new();
        for (name, template) in &self.headers {
            if let Some(text) = template
                .render(context)
                .with_context(|| format!("headers: {name}"))?
            {
                let mut value = HeaderValue::from_bytes(text.as_bytes()).map_err(|_| {
                    anyhow!("headers: {name}: the value has a line break or control character")
                })?;
                value.set_sensitive(true);
                headers.insert(name, value);
            }
        }
        let mut body = self
            .body
            .as_ref()
            .map(|body| body.render(context))
            .transpose()?;
        if let Some(body) = &mut body
            && let Some(given) = headers.remove(header::CONTENT_TYPE)
        {
            body.content_type = given;
        }
        Ok(Request {
            method: self.method.clone(),
            url,
            headers,
            body,
        })
    }

    /// Whether sending it twice may do something twice.
    pub fn submits(&self) -> bool {
        matches!(self.method, Method::POST | Method::PATCH)
    }

    pub fn has_text_body(&self) -> bool {
        matches!(self.body, Some(BodyTemplate::Text(_)))
    }

    /// The request as far as its URL is fixed, for one that cannot be rendered without an item.
    pub fn fixed_part(&self) -> Result<Option<Request>> {
        let start = self.url.fixed_start();
        let after_scheme = start.split_once("://").map(|(_, rest)| rest);
        if !self.url.is_constant()
            && after_scheme.map_or(start.is_empty() && self.base_url.is_none(), |rest| {
                !rest.contains(['/', '?'])
            })
        {
            return Ok(None);
        }
        let headers = self
            .headers
            .iter()
            .filter(|(_, value)| value.is_constant())
            .cloned()
            .collect();
        let fixed = Self {
            url: Template::Constant(start.into()),
            query: Vec::new(),
            headers,
            body: None,
            ..self.clone()
        };
        fixed.render(&TemplateContext::empty()).map(Some)
    }

    pub fn mentions(&self, variable: &str) -> bool {
        let in_pairs =
            |pairs: &[(String, Template)]| pairs.iter().any(|(_, value)| value.mentions(variable));
        let in_body = self.body.as_ref().is_some_and(|body| match body {
            BodyTemplate::Json(json) => json.mentions(variable),
            BodyTemplate::Form(fields) => in_pairs(fields),
            BodyTemplate::Text(text) => text.mentions(variable),
        });
        in_body
            || self.url.mentions(variable)
            || in_pairs(&self.query)
            || self
                .headers
                .iter()
                .any(|(_, value)| value.mentions(variable))
    }

    fn render_url(&self, context: &TemplateContext) -> Result<Url> {
        let text = self
            .url
            .render_url(context)?
            .context("it has no value yet; add `| default(…)`")?;
        let text = text.trim();
        let (path, query) = text
            .split_once('?')
            .map_or((text, None), |(path, query)| (path, Some(query)));
        ensure!(
            self.url.is_constant() || !path.split('/').any(|segment| matches!(segment, "." | "..")),
            "`.` or `..` as a path segment would request another path"
        );
        if path
            .split_once("://")
            .is_some_and(|(scheme, _)| !scheme.contains('/'))
        {
            let url = Url::parse(text)?;
            ensure!(
                matches!(url.scheme(), "http" | "https"),
                "it must start with http:// or https://"
            );
            return Ok(url);
        }
        let Some(base) = &self.base_url else {
            bail!("it must start with http:// or https://, since there is no `base_url`");
        };
        let base_path = base.path().trim_end_matches('/');
        let mut url = base.clone();
        let path = path.split('#').next().unwrap_or_default();
        if self.url.is_one_value() && path.starts_with(&format!("{base_path}/")) {
            // A link from the API names the whole path, where a user's own would not.
            url.set_path(path);
        } else if !path.is_empty() {
            url.set_path(&format!("{base_path}/{}", path.trim_start_matches('/')));
        }
        let queries: Vec<_> = base.query().into_iter().chain(query).collect();
        url.set_query((!queries.is_empty()).then(|| queries.join("&")).as_deref());
        Ok(url)
    }
}

impl BodyTemplate {
    fn render(&self, context: &TemplateContext) -> Result<Body> {
        let (content_type, text) = match self {
            Self::Json(json) => (
                "application/json",
                json.render(context)
                    .context("json")?
                    .unwrap_or("null".into()),
            ),
            Self::Form(fields) => (
                "application/x-www-form-urlencoded",
                encode_pairs(&render_pairs(fields, context).context("form")?),
            ),
            Self::Text(text) => (
                "text/plain; charset=utf-8",
                text.render(context).context("body")?.unwrap_or_default(),
            ),
        };
        Ok(Body {
            content_type: HeaderValue::from_static(content_type),
            bytes: text.into(),
        })
    }
}

impl JsonTemplate {
    fn mentions(&self, variable: &str) -> bool {
        match self {
            Self::Constant(_) => false,
            Self::Text(template) => template.mentions(variable),
            Self::List(values) => values.iter().any(|value| value.mentions(variable)),
            Self::Object(members) => members.iter().any(|(_, value)| value.mentions(variable)),
        }
    }

    /// Returns the JSON text, or `None` for a value that is `omit`.
    fn render(&self, context: &TemplateContext) -> Result<Option<String>> {
        Ok(match self {
            Self::Constant(json) => Some(json.to_string()),
            Self::Text(template) => template.render_json(context)?,
            Self::List(values) => {
                let values = values
                    .iter()
                    .filter_map(|value| value.render(context).transpose());
                Some(format!(
                    "[{}]",
                    values.collect::<Result<Vec<_>>>()?.join(",")
                ))
            }
            Self::Object(members) => {
                let mut texts = Vec::new();
                for (name, value) in members {
                    let text = value.render(context)?;
                    texts.extend(text.map(|text| format!("{}:{text}", Json::of(name))));
                }
                Some(format!("{{{}}}", texts.join(",")))
            }
        })
    }
}

impl Request {
    /// Sets a header that holds a credential.
    pub fn set_credential(&mut self, name: HeaderName, value: &str) -> Result<(), FetchError> {
        let Ok(mut value) = HeaderValue::from_bytes(value.as_bytes()) else {
            let reason =
                format!("the credential for `{name}` has a line break or control character");
            return Err(FetchError::Permanent(reason));
        };
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(())
    }

    pub fn form(url: Url, encoded: String) -> Self {
        let body = Body {
            content_type: HeaderValue::from_static("application/x-www-form-urlencoded"),
            bytes: encoded.into(),
        };
        Self {
            method: Method::POST,
            url,
            headers: HeaderMap::new(),
            body: Some(body),
        }
    }
    /// The request that a redirect asks for. Methods change as they do in a browser.
    pub fn redirected(mut self, status: StatusCode, location: &str) -> Result<Self> {
        self.url = follow(&self.url, location).context("the redirect cannot be followed")?;
        let becomes_get = match status {
            StatusCode::SEE_OTHER => self.method != Method::HEAD,
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => self.method == Method::POST,
            _ => false,
        };
        if becomes_get {
            (self.method, self.body) = (Method::GET, None);
        }
        Ok(self)
    }

    /// Those that are secrets even when they are typed into the config.
    pub fn add_credentials_to(&self, secrets: &mut Secrets) {
        if let Some(cookies) = self.headers.get(header::COOKIE) {
            secrets.add_cookies(&String::from_utf8_lossy(cookies.as_bytes()), true);
        }
        if !self.url.username().is_empty() {
            let login = format!(
                "{}:{}",
                self.url.username(),
                self.url.password().unwrap_or_default()
            );
            secrets.add_credential(
                "login",
                &BASE64_STANDARD
                    .encode(Vec::from_iter(percent_encoding::percent_decode_str(&login))),
                None,
            );
            let password =
                percent_encoding::percent_decode_str(self.url.password().unwrap_or_default());
            secrets.add_credential("password", &password.decode_utf8_lossy(), None);
        }
    }

    pub fn body_holds_any(&self, secrets: &Secrets) -> bool {
        self.body
            .as_ref()
            .is_some_and(|body| secrets.any_is_in(&String::from_utf8_lossy(&body.bytes)))
    }
}

/// Resolves a link. A user name and password in `from` go along within its origin.
pub fn follow(from: &Url, link: &str) -> Result<Url> {
    let mut url = from.join(link).context("it is not a URL")?;
    ensure!(
        matches!(url.scheme(), "http" | "https"),
        "it leads away from HTTP"
    );
    url.set_fragment(None);
    if url.origin() == from.origin() && url.username().is_empty() {
        // Both succeed on any URL with a host.
        let _ = (
            url.set_username(from.username()),
            url.set_password(from.password()),
        );
    }
    Ok(url)
}

/// A URL without the user name and password that it may hold.
pub fn without_login(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..])
}

fn render_pairs<'a>(
    pairs: &'a [(String, Template)],
    context: &TemplateContext,
) -> Result<Vec<(&'a str, String)>> {
    let mut rendered = Vec::new();
    for (name, template) in pairs {
        let value = template.render(context).with_context(|| name.clone())?;
        rendered.extend(value.map(|value| (name.as_str(), value)));
    }
    Ok(rendered)
}

fn encode_pairs(pairs: &[(&str, String)]) -> String {
    let encode = |text| EncodeContext::Url.encode(text);
    pairs
        .iter()
        .map(|(name, value)| format!("{}={}", encode(name), encode(value)))
        .collect::<Vec<_>>()
        .join("&")
}

#[cfg(test)]
mod tests;
