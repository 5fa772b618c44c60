//! `poller backfill`, and windows that are sent again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use rustix::process::Signal;
use serde_json::json;

use crate::bench::*;
use crate::server::*;
use crate::table::NOTHING;
use crate::timeline::*;

const KEY: &str = "key = '.id'";

#[test]
fn a_backfill_delivers_what_has_changed_or_all_and_moves_no_watermark() {
    let timeline = Timeline::new(0..10);
    let bench = timeline.source(&[KEY, "every = '1h'"]);
    bench.once();
    timeline.rows()[3]["fixed"] = true.into();
    timeline.rows()[7]["fixed"] = true.into();
    backfill(&bench, &timeline, [2, 5], &[]);
    assert_eq!(bench.state()["progress"][0]["kind"], "backfill");
    let asked = timeline.api.count();
    assert_eq!(bench.once().changes(), ["updated 3"]);
    assert_eq!(timeline.days_asked(asked), [2, 3, 4, 10]);

    backfill(&bench, &timeline, [6, 8], &[]);
    bench.poller(&["backfill", "s", "--cancel"], 0);
    assert_eq!(bench.once().changes(), NOTHING);

    let poller = bench.start(&[]);
    bench.wait_for_log("polling 1 source");
    let before = watermark(&bench);
    backfill(&bench, &timeline, [1, 3], &["--resend"]);
    wait_for(|| bench.file("stdout").pluck("id") == json!([1, 2]));
    poller.stop(Signal::TERM);
    assert!(watermark(&bench) >= before);
}

#[test]
fn a_backfill_that_cannot_be_done_names_the_cause() {
    let timeline = Timeline::new([]);
    let bench = timeline.source(&["[sources.plain]\nurl = 'http://127.0.0.1:1'"]);
    for (source, from, to, cause) in [
        ("s", "2026-02-01", "2026-01-01", "has to be before --to"),
        ("s", "2026-01-01", "2026-01-01", "has to be before --to"),
        ("s", "yesterday", "2026-01-01", "--from needs a time"),
        ("s", "2999-01-01", "2999-02-01", "is in the future"),
        ("plain", "2026-01-01", "2026-02-01", "has no `window`"),
    ] {
        bench
            .poller(&["backfill", source, "--from", from, "--to", to], 2)
            .says(&[cause]);
    }
}

#[test]
fn a_backfill_resends_each_item_once_however_often_its_window_fails() {
    let is_broken = Arc::new(AtomicBool::new(false));
    let broken = is_broken.clone();
    let timeline = Timeline::with_fault([1, 1, 1], move |request, _| {
        (request.count("offset") > 0 && broken.load(SeqCst)).then(|| Reply::empty(400))
    });
    timeline.number_rows();
    let bench = timeline.source(&[KEY]);
    bench.once();
    is_broken.store(true, SeqCst);
    backfill(&bench, &timeline, [1, 2], &["--resend"]);
    assert_eq!(
        bench.once_failing().says(&["of a backfill"]).pluck("id"),
        json!([0, 1])
    );
    assert_eq!(bench.once_failing().pluck("id"), json!([]));
    bench.poller(&["backfill", "s", "--cancel"], 0);
    backfill(&bench, &timeline, [1, 2], &["--resend"]);
    assert_eq!(bench.once_failing().pluck("id"), json!([0, 1]));
    is_broken.store(false, SeqCst);
    assert_eq!(bench.once().pluck("id"), json!([2]));
    backfill(&bench, &timeline, [1, 2], &["--resend"]);
    assert_eq!(bench.once().pluck("id"), json!([0, 1, 2]));
}

#[test]
fn a_backfill_resends_nothing_twice_if_its_second_reading_fails() {
    for atomic in ["atomic = false", "atomic = true"] {
        let readings = AtomicUsize::new(0);
        let timeline = Timeline::with_fault([1, 1, 1], move |request, day| {
            let is_start = day == 1 && request.count("offset") == 0;
            (is_start && readings.fetch_add(1, SeqCst) == 3).then(|| Reply::empty(400))
        });
        timeline.number_rows();
        let bench = timeline.source(&[KEY, atomic]);
        bench.once();
        backfill(&bench, &timeline, [1, 2], &["--resend"]);
        assert_eq!(bench.once_failing().pluck("id"), json!([0, 1, 2]));
        assert_eq!(bench.once().pluck("id"), json!([]));
        backfill(&bench, &timeline, [1, 2], &["--resend"]);
        assert_eq!(bench.once().pluck("id"), json!([0, 1, 2]));
    }
}

#[test]
fn each_resync_resends_all_while_a_backfill_is_unfinished() {
    // Only the backfill asks for less than a day that is long past.
    let timeline = Timeline::with_fault([1, 1, 1], |request, day| {
        let is_backfill = day == 5 && window_of(request).count() < DAY as usize;
        is_backfill.then(|| Reply::empty(400))
    });
    timeline.number_rows();
    let bench = timeline.source(&[KEY]);
    bench.once();
    let [from, to] = [0, HOUR].map(|time| (timeline.origin + 5 * DAY + time).to_string());
    bench.poller(
        &["backfill", "s", "--from", &from, "--to", &to, "--resend"],
        0,
    );
    for _ in 0..2 {
        bench.poller(&["resync", "s", "--resend"], 0);
        assert_eq!(bench.once_failing().pluck("id"), json!([0, 1, 2]));
    }
}

#[test]
fn a_backfill_starts_no_earlier_than_a_unix_time_can() {
    let timeline = Timeline::new([]);
    let bench = timeline.source(&[KEY]);
    bench.poller(
        &[
            "backfill",
            "s",
            "--from",
            "1960-01-01",
            "--to",
            "1970-01-03",
        ],
        0,
    );
    bench.once();
    let early = timeline
        .api
        .requests()
        .into_iter()
        .filter(|request| request.count("to") as i64 <= 2 * DAY);
    assert!((2..=3).contains(&early.count()));
}
