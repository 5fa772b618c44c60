//! A [`BodyTemplate`] renders the [`Body`] of a request. A JSON body is a tree of
//! [`JsonTemplate`]s, with a [`Template`] for each string in it.

use anyhow::{Context, Result};

use super::{Body, FORM_CONTENT_TYPE, Template, TemplateContext, parameters};
use crate::base::json::Json;

/// A request's body as the config describes it.
#[derive(Clone)]
pub enum BodyTemplate {
    /// The value of the `json` key.
    Json(JsonTemplate),
    /// The fields of the `form` key.
    Form(Vec<(String, Template)>),
    /// The text of the `body` key.
    Text(Template),
}

/// One value in a JSON body.
#[derive(Clone)]
pub enum JsonTemplate {
    /// A value that is sent as it is.
    Constant(Json),
    /// A string of the config. If it is just one `{{ … }}`, its value may be of any JSON type.
    Text(Template),
    List(Vec<JsonTemplate>),
    Object(Vec<(String, JsonTemplate)>),
}

impl BodyTemplate {
    /// Renders the body, with the default content type of its kind.
    pub(super) fn render(&self, context: &TemplateContext) -> Result<Body> {
        match self {
            Self::Json(template) => {
                let json = template.render(context).context("json")?;
                let json = json.unwrap_or_else(|| "null".into());
                Ok(Body::from_text("application/json", json))
            }
            Self::Form(fields) => {
                let fields = parameters::render(fields, context).context("form")?;
                let encoded = parameters::encode(&fields);
                Ok(Body::from_text(FORM_CONTENT_TYPE, encoded))
            }
            Self::Text(template) => {
                let text = template.render(context).context("body")?;
                let text = text.unwrap_or_default();
                Ok(Body::from_text("text/plain; charset=utf-8", text))
            }
        }
    }

    /// Returns all templates in the body.
    pub(super) fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Json(template) => template.templates(),
            Self::Form(fields) => parameters::templates(fields).collect(),
            Self::Text(template) => vec![template],
        }
    }
}

impl JsonTemplate {
    /// Returns the JSON text, or `None` for a value that is `omit`.
    fn render(&self, context: &TemplateContext) -> Result<Option<String>> {
        match self {
            Self::Constant(json) => Ok(Some(json.to_string())),
            Self::Text(template) => template.render_json(context),
            Self::List(elements) => render_array(elements, context).map(Some),
            Self::Object(members) => render_object(members, context).map(Some),
        }
    }

    fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Constant(_) => Vec::new(),
            Self::Text(template) => vec![template],
            Self::List(elements) => elements.iter().flat_map(Self::templates).collect(),
            Self::Object(members) => members
                .iter()
                .flat_map(|(_, value)| value.templates())
                .collect(),
        }
    }
}

fn render_array(elements: &[JsonTemplate], context: &TemplateContext) -> Result<String> {
    let mut rendered = Vec::new();
    for element in elements {
        if let Some(json) = element.render(context)? {
            rendered.push(json);
        }
    }
    Ok(format!("[{}]", rendered.join(",")))
}

fn render_object(members: &[(String, JsonTemplate)], context: &TemplateContext) -> Result<String> {
    let mut rendered = Vec::new();
    for (name, value) in members {
        if let Some(json) = value.render(context)? {
            rendered.push(format!("{}:{json}", Json::of(name)));
        }
    }
    Ok(format!("{{{}}}", rendered.join(",")))
}
