//! Modules in each language, built by the real toolchains.

use std::ffi::OsStr;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::bench::*;
use crate::server::*;

/// A copy of a folder of the repository, built there.
fn built(folder: &str) -> Bench {
    let bench = Bench::new("");
    for file in fs::read_dir(repository().join(folder))
        .unwrap()
        .flatten()
        .filter(|entry| entry.path().is_file())
    {
        fs::copy(file.path(), bench.path(file.file_name().to_str().unwrap())).unwrap();
    }
    // The Rust example is prebuilt, from the workspace.
    if !bench.path("Cargo.toml").exists() {
        bench.poller(&["build"], 0);
    }
    bench
}

#[track_caller]
fn succeeds(bench: &Bench, command: &str) {
    let output = Command::new("sh")
        .args(["-c", command])
        .current_dir(bench.path("logic"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{command}: {output:?}");
}

fn starter_works(language: &str, checks: &[&str]) {
    let old = json!({"id": "a", "updated": "2026-01-02T00:00:00Z"});
    let new = json!({"id": 9007199254740993_u64, "updated": "2026-01-03T00:00:00Z"});
    let api = Server::in_turn([
        json!({"items": [old]}),
        json!({"items": [old], "next": "/more"}),
        json!({"items": [new]}),
        json!({}),
    ]);
    let bench = Bench::source(
        &api.url,
        &[
            SINCE,
            "module = 'm'",
            "[modules.m]",
            "path = 'logic/module.wasm'",
        ],
    );
    bench.poller(&["new", "logic", "--lang", language], 0);
    let readme = fs::read_to_string(bench.path("logic/README.md")).unwrap();
    assert!(readme.contains(&format!("`{}`", checks[0])), "{readme}");
    checks.iter().for_each(|command| succeeds(&bench, command));
    bench
        .poller(&["build", "logic"], 0)
        .says(&["hooks   split, key, watermark, paging\n"]);
    let module = fs::read(bench.path("logic/module.wasm")).unwrap();
    let directory = bench.path("").file_name().unwrap().to_owned();
    let home = std::env::home_dir().unwrap().join(".cargo");
    let holds = |path: &OsStr| memchr::memmem::find(&module, path.as_encoded_bytes()).is_some();
    // The interpreters are prebuilt, and hold the paths of their own makers.
    assert!(!holds(&directory) && (language != "rust" || !holds(home.as_os_str())));
    let screen = bench
        .poller(
            &[
                "try",
                "items",
                "--config",
                "logic/poller.toml",
                "--response",
                "logic/sample.json",
            ],
            0,
        )
        .stdout;
    assert!(
        screen.contains("2 items, 2 × deliver") && !screen.contains("hint"),
        "{screen}"
    );

    assert_eq!(bench.once().data(), json!([old]));
    let event = bench.once().events().remove(0);
    assert_eq!(
        (&event["subject"], &event["data"]),
        (&json!("9007199254740993"), &new)
    );
    assert_eq!(api.requests()[1].query("since").unwrap(), old["updated"]);
    bench.once_failing().says(&["split of module `m`"]);
}

#[test]
#[ignore = "needs the wasm32-wasip2 target"]
fn the_rust_starter() {
    starter_works(
        "rust",
        &[
            "cargo test",
            "cargo clippy --all-targets -- -D warnings",
            "rustfmt --check --edition 2024 src/lib.rs",
        ],
    );
}

#[test]
#[ignore = "needs componentize-py"]
fn the_python_starter() {
    starter_works("python", &["python3 -m unittest"]);
}

#[test]
#[ignore = "needs jco"]
fn the_js_starter() {
    starter_works("js", &["npm test"]);
}

#[test]
#[ignore = "needs jco and tsc"]
fn the_ts_starter() {
    starter_works("ts", &["npm test"]);
}

#[test]
#[ignore = "needs Go"]
fn the_go_starter() {
    starter_works("go", &["go test", "go vet ./..."]);
}

#[test]
#[ignore = "needs clang for WebAssembly"]
fn the_c_starter() {
    starter_works("c", &["make test"]);
}

#[test]
#[ignore = "needs componentize-py, jco, Go and clang for WebAssembly"]
fn the_same_logic_gives_the_same_events_in_every_language() {
    let orders = [
        r#"{"id":18446744073709551615,"updated":"2026-03-01T08:00:00Z","sum":123456789012345678901234567890,"rate":0.1234567890123456789012}"#,
        r#"{"id":2,"updated":"2026-03-01T09:00:00Z","note":"é \"😀\"\n12345678901234567890","lines":[{"n":-1.5},null,true,[]]}"#,
    ];
    for example in [
        "orders",
        "orders-python",
        "orders-js",
        "orders-ts",
        "orders-go",
        "orders-c",
    ] {
        let api = Server::in_turn([
            json!({"error": "throttled"}).into(),
            Reply::json(format!(
                r#"{{"orders": [{}, {{"id": 9, "test": true}}], "next": "a/é"}}"#,
                orders[0]
            )),
            Reply::json(format!(r#"{{"orders": [{}], "next": null}}"#, orders[1])),
            json!({"error": "closed"}).into(),
        ]);
        let bench = built(&format!("examples/{example}")).with_variable("DEMO_API", &api.url);
        let run = bench.once();
        let tails: Vec<_> = run
            .stdout
            .lines()
            .map(|line| line.split_once(r#""subject":"#).unwrap().1)
            .collect();
        assert_eq!(
            tails,
            [
                format!(r#""18446744073709551615","data":{}}}"#, orders[0]),
                format!(r#""2","data":{}}}"#, orders[1])
            ],
            "{example}"
        );
        bench.once_failing().says(&["the shop says: closed"]);
        assert_eq!(
            api.targets()[1..],
            [
                "/orders",
                "/orders?after=a%2F%C3%A9",
                "/orders?updated_since=2026-03-01T09%3A00%3A00Z"
            ]
        );
        reads_a_large_body_in_slices(bench);
    }
}

fn reads_a_large_body_in_slices(example: Bench) {
    let count = 40_000;
    let order = |id| json!({"id": id, "updated": "2026-03-02T00:00:00Z", "test": id == 5});
    let api = Server::in_turn([
        json!({"orders": Vec::from_iter((0..count).map(order)), "next": "b"}),
        json!({"orders": [order(count)]}),
    ]);
    // The items of the whole body would be past this limit.
    let module = "[modules.m]\npath = 'module.wasm'\nmax_reply = '700KB'";
    example.edit(
        &api.url,
        &["query.after = '{{ cursor }}'", "module = 'm'", module],
    );
    let expected = Value::from_iter((0..=count).filter(|id| *id != 5));
    assert!(example.once().pluck("id") == expected);
    assert_eq!(api.targets(), ["/", "/?after=b"]);
}

#[test]
#[ignore = "needs componentize-py, jco, Go and clang for WebAssembly"]
fn every_hook_works_in_every_language_and_an_exception_has_its_place() {
    for (language, place) in [
        ("python", "KeyError: 'id' (module.py:28 in key)"),
        ("js", "is undefined (module.js:21 in key)"),
        ("go", "nil pointer dereference (module.go:50 in Key)"),
        ("c", "no id (module.c:34)"),
    ] {
        let bench = built(&format!("tests/modules/every-hook-{language}"));
        let configure = |line| {
            bench.edit(
                "https://api.example",
                &[
                    "module = 'm'",
                    "initial_watermark = 7",
                    "query.offset = '{{ cursor }}'",
                    "next_cursor = '$count'",
                    line,
                    "[modules.m]",
                    "path = 'module.wasm'",
                ],
            )
        };
        let trial = |status, body: &str| -> Value {
            bench.write(
                "saved",
                format!("HTTP/2 {status}\r\nX-Note: hello\r\nLink: </2>; rel=next\r\n\r\n{body}"),
            );
            let output = bench
                .command(&["try", "s", "--response", "saved", "--json"])
                .output()
                .unwrap();
            serde_json::from_slice(&output.stdout).unwrap()
        };
        configure("");
        let verdicts = [
            (410, "gone"),
            (200, "{}"),
            (200, r#"{"state": "later"}"#),
            (200, r#"{"state": "never"}"#),
            (200, r#"{"state": "done""#),
        ];
        assert_eq!(
            verdicts.map(|(status, body)| trial(status, body)["verdict"].take()),
            ["reset", "pending", "pending for 250ms", "fail", "fail"]
        );

        let done = trial(
            200,
            r#"{"st\u0061te": "done", "rows": 5, "token": [9007199254740993], "items": [{"id": {"inner": "\u00e9\ud83d\ude00\t"}}, {}]}"#,
        );
        assert_eq!(
            json!([
                done["verdict"],
                done["next_watermark"],
                done["items"][0]["key"]
            ]),
            json!(["done", [9007199254740993_u64], "é😀\t"])
        );
        assert_eq!(done["next"], json!({"cursor": 5}));
        assert!(
            done["items"][1]["why"].as_str().unwrap().ends_with(place),
            "{}",
            done["items"][1]
        );
        assert!(
            done["hooks"][2]["log"]
                .as_str()
                .unwrap()
                .ends_with("splitting hello /2 7 1"),
            "{}",
            done["hooks"]
        );
        let api = Server::in_turn(
            [(1, 1, false), (1, 2, false), (2, 2, false), (2, 2, true)].map(
                |(state, other, gone)| {
                    let item =
                        json!({"id": {"inner": "a"}, "state": state, "other": other, "gone": gone});
                    let body = json!({"state": "done", "rows": 1, "items": [item]});
                    Reply::json(body)
                        .header("X-Note", "hello")
                        .header("Link", "</2>; rel=next")
                },
            ),
        );
        let hooks =
            ["split", "key", "compare", "deleted_when"].map(|hook| format!("{hook}.module = 'm'"));
        bench.edit(
            &api.url,
            &[
                &hooks.join("\n"),
                "initial_watermark = 7",
                "[modules.m]\npath = 'module.wasm'",
            ],
        );
        let changes = Vec::from_iter((0..4).flat_map(|_| bench.once().changes()));
        assert_eq!(
            changes,
            ["created a", "updated a", "deleted a"],
            "{language}"
        );

        let windows =
            "query.from = '{{ window.start }}'\nwindow = '100d'\ninitial_watermark = '2026-01-01'";
        bench.edit(
            &api.url,
            &[
                windows,
                "split.module = 'm'",
                "[modules.m]\npath = 'module.wasm'",
            ],
        );
        bench.poller(&["state", "reset", "s"], 0);
        let first = json!({"start": "2026-01-01", "end": "2026-04-11"});
        assert_eq!(bench.once().data()[0], first, "{language}");

        configure("settings.bad = true");
        bench
            .poller(&["check"], 2)
            .says(&["a bad setting (module."]);
    }
}

fn tried(example: &str, source: &str, sample: &str) -> (Bench, Value) {
    let bench = built(&format!("examples/{example}"));
    let trial = bench
        .poller(&["try", source, "--response", sample, "--json"], 0)
        .events()
        .remove(0);
    (bench, trial)
}

#[test]
#[ignore = "needs clang for WebAssembly"]
fn a_binary_payload() {
    let (bench, trial) = tried("sensor-log", "readings", "sample.bin");
    assert_eq!(
        trial["items"][0]["data"],
        json!({"sequence": 41, "sensor": "roof", "time": 1767225600, "celsius": -3.25})
    );
    assert_eq!(trial["next_watermark"], 42);
    bench.write(
        "cut.bin",
        &fs::read(bench.path("sample.bin")).unwrap()[..24],
    );
    assert!(
        bench
            .poller(&["try", "readings", "--response", "cut.bin"], 1)
            .stdout
            .contains("24 bytes are not 2 records")
    );
}

#[test]
#[ignore = "needs jco"]
fn a_compound_watermark() {
    let (bench, _) = tried("audit-log", "audit", "sample.json");
    let api = Server::in_turn([
        Reply::json(fs::read_to_string(bench.path("sample.json")).unwrap()),
        json!({"limit": 2, "entries": []}).into(),
    ]);
    bench.write(
        "poller.toml",
        fs::read_to_string(bench.path("poller.toml"))
            .unwrap()
            .replace("https://audit.example", &api.url),
    );
    assert_eq!(
        (bench.once().pluck("action"), bench.once().stdout),
        (json!(["login", "export"]), String::new())
    );
    let from = "/entries?after_time=2026-01-02T08%3A00%3A00Z&after_id=9007199254740993";
    assert_eq!(api.targets(), ["/entries", from, from]);
}

#[test]
#[ignore = "needs componentize-py"]
fn an_html_table() {
    let (bench, trial) = tried("price-table", "prices", "sample.html");
    let rows: Vec<_> = trial["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| json!([item["key"], item["data"]["Price"]]))
        .collect();
    assert_eq!(
        rows,
        [json!(["Ash", "4.20 €"]), json!(["Oak & elm", "7.90 €"])]
    );
    bench.write("login.html", "<form>Sign in</form>");
    assert!(
        bench
            .poller(&["try", "prices", "--response", "login.html"], 1)
            .stdout
            .contains("no whole table")
    );
}

#[test]
#[ignore = "needs clang for WebAssembly"]
fn a_failed_build_keeps_the_old_module() {
    let bench = built("examples/orders-c");
    bench.write(
        "module.c",
        fs::read_to_string(bench.path("module.c"))
            .unwrap()
            .replace("poller_next_cursor", "poller_nextcursor"),
    );
    let module = fs::read(bench.path("module.wasm")).unwrap();
    bench.poller(&["build"], 1).says(&["`poller_next_cursor`"]);
    for (source, cause) in [
        ("int broken(", "module.c:1"),
        ("int helper(void) { return 1; }", "defines no hook"),
    ] {
        bench.write("module.c", source);
        bench.poller(&["build"], 1).says(&[cause]);
    }
    assert!(fs::read(bench.path("module.wasm")).unwrap() == module);
}

/// Builds a starter with another source, and returns the outcome.
fn build_starter(bench: &Bench, file: &str, source: &str, status: i32) -> Outcome {
    bench.write(&format!("logic/{file}"), source);
    bench.poller(&["build", "logic"], status)
}

fn try_starter(bench: &Bench) -> Value {
    let arguments = "try items --config logic/poller.toml --response logic/sample.json --json";
    let output = bench
        .command(&Vec::from_iter(arguments.split(' ')))
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
#[ignore = "needs jco and tsc"]
fn typescript_errors_name_their_line() {
    let bench = Bench::new("");
    bench.poller(&["new", "logic", "--lang", "ts"], 0);
    let source = "interface Item {\n  id: string;\n}\nexport function split(): Item[] {\n  throw new Error('no luck');\n}\n";
    build_starter(
        &bench,
        "module.ts",
        &format!("{source}export const key = (item: Item) => item.ID;"),
        1,
    )
    .says(&["module.ts(7,", "'ID'"]);
    build_starter(&bench, "module.ts", source, 0);
    let error = try_starter(&bench)["error"].to_string();
    assert!(error.contains("no luck (module.ts:5 in split)"), "{error}");
}

#[test]
#[ignore = "needs Go"]
fn go_errors_name_their_cause() {
    let bench = Bench::new("");
    bench.poller(&["new", "logic", "--lang", "go"], 0);
    fs::remove_file(bench.path("logic/module_test.go")).unwrap();
    for (source, cause) in [
        (
            "package logic\nfunc Key() int { return \"\" }",
            "module.go:2",
        ),
        ("package logic\nfunc Key() int { return 1 }", "hook Key"),
        ("package logic\nfunc NextUrl() {}", "did you mean `NextURL`"),
        ("package logic\nfunc split() {}", "did you mean `Split`"),
        ("package main\nfunc main() {}", "not `main`"),
    ] {
        build_starter(&bench, "module.go", source, 1).says(&[cause]);
    }
    let grouped = "package logic\nimport \"poller\"\nvar (\n  name = \"next\"\n  other, NextURL = 1, func(*poller.Page) (string, error) { return name, nil }\n)";
    build_starter(&bench, "module.go", grouped, 0).says(&["hooks   paging\n"]);
}

#[test]
#[ignore = "needs componentize-py"]
fn python_errors_name_their_cause_and_place() {
    let bench = Bench::new("");
    bench.poller(&["new", "logic", "--lang", "python"], 0);
    succeeds(
        &bench,
        "python3 -m venv --without-pip .venv && cd .venv/lib/*/site-packages && mkdir quick && echo 'from .core import *' >quick/__init__.py && touch quick/core.cpython-311-x86_64-linux-gnu.so",
    );
    build_starter(
        &bench,
        "module.py",
        "\nimport quick\ndef split(page): return []",
        1,
    )
    .says(&["module.py:2: `quick` needs native code"]);
    succeeds(
        &bench,
        "echo >.venv/lib/$(ls .venv/lib)/site-packages/quick/__init__.py",
    );
    let misspelt = build_starter(
        &bench,
        "module.py",
        "from quick import cor\ndef split(page): return []",
        1,
    );
    assert!(
        !misspelt
            .says(&["cannot import name 'cor'"])
            .stderr
            .contains("native")
    );
    let source = "import datetime
def split(page): return [0, 1, 2]
def key(item):
    return [lambda: 'a', datetime.datetime.now, lambda: 1 + 'a'][item]()";
    build_starter(&bench, "module.py", source, 0);
    let items = try_starter(&bench)["items"].take();
    let why = |index: usize| items[index]["why"].as_str().unwrap();
    assert!(why(1).ends_with("a datetime cannot be written as JSON; use its .isoformat() (in the result of key, module.py:3)"), "{items}");
    assert!(
        why(2).ends_with("'int' and 'str' (module.py:4 in <lambda>)"),
        "{items}"
    );

    build_starter(&bench, "module.py", "def split(page): return 1 + 'a'", 0);
    let error = try_starter(&bench)["error"].to_string();
    assert!(
        error.contains("TypeError") && !error.contains("no files"),
        "{error}"
    );
}

#[test]
fn new_never_overwrites() {
    let bench = Bench::new("mine");
    bench
        .poller(&["new", ".", "--lang", "python"], 2)
        .says(&["poller.toml is there already"]);
    assert_eq!(fs::read_dir(bench.path("")).unwrap().count(), 1);
    assert_eq!(
        fs::read_to_string(bench.path("poller.toml")).unwrap(),
        "mine"
    );
}

#[test]
fn build_says_what_to_install() {
    let bench = Bench::new("").with_variable("PATH", "/nonexistent");
    bench
        .poller(&["build"], 2)
        .says(&["has none of Cargo.toml, module.py"]);
    for (language, advice) in [
        ("rust", "rustup"),
        ("python", "pip install"),
        ("js", "npm install"),
        ("ts", "npm install"),
        ("go", "install Go"),
        ("c", "apt install clang-19"),
    ] {
        bench.poller(&["new", language, "--lang", language], 0);
        bench
            .poller(&["build", language], 2)
            .says(&["is not installed", advice]);
    }
}
