//! `poller dead`

use std::collections::HashSet;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};

use super::{log, print};
use crate::config::Config;
use crate::json::Json;
use crate::store::{Selection, Store};
use crate::wording::count;

#[derive(Subcommand)]
pub enum Command {
    /// List them, oldest first
    List {
        #[command(flatten)]
        which: Which,
        /// One JSON object a line, with `event` and `reason`
        #[arg(long)]
        json: bool,
    },
    /// Queue them again
    Retry {
        #[command(flatten)]
        which: Which,
        /// Also those whose key has a newer event, which they would then follow
        #[arg(long)]
        force: bool,
    },
    /// Delete them for good
    Drop {
        #[command(flatten)]
        which: Which,
        /// Every one; dropping needs this or a source or id
        #[arg(long, conflicts_with = "names")]
        all: bool,
    },
}

#[derive(Args)]
pub struct Which {
    /// Only these
    #[arg(value_name = "SOURCE|ID")]
    names: Vec<String>,
}

/// Whether all that were picked could be dealt with.
pub async fn execute(config: &Config, command: Command) -> Result<bool> {
    let (Command::List { which, .. } | Command::Retry { which, .. } | Command::Drop { which, .. }) =
        &command;
    ensure!(
        !matches!(command, Command::Drop { all: false, .. }) || !which.names.is_empty(),
        "name a source or an id, or say --all"
    );
    let is_list = matches!(command, Command::List { .. }) || !config.state_path.exists();
    let store = if is_list {
        Store::open_to_read(&config.state_path)
    } else {
        Store::open_beside(&config.state_path)
    }?;
    let selection = select(config, &store, &which.names).await?;
    // Beside a running poller, a letter that dies again must not be picked again.
    let (mut after, last) = (0, store.last_dead_letter().await?);
    let (mut done, mut stale, mut orphans) = (0, 0, 0);
    loop {
        let mut letters = store.dead_letters(&selection, after).await?;
        letters.retain(|letter| letter.id <= last);
        let Some(newest) = letters.last() else { break };
        after = newest.id;
        if let Command::Retry { .. } = command {
            let is_gone = |target: &String| match target.strip_prefix(crate::poll::CHAIN_READER) {
                Some(source) => !config.source(source).is_ok_and(|source| source.chain.is_some()),
                None => config.sinks.iter().all(|sink| sink.name != *target),
            };
            orphans += letters
                .extract_if(.., |letter| {
                    letter.target.as_ref().map_or(config.source(&letter.source).is_err(), is_gone)
                })
                .count();
        }
        if let Command::Retry { force: false, .. } = command {
            stale += letters.extract_if(.., |letter| letter.is_stale).count();
        }
        let ids = letters.iter().map(|letter| letter.id).collect();
        done += letters.len();
        match command {
            Command::List { json: true, .. } => {
                letters.iter().try_for_each(|letter| print(Json::of(letter).text()))?
            }
            Command::List { .. } => letters.iter().try_for_each(|letter| {
                let target =
                    letter.target.as_ref().map(|target| format!(" → {target}")).unwrap_or_default();
                print(&log::printable(&format!(
                    "{} {} {}{target}: {}\n{}",
                    letter.id, letter.time, letter.source, letter.reason, letter.event
                )))
            })?,
            Command::Retry { .. } => {
                let wanted: HashSet<_> = letters.iter().map(|letter| &letter.source).collect();
                let sources = config.sources.iter().filter(|source| wanted.contains(&source.name));
                store
                    .revive(
                        ids,
                        sources
                            .map(|source| (source.name.clone(), source.readers.clone()))
                            .collect(),
                    )
                    .await?;
            }
            Command::Drop { .. } => store.drop_dead_letters(ids).await?,
        }
    }
    match command {
        Command::List { .. } => {}
        Command::Retry { .. } => log::say(&format!("{} queued again", count(done, "dead letter"))),
        Command::Drop { .. } => log::say(&format!("{} dropped", count(done, "dead letter"))),
    }
    if stale > 0 {
        log::say(&format!(
            "{stale} kept: a newer event with the same key has gone ahead. To send them after it, say --force"
        ));
    }
    if orphans > 0 {
        log::say(&format!("{orphans} kept: their sink or source is no longer in the config"));
    }
    Ok(stale + orphans == 0)
}

async fn select(config: &Config, store: &Store, names: &[String]) -> Result<Selection> {
    let mut selection = Selection::default();
    for name in names {
        let is_source = config.source(name).is_ok();
        let one = match name.parse() {
            Ok(id) if !is_source => Selection { ids: vec![id], ..Selection::default() },
            _ => Selection { sources: vec![name.clone()], ..Selection::default() },
        };
        // A source that has left the config may still have letters.
        if store.dead_letters(&one, 0).await?.is_empty() {
            ensure!(one.ids.is_empty(), "there is no dead letter {name}");
            config.source(name)?;
        }
        selection.ids.extend(one.ids);
        selection.sources.extend(one.sources);
    }
    Ok(selection)
}
