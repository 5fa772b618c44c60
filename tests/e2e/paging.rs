use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::{Value, json};

use crate::bench::*;
use crate::server::*;

const BY_LINK: &str = "next_url = '.link'";
const BY_CURSOR: &str = "query.offset = '{{ cursor }}'\nnext_cursor = '.offset'";

/// The numbers up to `total`, ten a page.
pub fn numbers(request: &Request, total: usize) -> Value {
    let offset = request.count("offset");
    let next = Some(offset + 10).filter(|next| *next < total);
    let items = Vec::from_iter(offset..total.min(offset + 10));
    json!({"items": items, "offset": next, "link": next.map(|next| format!("?offset={next}"))})
}

/// 45 numbers, whose third page has the status in the returned cell.
fn with_broken_third_page() -> (Server, Arc<AtomicU16>) {
    let status = Arc::new(AtomicU16::new(503));
    let third = status.clone();
    let status_of = move |request: &Request| {
        if request.count("offset") == 20 {
            third.load(Ordering::SeqCst)
        } else {
            200
        }
    };
    (
        Server::new(move |request| Reply::json(numbers(request, 45)).status(status_of(request))),
        status,
    )
}

fn offsets(api: &Server) -> Vec<usize> {
    api.requests()
        .iter()
        .map(|request| request.count("offset"))
        .collect()
}

#[test]
fn by_link_cursor_and_offset_through_dropped_connections() {
    for paging in [
        BY_LINK,
        BY_CURSOR,
        "query.offset = '{{ cursor }}'\nnext_cursor = 'select($count == 10) | $total + $count'",
    ] {
        let fault = |number| [None, Some(Fault::Reset), None, None, Some(Fault::Cut)][number % 5];
        let api = Server::new(move |request| {
            Reply::json(numbers(request, 95)).fault(fault(request.number))
        });
        assert_eq!(
            Bench::source(&api.url, &[SPLIT, paging, QUICK_RETRY])
                .once()
                .data(),
            Value::from_iter(0..95)
        );
    }
}

#[test]
fn by_number_until_a_short_page() {
    let api = Server::new(
        |request| json!({"items": Vec::from_iter((0..25).skip(request.count("p") * 10 - 10).take(10))}),
    );
    let bench = Bench::source(
        &api.url,
        &[
            SPLIT,
            "query.p = '{{ page }}'",
            "next_cursor = 'select($count == 10) | $page'",
        ],
    );
    assert_eq!(bench.once().data(), Value::from_iter(0..25));
}

#[test]
fn a_link_header_is_followed_as_given_and_an_empty_page_is_not_the_end() {
    let link = r#"</x?p=9>; rel="last", </x?p=2&f=a,b&t=%2B>; title="a, b"; rel="next""#;
    let api = Server::in_turn([
        Reply::json(r#"{"items": []}"#).header("Link", link),
        json!({"items": [2]}).into(),
    ]);
    assert_eq!(
        Bench::source(
            &api.url,
            &[SPLIT, "query.f = 'x'", "next_url = '$links.next'"]
        )
        .once()
        .data(),
        json!([2])
    );
    assert_eq!(api.targets(), ["/?f=x", "/x?p=2&f=a,b&t=%2B"]);
}

#[test]
fn a_failed_poll_moves_no_watermark_and_goes_on_from_its_page() {
    let (api, third) = with_broken_third_page();
    let bench = Bench::source(&api.url, &[SPLIT, BY_LINK, "watermark = '.'", QUICK_RETRY]);
    assert_eq!(
        bench.once_failing().says(&["s: page 3", "503"]).data(),
        Value::from_iter(0..20)
    );
    assert_eq!(
        json!([bench.state()["watermark"], bench.state()["next_page"]]),
        json!([null, 3])
    );
    third.store(200, Ordering::SeqCst);
    assert_eq!(bench.once().data(), Value::from_iter(20..45));
    assert_eq!(offsets(&api), [0, 10, 20, 20, 20, 20, 30, 40]);
    assert_eq!(bench.state()["watermark"], 44);
}

#[test]
fn an_atomic_poll_delivers_all_or_nothing_whether_it_goes_on_or_starts_again() {
    for edit in ["", "query.edited = 1"] {
        let (api, third) = with_broken_third_page();
        let bench = Bench::source(
            &api.url,
            &[SPLIT, BY_LINK, "atomic = true", "key = '.'", NO_RETRY],
        );
        assert_eq!(bench.once_failing().stdout, "");
        third.store(200, Ordering::SeqCst);
        bench.edit(
            &api.url,
            &[SPLIT, BY_LINK, "atomic = true", "key = '.'", edit],
        );
        assert_eq!(bench.once().data(), Value::from_iter(0..45));
    }
}

#[test]
fn a_refused_page_starts_the_poll_again_and_nothing_comes_twice() {
    let (api, third) = with_broken_third_page();
    let bench = Bench::source(&api.url, &[SPLIT, BY_CURSOR, NO_RETRY]);
    assert_eq!(bench.once_failing().data(), Value::from_iter(0..20));
    third.store(401, Ordering::SeqCst);
    bench.once_failing();
    third.store(410, Ordering::SeqCst);
    assert_eq!(bench.once_failing().says(&["starting again"]).stdout, "");
    assert_eq!(offsets(&api), [0, 10, 20, 20, 20, 0, 10, 20]);
    third.store(200, Ordering::SeqCst);
    assert_eq!(
        bench.polls(2),
        json!([Value::from_iter(20..45), Value::from_iter(0..45)])
    );
}

#[test]
fn so_do_three_resumes_without_progress_and_an_edited_request() {
    let (api, _) = with_broken_third_page();
    let bench = Bench::source(&api.url, &[SPLIT, BY_CURSOR, NO_RETRY]);
    assert_eq!(
        (0..5)
            .map(|_| bench.once_failing().events().len())
            .collect::<Vec<_>>(),
        [20, 0, 0, 0, 0]
    );
    bench.edit(
        &api.url,
        &[SPLIT, BY_CURSOR, NO_RETRY, "headers.X-New = 'yes'"],
    );
    assert_eq!(bench.once_failing().says(&["edited"]).stdout, "");
    assert_eq!(offsets(&api), [0, 10, 20, 20, 20, 20, 0, 10, 20, 0, 10, 20]);
}

#[test]
fn a_circle_fails_each_time_without_repeats() {
    let api = Server::new(
        |request| json!({"items": [request.count("offset")], "offset": request.count("offset") % 2 + 1}),
    );
    let bench = Bench::source(&api.url, &[SPLIT, BY_CURSOR]);
    assert_eq!(
        bench.once_failing().says(&["circle"]).data(),
        json!([0, 1, 2])
    );
    assert_eq!(bench.once_failing().stdout, "");
}

#[test]
fn max_pages_fails_one_go_and_the_next_goes_on() {
    let api = Server::new(|request| numbers(request, 40));
    let bench = Bench::source(&api.url, &[SPLIT, BY_LINK, "max_pages = 2"]);
    assert_eq!(
        bench.once_failing().says(&["`max_pages`"]).data(),
        Value::from_iter(0..20)
    );
    assert_eq!(bench.once().data(), Value::from_iter(20..40));
}

#[test]
fn an_empty_200_in_mid_poll_is_not_the_end_but_a_204_is() {
    let api = Server::in_turn([
        json!({"items": [9], "offset": 1}).into(),
        Reply::empty(200),
        Reply::empty(204),
    ]);
    let bench = Bench::source(&api.url, &[SPLIT, BY_CURSOR, "watermark = '.'"]);
    bench.once_failing().says(&["page 2", "empty"]);
    assert_eq!(bench.state()["watermark"], json!(null));
    bench.once();
    assert_eq!(bench.state()["watermark"], 9);
}

#[test]
fn reverse_delivers_last_to_first_also_after_a_failure() {
    let (api, third) = with_broken_third_page();
    let bench = Bench::source(&api.url, &[SPLIT, BY_LINK, "reverse = true", NO_RETRY]);
    assert_eq!(bench.once_failing().stdout, "");
    third.store(200, Ordering::SeqCst);
    assert_eq!(bench.once().data(), Value::from_iter((0..45).rev()));
}

#[test]
fn a_large_page_is_fetched_ahead_only_within_max_pages() {
    let api = Server::new(|request| {
        let page = request.count("page") + 1;
        json!({"items": [page], "padding": "x".repeat(70_000), "next": (page < 9).then(|| format!("?page={page}"))})
    });
    let bench = Bench::source(&api.url, &[SPLIT, "next_url = '.next'\nmax_pages = 6"]);
    assert_eq!(
        (bench.once_failing().data(), api.count()),
        (json!([1, 2, 3, 4, 5, 6]), 6)
    );
    assert_eq!((bench.once().data(), api.count()), (json!([7, 8, 9]), 9));
}
