//! The command line's grammar: the global [`Arguments`], and one [`Command`].
//!
//! clap makes the `--help` text of the doc comments here, and of those on the option types of the
//! commands. Notes for programmers are therefore plain comments on all of these types. An
//! argument's `id` appears in the output of `poller completions`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Parser, Subcommand};

use super::authoring::Language;
use super::{backfill, dead, init, log, run, state, trial, verify, wait};

pub(super) const DEFAULT_CONFIG: &str = "poller.toml";

/// Turns any HTTP API into a dependable stream of events.
///
/// Events go to stdout and logs to stderr. The exit status is 0 for success; 1 if a poll failed or
/// an event is undelivered or set aside; 2 for wrong usage or config, or state that cannot be used.
#[derive(Parser)]
#[command(name = "poller", version)]
pub(super) struct Arguments {
    /// The config; paths in it are relative to it
    #[arg(
        short,
        long,
        global = true,
        value_name = "FILE",
        env = "POLLER_CONFIG",
        default_value = DEFAULT_CONFIG,
        value_parser = OsStringValueParser::new().map(config_path)
    )]
    pub config: PathBuf,
    /// Also log each request, and polls that bring nothing new
    #[arg(short, long, global = true)]
    pub verbose: bool,
    /// Lines for people, or one JSON object a line
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    pub log_format: log::Format,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Find out how an API lists and pages, and add a source for it to the config
    Init(init::Options),
    /// Test a source against the live API for mistakes that lose items; moves and delivers nothing
    Verify(verify::Options),
    /// Poll on schedule until stopped, or until every source has finished; SIGHUP reloads the
    /// config
    Run(run::Options),
    /// Show one request and what each hook makes of the answer; moves and delivers nothing
    Try(trial::Options),
    /// Poll a URL until a condition holds, and print the last body; needs no config
    ///
    /// The exit status is 0 when it is done, 1 if it has failed, and 124 if the time is up.
    Wait(wait::Options),
    /// Run today's logic over a recording, offline, and show what differs
    Replay {
        #[arg(id = "folder", value_name = "DIR")]
        directory: PathBuf,
        /// Save the new results as the expected ones
        #[arg(long)]
        accept: bool,
    },
    /// Start a module, with a sample response, a test and a config
    New {
        #[arg(id = "folder", value_name = "DIR")]
        directory: PathBuf,
        #[arg(long = "lang", value_name = "LANGUAGE")]
        language: Language,
    },
    /// Build a module's source to DIR/module.wasm
    Build {
        #[arg(id = "folder", value_name = "DIR", default_value = ".")]
        directory: PathBuf,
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
        /// List every copy of a source that has many
        #[arg(long)]
        all: bool,
        #[command(subcommand)]
        change: Option<state::Change>,
    },
    /// Read a source's whole list again, to find what other polls cannot see; works beside a
    /// running poller
    Resync(state::ResyncOptions),
    /// Read a stretch of time again, for a source with `window`; works beside a running poller
    Backfill(backfill::Options),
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

/// Returns the path of the config. A variable that is empty counts as not set.
fn config_path(given: OsString) -> PathBuf {
    if given.is_empty() {
        DEFAULT_CONFIG.into()
    } else {
        given.into()
    }
}
