//! The story of one poll, of bounded size however long the poll is.

use std::time::Duration;

use indexmap::IndexMap;
use serde::Serialize;
use tokio::time::Instant;

use super::{Monitor, Running, SourceStatus};
use crate::base::json::Json;
use crate::base::text::excerpt;
use crate::base::time::{Timestamp, after, clock, format_time};
use crate::model::connection::FetchError;
use crate::model::event::Parent;
use crate::model::hook::HookCall;
use crate::model::response::Response;
use crate::poll::PollReport;

/// The first half of them, and the last.
const MOST_REQUESTS: usize = 20;
const LONGEST_LOG: usize = 4096;

pub struct PollTrace<'a> {
    monitor: &'a Monitor,
    status: &'a SourceStatus,
    source: &'a str,
    began: (Timestamp, Instant),
    /// The new, skipped and dead items that the totals have.
    counted: [u64; 3],
    story: Story,
}

#[derive(Default, Serialize)]
struct Story {
    started: String,
    milliseconds: u128,
    /// For a run of a chain.
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_key: Option<String>,
    pages: u64,
    new: u64,
    skipped: u64,
    set_aside: u64,
    retries: u64,
    requests: Vec<Exchange>,
    requests_left_out: u64,
    items: Vec<Fate>,
    #[serde(with = "indexmap::map::serde_seq")]
    hooks: IndexMap<String, Cost>,
    log: String,
    watermark: Option<String>,
    error: Option<String>,
    /// By a pause, a reload or a stop.
    is_cut_short: bool,
}

#[derive(Serialize)]
struct Exchange {
    page: u64,
    request: String,
    is_retry: bool,
    /// The status, or why there is none.
    outcome: String,
    milliseconds: u128,
}

#[derive(Serialize)]
struct Fate {
    action: &'static str,
    why: &'static str,
    count: u64,
    keys: Vec<String>,
}

#[derive(Default, Serialize)]
struct Cost {
    calls: u64,
    microseconds: u64,
    memory: u64,
}

impl<'a> PollTrace<'a> {
    pub fn open(
        monitor: &'a Monitor,
        status: &'a SourceStatus,
        source: &'a str,
        parent: Option<&Parent>,
    ) -> Self {
        // A chain has many runs at once.
        if parent.is_none() {
            status.lock().running = Some(Running {
                since: Instant::now(),
                pages: 0,
                items: 0,
                trouble: None,
            });
        }
        let parent_key = parent.and_then(|parent| Some(excerpt(parent.key.as_ref()?, 80)));
        Self {
            monitor,
            status,
            source,
            began: (clock::now(), Instant::now()),
            counted: [0; 3],
            story: Story {
                parent_key,
                is_cut_short: true,
                ..Story::default()
            },
        }
    }

    pub fn note_request(
        &mut self,
        page: u64,
        (request, is_retry): (&str, bool),
        result: &Result<Response, FetchError>,
    ) {
        let totals = &mut self.status.lock().totals;
        (totals.requests, totals.retries) =
            (totals.requests + 1, totals.retries + u64::from(is_retry));
        let story = &mut self.story;
        story.retries += u64::from(is_retry);
        if story.requests.len() == MOST_REQUESTS {
            // A retry says more than a page that went well.
            let later = story
                .requests
                .iter()
                .skip(MOST_REQUESTS / 2)
                .position(|other| !other.is_retry && other.outcome.starts_with('2'));
            story
                .requests
                .remove(MOST_REQUESTS / 2 + later.unwrap_or(0));
            story.requests_left_out += 1;
        }
        let (outcome, milliseconds) = match result {
            Ok(response) => (
                response.status.as_u16().to_string(),
                response.latency.as_millis(),
            ),
            Err(error) => (excerpt(error.text(), 300), 0),
        };
        story.requests.push(Exchange {
            page,
            request: excerpt(request, 300),
            is_retry,
            outcome,
            milliseconds,
        });
    }

    /// Before each request, with the time until it is sent.
    pub fn note_next_try(&self, is_retry: bool, delay: Duration) {
        let last = self.story.requests.last().filter(|_| is_retry);
        if let Some(running) = &mut self.status.lock().running {
            let at = after(clock::now(), delay).format("%TZ");
            running.trouble = last.map(
                |Exchange {
                     page,
                     outcome,
                     request,
                     ..
                 }| {
                    format!("page {page}: {outcome}; trying again at {at}\n{request}")
                },
            );
        }
    }

    pub fn note_calls(&mut self, calls: Vec<HookCall>) {
        let totals = &mut self.status.lock().totals;
        for HookCall {
            hook,
            milliseconds,
            memory,
            log,
            has_crashed,
        } in calls
        {
            totals.module_seconds += milliseconds / 1000.0;
            totals.traps += u64::from(has_crashed);
            if !log.is_empty() {
                let all = &mut self.story.log;
                *all += &format!("{hook}: {log}\n");
                all.drain(..all.ceil_char_boundary(all.len().saturating_sub(LONGEST_LOG)));
            }
            let cost = self.story.hooks.entry(hook).or_default();
            *cost = Cost {
                calls: cost.calls + 1,
                microseconds: cost.microseconds + (milliseconds * 1000.0) as u64,
                memory: cost.memory.max(memory),
            };
        }
    }

    pub fn note_progress(&mut self, report: &PollReport) {
        let counts = [report.new, report.repeated, report.dead];
        let [new, skipped, dead] = std::array::from_fn(|kind| counts[kind] - self.counted[kind]);
        (self.counted, self.story.pages) = (counts, report.pages);
        let mut now = self.status.lock();
        now.totals.items += new;
        now.totals.skipped += skipped;
        now.totals.set_aside += dead;
        if let Some(running) = &mut now.running {
            (running.pages, running.items) = (report.pages, counts.iter().sum());
        }
        drop(now);
        self.monitor
            .add_history(self.source, |history| history.items += new);
    }

    /// `watermark` is the new one, if it has moved.
    pub fn close(mut self, result: &anyhow::Result<PollReport>, watermark: Option<Json>) {
        let story = &mut self.story;
        story.error = result.as_ref().map_or_else(
            |error| Some(format!("{error:#}")),
            |report| report.failure.clone(),
        );
        (story.is_cut_short, story.watermark) = (
            false,
            watermark.map(|watermark| excerpt(watermark.text(), 200)),
        );
        for report in result.iter() {
            story
                .items
                .extend(report.dispositions.iter().map(|(disposition, count)| {
                    let (action, why) = disposition.in_words();
                    let keys = report
                        .samples
                        .iter()
                        .filter(|(_, other)| other == disposition)
                        .map(|(key, _)| key.clone())
                        .collect();
                    Fate {
                        action,
                        why,
                        count: *count,
                        keys,
                    }
                }));
        }
        let has_failed = story.error.is_some();
        self.monitor.add_history(self.source, |history| {
            history.errors += u64::from(has_failed)
        });
        let totals = &mut self.status.lock().totals;
        *(if has_failed {
            &mut totals.failures
        } else {
            &mut totals.successes
        }) += 1;
    }
}

impl Drop for PollTrace<'_> {
    fn drop(&mut self) {
        self.status.lock().running = None;
        let story = &mut self.story;
        [story.new, story.skipped, story.set_aside] = self.counted;
        let is_quiet = story.error.is_none() && story.new + story.set_aside + story.retries == 0;
        self.monitor.add_poll(self.source, is_quiet, || {
            (story.started, story.milliseconds) = (
                format_time(self.began.0),
                self.began.1.elapsed().as_millis(),
            );
            Json::of(story)
        });
    }
}
