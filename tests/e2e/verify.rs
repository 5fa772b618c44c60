//! `poller verify` finds each mistake, its fix mends it, and a sound source gets no finding.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use serde_json::{Value, json};

use crate::bench::*;
use crate::init::things;
use crate::programs::shell;
use crate::server::*;

const SOUND: [&str; 4] = [
    "split = '.[]'",
    "key = '.id'",
    "watermark = '.updated_at'",
    "query.since = '{{ watermark }}'",
];

fn filtered(request: &Request, field: &str) -> Vec<Value> {
    let since = request.query("since").unwrap_or_default();
    things(20)
        .into_iter()
        .filter(|row| row[field].as_str().unwrap() >= since.as_str())
        .collect()
}

fn findings(bench: &Bench, status: i32) -> Vec<Value> {
    let report = bench
        .poller(&["verify", "s", "--json"], status)
        .events()
        .remove(0);
    assert!(
        report["requests"].as_u64() <= Some(60) && report["error"].is_null(),
        "{report}"
    );
    assert!(!bench.path("poller.db").exists());
    report["findings"].as_array().unwrap().clone()
}

/// Checks that there is one finding, with this fix, and none once the config has the fix's lines.
#[track_caller]
fn is_found_and_mended(api: &Server, lines: &[&str], kind: &str, fix: &str) {
    let bench = Bench::source(&api.url, lines);
    let found = findings(&bench, 1);
    let summary = Vec::from_iter(
        found
            .iter()
            .map(|finding| json!([finding["kind"], finding["fix"]])),
    );
    assert_eq!(summary, [json!([kind, fix])], "{found:?}");
    let key = |line: &str| line.split(" =").next().unwrap().to_owned();
    let kept = lines
        .iter()
        .filter(|line| fix.lines().all(|new| key(new) != key(line)));
    bench.edit(&api.url, &Vec::from_iter(kept.copied().chain([fix])));
    assert_eq!(findings(&bench, 0), [] as [Value; 0]);
}

#[test]
fn a_filter_on_another_field() {
    let api = Server::new(|request| json!(filtered(request, "created_at")));
    is_found_and_mended(
        &api,
        &SOUND,
        "missed_items",
        "watermark = \".created_at\"\nresync = \"1h\"",
    );
}

#[test]
fn a_filter_in_another_zone() {
    let api = Server::new(|request| {
        let time = |text: &str| DateTime::parse_from_rfc3339(text).ok();
        let since = time(&request.query("since").unwrap_or_default())
            .map(|since| since + TimeDelta::hours(5));
        json!(Vec::from_iter(
            things(20)
                .into_iter()
                .filter(|row| time(row["updated_at"].as_str().unwrap()) >= since)
        ))
    });
    is_found_and_mended(&api, &SOUND, "missed_items", "lookback = \"1d\"");
}

#[test]
fn a_watermark_or_a_window_that_is_ignored() {
    let api = Server::always(json!(things(20)));
    let token = [
        "split = '.[]'",
        "key = '.id'",
        "response_watermark = '\"abc\"'",
        "query.since = '{{ watermark }}'",
    ];
    let window = [
        "split = '.[]'",
        "key = '.id'",
        "window = '1d'",
        "initial_watermark = '2026-01-01'",
        "query.from = '{{ window.start }}'",
    ];
    for lines in [&SOUND[..], &token, &window] {
        let found = findings(&Bench::source(&api.url, lines), 1);
        assert_eq!(
            Vec::from_iter(found.iter().map(|finding| &finding["kind"])),
            ["watermark_ignored"]
        );
    }
}

#[test]
fn a_key_that_repeats_on_a_page_or_between_pages() {
    let api = Server::new(|request| json!(filtered(request, "updated_at")));
    is_found_and_mended(
        &api,
        &[SOUND[0], "key = '.name'", SOUND[2], SOUND[3]],
        "key_not_unique",
        "key = \".id\"",
    );
    let api = Server::new(|request| {
        let shop = request.count("shop");
        json!({"items": [{"id": 1, "shop": shop}, {"id": 2, "shop": shop}], "next": (shop == 0).then_some("?shop=1")})
    });
    is_found_and_mended(
        &api,
        &[SPLIT, "key = '.id'", "next_url = '.next'"],
        "key_not_unique",
        "key = \"[.id, .shop]\"",
    );
}

#[test]
fn a_field_that_differs_in_every_response() {
    let api = Server::new(|request| {
        let mut rows = filtered(request, "updated_at");
        let second = Utc::now().timestamp();
        rows.iter_mut()
            .for_each(|row| row["files"] = json!([{"url": format!("/file?expires={second}")}]));
        json!(rows)
    });
    for lines in [&SOUND[..], &[SOUND[0], "dedupe = 'changes'"]] {
        is_found_and_mended(
            &api,
            lines,
            "volatile_content",
            "compare = \"del(.files[]?.url)\"",
        );
    }
}

#[test]
fn pages_that_are_not_read() {
    let api = Server::new(|request| {
        let start = request.count("at");
        let next = (start < 20).then(|| format!("/?at={}", start + 10));
        json!({"items": things(30)[start..start + 10], "paging": {"next": next}})
    });
    for hook in [
        "",
        "next_url = '.next'",
        "next_url = 'select($page < 2) | .paging.next'",
    ] {
        is_found_and_mended(
            &api,
            &[SPLIT, "key = '.id'", hook],
            "unread_pages",
            "next_url = \".paging.next\"",
        );
    }
}

#[test]
fn a_total_that_the_poll_does_not_reach() {
    // The server caps the size of a page, and counts its pages from zero.
    let api = Server::new(
        |request| json!({"items": Vec::from_iter(things(35).into_iter().skip(request.count("page") * 10).take(10)), "total_count": 35}),
    );
    let fix = "next_cursor = \"select($count > 0) | $page\"\nquery.page = \"{{ cursor }}\"";
    for hook in ["", "next_cursor = 'select($count == 100) | $page'"] {
        is_found_and_mended(&api, &[SPLIT, "key = '.id'", hook], "unread_pages", fix);
    }
}

#[test]
fn a_sound_source_has_no_finding_while_its_data_changes() {
    let table = Mutex::new(things(40));
    let api = Server::new(move |request| {
        // Each request finds an item edited, one deleted and one added.
        let mut table = table.lock().unwrap();
        let now = json!(Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true));
        let [edited, deleted] =
            [(); 2].map(|()| (table[39]["id"].as_u64().unwrap() as usize * 7) % 39);
        (table[edited]["name"], table[edited]["updated_at"]) =
            (table[39]["id"].clone(), now.clone());
        table.remove((deleted + 11) % 39);
        let id = table[38]["id"].as_u64().unwrap() + 1;
        table.push(json!({"id": id, "name": "new", "created_at": now, "updated_at": now}));
        let since = request.query("since").unwrap_or_default();
        let rows = table
            .iter()
            .filter(|row| row["updated_at"].as_str().unwrap() >= since.as_str());
        json!(Vec::from_iter(rows.skip(request.count("offset")).take(15)))
    });
    let paging =
        "query.offset = '{{ cursor }}'\nnext_cursor = 'select($count > 0) | $total + $count'";
    assert_eq!(
        findings(
            &Bench::source(&api.url, &[&SOUND[..], &[paging]].concat()),
            0
        ),
        [] as [Value; 0]
    );
}

#[test]
fn rows_that_are_replaced_or_differ_by_window_are_no_finding() {
    let count = AtomicUsize::new(0);
    let log = Server::new(move |_| {
        json!([(); 3].map(
            |()| json!({"id": count.fetch_add(1, Ordering::Relaxed), "level": "info", "host": "a"})
        ))
    });
    assert_eq!(
        findings(&Bench::source(&log.url, &SOUND[..2]), 0),
        [] as [Value; 0]
    );
    let report = Server::new(|request| {
        json!([1, 2].map(|id| json!({"id": id, "day": request.query("from")})))
    });
    let window =
        "window = '1d'\ninitial_watermark = '2026-01-01'\nquery.from = '{{ window.start }}'";
    assert_eq!(
        findings(
            &Bench::source(&report.url, &[SOUND[0], SOUND[1], window]),
            0
        ),
        [] as [Value; 0]
    );
}

#[test]
fn a_token_for_the_next_poll_is_no_unread_page() {
    let api = Server::new(
        |request| json!({"items": if request.query("after").is_some() { vec![] } else { things(5) }, "next": "t5"}),
    );
    let lines = [
        SPLIT,
        "key = '.id'",
        "response_watermark = '.next'",
        "query.after = '{{ watermark }}'",
    ];
    assert_eq!(
        findings(&Bench::source(&api.url, &lines), 0),
        [] as [Value; 0]
    );
}

#[test]
fn a_source_that_cannot_be_polled_gets_an_error() {
    let count = AtomicUsize::new(0);
    for (api, message) in [
        (Server::always(Reply::empty(401)), "401"),
        (
            Server::always(Reply::raw("text/html", "<html>Sign in</html>")),
            "text/html",
        ),
        (Server::always(json!({"state": "up"})), ".items"),
        (
            Server::new(
                move |request| json!({"items": [{"id": count.fetch_add(1, Ordering::Relaxed)}], "next": format!("?n={}", request.count("n") + 1)}),
            ),
            "the list does not end",
        ),
    ] {
        let bench = Bench::source(&api.url, &[SPLIT, "key = '.id'", "next_url = '.next'"]);
        bench.poller(&["verify", "s"], 1).says(&[message]);
        assert!(api.count() <= 12);
    }
}

#[test]
fn a_post_is_not_repeated_without_consent() {
    let api = Server::always(json!(things(2)));
    let bench = Bench::source(&api.url, &["method = 'POST'", SOUND[0]]);
    bench.poller(&["verify", "s"], 2).says(&["POST", "--yes"]);
    assert_eq!(api.count(), 0);
    assert!(
        bench
            .poller(&["verify", "s", "--yes"], 0)
            .stdout
            .contains("s: no findings")
    );
}

#[test]
#[ignore = "needs script, for a terminal"]
fn a_terminal_is_asked_before_a_post_is_repeated() {
    let api = Server::always(json!(things(2)));
    let bench = Bench::source(&api.url, &["method = 'POST'", SOUND[0]]);
    let command = format!(
        "script -qec '{} verify s' /dev/null",
        env!("CARGO_BIN_EXE_poller")
    );
    shell(
        &bench,
        &format!("echo n | {command} | grep 'nothing was sent'"),
    );
    assert_eq!(api.count(), 0);
    shell(
        &bench,
        &format!("echo y | NO_PROXY=127.0.0.1 {command} | grep 'no findings'"),
    );
}
