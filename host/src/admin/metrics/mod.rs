//! `/metrics`, in Prometheus's text format. A [`MetricSpec`] describes one metric, and has a sample
//! for each [`Subject`] of its kind: the process, each source or each consumer.
//!
//! There is no registry. The values are counted elsewhere and a reload may remove a source, so
//! each scrape builds its samples from the views. `specs` lists the metrics, and `histograms` adds
//! those of durations.

mod histograms;
mod specs;

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus::TextEncoder;
use prometheus::proto::MetricType::{self, COUNTER};
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily};

use super::groups::Grouping;
use super::view::{ConsumerView, SourceView};
use super::{AdminState, ApiError};
use crate::base::time::{Timestamp, clock};
use crate::runtime::health::frozen_processes;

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
        frozen_processes: frozen_processes(&overview).len(),
    };
    let max_copies = plan
        .admin
        .as_ref()
        .map_or(0, |admin| admin.max_copies_in_metrics);
    let grouping = Grouping::new(&plan, max_copies);
    let sources = grouping.sources(SourceView::all(&plan, &overview, clock::now()));
    let consumers = grouping.consumers(ConsumerView::all(&plan, &admin.shared, &overview));

    let mut text = String::new();
    encode(&[specs::BUILD_INFO], &[Build], &mut text)?;
    encode(&specs::process_metrics(), &[process], &mut text)?;
    encode(&specs::live_source_metrics(), &sources, &mut text)?;
    if is_store_up {
        encode(&specs::stored_source_metrics(), &sources, &mut text)?;
    }
    encode(&specs::live_consumer_metrics(), &consumers, &mut text)?;
    if is_store_up {
        encode(&specs::stored_consumer_metrics(), &consumers, &mut text)?;
    }
    for family in histograms::families(&plan, &admin.shared.monitor) {
        append(family, &mut text)?;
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
        append(metric.family(subjects), text)?;
    }
    Ok(())
}

fn append(family: MetricFamily, text: &mut String) -> anyhow::Result<()> {
    // The encoder refuses a metric that has no samples.
    if !family.get_metric().is_empty() {
        TextEncoder::new().encode_utf8(&[family], text)?;
    }
    Ok(())
}

fn family(name: &str, help: &str, kind: MetricType, samples: Vec<Metric>) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(name.into());
    family.set_help(help.into());
    family.set_field_type(kind);
    family.set_metric(samples);
    family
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
        family(self.name, self.help, self.kind, samples.collect())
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
    frozen_processes: usize,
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
