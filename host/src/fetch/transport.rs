//! One request on the wire, as it is, and its whole response.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{self, HeaderValue};

use super::endpoints::Endpoints;
use super::limits::Gates;
use super::{FetchError, Response, Route, decompress};
use crate::request::Request;
use crate::wording;

#[derive(Clone)]
pub struct Transport {
    pub http: reqwest::Client,
    pub gates: Gates,
    pub route: Arc<Route>,
    pub endpoints: Arc<Endpoints>,
}

impl Transport {
    /// Waiting for a turn counts toward no time-out.
    pub async fn send(&self, request: Request) -> Result<Response, FetchError> {
        let mut turn = self.gates.enter(&request.url).await?;
        let exchange = async {
            let (url, started) = (request.url.clone(), Instant::now());
            let head = self.build(request).send().await;
            turn.note_arrival();
            self.read(
                head.map_err(|error| self.describe(&error, "the connection failed"))?,
                url,
                started.elapsed(),
            )
            .await
        };
        let response = match self.route.timeout {
            Some(limit) => tokio::time::timeout(limit, exchange).await.map_err(|_| {
                FetchError::Passing(timed_out("no whole answer", "timeout", Some(limit)))
            })?,
            None => exchange.await,
        }?;
        if let Some(wait) = response.wait_for_quota(crate::clock::now()) {
            self.gates.note_spent_quota(&response.url, wait);
        }
        match decompress::layers(&response) {
            layers if layers.is_empty() => Ok(response),
            layers => {
                tokio::task::block_in_place(|| decompress::unpack(response, &layers, &self.route))
            }
        }
    }

    fn build(
        &self,
        Request { method, url, mut headers, body }: Request,
    ) -> reqwest::RequestBuilder {
        headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static(self.route.accept));
        headers
            .entry(header::ACCEPT_ENCODING)
            .or_insert(HeaderValue::from_static(decompress::ACCEPTED));
        let expects_body = matches!(method.as_str(), "POST" | "PUT" | "PATCH");
        let mut builder = self.http.request(method, url);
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
        mut head: reqwest::Response,
        url: url::Url,
        latency: Duration,
    ) -> Result<Response, FetchError> {
        let declared = head.content_length().unwrap_or_default();
        self.route.check_size(declared)?;
        let mut body = Vec::with_capacity(declared.min(1 << 20) as usize);
        while let Some(chunk) =
            head.chunk().await.map_err(|error| self.describe(&error, "the body was cut off"))?
        {
            self.route.check_size((body.len() + chunk.len()) as u64)?;
            body.extend_from_slice(&chunk);
        }
        Ok(Response {
            latency,
            ..Response::new(url, head.status(), std::mem::take(head.headers_mut()), body.into())
        })
    }

    fn describe(&self, error: &reqwest::Error, what: &str) -> FetchError {
        // The outer layers only repeat the URL, which may hold a secret.
        let root = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        let root = root.map(|root| format!(": {root}")).unwrap_or_default();
        let pool = &self.route.pool;
        match (error.is_timeout(), error.is_connect()) {
            (true, true) => FetchError::Unreachable(timed_out("no connection", "connect_timeout", pool.connect_timeout)),
            (true, false) => FetchError::Passing(timed_out("no data", "read_timeout", pool.read_timeout)),
            _ if root.contains("UnknownIssuer") || root.contains("CaUsedAsEndEntity") => FetchError::Unreachable(
                "the server's certificate is not from a trusted authority; for a private or self-signed one, set `tls.ca`".into(),
            ),
            _ if root.contains("CertificateRequired") => {
                FetchError::Unreachable("the server asks for a client certificate; set `tls.cert` and `tls.key`".into())
            }
            (false, true) => FetchError::Unreachable(format!("cannot connect{root}")),
            (false, false) if error.is_builder() => FetchError::Lasting(format!("the request cannot be sent{root}")),
            (false, false) => FetchError::Passing(format!("{what}{root}")),
        }
    }
}

fn timed_out(what: &str, key: &str, limit: Option<Duration>) -> String {
    match limit {
        Some(limit) => format!("timed out: {what} within `{key}` ({})", wording::duration(limit)),
        None => format!("timed out: {what}"),
    }
}
