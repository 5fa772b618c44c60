//! A [`BodyBuffer`] collects a body as it arrives or is decompressed. Its [`BodyPolicy`] says how
//! large the body may be, and whether a large one goes to disk.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use bytesize::ByteSize;

use crate::base::blocking;
use crate::base::temp_file::TempFile;
use crate::model::connection::FetchError;
use crate::model::response::Response;

/// A body that may go to disk does so once it is larger than this.
const MAX_BYTES_IN_MEMORY: usize = 1 << 20;
/// This much of a body on disk also stays in memory, to tell its format and to be quoted.
const START_BYTES: usize = 64 << 10;

/// What a client does with the bodies of its responses.
#[derive(Clone)]
pub struct BodyPolicy {
    /// The limit on a body, both before and after decompression.
    pub max_body: ByteSize,
    /// What the message about that limit says besides, if anything.
    pub advice: &'static str,
    /// Where a large body goes. Without this, every body stays in memory.
    pub temp_directory: Option<Arc<Path>>,
}

impl BodyPolicy {
    /// Returns the policy that keeps every body in memory.
    pub fn in_memory(max_body: ByteSize) -> Self {
        Self {
            max_body,
            advice: "",
            temp_directory: None,
        }
    }
}

/// The part of a body that has come so far.
pub struct BodyBuffer<'a> {
    policy: &'a BodyPolicy,
    /// The bytes that are not on disk.
    pending: Vec<u8>,
    on_disk: Option<OnDisk>,
    length: u64,
}

struct OnDisk {
    start: Bytes,
    file: TempFile,
}

impl<'a> BodyBuffer<'a> {
    /// Returns an empty buffer for a body that is said to have `declared_length` bytes.
    pub fn new(policy: &'a BodyPolicy, declared_length: u64) -> Result<Self, FetchError> {
        check_length(declared_length, policy)?;
        Ok(Self {
            policy,
            // No more is allocated on the server's word alone.
            pending: Vec::with_capacity(declared_length.min(MAX_BYTES_IN_MEMORY as u64) as usize),
            on_disk: None,
            length: 0,
        })
    }

    /// Adds the next bytes, and fails as soon as the body is too large.
    pub fn push(&mut self, bytes: &[u8]) -> Result<(), FetchError> {
        self.length += bytes.len() as u64;
        check_length(self.length, self.policy)?;
        self.pending.extend_from_slice(bytes);
        if self.pending.len() > MAX_BYTES_IN_MEMORY {
            self.write_pending()?;
        }
        Ok(())
    }

    /// Makes the bytes the body of `response`.
    pub fn finish(mut self, response: &mut Response) -> Result<(), FetchError> {
        if self.on_disk.is_some() {
            self.write_pending()?;
        }
        (response.body, response.file) = match self.on_disk {
            Some(OnDisk { start, file }) => (start, Some(Arc::new(file))),
            None => (self.pending.into(), None),
        };
        Ok(())
    }

    /// Moves the pending bytes to disk, if the policy allows that.
    fn write_pending(&mut self) -> Result<(), FetchError> {
        let Some(directory) = &self.policy.temp_directory else {
            return Ok(());
        };
        blocking::in_place(|| self.append_to_file(directory)).map_err(|error| {
            let directory = directory.display();
            FetchError::Transient(format!("the body cannot be kept in {directory}: {error}"))
        })
    }

    fn append_to_file(&mut self, directory: &Arc<Path>) -> io::Result<()> {
        let on_disk = match &mut self.on_disk {
            Some(on_disk) => on_disk,
            None => self.on_disk.insert(OnDisk {
                start: Bytes::copy_from_slice(&self.pending[..START_BYTES]),
                file: TempFile::create(directory.clone())?,
            }),
        };
        on_disk.file.append(&self.pending)?;
        self.pending.clear();
        Ok(())
    }
}

fn check_length(length: u64, policy: &BodyPolicy) -> Result<(), FetchError> {
    let BodyPolicy {
        max_body, advice, ..
    } = policy;
    if length > max_body.as_u64() {
        let reason = format!("the body is larger than `max_body` ({max_body}){advice}");
        return Err(FetchError::Permanent(reason));
    }
    Ok(())
}
