//! What readers share with the rest of the run.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::model::ids::ConsumerId;

#[derive(Default)]
pub struct ConsumerStates {
    by_consumer: Mutex<HashMap<ConsumerId, Arc<ConsumerState>>>,
    /// Rung when the outbox has shrunk.
    pub progress: Notify,
}

#[derive(Default)]
pub struct ConsumerState {
    /// Rung when there may be new events for it.
    pub notify: Notify,
    /// For a chain.
    pub is_paused: AtomicBool,
    /// Events, since the start.
    pub delivered: AtomicU64,
    pub dead: AtomicU64,
    /// Tries.
    pub failures: AtomicU64,
    /// Until something gets through.
    error: Mutex<Option<String>>,
    /// Since when it has had events and got none of them through.
    stuck_since: Mutex<Option<Instant>>,
}

impl ConsumerStates {
    pub fn of(&self, consumer: &ConsumerId) -> Arc<ConsumerState> {
        self.by_consumer()
            .entry(consumer.clone())
            .or_default()
            .clone()
    }

    pub fn all(&self) -> Vec<Arc<ConsumerState>> {
        self.by_consumer().values().cloned().collect()
    }

    pub fn notify(&self, consumers: &[ConsumerId]) {
        let consumer_states = self.by_consumer();
        consumers
            .iter()
            .filter_map(|consumer| consumer_states.get(consumer))
            .for_each(|consumer_state| consumer_state.notify.notify_one());
    }

    fn by_consumer(&self) -> MutexGuard<'_, HashMap<ConsumerId, Arc<ConsumerState>>> {
        self.by_consumer.lock().expect("no holder panics")
    }
}

impl ConsumerState {
    pub fn error(&self) -> Option<String> {
        self.error.lock().expect("no holder panics").clone()
    }

    pub(super) fn note_delivered(&self, events: u64) {
        self.delivered.fetch_add(events, Relaxed);
        *self.error.lock().expect("no holder panics") = None;
    }

    pub(super) fn note_failure(&self, error: String) {
        self.failures.fetch_add(1, Relaxed);
        *self.error.lock().expect("no holder panics") = Some(error);
    }

    /// A sink that refuses everything would otherwise fill the log.
    pub(super) fn note_dead(&self, id: &ConsumerId, reason: &str) {
        let dead = self.dead.fetch_add(1, Relaxed) + 1;
        if dead <= 10 || dead.is_multiple_of(1000) {
            tracing::error!(
                source = id.source(),
                sink = id.sink(),
                "dead letter {dead}, see `poller dead list`: {reason}"
            );
        }
    }

    pub fn stuck_since(&self) -> Option<Instant> {
        *self.stuck_since.lock().expect("no holder panics")
    }

    pub(super) fn set_stuck(&self, is_stuck: bool) {
        let mut since = self.stuck_since.lock().expect("no holder panics");
        *since = is_stuck.then(|| since.unwrap_or_else(Instant::now));
    }
}
