//! Works through a reader's events side by side: one at a time for each key, and with those that
//! fail put back in the store. HTTP sinks and chains both run on this.
//!
//! The [`Dispatcher`] trades with the store, one exchange at a time: it hands over the settlements
//! and claims new tasks. [`AttemptTracker`] decides what becomes of each task in between.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{error, info, warn};

use super::Consumer;
use super::attempts::{AttemptTracker, Finished};
use super::state::ConsumerState;
use crate::base::text::count;
use crate::base::time::{Timestamp, between, clock};
use crate::model::delivery::{DeliveryPolicy, Worker};
use crate::model::ids::ConsumerId;
use crate::store::{Claim, ClaimRequest, Probe};

/// After this long with no answer, `--drain` starts to count.
const STALL: Duration = Duration::from_secs(3);
const STORE_PAUSE: Duration = Duration::from_secs(2);
/// Due times follow the wall clock, which can be set.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

/// Hands a consumer's events to its worker until it is told to stop.
pub async fn deliver_concurrently(
    consumer: Consumer<'_>,
    policy: DeliveryPolicy,
    worker: Arc<dyn Worker>,
) {
    let (store, id) = (consumer.store, consumer.id);
    // If the store cannot take these, the first exchange says so.
    if !id.is_chain() {
        let _ = store.mark_running(id, clock::now()).await;
    }
    // A restart may well be the fix.
    let _ = store.reset_backoff(id).await;
    Dispatcher::new(consumer, policy, worker).run().await;
    if !id.is_chain() {
        let _ = store.mark_stopped(id).await;
    }
}

/// What the last exchange has shown of the tasks in the store.
#[derive(Clone, Copy, PartialEq)]
enum Outlook {
    Fine,
    /// All that could be tried have been failing.
    OnlyFailing,
    /// The store itself has failed.
    Unavailable,
}

struct Dispatcher<'a> {
    consumer: Consumer<'a>,
    consumer_state: Arc<ConsumerState>,
    attempts: AttemptTracker,
    /// How many tasks are claimed ahead.
    window: usize,
    /// How many due waits are.
    wait_window: usize,
    /// The sinks that get this one's replies and dead letters.
    followers: Vec<ConsumerId>,
    /// The tasks that are claimed, and not yet on their way back to the store.
    taken: HashSet<i64>,
    exchange: Option<BoxFuture<'a, Result<Claim>>>,
    /// Whether the store may have due tasks that are not claimed.
    may_have_more: bool,
    next_due: Option<Timestamp>,
    outlook: Outlook,
    /// When the loop last looked at what is due. An alarm that has passed since must still ring.
    last_look: Instant,
}

impl<'a> Dispatcher<'a> {
    fn new(consumer: Consumer<'a>, policy: DeliveryPolicy, worker: Arc<dyn Worker>) -> Self {
        let consumer_state = consumer.consumer_states.of(consumer.id);
        Self {
            window: (2 * policy.concurrency.saturating_mul(policy.batch).min(5000)).max(512),
            wait_window: if consumer.id.is_chain() {
                policy.concurrency.min(5000)
            } else {
                0
            },
            followers: policy.followers(),
            attempts: AttemptTracker::new(consumer.id, policy, worker, consumer_state.clone()),
            consumer,
            consumer_state,
            taken: HashSet::new(),
            exchange: None,
            may_have_more: true,
            next_due: None,
            outlook: Outlook::Fine,
            last_look: Instant::now(),
        }
    }

    async fn run(mut self) {
        loop {
            self.last_look = Instant::now();
            let is_stopping = self.consumer.stop.borrow_and_update().is_some();
            if self.is_idle() {
                self.attempts.resolve_refusals();
            }
            if !is_stopping && self.may_start() {
                self.attempts.start_work();
            }
            if self.exchange.is_none() {
                self.begin_exchange(is_stopping);
            }
            if is_stopping && self.exchange.is_none() && self.attempts.running.is_empty() {
                return;
            }
            self.consumer_state.set_stuck(self.is_stuck());
            let until_due = self
                .next_due
                .map(|due| between(clock::now(), due).min(CLOCK_CHECK));
            let alarm = self.next_alarm(is_stopping);
            tokio::select! {
                biased;
                Some(claim) = OptionFuture::from(self.exchange.as_mut()) => self.end_exchange(claim),
                Some(finished) = self.attempts.running.join_next() => match finished {
                    Ok(finished) => self.note(finished).await,
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                },
                () = self.consumer_state.notify.notified() => self.may_have_more = true,
                Some(()) = OptionFuture::from(until_due.map(sleep)) => {
                    self.next_due = None;
                    self.may_have_more = true;
                }
                Some(()) = OptionFuture::from(alarm.map(sleep_until)) => {}
                Ok(()) = self.consumer.stop.changed() => {}
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.exchange.is_none()
            && self.attempts.ready.is_empty()
            && self.attempts.running.is_empty()
            && self.attempts.settler.settlements.is_empty()
            && !self.may_have_more
            && self.next_due.is_none_or(|due| due > clock::now())
    }

    /// Work that cannot be recorded would only be done again.
    fn may_start(&self) -> bool {
        !self.consumer_state.is_paused.load(Ordering::Relaxed)
            && self.consumer.store.holds_lease()
            && self.outlook != Outlook::Unavailable
            && self.attempts.settler.settlements.len() < 4 * self.window
    }

    /// Starts an exchange with the store, if there is anything to settle or to claim.
    fn begin_exchange(&mut self, is_stopping: bool) {
        let attempts = &mut self.attempts;
        let tasks = if is_stopping {
            0
        } else {
            attempts.ready.room(self.window)
        };
        let seeks_newest = attempts.health.refuses_everything() && !is_stopping;
        let can_claim = tasks > 0 || seeks_newest;
        if attempts.settler.settlements.is_empty() && !(self.may_have_more && can_claim) {
            return;
        }
        self.may_have_more = !can_claim;

        let settlements = std::mem::take(&mut attempts.settler.settlements);
        // One that is put off may be due again by the time it is stored.
        for settlement in &settlements {
            self.taken.remove(&settlement.task);
        }
        let probe = if seeks_newest {
            Some(Probe::Newest)
        } else {
            attempts.wants_probe.then_some(Probe::NextBatch)
        };
        attempts.wants_probe = false;
        let waits = if is_stopping {
            0
        } else {
            self.wait_window - attempts.ready.waits()
        };
        let demand = ClaimRequest {
            taken: self.taken.clone(),
            tasks,
            waits,
            probe,
        };
        let (store, id, outlook) = (self.consumer.store, self.consumer.id, self.outlook);
        self.exchange = Some(Box::pin(async move {
            if outlook == Outlook::Unavailable {
                sleep(STORE_PAUSE).await;
            }
            store
                .settle_and_claim(id, settlements, demand, clock::now())
                .await
        }));
    }

    fn end_exchange(&mut self, claim: Result<Claim>) {
        self.exchange = None;
        match claim {
            Ok(Claim {
                tasks,
                waits,
                next_due,
                is_only_failing,
            }) => {
                self.may_have_more |= !tasks.is_empty();
                self.taken
                    .extend(tasks.iter().chain(&waits).map(|task| task.id));
                self.attempts.ready.add(tasks, waits);
                for surplus in self.attempts.ready.trim(2 * self.window) {
                    self.taken.remove(&surplus.id);
                }
                self.next_due = next_due;
                self.outlook = if is_only_failing {
                    Outlook::OnlyFailing
                } else {
                    Outlook::Fine
                };
            }
            Err(error) => {
                if self.outlook != Outlook::Unavailable {
                    error!(
                        source = self.consumer.id.source(),
                        sink = self.consumer.id.sink(),
                        "{error:#}\nThe events stay stored, and some may be delivered again."
                    );
                }
                self.outlook = Outlook::Unavailable;
                self.may_have_more = true;
            }
        }
        self.consumer.consumer_states.notify(&self.followers);
        self.consumer.consumer_states.progress.notify_waiters();
    }

    async fn note(&mut self, finished: Finished) {
        let (store, id) = (self.consumer.store, self.consumer.id);
        let was_down = self.attempts.health.is_down();
        self.attempts.note(finished);
        let is_down = self.attempts.health.is_down();
        if is_down == was_down {
            return;
        }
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
            self.may_have_more = true;
        }
    }

    /// Returns when a sink whose requests are all silent starts to count as stuck.
    fn stalls_at(&self) -> Option<Instant> {
        let can_stall = !self.consumer.id.is_chain() && !self.attempts.running.is_empty();
        can_stall.then(|| self.attempts.last_sign_of_life + STALL)
    }

    fn is_stuck(&self) -> bool {
        self.outlook != Outlook::Fine
            || self.attempts.health.holds_back_fresh_events()
            || self.stalls_at().is_some_and(|at| at <= Instant::now())
    }

    /// Returns the next time at which a probe is due or a stall begins.
    fn next_alarm(&self, is_stopping: bool) -> Option<Instant> {
        let can_probe =
            !self.attempts.is_probing && !self.attempts.ready.is_empty() && !is_stopping;
        let probe = if can_probe {
            self.attempts.health.next_probe()
        } else {
            None
        };
        probe
            .into_iter()
            .chain(self.stalls_at())
            .filter(|at| *at > self.last_look)
            .min()
    }
}
