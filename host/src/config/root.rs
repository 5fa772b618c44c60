//! The top level of the config: [`ROOT`] declares its tables, and [`read`] makes a [`Config`] of
//! those in all of its files. Each table is read after those that it can refer to.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, ensure};

use super::admin::{self, ADMIN};
use super::connection::{CONNECTION, Connections};
use super::document::Document;
use super::kinds::KindFamily;
use super::module::{self, MODULE};
use super::shape::{ConfigKey, Shape};
use super::source::{Definitions, SOURCE};
use super::state::{self, STATE};
use super::table::{ConfigTable, NamedTables};
use super::{Config, chains, copies, digest, entries, files, sink};

/// The shape of the whole file.
pub const ROOT: Shape = Shape::Table(&[&[
    ConfigKey(
        "include",
        Shape::OneOrMany(&Shape::Text),
        "Further files of tables, by patterns like conf.d/*.toml.",
    ),
    ConfigKey(
        "state",
        STATE,
        "Where watermarks, keys and undelivered events are kept.",
    ),
    ConfigKey("admin", ADMIN, "The web page, /metrics and /healthz."),
    ConfigKey(
        "modules",
        Shape::Map(&MODULE),
        "WebAssembly modules, by name.",
    ),
    ConfigKey(
        "connections",
        Shape::Map(&Shape::Table(&[CONNECTION, entries::KEYS])),
        "What several sources and sinks share, by name.",
    ),
    ConfigKey("sources", Shape::Map(&SOURCE), "What is polled, by name."),
    ConfigKey(
        "sinks",
        Shape::Map(&Shape::Kinds(KindFamily::Sink)),
        "Where events go, by name.",
    ),
]]);

/// The top-level tables of all of the config's files.
#[derive(Default)]
struct Tables<'a> {
    state: Option<ConfigTable<'a>>,
    admin: Option<ConfigTable<'a>>,
    modules: NamedTables<'a>,
    connections: NamedTables<'a>,
    sources: NamedTables<'a>,
    sinks: NamedTables<'a>,
}

/// Reads and checks every table of the document, and of the files that it includes.
pub fn read(document: &Document) -> Result<Config> {
    let paths = included_paths(document)?;
    let texts = paths.iter().map(|path| files::read_toml(path));
    let texts = texts.collect::<Result<Vec<_>>>()?;
    let included = texts
        .iter()
        .zip(&paths)
        .map(|(text, path)| document.parse_other(text, path));
    let included = included.collect::<Result<Vec<_>>>()?;

    let mut tables = Tables::default();
    tables.add(document)?;
    for document in &included {
        if let Some(include) = document.root(ROOT).peek("include") {
            return Err(include.span.error("only the main config can include files"));
        }
        tables.add(document)?;
    }
    tables.refuse_duplicates()?;
    tables.read(document)
}

/// Returns the files that `include` names, each of them once and without the config itself.
fn included_paths(document: &Document) -> Result<Vec<PathBuf>> {
    let Some(include) = document.root(ROOT).peek("include") else {
        return Ok(Vec::new());
    };
    let mut paths = include
        .list_of(|pattern| document.reading.files.matching(pattern))?
        .concat();
    let identity = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    let mut seen = HashSet::from([identity(document.path)]);
    paths.retain(|path| seen.insert(identity(path)));
    for path in &paths {
        document.reading.files.note(path);
    }
    Ok(paths)
}

impl<'a> Tables<'a> {
    /// Adds the tables of one file.
    fn add(&mut self, document: &'a Document<'a>) -> Result<()> {
        let mut root = document.root(ROOT);
        root.get("include");
        let single = [("state", &mut self.state), ("admin", &mut self.admin)];
        let single = single.map(|(key, table)| (root.get(key), table));
        let named = [
            ("modules", &mut self.modules),
            ("connections", &mut self.connections),
            ("sinks", &mut self.sinks),
            ("sources", &mut self.sources),
        ];
        let named = named.map(|(key, tables)| (root.get(key), tables));
        root.finish()?;

        for (value, slot) in single {
            let Some(value) = value else { continue };
            let table = value.table()?;
            if let Some(first) = slot {
                return Err(defined_twice(first, &table));
            }
            *slot = Some(table);
        }
        for (value, tables) in named {
            if let Some(value) = value {
                tables.extend(value.named_tables()?);
            }
        }
        Ok(())
    }

    fn refuse_duplicates(&self) -> Result<()> {
        for tables in [&self.modules, &self.connections, &self.sinks, &self.sources] {
            let mut by_name = HashMap::new();
            for (name, table) in tables {
                if let Some(first) = by_name.insert(name, table) {
                    return Err(defined_twice(first, table));
                }
            }
        }
        Ok(())
    }

    /// Returns a hash of the tables that a source can refer to.
    fn context_of_copies(&self) -> u64 {
        let referred_to = self.modules.iter().chain(&self.sinks);
        let names: Vec<_> = referred_to.map(|(_, table)| table.span.key()).collect();
        let connections: Vec<_> = self
            .connections
            .iter()
            .map(|(_, table)| table.written_digest())
            .collect();
        digest((names, connections))
    }

    /// Reads the tables. `document` is the main file.
    fn read(self, document: &Document) -> Result<Config> {
        let context = self.context_of_copies();
        let state = state::read(self.state, document.directory())?;
        let admin = match self.admin {
            Some(table) => admin::read(table)?,
            None => None,
        };
        let (modules, jq_limits) = module::read_all(self.modules)?;
        let connections = Connections::read(self.connections)?;
        let context = digest((context, document.reading.files.digest_of_named()));
        let sinks = sink::read_all(self.sinks, &connections, &state.location, document)?;

        let definitions = Definitions {
            connections,
            modules: &modules,
            sinks: &sinks,
        };
        let mut sources = copies::read_all(&self.sources, &definitions, context)?;
        chains::link(&mut sources, &sinks)?;
        ensure!(
            !self.sources.is_empty(),
            "{}: there is no source; add a [sources.NAME] table with a `url`",
            document.path.display()
        );

        Ok(Config {
            state: state.location,
            admin,
            max_outbox: state.max_outbox,
            modules,
            jq_limits,
            sources: sources.specs,
            broken_entries: sources.broken_entries,
            sinks,
        })
    }
}

fn defined_twice(first: &ConfigTable, second: &ConfigTable) -> Error {
    let place = first.span.describe_line();
    second
        .span
        .error(format!("this is already defined at {place}"))
}
