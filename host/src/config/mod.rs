//! `poller.toml`, parsed once into types that cannot hold a wrong combination.

mod admin;
mod auth;
mod chains;
mod connection;
mod csv;
mod document;
mod initial_watermark;
mod keys;
mod limits;
mod module;
mod request;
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

pub use admin::Admin;
pub use document::Place;
pub use module::{JQ_MODULE, ModuleFile};
pub use sink::{Endpoint, Sink, SinkKind};
pub use source::{Dedupe, Emit, HookKind, Source, Waiting};

use crate::fetch::Route;
use crate::sandbox::Limits;
use crate::store::Location;
use crate::wording::suggestion;
use connection::{Connection, Connections};
use document::Document;
use value::Value;

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Result<String, std::env::VarError>;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Polling,
    /// No request is sent, so only the variables in hooks and settings have to be set.
    Offline,
}

pub struct Config {
    pub state: Location,
    pub admin: Option<Admin>,
    pub max_outbox: ByteSize,
    pub modules: Vec<ModuleFile>,
    pub jq_limits: Limits,
    pub sources: Vec<Arc<Source>>,
    pub sinks: Vec<Sink>,
}

/// What a source can refer to by name.
struct Named<'a> {
    connections: Connections<'a>,
    modules: &'a [ModuleFile],
    sinks: &'a [Sink],
}

impl Config {
    pub fn load(path: &Path, purpose: Purpose, environment: Environment) -> Result<Self> {
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(limits::MAX_FILE_SIZE + 1).read_to_string(&mut text))
            .with_context(|| format!("cannot read the config {}", path.display()))?;
        ensure!(
            text.len() as u64 <= limits::MAX_FILE_SIZE,
            "{}: a config may have at most {}",
            path.display(),
            ByteSize(limits::MAX_FILE_SIZE)
        );
        Self::parse(&text, path, purpose, environment)
    }

    pub fn parse(
        text: &str,
        path: &Path,
        purpose: Purpose,
        environment: Environment,
    ) -> Result<Self> {
        let document = Document::parse(text, path, purpose, environment)?;
        let mut root = document.root();
        let (state, admin) = (root.read("state", Value::table)?, root.read("admin", Value::table)?);
        let [modules, connections, sources, sinks] = ["modules", "connections", "sources", "sinks"]
            .map(|key| root.read(key, Value::named_tables));
        root.finish()?;

        let (state, max_outbox) = state::read(state, document.folder())?;
        let admin = admin.map(admin::read).transpose()?.flatten();
        let (modules, jq_limits) = module::read_all(modules?.unwrap_or_default())?;
        let mut shared = Connections::new();
        for (name, mut table) in connections?.unwrap_or_default() {
            let connection = Connection::read(&mut table)?;
            table.finish()?;
            // Also one that nothing uses yet is checked.
            for (_, value) in &connection.headers {
                value.strings().iter().try_for_each(|text| text.expanded().map(drop))?;
            }
            connection.clone().into_route(None, Default::default(), None, Default::default())?;
            shared.insert(name, connection);
        }
        let sinks = sink::read_all(sinks?.unwrap_or_default(), &shared, &state, path)?;
        let named = Named { connections: shared, modules: &modules, sinks: &sinks };
        let sources = sources?
            .unwrap_or_default()
            .into_iter()
            .map(|(name, table)| Source::read(name, table, &named));
        let mut sources = sources.collect::<Result<Vec<_>>>()?;
        chains::link(&mut sources, &sinks)?;
        let sources: Vec<_> = sources.into_iter().map(Arc::new).collect();
        ensure!(
            !sources.is_empty(),
            "{}: there is no source; add a [sources.NAME] table with a `url`",
            path.display()
        );
        Ok(Self { state, admin, max_outbox, modules, jq_limits, sources, sinks })
    }

    pub fn routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        let sinks = self.sinks.iter().filter_map(Sink::endpoint).map(|endpoint| &endpoint.route);
        self.sources.iter().map(|source| &source.route).chain(sinks)
    }

    /// Leaves out all other sources, and the modules that only they use.
    pub fn narrow_to(&mut self, names: &[String]) -> Result<()> {
        for name in names {
            self.source(name)?
                .unset_variable
                .clone()
                .map_or(Ok(()), |error| Err(anyhow::Error::msg(error)))?;
        }
        self.sources.retain(|source| names.contains(&source.name));
        let uses = |source: &Source, name: &String| {
            source.module.as_ref() == Some(name)
                || source
                    .hooks
                    .iter()
                    .any(|choice| matches!(&choice.kind, HookKind::Module(used) if used == name))
        };
        self.modules.retain(|module| self.sources.iter().any(|source| uses(source, &module.name)));
        Ok(())
    }

    pub fn source(&self, name: &str) -> Result<&Source> {
        let names = || self.sources.iter().map(|source| source.name.as_str());
        let found = self.sources.iter().find(|source| source.name == name).map(Arc::as_ref);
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
pub fn json_schema() -> serde_json::Value {
    let mut schema = keys::ROOT.schema();
    (schema["$schema"], schema["title"]) =
        ("http://json-schema.org/draft-07/schema#".into(), "poller.toml".into());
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
