//! Bodies and headers as servers really send them, and the attributes that CloudEvents allows.

use std::io::Write;

use flate2::Compression;
use flate2::write::DeflateEncoder;
use serde_json::{Value, json};

use crate::bench::*;
use crate::server::*;

const ALL: &str = "split = '.[]'";

#[test]
fn a_content_type_is_read_with_its_usual_flaws() {
    let latin = || Reply::raw("text/csv; charset='iso-8859-1'", *b"name\n\xC9mile");
    let utf8 = |kind| Reply::raw(kind, "name\nÉmile");
    for reply in [
        latin(),
        latin().header("Content-Type", "text/csv"),
        utf8("text/csv; charset=utf-8, text/csv; charset=utf-8"),
        utf8("text/html").header("Content-Type", "text/csv"),
        utf8("text/csv; name=\"a,b.csv\""),
        Reply::raw("application/vnd.ms-excel", "id,name\n1,Émile"),
        utf8("text/csv").header("Content-Encoding", "aws-chunked"),
    ] {
        assert_eq!(
            Bench::source(&Server::always(reply).url, &[ALL])
                .once()
                .pluck("name"),
            json!(["Émile"])
        );
    }
}

#[test]
fn deflate_without_its_wrapper_is_read_unless_it_is_cut_off() {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(b"id\n1\n2\n").unwrap();
    let packed = encoder.finish().unwrap();
    let poll = |body: &[u8]| {
        let reply = Reply::raw("text/csv", body).header("Content-Encoding", "deflate");
        Bench::source(&Server::always(reply).url, &[ALL, NO_RETRY])
    };
    assert_eq!(poll(&packed).once().pluck("id"), json!(["1", "2"]));
    let cut = packed.windows(2).position(|pair| pair == b"2\n").unwrap();
    poll(&packed[..cut]).once_failing().says(&["cut off"]);
}

#[test]
fn a_spent_quota_holds_back_the_whole_connection_and_no_other() {
    for spent in [
        &[("RateLimit", "\"hour\";r=0;t=2")][..],
        &[("X-RateLimit-Remaining", "0"), ("X-RateLimit-Reset", "2")],
    ] {
        let api = Server::new(move |request| {
            let headers = if request.path() == "/" { spent } else { &[] };
            headers
                .iter()
                .fold(Reply::json("[1]"), |reply, (name, value)| {
                    reply.header(name, value)
                })
        });
        let bench = Bench::new(&format!(
            "connections.c.base_url = '{0}'
            sources.s = {{ connection = 'c', {ALL} }}
            sources.same = {{ for_each = 's', connection = 'c', url = '/same' }}
            sources.other = {{ for_each = 's', url = '{0}/other' }}",
            api.url
        ));
        bench.once();
        assert_eq!(api.targets(), ["/", "/other", "/same"]);
        assert!(api.gaps().iter().sum::<u128>() >= 1990);
    }
}

#[test]
fn a_csv_dialect_can_be_stated_and_is_checked() {
    let api = Server::always(Reply::raw(
        "text/plain",
        "made, at noon\r\n1;\"a\r\n2;b\"\r\n",
    ));
    let dialect = "csv = { delimiter = ';', quote = false, skip = 1, columns = ['id', 'q'] }";
    assert_eq!(
        Bench::source(&api.url, &[ALL, dialect]).once().data(),
        json!([{"id": "1", "q": "\"a"}, {"id": "2", "q": "b\""}])
    );
    for (line, cause) in [
        ("csv.delimiter = '||'", "one ASCII character"),
        ("csv.delimiter = '\"'", "the same"),
        ("csv.columns = ['a', 'a']", "a different name"),
        ("csv.header = false", "header"),
        ("csv.skip = 1\nformat = 'json'", "`format` is not `csv`"),
    ] {
        Bench::source(&api.url, &[ALL, line])
            .poller(&["check"], 2)
            .says(&[cause]);
    }
}

#[test]
fn a_feeds_date_without_a_zone_is_in_the_sources() {
    let feed = "<rss><item><pubDate>2026-07-01 10:00:00</pubDate></item></rss>";
    let api = Server::always(Reply::raw("application/rss+xml", feed));
    let bench = Bench::source(
        &api.url,
        &["split = '.entries[]'", "timezone = 'Europe/Berlin'"],
    );
    assert_eq!(
        bench.once().pluck("published"),
        json!(["2026-07-01T08:00:00Z"])
    );
}

#[test]
fn source_and_subject_are_valid_cloudevents_and_a_chain_still_sees_the_name_and_the_key() {
    let api = Server::new(|request| match request.path() {
        "/" => json!(["a\n\u{9b}b"]),
        _ => json!([]),
    });
    let bench = Bench::new(&format!(
        "[sources.'aufträge']\nurl = '{0}'\n{ALL}\nkey = '.'\nsink = ['stdout', 'hook']
        [sources.child]\nfor_each = 'aufträge'\nurl = '{0}/child'\n{ALL}
        query = {{ key = '{{{{ key }}}}', item = '{{{{ outputs[\"aufträge\"] }}}}' }}
        [sinks.hook]\nkind = 'http'\nurl = '{0}/hook'",
        api.url
    ));
    let event: Value = bench.once().events().remove(0);
    assert_eq!(
        [&event["source"], &event["subject"]],
        ["auftr%C3%A4ge", r#""a\n\u009bb""#]
    );
    let sent_to = |path| {
        api.requests()
            .into_iter()
            .find(|request| request.path() == path)
            .unwrap()
    };
    assert_eq!(
        sent_to("/hook").header("ce-source"),
        Some("auftr%25C3%25A4ge")
    );
    assert_eq!(
        ["key", "item"].map(|name| sent_to("/child").query(name).unwrap()),
        ["a\n\u{9b}b"; 2]
    );
}
