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
mod cycle;
mod document;
mod headers;
mod kinds;
mod limits;
mod module;
mod postgres;
mod request;
mod root;
mod schema;
mod sender;
mod shape;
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
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use bytesize::ByteSize;

pub use admin::AdminSpec;
pub use auth::AuthReader;
pub use connection::{CONNECTION, ConnectionKeys};
pub use headers::read_headers;
pub use kinds::{AuthKind, Kinds, SinkKind};
pub use postgres::{check_postgres_identifier, read_postgres_address};
pub use request::{REQUEST, RequestKeys, sample_request};
pub use schema::json_schema;
pub use sender::{SENDER, read_delivery_limits, read_statuses};
pub use shape::{ConfigKey, Shape};
pub use sink::SinkReader;
pub use tls::TLS;
pub use value::ConfigValue;
#[cfg(feature = "nats")]
pub use {tls::read_tls, urls::read_server_url};

use crate::base::text::suggestion;
use crate::model::connection::HttpConfig;
use crate::model::module::{ModuleLimits, ModuleSpec};
use crate::model::sink::SinkSpec;
use crate::model::source::{HookKind, SourceSpec};
use crate::model::storage::StoreLocation;
use document::Document;
use limits::MAX_FILE_SIZE;

/// A function that looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Result<String, VarError>;

/// What a config is read for, which decides whether an unset variable is an error.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Requests will be sent, so every variable has to be set.
    Polling,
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
    pub sources: Vec<Arc<SourceSpec>>,
    /// All sinks, including the default one.
    pub sinks: Vec<SinkSpec>,
}

impl Config {
    /// Reads and parses the config file at `path`.
    pub fn load(
        path: &Path,
        purpose: Purpose,
        environment: Environment,
        kinds: &Kinds,
    ) -> Result<Self> {
        let text = read_at_most(path, MAX_FILE_SIZE + 1)
            .with_context(|| format!("cannot read the config {}", path.display()))?;
        ensure!(
            text.len() as u64 <= MAX_FILE_SIZE,
            "{}: a config may have at most {}",
            path.display(),
            ByteSize(MAX_FILE_SIZE)
        );
        Self::parse(&text, path, purpose, environment, kinds)
    }

    /// Parses the text of a config. Errors name `path`, and relative paths start at its directory.
    pub fn parse(
        text: &str,
        path: &Path,
        purpose: Purpose,
        environment: Environment,
        kinds: &Kinds,
    ) -> Result<Self> {
        let document = Document::parse(text, path, purpose, environment, kinds)?;
        root::read(&document)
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

    /// Keeps only the named sources and the modules that they use. It fails if one of the sources
    /// does not exist, or if its hooks need a variable that is not set.
    pub fn retain_sources(&mut self, names: &[String]) -> Result<()> {
        for name in names {
            if let Some(message) = &self.source(name)?.hooks.unset_variable {
                return Err(Error::msg(message.clone()));
            }
        }
        self.sources.retain(|source| names.contains(&source.name));
        self.modules.retain(|module| {
            let mut sources = self.sources.iter();
            sources.any(|source| uses_module(source, &module.name))
        });
        Ok(())
    }

    /// Returns the source with this name, or an error that suggests a similar name.
    pub fn source(&self, name: &str) -> Result<&SourceSpec> {
        let found = self.sources.iter().find(|source| source.name == name);
        found.map(Arc::as_ref).with_context(|| {
            let names = self.sources.iter().map(|source| source.name.as_str());
            format!("there is no source `{name}`{}", suggestion(name, names))
        })
    }
}

/// Returns a hash by which a reload tells what has changed. It means nothing to another process.
pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn read_at_most(path: &Path, max_bytes: u64) -> io::Result<String> {
    let mut text = String::new();
    File::open(path)?
        .take(max_bytes)
        .read_to_string(&mut text)?;
    Ok(text)
}

fn uses_module(source: &SourceSpec, module: &str) -> bool {
    let mut choices = source.hooks.choices.iter();
    source.hooks.module.as_deref() == Some(module)
        || choices.any(|choice| matches!(&choice.kind, HookKind::Module(name) if name == module))
}
