//! `poller state export` and `import`

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::log;
use crate::base::text::count;
use crate::config::Config;
use crate::model::storage::StoreLocation;
use crate::store::{Access, Store};

pub async fn export(config: &Config, file: Option<PathBuf>) -> Result<()> {
    if let StoreLocation::File(path) = &config.state {
        ensure!(path.exists(), "there is no {}", config.state);
        let is_the_state = |file: &PathBuf| file.canonicalize().ok() == path.canonicalize().ok();
        ensure!(
            !file.as_ref().is_some_and(is_the_state),
            "that is the state itself; name another file"
        );
    }
    let store = Store::open(&config.state, Access::Read)?;
    let rows = match file.filter(|file| file != Path::new("-")) {
        None => store.export(BufWriter::new(io::stdout())).await?,
        Some(path) => {
            // An older backup stays until this one is whole. The file is its owner's alone, as it holds tokens.
            let unwritable = || format!("cannot write {}", path.display());
            ensure!(
                path.metadata().ok().is_none_or(|old| old.is_file()),
                "{} is not a regular file",
                path.display()
            );
            let folder = std::path::absolute(&path)?
                .parent()
                .map(Path::to_owned)
                .with_context(unwritable)?;
            let draft = tempfile::NamedTempFile::new_in(&folder).with_context(unwritable)?;
            let rows = store.export(BufWriter::new(draft.reopen()?)).await?;
            draft.as_file().sync_all().with_context(unwritable)?;
            draft.persist(&path).with_context(unwritable)?;
            File::open(folder)?.sync_all()?;
            rows
        }
    };
    log::say(&format!("{} exported", count(rows, "record")));
    Ok(())
}

pub async fn import(config: &Config, file: Option<PathBuf>, replaces: bool) -> Result<()> {
    let input: Box<dyn BufRead + Send> = match file.filter(|file| file != Path::new("-")) {
        Some(path) => Box::new(BufReader::new(
            File::open(&path).with_context(|| format!("cannot read {}", path.display()))?,
        )),
        None => {
            ensure!(
                !io::stdin().is_terminal(),
                "name the export's file, or pipe it in"
            );
            Box::new(BufReader::new(io::stdin()))
        }
    };
    let rows = Store::open(&config.state, Access::Alone)?
        .import(input, replaces)
        .await?;
    log::say(&format!("{} imported", count(rows, "record")));
    Ok(())
}
