//! The top level of the config: [`ROOT`] declares its tables, and [`read`] makes a [`Config`] of
//! them. Each table is read after those that it can refer to.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::admin::{self, ADMIN};
use super::connection::{self, CONNECTION};
use super::document::Document;
use super::kinds::KindFamily;
use super::module::{self, MODULE};
use super::shape::{ConfigKey, Shape};
use super::source::{self, Definitions, SOURCE};
use super::state::{self, STATE};
use super::value::ConfigValue;
use super::{Config, chains, sink};

/// The shape of the whole file.
pub const ROOT: Shape = Shape::Table(&[&[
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
        Shape::Map(&Shape::Table(&[CONNECTION])),
        "What several sources and sinks share, by name.",
    ),
    ConfigKey("sources", Shape::Map(&SOURCE), "What is polled, by name."),
    ConfigKey(
        "sinks",
        Shape::Map(&Shape::Kinds(KindFamily::Sink)),
        "Where events go, by name.",
    ),
]]);

/// Reads and checks every table of the document.
pub fn read(document: &Document) -> Result<Config> {
    let mut root = document.root(ROOT);
    let state = root.read("state", ConfigValue::table)?;
    let admin = root.read("admin", ConfigValue::table)?;
    // An error in one of these four is reported only when that table's turn comes, below.
    let modules = root.read("modules", ConfigValue::named_tables);
    let connections = root.read("connections", ConfigValue::named_tables);
    let sources = root.read("sources", ConfigValue::named_tables);
    let sinks = root.read("sinks", ConfigValue::named_tables);
    root.finish()?;

    let state = state::read(state, document.directory())?;
    let admin = match admin {
        Some(table) => admin::read(table)?,
        None => None,
    };
    let (modules, jq_limits) = module::read_all(modules?.unwrap_or_default())?;
    let connections = connection::read_all(connections?.unwrap_or_default())?;
    let sink_tables = sinks?.unwrap_or_default();
    let sinks = sink::read_all(sink_tables, &connections, &state.location, document)?;

    let definitions = Definitions {
        connections,
        modules: &modules,
        sinks: &sinks,
    };
    let mut sources = source::read_all(sources?.unwrap_or_default(), &definitions)?;
    chains::link(&mut sources, &sinks)?;
    ensure!(
        !sources.is_empty(),
        "{}: there is no source; add a [sources.NAME] table with a `url`",
        document.path.display()
    );

    Ok(Config {
        state: state.location,
        admin,
        max_outbox: state.max_outbox,
        modules,
        jq_limits,
        sources: sources.into_iter().map(Arc::new).collect(),
        sinks,
    })
}
