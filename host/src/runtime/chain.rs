//! A source with `for_each`: one more reader of the outbox, whose work on an event is a poll.

use std::sync::Arc;

use anyhow::Result;
use tracing::debug;

use super::api::LiveApi;
use super::runner::Runner;
use super::shared::Stop;
use crate::clock;
use crate::deliver::{Attempt, Failure, Policy, Worker};
use crate::json::Json;
use crate::poll::{Parent, SourceState, Status, shortened};
use crate::schedule::between;
use crate::store::{Run, Target, Task};

pub(super) struct Chain {
    pub runner: Arc<Runner<LiveApi>>,
    pub stop: Stop,
}

/// Where a run keeps its watermark and keys. Without a parent key, they last for that run only.
pub fn scope_of(source: &str, parent: &Parent, event_id: &str) -> String {
    match parent.key {
        Some(_) => format!("{source}/{}", shortened(Json::of(&parent.context.lineage))),
        None => format!("{source}/{event_id}"),
    }
}

impl Chain {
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
            scope: scope_of(self.runner.name(), &parent, &task.event.id),
            run: Some(run),
            ..rules.source.target()
        });
        let mut memory = shared.store.load(&target.scope).await?;
        if memory.state.task != Some(task.id) {
            // A dead letter that is sent again goes on from its page, but with a wait of its own.
            let is_same_event = memory.state.event.as_ref() == Some(&task.event.id);
            let old = std::mem::take(&mut memory.state);
            memory.state = SourceState {
                watermark: old.watermark,
                secrets_in_watermark: old.secrets_in_watermark,
                last_success: old.last_success,
                has_passed_an_item: old.has_passed_an_item,
                validator: old.validator,
                bookmark: old.bookmark.filter(|_| is_same_event),
                submission: old.submission.filter(|_| is_same_event),
                task: Some(task.id),
                event: Some(task.event.id.clone()),
                ..SourceState::default()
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
        Ok(match report.failure {
            Some(reason) if report.may_pass && state.status != Status::Failed => {
                Attempt::Failed(Failure {
                    reason,
                    reply: report.reply,
                    pause: between(now, state.not_before.unwrap_or(now)),
                    concerns_all: false,
                })
            }
            Some(reason) => Attempt::Refused { reason, reply: report.reply },
            None => match rules.next_due(state, now).filter(|_| rules.waiting.is_some()) {
                Some(due) => Attempt::Continues(due),
                None => Attempt::Done { reply: None },
            },
        })
    }
}

impl Worker for Chain {
    // A run may have any number of pages.
    const CAN_HANG: bool = false;
    async fn work(&self, tasks: &[Task]) -> Vec<Attempt> {
        let (mut attempts, mut stop) = (Vec::new(), self.runner.shared.is_stopping.subscribe());
        for task in tasks {
            // Like any poll, a run can be dropped at any point.
            let attempt = tokio::select! {
                attempt = self.run(task) => attempt,
                _ = stop.wait_for(|is_stopping| *is_stopping) => Ok(Attempt::Interrupted),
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
