//! Nothing piles up without a limit, and nothing waits behind work that never ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::json;

use crate::bench::*;
use crate::server::*;

fn export(bench: &Bench) -> String {
    bench.poller(&["state", "export"], 0).stdout
}

#[test]
fn the_state_stays_flat_without_dedupe_and_while_a_page_keeps_failing() {
    for (last_page, dedupe) in [(200, "dedupe = 'off'"), (400, "key = '.'")] {
        let api = Server::new(move |request| match request.path() {
            "/" => Reply::json(json!({"items": Vec::from_iter(0..500), "next": "/b"})),
            _ => Reply::json(json!({"items": []})).status(last_page),
        });
        let bench = Bench::source(
            &api.url,
            &[SPLIT, "next_url = '.next'", "every = '1ms'", dedupe],
        );
        let poller = bench.start(&[]);
        wait_for(|| api.targets().iter().filter(|target| *target == "/").count() >= 60);
        poller.stop(Signal::TERM);
        // Sixty readings of these keys are over 600 kB.
        assert!(
            export(&bench).len() < 150_000,
            "{dedupe}: {}",
            export(&bench).len()
        );
    }
}

#[test]
fn a_poll_that_holds_its_events_stops_at_its_limits_and_goes_on_when_they_are_raised() {
    for holding in ["atomic = true", "reverse = true"] {
        for (limit, name) in [
            ("max_pages = 5", "max_pages"),
            ("max_held = '5KB'", "max_held"),
        ] {
            let api = Server::new(|request| {
                let page = request.count("page") + 1;
                let next = (page < 20).then(|| format!("?page={page}"));
                json!({"items": [format!("{page:01000}")], "next": next})
            });
            let bench = Bench::source(&api.url, &[SPLIT, "next_url = '.next'", holding, limit]);
            for _ in 0..5 {
                assert_eq!(bench.once_failing().says(&[name]).stdout, "");
            }
            assert!(export(&bench).len() < 15_000, "{holding} {limit}");
            bench.edit(&api.url, &[SPLIT, "next_url = '.next'", holding]);
            assert_eq!(bench.once().events().len(), 20);
        }
    }
}

#[test]
fn a_child_forgets_the_parents_that_listings_lack_but_not_the_quiet_ones() {
    for (since, is_kept) in [("", false), (SINCE, true)] {
        let is_listed = Arc::new(AtomicBool::new(true));
        let lists = is_listed.clone();
        let api = Server::new(move |request| match request.path() {
            "/" if lists.load(Ordering::SeqCst) => json!({"items": ["leaver", "stayer"]}),
            "/" => json!({"items": ["stayer"]}),
            _ => json!({"items": [1]}),
        });
        let child = format!(
            "[sources.child]\nfor_each = 's'\nurl = '{}/{{{{ item }}}}'",
            api.url
        );
        let parent = "key = '.'\nwatermark = '1'\nevery = '20ms'\nremember = '1s'";
        let bench = Bench::source(
            &api.url,
            &[SPLIT, parent, since, &child, SPLIT, "key = '.'"],
        );
        bench.once();
        is_listed.store(false, Ordering::SeqCst);
        let poller = bench.start(&[]);
        // These polls take several times `remember`.
        wait_for(|| api.count() > 200);
        poller.stop(Signal::TERM);
        let state = export(&bench);
        assert_eq!(
            [state.contains("leaver"), state.contains("stayer")],
            [is_kept, true]
        );
    }
}

#[test]
fn a_dropped_run_leaves_nothing() {
    let api = Server::new(|request| match request.path() {
        "/" => Reply::json(json!({"items": ["a"]})),
        "/a" => Reply::json(json!({"items": ["held-item"], "next": "/b"})),
        _ => Reply::empty(422),
    });
    let child = format!(
        "[sources.child]\nfor_each = 's'\nurl = '{}/{{{{ item }}}}'",
        api.url
    );
    let bench = Bench::source(
        &api.url,
        &[SPLIT, &child, SPLIT, "next_url = '.next'", "atomic = true"],
    );
    bench.once_failing();
    assert!(export(&bench).contains("child/"));
    bench.poller(&["dead", "drop", "child"], 0);
    assert!(!export(&bench).contains("child/"), "{}", export(&bench));
}

#[test]
fn a_due_wait_does_not_queue_behind_the_fresh_runs() {
    let asked = std::sync::Mutex::new(std::collections::HashSet::new());
    let api = Server::new(move |request| match request.path() {
        "/" => json!({"items": Vec::from_iter(0..300)}),
        path => json!({"ready": !asked.lock().unwrap().insert(path.to_owned())}),
    });
    let child = format!(
        "[sources.job]\nfor_each = 's'\nurl = '{}/{{{{ item }}}}'",
        api.url
    );
    Bench::source(
        &api.url,
        &[
            SPLIT,
            &child,
            "every = '1ms'\nuntil = '.ready'\nconcurrency = 1",
        ],
    )
    .once();
    let second_look = api
        .targets()
        .iter()
        .rposition(|target| target == "/0")
        .unwrap();
    assert!(second_look < 150, "{second_look}");
}

#[test]
fn a_config_past_a_limit_is_refused_and_a_running_poller_goes_on() {
    let api = Server::always(json!({}));
    let bench = Bench::source(&api.url, &[]);
    let poller = bench.start(&[]);
    wait_for(|| api.count() == 1);
    let lines = |count, line: fn(usize) -> String| String::from_iter((0..count).map(line));
    for (config, limit) in [
        (
            format!("query.a = '{{{{ page{} }}}}'", "|int".repeat(20_000)),
            "500",
        ),
        (
            lines(1_000, |number| format!("headers.h{number} = 'a'\n")),
            "256",
        ),
        (
            lines(5_000, |number| {
                format!("query.q{number} = '${{V{number}:-a}}'\n")
            }),
            "500",
        ),
    ] {
        bench.edit(&api.url, &[&config]);
        bench.poller(&["check"], 2).says(&[limit]);
        bench.reload(&poller);
    }
    poller.stop(Signal::TERM);
}
