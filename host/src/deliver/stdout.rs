//! Writes whole lines to standard output, whatever kind of file that is.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::Mutex;

use anyhow::{Context, Error, Result};
use rustix::event::{PollFd, PollFlags, poll};

use crate::json::Json;

/// A pipe takes this much in one piece or not at all, so stopping leaves no half line in it.
const PIPE_BUF: usize = 4096;

/// The rest of a line that an error cut short. The lock keeps several sinks out of each other's lines.
static UNFINISHED_LINE: Mutex<Vec<u8>> = Mutex::new(Vec::new());

pub fn write(lines: &[u8]) -> Result<()> {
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
            match write_some(&output, if is_file { rest } else { first_lines(rest, PIPE_BUF) }) {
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

pub fn is_closed(error: &Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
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
            if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
        {
            // If this fails, so does the next write.
            let _ = poll(&mut [PollFd::new(output, PollFlags::OUT)], None);
            Ok(0)
        }
        result => result,
    }
}
