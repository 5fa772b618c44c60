//! Reads the keys that describe a request, which sources, HTTP sinks and logins have.
//!
//! [`RequestKeys`] holds their values until the connection is known. A [`TemplateCompiler`] then
//! turns them into a [`RequestTemplate`], and [`sample_request`] tries that out.

mod compile;
mod sample;

use std::sync::Arc;

use anyhow::Result;
use http::{Method, header};
use sha2::{Digest, Sha256};

use super::connection::ConnectionKeys;
use super::shape::{ConfigKey, Shape};
use super::table::ConfigTable;
use super::urls::PLACEHOLDER_URL;
use super::value::ConfigValue;
use crate::base::json::Json;
use crate::base::secrets::{Secrets, is_credential_name};
use crate::model::request::{BodyTemplate, EncodeContext, RequestTemplate, Template};
use crate::model::span::Span;

pub use compile::{TemplateCompiler, compile_template};
pub use sample::{first_request, sample_request};

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// A subject has this many bytes of its SHA-256 digest.
const SUBJECT_BYTES: usize = 16;

/// The keys of a request.
pub const REQUEST: &[ConfigKey] = &[
    ConfigKey(
        "method",
        Shape::Choice(&METHODS),
        "The HTTP method (GET for a source, else POST).",
    ),
    ConfigKey(
        "url",
        Shape::Text,
        "A template for the URL, which is absolute or appended to base_url.",
    ),
    ConfigKey(
        "query",
        Shape::Map(&Shape::Any),
        "Parameters, as templates.",
    ),
    ConfigKey("json", Shape::Any, "The body, as JSON."),
    ConfigKey("form", Shape::Map(&Shape::Any), "The body, as a form."),
    ConfigKey("body", Shape::Any, "The body, as text."),
];

/// The request keys of one table, before their templates are compiled.
pub struct RequestKeys<'a> {
    method: &'static str,
    pub url: Option<ConfigValue<'a>>,
    query: Option<ConfigValue<'a>>,
    json: Option<ConfigValue<'a>>,
    form: Option<ConfigValue<'a>>,
    body: Option<ConfigValue<'a>>,
}

impl<'a> RequestKeys<'a> {
    /// Asks the table for each key of [`REQUEST`]. Only `method` is checked here.
    pub fn read(table: &mut ConfigTable<'a>, default_method: &'static str) -> Result<Self> {
        let methods = METHODS.map(|name| (name, name));
        let method = table.read("method", |value| value.one_of(&methods))?;
        Ok(Self {
            method: method.unwrap_or(default_method),
            url: table.get("url"),
            query: table.get("query"),
            json: table.get("json"),
            form: table.get("form"),
            body: table.get("body"),
        })
    }

    /// Returns all strings in the query and the body.
    pub fn strings(&self) -> Vec<ConfigValue<'a>> {
        [&self.query, &self.json, &self.form, &self.body]
            .into_iter()
            .flatten()
            .flat_map(ConfigValue::strings)
            .collect()
    }

    /// Returns a digest of what the request asks for: its URL and query, credentials aside.
    pub(super) fn subject(&self, connection: &ConnectionKeys) -> Result<String> {
        let query = self.query_without_credentials()?;
        let mut url = String::new();
        if let Some(base_url) = connection.base_url_values().first() {
            url += &text_without_credentials(base_url)?;
        }
        if let Some(own_url) = &self.url {
            url += &text_without_credentials(own_url)?;
        }
        let subject = Json::of(&(url, query));
        let digest = Sha256::digest(subject.text());
        Ok(hex::encode(&digest[..SUBJECT_BYTES]))
    }

    /// Returns a digest of the body and the headers. It expands no variable and leaves out the headers
    /// with credentials, so that a new token does not change it.
    pub(super) fn written_digest(&self, connection: &ConnectionKeys) -> u64 {
        let body = [&self.json, &self.form, &self.body].into_iter().flatten();
        let headers = connection.headers.iter();
        let headers = headers.filter(|(name, _)| !is_credential_name(name.as_str()));
        let values = body.chain(headers.map(|(_, value)| value));
        values
            .map(ConfigValue::written_digest)
            .fold(0, u64::wrapping_add)
    }

    /// Returns the name and the value of each parameter that is no credential, sorted.
    fn query_without_credentials(&self) -> Result<Vec<(&'a str, String)>> {
        let mut parameters = Vec::new();
        let Some(Ok(query)) = self.query.as_ref().map(ConfigValue::table) else {
            return Ok(parameters);
        };
        for (name, values) in query.entries() {
            if is_credential_name(name) {
                continue;
            }
            for value in values.list() {
                parameters.push((name, text_without_credentials(&value)?));
            }
        }
        parameters.sort();
        Ok(parameters)
    }

    /// Compiles the request, and returns it with the secrets that went into it. Its templates may
    /// use the `visible_names`.
    pub fn build(
        &self,
        connection: &ConnectionKeys,
        table_span: &Span,
        visible_names: &[&str],
    ) -> Result<(RequestTemplate, Secrets)> {
        let mut compiler = TemplateCompiler::new(visible_names);
        for base_url in connection.base_url_values() {
            compiler.record_url_secrets(&base_url)?;
        }
        let url = match &self.url {
            Some(url) if url.has_placeholder() => Template::Constant(PLACEHOLDER_URL.into()),
            Some(url) => compiler.text(url, EncodeContext::Url)?,
            None if connection.base_url.is_some() => Template::Constant(String::new()),
            None => return Err(table_span.error("`url` is missing")),
        };
        for (name, value) in &connection.headers {
            compiler.record_if_credential(name.as_str(), value, None)?;
        }
        let method = Method::from_bytes(self.method.as_bytes())?;
        let base_url = connection
            .base_urls()?
            .written()
            .first()
            .cloned()
            .map(Box::new);
        let mut headers = Vec::with_capacity(connection.headers.len());
        for (name, value) in &connection.headers {
            headers.push((name.clone(), compiler.text(value, EncodeContext::Plain)?));
        }
        let query = match &self.query {
            Some(query) => compiler.parameters(query)?.into(),
            None => Arc::default(),
        };
        let body = self.build_body(connection, &mut compiler)?;
        let request = RequestTemplate {
            method,
            base_url,
            url,
            headers,
            query,
            body,
        };
        Ok((request, compiler.into_secrets()))
    }

    fn build_body(
        &self,
        connection: &ConnectionKeys,
        compiler: &mut TemplateCompiler,
    ) -> Result<Option<BodyTemplate>> {
        let body = match (&self.json, &self.form, &self.body) {
            (None, None, None) => return Ok(None),
            (Some(json), None, None) => BodyTemplate::Json(compiler.json(json, 0)?),
            (None, Some(form), None) => BodyTemplate::Form(compiler.parameters(form)?),
            (None, None, Some(text)) => {
                BodyTemplate::Text(compiler.text(text, body_encode_context(connection)?)?)
            }
            (_, _, Some(second)) | (_, Some(second), _) => {
                let message = "a request has one body: keep one of `json`, `form` and `body`";
                return Err(second.span.error(message));
            }
        };
        Ok(Some(body))
    }
}

fn text_without_credentials(value: &ConfigValue) -> Result<String> {
    if value.node.is_str() {
        Ok(value.expanded()?.without_credentials())
    } else {
        Ok(value.json()?.to_string())
    }
}

/// Returns how values are encoded in a text body, which its configured `Content-Type` decides.
fn body_encode_context(connection: &ConnectionKeys) -> Result<EncodeContext> {
    let mut headers = connection.headers.iter();
    let Some((_, value)) = headers.find(|(name, _)| name == header::CONTENT_TYPE) else {
        return Ok(EncodeContext::Plain);
    };
    let content_type = value.text()?.to_lowercase();
    if content_type.contains("json") || content_type.contains("graphql") {
        Ok(EncodeContext::JsonString)
    } else if content_type.contains("xml") {
        Ok(EncodeContext::Xml)
    } else if content_type.contains("urlencoded") {
        Ok(EncodeContext::Url)
    } else {
        Ok(EncodeContext::Plain)
    }
}
