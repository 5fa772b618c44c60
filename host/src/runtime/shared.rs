//! What all tasks of a run have in common.
//!
//! [`Shared`] has the store, the live state of each source and consumer, and the notifications by
//! which tasks wake each other. A [`Stop`] tells a single task to end.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytesize::ByteSize;
use tokio::sync::{Mutex as AsyncMutex, Notify, watch};
use tokio::time::Instant;

use super::control::Controls;
use super::delivery::{Consumer, ConsumerState, ConsumerStates};
use super::monitor::Monitor;
use super::page_memory::PageMemory;
use super::task_set::MAX_FEW_SOURCES;
use crate::base::time::{Timestamp, clock};
use crate::model::ids::ConsumerId;
use crate::store::{Control, Store};

/// Whether a run follows the sources' schedules, or polls each source once.
#[derive(Clone, Copy)]
pub enum Mode {
    OnSchedule,
    /// This is `--once`. `drain` is how long to wait for a sink that is down.
    Once {
        drain: Duration,
    },
}

/// Tells one task to end. Once set, it holds the time after which the task starts nothing.
pub type Stop = watch::Receiver<Option<Instant>>;

/// The state of a run that outlasts its tasks and its config reloads.
pub struct Shared {
    pub(super) mode: Mode,
    pub store: Store,
    pub consumer_states: ConsumerStates,
    pub(super) controls: Controls,
    pub monitor: Monitor,
    pub(super) page_memory: PageMemory,
    pub(super) read_ahead_memory: PageMemory,
    /// This wakes its waiters when another process, another node or the web page has changed the
    /// store.
    pub(super) store_changed: Notify,
    /// Notifying this makes the runtime act on the store's contents now, and not at its next check.
    /// The web page does so after each change that it stores.
    pub store_check_requested: Notify,
    /// This wakes its waiters when the store has an operator's change for some source's state.
    pub(super) state_changes_found: Notify,
    /// This tells the supervisor of an operator's command, since a source that sleeps or has finished
    /// has no task to wake.
    pub(super) commands_found: Notify,
    /// When the run began.
    pub(super) began: Timestamp,
    /// This is set when the whole process stops, which also cuts the runs of chains short.
    pub(super) is_stopping: watch::Sender<bool>,
    /// The stored controls as they were last applied in this process, by source.
    pub(super) applied_controls: AsyncMutex<HashMap<String, Control>>,
    max_outbox: AtomicU64,
    /// The consumers in the current config.
    consumers: Mutex<Vec<ConsumerId>>,
    has_many_sources: AtomicBool,
    /// Each poll in progress holds a clone of this.
    poll_counter: Arc<()>,
    has_failed: AtomicBool,
}

impl Shared {
    /// Returns the state of a run that has no plan yet.
    pub fn new(mode: Mode, store: Store, max_outbox: ByteSize, monitor: Monitor) -> Arc<Self> {
        Arc::new(Self {
            mode,
            store,
            consumer_states: ConsumerStates::default(),
            controls: Controls::default(),
            monitor,
            page_memory: PageMemory::default(),
            read_ahead_memory: PageMemory::default(),
            store_changed: Notify::new(),
            store_check_requested: Notify::new(),
            state_changes_found: Notify::new(),
            commands_found: Notify::new(),
            began: clock::now(),
            is_stopping: watch::Sender::new(false),
            max_outbox: max_outbox.as_u64().into(),
            applied_controls: Default::default(),
            consumers: Default::default(),
            has_many_sources: false.into(),
            poll_counter: Arc::default(),
            has_failed: false.into(),
        })
    }

    /// Returns what the task of one sink or chain works with, as it starts.
    pub(super) fn consumer<'a>(&'a self, id: &'a ConsumerId, stop: Stop) -> Consumer<'a> {
        self.consumer_states.of(id).forget_outcome();
        Consumer {
            id,
            store: &self.store,
            consumer_states: &self.consumer_states,
            stop,
        }
    }

    /// Returns whether the whole process is stopping.
    pub fn is_stopping(&self) -> bool {
        *self.is_stopping.borrow()
    }

    /// Returns whether this is a `--once` run.
    pub fn is_once(&self) -> bool {
        matches!(self.mode, Mode::Once { .. })
    }

    /// Returns the config's `max_outbox`, in bytes.
    pub(super) fn max_outbox(&self) -> u64 {
        self.max_outbox.load(Relaxed)
    }

    /// Returns whether the config has so many sources that they sleep between their polls.
    pub(super) fn has_many_sources(&self) -> bool {
        self.has_many_sources.load(Relaxed)
    }

    /// Counts a poll as in progress, until the result is dropped.
    pub(super) fn count_poll(&self) -> Arc<()> {
        self.poll_counter.clone()
    }

    /// Returns how many polls are in progress.
    pub(super) fn polls_in_progress(&self) -> usize {
        Arc::strong_count(&self.poll_counter) - 1
    }

    /// Returns the consumers in the current config.
    pub(super) fn consumers(&self) -> Vec<ConsumerId> {
        self.consumers.lock().expect("no holder panics").clone()
    }

    /// Takes over the settings of a config that was loaded or reloaded.
    pub(super) fn apply_config(
        &self,
        max_outbox: ByteSize,
        consumers: Vec<ConsumerId>,
        scheduled_sources: usize,
    ) {
        self.has_many_sources
            .store(scheduled_sources > MAX_FEW_SOURCES, Relaxed);
        self.max_outbox.store(max_outbox.as_u64(), Relaxed);
        *self.consumers.lock().expect("no holder panics") = consumers;
        self.controls.forget_orphans();
    }

    /// Returns whether one of the `consumers` has work and is worth waiting for. With `--once`, it
    /// is not if it has been stuck for all of `--drain` since `began`.
    pub(super) async fn expects_progress(&self, began: Instant, consumers: &[ConsumerId]) -> bool {
        let mut awaited = consumers.to_vec();
        awaited.retain(|consumer| !self.has_given_up_on(began, consumer));
        // A store that fails gets as long as a consumer that is stuck.
        let has_work = self.store.has_work(&awaited).await;
        // A run's last commit removes its task. If the drain ended on that alone, it could cut the
        // run short before it has reported its dead letters.
        has_work.unwrap_or(!self.is_drain_over(began)) || self.has_run_in_progress(&awaited)
    }

    /// Returns whether one of the `consumers` is a chain with a run that has not returned yet.
    fn has_run_in_progress(&self, consumers: &[ConsumerId]) -> bool {
        let chains: HashSet<_> = consumers.iter().filter_map(ConsumerId::source).collect();
        let polls = self.monitor.running.all();
        polls
            .iter()
            .any(|poll| chains.contains(poll.source.as_str()))
    }

    /// Returns whether the consumer has been stuck for all of `--drain` since `began`.
    pub(super) fn has_given_up_on(&self, began: Instant, consumer: &ConsumerId) -> bool {
        let stuck_since = self.consumer_states.of(consumer).stuck_since();
        stuck_since.is_some_and(|since| self.is_drain_over(since.max(began)))
    }

    fn is_drain_over(&self, since: Instant) -> bool {
        matches!(self.mode, Mode::Once { drain } if since.elapsed() >= drain)
    }

    /// Marks the run as failed, which decides its exit code.
    pub(super) fn note_failure(&self) {
        self.has_failed.store(true, Relaxed);
    }

    /// Returns whether the run was marked as failed, or a consumer has made a dead letter.
    pub(super) fn has_failed(&self) -> bool {
        let has_dead_letters = |state: &Arc<ConsumerState>| state.dead.load(Relaxed) > 0;
        self.has_failed.load(Relaxed) || self.consumer_states.all().iter().any(has_dead_letters)
    }
}
