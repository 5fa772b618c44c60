//! Silence is not taken for "nothing more": rows and items, and answers that only look like the end.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::bench::*;
use crate::dated_list::*;
use crate::server::*;

#[test]
fn a_filter_or_a_reshaping_in_split_does_not_change_the_count_of_rows() {
    for paging in [BY_NUMBER, BY_OFFSET] {
        for (split, ids) in [
            (
                ".items[] | select(.id != 2 and .id != 3)",
                json!([0, 1, 4, 5]),
            ),
            (".items | map(select(.id > 3)) | .[]", json!([4, 5])),
            (
                ".items[] | (., {id: (.id + 10)}) | select(.id > 4)",
                json!([10, 11, 12, 13, 14, 5, 15]),
            ),
        ] {
            let api = listing(&dated(6), 2, |_| {});
            let bench = Bench::source(&api.url, &[paging, &format!("split = '{split}'")]);
            assert_eq!(bench.once().pluck("id"), ids, "{split}");
        }
    }
}

#[test]
fn a_count_that_is_unclear_fails_the_poll_until_count_rows_says() {
    let api = Server::new(|request| {
        let lines = |order: usize| json!({"lines": [order * 10, order * 10 + 1]});
        json!({"items": Vec::from_iter((request.count("offset")..4).take(2).map(lines))})
    });
    let bench = Bench::source(&api.url, &[BY_OFFSET, "split = '.items[].lines[]'"]);
    assert_eq!(bench.once_failing().says(&["count_rows"]).stdout, "");
    bench.edit(
        &api.url,
        &[
            BY_OFFSET,
            "split = '.items[].lines[]'",
            "count_rows = '.items | length'",
        ],
    );
    assert_eq!(bench.once().data(), json!([0, 1, 10, 11, 20, 21, 30, 31]));
}

#[test]
fn a_tie_in_the_open_tick_survives_a_strict_filter() {
    for (earlier, open) in [
        ("2026-03-01T08:00:04Z", "2026-03-01T08:00:05Z"),
        ("2026-03-01T07:59", "2026-03-01T08:00"),
        ("2026-02-28", "2026-03-01"),
    ] {
        let api = Server::new(move |request| {
            let since = request.query("since").unwrap_or_default();
            let rows = [(1, earlier), (2, open), (3, open)]
                .into_iter()
                .take(request.number + 1);
            let rows = rows
                .filter(|row| *row.1 > *since)
                .map(|(id, at)| json!({"id": id, "at": at}));
            Reply::json(json!({"items": Vec::from_iter(rows)}))
                .header("Date", "Sun, 01 Mar 2026 08:00:05 GMT")
        });
        let bench = Bench::source(&api.url, &[SPLIT, SINCE, BY_TIME, "dedupe = 'off'"]);
        assert_eq!(ids_of_polls(&bench, 3), [1, 2, 3], "{open}");
    }
}

#[test]
fn a_304_on_a_full_page_does_not_hide_the_next() {
    let table = dated(2);
    let served = table.clone();
    let api = Server::new(move |request| match request.header("if-none-match") {
        Some(_) => Reply::empty(304),
        None => page_of(&served, 2, request).header("ETag", "\"rows\""),
    });
    let bench = Bench::source(&api.url, &[SPLIT, KEY, BY_LINK]);
    assert_eq!(ids_of_polls(&bench, 1), [0, 1]);
    table
        .lock()
        .unwrap()
        .push(json!({"id": 2, "at": minute(2)}));
    assert_eq!(ids_of_polls(&bench, 1), [2]);
}

#[test]
fn a_next_page_that_the_hook_misses_fails_the_poll() {
    for (reply, hook, offer) in [
        (
            Reply::json(json!({"items": [1], "next": "/b"})),
            "next_url = '.nxt'",
            ".next",
        ),
        (
            Reply::json(json!({"items": [1]})).header("Link", "</b>; rel=next"),
            "next_url = '.nxt'",
            "$links.next",
        ),
        (
            Reply::json(json!({"items": [1], "meta": {"next_cursor": "abc"}})),
            "query.c = '{{ cursor }}'\nnext_cursor = '.nxt'",
            ".meta.next_cursor",
        ),
    ] {
        let bench = Bench::source(
            &Server::always(reply).url,
            &[SPLIT, SINCE, "watermark = '.'", hook],
        );
        bench.once_failing().says(&[".nxt", offer]);
        assert_eq!(bench.state()["watermark"], Value::Null);
    }
}

#[test]
fn null_false_and_the_empty_text_replace_no_token() {
    let tokens = [json!("t1"), json!(""), json!(false), Value::Null];
    let api = Server::in_turn(tokens.map(|token| json!({"items": [], "token": token})));
    Bench::source(&api.url, &[SPLIT, SINCE, "response_watermark = '.token'"]).polls(5);
    assert_eq!(api.targets()[1..], ["/?since=t1"; 4]);
}

#[test]
fn a_204_ends_paging_only_where_the_hook_has_no_condition() {
    for (hook, items) in [
        ("select($page < 3) | $page", json!([1, 3])),
        ("$page", json!([1])),
    ] {
        let page = |item| Reply::json(json!({"items": [item]}));
        let api = Server::in_turn([page(1), Reply::empty(204), page(3)]);
        let paging = format!("query.day = '{{{{ page }}}}'\nnext_cursor = '{hook}'");
        assert_eq!(
            Bench::source(&api.url, &[SPLIT, &paging]).once().data(),
            items
        );
    }
}

#[test]
fn an_empty_200_moves_no_watermark() {
    let paging = "query.page = '{{ page }}'\nnext_cursor = 'select($page < 2) | $page'";
    let (full, empty) = (Reply::json(json!({"items": [9]})), Reply::empty(200));
    for (pages, status) in [([full.clone(), empty.clone()], 1), ([empty, full], 0)] {
        let api = Server::in_turn(pages);
        let bench = Bench::source(&api.url, &[SPLIT, SINCE, "watermark = '.'", paging]);
        assert_eq!(bench.poller(&["run", "--once"], status).data(), json!([9]));
        assert_eq!(bench.state()["watermark"], Value::Null);
    }
}

#[test]
fn a_202_is_retried_and_a_206_that_was_not_asked_for_fails() {
    let page = || Reply::json(json!({"items": [1]}));
    let api = Server::in_turn([Reply::json("{}").status(202), Reply::empty(202), page()]);
    assert_eq!(
        Bench::source(&api.url, &[SPLIT, QUICK_RETRY]).once().data(),
        json!([1])
    );

    let api = Server::always(page().status(206));
    assert_eq!(
        Bench::source(&api.url, &[SPLIT])
            .once_failing()
            .says(&["206"])
            .stdout,
        ""
    );
    for asking in ["headers.Range = 'items=0-0'", "success = '200,206'"] {
        assert_eq!(
            Bench::source(&api.url, &[SPLIT, asking]).once().data(),
            json!([1])
        );
    }
}

#[test]
fn a_status_under_empty_is_the_end_whatever_its_body() {
    let api = Server::new(|request| match request.count("page") {
        1 => Reply::json(json!({"items": [1, 2]})),
        _ => Reply::raw("text/html", "<h1>Not here").status(404),
    });
    let bench = Bench::source(
        &api.url,
        &[SPLIT, BY_NUMBER, "watermark = '.'", "empty = '404,410'"],
    );
    assert_eq!(
        (bench.once().data(), &bench.state()["watermark"]),
        (json!([1, 2]), &json!(2))
    );
}

#[test]
fn an_optional_list_may_be_missing_and_nothing_else() {
    let poll = |reply: Reply, status| {
        let bench = Bench::source(&Server::always(reply).url, &["split = '.r.items[]?'"]);
        bench.poller(&["run", "--once"], status).data()
    };
    for body in [json!({"r": {}}), json!({"r": {"items": null}})] {
        assert_eq!(poll(body.into(), 0), json!([]));
    }
    for body in [
        json!({"r": {"items": "try later"}}),
        json!({"r": {"items": 503}}),
    ] {
        assert_eq!(poll(body.into(), 1), json!([]));
    }
    assert_eq!(
        poll(Reply::raw("text/xml", "<r><items>a</items></r>"), 0),
        json!(["a"])
    );
}

#[test]
fn an_error_beside_an_empty_list_fails_unless_fail_when_decides() {
    let api = Server::always(json!({"items": [], "error": "quota exceeded"}));
    Bench::source(&api.url, &[SPLIT])
        .once_failing()
        .says(&["quota exceeded", "fail_when"]);
    Bench::source(&api.url, &[SPLIT, "fail_when = 'false'"]).once();
}

#[test]
fn a_position_on_the_server_is_no_circle_and_starts_again_after_a_lost_answer() {
    let (position, has_failed) = (Mutex::new(0), AtomicBool::new(false));
    let api = Server::new(move |request| {
        let mut position = position.lock().unwrap();
        *position = if request.query("scroll").is_some() {
            *position + 1
        } else {
            1
        };
        let items = Vec::from_iter((*position <= 5).then_some(json!({"id": *position})));
        let is_lost = *position == 4 && !has_failed.swap(true, Ordering::SeqCst);
        Reply::json(json!({"items": items, "scroll": "h"})).fault(is_lost.then_some(Fault::Cut))
    });
    let paging = "query.scroll = '{{ cursor }}'\nnext_cursor = 'select($count > 0) | .scroll'";
    let bench = Bench::source(&api.url, &[SPLIT, QUICK_RETRY, paging]);
    assert_eq!(ids_of_polls(&bench, 1), [1, 2, 3, 4, 5]);
}

#[test]
fn a_default_over_now_is_kept_until_a_reset_or_an_edit() {
    let now = "now | date(\"%s.%3f\")";
    for start in [
        format!("query.since = '{{{{ watermark | default({now}) }}}}'"),
        format!("{SINCE}\ninitial_watermark = '{{{{ {now} }}}}'"),
    ] {
        let api = Server::always(json!({"items": []}));
        let bench = Bench::source(&api.url, &[SPLIT, BY_TIME, &start]);
        bench.polls(2);
        bench.poller(&["state", "reset", "s"], 0);
        std::thread::sleep(std::time::Duration::from_secs(1));
        bench.polls(2);
        bench.edit(
            &api.url,
            &[
                SPLIT,
                BY_TIME,
                &start.replace("now", "now | shift(\"-1d\")"),
            ],
        );
        bench.once();
        let is_same = Vec::from_iter(api.targets().windows(2).map(|pair| pair[0] == pair[1]));
        assert_eq!(is_same, [true, false, true, false], "{:?}", api.targets());
        assert!(api.targets().iter().all(|target| target.ends_with(".000")));
    }
}

#[test]
fn omit_leaves_a_member_out_and_urlencode_encodes_once() {
    let api = Server::in_turn([json!({"items": [], "next": "b"}), json!({"items": []})]);
    let lines = [
        SPLIT,
        &format!("base_url = '{}'", api.url),
        "method = 'POST'\nnext_cursor = '.next'\ninitial_watermark = 'R&D #1'",
        "json = { size = 9, start = '{{ cursor | default(omit) }}' }",
    ];
    Bench::source("{{ '/search?q=' ~ (watermark | urlencode) }}", &lines).once();
    let bodies = Value::from_iter(api.requests().iter().map(Request::json));
    assert_eq!(bodies, json!([{"size": 9}, {"size": 9, "start": "b"}]));
    assert_eq!(api.requests()[0].query("q").unwrap(), "R&D #1");
}

#[test]
fn a_wrong_count_rows_or_a_split_that_hides_its_list_fails() {
    let api = Server::new(|request| {
        let orders = (request.count("offset")..4)
            .take(2)
            .map(|order| json!({"lines": [order, 9]}));
        json!({"orders": Vec::from_iter(orders), "total": 4})
    });
    for (lines, cause) in [
        (
            "split = '.orders[].lines[]'\ncount_rows = '.items'",
            "it is null",
        ),
        (
            "split = '.orders[].lines[]'\ncount_rows = '.total'",
            "not all",
        ),
        ("split = '.. | .lines? // empty | .[]'", "unclear"),
        ("split = '{all: [.orders[].lines]}'", "unclear"),
    ] {
        Bench::source(&api.url, &[BY_OFFSET, lines])
            .once_failing()
            .says(&[cause]);
    }
}

#[test]
fn a_lost_answer_for_the_second_page_of_a_scroll_loses_no_page() {
    // In the second case an earlier poll has shown that the server keeps the position.
    for lost_request in [2, 5] {
        let position = Mutex::new((0, 0));
        let api = Server::new(move |request| {
            let (poll, page) = &mut *position.lock().unwrap();
            *page = if request.path() == "/" { 0 } else { *page + 1 };
            *poll = usize::from(request.number > 3 && lost_request == 5);
            let body =
                json!({"items": [{"id": *poll * 3 + *page}], "next": (*page < 2).then_some("/h")});
            Reply::json(body).fault((request.number == lost_request).then_some(Fault::Cut))
        });
        let bench = Bench::source(&api.url, &[SPLIT, KEY, QUICK_RETRY, "next_url = '.next'"]);
        let polls = if lost_request == 2 { 1 } else { 2 };
        assert_eq!(
            ids_of_polls(&bench, polls),
            Vec::from_iter(0..3 * polls as u64)
        );
    }
}

#[test]
fn a_circle_is_found_though_a_field_differs_in_every_answer() {
    let api =
        Server::new(|request| json!({"items": [{"id": 1, "n": request.number}], "next": "/"}));
    Bench::source(&api.url, &[SPLIT, KEY, "next_url = '.next'"])
        .once_failing()
        .says(&["circle"]);
}
