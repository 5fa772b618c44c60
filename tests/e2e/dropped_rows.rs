//! Rows that `split` drops shift a list like any other, and must not hide that.

use serde_json::{Value, json};

use crate::bench::*;
use crate::dated_list::*;
use crate::server::*;

/// Serves two pages, in which `a` has `filler` dropped rows before it. Row `b` slips through the two
/// readings from `first_request` on, because `X` leaves the first page, and then `Y` comes and goes.
/// If `has_links`, the rows that are kept differ in every response.
fn list_that_dropped_rows_shift(filler: usize, first_request: usize, has_links: bool) -> Server {
    Server::new(move |request| {
        let list = match request.number.checked_sub(first_request) {
            Some(0) => "aXbcd",
            Some(2) => "Yabcd",
            _ => "abcd",
        };
        let ids = (0..filler).map(|number| format!("F{number}"));
        let ids = Vec::from_iter(ids.chain(list.chars().map(String::from)));
        let row = |id: &String| {
            let age = "abcd".find(id);
            let link = (has_links && age.is_some()).then_some(request.number);
            json!({"id": id, "at": minute(9 - age.unwrap_or(0)), "link": link})
        };
        let (offset, size) = (request.count("offset"), filler + 2);
        let items = Vec::from_iter(ids.iter().skip(offset).take(size).map(row));
        let next = (offset + size < ids.len()).then_some(offset + size);
        json!({"items": items, "next": next, "request": request.number})
    })
}

const LOWER_CASE: &str = "split = '.items[] | select(.id >= \"a\") | {id, at}'";
const BY_NEXT: &str = "query.offset = '{{ cursor }}'\nnext_cursor = '.next'";

#[test]
fn rows_that_split_drops_cannot_hide_a_shift() {
    // The large pages are read in slices.
    for (filler, key) in [(0, KEY), (0, ""), (0, "key = '[.id]'"), (100_000, KEY)] {
        let api = list_that_dropped_rows_shift(filler, 1, key == KEY);
        let bench = Bench::source(&api.url, &[LOWER_CASE, SINCE, BY_TIME, BY_NEXT, key]);
        assert_eq!(bench.once().pluck("id"), json!(["a", "c", "d"]));
        assert_eq!(bench.state()["watermark"], Value::Null, "{filler} {key}");
        assert_eq!(bench.once().pluck("id"), json!(["b"]));
    }
}

#[test]
fn rows_that_split_drops_cannot_get_another_row_deleted() {
    let api = list_that_dropped_rows_shift(0, 3, true);
    let bench = Bench::source(&api.url, &[LOWER_CASE, KEY, BY_NEXT, "deletes = true"]);
    assert_eq!(bench.once().pluck("id"), json!(["a", "b", "c", "d"]));
    for _ in 0..3 {
        assert_eq!(bench.once().data(), json!([]));
    }
}

#[test]
fn a_filtered_list_at_rest_moves_the_watermark_though_its_responses_differ() {
    for (filler, key) in [(1, KEY), (1, ""), (100_000, KEY)] {
        let api = list_that_dropped_rows_shift(filler, usize::MAX, key == KEY);
        let bench = Bench::source(&api.url, &[LOWER_CASE, SINCE, BY_TIME, BY_NEXT, key]);
        assert_eq!(bench.once().pluck("id"), json!(["a", "b", "c", "d"]));
        assert_eq!(
            (&bench.state()["watermark"], api.count()),
            (&json!(minute(9)), 4)
        );
    }
}

#[test]
fn a_row_without_items_cannot_hide_a_shift_wherever_it_is() {
    // Each word is a row, with an item for each lower-case letter. The `_` stands for `X`, for `Y` and
    // then for nothing, so that `k` slips through two readings.
    for (list, count_rows) in [
        ("A B C D E _ k l m n", "count_rows = '.items'"),
        ("ab c _ k l m n", "count_rows = '.items'"),
        ("a b c d e _ k l m n", ""),
    ] {
        let page = list.split(' ').position(|row| row == "k").unwrap() / 3;
        let api = Server::new(move |request| {
            let dropped = match request.number {
                number if number <= page => "X",
                number if number > page + 1 && number <= 2 * page + 1 => "Y",
                _ => "",
            };
            let list = list.replace('_', dropped);
            let row = |word: &str| {
                let lines = word.chars().filter(char::is_ascii_lowercase);
                let lines = Vec::from_iter(lines.map(|id| json!({"id": id, "at": minute(1)})));
                json!({"name": word.to_uppercase(), "lines": lines})
            };
            let rows = Vec::from_iter(list.split_whitespace().map(row));
            let offset = request.count("offset");
            let next = (offset + 3 < rows.len()).then_some(offset + 3);
            json!({"items": Vec::from_iter(rows.iter().skip(offset).take(3)), "next": next})
        });
        let split = "split = '.items[].lines[]'";
        let bench = Bench::source(&api.url, &[split, count_rows, KEY, SINCE, BY_TIME, BY_NEXT]);
        assert!(!bench.once().stdout.contains(r#""k""#), "{list}");
        assert_eq!(bench.state()["watermark"], Value::Null, "{list}");
        assert_eq!(bench.once().pluck("id"), json!(["k"]));
    }
}

#[test]
fn a_dropped_row_cannot_hide_a_shift_behind_a_list_inside_it() {
    let api = Server::new(|request| {
        let list = match request.number {
            1 => "aXYbcd",
            2 => "aYbcd",
            3 => "aYZbcd",
            _ => "aZbcd",
        };
        let row = |id: char| {
            let line = id
                .is_ascii_lowercase()
                .then(|| json!({"id": id, "at": minute(1)}));
            json!({"order": id.to_ascii_uppercase(), "parcels": [{"lines": Vec::from_iter(line)}]})
        };
        let offset = request.count("offset");
        let items = Vec::from_iter(list.chars().skip(offset).take(3).map(row));
        json!({"items": items, "next": (offset == 0).then_some(3)})
    });
    let split = "split = '.items[].parcels[].lines[]'\ncount_rows = '.items'";
    let bench = Bench::source(&api.url, &[split, KEY, SINCE, BY_TIME, BY_NEXT]);
    assert_eq!(bench.once().pluck("id"), json!(["a", "c", "d"]));
    assert_eq!(bench.state()["watermark"], Value::Null);
    assert_eq!(bench.once().pluck("id"), json!(["b"]));
}

/// Returns the page of two rows that `request` asks for. If `has_links`, every row differs in every
/// response.
fn page_of_two(ids: &str, has_links: bool, request: &Request) -> Value {
    let link = has_links.then_some(request.number);
    let row = |id| json!({"id": id, "at": minute(1), "link": link});
    let offset = request.count("offset");
    let items = Vec::from_iter(ids.chars().skip(offset).take(2).map(row));
    json!({"items": items, "next": (offset + 2 < ids.len()).then_some(offset + 2)})
}

#[test]
fn pages_without_items_do_not_make_a_list_at_rest_look_busy() {
    // Only the first poll cannot know the key's field on a page that comes before all items.
    for (ids, has_links, polls) in [
        ("abWXYZcd", true, 1),
        ("aVWXYZcd", true, 1),
        ("WXYZabcd", false, 1),
        ("WXYZabcd", true, 2),
    ] {
        let api = Server::new(move |request| page_of_two(ids, has_links, request));
        let bench = Bench::source(&api.url, &[LOWER_CASE, SINCE, BY_TIME, BY_NEXT, KEY]);
        for _ in 0..polls {
            bench.once();
        }
        assert_eq!(
            (&bench.state()["watermark"], api.count()),
            (&json!(minute(1)), 8 * polls),
            "{ids} {has_links}"
        );
    }
}

#[test]
fn a_page_without_items_does_not_put_a_deletion_off() {
    let api = Server::new(|request| {
        let list = if request.number <= 3 {
            "abXYcd"
        } else {
            "abXYc"
        };
        page_of_two(list, true, request)
    });
    let bench = Bench::source(&api.url, &[LOWER_CASE, KEY, BY_NEXT, "deletes = true"]);
    let events = [(); 3].map(|()| bench.once().events().len());
    assert_eq!(events, [4, 0, 1]);
}
