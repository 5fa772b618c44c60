//! What authentication is. Each kind implements [`AuthScheme`], in one file under `auth/`.
//!
//! A scheme signs requests. If it needs a token for that, it gets a [`Grant`] in a [`Renewal`]. The
//! HTTP client keeps the grant, shares it among all users of the login, and decides when to renew.

mod grant;

use std::pin::Pin;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use http::StatusCode;
use url::Url;

pub use grant::{Grant, renewal_time};

use super::connection::FetchError;
use super::request::Request;
use super::response::Response;
use crate::base::secrets::Secrets;

/// One `auth` table, read and checked. It cannot be printed.
pub struct Auth {
    pub scheme: Box<dyn AuthScheme>,
    /// A digest of all of the table's values. Sources and sinks with the same digest share one
    /// login.
    pub digest: String,
}

/// When a scheme needs [`AuthScheme::renew`] to run.
#[derive(Clone, Copy, PartialEq)]
pub enum RenewalPolicy {
    /// It never does, because the config has all that a request needs.
    Never,
    /// Each request is first sent without a grant, and gets one only if the server refuses it.
    OnChallenge,
    /// It runs for each request that the server refuses, with that refusal. Later requests start
    /// with the last grant that the server has accepted.
    FromChallenge,
    /// It runs before the first request, when the grant expires, and when the server refuses that.
    Token,
}

/// One way of authenticating requests. A scheme without tokens implements only
/// [`AuthScheme::sign`].
#[async_trait]
pub trait AuthScheme: Send + Sync {
    /// Adds the credentials. It runs just before each request to the configured origin, after any
    /// wait for a limit, and so again for each retry and redirect. By default the grant does this.
    fn sign(&self, request: &mut Request, grant: &Grant) -> Result<(), FetchError> {
        if let Some(signer) = &grant.signer {
            return signer.sign(request, &Grant::default());
        }
        match &grant.header {
            Some((name, value)) => request.set_credential(name.clone(), value),
            None => Ok(()),
        }
    }

    /// Returns when [`AuthScheme::renew`] has to run.
    fn renewal_policy(&self) -> RenewalPolicy {
        RenewalPolicy::Never
    }

    /// Gets a new grant. With [`RenewalPolicy::Token`] only one renewal of a login runs at a time,
    /// and it runs to its end even if poller is asked to stop.
    async fn renew(&self, _renewal: Renewal<'_>) -> Result<Grant, FetchError> {
        Ok(Grant::default())
    }

    /// Returns whether a response says that the grant is no good. It runs on each response from
    /// the configured origin, unless the scheme never renews.
    fn is_refusal(&self, response: &Response) -> bool {
        response.status == StatusCode::UNAUTHORIZED
    }

    /// Returns whether a renewal writes to the [`TokenStore`].
    fn stores_tokens(&self) -> bool {
        false
    }

    /// Returns the jq expression that [`Renewal::extractor`] is to run, if the scheme has one.
    fn token_expression(&self) -> Option<&str> {
        None
    }

    /// Returns whether the credential goes into the URL, from where an API copies it into links.
    fn is_in_url(&self) -> bool {
        false
    }

    /// Takes the credential out of a link or a redirect, before that is followed to another origin.
    fn remove_from(&self, _url: &mut Url) {}
}

/// What a scheme has at hand for getting a new [`Grant`].
#[derive(Clone, Copy)]
pub struct Renewal<'a> {
    pub server: &'a dyn TokenServer,
    pub store: &'a dyn TokenStore,
    /// The secrets of the config, which no error may show.
    pub secrets: &'a Secrets,
    /// Runs the scheme's [`token_expression`](AuthScheme::token_expression).
    pub extractor: Option<&'a TokenExtractor>,
    /// The grant that has expired or was refused, if there was one.
    pub previous: Option<&'a Grant>,
    /// The response that asks for credentials, for a scheme that waits for one.
    #[cfg_attr(not(feature = "digest"), expect(dead_code))]
    pub challenge: Option<&'a Response>,
}

/// Runs the jq expression `token` on a response.
pub type TokenExtractor =
    Arc<dyn Fn(Response) -> Pin<Box<dyn Future<Output = Option<String>> + Send>> + Send + Sync>;

/// Sends the requests of a renewal. They count toward the connection's limits, and are neither
/// signed nor redirected.
#[async_trait]
pub trait TokenServer: Sync {
    /// Sends the request to its own URL.
    async fn send(&self, request: Request) -> Result<Response, FetchError>;

    /// Sends the request to the first address of the connection's `base_url` that can be reached.
    async fn send_with_failover(&self, request: Request) -> Result<Response, FetchError>;
}

/// Keeps the refresh tokens that a server has replaced, across restarts and for all nodes.
#[async_trait]
pub trait TokenStore: Send + Sync {
    /// Waits until no other process is renewing the tokens of this name.
    async fn lock_tokens(&self, name: &str) -> Result<Box<dyn TokenLock>>;
}

/// The right to renew one set of tokens, which lasts until it is dropped.
#[async_trait]
pub trait TokenLock: Send + Sync {
    /// Returns the stored tokens.
    async fn read(&self) -> Result<Option<Vec<u8>>>;

    /// Tells other nodes that a refresh token is about to be spent, or that this has failed.
    async fn set_renewing(&self, is_renewing: bool) -> Result<()>;

    /// Stores the new tokens durably.
    async fn write(&self, tokens: Vec<u8>) -> Result<()>;
}
