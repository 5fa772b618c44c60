//! A [`Sender`] sends one request as it is, within its connection's limits and timeout.

use std::sync::Arc;

use async_trait::async_trait;

use super::decompress;
use super::endpoints::Endpoints;
use super::limiter::Limiter;
use super::transport::{Transport, timed_out};
use crate::base::blocking;
use crate::base::time::clock;
use crate::model::auth::TokenServer;
use crate::model::connection::{FetchError, HttpConfig};
use crate::model::request::Request;
use crate::model::response::Response;

#[derive(Clone)]
pub struct Sender {
    pub transport: Arc<dyn Transport>,
    pub limiter: Limiter,
    pub http: Arc<HttpConfig>,
    pub endpoints: Arc<Endpoints>,
}

impl Sender {
    /// Waiting for a turn counts toward no time-out.
    pub async fn send(&self, request: Request) -> Result<Response, FetchError> {
        let mut turn = self.limiter.enter(&request.url).await?;
        let mut on_head = || turn.note_arrival();
        let exchange = self.transport.send(request, &self.http, &mut on_head);
        let response = match self.http.timeout {
            Some(limit) => tokio::time::timeout(limit, exchange).await.map_err(|_| {
                FetchError::Transient(timed_out("no whole answer", "timeout", Some(limit)))
            })?,
            None => exchange.await,
        }?;
        if let Some(wait) = response.wait_for_quota(clock::now()) {
            self.limiter.note_spent_quota(&response.url, wait);
        }
        match decompress::layers(&response) {
            layers if layers.is_empty() => Ok(response),
            layers => blocking::in_place(|| decompress::unpack(response, &layers, &self.http)),
        }
    }
}

#[async_trait]
impl TokenServer for Sender {
    async fn send(&self, request: Request) -> Result<Response, FetchError> {
        Sender::send(self, request).await
    }

    async fn send_with_failover(&self, request: Request) -> Result<Response, FetchError> {
        self.endpoints
            .first_to_answer(request, |request| Sender::send(self, request))
            .await
    }
}
