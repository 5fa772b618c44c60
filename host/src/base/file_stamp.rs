//! A [`FileStamp`] tells whether a file or a directory has changed, without reading it.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// A path, and a hash of what the file system said about it at one moment. Symbolic links are
/// followed, so swapping one is a change too.
#[derive(Clone, PartialEq, Hash)]
pub struct FileStamp {
    pub path: Box<Path>,
    metadata: u64,
}

impl FileStamp {
    /// Returns the stamp that a path has now. One that cannot be reached has a stamp too.
    pub fn of(path: &Path) -> Self {
        Self {
            path: path.into(),
            metadata: hash_metadata(path),
        }
    }

    /// Takes the stamp anew, and returns whether it has changed.
    pub fn renew(&mut self) -> bool {
        let old = self.metadata;
        self.metadata = hash_metadata(&self.path);
        self.metadata != old
    }
}

fn hash_metadata(path: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    if let Ok(file) = fs::metadata(path) {
        (file.dev(), file.ino(), file.size()).hash(&mut hasher);
        (
            file.mtime(),
            file.mtime_nsec(),
            file.ctime(),
            file.ctime_nsec(),
        )
            .hash(&mut hasher);
    }
    hasher.finish()
}
