//! Reads `poller.toml` into a [`Config`], whose types cannot hold a wrong combination of keys.
//!
//! # Declaring a key
//!
//! A [`ConfigKey`] gives a key's name, its [`Shape`] and its description. `poller schema` prints
//! these declarations, and a table refuses any key that is not declared for it.
//!
//! ```text
//! ConfigKey("lookback", Shape::Duration, "Sets the watermark back in requests.")
//! ```
//!
//! # Reading a key
//!
//! A [`ConfigTable`] hands out each key as a [`ConfigValue`], which knows its line in the file and
//! has a method for each type that it can be read as. Those methods also expand `${VARIABLES}`.
//!
//! ```text
//! let lookback = table.read("lookback", ConfigValue::duration)?;
//! let url = table.get("url");
//! table.finish()?;
//! let url = table.require("url", url)?;
//! ```
//!
//! Every declared key must be asked for, with `read` or `get`, before [`ConfigTable::finish`], even
//! if its value is not needed. A debug build asserts this, so the schema and the parser cannot
//! drift apart. Required keys are checked after `finish`, so that a misspelt key is reported as
//! unknown and not as missing.
//!
//! Reading stops at the first error, so the order of the calls decides which error the user sees.
//! `bad_configs.txt` has the expected messages, and [`root`] is where reading starts.
//!
//! [`ConfigTable`]: table::ConfigTable
//! [`ConfigTable::finish`]: table::ConfigTable::finish

mod admin;
mod auth;
mod chains;
mod connection;
mod copies;
mod cycle;
mod document;
mod entries;
mod files;
mod headers;
mod kinds;
mod limits;
mod lookup;
mod module;
mod postgres;
mod request;
mod root;
mod schema;
mod sender;
mod shape;
mod sharing;
mod sink;
mod source;
mod splice;
mod state;
mod table;
#[cfg(test)]
mod tests;
mod tls;
mod urls;
mod value;
mod variables;

use std::env::VarError;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Error, Result, bail, ensure};
use bytesize::ByteSize;
use indexmap::IndexSet;
use tracing::warn;

pub use admin::AdminSpec;
pub use auth::AuthReader;
pub use connection::{CONNECTION, ConnectionKeys};
pub use files::{InputFiles, read_toml};
pub use headers::read_headers;
pub use kinds::{AuthKind, KindFamily, Kinds, SinkKind};
pub use postgres::{check_postgres_identifier, read_postgres_address};
pub use request::{REQUEST, RequestKeys, TemplateCompiler, sample_request};
pub use schema::json_schema;
pub use sender::{SENDER, read_delivery_limits, read_statuses};
pub use shape::{ConfigKey, Shape};
pub use sink::SinkReader;
#[cfg(any(feature = "aws", feature = "kafka"))]
pub use table::ConfigTable;
pub use tls::TLS;
#[cfg(any(feature = "kafka", feature = "nats", feature = "s3"))]
pub use tls::read_tls;
#[cfg(feature = "nats")]
pub use urls::read_server_url;
#[cfg(feature = "s3")]
pub use urls::{parse_http_url, read_http_url};
pub use value::ConfigValue;

use crate::base::text::suggestion;
use crate::model::connection::HttpConfig;
use crate::model::ids::{definition_of, is_selected_by};
use crate::model::module::{ModuleLimits, ModuleSpec};
use crate::model::sink::SinkSpec;
use crate::model::source::{HookKind, SourceSpec};
use crate::model::storage::StoreLocation;
use document::Document;

/// A function that looks up an environment variable.
pub type Environment<'a> = &'a (dyn Fn(&str) -> Result<String, VarError> + Sync);

/// A function that looks up a source in the config that a reload replaces.
pub type EarlierSources<'a> = &'a (dyn Fn(&str) -> Option<Arc<SourceSpec>> + Sync);

/// What a config is read for, which decides whether an unset variable is an error.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Requests will be sent, so every variable has to be set.
    Polling,
    /// The same holds, and each source keeps a sample of its request, for `check --connect`.
    Probing,
    /// No request is sent, so only the variables in hooks and settings have to be set. Any other
    /// unset variable becomes a placeholder.
    Offline,
}

/// The whole of `poller.toml`, read and checked.
pub struct Config {
    pub state: StoreLocation,
    /// The admin server's settings, if `[admin]` has `listen`.
    pub admin: Option<AdminSpec>,
    /// A source pauses while this much of its output is undelivered or dead.
    pub max_outbox: ByteSize,
    /// The user's own modules. The bundled jq module is not among them.
    pub modules: Vec<ModuleSpec>,
    pub jq_limits: ModuleLimits,
    /// All sources. A definition with `each` is here as its copies.
    pub sources: Vec<Arc<SourceSpec>>,
    pub broken_entries: Vec<BrokenEntry>,
    /// All sinks, including the default one.
    pub sinks: Vec<SinkSpec>,
}

/// An entry of `each` that is wrong. The rest of the config works without it.
#[derive(Clone)]
pub struct BrokenEntry {
    /// The names of the copies that it would have made.
    pub sources: Vec<String>,
    pub error: String,
}

impl BrokenEntry {
    /// Returns whether a `name` in a command stands for one of its copies.
    pub fn is_selected_by(&self, name: &str) -> bool {
        self.sources
            .iter()
            .any(|source| is_selected_by(source, name))
    }
}

/// How a config is read.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub purpose: Purpose,
    pub environment: Environment<'a>,
    pub kinds: &'a Kinds,
    /// This gets the files on which the config depends.
    pub files: &'a InputFiles,
    pub earlier: EarlierSources<'a>,
}

impl Config {
    /// Reads and parses the config file at `path`.
    pub fn load(path: &Path, reading: Reading) -> Result<Self> {
        reading.files.note(path);
        Self::read(&files::read_toml(path)?, path, reading)
    }

    /// Parses the text of a config. Errors name `path`, and relative paths start at its directory.
    #[cfg(test)]
    pub fn parse(
        text: &str,
        path: &Path,
        purpose: Purpose,
        environment: Environment,
        kinds: &Kinds,
    ) -> Result<Self> {
        let reading = Reading {
            purpose,
            environment,
            kinds,
            files: &InputFiles::default(),
            earlier: &|_| None,
        };
        Self::read(text, path, reading)
    }

    /// Reads the text of a config that stands at `path`.
    pub fn read(text: &str, path: &Path, reading: Reading) -> Result<Self> {
        root::read(&Document::parse(text, path, reading)?)
    }

    /// Returns the HTTP config of every source and sink.
    pub fn http_configs(&self) -> impl Iterator<Item = &Arc<HttpConfig>> {
        let endpoints = self.sinks.iter().filter_map(|spec| spec.sink.endpoint());
        let of_sinks = endpoints.map(|endpoint| &endpoint.http);
        let of_sources = self.sources.iter().map(|source| &source.fetch.http);
        of_sources.chain(of_sinks)
    }

    /// Returns whether a hook or a login has a jq expression, so that the jq module must be loaded.
    pub fn uses_jq(&self) -> bool {
        let mut hooks = self.sources.iter().flat_map(|source| &source.hooks.choices);
        let mut logins = self.http_configs().flat_map(|http| &http.auth);
        hooks.any(|choice| matches!(choice.kind, HookKind::Jq { .. }))
            || logins.any(|auth| auth.scheme.token_expression().is_some())
    }

    /// Keeps only the sources that the `names` stand for, and the modules that they use. It fails if
    /// a name stands for none, or if their hooks need a variable that is not set.
    pub fn retain_sources(&mut self, names: &[String]) -> Result<()> {
        let mut kept = Vec::new();
        for name in names {
            kept.extend(self.select(name)?.into_iter().cloned());
        }
        if let Some(message) = kept
            .iter()
            .find_map(|source| source.hooks.unset_variable.clone())
        {
            return Err(Error::msg(message));
        }
        self.sources = kept;
        self.broken_entries
            .retain(|entry| names.iter().any(|name| entry.is_selected_by(name)));
        self.modules.retain(|module| {
            let mut sources = self.sources.iter();
            sources.any(|source| uses_module(source, &module.name))
        });
        Ok(())
    }

    /// Returns the sources that a `name` in a command stands for: one, or all copies of a definition.
    /// It fails if there are none, and warns of copies whose entry is wrong.
    pub fn select(&self, name: &str) -> Result<Vec<&Arc<SourceSpec>>> {
        self.check_name(name)?;
        let is_selected = |source: &&Arc<SourceSpec>| is_selected_by(&source.name, name);
        let selected: Vec<_> = self.sources.iter().filter(is_selected).collect();
        report_left_out(&self.broken_entries, name, selected.is_empty())?;
        Ok(selected)
    }

    /// Yields the name of each source, and of each copy of a broken entry.
    pub fn source_names(&self) -> impl Iterator<Item = &str> + Clone {
        let broken = self.broken_entries.iter().flat_map(|entry| &entry.sources);
        let names = self.sources.iter().map(|source| &source.name).chain(broken);
        names.map(String::as_str)
    }

    /// Fails, and suggests a similar name, unless `name` stands for a source or a broken entry's copy.
    pub fn check_name(&self, name: &str) -> Result<()> {
        let names = self.source_names();
        if names.clone().any(|source| is_selected_by(source, name)) {
            return Ok(());
        }
        let is_of_copy = definition_of(name) != name;
        let similar = names.map(|source| {
            if is_of_copy {
                source
            } else {
                definition_of(source)
            }
        });
        bail!(
            "there is no source `{name}`{}",
            suggestion(name, similar.collect::<IndexSet<_>>())
        )
    }
}

/// Warns of the broken entries that a command for `name` leaves out. It fails with the first one's
/// error if those are all that the name stands for.
pub fn report_left_out(entries: &[BrokenEntry], name: &str, is_all: bool) -> Result<()> {
    for entry in entries.iter().filter(|entry| entry.is_selected_by(name)) {
        ensure!(!is_all, entry.error.clone());
        warn!("left out: {}", entry.error);
    }
    Ok(())
}

/// Returns a hash by which a reload tells what has changed. It means nothing to another process.
pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn uses_module(source: &SourceSpec, module: &str) -> bool {
    let mut choices = source.hooks.choices.iter();
    source.hooks.module.as_deref() == Some(module)
        || choices.any(|choice| matches!(&choice.kind, HookKind::Module(name) if name == module))
}
