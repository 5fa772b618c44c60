//! Does the I/O for each [`Step`] that a [`Poll`] asks for.
//!
//! The [`StepExecutor`] has one method for each step, which hands the result to the poll and
//! returns the next step. Two things overlap with the steps: commits go on in a [`CommitPipeline`],
//! and a [`ReadAhead`] fetches later pages and runs their hooks.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::read_ahead::{EarlyReading, ReadAhead};
use super::{LARGE_PAGE_BYTES, Runner, sleep_unless_zero};
use crate::base::blocking;
use crate::base::time::{Timestamp, before, clock};
use crate::hooks::Part;
use crate::model::commit::{Commit, CommitTarget, SpooledPage};
use crate::model::event::Parent;
use crate::model::hook::{HookInput, HookOutcome};
use crate::model::request::Request;
use crate::model::response::Response;
use crate::model::slice::Slice;
use crate::poll::{DedupeIndex, LoadedState, Poll, PollReport, Step};
use crate::runtime::api::SourceApi;
use crate::runtime::commit_pipeline::CommitPipeline;
use crate::runtime::monitor::PollTrace;
use crate::runtime::page_memory::Reservation;

/// Pages are fetched ahead only if the outbox has room for this many times the current one.
const READ_AHEAD_HEADROOM: u64 = 4;

/// Takes the steps of one poll, from its start to its report.
pub async fn take_steps(
    runner: &Runner,
    loaded: &mut LoadedState,
    target: &Arc<CommitTarget>,
    parent: Option<&Parent>,
    trace: &mut PollTrace<'_>,
) -> Result<PollReport> {
    let backlog = runner.wait_for_room(loaded.backlog).await?;
    let api = runner.api()?;
    trace.note_traffic(api.client.traffic());
    let mut executor = StepExecutor {
        runner,
        api: &api,
        target,
        parent,
        trace,
        read_ahead: ReadAhead::new(&api, &runner.shared),
        early_reading: None,
        head_start: Duration::ZERO,
        reservation: None,
        loaded_slices: VecDeque::new(),
        unspooled_pages: VecDeque::new(),
        pipeline: CommitPipeline::new(&runner.shared, target, backlog),
    };
    let (mut poll, mut step) = Poll::start(
        &runner.rules,
        loaded,
        parent,
        clock::now(),
        fastrand::u64(..),
    );
    if parent.is_none() && !runner.shared.is_once() {
        poll.keep_schedule(clock::now());
    }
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
            Step::LoadSlice(number) => executor.load_slice(&mut poll, number).await?,
            Step::Unspool => executor.unspool(&mut poll).await?,
            Step::LoadKeyTexts(after) => executor.load_key_texts(&mut poll, after).await?,
            Step::Commit(commit) => {
                // The last commit settles a deletion's task. If the state below outlasted that, a crash
                // would leave it for ever, and a revisit could renew it.
                if commit.is_final_success
                    && let Some(index) = poll.keys_for_early_sweep()
                {
                    sweep_descendants(runner, index, parent).await?;
                }
                executor.commit(&mut poll, commit).await?
            }
            Step::Finish(report) => break report,
        };
    };
    loaded.backlog = executor.pipeline.backlog;
    if report.is_sweep_due {
        sweep_descendants(runner, &loaded.dedupe_index, parent).await?;
    }
    Ok(report)
}

/// What the steps of one poll share.
pub(super) struct StepExecutor<'a, 'trace> {
    pub runner: &'a Runner,
    pub api: &'a Arc<SourceApi>,
    pub target: &'a Arc<CommitTarget>,
    parent: Option<&'a Parent>,
    pub trace: &'a mut PollTrace<'trace>,
    read_ahead: ReadAhead,
    /// What the hooks have made of the last response, if they have run before its turn.
    early_reading: Option<EarlyReading>,
    /// How long the last response has waited for its turn, which counts toward a retry's delay.
    head_start: Duration,
    pub pipeline: CommitPipeline<'a>,
    /// The room for a large page or for its `loaded_slices`.
    pub reservation: Option<Reservation>,
    /// The slices that the poll will ask for next.
    pub loaded_slices: VecDeque<Slice>,
    /// The pages of the spool that the poll will ask for next.
    unspooled_pages: VecDeque<SpooledPage>,
}

impl StepExecutor<'_, '_> {
    /// Sends the request after `delay`, or takes the response if it was sent early.
    async fn fetch(
        &mut self,
        poll: &mut Poll<'_>,
        delay: Duration,
        request: Request,
        rejected_at: Option<Timestamp>,
    ) -> Result<Step> {
        self.reservation = None;
        let (_, is_retry) = poll.describe_request();
        let delay = delay.saturating_sub(mem::take(&mut self.head_start));
        self.trace.note_next_try(poll.take_retry_reason(), delay);
        // The runs of a chain share one control, and none of them retries for long.
        self.runner.control.lock().is_retrying = is_retry && self.parent.is_none();
        self.read_ahead.follow_windows(poll);
        let fetch = async {
            sleep_unless_zero(delay).await;
            let early = self
                .read_ahead
                .take(poll.pass_id(), poll.page(), &request)
                .await?;
            // The token that a request has been refused with is renewed only in its turn.
            let Some(early) =
                early.filter(|early| rejected_at.is_none() || early.reading.is_some())
            else {
                self.early_reading = None;
                return self.read_ahead.fetch(request, rejected_at).await;
            };
            if early.is_guessed {
                poll.note_guessed_response();
            }
            self.head_start = early.received.elapsed();
            self.early_reading = early.reading;
            Ok(early.result)
        };
        let result = self.pipeline.run_while(fetch).await?;
        self.trace
            .note_request(poll.page(), poll.describe_request(), &result);
        Ok(poll.fetched(result, before(clock::now(), self.head_start)))
    }

    /// Runs the hooks on a response, and has the poll classify the items that they found.
    async fn read(&mut self, poll: &mut Poll<'_>, input: Box<HookInput>) -> Result<Step> {
        let limits = self.runner.rules.source.hooks.slice_limits;
        if input.response.body_length() > limits.max_small_body {
            // The future is boxed, or every poll would hold the memory for it.
            return Box::pin(self.read_large_page(poll, *input)).await;
        }
        self.read_whole(poll, *input).await
    }

    /// Does what [`Self::read`] does, for a body that is in memory.
    pub async fn read_whole(&mut self, poll: &mut Poll<'_>, input: HookInput) -> Result<Step> {
        let response = input.response.clone();
        let early_reading = self.early_reading.take();
        let (outcome, calls) = match early_reading.and_then(|early| early.at(&input.position)) {
            Some(reading) => reading,
            None => {
                self.pipeline
                    .run_while(self.api.read(input, Part::Whole))
                    .await?
            }
        };
        self.trace.note_calls(calls);
        let has_next_page = matches!(&outcome, HookOutcome::Page(page) if page.next.is_some());
        let may_end_slowly = !has_next_page && poll.has_many_keys();
        let is_slow = response.body.len() > LARGE_PAGE_BYTES || may_end_slowly;
        let is_parallel = self.runner.rules.source.paging.parallel > 1;
        let classify = || {
            if is_slow || is_parallel {
                self.fetch_next_pages(poll, &outcome, &response);
            }
            poll.read(&response, outcome, clock::now())
        };
        Ok(if is_slow {
            blocking::in_place(classify)
        } else {
            classify()
        })
    }

    /// Sends the requests for the pages that follow this one, if the outbox has room for more.
    pub fn fetch_next_pages(
        &mut self,
        poll: &Poll<'_>,
        outcome: &HookOutcome,
        response: &Response,
    ) {
        let headroom = READ_AHEAD_HEADROOM * response.body_length();
        let has_room = self.pipeline.backlog + headroom < self.runner.max_backlog();
        if has_room && let HookOutcome::Page(page) = outcome {
            self.read_ahead.follow_pages(poll, page, response);
        }
    }

    /// Hands the poll the top page of its spool.
    async fn unspool(&mut self, poll: &mut Poll<'_>) -> Result<Step> {
        if self.unspooled_pages.is_empty() {
            // The top of the spool is known only once the earlier pages have left it.
            self.pipeline.finish().await?;
            let store = &self.runner.shared.store;
            self.unspooled_pages = store.top_of_spool(&self.target.scope).await?.into();
        }
        let page = self.unspooled_pages.pop_front();
        let page = page.context("the state is damaged: a spooled page is missing")?;
        Ok(blocking::in_place(|| poll.unspooled(page, clock::now())))
    }

    /// Hands the poll the blocks of key texts that follow the one with the id `after`.
    async fn load_key_texts(&mut self, poll: &mut Poll<'_>, after: i64) -> Result<Step> {
        if after == 0 {
            // The last page's texts may still be on their way to the store.
            self.pipeline.finish().await?;
        }
        let loading = self
            .runner
            .shared
            .store
            .key_texts(&self.target.scope, after);
        let blocks = self.pipeline.run_while(loading).await?;
        blocking::in_place(|| poll.key_texts_loaded(&blocks, clock::now()))
    }

    /// Sends a commit to the store. It waits for the store only if the poll cannot go on before
    /// that, or the outbox may be full.
    async fn commit(&mut self, poll: &mut Poll<'_>, commit: Box<Commit>) -> Result<Step> {
        self.pipeline.add(*commit).await?;
        if !poll.can_continue_before_commit() || self.pipeline.backlog >= self.runner.max_backlog()
        {
            self.pipeline.finish().await?;
        }
        self.trace.note_progress(poll.report());
        let next = poll.committed(clock::now());
        let keeps_room =
            matches!(next, Step::LoadSlice(_)) && self.pipeline.backlog < self.runner.max_backlog();
        if self.reservation.is_some() && !keeps_room {
            self.pipeline.finish().await?;
            self.loaded_slices.clear();
            self.reservation = None;
        }
        if matches!(
            next,
            Step::Fetch { .. } | Step::LoadSlice(_) | Step::LoadKeyTexts(_)
        ) {
            self.pipeline.backlog = self.runner.wait_for_room(self.pipeline.backlog).await?;
        }
        Ok(next)
    }
}

/// Removes the state that the source's descendants keep for parent keys which it has forgotten.
async fn sweep_descendants(
    runner: &Runner,
    index: &DedupeIndex,
    parent: Option<&Parent>,
) -> Result<()> {
    let store = &runner.shared.store;
    let lineage = parent.map_or(&[][..], |parent| &parent.context.lineage);
    for child in &runner.rules.source.output.descendants {
        store
            .sweep(child, lineage, |key| !index.knows_parent(key))
            .await?;
    }
    Ok(())
}
