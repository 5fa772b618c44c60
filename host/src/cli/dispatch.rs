//! Loads the config that a [`Command`] needs, and calls the module that implements the command.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::arguments::{Arguments, Command};
use super::output::{OutputFormat, print};
use super::{
    authoring, backfill, check, dead, demo, exit, init, replay, run, state, status, trial, verify,
    wait,
};
use crate::config::{self, Purpose};
use crate::http::finish_renewals;
use crate::runtime::{KINDS, StopSignals, load_config};

/// Runs a command. An error means that the command could not start its work.
pub(super) async fn execute(command: Command, config_path: &Path) -> Result<ExitCode> {
    let load = || load_config(config_path, Purpose::Polling);
    match command {
        // These commands decide their exit status.
        Command::Run(options) => return run::execute(config_path.into(), options).await,
        Command::Try(options) => {
            let config = load_config(config_path, options.purpose())?;
            return until_stopped(trial::execute(config, options)).await;
        }
        Command::Init(options) => return until_stopped(init::execute(config_path, options)).await,
        Command::Verify(options) => return until_stopped(verify::execute(load()?, options)).await,
        Command::Wait(options) => return wait::execute(options).await,
        Command::Replay { directory, accept } => {
            let config = load_config(config_path, Purpose::Offline)?;
            let is_success = replay::execute(config, &directory, accept).await?;
            return Ok(exit::for_success(is_success));
        }
        Command::Check { connect } => {
            let config = if connect {
                load_config(config_path, Purpose::Probing)?
            } else {
                load()?
            };
            return until_stopped(check::execute(&config, config_path, connect)).await;
        }
        Command::Dead(command) => {
            let is_success = dead::execute(&load()?, command).await?;
            return Ok(exit::for_success(is_success));
        }
        Command::Demo { serve: None } => return Ok(exit::for_success(demo::run().await?)),

        // These succeed unless they return an error.
        Command::Demo { serve: Some(port) } => demo::serve(port).await?,
        Command::New {
            directory,
            language,
        } => authoring::create(&directory, language)?,
        Command::Build { directory } => authoring::build(&directory)?,
        Command::State { json, all, change } => match change {
            None => status::show(&load()?, OutputFormat::from_json_flag(json), all).await?,
            Some(change) => state::change(&load()?, change).await?,
        },
        Command::Resync(options) => state::resync(&load()?, options).await?,
        Command::Backfill(options) => backfill::execute(&load()?, options).await?,
        Command::Complete { source } => state::complete(&load()?, &source).await?,
        Command::Pause { source } => state::pause(&load()?, &source).await?,
        Command::Resume { source } => state::resume(&load()?, &source).await?,
        Command::Schema => print(&format!("{:#}", config::json_schema(&KINDS)))?,
        Command::Completions { shell } => print_completions(shell)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs a command until it ends or a signal arrives. A signal must not cut the renewal of a token
/// in half, so that is finished first, unless a second signal follows.
async fn until_stopped(command: impl Future<Output = Result<bool>>) -> Result<ExitCode> {
    let mut signals = StopSignals::listen()?;
    let signal = tokio::select! {
        result = command => return result.map(exit::for_success),
        signal = signals.next() => signal,
    };
    tokio::select! {
        () = finish_renewals() => {}
        _ = signals.next() => {}
    }
    Ok(exit::for_signal(signal))
}

fn print_completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "poller", &mut script);
    print(String::from_utf8(script)?.trim_end())
}
