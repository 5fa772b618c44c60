//! Real traffic as a regression test: each response is saved with what the hooks made of it.
//!
//! A recording is `SOURCE/NUMBER.json`, and the body beside it as `NUMBER.body`. Neither holds a
//! secret, so they can be committed.
//!
//! The [`Recorder`] saves each [`Entry`]. A replay finds the entries with [`list`], runs the hooks
//! on them again, and shows the [`differences`].

mod diff;
mod entry;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fs, io};

use anyhow::{Context, Result};

pub use diff::differences;
pub use entry::Entry;

/// Saves the responses of a run to a directory.
pub struct Recorder {
    directory: PathBuf,
    /// The number of each source's newest entry.
    last_numbers: Mutex<HashMap<String, u64>>,
}

impl Recorder {
    /// Opens a directory for recording. New entries are added to those that it already has.
    pub fn open(directory: &Path) -> Result<Self> {
        create_directory(directory)?;
        let last_numbers = list(directory)?
            .into_iter()
            .map(|file| (file.source, file.number))
            .collect();
        Ok(Self {
            directory: directory.into(),
            last_numbers: Mutex::new(last_numbers),
        })
    }

    /// Writes an entry as the next one of its source.
    pub(super) fn save(&self, source: &str, entry: &Entry) -> Result<()> {
        let number = self.next_number(source);
        let directory = self.directory.join(source);
        create_directory(&directory)?;
        entry.write(&directory.join(format!("{number:06}.json")))
    }

    fn next_number(&self, source: &str) -> u64 {
        let mut last_numbers = self.last_numbers.lock().expect("no holder panics");
        let number = last_numbers.entry(source.into()).or_default();
        *number += 1;
        *number
    }
}

/// The file of one recorded entry. The order of the fields is the sort order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryFile {
    pub source: String,
    number: u64,
    pub path: PathBuf,
}

impl EntryFile {
    /// Returns the entry at `path` in a source's directory, or `None` if it is some other file.
    fn parse(source_directory: &Path, path: PathBuf) -> Option<Self> {
        let file_name = path.file_name()?.to_str()?;
        let number = file_name.strip_suffix(".json")?.parse().ok()?;
        let source = source_directory.file_name()?.to_str()?.into();
        Some(Self {
            source,
            number,
            path,
        })
    }
}

/// Returns the entries in a directory, by source and then in the order of recording.
pub fn list(directory: &Path) -> Result<Vec<EntryFile>> {
    let mut files = Vec::new();
    for source_directory in children(directory)? {
        if !source_directory.is_dir() {
            continue;
        }
        for path in children(&source_directory)? {
            files.extend(EntryFile::parse(&source_directory, path));
        }
    }
    files.sort();
    Ok(files)
}

/// Returns the paths of all that is in a directory.
fn children(directory: &Path) -> Result<Vec<PathBuf>> {
    let paths: io::Result<_> = fs::read_dir(directory)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    paths.with_context(|| cannot_read(directory))
}

fn create_directory(directory: &Path) -> Result<()> {
    fs::create_dir_all(directory).with_context(|| cannot_write(directory))
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read the recording {}", path.display())
}

fn cannot_write(path: &Path) -> String {
    format!("cannot record to {}", path.display())
}
