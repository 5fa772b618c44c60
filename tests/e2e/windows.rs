//! Sources with `window`.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use chrono::Utc;
use serde_json::{Value, json};

use crate::bench::*;
use crate::client::*;
use crate::server::*;
use crate::table::NOTHING;
use crate::timeline::*;

const KEY: &str = "key = '.id'";

#[test]
fn windows_join_up_across_a_gap_and_the_next_poll_reads_only_the_lookback() {
    for parallel in ["parallel = 1", "parallel = 4"] {
        let timeline = Timeline::new([0, 9, 10]);
        let bench = timeline.source(&[KEY, parallel]);
        assert_eq!(bench.once().pluck("id"), json!([0, 9, 10]));
        let mut windows = Vec::from_iter(timeline.api.requests().iter().map(window_of));
        windows.sort_by_key(|window| window.start);
        assert_eq!((windows.len(), windows[0].start), (11, timeline.origin));
        assert!(windows.is_sorted_by(|a, b| a.end == b.start && a.end - a.start == DAY));
        let reached = watermark(&bench);
        assert!((windows[10].end - 1..=Utc::now().timestamp()).contains(&reached));

        timeline
            .rows()
            .push(json!({"id": "late", "at": reached - 50}));
        assert_eq!(bench.once().pluck("id"), json!(["late"]));
        let again = Vec::from_iter(timeline.api.requests()[11..].iter().map(window_of));
        assert_eq!((again.len(), again[0].start), (1, reached - 60));
    }
}

#[test]
fn the_watermark_never_passes_the_clock_of_a_server_that_is_behind() {
    let timeline = Timeline::with_fault([], |_, _| {
        let date = SystemTime::now() - Duration::from_secs(2 * DAY as u64);
        let date = chrono::DateTime::<Utc>::from(date).to_rfc2822();
        Some(Reply::json(json!({"items": []})).header("Date", &date))
    });
    let bench = timeline.source(&["parallel = 16"]);
    bench.once();
    let lag = Utc::now().timestamp() - watermark(&bench);
    assert!((2 * DAY..2 * DAY + 120).contains(&lag), "{lag}");
}

#[test]
fn a_window_that_fails_holds_the_watermark_and_is_the_only_one_read_again() {
    let is_broken = Arc::new(AtomicBool::new(true));
    let broken = is_broken.clone();
    let timeline = Timeline::with_fault(0..10, move |_, day| {
        (day == 3 && broken.load(SeqCst)).then(|| Reply::empty(500))
    });
    let bench = timeline.source(&[KEY, QUICK_RETRY, "parallel = 3"]);
    let first = bench.once_failing();
    first.says(&[
        &format!("{} to {}", timeline.time(3), timeline.time(4)),
        "500",
    ]);
    assert_eq!(first.pluck("id"), json!([0, 1, 2, 4, 5, 6, 7, 8, 9]));
    assert_eq!(watermark(&bench), timeline.origin + 3 * DAY);

    is_broken.store(false, SeqCst);
    let asked = timeline.api.count();
    assert_eq!(bench.once().pluck("id"), json!([3]));
    assert_eq!(timeline.days_asked(asked), [3, 10]);
    assert!(watermark(&bench) > timeline.origin + 10 * DAY);
}

#[test]
fn an_empty_body_is_no_empty_window() {
    let timeline = Timeline::with_fault([0], |_, day| (day == 2).then(|| Reply::json("")));
    let bench = timeline.source(&[KEY, NO_RETRY]);
    bench.once_failing();
    assert_eq!(watermark(&bench), timeline.origin + 2 * DAY);
}

#[test]
fn a_crash_leaves_only_the_unfinished_windows_and_the_progress_is_shown() {
    let is_stuck = Arc::new(AtomicBool::new(true));
    let stuck = is_stuck.clone();
    let timeline = Timeline::with_fault(0..10, move |_, day| {
        (day == 5 && stuck.load(SeqCst)).then(|| Reply::json("{}").fault(Fault::Stall))
    });
    let bench = timeline.source(&[KEY, ADMIN]);
    let poller = bench.start(&[]);
    wait_for(|| bench.state()["watermark"] == timeline.origin + 5 * DAY);
    let shown = Client::of_admin(&bench, 1).get("/api/sources/s")["source"]["progress"].take();
    for progress in [shown, bench.state()["progress"].take()] {
        assert_eq!(progress[0]["kind"], "history");
        assert!((0.49..0.5).contains(&progress[0]["done"].as_f64().unwrap()));
        assert!(progress[0]["seconds_left"].is_u64());
    }
    let table = bench.poller(&["state"], 0).stdout;
    assert!(table.contains("s: history 49% done, about"), "{table}");
    wait_for(|| bench.state()["undelivered"] == 0);
    drop(poller);

    is_stuck.store(false, SeqCst);
    let asked = timeline.api.count();
    assert_eq!(bench.once().pluck("id"), json!([5, 6, 7, 8, 9]));
    assert_eq!(timeline.days_asked(asked), [5, 6, 7, 8, 9, 10]);
    assert_eq!(bench.state()["progress"], json!([]));
}

#[test]
fn a_fresh_version_does_not_wait_for_the_history_and_no_older_one_follows_it() {
    let has_seen_newest = Arc::new(AtomicBool::new(false));
    let timeline = Timeline::with_fault([8, 9], move |_, day| {
        if !has_seen_newest.fetch_or(day == 10, SeqCst) {
            sleep(Duration::from_millis(400));
        }
        None
    });
    let fresh = json!({"id": 8, "at": timeline.origin + 10 * DAY + 60});
    timeline.rows().push(fresh.clone());
    let bench = timeline.source(&[KEY, "every = '1h'", ADMIN]);
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    wait_for(|| admin.metric("poller_polls_total{source=\"s\"}") == Some(1.0));
    wait_for(|| bench.file("stdout").events().len() == 2);
    assert_eq!(
        bench.file("stdout").data(),
        json!([fresh, timeline.rows()[1]])
    );
    let skipped = admin.metric("poller_items_skipped_total{source=\"s\"}");
    assert!(skipped >= Some(1.0));
}

#[test]
fn identical_items_of_two_windows_both_count_and_the_lookback_repeats_none() {
    for dedupe in ["dedupe = 'changes'", "dedupe = 'off'"] {
        let timeline = Timeline::new([2, 4, 9]);
        timeline
            .rows()
            .push(json!({"at": Utc::now().timestamp() - 5}));
        let keys = timeline
            .keys()
            .replace(SPLIT, "split = '.items[] | \"same\"'");
        let bench = Bench::source(&timeline.api.url, &[&keys, dedupe, "lookback = '9d'"]);
        assert_eq!(
            bench.polls(2),
            json!([["same", "same", "same", "same"], []]),
            "{dedupe}"
        );
    }
}

#[test]
fn a_resync_in_windows_finds_deletions_but_not_in_a_window_that_has_failed() {
    let is_broken = Arc::new(AtomicBool::new(false));
    let broken = is_broken.clone();
    let timeline = Timeline::with_fault(0..10, move |_, day| {
        (day == 6 && broken.load(SeqCst)).then(|| Reply::empty(500))
    });
    let bench = timeline.source(&[
        KEY,
        NO_RETRY,
        "deletes = true\nresync = '24h'\nparallel = 4",
    ]);
    bench.once();
    timeline.rows().remove(2);
    is_broken.store(true, SeqCst);
    bench.poller(&["resync", "s"], 0);
    for _ in 0..3 {
        assert_eq!(bench.once_failing().changes(), NOTHING);
    }
    is_broken.store(false, SeqCst);
    let changes = Vec::from_iter((0..3).flat_map(|_| bench.once().changes()));
    assert_eq!(changes, ["deleted 2"]);
}

#[test]
fn skip_existing_leaves_out_the_whole_history() {
    let timeline = Timeline::new(0..=10);
    let bench = timeline.source(&[KEY, "skip_existing = true"]);
    assert_eq!(bench.once().changes(), NOTHING);
    let now = Utc::now().timestamp();
    timeline.rows().push(json!({"id": "new", "at": now}));
    assert_eq!(bench.once().changes(), ["created new"]);
}

#[test]
fn each_run_of_a_chain_has_windows_of_its_own() {
    let timeline = Timeline::new([1, 8]);
    let parents = Arc::new(Mutex::new(json!([{"id": "a"}])));
    let served = parents.clone();
    let api = Server::new(move |_| served.lock().unwrap().clone());
    let child = format!(
        "[sources.child]\nfor_each = 's'\nurl = '{}/{{{{ key }}}}'\n{}\n{KEY}\nparallel = 4",
        timeline.api.url,
        timeline.keys()
    );
    let bench = Bench::source(&api.url, &["split = '.[]'", KEY, &child]);
    assert_eq!(bench.once().changes(), ["created a/1", "created a/8"]);
    *parents.lock().unwrap() = json!([{"id": "a", "edited": true}, {"id": "b"}]);
    let asked = timeline.api.count();
    assert_eq!(bench.once().changes(), ["created b/1", "created b/8"]);
    assert_eq!(timeline.api.count() - asked, 1 + 11);

    let [from, to] = [1, 2].map(|day| timeline.time(day));
    bench.poller(
        &[
            "backfill", "child", "--from", &from, "--to", &to, "--resend",
        ],
        0,
    );
    *parents.lock().unwrap() = json!([{"id": "a"}, {"id": "b"}]);
    assert_eq!(bench.once().pluck("id"), json!([1]));
}

#[test]
fn a_row_that_changes_between_two_readings_of_a_window_is_delivered_in_both_versions() {
    let timeline = Timeline::with_fault([], |request, day| {
        let version = if request.number <= 2 { 1 } else { 2 };
        let body = match request.count("offset") {
            0 => json!({"items": [{"id": 1, "version": version}, {"id": 2}], "next": 2}),
            _ => json!({"items": [{"id": 3}]}),
        };
        (day == 0).then(|| body.into())
    });
    let changes = timeline.source(&[KEY]).once().changes();
    assert_eq!(
        changes,
        ["created 1", "created 2", "created 3", "updated 1"]
    );
}

#[test]
fn a_window_of_days_follows_the_time_zone_and_hooks_see_it() {
    let api = Server::always(json!([1]));
    let bench = Bench::source(
        &api.url,
        &[
            "method = 'POST'\njson = { range = '{{ window }}' }\nsplit = '$window'",
            "window = '7d'\ninitial_watermark = '2026-03-23'\ntimezone = 'Europe/Berlin'",
        ],
    );
    let first = json!({"start": "2026-03-23", "end": "2026-03-30"});
    let trial = bench.poller(&["try", "s"], 0).stdout;
    assert!(trial.contains("2026-03-23 to 2026-03-30"), "{trial}");
    assert_eq!(api.count(), 1);
    let windows = bench.once().data();
    assert_eq!(windows[0], first);
    assert_eq!(
        windows[1],
        json!({"start": "2026-03-30", "end": "2026-04-06"})
    );
    let sent = api.requests()[1..]
        .iter()
        .map(|request| request.json()["range"].take())
        .collect::<Value>();
    assert_eq!(sent, windows);
}

#[test]
fn a_window_that_is_spelt_from_the_watermark_is_pointed_to_the_key() {
    let source = |to: &str| {
        let query = format!("query = {{ from = '{{{{ watermark }}}}', to = \"{to}\" }}");
        let rest = "watermark = '.at'\ninitial_watermark = '2026-01-01'";
        Bench::source("http://127.0.0.1:1", &[&query, rest]).poller(&["check"], 0)
    };
    source("{{ watermark | shift('7d') }}").says(&["stalls", "`window`"]);
    assert!(!source("{{ now }}").stderr.contains("window"));
}

#[test]
fn giving_up_on_a_window_moves_the_watermark_past_those_that_are_done() {
    let timeline = Timeline::with_fault([], |_, day| (day == 1).then(|| Reply::empty(400)));
    let bench = timeline.source(&[]);
    bench.once_failing();
    bench.poller(&["state", "set", "s", &timeline.time(2)], 0);
    bench.once();
    assert!(watermark(&bench) > timeline.origin + 10 * DAY);
}

#[test]
fn a_lookback_of_several_windows_delivers_no_version_twice() {
    let timeline = Timeline::new([7, 8]);
    timeline.rows()[1]["id"] = 7.into();
    let bench = timeline.source(&[KEY, "lookback = '4d'"]);
    assert_eq!(bench.once().changes(), ["created 7", "updated 7"]);
    for _ in 0..3 {
        sleep(Duration::from_secs(1));
        assert_eq!(bench.once().changes(), NOTHING);
    }
}

#[test]
fn a_row_that_appears_while_a_busy_window_is_read_again_is_not_passed() {
    let late_time = OnceLock::new();
    let readings = AtomicUsize::new(0);
    let api = Server::new(move |request| {
        let window = window_of(request);
        let late_time = *late_time.get_or_init(|| window.end - 1);
        if request.count("offset") > 0 {
            return json!({"items": [{"id": "c"}, {"id": "d"}]});
        }
        let reading = readings.fetch_add(1, SeqCst);
        if reading == 2 {
            sleep(Duration::from_secs(3));
        }
        match reading {
            // The first page keeps changing, and a row can hide behind it in each reading.
            0..6 => json!({"items": [{"id": reading}, {"id": "b"}], "next": 2}),
            _ if window.contains(&late_time) => json!({"items": [{"id": "late"}]}),
            _ => json!({"items": []}),
        }
    });
    let mut timeline = Timeline::new([]);
    timeline.origin = Utc::now().timestamp() - HOUR;
    let bench = Bench::source(&api.url, &[&timeline.keys(), KEY, "lookback = '2s'"]);
    bench.once();
    assert_eq!(api.count(), 12);
    assert_eq!(bench.once().changes(), ["created late"]);
    let [first, next] = [0, 12].map(|index| window_of(&api.requests()[index]));
    assert_eq!(next.start, first.end - 3);
}

#[test]
fn a_date_header_that_is_ahead_loses_no_item() {
    let timeline = Timeline::new([]);
    let api = Server::new(|request| {
        let date = Utc::now() + Duration::from_secs(3 * DAY as u64);
        let has_item = request.number > 20 && window_of(request).contains(&Utc::now().timestamp());
        let items = Vec::from_iter(has_item.then_some(json!({"id": 1})));
        Reply::json(json!({"items": items})).header("Date", &date.to_rfc2822())
    });
    let bench = Bench::source(&api.url, &[&timeline.keys(), KEY]);
    bench.once().says(&["clock is", "ahead"]);
    let changes = Vec::from_iter((0..8).flat_map(|_| bench.once().changes()));
    assert_eq!(changes, ["created 1"]);
    assert!(watermark(&bench) <= Utc::now().timestamp());
}

#[test]
fn a_window_that_always_asks_for_a_pause_holds_up_no_other() {
    let timeline = Timeline::with_fault([0, 5], |_, day| {
        (day == 1).then(|| Reply::empty(503).header("Retry-After", "1"))
    });
    let bench = timeline.source(&[KEY, NO_RETRY]);
    assert_eq!(bench.once_failing().pluck("id"), json!([0, 5]));
    assert!(timeline.api.gaps()[1] >= 1000);
}

#[test]
fn a_window_without_content_deletes_no_key_from_before_the_source_had_windows() {
    let timeline = Timeline::with_fault([1, 2], |request, day| match request.query("to") {
        None => Some(json!({"items": [{"id": 1}, {"id": 2}]}).into()),
        Some(_) => (day == 2).then(|| Reply::empty(204)),
    });
    let bench = Bench::source(&timeline.api.url, &[SPLIT, KEY, "deletes = true"]);
    bench.once();
    bench.edit(
        &timeline.api.url,
        &[&timeline.keys(), KEY, "deletes = true\nresync = '1ms'"],
    );
    let changes = Vec::from_iter((0..4).flat_map(|_| bench.once().changes()));
    assert_eq!(changes, ["updated 1"]);
}

#[test]
fn skip_existing_delivers_what_arrives_while_the_history_is_read() {
    let rounds = AtomicUsize::new(0);
    let timeline = Timeline::with_fault([], move |_, day| {
        if day < 10 {
            sleep(Duration::from_millis(300));
            return None;
        }
        let items = (0..=rounds.fetch_add(1, SeqCst).min(1)).map(|id| json!({"id": id}));
        Some(json!({"items": Vec::from_iter(items)}).into())
    });
    let bench = timeline.source(&[KEY, "skip_existing = true\nevery = '1h'"]);
    let _poller = bench.start(&[]);
    wait_for(|| bench.file("stdout").changes() == ["created 1"]);
}

#[test]
fn identical_items_are_counted_for_each_window() {
    let timeline = Timeline::new([6, 7, 7]);
    let keys = timeline.keys().replace(SPLIT, "split = '.items[] | 1'");
    let bench = Bench::source(&timeline.api.url, &[&keys, "lookback = '6d'"]);
    assert_eq!(bench.polls(2), json!([[1, 1, 1], []]));
    let second = timeline.rows()[0].clone();
    timeline.rows().push(second);
    assert_eq!(bench.polls(2), json!([[1], []]));
    backfill(&bench, &timeline, [0, 9], &[]);
    assert_eq!(bench.once().data(), json!([]));
}

#[test]
fn the_default_lookback_across_a_border_takes_one_request() {
    let timeline = Timeline::new([]);
    let origin = (Utc::now().timestamp() - 3 * DAY).to_string();
    let keys = timeline.keys().replace(&timeline.time(0), &origin);
    let bench = Bench::source(&timeline.api.url, &[&keys]);
    bench.polls(2);
    assert_eq!(timeline.api.count(), 4 + 1);
}
