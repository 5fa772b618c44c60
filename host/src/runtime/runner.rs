//! Carries out the steps of one poll.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::api::SourceApi;
use super::commit_pipeline::CommitPipeline;
use super::control::{ControlState, SourceControl};
use super::monitor::{PollTrace, SourceStatus};
use super::shared::{Mode, Shared, Stop};
use crate::base::blocking;
use crate::base::time::clock;
use crate::model::commit::CommitTarget;
use crate::model::event::Parent;
use crate::model::hook::HookOutcome;
use crate::poll::{LoadedState, Poll, PollReport, PollRules, Step};

/// Sorting a page of more bytes than this takes long enough to make other sources late, and to be
/// worth fetching the next page meanwhile.
pub const LARGE_PAGE: usize = 64 << 10;

pub struct Runner {
    pub rules: Arc<PollRules>,
    pub api: Arc<SourceApi>,
    pub shared: Arc<Shared>,
    pub control: Arc<SourceControl>,
    pub status: Arc<SourceStatus>,
}

impl Runner {
    pub fn new(rules: Arc<PollRules>, api: SourceApi, shared: Arc<Shared>) -> Self {
        Self {
            control: shared.controls.of(&rules.source.name),
            status: shared.monitor.of(&rules.source.name),
            rules,
            api: api.into(),
            shared,
        }
    }

    /// A poll that is retired is left to finish, unless it is stuck on what the new config may mend.
    pub async fn is_retired_while_stuck(&self, mut stop: Stop) {
        let _ = stop.wait_for(Option::is_some).await;
        let is_stuck = |control: &ControlState| control.is_outbox_full || control.is_retrying;
        while !is_stuck(&self.control.lock()) {
            sleep(Duration::from_millis(100)).await;
        }
    }

    pub fn name(&self) -> &str {
        &self.rules.source.name
    }

    /// After an error, `memory` is ahead of the store.
    pub async fn poll(
        &self,
        loaded: &mut LoadedState,
        target: &Arc<CommitTarget>,
        parent: Option<&Parent>,
    ) -> Result<PollReport> {
        let mut trace = PollTrace::open(&self.shared.monitor, &self.status, self.name(), parent);
        self.control.lock().is_retrying = false;
        let before = loaded.state.watermark.clone();
        let result = self.take_steps(loaded, target, parent, &mut trace).await;
        let moved = loaded
            .state
            .watermark
            .as_ref()
            .filter(|after| result.is_ok() && before.as_ref() != Some(after));
        trace.close(
            &result,
            moved.map(|watermark| self.rules.source.secrets().redact_json(watermark)),
        );
        result
    }

    async fn take_steps(
        &self,
        loaded: &mut LoadedState,
        target: &Arc<CommitTarget>,
        parent: Option<&Parent>,
        trace: &mut PollTrace<'_>,
    ) -> Result<PollReport> {
        let store = &self.shared.store;
        let mut pipeline = CommitPipeline::new(
            &self.shared,
            target,
            self.wait_for_room(loaded.backlog).await?,
        );
        let (mut poll, mut step) =
            Poll::start(&self.rules, loaded, parent, clock::now(), fastrand::u64(..));
        // While a large page is sorted, the next is fetched.
        let mut ahead = JoinSet::new();
        let report = loop {
            step = match step {
                Step::Fetch {
                    after,
                    request,
                    rejected_at,
                } => {
                    let (_, is_retry) = poll.request_in_words();
                    trace.note_next_try(is_retry, after);
                    // The runs of a chain share one control, and none of them retries for long.
                    self.control.lock().is_retrying = is_retry && parent.is_none();
                    let fetch = async {
                        pause(after).await;
                        store.check_lease()?;
                        match ahead.join_next().await {
                            Some(result) => Ok(result?),
                            None => Ok(self.api.fetch(request, rejected_at).await),
                        }
                    };
                    let result = pipeline.run_while(fetch).await?;
                    trace.note_request(poll.page(), poll.request_in_words(), &result);
                    poll.fetched(result, clock::now())
                }
                Step::Read(input) => {
                    let response = input.response.clone();
                    let (reading, calls) = pipeline.run_while(self.api.read(*input)).await?;
                    trace.note_calls(calls);
                    if response.body.len() <= LARGE_PAGE && !poll.has_many_keys() {
                        poll.read(&response, reading, clock::now())
                    } else {
                        let has_room =
                            pipeline.backlog + 4 * (response.body.len() as u64) < self.room();
                        blocking::in_place(|| {
                            if let HookOutcome::Page(page) = &reading
                                && let Some(request) =
                                    poll.look_ahead(page, &response).filter(|_| has_room)
                            {
                                let api = self.api.clone();
                                ahead.spawn(async move { api.fetch(request, None).await });
                            }
                            poll.read(&response, reading, clock::now())
                        })
                    }
                }
                Step::Unspool => {
                    let page = store.top_of_spool(&target.scope).await?;
                    blocking::in_place(|| poll.unspooled(page, clock::now()))
                }
                Step::Commit(commit) => {
                    pipeline.add(*commit, !ahead.is_empty()).await?;
                    if !poll.may_go_on_before_commit() || pipeline.backlog >= self.room() {
                        pipeline.finish().await?;
                    }
                    trace.note_progress(poll.report());
                    let next = poll.committed(clock::now());
                    if matches!(next, Step::Fetch { .. }) {
                        pipeline.backlog = self.wait_for_room(pipeline.backlog).await?;
                    }
                    next
                }
                Step::Finish(report) => break report,
            };
        };
        loaded.backlog = pipeline.backlog;
        if report.is_sweep_due {
            let lineage = parent.map_or(&[][..], |parent| &parent.context.lineage);
            for child in &self.rules.source.output.descendants {
                store
                    .sweep(child, lineage, |key| !loaded.dedupe_index.knows_parent(key))
                    .await?;
            }
        }
        Ok(report)
    }

    /// Events for a sink that is gone cannot be waited out, and do not grow.
    fn room(&self) -> u64 {
        self.shared
            .max_outbox()
            .saturating_add(self.control.lock().orphaned)
    }

    /// Pauses while the source's undelivered events and dead letters fill `max_outbox`. Returns their size.
    async fn wait_for_room(&self, mut backlog: u64) -> Result<u64> {
        let limit = bytesize::ByteSize(self.shared.max_outbox());
        let (mut shrank, mut has_warned, mut has_looked) = (Instant::now(), false, false);
        while backlog >= self.room() {
            let progress = self.shared.consumer_states.progress.notified();
            let latest = self.shared.store.backlog(self.name()).await?;
            if std::mem::replace(&mut backlog, latest) > latest {
                shrank = Instant::now();
                continue;
            }

            // Finding those takes a look at every event, so not while the backlog moves.
            if shrank.elapsed() >= Duration::from_secs(1)
                && !std::mem::replace(&mut has_looked, true)
            {
                let orphaned = self
                    .shared
                    .store
                    .orphaned(self.name(), &self.shared.consumers())
                    .await?;
                self.control.lock().orphaned = orphaned;
                continue;
            }
            let has_waited =
                matches!(self.shared.mode, Mode::Once { drain } if shrank.elapsed() > drain);
            if has_waited
                && has_looked
                && !self
                    .shared
                    .expects_progress(shrank, &self.rules.source.output.consumers)
                    .await
                && self.shared.store.backlog(self.name()).await? >= latest
            {
                bail!(
                    "stopped, because its undelivered events and dead letters fill `max_outbox` ({limit})"
                );
            }
            if shrank.elapsed() >= Duration::from_secs(1)
                && !std::mem::replace(&mut has_warned, true)
            {
                warn!(
                    source = self.name(),
                    "paused while its undelivered events and dead letters fill `max_outbox` ({limit})"
                );
            }
            self.control.lock().is_outbox_full = true;
            let _ = timeout(Duration::from_secs(1), progress).await;
        }
        self.control.lock().is_outbox_full = false;
        Ok(backlog)
    }
}

/// tokio rounds even no time up to its next millisecond, which adds up over many pages.
pub async fn pause(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}
