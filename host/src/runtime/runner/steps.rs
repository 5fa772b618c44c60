//! Does the I/O for each [`Step`] that a [`Poll`] asks for.
//!
//! The [`StepExecutor`] has one method for each step, which hands the result to the poll and
//! returns the next step. Two things overlap with the steps: commits go on in a [`CommitPipeline`],
//! and the next page is prefetched while a large one is classified.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;

use super::{LARGE_PAGE_BYTES, Runner, sleep_unless_zero};
use crate::base::blocking;
use crate::base::time::{Timestamp, clock};
use crate::model::commit::{Commit, CommitTarget};
use crate::model::connection::FetchError;
use crate::model::event::Parent;
use crate::model::hook::{HookInput, HookOutcome};
use crate::model::request::Request;
use crate::model::response::Response;
use crate::poll::{LoadedState, Poll, PollReport, Step};
use crate::runtime::commit_pipeline::{CommitPipeline, CommitTiming};
use crate::runtime::monitor::PollTrace;

/// The next page is prefetched only if the outbox has room for this many times the current one.
const PREFETCH_HEADROOM: u64 = 4;

/// Takes the steps of one poll, from its start to its report.
pub async fn take_steps(
    runner: &Runner,
    loaded: &mut LoadedState,
    target: &Arc<CommitTarget>,
    parent: Option<&Parent>,
    trace: &mut PollTrace<'_>,
) -> Result<PollReport> {
    let backlog = runner.wait_for_room(loaded.backlog).await?;
    let mut executor = StepExecutor {
        runner,
        target,
        parent,
        trace,
        prefetch: JoinSet::new(),
        pipeline: CommitPipeline::new(&runner.shared, target, backlog),
    };
    let (mut poll, mut step) = Poll::start(
        &runner.rules,
        loaded,
        parent,
        clock::now(),
        fastrand::u64(..),
    );
    let report = loop {
        step = match step {
            Step::Fetch {
                after,
                request,
                rejected_at,
            } => {
                executor
                    .fetch(&mut poll, after, request, rejected_at)
                    .await?
            }
            Step::Read(input) => executor.read(&mut poll, input).await?,
            Step::Unspool => executor.unspool(&mut poll).await?,
            Step::Commit(commit) => executor.commit(&mut poll, commit).await?,
            Step::Finish(report) => break report,
        };
    };
    loaded.backlog = executor.pipeline.backlog;
    if report.is_sweep_due {
        sweep_descendants(runner, loaded, parent).await?;
    }
    Ok(report)
}

/// What the steps of one poll share.
struct StepExecutor<'a, 'trace> {
    runner: &'a Runner,
    target: &'a Arc<CommitTarget>,
    parent: Option<&'a Parent>,
    trace: &'a mut PollTrace<'trace>,
    /// The request for the next page, if it was sent early. Dropping the set cancels it.
    prefetch: JoinSet<Result<Response, FetchError>>,
    pipeline: CommitPipeline<'a>,
}

impl StepExecutor<'_, '_> {
    /// Sends the request after `delay`, or takes its response from the prefetch.
    async fn fetch(
        &mut self,
        poll: &mut Poll<'_>,
        delay: Duration,
        request: Request,
        rejected_at: Option<Timestamp>,
    ) -> Result<Step> {
        let (_, is_retry) = poll.describe_request();
        self.trace.note_next_try(is_retry, delay);
        // The runs of a chain share one control, and none of them retries for long.
        self.runner.control.lock().is_retrying = is_retry && self.parent.is_none();
        let fetch = async {
            sleep_unless_zero(delay).await;
            self.runner.shared.store.check_lease()?;
            match self.prefetch.join_next().await {
                Some(prefetched) => Ok(prefetched?),
                None => Ok(self.runner.api.fetch(request, rejected_at).await),
            }
        };
        let result = self.pipeline.run_while(fetch).await?;
        self.trace
            .note_request(poll.page(), poll.describe_request(), &result);
        Ok(poll.fetched(result, clock::now()))
    }

    /// Runs the hooks on a response, and has the poll classify the items that they found.
    async fn read(&mut self, poll: &mut Poll<'_>, input: Box<HookInput>) -> Result<Step> {
        let response = input.response.clone();
        let (outcome, calls) = self
            .pipeline
            .run_while(self.runner.api.read(*input))
            .await?;
        self.trace.note_calls(calls);
        if response.body.len() <= LARGE_PAGE_BYTES && !poll.has_many_keys() {
            return Ok(poll.read(&response, outcome, clock::now()));
        }
        let headroom = PREFETCH_HEADROOM * response.body.len() as u64;
        let has_room = self.pipeline.backlog + headroom < self.runner.max_backlog();
        Ok(blocking::in_place(|| {
            if let HookOutcome::Page(page) = &outcome
                && let Some(request) = poll.look_ahead(page, &response)
                && has_room
            {
                self.start_prefetch(request);
            }
            poll.read(&response, outcome, clock::now())
        }))
    }

    fn start_prefetch(&mut self, request: Request) {
        let api = self.runner.api.clone();
        self.prefetch
            .spawn(async move { api.fetch(request, None).await });
    }

    /// Hands the poll the top page of its spool.
    async fn unspool(&mut self, poll: &mut Poll<'_>) -> Result<Step> {
        let store = &self.runner.shared.store;
        let page = store.last_spooled_page(&self.target.scope).await?;
        Ok(blocking::in_place(|| poll.unspooled(page, clock::now())))
    }

    /// Sends a commit to the store. It waits for the store only if the poll cannot go on before
    /// that, or the outbox may be full.
    async fn commit(&mut self, poll: &mut Poll<'_>, commit: Box<Commit>) -> Result<Step> {
        let timing = if self.prefetch.is_empty() {
            CommitTiming::Immediate
        } else {
            CommitTiming::MayShareSync
        };
        self.pipeline.add(*commit, timing).await?;
        if !poll.can_continue_before_commit() || self.pipeline.backlog >= self.runner.max_backlog()
        {
            self.pipeline.finish().await?;
        }
        self.trace.note_progress(poll.report());
        let next = poll.committed(clock::now());
        if matches!(next, Step::Fetch { .. }) {
            self.pipeline.backlog = self.runner.wait_for_room(self.pipeline.backlog).await?;
        }
        Ok(next)
    }
}

/// Removes the state that the source's descendants keep for parent keys which it has forgotten.
async fn sweep_descendants(
    runner: &Runner,
    loaded: &LoadedState,
    parent: Option<&Parent>,
) -> Result<()> {
    let store = &runner.shared.store;
    let lineage = parent.map_or(&[][..], |parent| &parent.context.lineage);
    for child in &runner.rules.source.output.descendants {
        store
            .sweep(child, lineage, |key| !loaded.dedupe_index.knows_parent(key))
            .await?;
    }
    Ok(())
}
