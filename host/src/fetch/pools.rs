//! What clients share: connections, limits, name servers and logins.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::auth::{Extract, Session};
use super::endpoints::{Bases, Dns, Endpoints};
use super::limits::Gates;
use super::transport::Transport;
use super::{Client, Route, Tls};
use crate::store::Store;

/// Routes with equal settings use the same connections.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Pool {
    pub connect_timeout: Option<Duration>,
    pub read_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    pub idle_per_host: usize,
    pub tls: Arc<Tls>,
    pub dns: Option<SocketAddr>,
}

pub struct Clients {
    store: Store,
    pools: HashMap<Pool, reqwest::Client>,
    gates: Gates,
    resolvers: HashMap<Option<SocketAddr>, Dns>,
    /// By the digest of their `auth`, so that a single-use token has one spender.
    sessions: HashMap<String, Arc<Session>>,
}

impl Clients {
    pub fn new(store: Store) -> Self {
        Self {
            gates: Gates::new(store.cluster().cloned()),
            store,
            pools: HashMap::new(),
            resolvers: HashMap::new(),
            sessions: HashMap::new(),
        }
    }

    /// `extract` finds the token in the answer to a login.
    pub fn client(&mut self, route: &Arc<Route>, extract: Option<Extract>) -> Result<Client> {
        let needs_dns = route.pool.dns.is_some() || matches!(route.bases, Bases::Service { .. });
        if needs_dns && !self.resolvers.contains_key(&route.pool.dns) {
            self.resolvers
                .insert(route.pool.dns, Dns::new(route.pool.dns).context("cannot set up DNS")?);
        }
        let dns = self.resolvers.get(&route.pool.dns).filter(|_| needs_dns).cloned();
        if !self.pools.contains_key(&route.pool) {
            self.pools.insert(
                route.pool.clone(),
                route.pool.connect(dns.clone()).context("cannot set up HTTP")?,
            );
        }
        let session = route.auth.as_ref().map(|auth| {
            let session = || Arc::new(Session::new(auth.clone(), self.store.clone(), extract));
            self.sessions.entry(auth.digest.clone()).or_insert_with(session).clone()
        });
        let transport = Transport {
            http: self.pools[&route.pool].clone(),
            gates: self.gates.with(&route.limits),
            route: route.clone(),
            endpoints: Endpoints::new(route.clone(), dns).into(),
        };
        Ok(Client { transport, session })
    }
}

impl Pool {
    fn connect(&self, dns: Option<Dns>) -> Result<reqwest::Client> {
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("poller/", env!("CARGO_PKG_VERSION")))
            // reqwest knows a few credential headers by name; ours can have any name.
            .redirect(reqwest::redirect::Policy::none())
            .pool_idle_timeout(self.idle_timeout)
            .pool_max_idle_per_host(self.idle_per_host)
            .tls_backend_preconfigured(self.tls.for_http()?);
        if let Some(limit) = self.connect_timeout {
            builder = builder.connect_timeout(limit);
        }
        if let Some(limit) = self.read_timeout {
            builder = builder.read_timeout(limit);
        }
        if let Some(dns) = dns.filter(|_| self.dns.is_some()) {
            builder = builder.dns_resolver(dns);
        }
        Ok(builder.build()?)
    }
}
