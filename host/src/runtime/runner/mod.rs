//! Carries out one poll of a source, for its schedule or for an event of its parent.
//!
//! A [`Poll`](crate::poll::Poll) does no I/O, and only says which step comes next. The [`Runner`]
//! has what those steps need. `steps` takes them, `large_page` those for a body on disk,
//! `read_ahead` sends requests before their turn, and
//! `back_pressure` holds them up while the source's outbox is full.

mod back_pressure;
mod large_page;
mod read_ahead;
mod steps;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;
use tracing::info;

use super::api::SourceApi;
use super::control::SourceControl;
use super::monitor::{PollTrace, SourceStatus};
use super::prepare::PreparedSource;
use super::shared::{Shared, Stop};
use crate::model::commit::CommitTarget;
use crate::model::event::Parent;
use crate::model::state::StateChange;
use crate::poll::{LoadedState, PollReport, PollRules};

/// Classifying a page of more bytes than this takes long enough to make other sources late, and to
/// be worth fetching the next page meanwhile.
pub const LARGE_PAGE_BYTES: usize = 64 << 10;

/// How often a poll whose task was told to stop checks whether it is stuck.
const STUCK_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// All that the polls of one source need. It lasts until a reload changes the source.
pub struct Runner {
    pub rules: Arc<PollRules>,
    api: Arc<SourceApi>,
    pub shared: Arc<Shared>,
    pub control: Arc<SourceControl>,
    pub status: Arc<SourceStatus>,
}

impl Runner {
    /// Returns a runner that takes over the control and status which the source already has.
    pub(super) fn new(rules: Arc<PollRules>, api: SourceApi, shared: Arc<Shared>) -> Self {
        Self {
            control: shared.controls.of(&rules.source.name),
            status: shared.monitor.of(&rules.source.name),
            rules,
            api: api.into(),
            shared,
        }
    }

    /// Returns what the runner was made from. It needs no `login`, since the plan keeps the runner.
    pub(super) fn prepared(&self) -> PreparedSource {
        PreparedSource {
            rules: self.rules.clone(),
            hooks: self.api.hooks.clone(),
            login: None,
        }
    }

    /// Returns the name of the source.
    pub fn name(&self) -> &str {
        &self.rules.source.name
    }

    /// Waits until the task has been told to stop and its poll is stuck. Such a poll is dropped,
    /// since the new config may cure what it is stuck on. So is one in windows, which may go on for
    /// days. Any other poll is left to finish.
    pub(super) async fn wait_until_stopped_and_stuck(&self, mut stop: Stop) {
        let _ = stop.wait_for(Option::is_some).await;
        while !self.control.is_stuck() && !self.rules.source.has_windows() {
            sleep(STUCK_CHECK_INTERVAL).await;
        }
    }

    /// Applies the operator's stored commands to the source's state, if there are any, and returns
    /// them. No poll of the source may be under way.
    pub(super) async fn apply_state_changes(&self) -> Result<Vec<StateChange>> {
        if !mem::take(&mut self.control.lock().has_state_changes) {
            return Ok(Vec::new());
        }
        let result = self.shared.store.apply_state_changes(self.name()).await;
        self.control.lock().has_state_changes |= result.is_err();
        for change in result.iter().flatten() {
            let message = match change {
                StateChange::SetWatermark(_) => "an operator has set the watermark",
                StateChange::Reset => "an operator has reset the state",
                StateChange::Resync(_) => "an operator has asked for a resync",
                StateChange::Backfill(_) => "an operator has asked for a backfill",
                StateChange::CancelBackfills => "an operator has cancelled the backfills",
            };
            info!(source = self.name(), "{message}");
        }
        result
    }

    /// Polls the source once, and traces the poll for the monitor. `parent` is the event that a
    /// chain runs for. After an error, `loaded` is ahead of the store and must be loaded again.
    pub(super) async fn poll(
        &self,
        loaded: &mut LoadedState,
        target: &Arc<CommitTarget>,
        parent: Option<&Parent>,
    ) -> Result<PollReport> {
        let mut trace = PollTrace::open(&self.shared.monitor, &self.status, self.name(), parent);
        self.control.lock().is_retrying = false;
        let old_watermark = loaded.state.watermark.clone();
        let result = steps::take_steps(self, loaded, target, parent, &mut trace).await;
        let new_watermark = match &loaded.state.watermark {
            Some(watermark) if result.is_ok() && old_watermark.as_ref() != Some(watermark) => {
                Some(self.rules.source.secrets().redact_json(watermark))
            }
            _ => None,
        };
        trace.close(&result, new_watermark);
        result
    }
}

/// Sleeps, unless `duration` is zero. tokio rounds even that up to its next millisecond, which adds
/// up over many pages.
pub(super) async fn sleep_unless_zero(duration: Duration) {
    if !duration.is_zero() {
        sleep(duration).await;
    }
}
