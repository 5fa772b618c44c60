//! Feeds an [`ObjectWriter`] from the outbox. Each round closes the objects that are due, stores
//! that, writes them, and only then removes their events. An object that was closed but not written
//! goes before any new one.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future;
use std::time::Duration;

use anyhow::Result;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::closing::{Closing, ClosingRules};
use super::outage::Outage;
use super::{Consumer, ConsumerState, STALL_TIMEOUT};
use crate::base::time::{Timestamp, between, clock};
use crate::model::object::{Object, ObjectLimits, ObjectWriter};
use crate::runtime::CLOCK_CHECK_INTERVAL;
use crate::store::{ClosedObject, OpenObject};

const MAX_CONCURRENT_WRITES: usize = 16;
/// The store reads an object's next chunk while the writer has the last one.
const CHUNKS_IN_MEMORY: usize = 2;
/// A look at the outbox visits every waiting batch, and a retry packs its objects again. So either
/// is followed by a pause of this many times its own duration.
const PAUSE_FACTOR: u32 = 4;
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// A sink that finishes no object for the stall timeout, and for the time that its objects take at
/// this pace, counts as stuck.
const MIN_BYTES_PER_SECOND: u64 = 2 << 20;
/// A probe that has failed is repeated after this long.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);

/// What one round has led to.
enum Round {
    /// Objects were written, and more may be due.
    Progress,
    /// No object is due. This holds the time at which the next one is, if any is open.
    Idle(Option<Timestamp>),
}

/// The delivery of one sink's objects.
struct ObjectDelivery<'a> {
    consumer: Consumer<'a>,
    limits: ObjectLimits,
    writer: &'a dyn ObjectWriter,
    max_outbox: &'a (dyn Fn() -> u64 + Sync),
    /// The time of the first event of each open object, by its first entry.
    opened_at: HashMap<i64, Timestamp>,
    /// Whether the store may have closed objects that are not written yet.
    may_have_unfinished: bool,
    /// The outbox is not looked at again before this time, unless the run is ending.
    next_look: Instant,
}

/// Delivers a sink's events until it is told to stop.
pub async fn deliver_objects(
    consumer: Consumer<'_>,
    limits: ObjectLimits,
    writer: &dyn ObjectWriter,
    max_outbox: &(dyn Fn() -> u64 + Sync),
) {
    let delivery = ObjectDelivery {
        consumer,
        limits,
        writer,
        max_outbox,
        opened_at: HashMap::new(),
        may_have_unfinished: true,
        next_look: Instant::now(),
    };
    delivery.run().await;
}

impl ObjectDelivery<'_> {
    async fn run(mut self) {
        let state = self.consumer.consumer_states.of(self.consumer.id);
        let mut outage = Outage::default();
        let mut probing = probe_until_reachable(self.writer, &state).boxed();
        loop {
            // These are read before the outbox is, so that an empty outbox is empty for good.
            let stop = *self.consumer.stop.borrow_and_update();
            let is_ending = stop.is_some() || self.consumer.consumer_states.is_run_ending();
            if stop.is_some_and(|at| Instant::now() >= at) {
                return;
            }
            let began = Instant::now();
            let stop_receiver = self.consumer.stop.clone();
            let round = tokio::select! {
                biased;
                round = self.round(is_ending) => round,
                // An upload can be dropped at any point, since the sink's next task repeats it.
                () = wait_until_overdue(stop_receiver) => return,
            };
            // A write says more about the server than a probe does.
            if !matches!(round, Ok(Round::Idle(_))) {
                probing = future::pending().boxed();
            }
            match round {
                Ok(Round::Progress) => outage.note_progress(&self.consumer),
                Ok(Round::Idle(next_due)) => {
                    state.set_stuck(false);
                    if stop.is_some() {
                        return;
                    }
                    let until_due = next_due.map_or(Duration::MAX, |due| {
                        between(clock::now(), due).min(CLOCK_CHECK_INTERVAL)
                    });
                    tokio::select! {
                        biased;
                        never = &mut probing, if next_due.is_some() => match never {},
                        () = self.unless_stopped(timeout(until_due, state.notify.notified())) => {}
                    }
                }
                Err(error) => {
                    let delay = outage.note_failure(&self.consumer, &error);
                    if stop.is_some() {
                        return;
                    }
                    self.unless_stopped(sleep(delay.max(pause_after(began))))
                        .await;
                }
            }
            if !self.consumer.consumer_states.is_run_ending() && stop.is_none() {
                self.unless_stopped(sleep_until(self.next_look)).await;
            }
        }
    }

    /// Waits for the future, or until the sink is told to stop.
    async fn unless_stopped(&mut self, future: impl Future) {
        tokio::select! {
            biased;
            Ok(()) = self.consumer.stop.changed() => {}
            _ = future => {}
        }
    }

    async fn round(&mut self, is_ending: bool) -> Result<Round> {
        let Consumer { id, store, .. } = self.consumer;
        let mut objects = Vec::new();
        if self.may_have_unfinished {
            objects = store.unfinished_objects(id).await?;
        }
        if objects.is_empty() {
            self.may_have_unfinished = false;
            let Closing { sources, next_due } = self.look(is_ending).await?;
            if sources.is_empty() {
                return Ok(Round::Idle(next_due));
            }
            // A commit that seems to fail may have gone through all the same.
            self.may_have_unfinished = true;
            let max_size = self.limits.max_size;
            objects = store
                .close_objects(id, sources, new_name()?, max_size)
                .await?;
        }
        self.write_all(&objects).await?;
        self.may_have_unfinished = false;
        Ok(Round::Progress)
    }

    /// Looks at the open objects, and returns those to close.
    async fn look(&mut self, is_ending: bool) -> Result<Closing> {
        let began = Instant::now();
        let objects = self.consumer.store.open_objects(self.consumer.id).await?;
        self.next_look = Instant::now() + pause_after(began);
        self.update_opening_times(&objects).await?;
        let rules = ClosingRules {
            limits: self.limits,
            max_outbox: (self.max_outbox)(),
            is_ending,
            opened_at: &self.opened_at,
            now: clock::now(),
        };
        Ok(rules.decide(objects))
    }

    /// Makes `opened_at` hold exactly these objects. It reads the time only of those that are new.
    async fn update_opening_times(&mut self, objects: &[OpenObject]) -> Result<()> {
        let entries = objects.iter().map(|object| object.first_entry);
        let new: Vec<_> = entries
            .clone()
            .filter(|id| !self.opened_at.contains_key(id))
            .collect();
        if !new.is_empty() {
            let times = self.consumer.store.first_event_times(new).await?;
            self.opened_at.extend(times);
        }
        // An event from the future, after the clock was set back, must not wait for longer.
        let now = clock::now();
        let time_of = |id| self.opened_at.get(&id).map_or(now, |time| now.min(*time));
        self.opened_at = entries.map(|id| (id, time_of(id))).collect();
        Ok(())
    }

    /// Writes the objects, several at once. The sink counts as stuck while it finishes none for long.
    async fn write_all(&self, objects: &[ClosedObject]) -> Result<()> {
        let state = self.consumer.consumer_states.of(self.consumer.id);
        let writes: Vec<_> = objects.iter().map(|object| self.write(object)).collect();
        let mut writes = stream::iter(writes).buffer_unordered(MAX_CONCURRENT_WRITES);
        let bytes: u64 = objects.iter().map(ClosedObject::bytes).sum();
        let stall = STALL_TIMEOUT + Duration::from_secs(bytes / MIN_BYTES_PER_SECOND);
        loop {
            match timeout(stall, writes.try_next()).await {
                Ok(written) => match written? {
                    Some(()) => state.set_stuck(false),
                    None => return Ok(()),
                },
                Err(_) => state.set_stuck(true),
            }
        }
    }

    /// Writes an object and removes its events.
    async fn write(&self, closed: &ClosedObject) -> Result<()> {
        let Consumer { id, store, .. } = self.consumer;
        store.check_lease()?;
        let reads: Vec<_> = closed
            .chunks
            .iter()
            .map(|chunk| store.read_chunk(chunk))
            .collect();
        let object = Object {
            source: &closed.source,
            name: &closed.name,
            max_size: closed.max_size,
            bytes: closed.bytes(),
            chunks: stream::iter(reads).buffered(CHUNKS_IN_MEMORY).boxed(),
        };
        self.writer.write(object).await?;
        store.finish_object(closed).await?;
        self.consumer
            .consumer_states
            .of(id)
            .note_delivered(closed.events());
        self.consumer.consumer_states.progress.notify_waiters();
        Ok(())
    }
}

/// Probes the server until it passes. Otherwise an address that is wrong would look fine for as
/// long as the first object stays open.
async fn probe_until_reachable(writer: &dyn ObjectWriter, state: &ConsumerState) -> Infallible {
    while let Err(error) = writer.probe().await {
        state.note_failure(&format!("{error:#}"));
        sleep(PROBE_INTERVAL).await;
    }
    state.note_success();
    future::pending().await
}

/// Waits until the sink has been told to stop, and its last writes have had their time too.
async fn wait_until_overdue(mut stop: watch::Receiver<Option<Instant>>) {
    let Ok(Some(deadline)) = stop.wait_for(Option::is_some).await.map(|stop| *stop) else {
        return future::pending().await;
    };
    sleep_until(deadline + STALL_TIMEOUT).await;
}

fn pause_after(began: Instant) -> Duration {
    (PAUSE_FACTOR * began.elapsed()).clamp(MIN_PAUSE, MAX_PAUSE)
}

/// Returns the time and 64 random bits. Pollers with different states may share a bucket, and one
/// that is restored from a backup must not use a name again.
fn new_name() -> Result<String> {
    let time = clock::now().format("%Y%m%dT%H%M%S%3fZ");
    Ok(format!("{time}-{:016x}", getrandom::u64()?))
}
