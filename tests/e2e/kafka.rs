//! The `kafka` sink, on Apache Kafka. An independent client reads the records with the CloudEvents SDK.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::bench::*;
use crate::brokers::*;
use crate::databases::PASSWORD;
use crate::programs::*;
use crate::recipes::recipe;
use crate::server::*;

const SCRIPT: &str = "kafka_broker.py";

fn bench_on(api: &Server, source: &str, port: impl ToString, sink: &str) -> Bench {
    let sink = format!(
        "sink = 'out'\n[sinks.out]\nkind = 'kafka'\nbrokers = '127.0.0.1:{}'\n{sink}",
        port.to_string()
    );
    Bench::source(&api.url, &[SPLIT, source, &sink]).with_variable("PASSWORD", PASSWORD)
}

fn pluck(records: &[Value], names: &[&str]) -> Value {
    let fields =
        |record: &Value| -> Value { names.iter().map(|name| record[name].clone()).collect() };
    records.iter().map(fields).collect()
}

#[test]
#[ignore = "needs kafka"]
fn records_follow_the_binding_and_one_that_is_refused_is_a_dead_letter() {
    let kafka = Broker::start(SCRIPT, Bench::new(""));
    an_unknown_topic_keeps_the_events_until_it_is_made(&kafka);
    a_deletion_is_an_event_or_a_tombstone(&kafka);
    a_record_that_is_too_large_holds_up_no_other(&kafka);
    a_record_without_its_key_is_a_dead_letter(&kafka);
    a_topic_that_is_made_again_has_each_key_in_its_new_partition(&kafka);
}

fn a_topic_that_is_made_again_has_each_key_in_its_new_partition(kafka: &Broker) {
    kafka.ask("create again 2");
    let item = |id, request: &Request| json!({"id": id, "version": request.number});
    let api = Server::new(
        move |request| json!({"items": Vec::from_iter((0..12).map(|id| item(id, request)))}),
    );
    let bench = bench_on(
        &api,
        "key = '.id'\nevery = '500ms'",
        kafka.port,
        "topic = 'again'",
    );
    let _poller = bench.start(&[]);
    wait_for(|| kafka.ask("count again") != [0]);
    kafka.ask("delete again");
    bench.wait_for_log("the topic does not exist");
    kafka.ask("create again 6");
    bench.wait_for_log("delivering again");
    // The reader checks each record's partition.
    assert!(kafka.ask("read again").len() >= 12);
}

fn an_unknown_topic_keeps_the_events_until_it_is_made(kafka: &Broker) {
    let missing = ["the topic `later`", "does not exist"];
    let api = Server::in_turn([
        json!({"items": [{"id": "é \"1\"", "n": 1.5}]}),
        json!({"items": []}),
    ]);
    let bench = bench_on(&api, "key = '.id'", kafka.port, "topic = 'later'");
    bench
        .poller(&["run", "--once", "--drain", "0s"], 1)
        .says(&missing)
        .says(&["1 undelivered"]);
    bench.poller(&["check", "--connect"], 1).says(&missing);
    kafka.ask("create later 3");
    bench.once();
    assert_eq!(
        pluck(
            &kafka.ask("read later"),
            &[
                "key",
                "source",
                "type",
                "subject",
                "change",
                "datacontenttype",
                "data"
            ]
        ),
        json!([[r#"["s",null,"é \"1\""]"#, "s", "poller.item", "é \"1\"", "created", "application/json", {"id": "é \"1\"", "n": 1.5}]])
    );
}

fn a_deletion_is_an_event_or_a_tombstone(kafka: &Broker) {
    for (compression, has_tombstones) in [("gzip", true), ("none", false)] {
        kafka.ask(&format!("create {compression} 1"));
        let api = Server::in_turn([
            json!({"items": [{"id": 1}, {"id": 2}]}),
            json!({"items": [{"id": 2}]}),
        ]);
        let sink = format!(
            "topic = '{compression}'\ncompression = '{compression}'\ntombstones = {has_tombstones}\nkey = 'o-{{{{ key }}}}'"
        );
        bench_on(&api, "key = '.id'\ndeletes = true", kafka.port, &sink).polls(2);
        assert_eq!(
            pluck(
                &kafka.ask(&format!("read {compression}")),
                &["key", "change", "is_tombstone"]
            ),
            json!([
                ["o-1", "created", false],
                ["o-2", "created", false],
                ["o-1", "deleted", has_tombstones]
            ])
        );
    }
}

fn a_record_that_is_too_large_holds_up_no_other(kafka: &Broker) {
    // The topic takes far less than a step, so most refusals are nobody's fault.
    kafka.ask("create small 2 max.message.bytes=20000");
    let mut rng = fastrand::Rng::with_seed(1);
    let items: Vec<_> = (0..3000)
        .map(|n| {
            let length = if n % 1000 == 500 {
                40_000 + 1000 * n
            } else {
                100
            };
            let text: String = (0..length).map(|_| rng.alphanumeric()).collect();
            json!({"id": n % 7, "n": n, "text": text})
        })
        .collect();
    let api = Server::always(json!({"items": items}));
    let bench = bench_on(&api, "key = '.id'", kafka.port, "topic = 'small'");
    bench
        .once_failing()
        .says(&["too large for Kafka", "3 dead letters"]);

    let mut by_key = HashMap::<_, Vec<_>>::new();
    for record in kafka.ask("read small") {
        let n = record["data"]["n"].as_u64().unwrap();
        by_key.entry(n % 7).or_default().push(n);
    }
    for key in 0..7 {
        let expected = (key..3000).step_by(7).filter(|n| n % 1000 != 500);
        assert_eq!(by_key[&key], Vec::from_iter(expected));
    }
}

fn a_record_without_its_key_is_a_dead_letter(kafka: &Broker) {
    kafka.ask("create compacted 1 cleanup.policy=compact");
    let api = Server::always(json!({"items": [{"shop": "eu"}, {}, {"shop": 7}]}));
    bench_on(&api, "", kafka.port, "topic = 'compacted'")
        .once_failing()
        .says(&["a record without a key", "3 dead letters"]);
    bench_on(
        &api,
        "",
        kafka.port,
        "topic = 'compacted'\nkey = '{{ item.shop }}'",
    )
    .once_failing()
    .says(&["gives it no value", "1 dead letter"]);
    assert_eq!(
        pluck(&kafka.ask("read compacted"), &["key"]),
        json!([["eu"], ["7"]])
    );
}

#[test]
#[ignore = "needs kafka, openssl and strace"]
fn tls_and_sasl_work_and_their_errors_name_the_cause() {
    let home = Bench::new("");
    make_certificates(&home);
    shell(&home, "cat localhost.key localhost.pem > broker.pem");
    let kafka = Broker::start(SCRIPT, home);
    kafka.ask("create orders 1 cleanup.policy=compact");
    let ports: Value =
        serde_json::from_slice(&std::fs::read(kafka.home.path("ports.json")).unwrap()).unwrap();
    let api = Server::always(json!({"items": [{"id": 1}], "orders": [{"id": 2, "updated": 1}]}));
    let file = |name: &str| kafka.home.path(name).display().to_string();
    let bench = |listener: &str, lines: &[&str]| {
        bench_on(
            &api,
            "key = '.id'",
            &ports[listener],
            &format!("topic = 'orders'\n{}", lines.join("\n")),
        )
    };
    let sasl = |mechanism, user| {
        format!(
            "sasl = {{ mechanism = '{mechanism}', username = '{user}', password = '${{PASSWORD}}' }}"
        )
    };
    let ca = format!("tls.ca = '{}'", file("ca.pem"));
    let identity = format!(
        "tls.cert = '{}'\ntls.key = '{}'",
        file("client.pem"),
        file("client.key")
    );

    bench("SSL", &[&ca, &identity, "compression = 'zstd'"]).once();
    bench(
        "SASL_PLAINTEXT",
        &[&sasl("scram-sha-256", "app"), "compression = 'snappy'"],
    )
    .once();
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let bench = bench("SASL_SSL", &[&ca, &sasl(mechanism, "app")]);
        bench.once();
        let wrong = bench.with_variable("PASSWORD", "not-the-password");
        let outcome = wrong.poller(&["check", "--connect"], 1);
        assert!(
            !outcome
                .says(&["sink out", "the login is refused"])
                .stderr
                .contains("not-the-password")
        );
    }
    let with_system_roots = bench("SASL_SSL", &["tls = true", &sasl("PLAIN", "app")]);
    let trace = "env -u SSL_CERT_FILE -u SSL_CERT_DIR strace -fo trace -e trace=file";
    let words = [
        trace.split(' ').collect(),
        vec![env!("CARGO_BIN_EXE_poller"), "check", "--connect"],
    ]
    .concat();
    with_system_roots.program(&words).output().unwrap();
    // OpenSSL's own directory is tried only if none of the system's is found.
    let paths = with_system_roots.file("trace").stdout;
    assert!(paths.contains("/etc/ssl") && !paths.contains("/usr/local/ssl/cert.pem"));
    with_system_roots
        .with_variable("SSL_CERT_FILE", &file("ca.pem"))
        .poller(&["check", "--connect"], 0);
    recipe("kafka-topic", &api)
        .with_variable("KAFKA_BROKERS", &format!("127.0.0.1:{}", ports["SASL_SSL"]))
        .with_variable("KAFKA_CA", &file("ca.pem"))
        .with_variable("KAFKA_USER", "app")
        .with_variable("KAFKA_PASSWORD", PASSWORD)
        .once();

    for (listener, lines, cause) in [
        (
            "SASL_SSL",
            vec!["tls = true", &sasl("PLAIN", "app")],
            "set `tls.ca`",
        ),
        (
            "SASL_SSL",
            vec![&ca, &sasl("PLAIN", "guest")],
            "may not write to the topic",
        ),
        ("SSL", vec![], "`tls` and `sasl`"),
        ("SASL_PLAINTEXT", vec![], "`tls` and `sasl`"),
    ] {
        bench(listener, &lines)
            .poller(&["run", "--once", "--drain", "0s"], 1)
            .says(&[cause, "1 undelivered"]);
    }
    assert_eq!(kafka.ask("count orders"), [6]);
}

#[test]
#[ignore = "needs kafka and postgresql"]
fn every_event_arrives_in_order_through_kills_of_poller_and_the_broker() {
    let mut kafka = Broker::start(SCRIPT, Bench::new(""));
    kafka.ask("create sqlite 3");
    kafka.ask("create postgres 3");
    let port = kafka.port;
    let sink =
        |store: &str| format!("kind = 'kafka'\nbrokers = ['127.0.0.1:{port}']\ntopic = '{store}'");
    for (store, ledger) in deliver_through_kills(&mut kafka, sink) {
        let records = kafka.ask(&format!("read {store}"));
        ledger.assert_at_least_once(&records, 2);
        // A repeat must not leave an old version as the last of its key.
        let (mut last, mut newest) = (HashMap::new(), HashMap::new());
        for record in &records {
            let n = record["data"]["n"].as_u64();
            last.insert(&record["key"], n);
            let greatest = newest.entry(&record["key"]).or_insert(n);
            *greatest = n.max(*greatest);
        }
        assert_eq!(last, newest);
    }
}
