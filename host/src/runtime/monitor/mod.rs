//! What this process's sources are doing and have done, for the web page, metrics and the terminal.

mod trace;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::time::Instant;

pub use trace::PollTrace;

use crate::base::json::Json;
use crate::store::{History, polls_kept};

#[derive(Default)]
pub struct Monitor {
    sources: Mutex<HashMap<String, Arc<SourceStatus>>>,
    /// What the store has yet to get; `None` if there is no page to show it.
    unsaved: Option<Mutex<HashMap<String, History>>>,
    reload_error: Mutex<Option<String>>,
}

/// Live status of one source. It is kept across config reloads.
#[derive(Default)]
pub struct SourceStatus {
    now: Mutex<LiveStatus>,
}

#[derive(Default, Clone)]
pub struct LiveStatus {
    pub totals: Totals,
    /// By how many seconds the last poll started late.
    pub delay: Option<f64>,
    pub running: Option<Running>,
}

#[derive(Clone)]
pub struct Running {
    pub since: Instant,
    pub pages: u64,
    pub items: u64,
    /// Why it is trying a page again, if it is.
    pub trouble: Option<String>,
}

/// Since the process started.
#[derive(Default, Clone, Copy)]
pub struct Totals {
    pub successes: u64,
    pub failures: u64,
    pub requests: u64,
    pub retries: u64,
    pub items: u64,
    pub skipped: u64,
    pub set_aside: u64,
    pub module_seconds: f64,
    pub traps: u64,
}

impl Monitor {
    pub fn with_history() -> Self {
        Self {
            unsaved: Some(Mutex::default()),
            ..Self::default()
        }
    }

    pub fn of(&self, source: &str) -> Arc<SourceStatus> {
        self.sources().entry(source.into()).or_default().clone()
    }

    pub fn sources(&self) -> MutexGuard<'_, HashMap<String, Arc<SourceStatus>>> {
        self.sources.lock().expect("no holder panics")
    }

    /// Why the last reload failed, if it did.
    pub fn reload_error(&self) -> Option<String> {
        self.reload_error.lock().expect("no holder panics").clone()
    }

    pub fn set_reload_error(&self, error: Option<String>) {
        *self.reload_error.lock().expect("no holder panics") = error;
    }

    pub fn take_history(&self) -> Vec<(String, History)> {
        self.unsaved
            .iter()
            .flat_map(|unsaved| std::mem::take(&mut *unsaved.lock().expect("no holder panics")))
            .collect()
    }

    fn add_history(&self, source: &str, add: impl FnOnce(&mut History)) {
        if let Some(unsaved) = &self.unsaved {
            add(unsaved
                .lock()
                .expect("no holder panics")
                .entry(source.into())
                .or_default());
        }
    }

    fn add_poll(&self, source: &str, is_quiet: bool, poll: impl FnOnce() -> Json) {
        self.add_history(source, |History { polls, .. }| {
            let alike = |(other, _): &(bool, Json)| *other == is_quiet;
            if polls.iter().filter(|poll| alike(poll)).count() >= polls_kept(is_quiet) {
                polls.remove(polls.iter().position(alike).expect("they were counted"));
            }
            polls.push((is_quiet, poll()));
        });
    }
}

impl SourceStatus {
    pub fn lock(&self) -> MutexGuard<'_, LiveStatus> {
        self.now.lock().expect("no holder panics")
    }
}
