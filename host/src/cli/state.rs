//! The commands that change a source's stored state: each [`Change`] of `poller state`, and
//! `poller resync`, `pause`, `resume` and `complete`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use chrono::Utc;
use clap::{Args, Subcommand};
use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::backup::{self, ExistingState};
use super::log;
use crate::base::error::StateInUse;
use crate::base::json::Json;
use crate::config::{Config, report_left_out};
use crate::model::ids::{definition_of, is_selected_by};
use crate::model::listing::ResyncRequest;
use crate::model::source::{DedupeMode, SourceSpec};
use crate::model::state::{StateChange, WaitStatus};
use crate::poll::{PollRules, Watermark};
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
    let sources = config.select(name)?;
    ensure!(
        sources[0].chain.is_none(),
        "`{name}` has a watermark for each parent key; it can only be reset"
    );
    let Ok(watermark) = Json::parse(text) else {
        bail!(
            "the watermark is not JSON; for a string, keep its quotes from the shell: '{}'",
            Json::of(text)
        );
    };
    let message = format!("{name}: the watermark is now {watermark}");
    let watermark = (!watermark.is_null()).then_some(watermark);
    if let Some(watermark) = &watermark {
        let is_time =
            |source: &SourceSpec| Watermark::read(watermark, source.times).time().is_some();
        ensure!(
            sources
                .iter()
                .all(|source| !source.has_windows() || is_time(source)),
            "`{name}` has `window`, so its watermark has to be a time"
        );
        if sources.iter().any(|source| source.changes.deletes) {
            check_is_within_listings(config, name, watermark).await?;
        }
    }
    let changes = for_all(&sources, &StateChange::SetWatermark(watermark));
    change_now(config, name, &changes, &message).await
}

/// Refuses a watermark that would bring keys from before the start of every resync, since the next
/// one would take them for deleted.
async fn check_is_within_listings(config: &Config, name: &str, watermark: &Json) -> Result<()> {
    let store = Store::open(&config.state, Access::Read)?;
    for rules in load_rules(config, name).await? {
        let state = store.state(&rules.source.scope()).await?;
        rules.check_is_within_listings(watermark, &state, Utc::now())?;
    }
    Ok(())
}

/// Returns the rules of the sources that `name` stands for, for which their modules have to be
/// loaded. There is at least one.
pub(super) async fn load_rules(config: &Config, name: &str) -> Result<Vec<Arc<PollRules>>> {
    let prepared = prepare(config, &[name.to_owned()]).await?;
    let all_rules = prepared.sources.into_iter().map(|source| source.rules);
    let selected: Vec<_> = all_rules
        .filter(|rules| is_selected_by(&rules.source.name, name))
        .collect();
    report_left_out(&prepared.broken_entries, name, selected.is_empty())?;
    Ok(selected)
}

async fn reset(config: &Config, name: &str) -> Result<()> {
    let changes = for_all(&config.select(name)?, &StateChange::Reset);
    let message = format!("{name}: its watermark, keys and status are forgotten");
    change_now(config, name, &changes, &message).await
}

/// Pairs the name of each source with the same change.
fn for_all<'a>(
    sources: &[&'a Arc<SourceSpec>],
    change: &StateChange,
) -> Vec<(&'a str, StateChange)> {
    sources
        .iter()
        .map(|source| (source.name.as_str(), change.clone()))
        .collect()
}

/// Stores a change for each of the named sources, and returns their ids.
pub(super) async fn add_changes(
    store: &Store,
    changes: &[(&str, StateChange)],
) -> Result<Vec<i64>> {
    try_join_all(
        changes
            .iter()
            .map(|(source, change)| store.add_state_change(source, change)),
    )
    .await
}

/// Makes the changes, or has a running poller make them, and prints the `message` once that is done.
async fn change_now(
    config: &Config,
    name: &str,
    changes: &[(&str, StateChange)],
    message: &str,
) -> Result<()> {
    let is_done = match Store::open(&config.state, Access::Exclusive) {
        Ok(store) => {
            add_changes(&store, changes).await?;
            try_join_all(
                changes
                    .iter()
                    .map(|(source, _)| store.apply_state_changes(source)),
            )
            .await?;
            true
        }
        Err(error) if error.is::<StateInUse>() => {
            let store = Store::open(&config.state, Access::Concurrent)?;
            let ids = add_changes(&store, changes).await?;
            wait_until_applied(&store, ids).await?
        }
        Err(error) => return Err(error),
    };
    if is_done {
        log::say(message);
    } else {
        log::say(&format!(
            "{name}: the running poller has not made the change yet. It is stored, and is made \
             before the source's next poll."
        ));
    }
    Ok(())
}

/// Returns whether a running poller applies the changes with these `ids` in time.
async fn wait_until_applied(store: &Store, ids: Vec<i64>) -> Result<bool> {
    let started = Instant::now();
    for id in ids {
        while store.has_state_change(id).await? {
            if started.elapsed() > CHANGE_TIMEOUT {
                return Ok(false);
            }
            sleep(CHANGE_CHECK_INTERVAL).await;
        }
    }
    Ok(true)
}

/// Runs `poller resync`, which only stores the request.
pub(super) async fn resync(config: &Config, options: ResyncOptions) -> Result<()> {
    let name = &options.source;
    let all_rules = load_rules(config, name).await?;
    let sources: Vec<_> = all_rules.iter().map(|rules| &rules.source).collect();
    ensure!(
        sources.iter().any(|source| source.changes.deletes) || !options.allow_deletes,
        "`{name}` has no `deletes`, so there is nothing to allow"
    );
    ensure!(
        options.resend
            || all_rules
                .iter()
                .all(|rules| rules.dedupe != DedupeMode::Off),
        "`{name}` has dedupe off, so a resync delivers every item again; if you want that, say \
         --resend"
    );
    let change = StateChange::Resync(ResyncRequest {
        resends: options.resend,
        allows_deletes: options.allow_deletes,
        ..ResyncRequest::default()
    });
    let store = Store::open(&config.state, Access::Concurrent)?;
    add_changes(&store, &for_all(&sources, &change)).await?;
    log::say(&format!(
        "{name}: {}",
        describe_resync(sources[0], &options)
    ));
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
        let parent = if definition_of(&options.source) == options.source {
            definition_of(&chain.parent)
        } else {
            &chain.parent
        };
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
    config.check_name(name)?;
    let store = Store::open(&config.state, Access::Concurrent)?;
    // The copy of an entry that has become wrong may still be running.
    let sources = config
        .source_names()
        .filter(|source| is_selected_by(source, name));
    try_join_all(sources.map(|source| store.set_paused(source, is_paused))).await?;
    Ok(())
}

/// Runs `poller complete`, which releases the events of a source that waits for a signal. Of several
/// copies, it releases all that wait, and fails afterwards if one does not.
pub(super) async fn complete(config: &Config, name: &str) -> Result<()> {
    let sources = config.select(name)?;
    let store = Store::open(&config.state, Access::Concurrent)?;
    let mut result = Ok(());
    for source in sources {
        result = result.and(complete_one(&store, source).await);
    }
    result
}

async fn complete_one(store: &Store, source: &SourceSpec) -> Result<()> {
    let name = &source.name;
    match store.complete(source.target()).await? {
        WaitStatus::Waiting => log::say(&format!("{name}: done; its events are released")),
        WaitStatus::Done => log::say(&format!("{name}: it was done already")),
        _ if !source.wait.await_signal => bail!("`{name}` has no `await_signal`"),
        WaitStatus::Active => bail!("`{name}` is not waiting yet: its `until` has not been true"),
        WaitStatus::Failed => bail!("the wait of `{name}` has failed"),
    }
    Ok(())
}
