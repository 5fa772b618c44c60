//! Turns what became of a task into the [`Settlement`] that the store records.

use std::sync::Arc;

use super::{Desk, Failure, Policy, Refusal};
use crate::json::Json;
use crate::poll::Lines;
use crate::schedule::after;
use crate::store::{Outcome, Settlement, Task, Tries};
use crate::{Timestamp, clock, wording};

/// Collects one reader's settlements until the store takes them.
pub struct Settler {
    reader: String,
    policy: Policy,
    desk: Arc<Desk>,
    pub settlements: Vec<Settlement>,
    /// The events of a batch share one reply, which is passed on once.
    last_reply: Option<Json>,
}

impl Settler {
    pub fn new(reader: &str, policy: Policy, desk: Arc<Desk>) -> Self {
        Self { reader: reader.into(), policy, desk, settlements: Vec::new(), last_reply: None }
    }

    pub fn begin_batch(&mut self) {
        self.last_reply = None;
    }

    pub fn done(&mut self, task: &Task, reply: Option<Json>) {
        self.desk.note_delivered(1);
        let follow_ups = Vec::from_iter(self.pass_on(task, reply));
        self.settlements.push(Settlement { task: task.id, outcome: Outcome::Done, follow_ups });
    }

    pub fn put_off(&mut self, task: &Task, due: Timestamp, not_before: Timestamp, tries: Tries) {
        let outcome = Outcome::Later { now: clock::now(), due, not_before, tries };
        self.settlements.push(Settlement { task: task.id, outcome, follow_ups: Vec::new() });
    }

    /// Puts the task off for its next try, unless it has expired.
    pub fn failed(&mut self, task: &Task, failure: Failure, started: Timestamp) {
        let (now, first) = (clock::now(), task.tries.first.unwrap_or(started));
        let expiry = after(first, self.policy.expire);
        if now >= expiry {
            let expire = wording::duration(self.policy.expire);
            let reason = format!("still failing after `expire` ({expire}): {}", failure.reason);
            return self.bury(task, reason, failure.reply, None);
        }
        let mut tries =
            Tries { failures: task.tries.failures + 1, first: Some(first), ..task.tries };
        if failure.is_unanswered {
            tries.unanswered_at = Some(now);
        }
        let backoff = after(now, self.policy.retry.delay_after(tries.failures, fastrand::f64()));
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
        response: Option<(String, Lines)>,
    ) {
        self.desk.note_dead(&self.reader, &reason);
        let letter = self.policy.errors.clone().map(|sink| {
            let letter = Json::stored(format!(
                r#"{{"target":{},"reason":{},"reply":{},"event":{}}}"#,
                Json::of(&self.reader),
                Json::of(&reason),
                Json::of(&reply),
                task.event.line
            ));
            (sink, task.event.follow_up(&self.reader, "poller.dead_letter", clock::now(), &letter))
        });
        let follow_ups = response.into_iter().chain(letter).collect();
        let outcome = Outcome::Dead { reason, reply };
        self.settlements.push(Settlement { task: task.id, outcome, follow_ups });
    }

    /// Returns the event for the `responses` sink, if there is one.
    fn pass_on(&mut self, task: &Task, reply: Option<Json>) -> Option<(String, Lines)> {
        let sink = self.policy.responses.clone()?;
        let reply = reply.filter(|reply| self.last_reply.as_ref() != Some(reply))?;
        let event = task.event.follow_up(&self.reader, "poller.response", clock::now(), &reply);
        self.last_reply = Some(reply);
        Some((sink, event))
    }
}
