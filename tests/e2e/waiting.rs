use rustix::process::Signal;
use serde_json::json;

use crate::bench::*;
use crate::server::*;

const UNTIL_READY: &str = "every = '10ms'\nuntil = '.state == \"ready\"'";

fn states<const N: usize>(states: [&str; N]) -> Server {
    Server::in_turn(states.map(|state| json!({"state": state})))
}

#[test]
fn a_wait_ends_stays_done_and_can_be_reset() {
    let api = states(["busy", "busy", "ready"]);
    let bench = Bench::source(&api.url, &[UNTIL_READY, "split = '.state'"]);
    assert_eq!(bench.poller(&["run"], 0).data(), json!(["ready"]));
    assert_eq!(bench.state()["status"], "done");
    assert_eq!(
        (bench.poller(&["run"], 0).stdout, api.count()),
        (String::new(), 3)
    );
    bench.poller(&["state", "reset", "s"], 0);
    assert_eq!(bench.once().data(), json!(["ready"]));
}

#[test]
fn every_answer_can_be_emitted() {
    let api = states(["queued", "busy", "ready"]);
    let bench = Bench::source(
        &api.url,
        &[UNTIL_READY, "split = '.state'", "emit = 'every'"],
    );
    assert_eq!(bench.once().data(), json!(["queued", "busy", "ready"]));
}

#[test]
fn only_the_final_answer_is_split_and_paged() {
    let api = Server::in_turn([
        Reply::empty(202),
        json!({"state": "busy"}).into(),
        json!({"state": "ready", "items": [1], "next": "/2"}).into(),
        json!({"items": [2]}).into(),
    ]);
    assert_eq!(
        Bench::source(&api.url, &[UNTIL_READY, SPLIT, "next_url = '.next'"])
            .once()
            .data(),
        json!([1, 2])
    );
}

#[test]
fn the_wait_grows_with_its_backoff() {
    let api = states(["busy", "busy", "busy", "busy", "ready"]);
    Bench::source(
        &api.url,
        &[
            "every = '100ms'",
            "until = '.state == \"ready\"'",
            "backoff = 'exponential'",
        ],
    )
    .once();
    assert!(api.gaps().iter().sum::<u128>() >= 1000, "{:?}", api.gaps());
}

#[test]
fn a_wait_can_fail_for_good() {
    for (line, cause) in [
        ("max_polls = 3", "`max_polls` (3)"),
        ("deadline = '100ms'", "`deadline`"),
        ("fail_when = '.state'", "fail_when"),
    ] {
        let api = states(["busy"]);
        let bench = Bench::source(&api.url, &[UNTIL_READY, line]);
        assert_eq!(bench.once_failing().says(&[cause]).stdout, "");
        let requests = api.count();
        bench.poller(&["run"], 1).says(&["poller state reset s"]);
        assert_eq!(
            (&bench.state()["status"], api.count()),
            (&json!("failed"), requests)
        );
    }
}

#[test]
fn an_outage_does_not_end_a_wait() {
    let api = Server::in_turn([
        Reply::json("{}").status(503),
        json!({"state": "ready"}).into(),
    ]);
    let bench = Bench::source(
        &api.url,
        &[UNTIL_READY, "fail_when = '.state | not'", NO_RETRY],
    );
    assert_eq!(bench.poller(&["run"], 0).pluck("status"), json!([200]));
}

#[test]
fn a_finished_wait_for_another_url_is_a_new_wait_but_not_for_another_token() {
    let api = Server::new(|request| json!({"state": request.path()}));
    let lines = [
        "query.token = '${TOKEN}'",
        "until = '.state == \"/done\"'\nfail_when = '.state == \"/failed\"'",
    ];
    let mut bench = Bench::source(&format!("{}/${{JOB}}", api.url), &lines);
    for (job, token, status, requests) in [
        ("done", "a", 0, 1),
        ("done", "b", 0, 1),
        ("failed", "b", 1, 2),
        ("done", "b", 0, 3),
    ] {
        bench = bench
            .with_variable("JOB", job)
            .with_variable("TOKEN", token);
        bench.poller(&["run", "--once"], status);
        assert_eq!(api.count(), requests);
    }
}

#[test]
fn a_single_run_that_a_signal_cuts_short_is_no_success() {
    for (signal, status) in [(Signal::TERM, 143), (Signal::INT, 130)] {
        let api = Server::always(json!({}));
        let bench = Bench::source(&api.url, &["until = '.ready'"]);
        let mut poller = bench.start(&["--once"]);
        wait_for(|| api.count() > 0);
        poller.send(signal);
        assert_eq!(poller.wait(), Some(status));
    }
}

const DONE: &str = r#".state == "done""#;

fn wait(url: &str, options: &[&str], status: i32) -> Outcome {
    let bench = Bench::new("this is no config");
    let outcome = bench.poller(
        &[&["wait", url, "--every", "20ms"], options].concat(),
        status,
    );
    assert_eq!(std::fs::read_dir(bench.path("")).unwrap().count(), 1);
    outcome
}

#[test]
fn the_wait_command_outlasts_errors_and_prints_the_last_body_as_it_is() {
    let body = "{ \"state\": \"done\", \"n\": 1.10 }";
    let api = Server::in_turn([
        Reply::empty(404),
        Reply::empty(404),
        Reply::empty(503),
        Reply::raw("text/html", "<p>Starting</p>"),
        Reply::json("{}").fault(Fault::Reset),
        json!({"state": "busy"}).into(),
        Reply::json(body),
    ]);
    let outcome = wait(&api.url, &["--until", DONE], 0);
    assert_eq!((outcome.stdout.as_str(), api.count()), (body, 7));
    assert_eq!(
        outcome.stderr.matches("404 Not Found").count(),
        1,
        "{}",
        outcome.stderr
    );
}

#[test]
fn the_wait_command_tells_a_failure_from_a_timeout() {
    let options = [
        "--until",
        DONE,
        "--fail-when",
        r#".state == "failed""#,
        "--timeout",
    ];
    let within = |timeout| [&options[..], &[timeout]].concat();
    let failed = wait(&states(["busy", "failed"]).url, &within("2m"), 1);
    assert_eq!(failed.events()[0]["state"], "failed");
    wait(&Server::always(Reply::empty(401)).url, &within("2m"), 1).says(&["401"]);
    let silent = Server::always(Reply::json("{ }").fault(Fault::Stall));
    for url in [states(["busy"]).url, silent.url, refusing_url()] {
        wait(&url, &within("200ms"), 124).says(&["not done after 200ms"]);
    }
}

#[test]
fn the_wait_commands_arguments_stay_text() {
    let api = Server::always(json!({"state": "${HOME}"}));
    let url = format!("{}/?q={{{{now}}}}${{HOME}}", api.url);
    wait(
        &url,
        &[
            "--until",
            r#".state == "$" + "{HOME}" and .state == "${HOME}""#,
            "-H",
            "X-Own: {{ now }} ${HOME} \"'",
        ],
        0,
    );
    let request = &api.requests()[0];
    assert_eq!(request.query("q").unwrap(), "{{now}}${HOME}");
    assert_eq!(request.headers["x-own"], "{{ now }} ${HOME} \"'");

    let echo = Server::new(|request| Reply::json(&request.headers["authorization"]).status(401));
    let refused = wait(
        &echo.url,
        &["--until", DONE, "-H", "Authorization: Bearer hush-hush"],
        1,
    );
    assert!(!refused.stderr.contains("hush-hush"));
    for (url, options, cause) in [
        (
            &api.url[..],
            &["--until", ".state =="][..],
            "error: --until: ",
        ),
        (
            &api.url,
            &["--until", DONE, "-H", "Bearer hush-hush"],
            "-H: expected a header",
        ),
        (
            "shop.example/hush-hush",
            &["--until", DONE],
            "starts with http://",
        ),
    ] {
        assert!(
            !wait(url, options, 2)
                .says(&[cause])
                .stderr
                .contains("hush-hush")
        );
    }
}

#[test]
fn wait_asks_about_an_error_only_an_expression_that_reads_the_status() {
    let bench = Bench::new("");
    let wait = |api: &Server, options: &[&str], status| {
        let command = ["wait", &api.url, "--every", "10ms", "--timeout", "2s"];
        bench.poller(&[&command, options].concat(), status);
    };
    let gone = Reply::raw("text/html", "<h1>Not found</h1>").status(404);
    wait(
        &Server::in_turn([json!({}).into(), gone]),
        &["--until", "$status == 404"],
        0,
    );
    let crashed = Server::always(Reply::json(json!({"error": "crashed"})).status(500));
    let until = ["--until", ".state != \"busy\""];
    wait(
        &crashed,
        &[&until[..], &["--fail-when", "$status >= 500"]].concat(),
        1,
    );
    wait(
        &crashed,
        &[&until[..], &["--fail-when", "$status == 410"]].concat(),
        124,
    );
}
