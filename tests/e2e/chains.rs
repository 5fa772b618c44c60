use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::bench::*;
use crate::recipes::recipe;
use crate::server::*;

fn chain(api: &Server, parent: &str, child: &str) -> Bench {
    let child = format!(
        "[sources.child]\nfor_each = 's'\nurl = '{}/{{{{ item.id }}}}'\nsplit = '.[]'\n{child}",
        api.url
    );
    Bench::source(&api.url, &["split = '.[]'", parent, &child])
}

fn idempotency_keys(api: &Server) -> Vec<String> {
    api.requests()
        .iter()
        .filter_map(|request| request.header("idempotency-key").map(str::to_owned))
        .collect()
}

fn sorted(data: Value) -> Value {
    let mut items = data.as_array().unwrap().clone();
    items.sort_by_key(Value::to_string);
    items.into()
}

#[test]
fn each_parent_key_has_its_own_watermark_and_one_that_is_gone_blocks_no_other() {
    let quiet = Arc::new(Mutex::new(vec![1]));
    let served = quiet.clone();
    let api = Server::new(move |request| {
        let since = |all: &[usize]| {
            json!(Vec::from_iter(
                all.iter().filter(|n| **n > request.count("since"))
            ))
        };
        match request.path() {
            "/" => json!([{"id": "busy"}, {"id": "gone"}, {"id": "quiet"}]).into(),
            "/busy" => since(&[900]).into(),
            "/quiet" => since(&served.lock().unwrap()).into(),
            _ => Reply::empty(404),
        }
    });
    let bench = chain(
        &api,
        "key = '.id'\ndedupe = 'off'",
        &format!("{SINCE}\nwatermark = '.'\nconcurrency = 1"),
    );
    assert_eq!(
        bench
            .once_failing()
            .says(&["child: dead letter 1", "404"])
            .data(),
        json!([900, 1])
    );
    quiet.lock().unwrap().push(2);
    assert_eq!(bench.once_failing().data(), json!([2]));
    let letter = bench
        .poller(&["dead", "list", "child", "--json"], 0)
        .events()
        .remove(0);
    assert_eq!(
        json!([letter["event"]["data"], letter["reply"]["status"]]),
        json!([{"id": "gone"}, 404])
    );
    bench.poller(&["state", "reset", "child"], 0);
    assert_eq!(bench.once_failing().data(), json!([900, 1, 2]));
}

#[test]
fn equal_keys_under_different_grandparents_are_kept_apart() {
    let api = Server::new(|request| match request.path() {
        "/" => json!([{"id": "a"}, {"id": "b"}]),
        "/a" | "/b" => json!([{"id": "docs"}]),
        _ => json!([{"n": 1}]),
    });
    let leaf = format!(
        "[sources.leaf]\nfor_each = 'child'\nurl = '{}/{{{{ outputs.s.id }}}}/{{{{ key }}}}'\nsplit = '.[].n'\nkey = '.'",
        api.url
    );
    assert_eq!(
        chain(&api, "key = '.id'", &format!("key = '.id'\n{leaf}"))
            .once()
            .data(),
        json!([1, 1])
    );
    assert!(api.targets().contains(&"/b/docs".into()));
}

#[test]
fn a_run_that_fails_is_tried_again_from_its_page_until_it_expires() {
    let api = Server::new(|request| match (request.path(), request.count("p")) {
        ("/", _) => json!([{"id": "flaky"}, {"id": "dead"}]).into(),
        ("/flaky", 1) => json!([1]).into(),
        ("/flaky", _) if request.number > 5 => json!([2]).into(),
        _ => Reply::empty(503),
    });
    let child = "query.p = '{{ page }}'\nnext_cursor = 'select($page < 2) | $page'\nretry = { times = 0, delay = '10ms', max_delay = '20ms' }\nexpire = '2s'";
    assert_eq!(
        chain(&api, "", child)
            .once_failing()
            .says(&["still failing after `expire`"])
            .data(),
        json!([1, 2])
    );
}

#[test]
fn runs_that_wait_take_up_no_place() {
    let api = Server::new(|request| match request.path() {
        "/" => json!([{"id": "slow"}, {"id": "slower"}, {"id": "quick"}]),
        path => json!([path]),
    });
    let bench = chain(
        &api,
        "",
        "until = '.[0] == \"/quick\"'\nevery = '1h'\nconcurrency = 1",
    );
    let poller = bench.start(&[]);
    wait_for(|| bench.file("stdout").data() == json!(["/quick"]));
    poller.stop(Signal::TERM);
    assert_eq!((api.count(), &bench.state()["undelivered"]), (4, &json!(2)));
}

#[test]
fn a_submission_keeps_its_idempotency_key_across_retries_and_a_kill() {
    let submitted = || Reply::json(r#"[{"id": "job"}]"#);
    let api = Server::in_turn([
        Reply::empty(503),
        submitted().fault(Fault::Stall),
        submitted(),
        json!([]).into(),
        submitted(),
        json!([]).into(),
    ]);
    let bench = chain(
        &api,
        &format!("method = 'POST'\nevery = '1h'\n{QUICK_RETRY}"),
        "",
    );
    let killed = bench.start(&[]);
    wait_for(|| api.count() == 2);
    drop(killed);
    let poller = bench.start(&[]);
    wait_for(|| api.count() == 4);
    poller.stop(Signal::TERM);
    bench.once();
    let keys = idempotency_keys(&api);
    assert_eq!(
        Vec::from_iter(keys.iter().map(|key| *key == keys[0])),
        [true, true, true, false]
    );
}

#[test]
fn try_takes_the_parents_item() {
    let api = Server::always(json!([7]));
    let bench = chain(&api, "", "");
    bench.poller(&["try", "child"], 2).says(&["--item"]);
    assert!(
        bench
            .poller(&["try", "child", "--item", r#"{"id": "x"}"#], 0)
            .stdout
            .contains("1 × deliver")
    );
    assert_eq!(api.targets(), ["/x"]);
}

#[test]
fn a_wait_holds_its_events_for_a_signal_also_across_a_restart() {
    let api = Server::in_turn([
        json!({"ready": true, "items": [1], "next": "/2"}),
        json!({"items": [2]}),
    ]);
    let bench = Bench::source(
        &api.url,
        &[
            SPLIT,
            "until = '.ready'",
            "next_url = '.next'",
            "await_signal = true",
        ],
    );
    bench
        .poller(&["complete", "s"], 2)
        .says(&["not waiting yet"]);
    assert_eq!(
        (bench.once().stdout, &bench.state()["status"]),
        (String::new(), &json!("waiting"))
    );
    let mut poller = bench.start(&[]);
    bench.wait_for_log("poller complete s");
    bench.poller(&["complete", "s"], 0);
    assert_eq!(
        (poller.wait(), bench.file("stdout").data(), api.count()),
        (Some(0), json!([1, 2]), 2)
    );
    assert_eq!(bench.state()["status"], "done");
}

#[test]
fn the_webhook_recipe() {
    let api = Server::new(|request| match &*request.target {
        "/orders/2" => Reply::empty(422),
        _ => json!({"orders": [{"id": 1, "updated": 5}, {"id": 2, "updated": 6}]}).into(),
    });
    let bench = recipe("webhook", &api);
    bench.once_failing();
    // A refused event gets a second try if the other one was waiting at the time.
    let targets = std::collections::BTreeSet::from_iter(api.targets());
    assert_eq!(json!(targets), json!(["/orders", "/orders/1", "/orders/2"]));
    assert_eq!(bench.file("refused.ndjson").events()[0]["subject"], "2");
}

#[test]
fn the_issues_with_comments_recipe() {
    let row =
        |name: &str, id, day| json!({name: id, "updated_at": format!("2026-01-0{day}T00:00:00Z")});
    let api = Server::in_turn([
        json!([row("number", 7, 1)]),
        json!([row("id", 70, 1)]),
        json!([row("number", 7, 2)]),
        json!([row("id", 70, 1), row("id", 71, 2)]),
    ]);
    let bench = recipe("issues-with-comments", &api);
    let subjects = || {
        Value::from_iter(
            bench
                .once()
                .events()
                .iter()
                .map(|event| json!([event["subject"], event["data"]["issue"]])),
        )
    };
    assert_eq!(
        [subjects(), subjects()].map(sorted),
        [
            json!([["7", null], ["70", 7]]),
            json!([["7", null], ["71", 7]])
        ]
    );
    assert_eq!(
        api.targets()[3],
        "/repos/github_repository/issues/7/comments?since=2026-01-01T00%3A00%3A00Z"
    );
}

#[test]
fn the_bulk_export_recipe_survives_a_kill() {
    let ready = Arc::new(AtomicBool::new(false));
    let (is_ready, files) = (
        ready.clone(),
        Server::always(Reply::raw("binary/octet-stream", "sku,sold\na,3\n")),
    );
    let download = format!("{}/f?sig=a%2Bb", files.url);
    let api = Server::new(move |request| match request.path() {
        "/exports" => json!({"id": "j7"}),
        _ => {
            json!({"state": if is_ready.load(Ordering::SeqCst) { "ready" } else { "running" }, "download_url": download})
        }
    });
    let bench = recipe("bulk-export", &api).with_variable("FILES_URL", &files.url);
    let killed = bench.start(&["--once"]);
    wait_for(|| api.count() >= 2);
    drop(killed);
    ready.store(true, Ordering::SeqCst);
    let poller = bench.start(&[]);
    wait_for(|| !bench.file("stdout").stdout.is_empty());
    poller.stop(Signal::TERM);
    assert_eq!(
        bench.file("stdout").data(),
        json!([{"sku": "a", "sold": "3", "export": "j7"}])
    );
    assert_eq!(
        api.requests()
            .iter()
            .filter(|request| request.method == "POST")
            .count(),
        1
    );
    assert_eq!(
        (files.targets(), files.requests()[0].header("authorization")),
        (vec!["/f?sig=a%2Bb".to_owned()], None)
    );
}

#[test]
fn an_expired_submission_is_retried_with_its_old_key() {
    let api = Server::in_turn([
        json!([{"id": "x"}]).into(),
        Reply::empty(504),
        json!([]).into(),
    ]);
    let bench = chain(&api, "", "method = 'POST'\nretry.times = 0\nexpire = '0s'");
    bench.once_failing();
    bench.poller(&["dead", "retry"], 0);
    bench.once();
    let keys = idempotency_keys(&api);
    assert_eq!(keys, [&*keys[0]; 2]);
}

#[test]
fn a_slow_chain_pauses_its_parent_without_failing_it() {
    let api = Server::new(|request| match request.path() {
        "/" => json!([{"id": request.count("p")}]),
        path => {
            std::thread::sleep(std::time::Duration::from_millis(1200));
            json!([path])
        }
    });
    let bench = chain(
        &api,
        "query.p = '{{ page }}'\nnext_cursor = 'select($page < 2) | $page'",
        "[state]\nmax_outbox = '1B'",
    );
    assert_eq!(
        bench.poller(&["run", "--once", "--drain", "0s"], 0).data(),
        json!(["/1", "/2"])
    );
}

#[test]
fn a_large_ancestor_is_not_stored_again_for_each_event() {
    let api = Server::new(|request| match request.path() {
        "/" => json!([{"id": "x", "text": "x".repeat(200_000)}]),
        _ => json!(Vec::from_iter(0..300)),
    });
    let bench = chain(
        &api,
        "",
        &format!(
            "sink = 'out'\n[sinks.out]\nkind = 'http'\nurl = '{}'",
            refusing_url()
        ),
    );
    bench
        .poller(&["run", "--once", "--drain", "0s"], 1)
        .says(&["300 events not delivered"]);
    assert!(std::fs::metadata(bench.path("poller.db")).unwrap().len() < 3 << 20);
}

#[test]
fn a_single_run_fails_if_its_last_chain_run_only_sets_an_item_aside() {
    let api = Server::new(|request| match request.path() {
        "/parents" => json!({"items": [1]}),
        _ => json!({"items": [{"id": "odd", "at": {}}, {"id": "old", "at": 1}]}),
    });
    let parent = format!(
        "[sources.p]\nurl = '{}/parents'\n{SPLIT}\nkey = '.'",
        api.url
    );
    let child = "for_each = 'p'\nkey = '.id'\nwatermark = '.at'\nskip_existing = true";
    let run = || {
        let bench = Bench::source(&api.url, &[SPLIT, child, &parent]);
        bench.once_failing().says(&["1 dead letter"]);
    };
    // The end of the run races with the chain's report, so this takes many tries on a busy machine.
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| (0..5).for_each(|_| run()));
        }
    });
}

#[test]
fn the_summary_counts_only_the_chains_that_have_run() {
    let api = Server::always(json!({"items": [1]}));
    let url = &api.url;
    let others = format!("[sources.p]\nurl = '{url}'\n[sources.c]\nurl = '{url}'\nfor_each = 'p'");
    let bench = Bench::source(url, &[SPLIT, &others]);
    bench
        .poller(&["run", "--once", "s"], 0)
        .says(&["1 source in"]);
    bench
        .poller(&["run", "--once", "p"], 0)
        .says(&["2 sources in"]);
}
