//! The simulated network: a [`Transport`] that leads to the world's API and to its receiver.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use reqwest::dns::Resolve;

use super::world::Handle;
use crate::http::body::BodyPolicy;
use crate::http::transport::{Connector, Transport};
use crate::model::connection::{FetchError, HttpConfig, PoolConfig};
use crate::model::request::Request;
use crate::model::response::Response;

pub const RECEIVER_HOST: &str = "receiver.example";

impl Connector for Handle {
    fn connect(&self, _: &PoolConfig, _: Option<Arc<dyn Resolve>>) -> Result<Arc<dyn Transport>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
impl Transport for Handle {
    async fn send(
        &self,
        request: Request,
        _: &HttpConfig,
        _: &BodyPolicy,
        on_data: &mut (dyn FnMut() + Send),
    ) -> Result<Response, FetchError> {
        let answer = match request.url.host_str() {
            Some(RECEIVER_HOST) => self.receive(request).await,
            _ => self.serve_api(request).await,
        };
        on_data();
        answer
    }
}
