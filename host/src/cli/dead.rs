//! `poller dead`

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};

use super::{log, print};
use crate::base::json::Json;
use crate::base::text::count;
use crate::config::Config;
use crate::model::ids::ConsumerId;
use crate::model::storage::StoreLocation;
use crate::runtime::dead_letters;
use crate::runtime::dead_letters::{Letters, Retried};
use crate::store::{Access, DeadLetter, DeadLetterFilter, Store};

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
    let is_list = matches!(command, Command::List { .. })
        || matches!(&config.state, StoreLocation::File(path) if !path.exists());
    let store = Store::open(
        &config.state,
        if is_list {
            Access::Read
        } else {
            Access::Beside
        },
    )?;
    let selection = select(config, &store, &which.names).await?;
    if let Command::Retry { force, .. } = command {
        return retry(config, &store, &selection, force).await;
    }
    let (mut all, mut dropped) = (Letters::of(&store, &selection).await?, 0);
    while let Some(letters) = all.next_few().await? {
        match command {
            Command::List { json: true, .. } => letters
                .iter()
                .try_for_each(|letter| print(&Json::of(letter).for_a_terminal()))?,
            Command::List { .. } => letters.iter().try_for_each(
                |DeadLetter {
                     id,
                     time,
                     source,
                     target,
                     reason,
                     event,
                     ..
                 }| {
                    let target = target
                        .as_ref()
                        .map(|target| format!(" → {target}"))
                        .unwrap_or_default();
                    print(&log::printable(&format!(
                        "{id} {time} {source}{target}: {reason}\n{event}"
                    )))
                },
            )?,
            _ => {
                dropped += letters.len();
                store
                    .drop_dead_letters(letters.iter().map(|letter| letter.id).collect())
                    .await?;
            }
        }
    }
    if let Command::Drop { .. } = command {
        log::say(&format!("{} dropped", count(dropped, "dead letter")));
    }
    Ok(true)
}

async fn retry(
    config: &Config,
    store: &Store,
    selection: &DeadLetterFilter,
    force: bool,
) -> Result<bool> {
    let source = |name: &str| config.sources.iter().find(|source| source.name == name);
    let has_consumer = |consumer: &ConsumerId| match consumer {
        ConsumerId::Chain(name) => source(name).is_some_and(|source| source.chain.is_some()),
        ConsumerId::Sink(name) => config.sinks.iter().any(|sink| sink.name == *name),
    };
    let Retried {
        queued,
        stale,
        orphans,
    } = dead_letters::retry(
        store,
        selection,
        force,
        |name| Some(source(name)?.output.consumers.clone()),
        has_consumer,
    )
    .await?;
    log::say(&format!("{} queued again", count(queued, "dead letter")));
    if stale > 0 {
        log::say(&format!(
            "{stale} kept: a newer event with the same key has gone ahead. To send them after it, say --force"
        ));
    }
    if orphans > 0 {
        log::say(&format!(
            "{orphans} kept: their sink or source is no longer in the config"
        ));
    }
    Ok(stale + orphans == 0)
}

async fn select(config: &Config, store: &Store, names: &[String]) -> Result<DeadLetterFilter> {
    let mut selection = DeadLetterFilter::default();
    for name in names {
        let is_source = config.source(name).is_ok();
        let one = match name.parse() {
            Ok(id) if !is_source => DeadLetterFilter {
                ids: vec![id],
                ..DeadLetterFilter::default()
            },
            _ => DeadLetterFilter {
                sources: vec![name.clone()],
                ..DeadLetterFilter::default()
            },
        };
        // A source that has left the config may still have letters.
        if store.dead_letters(&one, 0, 1).await?.is_empty() {
            ensure!(one.ids.is_empty(), "there is no dead letter {name}");
            config.source(name)?;
        }
        selection.ids.extend(one.ids);
        selection.sources.extend(one.sources);
    }
    Ok(selection)
}
