//! Writes whole lines to standard output, whatever kind of file that is.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::Mutex;

use anyhow::{Context, Error, Result};
use async_trait::async_trait;
use rustix::event::{PollFd, PollFlags, poll};

use crate::base::blocking;
use crate::base::json::Json;
use crate::config::{SinkKind, SinkReader};
use crate::model::connection::HttpClient;
use crate::model::sink::{Batch, BatchWriter, Batching, Delivery, Sink, SinkClosed, Written};

/// A pipe takes this much in one piece or not at all, so stopping leaves no half line in it.
const PIPE_BUF: usize = 4096;

/// The rest of a line that an error cut short. The lock keeps several sinks out of each other's lines.
static UNFINISHED_LINE: Mutex<Vec<u8>> = Mutex::new(Vec::new());

pub const KIND: SinkKind = SinkKind {
    name: "stdout",
    keys: &[],
    read,
};

fn read(reader: &mut SinkReader) -> Result<Arc<dyn Sink>> {
    reader.table.finish()?;
    Ok(Arc::new(StdoutSink))
}

pub struct StdoutSink;

impl Sink for StdoutSink {
    fn open(self: Arc<Self>, _: Option<Arc<dyn HttpClient>>) -> Delivery {
        Delivery::InOrder(Batching::default(), Box::new(StdoutSink))
    }
}

#[async_trait]
impl BatchWriter for StdoutSink {
    async fn write(&mut self, batch: Batch<'_>) -> Result<Written> {
        let lines = batch.lines;
        match blocking::spawn(move || write(&lines)).await? {
            Ok(()) => Ok(Written::default()),
            Err(error) if is_broken_pipe(&error) => {
                Err(SinkClosed("standard output is closed").into())
            }
            Err(error) => Err(error),
        }
    }
}

fn is_broken_pipe(error: &Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn write(lines: &[u8]) -> Result<()> {
    if !io::stdout().is_terminal() {
        return write_as_is(lines);
    }
    let escape = |line: &str| Json::stored(line.into()).for_a_terminal() + "\n";
    write_as_is(String::from_iter(str::from_utf8(lines)?.lines().map(escape)).as_bytes())
}

fn write_as_is(lines: &[u8]) -> Result<()> {
    let mut unfinished = UNFINISHED_LINE.lock().expect("no holder panics");
    let mut write = || {
        let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let is_file = output.metadata()?.is_file();
        while !unfinished.is_empty() {
            let written = write_some(&output, &unfinished)?;
            unfinished.drain(..written);
        }
        let mut done = 0;
        while done < lines.len() {
            let rest = &lines[done..];
            match write_some(
                &output,
                if is_file {
                    rest
                } else {
                    first_lines(rest, PIPE_BUF)
                },
            ) {
                Ok(written) => done += written,
                Err(error) => {
                    unfinished.extend(if lines[..done].last().is_none_or(|byte| *byte == b'\n') {
                        &[]
                    } else {
                        first_lines(rest, 0)
                    });
                    return Err(error);
                }
            }
        }
        // With `> events.ndjson`, a power cut must not take what the outbox has let go.
        if is_file { output.sync_data() } else { Ok(()) }
    };
    write().context("cannot write to standard output")
}

/// As many as fit in `size`, but at least one.
fn first_lines(lines: &[u8], size: usize) -> &[u8] {
    let is_end = |byte: &u8| *byte == b'\n';
    let end = lines[..size.min(lines.len())]
        .iter()
        .rposition(is_end)
        .or_else(|| lines.iter().position(is_end));
    &lines[..end.map_or(lines.len(), |end| end + 1)]
}

/// Waits for room also if the parent has made the pipe non-blocking.
fn write_some(mut output: &File, bytes: &[u8]) -> io::Result<usize> {
    match output.write(bytes) {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
            ) =>
        {
            // If this fails, so does the next write.
            let _ = poll(&mut [PollFd::new(output, PollFlags::OUT)], None);
            Ok(0)
        }
        result => result,
    }
}
