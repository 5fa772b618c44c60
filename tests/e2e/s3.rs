//! The `s3` sink: when it closes objects, against a scripted bucket, and the rest against SeaweedFS.

use std::collections::BTreeMap;
use std::io::read_to_string;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use flate2::read::GzDecoder;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::bench::*;
use crate::brokers::*;
use crate::databases::PASSWORD;
use crate::ledger::Ledger;
use crate::recipes::recipe;
use crate::server::*;

const SCRIPT: &str = "s3_server.py";

fn sink_keys(endpoint: &str, url: &str, user: &str) -> String {
    format!(
        "kind = 's3'\nendpoint = '{endpoint}'\nurl = '{url}'\naccess_key_id = '{user}'\nsecret_access_key = '${{PASSWORD}}'\n"
    )
}

/// A scripted bucket. While it `loses_answers`, it stores each object and then hangs up.
struct Bucket {
    server: Server,
    objects: Arc<Mutex<BTreeMap<String, String>>>,
    loses_answers: Arc<AtomicBool>,
}

impl Bucket {
    fn new(has_conditions: bool) -> Self {
        let objects = Arc::<Mutex<BTreeMap<_, _>>>::default();
        let loses_answers = Arc::<AtomicBool>::default();
        let (stored, is_lost) = (objects.clone(), loses_answers.clone());
        let server = Server::new(move |request| {
            if request.method != "PUT" {
                return Reply::raw("application/xml", "<ListBucketResult/>");
            }
            assert!(request.header("content-md5").is_some());
            let mut stored = stored.lock().unwrap();
            let reply = match request.header("if-none-match") {
                Some(_) if !has_conditions => Reply::empty(501),
                Some(_) if stored.contains_key(request.path()) => Reply::empty(412),
                _ => {
                    let lines = read_to_string(GzDecoder::new(&request.bytes[..])).unwrap();
                    stored.insert(request.path().to_owned(), lines);
                    Reply::empty(200).header("ETag", "x")
                }
            };
            let is_cut = is_lost.load(SeqCst) && !stored.is_empty();
            reply.fault(is_cut.then_some(Fault::Reset))
        });
        Self {
            server,
            objects,
            loses_answers,
        }
    }

    fn config(&self, sources: &str, lines: &str) -> String {
        format!(
            "{sources}\n[sinks.out]\n{}{lines}",
            sink_keys(&self.server.url, "s3://lake/raw", "app")
        )
    }

    fn bench(&self, sources: &str, lines: &str) -> Bench {
        Bench::new(&self.config(sources, lines)).with_variable("PASSWORD", PASSWORD)
    }

    fn objects(&self) -> BTreeMap<String, String> {
        self.objects.lock().unwrap().clone()
    }

    fn events(&self) -> Vec<Value> {
        let lines: String = self.objects().into_values().collect();
        lines
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

#[test]
fn each_source_has_its_own_objects_which_the_end_of_a_run_closes() {
    let (bucket, ledger) = (Bucket::new(true), Ledger::new(5, 0));
    let child = format!(
        "[sources.'é.child']\nfor_each = 'a'\nurl = '{}'\nsink = 'out'\n",
        Server::new(|request| json!(request.number)).url
    );
    bucket
        .bench(&(ledger.source("a", "sink = 'out'") + &child), "")
        .once();
    let objects = bucket.objects();
    let summary: Vec<_> = objects
        .iter()
        .map(|(path, lines)| {
            let parts: Vec<_> = path.split('/').collect();
            assert!(
                parts[5].ends_with(".ndjson.gz")
                    && lines.contains(&format!(r#""time":"{}T"#, parts[4])),
                "{path}"
            );
            (parts[..4].join("/"), lines.lines().count())
        })
        .collect();
    assert_eq!(
        summary,
        [
            ("/lake/raw/%C3%A9.child".into(), 15),
            ("/lake/raw/a".into(), 15)
        ]
    );
}

#[test]
fn events_wait_for_max_wait_or_for_a_signal() {
    for (lines, waits_for_signal) in [("", true), ("max_wait = '500ms'", false)] {
        let (bucket, ledger) = (Bucket::new(true), Ledger::new(5, 0));
        let bench = bucket.bench(&ledger.source("s", "every = '20ms'\nsink = 'out'"), lines);
        let poller = bench.start(&[]);
        wait_for(|| ledger.len() > 100);
        ledger.close();
        let requests = ledger.api.count();
        wait_for(|| ledger.api.count() > requests + 10);
        if waits_for_signal {
            bench.reload(&poller);
            assert_eq!(bucket.objects().len(), 0);
            poller.stop(Signal::TERM);
            assert!(bucket.objects().len() <= 2, "only midnight may split it");
        } else {
            wait_for(|| bucket.events().len() == ledger.len());
        }
        ledger.assert_exactly_once(&bucket.events(), 1);
    }
}

#[test]
fn max_size_or_a_full_outbox_closes_an_object() {
    for (state, lines, max_size) in [
        ("", "max_size = '2KiB'", 2048),
        ("", "max_size = '50kB'", 50_000),
        ("state.max_outbox = '50kB'\n", "", 100_000),
    ] {
        let (bucket, ledger) = (Bucket::new(true), Ledger::new(20, 0));
        let source = ledger.source("s", "every = '0s'\nsink = 'out'");
        let bench = bucket.bench(&format!("{state}{source}"), lines);
        let poller = bench.start(&[]);
        wait_for(|| bucket.objects().len() > 3);
        ledger.close();
        poller.stop(Signal::TERM);
        bench.polls(2);
        let largest = bucket.objects().values().map(String::len).max().unwrap();
        assert!((max_size / 3..=max_size).contains(&largest), "{largest}");
        ledger.assert_exactly_once(&bucket.events(), 1);
    }
}

#[test]
fn an_object_whose_answer_was_lost_stays_as_it_is_whatever_changes_meanwhile() {
    for has_conditions in [true, false] {
        let (bucket, ledger) = (Bucket::new(has_conditions), Ledger::new(20, 0));
        let source = ledger.source("s", "sink = 'out'");
        bucket.loses_answers.store(true, SeqCst);
        let bench = bucket.bench(&source, "max_size = '2KiB'");
        for _ in 0..2 {
            bench
                .poller(&["run", "--once", "--drain", "0s"], 1)
                .says(&["cannot write to s3://lake/raw"]);
        }
        let first = bucket.objects();
        assert_eq!(first.len(), 1);

        bench.poller(&["state", "export", "backup"], 0);
        bench.poller(&["state", "import", "backup", "--replace"], 0);
        bench.write("poller.toml", bucket.config(&source, ""));
        bucket.loses_answers.store(false, SeqCst);
        bench.once();
        assert_eq!(bucket.objects().first_key_value(), first.first_key_value());
        ledger.assert_exactly_once(&bucket.events(), 1);
    }
}

#[test]
fn a_refusal_names_its_cause_and_keeps_the_events() {
    let error = |status, code: &str| {
        let body = format!(
            "<Error><Code>{code}</Code><Message>No &amp; no</Message><Signed>a-session-token</Signed></Error>"
        );
        Reply::raw("application/xml", body).status(status)
    };
    for (reply, cause) in [
        (error(404, "NoSuchBucket"), "the bucket does not exist"),
        (
            error(301, "PermanentRedirect").header("x-amz-bucket-region", "eu-west-1"),
            r#"`region = "eu-west-1"`"#,
        ),
        (error(200, "InternalError"), "InternalError: No & no"),
        (
            Reply::json(r#"{"status": "ok"}"#),
            "does not answer as S3 does",
        ),
        (
            Reply::raw("text/plain", "bad a-session-token").status(400),
            "400",
        ),
    ] {
        let sink = sink_keys(&Server::always(reply).url, "s3://lake", "app");
        let api = Server::always(json!({"items": [1]}));
        let outcome = Bench::source(
            &api.url,
            &[
                SPLIT,
                "sink = 'out'\n[sinks.out]\nsession_token = 'a-session-token'",
                &sink,
            ],
        )
        .with_variable("PASSWORD", PASSWORD)
        .poller(&["run", "--once", "--drain", "0s"], 1);
        assert!(
            !outcome
                .says(&[cause, "1 undelivered"])
                .stderr
                .contains("a-session-token")
        );
    }
}

#[test]
fn a_server_that_is_down_or_silent_is_trouble_before_the_first_object_is_due() {
    for (fault, reason) in [
        (Reply::empty(503), "503 Service Unavailable"),
        (Reply::json("{ }").fault(Fault::Stall), "no answer has come"),
    ] {
        let is_mended = Arc::new(AtomicBool::new(false));
        let mended = is_mended.clone();
        let server = Server::new(move |_| match mended.load(SeqCst) {
            true => Reply::raw("application/xml", "<ListBucketResult/>"),
            false => fault.clone(),
        });
        let sink = sink_keys(&server.url, "s3://lake", "app");
        let api = Server::always(json!({"items": [1]}));
        let bench = Bench::source(&api.url, &[SPLIT, "sink = 'out'\n[sinks.out]", &sink])
            .with_variable("PASSWORD", PASSWORD);
        let _poller = bench.start(&[]);
        wait_for(|| bench.poller(&["state"], 0).stdout.contains(reason));
        assert_eq!(bench.state()["health"], "stalled");
        // A silent server is asked again only after the request's timeout.
        if reason.starts_with("503") {
            is_mended.store(true, SeqCst);
            wait_for(|| bench.state()["health"] == "active");
        }
        assert!(
            server
                .requests()
                .iter()
                .all(|request| request.method == "GET")
        );
    }
}

#[test]
fn a_silent_server_holds_up_neither_a_drain_nor_a_reload() {
    let (bucket, ledger) = (Bucket::new(true), Ledger::new(5, 0));
    let silent = Server::new(|request| {
        Reply::json("{ }").fault((request.method == "PUT").then_some(Fault::Stall))
    });
    let config = bucket.config(&ledger.source("s", "sink = 'out'"), "max_wait = '0s'");
    let bench = Bench::new(&config.replace(&bucket.server.url, &silent.url))
        .with_variable("PASSWORD", PASSWORD);
    let outcome = bench.poller(&["run", "--once", "--drain", "0s"], 1);
    assert!(
        !outcome
            .says(&["15 undelivered"])
            .stderr
            .contains("timed out")
    );

    ledger.close();
    let requests = silent.count();
    let poller = bench.start(&[]);
    wait_for(|| silent.count() > requests + 1);
    bench.write("poller.toml", config);
    bench.reload(&poller);
    wait_for(|| bucket.events().len() == ledger.len());
    assert!(!bench.log().contains("timed out"));
}

#[test]
#[ignore = "needs seaweedfs"]
fn a_real_server_accepts_the_signatures_and_refuses_a_wrong_login() {
    let s3 = Broker::start(SCRIPT, Bench::new(""));
    s3.ask("create");
    let endpoint = format!("http://127.0.0.1:{}", s3.port);
    let api = Server::always(json!({"items": [1], "orders": [{"id": 2, "updated": 1}]}));
    let bench = |url, user| {
        Bench::source(
            &api.url,
            &[
                SPLIT,
                "sink = 'out'\n[sinks.out]",
                &sink_keys(&endpoint, url, user),
            ],
        )
        .with_variable("PASSWORD", PASSWORD)
    };
    let odd_prefix = "s3://lake/odd/a=b c+é%2F:@!";
    bench(odd_prefix, "writer").poller(&["check", "--connect"], 0);
    bench(odd_prefix, "writer").once();
    let [event] = &s3.ask("read odd")[..] else {
        panic!("not one event")
    };
    assert!(
        event["object"]
            .as_str()
            .unwrap()
            .starts_with("odd/a=b c+é%2F:@!/s/20")
    );

    for (url, user, cause) in [
        ("s3://lake", "reader", "AccessDenied"),
        ("s3://nowhere", "app", "the bucket does not exist"),
    ] {
        bench(url, user)
            .poller(&["run", "--once", "--drain", "0s"], 1)
            .says(&[cause, "1 undelivered"]);
    }
    let wrong = bench("s3://lake", "app").with_variable("PASSWORD", "not-the-password");
    assert!(
        !wrong
            .poller(&["run"], 2)
            .says(&["sink out", "the credentials are refused"])
            .stderr
            .contains("not-the-password")
    );

    let recipe_with_login = |name| {
        let variables = [
            ("AWS_ACCESS_KEY_ID", "app"),
            ("AWS_SECRET_ACCESS_KEY", PASSWORD),
            ("AWS_SESSION_TOKEN", ""),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ENDPOINT_URL_S3", &endpoint),
            ("BUCKET", "lake"),
            ("BUCKET_URL", &format!("{endpoint}/lake")),
            ("PREFIX", "raw/"),
        ];
        variables
            .iter()
            .fold(recipe(name, &api), |bench, (name, value)| {
                bench.with_variable(name, value)
            })
    };
    let new_files = recipe_with_login("s3-new-files");
    assert_eq!(new_files.once().data(), json!([]));
    for count in 1..=2 {
        recipe_with_login("data-lake").once();
        let events = s3.ask("read raw/orders/");
        assert_eq!(events.len(), count);
        assert_eq!(
            new_files.once().pluck("Key"),
            json!([events[count - 1]["object"]])
        );
    }
}

#[test]
#[ignore = "needs seaweedfs and postgresql"]
fn each_event_is_in_one_object_through_kills_of_poller_and_the_server() {
    let mut s3 = Broker::start(SCRIPT, Bench::new(""));
    s3.ask("create");
    let endpoint = format!("http://127.0.0.1:{}", s3.port);
    let sink = |store: &str| {
        sink_keys(&endpoint, &format!("s3://lake/{store}"), "app")
            + "max_size = '100kB'\nmax_wait = '100ms'"
    };
    for (store, ledger) in deliver_through_kills(&mut s3, sink) {
        ledger.assert_exactly_once(&s3.ask(&format!("read {store}/")), 2);
    }
}
