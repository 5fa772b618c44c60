//! The name, help text and value of every counter and gauge.

use prometheus::proto::MetricType::{COUNTER, GAUGE};

use super::{Build, MetricSpec, ProcessView};
use crate::admin::view::{CHAIN, ConsumerView, SourceView};
use crate::base::time::Timestamp;

fn unix_seconds(time: Timestamp) -> f64 {
    time.timestamp_millis() as f64 / 1000.0
}

pub(super) const BUILD_INFO: MetricSpec<Build> = MetricSpec {
    name: "poller_build_info",
    help: "Always 1, with poller's version as a label.",
    kind: GAUGE,
    value: |_| Some(1.0),
};

pub(super) fn process_metrics() -> [MetricSpec<ProcessView>; 5] {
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
            name: "poller_frozen_processes",
            help: "Processes on this state that show no sign of life.",
            kind: GAUGE,
            value: |process| Some(process.frozen_processes as f64),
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
pub(super) fn live_source_metrics<'a>() -> [MetricSpec<SourceView<'a>>; 13] {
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
            name: "poller_updates_total",
            help: "Events that were changes to a known item.",
            kind: COUNTER,
            value: |source| Some(source.live.totals.updates as f64),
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
pub(super) fn stored_source_metrics<'a>() -> [MetricSpec<SourceView<'a>>; 9] {
    [
        MetricSpec {
            name: "poller_source_healthy",
            help: "0 if the source is failed, failing, blocked or stalled.",
            kind: GAUGE,
            value: |source| Some(f64::from(!source.health.status.is_trouble())),
        },
        MetricSpec {
            name: "poller_last_success_timestamp_seconds",
            help: "When the last successful poll ended.",
            kind: GAUGE,
            value: |source| source.health.last_success.map(unix_seconds),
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
            value: |source| {
                source
                    .deletes
                    .then_some(source.health.deletions_held as f64)
            },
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
            value: |source| Some(source.health.dead_letters as f64),
        },
    ]
}

/// Returns the metrics of a consumer that this process measures itself.
pub(super) fn live_consumer_metrics<'a>() -> [MetricSpec<ConsumerView<'a>>; 2] {
    [
        MetricSpec {
            name: "poller_delivered_events_total",
            help: "Events that the sink has taken.",
            kind: COUNTER,
            value: |consumer| Some(consumer.delivered as f64),
        },
        MetricSpec {
            name: "poller_delivery_failures_total",
            help: "Tries to deliver that have failed or were refused.",
            kind: COUNTER,
            value: |consumer| Some(consumer.failures as f64),
        },
    ]
}

/// Returns the metrics of a consumer that come from the store.
pub(super) fn stored_consumer_metrics<'a>() -> [MetricSpec<ConsumerView<'a>>; 4] {
    [
        MetricSpec {
            name: "poller_sink_healthy",
            help: "0 if the sink is failing.",
            kind: GAUGE,
            // A chain's health is that of its source.
            value: |consumer| {
                let is_healthy = consumer.health.error.is_none();
                (consumer.kind != CHAIN).then_some(f64::from(is_healthy))
            },
        },
        MetricSpec {
            name: "poller_sink_collects_objects",
            help: "1 if events wait in the backlog until their object is closed.",
            kind: GAUGE,
            value: |consumer| Some(f64::from(consumer.collects_objects)),
        },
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
