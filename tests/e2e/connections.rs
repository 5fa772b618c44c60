use std::io::Write;
use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hickory_resolver::proto::op::Message;
use hickory_resolver::proto::rr::rdata::{A, SRV};
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use serde_json::json;

use crate::bench::*;
use crate::paging::numbers;
use crate::server::*;

fn sources_on(connection: &str, urls: impl IntoIterator<Item = String>) -> Bench {
    let sources = urls
        .into_iter()
        .enumerate()
        .map(|(index, url)| format!("[sources.s{index}]\nconnection = 'c'\nurl = '{url}'\n"));
    Bench::new(&format!(
        "[connections.c]\n{connection}\n{}",
        String::from_iter(sources)
    ))
}

#[test]
fn a_rate_limit_holds_in_every_window_for_all_sources_and_tries() {
    let api = Server::new(|request| {
        Reply::json("{}").status(if request.number % 4 == 0 { 503 } else { 200 })
    });
    sources_on(
        "rate_limit = '3/200ms'\nretry.delay = '1ms'",
        vec![api.url.clone(); 9],
    )
    .once();
    assert!(
        api.count() > 9
            && api
                .gaps()
                .windows(3)
                .all(|gaps| gaps.iter().sum::<u128>() >= 197),
        "{:?}",
        api.gaps()
    );
}

#[test]
fn connections_are_limited_in_total_and_by_host() {
    for (limit, most) in [
        ("max_connections = 3", 3),
        ("max_connections_per_host = 1", 2),
    ] {
        let (busy, peak) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let hosts = [(); 2].map(|()| {
            let (busy, peak) = (busy.clone(), peak.clone());
            Server::new(move |_| {
                peak.fetch_max(busy.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
                std::thread::sleep(Duration::from_millis(100));
                busy.fetch_sub(1, Ordering::SeqCst);
                json!({})
            })
        });
        sources_on(limit, (0..10).map(|index| hosts[index % 2].url.clone())).once();
        assert!(
            (2..=most).contains(&peak.load(Ordering::SeqCst)),
            "{limit}: {peak:?}"
        );
    }
}

#[test]
fn a_connection_is_used_again_until_it_has_been_idle_too_long() {
    for (idle, connections) in [("1h", 1), ("10ms", 3)] {
        let api = Server::in_turn([json!(false), json!(false), json!(true)]);
        Bench::source(
            &api.url,
            &[
                "until = '.'",
                "every = '300ms'",
                &format!("idle_timeout = '{idle}'"),
            ],
        )
        .once();
        let mut ports: Vec<_> = api.requests().iter().map(|request| request.port).collect();
        ports.dedup();
        assert_eq!(ports.len(), connections);
    }
}

#[test]
fn the_next_address_takes_over_also_in_mid_poll() {
    let first = Server::new(|request| {
        let link = format!("http://{}/a/x?offset=10", request.headers["host"]);
        if request.number == 1 {
            json!({"items": [0], "link": link}).into()
        } else {
            Reply::empty(503)
        }
    });
    let second = Server::new(|request| numbers(request, 22));
    let bases = format!(
        "base_url = ['{}', '{}/a', '{}/b']",
        refusing_url(),
        first.url,
        second.url
    );
    let bench = Bench::source(
        "/x",
        &[
            &bases,
            SPLIT,
            "next_url = '.link'",
            "retry = { times = 1, delay = '1ms' }",
            "headers.X-Key = 'k'",
        ],
    );
    assert_eq!(bench.once().events().len(), 13);
    assert_eq!(second.targets(), ["/b/x?offset=10", "/b/x?offset=20"]);
    assert_eq!(second.requests()[0].header("x-key"), Some("k"));
    bench.poller(&["check", "--connect"], 1).says(&[
        "FAILED: cannot connect",
        "answers 503",
        "answers 200",
    ]);
}

/// Names `host.test` at these ports, in this order of priority, for any service but `_none`.
fn name_server(ports: Vec<u16>) -> String {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let mut packet = [0; 1500];
        while let Ok((length, client)) = socket.recv_from(&mut packet) {
            let query = Message::from_vec(&packet[..length]).unwrap();
            let (question, mut reply) = (query.queries[0].clone(), query.into_response());
            let services = ports.iter().enumerate().rev().map(|(rank, port)| {
                RData::SRV(SRV::new(
                    rank as u16,
                    1,
                    *port,
                    "host.test.".parse().unwrap(),
                ))
            });
            let answers = match question.query_type() {
                RecordType::SRV
                    if !question
                        .name()
                        .to_string()
                        .to_lowercase()
                        .starts_with("_none") =>
                {
                    services.collect()
                }
                RecordType::A => vec![RData::A(A::new(127, 0, 0, 1))],
                _ => Vec::new(),
            };
            reply.add_answers(
                answers
                    .into_iter()
                    .map(|data| Record::from_rdata(question.name().clone(), 60, data)),
            );
            socket.send_to(&reply.to_vec().unwrap(), client).unwrap();
        }
    });
    address
}

#[test]
fn an_srv_record_names_the_addresses() {
    let api = Server::new(
        |request| json!({"items": [request.header("authorization")], "next": (request.number == 1).then(|| format!("http://{}/v1/2", request.headers["host"]))}),
    );
    let spare = Server::always(json!({}));
    let ports = [&refusing_url(), &api.url, &spare.url]
        .map(|url| url.rsplit(':').next().unwrap().parse().unwrap());
    let lines = [
        &format!("dns = '{}'", name_server(ports.into())),
        SPLIT,
        NO_RETRY,
        "next_url = '.next'",
        "auth = { kind = 'bearer', token = 't' }",
    ]
    .join("\n");
    let bench = Bench::source(
        "/x",
        &["base_url = 'srv+http://_api._tcp.shop.test/v1'", &lines],
    )
    .with_variable("NO_PROXY", "*");
    assert_eq!(bench.once().data(), json!(["Bearer t", "Bearer t"]));
    assert_eq!(
        (api.targets(), spare.count()),
        (vec!["/v1/x".to_owned(), "/v1/2".into()], 0)
    );
    bench.edit(
        "/x",
        &["base_url = 'srv+http://_none._tcp.shop.test'", &lines],
    );
    bench
        .once_failing()
        .says(&["SRV record _none._tcp.shop.test: there is none"]);
}

#[test]
fn the_usual_proxy_variables() {
    let (proxy, api) = (
        Server::always(json!({"items": ["by proxy"]})),
        Server::always(json!({"items": ["direct"]})),
    );
    for (exempt, expected) in [("other.test", "by proxy"), ("127.0.0.1", "direct")] {
        let bench = Bench::source(&api.url, &[SPLIT])
            .with_variable("HTTP_PROXY", &proxy.url)
            .with_variable("NO_PROXY", exempt);
        assert_eq!(bench.once().data(), json!([expected]));
    }
    assert_eq!(proxy.targets(), [format!("{}/", api.url)]);
}

#[test]
fn an_etag_is_sent_while_the_request_and_the_logic_stay_the_same() {
    let api = Server::new(|request| match request.header("if-none-match") {
        Some(_) => Reply::empty(304),
        None => Reply::json(json!({"items": [1], "next": request.query("more").map(|_| "/2")}))
            .header("ETag", "\"v1\""),
    });
    let bench = Bench::new("");
    let is_conditional = |lines: &[&str]| {
        bench.edit(&api.url, &[&[SPLIT, "next_url = '.next'"], lines].concat());
        let before = api.count();
        bench.polls(2);
        let first_pages = api
            .requests()
            .into_iter()
            .skip(before)
            .filter(|request| request.path() == "/");
        Vec::from_iter(first_pages.map(|request| request.header("if-none-match") == Some("\"v1\"")))
    };
    assert_eq!(is_conditional(&["key = '.'"]), [false, true]);
    assert_eq!(is_conditional(&["key = '. + 1'"]), [false, true]);
    assert_eq!(
        is_conditional(&["key = '. + 1'", "query.a = 1"]),
        [false, true]
    );
    bench.poller(&["state", "set", "s", "null"], 0);
    assert_eq!(
        is_conditional(&["key = '. + 1'", "query.a = 1"]),
        [false, true]
    );
    for never in [
        &[][..],
        &["key = '.'", "method = 'POST'"],
        &["key = '.'", "query.more = 1"],
        &["key = '.'", "etag = false"],
    ] {
        assert_eq!(is_conditional(never), [false, false]);
    }
}

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn compressed_bodies_are_read_whole_or_not_at_all() {
    let text = b"one two";
    // Brotli's framing of one uncompressed block, and an empty last one.
    let brotli = [&[0x0b, 0x03, 0x80][..], text, &[0x03]].concat();
    for (encoding, body) in [
        ("gzip", [gzip(b"one "), gzip(b"two")].concat()),
        ("br", brotli),
        ("zstd", zstd::encode_all(&text[..], 1).unwrap()),
    ] {
        let reply =
            |body: &[u8]| Reply::raw("text/plain", body).header("Content-Encoding", encoding);
        let api = Server::in_turn([reply(&body), reply(&body[..body.len() - 2])]);
        let bench = Bench::source(&api.url, &["split = '.'", NO_RETRY]);
        assert_eq!(bench.once().data(), json!(["one two"]), "{encoding}");
        bench.once_failing().says(&["cut off or damaged"]);
    }
    let api = Server::always(Reply::raw("application/gzip", gzip(b"id\n7\n")));
    assert_eq!(
        Bench::source(&format!("{}/rows.csv.gz", api.url), &["split = '.[]'"])
            .once()
            .data(),
        json!([{"id": "7"}])
    );
}

#[test]
fn a_bomb_and_absurd_nesting_are_refused() {
    let bomb = Reply::raw("text/plain", gzip(&[b' '; 1 << 20]).repeat(100))
        .header("Content-Encoding", "gzip");
    Bench::source(&Server::always(bomb).url, &["max_body = '2MiB'"])
        .once_failing()
        .says(&["`max_body`"]);
    for (kind, opening, closing) in [
        ("application/json", "[", "]"),
        ("application/xml", "<a>", "</a>"),
    ] {
        let api = Server::always(Reply::raw(
            kind,
            opening.repeat(1_000_000) + &closing.repeat(1_000_000),
        ));
        Bench::source(
            &api.url,
            &["split = 'length'", "[modules.jq]", "memory = '128MiB'"],
        )
        .once_failing()
        .says(&["nested"]);
    }
}
