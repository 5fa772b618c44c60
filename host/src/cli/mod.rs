//! The command line.

mod dead;
mod log;
mod state;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::config::Config;
use crate::runtime::{self, Mode, StopSignals};
use crate::wording::count;

/// Turns any HTTP API into a dependable stream of events.
///
/// Events go to stdout and logs to stderr. The exit status is 0 for success; 1 if a poll failed or
/// an event is undelivered or set aside; 2 for wrong usage or config, or state that cannot be used.
#[derive(Parser)]
#[command(name = "poller", version)]
struct Arguments {
    /// The config; paths in it are relative to it
    #[arg(short, long, global = true, value_name = "FILE", default_value = "poller.toml")]
    config: PathBuf,
    /// Also log each request, and polls that bring nothing new
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Poll on schedule until stopped, or until every source has finished
    Run {
        /// Only these sources
        #[arg(value_name = "SOURCE")]
        sources: Vec<String>,
        /// Poll each source now, deliver, and exit
        #[arg(long)]
        once: bool,
        /// How long --once waits for a sink that is down
        #[arg(long, requires = "once", value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
        drain: Duration,
    },
    /// Validate the config, load the modules and compile the expressions; sends nothing
    Check,
    /// Show each source's status and watermark, or change them
    State {
        /// One JSON object, by source
        #[arg(long)]
        json: bool,
        #[command(subcommand)]
        change: Option<state::Change>,
    },
    /// Look at the items that were set aside
    #[command(subcommand)]
    Dead(dead::Command),
    /// Run the example config against a sample API, on throw-away state
    Demo {
        /// Only serve the sample API on this port, for your own configs
        #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "8787")]
        serve: Option<u16>,
    },
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    log::init(arguments.verbose);
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(execute(arguments));
        // A module may still be spinning, or a write be stuck on a pipe. Neither holds any state.
        runtime.shutdown_timeout(Duration::from_millis(200));
        result
    });
    match result {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            log::say(&format!("error: {error:#}"));
            ExitCode::from(2)
        }
    }
}

/// Whether all went well. An error means that the command could not start its work.
async fn execute(arguments: Arguments) -> Result<bool> {
    let load = || Config::load(&arguments.config, &|name| std::env::var(name));
    match arguments.command {
        Command::Run { sources, once, drain } => {
            let mut signals = StopSignals::listen()?;
            let config = load()?;
            let sources = runtime::prepare(&config, &sources).await?;
            raise_open_files_limit();
            let mode = if once { Mode::Once { drain } } else { Mode::OnSchedule };
            return runtime::run(&config, sources, mode, &mut signals).await;
        }
        Command::Check => {
            let config = load()?;
            runtime::prepare(&config, &[]).await?;
            let (sources, modules) =
                (count(config.sources.len(), "source"), count(config.modules.len(), "module"));
            log::say(&format!("{} is fine: {sources}, {modules}", arguments.config.display()));
        }
        Command::State { json, change: None } => state::show(&load()?, json).await?,
        Command::State { change: Some(change), .. } => state::change(&load()?, change).await?,
        Command::Dead(command) => dead::execute(&load()?, command).await?,
        Command::Demo { serve: Some(port) } => crate::demo::serve(port, log::say).await?,
        Command::Demo { serve: None } => return crate::demo::run(log::say).await,
    }
    Ok(true)
}

/// The usual 1,024 is there for programs that use `select`, and is few for many hosts.
fn raise_open_files_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    // Where it cannot be raised, the old limit serves.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// A line of a command's result. A reader that has had enough, like `head`, is no error.
fn print(line: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}
