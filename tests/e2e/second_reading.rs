//! Pages by position are read twice, so that no row is lost when the list shifts between them.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::bench::*;
use crate::dated_list::*;
use crate::server::*;

#[test]
fn a_deletion_between_two_pages_hides_no_row_and_repeats_none() {
    for paging in [BY_NUMBER, BY_OFFSET, BY_LINK] {
        for dedupe in [KEY, "", "dedupe = 'off'"] {
            let api = listing(&dated(25), 10, |rows| drop(rows.remove(3)));
            let bench = Bench::source(&api.url, &[SPLIT, SINCE, BY_TIME, paging, dedupe]);
            assert_eq!(
                ids_of_polls(&bench, 1),
                Vec::from_iter(0..25),
                "{paging} {dedupe}"
            );
        }
    }
}

#[test]
fn an_edit_that_a_filter_hides_hides_no_other_row() {
    let api = listing(&dated(25), 10, |rows| {
        rows[3]["at"] = json!("2999-01-01T00:00:00Z")
    });
    let split = "split = '.items[] | select(.id != 3)'";
    let bench = Bench::source(&api.url, &[split, SINCE, BY_TIME, BY_LINK, KEY]);
    assert_eq!(
        ids_of_polls(&bench, 3),
        Vec::from_iter((0..25).filter(|id| *id != 3))
    );
    assert_eq!(bench.state()["watermark"], minute(24));
}

#[test]
fn a_list_at_rest_is_read_twice_unless_that_is_needless_or_turned_off() {
    for (lines, requests) in [
        (&[SINCE, BY_TIME][..], 20),
        (&[SINCE, BY_TIME, "recheck = false"], 10),
        (&[], 10),
    ] {
        let api = listing(&dated(100), 10, |_| {});
        let bench = Bench::source(&api.url, &[&[SPLIT, KEY, BY_LINK], lines].concat());
        assert_eq!(
            (ids_of_polls(&bench, 1), api.count()),
            (Vec::from_iter(0..100), requests)
        );
    }
}

#[test]
fn a_field_that_differs_in_every_answer_does_not_make_the_second_reading_repeat() {
    for dedupe in [KEY, "", "key = '.id'\ndedupe = 'off'"] {
        let api = Server::new(|request| {
            let row = |id| json!({"id": id, "at": minute(id / 2), "link": request.number});
            json!({"items": Vec::from_iter((request.count("offset")..7).take(3).map(row))})
        });
        let bench = Bench::source(&api.url, &[SPLIT, SINCE, BY_TIME, BY_OFFSET, dedupe]);
        assert_eq!(ids_of_polls(&bench, 1), Vec::from_iter(0..7), "{dedupe}");
        assert_eq!(bench.state()["watermark"], minute(3));
    }
}

#[test]
fn rows_without_a_key_that_move_up_under_the_same_date_are_not_taken_for_repeats() {
    let rows = (0..7).map(|id| json!({"id": id, "at": minute(id / 4)}));
    let api = listing(&Arc::new(Mutex::new(rows.collect())), 2, |rows| {
        drop(rows.drain(..2))
    });
    let bench = Bench::source(&api.url, &[SPLIT, SINCE, BY_TIME, BY_OFFSET]);
    assert_eq!(ids_of_polls(&bench, 1), Vec::from_iter(0..7));
}

#[test]
fn a_first_page_of_one_date_and_changing_rows_is_repeated_once_and_stalls_nothing() {
    let api = Server::new(|request| {
        let row = |id: usize| json!({"id": id, "at": minute(id.max(2)), "link": request.number});
        json!({"items": Vec::from_iter((request.count("offset")..7).take(3).map(row))})
    });
    let bench = Bench::source(&api.url, &[SPLIT, SINCE, BY_TIME, BY_OFFSET]);
    assert_eq!(ids_of_polls(&bench, 1), [0, 0, 1, 1, 2, 2, 3, 4, 5, 6]);
    assert_eq!(bench.state()["watermark"], minute(6));
}

#[test]
fn a_busy_list_moves_the_watermark_after_three_polls_that_ask_for_the_same() {
    let api = Server::new(|request| {
        let ids = match request.count("offset") {
            0 => vec![100 + request.number, 1],
            2 => vec![2, 3],
            _ => vec![],
        };
        let row = |id| json!({"id": id, "at": "2020-01-01T00:00:00Z"});
        json!({"items": Vec::from_iter(ids.into_iter().map(row))})
    });
    let keys = [SPLIT, KEY, SINCE, BY_TIME, BY_OFFSET];
    let initial = "initial_watermark = \"{{ now | shift('-9000d') }}\"";
    for edit in [
        [initial, "query.status = 'all'"],
        [initial, "headers.Scope = 'all since {{ now }}'"],
        [initial, "compare = '.at'"],
        ["initial_watermark = '1999-01-01T00:00:00Z'", ""],
    ] {
        let bench = Bench::source(&api.url, &[&keys[..], &[initial]].concat());
        ids_of_polls(&bench, 2);
        let has_moved = [(); 3].map(|()| {
            let token = format!("headers.Authorization = 'Bearer token-{}'", api.count());
            bench.edit(&api.url, &[&keys[..], &edit, &[&token]].concat());
            bench.once();
            bench.state()["watermark"] == "2020-01-01T00:00:00Z"
        });
        assert_eq!(has_moved, [false, false, true]);
    }
}

#[test]
fn a_missed_row_arrives_though_it_has_no_key_a_tied_date_and_a_field_that_always_differs() {
    let api = Server::new(|request| {
        // Row 2 leaves the first page after that has been read, so row 3 moves up onto it.
        let ids = (0..7).filter(|id| *id != 2 || request.number == 1);
        let row =
            |id: usize| json!({"id": id, "at": minute(id.div_ceil(2)), "link": request.number});
        json!({"items": Vec::from_iter(ids.skip(request.count("offset")).take(3).map(row))})
    });
    let bench = Bench::source(&api.url, &[SPLIT, SINCE, BY_TIME, BY_OFFSET]);
    assert!(ids_of_polls(&bench, 1).contains(&3));
}

#[test]
fn a_row_that_shifts_back_during_the_second_reading_is_not_repeated() {
    let api = Server::new(|request| {
        let newest = if request.number > 5 { 6 } else { 5 };
        let rows = (0..=newest).rev().skip(request.count("offset")).take(2);
        json!({"items": Vec::from_iter(rows.map(|id| json!({"id": id, "at": minute(id)})))})
    });
    let bench = Bench::source(&api.url, &[SPLIT, SINCE, BY_TIME, BY_OFFSET]);
    assert_eq!(ids_of_polls(&bench, 1), Vec::from_iter(0..6));
}

#[test]
fn an_offset_is_known_under_any_name_and_inside_a_text() {
    for place in [
        "query.first = 'N'",
        "query.skipCount = 'N'",
        "query.q = '(limit:3,offset:N)'",
    ] {
        let api = Server::in_turn([json!({"items": [1, 2, 3]}), json!({"items": []})]);
        let place = place.replace('N', "{{ cursor | default(0) }}");
        let paging = "next_cursor = 'select($count > 0) | $total + $count'";
        Bench::source(
            &api.url,
            &[SPLIT, SINCE, "watermark = '. * 10'", &place, paging],
        )
        .once();
        assert_eq!(api.targets()[0], api.targets()[2], "{place}");
    }
}

#[test]
fn reverse_does_not_pass_a_recent_row_that_it_has_put_off() {
    let api = Server::new(|request| {
        let rows = [
            (4, "b", "08:00:08"),
            (3, "a", "08:00:07"),
            (2, "a", "08:00:07"),
            (1, "c", "07:00:00"),
        ];
        let since = request.query("since").unwrap_or_default();
        let rows = rows.map(
            |(id, order, at)| json!({"id": id, "order": order, "at": format!("2026-03-01T{at}Z")}),
        );
        let rows = rows
            .iter()
            .filter(|row| *row["at"].as_str().unwrap() >= *since);
        let now = if request.number <= 6 {
            "08:00:10"
        } else {
            "08:01:00"
        };
        Reply::json(json!({"items": Vec::from_iter(rows.skip(request.count("offset")).take(2))}))
            .header("Date", &format!("Sun, 01 Mar 2026 {now} GMT"))
    });
    let lines = [
        SPLIT,
        SINCE,
        BY_TIME,
        BY_OFFSET,
        "key = '.order'\nreverse = true",
    ];
    assert!(ids_of_polls(&Bench::source(&api.url, &lines), 2).contains(&2));
}
