use std::collections::HashSet;

use serde_json::json;

use crate::bench::*;
use crate::server::*;

#[test]
fn items_become_cloudevents_with_ids_of_their_own() {
    let api = Server::always(json!({"items": [{"name": "ash"}, {"name": "bôis"}]}));
    let bench = Bench::source(&api.url, &[SPLIT, "key = '.name'", "dedupe = 'off'"]);
    let events = [bench.once().events(), bench.once().events()].concat();
    assert_eq!(
        events
            .iter()
            .map(|event| event["id"].as_str().unwrap())
            .collect::<HashSet<_>>()
            .len(),
        4
    );
    let (id, time) = (&events[1]["id"], events[1]["time"].as_str().unwrap());
    chrono::DateTime::parse_from_rfc3339(time).unwrap();
    let expected = json!({
        "specversion": "1.0", "id": id, "source": "s", "type": "poller.item", "time": time,
        "subject": "bôis", "data": {"name": "bôis"},
    });
    assert_eq!(events[1], expected);
}

#[test]
fn an_item_keeps_its_digits_and_order_through_jq_and_through_rust() {
    let item = r#"{"z":12345678901234567890123,"id":1,"updated":"a b\n","a":1.10}"#;
    let api = Server::always(Reply::json(format!(
        "{{\"orders\": [\n{}\n]}}",
        item.replace(',', " ,\n")
    )));
    let module = format!(
        "module = 'm'\n[modules.m]\npath = {:?}",
        repository().join("examples/orders/module.wasm")
    );
    for logic in ["split = '.orders[]'", &module] {
        assert!(
            Bench::source(&api.url, &[logic])
                .once()
                .stdout
                .ends_with(&format!("\"data\":{item}}}\n"))
        );
    }
}

#[test]
fn xml_is_read_in_its_declared_charset() {
    let api = Server::in_turn([
        Reply::raw("application/xml", "<wood><tree><name>ash</name></tree><tree><name>elm</name></tree></wood>"),
        Reply::raw("text/xml", b"<?xml version='1.0' encoding='ISO-8859-1'?><wood><tree><name>ch\xeane</name></tree></wood>"),
    ]);
    let bench = Bench::source(&api.url, &["split = '.wood.tree[].name'"]);
    assert_eq!(bench.polls(2), json!([["ash", "elm"], ["chêne"]]));
}

#[test]
fn json_is_read_however_it_was_saved() {
    let text = "{\"items\": [\"café\"]}\r\n";
    let api = Server::in_turn([
        Reply::json(format!("\u{FEFF}{text}")),
        Reply::raw("text/plain", text),
        Reply::raw("text/html", text),
        Reply::raw(
            "application/json",
            "\u{FEFF}"
                .encode_utf16()
                .chain(text.encode_utf16())
                .flat_map(u16::to_le_bytes)
                .collect::<Vec<_>>(),
        ),
        Reply::raw(
            "text/json; charset=ISO-8859-1",
            b"{\"items\": [\"caf\xe9\"]}",
        ),
        Reply::raw("application/json", b"{\"items\": [\"caf\xe9\"]}"),
    ]);
    let bench = Bench::source(&api.url, &[SPLIT]);
    assert_eq!(bench.polls(5), json!(vec![["café"]; 5]));
    bench.once_failing().says(&["not valid UTF-8", "`charset`"]);
    bench.edit(&api.url, &[SPLIT, "charset = 'windows-1252'"]);
    assert_eq!(bench.once().data(), json!(["café"]));
}

#[test]
fn without_split_each_request_is_one_record() {
    let api = Server::in_turn([
        Reply::raw("text/plain", "up").header("X-Zone", "b"),
        Reply::empty(204),
        Reply::raw("image/png", [0x89, 0xff]),
    ]);
    let bench = Bench::source(&format!("{}/health", api.url), &[]);
    let event = bench.once().events().remove(0);
    let record = &event["data"];
    assert_eq!(
        json!([
            event["type"],
            record["url"],
            record["status"],
            record["headers"]["x-zone"],
            record["body"]
        ]),
        json!([
            "poller.response",
            format!("{}/health", api.url),
            200,
            "b",
            "up"
        ])
    );
    assert!(
        (record["ts"].as_i64().unwrap() - chrono::Utc::now().timestamp_millis()).abs() < 600_000
    );
    assert_eq!(bench.once().pluck("body"), json!([""]));
    assert_eq!(bench.once().pluck("body_base64"), json!(["if8="]));
}

#[test]
fn half_an_answer_fails_the_poll_and_names_source_page_and_hook() {
    for (reply, cause) in [
        (
            Reply::json(r#"{"error": "busy", "wm": 9}"#),
            "found no `items`; the body has `error`, `wm`",
        ),
        (
            Reply::json(r#"{"wm": 9, "items": [1, null]}"#),
            "item 2 is null",
        ),
        (
            Reply::json(r#"{"wm": 9, "items": [{"n": 1}, {"n""#),
            "not valid JSON",
        ),
        (Reply::raw("text/html", "<html>sign in</html>"), "sign in"),
        (
            Reply::json(format!(
                "{{\"items\": {}{}}}",
                "[".repeat(300),
                "]".repeat(300)
            )),
            "nested",
        ),
    ] {
        let api = Server::always(reply);
        let bench = Bench::source(&api.url, &[SPLIT, "response_watermark = '.wm'"]);
        let request = format!("GET {}/ → 200", api.url);
        assert_eq!(
            bench
                .once_failing()
                .says(&["s: page 1: split `.items[]`", cause, &request])
                .stdout,
            ""
        );
        assert_eq!(bench.state()["watermark"], json!(null));
        assert!(
            !bench.state()["last_error"]
                .as_str()
                .unwrap()
                .contains("environment")
        );
    }
}

#[test]
fn an_error_inside_a_200_fails_and_throttling_inside_one_is_retried() {
    let api = Server::in_turn([
        json!({"error": "slow down"}),
        json!({"items": [1]}),
        json!({"error": "closed", "items": []}),
    ]);
    let bench = Bench::source(
        &api.url,
        &[
            SPLIT,
            QUICK_RETRY,
            r#"retry_when = '.error == "slow down"'"#,
            "fail_when = '.error'",
        ],
    );
    assert_eq!(bench.once().data(), json!([1]));
    bench.once_failing().says(&["fail_when `.error`: closed"]);
}

#[test]
fn a_bad_item_is_set_aside_once_unless_no_item_has_ever_passed() {
    let api = Server::always(json!({"items": [{"id": 1}, {"title": "no id"}, {"id": 3}]}));
    let bench = Bench::source(&api.url, &[SPLIT, "key = '.idd'"]);
    assert_eq!(
        bench
            .once_failing()
            .says(&["key `.idd`: the key is null", "No item has ever passed"])
            .stdout,
        ""
    );
    bench.edit(&api.url, &[SPLIT, "key = '.id'"]);
    assert_eq!(bench.once_failing().pluck("id"), json!([1, 3]));
    assert_eq!(bench.once().stdout, "");
    let letters = bench.poller(&["dead", "list", "--json"], 0).events();
    let letters: Vec<_> = letters
        .iter()
        .map(|letter| json!([letter["event"]["data"], letter["reason"]]))
        .collect();
    assert_eq!(
        letters,
        [json!([{"title": "no id"}, "key `.id`: the key is null"])]
    );
}

#[test]
fn one_hook_overrides_a_modules_and_settings_reach_it() {
    let orders = json!({"orders": [{"id": 1, "updated": "a", "ref": "x"}, {"id": 2, "updated": "b", "ref": "y", "test": true}]});
    let api = Server::always(orders);
    let module = format!(
        "[modules.m]\npath = {:?}",
        repository().join("examples/orders/module.wasm")
    );
    let subjects = |lines: &[&str]| {
        let events = Bench::source(&api.url, &[lines, &[&module]].concat())
            .once()
            .events();
        json!(
            events
                .iter()
                .map(|event| &event["subject"])
                .collect::<Vec<_>>()
        )
    };
    assert_eq!(subjects(&["module = 'm'"]), json!(["1"]));
    assert_eq!(
        subjects(&[
            "module = 'm'",
            "key = '.ref'",
            "settings.include_tests = true"
        ]),
        json!(["x", "y"])
    );
    assert_eq!(
        subjects(&["split = '.orders[]'", "key = { module = 'm' }"]),
        json!(["1", "2"])
    );
}

#[test]
fn the_format_follows_the_content_type() {
    let feed = "<feed xmlns='http://www.w3.org/2005/Atom'><entry><id>7</id></entry></feed>";
    let api = Server::in_turn([
        Reply::raw("text/csv; charset=windows-1252", b"id;\xe9\r\n7;\r\n"),
        Reply::raw("application/x-ndjson", "{\"id\": \"7\"}\n"),
        Reply::raw("application/atom+xml", feed),
        Reply::raw("application/vnd.api+json", r#"[{"id": "7"}]"#),
    ]);
    assert_eq!(
        Bench::source(&api.url, &["split = '(.entries? // .)[].id'"]).polls(4),
        json!(vec![["7"]; 4])
    );
}
