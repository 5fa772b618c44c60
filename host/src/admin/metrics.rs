//! `/metrics`, in Prometheus's text format. Names in the config have nothing that a label must escape.

use std::fmt::Write;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;

use super::Admin;
use super::view::{SinkView, SourceView};
use crate::base::time::{Timestamp, clock};

/// Its name without `poller_`, which ends in `_total` for a counter; its meaning; and its value, if it has one.
type Metric<View> = (&'static str, &'static str, fn(&View) -> Option<f64>);

fn counted_here<'a>() -> [Metric<SourceView<'a>>; 10] {
    [
        (
            "polls_total",
            "Polls that have ended, well or badly.",
            |s| count(s.live.totals.successes + s.live.totals.failures),
        ),
        ("poll_failures_total", "Polls that have failed.", |s| {
            count(s.live.totals.failures)
        }),
        (
            "requests_total",
            "Requests for pages, retries included.",
            |s| count(s.live.totals.requests),
        ),
        (
            "retries_total",
            "Requests that repeated one that had failed.",
            |s| count(s.live.totals.retries),
        ),
        ("items_total", "Items that became events.", |s| {
            count(s.live.totals.items)
        }),
        ("items_skipped_total", "Items that were seen before.", |s| {
            count(s.live.totals.skipped)
        }),
        (
            "items_set_aside_total",
            "Items that a hook failed on.",
            |s| count(s.live.totals.set_aside),
        ),
        ("module_seconds_total", "Time spent in hooks.", |s| {
            Some(s.live.totals.module_seconds)
        }),
        (
            "module_traps_total",
            "Hooks that crashed or broke a limit.",
            |s| count(s.live.totals.traps),
        ),
        (
            "schedule_delay_seconds",
            "How late the last poll started.",
            |s| s.live.delay,
        ),
    ]
}

fn stored<'a>() -> [Metric<SourceView<'a>>; 6] {
    [
        (
            "last_success_timestamp_seconds",
            "When the last successful poll ended.",
            |s| s.last_success.map(seconds),
        ),
        (
            "interval_seconds",
            "The time from a success to the next poll, while there is one to come.",
            |s| s.interval_seconds,
        ),
        (
            "watermark_lag_seconds",
            "The age of a watermark that is a time.",
            |s| s.lag_seconds,
        ),
        ("paused", "1 if an operator has paused the source.", |s| {
            count(s.paused.into())
        }),
        (
            "undelivered_events",
            "Events of the source that await delivery.",
            |s| count(s.undelivered),
        ),
        ("dead_letters", "Dead letters of the source.", |s| {
            count(s.dead_letters)
        }),
    ]
}

fn of_sinks<'a>() -> [Metric<SinkView<'a>>; 4] {
    [
        (
            "delivered_events_total",
            "Events that the sink has taken.",
            |s| count(s.delivered),
        ),
        (
            "delivery_failures_total",
            "Tries to deliver that have failed.",
            |s| count(s.failures),
        ),
        (
            "backlog_events",
            "Events that the sink has yet to take.",
            |s| count(s.backlog),
        ),
        ("sink_dead_letters", "Dead letters of the sink.", |s| {
            count(s.dead_letters)
        }),
    ]
}

pub(super) async fn get(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    // While the state is away, what this process has counted is still worth having.
    let (plan, overview) = (admin.plan(), admin.overview().await.ok());
    let (is_up, overview) = (overview.is_some(), overview.unwrap_or_default());
    let text = {
        let mut out = String::new();
        let mut write = |name: &str,
                         help: &str,
                         samples: &mut dyn Iterator<Item = (String, f64)>| {
            let kind = if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            };
            let _ = writeln!(
                out,
                "# HELP poller_{name} {help}\n# TYPE poller_{name} {kind}"
            );
            samples.for_each(|(labels, value)| _ = writeln!(out, "poller_{name}{labels} {value}"));
        };
        let is_reloaded = admin.shared.monitor.reload_error().is_none();
        for (name, help, value) in [
            (
                "start_time_seconds",
                "When the process started.",
                seconds(admin.started),
            ),
            ("state_up", "1 if the state can be read.", f64::from(is_up)),
            (
                "config_last_reload_successful",
                "0 if the last reload was refused.",
                f64::from(is_reloaded),
            ),
        ] {
            write(name, help, &mut [(String::new(), value)].into_iter());
        }
        let sources = SourceView::all(&plan, &overview, clock::now());
        for (name, help, value) in counted_here()
            .into_iter()
            .chain(stored().into_iter().filter(|_| is_up))
        {
            write(
                name,
                help,
                &mut sources.iter().filter_map(|source| {
                    Some((format!("{{source=\"{}\"}}", source.name), value(source)?))
                }),
            );
        }
        let sinks = SinkView::all(&plan, &admin.shared, &overview);
        for (name, help, value) in of_sinks()
            .into_iter()
            .filter(|(name, ..)| is_up || name.ends_with("_total"))
        {
            write(
                name,
                help,
                &mut sinks
                    .iter()
                    .filter_map(|sink| Some((format!("{{sink=\"{}\"}}", sink.name), value(sink)?))),
            );
        }
        out
    };
    (
        [(
            header::CONTENT_TYPE,
            "text/plain; version=0.0.4; charset=utf-8",
        )],
        text,
    )
}

fn count(count: u64) -> Option<f64> {
    Some(count as f64)
}

fn seconds(time: Timestamp) -> f64 {
    time.timestamp_millis() as f64 / 1000.0
}
