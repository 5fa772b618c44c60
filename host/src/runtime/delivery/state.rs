//! What consumers share with the rest of the run.
//!
//! [`ConsumerStates`] has a [`ConsumerState`] for each sink and chain. Polls wake a consumer
//! through it, and the web page and `--drain` read from it how the consumer is doing.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;
use tokio::time::Instant;
use tracing::error;

use crate::model::ids::ConsumerId;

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
    /// The latest failure, which is kept until an event gets through.
    error: Mutex<Option<String>>,
    /// Since when the consumer has had events and got none of them through.
    stuck_since: Mutex<Option<Instant>>,
}

impl ConsumerStates {
    /// Returns a consumer's state, which is made on first use.
    pub fn of(&self, consumer: &ConsumerId) -> Arc<ConsumerState> {
        self.by_consumer()
            .entry(consumer.clone())
            .or_default()
            .clone()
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
    pub fn error(&self) -> Option<String> {
        self.error.lock().expect("no holder panics").clone()
    }

    /// Counts delivered events, and clears the latest failure.
    pub(super) fn note_delivered(&self, events: u64) {
        self.delivered.fetch_add(events, Relaxed);
        *self.error.lock().expect("no holder panics") = None;
    }

    /// Counts a failed try, and keeps its error.
    pub(super) fn note_failure(&self, error: String) {
        self.failures.fetch_add(1, Relaxed);
        *self.error.lock().expect("no holder panics") = Some(error);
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
