//! The commands that change a source's stored state: each [`Change`] of `poller state`, and
//! `poller resync`, `pause`, `resume` and `complete`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use chrono::Utc;
use clap::{Args, Subcommand};
use tokio::time::sleep;

use super::backup::{self, ExistingState};
use super::log;
use crate::base::error::StateInUse;
use crate::base::json::Json;
use crate::config::Config;
use crate::model::ids::Scope;
use crate::model::listing::ResyncRequest;
use crate::model::source::{DedupeMode, SourceSpec};
use crate::model::state::{StateChange, WaitStatus};
use crate::poll::PollRules;
use crate::runtime::prepare::prepare;
use crate::store::{Access, Store};

/// A command waits this long for a running poller to make its change, and looks this often.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(10);
const CHANGE_CHECK_INTERVAL: Duration = Duration::from_millis(50);

// The arguments of `poller resync`.
#[derive(Args)]
pub(super) struct ResyncOptions {
    /// The source that is to read its whole list
    source: String,
    /// Deliver every item again, changed or not
    #[arg(long)]
    resend: bool,
    /// Delete the keys that the list lacks, however many they are
    #[arg(long)]
    allow_deletes: bool,
}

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
    let message = format!("the watermark is now {watermark}");
    let watermark = (!watermark.is_null()).then_some(watermark);
    if source.changes.deletes
        && let Some(watermark) = &watermark
    {
        check_is_within_listings(config, name, watermark).await?;
    }
    change_now(config, name, StateChange::SetWatermark(watermark), &message).await
}

/// Refuses a watermark that would bring keys from before the start of every resync, since the next
/// one would take them for deleted.
async fn check_is_within_listings(config: &Config, name: &str, watermark: &Json) -> Result<()> {
    let store = Store::open(&config.state, Access::Read)?;
    let state = store.state(&Scope::of_source(name)).await?;
    let rules = load_rules(config, name).await?;
    rules.check_is_within_listings(watermark, &state, Utc::now())
}

/// Returns the rules of a source, for which its modules have to be loaded.
async fn load_rules(config: &Config, name: &str) -> Result<Arc<PollRules>> {
    let prepared = prepare(config, &[name.to_owned()]).await?;
    let mut all_rules = prepared.sources.iter().map(|source| &source.rules);
    let rules = all_rules.find(|rules| rules.source.name == name);
    Ok(rules.expect("it has been asked for").clone())
}

async fn reset(config: &Config, name: &str) -> Result<()> {
    config.source(name)?;
    let message = "its watermark, keys and status are forgotten";
    change_now(config, name, StateChange::Reset, message).await
}

/// Makes a change, or has a running poller make it, and prints the `message` once that is done.
async fn change_now(config: &Config, name: &str, change: StateChange, message: &str) -> Result<()> {
    let is_done = match Store::open(&config.state, Access::Exclusive) {
        Ok(store) => {
            store.add_state_change(name, &change).await?;
            store.apply_state_changes(name).await?;
            true
        }
        Err(error) if error.is::<StateInUse>() => {
            let store = Store::open(&config.state, Access::Concurrent)?;
            let id = store.add_state_change(name, &change).await?;
            wait_until_applied(&store, id).await?
        }
        Err(error) => return Err(error),
    };
    if is_done {
        log::say(&format!("{name}: {message}"));
    } else {
        log::say(&format!(
            "{name}: the running poller has not made the change yet. It is stored, and is made \
             before the source's next poll."
        ));
    }
    Ok(())
}

/// Returns whether a running poller applies the change with this `id` in time.
async fn wait_until_applied(store: &Store, id: i64) -> Result<bool> {
    let started = Instant::now();
    while store.has_state_change(id).await? {
        if started.elapsed() > CHANGE_TIMEOUT {
            return Ok(false);
        }
        sleep(CHANGE_CHECK_INTERVAL).await;
    }
    Ok(true)
}

/// Runs `poller resync`, which only stores the request.
pub(super) async fn resync(config: &Config, options: ResyncOptions) -> Result<()> {
    let name = &options.source;
    let source = config.source(name)?;
    ensure!(
        source.changes.deletes || !options.allow_deletes,
        "`{name}` has no `deletes`, so there is nothing to allow"
    );
    let has_no_dedupe = load_rules(config, name).await?.dedupe == DedupeMode::Off;
    ensure!(
        options.resend || !has_no_dedupe,
        "`{name}` has dedupe off, so a resync delivers every item again; if you want that, say \
         --resend"
    );
    let change = StateChange::Resync(ResyncRequest {
        resends: options.resend,
        allows_deletes: options.allow_deletes,
        ..ResyncRequest::default()
    });
    let store = Store::open(&config.state, Access::Concurrent)?;
    store.add_state_change(name, &change).await?;
    log::say(&format!("{name}: {}", describe_resync(source, &options)));
    Ok(())
}

/// Returns when a resync that has been asked for will run, and what it will do.
fn describe_resync(source: &SourceSpec, options: &ResyncOptions) -> String {
    let mut message = String::from(match &source.chain {
        Some(_) if source.revisit().is_none() => "for each parent key, its next run is a resync",
        Some(_) => "it runs again for each parent key, as a resync",
        None => "its next poll is a resync, which a running poller starts now unless it is paused",
    });
    if options.resend {
        message += "; that delivers every item again";
    }
    if options.allow_deletes {
        message += "; `max_deletes` does not apply to it";
        if source.chain.is_some() {
            message += " where deletions are held back now";
        }
    }
    if let Some(chain) = source
        .chain
        .as_ref()
        .filter(|chain| chain.revisit.is_none())
    {
        let parent = &chain.parent;
        message += &format!("\n`poller resync {parent} --resend` starts those runs.");
    }
    message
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
