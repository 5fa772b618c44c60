//! Sends a request and brings back the whole response, or nothing. Sources and sinks share this.

pub mod auth;
mod client;
mod cookies;
mod decompress;
mod endpoints;
mod limits;
mod links;
mod pools;
mod quota;
mod response;
mod retry;
mod tls;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;

pub use client::Client;
pub use endpoints::Bases;
pub use limits::{Limit, LimitKind};
pub use pools::{Clients, Pool};
pub use response::{Format, Response, Statuses};
pub use retry::Retry;
pub use tls::Tls;

use crate::request::Origins;
use crate::secrets::Secrets;

/// How one source's or sink's requests travel.
#[derive(Clone)]
pub struct Route {
    /// Changes with the config of its source or sink, and with the files that this names.
    pub digest: u64,
    pub bases: Bases,
    pub origins: Origins,
    pub secrets: Secrets,
    pub auth: Option<Arc<auth::Auth>>,
    pub accept: &'static str,
    pub success: Statuses,
    pub redirects: Redirects,
    pub pool: Pool,
    pub limits: Vec<Limit>,
    pub timeout: Option<Duration>,
    pub max_body: ByteSize,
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
    Passing(String),
    /// The same, after the pause that a server has asked for.
    Paused(String, Duration),
    Lasting(String),
    /// The login was refused, which says nothing about the request.
    Denied(String),
}

impl FetchError {
    pub fn text(&self) -> &str {
        let (Self::Unreachable(text)
        | Self::Passing(text)
        | Self::Paused(text, _)
        | Self::Lasting(text)
        | Self::Denied(text)) = self;
        text
    }

    pub fn is_worth_retrying(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Passing(_) | Self::Paused(..))
    }

    fn map(self, change: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Unreachable(text) => Self::Unreachable(change(text)),
            Self::Passing(text) => Self::Passing(change(text)),
            Self::Paused(text, pause) => Self::Paused(change(text), pause),
            Self::Lasting(text) => Self::Lasting(change(text)),
            Self::Denied(text) => Self::Denied(change(text)),
        }
    }
}

impl Route {
    fn check_size(&self, size: u64) -> Result<(), FetchError> {
        let too_large = || {
            FetchError::Lasting(format!("the body is larger than `max_body` ({})", self.max_body))
        };
        if size > self.max_body.as_u64() { Err(too_large()) } else { Ok(()) }
    }
}
