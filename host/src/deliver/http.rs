//! Events as requests, by the CloudEvents HTTP binding: one in binary mode, or several as a batch.

use anyhow::Result;
use chrono::Utc;
use http::Method;
use http::header::{self, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::{Attempt, Failure, Worker};
use crate::config::Endpoint;
use crate::fetch::{Client, FetchError};
use crate::json::Json;
use crate::logic::{record, spell_time};
use crate::poll::Parent;
use crate::request::{Body, Context, IDEMPOTENCY_KEY, Request};
use crate::store::Task;

/// As the binding prescribes for attributes in headers.
const NOT_IN_A_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
/// They describe the polled response's own transfer, or would steer ours.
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

pub struct HttpSink {
    pub endpoint: Endpoint,
    pub client: Client,
}

impl Worker for HttpSink {
    const CAN_HANG: bool = true;
    async fn work(&self, tasks: &[Task]) -> Vec<Attempt> {
        match self.send(tasks).await {
            // The batch may be too large, or one event be to blame.
            Attempt::Refused { .. } if tasks.len() > 1 => {
                let (first, second) = tasks.split_at(tasks.len() / 2);
                [self.work_boxed(first).await, self.work_boxed(second).await].concat()
            }
            attempt => vec![attempt; tasks.len()],
        }
    }
}

impl HttpSink {
    fn work_boxed<'a>(
        &'a self,
        tasks: &'a [Task],
    ) -> std::pin::Pin<Box<dyn Future<Output = Vec<Attempt>> + Send + 'a>> {
        Box::pin(self.work(tasks))
    }

    async fn send(&self, tasks: &[Task]) -> Attempt {
        let route = &self.endpoint.route;
        let request = match tasks {
            [task] if !self.endpoint.is_batched => self.single(task),
            _ => self.batch(tasks),
        };
        let result = match request
            .and_then(|request| route.origins.permit(&request.url).map(|()| request))
        {
            Ok(request) => self.client.fetch(request).await,
            Err(error) => Err(FetchError::Lasting(route.secrets.hide(&format!("{error:#}")))),
        };
        match result {
            Ok(response) if route.success.contains(response.status) => Attempt::Done {
                reply: self
                    .endpoint
                    .policy
                    .responses
                    .as_ref()
                    .map(|_| record::of_reply(&response, &route.secrets)),
            },
            Ok(response) => {
                let reason = format!(
                    "the server answered {}{}",
                    response.status,
                    response.quote(&route.secrets)
                );
                let reply = Some(record::of_refusal(&response, &route.secrets));
                match response.is_worth_retrying() {
                    true => Attempt::Failed(Failure {
                        reason,
                        reply,
                        pause: response.pause(Utc::now()),
                        concerns_all: response.status == http::StatusCode::TOO_MANY_REQUESTS,
                    }),
                    false => Attempt::Refused { reason, reply },
                }
            }
            Err(FetchError::Lasting(reason)) => Attempt::Refused { reason, reply: None },
            Err(FetchError::Paused(reason, pause)) => {
                Attempt::Failed(Failure { reason, pause, concerns_all: true, reply: None })
            }
            Err(FetchError::Passing(reason)) => {
                Attempt::Failed(Failure { reason, ..Failure::default() })
            }
            Err(FetchError::Unreachable(reason) | FetchError::Denied(reason)) => {
                Attempt::Failed(Failure { reason, concerns_all: true, ..Failure::default() })
            }
        }
    }

    fn single(&self, Task { event, context, .. }: &Task) -> Result<Request> {
        let templates = now();
        let templates = if self.endpoint.uses_item {
            Parent::of(event, context).add_to(templates)
        } else {
            templates
        };
        let mut request = self.endpoint.request.render(&templates)?;
        let is_type_configured =
            self.endpoint.request.headers.iter().any(|(name, _)| name == header::CONTENT_TYPE);
        for (name, value) in context.headers.iter().filter(|(name, _)| self.forwards(name)) {
            let (name, value): (HeaderName, _) =
                (name.parse()?, HeaderValue::from_bytes(value.as_bytes())?);
            match &mut request.body {
                _ if name != header::CONTENT_TYPE => {
                    request.headers.entry(name).or_insert(value);
                }
                Some(body) if !is_type_configured && self.endpoint.request.has_text_body() => {
                    body.content_type = as_utf8(&value)?
                }
                _ => {}
            }
        }
        if request.body.is_none() && !matches!(request.method, Method::GET | Method::HEAD) {
            set_body(&mut request, "application/json", event.data().to_string());
        }
        let attributes = [
            ("ce-specversion", "1.0"),
            ("ce-id", &event.id),
            ("ce-source", &event.source),
            ("ce-type", &event.kind),
            ("ce-time", &event.time),
        ];
        for (name, value) in attributes
            .into_iter()
            .chain(event.subject.as_deref().map(|subject| ("ce-subject", subject)))
        {
            request
                .headers
                .entry(name)
                .or_insert(utf8_percent_encode(value, NOT_IN_A_HEADER).to_string().parse()?);
        }
        request
            .headers
            .entry(IDEMPOTENCY_KEY)
            .or_insert(utf8_percent_encode(&event.id, NOT_IN_A_HEADER).to_string().parse()?);
        Ok(request)
    }

    fn batch(&self, tasks: &[Task]) -> Result<Request> {
        let mut request = self.endpoint.request.render(&now())?;
        let lines: Vec<_> = tasks.iter().map(|task| task.event.line.as_str()).collect();
        set_body(
            &mut request,
            "application/cloudevents-batch+json",
            format!("[{}]", lines.join(",")),
        );
        let ids = Json::of(&Vec::from_iter(tasks.iter().map(|task| &task.event.id)));
        request
            .headers
            .entry(IDEMPOTENCY_KEY)
            .or_insert(hex::encode(&Sha256::digest(ids.text())[..16]).parse()?);
        Ok(request)
    }

    fn forwards(&self, name: &str) -> bool {
        let matches = |patterns: &[String]| {
            patterns
                .iter()
                .any(|pattern| wildmatch::WildMatch::new_case_insensitive(pattern).matches(name))
        };
        let is_ours =
            name.starts_with("ce-") || name == IDEMPOTENCY_KEY || NEVER_FORWARDED.contains(&name);
        !is_ours
            && matches(&self.endpoint.forward_headers)
            && !matches(&self.endpoint.exclude_headers)
    }
}

fn now() -> Context {
    Context::new(None, None, 1, &spell_time(Utc::now()), Default::default())
}

fn set_body(request: &mut Request, content_type: &'static str, text: String) {
    let content_type = request
        .headers
        .remove(header::CONTENT_TYPE)
        .unwrap_or(HeaderValue::from_static(content_type));
    request.body = Some(Body { content_type, bytes: text.into() });
}

/// A polled document has been decoded, so the charset that it came with no longer holds.
fn as_utf8(content_type: &HeaderValue) -> Result<HeaderValue> {
    Ok(match content_type.to_str()?.parse::<mime::Mime>() {
        Ok(mime) if mime.get_param(mime::CHARSET).is_some() => {
            format!("{}; charset=utf-8", mime.essence_str()).parse()?
        }
        _ => content_type.clone(),
    })
}
