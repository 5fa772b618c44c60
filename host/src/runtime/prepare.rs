//! From a config to sources that are ready to poll.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use crate::config::Config;
use crate::fetch::auth::Extract;
use crate::logic::{Loader, Logic};
use crate::poll::Rules;
use crate::store::{Access, Location, Store};

/// A source whose modules are loaded and whose expressions compile.
pub struct ReadySource {
    pub rules: Arc<Rules>,
    pub logic: Arc<Logic>,
    pub login: Option<Extract>,
}

pub struct Prepared {
    pub sources: Vec<ReadySource>,
    pub sink_logins: HashMap<String, Extract>,
    pub loader: Loader,
}

/// Checks all sources. Returns those named, or all if none is, and those that run in a chain.
pub async fn prepare(config: &Config, names: &[String]) -> Result<Prepared> {
    names.iter().try_for_each(|name| config.source(name).map(drop))?;
    let mut prepared =
        Prepared { sources: Vec::new(), sink_logins: HashMap::new(), loader: Loader::new(config)? };
    for source in &config.sources {
        let logic = prepared.loader.logic_of(source).await?;
        let rules = Rules::new(source.clone(), |hook| logic.has(hook), logic.digest())?;
        let login = prepared.loader.login_of(&source.route, &source.place).await?;
        if names.is_empty() || names.contains(&source.name) || source.chain.is_some() {
            prepared.sources.push(ReadySource { rules: rules.into(), logic: logic.into(), login });
        }
    }
    for (sink, endpoint) in config.sinks.iter().filter_map(|sink| Some((sink, sink.endpoint()?))) {
        let login = prepared.loader.login_of(&endpoint.route, &endpoint.place).await?;
        prepared.sink_logins.extend(login.map(|login| (sink.name.clone(), login)));
    }
    Ok(prepared)
}

/// For commands that work beside a running poller and change nothing, unless they renew a token.
pub fn open_store_to_look(config: &Config) -> Result<Store> {
    let stores_tokens =
        config.routes().any(|route| route.auth.as_ref().is_some_and(|auth| auth.stores_tokens()));
    let shares_rates = matches!(config.state, Location::Shared(_));
    Store::open(
        &config.state,
        if stores_tokens || shares_rates { Access::Beside } else { Access::Read },
    )
}
