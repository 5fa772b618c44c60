//! What consumers share with the rest of the run.
//!
//! [`ConsumerStates`] has a [`ConsumerState`] for each sink and chain. Polls wake a consumer
//! through it, and the heartbeat, the metrics and `--drain` read from it how the consumer is doing.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;
use tokio::time::Instant;
use tracing::error;

use crate::base::time::clock;
use crate::model::ids::ConsumerId;
use crate::model::status::{LastFailure, LastOutcome};

/// Each of a consumer's first dead letters is logged, up to this many.
const MAX_LOGGED_DEAD_LETTERS: u64 = 10;
/// After those, one dead letter in this many is logged.
const DEAD_LETTER_LOG_INTERVAL: u64 = 1000;

/// The state of each consumer. It is kept across config reloads.
#[derive(Default)]
pub struct ConsumerStates {
    by_consumer: Mutex<HashMap<ConsumerId, Arc<ConsumerState>>>,
    /// This is notified when the outbox may have shrunk.
    pub progress: Notify,
    /// Each [`RunEnding`] holds a clone of this.
    endings: Arc<()>,
}

/// While this exists, the run is about to end, and sinks close their objects without waiting.
pub struct RunEnding {
    _count: Arc<()>,
}

/// The live status of one sink or chain, and the way to wake its task.
#[derive(Default)]
pub struct ConsumerState {
    /// This is notified when there may be new events for the consumer.
    pub notify: Notify,
    /// Whether an operator has paused the consumer. Only a chain can be paused.
    pub is_paused: AtomicBool,
    /// How many events it has delivered since the process started.
    pub delivered: AtomicU64,
    /// How many events it has made dead letters since the process started.
    pub dead: AtomicU64,
    /// How many of its tries have failed since the process started.
    pub failures: AtomicU64,
    is_chain: bool,
    /// This is `None` until the consumer's current task has something to note.
    outcome: Mutex<Option<Box<LastOutcome>>>,
    /// Whether the store has yet to get the `outcome`.
    is_unsaved: AtomicBool,
    /// Since when the consumer has had events and got none of them through.
    stuck_since: Mutex<Option<Instant>>,
}

impl ConsumerStates {
    /// Returns a consumer's state, which is made on first use.
    pub fn of(&self, consumer: &ConsumerId) -> Arc<ConsumerState> {
        let make = || {
            Arc::new(ConsumerState {
                is_chain: consumer.is_chain(),
                ..ConsumerState::default()
            })
        };
        self.by_consumer()
            .entry(consumer.clone())
            .or_insert_with(make)
            .clone()
    }

    /// Returns the consumers whose last outcome the store has yet to get.
    pub fn with_unsaved_outcome(&self) -> Vec<ConsumerId> {
        let states = self.by_consumer();
        let unsaved = states
            .iter()
            .filter(|(_, state)| state.is_unsaved.load(Relaxed));
        unsaved.map(|(id, _)| id.clone()).collect()
    }

    /// Returns the state of every consumer that this process has known.
    pub fn all(&self) -> Vec<Arc<ConsumerState>> {
        self.by_consumer().values().cloned().collect()
    }

    /// Wakes these consumers, since there may be new events for them.
    pub fn notify(&self, consumers: &[ConsumerId]) {
        let consumer_states = self.by_consumer();
        for consumer in consumers {
            if let Some(consumer_state) = consumer_states.get(consumer) {
                consumer_state.notify.notify_one();
            }
        }
    }

    /// Tells the consumers that no more events will come. A reload may take that back, by dropping
    /// the result.
    pub fn end_run(&self) -> RunEnding {
        let ending = RunEnding {
            _count: self.endings.clone(),
        };
        for consumer_state in self.all() {
            consumer_state.notify.notify_one();
        }
        ending
    }

    /// Returns whether a [`RunEnding`] exists.
    pub(super) fn is_run_ending(&self) -> bool {
        Arc::strong_count(&self.endings) > 1
    }

    fn by_consumer(&self) -> MutexGuard<'_, HashMap<ConsumerId, Arc<ConsumerState>>> {
        self.by_consumer.lock().expect("no holder panics")
    }
}

impl ConsumerState {
    /// Returns the latest failure, unless an event has got through since.
    pub(super) fn error(&self) -> Option<String> {
        let outcome = self.outcome();
        Some(outcome.as_ref()?.failure.as_ref()?.reason.clone())
    }

    /// Returns the last outcome if the store has yet to get it, and counts it as saved.
    pub fn take_unsaved_outcome(&self) -> Option<LastOutcome> {
        let is_unsaved = self.is_unsaved.swap(false, Relaxed);
        if is_unsaved {
            self.outcome().as_deref().cloned()
        } else {
            None
        }
    }

    /// Notes that the store has failed to take the last outcome.
    pub fn mark_outcome_unsaved(&self) {
        self.is_unsaved.store(true, Relaxed);
    }

    /// Forgets the last outcome, since another node may have stored a later one.
    pub fn forget_outcome(&self) {
        *self.outcome() = None;
    }

    /// Counts events that have been delivered.
    pub(super) fn note_delivered(&self, events: u64) {
        self.delivered.fetch_add(events, Relaxed);
        self.note_success();
    }

    /// Notes a try that has gone well, which clears the latest failure.
    pub(super) fn note_success(&self) {
        let mut outcome = self.outcome();
        let was_fine = outcome.as_ref().is_some_and(|last| last.failure.is_none());
        // A sink that is fine has nothing new to store.
        if was_fine && !self.is_chain {
            return;
        }
        let outcome = outcome.get_or_insert_default();
        outcome.success = self.is_chain.then(clock::now);
        outcome.failure = None;
        self.mark_outcome_unsaved();
    }

    /// Notes that a run of a chain has given an event. The end of its try has that saved.
    pub fn note_new_item(&self) {
        self.outcome().get_or_insert_default().new_item = Some(clock::now());
    }

    /// Notes that a run of a chain begins. The end of its try has that saved.
    pub fn note_run(&self) {
        let mut outcome = self.outcome();
        let first_run = &mut outcome.get_or_insert_default().first_run;
        first_run.get_or_insert_with(clock::now);
    }

    /// Counts a try that has failed or was refused, for one of its events or for all.
    pub(super) fn count_failed_try(&self) {
        self.failures.fetch_add(1, Relaxed);
    }

    /// Keeps the reason for a failure that a later try may cure.
    pub(super) fn note_failure(&self, reason: &str) {
        self.set_failure(reason, false);
    }

    /// Keeps the reason for a dead letter that may be the endpoint's fault.
    pub(super) fn note_final_failure(&self, reason: &str) {
        self.set_failure(reason, true);
    }

    fn set_failure(&self, reason: &str, is_final: bool) {
        self.outcome().get_or_insert_default().failure = Some(LastFailure {
            time: clock::now(),
            reason: reason.into(),
            is_final,
        });
        self.mark_outcome_unsaved();
    }

    fn outcome(&self) -> MutexGuard<'_, Option<Box<LastOutcome>>> {
        self.outcome.lock().expect("no holder panics")
    }

    /// Counts a dead letter. Only some are logged, since a sink that refuses everything would
    /// otherwise fill the log.
    pub(super) fn note_dead(&self, id: &ConsumerId, reason: &str) {
        let dead = self.dead.fetch_add(1, Relaxed) + 1;
        if dead <= MAX_LOGGED_DEAD_LETTERS || dead.is_multiple_of(DEAD_LETTER_LOG_INTERVAL) {
            error!(
                source = id.source(),
                sink = id.sink(),
                "dead letter {dead} of this run, see `poller dead list` for its id: {reason}"
            );
        }
    }

    /// Returns since when the consumer has got none of its events through, if it is stuck.
    pub fn stuck_since(&self) -> Option<Instant> {
        *self.stuck_since.lock().expect("no holder panics")
    }

    /// Notes whether the consumer is stuck. One that stays stuck keeps its earlier time.
    pub(super) fn set_stuck(&self, is_stuck: bool) {
        let mut since = self.stuck_since.lock().expect("no holder panics");
        if !is_stuck {
            *since = None;
        } else if since.is_none() {
            *since = Some(Instant::now());
        }
    }
}
