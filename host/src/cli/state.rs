//! `poller state`

use anyhow::{Result, anyhow, bail, ensure};
use clap::Subcommand;
use indexmap::IndexMap;
use serde::Serialize;

use super::{log, print, table};
use crate::config::{Config, Source};
use crate::json::Json;
use crate::logic::spell_time;
use crate::poll::{Commit, SourceState, Status};
use crate::store::{Store, Stored};
use crate::wording::excerpt;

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
}

#[derive(Serialize)]
struct Summary {
    status: Status,
    watermark: Option<Json>,
    last_success: Option<String>,
    last_error: Option<String>,
    /// Where an unfinished poll goes on.
    next_page: Option<u64>,
    undelivered: u64,
    dead_letters: u64,
}

impl Summary {
    fn new(source: &Source, Stored { state, undelivered, dead_letters }: Stored) -> Self {
        let watermark = state.watermark.as_ref().or(source.initial_watermark.as_ref());
        Self {
            status: state.status,
            watermark: watermark.map(|watermark| source.route.secrets.hide_in_json(watermark)),
            last_success: state.last_success.map(spell_time),
            last_error: state.last_error,
            next_page: state.bookmark.map(|bookmark| bookmark.page),
            undelivered,
            dead_letters,
        }
    }

    fn row(&self, name: &str) -> [String; 6] {
        [
            name.into(),
            Json::of(&self.status).plain_text().into(),
            self.watermark
                .as_ref()
                .map_or("-".into(), |watermark| log::printable(&excerpt(watermark.text(), 60))),
            self.last_success.clone().unwrap_or("-".into()),
            self.undelivered.to_string(),
            self.dead_letters.to_string(),
        ]
    }
}

pub async fn show(config: &Config, as_json: bool) -> Result<()> {
    let mut stored = Store::open_to_read(&config.state_path)?.overview().await?;
    let summaries: IndexMap<_, _> = (config.sources.iter())
        .map(|source| {
            (
                source.name.as_str(),
                Summary::new(source, stored.remove(&source.name).unwrap_or_default()),
            )
        })
        .collect();
    if as_json {
        return print(Json::of(&summaries).text());
    }
    let heading =
        ["SOURCE", "STATUS", "WATERMARK", "LAST SUCCESS", "UNDELIVERED", "DEAD"].map(String::from);
    let rows: Vec<_> = [heading]
        .into_iter()
        .chain(summaries.iter().map(|(name, summary)| summary.row(name)))
        .collect();
    table(rows).iter().try_for_each(|line| print(line))?;
    for (name, summary) in &summaries {
        if let Some(error) = &summary.last_error {
            print(&format!("\n{name}: {}", log::printable(error)))?;
        }
    }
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
            let store = Store::open(&config.state_path)?;
            let stored = store.state(&source.name).await?;
            // The events of a source that is waiting belong to a finished poll.
            let discard_unfinished = stored.status != Status::Waiting;
            let state = SourceState {
                watermark: Some(watermark.clone()).filter(|json| !json.is_null()),
                bookmark: None,
                validator: None,
                ..stored
            };
            store
                .commit(
                    &source.target().into(),
                    [Commit { state, discard_unfinished, ..Commit::default() }],
                )
                .await?;
            log::say(&format!("{}: the watermark is now {watermark}", source.name));
        }
        Change::Reset { source } => {
            let name = &config.source(&source)?.name;
            Store::open(&config.state_path)?.reset(name).await?;
            log::say(&format!("{name}: its watermark, keys and status are forgotten"));
        }
    }
    Ok(())
}

pub async fn complete(config: &Config, name: &str) -> Result<()> {
    let source = config.source(name)?;
    match Store::open_beside(&config.state_path)?.complete(source.target()).await? {
        Status::Waiting => log::say(&format!("{name}: done; its events are released")),
        Status::Done => log::say(&format!("{name}: it was done already")),
        _ if !source.waiting.await_signal => bail!("`{name}` has no `await_signal`"),
        Status::Active => bail!("`{name}` is not waiting yet: its `until` has not been true"),
        Status::Failed => bail!("the wait of `{name}` has failed"),
    }
    Ok(())
}
