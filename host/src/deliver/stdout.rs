use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use anyhow::{Context, Error, Result};

pub fn write(lines: &[u8]) -> Result<()> {
    let write = || {
        // The lock keeps several stdout sinks out of each other's lines.
        let stdout = io::stdout().lock();
        let mut output = File::from(stdout.as_fd().try_clone_to_owned()?);
        output.write_all(lines)?;
        // With `> events.ndjson`, a power cut must not take what the outbox has let go.
        if output.metadata()?.is_file() { output.sync_data() } else { Ok(()) }
    };
    write().context("cannot write to standard output")
}

pub fn is_closed(error: &Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
