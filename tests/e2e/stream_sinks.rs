//! The `postgres` and `nats` sinks, on real servers.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::bench::*;
use crate::brokers::Broker;
use crate::databases::*;
use crate::programs::make_certificates;
use crate::server::*;

/// Polls `items` into a sink whose login is in a variable.
fn bench_with(items: &str, sink: &str) -> Bench {
    let api = Server::always(Reply::json(format!(r#"{{"items": [{items}]}}"#)));
    Bench::source(
        &api.url,
        &[SPLIT, "key = '.id'\nsink = 'out'\n[sinks.out]", sink],
    )
    .with_variable("PASSWORD", PASSWORD)
}

/// Runs it, and again from a backup in which the same events are undelivered, as after a crash.
fn deliver_twice(bench: &Bench, port: &str, status: i32) {
    let config = std::fs::read_to_string(bench.path("poller.toml")).unwrap();
    bench.write(
        "poller.toml",
        config.replace(port, refusing_url().rsplit(':').next().unwrap()),
    );
    bench
        .poller(&["run", "--once", "--drain", "0s"], 1)
        .says(&["cannot connect", "not delivered"]);
    bench.write("poller.toml", config);
    bench.poller(&["state", "export", "backup"], 0);
    bench.poller(&["run", "--once"], status);
    bench.poller(&["state", "import", "backup", "--replace"], 0);
    bench.poller(&["run", "--once"], status);
}

fn assert_a_wrong_password_stops_the_start(bench: Bench) {
    let bench = bench.with_variable("PASSWORD", "not-the-password");
    for (command, status) in [(&["run"][..], 2), (&["check", "--connect"], 1)] {
        assert!(
            !bench
                .poller(command, status)
                .says(&["sink out", "cannot connect"])
                .stderr
                .contains("not-the-password")
        );
    }
}

#[test]
#[ignore = "needs postgresql"]
fn postgres_has_each_event_once_and_what_it_cannot_hold_is_a_dead_letter() {
    let server = Postgres::start();
    let items = r#"{"id": 1, "n": 12345678901234567890.10}, {"id": 2, "nul": "\u0000"}, {"id": 2}, {"id": "\u0000"}, {"id": 4, "half": "\ud83d"}, {"id": "';--"}"#;
    let bench = bench_with(
        items,
        &format!(
            "kind = 'postgres'\nurl = '{}'\ntable = 'a\"; DROP TABLE b; --'",
            server.url()
        ),
    );
    deliver_twice(&bench, &server.port.to_string(), 1);
    let rows = server.query(
        r#"SELECT source, type, subject, data FROM "a""; DROP TABLE b; --" ORDER BY position"#,
    );
    assert_eq!(
        rows,
        "s|poller.item|1|{\"n\": 12345678901234567890.10, \"id\": 1}\ns|poller.item|2|{\"id\": 2}\ns|poller.item|';--|{\"id\": \"';--\"}"
    );
    let letters = bench.poller(&["dead", "list", "--json"], 0).stdout;
    assert_eq!(
        Vec::from_iter(
            letters
                .lines()
                .map(|letter| letter.contains(r#""is_stale":true"#))
        ),
        [true, false, false]
    );
    assert_a_wrong_password_stops_the_start(bench);
}

#[test]
#[ignore = "needs nats-server"]
fn jetstream_has_each_event_once_and_one_too_large_is_a_dead_letter() {
    let server = Nats::start();
    let sink = format!(
        "kind = 'nats'\nurl = '{}'\nsubject = 'shop.orders'",
        server.url()
    );
    bench_with(r#"{"id": 1}"#, &sink)
        .poller(&["run", "--once", "--drain", "0s"], 1)
        .says(&[
            "no JetStream stream takes the subject `shop.orders`",
            "1 undelivered",
        ]);

    server.ask(
        "STREAM.CREATE.shop",
        json!({"name": "shop", "subjects": ["shop.>"], "max_msg_size": 5000}),
    );
    let items = [(1, 0), (2, 10_000), (3, 2 << 20), (1, 1), (4, 0)]
        .map(|(id, size)| json!({"id": id, "text": "x".repeat(size)}).to_string());
    let bench = bench_with(&items.join(","), &sink);
    deliver_twice(&bench, server.address.rsplit(':').next().unwrap(), 1);
    assert_eq!(
        server.ask("STREAM.INFO.shop", json!({}))["state"]["messages"],
        3
    );
    let message = server.ask("STREAM.MSG.GET.shop", json!({"seq": 2}))["message"].take();
    let [head, body] = ["hdrs", "data"].map(|part| {
        String::from_utf8(
            BASE64_STANDARD
                .decode(message[part].as_str().unwrap())
                .unwrap(),
        )
        .unwrap()
    });
    let event: Value = serde_json::from_str(&body).unwrap();
    assert_eq!(event["data"], json!({"id": 1, "text": "x"}));
    assert!(head.contains(&format!("Nats-Msg-Id: {}", event["id"].as_str().unwrap())));
    assert_eq!(
        bench
            .poller(&["dead", "list"], 0)
            .stdout
            .matches("too large for NATS")
            .count(),
        2
    );
    assert_a_wrong_password_stops_the_start(bench);
}

#[test]
#[ignore = "needs nats-server"]
fn an_event_over_a_streams_max_bytes_is_a_dead_letter_and_pushes_no_other_out() {
    let server = Nats::start();
    for discard in ["old", "new"] {
        let settings =
            json!({"name": discard, "subjects": [discard], "max_bytes": 5000, "discard": discard});
        server.ask(&format!("STREAM.CREATE.{discard}"), settings);
        let items = [(1, 0), (2, 6000), (3, 0)]
            .map(|(id, size)| json!({"id": id, "text": "x".repeat(size)}).to_string());
        let sink = format!(
            "kind = 'nats'\nurl = '{}'\nsubject = '{discard}'",
            server.url()
        );
        bench_with(&items.join(","), &sink)
            .once_failing()
            .says(&["`max_bytes` is 5000", "1 dead"]);
        assert_eq!(
            server.ask(&format!("STREAM.INFO.{discard}"), json!({}))["state"]["messages"],
            2
        );
    }
}

#[test]
#[ignore = "needs nats-server"]
fn two_sinks_on_one_stream_each_get_the_event() {
    let server = Nats::start();
    server.ask(
        "STREAM.CREATE.shop",
        json!({"name": "shop", "subjects": ["shop.>"]}),
    );
    let sink = |name| {
        format!(
            "[sinks.{name}]\nkind = 'nats'\nurl = '{}'\nsubject = 'shop.{name}'",
            server.url()
        )
    };
    let api = Server::always(json!({"items": [1]}));
    Bench::source(
        &api.url,
        &[SPLIT, "sink = ['a', 'b']", &sink("a"), &sink("b")],
    )
    .with_variable("PASSWORD", PASSWORD)
    .once();
    assert_eq!(
        server.ask("STREAM.INFO.shop", json!({}))["state"]["num_subjects"],
        2
    );
}

#[test]
#[ignore = "needs postgresql"]
fn a_dead_letter_that_is_retried_goes_before_the_newer_events_that_wait() {
    let server = Postgres::start();
    server.query("CREATE TABLE events (id text UNIQUE, source text, type text, time timestamptz, subject text, data jsonb CONSTRAINT no CHECK (false), position serial)");
    let api =
        Server::new(|request| json!({"items": [{"id": "k", "version": request.number.min(2)}]}));
    let sink = format!(
        "key = '.id'\nsink = 'out'\n[sinks.out]\nkind = 'postgres'\nurl = '{}'\ntable = 'events'",
        server.url()
    );
    let bench = Bench::source(&api.url, &[SPLIT, &sink]).with_variable("PASSWORD", PASSWORD);
    bench.once_failing().says(&["1 dead letter"]);
    server.query("ALTER TABLE events DROP CONSTRAINT no");
    server.control("stop");
    bench
        .poller(&["run", "--once", "--drain", "0s"], 1)
        .says(&["1 undelivered"]);
    bench.poller(&["dead", "retry"], 0);
    server.control("start");
    bench.once();
    assert_eq!(
        server.query("SELECT data->'version' FROM events ORDER BY position"),
        "1\n2"
    );
}

#[test]
#[ignore = "needs nats-server and openssl"]
fn nats_over_tls_with_a_client_certificate_and_a_creds_file() {
    let home = Bench::new("");
    make_certificates(&home);
    let server = Broker::start("secure_nats.py", home);
    server.ask("count");
    let file = |name: &str| server.home.path(name).display().to_string();
    let ca = format!("tls.ca = '{}'", file("ca.pem"));
    let tls = format!(
        "{ca}\ntls.cert = '{}'\ntls.key = '{}'",
        file("client.pem"),
        file("client.key")
    );
    let bench = |credentials: &str, tls: &str| {
        let url = format!("tls://localhost:{}", server.port);
        let sink = format!(
            "kind = 'nats'\nurl = '{url}'\nsubject = 'shop.orders'\ncredentials = '{}'\n{tls}",
            file(credentials)
        );
        bench_with(r#"{"id": 1}"#, &sink)
    };
    bench("user.creds", &tls).once();
    let windows_text = server.home.file("user.creds").stdout.replace('\n', "\r\n");
    server
        .home
        .write("windows.creds", format!("\u{FEFF}{windows_text}"));
    bench("windows.creds", &tls).once();

    for (credentials, cause) in [
        ("stranger.creds", "authorization violation"),
        ("ca.pem", "no .creds file"),
    ] {
        bench(credentials, &tls).poller(&["run"], 2).says(&[cause]);
    }
    for (tls, cause) in [("", "set `tls.ca`"), (&ca, "set `tls.cert`")] {
        bench("user.creds", tls)
            .poller(&["run", "--once", "--drain", "0s"], 1)
            .says(&[cause, "1 undelivered"]);
    }
    assert_eq!(server.ask("count"), [2]);
}
