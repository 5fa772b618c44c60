//! What this process's sources are doing and have done, for the web page, metrics and the terminal.
//!
//! The [`Monitor`] has a [`SourceStatus`] for each source. Each poll updates it through a
//! [`PollTrace`], which also keeps the poll among the [`RunningPolls`], and adds it to the history
//! that is saved for the web page.

mod running;
mod trace;

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};

pub use running::{Running, RunningPolls};
pub(super) use trace::PollTrace;

use crate::base::histogram::Histogram;
use crate::base::json::Json;
use crate::model::ids::definition_of;
use crate::model::traffic::{ResponseTimes, Traffic};
use crate::store::{History, max_polls_kept};

/// The live status of all sources. The default keeps no history.
#[derive(Default)]
pub struct Monitor {
    sources: Mutex<HashMap<String, Arc<SourceStatus>>>,
    pub running: RunningPolls,
    /// The key is the name of a definition.
    timings: Mutex<HashMap<String, Arc<Timings>>>,
    /// The key is the name of a sink.
    sink_traffic: Mutex<BTreeMap<String, Arc<Traffic>>>,
    /// The history that the store has yet to get. It is `None` if there is no web page to show it.
    unsaved: Option<Mutex<HashMap<String, History>>>,
    reload_error: Mutex<Option<String>>,
}

/// Live status of one source. It is kept across config reloads.
pub struct SourceStatus {
    live: Mutex<LiveStatus>,
    pub timings: Arc<Timings>,
}

/// The contents of a [`SourceStatus`] at one moment.
#[derive(Default, Clone)]
pub struct LiveStatus {
    pub totals: Totals,
    /// By how many seconds the last poll started late.
    pub delay: Option<f64>,
}

/// How long the polls and requests of a source have taken. All copies of a definition share these.
#[derive(Default)]
pub struct Timings {
    pub polls: Histogram,
    pub requests: Arc<ResponseTimes>,
}

/// The counters of one source, since the process started.
#[derive(Default, Clone, Copy)]
pub struct Totals {
    /// How many polls have succeeded.
    pub successes: u64,
    /// How many polls have failed.
    pub failures: u64,
    pub requests: u64,
    pub retries: u64,
    /// How many items were new.
    pub items: u64,
    /// How many of those were changes to an item that was known.
    pub updates: u64,
    /// How many of the `items` were deletions.
    pub deletions: u64,
    /// How many of the `items` a resync has found, after other polls had missed them.
    pub missed: u64,
    /// How many items were seen before.
    pub skipped: u64,
    /// How many items became dead letters.
    pub set_aside: u64,
    /// How long the hooks have run.
    pub module_seconds: f64,
    /// How many calls of a hook have crashed.
    pub traps: u64,
}

impl Totals {
    /// Adds the counters of another source.
    pub fn add(&mut self, other: &Self) {
        self.successes += other.successes;
        self.failures += other.failures;
        self.requests += other.requests;
        self.retries += other.retries;
        self.items += other.items;
        self.updates += other.updates;
        self.deletions += other.deletions;
        self.missed += other.missed;
        self.skipped += other.skipped;
        self.set_aside += other.set_aside;
        self.module_seconds += other.module_seconds;
        self.traps += other.traps;
    }
}

impl Monitor {
    /// Returns a monitor that also collects the history of polls.
    pub(super) fn with_history() -> Self {
        Self {
            unsaved: Some(Mutex::default()),
            ..Self::default()
        }
    }

    /// Returns a source's status, which is made on first use.
    pub fn of(&self, source: &str) -> Arc<SourceStatus> {
        let mut sources = self.sources.lock().expect("no holder panics");
        let make = || {
            Arc::new(SourceStatus {
                live: Mutex::default(),
                timings: self.timings_of(source),
            })
        };
        sources.entry(source.into()).or_insert_with(make).clone()
    }

    /// Returns the timings of a source's definition, which are made on first use.
    pub fn timings_of(&self, source: &str) -> Arc<Timings> {
        let mut timings = self.timings.lock().expect("no holder panics");
        let definition = definition_of(source).into();
        timings.entry(definition).or_default().clone()
    }

    /// Returns a sink's traffic, which is made on first use.
    pub fn traffic_of_sink(&self, sink: &str) -> Arc<Traffic> {
        self.sink_traffic().entry(sink.into()).or_default().clone()
    }

    /// Locks and returns the traffic of every sink, by name.
    pub(super) fn sink_traffic(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Traffic>>> {
        self.sink_traffic.lock().expect("no holder panics")
    }

    /// Returns why the last reload failed, if it did.
    pub fn reload_error(&self) -> Option<String> {
        self.reload_error.lock().expect("no holder panics").clone()
    }

    /// Notes why a reload has failed, or with `None` that it has succeeded.
    pub(super) fn set_reload_error(&self, error: Option<String>) {
        *self.reload_error.lock().expect("no holder panics") = error;
    }

    /// Hands over the history that the store has yet to get, by source.
    pub(super) fn take_history(&self) -> Vec<(String, History)> {
        let Some(unsaved) = &self.unsaved else {
            return Vec::new();
        };
        let histories = mem::take(&mut *unsaved.lock().expect("no holder panics"));
        histories.into_iter().collect()
    }

    /// Calls `update` on a source's unsaved history, if a history is kept.
    fn update_history(&self, source: &str, update: impl FnOnce(&mut History)) {
        if let Some(unsaved) = &self.unsaved {
            let mut histories = unsaved.lock().expect("no holder panics");
            update(histories.entry(source.into()).or_default());
        }
    }

    /// Adds a poll to a source's history. Quiet polls and the others each have a limit, at which
    /// the oldest of the same kind goes. `to_json` runs only if a history is kept.
    fn add_poll(&self, source: &str, is_quiet: bool, to_json: impl FnOnce() -> Json) {
        self.update_history(source, |History { polls, .. }| {
            let is_same_kind = |(was_quiet, _): &(bool, Json)| *was_quiet == is_quiet;
            if polls.iter().filter(|poll| is_same_kind(poll)).count() >= max_polls_kept(is_quiet) {
                let oldest = polls.iter().position(is_same_kind);
                polls.remove(oldest.expect("they were counted"));
            }
            polls.push((is_quiet, to_json()));
        });
    }
}

impl SourceStatus {
    /// Locks the status. The guard must not be held across an await.
    pub fn lock(&self) -> MutexGuard<'_, LiveStatus> {
        self.live.lock().expect("no holder panics")
    }
}
