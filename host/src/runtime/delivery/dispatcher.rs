//! Works through a consumer's events concurrently, but one at a time for each ordering key. HTTP
//! sinks and chains both run on this.
//!
//! The [`Dispatcher`] is the event loop. It talks to the store, one [`Exchange`] at a time, and
//! leaves the decisions about single tasks to the [`AttemptTracker`]. The life of one task:
//!
//! 1. It is **stored** in the outbox, until it is due and the first of its ordering key.
//! 2. An exchange **claims** it. It is now in the tracker's ready queue, and its id is in
//!    [`Dispatcher::claimed`], so that no later exchange returns it again.
//! 3. The tracker **starts** it, once the concurrency limit and the endpoint's health allow.
//! 4. The worker's answer becomes a **settlement**: the task is done, dead, or due again later.
//! 5. The next exchange **stores** the settlement and, in the same transaction, claims more tasks.
//!
//! The task stays in the store until the last step, so a crash before that only repeats it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{future, panic};

use anyhow::Result;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{error, info, warn};

use super::attempts::{AttemptTracker, FinishedCall};
use super::state::ConsumerState;
use super::{Consumer, STALL_TIMEOUT};
use crate::base::text::count;
use crate::base::time::{Timestamp, between, clock};
use crate::model::delivery::{DeliveryPolicy, Worker};
use crate::model::ids::ConsumerId;
use crate::runtime::{CLOCK_CHECK_INTERVAL, STORE_RETRY_DELAY};
use crate::store::{Claim, ClaimRequest, Probe};

/// The claim window is sized for at most this many running tasks, whatever the config allows.
const MAX_TASKS_IN_FLIGHT: usize = 5000;
const MIN_WINDOW: usize = 512;
/// Probes can overfill the ready queue, which is cut back to this many windows of tasks.
const MAX_READY_WINDOWS: usize = 2;
/// No task starts while this many windows of settlements wait for the store.
const MAX_UNSTORED_WINDOWS: usize = 4;

/// Hands a consumer's events to its worker until it is told to stop.
pub async fn deliver_concurrently(
    consumer: Consumer<'_>,
    policy: DeliveryPolicy,
    worker: Arc<dyn Worker>,
) {
    let Consumer { id, store, .. } = consumer;
    // If the store cannot take these two writes, the first exchange reports it.
    if !id.is_chain() {
        let _ = store.mark_running(id, clock::now()).await;
    }
    // The restart may well be what cures the tasks that were failing.
    let _ = store.reset_backoff(id).await;
    Dispatcher::new(consumer, policy, worker).run().await;
    if !id.is_chain() {
        let _ = store.mark_stopped(id).await;
    }
}

/// Whether the consumer has been told to stop.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    /// Nothing starts any more. The loop ends when the running tasks are settled and stored.
    Stopping,
}

/// The one transaction in which the store takes settlements and hands out tasks.
enum Exchange<'a> {
    Idle,
    InFlight(BoxFuture<'a, Result<Claim>>),
}

impl Exchange<'_> {
    fn is_idle(&self) -> bool {
        matches!(self, Self::Idle)
    }

    /// Waits for the store's answer, or for ever if nothing is in flight. It is cancel safe.
    async fn answer(&mut self) -> Result<Claim> {
        match self {
            Self::Idle => future::pending().await,
            Self::InFlight(answer) => answer.await,
        }
    }
}

/// Whether the store has due tasks that are not claimed yet.
#[derive(Clone, Copy, PartialEq)]
enum DueTasks {
    /// It may have some, so it is worth asking.
    Possible,
    /// The store has been asked, and nothing has happened since that could add any.
    AllClaimed,
}

/// What the last exchange has shown of the store and its tasks.
#[derive(Clone, Copy, PartialEq)]
enum StoreStatus {
    Healthy,
    /// All tasks that could be tried have been failing.
    OnlyFailingTasks,
    /// The store itself has failed.
    Unavailable,
}

/// The event loop of one consumer.
struct Dispatcher<'a> {
    consumer: Consumer<'a>,
    consumer_state: Arc<ConsumerState>,
    attempts: AttemptTracker,
    /// How many tasks are claimed ahead.
    window: usize,
    /// How many of a chain's due waits are claimed ahead, besides the tasks.
    wait_window: usize,
    /// The sinks that get this consumer's replies and dead letters.
    followers: Vec<ConsumerId>,
    /// The ids of the tasks that are claimed, and not yet on their way back to the store.
    claimed: HashSet<i64>,
    phase: Phase,
    exchange: Exchange<'a>,
    due_tasks: DueTasks,
    store_status: StoreStatus,
    /// When the next stored task that is not due yet will be.
    next_due: Option<Timestamp>,
    /// When this turn of the loop began. An alarm that has passed since then must still fire.
    turn_started: Instant,
}

impl<'a> Dispatcher<'a> {
    fn new(consumer: Consumer<'a>, policy: DeliveryPolicy, worker: Arc<dyn Worker>) -> Self {
        let consumer_state = consumer.consumer_states.of(consumer.id);
        let in_flight = policy.concurrency.saturating_mul(policy.batch);
        let window = (2 * in_flight.min(MAX_TASKS_IN_FLIGHT)).max(MIN_WINDOW);
        let wait_window = if consumer.id.is_chain() {
            policy.concurrency.min(MAX_TASKS_IN_FLIGHT)
        } else {
            0
        };
        Self {
            window,
            wait_window,
            followers: policy.followers(),
            attempts: AttemptTracker::new(consumer.id, policy, worker, consumer_state.clone()),
            consumer,
            consumer_state,
            claimed: HashSet::new(),
            phase: Phase::Running,
            exchange: Exchange::Idle,
            due_tasks: DueTasks::Possible,
            store_status: StoreStatus::Healthy,
            next_due: None,
            turn_started: Instant::now(),
        }
    }

    async fn run(mut self) {
        loop {
            self.turn_started = Instant::now();
            self.phase = match *self.consumer.stop.borrow_and_update() {
                None => Phase::Running,
                Some(_) => Phase::Stopping,
            };
            if self.is_idle() {
                self.attempts.resolve_refusals();
            }
            if self.may_start_work() {
                self.attempts.start_work();
            }
            if self.exchange.is_idle() {
                self.begin_exchange();
            }
            if self.has_stopped() {
                return;
            }
            self.consumer_state.set_stuck(self.is_stuck());
            self.handle_next_event().await;
        }
    }

    /// Waits until something happens that may let the loop go on, and takes note of it.
    async fn handle_next_event(&mut self) {
        let until_due = self
            .next_due
            .map(|due| between(clock::now(), due).min(CLOCK_CHECK_INTERVAL));
        let alarm = self.next_alarm();
        tokio::select! {
            biased;
            claim = self.exchange.answer() => self.end_exchange(claim),
            Some(joined) = self.attempts.running.join_next() => match joined {
                Ok(call) => self.finish_call(call).await,
                Err(error) => panic::resume_unwind(error.into_panic()),
            },
            () = self.consumer_state.notify.notified() => self.due_tasks = DueTasks::Possible,
            Some(()) = OptionFuture::from(until_due.map(sleep)) => {
                self.next_due = None;
                self.due_tasks = DueTasks::Possible;
            }
            Some(()) = OptionFuture::from(alarm.map(sleep_until)) => {}
            Ok(()) = self.consumer.stop.changed() => {}
        }
    }

    /// Returns whether no task is left to try at this moment, here or in the store.
    fn is_idle(&self) -> bool {
        self.exchange.is_idle()
            && self.attempts.ready.is_empty()
            && self.attempts.running.is_empty()
            && self.attempts.settler.pending() == 0
            && self.due_tasks == DueTasks::AllClaimed
            && self.next_due.is_none_or(|due| due > clock::now())
    }

    /// Returns whether tasks may start. Work whose outcome cannot be stored would only be done
    /// again, so that needs a store which keeps up.
    fn may_start_work(&self) -> bool {
        self.phase == Phase::Running
            && !self.consumer_state.is_paused.load(Relaxed)
            && self.consumer.store.holds_lease()
            && self.store_status != StoreStatus::Unavailable
            && self.attempts.settler.pending() < MAX_UNSTORED_WINDOWS * self.window
    }

    fn has_stopped(&self) -> bool {
        self.phase == Phase::Stopping && self.exchange.is_idle() && self.attempts.running.is_empty()
    }

    /// Starts an exchange with the store, if there is anything to settle or to claim.
    fn begin_exchange(&mut self) {
        let room = match self.phase {
            Phase::Running => self.attempts.ready.room(self.window),
            Phase::Stopping => 0,
        };
        let can_claim = room > 0 || self.wants_newest_task();
        let should_claim = can_claim && self.due_tasks == DueTasks::Possible;
        if self.attempts.settler.pending() == 0 && !should_claim {
            return;
        }
        // Settling a task can make the next of its ordering key due, so an exchange that claims
        // nothing must be followed by another.
        self.due_tasks = if can_claim {
            DueTasks::AllClaimed
        } else {
            DueTasks::Possible
        };

        let settlements = self.attempts.settler.take_settlements();
        // A task that is postponed may be due again by the time that is stored.
        for settlement in &settlements {
            self.claimed.remove(&settlement.task);
        }
        let request = self.claim_request(room);
        let Consumer { id, store, .. } = self.consumer;
        let store_status = self.store_status;
        self.exchange = Exchange::InFlight(Box::pin(async move {
            if store_status == StoreStatus::Unavailable {
                sleep(STORE_RETRY_DELAY).await;
            }
            store
                .settle_and_claim(id, settlements, request, clock::now())
                .await
        }));
    }

    /// Returns whether to claim the newest task, to probe an endpoint that refuses everything.
    fn wants_newest_task(&self) -> bool {
        self.phase == Phase::Running && self.attempts.health.refuses_everything()
    }

    /// Builds the request for this many `tasks`, and for the waits and the probe besides them.
    fn claim_request(&mut self, tasks: usize) -> ClaimRequest {
        let requested_probe = self.attempts.take_probe_request();
        let probe = if self.wants_newest_task() {
            Some(Probe::Newest)
        } else {
            requested_probe
        };
        let waits = match self.phase {
            Phase::Running => self.wait_window - self.attempts.ready.wait_count(),
            Phase::Stopping => 0,
        };
        ClaimRequest {
            taken: self.claimed.clone(),
            tasks,
            waits,
            probe,
        }
    }

    fn end_exchange(&mut self, claim: Result<Claim>) {
        self.exchange = Exchange::Idle;
        match claim {
            Ok(claim) => self.accept_claim(claim),
            Err(error) => self.note_store_failure(&error),
        }
        self.consumer.consumer_states.notify(&self.followers);
        self.consumer.consumer_states.progress.notify_waiters();
    }

    fn accept_claim(&mut self, claim: Claim) {
        if !claim.tasks.is_empty() {
            self.due_tasks = DueTasks::Possible;
        }
        let ids = claim.tasks.iter().chain(&claim.waits).map(|task| task.id);
        self.claimed.extend(ids);
        self.attempts.ready.add(claim.tasks, claim.waits);
        for surplus in self.attempts.ready.trim(MAX_READY_WINDOWS * self.window) {
            self.claimed.remove(&surplus.id);
        }
        self.next_due = claim.next_due;
        self.store_status = if claim.is_only_failing {
            StoreStatus::OnlyFailingTasks
        } else {
            StoreStatus::Healthy
        };
    }

    fn note_store_failure(&mut self, error: &anyhow::Error) {
        if self.store_status != StoreStatus::Unavailable {
            error!(
                source = self.consumer.id.source(),
                sink = self.consumer.id.sink(),
                "{error:#}\nThe events stay stored, and some may be delivered again."
            );
        }
        self.store_status = StoreStatus::Unavailable;
        self.due_tasks = DueTasks::Possible;
    }

    /// Passes a finished call to the tracker, and acts if the endpoint has gone down or come back.
    async fn finish_call(&mut self, call: FinishedCall) {
        let was_down = self.attempts.health.is_down();
        self.attempts.finish_call(call);
        let is_down = self.attempts.health.is_down();
        if is_down == was_down {
            return;
        }
        let Consumer { id, store, .. } = self.consumer;
        let backlogs = store.undelivered().await.unwrap_or_default();
        let backlog = backlogs.into_iter().find(|(consumer, _)| consumer == id);
        let waiting = count(backlog.map_or(0, |(_, events)| events), "event");
        if is_down {
            let reason = self.consumer_state.error().unwrap_or_default();
            warn!(
                source = id.source(),
                sink = id.sink(),
                "down, with {waiting} waiting: {reason}"
            );
        } else {
            info!(
                source = id.source(),
                sink = id.sink(),
                "back, with {waiting} waiting"
            );
            let _ = store.reset_backoff(id).await;
            self.due_tasks = DueTasks::Possible;
        }
    }

    /// Returns when a sink whose requests are all silent starts to count as stuck.
    fn stalls_at(&self) -> Option<Instant> {
        if self.consumer.id.is_chain() || self.attempts.running.is_empty() {
            return None;
        }
        Some(self.attempts.last_activity + STALL_TIMEOUT)
    }

    fn is_stuck(&self) -> bool {
        self.store_status != StoreStatus::Healthy
            || self.attempts.health.holds_back_fresh_events()
            || self.stalls_at().is_some_and(|at| at <= Instant::now())
    }

    /// Returns the next time at which a probe is due or a stall begins.
    fn next_alarm(&self) -> Option<Instant> {
        let probe_at = match self.phase {
            Phase::Running => self.attempts.next_probe(),
            Phase::Stopping => None,
        };
        [probe_at, self.stalls_at()]
            .into_iter()
            .flatten()
            .filter(|at| *at > self.turn_started)
            .min()
    }
}
