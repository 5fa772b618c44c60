//! `poller.toml`, parsed once into types that cannot hold a wrong combination.

mod admin;
mod auth;
mod chains;
mod connection;
mod document;
mod kinds;
mod limits;
mod module;
mod request;
mod sender;
mod shape;
mod sink;
mod source;
mod splice;
mod state;
mod value;
mod variables;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

pub use admin::AdminSpec;
pub use auth::AuthReader;
pub use connection::{CONNECTION, ConnectionKeys, TLS, read_headers, read_tls};
pub use document::ConfigTable;
pub use kinds::{AuthKind, Kinds, SinkKind};
pub use request::{REQUEST, RequestKeys, sample_request};
pub use sender::{SENDER, read_pace, read_statuses};
pub use shape::{ConfigKey, Shape};
pub use sink::SinkReader;
pub use state::{check_identifier, read_address, read_url};
pub use value::ConfigValue;

use crate::base::text::suggestion;
use crate::model::connection::HttpConfig;
use crate::model::module::{ModuleLimits, ModuleSpec};
use crate::model::sink::SinkSpec;
use crate::model::source::{HookKind, SourceSpec};
use crate::model::storage::StoreLocation;
use admin::ADMIN;
use connection::Connections;
use document::Document;
use kinds::Family;
use module::MODULE;
use source::SOURCE;
use state::STATE;

const ROOT: Shape = Shape::Table(&[&[
    ConfigKey(
        "state",
        STATE,
        "Where watermarks, keys and undelivered events are kept.",
    ),
    ConfigKey("admin", ADMIN, "The web page, /metrics and /healthz."),
    ConfigKey(
        "modules",
        Shape::Named(&MODULE),
        "WebAssembly modules, by name.",
    ),
    ConfigKey(
        "connections",
        Shape::Named(&Shape::Table(&[CONNECTION])),
        "What several sources and sinks share, by name.",
    ),
    ConfigKey("sources", Shape::Named(&SOURCE), "What is polled, by name."),
    ConfigKey(
        "sinks",
        Shape::Named(&Shape::Kinds(Family::Sink)),
        "Where events go, by name.",
    ),
]]);

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Result<String, std::env::VarError>;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Polling,
    /// No request is sent, so only the variables in hooks and settings have to be set.
    Offline,
}

pub struct Config {
    pub state: StoreLocation,
    pub admin: Option<AdminSpec>,
    pub max_outbox: ByteSize,
    pub modules: Vec<ModuleSpec>,
    pub jq_limits: ModuleLimits,
    pub sources: Vec<Arc<SourceSpec>>,
    pub sinks: Vec<SinkSpec>,
}

/// What a source can refer to by name.
struct Named<'a> {
    connections: Connections<'a>,
    modules: &'a [ModuleSpec],
    sinks: &'a [SinkSpec],
}

impl Config {
    pub fn load(
        path: &Path,
        purpose: Purpose,
        environment: Environment,
        kinds: &Kinds,
    ) -> Result<Self> {
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| {
                file.take(limits::MAX_FILE_SIZE + 1)
                    .read_to_string(&mut text)
            })
            .with_context(|| format!("cannot read the config {}", path.display()))?;
        ensure!(
            text.len() as u64 <= limits::MAX_FILE_SIZE,
            "{}: a config may have at most {}",
            path.display(),
            ByteSize(limits::MAX_FILE_SIZE)
        );
        Self::parse(&text, path, purpose, environment, kinds)
    }

    pub fn parse(
        text: &str,
        path: &Path,
        purpose: Purpose,
        environment: Environment,
        kinds: &Kinds,
    ) -> Result<Self> {
        let document = Document::parse(text, path, purpose, environment, kinds)?;
        let mut root = document.root();
        let (state, admin) = (
            root.read("state", ConfigValue::table)?,
            root.read("admin", ConfigValue::table)?,
        );
        let [modules, connections, sources, sinks] = ["modules", "connections", "sources", "sinks"]
            .map(|key| root.read(key, ConfigValue::named_tables));
        root.finish()?;

        let (state, max_outbox) = state::read(state, document.directory())?;
        let admin = admin.map(admin::read).transpose()?.flatten();
        let (modules, jq_limits) = module::read_all(modules?.unwrap_or_default())?;
        let mut shared = Connections::new();
        for (name, mut table) in connections?.unwrap_or_default() {
            let connection = ConnectionKeys::read(&mut table)?;
            table.finish()?;
            // Also one that nothing uses yet is checked.
            for (_, value) in &connection.headers {
                value
                    .strings()
                    .iter()
                    .try_for_each(|text| text.expanded().map(drop))?;
            }
            connection.clone().into_http_config(
                None,
                Default::default(),
                None,
                Default::default(),
            )?;
            shared.insert(name, connection);
        }
        let sinks = sink::read_all(sinks?.unwrap_or_default(), &shared, &state, &document)?;
        let named = Named {
            connections: shared,
            modules: &modules,
            sinks: &sinks,
        };
        let sources = sources?
            .unwrap_or_default()
            .into_iter()
            .map(|(name, table)| source::read(name, table, &named));
        let mut sources = sources.collect::<Result<Vec<_>>>()?;
        chains::link(&mut sources, &sinks)?;
        let sources: Vec<_> = sources.into_iter().map(Arc::new).collect();
        ensure!(
            !sources.is_empty(),
            "{}: there is no source; add a [sources.NAME] table with a `url`",
            path.display()
        );
        Ok(Self {
            state,
            admin,
            max_outbox,
            modules,
            jq_limits,
            sources,
            sinks,
        })
    }

    /// Returns the HTTP settings of every source and sink.
    pub fn http_configs(&self) -> impl Iterator<Item = &Arc<HttpConfig>> {
        let of_sinks = self.sinks.iter().filter_map(|spec| spec.sink.endpoint());
        let of_sources = self.sources.iter().map(|source| &source.fetch.http);
        of_sources.chain(of_sinks.map(|endpoint| &endpoint.http))
    }

    /// Returns whether a hook or a login has a jq expression, so that the jq module must be loaded.
    pub fn uses_jq(&self) -> bool {
        let mut hooks = self.sources.iter().flat_map(|source| &source.hooks.choices);
        let mut logins = self.http_configs().flat_map(|http| &http.auth);
        hooks.any(|choice| matches!(choice.kind, HookKind::Jq { .. }))
            || logins.any(|auth| auth.scheme.token_expression().is_some())
    }

    /// Leaves out all other sources, and the modules that only they use.
    pub fn narrow_to(&mut self, names: &[String]) -> Result<()> {
        for name in names {
            self.source(name)?
                .hooks
                .unset_variable
                .clone()
                .map_or(Ok(()), |error| Err(anyhow::Error::msg(error)))?;
        }
        self.sources.retain(|source| names.contains(&source.name));
        let uses =
            |source: &SourceSpec, name: &String| {
                source.hooks.module.as_ref() == Some(name)
                    || source.hooks.choices.iter().any(
                        |choice| matches!(&choice.kind, HookKind::Module(used) if used == name),
                    )
            };
        self.modules
            .retain(|module| self.sources.iter().any(|source| uses(source, &module.name)));
        Ok(())
    }

    pub fn source(&self, name: &str) -> Result<&SourceSpec> {
        let names = || self.sources.iter().map(|source| source.name.as_str());
        let found = self
            .sources
            .iter()
            .find(|source| source.name == name)
            .map(Arc::as_ref);
        found.with_context(|| format!("there is no source `{name}`{}", suggestion(name, names())))
    }
}

/// The error is the way from `start` back to itself.
fn refuse_cycle<'a>(start: &'a str, next: impl Fn(&str) -> Vec<&'a str>) -> Result<(), String> {
    let (mut ways, mut visited) = (vec![vec![start]], std::collections::HashSet::new());
    while let Some(way) = ways.pop() {
        for name in next(way[way.len() - 1]) {
            let longer = [&way[..], &[name]].concat();
            if name == start {
                return Err(longer.join(" → "));
            }
            ways.extend(visited.insert(name).then_some(longer));
        }
    }
    Ok(())
}

/// For editors.
pub fn json_schema(kinds: &Kinds) -> serde_json::Value {
    let mut schema = ROOT.schema(kinds);
    (schema["$schema"], schema["title"]) = (
        "http://json-schema.org/draft-07/schema#".into(),
        "poller.toml".into(),
    );
    schema
}

/// To tell what a reload has changed. It means nothing to another process.
pub fn digest(of: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests;
