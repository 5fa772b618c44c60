//! Endpoints that refuse everything, tokens that die quietly, and conflicts with our own retries.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::bench::*;
use crate::server::*;

const RETRY: &str = "retry = { times = 1, delay = '20ms', max_delay = '50ms' }";

#[derive(Debug, Clone, Copy)]
enum Via {
    Sink,
    Chain,
}

/// Posts each of the numbers below `count` to the target.
fn forward(count: usize, via: Via, target: &Server, lines: &[&str]) -> Bench {
    let api = Server::always(json!({"items": Vec::from_iter(0..count)}));
    let table = match via {
        Via::Sink => "sink = 'out'\n[sinks.out]\nkind = 'http'",
        Via::Chain => "[sources.out]\nfor_each = 's'\nmethod = 'POST'\njson = '{{ item }}'",
    };
    let url = format!("url = '{}'", target.url);
    Bench::source(
        &api.url,
        &[&[SPLIT, "key = '.'", table, &url, RETRY], lines].concat(),
    )
}

fn dead_items(bench: &Bench) -> Value {
    let letters = bench.poller(&["dead", "list", "--json"], 0).events();
    letters
        .iter()
        .map(|letter| letter["event"]["data"].clone())
        .collect()
}

#[test]
fn an_endpoint_that_refuses_everything_is_down() {
    for via in [Via::Sink, Via::Chain] {
        for (status, taken_before) in [(401, 0), (403, 0), (404, 0), (403, 50)] {
            let is_down = Arc::new(AtomicBool::new(true));
            let refuses = is_down.clone();
            let target = Server::new(move |request| {
                let is_refused = request.number > taken_before && refuses.load(Ordering::SeqCst);
                Reply::json("{}").status(if is_refused { status } else { 200 })
            });
            let bench = forward(300, via, &target, &[]);
            bench.poller(&["run", "--once", "--drain", "300ms"], 1);
            assert!(
                target.count() < taken_before + 150,
                "{via:?} {status}: {}",
                target.count()
            );
            assert_eq!(dead_items(&bench), json!([]), "{via:?} {status}");

            let refused = taken_before..target.count();
            is_down.store(false, Ordering::SeqCst);
            bench.once();
            let mut taken = target.requests();
            taken.drain(refused);
            assert_eq!(
                BTreeSet::from_iter(taken.iter().map(|request| &request.body)).len(),
                300
            );
        }
    }
}

#[test]
fn a_run_of_bad_events_becomes_dead_letters_once_a_good_one_passes() {
    for via in [Via::Sink, Via::Chain] {
        let target = Server::new(|request| {
            Reply::json("{}").status(if request.json().as_u64().unwrap() < 30 {
                422
            } else {
                200
            })
        });
        let bench = forward(40, via, &target, &[]);
        bench.once_failing();
        let mut dead = dead_items(&bench).as_array().unwrap().clone();
        dead.sort_by_key(Value::as_u64);
        assert_eq!(json!(dead), json!(Vec::from_iter(0..30)), "{via:?}");
    }
}

#[test]
fn one_bad_event_in_a_backlog_is_tried_once_more_and_no_more() {
    for via in [Via::Sink, Via::Chain] {
        let target = Server::new(|request| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            Reply::json("{}").status(if request.body == "20" { 422 } else { 200 })
        });
        forward(400, via, &target, &[]).once_failing();
        let tries = target
            .requests()
            .iter()
            .filter(|request| request.body == "20")
            .count();
        assert_eq!(tries, 2, "{via:?}");
    }
}

#[test]
fn dead_letters_fill_the_outbox_until_they_are_dropped() {
    let api = Server::new(|request| json!({"items": [format!("{} {:01000}", request.number, 0)]}));
    let sink = format!(
        "[sinks.out]\nkind = 'http'\nurl = '{}'",
        Server::always(Reply::empty(422)).url
    );
    let bench = Bench::source(
        &api.url,
        &[SPLIT, "sink = 'out'", &sink, "[state]\nmax_outbox = '3KB'"],
    );
    let runs = [(); 4].map(|()| bench.poller(&["run", "--once", "--drain", "1s"], 1));
    runs[3].says(&["max_outbox", "dead letter"]);
    assert_eq!(dead_items(&bench).as_array().unwrap().len(), 3);
    bench.poller(&["dead", "drop", "s"], 0);
    bench.once_failing().says(&["1 new"]);
}

#[test]
fn a_409_is_retried_only_after_a_try_that_got_no_answer() {
    for via in [Via::Sink, Via::Chain] {
        let lost = Reply::empty(200).fault(Fault::Reset);
        let target = Server::in_turn([
            lost,
            Reply::empty(409),
            Reply::empty(409),
            Reply::json("{}"),
        ]);
        let bench = forward(1, via, &target, &[]);
        let poller = bench.start(&[]);
        wait_for(|| target.count() == 4);
        poller.stop(rustix::process::Signal::TERM);
        let keys = target
            .requests()
            .into_iter()
            .map(|request| request.headers["idempotency-key"].clone());
        assert_eq!(
            (BTreeSet::from_iter(keys).len(), dead_items(&bench)),
            (1, json!([])),
            "{via:?}"
        );

        let bench = forward(1, via, &Server::always(Reply::empty(409)), &[]);
        bench.once_failing();
        assert_eq!(dead_items(&bench), json!([0]), "{via:?}");
    }
}

#[test]
fn a_409_is_retried_after_a_kill_during_the_try() {
    for via in [Via::Sink, Via::Chain] {
        let target = Server::new(|request| match request.number {
            1 => loop {
                std::thread::park();
            },
            2 => Reply::empty(409),
            _ => Reply::json("{}"),
        });
        let bench = forward(1, via, &target, &[]);
        let poller = bench.start(&[]);
        wait_for(|| target.count() == 1);
        drop(poller);
        bench.once();
        assert_eq!(
            (target.count(), dead_items(&bench)),
            (3, json!([])),
            "{via:?}"
        );
    }
}

fn oauth2(tokens: &Server) -> String {
    let url = &tokens.url;
    format!(
        "auth = {{ kind = 'oauth2', token_url = '{url}', client_id = 'id', client_secret = 'hush' }}"
    )
}

fn numbered_tokens(lifetime: u32) -> Server {
    Server::new(
        move |request| json!({"access_token": format!("token-{}", request.number), "expires_in": lifetime}),
    )
}

#[test]
fn a_token_that_dies_without_a_401_is_renewed_once() {
    let expired = || Reply::json(json!({"code": "EXPIRED", "items": []}));
    for (refusal, hook) in [
        (expired(), "retry_when = '.code != null'"),
        (expired(), "fail_when = '.code'"),
        (expired().status(403), ""),
        (expired().status(500), ""),
    ] {
        for (last_refused, requests) in [(1, 1), (usize::MAX, 20)] {
            let (tokens, refusal) = (numbered_tokens(3600), refusal.clone());
            let api = Server::new(move |request| {
                let token: usize = request.headers["authorization"][13..].parse().unwrap();
                if token <= last_refused {
                    refusal.clone()
                } else {
                    json!({"items": [1]}).into()
                }
            });
            let lines = [SPLIT, QUICK_RETRY, "every = '10ms'", hook, &oauth2(&tokens)];
            let bench = Bench::source(&api.url, &lines);
            let _poller = bench.start(&[]);
            wait_for(|| api.count() >= requests && tokens.count() > 1);
            if last_refused == 1 {
                wait_for(|| !bench.file("stdout").stdout.is_empty());
            }
            assert_eq!(tokens.count(), 2, "{hook}");
        }
    }
}

#[test]
fn a_token_that_expires_at_once_is_used_once() {
    let api = Server::in_turn([json!({"items": [1], "next": "/b"}), json!({"items": [2]})]);
    Bench::source(
        &api.url,
        &[SPLIT, "next_url = '.next'", &oauth2(&numbered_tokens(0))],
    )
    .once();
    let sent = api
        .requests()
        .into_iter()
        .map(|request| request.headers["authorization"].clone());
    assert_eq!(Vec::from_iter(sent), ["Bearer token-1", "Bearer token-2"]);
}

#[test]
fn invalid_client_inside_a_200_leads_to_the_other_way_of_logging_in() {
    let tokens = Server::new(
        |request| match request.body.contains("client_secret=hush") {
            true => json!({"access_token": "t"}),
            false => json!({"error": "invalid_client"}),
        },
    );
    let api = Server::always(json!({"items": [1]}));
    assert_eq!(
        Bench::source(&api.url, &[SPLIT, &oauth2(&tokens)])
            .once()
            .data(),
        json!([1])
    );
}

#[test]
fn a_cookie_is_kept_along_redirects_to_its_own_host() {
    let visits = AtomicUsize::new(0);
    let api = Server::new(
        move |request| match (request.path(), request.header("cookie")) {
            ("/gate", _) => {
                let cookie = format!("seen={}; Path=/", visits.fetch_add(1, Ordering::SeqCst));
                Reply::empty(302)
                    .header("Location", "/")
                    .header("Set-Cookie", &cookie)
            }
            (_, Some(cookie)) => json!({"items": [cookie.len()]}).into(),
            (_, None) => Reply::empty(302).header("Location", "/gate"),
        },
    );
    assert_eq!(
        Bench::source(&api.url, &[SPLIT]).once().data(),
        json!(["seen=0".len()])
    );

    let other = Server::always(json!({"items": []}));
    let away = Reply::empty(302).header("Location", &other.url.replace("127.0.0.1", "localhost"));
    Bench::source(
        &Server::always(away.header("Set-Cookie", "seen=1")).url,
        &[SPLIT],
    )
    .once();
    assert_eq!(other.requests()[0].header("cookie"), None);
}
