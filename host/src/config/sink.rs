//! `[sinks.NAME]`

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::document::Table;

/// The sink that is there without being defined.
pub const DEFAULT_SINK: &str = "stdout";

#[derive(Debug, Clone)]
pub struct Sink {
    pub name: String,
    pub kind: SinkKind,
}

#[derive(Debug, Clone)]
pub enum SinkKind {
    Stdout,
    File(PathBuf),
}

#[derive(Clone, Copy)]
enum KindName {
    Stdout,
    File,
}

pub(super) fn read_all(
    tables: Vec<(&str, Table)>,
    state: &Path,
    config: &Path,
) -> Result<Vec<Sink>> {
    let state_files = ["", "-wal", "-shm", ".lock", ".lock-setup"]
        .map(|ending| format!("{}{ending}", identity(state).display()));
    let mut taken =
        Vec::from(state_files.map(|file| (PathBuf::from(file), "the state".to_owned())));
    taken.push((identity(config), "the config".into()));
    let mut sinks = Vec::new();
    for (name, mut table) in tables {
        let kind = table.read("kind", |value| {
            value.one_of(&[("stdout", KindName::Stdout), ("file", KindName::File)])
        })?;
        let path = table.get("path");
        table.finish()?;
        let kind = match (table.require("kind", kind)?, path) {
            (KindName::Stdout, None) => SinkKind::Stdout,
            (KindName::Stdout, Some(path)) => {
                return Err(path.place.error("only a \"file\" sink has a path"));
            }
            (KindName::File, path) => {
                let value = table.require("path", path)?;
                let path = value.path()?;
                let file = identity(&path);
                if let Some((_, user)) = taken.iter().find(|(other, _)| *other == file) {
                    return Err(value
                        .place
                        .error(format!("{} is already the file of {user}", path.display())));
                }
                taken.push((file, format!("the sink `{name}`")));
                SinkKind::File(path)
            }
        };
        sinks.push(Sink { name: name.into(), kind });
    }
    if sinks.iter().all(|sink| sink.name != DEFAULT_SINK) {
        sinks.push(Sink { name: DEFAULT_SINK.into(), kind: SinkKind::Stdout });
    }
    Ok(sinks)
}

/// The same for two spellings of one file, which may not exist yet.
fn identity(path: &Path) -> PathBuf {
    let in_real_folder = || {
        Some(std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    path.canonicalize().ok().or_else(in_real_folder).unwrap_or_else(|| path.into())
}
