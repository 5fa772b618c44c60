//! Events as requests, by the CloudEvents HTTP binding: one in binary mode, or several as a batch.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use async_trait::async_trait;
use chrono::TimeDelta;
use http::header::{self, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use sha2::{Digest, Sha256};

use crate::base::json::Json;
use crate::base::time::{clock, format_time};
use crate::config::{
    CONNECTION, ConfigKey, ConfigValue, ConnectionKeys, REQUEST, RequestKeys, SENDER, Shape,
    SinkKind, SinkReader, read_pace, read_statuses, sample_request,
};
use crate::model::connection::{FetchError, HttpClient, Redirects};
use crate::model::delivery::{
    Attempt, DeliveryPolicy, Failure, REFUSAL_STREAK, Refusal, Task, Worker,
};
use crate::model::event::Parent;
use crate::model::event::attributes::{source_of, subject_of};
use crate::model::ids::ConsumerId;
use crate::model::request::{
    Body, IDEMPOTENCY_KEY, ITEM_NAMES, Request, RequestTemplate, TemplateContext,
};
use crate::model::response::{Response, record};
use crate::model::sink::{Delivery, Endpoint, Sink};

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

pub const KIND: SinkKind = SinkKind {
    name: "http",
    keys: &[
        REQUEST,
        SENDER,
        CONNECTION,
        &[
            ConfigKey(
                "batch",
                Shape::Count,
                "Up to this many events in one request.",
            ),
            ConfigKey(
                "forward_headers",
                Shape::Some(&Shape::Text),
                "Patterns of polled headers to pass on.",
            ),
            ConfigKey(
                "exclude_headers",
                Shape::Some(&Shape::Text),
                "Those not to.",
            ),
            ConfigKey(
                "errors",
                Shape::Text,
                "A sink that also gets each dead letter.",
            ),
            ConfigKey("responses", Shape::Text, "A sink that gets each reply."),
        ],
    ],
    read,
};

fn read(reader: &mut SinkReader) -> Result<Arc<dyn Sink>> {
    let SinkReader {
        table,
        connections,
        sink_names,
        ..
    } = reader;

    let connection = ConnectionKeys::read_with_shared(table, connections)?;
    let keys = RequestKeys::read(table, "POST")?;
    let success = table.read("success", read_statuses)?.unwrap_or_default();
    let (concurrency, expire) = read_pace(table)?;
    let batch = table.read("batch", ConfigValue::positive_count)?;
    let patterns = |value: &ConfigValue| {
        value
            .list()
            .iter()
            .map(ConfigValue::text)
            .collect::<Result<Vec<_>>>()
    };
    let [forward_headers, exclude_headers] =
        ["forward_headers", "exclude_headers"].map(|key| table.read(key, patterns));
    let [errors, responses] = ["errors", "responses"].map(|key| {
        table.read(key, |value| {
            value.name_among("sink", sink_names.iter().copied())
        })
    });
    table.finish()?;

    let names = [&ITEM_NAMES[..], &["now"]].concat();
    let (request, secrets) = keys.build(&connection, &table.span, &names)?;
    let (uses_item, forward_headers) = (
        ITEM_NAMES.iter().any(|name| request.mentions(name)),
        forward_headers?.unwrap_or_default(),
    );
    if batch.is_some() && (uses_item || request.body.is_some() || !forward_headers.is_empty()) {
        return Err(table.span_of("batch").error("a batch is many events, so its request cannot have a body template, `item` or `forward_headers`"));
    }
    let sample = sample_request(&request, &secrets, table, None)?;
    let policy = DeliveryPolicy {
        concurrency,
        batch: batch.unwrap_or(1) as usize,
        expire,
        retry: connection.retry(),
        errors: errors?.map(ConsumerId::Sink),
        responses: responses?.map(ConsumerId::Sink),
    };
    let mut http = connection.into_http_config(sample.as_ref(), secrets, None, success)?;
    if http.redirects == Redirects::All {
        http.redirects = Redirects::SameRequest;
    }
    let exclude_headers = exclude_headers?.unwrap_or_default();
    Ok(Arc::new(HttpSink {
        endpoint: Endpoint {
            span: table.span.clone(),
            http: http.into(),
            sample,
        },
        request,
        policy,
        is_batched: batch.is_some(),
        uses_item,
        forward_headers,
        exclude_headers,
    }))
}

/// The settings of one `http` sink.
struct HttpSink {
    endpoint: Endpoint,
    request: RequestTemplate,
    policy: DeliveryPolicy,
    /// Whether `batch` is set, so that even a single event goes as a list.
    is_batched: bool,
    /// Whether a template uses the event.
    uses_item: bool,
    forward_headers: Vec<String>,
    exclude_headers: Vec<String>,
}

impl Sink for HttpSink {
    fn open(self: Arc<Self>, client: Option<Arc<dyn HttpClient>>) -> Delivery {
        let client = client.expect("a sink with an endpoint gets a client");
        let policy = self.policy.clone();
        let worker = HttpWorker {
            sink: self,
            client,
            rejections: AtomicU64::new(0),
        };
        Delivery::Concurrent(policy, Arc::new(worker))
    }

    fn endpoint(&self) -> Option<&Endpoint> {
        Some(&self.endpoint)
    }

    fn followers(&self) -> Vec<ConsumerId> {
        self.policy.followers()
    }

    fn needs_response_headers(&self) -> bool {
        !self.forward_headers.is_empty() || self.request.mentions("response_headers")
    }

    fn digest(&self) -> u64 {
        self.endpoint.http.digest
    }
}

/// Sends an [`HttpSink`]'s events, and judges the answers.
struct HttpWorker {
    sink: Arc<HttpSink>,
    client: Arc<dyn HttpClient>,
    /// How many answers in a row were no success.
    rejections: AtomicU64,
}

#[async_trait]
impl Worker for HttpWorker {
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
                Attempt::Refused(Refusal {
                    is_unauthorized: false,
                    ..
                })
                | Attempt::Invalid(_)
                    if part.len() > 1 =>
                {
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                }
                attempt => {
                    refusals = if matches!(attempt, Attempt::Refused(_)) {
                        refusals + 1
                    } else {
                        0
                    };
                    attempts.extend(vec![attempt; part.len()]);
                }
            }
        }
        attempts
    }
}

impl HttpWorker {
    async fn send(&self, tasks: &[Task]) -> Attempt {
        let mut result = self.fetch(tasks).await;
        if let Ok(response) = &result
            && self.has_fresh_token_after(response).await
        {
            result = self.fetch(tasks).await;
        }
        let failed = |reason, failure| Attempt::Failed(Failure { reason, ..failure });
        let outage = Failure {
            concerns_all: true,
            ..Failure::default()
        };
        match result {
            Ok(response) => self.judge(&response, tasks),
            Err(FetchError::Permanent(reason)) => Attempt::Invalid(Refusal {
                reason,
                ..Refusal::default()
            }),
            Err(FetchError::Paused(reason, pause)) => failed(reason, Failure { pause, ..outage }),
            Err(FetchError::Transient(reason)) => failed(
                reason,
                Failure {
                    is_unanswered: true,
                    ..Failure::default()
                },
            ),
            Err(FetchError::Unreachable(reason) | FetchError::Denied(reason)) => {
                failed(reason, outage)
            }
        }
    }

    async fn fetch(&self, tasks: &[Task]) -> Result<Response, FetchError> {
        let http = &self.sink.endpoint.http;
        let request = match tasks {
            [task] if !self.sink.is_batched => self.single(task),
            _ => self.batch(tasks),
        };
        match request.and_then(|request| http.origins.permit(&request.url).map(|()| request)) {
            Ok(request) => self.client.fetch(request).await,
            Err(error) => Err(FetchError::Permanent(
                http.secrets.redact(&format!("{error:#}")),
            )),
        }
    }

    /// Some endpoints answer a dead token with anything but a 401, and most often with a 403.
    async fn has_fresh_token_after(&self, response: &Response) -> bool {
        if self.sink.endpoint.http.success.contains(response.status) {
            return false;
        }
        let is_suspect = match response.status.as_u16() {
            401 | 409 | 429 => false,
            403 => true,
            _ => self.rejections.fetch_add(1, Relaxed) > 0,
        };
        let may_repeat_at_once = response.pause(clock::now()).is_zero();
        is_suspect && self.client.doubt_token(clock::now()).await && may_repeat_at_once
    }

    fn judge(&self, response: &Response, tasks: &[Task]) -> Attempt {
        let (http, status, now) = (&self.sink.endpoint.http, response.status, clock::now());
        if http.success.contains(status) {
            self.rejections.store(0, Relaxed);
            self.client.note_accepted();
            let wants_reply = self.sink.policy.responses.is_some();
            return Attempt::Done {
                reply: wants_reply.then(|| record::of_reply(response, &http.secrets)),
            };
        }
        let reason = format!(
            "the server answered {status}{}",
            response.quote(&http.secrets)
        );
        let reply = Some(record::of_refusal(response, &http.secrets));
        // The receiver is still at work on our own earlier try with this `Idempotency-Key`.
        let was_unanswered = |task: &Task| {
            task.tries
                .unanswered_at
                .is_some_and(|time| now - time < CONFLICT_TIME)
        };
        let is_our_conflict = status == StatusCode::CONFLICT && tasks.iter().any(was_unanswered);
        if !response.is_retryable() && !is_our_conflict {
            let is_unauthorized = status == StatusCode::UNAUTHORIZED;
            return Attempt::Refused(Refusal {
                reason,
                reply,
                is_unauthorized,
            });
        }
        Attempt::Failed(Failure {
            reason,
            reply,
            pause: response.pause(now),
            concerns_all: status == StatusCode::TOO_MANY_REQUESTS,
            is_unanswered: matches!(
                status,
                StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT
            ),
        })
    }

    fn single(&self, Task { event, context, .. }: &Task) -> Result<Request> {
        let templates = now();
        let templates = if self.sink.uses_item {
            Parent::of(event, context).add_to(templates)
        } else {
            templates
        };
        let mut request = self.sink.request.render(&templates)?;
        let is_type_configured = self
            .sink
            .request
            .headers
            .iter()
            .any(|(name, _)| name == header::CONTENT_TYPE);
        for (name, value) in context
            .headers
            .iter()
            .filter(|(name, _)| self.forwards(name))
        {
            let (name, value): (HeaderName, _) =
                (name.parse()?, HeaderValue::from_bytes(value.as_bytes())?);
            match &mut request.body {
                _ if name != header::CONTENT_TYPE => {
                    request.headers.entry(name).or_insert(value);
                }
                Some(body) if !is_type_configured && self.sink.request.has_text_body() => {
                    body.content_type = as_utf8(&value)?
                }
                _ => {}
            }
        }
        if request.body.is_none() && !matches!(request.method, Method::GET | Method::HEAD) {
            set_body(&mut request, "application/json", event.data().to_string());
        }
        let (source, subject) = (
            source_of(&event.source),
            event.subject.as_deref().map(subject_of),
        );
        let attributes = [
            ("ce-specversion", "1.0"),
            ("ce-id", &event.id),
            ("ce-source", &source),
            ("ce-type", &event.kind),
            ("ce-time", &event.time),
        ];
        for (name, value) in attributes
            .into_iter()
            .chain(subject.as_deref().map(|subject| ("ce-subject", subject)))
        {
            request.headers.entry(name).or_insert(
                utf8_percent_encode(value, NOT_IN_A_HEADER)
                    .to_string()
                    .parse()?,
            );
        }
        request.headers.entry(IDEMPOTENCY_KEY).or_insert(
            utf8_percent_encode(&event.id, NOT_IN_A_HEADER)
                .to_string()
                .parse()?,
        );
        Ok(request)
    }

    fn batch(&self, tasks: &[Task]) -> Result<Request> {
        let mut request = self.sink.request.render(&now())?;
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
        !is_ours && matches(&self.sink.forward_headers) && !matches(&self.sink.exclude_headers)
    }
}

fn now() -> TemplateContext {
    TemplateContext::new(
        None,
        None,
        1,
        &format_time(clock::now()),
        Default::default(),
    )
}

fn set_body(request: &mut Request, content_type: &'static str, text: String) {
    let content_type = request
        .headers
        .remove(header::CONTENT_TYPE)
        .unwrap_or(HeaderValue::from_static(content_type));
    request.body = Some(Body {
        content_type,
        bytes: text.into(),
    });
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
