//! Works through a reader's events side by side: one at a time for each key, and with those that
//! fail put back in the store. HTTP sinks and chains both run on this.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, error, info, warn};

use super::health::Health;
use super::{Desk, Reader};
use crate::Timestamp;
use crate::clock;
use crate::fetch::Retry;
use crate::json::Json;
use crate::poll::Lines;
use crate::schedule::{after, between};
use crate::store::{Outcome, Settlement, Task};
use crate::wording::{self, count};

/// After this long with no answer, `--drain` starts to count.
const STALL: Duration = Duration::from_secs(3);
const STORE_PAUSE: Duration = Duration::from_secs(2);

pub trait Worker: Send + Sync + 'static {
    /// Whether an attempt that takes long is a bad sign.
    const CAN_HANG: bool;

    /// One attempt for each task, in order.
    fn work(&self, tasks: &[Task]) -> impl Future<Output = Vec<Attempt>> + Send;
}

#[derive(Clone)]
pub struct Policy {
    pub concurrency: usize,
    /// How many tasks one call of the worker gets at most.
    pub batch: usize,
    pub expire: Duration,
    pub retry: Retry,
    /// The sinks that get the dead letters and the replies.
    pub errors: Option<String>,
    pub responses: Option<String>,
}

#[derive(Clone)]
pub enum Attempt {
    Done {
        reply: Option<Json>,
    },
    /// Nothing is wrong, but it is not finished.
    Continues(Timestamp),
    /// By a stop.
    Interrupted,
    Failed(Failure),
    Refused {
        reason: String,
        reply: Option<Json>,
    },
}

/// One that may pass.
#[derive(Clone, Default)]
pub struct Failure {
    pub reason: String,
    pub reply: Option<Json>,
    /// What the server has asked for.
    pub pause: Duration,
    /// Any other task would have failed too.
    pub concerns_all: bool,
}

struct Finished {
    tasks: Vec<Task>,
    attempts: Vec<Attempt>,
    started: Timestamp,
    was_probe: bool,
}

struct Progress<'a, W> {
    reader: Reader<'a>,
    policy: Policy,
    worker: Arc<W>,
    health: Health,
    ready: VecDeque<Task>,
    running: JoinSet<Finished>,
    is_probing: bool,
    /// For the next probe: a task from beyond those that are ready, which may all be bad.
    wants_scout: bool,
    /// When work last began from rest, or an attempt ended.
    last_sign_of_life: Instant,
    unsettled: Vec<Settlement>,
    /// All that are ready, running or unsettled.
    taken: HashSet<i64>,
    desk: Arc<Desk>,
}

pub async fn run<W: Worker>(reader: Reader<'_>, policy: Policy, worker: Arc<W>) {
    let (store, name, desks, mut stop) =
        (reader.store, reader.name, reader.desks, reader.stop.clone());
    let desk = desks.of(name);
    let window = (2 * policy.concurrency.saturating_mul(policy.batch).min(5000)).max(512);
    let followers =
        Vec::from_iter([&policy.errors, &policy.responses].into_iter().flatten().cloned());
    let mut progress = Progress {
        reader,
        policy,
        worker,
        health: Health::default(),
        ready: VecDeque::new(),
        running: JoinSet::new(),
        is_probing: false,
        wants_scout: false,
        last_sign_of_life: Instant::now(),
        unsettled: Vec::new(),
        taken: HashSet::new(),
        desk: desk.clone(),
    };
    // A restart may well be the fix.
    let _ = store.hurry(name).await;
    let (mut may_have_more, mut next_due, mut is_only_failing, mut is_store_failing) =
        (true, None, false, false);
    let mut exchange = None;
    loop {
        let (is_stopping, now) = (stop.borrow_and_update().is_some(), Instant::now());
        // Work that cannot be recorded would only be done again.
        let may_start =
            !is_stopping && !desk.is_paused.load(Ordering::Relaxed) && store.is_in_term();
        if may_start && !is_store_failing && progress.unsettled.len() < 4 * window {
            progress.start_work();
        }
        let has_room = progress.ready.len() < window / 2
            && progress.ready.iter().map(|task| task.event.line.len()).sum::<usize>() < 4 << 20;
        let wanted = if is_stopping || !has_room { 0 } else { window - progress.ready.len() };
        if exchange.is_none() && (!progress.unsettled.is_empty() || (may_have_more && wanted > 0)) {
            let settlements = std::mem::take(&mut progress.unsettled);
            // One that is put off may be due again by the time it is stored.
            for settlement in &settlements {
                progress.taken.remove(&settlement.task);
            }
            let taken = progress.taken.clone();
            may_have_more = wanted == 0;
            let scout = std::mem::take(&mut progress.wants_scout);
            exchange = Some(Box::pin(async move {
                sleep_if(is_store_failing.then_some(STORE_PAUSE)).await;
                store.settle_and_claim(name, settlements, taken, wanted, scout, clock::now()).await
            }));
        }
        if is_stopping && exchange.is_none() && progress.running.is_empty() {
            return;
        }
        let stall = Some(progress.last_sign_of_life + STALL)
            .filter(|_| W::CAN_HANG && !progress.running.is_empty());
        let is_hanging = stall.is_some_and(|at| at <= now);
        desk.set_stuck(
            is_hanging
                || is_only_failing
                || is_store_failing
                || progress.health.holds_back_fresh_events(),
        );
        let next_probe = progress
            .health
            .next_probe()
            .filter(|_| !progress.is_probing && !progress.ready.is_empty() && !is_stopping);
        let next_probe = next_probe.filter(|at| *at > now);
        tokio::select! {
            biased;
            result = async { exchange.as_mut().expect("see the condition").await }, if exchange.is_some() => {
                exchange = None;

                match result {
                    Ok(claim) => {
                        may_have_more |= !claim.tasks.is_empty();
                        progress.taken.extend(claim.tasks.iter().map(|task| task.id));
                        progress.ready.extend(claim.tasks);
                        (next_due, is_only_failing, is_store_failing) = (claim.next_due, claim.is_only_failing, false);
                    }
                    Err(error) => {
                        if !std::mem::replace(&mut is_store_failing, true) {
                            error!(sink = name, "{error:#}\nThe events stay stored, and some may be delivered again.");
                        }
                        may_have_more = true;
                    }
                }
                desks.ring(&followers);
                desks.progress.notify_waiters();
            }
            Some(finished) = progress.running.join_next() => {
                progress.note(finished.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))).await;
            }
            () = desk.bell.notified() => may_have_more = true,
            () = sleep(between(clock::now(), next_due.unwrap_or_default()).min(Duration::from_secs(60))), if next_due.is_some() => {
                (next_due, may_have_more) = (None, true);
            }
            () = sleep_until(next_probe.unwrap_or_else(Instant::now)), if next_probe.is_some() => {}
            () = sleep_until(stall.unwrap_or(now)), if stall.is_some() && !is_hanging => {}
            Ok(()) = stop.changed() => {}
        }
    }
}

async fn sleep_if(pause: Option<Duration>) {
    if let Some(pause) = pause {
        sleep(pause).await;
    }
}

impl<W: Worker> Progress<'_, W> {
    fn start_work(&mut self) {
        while self.running.len() < self.policy.concurrency && !self.ready.is_empty() {
            let (tasks, was_probe): (Vec<_>, _) = match self.health.next_probe() {
                None => {
                    (self.ready.drain(..self.policy.batch.min(self.ready.len())).collect(), false)
                }
                Some(_) if let Some(fresh) = self.take_fresh() => (vec![fresh], false),
                Some(at) if self.is_probing || at > Instant::now() => return,
                // At random, or a few events that always fail would be the only ones ever tried.
                Some(_) => (
                    Vec::from_iter(if fastrand::bool() {
                        self.ready.pop_back()
                    } else {
                        self.ready.remove(fastrand::usize(..self.ready.len()))
                    }),
                    true,
                ),
            };
            if was_probe {
                self.is_probing = true;
                self.health.note_probe(&self.policy.retry);
            }
            if self.running.is_empty() {
                self.last_sign_of_life = Instant::now();
            }
            let (worker, started) = (self.worker.clone(), clock::now());
            self.running.spawn(async move {
                Finished { attempts: worker.work(&tasks).await, tasks, started, was_probe }
            });
        }
    }

    /// A task that has never failed, unless those are held back too.
    fn take_fresh(&mut self) -> Option<Task> {
        if self.health.holds_back_fresh_events() {
            return None;
        }
        let at = self.ready.iter().position(|task| task.failures == 0)?;
        self.ready.remove(at)
    }

    async fn note(&mut self, Finished { tasks, attempts, started, was_probe }: Finished) {
        let (name, was_down) = (self.reader.name, self.health.is_down());
        self.is_probing &= !was_probe;
        self.last_sign_of_life = Instant::now();
        match attempts.iter().find_map(|attempt| {
            if let Attempt::Failed(failure) = attempt { Some(failure) } else { None }
        }) {
            Some(failure) => {
                debug!(sink = name, "{}", failure.reason);
                self.desk.note_failure(failure.reason.clone());
                self.wants_scout |= was_probe && !failure.concerns_all;
                self.health.note_failure(
                    failure,
                    tasks.iter().map(|task| task.first_try).min().flatten(),
                    &self.policy.retry,
                );
                if self.health.is_down() && !was_down {
                    warn!(
                        sink = name,
                        "down, with {} waiting: {}",
                        self.waiting().await,
                        failure.reason
                    );
                }
            }
            None if matches!(attempts[..], [Attempt::Interrupted]) => {}
            None => {
                self.health = Health::after_success(clock::now());
                if was_down {
                    info!(sink = name, "back, with {} waiting", self.waiting().await);
                    let _ = self.reader.store.hurry(name).await;
                }
            }
        }
        let mut last_reply = None;
        for (task, attempt) in tasks.into_iter().zip(attempts) {
            let settlement = self.settle(&task, attempt, started, &mut last_reply);
            self.unsettled.push(settlement);
        }
    }

    async fn waiting(&self) -> String {
        let all = self.reader.store.undelivered().await.unwrap_or_default();
        count(
            all.into_iter()
                .find(|(reader, _)| reader == self.reader.name)
                .map_or(0, |(_, events)| events),
            "event",
        )
    }

    fn settle(
        &mut self,
        task: &Task,
        attempt: Attempt,
        started: Timestamp,
        last_reply: &mut Option<Json>,
    ) -> Settlement {
        let (name, now) = (self.reader.name, clock::now());
        let (outcome, reply) = match attempt {
            Attempt::Done { reply } => {
                self.desk.note_delivered(1);
                (Outcome::Done, reply)
            }
            Attempt::Continues(due) => {
                (Outcome::Later { now, due, not_before: due, failures: 0, first_try: None }, None)
            }
            Attempt::Interrupted => (
                Outcome::Later {
                    now,
                    due: now,
                    not_before: now,
                    failures: task.failures,
                    first_try: task.first_try,
                },
                None,
            ),
            Attempt::Refused { reason, reply } => {
                (Outcome::Dead { reason, reply: reply.clone() }, reply)
            }
            Attempt::Failed(Failure { reason, reply, pause, .. }) => {
                let (first_try, failures) = (task.first_try.unwrap_or(started), task.failures + 1);
                let expiry = after(first_try, self.policy.expire);
                let due = after(now, self.policy.retry.delay_after(failures, fastrand::f64()))
                    .min(expiry)
                    .max(after(now, pause));
                match now < expiry {
                    true => (
                        Outcome::Later {
                            now,
                            due,
                            not_before: after(now, pause),
                            failures,
                            first_try: Some(first_try),
                        },
                        None,
                    ),
                    false => (
                        Outcome::Dead {
                            reason: format!(
                                "still failing after `expire` ({}): {reason}",
                                wording::duration(self.policy.expire)
                            ),
                            reply,
                        },
                        None,
                    ),
                }
            }
        };
        let mut follow_ups: Vec<(String, Lines)> = Vec::new();
        // The events of a batch share one reply.
        if let Some((sink, reply)) = self
            .policy
            .responses
            .clone()
            .zip(reply)
            .filter(|(_, reply)| last_reply.as_ref() != Some(reply))
        {
            follow_ups.push((sink, task.event.follow_up(name, "poller.response", now, &reply)));
            *last_reply = Some(reply);
        }
        if let Outcome::Dead { reason, reply } = &outcome {
            self.desk.note_dead(name, reason);
            let letter = format!(
                r#"{{"target":{},"reason":{},"reply":{},"event":{}}}"#,
                Json::of(name),
                Json::of(reason),
                Json::of(reply),
                task.event.line
            );
            follow_ups.extend(self.policy.errors.clone().map(|sink| {
                (sink, task.event.follow_up(name, "poller.dead_letter", now, &Json::stored(letter)))
            }));
        }
        Settlement { task: task.id, outcome, follow_ups }
    }
}
