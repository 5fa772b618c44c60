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
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;
use tracing::info;

use super::api::{ApiFactory, SourceApi};
use super::control::SourceControl;
use super::hook_pool::SpeedClass;
use super::monitor::{PollTrace, SourceStatus};
use super::prepare::PreparedSource;
use super::shared::{Shared, Stop};
use crate::hooks::Hooks;
use crate::model::auth::TokenExtractor;
use crate::model::commit::CommitTarget;
use crate::model::event::Parent;
use crate::model::state::StateChange;
use crate::model::traffic::Traffic;
use crate::poll::{LoadedState, PollReport, PollRules};

/// Classifying a page of more bytes than this takes long enough to make other sources late, and to
/// be worth fetching the next page meanwhile.
pub const LARGE_PAGE_BYTES: usize = 64 << 10;

/// How often a poll whose task was told to stop checks whether it is stuck.
const STUCK_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// All that the polls of one source need. It lasts until a reload changes the source.
pub struct Runner {
    pub rules: Arc<PollRules>,
    hooks: Arc<Hooks>,
    login: Option<TokenExtractor>,
    apis: Arc<ApiFactory>,
    api: Mutex<ApiState>,
    pub shared: Arc<Shared>,
    pub control: Arc<SourceControl>,
    pub status: Arc<SourceStatus>,
}

/// A source has a client only from a poll on, and until it sleeps.
enum ApiState {
    Absent(SpeedClass),
    Present(Arc<SourceApi>),
}

impl Runner {
    /// Returns a runner that takes over the control and status which the source already has. It
    /// fails if the source's client cannot be set up.
    pub(super) fn new(
        source: &PreparedSource,
        apis: Arc<ApiFactory>,
        shared: Arc<Shared>,
    ) -> Result<Self> {
        apis.make(source, SpeedClass::Unknown)?;
        let name = &source.rules.source.name;
        Ok(Self {
            control: shared.controls.of(name),
            status: shared.monitor.of(name),
            rules: source.rules.clone(),
            hooks: source.hooks.clone(),
            login: source.login.clone(),
            apis,
            api: ApiState::Absent(SpeedClass::Unknown).into(),
            shared,
        })
    }

    /// Returns what the runner was made from.
    pub(super) fn prepared(&self) -> PreparedSource {
        PreparedSource {
            rules: self.rules.clone(),
            hooks: self.hooks.clone(),
            login: self.login.clone(),
        }
    }

    /// Returns the source's client and hooks, and sets them up if need be.
    fn api(&self) -> Result<Arc<SourceApi>> {
        let mut state = self.api.lock().expect("no holder panics");
        let api = match &*state {
            ApiState::Present(api) => return Ok(api.clone()),
            ApiState::Absent(speed_class) => {
                let mut api = self.apis.make(&self.prepared(), *speed_class)?;
                let traffic = Traffic::new(self.status.timings.requests.clone());
                api.client = api.client.watched_by(traffic.into());
                Arc::new(api)
            }
        };
        *state = ApiState::Present(api.clone());
        Ok(api)
    }

    /// Frees the source's client until its next poll. Logins, limits and connections outlast that.
    pub(super) fn release_api(&self) {
        let mut state = self.api.lock().expect("no holder panics");
        if let ApiState::Present(api) = &*state
            && !api.client.avoids_an_address()
        {
            let speed_class = *api.speed_class();
            *state = ApiState::Absent(speed_class);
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
                StateChange::Backfill(_) | StateChange::BackfillChain(_) => {
                    "an operator has asked for a backfill"
                }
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
        let _counted = self.shared.count_poll();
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
