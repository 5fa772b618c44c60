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
    assert_eq!((bench.poller(&["run"], 0).stdout, api.count()), (String::new(), 3));
    bench.poller(&["state", "reset", "s"], 0);
    assert_eq!(bench.once().data(), json!(["ready"]));
}

#[test]
fn every_answer_can_be_emitted() {
    let api = states(["queued", "busy", "ready"]);
    let bench = Bench::source(&api.url, &[UNTIL_READY, "split = '.state'", "emit = 'every'"]);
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
        Bench::source(&api.url, &[UNTIL_READY, SPLIT, "next_url = '.next'"]).once().data(),
        json!([1, 2])
    );
}

#[test]
fn the_wait_grows_with_its_backoff() {
    let api = states(["busy", "busy", "busy", "busy", "ready"]);
    Bench::source(
        &api.url,
        &["every = '100ms'", "until = '.state == \"ready\"'", "backoff = 'exponential'"],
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
        assert_eq!((&bench.state()["status"], api.count()), (&json!("failed"), requests));
    }
}

#[test]
fn an_outage_does_not_end_a_wait() {
    let api = Server::in_turn([Reply::json("{}").status(503), json!({"state": "ready"}).into()]);
    let bench = Bench::source(&api.url, &[UNTIL_READY, "fail_when = '.state | not'", NO_RETRY]);
    assert_eq!(bench.poller(&["run"], 0).pluck("status"), json!([200]));
}
