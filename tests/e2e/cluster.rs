//! Several nodes on one PostgreSQL.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::bench::*;
use crate::client::*;
use crate::databases::*;
use crate::ledger::Ledger;
use crate::server::*;

fn bench_on(url: &str, lease: &str, config: &str) -> Bench {
    Bench::new(&format!(
        "{config}\n[state]\nurl = '{url}'\nlease = '{lease}'\n"
    ))
    .with_variable("PASSWORD", PASSWORD)
}

/// How many sources each node holds, once all are held.
fn shares(bench: &Bench) -> Option<Vec<usize>> {
    let mut shares = BTreeMap::<_, usize>::new();
    for source in bench.poller(&["state", "--json"], 0).events()[0]
        .as_object()
        .unwrap()
        .values()
    {
        *shares
            .entry(source["node"].as_str()?.to_owned())
            .or_default() += 1;
    }
    Some(shares.into_values().collect())
}

#[test]
#[ignore = "needs postgresql"]
fn the_other_tests_pass_with_their_state_in_postgres() {
    let server = Postgres::start();
    let url = server
        .url()
        .replace("${PASSWORD}", &PASSWORD.replace('@', "%40"));
    let areas = "admin:: health:: backups:: chains:: changes:: resyncs:: revisits:: duplicates:: logins:: paging:: reloads:: schedules:: waiting:: watermarks:: webhooks:: copies:: windows:: parallel:: watching:: s3::";
    let output = Command::new(std::env::current_exe().unwrap())
        .args(areas.split(' '))
        // These two need a file.
        .args([
            "--skip=a_large_ancestor",
            "--skip=goes_to_the_file",
            "--test-threads=4",
        ])
        .env("TEST_STATE_URL", url)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stdout)
    );
    assert!(
        server
            .query("SELECT count(*) FROM pg_tables WHERE tablename = 'leases'")
            .parse::<u32>()
            .unwrap()
            > 60
    );
}

#[test]
#[ignore = "needs postgresql"]
fn three_nodes_lose_nothing_to_a_kill_a_freeze_a_cut_wire_or_a_database_crash() {
    let (server, ledger) = (Postgres::start(), Ledger::new(5, 0));
    let wire = Wire::to(server.port);
    let url = server
        .url()
        .replace(&server.port.to_string(), &wire.port.to_string());
    let sources: String = (0..6)
        .map(|number| {
            ledger.source(
                &format!("s{number}"),
                "every = '400ms'\nsink = ['rows', 'hook']",
            )
        })
        .collect();
    let config = format!(
        "{sources}{}[sinks.rows]\nkind = 'postgres'\nurl = '{url}'\ntable = 'events'",
        ledger.http_sink()
    );
    let bench = bench_on(&url, "3s", &config);
    let mut nodes = Vec::from_iter((0..3).map(|_| bench.start(&[])));
    let settle = |expected: &[usize]| {
        wait_for(|| shares(&bench).as_deref() == Some(expected));
        let (length, received) = (ledger.len(), ledger.received().len());
        wait_for(|| ledger.len() > length && ledger.received().len() > received);
    };
    settle(&[2, 2, 2]);
    for node in &nodes {
        node.send(Signal::STOP);
        settle(&[3, 3]);
        node.send(Signal::CONT);
        settle(&[2, 2, 2]);
    }
    drop(nodes.remove(0));
    settle(&[3, 3]);
    nodes.push(bench.start(&[]));
    settle(&[2, 2, 2]);
    for outage in [&(|| wire.cut()) as &dyn Fn(), &|| {
        ["stop", "start"]
            .iter()
            .for_each(|action| server.control(action))
    }] {
        let joins = bench.log().matches("joined the cluster").count();
        outage();
        wait_for(|| bench.log().matches("joined the cluster").count() >= joins + 3);
        settle(&[2, 2, 2]);
    }
    ledger.close();
    nodes.into_iter().for_each(|node| node.stop(Signal::TERM));
    bench.polls(2);
    let rows = server.events("events");
    ledger.assert_exactly_once(&rows, 6);
    ledger.assert_at_least_once(&ledger.received(), 6);
    ledger.assert_at_least_once(&[rows, ledger.received()].concat(), 6);
    assert_eq!(
        server
            .query("SELECT sum(bytes), (SELECT count(*) FROM poller.batches) FROM poller.backlogs"),
        "0|0"
    );
    assert!(!bench.log().contains("w0rd"));
}

#[test]
#[ignore = "needs postgresql"]
fn a_node_whose_row_is_gone_stores_nothing() {
    let server = std::sync::Arc::new(Postgres::start());
    // The page arrives a moment after the node has been fenced off, before it can have noticed.
    let fencing = std::sync::Arc::downgrade(&server);
    let api = Server::new(move |request| {
        if request.number == 1 {
            fencing.upgrade().unwrap().query("DELETE FROM poller.nodes");
        }
        json!({"items": [request.number]})
    });
    let bench = bench_on(
        &server.url(),
        "1h",
        &format!("[sources.s]\nurl = '{}'\n{SPLIT}", api.url),
    );
    let _node = bench.start(&[]);
    wait_for(|| !bench.file("stdout").stdout.is_empty());
    assert_eq!(bench.file("stdout").data(), json!([2]));
}

#[test]
#[ignore = "needs postgresql"]
fn a_clean_stop_hands_over_at_once_and_any_node_shows_and_steers_all() {
    let (server, api) = (Postgres::start(), Server::always(json!({})));
    let sources: String = ["a", "b"]
        .map(|name| {
            format!(
                "[sources.{name}]\nurl = '{}/{name}'\nevery = '1h'\n",
                api.url
            )
        })
        .concat();
    let bench = bench_on(&server.url(), "1h", &(sources + ADMIN));
    let first = bench.start(&[]);
    wait_for(|| bench.file("stdout").events().len() == 2);
    let _second = bench.start(&[]);
    let admin = Client::of_admin(&bench, 2);
    wait_for(|| shares(&bench) == Some(vec![1, 1]));
    for name in ["a", "b"] {
        admin.post(&format!("/api/sources/{name}/poll"));
        wait_for(|| {
            admin.get(&format!("/api/sources/{name}"))["polls"]
                .as_array()
                .unwrap()
                .len()
                == 2
        });
    }
    assert_eq!(
        admin.get("/api/overview")["nodes"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    bench
        .poller(&["state", "reset", "a"], 0)
        .says(&["are forgotten"]);
    let state = || bench.poller(&["state", "--json"], 0).events().remove(0);
    wait_for(|| state()["a"]["last_success"].is_string());
    first.stop(Signal::TERM);
    wait_for(|| shares(&bench) == Some(vec![2]));
    assert_eq!(api.count(), 5);
}

#[test]
#[ignore = "needs postgresql"]
fn a_rate_limit_and_a_single_use_token_hold_for_all_nodes() {
    let (server, issued) = (Postgres::start(), AtomicUsize::new(0));
    let tokens = Server::new(move |request| {
        assert!(
            request
                .body
                .contains(&format!("refresh_token=single-use-{}", issued.load(SeqCst))),
            "spent twice"
        );
        let number = issued.fetch_add(1, SeqCst) + 1;
        json!({"access_token": format!("access-{number}"), "refresh_token": format!("single-use-{number}"), "expires_in": 1})
    });
    let api = Server::always(json!([]));
    let sources: String = (0..6)
        .map(|number| {
            format!("[sources.s{number}]\nconnection = 'c'\nsplit = '.[]'\nevery = '0s'\n")
        })
        .collect();
    let auth = format!(
        "{{ kind = 'oauth2', token_url = '{}', client_id = 'me', refresh_token = 'single-use-0' }}",
        tokens.url
    );
    let bench = bench_on(
        &server.url(),
        "15s",
        &format!(
            "{sources}[connections.c]\nbase_url = '{}'\nrate_limit = '10/s'\nauth = {auth}",
            api.url
        ),
    );
    let _nodes = [(); 3].map(|()| bench.start(&[]));
    wait_for(|| shares(&bench) == Some(vec![2, 2, 2]));
    let (requests, renewals) = (api.count(), tokens.count());
    wait_for(|| api.count() > requests + 30 && tokens.count() > renewals + 3);
    assert!(
        api.requests()
            .windows(11)
            .all(|window| window[10].at - window[0].at >= Duration::from_secs(1))
    );
    assert!(!bench.log().contains("cannot log in"));
}

#[test]
#[ignore = "needs postgresql"]
fn the_state_moves_from_sqlite_to_postgres_and_back() {
    let server = Postgres::start();
    let shared = |schema| {
        format!(
            "url = '{}'\nschema = '{schema}'",
            server
                .url()
                .replace("${PASSWORD}", &PASSWORD.replace('@', "%40"))
        )
    };
    crate::backups::move_state("", &shared("there"));
    crate::backups::move_state(&shared("back"), "");
}

#[test]
#[ignore = "needs postgresql"]
fn a_wrong_database_is_a_clear_error_and_tls_is_verified() {
    let (server, api) = (Postgres::start(), Server::always(json!({})));
    let start = |url: &str, lines: &str, status| {
        let bench = Bench::source(&api.url, &[&format!("[state]\nurl = '{url}'"), lines])
            .with_variable("PASSWORD", PASSWORD);
        let outcome = bench.poller(&["run", "--once"], status);
        assert!(!outcome.stderr.contains("w0rd"), "{}", outcome.stderr);
        outcome
    };
    let url = server.url();
    start(&url.replace("${PASSWORD}", "wrong-w0rd"), "", 2)
        .says(&["password authentication failed"]);
    start(&format!("{url}x"), "", 2).says(&["\"postgresx\" does not exist"]);
    start(
        &url.replace(
            &server.port.to_string(),
            refusing_url().rsplit(':').next().unwrap(),
        ),
        "",
        2,
    )
    .says(&["refused"]);
    start(&format!("{url}?sslmode=require"), "", 2).says(&["tls.ca"]);
    start(
        &url,
        &format!("tls.ca = '{}'", server.home.path("server.crt").display()),
        0,
    );
    // The certificate is for `localhost`, not for this address.
    let by_address = format!(
        "{}?sslrootcert={}",
        url.replace("localhost", "127.0.0.1"),
        server.home.path("server.crt").display()
    );
    start(&format!("{by_address}&sslmode=verify-full"), "", 2).says(&["not valid for name"]);
    start(&format!("{by_address}&sslmode=verify-ca"), "", 0);
    start(
        &format!("{url}?sslmode=verify-ca&sslrootcert=system"),
        "",
        2,
    )
    .says(&["tls.ca"]);
    let of_psql = "gssencmode=disable&client_encoding=LATIN1&target_session_attrs=primary";
    let without_port = url.replace(&format!(":{}", server.port), "");
    start(
        &format!("{without_port}?port={}&{of_psql}", server.port),
        "",
        0,
    );
    server.query(
        "UPDATE poller.format SET version = 99; CREATE SCHEMA theirs; CREATE TABLE theirs.users ()",
    );
    start(&url, "", 2).says(&["format 99, from a newer poller"]);
    start(&url, "schema = 'theirs'", 2).says(&["another program's tables"]);
}

#[test]
#[ignore = "needs postgresql"]
fn a_token_that_is_renewed_as_the_connection_drops_is_not_spent_again() {
    let server = Postgres::start();
    let (wire, issued) = (Wire::to(server.port), AtomicUsize::new(0));
    let url = server
        .url()
        .replace(&server.port.to_string(), &wire.port.to_string());
    let tokens = Server::new(move |request| {
        assert!(
            request
                .body
                .contains(&format!("refresh_token=r{}&", issued.load(SeqCst))),
            "spent twice"
        );
        let number = issued.fetch_add(1, SeqCst) + 1;
        if number == 3 {
            wire.cut();
            std::thread::sleep(Duration::from_secs(2));
        }
        json!({"access_token": format!("a{number}"), "refresh_token": format!("r{number}"), "expires_in": 1})
    });
    let auth = format!(
        "auth = {{ kind = 'oauth2', token_url = '{}', client_id = 'me', refresh_token = 'r0' }}",
        tokens.url
    );
    let api = Server::always(json!([]));
    let sources = ["a", "b"].map(|name| {
        format!(
            "[sources.{name}]\nurl = '{}'\nsplit = '.[]'\nevery = '50ms'\n{auth}\n",
            api.url
        )
    });
    let bench = bench_on(&url, "15s", &sources.concat());
    let _nodes = [(); 2].map(|()| bench.start(&[]));
    wait_for(|| tokens.count() >= 6);
    let mut spent = Vec::from_iter(tokens.requests().into_iter().map(|request| request.body));
    let count = spent.len();
    spent.dedup();
    assert_eq!(spent.len(), count);
}

#[test]
#[ignore = "needs postgresql"]
fn a_stopping_node_hands_its_sources_over_before_a_slow_sink_is_done() {
    let (server, api) = (Postgres::start(), Server::always(json!({})));
    let receiver = Server::always(Reply::json("{}").fault(Fault::Stall));
    let config = format!(
        "[sources.s]\nurl = '{}'\nevery = '50ms'\nsink = 'slow'\n[sinks.slow]\nkind = 'http'\nurl = '{}'",
        api.url, receiver.url
    );
    let bench = bench_on(&server.url(), "1h", &config);
    let mut first = bench.start(&[]);
    wait_for(|| receiver.count() > 0);
    let holder = bench.state()["node"].take();
    first.send(Signal::TERM);
    let _second = bench.start(&[]);
    wait_for(|| ![json!(null), holder.clone()].contains(&bench.state()["node"]));
    assert!(!first.has_ended());
}

#[test]
#[ignore = "needs postgresql"]
fn copies_spread_over_the_nodes_and_a_sleeping_one_moves_with_its_lease() {
    let (server, api) = (Postgres::start(), Server::always(json!({"id": 1})));
    let config = format!(
        "[sources.s]\neach = {}\nurl = '{}/${{each.name}}'\nevery = '1h'\nsplit = '.'\nkey = '.id'",
        json!(Vec::from_iter(0..240)),
        api.url
    );
    let bench = bench_on(&server.url(), "4s", &config);
    assert_eq!(bench.once().events().len(), 240);
    let first = bench.start(&[]);
    wait_for(|| shares(&bench) == Some(vec![240]));
    let _second = bench.start(&[]);
    wait_for(|| shares(&bench) == Some(vec![120, 120]));
    bench.poller(&["state", "reset", "s"], 0);
    wait_for(|| bench.file("stdout").events().len() == 240);
    drop(first);
    wait_for(|| shares(&bench) == Some(vec![240]));
    bench.poller(&["state", "reset", "s"], 0);
    wait_for(|| api.count() == 3 * 240);
}
