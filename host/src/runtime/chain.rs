//! A source with `for_each`: one more reader of the outbox, whose work on an event is a poll.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use tracing::debug;

use super::keys::load_state;
use super::runner::Runner;
use super::shared::Stop;
use crate::base::time::{between, clock};
use crate::model::commit::{ChainRun, CommitTarget};
use crate::model::delivery::{Attempt, DeliveryPolicy, Failure, Refusal, Task, Worker};
use crate::model::event::Parent;
use crate::model::state::SourceState;
use crate::poll::FailureKind;

pub struct ChainWorker {
    pub runner: Arc<Runner>,
    pub stop: Stop,
}

impl ChainWorker {
    pub fn policy(&self) -> DeliveryPolicy {
        let source = &self.runner.rules.source;
        let (concurrency, expire) = source
            .chain
            .as_ref()
            .map(|chain| (chain.concurrency, chain.expire))
            .unwrap_or_default();
        DeliveryPolicy {
            concurrency,
            batch: 1,
            expire,
            retry: source.fetch.retry,
            errors: None,
            responses: None,
        }
    }

    async fn run(&self, task: &Task) -> Result<Attempt> {
        let Runner { rules, shared, .. } = &*self.runner;
        let parent = Parent::of(&task.event, &task.context);
        let run = ChainRun {
            task: task.id,
            leaves_nothing: parent.key.is_none() || !rules.remembers_anything(),
        };
        let target = Arc::new(CommitTarget {
            scope: parent.scope(self.runner.name(), &task.event.id),
            run: Some(run),
            ..rules.source.target()
        });
        let mut loaded = load_state(&shared.store, &target.scope).await?;
        if loaded.state.task != Some(task.id) {
            // A dead letter that is sent again goes on from its page, but with a wait of its own.
            let is_same_event = loaded.state.event.as_ref() == Some(&task.event.id);
            let mut old = std::mem::take(&mut loaded.state);
            loaded.state = SourceState {
                bookmark: old.bookmark.take().filter(|_| is_same_event),
                submission: old.submission.take().filter(|_| is_same_event),
                task: Some(task.id),
                event: Some(task.event.id.clone()),
                lineage: if parent.key.is_some() {
                    parent.context.lineage.clone()
                } else {
                    Vec::new()
                },
                ..old.between_runs()
            };
        }
        let report = self
            .runner
            .poll(&mut loaded, &target, Some(&parent))
            .await?;
        debug!(
            source = self.runner.name(),
            "{}: {} new",
            parent.key.as_ref().unwrap_or(&task.event.id),
            report.new
        );
        if report.dead > 0 {
            shared.note_failure();
        }
        let (state, now) = (&loaded.state, clock::now());
        let Some(reason) = report.failure else {
            return Ok(
                match rules
                    .waiting
                    .as_ref()
                    .and_then(|_| rules.next_due(state, now))
                {
                    Some(due) => Attempt::Continues(due),
                    None => Attempt::Done { reply: None },
                },
            );
        };
        let (reply, is_unauthorized) = (report.reply, report.cause == FailureKind::Unauthorized);
        Ok(match report.cause {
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
        })
    }
}

#[async_trait]
impl Worker for ChainWorker {
    async fn work(&self, tasks: &[Task]) -> Vec<Attempt> {
        let (mut attempts, mut stop) = (Vec::new(), self.runner.shared.is_stopping.subscribe());
        for task in tasks {
            // Like any poll, a run can be dropped at any point.
            let attempt = tokio::select! {
                biased;
                _ = stop.wait_for(|is_stopping| *is_stopping) => Ok(Attempt::Interrupted),
                attempt = self.run(task) => attempt,
                () = self.runner.is_retired_while_stuck(self.stop.clone()) => Ok(Attempt::Interrupted),
            };
            attempts.push(attempt.unwrap_or_else(|error| {
                Attempt::Failed(Failure {
                    reason: format!("{error:#}"),
                    concerns_all: true,
                    ..Failure::default()
                })
            }));
        }
        attempts
    }
}
