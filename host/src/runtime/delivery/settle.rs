//! The [`Settler`] turns what became of a task into the [`Settlement`] that the store records,
//! with the events that follow from it for the `responses` and `errors` sinks.

use std::mem;
use std::sync::Arc;

use super::state::ConsumerState;
use crate::base::json::Json;
use crate::base::text;
use crate::base::time::{Timestamp, after, clock};
use crate::model::commit::EventLines;
use crate::model::delivery::{DeliveryPolicy, Failure, Refusal, Task, Tries};
use crate::model::ids::ConsumerId;
use crate::store::{Settlement, TaskOutcome};

/// How much of its last error a waiting task keeps.
const MAX_ERROR_LENGTH: usize = 300;

/// An event that comes of a task, and the sink that gets it.
type FollowUp = (ConsumerId, EventLines);

/// Collects one consumer's settlements until the store takes them.
pub struct Settler {
    consumer: ConsumerId,
    policy: DeliveryPolicy,
    consumer_state: Arc<ConsumerState>,
    settlements: Vec<Settlement>,
    /// The events of a batch share one reply, which is passed on once.
    last_reply: Option<Json>,
}

impl Settler {
    /// Returns a settler that has no settlements yet.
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

    /// Returns how many settlements wait for the store.
    pub fn pending(&self) -> usize {
        self.settlements.len()
    }

    /// Hands over the settlements that wait for the store.
    pub fn take_settlements(&mut self) -> Vec<Settlement> {
        mem::take(&mut self.settlements)
    }

    /// Begins the tasks of another call, whose reply is passed on even if it equals the last one.
    pub fn begin_batch(&mut self) {
        self.last_reply = None;
    }

    /// Settles a task as delivered.
    pub fn complete(&mut self, task: &Task, reply: Option<Json>) {
        self.consumer_state.note_delivered(1);
        let follow_ups = self.response_event(task, reply).into_iter().collect();
        self.settle(task, TaskOutcome::Done, follow_ups);
    }

    /// Settles a task that has not failed as `due` later.
    pub fn postpone(&mut self, task: &Task, due: Timestamp, tries: Tries) {
        let outcome = TaskOutcome::Later {
            now: clock::now(),
            due,
            not_before: due,
            tries,
            error: None,
        };
        self.settle(task, outcome, Vec::new());
    }

    fn settle(&mut self, task: &Task, outcome: TaskOutcome, follow_ups: Vec<FollowUp>) {
        self.settlements.push(Settlement {
            task: task.id,
            outcome,
            follow_ups,
        });
    }

    /// Postpones a failed task until its next try, or makes it a dead letter if it has expired.
    /// `started` is when the failed try began.
    pub fn retry_or_expire(&mut self, task: &Task, failure: Failure, started: Timestamp) {
        let now = clock::now();
        let first = task.tries.first.unwrap_or(started);
        let expiry = after(first, self.policy.expire);
        if now >= expiry {
            let expire = text::duration(self.policy.expire);
            let reason = format!(
                "still failing after `expire` ({expire}): {}",
                failure.reason
            );
            self.consumer_state.note_final_failure(&reason);
            self.make_dead_letter(task, reason, failure.reply, None);
            return;
        }
        let mut tries = Tries {
            failures: task.tries.failures + 1,
            first: Some(first),
            ..task.tries
        };
        if failure.is_unanswered {
            tries.unanswered_at = Some(now);
        }
        let backoff = self
            .policy
            .retry
            .delay_after(tries.failures, fastrand::f64());
        let not_before = after(now, failure.pause);
        let due = after(now, backoff).min(expiry).max(not_before);
        let outcome = TaskOutcome::Later {
            now,
            due,
            not_before,
            tries,
            error: Some(text::excerpt(&failure.reason, MAX_ERROR_LENGTH)),
        };
        self.settle(task, outcome, Vec::new());
    }

    /// Makes a task whose refusal is final a dead letter.
    pub fn reject(&mut self, task: &Task, refusal: Refusal) {
        let Refusal { reason, reply, .. } = refusal;
        let response = self.response_event(task, reply.clone());
        self.make_dead_letter(task, reason, reply, response);
    }

    fn make_dead_letter(
        &mut self,
        task: &Task,
        reason: String,
        reply: Option<Json>,
        response: Option<FollowUp>,
    ) {
        self.consumer_state.note_dead(&self.consumer, &reason);
        let letter = self.dead_letter_event(task, &reason, reply.as_ref());
        let follow_ups = response.into_iter().chain(letter).collect();
        self.settle(task, TaskOutcome::Dead { reason, reply }, follow_ups);
    }

    /// Returns the event for the `errors` sink, if there is such a sink.
    fn dead_letter_event(
        &self,
        task: &Task,
        reason: &str,
        reply: Option<&Json>,
    ) -> Option<FollowUp> {
        let sink = self.policy.errors.clone()?;
        let letter = Json::stored(format!(
            r#"{{"target":{},"reason":{},"reply":{},"event":{}}}"#,
            Json::of(&self.consumer),
            Json::of(&reason),
            Json::of(&reply),
            task.event.line
        ));
        let event =
            task.event
                .follow_up(&self.consumer, "poller.dead_letter", clock::now(), &letter);
        Some((sink, event))
    }

    /// Returns the event for the `responses` sink, if there is such a sink and the reply is new.
    fn response_event(&mut self, task: &Task, reply: Option<Json>) -> Option<FollowUp> {
        let sink = self.policy.responses.clone()?;
        let reply = reply.filter(|reply| self.last_reply.as_ref() != Some(reply))?;
        let event = task
            .event
            .follow_up(&self.consumer, "poller.response", clock::now(), &reply);
        self.last_reply = Some(reply);
        Some((sink, event))
    }
}
