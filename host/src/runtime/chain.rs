//! Runs a source with `for_each`, which is called a chain.
//!
//! A chain is one more consumer of the outbox. Its [`ChainWorker`] gets each event of the parent
//! source as a [`Task`], polls once for it, and turns the poll's report into an [`Attempt`].

use std::convert::Infallible;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::RwLock;
use tokio::time::sleep;
use tracing::{debug, error, info};

use super::STORE_RETRY_DELAY;
use super::keys::load_state;
use super::runner::Runner;
use super::shared::Stop;
use crate::base::json::Json;
use crate::base::time::{between, clock};
use crate::model::commit::{ChainRun, CommitTarget, Revisit};
use crate::model::delivery::{Attempt, DeliveryPolicy, Failure, Refusal, Task, Worker};
use crate::model::event::Parent;
use crate::model::ids::ConsumerId;
use crate::model::state::SourceState;
use crate::poll::{Disposition, FailureKind, PollReport};

/// Polls a chain's source for each event of its parent.
pub struct ChainWorker {
    pub runner: Arc<Runner>,
    pub stop: Stop,
    /// Each run holds this for reading, and a change of the state holds it for writing.
    pub runs: RwLock<()>,
}

impl ChainWorker {
    /// Returns how the dispatcher should feed this worker: with one task for each call.
    pub fn policy(&self) -> DeliveryPolicy {
        let source = &self.runner.rules.source;
        let chain = source.chain.as_ref();
        DeliveryPolicy {
            concurrency: chain.map_or(0, |chain| chain.concurrency),
            batch: 1,
            expire: chain.map_or(Duration::ZERO, |chain| chain.expire),
            retry: source.fetch.retry,
            errors: None,
            responses: None,
        }
    }

    async fn run_unless_interrupted(&self, task: &Task) -> Result<Attempt> {
        let _running = self.runs.read().await;
        tokio::select! {
            biased;
            () = self.wait_for_state_changes() => Ok(Attempt::Interrupted),
            result = self.run(task) => result,
        }
    }

    /// Polls once for the task's event. A run that has begun earlier goes on from its stored state.
    async fn run(&self, task: &Task) -> Result<Attempt> {
        let Runner { rules, shared, .. } = &*self.runner;
        let source = self.runner.name();
        let consumer_state = shared.consumer_states.of(&ConsumerId::Chain(source.into()));
        consumer_state.note_run();
        let parent = Parent::of(&task.event, &task.context);
        let run = self.chain_run(task, &parent);
        let target = Arc::new(CommitTarget {
            scope: parent.scope(source, &task.event.id),
            run: Some(run),
            ..rules.source.target()
        });
        let mut loaded = load_state(&shared.store, &target.scope).await?;
        if loaded.state.task != Some(task.id) {
            let previous = mem::take(&mut loaded.state);
            loaded.state = state_for_new_run(previous, task, &parent);
        }
        let report = self
            .runner
            .poll(&mut loaded, &target, Some(&parent))
            .await?;
        let key = parent.key.as_ref().unwrap_or(&task.event.id);
        match report.count_of(Disposition::Deleted) {
            0 => debug!(source, "{key}: {} new", report.new),
            deleted => info!(source, "for the parent key {key}: {deleted} deleted"),
        }
        if report.new > 0 {
            consumer_state.note_new_item();
        }
        if report.dead > 0 {
            shared.note_failure();
        }
        if let Some(failure) = &report.failure
            && report.cause == FailureKind::DeletionsHeld
        {
            error!(source, "for the parent key {key}: {failure}");
            shared.note_failure();
        }
        Ok(self.attempt_of(report, &loaded.state))
    }

    /// Returns what the commits of a run have to do besides storing its pages.
    fn chain_run(&self, task: &Task, parent: &Parent) -> ChainRun {
        let rules = &self.runner.rules;
        let has_next_run = parent.key.is_some() && !parent.is_deletion();
        let is_revisited = has_next_run && rules.source.revisit().is_some();
        ChainRun {
            task: task.id,
            deletes_state: !has_next_run || !(is_revisited || rules.remembers_anything()),
            revisit: is_revisited.then(|| Revisit {
                line: format!("{}\n", task.event.line),
                context: Json::of(&*task.context).to_string(),
                ran_at: clock::now(),
            }),
        }
    }

    /// Applies the operator's commands whenever there are any. The runs under way are cut short for
    /// that, and go on later.
    pub async fn apply_state_changes(&self) -> Infallible {
        loop {
            self.wait_for_state_changes().await;
            let no_runs = self.runs.write().await;
            if self.runner.apply_state_changes().await.is_err() {
                sleep(STORE_RETRY_DELAY).await;
            }
            drop(no_runs);
        }
    }

    async fn wait_for_state_changes(&self) {
        loop {
            // This is made before the flag is read, so that no change in between is missed.
            let found = self.runner.shared.state_changes_found.notified();
            if self.runner.control.lock().has_state_changes {
                return;
            }
            found.await;
        }
    }

    /// Returns what a poll's report means for its task. `state` is the one after the poll.
    fn attempt_of(&self, report: PollReport, state: &SourceState) -> Attempt {
        let rules = &self.runner.rules;
        let now = clock::now();
        let Some(reason) = report.failure else {
            if rules.waiting.is_some()
                && let Some(due) = rules.next_due(state, now)
            {
                return Attempt::Continues(due);
            }
            return Attempt::Done { reply: None };
        };
        let reply = report.reply;
        let is_unauthorized = report.cause == FailureKind::Unauthorized;
        match report.cause {
            FailureKind::DeletionsHeld => Attempt::Done { reply: None },
            FailureKind::Transient => {
                let pause = between(now, state.end_of_pause(now).unwrap_or(now));
                Attempt::Failed(Failure {
                    reason,
                    reply,
                    pause,
                    ..Failure::default()
                })
            }
            FailureKind::Refusal | FailureKind::Unauthorized => Attempt::Refused(Refusal {
                reason,
                reply,
                is_unauthorized,
            }),
            FailureKind::Permanent => Attempt::Invalid(Refusal {
                reason,
                reply,
                is_unauthorized,
            }),
        }
    }
}

#[async_trait]
impl Worker for ChainWorker {
    async fn work(&self, tasks: &[Task]) -> Vec<Attempt> {
        let mut is_stopping = self.runner.shared.is_stopping.subscribe();
        let mut attempts = Vec::new();
        for task in tasks {
            // Like any poll, a run can be dropped at any point.
            let result = tokio::select! {
                biased;
                _ = is_stopping.wait_for(|is_stopping| *is_stopping) => Ok(Attempt::Interrupted),
                result = self.run_unless_interrupted(task) => result,
                () = self.runner.wait_until_stopped_and_stuck(self.stop.clone()) => {
                    Ok(Attempt::Interrupted)
                }
            };
            attempts.push(result.unwrap_or_else(failure_for_all));
        }
        attempts
    }
}

/// Returns the state with which a run for `task` begins, given what the last run has left.
fn state_for_new_run(mut previous: SourceState, task: &Task, parent: &Parent) -> SourceState {
    // A dead letter that is sent again goes on from its page, but with a wait of its own.
    let is_same_event = previous.event.as_ref() == Some(&task.event.id);
    if !is_same_event {
        previous.bookmark = None;
        previous.submission = None;
    }
    let lineage = if parent.key.is_some() {
        parent.context.lineage.clone()
    } else {
        Vec::new()
    };
    SourceState {
        bookmark: previous.bookmark.take(),
        submission: previous.submission.take(),
        task: Some(task.id),
        event: Some(task.event.id.clone()),
        lineage,
        ..previous.between_runs()
    }
}

/// Returns the attempt for an error that any other task would have met too, such as the store's.
fn failure_for_all(error: anyhow::Error) -> Attempt {
    Attempt::Failed(Failure {
        reason: format!("{error:#}"),
        affects_all_tasks: true,
        ..Failure::default()
    })
}
