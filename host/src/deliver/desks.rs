//! What readers share with the rest of the run.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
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
    pub dead: AtomicU64,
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
    pub fn stuck_since(&self) -> Option<Instant> {
        *self.stuck_since.lock().expect("no holder panics")
    }

    pub(super) fn set_stuck(&self, is_stuck: bool) {
        let mut since = self.stuck_since.lock().expect("no holder panics");
        *since = is_stuck.then(|| since.unwrap_or_else(Instant::now));
    }
}
