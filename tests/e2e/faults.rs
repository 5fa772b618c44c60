//! The real binary under `kill -9`, full disks and I/O errors.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Signal;

use crate::bench::*;
use crate::ledger::Ledger;

const FILE_SINK: &str = "[sinks.out]\nkind = 'file'\npath = 'out.ndjson'\n";

#[test]
fn kills_at_random_moments_lose_and_repeat_nothing() {
    let kills = std::env::var("KILLS").map_or(20, |kills| kills.parse().unwrap());
    // Pages of the second are large enough to be fetched ahead, and stored several at a time.
    let ledgers = [Ledger::new(10, 0), Ledger::new(10, 7000)];
    let config = [
        ledgers[0].source("small", "every = '0s'\nsink = ['out', 'hook']"),
        ledgers[0].source(
            "atomic",
            "every = '0s'\natomic = true\nsink = ['out', 'hook']",
        ),
        ledgers[1].source("large", "every = '0s'\nsink = 'out'"),
        ledgers[1].source("large-atomic", "every = '0s'\natomic = true\nsink = 'out'"),
        ledgers[0].http_sink(),
    ];
    let (bench, mut dice) = (
        Bench::new(&(config.concat() + FILE_SINK)),
        fastrand::Rng::with_seed(1),
    );
    for _ in 0..kills {
        let requests = ledgers[0].api.count();
        let _killed = bench.start(&[]);
        // One in ten is killed while it starts.
        if dice.u8(..10) > 0 {
            wait_for(|| ledgers[0].api.count() > requests);
        }
        std::thread::sleep(Duration::from_micros(dice.u64(..80_000)));
    }
    ledgers.iter().for_each(Ledger::close);
    // The first may only finish a poll that was cut short.
    bench.polls(2);
    let (large, small): (Vec<_>, Vec<_>) = bench
        .file("out.ndjson")
        .events()
        .into_iter()
        .partition(|event| event["source"].as_str().unwrap().starts_with("large"));
    assert!(ledgers.iter().all(|ledger| ledger.len() > 30));
    ledgers[0].assert_exactly_once(&small, 2);
    ledgers[0].assert_at_least_once(&ledgers[0].received(), 2);
    ledgers[1].assert_exactly_once(&large, 2);
    println!("{kills} kills, {} events", small.len() + large.len());
}

#[test]
#[ignore = "needs unshare, to mount a small disk"]
fn a_full_disk_is_reported_and_loses_nothing() {
    for (state, sink) in [
        ("small/poller.db", "out.ndjson"),
        ("poller.db", "small/out.ndjson"),
    ] {
        let ledger = Ledger::new(10, 300);
        let source = ledger.source("s", "every = '20ms'\nsink = 'out'");
        let bench = Bench::new(&format!(
            "state.url = '{state}'\n{source}{}",
            FILE_SINK.replace("out.ndjson", sink)
        ));
        let poller = bench.start_with_small_disk("64m", &[]);
        let inside = |name| PathBuf::from(format!("/proc/{}/cwd/{name}", poller.0.id()));
        let lines = || fs::read_to_string(inside(sink)).unwrap_or_default();
        wait_for(|| !lines().is_empty());

        fs::write(inside("small/ballast"), vec![0; 64 << 20]).unwrap_err();
        bench.wait_for_log(if sink == "out.ndjson" {
            "disk is full"
        } else {
            "No space left"
        });
        ledger.close();
        fs::remove_file(inside("small/ballast")).unwrap();
        wait_for(|| lines().matches('\n').count() >= ledger.len());
        ledger.assert_exactly_once(
            &Outcome {
                stdout: lines(),
                stderr: String::new(),
            }
            .events(),
            1,
        );
        poller.stop(Signal::TERM);
    }
}

#[test]
#[ignore = "needs strace"]
fn an_io_error_is_reported_and_loses_nothing() {
    let cases = [
        ("poller.db-wal", "pwrite64", "60+97"),
        ("poller.db-wal", "fsync", "3+5"),
        ("out.ndjson", "write", "1+2"),
        ("out.ndjson", "fdatasync", "1+2"),
    ];
    for (file, call, when) in cases {
        let ledger = Ledger::new(10, 0);
        let bench = Bench::new(&(ledger.source("s", "every = '20ms'\nsink = 'out'") + FILE_SINK));
        bench.once();
        let (path, inject) = (
            bench.path(file),
            format!("inject={call}:error=EIO:when={when}"),
        );
        // With -D the child is poller itself.
        let poller = bench.start_under(
            &[
                "strace",
                "-Dfqq",
                "-o",
                "/dev/null",
                "-P",
                path.to_str().unwrap(),
                "-e",
                &inject,
            ],
            &[],
        );
        bench.wait_for_log(if file == "out.ndjson" {
            "Input/output error"
        } else {
            "disk I/O error"
        });
        let length = ledger.len();
        wait_for(|| ledger.len() > length + 30);
        drop(poller);
        ledger.close();
        bench.polls(2);
        ledger.assert_exactly_once(&bench.file("out.ndjson").events(), 1);
    }
}

/// A checkpoint holds the file's length, and shows as text in the page that SQLite writes.
#[test]
#[ignore = "needs strace"]
fn a_delivery_is_recorded_only_after_its_bytes_are_synced() {
    let ledger = Ledger::new(10, 0);
    let bench = Bench::new(&(ledger.source("s", "every = '20ms'\nsink = 'out'") + FILE_SINK));
    let trace = "strace -Dfqqy -s 20000 -o trace -e trace=write,pwrite64,fdatasync -e inject=fdatasync:error=EIO:when=2+3";
    let poller = bench.start_under(&Vec::from_iter(trace.split(' ')), &[]);
    wait_for(|| {
        bench
            .file("stderr")
            .stdout
            .matches("delivering again")
            .count()
            >= 3
    });
    poller.stop(Signal::TERM);

    // As on Linux, a failed sync forgets which bytes were not saved.
    let (mut length, mut saved, mut unsaved_from, mut recorded) = (0, 0, None::<u64>, 0);
    let (trace, mut unfinished) = (bench.file("trace").stdout, HashMap::new());
    for line in trace.lines() {
        let (thread, call) = line
            .split_once(' ')
            .map(|(thread, call)| (thread, call.trim_start()))
            .unwrap();
        for checkpoint in call
            .split(r#"\"length\":"#)
            .skip(1)
            .filter(|_| call.contains("poller.db-wal>"))
        {
            recorded = recorded.max(checkpoint.split(',').next().unwrap().parse().unwrap_or(0));
            assert!(
                recorded <= saved,
                "{recorded} bytes are recorded, and {saved} synced"
            );
        }
        if let Some(start) = call.strip_suffix(" <unfinished ...>") {
            unfinished.insert(thread, start);
            continue;
        }
        let call = match call.split_once(" resumed>") {
            Some((_, end)) => unfinished[thread].to_owned() + end,
            None => call.into(),
        };
        let Some((call, result)) = call
            .rsplit_once(" = ")
            .filter(|_| call.split(',').next().unwrap().contains("out.ndjson>"))
        else {
            continue;
        };
        match (call.split('(').next().unwrap(), result.parse::<u64>()) {
            ("write", Ok(written)) => {
                unsaved_from.get_or_insert(length);
                length += written;
            }
            ("pwrite64", Ok(_)) => {
                let offset = call
                    .trim_end()
                    .trim_end_matches(')')
                    .rsplit(' ')
                    .next()
                    .unwrap()
                    .parse()
                    .unwrap();
                unsaved_from = Some(unsaved_from.map_or(offset, |from| from.min(offset)));
            }
            ("fdatasync", Ok(_)) if unsaved_from.is_some_and(|from| from <= saved) => {
                (saved, unsaved_from) = (length, None)
            }
            _ => unsaved_from = None,
        }
    }
    assert_eq!(
        recorded,
        fs::metadata(bench.path("out.ndjson")).unwrap().len()
    );
}
