//! Makes the [`Request`] by which an [`HttpSink`] delivers one event or a batch of them.

use anyhow::Result;
use http::Method;
use http::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use mime::Mime;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use sha2::{Digest, Sha256};
use wildmatch::WildMatch;

use super::HttpSink;
use crate::base::json::Json;
use crate::base::time::clock;
use crate::model::delivery::Task;
use crate::model::event::{Event, EventContext, EventLine, Parent};
use crate::model::request::{
    Body, IDEMPOTENCY_KEY, Request, TemplateContext, WEBHOOK_ID, describes_event,
};

/// The characters that the binding wants percent-encoded when an attribute goes into a header.
const ENCODED_IN_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
/// A batch's `Idempotency-Key` has this many bytes of the SHA-256 digest of its events' ids.
const BATCH_KEY_BYTES: usize = 16;
/// These headers describe the polled response's own transfer, or would steer ours.
const NEVER_FORWARDED: [&str; 13] = [
    "authorization",
    "connection",
    "content-encoding",
    "content-length",
    "content-range",
    "expect",
    "host",
    "keep-alive",
    "set-cookie",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

impl HttpSink {
    /// Returns the request for the tasks' events. It fails if a template does, or if the URL is at
    /// an origin that the sink may not send to.
    pub(super) fn request_for(&self, tasks: &[Task]) -> Result<Request> {
        let request = match tasks {
            [task] if !self.is_batched => self.single_request(&task.event, &task.context)?,
            _ => self.batch_request(tasks)?,
        };
        self.endpoint.http.origins.permit(&request.url)?;
        Ok(request)
    }

    /// Returns a request in binary mode, where the event's attributes are headers. Its data is the
    /// body, unless the config has a body template.
    fn single_request(&self, event: &Event, context: &EventContext) -> Result<Request> {
        let mut template_context = TemplateContext::at(clock::now());
        if self.uses_item {
            template_context = Parent::of(event, context).add_to(template_context);
        }
        let mut request = self.request.render(&template_context)?;
        self.add_forwarded_headers(&mut request, context)?;
        if request.body.is_none() && !matches!(request.method, Method::GET | Method::HEAD) {
            set_body(&mut request, "application/json", event.data().to_string());
        }
        add_attribute_headers(&mut request, &EventLine::parse(&event.line)?);
        self.add_id_headers(&mut request, encode_attribute(&event.id));
        Ok(request)
    }

    /// Returns a request whose body is a JSON list of whole events.
    fn batch_request(&self, tasks: &[Task]) -> Result<Request> {
        let mut request = self.request.render(&TemplateContext::at(clock::now()))?;
        let lines: Vec<_> = tasks.iter().map(|task| task.event.line.as_str()).collect();
        let body = format!("[{}]", lines.join(","));
        set_body(&mut request, "application/cloudevents-batch+json", body);

        let ids: Vec<_> = tasks.iter().map(|task| &task.event.id).collect();
        let digest = Sha256::digest(Json::of(&ids).text());
        let id = hex::encode(&digest[..BATCH_KEY_BYTES]).parse()?;
        self.add_id_headers(&mut request, id);
        Ok(request)
    }

    /// Adds the headers by which a receiver recognises a repeat, except those that the config sets.
    fn add_id_headers(&self, request: &mut Request, id: HeaderValue) {
        if self.endpoint.http.event_signer.is_some() {
            request.headers.entry(WEBHOOK_ID).or_insert(id.clone());
        }
        request.headers.entry(IDEMPOTENCY_KEY).or_insert(id);
    }

    /// Copies headers from the polled response. A header that the config sets takes precedence.
    fn add_forwarded_headers(&self, request: &mut Request, context: &EventContext) -> Result<()> {
        for (name, value) in &context.headers {
            if !self.forwards(name) {
                continue;
            }
            let name: HeaderName = name.parse()?;
            let value = HeaderValue::from_bytes(value.as_bytes())?;
            if name != CONTENT_TYPE {
                request.headers.entry(name).or_insert(value);
            } else if let Some(body) = &mut request.body
                && self.has_untyped_text_body()
            {
                body.content_type = with_utf8_charset(&value)?;
            }
        }
        Ok(())
    }

    /// Returns whether the polled header `name` is passed on.
    fn forwards(&self, name: &str) -> bool {
        let is_reserved = describes_event(name) || NEVER_FORWARDED.contains(&name);
        !is_reserved
            && matches_any(&self.forward_headers, name)
            && !matches_any(&self.exclude_headers, name)
    }

    /// Returns whether the config has `body` but no `Content-Type` for it.
    fn has_untyped_text_body(&self) -> bool {
        let mut headers = self.request.headers.iter();
        let has_content_type = headers.any(|(name, _)| name == CONTENT_TYPE);
        !has_content_type && self.request.has_text_body()
    }
}

fn matches_any(patterns: &[String], name: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| WildMatch::new_case_insensitive(pattern).matches(name))
}

/// Adds the `ce-` headers, except for those that the config sets.
fn add_attribute_headers(request: &mut Request, event: &EventLine) {
    for (name, value) in event.attributes() {
        let name = HeaderName::try_from(format!("ce-{name}")).expect("the names are plain words");
        request
            .headers
            .entry(name)
            .or_insert(encode_attribute(value));
    }
}

fn encode_attribute(value: &str) -> HeaderValue {
    let encoded = utf8_percent_encode(value, ENCODED_IN_HEADER).to_string();
    encoded.try_into().expect("only visible ASCII is left")
}

/// Sets the body. A `Content-Type` among the request's headers takes the place of `default_type`.
fn set_body(request: &mut Request, default_type: &'static str, text: String) {
    let configured_type = request.headers.remove(CONTENT_TYPE);
    request.body = Some(Body {
        content_type: configured_type.unwrap_or(HeaderValue::from_static(default_type)),
        bytes: text.into(),
    });
}

/// Replaces any charset in a `Content-Type` by UTF-8. A polled document has been decoded, so the
/// charset that it came with no longer holds.
fn with_utf8_charset(content_type: &HeaderValue) -> Result<HeaderValue> {
    match content_type.to_str()?.parse::<Mime>() {
        Ok(mime) if mime.get_param(mime::CHARSET).is_some() => {
            Ok(format!("{}; charset=utf-8", mime.essence_str()).parse()?)
        }
        _ => Ok(content_type.clone()),
    }
}
