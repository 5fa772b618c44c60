//! What clients share: connections, limits, name servers and logins.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::client::Client;
use super::endpoints::{Dns, Endpoints};
use super::limiter::Limiter;
use super::sender::Sender;
use super::session::AuthSession;
use super::transport::{Connector, Transport};
use crate::model::auth::{TokenExtractor, TokenStore};
use crate::model::connection::{BaseUrls, HttpConfig, PoolConfig, SharedRateLimiter};

pub struct Clients {
    connector: Box<dyn Connector>,
    tokens: Arc<dyn TokenStore>,
    pools: HashMap<PoolConfig, Arc<dyn Transport>>,
    limiter: Limiter,
    resolvers: HashMap<Option<SocketAddr>, Dns>,
    /// By the digest of their `auth`, so that a single-use token has one spender.
    sessions: HashMap<String, Arc<AuthSession>>,
}

impl Clients {
    /// `shared_rates` is present if other nodes count toward a `rate_limit` too.
    pub fn new(
        connector: impl Connector + 'static,
        tokens: Arc<dyn TokenStore>,
        shared_rates: Option<Arc<dyn SharedRateLimiter>>,
    ) -> Self {
        Self {
            connector: Box::new(connector),
            limiter: Limiter::new(shared_rates),
            tokens,
            pools: HashMap::new(),
            resolvers: HashMap::new(),
            sessions: HashMap::new(),
        }
    }

    /// `extract` finds the token in the answer to a login.
    pub fn client(
        &mut self,
        http: &Arc<HttpConfig>,
        extract: Option<TokenExtractor>,
    ) -> Result<Client> {
        let needs_dns = http.pool.dns.is_some() || matches!(http.bases, BaseUrls::Service { .. });
        if needs_dns && !self.resolvers.contains_key(&http.pool.dns) {
            self.resolvers.insert(
                http.pool.dns,
                Dns::new(http.pool.dns).context("cannot set up DNS")?,
            );
        }
        let dns = self
            .resolvers
            .get(&http.pool.dns)
            .filter(|_| needs_dns)
            .cloned();
        if !self.pools.contains_key(&http.pool) {
            self.pools.insert(
                http.pool.clone(),
                self.connector
                    .connect(&http.pool, dns.clone().map(|dns| Arc::new(dns) as _))
                    .context("cannot set up HTTP")?,
            );
        }
        let session = http.auth.as_ref().map(|auth| {
            let session = || Arc::new(AuthSession::new(auth.clone(), self.tokens.clone(), extract));
            self.sessions
                .entry(auth.digest.clone())
                .or_insert_with(session)
                .clone()
        });
        let sender = Sender {
            transport: self.pools[&http.pool].clone(),
            limiter: self.limiter.with(&http.limits),
            http: http.clone(),
            endpoints: Endpoints::new(http.clone(), dns).into(),
        };
        Ok(Client { sender, session })
    }
}
