//! From a config to sources that are ready to poll.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::config::{Config, Kinds, Purpose};
use crate::hooks::{HookLoader, Hooks};
use crate::http::Clients;
use crate::http::transport::Connector;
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

/// Reads the config, with the variables of this process.
pub fn load_config(path: &Path, purpose: Purpose) -> Result<Config> {
    Config::load(path, purpose, &|name| std::env::var(name), &KINDS)
}

/// Returns the maker of HTTP clients, which keep their tokens and shared rate limits in `store`.
pub fn http_clients(connector: impl Connector + 'static, store: &Store) -> Clients {
    let shared_rates = store
        .cluster()
        .map(|cluster| cluster.clone() as Arc<dyn SharedRateLimiter>);
    Clients::new(connector, Arc::new(store.clone()), shared_rates)
}

/// A source whose modules are loaded and whose expressions compile.
pub struct PreparedSource {
    pub rules: Arc<PollRules>,
    pub hooks: Arc<Hooks>,
    pub login: Option<TokenExtractor>,
}

pub struct PreparedConfig {
    pub sources: Vec<PreparedSource>,
    pub sink_logins: HashMap<String, TokenExtractor>,
    pub loader: HookLoader,
}

/// Checks all sources. Returns those named, or all if none is, and those that run in a chain.
pub async fn prepare(config: &Config, names: &[String]) -> Result<PreparedConfig> {
    names
        .iter()
        .try_for_each(|name| config.source(name).map(drop))?;
    let jq_limits = config.uses_jq().then_some(config.jq_limits);
    prepare_with(HookLoader::new(&config.modules, jq_limits)?, config, names).await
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
    for source in &config.sources {
        let hooks = prepared.loader.hooks_of(source).await?;
        let rules = PollRules::new(source.clone(), |hook| hooks.has(hook), hooks.digest())?;
        let login = prepared
            .loader
            .login_of(&source.fetch.http, &source.span)
            .await?;
        if names.is_empty() || names.contains(&source.name) || source.chain.is_some() {
            prepared.sources.push(PreparedSource {
                rules: rules.into(),
                hooks: hooks.into(),
                login,
            });
        }
    }
    for (sink, endpoint) in config
        .sinks
        .iter()
        .filter_map(|sink| Some((sink, sink.sink.endpoint()?)))
    {
        let login = prepared
            .loader
            .login_of(&endpoint.http, &endpoint.span)
            .await?;
        prepared
            .sink_logins
            .extend(login.map(|login| (sink.name.clone(), login)));
    }
    Ok(prepared)
}

/// For commands that work beside a running poller and change nothing, unless they renew a token.
pub fn open_store_to_look(config: &Config) -> Result<Store> {
    let stores_tokens = config.http_configs().any(|http| {
        http.auth
            .as_ref()
            .is_some_and(|auth| auth.scheme.stores_tokens())
    });
    let shares_rates = matches!(config.state, StoreLocation::Shared(_));
    Store::open(
        &config.state,
        if stores_tokens || shares_rates {
            Access::Beside
        } else {
            Access::Read
        },
    )
}
