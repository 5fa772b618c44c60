use serde_json::{Value, json};

use crate::bench::*;
use crate::server::*;

#[track_caller]
fn check(lines: &[&str], polls: Value, expected: Value) {
    let polls = polls.as_array().unwrap();
    let api = Server::in_turn(polls.clone());
    assert_eq!(
        Bench::source(&api.url, &[&["split = '.[]'"], lines].concat()).polls(polls.len()),
        expected
    );
}

const BY_LETTER: &str = "key = '.[:1]'";

#[test]
fn changes_are_delivered_and_repeats_are_not() {
    let polls = json!([
        ["a5", "b8", "a14"],
        ["a5", "b8", "a14"],
        ["a14", "b8"],
        ["a5", "b8"]
    ]);
    check(
        &[BY_LETTER],
        polls,
        json!([["a5", "b8", "a14"], [], [], ["a5"]]),
    );
}

#[test]
fn a_value_that_comes_back_is_a_new_event() {
    let polls = json!([
        ["a+", "a+", "a-"],
        ["a+", "a-", "a+"],
        ["a+", "a-", "a+"],
        ["a-"]
    ]);
    check(
        &[BY_LETTER],
        polls,
        json!([["a+", "a-"], ["a+"], [], ["a-"]]),
    );
}

#[test]
fn by_key_a_change_is_a_repeat() {
    check(
        &[BY_LETTER, "dedupe = 'key'"],
        json!([["a1", "a2"], ["a3", "b1"]]),
        json!([["a1"], ["b1"]]),
    );
}

#[test]
fn without_a_key_identical_items_all_count() {
    check(
        &["watermark = '.'"],
        json!([[10, 11, 11], [11, 11, 11], [11]]),
        json!([[10, 11, 11], [11], []]),
    );
}

#[test]
fn without_key_or_watermark_nothing_is_skipped() {
    check(&[], json!([[1, 1], [1]]), json!([[1, 1], [1]]));
}

#[test]
fn a_key_that_polls_stop_returning_is_forgotten() {
    check(
        &[BY_LETTER, "remember = '1ms'"],
        json!([["a", "b"], ["b"], ["a", "b"]]),
        json!([["a", "b"], [], ["a"]]),
    );
}

#[test]
fn an_outage_forgets_nothing() {
    let api = Server::in_turn([
        Reply::json("[1]"),
        Reply::empty(500),
        Reply::json("[]"),
        Reply::empty(304),
        Reply::json("[1]"),
    ]);
    let bench = Bench::source(
        &api.url,
        &["split = '.[]'", "key = '.'", "remember = '1ms'", NO_RETRY],
    );
    bench.once();
    bench.once_failing();
    assert_eq!(bench.polls(3), json!([[], [], []]));
}

#[test]
fn the_order_of_members_is_no_change() {
    let api = Server::in_turn([
        Reply::json(r#"[{"k": 1, "v": 2}]"#),
        Reply::json(r#"[{"v":2,"k":1}]"#),
    ]);
    assert_eq!(
        Bench::source(&api.url, &["split = '.[]'", "key = '.k'"]).polls(2),
        json!([[{"k": 1, "v": 2}], []])
    );
}

#[test]
fn a_whole_response_can_be_delivered_only_when_it_changes() {
    let api =
        Server::in_turn(["up", "up", "down", "up"].map(|body| Reply::raw("text/plain", body)));
    let bench = Bench::source(&api.url, &["dedupe = 'changes'"]);
    assert_eq!(
        Value::from_iter((0..4).map(|_| bench.once().pluck("body"))),
        json!([["up"], [], ["down"], ["up"]])
    );
}
