//! Decides which of a consumer's tasks start, and what each attempt means for its task and for the
//! endpoint.
//!
//! The [`AttemptTracker`] has a task from its claim to its settlement:
//!
//! 1. The task waits in the [`ReadyQueue`].
//! 2. It starts in a [`Call`] of the worker. While [`EndpointHealth`] says that the endpoint is down, tasks
//!    are only tried as probes: one at a time, and with a backoff.
//! 3. The worker answers with an [`Attempt`], which the [`Settler`] turns into a settlement. A task
//!    that has succeeded is done, one that has failed is postponed, and an invalid one is dead.
//!
//! A refusal is a [`ProvisionalRefusal`] at first, since the endpoint may be refusing everything.
//! What happens next decides it:
//!
//! - If another task succeeds, the refused one is tried once more, and [`Blame`] says whether a
//!   second refusal is final.
//! - If many are refused in a row, all of them are postponed as in an outage.
//! - If nothing else is left to try, the refusal stands, and the task becomes a dead letter.

use std::mem;
use std::sync::Arc;

use chrono::TimeDelta;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::debug;

use super::blame::Blame;
use super::endpoint::EndpointHealth;
use super::ready::ReadyQueue;
use super::settle::Settler;
use super::state::ConsumerState;
use crate::base::time::{Timestamp, clock};
use crate::model::delivery::{Attempt, DeliveryPolicy, Failure, Refusal, Task, Tries, Worker};
use crate::model::ids::ConsumerId;
use crate::store::Probe;

/// If only refused tasks are left to probe with, a refusal of a task's content stands after this
/// long. Otherwise ten bad events would hold up the good ones of their keys until they expire.
const MAX_PROVISIONAL_TIME: TimeDelta = TimeDelta::minutes(10);

/// Why the worker is called.
#[derive(Clone, Copy, PartialEq)]
enum CallKind {
    Regular,
    /// The call tests whether an endpoint that is down has come back.
    Probe,
}

/// Whether a probe is running. There is never more than one.
#[derive(Clone, Copy, PartialEq)]
enum ProbeState {
    Idle,
    InFlight,
}

/// Where the tasks for the next probes should come from.
#[derive(Clone, Copy)]
enum ProbeSupply {
    /// The tasks that are claimed will do.
    ReadyQueue,
    /// A probe has failed in a way that may be its own task's fault, so the next exchange should
    /// claim a task from further on.
    NextBatch,
}

/// What was known about one call of the worker when it started.
struct Call {
    kind: CallKind,
    started: Timestamp,
    /// The call's place in the order of starts, for [`Blame`].
    number: u64,
    /// The ids of the tasks for which a refusal is final.
    last_tries: Vec<i64>,
    /// The value of [`AttemptTracker::successes`] at the start.
    successes_before: u64,
}

/// A call of the worker that has ended, with one attempt for each of its tasks.
pub struct FinishedCall {
    call: Call,
    tasks: Vec<Task>,
    attempts: Vec<Attempt>,
}

/// A refusal for which it is not yet known whether the task or the endpoint is at fault.
struct ProvisionalRefusal {
    task: Task,
    refusal: Refusal,
    /// When the refused call started.
    started: Timestamp,
    evidence: Evidence,
}

/// What other calls have shown of the endpoint since a refused call started.
#[derive(Clone, Copy)]
enum Evidence {
    NoSuccess,
    /// A call that ran at the same time has succeeded, so the endpoint may just have come back.
    OverlappingSuccess,
}

/// The tasks that one consumer has claimed, and what it has learnt about its endpoint.
pub struct AttemptTracker {
    id: ConsumerId,
    policy: DeliveryPolicy,
    worker: Arc<dyn Worker>,
    consumer_state: Arc<ConsumerState>,
    pub health: EndpointHealth,
    pub ready: ReadyQueue,
    pub running: JoinSet<FinishedCall>,
    pub settler: Settler,
    blame: Blame,
    provisional: Vec<ProvisionalRefusal>,
    /// How many attempts have succeeded.
    successes: u64,
    /// Whether an attempt has succeeded since the last dead letter, and since there was last nothing
    /// left to try. One more dead letter then says little about the endpoint.
    has_fresh_success: bool,
    probe_state: ProbeState,
    probe_supply: ProbeSupply,
    /// When a call last ended, or started while none was running.
    pub last_activity: Instant,
}

impl AttemptTracker {
    /// Returns a tracker that has no tasks, and takes the endpoint to be up.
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
            health: EndpointHealth::default(),
            ready: ReadyQueue::default(),
            running: JoinSet::new(),
            blame: Blame::default(),
            provisional: Vec::new(),
            successes: 0,
            has_fresh_success: false,
            probe_state: ProbeState::Idle,
            probe_supply: ProbeSupply::ReadyQueue,
            last_activity: Instant::now(),
        }
    }

    /// Starts as many ready tasks as the concurrency limit and the endpoint's health allow.
    pub fn start_work(&mut self) {
        while self.running.len() < self.policy.concurrency && !self.ready.is_empty() {
            let Some(probe_at) = self.health.next_probe() else {
                // The endpoint is up.
                let batch = self.ready.take_batch(self.policy.batch);
                self.start_call(batch, CallKind::Regular);
                continue;
            };
            if let Some(task) = self.take_fresh() {
                self.start_call(vec![task], CallKind::Regular);
            } else if self.probe_state == ProbeState::Idle && probe_at <= Instant::now() {
                self.start_probe();
            } else {
                return;
            }
        }
    }

    /// Returns when the next probe is due, if one is needed and could start.
    pub fn next_probe(&self) -> Option<Instant> {
        if self.probe_state == ProbeState::InFlight || self.ready.is_empty() {
            return None;
        }
        self.health.next_probe()
    }

    /// Returns which extra task to claim for a probe, if one has been wanted since the last call.
    pub fn take_probe_request(&mut self) -> Option<Probe> {
        let request = match self.probe_supply {
            ProbeSupply::ReadyQueue => None,
            ProbeSupply::NextBatch => Some(Probe::NextBatch),
        };
        self.probe_supply = ProbeSupply::ReadyQueue;
        request
    }

    /// Takes a task that has never failed, unless the outage is known to hit those too.
    fn take_fresh(&mut self) -> Option<Task> {
        if self.health.holds_back_fresh_events() {
            None
        } else {
            self.ready.take_fresh()
        }
    }

    fn start_probe(&mut self) {
        // If it is the events that are wrong, the newest is the likeliest to be right.
        let newest = if self.health.refuses_everything() {
            self.ready.take_newest_untried()
        } else {
            None
        };
        let task = newest.or_else(|| self.ready.take_random());
        self.probe_state = ProbeState::InFlight;
        self.health.note_probe(&self.policy.retry);
        self.start_call(task.into_iter().collect(), CallKind::Probe);
    }

    fn start_call(&mut self, tasks: Vec<Task>, kind: CallKind) {
        if self.running.is_empty() {
            self.last_activity = Instant::now();
        }
        let started = clock::now();
        let last_tries = tasks
            .iter()
            .filter(|task| self.blame.is_last_try(task, || self.ready.has_untried()))
            .map(|task| task.id)
            .collect();
        let call = Call {
            kind,
            started,
            number: self.blame.begin_call(),
            last_tries,
            successes_before: self.successes,
        };
        let worker = self.worker.clone();
        self.running.spawn(async move {
            let attempts = worker.work(&tasks).await;
            FinishedCall {
                call,
                tasks,
                attempts,
            }
        });
    }

    /// Settles each task of a call, or keeps it as a provisional refusal.
    pub fn finish_call(&mut self, finished: FinishedCall) {
        let FinishedCall {
            call,
            tasks,
            attempts,
        } = finished;
        if call.kind == CallKind::Probe {
            self.probe_state = ProbeState::Idle;
        }
        self.last_activity = Instant::now();
        self.settler.begin_batch();
        if attempts.iter().any(Attempt::is_failure) {
            self.consumer_state.count_failed_try();
        }
        // A batch that fails is one failure of the endpoint, however many events it has.
        let mut has_counted_failure = false;
        // `None` sorts first, so a batch with a task that has never failed counts as fresh.
        let failing_since = tasks.iter().map(|task| task.tries.first).min().flatten();
        for (task, attempt) in tasks.into_iter().zip(attempts) {
            match attempt {
                Attempt::Done { reply } => {
                    self.note_success(&call);
                    self.settler.complete(&task, reply);
                }
                Attempt::Continues(due) => {
                    self.note_success(&call);
                    self.consumer_state.note_success();
                    self.settler.postpone(&task, due, Tries::default());
                }
                Attempt::Interrupted => {
                    self.settler.postpone(&task, clock::now(), task.tries);
                }
                Attempt::Failed(failure) => {
                    if !has_counted_failure {
                        has_counted_failure = true;
                        self.note_failure(&call, &failure, failing_since);
                    }
                    self.settler.retry_or_expire(&task, failure, call.started);
                }
                Attempt::Invalid(refusal) => self.give_up(&task, refusal),
                Attempt::Refused(refusal) => self.handle_refusal(&call, task, refusal),
            }
        }
    }

    /// Marks the endpoint as up, and requeues the tasks that it refused before this call started.
    fn note_success(&mut self, call: &Call) {
        self.blame.note_success(call.number);
        self.successes += 1;
        self.has_fresh_success = true;
        self.health = EndpointHealth::after_success(clock::now());
        for mut refused in mem::take(&mut self.provisional) {
            if self.blame.has_success_since_refusal(&refused.task) {
                self.try_once_more(refused.task);
            } else {
                refused.evidence = Evidence::OverlappingSuccess;
                self.provisional.push(refused);
            }
        }
    }

    /// Counts a failed call against the endpoint.
    fn note_failure(&mut self, call: &Call, failure: &Failure, failing_since: Option<Timestamp>) {
        self.report_failure(&failure.reason);
        if call.kind == CallKind::Probe && !failure.affects_all_tasks {
            self.probe_supply = ProbeSupply::NextBatch;
        }
        self.health
            .note_failure(failure, failing_since, &self.policy.retry);
    }

    /// Makes the task a dead letter if the refusal is final, and otherwise keeps it as provisional.
    fn handle_refusal(&mut self, call: &Call, task: Task, refusal: Refusal) {
        if call.last_tries.contains(&task.id) {
            self.settler.reject(&task, refusal);
            return;
        }
        if self.is_refused_for_too_long(&task, &refusal) {
            self.consumer_state.note_final_failure(&refusal.reason);
            self.settler.reject(&task, refusal);
            return;
        }
        self.blame.note_refusal(&task, call.number);
        self.health.note_refusal(&refusal, &self.policy.retry);
        let evidence = if self.successes > call.successes_before {
            Evidence::OverlappingSuccess
        } else {
            Evidence::NoSuccess
        };
        self.provisional.push(ProvisionalRefusal {
            task,
            refusal,
            started: call.started,
            evidence,
        });
        if self.health.refuses_everything() {
            self.treat_refusals_as_outage();
        }
    }

    /// Returns whether a refusal stands by the rule of [`MAX_PROVISIONAL_TIME`].
    fn is_refused_for_too_long(&self, task: &Task, refusal: &Refusal) -> bool {
        let is_long_ago = |first: Timestamp| clock::now() - first >= MAX_PROVISIONAL_TIME;
        self.health.refuses_everything()
            && task.tries.is_refused
            && task.tries.first.is_some_and(is_long_ago)
            && !self.ready.has_untried()
            && refusal.is_about_content()
    }

    /// Settles every provisional refusal as a failure that a retry may cure.
    fn treat_refusals_as_outage(&mut self) {
        for mut refused in mem::take(&mut self.provisional) {
            self.report_failure(&refused.refusal.reason);
            refused.task.tries.is_refused = true;
            let failure = Failure {
                reason: refused.refusal.reason,
                reply: refused.refusal.reply,
                ..Failure::default()
            };
            self.settler
                .retry_or_expire(&refused.task, failure, refused.started);
        }
    }

    /// Decides the provisional refusals. Call it when no other task is left to try.
    pub fn resolve_refusals(&mut self) {
        for refused in mem::take(&mut self.provisional) {
            match refused.evidence {
                Evidence::OverlappingSuccess => self.try_once_more(refused.task),
                Evidence::NoSuccess => self.give_up(&refused.task, refused.refusal),
            }
        }
        // A task that is tried once more belongs with the successes that it overlapped.
        if self.ready.is_empty() {
            self.has_fresh_success = false;
        }
    }

    /// Makes a task a dead letter. The consumer counts as failing, unless another has just succeeded.
    fn give_up(&mut self, task: &Task, refusal: Refusal) {
        if !self.has_fresh_success {
            self.consumer_state.note_final_failure(&refusal.reason);
        }
        self.has_fresh_success = false;
        self.settler.reject(task, refusal);
    }

    fn try_once_more(&mut self, mut task: Task) {
        task.tries.is_refused = true;
        self.ready.add_first(task);
    }

    /// Shows a failure in the debug log and on the web page.
    fn report_failure(&self, reason: &str) {
        debug!(source = self.id.source(), sink = self.id.sink(), "{reason}");
        self.consumer_state.note_failure(reason);
    }
}
