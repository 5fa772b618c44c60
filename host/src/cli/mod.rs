//! The command line. [`main`] parses the `Arguments`, sets up the log and the async runtime, and
//! has `dispatch` call the module of the command.

mod arguments;
mod authoring;
mod backfill;
mod backup;
mod check;
mod dead;
mod demo;
mod dispatch;
mod exit;
mod init;
mod log;
mod lone_source;
mod output;
mod progress;
mod replay;
mod run;
mod sampling;
mod state;
mod status;
mod trial;
mod verify;
mod wait;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use tracing::Level;

use crate::hooks::sandbox::MAX_INSTANCES;
use arguments::Arguments;

/// Each instance may keep a blocking thread, and the sinks must still find one.
const MAX_BLOCKING_THREADS: usize = MAX_INSTANCES as usize + 512;
/// How long the exit waits for blocking threads. A module may still be spinning, or a write be
/// stuck on a pipe. Neither holds any state.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(200);

/// Runs the command that the process's arguments name, and returns its exit status.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let level = if arguments.verbose {
        Level::DEBUG
    } else {
        Level::INFO
    };
    log::init(level, arguments.log_format);
    match execute_in_runtime(arguments) {
        Ok(code) => code,
        Err(error) => {
            log::say_error(&format!("{error:#}"));
            exit::for_error(&error)
        }
    }
}

fn execute_in_runtime(arguments: Arguments) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .on_thread_start(seed_thread_rng)
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .build()?;
    let result = runtime.block_on(dispatch::execute(arguments.command, &arguments.config));
    runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
    result
}

/// Seeds this thread's `fastrand` from the operating system. Event ids come from it, and its own
/// seeds are only a hash of the time.
fn seed_thread_rng() {
    if let Ok(seed) = getrandom::u64() {
        fastrand::seed(seed);
    }
}
