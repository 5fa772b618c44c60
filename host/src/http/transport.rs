//! The wire. A [`Transport`] exchanges one request for its whole response, and a [`Connector`]
//! makes one for each pool of connections. The simulation replaces both, and nothing above them.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use http::header::{self, HeaderValue};
use reqwest::dns::Resolve;

use super::decompress;
use crate::base::text;
use crate::model::connection::{FetchError, HttpConfig, PoolConfig};
use crate::model::request::Request;
use crate::model::response::Response;

/// Carries requests to servers. It follows no redirect, repeats nothing and decodes nothing.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Runs for each request, and returns its whole response or an error. It calls `on_head` as soon
    /// as the response's head has come, since the server has then counted the request.
    async fn send(
        &self,
        request: Request,
        http: &HttpConfig,
        on_head: &mut (dyn FnMut() + Send),
    ) -> Result<Response, FetchError>;
}

/// Makes transports.
pub trait Connector: Send + Sync {
    /// Runs once for each distinct pool, when a config is loaded.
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
            // reqwest knows a few credential headers by name; ours can have any name.
            .redirect(reqwest::redirect::Policy::none())
            .pool_idle_timeout(pool.idle_timeout)
            .pool_max_idle_per_host(pool.idle_per_host)
            .tls_backend_preconfigured(pool.tls.for_http()?);
        if let Some(limit) = pool.connect_timeout {
            builder = builder.connect_timeout(limit);
        }
        if let Some(limit) = pool.read_timeout {
            builder = builder.read_timeout(limit);
        }
        if let Some(resolver) = resolver
            && pool.dns.is_some()
        {
            builder = builder.dns_resolver(resolver);
        }
        Ok(Arc::new(NetworkTransport(builder.build()?)))
    }
}

struct NetworkTransport(reqwest::Client);

#[async_trait]
impl Transport for NetworkTransport {
    async fn send(
        &self,
        request: Request,
        http: &HttpConfig,
        on_head: &mut (dyn FnMut() + Send),
    ) -> Result<Response, FetchError> {
        let url = request.url.clone();
        let started = Instant::now();
        let head = self.build(http, request).send().await;
        on_head();
        let head = head.map_err(|error| self.describe(http, &error, "the connection failed"))?;
        self.read(http, head, url, started.elapsed()).await
    }
}

impl NetworkTransport {
    fn build(
        &self,
        http: &HttpConfig,
        Request {
            method,
            url,
            mut headers,
            body,
        }: Request,
    ) -> reqwest::RequestBuilder {
        headers
            .entry(header::ACCEPT)
            .or_insert(HeaderValue::from_static(http.accept));
        headers
            .entry(header::ACCEPT_ENCODING)
            .or_insert(HeaderValue::from_static(decompress::ACCEPTED));
        let expects_body = matches!(method.as_str(), "POST" | "PUT" | "PATCH");
        let mut builder = self.0.request(method, url);
        if let Some(body) = body {
            headers.insert(header::CONTENT_TYPE, body.content_type);
            builder = builder.body(body.bytes);
        } else if expects_body {
            // Some servers answer 411 without it.
            headers.insert(header::CONTENT_LENGTH, HeaderValue::from(0));
        }
        builder.headers(headers)
    }

    async fn read(
        &self,
        http: &HttpConfig,
        mut head: reqwest::Response,
        url: url::Url,
        latency: Duration,
    ) -> Result<Response, FetchError> {
        let declared = head.content_length().unwrap_or_default();
        http.check_size(declared)?;
        let mut body = Vec::with_capacity(declared.min(1 << 20) as usize);
        while let Some(chunk) = head
            .chunk()
            .await
            .map_err(|error| self.describe(http, &error, "the body was cut off"))?
        {
            http.check_size((body.len() + chunk.len()) as u64)?;
            body.extend_from_slice(&chunk);
        }
        Ok(Response {
            latency,
            ..Response::new(
                url,
                head.status(),
                std::mem::take(head.headers_mut()),
                body.into(),
            )
        })
    }

    fn describe(&self, http: &HttpConfig, error: &reqwest::Error, what: &str) -> FetchError {
        // The outer layers only repeat the URL, which may hold a secret.
        let root = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        let root = root.map(|root| format!(": {root}")).unwrap_or_default();
        let pool = &http.pool;
        match (error.is_timeout(), error.is_connect()) {
            (true, true) => FetchError::Unreachable(timed_out("no connection", "connect_timeout", pool.connect_timeout)),
            (true, false) => FetchError::Transient(timed_out("no data", "read_timeout", pool.read_timeout)),
            _ if root.contains("UnknownIssuer") || root.contains("CaUsedAsEndEntity") => FetchError::Unreachable(
                "the server's certificate is not from a trusted authority; for a private or self-signed one, set `tls.ca`".into(),
            ),
            _ if root.contains("CertificateRequired") => {
                FetchError::Unreachable("the server asks for a client certificate; set `tls.cert` and `tls.key`".into())
            }
            (false, true) => FetchError::Unreachable(format!("cannot connect{root}")),
            (false, false) if error.is_builder() => FetchError::Permanent(format!("the request cannot be sent{root}")),
            (false, false) => FetchError::Transient(format!("{what}{root}")),
        }
    }
}

pub(super) fn timed_out(what: &str, key: &str, limit: Option<Duration>) -> String {
    match limit {
        Some(limit) => format!(
            "timed out: {what} within `{key}` ({})",
            text::duration(limit)
        ),
        None => format!("timed out: {what}"),
    }
}
