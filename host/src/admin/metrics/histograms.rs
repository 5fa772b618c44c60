//! The histograms of how long requests, polls and deliveries take. Each has many series, so the
//! copies of a definition always share one.

use indexmap::IndexSet;
use prometheus::proto::MetricType::HISTOGRAM;
use prometheus::proto::{self, Bucket, LabelPair, Metric, MetricFamily};

use super::{family, label};
use crate::base::histogram::Histogram;
use crate::model::ids::{ConsumerId, definition_of};
use crate::runtime::Plan;
use crate::runtime::monitor::Monitor;

/// Returns the histograms of the sources and sinks in the `plan`.
pub(super) fn families(plan: &Plan, monitor: &Monitor) -> [MetricFamily; 3] {
    let names = plan.sources().map(|runner| definition_of(runner.name()));
    let mut requests = Vec::new();
    let mut polls = Vec::new();
    for name in names.collect::<IndexSet<_>>() {
        let timings = monitor.timings_of(name);
        let source = label("source", name.into());
        requests.extend(sample(source.clone(), &timings.requests.histogram));
        polls.extend(sample(source, &timings.polls));
    }
    let mut deliveries = Vec::new();
    for name in plan.consumers().filter_map(ConsumerId::sink) {
        let traffic = monitor.traffic_of_sink(name);
        deliveries.extend(sample(label("sink", name.into()), &traffic.times.histogram));
    }
    [
        family(
            "poller_request_duration_seconds",
            "The time from sending a request to the end of its response.",
            HISTOGRAM,
            requests,
        ),
        family(
            "poller_poll_duration_seconds",
            "The time from the start of a poll to its end.",
            HISTOGRAM,
            polls,
        ),
        family(
            "poller_delivery_duration_seconds",
            "The time that a sink takes for one request or batch.",
            HISTOGRAM,
            deliveries,
        ),
    ]
}

/// Returns the sample of a histogram, unless that has counted nothing yet.
fn sample(label: LabelPair, histogram: &Histogram) -> Option<Metric> {
    let distribution = histogram.distribution();
    if distribution.count == 0 {
        return None;
    }
    let buckets = distribution.buckets.into_iter().map(|(bound, count)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound);
        bucket.set_cumulative_count(count);
        bucket
    });
    let mut encoded = proto::Histogram::default();
    encoded.set_bucket(buckets.collect());
    encoded.set_sample_count(distribution.count);
    encoded.set_sample_sum(distribution.seconds);
    let mut sample = Metric::from_label(vec![label]);
    sample.set_histogram(encoded);
    Some(sample)
}
