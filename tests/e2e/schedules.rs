use std::sync::Mutex;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::bench::*;
use crate::server::*;

#[test]
fn cron_fires_once_for_each_time() {
    let api = Server::always(json!({}));
    let bench = Bench::source(&api.url, &["cron = '* * * * * ?'", "split = '$now[:19]'"]);
    let poller = bench.start(&[]);
    wait_for(|| bench.file("stdout").events().len() >= 3);
    poller.stop(Signal::INT);
    let seconds = bench.file("stdout").data();
    assert!(
        seconds
            .as_array()
            .unwrap()
            .is_sorted_by(|a, b| a.as_str() < b.as_str()),
        "{seconds}"
    );
}

#[test]
fn slow_polls_do_not_overlap() {
    let busy = Mutex::new(());
    let api = Server::new(move |_| {
        let alone = busy.try_lock();
        std::thread::sleep(Duration::from_millis(50));
        json!(alone.is_ok())
    });
    let bench = Bench::source(&api.url, &["every = '1ms'", "split = '.'"]);
    let poller = bench.start(&[]);
    wait_for(|| api.count() >= 5);
    poller.stop(Signal::TERM);
    assert_eq!(
        bench.file("stdout").data().as_array().unwrap()[..4],
        [true; 4]
    );
}

#[test]
fn a_restart_polls_only_what_is_due_and_only_what_is_named() {
    let api = Server::always(json!({}));
    let source = |name, every| {
        format!(
            "[sources.{name}]\nurl = '{}/{name}'\nevery = '{every}'\n",
            api.url
        )
    };
    let bench = Bench::new(
        &[
            source("hourly", "1h"),
            source("often", "10ms"),
            source("other", "10ms"),
        ]
        .concat(),
    );
    bench.poller(&["run", "--once", "hourly"], 0);
    let poller = bench.start(&["hourly", "often"]);
    wait_for(|| api.count() >= 6);
    poller.stop(Signal::TERM);
    let mut targets = api.targets();
    targets.dedup();
    assert_eq!(targets, ["/hourly", "/often"]);
}

#[test]
fn a_signal_stops_a_poll_that_hangs_and_the_next_run_goes_on() {
    let last = || Reply::json(r#"{"items": [2]}"#);
    let api = Server::in_turn([
        json!({"items": [1], "next": "/2"}).into(),
        last().fault(Fault::Stall),
        last(),
    ]);
    let bench = Bench::source(
        &api.url,
        &[
            SPLIT,
            "next_url = '.next'",
            "every = '1h'",
            "read_timeout = '0s'",
        ],
    );
    for (requests, expected) in [(2, json!([1])), (3, json!([1, 2]))] {
        let poller = bench.start(&[]);
        wait_for(|| api.count() == requests && bench.file("stdout").data() == expected);
        poller.stop(Signal::TERM);
    }
    assert_eq!(api.targets(), ["/", "/2", "/2"]);
}
