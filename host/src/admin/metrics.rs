//! `/metrics`, in Prometheus's text format. A [`MetricSpec`] describes one metric, and has a sample
//! for each [`Subject`] of its kind: the process, each source or each consumer.
//!
//! There is no registry. The values are counted elsewhere and a reload may remove a source, so
//! each scrape builds its samples from the views.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus::TextEncoder;
use prometheus::proto::MetricType::{self, COUNTER, GAUGE};
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily};

use super::groups::Grouping;
use super::view::{ConsumerView, SourceView};
use super::{AdminState, ApiError};
use crate::base::time::{Timestamp, clock};

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Answers `GET /metrics`.
pub(super) async fn scrape(
    State(admin): State<Arc<AdminState>>,
) -> Result<impl IntoResponse, ApiError> {
    let plan = admin.plan();
    // While the store is down, what this process has counted is still worth having.
    let overview = admin.overview().await.ok();
    let is_store_up = overview.is_some();
    let overview = overview.unwrap_or_default();
    let process = ProcessView {
        started: admin.started,
        is_store_up,
        is_reload_successful: admin.shared.monitor.reload_error().is_none(),
        broken_entries: plan.broken_entries.len(),
    };
    let max_copies = plan
        .admin
        .as_ref()
        .map_or(0, |admin| admin.max_copies_in_metrics);
    let grouping = Grouping::new(&plan, max_copies);
    let sources = grouping.sources(SourceView::all(&plan, &overview, clock::now()));
    let consumers = grouping.consumers(ConsumerView::all(&plan, &admin.shared, &overview));

    let mut text = String::new();
    encode(&[BUILD_INFO], &[Build], &mut text)?;
    encode(&process_metrics(), &[process], &mut text)?;
    encode(&live_source_metrics(), &sources, &mut text)?;
    if is_store_up {
        encode(&stored_source_metrics(), &sources, &mut text)?;
    }
    encode(&live_consumer_metrics(), &consumers, &mut text)?;
    if is_store_up {
        encode(&stored_consumer_metrics(), &consumers, &mut text)?;
    }
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
}

/// Appends the metrics of all `subjects` to `text`. It encodes one metric at a time, so that a
/// scrape of thousands of sources never holds all of its samples.
fn encode<S: Subject>(
    metrics: &[MetricSpec<S>],
    subjects: &[S],
    text: &mut String,
) -> anyhow::Result<()> {
    for metric in metrics {
        let family = metric.family(subjects);
        // The encoder refuses a metric that has no samples.
        if !family.get_metric().is_empty() {
            TextEncoder::new().encode_utf8(&[family], text)?;
        }
    }
    Ok(())
}

/// The definition of one metric of the subjects `S`.
struct MetricSpec<S> {
    name: &'static str,
    help: &'static str,
    /// This is `COUNTER` or `GAUGE`.
    kind: MetricType,
    /// This returns a subject's value, or `None` if the subject has no sample.
    value: fn(&S) -> Option<f64>,
}

impl<S: Subject> MetricSpec<S> {
    fn family(&self, subjects: &[S]) -> MetricFamily {
        let samples = subjects.iter().filter_map(|subject| self.sample(subject));
        let mut family = MetricFamily::default();
        family.set_name(self.name.into());
        family.set_help(self.help.into());
        family.set_field_type(self.kind);
        family.set_metric(samples.collect());
        family
    }

    fn sample(&self, subject: &S) -> Option<Metric> {
        let value = (self.value)(subject)?;
        let mut sample = Metric::from_label(subject.labels());
        if self.kind == COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value);
            sample.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            sample.set_gauge(gauge);
        }
        Some(sample)
    }
}

/// Something that metrics are about.
trait Subject {
    /// Returns the labels that tell the subject from others of its kind. It runs for each sample.
    fn labels(&self) -> Vec<LabelPair>;
}

/// The process as a whole.
struct ProcessView {
    started: Timestamp,
    is_store_up: bool,
    is_reload_successful: bool,
    broken_entries: usize,
}

impl Subject for ProcessView {
    fn labels(&self) -> Vec<LabelPair> {
        Vec::new()
    }
}

/// The binary, whose labels are all that there is to know of it.
struct Build;

impl Subject for Build {
    fn labels(&self) -> Vec<LabelPair> {
        vec![label("version", env!("CARGO_PKG_VERSION").into())]
    }
}

impl Subject for SourceView<'_> {
    fn labels(&self) -> Vec<LabelPair> {
        vec![label("source", self.name.into())]
    }
}

impl Subject for ConsumerView<'_> {
    fn labels(&self) -> Vec<LabelPair> {
        vec![label("sink", self.name.to_string())]
    }
}

fn label(name: &str, value: String) -> LabelPair {
    let mut label = LabelPair::default();
    label.set_name(name.into());
    label.set_value(value);
    label
}

fn unix_seconds(time: Timestamp) -> f64 {
    time.timestamp_millis() as f64 / 1000.0
}

const BUILD_INFO: MetricSpec<Build> = MetricSpec {
    name: "poller_build_info",
    help: "Always 1, with poller's version as a label.",
    kind: GAUGE,
    value: |_| Some(1.0),
};

fn process_metrics() -> [MetricSpec<ProcessView>; 4] {
    [
        MetricSpec {
            name: "poller_start_time_seconds",
            help: "When the process started.",
            kind: GAUGE,
            value: |process| Some(unix_seconds(process.started)),
        },
        MetricSpec {
            name: "poller_state_up",
            help: "1 if the state can be read.",
            kind: GAUGE,
            value: |process| Some(f64::from(process.is_store_up)),
        },
        MetricSpec {
            name: "poller_config_last_reload_successful",
            help: "0 if the last reload was refused.",
            kind: GAUGE,
            value: |process| Some(f64::from(process.is_reload_successful)),
        },
        MetricSpec {
            name: "poller_config_broken_entries",
            help: "Entries of each that are wrong.",
            kind: GAUGE,
            value: |process| Some(process.broken_entries as f64),
        },
    ]
}

/// Returns the metrics of a source that this process measures itself.
fn live_source_metrics<'a>() -> [MetricSpec<SourceView<'a>>; 12] {
    [
        MetricSpec {
            name: "poller_polls_total",
            help: "Polls that have ended, well or badly.",
            kind: COUNTER,
            value: |source| {
                let totals = &source.live.totals;
                Some((totals.successes + totals.failures) as f64)
            },
        },
        MetricSpec {
            name: "poller_poll_failures_total",
            help: "Polls that have failed.",
            kind: COUNTER,
            value: |source| Some(source.live.totals.failures as f64),
        },
        MetricSpec {
            name: "poller_requests_total",
            help: "Requests for pages, retries included.",
            kind: COUNTER,
            value: |source| Some(source.live.totals.requests as f64),
        },
        MetricSpec {
            name: "poller_retries_total",
            help: "Requests that repeated one that had failed.",
            kind: COUNTER,
            value: |source| Some(source.live.totals.retries as f64),
        },
        MetricSpec {
            name: "poller_items_total",
            help: "Items that became events.",
            kind: COUNTER,
            value: |source| Some(source.live.totals.items as f64),
        },
        MetricSpec {
            name: "poller_deletions_total",
            help: "Events that were deletions.",
            kind: COUNTER,
            value: |source| Some(source.live.totals.deletions as f64),
        },
        MetricSpec {
            name: "poller_resync_missed_items_total",
            help: "Items that a resync delivered, after other polls had missed them.",
            kind: COUNTER,
            value: |source| Some(source.live.totals.missed as f64),
        },
        MetricSpec {
            name: "poller_items_skipped_total",
            help: "Items that were seen before.",
            kind: COUNTER,
            value: |source| Some(source.live.totals.skipped as f64),
        },
        MetricSpec {
            name: "poller_items_set_aside_total",
            help: "Items that a hook failed on.",
            kind: COUNTER,
            value: |source| Some(source.live.totals.set_aside as f64),
        },
        MetricSpec {
            name: "poller_module_seconds_total",
            help: "Time spent in hooks.",
            kind: COUNTER,
            value: |source| Some(source.live.totals.module_seconds),
        },
        MetricSpec {
            name: "poller_module_traps_total",
            help: "Hooks that crashed or broke a limit.",
            kind: COUNTER,
            value: |source| Some(source.live.totals.traps as f64),
        },
        MetricSpec {
            name: "poller_schedule_delay_seconds",
            help: "How late the last poll started.",
            kind: GAUGE,
            value: |source| source.live.delay,
        },
    ]
}

/// Returns the metrics of a source that come from the store.
fn stored_source_metrics<'a>() -> [MetricSpec<SourceView<'a>>; 8] {
    [
        MetricSpec {
            name: "poller_last_success_timestamp_seconds",
            help: "When the last successful poll ended.",
            kind: GAUGE,
            value: |source| source.last_success.map(unix_seconds),
        },
        MetricSpec {
            name: "poller_interval_seconds",
            help: "The time from a success to the next poll, while there is one to come.",
            kind: GAUGE,
            value: |source| source.interval_seconds,
        },
        MetricSpec {
            name: "poller_watermark_lag_seconds",
            help: "The age of a watermark that is a time.",
            kind: GAUGE,
            value: |source| source.lag_seconds,
        },
        MetricSpec {
            name: "poller_last_resync_timestamp_seconds",
            help: "When the last resync ended.",
            kind: GAUGE,
            value: |source| source.last_resync.map(|resync| unix_seconds(resync.ended)),
        },
        MetricSpec {
            name: "poller_deletions_held",
            help: "Deletions that max_deletes holds back.",
            kind: GAUGE,
            value: |source| source.deletions_held.map(|keys| keys as f64),
        },
        MetricSpec {
            name: "poller_paused",
            help: "1 if an operator has paused the source.",
            kind: GAUGE,
            value: |source| Some(f64::from(source.paused)),
        },
        MetricSpec {
            name: "poller_undelivered_events",
            help: "Events of the source that await delivery.",
            kind: GAUGE,
            value: |source| Some(source.undelivered as f64),
        },
        MetricSpec {
            name: "poller_dead_letters",
            help: "Dead letters of the source.",
            kind: GAUGE,
            value: |source| Some(source.dead_letters as f64),
        },
    ]
}

/// Returns the metrics of a consumer that this process measures itself.
fn live_consumer_metrics<'a>() -> [MetricSpec<ConsumerView<'a>>; 2] {
    [
        MetricSpec {
            name: "poller_delivered_events_total",
            help: "Events that the sink has taken.",
            kind: COUNTER,
            value: |consumer| Some(consumer.delivered as f64),
        },
        MetricSpec {
            name: "poller_delivery_failures_total",
            help: "Tries to deliver that have failed.",
            kind: COUNTER,
            value: |consumer| Some(consumer.failures as f64),
        },
    ]
}

/// Returns the metrics of a consumer that come from the store.
fn stored_consumer_metrics<'a>() -> [MetricSpec<ConsumerView<'a>>; 2] {
    [
        MetricSpec {
            name: "poller_backlog_events",
            help: "Events that the sink has yet to take.",
            kind: GAUGE,
            value: |consumer| Some(consumer.backlog as f64),
        },
        MetricSpec {
            name: "poller_sink_dead_letters",
            help: "Dead letters of the sink.",
            kind: GAUGE,
            value: |consumer| Some(consumer.dead_letters as f64),
        },
    ]
}
