//! A [`RequestTemplate`] holds a [`Template`] for each part of a request, and renders them into a
//! [`Request`].

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use http::header::{self, HeaderMap, HeaderName};
use url::Url;

use super::{
    BodyTemplate, Request, Template, TemplateContext, is_http, parameters, sensitive_header_value,
};

/// A request as the config describes it. An error in rendering it starts with the config key that
/// it is about.
#[derive(Clone)]
pub struct RequestTemplate {
    pub method: Method,
    /// The URL to which a relative `url` is appended.
    pub base_url: Option<Box<Url>>,
    pub url: Template,
    /// The parameters that are added to those in `url`.
    pub query: Arc<[(String, Template)]>,
    pub headers: Vec<(HeaderName, Template)>,
    pub body: Option<BodyTemplate>,
}

impl RequestTemplate {
    /// Renders the whole request.
    pub fn render(&self, context: &TemplateContext) -> Result<Request> {
        let mut url = self.render_url(context).context("url")?;
        let mut query = parameters::render(&self.query, context).context("query")?;
        if self.url.is_expression() {
            // A stored link already holds the parameters of the request that it came from.
            query.retain(|(name, _)| !url.query_pairs().any(|(present, _)| present == *name));
        }
        if !query.is_empty() {
            append_query(&mut url, &parameters::encode(&query));
        }
        self.render_with_url(url, context)
    }

    /// Renders the request for a URL that a hook gave. Only its fragment is removed.
    pub fn render_with_url(&self, mut url: Url, context: &TemplateContext) -> Result<Request> {
        url.set_fragment(None);
        let mut request = Request {
            method: self.method.clone(),
            url,
            headers: self.render_headers(context)?,
            body: None,
        };
        if let Some(template) = &self.body {
            let mut body = template.render(context)?;
            if let Some(content_type) = request.headers.remove(header::CONTENT_TYPE) {
                body.content_type = content_type;
            }
            request.body = Some(body);
        }
        Ok(request)
    }

    /// Returns whether sending the request twice may do something twice.
    pub fn is_submission(&self) -> bool {
        matches!(self.method, Method::POST | Method::PATCH)
    }

    /// Returns whether the body is given as text, rather than as JSON or a form.
    pub fn has_text_body(&self) -> bool {
        matches!(self.body, Some(BodyTemplate::Text(_)))
    }

    /// Returns as much of the request as is known without an item: the URL up to its first tag, and
    /// the constant headers. It returns `None` if not even the host is known.
    pub fn fixed_part(&self) -> Result<Option<Request>> {
        if !self.has_fixed_host() {
            return Ok(None);
        }
        let constant_headers = self.headers.iter().filter(|(_, value)| value.is_constant());
        let fixed = Self {
            method: self.method.clone(),
            base_url: self.base_url.clone(),
            url: Template::Constant(self.url.fixed_start().into()),
            query: Arc::default(),
            headers: constant_headers.cloned().collect(),
            body: None,
        };
        fixed.render(&TemplateContext::empty()).map(Some)
    }

    /// Returns whether any part of the request uses the variable.
    pub fn mentions(&self, variable: &str) -> bool {
        self.templates().any(|template| template.mentions(variable))
    }

    /// Returns the paths through which the request uses a variable, like `window.start`.
    pub fn uses_of(&self, variable: &str) -> impl Iterator<Item = String> {
        self.templates()
            .flat_map(move |template| template.uses_of(variable))
    }

    /// Returns whether the request has both the watermark and a later value that is made of it, and
    /// so asks for the stretch between the two.
    pub fn has_window_from_watermark(&self) -> bool {
        let shifts_of = |template: &Template| template.forward_shifts_of("watermark");
        let shifts: Vec<_> = self.templates().flat_map(shifts_of).collect();
        shifts.len() > 1 && shifts.contains(&true)
    }

    /// Returns the source of each template that may put something else in place of a missing
    /// watermark, as `{{ watermark | default(0) }}` does.
    pub fn watermark_fallbacks(&self) -> Vec<&str> {
        self.templates()
            .filter_map(|template| template.source_with_fallback_for("watermark"))
            .collect()
    }

    fn templates(&self) -> impl Iterator<Item = &Template> {
        [&self.url]
            .into_iter()
            .chain(parameters::templates(&self.query))
            .chain(parameters::templates(&self.headers))
            .chain(self.body.iter().flat_map(BodyTemplate::templates))
    }

    /// Returns whether the host is settled before the first tag of the URL.
    fn has_fixed_host(&self) -> bool {
        if self.url.is_constant() {
            return true;
        }
        let start = self.url.fixed_start();
        match start.split_once("://") {
            Some((_, after_scheme)) => after_scheme.contains(['/', '?']),
            None => !start.is_empty() || self.base_url.is_some(),
        }
    }

    /// Renders the headers, and leaves out those that have no value.
    fn render_headers(&self, context: &TemplateContext) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for (name, template) in &self.headers {
            let rendered = template
                .render(context)
                .with_context(|| format!("headers: {name}"))?;
            let Some(text) = rendered else {
                continue;
            };
            let Some(value) = sensitive_header_value(&text) else {
                bail!("headers: {name}: the value has a line break or control character");
            };
            headers.insert(name, value);
        }
        Ok(headers)
    }

    /// Renders `url`, and appends it to `base_url` unless it is absolute.
    fn render_url(&self, context: &TemplateContext) -> Result<Url> {
        let text = self
            .url
            .render_url(context)?
            .context("it has no value yet; add `| default(…)`")?;
        let text = text.trim();
        let (path, query) = match text.split_once('?') {
            Some((path, query)) => (path, Some(query)),
            None => (text, None),
        };
        ensure!(
            self.url.is_constant() || !has_dot_segment(path),
            "`.` or `..` as a path segment would request another path"
        );
        if has_scheme(path) {
            let url = Url::parse(text)?;
            ensure!(is_http(&url), "it must start with http:// or https://");
            return Ok(url);
        }
        let Some(base) = &self.base_url else {
            bail!("it must start with http:// or https://, since there is no `base_url`");
        };
        Ok(self.append_to_base(base, path, query))
    }

    /// Returns `base` with `path` after its own path, and `query` after its own query.
    fn append_to_base(&self, base: &Url, path: &str, query: Option<&str>) -> Url {
        let mut url = base.clone();
        let base_path = base.path().trim_end_matches('/');
        let (path, _fragment) = path.split_once('#').unwrap_or((path, ""));
        if self.url.is_expression() && path.starts_with(&format!("{base_path}/")) {
            // A link from the API names the whole path, where a user's own would not.
            url.set_path(path);
        } else if !path.is_empty() {
            url.set_path(&format!("{base_path}/{}", path.trim_start_matches('/')));
        }
        let queries: Vec<_> = base.query().into_iter().chain(query).collect();
        if !queries.is_empty() {
            url.set_query(Some(&queries.join("&")));
        }
        url
    }
}

/// Adds parameters that are already encoded after those that the URL has.
fn append_query(url: &mut Url, encoded: &str) {
    match url.query() {
        None | Some("") => url.set_query(Some(encoded)),
        Some(present) => {
            let query = format!("{present}&{encoded}");
            url.set_query(Some(&query));
        }
    }
}

fn has_dot_segment(path: &str) -> bool {
    path.split('/').any(|segment| matches!(segment, "." | ".."))
}

fn has_scheme(url: &str) -> bool {
    url.split_once("://")
        .is_some_and(|(scheme, _)| !scheme.contains('/'))
}
