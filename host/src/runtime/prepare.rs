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
use super::plan::Plan;
use super::runner::Runner;
use crate::config::{BrokenEntry, Config, InputFiles, Kinds, Purpose, Reading};
use crate::hooks::{HookLoader, Hooks, have_same_hooks};
use crate::http::transport::Connector;
use crate::http::{Client, Clients};
use crate::model::auth::TokenExtractor;
use crate::model::connection::SharedRateLimiter;
use crate::model::ids::{definition_of, is_selected_by};
use crate::model::source::SourceSpec;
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
    load_config_after(&Plan::default(), path, purpose, &InputFiles::default())
}

/// Does that, and takes over the copies of the `old` plan that have not changed. `files` gets all
/// that the config depends on.
pub(super) fn load_config_after(
    old: &Plan,
    path: &Path,
    purpose: Purpose,
    files: &InputFiles,
) -> Result<Config> {
    let reading = Reading {
        purpose,
        environment: &|name| env::var(name),
        kinds: &KINDS,
        files,
        earlier: &|name| Some(old.source(name)?.rules.source.clone()),
    };
    Config::load(path, reading)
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
    /// Prepares a source. `sibling` is another copy of its definition, if one is prepared.
    async fn new(
        source: &Arc<SourceSpec>,
        sibling: Option<&Self>,
        loader: &mut HookLoader,
    ) -> Result<Self> {
        let (hooks, digest) = match sibling {
            Some(Self { rules, hooks, .. }) if have_same_hooks(source, &rules.source) => {
                (hooks.for_sibling(source), rules.hooks_digest.clone())
            }
            _ => {
                let hooks = loader.load_hooks(source).await?;
                let digest = hooks.digest().into();
                (hooks, digest)
            }
        };
        let rules = PollRules::new(
            source.clone(),
            |hook| hooks.has(hook),
            digest,
            hooks.comparison_id(&source.hooks),
        )?;
        let login = loader
            .load_token_extractor(&source.fetch.http, &source.span)
            .await?;
        Ok(Self {
            rules: rules.into(),
            hooks: hooks.into(),
            login,
        })
    }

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
    /// The config's broken entries, and the copies that could not be prepared.
    pub broken_entries: Vec<BrokenEntry>,
    /// The token extractor of each sink that logs in, by the sink's name.
    pub sink_logins: HashMap<String, TokenExtractor>,
    pub loader: HookLoader,
}

/// Checks all sources. Returns those that `names` stand for, or all if that is empty, and every chain.
pub async fn prepare(config: &Config, names: &[String]) -> Result<PreparedConfig> {
    prepare_after(&Plan::default(), config, names).await
}

/// Does what [`prepare`] does, and takes over what is prepared for the same specs in the `old` plan.
pub(super) async fn prepare_after(
    old: &Plan,
    config: &Config,
    names: &[String],
) -> Result<PreparedConfig> {
    for name in names {
        config.check_name(name)?;
    }
    let jq_limits = if config.uses_jq() {
        Some(config.jq_limits)
    } else {
        None
    };
    let loader = HookLoader::new(&config.modules, jq_limits)?;
    let mut prepared = prepare_with(loader, config, old).await?;
    if !names.is_empty() {
        let is_named =
            |source: &SourceSpec| names.iter().any(|name| is_selected_by(&source.name, name));
        prepared
            .sources
            .retain(|source| is_named(&source.rules.source) || source.rules.source.chain.is_some());
        prepared
            .broken_entries
            .retain(|entry| names.iter().any(|name| entry.is_selected_by(name)));
    }
    Ok(prepared)
}

/// Prepares all sources and sinks, with modules that are already loaded.
pub async fn prepare_with(
    loader: HookLoader,
    config: &Config,
    old: &Plan,
) -> Result<PreparedConfig> {
    let mut prepared = PreparedConfig {
        sources: Vec::with_capacity(config.sources.len()),
        broken_entries: config.broken_entries.clone(),
        sink_logins: HashMap::new(),
        loader,
    };
    for siblings in config
        .sources
        .chunk_by(|a, b| definition_of(&a.name) == definition_of(&b.name))
    {
        prepared.add_definition(siblings, old).await?;
    }
    let all_rules = prepared.sources.iter().map(|source| &*source.rules);
    check_keys(config, all_rules)?;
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

impl PreparedConfig {
    /// Adds the one source of a definition, or all its `copies`. A copy that fails becomes a broken
    /// entry, unless they all do.
    async fn add_definition(&mut self, copies: &[Arc<SourceSpec>], old: &Plan) -> Result<()> {
        let mut errors = Vec::new();
        let first = self.sources.len();
        for source in copies {
            let sibling = self.sources[first..].last();
            let unchanged = old
                .source(&source.name)
                .map(Runner::prepared)
                .filter(|old| {
                    Arc::ptr_eq(&old.rules.source, source) && self.loader.has_modules_of(&old.hooks)
                });
            let result = match unchanged {
                Some(prepared) => Ok(prepared),
                None => PreparedSource::new(source, sibling, &mut self.loader).await,
            };
            match result {
                Ok(prepared) => self.sources.push(prepared),
                Err(error) => errors.push((source, error)),
            }
        }
        if errors.len() == copies.len() {
            return Err(errors.remove(0).1);
        }
        let rules = &self.sources.last().expect("one has been added").rules;
        if let Some(advice) = rules.hand_made_window_advice() {
            warn!("{}", rules.source.span.error(advice));
        }
        self.broken_entries
            .extend(errors.into_iter().map(|(source, error)| BrokenEntry {
                sources: vec![source.name.clone()],
                error: format!("{}: {error:#}", source.name),
            }));
        Ok(())
    }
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
