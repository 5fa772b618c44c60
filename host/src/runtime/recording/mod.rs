//! Real traffic as a regression test: each response is saved with what the hooks made of it.
//!
//! A recording is `SOURCE/NUMBER.json`, and the body beside it as `NUMBER.body`. Neither holds a
//! secret, so they can be committed.

mod diff;
mod entry;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};

pub use diff::differences;
pub use entry::Entry;

pub struct Recorder {
    folder: PathBuf,
    /// By source.
    last_numbers: Mutex<HashMap<String, u64>>,
}

impl Recorder {
    /// Adds to what the folder already has.
    pub fn open(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot record to {}", folder.display()))?;
        let last_numbers = list(folder)?
            .into_iter()
            .map(|file| (file.source, file.number))
            .collect();
        Ok(Self {
            folder: folder.into(),
            last_numbers: Mutex::new(last_numbers),
        })
    }

    pub fn save(&self, source: &str, entry: &Entry) -> Result<()> {
        let mut numbers = self.last_numbers.lock().expect("no holder panics");
        let number = *numbers
            .entry(source.into())
            .and_modify(|last| *last += 1)
            .or_insert(1);
        drop(numbers);
        let folder = self.folder.join(source);
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot record to {}", folder.display()))?;
        entry.write(&folder.join(format!("{number:06}.json")))
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryFile {
    pub source: String,
    number: u64,
    pub path: PathBuf,
}

/// By source, and then in the order of recording.
pub fn list(folder: &Path) -> Result<Vec<EntryFile>> {
    let children = |folder: &Path| {
        let paths = fs::read_dir(folder).and_then(|entries| {
            entries
                .map(|entry| Ok(entry?.path()))
                .collect::<std::io::Result<Vec<_>>>()
        });
        paths.with_context(|| format!("cannot read the recording {}", folder.display()))
    };
    let mut files = Vec::new();
    for source in children(folder)?.into_iter().filter(|path| path.is_dir()) {
        files.extend(children(&source)?.into_iter().filter_map(|path| {
            let number = path
                .file_name()?
                .to_str()?
                .strip_suffix(".json")?
                .parse()
                .ok()?;
            Some(EntryFile {
                source: source.file_name()?.to_str()?.into(),
                number,
                path,
            })
        }));
    }
    files.sort();
    Ok(files)
}
