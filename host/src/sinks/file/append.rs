//! Appends one batch to the file, and returns the new [`Checkpoint`].
//!
//! Lines go only into a file that the stored checkpoint names. So if the file is new, rotated or
//! truncated, the first call only returns a checkpoint for it, and the next call writes the batch.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::recover::recover_written;
use crate::model::sink::Written;

const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(2);

/// The file that the sink writes to, and how far it has got. This is stored as JSON.
#[derive(Serialize, Deserialize)]
struct Checkpoint {
    /// The directory in which to look for the file once it has been renamed.
    #[serde(rename = "folder")]
    directory: PathBuf,
    /// The file's identity. The device's number is left out, since it can change at a reboot.
    inode: u64,
    /// The file's length after the last acknowledged write.
    length: u64,
    /// How many bytes of the next lines are in the file that this one replaced.
    written_elsewhere: usize,
}

/// What one call has achieved.
enum Progress {
    /// The lines are in the file, and synced.
    Appended(Checkpoint),
    /// The file is a new one. Its checkpoint must be stored before any line goes into it.
    Switched(Checkpoint),
}

/// Appends whatever part of `lines` the file at `path` lacks, or asks for the batch again with a
/// checkpoint for a new file. This blocks.
pub fn write_batch(path: &Path, checkpoint: Option<&[u8]>, lines: &[u8]) -> Result<Written> {
    let previous = checkpoint
        .map(serde_json::from_slice::<Checkpoint>)
        .transpose()?;
    let progress = append_or_switch(path, previous, lines)
        .with_context(|| format!("cannot write to {}", path.display()))?;
    let (Progress::Appended(checkpoint) | Progress::Switched(checkpoint)) = &progress;
    Ok(Written {
        checkpoint: Some(serde_json::to_vec(checkpoint)?),
        wants_batch_again: matches!(progress, Progress::Switched(_)),
        ..Written::default()
    })
}

fn append_or_switch(path: &Path, previous: Option<Checkpoint>, lines: &[u8]) -> Result<Progress> {
    if let Ok(metadata) = fs::metadata(path) {
        ensure!(metadata.is_file(), "it is not a regular file");
    }
    // The file is opened anew for each write, which is all it takes to follow a rotation.
    let file = open_or_create(path)?;
    let canonical_path = path.canonicalize()?;
    let directory = canonical_path.parent().context("it has no folder")?;
    let metadata = file.metadata()?;

    if let Some(previous) = &previous
        && previous.inode == metadata.ino()
        && previous.length <= metadata.len()
    {
        append_missing(&file, previous, lines)?;
        return Ok(Progress::Appended(Checkpoint {
            directory: directory.to_owned(),
            inode: metadata.ino(),
            length: file.metadata()?.len(),
            written_elsewhere: 0,
        }));
    }

    let written_elsewhere = match &previous {
        Some(previous) => finish_rotated_file(previous, lines)?,
        None => 0,
    };
    // The new file's name must outlast a power cut too.
    File::open(directory)?.sync_all()?;
    // A file that was cut short, or copied here, may hold some of the lines already.
    let length = match previous {
        Some(previous) if previous.length <= metadata.len() => previous.length,
        Some(_) => 0,
        None => metadata.len(),
    };
    Ok(Progress::Switched(Checkpoint {
        directory: directory.to_owned(),
        inode: metadata.ino(),
        length,
        written_elsewhere,
    }))
}

/// Appends the lines that no earlier try has written, and syncs the file.
fn append_missing(mut file: &File, checkpoint: &Checkpoint, lines: &[u8]) -> io::Result<()> {
    let lines = lines
        .get(checkpoint.written_elsewhere..)
        .unwrap_or_default();
    let written = recover_written(file, checkpoint.length, lines)?;
    let missing = &lines[written..];
    if !missing.is_empty() {
        end_foreign_line(file)?;
    }
    file.write_all(missing)?;
    file.sync_data()
}

/// Completes and syncs what an earlier try wrote to the checkpoint's file before that was rotated.
/// Returns how many bytes of `lines` are in older files, and so must not go into the new one.
fn finish_rotated_file(checkpoint: &Checkpoint, lines: &[u8]) -> io::Result<usize> {
    let Some(rotated) = find_rotated_file(checkpoint) else {
        return Ok(checkpoint.written_elsewhere);
    };
    let lines = lines
        .get(checkpoint.written_elsewhere..)
        .unwrap_or_default();
    let written = recover_written(&rotated, checkpoint.length, lines)?;
    rotated.sync_data()?;
    Ok(checkpoint.written_elsewhere + written)
}

/// Opens the checkpoint's file, if it has only been renamed and has grown since the checkpoint.
fn find_rotated_file(checkpoint: &Checkpoint) -> Option<File> {
    let is_ours = |metadata: Metadata| {
        metadata.is_file()
            && metadata.ino() == checkpoint.inode
            && metadata.len() > checkpoint.length
    };
    let mut entries = fs::read_dir(&checkpoint.directory).ok()?.flatten();
    let entry = entries.find(|entry| entry.metadata().is_ok_and(is_ours))?;
    open_existing(&entry.path()).ok()
}

/// Adds a line break if someone else has left the file's last line without one.
fn end_foreign_line(mut file: &File) -> io::Result<()> {
    let Some(last_offset) = file.metadata()?.len().checked_sub(1) else {
        return Ok(());
    };
    let mut last_byte = [0];
    file.read_exact_at(&mut last_byte, last_offset)?;
    if last_byte != *b"\n" {
        file.write_all(b"\n")?;
    }
    Ok(())
}

fn open_or_create(path: &Path) -> io::Result<File> {
    lock(
        File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(path)?,
    )
}

/// Opens a file for reading and appending, and locks it.
pub fn open_existing(path: &Path) -> io::Result<File> {
    lock(File::options().read(true).append(true).open(path)?)
}

/// Locks a file until it is closed, since another poller may share it. Where there are no locks,
/// appends are still whole, so any other error is ignored.
fn lock(file: File) -> io::Result<File> {
    let started = Instant::now();
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        if started.elapsed() > LOCK_TIMEOUT {
            return Err(io::Error::other("another process keeps it locked"));
        }
        thread::sleep(LOCK_RETRY_INTERVAL);
    }
    Ok(file)
}
