//! Turns what became of a task into the [`Settlement`] that the store records.

use std::sync::Arc;

use super::state::ConsumerState;
use crate::base::json::Json;
use crate::base::text;
use crate::base::time::{Timestamp, after, clock};
use crate::model::commit::EventLines;
use crate::model::delivery::{DeliveryPolicy, Failure, Refusal, Task, Tries};
use crate::model::ids::ConsumerId;
use crate::store::{Settlement, TaskOutcome};

/// Collects one reader's settlements until the store takes them.
pub struct Settler {
    consumer: ConsumerId,
    policy: DeliveryPolicy,
    consumer_state: Arc<ConsumerState>,
    pub settlements: Vec<Settlement>,
    /// The events of a batch share one reply, which is passed on once.
    last_reply: Option<Json>,
}

impl Settler {
    pub fn new(
        consumer: &ConsumerId,
        policy: DeliveryPolicy,
        consumer_state: Arc<ConsumerState>,
    ) -> Self {
        Self {
            consumer: consumer.clone(),
            policy,
            consumer_state,
            settlements: Vec::new(),
            last_reply: None,
        }
    }

    pub fn begin_batch(&mut self) {
        self.last_reply = None;
    }

    pub fn done(&mut self, task: &Task, reply: Option<Json>) {
        self.consumer_state.note_delivered(1);
        let follow_ups = Vec::from_iter(self.pass_on(task, reply));
        self.settlements.push(Settlement {
            task: task.id,
            outcome: TaskOutcome::Done,
            follow_ups,
        });
    }

    pub fn put_off(&mut self, task: &Task, due: Timestamp, not_before: Timestamp, tries: Tries) {
        let outcome = TaskOutcome::Later {
            now: clock::now(),
            due,
            not_before,
            tries,
        };
        self.settlements.push(Settlement {
            task: task.id,
            outcome,
            follow_ups: Vec::new(),
        });
    }

    /// Puts the task off for its next try, unless it has expired.
    pub fn failed(&mut self, task: &Task, failure: Failure, started: Timestamp) {
        let (now, first) = (clock::now(), task.tries.first.unwrap_or(started));
        let expiry = after(first, self.policy.expire);
        if now >= expiry {
            let expire = text::duration(self.policy.expire);
            let reason = format!(
                "still failing after `expire` ({expire}): {}",
                failure.reason
            );
            return self.bury(task, reason, failure.reply, None);
        }
        let mut tries = Tries {
            failures: task.tries.failures + 1,
            first: Some(first),
            ..task.tries
        };
        if failure.is_unanswered {
            tries.unanswered_at = Some(now);
        }
        let backoff = after(
            now,
            self.policy
                .retry
                .delay_after(tries.failures, fastrand::f64()),
        );
        let not_before = after(now, failure.pause);
        self.put_off(task, backoff.min(expiry).max(not_before), not_before, tries);
    }

    pub fn refused(&mut self, task: &Task, Refusal { reason, reply, .. }: Refusal) {
        let response = self.pass_on(task, reply.clone());
        self.bury(task, reason, reply, response);
    }

    fn bury(
        &mut self,
        task: &Task,
        reason: String,
        reply: Option<Json>,
        response: Option<(ConsumerId, EventLines)>,
    ) {
        self.consumer_state.note_dead(&self.consumer, &reason);
        let letter = self.policy.errors.clone().map(|sink| {
            let letter = Json::stored(format!(
                r#"{{"target":{},"reason":{},"reply":{},"event":{}}}"#,
                Json::of(&self.consumer),
                Json::of(&reason),
                Json::of(&reply),
                task.event.line
            ));
            (
                sink,
                task.event
                    .follow_up(&self.consumer, "poller.dead_letter", clock::now(), &letter),
            )
        });
        let follow_ups = response.into_iter().chain(letter).collect();
        let outcome = TaskOutcome::Dead { reason, reply };
        self.settlements.push(Settlement {
            task: task.id,
            outcome,
            follow_ups,
        });
    }

    /// Returns the event for the `responses` sink, if there is one.
    fn pass_on(&mut self, task: &Task, reply: Option<Json>) -> Option<(ConsumerId, EventLines)> {
        let sink = self.policy.responses.clone()?;
        let reply = reply.filter(|reply| self.last_reply.as_ref() != Some(reply))?;
        let event = task
            .event
            .follow_up(&self.consumer, "poller.response", clock::now(), &reply);
        self.last_reply = Some(reply);
        Some((sink, event))
    }
}
