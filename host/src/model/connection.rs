//! How requests travel. Each source and HTTP sink has an [`HttpConfig`], and sends through an
//! [`HttpClient`] that follows it. A request that gets no response ends in a [`FetchError`].

use std::net::SocketAddr;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytesize::ByteSize;
use url::Url;

use super::auth::{Auth, AuthScheme};
use super::request::{Origins, Request};
use super::response::{Response, Statuses};
use crate::base::secrets::Secrets;
use crate::base::time::Timestamp;
use crate::base::tls::Tls;

/// How one source's or sink's requests travel.
#[derive(Clone)]
pub struct HttpConfig {
    /// A hash that changes with the config of the source or sink, and with the files that this
    /// names.
    pub digest: u64,
    pub bases: BaseUrls,
    /// The origins that get the credentials, and the others that a request may go to.
    pub origins: Arc<Origins>,
    /// The values of the config that must not be shown.
    pub secrets: Secrets,
    pub auth: Option<Arc<Auth>>,
    /// What signs a sink's events. A signature lets nobody in, so every allowed origin gets one.
    pub event_signer: Option<Arc<dyn AuthScheme>>,
    /// The default value of the `Accept` header.
    pub accept: &'static str,
    /// The statuses that count as a success. A redirect among them is not followed.
    pub success: Statuses,
    pub redirects: Redirects,
    pub pool: Arc<PoolConfig>,
    /// The limits are in the order in which a request passes them.
    pub limits: Arc<[Limit]>,
    /// Copies of a source that name no connection have one quota only if this hash of their
    /// credentials is the same.
    pub quota_account: u64,
    /// How long a 429 that names no time holds back the connection's requests.
    pub default_pause: Duration,
    /// The limit on each exchange, from sending the request to the end of the body.
    pub timeout: Option<Duration>,
    /// The limit on a body that is read whole, both before and after decompression.
    pub max_body: ByteSize,
    /// The same limit for a body that is read in slices.
    pub max_sliced_body: ByteSize,
}

/// Which redirects a client follows.
#[derive(Clone, Copy, PartialEq)]
pub enum Redirects {
    None,
    /// Only a 307 or 308 within the origin is followed. After any other redirect, a sink's event
    /// would not have arrived.
    SameRequest,
    All,
}

/// Why a request has got no usable response. Each variant holds the message.
#[derive(Debug, Clone)]
pub enum FetchError {
    /// The request was not sent, so another address can take it at once.
    Unreachable(String),
    /// Another try may well succeed.
    Transient(String),
    /// Another try may well succeed, after the pause that a server has asked for.
    Paused(String, Duration),
    /// Another try would fail in the same way.
    Permanent(String),
    /// The login was refused, which says nothing about the request.
    Denied(String),
}

impl FetchError {
    /// Returns the message.
    pub fn text(&self) -> &str {
        let (Self::Unreachable(text)
        | Self::Transient(text)
        | Self::Paused(text, _)
        | Self::Permanent(text)
        | Self::Denied(text)) = self;
        text
    }

    /// Returns whether the error is transient, so that another try may succeed.
    pub fn is_retryable(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(_) | Self::Transient(_) | Self::Paused(..)
        )
    }

    /// Returns the same kind of error, with `change` applied to its message.
    pub fn map(self, change: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Unreachable(text) => Self::Unreachable(change(text)),
            Self::Transient(text) => Self::Transient(change(text)),
            Self::Paused(text, pause) => Self::Paused(change(text), pause),
            Self::Permanent(text) => Self::Permanent(change(text)),
            Self::Denied(text) => Self::Denied(change(text)),
        }
    }
}

/// The value of `base_url`. Requests are rendered for the first URL, or for that of the service,
/// and are moved to an address as they are sent.
#[derive(Clone)]
pub enum BaseUrls {
    /// The addresses to fail over among, best first.
    List(Vec<Url>),
    /// The host of `url` names a DNS SRV record, which lists the addresses.
    Service { url: Box<Url> },
}

impl BaseUrls {
    /// Returns the URLs that the config names, without looking anything up.
    pub fn written(&self) -> &[Url] {
        match self {
            Self::List(urls) => urls,
            Self::Service { url } => slice::from_ref(url),
        }
    }
}

/// The settings of a pool of connections. HTTP configs with equal ones share a pool.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PoolConfig {
    pub connect_timeout: Option<Duration>,
    /// How long a connection may be silent while a response is awaited or read.
    pub read_timeout: Option<Duration>,
    /// How long an unused connection is kept.
    pub idle_timeout: Option<Duration>,
    /// How many unused connections are kept for each host.
    pub idle_per_host: usize,
    pub tls: Arc<Tls>,
    /// The name server to ask, in place of the system's.
    pub dns: Option<SocketAddr>,
}

/// One limit on requests. Equal limits are one limit, shared by all connections that have it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Limit {
    /// The table of the config that sets the limit.
    pub owner: String,
    pub kind: LimitKind,
    /// How many requests the limit allows, at once or in one window.
    pub count: usize,
}

/// What a [`Limit`] counts. A request passes its limits in the order of these variants: a slow host
/// must not hold the permits of the whole pool, and the rate comes last so that nothing waits
/// between it and the network.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum LimitKind {
    /// The API's own limit, as the headers from one origin tell it. Its `count` is not used.
    Quota,
    /// The requests in flight to each origin.
    PerHost,
    /// The requests in flight to all origins together.
    Total,
    /// The requests that start within a window of this length.
    Rate(Duration),
}

/// Sends the requests of one source or sink, with its connection's limits, login and redirects.
#[async_trait]
pub trait HttpClient: Send + Sync {
    /// Tries a request once, and returns the whole response. An error's text holds no secret.
    async fn fetch(&self, request: Request) -> Result<Response, FetchError>;

    /// Runs when a request keeps being rejected, and gets a fresh token if that could help. Returns
    /// whether it did.
    async fn force_token_renewal(&self, rejected_at: Timestamp) -> bool;

    /// Runs when a request was accepted, which shows that the token is good.
    fn note_accepted(&self);
}

/// Keeps a `rate_limit` for all nodes of a cluster together. A limit of N has N turns.
#[async_trait]
pub trait SharedRateLimiter: Send + Sync {
    /// Runs before each request. It waits for one of `count` turns and returns its number. The turn
    /// is free again after `max_duration`, unless [`SharedRateLimiter::end_turn`] comes first.
    async fn take_turn(&self, name: &str, count: usize, max_duration: Duration) -> Result<i64>;

    /// Runs when the request has reached the server. The turn is then free again after `window`.
    async fn end_turn(&self, name: &str, turn: i64, window: Duration) -> Result<()>;
}
