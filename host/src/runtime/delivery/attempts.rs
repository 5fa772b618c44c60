//! Decides which of a reader's tasks start, and what each attempt means for its task and for the
//! endpoint.
//!
//! A refusal is provisional at first, since the endpoint may be refusing everything. If another task
//! then passes, the refused one is tried once more. If many are refused in a row, all of them wait
//! as in an outage. If nothing else is left to try, the refusal stands.

use std::sync::Arc;

use chrono::TimeDelta;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::debug;

use super::blame::Blame;
use super::health::Health;
use super::ready::ReadyQueue;
use super::settle::Settler;
use super::state::ConsumerState;
use crate::base::time::{Timestamp, clock};
use crate::model::delivery::{Attempt, DeliveryPolicy, Failure, Refusal, Task, Tries, Worker};
use crate::model::ids::ConsumerId;

/// If only refused tasks are left to probe with, a refusal of a task's content stands after this
/// long. Otherwise ten bad events would hold up the good ones of their keys until they expire.
const MAX_DOUBT: TimeDelta = TimeDelta::minutes(10);

/// One call of the worker that has ended.
pub struct Finished {
    tasks: Vec<Task>,
    attempts: Vec<Attempt>,
    started: Timestamp,
    /// Its number, for [`Blame`].
    number: u64,
    /// The tasks for which a refusal is final.
    last_tries: Vec<i64>,
    /// The value of [`AttemptTracker::successes`] at its start.
    successes_before: u64,
    was_probe: bool,
}

struct Provisional {
    task: Task,
    refusal: Refusal,
    started: Timestamp,
    /// Whether a try that ran at the same time has passed, so that the endpoint may just be back.
    has_overlapped: bool,
}

pub struct AttemptTracker {
    id: ConsumerId,
    policy: DeliveryPolicy,
    worker: Arc<dyn Worker>,
    consumer_state: Arc<ConsumerState>,
    pub health: Health,
    pub ready: ReadyQueue,
    pub running: JoinSet<Finished>,
    pub settler: Settler,
    blame: Blame,
    provisional: Vec<Provisional>,
    /// How many tasks have passed.
    successes: u64,
    pub is_probing: bool,
    /// Whether a probe has failed in a way that may be its own task's fault.
    pub wants_probe: bool,
    /// When work last began from rest, or an attempt ended.
    pub last_sign_of_life: Instant,
}

impl AttemptTracker {
    pub fn new(
        id: &ConsumerId,
        policy: DeliveryPolicy,
        worker: Arc<dyn Worker>,
        consumer_state: Arc<ConsumerState>,
    ) -> Self {
        Self {
            id: id.clone(),
            settler: Settler::new(id, policy.clone(), consumer_state.clone()),
            policy,
            worker,
            consumer_state,
            health: Health::default(),
            ready: ReadyQueue::default(),
            running: JoinSet::new(),
            blame: Blame::default(),
            provisional: Vec::new(),
            successes: 0,
            is_probing: false,
            wants_probe: false,
            last_sign_of_life: Instant::now(),
        }
    }

    pub fn start_work(&mut self) {
        while self.running.len() < self.policy.concurrency && !self.ready.is_empty() {
            match self.health.next_probe() {
                None => {
                    let batch = self.ready.take_batch(self.policy.batch);
                    self.start(batch, false);
                }
                Some(_) if let Some(fresh) = self.take_fresh() => self.start(vec![fresh], false),
                Some(at) if self.is_probing || at > Instant::now() => return,
                Some(_) => self.start_probe(),
            }
        }
    }

    fn take_fresh(&mut self) -> Option<Task> {
        if self.health.holds_back_fresh_events() {
            None
        } else {
            self.ready.take_fresh()
        }
    }

    fn start_probe(&mut self) {
        // If it is the events that are wrong, the newest is the likeliest to be right.
        let newest = self
            .health
            .refuses_everything()
            .then(|| self.ready.take_newest_untried());
        let task = newest.flatten().or_else(|| self.ready.take_any());
        self.is_probing = true;
        self.health.note_probe(&self.policy.retry);
        self.start(Vec::from_iter(task), true);
    }

    fn start(&mut self, tasks: Vec<Task>, was_probe: bool) {
        if self.running.is_empty() {
            self.last_sign_of_life = Instant::now();
        }
        let (worker, started, successes_before) =
            (self.worker.clone(), clock::now(), self.successes);
        let is_last_try = |task: &&Task| self.blame.is_last_try(task, || self.ready.has_untried());
        let last_tries = tasks
            .iter()
            .filter(is_last_try)
            .map(|task| task.id)
            .collect();
        let number = self.blame.begin_try();
        self.running.spawn(async move {
            let attempts = worker.work(&tasks).await;
            Finished {
                tasks,
                attempts,
                started,
                number,
                last_tries,
                successes_before,
                was_probe,
            }
        });
    }

    pub fn note(&mut self, finished: Finished) {
        let Finished {
            tasks,
            attempts,
            started,
            number,
            last_tries,
            successes_before,
            was_probe,
        } = finished;
        self.is_probing &= !was_probe;
        self.last_sign_of_life = Instant::now();
        self.settler.begin_batch();
        // A batch that fails is one failure of the endpoint, however many events it has.
        let mut has_counted_failure = false;
        let failing_since = tasks.iter().map(|task| task.tries.first).min().flatten();
        for (task, attempt) in tasks.into_iter().zip(attempts) {
            match attempt {
                Attempt::Done { reply } => {
                    self.note_success(number);
                    self.settler.done(&task, reply);
                }
                Attempt::Continues(due) => {
                    self.note_success(number);
                    self.settler.put_off(&task, due, due, Tries::default());
                }
                Attempt::Interrupted => {
                    let now = clock::now();
                    self.settler.put_off(&task, now, now, task.tries);
                }
                Attempt::Failed(failure) => {
                    if !has_counted_failure {
                        has_counted_failure = true;
                        self.note_trouble(&failure.reason);
                        self.wants_probe |= was_probe && !failure.concerns_all;
                        self.health
                            .note_failure(&failure, failing_since, &self.policy.retry);
                    }
                    self.settler.failed(&task, failure, started);
                }
                Attempt::Invalid(refusal) => self.settler.refused(&task, refusal),
                Attempt::Refused(refusal) if last_tries.contains(&task.id) => {
                    self.settler.refused(&task, refusal);
                }
                Attempt::Refused(refusal) if self.has_doubted_long_enough(&task, &refusal) => {
                    self.settler.refused(&task, refusal);
                }
                Attempt::Refused(refusal) => {
                    self.blame.note_refusal(&task, number);
                    let has_overlapped = self.successes > successes_before;
                    self.note_refusal(Provisional {
                        task,
                        refusal,
                        started,
                        has_overlapped,
                    });
                }
            }
        }
    }

    fn has_doubted_long_enough(&self, task: &Task, refusal: &Refusal) -> bool {
        self.health.refuses_everything()
            && task.tries.is_refused
            && task
                .tries
                .first
                .is_some_and(|first| clock::now() - first >= MAX_DOUBT)
            && !self.ready.has_untried()
            && refusal.is_about_content()
    }

    fn note_success(&mut self, number: u64) {
        self.blame.note_success(number);
        self.successes += 1;
        self.health = Health::after_success(clock::now());
        for refused in std::mem::take(&mut self.provisional) {
            if self.blame.has_success_since_refusal(&refused.task) {
                self.try_once_more(refused.task);
            } else {
                self.provisional.push(Provisional {
                    has_overlapped: true,
                    ..refused
                });
            }
        }
    }

    fn try_once_more(&mut self, mut task: Task) {
        task.tries.is_refused = true;
        self.ready.add_first(task);
    }

    fn note_refusal(&mut self, refused: Provisional) {
        self.health
            .note_refusal(&refused.refusal, &self.policy.retry);
        self.provisional.push(refused);
        if !self.health.refuses_everything() {
            return;
        }
        for Provisional {
            mut task,
            refusal,
            started,
            ..
        } in std::mem::take(&mut self.provisional)
        {
            self.note_trouble(&refusal.reason);
            task.tries.is_refused = true;
            let failure = Failure {
                reason: refusal.reason,
                reply: refusal.reply,
                ..Failure::default()
            };
            self.settler.failed(&task, failure, started);
        }
    }

    fn note_trouble(&self, reason: &str) {
        debug!(source = self.id.source(), sink = self.id.sink(), "{reason}");
        self.consumer_state.note_failure(reason.into());
    }

    /// Settles the provisional refusals. Call it when no other task is left to try.
    pub fn resolve_refusals(&mut self) {
        for refused in std::mem::take(&mut self.provisional) {
            if refused.has_overlapped {
                self.try_once_more(refused.task);
            } else {
                self.settler.refused(&refused.task, refused.refusal);
            }
        }
    }
}
