//! A [`Sender`] hands one request to a [`Transport`], within its connection's limits and timeout.

use std::sync::Arc;

use async_trait::async_trait;
use http::StatusCode;
use url::Url;

use super::body::BodyPolicy;
use super::decompress;
use super::endpoints::Endpoints;
use super::limiter::{Limiter, Permit};
use super::transport::{Transport, format_timeout};
use crate::base::blocking;
use crate::base::time::clock;
use crate::model::auth::TokenServer;
use crate::model::connection::{FetchError, HttpConfig};
use crate::model::request::Request;
use crate::model::response::Response;
use crate::model::traffic::Traffic;

/// Sends the requests of one source or sink as they are: it signs nothing and follows no redirect.
#[derive(Clone)]
pub struct Sender {
    pub transport: Arc<dyn Transport>,
    pub limiter: Limiter,
    pub config: Arc<HttpConfig>,
    pub endpoints: Arc<Endpoints>,
    pub body_policy: BodyPolicy,
    pub traffic: Arc<Traffic>,
}

impl Sender {
    /// Waits until the connection's limits allow a request to `url`.
    pub async fn acquire(&self, url: &Url) -> Result<Permit, FetchError> {
        self.limiter.acquire(url, &self.traffic).await
    }

    /// Sends the request to its own URL, and returns the response with its body decompressed. The
    /// caller has waited for the `permit`, so that wait counts toward no timeout.
    pub async fn send(&self, request: Request, permit: Permit) -> Result<Response, FetchError> {
        self.send_with(request, permit, &self.body_policy).await
    }

    async fn send_with(
        &self,
        request: Request,
        mut permit: Permit,
        policy: &BodyPolicy,
    ) -> Result<Response, FetchError> {
        let response = self
            .send_within_timeout(request, policy, &mut permit)
            .await?;
        if let Some(wait) = response.wait_for_quota(clock::now()) {
            self.limiter.note_spent_quota(&response.url, wait);
        } else if response.status == StatusCode::TOO_MANY_REQUESTS {
            let wait = self.config.default_pause;
            self.limiter.note_spent_quota(&response.url, wait);
        }
        let encodings = decompress::encodings(&response);
        if encodings.is_empty() {
            return Ok(response);
        }
        blocking::in_place(|| decompress::decode(response, &encodings, policy))
    }

    async fn send_within_timeout(
        &self,
        request: Request,
        policy: &BodyPolicy,
        permit: &mut Permit,
    ) -> Result<Response, FetchError> {
        let mut watched = self.traffic.begin();
        let mut on_data = || {
            permit.note_arrival();
            watched.note_data();
        };
        let exchange = self
            .transport
            .send(request, &self.config, policy, &mut on_data);
        let Some(timeout) = self.config.timeout else {
            return exchange.await;
        };
        match tokio::time::timeout(timeout, exchange).await {
            Ok(result) => result,
            Err(_) => {
                let reason = format_timeout("no whole answer", "timeout", Some(timeout));
                Err(FetchError::Transient(reason))
            }
        }
    }
}

#[async_trait]
impl TokenServer for Sender {
    async fn send(&self, request: Request) -> Result<Response, FetchError> {
        let policy = BodyPolicy::in_memory(self.config.max_body);
        let permit = self.acquire(&request.url).await?;
        self.send_with(request, permit, &policy).await
    }

    async fn send_with_failover(&self, request: Request) -> Result<Response, FetchError> {
        self.endpoints
            .send_with_failover(request, |request| TokenServer::send(self, request))
            .await
    }
}
