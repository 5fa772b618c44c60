//! Bodies that are read in slices: all of their records, or none.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::bench::*;
use crate::server::*;

/// The records make nine slices, and one is left over.
const COUNT: usize = 9 * 4096 + 1;
/// Hooks that get a whole body fail on this limit, so a poll that passes it has read slices.
const SMALL_REPLIES: &str = "[modules.jq]\nmax_reply = '700KB'";
/// With this, a poll takes the next slice only once the sink has the one before.
const SMALL_OUTBOX: &str = "[state]\nmax_outbox = '100KB'";

/// A body in one format.
struct Export {
    content_type: &'static str,
    split: &'static str,
    start: &'static str,
    record: fn(usize) -> String,
    separator: &'static str,
    bad_record: &'static str,
    end: &'static str,
}

const JSON: Export = Export {
    content_type: "application/json",
    split: ".data.items[]",
    start: r#"{"data": {"items": ["#,
    record: |id| format!(r#"{{"id": {id}, "note": "é ]}},\"\u00e9\/", "sum": 1.10}}"#),
    separator: ",\n",
    bad_record: r#"{"id": tru}"#,
    end: r#"]}, "next": null}"#,
};
const NDJSON: Export = Export {
    content_type: "application/x-ndjson",
    split: ".[] | select(.id != 7)",
    start: "",
    separator: "\r\n",
    end: "",
    ..JSON
};
const CSV: Export = Export {
    content_type: "text/csv",
    split: ".[] | .id |= tonumber",
    start: ";\r\nid;note\r\n",
    record: |id| format!("{id};\"é, two;\r\n\"\"lines\"\" of a note\""),
    separator: "\r\n",
    bad_record: "1;2;3",
    end: "\r\n",
};
const XML: Export = Export {
    content_type: "application/xml",
    split: ".reply.rows[].row[] | {id: tonumber}",
    start: "<?xml version='1.0'?><reply><rows>",
    record: |id| format!("<row>{id}</row><!-- </rows> is not here -->"),
    separator: "\n",
    bad_record: "<row>&nothing;</row>",
    end: "</rows></reply>",
};
const EXPORTS: [Export; 4] = [JSON, NDJSON, CSV, XML];

impl Export {
    fn text(&self, records: impl IntoIterator<Item = String>) -> String {
        let records = Vec::from_iter(records).join(self.separator);
        format!("{}{records}{}", self.start, self.end)
    }

    fn whole_text(&self) -> String {
        self.text((0..COUNT).map(self.record))
    }

    fn reply(&self) -> Reply {
        Reply::raw(self.content_type, self.whole_text())
    }

    fn source(&self, api: &Server, lines: &[&str]) -> Bench {
        let bench = Bench::new("");
        self.edit(&bench, api, lines);
        bench
    }

    fn edit(&self, bench: &Bench, api: &Server, lines: &[&str]) {
        let split = format!("split = '{}'", self.split);
        let common = [&split, "key = '.id'", "watermark = '.id'", SINCE, NO_RETRY];
        bench.edit(&api.url, &[&common, lines].concat());
    }
}

/// Returns the key and the data of each event, as they are written.
fn event_tails(outcome: &Outcome) -> Vec<&str> {
    let lines = outcome.stdout.lines();
    lines
        .map(|line| line.split_once(r#""subject":"#).unwrap().1)
        .collect()
}

#[track_caller]
fn assert_ids(outcome: &Outcome, expected: impl Iterator<Item = usize>) {
    let ids = outcome.pluck("id");
    let count = ids.as_array().unwrap().len();
    assert!(ids == Value::from_iter(expected), "{count} events");
}

#[track_caller]
fn assert_no_stray_file(bench: &Bench) {
    for entry in fs::read_dir(bench.path("")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let known = ["poller.", "out.ndjson", "stdout", "stderr"];
        assert!(known.iter().any(|start| name.starts_with(start)), "{name}");
    }
}

#[track_caller]
fn assert_nothing_is_kept(bench: &Bench) {
    assert!(bench.poller(&["state", "export"], 0).stdout.len() < 5_000);
    assert_eq!(bench.state()["watermark"], Value::Null);
    assert_no_stray_file(bench);
}

#[test]
fn slices_give_the_events_that_the_whole_body_gives() {
    for export in EXPORTS {
        let api = Server::always(export.reply());
        // A hook that counts the list needs all of it.
        let whole = export.source(&api, &["fail_when = 'length == 0'"]).once();
        let bench = export.source(&api, &[SMALL_REPLIES]);
        let sliced = bench.once();
        assert!(event_tails(&sliced).len() >= COUNT - 1);
        assert!(
            event_tails(&sliced) == event_tails(&whole),
            "{}",
            export.split
        );
        assert_eq!(bench.state()["watermark"], COUNT - 1);
    }
}

#[test]
fn a_hook_that_needs_the_list_gets_all_of_it() {
    let api = Server::always(JSON.reply());
    let needs_list = format!("fail_when = '(.data.items | length) != {COUNT}'");
    assert_ids(&JSON.source(&api, &[&needs_list]).once(), 0..COUNT);
    let limited = JSON.source(&api, &[&needs_list, SMALL_REPLIES]);
    limited.once_failing().says(&["`max_reply`"]);
}

#[test]
fn a_bad_last_record_or_a_cut_gives_no_event_and_leaves_nothing() {
    for export in EXPORTS {
        let records = (0..COUNT).map(export.record);
        let malformed = export.text(records.chain([export.bad_record.into()]));
        let api = Server::in_turn([
            Reply::raw(export.content_type, malformed),
            export.reply().fault(Fault::Cut),
        ]);
        let bench = export.source(&api, &[SMALL_REPLIES]);
        assert_eq!(
            bench
                .once_failing()
                .says(&["records 36865 to 36866"])
                .stdout,
            ""
        );
        assert_nothing_is_kept(&bench);
        assert_eq!(bench.once_failing().stdout, "");
        assert_nothing_is_kept(&bench);
    }
}

#[test]
fn an_error_after_the_list_gives_no_event() {
    let text = JSON
        .whole_text()
        .replace(r#""next": null"#, r#""error": "timed out""#);
    let api = Server::always(Reply::json(text));
    let bench = JSON.source(&api, &["fail_when = '.error'", SMALL_REPLIES]);
    assert_eq!(bench.once_failing().says(&["timed out"]).stdout, "");
    assert_nothing_is_kept(&bench);
}

#[test]
fn kills_while_a_body_is_read_lose_and_repeat_nothing() {
    let reply = JSON.reply();
    let api = Server::new(move |request| match request.query("since") {
        None => reply.clone(),
        Some(_) => Reply::json(JSON.text([])),
    });
    // Without deduplication, a slice that is taken twice shows in the file.
    let bench = JSON.source(&api, &["dedupe = 'off'", TO_FILE, SMALL_OUTBOX]);
    for milliseconds in [0, 20, 100, 300] {
        let requests = api.count();
        let poller = bench.start(&[]);
        wait_for(|| {
            api.count() > requests
                || bench
                    .path("out.ndjson")
                    .metadata()
                    .is_ok_and(|file| file.len() > 0)
        });
        std::thread::sleep(Duration::from_millis(milliseconds));
        drop(poller);
        assert_no_stray_file(&bench);
    }
    let written = || bench.file("out.ndjson").stdout.lines().count();
    for share in [1, 2, 3] {
        let _killed = bench.start(&[]);
        wait_for(|| written() > share * COUNT / 5);
    }
    let requests = api.count();
    bench.once();
    assert_ids(&bench.file("out.ndjson"), 0..COUNT);
    assert_eq!(bench.state()["watermark"], COUNT - 1);
    let later_requests = &api.requests()[requests..];
    assert!(
        later_requests
            .iter()
            .all(|request| request.query("since").is_some())
    );
}

#[test]
fn a_poll_that_is_killed_before_its_last_slice_is_read_runs_again_at_once() {
    let api = Server::always(JSON.reply());
    let bench = JSON.source(&api, &["every = '24h'", TO_FILE]);
    let killed = bench.start(&[]);
    let log_size = || bench.path("poller.db-wal").metadata().map(|log| log.len());
    wait_for(|| log_size().is_ok_and(|bytes| bytes > 1 << 20));
    drop(killed);
    let _poller = bench.start(&[]);
    wait_for(|| bench.file("out.ndjson").stdout.lines().count() == COUNT);
}

#[test]
fn an_edit_of_the_request_outlasts_kills_between_slices() {
    let first = JSON.whole_text().replace("null", r#""/old?page=2""#);
    let api = Server::new(move |request| match request.query("edited") {
        None => Reply::json(first.clone()),
        Some(_) => Reply::json(JSON.text([])),
    });
    let lines = ["next_url = '.next'", TO_FILE, SMALL_OUTBOX];
    let bench = JSON.source(&api, &lines);
    let written = || bench.file("out.ndjson").stdout.lines().count();
    for _ in 0..2 {
        let before = written();
        let killed = bench.start(&[]);
        wait_for(|| written() > before + 4096);
        drop(killed);
        JSON.edit(&bench, &api, &[&["query.edited = 1"], &lines[..]].concat());
    }
    bench.once();
    assert_ids(&bench.file("out.ndjson"), 0..COUNT);
    assert_eq!(api.targets(), ["/", "/?edited=1"]);
}

#[test]
fn large_pages_are_counted_held_and_reversed_like_small_ones() {
    let ids = Arc::new(Vec::from_iter(0..COUNT + 3));
    for (line, is_reversed) in [("atomic = true", false), ("reverse = true", true)] {
        let listed = ids.clone();
        let api = Server::new(move |request| {
            let page = listed[request.count("offset")..].iter().take(COUNT);
            Reply::json(JSON.text(page.copied().map(JSON.record)))
        });
        let paging = "query.offset = '{{ cursor }}'\nrecheck = false\n\
                      next_cursor = 'if $count > 3 then $total + $count else null end'";
        let events = JSON.source(&api, &[paging, line, SMALL_REPLIES]).once();
        if is_reversed {
            assert_ids(&events, ids.iter().copied().rev());
        } else {
            assert_ids(&events, ids.iter().copied());
        }
        assert_eq!(api.targets(), ["/".into(), format!("/?offset={COUNT}")]);
    }
}

#[test]
fn the_first_row_of_a_slice_decides_nothing_about_its_other_rows() {
    let row = |id: usize| match id % 4096 {
        0 if id > 0 => format!("<unknown>,,{id}\n"),
        _ => format!("name, a note that makes the body large enough, {id}\n"),
    };
    let body = String::from_iter((0..COUNT).map(row));
    let api = Server::always(Reply::raw("text/plain", body));
    let lines = "csv.columns = ['name', 'note', 'id']\nsplit = '.[]'\nkey = '.id'";
    let whole = Bench::source(&api.url, &[lines, "fail_when = 'length == 0'"]).once();
    let sliced = Bench::source(&api.url, &[lines, SMALL_REPLIES]).once();
    assert_eq!(event_tails(&sliced).len(), COUNT);
    assert!(event_tails(&sliced) == event_tails(&whole));
}

#[test]
fn a_body_in_utf_16_is_read_in_slices_too() {
    let text = format!("\u{feff}{}", CSV.whole_text());
    let bytes = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let api = Server::always(Reply::raw("text/csv", bytes));
    let events = CSV.source(&api, &[SMALL_REPLIES]).once();
    assert_ids(&events, 0..COUNT);
    assert_eq!(
        events.data()[COUNT - 1]["note"],
        "é, two;\r\n\"lines\" of a note"
    );
}

#[test]
fn a_body_past_a_limit_names_the_key_that_raises_it() {
    let api = Server::always(JSON.reply());
    let limited = JSON.source(&api, &["max_body = '1500KB'"]);
    limited.once_failing().says(&["`max_body`"]);

    let api = Server::always(Reply::json(
        json!({"data": {}}).to_string() + &" ".repeat(65 << 20),
    ));
    let without_list = JSON.source(&api, &[]);
    without_list
        .once_failing()
        .says(&["`max_body` (64", "no list at `.data.items`"]);
    let needs_list = JSON.source(&api, &["count_rows = '.data.items'"]);
    needs_list
        .once_failing()
        .says(&["`max_body` (64", "has to be read whole"]);
}

#[test]
fn a_trial_reads_every_slice_and_shows_the_first() {
    let bench = CSV.source(&Server::always(CSV.reply()), &[SMALL_REPLIES]);
    let screen = bench.poller(&["try", "s"], 0).stdout;
    assert!(screen.contains(&format!("has {COUNT} items")), "{screen}");
}

#[test]
#[ignore = "needs unshare, to mount a small disk"]
fn a_disk_that_cannot_hold_the_body_fails_the_poll_with_its_cause() {
    let api = Server::always(JSON.reply());
    let bench = JSON.source(&api, &["[state]\nurl = 'small/poller.db'"]);
    let mut poller = bench.start_with_small_disk("1m", &["--once"]);
    assert_eq!(poller.wait(), Some(1));
    assert!(bench.log().contains("the body cannot be kept in"));
    assert!(bench.log().contains("No space left"));
    assert_eq!(bench.file("stdout").stdout, "");
}
