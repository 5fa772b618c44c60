//! A source with `for_each`: one more reader of the outbox, whose work on an event is a poll.

use std::sync::Arc;

use anyhow::Result;
use tracing::debug;

use super::api::Api;
use super::runner::Runner;
use super::shared::Stop;
use crate::clock;
use crate::deliver::{Attempt, Failure, Policy, Refusal, Worker, WorkerKind};
use crate::poll::{Cause, Parent, SourceState};
use crate::schedule::between;
use crate::store::{Run, Target, Task};

pub struct Chain<A> {
    pub runner: Arc<Runner<A>>,
    pub stop: Stop,
}

impl<A: Api> Chain<A> {
    pub fn policy(&self) -> Policy {
        let source = &self.runner.rules.source;
        let (concurrency, expire) = source
            .chain
            .as_ref()
            .map(|chain| (chain.concurrency, chain.expire))
            .unwrap_or_default();
        Policy { concurrency, batch: 1, expire, retry: source.retry, errors: None, responses: None }
    }

    async fn run(&self, task: &Task) -> Result<Attempt> {
        let Runner { rules, shared, .. } = &*self.runner;
        let parent = Parent::of(&task.event, &task.context);
        let run = Run {
            task: task.id,
            leaves_nothing: parent.key.is_none() || !rules.remembers_anything(),
        };
        let target = Arc::new(Target {
            scope: parent.scope(self.runner.name(), &task.event.id),
            run: Some(run),
            ..rules.source.target()
        });
        let mut memory = shared.store.load(&target.scope).await?;
        if memory.state.task != Some(task.id) {
            // A dead letter that is sent again goes on from its page, but with a wait of its own.
            let is_same_event = memory.state.event.as_ref() == Some(&task.event.id);
            let mut old = std::mem::take(&mut memory.state);
            memory.state = SourceState {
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
        let report = self.runner.poll(&mut memory, &target, Some(&parent)).await?;
        debug!(
            source = self.runner.name(),
            "{}: {} new",
            parent.key.as_ref().unwrap_or(&task.event.id),
            report.new
        );
        if report.dead > 0 {
            shared.note_failure();
        }
        let (state, now) = (&memory.state, clock::now());
        let Some(reason) = report.failure else {
            return Ok(match rules.waiting.and_then(|_| rules.next_due(state, now)) {
                Some(due) => Attempt::Continues(due),
                None => Attempt::Done { reply: None },
            });
        };
        let (reply, is_unauthorized) = (report.reply, report.cause == Cause::Unauthorized);
        Ok(match report.cause {
            Cause::Transient => {
                let pause = between(now, state.not_before.unwrap_or(now));
                Attempt::Failed(Failure { reason, reply, pause, ..Failure::default() })
            }
            Cause::Refusal | Cause::Unauthorized => {
                Attempt::Refused(Refusal { reason, reply, is_unauthorized })
            }
            Cause::Permanent => Attempt::Invalid(Refusal { reason, reply, is_unauthorized }),
        })
    }
}

impl<A: Api> Worker for Chain<A> {
    const KIND: WorkerKind = WorkerKind::Chain;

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
