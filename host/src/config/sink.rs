//! Reads the `[sinks.NAME]` tables into [`SinkSpec`]s. Each kind reads its own keys, through a
//! [`SinkReader`].

use std::path::Path;
use std::path::PathBuf;

use anyhow::Result;

use super::connection::Connections;
use super::document::{ConfigTable, Document};
use super::value::ConfigValue;
use super::{digest, refuse_cycle};
use crate::model::sink::SinkSpec;
use crate::model::storage::StoreLocation;

/// The name and the kind of the sink that exists without a table.
pub const DEFAULT_SINK: &str = "stdout";

/// What a kind of sink reads its table with, and what it may know of the rest of the config.
pub struct SinkReader<'a, 'r> {
    /// The sink's name.
    pub name: &'a str,
    pub table: ConfigTable<'a>,
    /// The `[connections.NAME]` tables.
    pub connections: &'r Connections<'a>,
    /// The names of all sinks, this one included.
    pub sink_names: &'r [&'a str],
    pub has_others_of_its_kind: bool,
    state: &'r StoreLocation,
    /// The files that are in use, each with the words for its user.
    files: &'r mut Vec<(PathBuf, String)>,
}

impl SinkReader<'_, '_> {
    /// Returns whether the state is in PostgreSQL, so that any node may run the sink.
    pub fn has_shared_state(&self) -> bool {
        matches!(self.state, StoreLocation::Shared(_))
    }

    /// Reads the path of a file that the sink will write. It fails if the config, the state or
    /// another sink has that file.
    pub fn claim_file(&mut self, value: &ConfigValue) -> Result<PathBuf> {
        let path = value.path()?;
        let file = identity(&path);
        if let Some((_, user)) = self.files.iter().find(|(other, _)| *other == file) {
            let message = format!("{} is already the file of {user}", path.display());
            return Err(value.span.error(message));
        }
        self.files.push((file, format!("the sink `{}`", self.name)));
        Ok(path)
    }
}

/// Reads all sinks, and adds the default one unless a table has its name.
pub(super) fn read_all<'a>(
    tables: Vec<(&'a str, ConfigTable<'a>)>,
    connections: &Connections<'a>,
    state: &StoreLocation,
    document: &Document,
) -> Result<Vec<SinkSpec>> {
    let kinds: Vec<_> = document
        .kinds
        .sinks
        .iter()
        .map(|kind| (kind.name, kind))
        .collect();
    let sink_names: Vec<_> = tables
        .iter()
        .map(|(name, _)| *name)
        .chain([DEFAULT_SINK])
        .collect();
    let written_kinds: Vec<_> = tables
        .iter()
        .filter_map(|(_, table)| table.kind())
        .collect();
    let mut files = reserved_files(document.path, state);
    let mut sinks = Vec::new();
    for (name, mut table) in tables {
        let kind = table.read("kind", |value| value.one_of(&kinds))?;
        let kind = table.require("kind", kind)?;
        let mut of_its_kind = written_kinds
            .iter()
            .filter(|other| other.eq_ignore_ascii_case(kind.name));
        let mut reader = SinkReader {
            name,
            table,
            connections,
            sink_names: &sink_names,
            has_others_of_its_kind: of_its_kind.nth(1).is_some(),
            state,
            files: &mut files,
        };
        let sink = (kind.read)(&mut reader)?;
        // An unknown key is refused even if the kind has forgotten to ask.
        reader.table.finish()?;
        let digest = digest((reader.table.digest(), sink.digest()));
        sinks.push(SinkSpec {
            name: name.into(),
            kind: kind.name,
            digest,
            sink,
        });
    }
    if sinks.iter().all(|sink| sink.name != DEFAULT_SINK) {
        let sink = (document.kinds.default_sink)();
        sinks.push(SinkSpec {
            name: DEFAULT_SINK.into(),
            kind: DEFAULT_SINK,
            digest: 0,
            sink,
        });
    }
    refuse_follower_cycles(&sinks)?;
    Ok(sinks)
}

/// Returns the files that no sink may write to, each with the words for its user.
fn reserved_files(config: &Path, state: &StoreLocation) -> Vec<(PathBuf, String)> {
    let mut files = vec![(identity(config), "the config".to_owned())];
    if let StoreLocation::File(path) = state {
        for ending in ["", "-wal", "-shm", ".lock", ".lock-setup"] {
            let file = format!("{}{ending}", identity(path).display());
            files.push((file.into(), "the state".into()));
        }
    }
    files
}

fn refuse_follower_cycles(sinks: &[SinkSpec]) -> Result<()> {
    let followers_of = |name: &str| {
        let followers = sinks
            .iter()
            .filter(|spec| spec.name == name)
            .flat_map(|spec| spec.sink.followers());
        let specs =
            followers.filter_map(|follower| sinks.iter().find(|spec| spec.id() == follower));
        specs.map(|spec| spec.name.as_str()).collect()
    };
    for spec in sinks {
        let Some(endpoint) = spec.sink.endpoint() else {
            continue;
        };
        refuse_cycle(&spec.name, followers_of).map_err(|circle| {
            endpoint
                .span
                .error(format!("`errors` and `responses` go in a circle: {circle}"))
        })?;
    }
    Ok(())
}

/// The same for two spellings of one file, which may not exist yet.
fn identity(path: &Path) -> PathBuf {
    let in_real_folder = || {
        Some(
            std::path::absolute(path)
                .ok()?
                .parent()?
                .canonicalize()
                .ok()?
                .join(path.file_name()?),
        )
    };
    path.canonicalize()
        .ok()
        .or_else(in_real_folder)
        .unwrap_or_else(|| path.into())
}
