//! The keys that describe a request.

use anyhow::Result;
use http::{Method, header};
use sha2::{Digest, Sha256};
use toml::de::DeValue;

use super::connection;
use super::connection::ConnectionKeys;
use super::document::ConfigTable;
use super::shape::{ConfigKey, Shape};
use super::value::ConfigValue;
use crate::base::json::Json;
use crate::base::secrets::{Secrets, names_a_credential};
use crate::model::request::{
    BodyTemplate, EncodeContext, JsonTemplate, Request, RequestTemplate, Template, TemplateContext,
    kept,
};
use crate::model::span::Span;

pub const REQUEST: &[ConfigKey] = &[
    ConfigKey(
        "method",
        Shape::Choice(&["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]),
        "GET for a source, else POST.",
    ),
    ConfigKey(
        "url",
        Shape::Text,
        "Absolute, or appended to base_url. A template.",
    ),
    ConfigKey(
        "query",
        Shape::Named(&Shape::Any),
        "Parameters, as templates.",
    ),
    ConfigKey("json", Shape::Any, "The body, as JSON."),
    ConfigKey("form", Shape::Named(&Shape::Any), "The body, as a form."),
    ConfigKey("body", Shape::Any, "The body, as text."),
];

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

pub struct RequestKeys<'a> {
    method: &'static str,
    pub url: Option<ConfigValue<'a>>,
    query: Option<ConfigValue<'a>>,
    json: Option<ConfigValue<'a>>,
    form: Option<ConfigValue<'a>>,
    body: Option<ConfigValue<'a>>,
}

impl<'a> RequestKeys<'a> {
    pub fn read(table: &mut ConfigTable<'a>, default_method: &'static str) -> Result<Self> {
        Ok(Self {
            method: table
                .read("method", |value| {
                    value.one_of(&METHODS.map(|name| (name, name)))
                })?
                .unwrap_or(default_method),
            url: table.get("url"),
            query: table.get("query"),
            json: table.get("json"),
            form: table.get("form"),
            body: table.get("body"),
        })
    }

    /// Those in the query and the body.
    pub fn strings(&self) -> Vec<ConfigValue<'a>> {
        [&self.query, &self.json, &self.form, &self.body]
            .into_iter()
            .flatten()
            .flat_map(ConfigValue::strings)
            .collect()
    }

    /// Returns a digest of what the request asks for: its URL and query, credentials aside.
    pub fn subject(&self, connection: &ConnectionKeys) -> Result<String> {
        let text = |value: &ConfigValue| match value.node {
            DeValue::String(_) => Ok(value.expanded()?.without_credentials()),
            _ => value.json().map(|json| json.to_string()),
        };
        let base_url = connection
            .base_url
            .iter()
            .flat_map(ConfigValue::list)
            .take(1);
        let url = base_url.chain(self.url.clone()).map(|value| text(&value));
        let mut query = Vec::new();
        for (name, values) in self
            .query
            .iter()
            .flat_map(ConfigValue::table)
            .flat_map(|table| Vec::from_iter(table.entries()))
        {
            for value in values.list().iter().filter(|_| !names_a_credential(name)) {
                query.push((name, text(value)?));
            }
        }
        query.sort();
        let subject = Json::of(&(url.collect::<Result<String>>()?, query));
        Ok(hex::encode(&Sha256::digest(subject.text())[..16]))
    }

    /// The request, and whatever variables put into it. `names` are those that its templates see.
    pub fn build(
        &self,
        connection: &ConnectionKeys,
        table: &Span,
        names: &[&str],
    ) -> Result<(RequestTemplate, Secrets)> {
        let mut builder = Builder {
            secrets: Secrets::default(),
            names,
        };
        for value in connection.base_url.iter().flat_map(ConfigValue::list) {
            value
                .expanded()?
                .add_secrets_to(&mut builder.secrets, Some(""));
        }
        let url = match (&self.url, &connection.base_url) {
            (Some(url), _) if url.has_placeholder() => {
                Template::Constant(connection::UNSET_URL.into())
            }
            (Some(url), _) => builder.template(url, EncodeContext::Url)?,
            (None, Some(_)) => Template::Constant(String::new()),
            (None, None) => return Err(table.error("`url` is missing")),
        };
        for (name, value) in &connection.headers {
            builder.note_credential(name.as_str(), value, None)?;
        }
        let headers = connection.headers.iter().map(|(name, value)| {
            Ok((name.clone(), builder.template(value, EncodeContext::Plain)?))
        });
        let request = RequestTemplate {
            method: Method::from_bytes(self.method.as_bytes())?,
            base_url: connection.bases()?.written().first().cloned(),
            url,
            headers: headers.collect::<Result<_>>()?,
            query: self
                .query
                .as_ref()
                .map(|query| builder.pairs(query))
                .transpose()?
                .unwrap_or_default(),
            body: self.build_body(connection, &mut builder)?,
        };
        Ok((request, builder.secrets))
    }

    fn build_body(
        &self,
        connection: &ConnectionKeys,
        builder: &mut Builder,
    ) -> Result<Option<BodyTemplate>> {
        Ok(Some(match (&self.json, &self.form, &self.body) {
            (None, None, None) => return Ok(None),
            (Some(value), None, None) => BodyTemplate::Json(builder.json(value, 0)?),
            (None, Some(value), None) => BodyTemplate::Form(builder.pairs(value)?),
            (None, None, Some(value)) => {
                BodyTemplate::Text(builder.template(value, body_encode_context(connection)?)?)
            }
            (_, _, Some(second)) | (_, Some(second), _) => {
                return Err(second
                    .span
                    .error("a request has one body: keep one of `json`, `form` and `body`"));
            }
        }))
    }
}

/// Finds most mistakes in templates. Returns the first request, from its `context`; or, for one that
/// needs an item, its fixed part. That shows which origin is its own.
pub fn sample_request(
    request: &RequestTemplate,
    secrets: &Secrets,
    table: &ConfigTable,
    context: Option<&TemplateContext>,
) -> Result<Option<Request>> {
    let located = |error: anyhow::Error| {
        table
            .span_of(&error.to_string())
            .error(secrets.redact(&format!("{error:#}")))
    };
    let first = context
        .map_or_else(
            || request.fixed_part(),
            |context| request.render(context).map(Some),
        )
        .map_err(located)?;
    // Later requests take other branches, where a filter may be misspelt.
    let one = Json::of(&1);
    let is_lasting = |why: &str| why.starts_with("unknown ") || why.starts_with("past the limit");
    match request.render(
        &TemplateContext::new(Some(&one), Some(&one), 2, "", Default::default())
            .with_item([&one; 4]),
    ) {
        Err(error) if is_lasting(&error.root_cause().to_string()) => Err(located(error)),
        _ => Ok(first),
    }
}

fn body_encode_context(connection: &ConnectionKeys) -> Result<EncodeContext> {
    let content_type = connection
        .headers
        .iter()
        .find(|(name, _)| name == header::CONTENT_TYPE);
    let content_type = content_type
        .map(|(_, value)| value.text())
        .transpose()?
        .unwrap_or_default()
        .to_lowercase();
    let kinds = [
        ("json", EncodeContext::JsonString),
        ("graphql", EncodeContext::JsonString),
        ("xml", EncodeContext::Xml),
        ("urlencoded", EncodeContext::Url),
    ];
    Ok(kinds
        .into_iter()
        .find(|(word, _)| content_type.contains(word))
        .map_or(EncodeContext::Plain, |(_, encode_context)| encode_context))
}

pub(super) fn template(
    value: &ConfigValue,
    encode_context: EncodeContext,
    secrets: &mut Secrets,
    names: &[&str],
) -> Result<Template> {
    match value.node {
        DeValue::String(written) => {
            let text = value.expanded()?;
            text.add_secrets_to(
                secrets,
                (encode_context == EncodeContext::Url).then_some(""),
            );
            kept::keep_defaults(text.to_jinja(encode_context), written)
                .and_then(|source| Template::parse(source, encode_context, names))
                .map_err(|error| value.span.error(secrets.redact(&error.to_string())))
        }
        DeValue::Array(_) | DeValue::Table(_) => {
            Err(value.expected("a string, number or boolean (a name with a dot needs quotes)"))
        }
        _ => Ok(Template::Constant(value.json()?.plain_text().into_owned())),
    }
}

struct Builder<'a> {
    secrets: Secrets,
    names: &'a [&'a str],
}

impl Builder<'_> {
    fn template(&mut self, value: &ConfigValue, encode_context: EncodeContext) -> Result<Template> {
        template(value, encode_context, &mut self.secrets, self.names)
    }

    /// A fixed value under a name like `Authorization` is a credential, even if it is typed in.
    fn note_credential(
        &mut self,
        name: &str,
        value: &ConfigValue,
        lead: Option<&str>,
    ) -> Result<()> {
        let Some(written) = value
            .node
            .as_str()
            .filter(|written| !written.contains("{{") && names_a_credential(name))
        else {
            return Ok(());
        };
        let text = value.expanded()?;
        text.add_secrets_to(&mut self.secrets, lead);
        let text = text.to_text();
        if (written.contains("${") || text.len() >= 12)
            && name != "cookie"
            && !value.has_placeholder()
        {
            self.secrets.add_credential(name, &text, lead);
        }
        Ok(())
    }

    /// A list repeats its name.
    fn pairs(&mut self, value: &ConfigValue) -> Result<Vec<(String, Template)>> {
        let mut pairs = Vec::new();
        for (name, values) in value.table()?.entries() {
            for value in values.list() {
                let lead = format!("{}=", EncodeContext::Url.encode(name));
                if value.node.is_str() {
                    value
                        .expanded()?
                        .add_secrets_to(&mut self.secrets, Some(&lead));
                }
                self.note_credential(name, &value, Some(&lead))?;
                pairs.push((
                    name.to_owned(),
                    self.template(&value, EncodeContext::Parameter)?,
                ));
            }
        }
        Ok(pairs)
    }

    fn json(&mut self, value: &ConfigValue, depth: usize) -> Result<JsonTemplate> {
        Ok(match value.node {
            DeValue::String(_) => JsonTemplate::Text(self.template(value, EncodeContext::Plain)?),
            DeValue::Array(_) => {
                let elements = value
                    .list()
                    .into_iter()
                    .map(|value| self.json(&value, depth + 1));
                JsonTemplate::List(elements.collect::<Result<_>>()?)
            }
            DeValue::Table(_) => {
                let mut members = Vec::new();
                for (name, value) in value.table()?.entries() {
                    // In a filter like `{ key = "last_modified", … }`, it names a field of the data.
                    let names_a_field = depth > 0 && name == "key";
                    if !names_a_field {
                        self.note_credential(name, &value, None)?;
                    }
                    members.push((name.to_owned(), self.json(&value, depth + 1)?));
                }
                JsonTemplate::Object(members)
            }
            _ => JsonTemplate::Constant(value.json()?),
        })
    }
}
