//! Events as requests, by the CloudEvents HTTP binding: one in binary mode, or several as a batch.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use chrono::{TimeDelta, Utc};
use http::header::{self, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::health::REFUSAL_STREAK;
use super::{Attempt, Failure, Refusal, Worker, WorkerKind};
use crate::config::Endpoint;
use crate::fetch::{Client, FetchError, Response};
use crate::json::Json;
use crate::logic::{record, spell_time};
use crate::poll::Parent;
use crate::poll::attributes::{source_of, subject_of};
use crate::request::{Body, Context, IDEMPOTENCY_KEY, Request};
use crate::store::Task;

/// A receiver is taken to have finished with an unanswered request after this long. Some answer 409
/// to every repeat for ever.
const CONFLICT_TIME: TimeDelta = TimeDelta::minutes(10);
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
    client: Client,
    /// How many answers in a row were no success.
    rejections: AtomicU64,
}

impl Worker for HttpSink {
    const KIND: WorkerKind = WorkerKind::Sink;

    /// A batch that is refused may be too large, or have one event to blame, so it is halved.
    async fn work(&self, tasks: &[Task]) -> Vec<Attempt> {
        let (mut attempts, mut parts, mut refusals) = (Vec::new(), vec![tasks], 0);
        while let Some(part) = parts.pop() {
            // The endpoint seems to refuse everything, and the rest is spared the halving.
            if refusals >= REFUSAL_STREAK {
                attempts.extend(vec![Attempt::Interrupted; part.len()]);
                continue;
            }
            match self.send(part).await {
                Attempt::Refused(Refusal { is_unauthorized: false, .. }) | Attempt::Invalid(_)
                    if part.len() > 1 =>
                {
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                }
                attempt => {
                    refusals =
                        if matches!(attempt, Attempt::Refused(_)) { refusals + 1 } else { 0 };
                    attempts.extend(vec![attempt; part.len()]);
                }
            }
        }
        attempts
    }
}

impl HttpSink {
    pub fn new(endpoint: Endpoint, client: Client) -> Self {
        Self { endpoint, client, rejections: AtomicU64::new(0) }
    }

    async fn send(&self, tasks: &[Task]) -> Attempt {
        let mut result = self.fetch(tasks).await;
        if let Ok(response) = &result
            && self.has_fresh_token_after(response).await
        {
            result = self.fetch(tasks).await;
        }
        let failed = |reason, failure| Attempt::Failed(Failure { reason, ..failure });
        let outage = Failure { concerns_all: true, ..Failure::default() };
        match result {
            Ok(response) => self.judge(&response, tasks),
            Err(FetchError::Lasting(reason)) => {
                Attempt::Invalid(Refusal { reason, ..Refusal::default() })
            }
            Err(FetchError::Paused(reason, pause)) => failed(reason, Failure { pause, ..outage }),
            Err(FetchError::Passing(reason)) => {
                failed(reason, Failure { is_unanswered: true, ..Failure::default() })
            }
            Err(FetchError::Unreachable(reason) | FetchError::Denied(reason)) => {
                failed(reason, outage)
            }
        }
    }

    async fn fetch(&self, tasks: &[Task]) -> Result<Response, FetchError> {
        let route = &self.endpoint.route;
        let request = match tasks {
            [task] if !self.endpoint.is_batched => self.single(task),
            _ => self.batch(tasks),
        };
        match request.and_then(|request| route.origins.permit(&request.url).map(|()| request)) {
            Ok(request) => self.client.fetch(request).await,
            Err(error) => Err(FetchError::Lasting(route.secrets.hide(&format!("{error:#}")))),
        }
    }

    /// Some endpoints answer a dead token with anything but a 401, and most often with a 403.
    async fn has_fresh_token_after(&self, response: &Response) -> bool {
        if self.endpoint.route.success.contains(response.status) {
            return false;
        }
        let is_suspect = match response.status.as_u16() {
            401 | 409 | 429 => false,
            403 => true,
            _ => self.rejections.fetch_add(1, Relaxed) > 0,
        };
        let may_repeat_at_once = response.pause(Utc::now()).is_zero();
        is_suspect && self.client.doubt_token(Utc::now()).await && may_repeat_at_once
    }

    fn judge(&self, response: &Response, tasks: &[Task]) -> Attempt {
        let (route, status, now) = (&self.endpoint.route, response.status, Utc::now());
        if route.success.contains(status) {
            self.rejections.store(0, Relaxed);
            self.client.note_accepted();
            let wants_reply = self.endpoint.policy.responses.is_some();
            return Attempt::Done {
                reply: wants_reply.then(|| record::of_reply(response, &route.secrets)),
            };
        }
        let reason = format!("the server answered {status}{}", response.quote(&route.secrets));
        let reply = Some(record::of_refusal(response, &route.secrets));
        // The receiver is still at work on our own earlier try with this `Idempotency-Key`.
        let was_unanswered =
            |task: &Task| task.tries.unanswered_at.is_some_and(|time| now - time < CONFLICT_TIME);
        let is_our_conflict = status == StatusCode::CONFLICT && tasks.iter().any(was_unanswered);
        if !response.is_worth_retrying() && !is_our_conflict {
            let is_unauthorized = status == StatusCode::UNAUTHORIZED;
            return Attempt::Refused(Refusal { reason, reply, is_unauthorized });
        }
        Attempt::Failed(Failure {
            reason,
            reply,
            pause: response.pause(now),
            concerns_all: status == StatusCode::TOO_MANY_REQUESTS,
            is_unanswered: matches!(status, StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT),
        })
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
        let (source, subject) =
            (source_of(&event.source), event.subject.as_deref().map(subject_of));
        let attributes = [
            ("ce-specversion", "1.0"),
            ("ce-id", &event.id),
            ("ce-source", &source),
            ("ce-type", &event.kind),
            ("ce-time", &event.time),
        ];
        for (name, value) in
            attributes.into_iter().chain(subject.as_deref().map(|subject| ("ce-subject", subject)))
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
