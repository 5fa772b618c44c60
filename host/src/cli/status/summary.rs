//! A [`SourceSummary`] is what `poller state` says of one source, as JSON or as a row of its table.

use chrono::Utc;
use serde::Serialize;

use crate::base::json::Json;
use crate::base::text::{excerpt, format_rough_seconds};
use crate::base::time::{format_time, format_whole_seconds};
use crate::cli::log;
use crate::model::hook::Hook;
use crate::model::listing::FinishedResync;
use crate::model::source::SourceSpec;
use crate::model::state::WaitStatus;
use crate::model::status::Hold;
use crate::model::window::Progress;
use crate::poll::Watermark;
use crate::runtime::health::{Condition, SourceHealth};
use crate::store::Overview;

/// How many characters of a watermark the table shows.
const MAX_WATERMARK_LENGTH: usize = 60;

pub type Row = [String; 8];

/// The stored state of one source. This is also the output of `--json`.
#[derive(Default, Serialize)]
pub struct SourceSummary {
    pub status: WaitStatus,
    /// The status that the web page shows.
    pub health: Condition,
    /// Why the source is in trouble, or else why its last poll failed.
    pub reason: Option<String>,
    /// What keeps its poll, or its next one, from going on.
    pub hold: Option<Hold>,
    pub paused: bool,
    pub watermark: Option<Json>,
    /// How old the watermark is, if it is a time.
    pub lag_seconds: Option<u64>,
    pub last_success: Option<String>,
    pub last_error: Option<String>,
    pub last_resync: Option<FinishedResync>,
    /// How many deletions `max_deletes` holds back.
    pub deletions_held: u64,
    /// The page at which an unfinished poll goes on.
    pub next_page: Option<u64>,
    /// How far its history, resync and backfills have come, if it reads those in windows.
    pub progress: Vec<Progress>,
    pub undelivered: u64,
    pub dead_letters: u64,
    /// The node that holds the source's lease, if the state is shared.
    pub node: Option<String>,
}

impl SourceSummary {
    pub fn new(source: &SourceSpec, overview: &Overview) -> Self {
        let stored = overview.source(&source.name);
        let state = &stored.state();
        let has_until = source.hooks.may_have(Hook::Until);
        let health = SourceHealth::of(source, state, has_until, overview, Utc::now());
        let lag = source
            .watermark(state, Utc::now())
            .and_then(|json| Watermark::read(&json, source.times).lag(Utc::now()));
        Self {
            status: source.status(state),
            health: health.status,
            paused: stored.is_paused,
            watermark: source.redacted_watermark(state, Utc::now()),
            // A chained source has a watermark for each parent key.
            lag_seconds: match source.chain {
                Some(_) => None,
                None => lag.map(|lag| lag.as_secs()),
            },
            last_success: health.last_success.map(format_time),
            last_error: match source.chain {
                Some(_) => health.error.clone(),
                None => state.last_error.clone(),
            },
            reason: health.error,
            hold: health.hold,
            last_resync: state.listings.last_resync,
            deletions_held: health.deletions_held,
            next_page: state.bookmark.as_ref().map(|bookmark| bookmark.page),
            progress: health.progress,
            undelivered: stored.undelivered,
            dead_letters: health.dead_letters,
            node: overview.holders.get(&source.work_id()).cloned(),
        }
    }

    /// Returns the summary of a copy whose entry has this `error`.
    pub fn of_broken(name: &str, error: &str, overview: &Overview) -> Self {
        let stored = overview.source(name);
        let mut state = stored.state();
        // Without the entry, the secrets in a watermark cannot be hidden.
        if !state.secrets_in_watermark.is_empty() {
            state.watermark = None;
        }
        Self {
            status: state.status,
            health: Condition::Failing,
            reason: Some(error.into()),
            paused: stored.is_paused,
            watermark: state.watermark,
            last_success: state.last_success.map(format_time),
            last_error: Some(error.into()),
            undelivered: stored.undelivered,
            dead_letters: stored.dead_letters,
            ..Self::default()
        }
    }

    pub fn status_word(&self) -> String {
        Json::of(&self.health).plain_text().into()
    }

    /// Returns whether an operator would want to see this one among many copies.
    pub fn stands_out(&self) -> bool {
        self.reason.is_some() || self.dead_letters > 0 || self.paused || !self.progress.is_empty()
    }

    pub fn row(&self, name: &str) -> Row {
        let watermark = match &self.watermark {
            Some(json) => log::printable(&excerpt(json.text(), MAX_WATERMARK_LENGTH)),
            None => "-".into(),
        };
        [
            name.into(),
            self.status_word(),
            watermark,
            self.lag_seconds.map_or("-".into(), format_rough_seconds),
            self.last_success.clone().unwrap_or("-".into()),
            self.undelivered.to_string(),
            self.dead_letters.to_string(),
            log::printable(self.node.as_deref().unwrap_or_default()),
        ]
    }
}

/// Returns the notes on an error, and on a hold that has a known end.
pub fn describe_trouble(error: &Option<String>, hold: &Option<Hold>) -> Vec<String> {
    let mut notes = Vec::from_iter(error.clone());
    if let Some(hold) = hold
        && let Some(until) = hold.until.map(format_whole_seconds)
    {
        notes.push(if notes.contains(&hold.reason) {
            format!("it waits until {until}")
        } else {
            format!("it waits until {until}: {}", hold.reason)
        });
    }
    notes
}
