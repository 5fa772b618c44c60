//! `poller state`

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use clap::Subcommand;
use indexmap::IndexMap;
use serde::Serialize;

use super::{backup, log, print, table};
use crate::base::json::Json;
use crate::base::text;
use crate::base::text::{count, excerpt};
use crate::base::time::format_time;
use crate::config::Config;
use crate::model::commit::{Commit, KeyLog};
use crate::model::ids::{ConsumerId, WorkId};
use crate::model::source::SourceSpec;
use crate::model::state::{SourceState, WaitStatus};
use crate::poll::Watermark;
use crate::store::{Access, SourceOverview, Store};

#[derive(Subcommand)]
pub enum Change {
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

#[derive(Serialize)]
struct Summary {
    status: WaitStatus,
    paused: bool,
    watermark: Option<Json>,
    /// How old the watermark is, if it is a time.
    lag_seconds: Option<u64>,
    last_success: Option<String>,
    last_error: Option<String>,
    /// Where an unfinished poll goes on.
    next_page: Option<u64>,
    undelivered: u64,
    dead_letters: u64,
    node: Option<String>,
}

impl Summary {
    fn new(
        source: &SourceSpec,
        SourceOverview {
            state,
            undelivered,
            dead_letters,
            is_paused,
        }: SourceOverview,
        node: Option<String>,
    ) -> Self {
        let watermark = source.watermark(&state);
        Self {
            status: source.status(&state),
            paused: is_paused,
            lag_seconds: watermark
                .and_then(|json| Watermark::read(&json, source.times).lag(chrono::Utc::now()))
                .map(|lag| lag.as_secs()),
            watermark: source.shown_watermark(&state),
            last_success: state.last_success.map(format_time),
            last_error: state.last_error,
            next_page: state.bookmark.map(|bookmark| bookmark.page),
            undelivered,
            dead_letters,
            node,
        }
    }

    fn row(&self, name: &str) -> [String; 8] {
        let status = match self.status {
            WaitStatus::Active if self.paused => "paused".into(),
            WaitStatus::Active if self.last_error.is_some() => "failing".into(),
            status => Json::of(&status).plain_text().into(),
        };
        [
            name.into(),
            status,
            self.watermark.as_ref().map_or("-".into(), |watermark| {
                log::printable(&excerpt(watermark.text(), 60))
            }),
            self.lag_seconds.map_or("-".into(), text::rough_seconds),
            self.last_success.clone().unwrap_or("-".into()),
            self.undelivered.to_string(),
            self.dead_letters.to_string(),
            log::printable(self.node.as_deref().unwrap_or_default()),
        ]
    }
}

pub async fn show(config: &Config, as_json: bool) -> Result<()> {
    let mut stored = Store::open(&config.state, Access::Read)?.overview().await?;
    let summarise = |source: &SourceSpec| {
        let node = stored.holders.get(&source.work_id()).cloned();
        (
            source.name.clone(),
            Summary::new(
                source,
                *stored.sources.remove(&source.name).unwrap_or_default(),
                node,
            ),
        )
    };
    let summaries: IndexMap<_, _> = config
        .sources
        .iter()
        .map(|source| &**source)
        .map(summarise)
        .collect();
    if as_json {
        return print(&Json::of(&summaries).for_a_terminal());
    }
    let node = if stored.nodes.is_empty() { "" } else { "NODE" };
    let heading = [
        "SOURCE",
        "STATUS",
        "WATERMARK",
        "LAG",
        "LAST SUCCESS",
        "UNDELIVERED",
        "DEAD",
        node,
    ]
    .map(String::from);
    let mut lines = table(
        [heading]
            .into_iter()
            .chain(summaries.iter().map(|(name, summary)| summary.row(name)))
            .collect(),
    );

    let mut sinks = vec![["SINK", "BACKLOG", "DEAD", node].map(String::from)];
    let used: HashSet<_> = config
        .sources
        .iter()
        .flat_map(|source| &source.output.consumers)
        .collect();
    for sink in &config.sinks {
        let waiting = stored.consumers.remove(&sink.id());
        if waiting.is_some() || used.contains(&sink.id()) || sink.name != "stdout" {
            let (waiting, node) = (
                waiting.unwrap_or_default(),
                stored
                    .holders
                    .get(&WorkId::Consume(sink.id()))
                    .map(|node| log::printable(node)),
            );
            sinks.push([
                sink.name.clone(),
                waiting.events.to_string(),
                waiting.dead_letters.to_string(),
                node.unwrap_or_default(),
            ]);
        }
    }
    lines.extend([String::new()].into_iter().chain(table(sinks)));

    let errors = summaries
        .iter()
        .filter_map(|(name, summary)| Some(format!("{name}: {}", summary.last_error.as_ref()?)));
    let is_chain = |consumer: &ConsumerId| {
        consumer
            .source()
            .is_some_and(|name| summaries.contains_key(name))
    };
    let gone_readers = stored
        .consumers
        .iter()
        .filter(|(name, _)| !is_chain(name))
        .map(|(name, left)| (name.to_string(), left.events, left.dead_letters));
    let gone_sources = stored
        .sources
        .iter()
        .map(|(name, left)| (name.clone(), left.undelivered, left.dead_letters));
    let gone = gone_sources
        .chain(gone_readers)
        .filter(|(_, events, letters)| events + letters > 0)
        .map(|(name, events, letters)| {
            format!(
                "{name}: no longer in the config; {} and {} are kept",
                count(events, "event"),
                count(letters, "dead letter")
            )
        });
    lines.extend(
        errors
            .chain(gone)
            .map(|note| format!("\n{}", log::printable(&note))),
    );
    lines.iter().try_for_each(|line| print(line))
}

pub async fn set_paused(config: &Config, name: &str, is_paused: bool) -> Result<()> {
    config.source(name)?;
    Store::open(&config.state, Access::Beside)?
        .set_paused(name, is_paused)
        .await?;
    log::say(&format!(
        "{name}: {}",
        if is_paused { "paused" } else { "resumed" }
    ));
    Ok(())
}

pub async fn change(config: &Config, change: Change) -> Result<()> {
    match change {
        Change::Set { source, watermark } => {
            let source = config.source(&source)?;
            ensure!(
                source.chain.is_none(),
                "`{}` has a watermark for each parent key; it can only be reset",
                source.name
            );
            let watermark = Json::parse(&watermark).map_err(|_| {
                anyhow!(
                    "the watermark is not JSON; for a string, keep its quotes from the shell: '{}'",
                    Json::of(&watermark)
                )
            })?;
            let store = Store::open(&config.state, Access::Alone)?;
            let stored = store.state(&source.scope()).await?;
            // The events of a source that is waiting belong to a finished poll.
            let discard_unfinished = stored.status != WaitStatus::Waiting;
            let state = SourceState {
                watermark: Some(watermark.clone()).filter(|json| !json.is_null()),
                bookmark: None,
                validator: None,
                stall: None,
                ..stored
            };
            store
                .commit(
                    &source.target().into(),
                    [Commit {
                        state,
                        discard_unfinished,
                        keys: KeyLog::dropping_carried(),
                        ..Commit::default()
                    }],
                )
                .await?;
            log::say(&format!(
                "{}: the watermark is now {watermark}",
                source.name
            ));
        }
        Change::Export { file } => backup::export(config, file).await?,
        Change::Import { file, replace } => backup::import(config, file, replace).await?,
        Change::Reset { source } => {
            let name = &config.source(&source)?.name;
            Store::open(&config.state, Access::Alone)?
                .reset(name)
                .await?;
            log::say(&format!(
                "{name}: its watermark, keys and status are forgotten"
            ));
        }
    }
    Ok(())
}

pub async fn complete(config: &Config, name: &str) -> Result<()> {
    let source = config.source(name)?;
    match Store::open(&config.state, Access::Beside)?
        .complete(source.target())
        .await?
    {
        WaitStatus::Waiting => log::say(&format!("{name}: done; its events are released")),
        WaitStatus::Done => log::say(&format!("{name}: it was done already")),
        _ if !source.wait.await_signal => bail!("`{name}` has no `await_signal`"),
        WaitStatus::Active => bail!("`{name}` is not waiting yet: its `until` has not been true"),
        WaitStatus::Failed => bail!("the wait of `{name}` has failed"),
    }
    Ok(())
}
