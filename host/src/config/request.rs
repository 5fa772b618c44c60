//! The keys that describe a request.

use anyhow::Result;
use http::{Method, header};
use toml::de::DeValue;

use super::connection::{self, Connection};
use super::document::{Place, Table};
use super::value::Value;
use crate::request::{BodyTemplate, JsonTemplate, Landing, RequestTemplate, Template};
use crate::secrets::Secrets;

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

pub(super) struct RequestKeys<'a> {
    method: Option<&'static str>,
    pub url: Option<Value<'a>>,
    query: Option<Value<'a>>,
    json: Option<Value<'a>>,
    form: Option<Value<'a>>,
    body: Option<Value<'a>>,
}

impl<'a> RequestKeys<'a> {
    pub fn read(table: &mut Table<'a>) -> Result<Self> {
        Ok(Self {
            method: table
                .read("method", |value| value.one_of(&METHODS.map(|name| (name, name))))?,
            url: table.get("url"),
            query: table.get("query"),
            json: table.get("json"),
            form: table.get("form"),
            body: table.get("body"),
        })
    }

    /// The request, and whatever variables put into it.
    pub fn build(
        &self,
        connection: &Connection,
        table: &Place,
    ) -> Result<(RequestTemplate, Secrets)> {
        let mut secrets = Secrets::default();
        if let Some(value) = &connection.base_url {
            value.expanded()?.add_secrets_to(&mut secrets, Some(""));
        }
        let url = match (&self.url, &connection.base_url) {
            (Some(url), _) if url.has_placeholder() => {
                Template::Constant(connection::UNSET_URL.into())
            }
            (Some(url), _) => template(url, Landing::Url, &mut secrets)?,
            (None, Some(_)) => Template::Constant(String::new()),
            (None, None) => return Err(table.error("`url` is missing")),
        };
        let headers = connection.headers.iter();
        let headers = headers.map(|(name, value)| {
            Ok((name.clone(), template(value, Landing::Plain, &mut secrets)?))
        });
        let request = RequestTemplate {
            method: Method::from_bytes(self.method.unwrap_or("GET").as_bytes())?,
            base_url: connection.base_url.as_ref().map(connection::base_url).transpose()?,
            url,
            headers: headers.collect::<Result<_>>()?,
            query: self
                .query
                .as_ref()
                .map(|query| pairs(query, &mut secrets))
                .transpose()?
                .unwrap_or_default(),
            body: self.build_body(connection, &mut secrets)?,
        };
        Ok((request, secrets))
    }

    fn build_body(
        &self,
        connection: &Connection,
        secrets: &mut Secrets,
    ) -> Result<Option<BodyTemplate>> {
        Ok(Some(match (&self.json, &self.form, &self.body) {
            (None, None, None) => return Ok(None),
            (Some(value), None, None) => BodyTemplate::Json(json(value, secrets)?),
            (None, Some(value), None) => BodyTemplate::Form(pairs(value, secrets)?),
            (None, None, Some(value)) => {
                BodyTemplate::Text(template(value, body_landing(connection)?, secrets)?)
            }
            (_, _, Some(second)) | (_, Some(second), _) => {
                return Err(second
                    .place
                    .error("a request has one body: keep one of `json`, `form` and `body`"));
            }
        }))
    }
}

fn body_landing(connection: &Connection) -> Result<Landing> {
    let content_type = connection.headers.iter().find(|(name, _)| name == header::CONTENT_TYPE);
    let content_type =
        content_type.map(|(_, value)| value.text()).transpose()?.unwrap_or_default().to_lowercase();
    let kinds = [
        ("json", Landing::JsonString),
        ("graphql", Landing::JsonString),
        ("xml", Landing::Xml),
        ("urlencoded", Landing::Url),
    ];
    Ok(kinds
        .into_iter()
        .find(|(word, _)| content_type.contains(word))
        .map_or(Landing::Plain, |(_, landing)| landing))
}

pub(super) fn template(value: &Value, landing: Landing, secrets: &mut Secrets) -> Result<Template> {
    match value.node {
        DeValue::String(_) => {
            let text = value.expanded()?;
            text.add_secrets_to(secrets, (landing == Landing::Url).then_some(""));
            Template::parse(text.to_jinja(landing), landing)
                .map_err(|error| value.place.error(secrets.hide(&error.to_string())))
        }
        DeValue::Array(_) | DeValue::Table(_) => {
            Err(value.expected("a string, number or boolean (a name with a dot needs quotes)"))
        }
        _ => Ok(Template::Constant(value.json()?.plain_text().into_owned())),
    }
}

/// A list repeats its name.
fn pairs(value: &Value, secrets: &mut Secrets) -> Result<Vec<(String, Template)>> {
    let mut pairs = Vec::new();
    for (name, values) in value.table()?.entries() {
        for value in values.list() {
            if value.node.is_str() {
                value
                    .expanded()?
                    .add_secrets_to(secrets, Some(&format!("{}=", Landing::Url.encode(name))));
            }
            pairs.push((name.to_owned(), template(&value, Landing::Plain, secrets)?));
        }
    }
    Ok(pairs)
}

fn json(value: &Value, secrets: &mut Secrets) -> Result<JsonTemplate> {
    Ok(match value.node {
        DeValue::String(_) => JsonTemplate::Text(template(value, Landing::Plain, secrets)?),
        DeValue::Array(_) => JsonTemplate::List(
            value.list().iter().map(|value| json(value, secrets)).collect::<Result<_>>()?,
        ),
        DeValue::Table(_) => {
            let table = value.table()?;
            let members =
                table.entries().map(|(name, value)| Ok((name.to_owned(), json(&value, secrets)?)));
            JsonTemplate::Object(members.collect::<Result<_>>()?)
        }
        _ => JsonTemplate::Constant(value.json()?),
    })
}
