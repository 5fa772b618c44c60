//! What people and their tools read: logs, progress, the schema and completions.

use std::time::Duration;

use serde_json::{Value, json};

use crate::bench::*;
use crate::programs::shell;
use crate::server::*;
use crate::timeline::Timeline;

#[test]
fn json_logs_are_one_object_a_line_and_steer_no_terminal() {
    let bench = Bench::source(
        &Server::always(Reply::json("\x1b[2J\u{9b}2J").status(400)).url,
        &[],
    );
    let log = bench
        .poller(&["run", "--once", "--log-format", "json"], 1)
        .stderr;
    assert!(!log.contains(['\x1b', '\u{9b}']));
    let lines = Vec::from_iter(
        log.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    assert!(
        lines
            .iter()
            .any(|line| json!([line["level"], line["source"]]) == json!(["error", "s"]))
    );
    assert!(
        lines.last().unwrap()["message"]
            .as_str()
            .unwrap()
            .ends_with("0 new, 0 skipped, 0 delivered, 1 failed poll")
    );
    let refusal = bench
        .poller(&["run", "absent", "--log-format", "json"], 2)
        .stderr;
    assert_eq!(
        serde_json::from_str::<Value>(&refusal).unwrap()["level"],
        "error"
    );
}

#[test]
#[ignore = "needs script, for a terminal"]
fn a_terminal_gets_progress_and_colour_unless_it_is_not_wanted() {
    let api = Server::new(|request| {
        std::thread::sleep(Duration::from_millis(200));
        let page = request.count("page") + 1;
        Reply::json(json!({"items": [page], "next": format!("?page={page}")}))
            .status(if page < 12 { 200 } else { 400 })
    });
    let screen = |variables: &str| {
        let bench = Bench::source(&api.url, &[SPLIT, "next_url = '.next'", TO_FILE]);
        let command = format!(
            "TERM=xterm NO_COLOR= NO_PROXY=127.0.0.1 {variables} {} run --once",
            env!("CARGO_BIN_EXE_poller")
        );
        shell(
            &bench,
            &format!("script --quiet --command '{command}' screen"),
        );
        bench.file("screen").stdout
    };
    let plain = screen("NO_COLOR=1");
    assert!(
        plain.contains("\r\x1b[Ks: page ") && !plain.contains("\x1b[3"),
        "{plain:?}"
    );
    assert!(screen("").contains("\x1b[31mERROR"));
}

#[test]
#[ignore = "needs script, for a terminal"]
fn a_terminal_gets_the_share_of_the_history_that_is_done() {
    let timeline = Timeline::with_fault([], |_, _| {
        std::thread::sleep(Duration::from_millis(300));
        None
    });
    let bench = timeline.source(&[TO_FILE]);
    let command = format!(
        "TERM=xterm NO_PROXY=127.0.0.1 {} run --once",
        env!("CARGO_BIN_EXE_poller")
    );
    shell(
        &bench,
        &format!("script --quiet --command '{command}' screen"),
    );
    let screen = bench.file("screen").stdout;
    assert!(
        screen.contains("history ") && screen.contains("% done, about "),
        "{screen:?}"
    );
}

#[test]
#[ignore = "needs script, for a terminal"]
fn events_on_a_terminal_have_their_controls_escaped() {
    let item = "a\u{9b}2J\u{202e}b";
    let bench = Bench::source(&Server::always(json!({"items": [item]})).url, &[SPLIT]);
    let command = format!(
        "NO_PROXY=127.0.0.1 {} run --once",
        env!("CARGO_BIN_EXE_poller")
    );
    shell(
        &bench,
        &format!("script --quiet --command '{command}' screen"),
    );
    assert!(
        bench
            .file("screen")
            .stdout
            .contains(r#""a\u009b2J\u202eb""#)
    );
    assert!(bench.once().stdout.contains(item));
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            Bench::new("")
                .poller(&["completions", shell], 0)
                .stdout
                .contains("log-format")
        );
    }
}

#[test]
#[ignore = "needs jsonschema for Python"]
fn the_schema_takes_every_shipped_config_and_no_misspelt_one() {
    let bench = Bench::new("");
    bench.write("schema.json", bench.poller(&["schema"], 0).stdout);
    bench.write(
        "check.py",
        r#"
import json, pathlib, re, sys, tomllib, jsonschema
schema = json.load(open("schema.json"))
jsonschema.Draft7Validator.check_schema(schema)
check, root = jsonschema.Draft7Validator(schema), pathlib.Path(sys.argv[1])
texts = [path.read_text() for path in [root / "poller.toml", *root.glob("examples/*/poller.toml")]]
texts += [text for page in root.glob("docs/*.md") for text in re.findall(r"```toml\n(\[.*?)```", page.read_text(), re.S)]
assert len(texts) > 10
for text in texts:
    check.validate(tomllib.loads(text))
for text in ["sources.s.evry = '1s'", "sources.s.every = 'soon'", "sinks.a = {kind = 'file', url = 'x'}", "sources.s.dedupe = 'all'"]:
    assert not check.is_valid(tomllib.loads(text)), text
"#,
    );
    shell(
        &bench,
        &format!("python3 check.py '{}'", repository().display()),
    );
}
