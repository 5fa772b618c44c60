//! The HTTP sink and dead letters.

use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::bench::*;
use crate::programs::python;
use crate::server::*;

const RETRY: &str = "retry = { delay = '20ms', max_delay = '50ms' }";

/// Items are keyed by their first letter.
fn pipe(items: impl Into<Reply>, url: &str, lines: &[&str]) -> Bench {
    let source = [
        "split = '.[]'",
        "key = 'if isstring then .[:1] else .k end'",
        "sink = 'out'",
        "[sinks.out]",
        "kind = 'http'",
        &format!("url = \"{url}\""),
    ];
    Bench::source(&Server::always(items).url, &[&source, lines].concat())
}

fn bodies(server: &Server) -> Value {
    server.requests().iter().map(Request::json).collect()
}

/// Answers with the status in the cell for bodies that contain `part`, and else with 200.
fn choosy(part: &'static str, status: u16) -> (Server, Arc<AtomicU16>) {
    let cell = Arc::new(AtomicU16::new(status));
    let status = cell.clone();
    (
        Server::new(move |request| {
            Reply::json("\"why\"").status(if request.body.contains(part) {
                status.load(Ordering::SeqCst)
            } else {
                200
            })
        }),
        cell,
    )
}

fn dead(bench: &Bench, field: &str) -> Value {
    bench
        .poller(&["dead", "list", "--json"], 0)
        .events()
        .iter()
        .map(|letter| letter.pointer(field).unwrap().clone())
        .collect()
}

#[test]
fn the_item_is_sent_unaltered_with_its_attributes() {
    let (target, item) = (
        Server::always(json!({})),
        r#"{"k":"é \"1\"\n","z":12345678901234567890123,"a":1.10}"#,
    );
    assert_eq!(
        pipe(
            Reply::json(format!("[{item}]")),
            &target.url,
            &["method = 'PUT'", "auth = { kind = 'bearer', token = 't' }"]
        )
        .once()
        .stdout,
        ""
    );
    let [seen] = &target.requests()[..] else {
        panic!("one request")
    };
    assert_eq!((&*seen.method, &*seen.body), ("PUT", item));
    assert_eq!(
        [
            "ce-source",
            "ce-subject",
            "idempotency-key",
            "content-type",
            "authorization"
        ]
        .map(|name| seen.header(name).unwrap()),
        [
            "s",
            r"%22%C3%A9%20\%221\%22\n%22",
            &seen.headers["ce-id"],
            "application/json",
            "Bearer t"
        ]
    );
}

#[test]
#[ignore = "needs the CloudEvents SDK for Python"]
fn the_cloudevents_sdk_reads_events_singly_and_in_batches() {
    for (batch, size) in [("", 1), ("batch = 5", 2)] {
        let folder = Bench::new("");
        let (_receiver, url) = python(&folder, "receiver.py", &[]);
        pipe(
            json!([{"k": "é 1"}, {"k": 2}]),
            &url,
            &["concurrency = 1", batch],
        )
        .once();
        let expected = [
            json!([size, true, "s", "poller.item", "é 1", {"k": "é 1"}]),
            json!([size, true, "s", "poller.item", "2", {"k": 2}]),
        ];
        assert_eq!(folder.file("received.ndjson").events(), expected);
    }
}

#[test]
fn keys_run_side_by_side_up_to_the_limit_and_each_in_order() {
    let (together, busy) = (Barrier::new(3), AtomicUsize::new(0));
    let target = Server::new(move |_| {
        let is_within_limit = busy.fetch_add(1, Ordering::SeqCst) < 3;
        together.wait();
        busy.fetch_sub(1, Ordering::SeqCst);
        Reply::empty(if is_within_limit { 204 } else { 400 })
    });
    pipe(
        json!(["a1", "a2", "b1", "c1", "b2", "c2", "d1", "e1", "f1"]),
        &target.url,
        &["concurrency = 3"],
    )
    .once();
    let sent: Vec<_> = target
        .requests()
        .into_iter()
        .map(|request| request.body)
        .collect();
    assert!(
        ["a", "b", "c"]
            .iter()
            .all(|key| sent.iter().filter(|body| body.contains(key)).is_sorted())
            && sent.len() == 9,
        "{sent:?}"
    );
}

#[test]
fn a_stuck_key_holds_up_no_other_and_waits_across_a_restart() {
    let (target, status) = choosy("\"a", 500);
    let others = (0..1500).map(|k| json!({"k": k}));
    let bench = pipe(
        Value::from_iter([json!("a1"), json!("a2")].into_iter().chain(others)),
        &target.url,
        &[RETRY],
    );
    bench
        .poller(&["run", "--once", "--drain", "200ms"], 1)
        .says(&["2 events not delivered"]);
    let stuck = |target: &Server| {
        Vec::from_iter(
            target
                .requests()
                .into_iter()
                .filter(|request| request.body.contains("\"a")),
        )
    };
    assert_eq!(target.count() - stuck(&target).len(), 1500);
    assert!(
        stuck(&target)
            .iter()
            .all(|request| request.body == "\"a1\"")
    );
    status.store(200, Ordering::SeqCst);
    bench.once();
    let tries = stuck(&target);
    let [again, next] = &tries[tries.len() - 2..] else {
        unreachable!()
    };
    assert_eq!(
        (again.header("idempotency-key"), &*next.body),
        (tries[0].header("idempotency-key"), "\"a2\"")
    );
}

#[test]
fn an_endpoint_that_is_down_is_probed_gently_and_logged_once() {
    let (target, status) = choosy("", 503);
    let bench = pipe(
        Value::from_iter((0..500).map(|k| json!({"k": k}))),
        &target.url,
        &["retry = { delay = '50ms', backoff = 'fixed' }"],
    );
    let mut poller = bench.start(&["--once"]);
    wait_for(|| target.count() >= 25);
    assert!(
        target.gaps()[21..24].iter().all(|gap| *gap >= 25),
        "{:?}",
        target.gaps()
    );
    status.store(200, Ordering::SeqCst);
    assert_eq!(poller.wait(), Some(0));
    let log = bench.file("stderr").stdout;
    assert_eq!(
        [
            "down, with 500 events waiting",
            "back, with 500 events waiting",
            "down,"
        ]
        .map(|text| log.matches(text).count()),
        [1; 3],
        "{log}"
    );
}

#[test]
fn a_refused_event_is_kept_with_its_reply_and_can_be_sent_again_while_running() {
    let (target, status) = choosy("b", 422);
    let bench = pipe(
        json!(["a", "b", "c"]),
        &target.url,
        &[
            "errors = 'log'",
            "[sinks.log]",
            "kind = 'file'",
            "path = 'errors'",
        ],
    );
    bench
        .once_failing()
        .says(&["sink out: dead letter 1", "422"]);
    assert_eq!(
        [
            dead(&bench, "/event/data"),
            dead(&bench, "/reply/body"),
            dead(&bench, "/target")
        ],
        [json!(["b"]), json!(["\"why\""]), json!(["out"])]
    );
    let logged = bench.file("errors").events().remove(0);
    assert_eq!(
        json!([
            logged["type"],
            logged["data"]["event"]["data"],
            logged["data"]["reply"]["status"]
        ]),
        json!(["poller.dead_letter", "b", 422])
    );

    status.store(200, Ordering::SeqCst);
    let tries = target.count();
    let poller = bench.start(&[]);
    bench.wait_for_log("polling");
    bench
        .poller(&["dead", "retry", "s"], 0)
        .says(&["1 dead letter queued"]);
    wait_for(|| target.count() > tries);
    poller.stop(Signal::TERM);
    assert_eq!(
        (dead(&bench, "/id"), &bench.state()["undelivered"]),
        (json!([]), &json!(0))
    );
}

#[test]
fn a_letter_whose_key_has_moved_on_needs_force_and_letters_can_be_dropped() {
    let (target, status) = choosy("1", 400);
    let bench = pipe(
        json!(["a1", "a2", "b1", "b11", "c1"]),
        &target.url,
        &["concurrency = 1"],
    );
    bench.once_failing();
    status.store(200, Ordering::SeqCst);
    bench.poller(&["dead", "drop"], 2).says(&["--all"]);
    bench
        .poller(&["dead", "drop", "99"], 2)
        .says(&["no dead letter 99"]);
    let place = dead(&bench, "/event/data")
        .as_array()
        .unwrap()
        .iter()
        .position(|data| data == "c1")
        .unwrap();
    bench.poller(
        &["dead", "drop", &dead(&bench, "/id")[place].to_string()],
        0,
    );
    bench
        .poller(&["dead", "retry"], 1)
        .says(&["2 dead letters queued", "--force"]);
    bench.once();
    bench.poller(&["dead", "retry", "--force"], 0);
    bench.once();
    assert_eq!(
        bodies(&target).as_array().unwrap()[5..],
        ["b1", "b11", "a1"]
    );
}

#[test]
fn a_bad_item_can_be_delivered_as_it_is() {
    let bench = Bench::source(
        &Server::always(json!({"items": [{"id": 1}, {}]})).url,
        &[SPLIT, "key = '.id'"],
    );
    bench.once_failing();
    bench.poller(&["dead", "retry"], 0);
    assert_eq!(bench.once().data(), json!([{}]));
}

#[test]
fn an_event_expires_but_a_refused_login_only_pauses_the_sink() {
    let bench = pipe(json!(["a"]), &refusing_url(), &[RETRY, "expire = '200ms'"]);
    bench.once_failing();
    assert!(
        dead(&bench, "/reason")[0]
            .as_str()
            .unwrap()
            .starts_with("still failing after `expire` (200ms): cannot connect")
    );

    let tokens = Server::always(Reply::empty(400));
    let bench = pipe(
        json!(["a"]),
        &tokens.url,
        &[&format!(
            "auth = {{ kind = 'oauth2', token_url = '{}', client_id = 'id' }}",
            tokens.url
        )],
    );
    bench
        .poller(&["run", "--once", "--drain", "0s"], 1)
        .says(&["cannot log in"]);
    assert_eq!(
        (dead(&bench, "/id"), &bench.state()["undelivered"]),
        (json!([]), &json!(1))
    );
}

#[test]
fn only_a_307_or_308_within_the_origin_is_followed() {
    let other = Server::always(json!({}));
    for (status, location, letters) in [(307, "/new", 0), (302, "/new", 1), (308, &*other.url, 1)] {
        let target = Server::in_turn([
            Reply::empty(status).header("Location", location),
            Reply::empty(204),
        ]);
        let bench = pipe(json!(["a"]), &target.url, &[]);
        bench.poller(&["run", "--once"], letters);
        assert_eq!(bodies(&target), json!(vec!["a"; 2 - letters as usize]));
    }
    assert_eq!(other.count(), 0);
}

#[test]
fn an_item_cannot_change_the_shape_of_the_request() {
    let target = Server::always(json!({}));
    let items = json!([{"k": 1, "id": "a/../b?c#d"}, {"k": 2}, {"k": 3, "id": ".."}, {"k": 4, "id": ""}, {"k": 5, "id": 5, "note": "a\r\nX: 1"}]);
    let bench = pipe(
        items,
        &format!("{}/things/{{{{ item.id }}}}", target.url),
        &["headers.X-Note = '{{ item.note }}'"],
    );
    bench.once_failing();
    assert_eq!(
        (
            target.targets(),
            dead(&bench, "/id").as_array().unwrap().len()
        ),
        (vec!["/things/a%2F..%2Fb%3Fc%23d".into()], 4)
    );
}

#[test]
fn a_refused_batch_is_halved_until_the_culprit_is_found() {
    let (target, _) = choosy("\"c\"", 400);
    let bench = pipe(
        json!(["a", "b", "c", "d", "a2"]),
        &target.url,
        &["batch = 4", "concurrency = 1"],
    );
    bench.once_failing();
    let sent = target.requests().into_iter().map(|request| {
        Value::from_iter(
            request
                .json()
                .as_array()
                .unwrap()
                .iter()
                .map(|event| event["data"].clone()),
        )
    });
    assert_eq!(
        Value::from_iter(sent),
        json!([
            ["a", "b", "c", "d"],
            ["a", "b"],
            ["c", "d"],
            ["c"],
            ["d"],
            ["a2"],
            ["c"]
        ])
    );
    assert_eq!(dead(&bench, "/event/data"), json!(["c"]));
}

#[test]
fn a_document_is_passed_on_with_chosen_headers_and_the_reply_goes_to_another_sink() {
    let api = Server::always(
        Reply::raw("text/xml; charset=latin1", b"<\xe9/>")
            .header("X-Trace", "1")
            .header("X-Private", "2")
            .header("Set-Cookie", "c=3"),
    );
    let target = Server::always(Reply::raw("text/plain", "made").status(201));
    let sink = [
        "body = '{{ item.body }}'",
        "forward_headers = '*'",
        "exclude_headers = ['x-PRIV*']",
        "headers.X-Was = '{{ response_headers[\"x-private\"] }}'",
        "responses = 'stdout'",
    ];
    let bench = Bench::source(
        &api.url,
        &[
            "sink = 'out'",
            "[sinks.out]",
            "kind = 'http'",
            &format!("url = '{}'", target.url),
            &sink.join("\n"),
        ],
    );
    let reply = bench.once();
    assert_eq!(
        (reply.pluck("status"), reply.pluck("body")),
        (json!([201]), json!(["made"]))
    );
    let seen = &target.requests()[0];
    let expected = [
        Some("text/xml; charset=utf-8"),
        Some("1"),
        None,
        None,
        Some("2"),
    ];
    assert_eq!(
        (
            &*seen.body,
            [
                "content-type",
                "x-trace",
                "x-private",
                "set-cookie",
                "x-was"
            ]
            .map(|name| seen.header(name))
        ),
        ("<é/>", expected)
    );
}

#[test]
fn what_waits_for_an_http_sink_goes_to_the_file_that_replaces_it() {
    let bench = pipe(json!(["a1", "a2", "b"]), &refusing_url(), &[]);
    bench.poller(&["run", "--once", "--drain", "0s"], 1);
    bench.edit(&Server::always(json!([])).url, &["split = '.[]'", TO_FILE]);
    bench.once();
    assert_eq!(bench.file("out.ndjson").data(), json!(["a1", "a2", "b"]));
}

#[test]
fn events_that_always_fail_do_not_make_a_healthy_sink_flap() {
    let (target, _) = choosy("bad", 500);
    let api = Server::new(|request| match request.number {
        1 => json!(["bad1", "bad2", "bad3", "bad4"]),
        number => json!([number]),
    });
    let sink = format!(
        "[sinks.out]\nkind = 'http'\nurl = '{}'\n{RETRY}",
        target.url
    );
    let bench = Bench::source(
        &api.url,
        &["split = '.[]'", "every = '100ms'", "sink = 'out'", &sink],
    );
    let poller = bench.start(&[]);
    wait_for(|| {
        target
            .requests()
            .iter()
            .filter(|request| !request.body.contains("bad"))
            .count()
            >= 12
    });
    poller.stop(Signal::TERM);
    assert!(bench.file("stderr").stdout.matches("down,").count() <= 1);
}

#[test]
fn a_long_run_of_bad_events_does_not_hide_the_good_ones_behind_it() {
    let (target, _) = choosy("bad", 500);
    let items = (0..1000).map(|k| json!({"k": k, "is": if k < 900 { "bad" } else { "good" }}));
    let bench = pipe(Value::from_iter(items), &target.url, &[RETRY]);
    let _poller = bench.start(&[]);
    wait_for(|| {
        target
            .requests()
            .iter()
            .any(|request| request.body.contains("good"))
    });
    assert!(
        target
            .requests()
            .iter()
            .position(|request| request.body.contains("good"))
            < Some(200)
    );
}

#[test]
fn one_events_retry_after_holds_for_that_event_only_also_after_a_restart() {
    let target = Server::new(|request| {
        Reply::empty(if request.body == "\"a\"" { 503 } else { 204 }).header("Retry-After", "600")
    });
    let bench = pipe(json!(["a", "b", "c"]), &target.url, &["concurrency = 1"]);
    for _ in 0..2 {
        bench
            .poller(&["run", "--once", "--drain", "100ms"], 1)
            .says(&["1 event not delivered"]);
    }
    assert_eq!(bodies(&target), json!(["a", "b", "c"]));
}

#[test]
fn drain_also_bounds_a_sink_that_never_answers() {
    let target = Server::always(Reply::json("[1, 2]").fault(Fault::Stall));
    pipe(json!(["a"]), &target.url, &["read_timeout = '0s'"])
        .poller(&["run", "--once", "--drain", "0s"], 1)
        .says(&["1 event not delivered"]);
}

#[test]
fn a_letter_for_a_sink_that_is_gone_is_kept() {
    let (target, _) = choosy("a", 400);
    let bench = pipe(json!(["a"]), &target.url, &[]);
    bench.once_failing();
    bench.edit(&target.url, &[]);
    bench
        .poller(&["dead", "retry"], 1)
        .says(&["no longer in the config"]);
    assert_eq!(dead(&bench, "/event/data"), json!(["a"]));
}
