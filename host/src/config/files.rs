//! [`InputFiles`] reads the files that a config consists of or names, and keeps a [`FileStamp`] of
//! each. `--watch` goes by those stamps, and so does the reuse of copies in a reload.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use glob::{MatchOptions, Pattern};

use super::digest;
use super::limits::MAX_FILE_SIZE;
use super::value::ConfigValue;
use crate::base::file_stamp::FileStamp;

/// Editors and Kubernetes keep files of their own beside the user's, with a dot in front.
const MATCH_OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// The files and directories that one reading of the config has depended on, even if it failed.
#[derive(Default)]
pub struct InputFiles {
    /// The config's own files and directories, and its modules.
    stamps: Mutex<Vec<FileStamp>>,
    of_entries: Mutex<Vec<FileStamp>>,
    /// The files that values name. Many values may name one, and all get the same content.
    named: Mutex<HashMap<PathBuf, NamedFile>>,
}

/// The stamps of the files that have been named in reading the copies of one entry.
#[derive(Default)]
pub struct FilesOfEntry(Mutex<Vec<FileStamp>>);

impl FilesOfEntry {
    pub(super) fn into_stamps(self) -> Vec<FileStamp> {
        lock(&self.0).split_off(0)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

struct NamedFile {
    stamp: FileStamp,
    content: Option<Result<Vec<u8>, String>>,
}

impl InputFiles {
    /// Returns the stamps of all files and directories, with those of the entries last.
    pub fn into_stamps(self) -> Vec<FileStamp> {
        let mut stamps = lock(&self.stamps).split_off(0);
        stamps.extend(lock(&self.named).drain().map(|(_, file)| file.stamp));
        stamps.append(&mut lock(&self.of_entries));
        stamps
    }

    /// Notes a path that is about to be read.
    pub(super) fn note(&self, path: &Path) {
        lock(&self.stamps).push(FileStamp::of(path));
    }

    /// Notes the file of an entry, and returns a hash that changes with it.
    pub(super) fn note_entry(&self, path: &Path) -> u64 {
        let stamp = FileStamp::of(path);
        let digest = digest(&stamp);
        lock(&self.of_entries).push(stamp);
        digest
    }

    /// Returns the content of a file that a value names, or why it cannot be read.
    pub(super) fn read_named(
        &self,
        path: &Path,
        of_entry: Option<&FilesOfEntry>,
    ) -> Result<Vec<u8>, String> {
        self.with_named(path, |file| {
            if let Some(mut stamps) = of_entry.map(|files| lock(&files.0))
                && !stamps.contains(&file.stamp)
            {
                stamps.push(file.stamp.clone());
            }
            let read = || fs::read(path).map_err(|error| error.to_string());
            file.content.get_or_insert_with(read).clone()
        })
    }

    /// Returns a hash that changes with the files that values have named so far.
    pub(super) fn digest_of_named(&self) -> u64 {
        let named = lock(&self.named);
        let digests = named.values().map(|file| digest(&file.stamp));
        digests.fold(0, u64::wrapping_add)
    }

    /// Returns whether a file that a value has named in an earlier reading is still the same.
    pub(super) fn is_unchanged(&self, earlier: &FileStamp) -> bool {
        self.with_named(&earlier.path, |file| file.stamp == *earlier)
    }

    fn with_named<T>(&self, path: &Path, visit: impl FnOnce(&mut NamedFile) -> T) -> T {
        let mut named = lock(&self.named);
        let file = named.entry(path.into()).or_insert_with(|| NamedFile {
            stamp: FileStamp::of(path),
            content: None,
        });
        visit(file)
    }

    /// Returns the paths that match the pattern in `value`, in the order of their names. It fails if
    /// there are none, since a directory that is empty for a moment must not remove any source.
    pub(super) fn matching(&self, value: &ConfigValue) -> Result<Vec<PathBuf>> {
        let written =
            value.text_matching("a pattern like \"shops/*.toml\"", |text| !text.is_empty())?;
        let directory = Pattern::escape(&value.document.directory().to_string_lossy());
        let pattern = Path::new(&directory).join(&written);
        self.find(&pattern)
            .with_context(|| format!("`{written}`"))
            .map_err(|error| value.span.error(format!("{error:#}")))
    }

    fn find(&self, pattern: &Path) -> Result<Vec<PathBuf>> {
        // A new match changes one of the directories on the way to it.
        for directory in pattern.ancestors().skip(1) {
            let found = glob(&directory.join("."))?;
            for path in &found {
                self.note(path);
            }
            let has_wildcard = directory.to_string_lossy().contains(['*', '?', '[']);
            if !has_wildcard && !found.is_empty() {
                break;
            }
        }
        let paths = glob(pattern)?;
        ensure!(!paths.is_empty(), "no file matches this pattern");
        Ok(paths)
    }
}

fn glob(pattern: &Path) -> Result<Vec<PathBuf>> {
    let paths = match glob::glob_with(&pattern.to_string_lossy(), MATCH_OPTIONS) {
        Ok(paths) => paths,
        Err(error) => bail!("this is no pattern: {}", error.msg),
    };
    let describe = |error: glob::GlobError| {
        let message = format!("cannot read {}", error.path().display());
        anyhow::Error::new(std::io::Error::from(error)).context(message)
    };
    paths.map(|path| path.map_err(describe)).collect()
}

/// Returns the text of one of the config's TOML files.
pub fn read_toml(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_string(&mut text))
        .with_context(|| format!("cannot read the config {}", path.display()))?;
    ensure!(
        text.len() as u64 <= MAX_FILE_SIZE,
        "{}: a config may have at most {}",
        path.display(),
        ByteSize(MAX_FILE_SIZE)
    );
    Ok(text)
}
