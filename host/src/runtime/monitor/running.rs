//! The polls in progress. Each is a [`Running`] in the [`RunningPolls`] for as long as its
//! [`RunningGuard`] exists, so that finding them takes no look at the sources that are idle.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::time::Instant;

use crate::model::status::Hold;
use crate::model::traffic::Traffic;
use crate::model::window::Progress;

/// All polls in progress, including the runs of chains.
#[derive(Default)]
pub struct RunningPolls {
    by_number: Mutex<BTreeMap<u64, Arc<Mutex<Running>>>>,
    next_number: AtomicU64,
}

/// How far a poll in progress has come.
#[derive(Clone)]
pub struct Running {
    pub source: String,
    pub is_chain_run: bool,
    pub since: Instant,
    pub pages: u64,
    pub items: u64,
    /// Why the poll is trying again, if it is.
    pub retry: Option<Hold>,
    /// The source's requests, once the poll has come to send any.
    pub traffic: Option<Arc<Traffic>>,
    /// How far the history, resync or backfill has come that it reads in windows.
    pub progress: Option<Progress>,
}

/// Keeps a poll among the [`RunningPolls`] until it is dropped.
pub struct RunningGuard<'a> {
    polls: &'a RunningPolls,
    number: u64,
    running: Arc<Mutex<Running>>,
}

impl RunningPolls {
    /// Adds a poll that begins now.
    pub fn add(&self, source: &str, is_chain_run: bool) -> RunningGuard<'_> {
        let running = Arc::new(Mutex::new(Running {
            source: source.into(),
            is_chain_run,
            since: Instant::now(),
            pages: 0,
            items: 0,
            retry: None,
            traffic: None,
            progress: None,
        }));
        let number = self.next_number.fetch_add(1, Relaxed);
        lock(&self.by_number).insert(number, running.clone());
        RunningGuard {
            polls: self,
            number,
            running,
        }
    }

    /// Returns a copy of each poll, with the one that began first at the start.
    pub fn all(&self) -> Vec<Running> {
        let polls = lock(&self.by_number);
        polls.values().map(|poll| lock(poll).clone()).collect()
    }
}

impl RunningGuard<'_> {
    /// Locks the poll's entry. The guard must not be held across an await.
    pub fn lock(&self) -> MutexGuard<'_, Running> {
        lock(&self.running)
    }
}

impl Drop for RunningGuard<'_> {
    fn drop(&mut self) {
        lock(&self.polls.by_number).remove(&self.number);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}
