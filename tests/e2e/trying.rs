//! `poller try`, and recording with `poller replay`.

use std::fs;

use serde_json::{Value, json};

use crate::bench::*;
use crate::server::*;

const LOGIC: &str = "split = '.items[]'\nkey = '.id'\nwatermark = '.at'\nnext_url = '.next'";

#[test]
fn try_shows_what_a_poll_would_do_and_does_none_of_it() {
    let later = json!({"items": [{"id": 1, "at": 1}, {"id": 2, "at": 3}, {"id": 3, "at": 4}, {"at": 9}], "next": "?p=2"});
    let api = Server::in_turn([
        json!({"items": [{"id": 1, "at": 1}, {"id": 2, "at": 2}]}),
        later,
    ]);
    let lines = [
        SINCE,
        LOGIC,
        "headers = { X-Team = '${KEY}', Authorization = 'typed' }",
    ];
    let bench = Bench::source(&api.url, &lines).with_variable("KEY", "s3cret-value");
    bench.once();
    let before = bench.state();
    let screen = bench
        .poller(&["try", "s"], 0)
        .stdout
        .replace(&api.url, "API");
    let expected = r#"request    GET API/?since=2
           x-team: ${KEY}
           authorization: (hidden)
response   200, application/json, 82 B
items      4 items, 1 × skip, 2 × deliver, 1 × set aside
           #  KEY  WATERMARK  CHANGE   ACTION                                 ITEM
           1  1    1          -        skip: seen before, unchanged           {"at":1,"id":1}
           2  2    3          updated  deliver: changed                       {"at":3,"id":2}
           3  3    4          created  deliver: new                           {"at":4,"id":3}
           4  -    -          -        set aside: key `.id`: the key is null  {"at":9}
next page  API/?p=2
watermark  2 → 4
verdict    accept
hooks      split `.items[]` "#;
    assert!(screen.starts_with(expected), "{screen}");
    assert_eq!((bench.state(), api.count()), (before, 2));
}

#[test]
fn try_makes_one_request_and_says_why_a_poll_would_fail() {
    let api = Server::always(Reply::json("busy").status(503));
    let trial = Bench::source(&api.url, &[SPLIT])
        .poller(&["try", "s", "--json"], 1)
        .events()
        .remove(0);
    assert!(
        trial["error"]
            .as_str()
            .unwrap()
            .contains("503 Service Unavailable: busy")
    );
    assert_eq!((&trial["verdict"], api.count()), (&json!("refused"), 1));
}

/// With no network and no variables.
fn offline(lines: &[&str], body: Value) -> Value {
    let bench = Bench::source(
        "${API}/x",
        &[&["headers.X-Key = '${KEY}'", "every = '${EVERY}'"], lines].concat(),
    );
    bench.write("saved.json", body.to_string());
    let trial = bench
        .poller(&["try", "s", "--response", "saved.json", "--json"], 0)
        .events()
        .remove(0);
    assert!(!bench.path("poller.db").exists());
    trial
}

#[test]
fn try_shows_what_a_hook_printed_and_cost() {
    let call = offline(&["split = '.[] | debug'"], json!([7]))["hooks"][0].take();
    assert!(
        call["log"].as_str().unwrap().contains('7')
            && call["milliseconds"].as_f64() > Some(0.0)
            && call["memory"].as_u64() > Some(0),
        "{call}"
    );
}

#[test]
fn try_points_out_the_usual_slips() {
    let body = json!({"items": [{"id": 1, "kind": "a", "day": "01/02/2026"}, {"id": 2, "kind": "a", "day": "2999-01-01"}]});
    for (lines, hint) in [
        (&["split = '.items'"][..], "gave one array"),
        (&[], r#"try `split = ".items[]"`"#),
        (&["split = '.itmes[]?'"], "a list at `.items[]`"),
        (&[SPLIT, "key = '.kind'"], "the same key"),
        (
            &[SPLIT, SINCE, "watermark = '.updated'"],
            "null for every item",
        ),
        (&[SPLIT, SINCE, "watermark = '.day'"], "compares as text"),
        (
            &["split = '.items[1]'", SINCE, "watermark = '.day'"],
            "in the future",
        ),
        (
            &[SPLIT, "watermark = '.id'"],
            "does not use `{{ watermark }}`",
        ),
        (&[SPLIT, "next_cursor = '2'"], "neither `{{ cursor }}`"),
    ] {
        let hints = offline(lines, body.clone())["hints"].take();
        assert!(
            hints.as_array().unwrap().len() == 1 && hints[0].as_str().unwrap().contains(hint),
            "{hints}"
        );
    }
    let bench = Bench::source("https://api.example", &[SPLIT, "next_url = '.nxt'"]);
    bench.write("saved.json", json!({"items": [], "next": "/2"}).to_string());
    let screen = bench
        .poller(&["try", "s", "--response", "saved.json"], 1)
        .stdout;
    assert!(
        screen.contains("`.nxt`") && screen.contains("`.next`"),
        "{screen}"
    );
    assert_eq!(
        offline(&[SPLIT, SINCE, "key = '.id'", "watermark = '.id'"], body)["hints"],
        json!([])
    );
}

fn recorded() -> Bench {
    let api = Server::new(|request| {
        match request.number {
        1 => Reply::json("bad key s3cret-value").status(503),
        2 => json!({"items": [{"id": 1, "at": 5, "by": "s3cret-value"}, {"id": 2, "at": 6}], "next": format!("{}&p=2", request.target)}).into(),
        _ => Reply::json(json!({"items": [{"id": 3, "at": 7}]})).header("Set-Cookie", "id=s3cret-cookie"),
    }
    });
    let bench = Bench::source("${API}/x", &["query.key = '${KEY}'", LOGIC, QUICK_RETRY]);
    let mut run = bench.command(&["run", "--once", "--record", "taped"]);
    assert!(
        run.env("API", &api.url)
            .env("KEY", "s3cret-value")
            .output()
            .unwrap()
            .status
            .success()
    );
    bench
}

#[test]
fn a_recording_holds_no_secret_and_replays_without_any() {
    let bench = recorded();
    let files: Vec<_> = fs::read_dir(bench.path("taped/s"))
        .unwrap()
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
        .collect();
    assert!(
        files.len() == 6
            && !files.concat().contains("s3cret")
            && !files.concat().contains("127.0.0.1")
    );
    bench
        .poller(&["replay", "taped"], 0)
        .says(&["3 responses replayed; nothing differs"]);
    bench.edit("${API}/x", &[&LOGIC.replace("'.id'", "'.id | . + 0'")]);
    bench
        .with_variable("KEY", "other")
        .poller(&["replay", "taped"], 0);
}

#[test]
fn replay_shows_what_changed_logic_does_until_that_is_accepted() {
    let bench = recorded();
    let logic = "split = '.items[] | select(.id != 1) | if .id == 3 then .new = true end'\nkey = '.id * 10'\nwatermark = '-.at'";
    bench.edit("${API}/x", &[logic, "retry_when = '$status == 503'"]);
    let expected = r#"taped/s/000001.json: page 1, ${API}/x?key=${KEY}
  verdict: refused → retry
taped/s/000002.json: page 1, ${API}/x?key=${KEY}
  next page: url /x?key=${KEY}&p=2 → none
  item 1 is gone: {"at":5,"by":"${KEY}","id":1}
  item 1 key: 2 → 20
  item 1 watermark: 6 → -6
taped/s/000003.json: page 2, ${API}/x?key=${KEY}&p=2
  item 1:
    - {"at":7,"id":3}
    + {"at":7,"id":3,"new":true}
  item 1 key: 3 → 30
  item 1 watermark: 7 → -7
"#;
    assert_eq!(bench.poller(&["replay", "taped"], 1).stdout, expected);
    assert_eq!(
        bench.poller(&["replay", "taped", "--accept"], 0).stdout,
        expected
    );
    assert_eq!(bench.poller(&["replay", "taped"], 0).stdout, "");
}

#[test]
fn a_replay_that_cannot_check_anything_is_an_error() {
    let bench = recorded();
    bench
        .poller(&["replay", "absent"], 2)
        .says(&["cannot read the recording absent"]);
    bench
        .poller(&["replay", "taped/s"], 2)
        .says(&["has no recording"]);
    fs::remove_file(bench.path("taped/s/000002.body")).unwrap();
    bench
        .poller(&["replay", "taped"], 2)
        .says(&["000002.json", ".body"]);
    bench.edit(
        "https://api.example",
        &["split = '.items[] | select(.team == \"${TEAM}\")'"],
    );
    bench
        .poller(&["replay", "taped"], 2)
        .says(&["TEAM is not set"]);
    bench.write(
        "poller.toml",
        "[sources.other]\nurl = 'https://api.example'",
    );
    bench
        .poller(&["replay", "taped"], 2)
        .says(&["no source `s`"]);
}

#[test]
fn a_recording_keeps_what_the_hooks_need_but_no_credential() {
    let api = Server::always(
        json!({"account": 12345678, "items": [{"id": 1, "echo": "s3cret-value-long"}]}),
    );
    let lines = [
        SPLIT,
        "query.account = '${ACCOUNT}'",
        "headers.Authorization = 'Bearer ${KEY}'",
        "response_watermark = '\"?t=${KEY}\"'",
    ];
    let bench = Bench::source(&api.url, &lines)
        .with_variable("ACCOUNT", "12345678")
        .with_variable("KEY", "s3cret-value-long");
    bench
        .poller(&["run", "--once", "--record", "taped"], 0)
        .says(&["the recording keeps it"]);
    let files = ["json", "body"]
        .map(|kind| fs::read_to_string(bench.path(&format!("taped/s/000001.{kind}"))).unwrap());
    assert!(
        !files.concat().contains("s3cret")
            && !bench
                .poller(&["try", "s", "--json"], 0)
                .stdout
                .contains("s3cret")
    );
    bench.poller(&["replay", "taped"], 0);
    bench.edit(
        &api.url,
        &[
            "split = '.items[].id'",
            "[sources.other]",
            "url = '${API}'",
            "split = '\"${UNSET}\"'",
        ],
    );
    assert!(
        bench
            .poller(&["replay", "taped"], 1)
            .stdout
            .contains("item 1")
    );
}

#[test]
fn a_hook_that_crashed_in_a_recording_never_replays_as_a_success() {
    for hooks in [
        "split = '.items[] + 1'",
        "split = '.items[]'\nkey = '. + 1'",
    ] {
        fails_in_every_replay(hooks);
    }
    let api = Server::always(json!({"items": [{"id": 1}, {}]}));
    let bench = Bench::source(&api.url, &[SPLIT, "key = '.id'"]);
    bench.poller(&["run", "--once", "--record", "taped"], 1);
    bench.poller(&["replay", "taped"], 0);
}

fn fails_in_every_replay(hooks: &str) {
    let api = Server::always(json!({"items": [1, "a"]}));
    let bench = Bench::source(&api.url, &[hooks]);
    bench.poller(&["run", "--once", "--record", "taped"], 1);
    for arguments in [&["replay", "taped"][..], &["replay", "taped", "--accept"]] {
        let outcome = bench.poller(arguments, 1);
        assert!(
            outcome
                .says(&["a hook fails on 1"])
                .stdout
                .contains("as it did in the recording")
        );
    }
    bench.edit(&api.url, &[SPLIT]);
    bench.poller(&["replay", "taped", "--accept"], 0);
    bench.poller(&["replay", "taped"], 0);
}

#[test]
fn a_module_that_is_older_than_its_source_is_pointed_out() {
    let api = Server::always(json!({"orders": []}));
    let bench = Bench::source(
        &api.url,
        &["module = 'm'\n[modules.m]\npath = 'my [logic]/module.wasm'"],
    );
    std::fs::create_dir(bench.path("my [logic]")).unwrap();
    let wasm = std::fs::read(repository().join("examples/orders/module.wasm")).unwrap();
    let write_at = |name: &str, content: &[u8], seconds| {
        let name = format!("my [logic]/{name}");
        bench.write(&name, content);
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
        std::fs::File::open(bench.path(&name))
            .unwrap()
            .set_modified(time)
            .unwrap();
    };
    write_at("module.py", b"", 1);
    write_at("module.wasm", &wasm, 2);
    write_at("test_module.py", b"", 3);
    bench.poller(&["run", "--once", "--record", "taped"], 0);
    assert!(!bench.poller(&["check"], 0).stderr.contains("newer"));

    std::fs::create_dir(bench.path("my [logic]/parts")).unwrap();
    write_at("parts/helpers.py", b"def broken(", 3);
    for arguments in [&["check"][..], &["try", "s"], &["replay", "taped"]] {
        bench.poller(arguments, 0).says(&[
            "helpers.py is newer than module.wasm",
            "poller build './my [logic]'",
        ]);
    }
}
