//! Sends a request and brings back the whole response, or nothing.

mod decompress;
mod links;
mod response;
mod retry;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use http::header::{self, HeaderValue};
use tokio::sync::Semaphore;

pub use response::{Format, Response, Statuses};
pub use retry::Retry;

use crate::request::{Origins, Request};
use crate::secrets::Secrets;
use crate::wording;

const MAX_REDIRECTS: usize = 10;
const MAX_REQUESTS_PER_ORIGIN: usize = 64;

/// How one source's requests travel.
#[derive(Debug, Clone)]
pub struct Route {
    pub origins: Origins,
    pub secrets: Secrets,
    pub accept: &'static str,
    pub success: Statuses,
    pub follow_redirects: bool,
    pub connect_timeout: Option<Duration>,
    pub read_timeout: Option<Duration>,
    pub timeout: Option<Duration>,
    pub max_body: ByteSize,
}

impl Route {
    fn check_size(&self, size: u64) -> Result<(), FetchError> {
        let too_large = || {
            FetchError::Lasting(format!("the body is larger than `max_body` ({})", self.max_body))
        };
        if size > self.max_body.as_u64() { Err(too_large()) } else { Ok(()) }
    }
}

#[derive(Debug)]
pub enum FetchError {
    /// Another try may well succeed.
    Passing(String),
    Lasting(String),
}

/// The connection pools of all sources.
pub struct Clients {
    by_timeouts: HashMap<[Option<Duration>; 2], reqwest::Client>,
    turns: Mutex<HashMap<url::Origin, Arc<Semaphore>>>,
}

impl Clients {
    pub fn new<'a>(routes: impl IntoIterator<Item = &'a Route>) -> Result<Self> {
        let mut by_timeouts = HashMap::new();
        for route in routes {
            let timeouts = [route.connect_timeout, route.read_timeout];
            if let std::collections::hash_map::Entry::Vacant(entry) = by_timeouts.entry(timeouts) {
                entry.insert(build_client(route).context("cannot set up HTTP")?);
            }
        }
        Ok(Self { by_timeouts, turns: Mutex::default() })
    }

    pub async fn fetch(&self, route: &Route, request: Request) -> Result<Response, FetchError> {
        let turns = self.turns_at(request.url.origin());
        let _turn = turns.acquire().await;
        let exchange = self.follow(route, request);
        match route.timeout {
            Some(limit) => tokio::time::timeout(limit, exchange)
                .await
                .unwrap_or_else(|_| Err(timed_out("no whole answer", "timeout", route.timeout))),
            None => exchange.await,
        }
    }

    fn turns_at(&self, origin: url::Origin) -> Arc<Semaphore> {
        let mut turns = self.turns.lock().expect("no holder panics");
        turns
            .entry(origin)
            .or_insert_with(|| Arc::new(Semaphore::new(MAX_REQUESTS_PER_ORIGIN)))
            .clone()
    }

    async fn follow(&self, route: &Route, mut request: Request) -> Result<Response, FetchError> {
        let started = Instant::now();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(route, &request).await?;
            let status = response.status();
            let is_redirect = matches!(status.as_u16(), 301..=303 | 307 | 308);
            match response.headers().get(header::LOCATION) {
                Some(location)
                    if is_redirect && route.follow_redirects && !route.success.contains(status) =>
                {
                    request = request
                        .redirected(status, &String::from_utf8_lossy(location.as_bytes()))
                        .map_err(|error| FetchError::Lasting(format!("{error:#}")))?;
                }
                _ => return read(response, route, request, started.elapsed()).await,
            }
        }
        Err(FetchError::Lasting(format!("more than {MAX_REDIRECTS} redirects")))
    }

    async fn send(
        &self,
        route: &Route,
        request: &Request,
    ) -> Result<reqwest::Response, FetchError> {
        let is_home = route.origins.is_home(&request.url);
        if !is_home && request.body_holds_any(&route.secrets) {
            let origin = request.url.origin().ascii_serialization();
            return Err(FetchError::Lasting(format!(
                "the body holds a secret, so it is not sent on to {origin}"
            )));
        }
        let mut headers = if is_home { request.headers.clone() } else { Default::default() };
        headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static(route.accept));
        headers
            .entry(header::ACCEPT_ENCODING)
            .or_insert(HeaderValue::from_static(decompress::ACCEPTED));
        let client = &self.by_timeouts[&[route.connect_timeout, route.read_timeout]];
        let mut builder = client.request(request.method.clone(), request.url.clone());
        if let Some(body) = &request.body {
            headers.insert(header::CONTENT_TYPE, body.content_type.clone());
            builder = builder.body(body.bytes.clone());
        } else if matches!(request.method.as_str(), "POST" | "PUT" | "PATCH") {
            // Some servers answer 411 without it.
            headers.insert(header::CONTENT_LENGTH, HeaderValue::from(0));
        }
        builder
            .headers(headers)
            .send()
            .await
            .map_err(|error| describe(&error, route, "the connection failed"))
    }
}

fn build_client(route: &Route) -> reqwest::Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("poller/", env!("CARGO_PKG_VERSION")))
        // reqwest knows a few credential headers by name; ours can have any name.
        .redirect(reqwest::redirect::Policy::none());
    if let Some(limit) = route.connect_timeout {
        builder = builder.connect_timeout(limit);
    }
    if let Some(limit) = route.read_timeout {
        builder = builder.read_timeout(limit);
    }
    builder.build()
}

async fn read(
    mut response: reqwest::Response,
    route: &Route,
    request: Request,
    latency: Duration,
) -> Result<Response, FetchError> {
    let declared = response.content_length().unwrap_or_default();
    route.check_size(declared)?;
    let mut body = Vec::with_capacity(declared.min(1 << 20) as usize);
    while let Some(chunk) =
        response.chunk().await.map_err(|error| describe(&error, route, "the body was cut off"))?
    {
        route.check_size((body.len() + chunk.len()) as u64)?;
        body.extend_from_slice(&chunk);
    }
    let response = Response {
        url: request.url,
        status: response.status(),
        headers: std::mem::take(response.headers_mut()),
        body: body.into(),
        latency,
    };
    match decompress::layers(&response) {
        layers if layers.is_empty() => Ok(response),
        layers => tokio::task::block_in_place(|| decompress::unpack(response, &layers, route)),
    }
}

fn describe(error: &reqwest::Error, route: &Route, what: &str) -> FetchError {
    // The outer layers only repeat the URL, which may hold a secret.
    let root =
        std::iter::successors(std::error::Error::source(error), |cause| cause.source()).last();
    let root = root.map(|root| format!(": {root}")).unwrap_or_default();
    match (error.is_timeout(), error.is_connect()) {
        (true, true) => timed_out("no connection", "connect_timeout", route.connect_timeout),
        (true, false) => timed_out("no data", "read_timeout", route.read_timeout),
        (false, true) => FetchError::Passing(format!("cannot connect{root}")),
        (false, false) if error.is_builder() => {
            FetchError::Lasting(format!("the request cannot be sent{root}"))
        }
        (false, false) => FetchError::Passing(format!("{what}{root}")),
    }
}

fn timed_out(what: &str, key: &str, limit: Option<Duration>) -> FetchError {
    FetchError::Passing(match limit {
        Some(limit) => format!("timed out: {what} within `{key}` ({})", wording::duration(limit)),
        None => format!("timed out: {what}"),
    })
}
