//! The command line.

mod authoring;
mod backup;
mod check;
mod dead;
mod demo;
mod log;
mod replay;
mod run;
mod state;
mod trial;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::config;
use crate::config::Purpose;
use crate::hooks::sandbox::MAX_INSTANCES;
use crate::http::finish_renewals;
use crate::runtime::{KINDS, StopSignals, load_config};
use authoring::{BuildFailed, Language};

/// Turns any HTTP API into a dependable stream of events.
///
/// Events go to stdout and logs to stderr. The exit status is 0 for success; 1 if a poll failed or
/// an event is undelivered or set aside; 2 for wrong usage or config, or state that cannot be used.
#[derive(Parser)]
#[command(name = "poller", version)]
struct Arguments {
    /// The config; paths in it are relative to it
    #[arg(
        short,
        long,
        global = true,
        value_name = "FILE",
        default_value = "poller.toml"
    )]
    config: PathBuf,
    /// Also log each request, and polls that bring nothing new
    #[arg(short, long, global = true)]
    verbose: bool,
    /// Lines for people, or one JSON object a line
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    log_format: log::Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Poll on schedule until stopped, or until every source has finished; SIGHUP reloads the config
    Run(run::Options),
    /// Show one request and what each hook makes of the answer; moves and delivers nothing
    Try {
        source: String,
        /// Send nothing, and read the body from this file; it may start with a head, as from `curl -i`
        #[arg(long, value_name = "FILE")]
        response: Option<PathBuf>,
        /// For a source with `for_each`: the data of a parent's event
        #[arg(long, value_name = "JSON")]
        item: Option<String>,
        /// One JSON object, with all items
        #[arg(long)]
        json: bool,
    },
    /// Run today's logic over a recording, offline, and show what differs
    Replay {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// Save the new results as the expected ones
        #[arg(long)]
        accept: bool,
    },
    /// Start a module, with a sample response, a test and a config
    New {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        #[arg(long = "lang", value_name = "LANGUAGE")]
        language: Language,
    },
    /// Build a module's source to DIR/module.wasm
    Build {
        #[arg(value_name = "DIR", default_value = ".")]
        folder: PathBuf,
    },
    /// Validate the config, load the modules and compile the expressions
    Check {
        /// Also try each endpoint, its certificate and its login
        #[arg(long)]
        connect: bool,
    },
    /// Show each source's status and watermark, or change them
    State {
        /// One JSON object, by source
        #[arg(long)]
        json: bool,
        #[command(subcommand)]
        change: Option<state::Change>,
    },
    /// Release the events of a source that waits with `await_signal`
    Complete { source: String },
    /// Stop polling a source until it is resumed, also across restarts
    Pause { source: String },
    /// Poll a paused source again
    Resume { source: String },
    /// Print a JSON Schema of the config, for editors
    Schema,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// List, retry or drop the events that were set aside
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
    log::init(arguments.verbose, arguments.log_format);
    // Event ids come of these seeds, and fastrand's own are only a hash of the time.
    let seed = || getrandom::u64().into_iter().for_each(fastrand::seed);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .on_thread_start(seed)
        // Each instance may keep a thread, and the sinks must still find one.
        .max_blocking_threads(MAX_INSTANCES as usize + 512)
        .build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(execute(arguments));
        // A module may still be spinning, or a write be stuck on a pipe. Neither holds any state.
        runtime.shutdown_timeout(Duration::from_millis(200));
        result
    });
    match result {
        Ok(code) => code,
        Err(error) => {
            log::fail(&format!("{error:#}"));
            ExitCode::from(if error.is::<BuildFailed>() { 1 } else { 2 })
        }
    }
}

fn exit_code(is_success: bool) -> ExitCode {
    if is_success {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// An error means that the command could not start its work.
async fn execute(arguments: Arguments) -> Result<ExitCode> {
    let load_for = |purpose| load_config(&arguments.config, purpose);
    let load = || load_for(Purpose::Polling);
    match arguments.command {
        Command::Run(options) => return run::execute(arguments.config, options).await,
        Command::Try {
            source,
            response,
            item,
            json,
        } => {
            let config = load_for(if response.is_some() {
                Purpose::Offline
            } else {
                Purpose::Polling
            })?;
            return until_stopped(trial::execute(
                config,
                source,
                response.as_deref(),
                item,
                json,
            ))
            .await;
        }
        Command::Replay { folder, accept } => {
            return replay::execute(load_for(Purpose::Offline)?, &folder, accept)
                .await
                .map(exit_code);
        }
        Command::New { folder, language } => {
            authoring::create(&folder, language)?;
            let next = "poller build .\npoller try items --response sample.json";
            log::say(&format!(
                "{} has a module to start from. In that folder, run\n{next}",
                folder.display()
            ));
        }
        Command::Build { folder } => {
            let (path, module) = authoring::build(&folder)?;
            log::say(&format!("built {}\n{module}", path.display()));
        }
        Command::Check { connect } => {
            return until_stopped(check::execute(&load()?, &arguments.config, connect)).await;
        }
        Command::State { json, change: None } => state::show(&load()?, json).await?,
        Command::State {
            change: Some(change),
            ..
        } => state::change(&load()?, change).await?,
        Command::Dead(command) => return dead::execute(&load()?, command).await.map(exit_code),
        Command::Complete { source } => state::complete(&load()?, &source).await?,
        Command::Pause { source } => state::set_paused(&load()?, &source, true).await?,
        Command::Resume { source } => state::set_paused(&load()?, &source, false).await?,
        Command::Schema => print(&format!("{:#}", config::json_schema(&KINDS)))?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "poller", &mut script);
            print(String::from_utf8(script)?.trim_end())?;
        }
        Command::Demo { serve: Some(port) } => demo::serve(port, log::say).await?,
        Command::Demo { serve: None } => return demo::run(log::say).await.map(exit_code),
    }
    Ok(ExitCode::SUCCESS)
}

/// For a command that may renew a token, which a signal must not cut in half.
async fn until_stopped(command: impl Future<Output = Result<bool>>) -> Result<ExitCode> {
    let mut signals = StopSignals::listen()?;
    let signal = tokio::select! {
        result = command => return result.map(exit_code),
        signal = signals.next() => signal,
    };
    tokio::select! {
        () = finish_renewals() => {}
        _ = signals.next() => {}
    }
    Ok(ExitCode::from(128 + signal as u8))
}

/// A line of a command's result. A reader that has had enough, like `head`, is no error.
fn print(line: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}

/// Rows as lines, with their columns lined up.
fn table<const COLUMNS: usize>(rows: Vec<[String; COLUMNS]>) -> Vec<String> {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: [_; COLUMNS] = std::array::from_fn(width);
    let line = |row: &[String; COLUMNS]| {
        String::from_iter(
            row.iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}  ")),
        )
    };
    rows.iter()
        .map(|row| line(row).trim_end().to_owned())
        .collect()
}
