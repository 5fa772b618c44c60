//! Resyncs, and the operator's other commands beside a running poller.

use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::bench::*;
use crate::client::*;
use crate::server::*;
use crate::table::*;

const DAILY: &str = "deletes = true\nresync = '24h'";

fn dated(rows: &[(u64, u64)]) -> Vec<Value> {
    rows.iter()
        .map(|(id, at)| json!({"id": id, "at": at}))
        .collect()
}

#[test]
fn a_resync_finds_late_rows_and_deletions_and_the_watermark_stays() {
    let table = Table::new(dated(&[(1, 10), (2, 20), (3, 30)]));
    let bench = table.source(&[INCREMENTAL, DAILY]);
    bench.once();
    *table.rows() = dated(&[(4, 5), (2, 20)]);
    assert_eq!(bench.once().changes(), NOTHING);
    bench.poller(&["resync", "s"], 0);
    assert_eq!(
        bench
            .once()
            .says(&["a resync, which found 1 item"])
            .changes(),
        ["created 4", "deleted 1", "deleted 3"]
    );
    let state = bench.state();
    assert_eq!(
        json!([state["watermark"], state["last_resync"]["missed"]]),
        json!([30, 1])
    );
    bench.once();
    assert_eq!(
        table.api.targets(),
        [
            "/",
            "/?since=30",
            "/",
            "/?since=5",
            "/?since=20",
            "/?since=30"
        ]
    );
}

#[test]
fn a_resync_comes_on_its_schedule_and_the_poll_after_it_takes_the_second_look() {
    let table = Table::new(dated(&[(1, 10), (2, 20), (3, 30), (4, 40)]));
    let paging = "query.limit = 2\nnext_url = '.next'";
    let bench = table.source(&[INCREMENTAL, paging, "deletes = true\nresync = '1ms'"]);
    bench.once();
    table.rows().remove(0);
    assert_eq!(bench.once().changes(), NOTHING);
    table.edit_source(&bench, &[INCREMENTAL, paging, DAILY]);
    assert_eq!(bench.once().changes(), ["deleted 1"]);
    bench.once();
    assert_eq!(table.api.requests().pop().unwrap().count("since"), 40);
}

#[test]
fn a_resync_sends_no_etag_and_one_that_keeps_failing_lets_other_polls_through() {
    let api = Server::new(|request| match (request.number, request.query("since")) {
        (1, _) | (_, Some(_)) => {
            Reply::from(json!({"items": dated(&[(1, 10)])})).header("ETag", "\"a\"")
        }
        _ => Reply::empty(400),
    });
    let bench = Bench::source(&api.url, &[KEYED, INCREMENTAL]);
    bench.polls(2);
    bench.poller(&["resync", "s"], 0);
    for status in [1, 1, 1, 0, 1] {
        bench.poller(&["run", "--once"], status);
    }

    let api = Server::always(Reply::from(json!({"items": rows([1])})).header("ETag", "\"a\""));
    let bench = Bench::source(&api.url, &[KEYED]);
    bench.polls(2);
    bench.poller(&["resync", "s"], 0);
    bench.polls(2);
    let is_conditional = api
        .requests()
        .into_iter()
        .map(|request| request.header("if-none-match").is_some());
    assert_eq!(Vec::from_iter(is_conditional), [false, true, false, true]);
}

#[test]
fn a_resync_that_keeps_failing_on_a_later_page_lets_other_polls_through() {
    let api = Server::new(|request| match (request.number, request.count("since")) {
        (1, _) => json!({"items": dated(&[(1, 10)])}).into(),
        (_, 10) => json!({"items": dated(&[(2, 20)])}).into(),
        _ if request.path() == "/more" => Reply::empty(503),
        _ => Reply::from(json!({"items": dated(&[(1, 10)]), "next": "/more"})),
    });
    let bench = Bench::source(
        &api.url,
        &[KEYED, INCREMENTAL, NO_RETRY, "next_url = '.next'"],
    );
    bench.once();
    bench.poller(&["resync", "s"], 0);
    for _ in 0..4 {
        bench.once_failing().says(&["page 2 of a resync"]);
    }
    assert_eq!(bench.once().changes(), ["created 2"]);
}

#[test]
fn a_resync_without_content_is_not_reported_as_done() {
    let api = Server::new(|request| match request.number {
        1 => json!({"items": dated(&[(1, 10)])}).into(),
        _ => Reply::empty(204),
    });
    let bench = Bench::source(&api.url, &[KEYED, INCREMENTAL, DAILY]);
    bench.once();
    bench.poller(&["resync", "s"], 0);
    bench.once().says(&["it is tried again"]);
    assert_eq!(bench.state()["last_resync"], Value::Null);
}

#[test]
fn a_source_that_pages_by_its_watermark_is_listed_to_its_end() {
    for watermark in ["watermark = '.at'", "response_watermark = '.items[-1].at'"] {
        let table = Table::new(Vec::from_iter(
            (1..=7).map(|id| json!({"id": id, "at": id})),
        ));
        let bench = table.source(&[SINCE, watermark, DAILY, "query.limit = 3"]);
        bench.polls(4);
        // An edited row is past the stored watermark, and so on the very last page.
        *table.rows() = dated(&[(1, 1), (3, 3), (4, 4), (6, 6), (7, 7), (2, 9)]);
        bench.poller(&["resync", "s"], 0);
        assert_eq!(bench.once().changes(), ["updated 2"]);
        assert_eq!(bench.once().changes(), ["deleted 5"]);
        assert_eq!(bench.once().changes(), NOTHING);
    }
}

/// A source of an API that serves the first three rows after the watermark.
fn by_watermark(rows: &Arc<Mutex<Vec<Value>>>, lines: &[&str]) -> (Server, Bench) {
    let rows = rows.clone();
    let is_reversed = lines.contains(&"reverse = true");
    let api = Server::new(move |request| {
        let rows = rows.lock().unwrap();
        let is_after = |row: &&Value| row["at"].as_u64().unwrap() > request.count("since") as u64;
        let mut page = Vec::from_iter(rows.iter().filter(is_after).take(3));
        if is_reversed {
            page.reverse();
        }
        if page.is_empty() {
            return Reply::empty(200);
        }
        json!(page).into()
    });
    let hooks = "split = '.[] | select(.hidden | not)'\nkey = '.id'";
    let bench = Bench::source(&api.url, &[&[hooks, INCREMENTAL, DAILY], lines].concat());
    (api, bench)
}

#[test]
fn paging_by_the_watermark_skips_no_tie_and_ends_on_each_keys_last_version() {
    for order in ["", "reverse = true"] {
        let rows = Arc::new(Mutex::new(dated(&[(1, 1), (2, 2)])));
        let (_api, bench) = by_watermark(&rows, &[order]);
        for more in [[(3, 3), (4, 3)], [(5, 5), (6, 6)], [(7, 7), (1, 8)]] {
            bench.once();
            rows.lock().unwrap().extend(dated(&more));
        }
        assert_eq!(bench.once().changes(), ["created 7", "updated 1"]);
        bench.poller(&["resync", "s"], 0);
        assert_eq!(bench.once().changes(), NOTHING);

        rows.lock().unwrap().retain(|row| row["id"] != 6);
        bench.poller(&["resync", "s"], 0);
        assert_eq!(bench.once().changes(), NOTHING);
        assert_eq!(bench.once().changes(), ["deleted 6"]);
    }
}

#[test]
fn a_full_response_that_is_filtered_out_is_not_the_end_of_the_list() {
    let rows = Arc::new(Mutex::new(dated(&[(1, 1), (2, 2), (3, 3), (4, 4)])));
    let (_api, bench) = by_watermark(&rows, &[]);
    bench.polls(2);
    for row in &mut rows.lock().unwrap()[..3] {
        row["hidden"] = true.into();
    }
    bench.poller(&["resync", "s"], 0);
    assert_eq!(bench.once().says(&["no whole listing"]).changes(), NOTHING);
}

#[test]
fn a_token_that_always_changes_does_not_keep_a_listing_going() {
    let api = Server::new(|request| {
        let last = if request.number == 1 { 2 } else { 1 };
        json!({"items": rows(1..=last), "token": request.number})
    });
    let bench = Bench::source(
        &api.url,
        &[KEYED, SINCE, DAILY, "response_watermark = '.token'"],
    );
    bench.once();
    bench.poller(&["resync", "s"], 0);
    assert_eq!(bench.once().changes(), ["deleted 2"]);
    assert_eq!(api.count(), 3);
}

#[test]
fn a_start_past_the_watermark_takes_the_watermark_along() {
    let table = Table::new(dated(&[(1, 1)]));
    let bench = table.source(&[INCREMENTAL, DAILY]);
    bench.once();
    table.edit_source(&bench, &[INCREMENTAL, DAILY, "initial_watermark = 10"]);
    bench.once();
    table.rows().extend(dated(&[(2, 2)]));
    assert_eq!(bench.once().changes(), NOTHING);
    assert_eq!(bench.state()["watermark"], 10);
}

#[test]
fn a_resync_of_a_history_repeats_no_old_version_and_loses_no_new_one() {
    for paging in ["", "query.limit = 2\nnext_url = '.next'"] {
        let table = Table::new(Vec::new());
        let bench = table.source(&[INCREMENTAL, paging, "deleted_when = '.gone'"]);
        for at in 1..=4 {
            table.rows().push(json!({"id": "a", "at": at}));
            table
                .rows()
                .push(json!({"id": "b", "at": at, "gone": at == 4}));
            bench.once();
        }
        table
            .rows()
            .extend([5, 6].map(|at| json!({"id": "a", "at": at})));
        bench.poller(&["resync", "s"], 0);
        let resync = bench.once();
        resync.says(&["found 0 items"]);
        assert_eq!(resync.changes(), ["updated a", "updated a"]);
    }
}

#[test]
fn an_edit_that_leaves_the_date_is_found_and_counted_on_any_page() {
    let table = Table::new(dated(&[(1, 10), (2, 20), (3, 30)]));
    let bench = table.source(&[INCREMENTAL, "query.limit = 2\nnext_url = '.next'"]);
    bench.once();
    table.rows()[0]["name"] = "edited".into();
    bench.poller(&["resync", "s"], 0);
    assert_eq!(
        bench.once().says(&["1 new", "found 1 item"]).changes(),
        ["updated 1"]
    );
}

#[test]
fn rows_before_a_later_start_are_not_taken_for_deleted() {
    let initial = |start| format!("{INCREMENTAL}\ninitial_watermark = {start}");
    let fallback = |start| INCREMENTAL.replace("}}", &format!("| default({start}) }}}}"));
    for (before, after) in [
        (initial(5), initial(15)),
        (fallback(5), fallback(15)),
        (INCREMENTAL.into(), initial(15)),
        (String::new(), initial(15)),
    ] {
        let table = Table::new(dated(&[(1, 10), (2, 20)]));
        let bench = table.source(&[&before, DAILY]);
        bench.once();
        table.edit_source(&bench, &[&after, DAILY]);
        assert_eq!(bench.once().says(&["dropped 1 key"]).changes(), NOTHING);
        bench
            .poller(&["state", "set", "s", "1"], 2)
            .says(&["would delete"]);
        bench.poller(&["state", "set", "s", "25"], 0);
    }
}

#[test]
fn an_earlier_start_brings_a_resync_and_keeps_the_keys() {
    let table = Table::new(dated(&[(1, 10), (2, 20), (3, 30)]));
    let bench = table.source(&[INCREMENTAL, DAILY, "initial_watermark = 15"]);
    bench.once();
    table.rows().remove(1);
    table.edit_source(&bench, &[INCREMENTAL, DAILY, "initial_watermark = 5"]);
    assert_eq!(bench.once().changes(), ["created 1", "deleted 2"]);
}

#[test]
fn the_watermark_cannot_be_set_before_a_computed_start() {
    let api = Server::always(Reply::from(json!({"items": []})));
    let start = r#"initial_watermark = "{{ now | shift('-1d') }}""#;
    let bench = Bench::source(&api.url, &[KEYED, INCREMENTAL, DAILY, start]);
    bench.once();
    bench
        .poller(&["state", "set", "s", "\"2020-01-01T00:00:00Z\""], 2)
        .says(&["would delete"]);
}

#[test]
fn a_resync_does_not_pass_the_tombstones_that_only_a_delta_has() {
    let api = Server::new(|request| match request.query("since").as_deref() {
        None => json!({"items": rows([1]), "token": request.number}),
        Some("1") => json!({"items": [{"id": 1, "gone": true}], "token": 9}),
        Some(_) => json!({"items": [], "token": 9}),
    });
    let lines = [
        KEYED,
        SINCE,
        "response_watermark = '.token'\ndeleted_when = '.gone'",
    ];
    let bench = Bench::source(&api.url, &lines);
    bench.once();
    bench.poller(&["resync", "s"], 0);
    bench.once();
    assert_eq!(bench.once().changes(), ["deleted 1"]);
}

#[test]
fn resend_delivers_each_item_once_more_even_if_the_pages_are_read_twice() {
    let table = Table::new(dated(&[(1, 10), (2, 20), (3, 30)]));
    let bench = table.source(&[INCREMENTAL, "query.limit = 2\nnext_url = '.next'"]);
    bench.once();
    table.rows().extend(dated(&[(4, 40)]));
    bench.poller(&["resync", "s", "--resend"], 0);
    assert_eq!(
        bench.once().says(&["1 new, 3 sent again"]).changes(),
        ["updated 1", "updated 2", "updated 3", "created 4"]
    );
    assert_eq!(bench.once().changes(), NOTHING);

    bench
        .poller(&["resync", "s", "--allow-deletes"], 2)
        .says(&["no `deletes`"]);
    table.edit_source(&bench, &[INCREMENTAL, "dedupe = 'off'"]);
    bench.poller(&["resync", "s"], 2).says(&["--resend"]);
}

#[test]
fn resync_set_and_reset_work_beside_a_running_poller() {
    let table = Table::new(dated(&[(1, 10), (2, 20)]));
    let bench = table.source(&[INCREMENTAL, DAILY, "every = '1h'", ADMIN]);
    let poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    let wait_for_events = |count| wait_for(|| bench.file("stdout").events().len() == count);
    wait_for_events(2);

    *table.rows() = dated(&[(3, 5), (2, 20)]);
    bench.poller(&["resync", "s"], 0);
    wait_for_events(4);
    let metrics = || admin.ask("GET", "/metrics", &[], "").1;
    wait_for(|| metrics().contains("poller_last_resync_timestamp_seconds{"));
    for line in [
        "resync_missed_items_total{source=\"s\"} 1",
        "deletions_total{source=\"s\"} 1",
    ] {
        assert!(metrics().contains(line), "{line}");
    }

    bench
        .poller(&["state", "set", "s", "7"], 0)
        .says(&["is now 7"]);
    assert_eq!(bench.state()["watermark"], 7);
    bench
        .poller(&["state", "reset", "s"], 0)
        .says(&["are forgotten"]);
    wait_for_events(6);
    poller.stop(Signal::TERM);
    assert_eq!(
        bench.file("stdout").changes()[2..],
        ["created 3", "deleted 1", "created 3", "created 2"]
    );
}

#[test]
fn a_reset_cuts_a_poll_short_and_starts_a_finished_wait_again() {
    let api = Server::new(|request| match request.path() {
        "/done" => Reply::json("true"),
        _ if request.query("since").is_some() => Reply::json("[]").fault(Fault::Stall),
        _ => json!({"items": dated(&[(1, 10)])}).into(),
    });
    let wait = format!("[sources.w]\nurl = '{}/done'\nuntil = '.'", api.url);
    let bench = Bench::source(&api.url, &[KEYED, INCREMENTAL, "every = '10ms'", &wait]);
    let _poller = bench.start(&[]);
    bench.wait_for_log("w: done");
    wait_for(|| api.targets().contains(&"/?since=10".into()));
    for source in ["s", "w"] {
        bench
            .poller(&["state", "reset", source], 0)
            .says(&["are forgotten"]);
    }
    wait_for(|| bench.file("stdout").events().len() == 4);
}
