//! `poller state export` and `import`, which copy the whole [`Store`] to or from a file or a pipe.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::log;
use crate::base::text::count;
use crate::config::Config;
use crate::model::storage::StoreLocation;
use crate::store::{Access, Store};

/// What an import does about a store that is not empty.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ExistingState {
    Refuse,
    Replace,
}

/// Writes the whole state to `file`, or else to standard output.
pub(super) async fn export(config: &Config, file: Option<PathBuf>) -> Result<()> {
    if let StoreLocation::File(state_path) = &config.state {
        ensure!(state_path.exists(), "there is no {}", config.state);
        if let Some(file) = &file {
            ensure!(
                file.canonicalize().ok() != state_path.canonicalize().ok(),
                "that is the state itself; name another file"
            );
        }
    }
    let store = Store::open(&config.state, Access::Read)?;
    let records = match unless_dash(file) {
        Some(path) => export_to_file(&store, &path).await?,
        None => store.export(BufWriter::new(io::stdout())).await?,
    };
    log::say(&format!("{} exported", count(records, "record")));
    Ok(())
}

/// Exports to a temporary file and renames that, so an older backup stays until this one is whole.
/// Only its owner can read the file, as it holds tokens. Returns the number of records.
async fn export_to_file(store: &Store, path: &Path) -> Result<u64> {
    let cannot_write = || format!("cannot write {}", path.display());
    if let Ok(existing) = path.metadata() {
        ensure!(
            existing.is_file(),
            "{} is not a regular file",
            path.display()
        );
    }
    let absolute_path = path::absolute(path)?;
    let directory = absolute_path.parent().with_context(cannot_write)?;
    let temporary = NamedTempFile::new_in(directory).with_context(cannot_write)?;
    let records = store.export(BufWriter::new(temporary.reopen()?)).await?;
    temporary.as_file().sync_all().with_context(cannot_write)?;
    temporary.persist(path).with_context(cannot_write)?;
    File::open(directory)?.sync_all()?;
    Ok(records)
}

/// Reads an export from `file`, or else from standard input, into the store.
pub(super) async fn import(
    config: &Config,
    file: Option<PathBuf>,
    existing: ExistingState,
) -> Result<()> {
    let input = open_input(file)?;
    let replaces = existing == ExistingState::Replace;
    let records = Store::open(&config.state, Access::Exclusive)?
        .import(input, replaces)
        .await?;
    log::say(&format!("{} imported", count(records, "record")));
    Ok(())
}

fn open_input(file: Option<PathBuf>) -> Result<Box<dyn BufRead + Send>> {
    if let Some(path) = unless_dash(file) {
        let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
        return Ok(Box::new(BufReader::new(file)));
    }
    ensure!(
        !io::stdin().is_terminal(),
        "name the export's file, or pipe it in"
    );
    Ok(Box::new(BufReader::new(io::stdin())))
}

/// Returns `None` for the file name `-`, which stands for standard input or output.
fn unless_dash(file: Option<PathBuf>) -> Option<PathBuf> {
    file.filter(|file| file != Path::new("-"))
}
