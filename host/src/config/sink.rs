//! Reads the `[sinks.NAME]` tables into [`SinkSpec`]s. Each kind reads its own keys, through a
//! [`SinkReader`].

use std::path::{self, Path, PathBuf};

use anyhow::Result;

use super::connection::Connections;
use super::cycle::find_cycle;
use super::digest;
use super::document::Document;
use super::kinds::SinkKind;
use super::table::{ConfigTable, NamedTables};
use super::value::ConfigValue;
use crate::model::sink::SinkSpec;
use crate::model::storage::StoreLocation;

/// The name and the kind of the sink that exists without a table.
pub const DEFAULT_SINK: &str = "stdout";
/// A SQLite state has a file for each of these endings of its path.
const STATE_FILE_SUFFIXES: [&str; 5] = ["", "-wal", "-shm", ".lock", ".lock-setup"];

/// What a kind of sink reads its table with, and what it may know of the rest of the config.
pub struct SinkReader<'a, 'r> {
    /// The sink's name.
    pub name: &'a str,
    pub table: ConfigTable<'a>,
    /// The `[connections.NAME]` tables.
    pub connections: &'r Connections<'a>,
    /// The names of all sinks, this one included.
    pub sink_names: &'r [&'a str],
    /// Whether another table has the same `kind`.
    #[cfg_attr(not(feature = "nats"), expect(dead_code))]
    pub has_others_of_its_kind: bool,
    state: &'r StoreLocation,
    claimed_files: &'r mut Vec<ClaimedFile>,
}

/// A file that is in use, so that no further sink may write to it.
struct ClaimedFile {
    canonical_path: PathBuf,
    /// The words by which an error names the file's user, such as "the state".
    owner: String,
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
        let canonical_path = canonicalize(&path);
        let mut claims = self.claimed_files.iter();
        if let Some(claim) = claims.find(|claim| claim.canonical_path == canonical_path) {
            let message = format!("{} is already the file of {}", path.display(), claim.owner);
            return Err(value.span.error(message));
        }
        self.claimed_files.push(ClaimedFile {
            canonical_path,
            owner: format!("the sink `{}`", self.name),
        });
        Ok(path)
    }

    fn read_spec(mut self, kind: &SinkKind) -> Result<SinkSpec> {
        let sink = (kind.read)(&mut self)?;
        // An unknown key is refused even if the kind has forgotten to call `finish`.
        self.table.finish()?;
        Ok(SinkSpec {
            name: self.name.into(),
            kind: kind.name,
            digest: digest((self.table.digest(), sink.digest())),
            sink,
        })
    }
}

/// Reads all sinks, and adds the default one unless a table has its name.
pub fn read_all<'a>(
    tables: NamedTables<'a>,
    connections: &Connections<'a>,
    state: &StoreLocation,
    document: &Document,
) -> Result<Vec<SinkSpec>> {
    let mut sink_names: Vec<_> = tables.iter().map(|(name, _)| *name).collect();
    sink_names.push(DEFAULT_SINK);
    let written_kinds: Vec<_> = tables
        .iter()
        .filter_map(|(_, table)| table.kind())
        .collect();
    let mut claimed_files = reserved_files(document.path, state);

    let mut sinks = Vec::new();
    for (name, mut table) in tables {
        let kind = table.read_kind(document.reading.kinds.sinks, |kind| kind.name)?;
        let sinks_of_kind = written_kinds
            .iter()
            .filter(|written| written.eq_ignore_ascii_case(kind.name))
            .count();
        let reader = SinkReader {
            name,
            table,
            connections,
            sink_names: &sink_names,
            has_others_of_its_kind: sinks_of_kind > 1,
            state,
            claimed_files: &mut claimed_files,
        };
        sinks.push(reader.read_spec(kind)?);
    }
    if sinks.iter().all(|sink| sink.name != DEFAULT_SINK) {
        sinks.push(SinkSpec {
            name: DEFAULT_SINK.into(),
            kind: DEFAULT_SINK,
            digest: 0,
            sink: (document.reading.kinds.default_sink)(),
        });
    }
    refuse_follower_cycles(&sinks)?;
    Ok(sinks)
}

/// Returns the files of the config and the state, which no sink may write to.
fn reserved_files(config: &Path, state: &StoreLocation) -> Vec<ClaimedFile> {
    let mut files = vec![ClaimedFile {
        canonical_path: canonicalize(config),
        owner: "the config".into(),
    }];
    if let StoreLocation::File(path) = state {
        let database = canonicalize(path);
        for suffix in STATE_FILE_SUFFIXES {
            files.push(ClaimedFile {
                canonical_path: format!("{}{suffix}", database.display()).into(),
                owner: "the state".into(),
            });
        }
    }
    files
}

/// Fails if a sink's replies or dead letters would come back to it.
fn refuse_follower_cycles(sinks: &[SinkSpec]) -> Result<()> {
    for spec in sinks {
        if let Some(endpoint) = spec.sink.endpoint()
            && let Some(cycle) = find_cycle(&spec.name, |name| follower_names(name, sinks))
        {
            let message = format!("`errors` and `responses` go in a circle: {cycle}");
            return Err(endpoint.span.error(message));
        }
    }
    Ok(())
}

/// Returns the names of the sinks that get the replies and dead letters of the sink `name`.
fn follower_names<'s>(name: &str, sinks: &'s [SinkSpec]) -> Vec<&'s str> {
    sinks
        .iter()
        .filter(|spec| spec.name == name)
        .flat_map(|spec| spec.sink.followers())
        .filter_map(|follower| sinks.iter().find(|spec| spec.id() == follower))
        .map(|spec| spec.name.as_str())
        .collect()
}

/// Returns the same path for any two spellings of one file, which need not exist yet.
fn canonicalize(path: &Path) -> PathBuf {
    match path.canonicalize() {
        Ok(canonical) => canonical,
        Err(_) => canonicalize_directory_of(path).unwrap_or_else(|| path.into()),
    }
}

/// Returns the file's name joined to the canonical path of its directory, if that exists.
fn canonicalize_directory_of(file: &Path) -> Option<PathBuf> {
    let absolute = path::absolute(file).ok()?;
    let directory = absolute.parent()?.canonicalize().ok()?;
    Some(directory.join(file.file_name()?))
}
