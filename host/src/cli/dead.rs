//! `poller dead`: each [`Command`] lists, retries or drops the dead letters of a [`Selection`].

use std::collections::HashMap;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};

use super::log;
use super::output::{OutputFormat, print};
use crate::base::json::Json;
use crate::base::text::count;
use crate::config::Config;
use crate::model::ids::{ConsumerId, is_selected_by};
use crate::model::storage::StoreLocation;
use crate::runtime::dead_letters::{self, DeadLetterPages, RetryCounts};
use crate::store::{Access, DeadLetter, DeadLetterFilter, Store};

// The subcommands of `poller dead`.
#[derive(Subcommand)]
pub(super) enum Command {
    /// List them, oldest first
    List {
        #[command(flatten)]
        selection: Selection,
        /// One JSON object a line, with `event` and `reason`
        #[arg(long)]
        json: bool,
    },
    /// Queue them again
    Retry {
        #[command(flatten)]
        selection: Selection,
        /// Also those whose key has a newer event, which they would then follow
        #[arg(long)]
        force: bool,
    },
    /// Delete them for good
    Drop {
        #[command(flatten)]
        selection: Selection,
        /// Every one; dropping needs this or a source or id
        #[arg(long, conflicts_with = "names")]
        all: bool,
    },
}

// The sources and ids that a command is limited to. Without any, it applies to all dead letters.
#[derive(Args)]
pub(super) struct Selection {
    /// Only these
    #[arg(value_name = "SOURCE|ID")]
    names: Vec<String>,
}

/// Runs the command. Returns whether it could deal with every dead letter that was selected.
pub(super) async fn execute(config: &Config, command: Command) -> Result<bool> {
    match command {
        Command::List { selection, json } => {
            let store = Store::open(&config.state, Access::Read)?;
            let filter = selection.to_filter(config, &store).await?;
            list(&store, &filter, OutputFormat::from_json_flag(json)).await?;
            Ok(true)
        }
        Command::Retry { selection, force } => {
            let store = open_to_change(config)?;
            let filter = selection.to_filter(config, &store).await?;
            retry(config, &store, &filter, force).await
        }
        Command::Drop { selection, all } => {
            ensure!(
                all || !selection.names.is_empty(),
                "name a source or an id, or say --all"
            );
            let store = open_to_change(config)?;
            let filter = selection.to_filter(config, &store).await?;
            delete(&store, &filter).await?;
            Ok(true)
        }
    }
}

/// Opens the store beside a running poller. A state file that does not exist is not created.
fn open_to_change(config: &Config) -> Result<Store> {
    let access = match &config.state {
        StoreLocation::File(path) if !path.exists() => Access::Read,
        _ => Access::Concurrent,
    };
    Store::open(&config.state, access)
}

async fn list(store: &Store, filter: &DeadLetterFilter, format: OutputFormat) -> Result<()> {
    let mut letters = DeadLetterPages::of(store, filter).await?;
    while let Some(batch) = letters.next_page().await? {
        for letter in &batch {
            match format {
                OutputFormat::Json => print(&Json::of(letter).escape_for_terminal())?,
                OutputFormat::Text => print(&log::printable(&format_letter(letter)))?,
            }
        }
    }
    Ok(())
}

fn format_letter(letter: &DeadLetter) -> String {
    let DeadLetter {
        id,
        time,
        source,
        reason,
        event,
        ..
    } = letter;
    match &letter.target {
        Some(target) => format!("{id} {time} {source} → {target}: {reason}\n{event}"),
        None => format!("{id} {time} {source}: {reason}\n{event}"),
    }
}

async fn delete(store: &Store, filter: &DeadLetterFilter) -> Result<()> {
    let mut letters = DeadLetterPages::of(store, filter).await?;
    let mut dropped = 0;
    while let Some(batch) = letters.next_page().await? {
        dropped += batch.len();
        let ids = batch.iter().map(|letter| letter.id).collect();
        store.drop_dead_letters(ids).await?;
    }
    log::say(&format!("{} dropped", count(dropped, "dead letter")));
    Ok(())
}

/// Queues dead letters again. Returns whether none had to be kept.
async fn retry(
    config: &Config,
    store: &Store,
    filter: &DeadLetterFilter,
    force: bool,
) -> Result<bool> {
    let by_name: HashMap<_, _> = config
        .sources
        .iter()
        .map(|source| (&*source.name, source))
        .collect();
    let find_source = |name: &str| by_name.get(name);
    let consumers_of = |name: &str| Some(find_source(name)?.output.consumers.clone());
    let has_consumer = |consumer: &ConsumerId| match consumer {
        ConsumerId::Chain(name) => find_source(name).is_some_and(|source| source.chain.is_some()),
        ConsumerId::Sink(name) => config.sinks.iter().any(|sink| sink.name == *name),
    };
    let pages = DeadLetterPages::of(store, filter).await?;
    let RetryCounts {
        queued,
        stale,
        orphans,
    } = dead_letters::retry(store, pages, force, consumers_of, has_consumer).await?;
    log::say(&format!("{} queued again", count(queued, "dead letter")));
    if stale > 0 {
        log::say(&format!(
            "{stale} kept: a newer event with the same key has gone ahead. To send them after it, \
             say --force"
        ));
    }
    if orphans > 0 {
        log::say(&format!(
            "{orphans} kept: their sink or source is no longer in the config"
        ));
    }
    Ok(stale + orphans == 0)
}

impl Selection {
    /// Returns the filter for these names. It fails if one names no source and no dead letter.
    async fn to_filter(&self, config: &Config, store: &Store) -> Result<DeadLetterFilter> {
        let mut filter = DeadLetterFilter::default();
        // A source that has left the config may still have letters.
        let stored = store.overview().await?.sources;
        let known = config
            .source_names()
            .chain(stored.keys().map(String::as_str));
        for name in &self.names {
            let single = filter_for(known.clone(), name);
            if !single.ids.is_empty() {
                let letters = store.dead_letters(&single.ids).await?;
                ensure!(!letters.is_empty(), "there is no dead letter {name}");
            } else if let Err(unknown) = config.check_name(name)
                && store.dead_letter_ids(&single).await?.is_empty()
            {
                return Err(unknown);
            }
            filter.ids.extend(single.ids);
            filter.sources.extend(single.sources);
        }
        Ok(filter)
    }
}

/// Returns the filter for one name. A number is an id, unless a source has it as its name.
fn filter_for<'a>(known: impl Iterator<Item = &'a str>, name: &str) -> DeadLetterFilter {
    let sources = known.filter(|source| is_selected_by(source, name));
    let mut filter = DeadLetterFilter {
        sources: sources.map(String::from).collect(),
        ..DeadLetterFilter::default()
    };
    match name.parse() {
        Ok(id) if filter.sources.is_empty() => filter.ids.push(id),
        _ => filter.sources.push(name.into()),
    }
    filter
}
