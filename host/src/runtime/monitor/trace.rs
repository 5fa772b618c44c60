//! Follows one poll for the monitor.
//!
//! A [`PollTrace`] updates the source's live status as the poll goes on, and builds a
//! [`PollRecord`] for the web page. The record has a bounded size however long the poll is, and is
//! stored as JSON.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use serde::Serialize;
use tokio::time::Instant;

use super::running::RunningGuard;
use super::{Monitor, SourceStatus};
use crate::base::json::Json;
use crate::base::text::excerpt;
use crate::base::time::{Timestamp, after, clock, format_time};
use crate::model::connection::FetchError;
use crate::model::event::Parent;
use crate::model::hook::HookCall;
use crate::model::response::Response;
use crate::model::status::{Hold, HoldKind};
use crate::model::traffic::Traffic;
use crate::poll::{Disposition, PollReport};

/// A record keeps this many requests: half from the start of the poll, and half from later.
const MAX_REQUESTS: usize = 20;
/// A record keeps this much of the end of what the hooks have printed.
const MAX_LOG_BYTES: usize = 4096;
/// A parent's key is cut to this length.
const MAX_KEY_LENGTH: usize = 80;
/// A request, and the error that it met, are each cut to this length.
const MAX_REQUEST_LENGTH: usize = 300;
/// A watermark is cut to this length.
const MAX_WATERMARK_LENGTH: usize = 200;

/// The trace of a poll in progress. One that is dropped without [`PollTrace::close`] is recorded as
/// cut short.
pub struct PollTrace<'a> {
    monitor: &'a Monitor,
    status: &'a SourceStatus,
    running: RunningGuard<'a>,
    source: &'a str,
    started_at: Timestamp,
    /// The start on the monotonic clock, for the duration.
    started: Instant,
    record: PollRecord,
}

/// One poll as the web page shows it. The names of the fields are its JSON members.
#[derive(Default, Serialize)]
struct PollRecord {
    started: String,
    milliseconds: u128,
    /// The key of the parent's event, for a run of a chain.
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_key: Option<String>,
    pages: u64,
    new: u64,
    skipped: u64,
    set_aside: u64,
    /// How many of the `new` events are changes to an item that was known.
    updated: u64,
    /// How many of them are deletions.
    deleted: u64,
    /// How many of them other polls had missed, if this is a resync.
    missed: Option<u64>,
    retries: u64,
    requests: Vec<RequestRecord>,
    requests_left_out: u64,
    items: Vec<DispositionRecord>,
    #[serde(with = "indexmap::map::serde_seq")]
    hooks: IndexMap<String, HookCost>,
    log: String,
    watermark: Option<String>,
    error: Option<String>,
    /// Whether a pause, a reload or a stop has ended the poll early.
    is_cut_short: bool,
}

/// One request of a poll, and how it went.
#[derive(Serialize)]
struct RequestRecord {
    page: u64,
    request: String,
    is_retry: bool,
    /// The response's status, or why there is none.
    outcome: String,
    milliseconds: u128,
}

/// The items of a poll that have one disposition.
#[derive(Serialize)]
struct DispositionRecord {
    action: &'static str,
    #[serde(rename = "why")]
    reason: &'static str,
    count: u64,
    /// The keys of the first few of them.
    keys: Vec<String>,
}

/// What the calls of one hook have cost in a poll.
#[derive(Default, Serialize)]
struct HookCost {
    calls: u64,
    microseconds: u64,
    /// The most memory that any one call has used.
    memory: u64,
}

impl<'a> PollTrace<'a> {
    /// Starts the trace of a poll. `parent` is the event that a chain runs for.
    pub fn open(
        monitor: &'a Monitor,
        status: &'a SourceStatus,
        source: &'a str,
        parent: Option<&Parent>,
    ) -> Self {
        let parent_key = parent.and_then(|parent| parent.key.as_ref());
        Self {
            monitor,
            status,
            running: monitor.running.add(source, parent.is_some()),
            source,
            started_at: clock::now(),
            started: Instant::now(),
            record: PollRecord {
                parent_key: parent_key.map(|key| excerpt(key, MAX_KEY_LENGTH)),
                is_cut_short: true,
                ..PollRecord::default()
            },
        }
    }

    /// Notes a request that has ended, with its response or its error.
    pub fn note_request(
        &mut self,
        page: u64,
        (request, is_retry): (&str, bool),
        result: &Result<Response, FetchError>,
    ) {
        let mut live = self.status.lock();
        live.totals.requests += 1;
        live.totals.retries += u64::from(is_retry);
        drop(live);
        let outcome = match result {
            Ok(response) => response.status.as_u16().to_string(),
            Err(error) => excerpt(error.text(), MAX_REQUEST_LENGTH),
        };
        self.record.add_request(RequestRecord {
            page,
            request: excerpt(request, MAX_REQUEST_LENGTH),
            is_retry,
            outcome,
            milliseconds: result
                .as_ref()
                .map_or(0, |response| response.latency.as_millis()),
        });
    }

    /// Notes where the poll's requests are counted.
    pub fn note_traffic(&self, traffic: &Arc<Traffic>) {
        self.running.lock().traffic = Some(traffic.clone());
    }

    /// Notes that a request will be sent after `delay`, and why if that is a retry.
    pub fn note_next_try(&self, retry_reason: Option<String>, delay: Duration) {
        self.running.lock().retry = retry_reason.map(|reason| Hold {
            kind: HoldKind::Retry,
            reason,
            until: Some(after(clock::now(), delay)),
        });
    }

    /// Notes the cost and the output of the hook calls for one page.
    pub fn note_calls(&mut self, calls: Vec<HookCall>) {
        let mut live = self.status.lock();
        for call in calls {
            live.totals.module_seconds += call.milliseconds / 1000.0;
            live.totals.traps += u64::from(call.has_crashed);
            self.record.add_call(call);
        }
    }

    /// Notes the poll's counts so far, and adds what is new in them to the source's totals.
    pub fn note_progress(&mut self, report: &PollReport) {
        let record = &mut self.record;
        let updated = report.count_of(Disposition::Changed);
        let deleted = report.count_of(Disposition::Deleted);
        self.monitor.update_history(self.source, |history| {
            history.counts.items += report.new - record.new;
            history.counts.updates += updated - record.updated;
            history.counts.deletions += deleted - record.deleted;
        });
        let mut live = self.status.lock();
        live.totals.items += report.new - record.new;
        live.totals.skipped += report.repeated - record.skipped;
        live.totals.set_aside += report.dead - record.set_aside;
        live.totals.updates += updated - record.updated;
        live.totals.deletions += deleted - record.deleted;
        live.totals.missed += report.missed.unwrap_or(0) - record.missed.unwrap_or(0);
        drop(live);
        record.pages = report.pages;
        record.new = report.new;
        record.skipped = report.repeated;
        record.set_aside = report.dead;
        record.updated = updated;
        record.deleted = deleted;
        record.missed = report.missed;

        let mut running = self.running.lock();
        running.pages = report.pages;
        running.progress = report.progress.clone();
        running.items = report.new + report.repeated + report.dead;
        running.retry = None;
    }

    /// Notes how the poll has ended. `watermark` is the new one, if it has moved.
    pub fn close(mut self, result: &anyhow::Result<PollReport>, watermark: Option<Json>) {
        let record = &mut self.record;
        record.is_cut_short = false;
        record.watermark = watermark.map(|json| excerpt(json.text(), MAX_WATERMARK_LENGTH));
        match result {
            Ok(report) => {
                record.error = report.failure.clone();
                record.add_dispositions(report);
            }
            Err(error) => record.error = Some(format!("{error:#}")),
        }
        let has_failed = record.error.is_some();
        self.status.timings.polls.observe(self.started.elapsed());
        self.monitor.update_history(self.source, |history| {
            history.counts.errors += u64::from(has_failed);
        });
        if has_failed {
            self.status.lock().totals.failures += 1;
        } else {
            self.status.lock().totals.successes += 1;
        }
    }
}

impl Drop for PollTrace<'_> {
    /// Adds the poll to the history, whether it was closed or cut short.
    fn drop(&mut self) {
        let record = &mut self.record;
        self.monitor.add_poll(self.source, record.is_quiet(), || {
            record.started = format_time(self.started_at);
            record.milliseconds = self.started.elapsed().as_millis();
            Json::of(record)
        });
    }
}

impl PollRecord {
    /// Returns whether the poll has brought nothing and met no trouble.
    fn is_quiet(&self) -> bool {
        self.error.is_none() && self.new + self.set_aside + self.retries == 0
    }

    /// Adds a request. If the record is full, one from its second half makes room.
    fn add_request(&mut self, request: RequestRecord) {
        self.retries += u64::from(request.is_retry);
        if self.requests.len() == MAX_REQUESTS {
            let half = MAX_REQUESTS / 2;
            // A retry says more than a page that went well.
            let uneventful = self.requests[half..]
                .iter()
                .position(|other| !other.is_retry && other.outcome.starts_with('2'));
            self.requests.remove(half + uneventful.unwrap_or(0));
            self.requests_left_out += 1;
        }
        self.requests.push(request);
    }

    fn add_call(&mut self, call: HookCall) {
        if !call.log.is_empty() {
            self.log += &format!("{}: {}\n", call.hook, call.log);
            let excess = self.log.len().saturating_sub(MAX_LOG_BYTES);
            self.log.drain(..self.log.ceil_char_boundary(excess));
        }
        let cost = self.hooks.entry(call.hook).or_default();
        cost.calls += 1;
        cost.microseconds += (call.milliseconds * 1000.0) as u64;
        cost.memory = cost.memory.max(call.memory);
    }

    fn add_dispositions(&mut self, report: &PollReport) {
        for (disposition, count) in &report.dispositions {
            let (action, reason) = disposition.action_and_reason();
            let keys = report
                .samples
                .iter()
                .filter(|(_, other)| other == disposition)
                .map(|(key, _)| key.clone())
                .collect();
            self.items.push(DispositionRecord {
                action,
                reason,
                count: *count,
                keys,
            });
        }
    }
}
