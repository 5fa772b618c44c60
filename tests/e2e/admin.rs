//! The admin port: its guard, API and metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::Signal;
use serde_json::json;

use crate::bench::*;
use crate::client::*;
use crate::programs::shell;
use crate::server::*;

#[test]
fn only_our_own_host_and_origin_are_served() {
    let bench = Bench::source(&Server::always(json!({})).url, &[ADMIN]);
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    let own = format!("Origin: {}", admin.url);
    for (header, status) in [
        ("Host: localhost:1234", 200),
        ("Host: [::1]", 200),
        (&own, 200),
        ("Host: evil.example", 403),
        ("Host: localhost.evil.example", 403),
        ("Host: evil.example@localhost", 403),
        ("Host: 203.0.113.5", 403),
        ("Origin: https://evil.example", 403),
        ("Origin: http://127.0.0.1:1", 403),
        ("Origin: null", 403),
    ] {
        assert_eq!(
            admin.ask("POST", "/api/sources/s/resume", &[header], "").0,
            status,
            "{header}"
        );
        assert_eq!(
            admin.ask("GET", "/metrics", &[header], "").0,
            status,
            "{header}"
        );
    }
    assert_eq!(admin.ask("GET", "/api/sources/s/pause", &[], "").0, 405);
}

#[test]
fn a_token_guards_all_but_the_health_check_and_can_be_changed() {
    let api = Server::always(json!({}));
    let bench = Bench::source(
        &api.url,
        &[ADMIN, "token = 'first'\nhosts = 'Poller.internal'"],
    );
    let poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    let status = |path, headers: &[&str]| admin.ask("GET", path, headers, "").0;
    for path in ["/", "/metrics", "/api/overview"] {
        assert_eq!(
            [
                status(path, &[]),
                status(path, &["Authorization: Bearer firs"])
            ],
            [401; 2]
        );
        assert_eq!(
            status(
                path,
                &["Authorization: Bearer first", "Host: poller.internal"]
            ),
            200
        );
        assert_eq!(status(path, &["Authorization: Basic bWU6Zmlyc3Q="]), 200);
    }
    assert_eq!(status("/healthz", &[]), 200);
    bench.edit(&api.url, &[ADMIN, "token = 'second'"]);
    bench.reload(&poller);
    assert_eq!(
        [
            status("/", &["Authorization: Bearer first"]),
            status("/", &["Authorization: Bearer second"])
        ],
        [401, 200]
    );
}

#[test]
fn a_poll_tells_its_story_without_its_secrets() {
    let items = json!({"items": [{"id": "a", "at": "2026-01-01T00:00:00Z"}, {"id": "a", "at": "2026-01-01T00:00:00Z"}, {"no": "key"}]});
    let api = Server::in_turn([
        Reply::empty(503),
        items.into(),
        Reply::json("bad key s3cret-value").status(400),
    ]);
    let lines = [
        SPLIT,
        QUICK_RETRY,
        "every = '1h'\nquery.key = '${KEY}'\nkey = '.id | debug'\nwatermark = '.at'",
        ADMIN,
    ];
    let bench = Bench::source(&api.url, &lines).with_variable("KEY", "s3cret-value");
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    let polls = |count| {
        wait_for(|| {
            admin.get("/api/sources/s")["polls"]
                .as_array()
                .unwrap()
                .len()
                == count
        })
    };
    polls(1);
    admin.post("/api/sources/s/poll");
    polls(2);
    wait_for(|| admin.get("/api/sources/s")["source"]["status"] == "failing");

    let page = admin.get("/api/sources/s");
    let [failed, first] = [&page["polls"][0], &page["polls"][1]];
    assert!(
        failed["error"]
            .as_str()
            .unwrap()
            .contains("400 Bad Request: bad key ${KEY}")
    );
    assert_eq!(
        json!([
            first["new"],
            first["skipped"],
            first["set_aside"],
            first["retries"]
        ]),
        json!([1, 1, 1, 1])
    );
    assert_eq!(
        json!([
            first["requests"][0]["outcome"],
            first["requests"][1]["outcome"]
        ]),
        json!(["503", "200"])
    );
    assert_eq!(
        first["items"][1],
        json!({"action": "skip", "why": "seen before, unchanged", "count": 1, "keys": ["a"]})
    );
    assert!(first["log"].as_str().unwrap().contains("\"a\""));
    assert_eq!(
        admin.get("/api/sources/s/key?key=a")["remembered"]["seconds_ago"],
        0
    );
    assert_eq!(
        admin.get("/api/sources/s/key?key=b")["remembered"],
        json!(null)
    );
    assert_eq!(
        admin.get("/api/sources/s/key?key=key")["events"][0]["place"],
        "set_aside"
    );
    assert_eq!(admin.get("/api/sources/s/key?key=ke")["events"], json!([]));
    for (method, path, expected, cause) in [
        ("GET", "/api/sources/s/key", 400, "`key`"),
        ("GET", "/api/dead?offset=-1", 400, "offset"),
        ("POST", "/api/sources/s/stop", 400, "`stop`"),
        ("GET", "/api/sources/t", 404, "no source `t`"),
        ("GET", "/api/sinks", 404, "Not Found"),
        ("GET", "/api/dead/retry", 405, "Method Not Allowed"),
    ] {
        let (status, body) = admin.ask(method, path, &[], "");
        let body: serde_json::Value = serde_json::from_str(&body).unwrap();
        assert_eq!(status, expected, "{path}");
        assert!(body["error"].as_str().unwrap().contains(cause), "{body}");
    }
    for (name, value) in [
        ("polls_total", 2),
        ("poll_failures_total", 1),
        ("requests_total", 3),
        ("retries_total", 1),
        ("items_total", 1),
        ("items_skipped_total", 1),
        ("dead_letters", 1),
    ] {
        assert_eq!(
            admin.metric(&format!("poller_{name}{{source=\"s\"}}")),
            Some(value.into()),
            "{name}"
        );
    }
    assert!(admin.metric("poller_watermark_lag_seconds{source=\"s\"}") > Some(0.0));
    for path in ["/api/overview", "/api/sources/s", "/api/dead", "/metrics"] {
        assert!(
            !admin.ask("GET", path, &[], "").1.contains("s3cret"),
            "{path}"
        );
    }
}

#[test]
fn history_is_bounded_and_quiet_polls_push_out_no_others() {
    let api = Server::new(|request| json!({"items": [{"id": request.number.min(30)}]}));
    let bench = Bench::source(&api.url, &[SPLIT, "every = '0s'\nkey = '.id'", ADMIN]);
    let poller = bench.start(&[]);
    wait_for(|| api.count() > 60);
    poller.stop(Signal::TERM);
    let _poller = bench.start(&[]);
    let polls = Client::of_admin(&bench, 2).get("/api/sources/s")["polls"].take();
    let count = |new| {
        polls
            .as_array()
            .unwrap()
            .iter()
            .filter(|poll| poll["new"] == new)
            .count()
    };
    assert_eq!([count(1), count(0)], [20, 5]);
}

#[test]
fn a_key_is_traced_to_its_dead_letter_which_can_be_retried() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let receiver = Server::new(move |_| Reply::empty(if mended.load(SeqCst) { 204 } else { 422 }));
    let sinks = webhook("hook", &receiver.url) + &webhook("down", &refusing_url());
    let bench = Bench::source(
        &Server::always(json!({"items": [{"id": "a b"}]})).url,
        &[SPLIT, "key = '.id'\nsink = ['hook', 'down']", &sinks, ADMIN],
    );
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    wait_for(|| {
        bench.log().contains("dead letter 1") && admin.get("/api/dead")["letters"] != json!([])
    });
    let events = admin.get("/api/sources/s/key?key=a%20b")["events"].take();
    assert_eq!(
        json!([
            events[0]["place"],
            events[0]["reader"],
            events[1]["place"],
            events[1]["reader"]
        ]),
        json!(["dead", "hook", "queued", "down"])
    );
    assert_eq!(
        admin.metric("poller_backlog_events{sink=\"down\"}"),
        Some(1.0)
    );
    is_mended.store(true, SeqCst);
    assert_eq!(admin.post("/api/dead/retry?source=s")["queued"], 1);
    wait_for(|| admin.metric("poller_delivered_events_total{sink=\"hook\"}") == Some(1.0));
}

#[test]
fn histograms_count_each_request_poll_and_delivery() {
    let api = Server::in_turn([Reply::empty(503), json!({"items": [1, 2, 3]}).into()]);
    let receiver = Server::always(Reply::empty(204));
    let sink = webhook("hook", &receiver.url);
    let lines = [
        SPLIT,
        QUICK_RETRY,
        "every = '1h'\nsink = ['hook', 'stdout']",
        &sink,
        ADMIN,
    ];
    let bench = Bench::source(&api.url, &lines);
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    for (name, label, count) in [
        ("request", "source=\"s\"", 2.0),
        ("poll", "source=\"s\"", 1.0),
        ("delivery", "sink=\"hook\"", 3.0),
        ("delivery", "sink=\"stdout\"", 1.0),
    ] {
        let metric = |part| admin.metric(&format!("poller_{name}_duration_seconds_{part}"));
        wait_for(|| metric(format!("count{{{label}}}")) == Some(count));
        assert_eq!(metric(format!("bucket{{{label},le=\"300\"}}")), Some(count));
        assert!(metric(format!("sum{{{label}}}")) > Some(0.0));
    }
}

#[test]
fn a_single_run_does_without_a_port_that_is_in_use() {
    let api = Server::always(json!({"items": [1]}));
    let admin = format!(
        "[admin]\nlisten = '{}'",
        api.url.trim_start_matches("http://")
    );
    let bench = Bench::source(&api.url, &[SPLIT, &admin]);
    assert_eq!(
        bench.once().says(&["this run has no web page"]).data(),
        json!([1])
    );
    bench.poller(&["run"], 2).says(&["cannot listen on"]);
}

#[test]
fn a_lookup_follows_an_item_that_was_retried_without_its_key() {
    let api = Server::always(json!({"items": [{"id": "a", "at": 1}, {"id": "odd", "at": {}}]}));
    let sink = only_webhook("down", &refusing_url());
    let bench = Bench::source(
        &api.url,
        &[SPLIT, "key = '.id'\nwatermark = '.at'", &sink, ADMIN],
    );
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    wait_for(|| admin.post("/api/dead/retry")["queued"] == 1);
    let events = admin.get("/api/sources/s/key?key=odd")["events"].take();
    assert_eq!(
        json!([events[0]["place"], events[1]["place"]]),
        json!(["queued", "retried"])
    );
    assert_eq!(admin.ask("GET", "/api/dead?q=odd&after=1", &[], "").0, 400);
}

#[test]
fn a_lookup_tells_of_the_drop_of_an_item_that_was_retried_without_its_key() {
    let api = Server::always(json!({"items": [{"id": "a", "at": 1}, {"id": "odd", "at": {}}]}));
    let receiver = Server::new(|request| {
        Reply::empty(if request.body.contains("odd") {
            422
        } else {
            204
        })
    });
    let sink = only_webhook("hook", &receiver.url);
    let bench = Bench::source(
        &api.url,
        &[SPLIT, "key = '.id'\nwatermark = '.at'", &sink, ADMIN],
    );
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    let events = |key| admin.get(&format!("/api/sources/s/key?key={key}"))["events"].take();
    wait_for(|| admin.post("/api/dead/retry")["queued"] == 1);
    wait_for(|| events("odd")[0]["place"] == "dead");
    bench.poller(&["dead", "drop", "--all"], 0);
    let odd = events("odd");
    assert_eq!(
        json!([
            odd[0]["place"],
            odd[0]["reader"],
            odd[1]["place"],
            events("a")
        ]),
        json!(["dropped", "hook", "retried", []])
    );
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_the_rules_use_no_others() {
    let bench = Bench::source(
        &Server::always(json!({"items": ["2026-01-01"]})).url,
        &[SPLIT, "watermark = '.'\nkey = '.'\ndeletes = true", ADMIN],
    );
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    wait_for(|| {
        admin
            .metric("poller_last_success_timestamp_seconds{source=\"s\"}")
            .is_some()
    });
    let metrics = admin.ask("GET", "/metrics", &[], "").1;
    bench.write("metrics", &metrics);
    shell(&bench, "promtool check metrics < metrics");
    let rules = std::fs::read_to_string(repository().join("docs/alerts.yml")).unwrap();
    for name in rules
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("poller_"))
    {
        assert!(
            metrics
                .lines()
                .any(|line| line.split(['{', ' ']).next() == Some(name)),
            "{name}"
        );
    }
}

#[test]
fn a_scraper_and_a_probe_need_no_token_that_can_change_anything() {
    let api = Server::always(json!({"items": [1]}));
    let silent = Server::always(Reply::json("{ }").fault(Fault::Stall));
    let sink = only_webhook("out", &silent.url);
    let bench = Bench::source(
        &api.url,
        &[
            SPLIT,
            &sink,
            ADMIN,
            "token = 'all'\nmetrics_token = 'metrics'",
        ],
    );
    let poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    let scraper = ["Authorization: Bearer metrics"];
    let (status, metrics) = admin.ask("GET", "/metrics", &scraper, "");
    let build = format!(
        "poller_build_info{{version=\"{}\"}} 1",
        env!("CARGO_PKG_VERSION")
    );
    assert!(status == 200 && metrics.contains(&build), "{metrics}");
    assert_eq!(admin.ask("GET", "/metrics", &[], "").0, 401);
    for (method, path) in [("GET", "/api/overview"), ("POST", "/api/sources/s/pause")] {
        assert_eq!(admin.ask(method, path, &scraper, "").0, 401);
    }

    assert_eq!(admin.ask("GET", "/readyz", &[], "").0, 200);
    // The sink's request keeps poller from ending at once.
    wait_for(|| silent.count() > 0);
    poller.send(Signal::TERM);
    wait_for(|| admin.ask("GET", "/readyz", &[], "").0 == 503);
}
