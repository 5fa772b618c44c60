use serde_json::{Value, json};

use crate::bench::*;
use crate::server::*;

#[test]
fn a_response_watermark_travels_in_the_body_and_null_keeps_it() {
    let api = Server::in_turn([
        json!({"items": ["a"], "wm": 9}),
        json!({"items": ["b"], "wm": 0}),
        json!({"items": []}),
    ]);
    let bench = Bench::source(
        &api.url,
        &[
            "method = 'POST'",
            "json.wm = '{{ watermark }}'",
            SPLIT,
            "response_watermark = '.wm'",
        ],
    );
    assert_eq!(bench.polls(4), json!([["a"], ["b"], [], []]));
    assert_eq!(
        Value::from_iter(
            api.requests()
                .iter()
                .map(|request| request.json()["wm"].take())
        ),
        json!([null, 9, 0, 0])
    );
}

#[test]
fn the_greatest_item_watermark_is_sent_back_as_it_came() {
    for (marks, greatest) in [
        ("1, 3, null, 2", "3"),
        ("9007199254740993, 9007199254740992", "9007199254740993"),
        ("1.10, 1.09", "1.10"),
        (r#""99", "100", "9""#, "100"),
        (
            r#""2026-03-01T12:00:00+05:00", "2026-03-01T09:30:00.250+01:00""#,
            "2026-03-01T09:30:00.250+01:00",
        ),
        (
            r#""2026-03-01T08:00:00Z", "2226-03-01T08:00:00Z""#,
            "2026-03-01T08:00:00Z",
        ),
    ] {
        let api = Server::in_turn([Reply::json(format!("[{marks}]")), Reply::json("[0]")]);
        let bench = Bench::source(
            &api.url,
            &[SINCE, "split = '.[] | {at: .}'", "watermark = '.at'"],
        );
        assert_eq!(bench.once().events().len(), marks.split(',').count());
        bench.polls(2);
        let sent: Vec<_> = api
            .requests()
            .iter()
            .map(|request| request.query("since"))
            .collect();
        assert_eq!(sent, [None, Some(greatest.into()), Some(greatest.into())]);
    }
}

#[test]
fn the_servers_clock_says_what_is_in_the_future() {
    let items = json!({"items": ["2020-01-01T08:00:00Z", "2020-01-01T09:00:01Z"]});
    let api = Server::always(Reply::json(items).header("Date", "Wed, 01 Jan 2020 09:00:00 GMT"));
    let bench = Bench::source(&api.url, &[SPLIT, "watermark = '.'"]);
    assert_eq!(bench.once().events().len(), 2);
    assert_eq!(bench.state()["watermark"], "2020-01-01T08:00:00Z");
}

#[test]
fn an_expired_token_resets_the_watermark_once_and_keeps_the_keys() {
    let api = Server::in_turn([
        json!({"items": [1], "delta": "/d?token=a%2B"}).into(),
        Reply::empty(410),
        json!({"items": [1, 2], "delta": "/d?token=b"}).into(),
        Reply::empty(410),
    ]);
    let lines = [
        &format!("base_url = '{}'", api.url),
        SPLIT,
        "key = '.'",
        "response_watermark = '.delta'",
        "reset_when = '$status == 410'",
    ];
    let bench = Bench::source("{{ watermark | default('/d') }}", &lines);
    assert_eq!(bench.polls(2), json!([[1], [2]]));
    bench.once_failing().says(&["reset again"]);
    assert_eq!(
        api.targets(),
        ["/d", "/d?token=a%2B", "/d", "/d?token=b", "/d"]
    );
}

#[test]
fn no_content_is_no_items() {
    let api = Server::in_turn([
        json!({"items": [1], "wm": "a"}).into(),
        Reply::empty(204),
        Reply::empty(200),
        Reply::empty(304),
    ]);
    let bench = Bench::source(
        &api.url,
        &[
            SPLIT,
            "response_watermark = '.wm'",
            "fail_when = '.items | not'",
        ],
    );
    assert_eq!(bench.polls(4), json!([[1], [], [], []]));
    assert_eq!(bench.state()["watermark"], "a");
}

#[test]
fn a_later_page_cannot_carry_the_watermark_past_the_first_requests_start() {
    let api = Server::new(|request| match request.number {
        1 => {
            std::thread::sleep(std::time::Duration::from_millis(300));
            Reply::json(json!({"items": ["2020-01-01T08:00:00Z"], "next": "/2"}))
                .header("Date", "Wed, 01 Jan 2020 09:00:00 GMT")
        }
        _ => json!({"items": ["2020-01-01T08:59:59.9Z"]}).into(),
    });
    let bench = Bench::source(&api.url, &[SPLIT, "watermark = '.'", "next_url = '.next'"]);
    bench.once();
    assert_eq!(bench.state()["watermark"], "2020-01-01T08:00:00Z");
}

#[test]
fn an_odd_value_does_not_freeze_the_watermark() {
    let api = Server::in_turn([
        json!({"items": [5, "n/a", []]}),
        json!({"items": ["n/a", "none"]}),
        json!({"items": [9]}),
    ]);
    let bench = Bench::source(
        &api.url,
        &[
            SINCE,
            SPLIT,
            "watermark = '.'",
            "initial_watermark = '2020-01-01'",
        ],
    );
    bench.once();
    bench.once().says(&["the watermark stays 5"]);
    bench.polls(2);
    assert_eq!(
        api.targets(),
        ["/?since=2020-01-01", "/?since=5", "/?since=5", "/?since=9"]
    );
}

#[test]
fn lookback_sets_the_request_back_and_the_watermark_stays() {
    for (unit, mark, sent) in [
        (
            "",
            json!("2026-03-01T08:10:00.5+01:00"),
            "2026-03-01T08:05:00.5+01:00",
        ),
        (
            "watermark_unit = 'ms'",
            json!(1767225600123_u64),
            "1767225300123",
        ),
    ] {
        let api = Server::always(json!({"items": [mark]}));
        let bench = Bench::source(
            &api.url,
            &[
                SINCE,
                SPLIT,
                "watermark = '.'",
                "lookback = '5m'",
                "initial_watermark = 0",
                unit,
            ],
        );
        assert_eq!(bench.polls(3), json!([[mark], [], []]));
        assert_eq!(
            Vec::from_iter(
                api.requests()
                    .iter()
                    .map(|request| request.query("since").unwrap())
            ),
            ["0", sent, sent]
        );
        assert_eq!(bench.state()["watermark"], mark);
    }
    let bench = Bench::source(
        &Server::always(json!({"items": [7]})).url,
        &[SPLIT, "watermark = '.'", "lookback = '5m'"],
    );
    bench.once();
    bench.once_failing().says(&["`watermark_unit`"]);
}

#[test]
fn a_number_is_in_the_future_only_as_a_time() {
    for (unit, expected) in [("", 9_000_000_000_u64), ("watermark_unit = 's'", 5)] {
        let bench = Bench::source(
            &Server::always(json!({"items": [5, 9_000_000_000_u64]})).url,
            &[SPLIT, "watermark = '.'", unit],
        );
        bench.once();
        assert_eq!(bench.state()["watermark"], expected);
    }
}

#[test]
fn times_are_shifted_and_spelt_for_the_api() {
    let api = Server::always(json!({}));
    let json = r#"json = ['{{ watermark | shift("-1h") }}', '{{ watermark | date("%Y/%m/%d %H:%M", "Asia/Tokyo") }}', '{{ watermark | date("%R") }}', '{{ cursor | shift("1d") | date("%F") }}']"#;
    for start in [
        "initial_watermark = '2026-03-01 21:00:00'",
        "initial_watermark = 1772395200\nwatermark_unit = 's'",
    ] {
        Bench::source(&api.url, &[json, start, "timezone = 'Europe/Berlin'"]).once();
    }
    let sent = Value::from_iter(api.requests().iter().map(Request::json));
    assert_eq!(
        sent,
        json!([
            ["2026-03-01 20:00:00", "2026/03/02 05:00", "21:00", null],
            [1772391600, "2026/03/02 05:00", "21:00", null]
        ])
    );
}

#[test]
fn a_watermark_that_is_probably_misread_gets_a_warning() {
    for (mark, line, warning) in [
        (json!("12/31/2025 10:00"), "", "compares as text"),
        (
            json!(1767225600123_u64),
            "watermark_unit = 's'",
            "years ahead",
        ),
    ] {
        Bench::source(
            &Server::always(json!({"items": [mark]})).url,
            &[SPLIT, "watermark = '.'", line],
        )
        .once()
        .says(&[warning]);
    }
}
