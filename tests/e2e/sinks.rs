use std::fs;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::bench::*;
use crate::paging::numbers;
use crate::server::*;

const TO_MISSING_FOLDER: &str = "[sinks.out]\nkind = 'file'\npath = 'later/out.ndjson'";

#[test]
fn kill_9_loses_and_repeats_nothing() {
    let api = Server::new(|request| numbers(request, 1500));
    let bench = Bench::source(
        &api.url,
        &[SPLIT, "next_url = '.link'", "key = '.'", TO_FILE],
    );
    let mut dice = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let goal = api.count() + dice.usize(1..8);
        let mut poller = bench.start(&["--once"]);
        wait_for(|| api.count() >= goal || poller.has_ended());
        std::thread::sleep(Duration::from_micros(dice.u64(..5000)));
    }
    bench.once();
    assert_eq!(bench.file("out.ndjson").data(), Value::from_iter(0..1500));
}

#[test]
fn the_file_sink_follows_rotation() {
    let api = Server::new(|request| json!({"items": [request.number]}));
    let bench = Bench::source(&api.url, &[SPLIT, "every = '10ms'", TO_FILE]);
    let poller = bench.start(&[]);
    wait_for(|| !bench.file("out.ndjson").stdout.is_empty());
    fs::rename(bench.path("out.ndjson"), bench.path("out.1")).unwrap();
    wait_for(|| !bench.file("out.ndjson").stdout.is_empty());
    poller.stop(Signal::TERM);
    let all = [
        bench.file("out.1").events(),
        bench.file("out.ndjson").events(),
    ]
    .concat();
    assert_eq!(
        Value::from_iter(all.iter().map(|event| event["data"].clone())),
        Value::from_iter(1..=all.len())
    );
}

#[test]
fn a_sink_that_is_down_keeps_its_events_and_holds_up_no_other() {
    let api = Server::in_turn([json!({"items": [1, 2]}), json!({"items": []})]);
    let bench = Bench::source(
        &api.url,
        &[SPLIT, "sink = ['out', 'stdout']", TO_MISSING_FOLDER],
    );
    let first = bench.poller(&["run", "--once", "--drain", "50ms"], 1);
    first.says(&[
        "sink out: cannot write to later/out.ndjson",
        "2 events not delivered",
    ]);
    assert_eq!(
        (first.data(), &bench.state()["undelivered"]),
        (json!([1, 2]), &json!(2))
    );

    bench.edit(&api.url, &[SPLIT]);
    assert_eq!(
        bench
            .once_failing()
            .says(&["sink out: no longer in the config"])
            .stdout,
        ""
    );
    bench.edit(&api.url, &[SPLIT, TO_MISSING_FOLDER]);
    fs::create_dir(bench.path("later")).unwrap();
    assert_eq!(bench.once().stdout, "");
    assert_eq!(bench.file("later/out.ndjson").stdout, first.stdout);
}

#[test]
fn a_full_outbox_pauses_its_source() {
    let api = Server::new(|request| numbers(request, 100));
    let bench = Bench::source(
        &api.url,
        &[
            SPLIT,
            "next_url = '.link'",
            "sink = 'out'",
            TO_MISSING_FOLDER,
            "[state]",
            "max_outbox = '2KiB'",
        ],
    );
    bench
        .poller(&["run", "--once", "--drain", "0s"], 1)
        .says(&["`max_outbox`"]);
    let mut poller = bench.start(&["--once"]);
    bench.wait_for_log("paused");
    assert_eq!(api.count(), 2);
    fs::create_dir(bench.path("later")).unwrap();
    assert_eq!(poller.wait(), Some(0));
    assert_eq!(
        bench.file("later/out.ndjson").data(),
        Value::from_iter(0..100)
    );
}

#[test]
fn a_closed_pipe_ends_the_run_and_keeps_the_events() {
    let api = Server::in_turn([json!({"items": [1]}), json!({"items": []})]);
    let bench = Bench::source(&api.url, &[SPLIT]);
    let (_, writer) = std::io::pipe().unwrap();
    let mut poller = Running(
        bench
            .command(&["run"])
            .stdout(writer)
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    assert_eq!(poller.wait(), Some(1));
    assert_eq!(bench.once().data(), json!([1]));
}

#[test]
fn a_pipe_that_does_not_block_gets_each_line_once() {
    let api = Server::always(json!({"items": Vec::from_iter(0..5000)}));
    let bench = Bench::source(&api.url, &[SPLIT]);
    let (reader, writer) = std::os::unix::net::UnixStream::pair().unwrap();
    writer.set_nonblocking(true).unwrap();
    let mut poller = Running(
        bench
            .command(&["run", "--once"])
            .stdout(std::os::fd::OwnedFd::from(writer))
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    wait_for(|| bench.state()["undelivered"] == 5000);
    let stdout = std::io::read_to_string(reader).unwrap();
    assert_eq!(
        (
            Outcome {
                stdout,
                stderr: String::new()
            }
            .data(),
            poller.wait()
        ),
        (Value::from_iter(0..5000), Some(0))
    );
}

#[test]
fn a_file_that_another_process_locks_is_a_sink_that_is_down() {
    let bench = Bench::source(
        &Server::always(json!({"items": [1]})).url,
        &[SPLIT, TO_FILE],
    );
    let file = fs::File::create(bench.path("out.ndjson")).unwrap();
    file.lock().unwrap();
    bench
        .poller(&["run", "--once", "--drain", "0s"], 1)
        .says(&["keeps it locked"]);
}
