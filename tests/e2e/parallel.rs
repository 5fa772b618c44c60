//! Several requests of one poll at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::bench::*;
use crate::server::*;
use crate::timeline::*;

const PAGES: usize = 40;
const BY_NUMBER: &str = "query.page = '{{ cursor | default(1) }}'\nnext_cursor = '.next'";

/// Counts the most requests that a server has had under way at once.
#[derive(Default)]
struct Load {
    current: AtomicUsize,
    peak: AtomicUsize,
}

impl Load {
    /// Takes a time that differs from one request to the next, so that answers overtake each other.
    fn serve(&self, request: &Request) {
        self.peak
            .fetch_max(self.current.fetch_add(1, SeqCst) + 1, SeqCst);
        sleep(Duration::from_millis(20 + 30 * (request.number as u64 % 3)));
        self.current.fetch_sub(1, SeqCst);
    }
}

/// Returns a page of three numbers, which is asked for in any of the usual ways.
fn numbers(request: &Request) -> Value {
    let token = request.query("token").map(|token| token.len());
    let page = token.unwrap_or(request.count("page").max(request.count("offset") / 3 + 1));
    let next = (page < PAGES).then_some(page + 1);
    json!({
        "items": Vec::from_iter((3 * page - 3..3 * page).filter(|_| page <= PAGES)),
        "next": next,
        "offset": next.map(|_| 3 * page),
        "link": next.map(|next| format!("?size=3&page={next}")),
        "token": next.map(|next| "x".repeat(next)),
    })
}

fn all_numbers() -> Value {
    (0..3 * PAGES).collect()
}

/// Polls the numbers, and returns the most requests at once.
fn peak_of(lines: &[&str]) -> usize {
    let load = Arc::new(Load::default());
    let counted = load.clone();
    let api = Server::new(move |request| {
        let page = numbers(request);
        // A guess past the last page may be cancelled, which this server would not notice.
        if page["items"] != json!([]) {
            counted.serve(request);
        }
        page
    });
    let bench = Bench::source(&api.url, &[&[SPLIT, "parallel = 6"], lines].concat());
    assert_eq!(bench.once().data(), all_numbers(), "{lines:?}");
    assert!(api.count() <= PAGES + 6, "{lines:?}");
    load.peak.load(SeqCst)
}

#[test]
fn pages_by_position_are_fetched_together_and_delivered_in_order() {
    for paging in [
        BY_NUMBER,
        "query.page = '{{ page }}'\nnext_cursor = '.next != null'",
        "query.offset = '{{ cursor }}'\nnext_cursor = '.offset'",
        "next_url = '.link'",
    ] {
        assert!((3..=6).contains(&peak_of(&[paging])), "{paging}");
    }
}

#[test]
fn opaque_cursors_and_posts_go_one_at_a_time() {
    assert_eq!(
        peak_of(&["query.token = '{{ cursor }}'\nnext_cursor = '.token'"]),
        1
    );
    assert_eq!(peak_of(&[BY_NUMBER, "method = 'POST'"]), 1);
}

#[test]
fn the_limits_of_the_connection_hold() {
    assert_eq!(peak_of(&[BY_NUMBER, "max_connections = 2"]), 2);
    let api = Server::new(numbers);
    let limit = "parallel = 16\nrate_limit = '10/200ms'";
    let bench = Bench::source(&api.url, &[SPLIT, BY_NUMBER, limit]);
    assert_eq!(bench.once().data(), all_numbers());
    let mut arrivals = Vec::from_iter(api.requests().iter().map(|request| request.at));
    arrivals.sort();
    let spans = arrivals.windows(11).map(|eleven| eleven[10] - eleven[0]);
    assert!(spans.min().unwrap() >= Duration::from_millis(200));
}

#[test]
fn a_429_pauses_every_request_of_the_connection() {
    for retry_after in [Some("2"), None] {
        let api = Server::new(move |request| match (request.number, retry_after) {
            (10, Some(seconds)) => Reply::empty(429).header("Retry-After", seconds),
            (10, None) => Reply::empty(429),
            _ => {
                sleep(Duration::from_millis(200));
                numbers(request).into()
            }
        });
        let bench = Bench::source(
            &api.url,
            &[SPLIT, BY_NUMBER, "parallel = 6\nretry.delay = '2s'"],
        );
        assert_eq!(bench.once().data(), all_numbers());
        // Only the requests that were under way with it come before the pause.
        let pause = api.gaps().iter().position(|gap| *gap >= 1000);
        assert!((9..15).contains(&pause.unwrap()), "{pause:?}");
    }
}

#[test]
fn an_error_past_the_last_page_is_none_and_one_before_it_holds_back_what_follows() {
    let api = Server::new(|request| match request.count("page") {
        page if page > PAGES => Reply::empty(404),
        20 if request.header("round") == Some("1") => Reply::empty(500),
        _ => numbers(request).into(),
    });
    let bench = Bench::new("");
    let edit = |round| {
        bench.edit(
            &api.url,
            &[
                SPLIT,
                BY_NUMBER,
                NO_RETRY,
                "parallel = 8",
                "key = '.'",
                round,
            ],
        )
    };
    edit("headers.round = '1'");
    assert_eq!(bench.once_failing().data(), Value::from_iter(0..57));
    edit("headers.round = '2'");
    assert_eq!(bench.once().data(), Value::from_iter(57..3 * PAGES));
}

#[test]
fn windows_are_fetched_together_with_their_pages_and_delivered_in_order() {
    let load = Arc::new(Load::default());
    let counted = load.clone();
    let timeline = Timeline::with_fault((0..10).flat_map(|day| [day; 5]), move |request, _| {
        counted.serve(request);
        None
    });
    for (number, row) in timeline.rows().iter_mut().enumerate() {
        row["id"] = number.into();
    }
    let bench = timeline.source(&["key = '.id'\nparallel = 4"]);
    assert_eq!(bench.once().pluck("id"), Value::from_iter(0..50));
    let peak = load.peak.load(SeqCst);
    assert!((3..=4).contains(&peak), "{peak}");
}
