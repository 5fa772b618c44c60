//! The `http` sink sends events as requests, by the CloudEvents HTTP binding: one event in binary
//! mode, or several as a batch.
//!
//! [`HttpSink`] holds the settings, and [`request`] makes the requests from them. An [`HttpWorker`]
//! sends those and classifies the responses. With `sign`, the client has a [`WebhookSigner`] sign
//! each of them at the last moment.

mod request;
mod signature;
mod worker;

use std::sync::Arc;

use anyhow::Result;

use crate::config::{
    CONNECTION, ConfigKey, ConfigValue, ConnectionKeys, REQUEST, RequestKeys, SENDER, Shape,
    SinkKind, SinkReader, read_delivery_limits, read_statuses, sample_request,
};
use crate::model::connection::{HttpClient, Redirects};
use crate::model::delivery::DeliveryPolicy;
use crate::model::ids::ConsumerId;
use crate::model::request::{ITEM_VARIABLES, RequestTemplate};
use crate::model::sink::{Delivery, Endpoint, Sink};
use signature::{SIGN, WebhookSigner};
use worker::HttpWorker;

/// The declaration of `kind = "http"`.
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
                Shape::OneOrMany(&Shape::Text),
                "Patterns of polled headers to pass on.",
            ),
            ConfigKey(
                "exclude_headers",
                Shape::OneOrMany(&Shape::Text),
                "Patterns of polled headers that are not passed on.",
            ),
            ConfigKey(
                "errors",
                Shape::Text,
                "A sink that also gets each dead letter.",
            ),
            ConfigKey("responses", Shape::Text, "A sink that gets each reply."),
            ConfigKey("sign", SIGN, "How each request is signed for its receiver."),
        ],
    ],
    read,
};

fn read(reader: &mut SinkReader) -> Result<Arc<dyn Sink>> {
    let table = &mut reader.table;
    let connection = ConnectionKeys::read_with_shared(table, reader.connections)?;
    let request_keys = RequestKeys::read(table, "POST")?;
    let success = table.read("success", read_statuses)?.unwrap_or_default();
    let limits = read_delivery_limits(table)?;
    let batch = table.read("batch", ConfigValue::positive_count)?;
    // An error in one of these four is reported only where its value is used, below.
    let forward_headers = table.read("forward_headers", read_patterns);
    let exclude_headers = table.read("exclude_headers", read_patterns);
    let errors = table.read("errors", |value| read_follower(value, reader.sink_names));
    let responses = table.read("responses", |value| read_follower(value, reader.sink_names));
    let sign = table.get("sign");
    table.finish()?;

    let visible_names = [&ITEM_VARIABLES[..], &["now"]].concat();
    let (request, mut secrets) = request_keys.build(&connection, &table.span, &visible_names)?;
    let uses_item = ITEM_VARIABLES.iter().any(|name| request.mentions(name));
    let forward_headers = forward_headers?.unwrap_or_default();
    let needs_single_event = uses_item || request.body.is_some() || !forward_headers.is_empty();
    if batch.is_some() && needs_single_event {
        return Err(table.span_of("batch").error(
            "a batch is many events, so its request cannot have a body template, `item` or \
             `forward_headers`",
        ));
    }

    let signer = match &sign {
        Some(value) => Some(WebhookSigner::read(value, &mut secrets)?),
        None => None,
    };
    let sample = sample_request(&request, &secrets, table, None)?;
    let policy = DeliveryPolicy {
        concurrency: limits.concurrency,
        batch: batch.unwrap_or(1) as usize,
        expire: limits.expire,
        retry: connection.retry_policy(),
        errors: errors?,
        responses: responses?,
    };
    let mut http = connection.into_http_config(sample.as_ref(), secrets, None, success)?;
    if let Some(signer) = signer {
        http.event_signer = Some(Arc::new(signer));
    }
    // After a redirect that changes the request, the event would not have arrived.
    if http.redirects == Redirects::All {
        http.redirects = Redirects::SameRequest;
    }
    let endpoint = Endpoint {
        span: table.span.clone(),
        http: http.into(),
        sample,
    };
    Ok(Arc::new(HttpSink {
        endpoint,
        request,
        policy,
        is_batched: batch.is_some(),
        uses_item,
        forward_headers,
        exclude_headers: exclude_headers?.unwrap_or_default(),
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
    /// Wildcard patterns for the headers of the polled response that are passed on.
    forward_headers: Vec<String>,
    /// Wildcard patterns for the exceptions to `forward_headers`.
    exclude_headers: Vec<String>,
}

impl Sink for HttpSink {
    fn open(self: Arc<Self>, client: Option<Arc<dyn HttpClient>>) -> Delivery {
        let client = client.expect("a sink with an endpoint gets a client");
        let policy = self.policy.clone();
        Delivery::Concurrent(policy, Arc::new(HttpWorker::new(self, client)))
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

fn read_patterns(value: &ConfigValue) -> Result<Vec<String>> {
    value.list_of(ConfigValue::text)
}

/// Reads the name of the sink that gets this one's replies or dead letters.
fn read_follower(value: &ConfigValue, sink_names: &[&str]) -> Result<ConsumerId> {
    let name = value.name_among("sink", sink_names.iter().copied())?;
    Ok(ConsumerId::Sink(name))
}
