//! Works through a reader's events side by side: one at a time for each key, and with those that
//! fail put back in the store. HTTP sinks and chains both run on this.
//!
//! The [`Dispatcher`] trades with the store, one exchange at a time: it hands over the settlements
//! and claims new tasks. [`Progress`] decides what becomes of each task in between.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{error, info, warn};

use super::progress::{Finished, Progress};
use super::{Desk, Policy, Reader, Worker, WorkerKind};
use crate::schedule::between;
use crate::store::{Claim, Demand, Scout};
use crate::wording::count;
use crate::{Timestamp, clock};

/// After this long with no answer, `--drain` starts to count.
const STALL: Duration = Duration::from_secs(3);
const STORE_PAUSE: Duration = Duration::from_secs(2);
/// Due times follow the wall clock, which can be set.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

pub async fn run<W: Worker>(reader: Reader<'_>, policy: Policy, worker: Arc<W>) {
    let (store, name) = (reader.store, reader.name);
    // If the store cannot take these, the first exchange says so.
    if W::KIND == WorkerKind::Sink {
        let _ = store.mark_running(name, clock::now()).await;
    }
    // A restart may well be the fix.
    let _ = store.hurry(name).await;
    Dispatcher::new(reader, policy, worker).run().await;
    if W::KIND == WorkerKind::Sink {
        let _ = store.mark_stopped(name).await;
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

struct Dispatcher<'a, W> {
    reader: Reader<'a>,
    desk: Arc<Desk>,
    progress: Progress<W>,
    /// How many tasks are claimed ahead.
    window: usize,
    /// How many due waits are.
    wait_window: usize,
    /// The sinks that get this one's replies and dead letters.
    followers: Vec<String>,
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

impl<'a, W: Worker> Dispatcher<'a, W> {
    fn new(reader: Reader<'a>, policy: Policy, worker: Arc<W>) -> Self {
        let desk = reader.desks.of(reader.name);
        Self {
            window: (2 * policy.concurrency.saturating_mul(policy.batch).min(5000)).max(512),
            wait_window: if W::KIND == WorkerKind::Chain {
                policy.concurrency.min(5000)
            } else {
                0
            },
            followers: [&policy.errors, &policy.responses].into_iter().flatten().cloned().collect(),
            progress: Progress::new(reader.name, policy, worker, desk.clone()),
            reader,
            desk,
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
            let is_stopping = self.reader.stop.borrow_and_update().is_some();
            if self.is_idle() {
                self.progress.resolve_refusals();
            }
            if !is_stopping && self.may_start() {
                self.progress.start_work();
            }
            if self.exchange.is_none() {
                self.begin_exchange(is_stopping);
            }
            if is_stopping && self.exchange.is_none() && self.progress.running.is_empty() {
                return;
            }
            self.desk.set_stuck(self.is_stuck());
            let until_due = self.next_due.map(|due| between(clock::now(), due).min(CLOCK_CHECK));
            let alarm = self.next_alarm(is_stopping);
            tokio::select! {
                biased;
                Some(claim) = OptionFuture::from(self.exchange.as_mut()) => self.end_exchange(claim),
                Some(finished) = self.progress.running.join_next() => match finished {
                    Ok(finished) => self.note(finished).await,
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                },
                () = self.desk.bell.notified() => self.may_have_more = true,
                Some(()) = OptionFuture::from(until_due.map(sleep)) => {
                    self.next_due = None;
                    self.may_have_more = true;
                }
                Some(()) = OptionFuture::from(alarm.map(sleep_until)) => {}
                Ok(()) = self.reader.stop.changed() => {}
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.exchange.is_none()
            && self.progress.ready.is_empty()
            && self.progress.running.is_empty()
            && self.progress.settler.settlements.is_empty()
            && !self.may_have_more
            && self.next_due.is_none_or(|due| due > clock::now())
    }

    /// Work that cannot be recorded would only be done again.
    fn may_start(&self) -> bool {
        !self.desk.is_paused.load(Ordering::Relaxed)
            && self.reader.store.is_in_term()
            && self.outlook != Outlook::Unavailable
            && self.progress.settler.settlements.len() < 4 * self.window
    }

    /// Starts an exchange with the store, if there is anything to settle or to claim.
    fn begin_exchange(&mut self, is_stopping: bool) {
        let progress = &mut self.progress;
        let tasks = if is_stopping { 0 } else { progress.ready.room(self.window) };
        let seeks_newest = progress.health.refuses_everything() && !is_stopping;
        let can_claim = tasks > 0 || seeks_newest;
        if progress.settler.settlements.is_empty() && !(self.may_have_more && can_claim) {
            return;
        }
        self.may_have_more = !can_claim;

        let settlements = std::mem::take(&mut progress.settler.settlements);
        // One that is put off may be due again by the time it is stored.
        for settlement in &settlements {
            self.taken.remove(&settlement.task);
        }
        let scout = if seeks_newest {
            Some(Scout::Newest)
        } else {
            progress.wants_scout.then_some(Scout::NextBatch)
        };
        progress.wants_scout = false;
        let waits = if is_stopping { 0 } else { self.wait_window - progress.ready.waits() };
        let demand = Demand { taken: self.taken.clone(), tasks, waits, scout };
        let (store, name, outlook) = (self.reader.store, self.reader.name, self.outlook);
        self.exchange = Some(Box::pin(async move {
            if outlook == Outlook::Unavailable {
                sleep(STORE_PAUSE).await;
            }
            store.settle_and_claim(name, settlements, demand, clock::now()).await
        }));
    }

    fn end_exchange(&mut self, claim: Result<Claim>) {
        self.exchange = None;
        match claim {
            Ok(Claim { tasks, waits, next_due, is_only_failing }) => {
                self.may_have_more |= !tasks.is_empty();
                self.taken.extend(tasks.iter().chain(&waits).map(|task| task.id));
                self.progress.ready.add(tasks, waits);
                for surplus in self.progress.ready.trim(2 * self.window) {
                    self.taken.remove(&surplus.id);
                }
                self.next_due = next_due;
                self.outlook = if is_only_failing { Outlook::OnlyFailing } else { Outlook::Fine };
            }
            Err(error) => {
                if self.outlook != Outlook::Unavailable {
                    error!(
                        sink = self.reader.name,
                        "{error:#}\nThe events stay stored, and some may be delivered again."
                    );
                }
                self.outlook = Outlook::Unavailable;
                self.may_have_more = true;
            }
        }
        self.reader.desks.ring(&self.followers);
        self.reader.desks.progress.notify_waiters();
    }

    async fn note(&mut self, finished: Finished) {
        let (store, name) = (self.reader.store, self.reader.name);
        let was_down = self.progress.health.is_down();
        self.progress.note(finished);
        let is_down = self.progress.health.is_down();
        if is_down == was_down {
            return;
        }
        let backlogs = store.undelivered().await.unwrap_or_default();
        let backlog = backlogs.into_iter().find(|(reader, _)| reader == name);
        let waiting = count(backlog.map_or(0, |(_, events)| events), "event");
        if is_down {
            let reason = self.desk.error().unwrap_or_default();
            warn!(sink = name, "down, with {waiting} waiting: {reason}");
        } else {
            info!(sink = name, "back, with {waiting} waiting");
            let _ = store.hurry(name).await;
            self.may_have_more = true;
        }
    }

    /// Returns when a sink whose requests are all silent starts to count as stuck.
    fn stalls_at(&self) -> Option<Instant> {
        let can_stall = W::KIND == WorkerKind::Sink && !self.progress.running.is_empty();
        can_stall.then(|| self.progress.last_sign_of_life + STALL)
    }

    fn is_stuck(&self) -> bool {
        self.outlook != Outlook::Fine
            || self.progress.health.holds_back_fresh_events()
            || self.stalls_at().is_some_and(|at| at <= Instant::now())
    }

    /// Returns the next time at which a probe is due or a stall begins.
    fn next_alarm(&self, is_stopping: bool) -> Option<Instant> {
        let can_probe =
            !self.progress.is_probing && !self.progress.ready.is_empty() && !is_stopping;
        let probe = if can_probe { self.progress.health.next_probe() } else { None };
        probe.into_iter().chain(self.stalls_at()).filter(|at| *at > self.last_look).min()
    }
}
