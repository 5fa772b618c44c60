//! SIGHUP.

use std::sync::{Mutex, mpsc};

use rustix::process::Signal;
use serde_json::json;

use crate::bench::*;
use crate::ledger::Ledger;
use crate::server::*;

#[test]
fn fifty_reloads_under_load_lose_and_repeat_nothing() {
    let ledger = Ledger::new(10, 0);
    // Each round changes a source or a sink, or both, or is refused.
    let config = |round: usize| {
        let steady = ledger.source("steady", "every = '10ms'\nsink = ['hook', 'stdout']");
        let changing = ledger.source(
            "changing",
            &format!(
                "every = '10ms'\nheaders.round = '{}'\nsink = ['hook', 'stdout']",
                round / 2
            ),
        );
        let mistake = if round % 10 == 7 { "oops = 1" } else { "" };
        format!(
            "{steady}{changing}{}concurrency = {}\n{mistake}",
            ledger.http_sink(),
            1 + round / 3
        )
    };
    let bench = Bench::new(&config(0));
    let poller = bench.start(&[]);
    for round in 1..=50 {
        let requests = ledger.api.count();
        wait_for(|| ledger.api.count() > requests + 1);
        bench.write("poller.toml", config(round));
        bench.reload(&poller);
    }
    wait_for(|| ledger.api.requests().last().unwrap().header("round") == Some("25"));
    ledger.close();
    wait_for(|| ledger.received().len() >= 2 * ledger.len());
    poller.stop(Signal::TERM);
    assert_eq!(bench.log().matches("not reloaded").count(), 5);
    ledger.assert_exactly_once(&ledger.received(), 2);
    ledger.assert_exactly_once(&bench.file("stdout").events(), 2);
}

#[test]
fn a_running_poll_ends_on_the_old_logic_and_other_sources_are_left_alone() {
    let (go_on, held) = mpsc::channel::<()>();
    let held = Mutex::new(held);
    let api = Server::new(move |request| {
        if request.count("page") == 2 {
            let _ = held.lock().unwrap().recv();
        }
        json!({"old": "old", "new": "new", "next": (request.count("page") == 0).then_some("?page=2")})
    });
    let other = Server::always(json!([]));
    let unchanged = format!(
        "[sources.other]\nurl = '{}'\nsplit = '.[]'\nevery = '1h'",
        other.url
    );
    let bench = Bench::source(
        &api.url,
        &[
            "split = '.old'\nnext_url = '.next'\nevery = '1h'",
            &unchanged,
        ],
    );
    let poller = bench.start(&[]);
    wait_for(|| api.count() == 2 && other.count() == 1);
    bench.edit(&api.url, &["split = '.new'\nevery = '10ms'", &unchanged]);
    bench.reload(&poller);
    assert!(bench.log().contains("0 added, 1 changed, 0 removed"));
    drop(go_on);
    wait_for(|| bench.file("stdout").events().len() >= 3);
    assert_eq!(
        bench.file("stdout").data().as_array().unwrap()[..3],
        ["old", "old", "new"]
    );
    assert_eq!(
        (api.targets()[..3].join(" ").as_str(), other.count()),
        ("/ /?page=2 /", 1)
    );
}

#[test]
fn a_module_and_a_secret_file_are_read_again() {
    let api = Server::always(json!({"orders": []}));
    let bench = Bench::source(
        &api.url,
        &[
            "every = '10ms'\nmodule = 'm'\nheaders.x-key = '${file:key}'\n[modules.m]\npath = 'm.wasm'",
        ],
    );
    let module = |path| bench.write("m.wasm", std::fs::read(repository().join(path)).unwrap());
    bench.write("key", "first");
    module("examples/orders/module.wasm");
    let poller = bench.start(&[]);
    wait_for(|| api.count() > 0);
    bench.write("key", "second");
    bench.reload(&poller);
    wait_for(|| api.requests().last().unwrap().header("x-key") == Some("second"));
    assert!(!bench.log().contains("ERROR"));
    module("tests/modules/unruly/module.wasm");
    bench.reload(&poller);
    bench.wait_for_log("split of module `m`");
}

#[test]
fn the_events_of_a_removed_sink_or_source_are_kept_and_reported() {
    let (api, receiver) = (
        Server::always(json!({"items": [1, 2]})),
        Server::always(Reply::empty(204)),
    );
    let config = |source: &str, sink: &str, url: &str| {
        format!(
            "[sources.{source}]\nurl = '{}'\n{SPLIT}\nevery = '1h'\nsink = '{sink}'\n[sinks.{sink}]\nkind = 'http'\nurl = '{url}'",
            api.url
        )
    };
    let bench = Bench::new(&config("a", "first", &refusing_url()));
    let poller = bench.start(&[]);
    bench.wait_for_log("sink first: down");
    bench.write("poller.toml", config("b", "second", &receiver.url));
    bench.reload(&poller);
    bench.wait_for_log(
        "sink first: no longer in the config; add it again to get its 2 stored events",
    );
    bench.wait_for_log("a: no longer in the config; its state is kept, with 2 stored events");
    assert!(
        bench
            .poller(&["state"], 0)
            .stdout
            .contains("first: no longer in the config; 2 events")
    );
    bench.write("poller.toml", config("b", "first", &receiver.url));
    bench.reload(&poller);
    wait_for(|| {
        receiver
            .requests()
            .iter()
            .filter(|request| request.header("ce-source") == Some("a"))
            .count()
            == 2
    });
}

#[test]
fn a_source_that_waits_for_a_removed_sink_takes_its_new_config() {
    let api = Server::always(json!({"items": [1]}));
    let config = |sink: &str| {
        format!(
            "state.max_outbox = '1B'\n[sources.s]\nurl = '{}'\n{SPLIT}\nevery = '0s'\n{sink}",
            api.url
        )
    };
    let bench = Bench::new(&config(&format!(
        "sink = 'down'\n[sinks.down]\nkind = 'http'\nurl = '{}'",
        refusing_url()
    )));
    let poller = bench.start(&[]);
    bench.wait_for_log("paused while");
    bench.write("poller.toml", config(""));
    bench.reload(&poller);
    wait_for(|| !bench.file("stdout").stdout.is_empty());
    bench.write(
        "poller.toml",
        format!("state.url = 'other.db'\n{}", config("")),
    );
    bench.reload(&poller);
    assert!(bench.log().contains("change only with a restart"));
}

#[test]
fn a_rotated_key_replaces_the_old_one_in_a_stored_link() {
    let api = Server::new(
        |request| json!({"items": [], "delta": format!("/?k={}&d=1", request.query("k").unwrap())}),
    );
    let lines = format!(
        "base_url = '{}'\nresponse_watermark = '.delta'\nauth = {{ kind = 'api_key', query = 'k', value = '${{file:key}}' }}",
        api.url
    );
    let bench = Bench::source("{{ watermark | default('/') }}", &[SPLIT, &lines]);
    bench.write("key", "the-old-key-12345");
    bench.once();
    bench.write("key", "the-new-key-67890");
    assert_eq!(bench.state()["watermark"], "/?k=${file:key}&d=1");
    bench.once();
    assert_eq!(api.targets()[1], "/?d=1&k=the-new-key-67890");
}

#[test]
fn a_poll_that_is_retrying_shows_as_failing_and_gives_way_to_a_new_config() {
    let api = Server::new(|request| {
        Reply::json("{}").status(if request.path() == "/right" { 200 } else { 503 })
    });
    let lines = ["every = '1h'\nretry.delay = '1h'", crate::client::ADMIN];
    let bench = Bench::source(&api.url, &lines);
    let poller = bench.start(&[]);
    let admin = crate::client::Client::of_admin(&bench, 1);
    wait_for(|| admin.get("/api/overview")["statuses"]["failing"] == 1);
    bench.edit(&format!("{}/right", api.url), &lines);
    bench.reload(&poller);
    wait_for(|| admin.get("/api/sources/s")["polls"][1]["is_cut_short"] == true);
    assert_eq!(api.targets(), ["/", "/right"]);
}
