//! [`Clients`] makes each [`Client`], and keeps what they share: connection pools, limits, DNS
//! resolvers and logins.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use reqwest::dns::Resolve;

use super::body::BodyPolicy;
use super::client::Client;
use super::dns::DnsResolver;
use super::endpoints::Endpoints;
use super::limiter::Limiter;
use super::sender::Sender;
use super::session::AuthSession;
use super::transport::{Connector, Transport};
use crate::model::auth::{Auth, RenewalPolicy, TokenExtractor, TokenStore};
use crate::model::connection::{BaseUrls, HttpClient, HttpConfig, PoolConfig, SharedRateLimiter};
use crate::model::sink::SinkSpec;
use crate::model::traffic::Traffic;

const WHOLE_BODY_ADVICE: &str = "\nIt has to be read whole. To be read record by record, it needs a \
    `split` like `PATH[]` and no other hook that reads that list, or one module with `list_path`; \
    and no `--record`.";

/// Makes HTTP clients. Those with equal settings share their connections, limits and logins.
pub struct Clients {
    connector: Box<dyn Connector>,
    token_store: Arc<dyn TokenStore>,
    transports: HashMap<PoolConfig, Arc<dyn Transport>>,
    limiter: Limiter,
    /// Where large bodies wait.
    temp_directory: Arc<Path>,
    /// The key is the address of the name server, or `None` for the system's.
    resolvers: HashMap<Option<SocketAddr>, DnsResolver>,
    /// The key is the digest of the `auth` table, so only one session spends a single-use token.
    sessions: HashMap<String, Arc<AuthSession>>,
}

impl Clients {
    /// Starts with nothing shared yet. `shared_rates` is present if other nodes count toward a
    /// `rate_limit` too.
    pub fn new(
        connector: impl Connector + 'static,
        token_store: Arc<dyn TokenStore>,
        shared_rates: Option<Arc<dyn SharedRateLimiter>>,
        temp_directory: Arc<Path>,
    ) -> Self {
        Self {
            temp_directory,
            connector: Box::new(connector),
            token_store,
            transports: HashMap::new(),
            limiter: Limiter::new(shared_rates),
            resolvers: HashMap::new(),
            sessions: HashMap::new(),
        }
    }

    /// Returns a client that follows `config`. `extractor` finds the token in a login's response.
    pub fn client(
        &mut self,
        config: &Arc<HttpConfig>,
        extractor: Option<TokenExtractor>,
    ) -> Result<Client> {
        self.make_client(config, extractor, BodyPolicy::in_memory(config.max_body))
    }

    /// Returns the client that a sink is opened with, if it has an HTTP endpoint.
    pub fn client_of_sink(
        &mut self,
        spec: &SinkSpec,
        extractor: Option<TokenExtractor>,
        traffic: Arc<Traffic>,
    ) -> Result<Option<Arc<dyn HttpClient>>> {
        let Some(endpoint) = spec.sink.endpoint() else {
            return Ok(None);
        };
        let client = self.client(&endpoint.http, extractor)?;
        Ok(Some(Arc::new(client.watched_by(traffic))))
    }

    /// Returns a client that keeps large bodies on disk. They may be larger if they `can_be_sliced`.
    pub fn client_for_large_bodies(
        &mut self,
        config: &Arc<HttpConfig>,
        extractor: Option<TokenExtractor>,
        can_be_sliced: bool,
    ) -> Result<Client> {
        let (max_body, advice) = if can_be_sliced {
            (config.max_sliced_body, "")
        } else {
            (config.max_body, WHOLE_BODY_ADVICE)
        };
        let policy = BodyPolicy {
            max_body,
            advice,
            temp_directory: Some(self.temp_directory.clone()),
        };
        self.make_client(config, extractor, policy)
    }

    fn make_client(
        &mut self,
        config: &Arc<HttpConfig>,
        extractor: Option<TokenExtractor>,
        body_policy: BodyPolicy,
    ) -> Result<Client> {
        let resolver = self.resolver(config)?;
        let transport = self.transport(&config.pool, resolver.as_ref())?;
        let session = config
            .auth
            .as_ref()
            .map(|auth| self.session(auth, extractor));
        let sender = Sender {
            transport,
            limiter: self
                .limiter
                .with_limits(&config.limits, config.quota_account),
            config: config.clone(),
            body_policy,
            traffic: Arc::default(),
            endpoints: Arc::new(Endpoints::new(config.clone(), resolver)),
        };
        Ok(Client::new(sender, session))
    }

    /// Returns a resolver if the config names a name server or an SRV record.
    fn resolver(&mut self, config: &HttpConfig) -> Result<Option<DnsResolver>> {
        let name_server = config.pool.dns;
        let has_srv_record = matches!(config.bases, BaseUrls::Service { .. });
        if name_server.is_none() && !has_srv_record {
            return Ok(None);
        }
        let resolver = match self.resolvers.entry(name_server) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(DnsResolver::new(name_server).context("cannot set up DNS")?)
            }
        };
        Ok(Some(resolver.clone()))
    }

    /// Returns the transport of a pool, and creates it on first use.
    fn transport(
        &mut self,
        pool: &PoolConfig,
        resolver: Option<&DnsResolver>,
    ) -> Result<Arc<dyn Transport>> {
        if let Some(transport) = self.transports.get(pool) {
            return Ok(transport.clone());
        }
        let resolver = resolver.map(|resolver| Arc::new(resolver.clone()) as Arc<dyn Resolve>);
        let transport = self
            .connector
            .connect(pool, resolver)
            .context("cannot set up HTTP")?;
        self.transports.insert(pool.clone(), transport.clone());
        Ok(transport)
    }

    /// Returns the session of a login, and creates it on first use.
    fn session(&mut self, auth: &Arc<Auth>, extractor: Option<TokenExtractor>) -> Arc<AuthSession> {
        let store = self.token_store.clone();
        let create = || Arc::new(AuthSession::new(auth.clone(), store, extractor));
        // A fixed credential has nothing to share.
        if auth.scheme.renewal_policy() == RenewalPolicy::Never {
            return create();
        }
        let session = self.sessions.entry(auth.digest.clone());
        session.or_insert_with(create).clone()
    }
}
