//! When a source or a sink counts as in trouble, as `poller state` and the admin API report it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use crate::bench::*;
use crate::client::*;
use crate::server::*;

#[test]
fn a_sink_that_was_down_is_failing_until_a_later_run_gets_through() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let receiver = Server::new(move |_| Reply::empty(if mended.load(SeqCst) { 204 } else { 503 }));
    let sink = only_webhook("hook", &receiver.url);
    let bench = Bench::source(&Server::always(json!({})).url, &[&sink]);
    bench.poller(&["run", "--once", "--drain", "0s"], 1);
    let state = bench.state();
    assert_eq!(
        json!([state["status"], state["health"]]),
        json!(["active", "stalled"])
    );
    let text = bench.poller(&["state"], 0).stdout;
    assert!(
        text.contains("sink hook: the server answered 503"),
        "{text}"
    );
    assert!(text.contains("No poller is running."), "{text}");
    is_mended.store(true, SeqCst);
    bench.once();
    assert_eq!(bench.state()["health"], "active");
}

#[test]
fn a_sink_is_failing_only_for_a_dead_letter_that_no_success_came_with() {
    let api = Server::in_turn([
        json!({"items": ["a", "b", "bad"]}),
        json!({"items": ["bad too"]}),
        json!({"items": ["c", "bad", "bad"]}),
    ]);
    let receiver = Server::new(|request| {
        Reply::empty(if request.body.contains("bad") {
            422
        } else {
            204
        })
    });
    let sink = only_webhook("hook", &receiver.url) + "concurrency = 1";
    let bench = Bench::source(&api.url, &[SPLIT, &sink]);
    let is_failing = || bench.poller(&["state"], 0).stdout.contains("failing");
    bench.once_failing();
    assert!(!is_failing());
    // The times of dead letters have whole seconds.
    std::thread::sleep(std::time::Duration::from_secs(1));
    bench.once_failing();
    assert!(is_failing());
    bench.poller(&["dead", "drop", "2"], 0);
    assert!(!is_failing());
    bench.once_failing();
    assert!(is_failing());
}

#[test]
fn a_sink_is_fine_if_it_refuses_one_of_the_events_that_it_gets_at_once() {
    let receiver = Server::new(|request| {
        // This makes the requests overlap.
        std::thread::sleep(std::time::Duration::from_millis(50));
        Reply::empty(if request.body.contains("bad") {
            422
        } else {
            204
        })
    });
    let sink = only_webhook("hook", &receiver.url);
    let bench = Bench::source(
        &Server::always(json!({"items": ["a", "bad"]})).url,
        &[SPLIT, &sink],
    );
    bench.once_failing();
    let text = bench.poller(&["state"], 0).stdout;
    assert!(text.contains("hook  0        1     ok"), "{text}");
}

#[test]
fn a_source_is_failing_while_a_hook_fails_on_all_its_new_items() {
    let parents = Server::new(|request| json!({"changed": request.number}));
    let parent = format!(
        "for_each = 'p'\n[sources.p]\nurl = '{}'\nsplit = '.'\nkey = '1'",
        parents.url
    );
    for (place, after_mended_item) in [("", "active"), (&parent, "failing")] {
        let polls = [
            (1, json!(1), 0, "active"),
            (2, json!({}), 1, "failing"),
            (2, json!({}), 0, "failing"),
            (1, json!(1), 0, after_mended_item),
            (3, json!(3), 0, "active"),
        ];
        let api = Server::in_turn(
            polls
                .iter()
                .map(|(id, at, ..)| json!({"items": [{"id": id, "at": at}]})),
        );
        let bench = Bench::source(&api.url, &[SPLIT, "key = '.id'\nwatermark = '.at'", place]);
        for (number, (.., status, health)) in polls.into_iter().enumerate() {
            bench.poller(&["run", "--once"], status);
            assert_eq!(bench.state()["health"], health, "poll {number} {place}");
            if number == 0 {
                // The times of dead letters have whole seconds.
                std::thread::sleep(std::time::Duration::from_secs(1));
            }
        }
    }
}

#[test]
fn a_child_that_has_never_given_an_event_is_failing_once_a_hook_fails_on_its_new_items() {
    let parents = Server::new(|request| json!({"changed": request.number}));
    let parent = format!(
        "[sources.p]\nurl = '{}'\nsplit = '.'\nkey = '1'",
        parents.url
    );
    let api = Server::new(
        |request| json!({"items": [{"id": request.number, "at": {}}, {"id": "old", "at": 1}]}),
    );
    let child = "for_each = 'p'\nkey = '.id'\nwatermark = '.at'";
    let bench = Bench::source(&api.url, &[SPLIT, child, &parent]);
    let health_after_run = || {
        bench.once_failing();
        bench.state()["health"].take()
    };
    assert_eq!(health_after_run(), "active");
    // An export leaves out how the runs have gone, and so that there was an event.
    bench.poller(&["state", "export", "backup"], 0);
    bench.poller(&["state", "import", "--replace", "backup"], 0);
    assert_eq!(bench.state()["health"], "active");
    assert_eq!(health_after_run(), "failing");
}

#[test]
fn a_child_is_failing_if_a_slow_run_sets_its_items_aside_after_the_last_event() {
    let parents = Server::in_turn([1, 2].map(
        |round| json!({"items": [{"id": "slow", "round": round}, {"id": "quick", "round": round}]}),
    ));
    let api = Server::new(|request| {
        if request.path() != "/slow/2" {
            return json!({"items": [{"id": request.path(), "at": 1}]});
        }
        // The times of dead letters have whole seconds.
        std::thread::sleep(std::time::Duration::from_secs(4));
        json!({"items": [{"id": "odd", "at": {}}]})
    });
    let parent = format!("[sources.p]\nurl = '{}'\n{SPLIT}\nkey = '.id'", parents.url);
    let child = "for_each = 'p'\nkey = '.id'\nwatermark = '.at'";
    let url = api.url.clone() + "/{{ item.id }}/{{ item.round }}";
    let bench = Bench::source(&url, &[SPLIT, child, &parent]);
    bench.once();
    bench.once_failing();
    let reason = bench.state()["reason"].to_string();
    assert!(reason.contains("all of its latest new items"), "{reason}");
}

#[test]
fn an_event_that_keeps_failing_stalls_its_source_however_busy_the_sink_is() {
    let receiver = Server::new(|request| match request.header("ce-source") {
        Some("s") => {
            Reply::empty(503).header("Retry-After", if request.number > 50 { "600" } else { "0" })
        }
        _ => Reply::empty(204),
    });
    let api = Server::always(json!({}));
    let rest = format!(
        "every = '1h'\nsink = 'hook'
        [sources.busy]\nurl = '{}'\nevery = '50ms'\nsink = 'hook'
        [sinks.hook]\nkind = 'http'\nurl = '{}'\nretry = {{ delay = '10ms', max_delay = '10ms' }}",
        api.url, receiver.url
    );
    let bench = Bench::source(&api.url, &[&rest, ADMIN]);
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    let sink = || admin.get("/api/sources/s")["sinks"][0].take();
    let is_of_one_event = |error: &str| error.starts_with("an event of s keeps failing");
    wait_for(|| {
        let sink = sink();
        sink["hold"]["until"].is_string() && sink["error"].as_str().is_some_and(is_of_one_event)
    });
    assert_eq!(bench.state()["health"], "stalled");
    assert_eq!(admin.get("/api/sources/busy")["source"]["status"], "active");
}

#[test]
fn every_one_of_thousands_of_retrying_copies_is_failing() {
    let api = Server::always(Reply::empty(503).header("Retry-After", "600"));
    let entries = Vec::from_iter((0..2100).map(|number| number.to_string()));
    let each = format!("each = {}\nevery = '1s'", json!(entries));
    let bench = Bench::source(&api.url, &[&each, ADMIN]);
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    wait_for(|| admin.get("/api/overview")["statuses"] == json!({"failing": 2100}));
}

#[test]
fn a_child_reports_the_deletions_that_it_holds_back() {
    let is_emptied = Arc::new(AtomicBool::new(false));
    let emptied = is_emptied.clone();
    let api = Server::new(move |request| match request.path() {
        "/parents" => json!({"items": [1, 2]}),
        _ => json!({"items": Vec::from_iter(0..if emptied.load(SeqCst) { 10 } else { 200 })}),
    });
    let parent = format!(
        "[sources.p]\nurl = '{}/parents'\n{SPLIT}\nkey = '.'",
        api.url
    );
    let child = "for_each = 'p'\nrevisit = '1h'\nkey = '.'\ndeletes = true";
    let bench = Bench::source(&api.url, &[SPLIT, child, &parent]);
    let held = || json!([bench.state()["health"], bench.state()["deletions_held"]]);
    bench.once();
    is_emptied.store(true, SeqCst);
    bench.once_failing();
    assert_eq!(held(), json!(["failing", 380]));
    bench.poller(&["resync", "s", "--allow-deletes"], 0);
    bench.once();
    assert_eq!(held(), json!(["active", 0]));
}

#[test]
fn each_refused_request_counts_once_as_a_failed_delivery() {
    // The few refusals make dead letters, and the many count as an outage.
    for items in [3, 30] {
        let api = Server::always(json!({"items": Vec::from_iter(0..items)}));
        let receiver = Server::always(Reply::empty(400));
        let child_api = Server::always(Reply::empty(404));
        let sink = only_webhook("hook", &receiver.url);
        let child = format!("[sources.c]\nfor_each = 's'\nurl = '{}'", child_api.url);
        let bench = Bench::source(&api.url, &[SPLIT, "key = '.'", &sink, &child, ADMIN]);
        let _poller = bench.start(&[]);
        let admin = Client::of_admin(&bench, 1);
        for (sink, server) in [("hook", &receiver), ("source:c", &child_api)] {
            let metric = format!("poller_delivery_failures_total{{sink=\"{sink}\"}}");
            wait_for(|| {
                server.count() >= 3 && admin.metric(&metric) == Some(server.count() as f64)
            });
        }
    }
}
