//! The `stdout` sink writes whole lines to standard output, whatever kind of file that is.
//!
//! [`StdoutSink`] has no settings, and its [`StdoutWriter`] has no state of its own.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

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

/// The rest of a line that an error cut short. The lock also keeps several sinks out of each
/// other's lines.
static UNFINISHED_LINE: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// The declaration of `kind = "stdout"`.
pub const KIND: SinkKind = SinkKind {
    name: "stdout",
    keys: &[],
    read,
};

fn read(reader: &mut SinkReader) -> Result<Arc<dyn Sink>> {
    reader.table.finish()?;
    Ok(Arc::new(StdoutSink))
}

/// A sink that writes to standard output. It is the default sink.
pub struct StdoutSink;

impl Sink for StdoutSink {
    fn open(self: Arc<Self>, _: Option<Arc<dyn HttpClient>>) -> Delivery {
        Delivery::InOrder(Batching::default(), Box::new(StdoutWriter))
    }
}

/// Writes each batch on a thread that may block.
struct StdoutWriter;

#[async_trait]
impl BatchWriter for StdoutWriter {
    async fn write(&mut self, batch: Batch<'_>) -> Result<Written> {
        let lines = batch.lines;
        match blocking::spawn(move || print_lines(&lines)).await? {
            Ok(()) => Ok(Written::default()),
            Err(error) if is_broken_pipe(&error) => {
                Err(SinkClosed("standard output is closed").into())
            }
            Err(error) => Err(error),
        }
    }
}

/// Returns what takes the place of a sink whose server settings cannot be read offline. The config
/// needs a `Sink` for each table, but an offline command delivers nothing. [`StdoutSink`] serves
/// because it needs no settings and has nothing to connect to.
pub(super) fn offline_stand_in() -> Arc<dyn Sink> {
    Arc::new(StdoutSink)
}

fn is_broken_pipe(error: &Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

/// Writes the lines. For a terminal, it escapes the characters that would act as commands.
fn print_lines(lines: &[u8]) -> Result<()> {
    if !io::stdout().is_terminal() {
        return print_verbatim(lines);
    }
    let escape = |line: &str| Json::stored(line.into()).escape_for_terminal() + "\n";
    let escaped: String = str::from_utf8(lines)?.lines().map(escape).collect();
    print_verbatim(escaped.as_bytes())
}

fn print_verbatim(lines: &[u8]) -> Result<()> {
    let mut unfinished = UNFINISHED_LINE.lock().expect("no holder panics");
    write_whole_lines(lines, &mut unfinished).context("cannot write to standard output")
}

/// Writes the `unfinished` line and then `lines`. If an error cuts a line short, the rest of that
/// line is left in `unfinished`.
fn write_whole_lines(lines: &[u8], unfinished: &mut Vec<u8>) -> io::Result<()> {
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let is_file = output.metadata()?.is_file();
    while !unfinished.is_empty() {
        let written = write_some(&output, unfinished)?;
        unfinished.drain(..written);
    }

    let mut offset = 0;
    while offset < lines.len() {
        let (done, rest) = lines.split_at(offset);
        let chunk = if is_file {
            rest
        } else {
            first_lines(rest, PIPE_BUF)
        };
        match write_some(&output, chunk) {
            Ok(written) => offset += written,
            Err(error) => {
                let is_inside_line = done.last().is_some_and(|byte| *byte != b'\n');
                if is_inside_line {
                    unfinished.extend_from_slice(first_line(rest));
                }
                return Err(error);
            }
        }
    }
    // With `> events.ndjson`, a power cut must not take what the outbox has let go.
    if is_file {
        output.sync_data()?;
    }
    Ok(())
}

/// Returns as many lines as fit in `max_bytes`, but at least one.
fn first_lines(lines: &[u8], max_bytes: usize) -> &[u8] {
    let fitting = &lines[..max_bytes.min(lines.len())];
    match fitting.iter().rposition(|byte| *byte == b'\n') {
        Some(end) => &lines[..=end],
        None => first_line(lines),
    }
}

/// Returns the first line with its line break.
fn first_line(lines: &[u8]) -> &[u8] {
    match lines.iter().position(|byte| *byte == b'\n') {
        Some(end) => &lines[..=end],
        None => lines,
    }
}

/// Writes some of the bytes, and returns how many. If the parent process has made the pipe
/// non-blocking and it is full, this waits for room and returns 0.
fn write_some(mut output: &File, bytes: &[u8]) -> io::Result<usize> {
    match output.write(bytes) {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            // If this fails, so does the next write.
            let _ = poll(&mut [PollFd::new(output, PollFlags::OUT)], None);
            Ok(0)
        }
        result => result,
    }
}
