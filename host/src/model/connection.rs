//! How requests travel. Each source and HTTP sink has an [`HttpConfig`], and sends through an
//! [`HttpClient`] that follows it. A request that gets no response ends in a [`FetchError`].

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytesize::ByteSize;
use url::Url;

use super::auth::Auth;
use super::request::{Origins, Request};
use super::response::{Response, Statuses};
use crate::base::secrets::Secrets;
use crate::base::time::Timestamp;
use crate::base::tls::Tls;

/// How one source's or sink's requests travel.
#[derive(Clone)]
pub struct HttpConfig {
    /// Changes with the config of its source or sink, and with the files that this names.
    pub digest: u64,
    pub bases: BaseUrls,
    pub origins: Origins,
    pub secrets: Secrets,
    pub auth: Option<Arc<Auth>>,
    pub accept: &'static str,
    pub success: Statuses,
    pub redirects: Redirects,
    pub pool: PoolConfig,
    pub limits: Vec<Limit>,
    pub timeout: Option<Duration>,
    pub max_body: ByteSize,
}

impl HttpConfig {
    pub fn check_size(&self, size: u64) -> Result<(), FetchError> {
        let too_large = || {
            FetchError::Permanent(format!(
                "the body is larger than `max_body` ({})",
                self.max_body
            ))
        };
        if size > self.max_body.as_u64() {
            Err(too_large())
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Redirects {
    None,
    /// A 307 or 308 within the origin. After any other, an event would not have arrived.
    SameRequest,
    All,
}

#[derive(Debug, Clone)]
pub enum FetchError {
    /// The request was not sent, so another address can take it at once.
    Unreachable(String),
    /// Another try may well succeed.
    Transient(String),
    /// The same, after the pause that a server has asked for.
    Paused(String, Duration),
    Permanent(String),
    /// The login was refused, which says nothing about the request.
    Denied(String),
}

impl FetchError {
    pub fn text(&self) -> &str {
        let (Self::Unreachable(text)
        | Self::Transient(text)
        | Self::Paused(text, _)
        | Self::Permanent(text)
        | Self::Denied(text)) = self;
        text
    }

    pub fn is_retryable(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(_) | Self::Transient(_) | Self::Paused(..)
        )
    }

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

/// Requests are made for the first URL, or the service's, and moved to an address as they are sent.
#[derive(Clone)]
pub enum BaseUrls {
    List(Vec<Url>),
    Service { url: Url },
}

impl BaseUrls {
    pub fn written(&self) -> &[Url] {
        match self {
            Self::List(urls) => urls,
            Self::Service { url } => std::slice::from_ref(url),
        }
    }
}

/// Routes with equal settings use the same connections.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PoolConfig {
    pub connect_timeout: Option<Duration>,
    pub read_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    pub idle_per_host: usize,
    pub tls: Arc<Tls>,
    pub dns: Option<SocketAddr>,
}

/// Equal limits are one limit, shared by all who have it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Limit {
    /// The table of the config that sets it.
    pub owner: String,
    pub kind: LimitKind,
    pub count: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum LimitKind {
    /// The API's own limit, as the headers from one origin tell it. It has no count of ours.
    Quota,
    // Entered in this order. A slow host must not sit on the places of the whole pool, and the
    // rate comes last so that nothing waits between it and the wire.
    PerHost,
    Total,
    Rate(Duration),
}

/// Sends the requests of one sink, with its connection's limits, login and redirects.
#[async_trait]
pub trait HttpClient: Send + Sync {
    /// Tries a request once, and returns the whole response. An error's text holds no secret.
    async fn fetch(&self, request: Request) -> Result<Response, FetchError>;

    /// Gets a fresh token for a request that keeps being rejected, if that could help. Returns
    /// whether it did.
    async fn doubt_token(&self, rejected_at: Timestamp) -> bool;

    /// Notes that an answer was good, which shows that the token is.
    fn note_accepted(&self);
}

/// Keeps a `rate_limit` for all nodes of a cluster together. A limit of N has N turns.
#[async_trait]
pub trait SharedRateLimiter: Send + Sync {
    /// Runs before each request. It waits for one of `count` turns and returns its number. The turn
    /// is free again after `longest`, unless [`SharedRateLimiter::end_turn`] comes first.
    async fn take_turn(&self, name: &str, count: usize, longest: Duration) -> Result<i64>;

    /// Runs when the request has reached the server. The turn is then free again after `window`.
    async fn end_turn(&self, name: &str, turn: i64, window: Duration) -> Result<()>;
}
