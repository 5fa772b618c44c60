//! Turns a config into sources that are ready to poll.
//!
//! [`load_config`] reads the file. [`prepare`] then loads its modules and compiles its expressions,
//! which gives a [`PreparedConfig`] with a [`PreparedSource`] for each source that is to run.

use std::collections::HashMap;
use std::env;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use tracing::warn;

use super::key_checks::check_keys;
use crate::config::{Config, Kinds, Purpose};
use crate::hooks::{HookLoader, Hooks};
use crate::http::transport::Connector;
use crate::http::{Client, Clients};
use crate::model::auth::TokenExtractor;
use crate::model::connection::SharedRateLimiter;
use crate::model::storage::StoreLocation;
use crate::poll::PollRules;
use crate::sinks::stdout::StdoutSink;
use crate::store::{Access, Store};
use crate::{auth, sinks};

/// The kinds of sink and of authentication that a config can name.
pub const KINDS: Kinds = Kinds {
    sinks: sinks::KINDS,
    auth: auth::KINDS,
    default_sink: || Arc::new(StdoutSink),
};

/// Reads the config, with the environment variables of this process.
pub fn load_config(path: &Path, purpose: Purpose) -> Result<Config> {
    Config::load(path, purpose, &|name| env::var(name), &KINDS)
}

/// Returns the maker of HTTP clients, which keep their tokens and shared rate limits in `store`.
pub fn http_clients(connector: impl Connector + 'static, store: &Store) -> Clients {
    let shared_rates = store
        .cluster()
        .map(|cluster| cluster.clone() as Arc<dyn SharedRateLimiter>);
    let temp_directory = store.location().temp_directory().into();
    Clients::new(
        connector,
        Arc::new(store.clone()),
        shared_rates,
        temp_directory,
    )
}

/// A source whose modules are loaded and whose expressions compile.
pub struct PreparedSource {
    pub rules: Arc<PollRules>,
    pub hooks: Arc<Hooks>,
    /// This takes the token from the response to a login, if the source logs in.
    pub login: Option<TokenExtractor>,
}

impl PreparedSource {
    /// Returns the source's HTTP client, whose large bodies wait on disk. They may be larger still
    /// if the caller `reads_slices`, and the hooks allow that.
    pub fn client(&self, clients: &mut Clients, reads_slices: bool) -> Result<Client> {
        let http = &self.rules.source.fetch.http;
        let can_be_sliced = reads_slices && self.hooks.can_read_slices();
        clients.client_for_large_bodies(http, self.login.clone(), can_be_sliced)
    }
}

/// The parts of a config that had to be loaded or compiled.
pub struct PreparedConfig {
    pub sources: Vec<PreparedSource>,
    /// The token extractor of each sink that logs in, by the sink's name.
    pub sink_logins: HashMap<String, TokenExtractor>,
    pub loader: HookLoader,
}

/// Checks all sources. Returns those in `names`, or all if that is empty, and every chain.
pub async fn prepare(config: &Config, names: &[String]) -> Result<PreparedConfig> {
    // A name that the config lacks is an error.
    for name in names {
        config.source(name)?;
    }
    let jq_limits = if config.uses_jq() {
        Some(config.jq_limits)
    } else {
        None
    };
    let loader = HookLoader::new(&config.modules, jq_limits)?;
    prepare_with(loader, config, names).await
}

/// Does what [`prepare`] does, with modules that are already loaded.
pub async fn prepare_with(
    loader: HookLoader,
    config: &Config,
    names: &[String],
) -> Result<PreparedConfig> {
    let mut prepared = PreparedConfig {
        sources: Vec::new(),
        sink_logins: HashMap::new(),
        loader,
    };
    let mut all_rules = HashMap::new();
    for source in &config.sources {
        let hooks = prepared.loader.load_hooks(source).await?;
        let rules = PollRules::new(
            source.clone(),
            |hook| hooks.has(hook),
            hooks.digest(),
            hooks.comparison_id(&source.hooks),
        )?;
        if let Some(advice) = rules.hand_made_window_advice() {
            warn!("{}", source.span.error(advice));
        }
        let rules = Arc::new(rules);
        all_rules.insert(source.name.as_str(), rules.clone());
        let login = prepared
            .loader
            .load_token_extractor(&source.fetch.http, &source.span)
            .await?;
        if names.is_empty() || names.contains(&source.name) || source.chain.is_some() {
            prepared.sources.push(PreparedSource {
                rules,
                hooks: hooks.into(),
                login,
            });
        }
    }
    check_keys(config, &all_rules)?;
    for sink in &config.sinks {
        let Some(endpoint) = sink.sink.endpoint() else {
            continue;
        };
        let login = prepared
            .loader
            .load_token_extractor(&endpoint.http, &endpoint.span)
            .await?;
        if let Some(login) = login {
            prepared.sink_logins.insert(sink.name.clone(), login);
        }
    }
    Ok(prepared)
}

/// Opens the store for a command that works beside a running poller. Such a command changes
/// nothing, unless it renews a token or uses a shared rate limit.
pub fn open_store_for_inspection(config: &Config) -> Result<Store> {
    let stores_tokens = config.http_configs().any(|http| {
        http.auth
            .as_ref()
            .is_some_and(|auth| auth.scheme.stores_tokens())
    });
    let shares_rates = matches!(config.state, StoreLocation::Shared(_));
    let access = if stores_tokens || shares_rates {
        Access::Concurrent
    } else {
        Access::Read
    };
    Store::open(&config.state, access)
}
