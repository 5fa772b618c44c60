//! A [`TempFile`] holds bytes that are too many for memory.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

/// A file that has no name, so that it is gone with its process however that ends.
pub struct TempFile {
    file: File,
    length: u64,
    directory: Arc<Path>,
}

impl TempFile {
    /// Creates an empty file on the disk that holds `directory`.
    pub fn create(directory: Arc<Path>) -> io::Result<Self> {
        Ok(Self {
            file: tempfile::tempfile_in(&directory)?,
            length: 0,
            directory,
        })
    }

    /// Creates another empty file on the same disk.
    pub fn create_sibling(&self) -> io::Result<Self> {
        Self::create(self.directory.clone())
    }

    /// Adds bytes at the end.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Returns the number of bytes.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Returns a reader of the bytes in `range`. Several threads may read at once.
    pub fn reader(&self, range: Range<u64>) -> impl Read + '_ {
        let length = range.end - range.start;
        let reader = OffsetReader {
            file: &self.file,
            offset: range.start,
        };
        reader.take(length)
    }
}

/// Reads a file from an offset of its own, and not from the one that the file's handle has.
struct OffsetReader<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for OffsetReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}
