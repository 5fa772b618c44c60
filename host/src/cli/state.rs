//! The commands that change a source's stored state: each [`Change`] of `poller state`, and
//! `poller pause`, `resume` and `complete`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Subcommand;

use super::backup::{self, ExistingState};
use super::log;
use crate::base::json::Json;
use crate::config::Config;
use crate::model::commit::{Commit, KeyLog};
use crate::model::state::{SourceState, WaitStatus};
use crate::store::{Access, Store};

// The subcommands of `poller state`.
#[derive(Subcommand)]
pub(super) enum Change {
    /// Move a source's watermark; its keys stay
    Set {
        source: String,
        /// Like 42 or '"2026-03-01T08:00:00Z"'; null goes back to initial_watermark
        #[arg(value_name = "JSON", allow_negative_numbers = true)]
        watermark: String,
    },
    /// Forget a source's watermark, keys and status
    Reset { source: String },
    /// Write the whole state out, for a backup or a move; works beside a running poller
    Export {
        /// In place of standard output
        file: Option<PathBuf>,
    },
    /// Read an export into a state that is empty
    Import {
        /// In place of standard input
        file: Option<PathBuf>,
        /// Throw away all that the state holds now
        #[arg(long)]
        replace: bool,
    },
}

/// Runs a subcommand of `poller state`.
pub(super) async fn change(config: &Config, change: Change) -> Result<()> {
    match change {
        Change::Set { source, watermark } => set_watermark(config, &source, &watermark).await,
        Change::Reset { source } => reset(config, &source).await,
        Change::Export { file } => backup::export(config, file).await,
        Change::Import { file, replace } => {
            let existing = if replace {
                ExistingState::Replace
            } else {
                ExistingState::Refuse
            };
            backup::import(config, file, existing).await
        }
    }
}

async fn set_watermark(config: &Config, name: &str, text: &str) -> Result<()> {
    let source = config.source(name)?;
    ensure!(
        source.chain.is_none(),
        "`{name}` has a watermark for each parent key; it can only be reset"
    );
    let Ok(watermark) = Json::parse(text) else {
        bail!(
            "the watermark is not JSON; for a string, keep its quotes from the shell: '{}'",
            Json::of(text)
        );
    };
    let store = Store::open(&config.state, Access::Exclusive)?;
    let stored = store.state(&source.scope()).await?;
    // The events of a source that is waiting belong to a finished poll.
    let discard_unfinished = stored.status != WaitStatus::Waiting;
    let state = SourceState {
        watermark: if watermark.is_null() {
            None
        } else {
            Some(watermark.clone())
        },
        bookmark: None,
        validator: None,
        stall: None,
        ..stored
    };
    let commit = Commit {
        state,
        discard_unfinished,
        keys: KeyLog::clearing_carried(),
        ..Commit::default()
    };
    store.commit(&source.target().into(), [commit]).await?;
    log::say(&format!("{name}: the watermark is now {watermark}"));
    Ok(())
}

async fn reset(config: &Config, name: &str) -> Result<()> {
    config.source(name)?;
    Store::open(&config.state, Access::Exclusive)?
        .reset(name)
        .await?;
    log::say(&format!(
        "{name}: its watermark, keys and status are forgotten"
    ));
    Ok(())
}

/// Runs `poller pause`, which works beside a running poller.
pub(super) async fn pause(config: &Config, name: &str) -> Result<()> {
    set_paused(config, name, true).await?;
    log::say(&format!("{name}: paused"));
    Ok(())
}

/// Runs `poller resume`, which works beside a running poller.
pub(super) async fn resume(config: &Config, name: &str) -> Result<()> {
    set_paused(config, name, false).await?;
    log::say(&format!("{name}: resumed"));
    Ok(())
}

async fn set_paused(config: &Config, name: &str, is_paused: bool) -> Result<()> {
    config.source(name)?;
    let store = Store::open(&config.state, Access::Concurrent)?;
    store.set_paused(name, is_paused).await
}

/// Runs `poller complete`, which releases the events of a source that waits for a signal.
pub(super) async fn complete(config: &Config, name: &str) -> Result<()> {
    let source = config.source(name)?;
    let store = Store::open(&config.state, Access::Concurrent)?;
    match store.complete(source.target()).await? {
        WaitStatus::Waiting => log::say(&format!("{name}: done; its events are released")),
        WaitStatus::Done => log::say(&format!("{name}: it was done already")),
        _ if !source.wait.await_signal => bail!("`{name}` has no `await_signal`"),
        WaitStatus::Active => bail!("`{name}` is not waiting yet: its `until` has not been true"),
        WaitStatus::Failed => bail!("the wait of `{name}` has failed"),
    }
    Ok(())
}
