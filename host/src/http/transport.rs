//! The network I/O. A [`Transport`] exchanges one request for its whole response, and a
//! [`Connector`] makes a transport for each pool of connections. The simulation replaces both, and
//! nothing above them.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{iter, mem};

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use http::header::{self, HeaderValue};
use reqwest::dns::Resolve;
use reqwest::redirect;

use super::body::{BodyBuffer, BodyPolicy};
use super::decompress;
use crate::base::text;
use crate::base::tls::certificate_advice;
use crate::model::connection::{FetchError, HttpConfig, PoolConfig};
use crate::model::request::Request;
use crate::model::response::Response;

/// Fewer bytes than this are no progress, since a server that hangs may still send a space now and then.
const MIN_PROGRESS_BYTES: usize = 512;

/// Carries requests to servers. It follows no redirect, repeats nothing and decodes nothing.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Runs for each request, and returns its whole response or an error. It calls `on_data` when
    /// the response's head has come, and again whenever the body has got noticeably further.
    async fn send(
        &self,
        request: Request,
        config: &HttpConfig,
        body_policy: &BodyPolicy,
        on_data: &mut (dyn FnMut() + Send),
    ) -> Result<Response, FetchError>;
}

/// Makes the [`Transport`] for each pool of connections.
pub trait Connector: Send + Sync {
    /// Runs once for each distinct pool, when a config is loaded. `resolver` looks up host
    /// names if the pool has a name server of its own.
    fn connect(
        &self,
        pool: &PoolConfig,
        resolver: Option<Arc<dyn Resolve>>,
    ) -> Result<Arc<dyn Transport>>;
}

/// Makes transports that use the network.
pub struct NetworkConnector;

impl Connector for NetworkConnector {
    fn connect(
        &self,
        pool: &PoolConfig,
        resolver: Option<Arc<dyn Resolve>>,
    ) -> Result<Arc<dyn Transport>> {
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("poller/", env!("CARGO_PKG_VERSION")))
            // On a redirect, reqwest strips only a few known headers. Ours can have any name.
            .redirect(redirect::Policy::none())
            .pool_idle_timeout(pool.idle_timeout)
            .pool_max_idle_per_host(pool.idle_per_host)
            .tls_backend_preconfigured(pool.tls.config_with_alpn()?);
        if let Some(timeout) = pool.connect_timeout {
            builder = builder.connect_timeout(timeout);
        }
        if let Some(timeout) = pool.read_timeout {
            builder = builder.read_timeout(timeout);
        }
        if let Some(resolver) = resolver
            && pool.dns.is_some()
        {
            builder = builder.dns_resolver(resolver);
        }
        Ok(Arc::new(NetworkTransport(builder.build()?)))
    }
}

/// One pool of connections.
struct NetworkTransport(reqwest::Client);

#[async_trait]
impl Transport for NetworkTransport {
    async fn send(
        &self,
        request: Request,
        config: &HttpConfig,
        body_policy: &BodyPolicy,
        on_data: &mut (dyn FnMut() + Send),
    ) -> Result<Response, FetchError> {
        let url = request.url.clone();
        let started = Instant::now();
        let sent = self.build_request(request, config).send().await;
        let mut head =
            sent.map_err(|error| classify_error(&error, &config.pool, "the connection failed"))?;
        on_data();
        let latency = started.elapsed();
        let body = read_body(&mut head, config, body_policy, on_data).await?;
        let headers = mem::take(head.headers_mut());
        let mut response = Response::new(url, head.status(), headers, Bytes::new());
        response.latency = latency;
        body.finish(&mut response)?;
        Ok(response)
    }
}

impl NetworkTransport {
    /// Converts the request for reqwest, and adds the default headers that it lacks.
    fn build_request(&self, request: Request, config: &HttpConfig) -> reqwest::RequestBuilder {
        let mut headers = request.headers;
        headers
            .entry(header::ACCEPT)
            .or_insert(HeaderValue::from_static(config.accept));
        headers
            .entry(header::ACCEPT_ENCODING)
            .or_insert(HeaderValue::from_static(decompress::ACCEPT_ENCODING));
        let expects_body = matches!(request.method.as_str(), "POST" | "PUT" | "PATCH");
        let mut builder = self.0.request(request.method, request.url);
        if let Some(body) = request.body {
            headers.insert(header::CONTENT_TYPE, body.content_type);
            builder = builder.body(body.bytes);
        } else if expects_body {
            // Some servers answer 411 without this header.
            headers.insert(header::CONTENT_LENGTH, HeaderValue::from(0));
        }
        builder.headers(headers)
    }
}

/// Reads the whole body, and fails as soon as that is known to exceed `max_body`.
async fn read_body<'a>(
    response: &mut reqwest::Response,
    config: &HttpConfig,
    policy: &'a BodyPolicy,
    on_data: &mut (dyn FnMut() + Send),
) -> Result<BodyBuffer<'a>, FetchError> {
    let mut body = BodyBuffer::new(policy, response.content_length().unwrap_or_default())?;
    let cut_off = |error| classify_error(&error, &config.pool, "the body was cut off");
    let mut unreported_bytes = 0;
    while let Some(chunk) = response.chunk().await.map_err(cut_off)? {
        body.push(&chunk)?;
        unreported_bytes += chunk.len();
        if unreported_bytes >= MIN_PROGRESS_BYTES {
            unreported_bytes = 0;
            on_data();
        }
    }
    on_data();
    Ok(body)
}

/// Turns reqwest's error into ours. `fallback` starts the message if nothing more exact is known.
fn classify_error(error: &reqwest::Error, pool: &PoolConfig, fallback: &str) -> FetchError {
    if error.is_timeout() && error.is_connect() {
        let reason = format_timeout("no connection", "connect_timeout", pool.connect_timeout);
        return FetchError::Unreachable(reason);
    }
    if error.is_timeout() {
        let reason = format_timeout("no data", "read_timeout", pool.read_timeout);
        return FetchError::Transient(reason);
    }
    let cause = format_root_cause(error);
    if let Some(advice) = certificate_advice(&cause) {
        FetchError::Unreachable(advice.into())
    } else if error.is_connect() {
        FetchError::Unreachable(format!("cannot connect{cause}"))
    } else if error.is_builder() {
        FetchError::Permanent(format!("the request cannot be sent{cause}"))
    } else {
        FetchError::Transient(format!("{fallback}{cause}"))
    }
}

/// Returns the innermost cause after a colon, or an empty string if there is none. The outer errors
/// only repeat the URL, which may hold a secret.
fn format_root_cause(error: &reqwest::Error) -> String {
    let causes = iter::successors(error.source(), |cause| (*cause).source());
    match causes.last() {
        Some(root) => format!(": {root}"),
        None => String::new(),
    }
}

/// Returns the message for a timeout. It says `what` has not come, and names the config `key`.
pub(super) fn format_timeout(what: &str, key: &str, timeout: Option<Duration>) -> String {
    match timeout {
        Some(timeout) => format!(
            "timed out: {what} within `{key}` ({})",
            text::duration(timeout)
        ),
        None => format!("timed out: {what}"),
    }
}
