//! Appends each event to a file exactly once, and never cuts the file.
//!
//! The checkpoint names the file and its length after the last acknowledged write. Anything past
//! that length is either someone else's, or the start of the lines that we are about to write
//! again. Event ids are unique, so comparing the two shows where to go on.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use rustix::fs::{OFlags, fcntl_setfl};
use serde::{Deserialize, Serialize};

use crate::base::blocking;
use crate::config::{ConfigKey, Shape, SinkKind, SinkReader};
use crate::model::connection::HttpClient;
use crate::model::sink::{Batch, BatchWriter, Batching, Delivery, Sink, Written};

pub const KIND: SinkKind = SinkKind {
    name: "file",
    keys: &[&[ConfigKey(
        "path",
        Shape::Text,
        "The file that events are appended to.",
    )]],
    read,
};

fn read(reader: &mut SinkReader) -> Result<Arc<dyn Sink>> {
    if reader.has_shared_state() {
        return Err(reader.table.span_of("kind").error("a `file` sink cannot have each event once when the state is shared, since any node may deliver; use a `postgres`, `nats` or `http` sink"));
    }
    let path = reader.table.get("path");
    reader.table.finish()?;
    let path = reader.table.require("path", path)?;
    Ok(Arc::new(FileSink {
        path: reader.claim_file(&path)?,
    }))
}

#[derive(Clone)]
struct FileSink {
    path: PathBuf,
}

impl Sink for FileSink {
    fn open(self: Arc<Self>, _: Option<Arc<dyn HttpClient>>) -> Delivery {
        let batching = Batching {
            is_repeatable: true,
            ..Batching::default()
        };
        Delivery::InOrder(batching, Box::new(Arc::unwrap_or_clone(self)))
    }
}

#[async_trait]
impl BatchWriter for FileSink {
    async fn write(&mut self, batch: Batch<'_>) -> Result<Written> {
        let Batch {
            lines, checkpoint, ..
        } = batch;
        let path = self.path.clone();
        let outcome =
            blocking::spawn(move || write(&path, checkpoint.as_deref(), &lines)).await??;
        Ok(Written {
            checkpoint: Some(outcome.checkpoint),
            wants_batch_again: !outcome.is_written,
            ..Written::default()
        })
    }
}

struct FileWrite {
    /// If not, the file is a new one: store the checkpoint, then call again.
    pub is_written: bool,
    pub checkpoint: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Checkpoint {
    folder: PathBuf,
    /// Not the device's number too, which can change at a reboot.
    inode: u64,
    length: u64,
    /// How many bytes of the next lines are in the file that this one replaced.
    written_elsewhere: usize,
}

fn write(path: &Path, checkpoint: Option<&[u8]>, lines: &[u8]) -> Result<FileWrite> {
    let earlier = checkpoint
        .map(serde_json::from_slice::<Checkpoint>)
        .transpose()?;
    let (is_written, checkpoint) = write_or_switch(path, earlier, lines)
        .with_context(|| format!("cannot write to {}", path.display()))?;
    Ok(FileWrite {
        is_written,
        checkpoint: serde_json::to_vec(&checkpoint)?,
    })
}

fn write_or_switch(
    path: &Path,
    earlier: Option<Checkpoint>,
    lines: &[u8],
) -> Result<(bool, Checkpoint)> {
    ensure!(
        fs::metadata(path)
            .ok()
            .is_none_or(|metadata| metadata.is_file()),
        "it is not a regular file"
    );
    // Opened anew for each write, which is all it takes to follow a rotation.
    let file = open(path, true)?;
    let folder = path
        .canonicalize()?
        .parent()
        .context("it has no folder")?
        .to_owned();
    let metadata = file.metadata()?;
    let here = |length, written_elsewhere| Checkpoint {
        folder: folder.clone(),
        inode: metadata.ino(),
        length,
        written_elsewhere,
    };
    match earlier {
        Some(earlier) if earlier.inode == metadata.ino() && earlier.length <= metadata.len() => {
            let lines = lines.get(earlier.written_elsewhere..).unwrap_or_default();
            let missing = &lines[find_written(&file, earlier.length, lines)?..];
            if !missing.is_empty() {
                end_foreign_line(&file)?;
            }
            (&file).write_all(missing)?;
            file.sync_data()?;
            Ok((true, here(file.metadata()?.len(), 0)))
        }
        earlier => {
            let mut written = earlier
                .as_ref()
                .map_or(0, |earlier| earlier.written_elsewhere);
            if let Some(earlier) = &earlier
                && let Some(rotated) = find_rotated(earlier)
            {
                written += find_written(
                    &rotated,
                    earlier.length,
                    lines.get(written..).unwrap_or_default(),
                )?;
                rotated.sync_data()?;
            }
            // The new file's name must outlast a power cut too.
            File::open(&folder)?.sync_all()?;
            // A file that was cut short, or copied here, may hold some of the lines already.
            let start = earlier.map_or(metadata.len(), |earlier| {
                Some(earlier.length)
                    .filter(|length| *length <= metadata.len())
                    .unwrap_or(0)
            });
            Ok((false, here(start, written)))
        }
    }
}

fn open(path: &Path, create: bool) -> io::Result<File> {
    let file = File::options()
        .read(true)
        .append(true)
        .create(create)
        .open(path)?;
    // Another poller may share the file. Where there are no locks, appends are still whole.
    let started = Instant::now();
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        if started.elapsed() > Duration::from_secs(1) {
            return Err(io::Error::other("another process keeps it locked"));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(file)
}

/// The file of the checkpoint, if it has only been renamed.
fn find_rotated(checkpoint: &Checkpoint) -> Option<File> {
    let is_ours = |metadata: Metadata| {
        metadata.is_file()
            && metadata.ino() == checkpoint.inode
            && metadata.len() > checkpoint.length
    };
    let entry = fs::read_dir(&checkpoint.folder)
        .ok()?
        .flatten()
        .find(|entry| entry.metadata().is_ok_and(is_ours))?;
    open(&entry.path(), false).ok()
}

/// How many bytes of `lines` the file has after `start`. The next sync makes sure of them.
fn find_written(file: &File, start: u64, lines: &[u8]) -> io::Result<usize> {
    let written = match_lines(file, start, lines)?;
    if written > 0 {
        write_again(file, start)?;
    }
    Ok(written)
}

/// After a sync has failed, Linux still shows the bytes but takes them for saved, so no later sync
/// would write them.
fn write_again(file: &File, mut at: u64) -> io::Result<()> {
    // A file that is marked append-only allows no better.
    if fcntl_setfl(file, OFlags::empty()).is_err() {
        return Ok(());
    }
    let (mut buffer, end) = (vec![0; 1 << 16], file.metadata()?.len());
    while at < end
        && let length @ 1.. = file.read_at(&mut buffer, at)?
    {
        file.write_all_at(&buffer[..length], at)?;
        at += length as u64;
    }
    Ok(fcntl_setfl(file, OFlags::APPEND)?)
}

/// Completes a line that a crash has torn.
fn match_lines(mut file: &File, start: u64, lines: &[u8]) -> io::Result<usize> {
    file.seek(SeekFrom::Start(start))?;
    let (mut reader, mut found, mut written) = (BufReader::new(file), Vec::new(), 0);
    for expected in lines.split_inclusive(|&byte| byte == b'\n') {
        loop {
            found.clear();
            // A foreign line may be of any length; no more of it is kept than could match.
            if (&mut reader)
                .take(expected.len() as u64)
                .read_until(b'\n', &mut found)?
                == 0
            {
                return Ok(written);
            }
            if expected.starts_with(&found) {
                break;
            }
            if !found.ends_with(b"\n") {
                reader.skip_until(b'\n')?;
            }
        }
        written += expected.len();
        if found.len() < expected.len() {
            file.write_all(&expected[found.len()..])?;
            break;
        }
    }
    Ok(written)
}

fn end_foreign_line(mut file: &File) -> io::Result<()> {
    let Some(last) = file.metadata()?.len().checked_sub(1) else {
        return Ok(());
    };
    let mut byte = [0];
    file.read_exact_at(&mut byte, last)?;
    if byte == *b"\n" {
        Ok(())
    } else {
        file.write_all(b"\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "{\"id\":1}\n";
    const NEXT: &str = "{\"id\":2}\n{\"id\":3}\n";

    struct Sink {
        folder: tempfile::TempDir,
        checkpoint: Option<Vec<u8>>,
    }

    impl Sink {
        fn after_first_write() -> Self {
            let mut sink = Self {
                folder: tempfile::tempdir().unwrap(),
                checkpoint: None,
            };
            sink.deliver(FIRST);
            sink
        }

        fn path(&self, name: &str) -> PathBuf {
            self.folder.path().join(name)
        }

        fn deliver(&mut self, lines: &str) {
            loop {
                let outcome = write(
                    &self.path("out"),
                    self.checkpoint.as_deref(),
                    lines.as_bytes(),
                )
                .unwrap();
                self.checkpoint = Some(outcome.checkpoint);
                if outcome.is_written {
                    return;
                }
            }
        }

        fn append(&self, text: &str) {
            open(&self.path("out"), false)
                .unwrap()
                .write_all(text.as_bytes())
                .unwrap();
        }

        fn read(&self, name: &str) -> String {
            fs::read_to_string(self.path(name)).unwrap()
        }
    }

    #[test]
    fn a_write_torn_at_any_byte_is_completed() {
        for torn in 0..=NEXT.len() {
            let mut sink = Sink::after_first_write();
            sink.append(&NEXT[..torn]);
            sink.deliver(NEXT);
            assert_eq!(sink.read("out"), [FIRST, NEXT].concat());
        }
    }

    #[test]
    fn also_when_the_file_is_rotated_before_the_restart() {
        for torn in 0..=NEXT.len() {
            let mut sink = Sink::after_first_write();
            sink.append(&NEXT[..torn]);
            fs::rename(sink.path("out"), sink.path("out.1")).unwrap();
            sink.deliver(NEXT);
            assert!(sink.read("out.1").ends_with('\n'));
            assert_eq!(
                sink.read("out.1") + &sink.read("out"),
                [FIRST, NEXT].concat()
            );
        }
    }

    #[test]
    fn what_others_wrote_stays() {
        let mut sink = Sink::after_first_write();
        sink.append("a long note from someone else\n{\"id\":2}\nno line break");
        sink.deliver(NEXT);
        assert_eq!(
            sink.read("out"),
            [
                FIRST,
                "a long note from someone else\n{\"id\":2}\nno line break\n{\"id\":3}\n"
            ]
            .concat()
        );
    }

    #[test]
    fn a_truncated_file_starts_afresh() {
        let mut sink = Sink::after_first_write();
        fs::write(sink.path("out"), "").unwrap();
        sink.deliver(NEXT);
        assert_eq!(sink.read("out"), NEXT);
    }
}
