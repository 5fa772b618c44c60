//! What readers share with the rest of the run.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;
use tokio::time::Instant;

#[derive(Default)]
pub struct Desks {
    by_reader: Mutex<HashMap<String, Arc<Desk>>>,
    /// Rung when the outbox has shrunk.
    pub progress: Notify,
}

#[derive(Default)]
pub struct Desk {
    /// Rung when there may be new events for it.
    pub bell: Notify,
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

impl Desks {
    pub fn of(&self, reader: &str) -> Arc<Desk> {
        self.by_reader().entry(reader.into()).or_default().clone()
    }

    pub fn all(&self) -> Vec<Arc<Desk>> {
        self.by_reader().values().cloned().collect()
    }

    pub fn ring(&self, readers: &[String]) {
        let desks = self.by_reader();
        readers
            .iter()
            .filter_map(|reader| desks.get(reader))
            .for_each(|desk| desk.bell.notify_one());
    }

    fn by_reader(&self) -> MutexGuard<'_, HashMap<String, Arc<Desk>>> {
        self.by_reader.lock().expect("no holder panics")
    }
}

impl Desk {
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
    pub(super) fn note_dead(&self, sink: &str, reason: &str) {
        let dead = self.dead.fetch_add(1, Relaxed) + 1;
        if dead <= 10 || dead.is_multiple_of(1000) {
            tracing::error!(sink, "dead letter {dead}, see `poller dead list`: {reason}");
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
