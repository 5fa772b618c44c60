//! Pausing a source, and asking it for a poll.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::Signal;
use serde_json::json;

use crate::bench::*;
use crate::client::*;
use crate::server::*;

fn is_request_stored(bench: &Bench) -> bool {
    let export = bench.poller(&["state", "export"], 0).stdout;
    export.contains(r#"["controls",["s""#)
}

#[test]
fn a_pause_outlasts_a_restart_and_poll_now_goes_past_it() {
    let api = Server::always(json!({}));
    let bench = Bench::source(&api.url, &["every = '10ms'", ADMIN]);
    bench.poller(&["pause", "s"], 0);
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    bench.wait_for_log("s: paused");
    wait_for(|| admin.ask("POST", "/api/sources/s/poll", &[], "").0 == 200);
    wait_for(|| admin.get("/api/sources/s")["polls"] != json!([]));
    assert_eq!((api.count(), &bench.state()["paused"]), (1, &json!(true)));
    admin.post("/api/sources/s/resume");
    wait_for(|| api.count() > 5);
}

#[test]
fn a_poll_that_is_asked_for_comes_when_the_servers_pause_is_over() {
    let api = Server::in_turn([
        Reply::empty(503).header("Retry-After", "2"),
        Reply::json("{}"),
    ]);
    let bench = Bench::source(&api.url, &[NO_RETRY, "every = '1h'", ADMIN]);
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    wait_for(|| admin.get("/api/sources/s")["source"]["failures"] == 1);
    admin.post("/api/sources/s/poll");
    wait_for(|| api.count() == 2);
    assert!(api.gaps()[0] >= 2000);
}

#[test]
fn a_poll_that_still_waits_for_the_server_outlasts_a_restart() {
    let api = Server::always(Reply::empty(503).header("Retry-After", "600"));
    let bench = Bench::source(&api.url, &[NO_RETRY, "every = '1h'", ADMIN]);
    for run in 1..=2 {
        let poller = bench.start(&[]);
        let admin = Client::of_admin(&bench, run);
        let source = || admin.get("/api/sources/s")["source"].take();
        wait_for(|| source()["failures"] == 1);
        if run == 1 {
            admin.post("/api/sources/s/poll");
        }
        wait_for(|| source()["next_poll"] == source()["hold"]["until"]);
        poller.stop(Signal::TERM);
    }
}

#[test]
fn a_request_for_a_poll_lasts_until_its_poll_has_ended() {
    let api = Server::in_turn([Reply::json("{}").fault(Fault::Stall), Reply::json("{}")]);
    let bench = Bench::source(&api.url, &["cron = '@yearly'", ADMIN]);
    let killed = bench.start(&[]);
    Client::of_admin(&bench, 1).post("/api/sources/s/poll");
    wait_for(|| api.count() == 1);
    drop(killed);
    assert!(is_request_stored(&bench));

    let poller = bench.start(&[]);
    wait_for(|| bench.file("stdout").events().len() == 1);
    poller.stop(Signal::TERM);
    assert_eq!((api.count(), is_request_stored(&bench)), (2, false));
}

#[test]
fn a_pause_takes_back_a_poll_that_still_waits_for_the_server() {
    let api = Server::always(Reply::empty(503).header("Retry-After", "600"));
    let bench = Bench::source(&api.url, &[NO_RETRY, "every = '1h'", ADMIN]);
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    let source = || admin.get("/api/sources/s")["source"].take();
    wait_for(|| source()["failures"] == 1);
    let scheduled = source()["next_poll"].take();
    admin.post("/api/sources/s/poll");
    wait_for(|| source()["next_poll"] == source()["hold"]["until"]);
    admin.post("/api/sources/s/pause");
    bench.wait_for_log("s: paused");
    admin.post("/api/sources/s/resume");
    wait_for(|| source()["next_poll"] == scheduled);
}

/// Asks for a poll, pauses the source while `api` stalls, and waits until that has stopped the poll.
fn start_a_poll_and_cut_it_short(admin: &Client, api: &Server) {
    admin.post("/api/sources/s/poll");
    wait_for(|| api.count() == 1);
    admin.post("/api/sources/s/pause");
    wait_for(|| admin.get("/api/sources/s")["polls"][0]["is_cut_short"] == true);
}

#[test]
fn a_poll_that_a_pause_cuts_short_on_its_first_page_is_taken_up_again() {
    let api = Server::in_turn([Reply::json("{}").fault(Fault::Stall), Reply::json("{}")]);
    let bench = Bench::source(&api.url, &["cron = '@yearly'", ADMIN]);
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    start_a_poll_and_cut_it_short(&admin, &api);
    admin.post("/api/sources/s/resume");
    wait_for(|| api.count() == 2);
}

#[test]
fn a_second_pause_stops_a_poll_that_was_asked_for_during_the_first() {
    let api = Server::always(Reply::json("{}").fault(Fault::Stall));
    let bench = Bench::source(&api.url, &["cron = '@yearly'", ADMIN]);
    bench.poller(&["pause", "s"], 0);
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    start_a_poll_and_cut_it_short(&admin, &api);
}

#[test]
fn a_request_for_a_poll_ends_with_the_wait_of_its_source() {
    let has_asked = Arc::new(AtomicBool::new(false));
    let may_answer = has_asked.clone();
    let api = Server::new(move |_| {
        wait_for(|| may_answer.load(SeqCst));
        json!({})
    });
    let bench = Bench::source(&api.url, &["until = 'true'", ADMIN]);
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    wait_for(|| api.count() == 1);
    admin.post("/api/sources/s/poll");
    assert!(is_request_stored(&bench));
    has_asked.store(true, SeqCst);
    bench.wait_for_log("s: done");
    assert_eq!((api.count(), is_request_stored(&bench)), (1, false));
}
