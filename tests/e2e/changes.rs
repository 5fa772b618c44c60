//! What was created, updated and deleted, and above all what is not deleted.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::bench::*;
use crate::server::*;
use crate::table::*;

const DELETES: &str = "deletes = true";
const BY_THREES: &str = "query.limit = 3\nnext_url = '.next'";

#[test]
fn a_key_is_created_updated_deleted_and_created_again() {
    for mode in ["", "atomic = true", "reverse = true"] {
        let table = Table::new(rows(["a\n"]));
        let bench = table.source(&[DELETES, mode]);
        let key = r#""a\n""#;
        assert_eq!(bench.once().changes(), [format!("created {key}")]);
        table.set(json!([{"id": "a\n", "v": 2}]));
        assert_eq!(bench.once().changes(), [format!("updated {key}")]);
        table.set(json!([]));
        let gone = bench.once().says(&["0 new, 1 deleted"]).events().remove(0);
        assert_eq!(
            json!([gone["type"], gone["change"], gone["subject"], gone["data"]]),
            json!(["poller.deleted", "deleted", key, {"key": key}])
        );
        assert_eq!(bench.once().changes(), NOTHING);
        table.set(json!([{"id": "a\n", "v": 2}]));
        assert_eq!(bench.once().changes(), [format!("created {key}")]);
    }
}

#[test]
fn only_a_source_with_keys_and_dedupe_has_changes() {
    let table = Table::new(rows([1]));
    for lines in [SPLIT, &format!("{KEYED}\ndedupe = 'off'")] {
        let event = Bench::source(&table.api.url, &[lines])
            .once()
            .events()
            .remove(0);
        assert_eq!(event.get("change"), None);
    }
}

#[test]
fn an_answer_that_is_no_whole_listing_deletes_nothing() {
    let whole = || Reply::from(json!({"items": rows([1, 2])}));
    let empty_page = json!({"items": [], "next": "?more"});
    let api = Server::in_turn([
        whole(),
        Reply::empty(500),
        Reply::json(r#"{"items": ["#),
        Reply::empty(200),
        Reply::empty(204),
        Reply::empty(304),
        Reply::empty(404),
        empty_page.clone().into(),
        Reply::empty(404),
        empty_page.into(),
        Reply::empty(204),
        whole(),
    ]);
    let bench = Bench::source(
        &api.url,
        &[
            KEYED,
            DELETES,
            NO_RETRY,
            "empty = '404'\nnext_url = '.next'",
        ],
    );
    bench.once();
    for status in [1, 1, 0, 0, 0, 0, 0, 0, 0] {
        assert_eq!(bench.poller(&["run", "--once"], status).changes(), NOTHING);
    }
    assert_eq!(api.count(), 12);
}

#[test]
fn with_several_pages_the_next_listing_must_lack_the_key_too() {
    let table = Table::new(rows(0..8));
    let bench = table.source(&[DELETES, BY_THREES]);
    bench.once();
    // Row 0 goes after it was read, and so row 3 slips between the pages.
    *table.shifts.lock().unwrap() = true;
    assert_eq!(bench.once().says(&["lacks 1 key"]).changes(), NOTHING);
    assert_eq!(bench.once().changes(), NOTHING);
    assert_eq!(bench.once().changes(), ["deleted 0"]);
    assert_eq!(bench.once().changes(), NOTHING);
}

#[test]
fn a_row_that_slips_through_two_listings_is_not_deleted() {
    let table = Table::new(rows(0..8));
    let bench = table.source(&[DELETES, BY_THREES]);
    bench.once();
    *table.shifts.lock().unwrap() = true;
    bench.once();
    table.rows().insert(0, json!({"id": "new"}));
    *table.shifts.lock().unwrap() = true;
    let changes = Vec::from_iter((0..4).flat_map(|_| bench.once().changes()));
    assert_eq!(changes, ["created new", "deleted 0", "deleted new"]);
}

#[test]
fn a_row_that_slips_through_one_listing_and_is_edited_during_the_next_is_not_deleted() {
    // The deletion of a makes g slip. Then an edit moves g to the front, after that has been read.
    let listings = [
        "abc def ghi j",
        "abc def hij",
        "cde efh ij",
        "gcd efh ij",
        "gcd efh ij",
    ];
    let api = Server::in_turn(listings.into_iter().flat_map(|listing| {
        listing.split(' ').enumerate().map(|(index, page)| {
            let next = (!page.ends_with('j')).then(|| format!("?offset={}", 3 * index + 3));
            json!({"items": rows(page.chars().map(String::from)), "next": next})
        })
    }));
    let bench = Bench::source(&api.url, &[KEYED, "next_url = '.next'\ndeletes = true"]);
    bench.once();
    let changes = Vec::from_iter((0..4).flat_map(|_| bench.once().changes()));
    assert_eq!(changes, ["deleted a", "deleted b"]);
}

#[test]
fn a_key_that_a_failed_poll_has_returned_is_not_lacking() {
    let first = json!({"items": rows([1]), "next": "?2"});
    let last = json!({"items": rows([3])});
    let with_two = json!({"items": rows([1, 2]), "next": "?2"});
    let pages = [
        &with_two,
        &last,
        &first,
        &last,
        &with_two,
        &json!("junk"),
        &first,
        &last,
    ];
    let api = Server::in_turn(pages.map(Value::clone));
    let lines = [KEYED, DELETES, "atomic = true\nnext_url = '.next'"];
    let bench = Bench::source(&api.url, &lines);
    bench.polls(2);
    bench.once_failing();
    bench.poller(&["state", "set", "s", "null"], 0);
    assert_eq!(bench.once().changes(), NOTHING);
}

#[test]
fn a_mass_deletion_is_held_until_it_is_allowed_and_other_changes_go_on() {
    for paging in ["", "query.limit = 200\nnext_url = '.next'"] {
        let table = Table::new(rows(0..600));
        let bench = table.source(&[DELETES, paging]);
        bench.once();
        // The new keys must not make the missing ones a smaller share.
        *table.rows() = rows(400..1400);
        let first = bench.once_failing();
        first.says(&[
            "lacks 400 of 600 keys",
            "`max_deletes` (50%)",
            "--allow-deletes",
        ]);
        assert!(
            first
                .changes()
                .iter()
                .all(|change| change.starts_with("created"))
        );
        assert_eq!(bench.once_failing().changes(), NOTHING);
        assert_eq!(bench.state()["deletions_held"], 400);

        bench.poller(&["resync", "s", "--allow-deletes"], 0);
        let changes = [bench.once().changes(), bench.once().changes()].concat();
        assert_eq!(
            changes,
            Vec::from_iter((0..400).map(|id| format!("deleted {id}")))
        );
        *table.rows() = rows(0..0);
        bench.once_failing().says(&["lacks 1000 of 1000 keys"]);
        *table.rows() = rows(400..1400);
        assert_eq!(bench.once().changes(), NOTHING);
    }
}

#[test]
fn an_item_whose_hook_fails_is_not_thereby_deleted() {
    let table = Table::new(rows([1, 2, 3, 4]));
    let bench = table.source(&[DELETES, "compare = '.n + 1'"]);
    bench.once();
    table.set(json!([{"id": 1, "n": "text"}, {"id": 3}, {"id": 4}]));
    assert_eq!(bench.once_failing().changes(), ["deleted 2"]);
    table.set(json!([{"id": 1}, {"was": 3}, {"id": 4}]));
    assert_eq!(
        bench.once_failing().says(&["may be theirs"]).changes(),
        NOTHING
    );
    // The bad item was there beside key 4, so it cannot be that one.
    table.set(json!([{"id": 1}, {"was": 3}]));
    assert_eq!(bench.once().changes(), ["deleted 4"]);
    table.set(json!([{"id": 1}]));
    assert_eq!(bench.once().changes(), ["deleted 3"]);
}

#[test]
fn forgetting_and_a_reset_delete_nothing_and_a_lacking_key_is_not_forgotten() {
    let table = Table::new(rows(0..8));
    let bench = table.source(&[DELETES, BY_THREES, "remember = '1ms'"]);
    bench.once();
    table.rows().pop();
    assert_eq!(
        [bench.once().changes(), bench.once().changes()].concat(),
        ["deleted 7"]
    );
    bench.poller(&["state", "reset", "s"], 0);
    *table.rows() = rows([0]);
    assert_eq!(
        [bench.once().changes(), bench.once().changes()].concat(),
        ["created 0"]
    );
}

#[test]
fn turning_deletes_on_drops_the_older_keys_that_are_gone() {
    let table = Table::new(rows([1, 2, 3]));
    let bench = table.source(&[]);
    bench.once();
    table.rows().remove(0);
    assert_eq!(bench.once().changes(), NOTHING);
    table.edit_source(&bench, &[DELETES]);
    assert_eq!(bench.once().says(&["dropped 1 key"]).changes(), NOTHING);
    *table.rows() = rows([1, 3]);
    assert_eq!(bench.once().changes(), ["created 1", "deleted 2"]);
}

#[test]
fn a_key_that_was_deleted_before_deletes_was_on_can_come_and_go_again() {
    let table = Table::new(vec![json!({"id": 1, "gone": true})]);
    let tombstones = "deleted_when = '.gone'";
    let bench = table.source(&[tombstones]);
    bench.once();
    table.edit_source(&bench, &[tombstones, DELETES]);
    for (ids, changes) in [
        (0..0, &NOTHING[..]),
        (1..2, &["created 1"]),
        (0..0, &["deleted 1"]),
    ] {
        *table.rows() = rows(ids);
        assert_eq!(bench.once().changes(), changes);
    }
}

#[test]
fn deletions_outlast_kills_and_a_backup_and_come_once() {
    let table = Table::new(rows((0..20_000).map(|id| format!("{id:0>100}"))));
    let lines = [DELETES, "max_deletes = '100%'\nevery = '10ms'", TO_FILE];
    let bench = table.source(&lines);
    bench.once();
    bench.poller(&["state", "export", "backup"], 0);
    bench.poller(&["state", "import", "backup", "--replace"], 0);
    table.rows().clear();
    let size = || bench.path("out.ndjson").metadata().unwrap().len();
    let before = size();
    let poller = bench.start(&[]);
    wait_for(|| size() > before);
    poller.send(Signal::KILL);
    drop(poller);
    bench.once();
    let expected = (0..20_000).map(|id| format!("deleted {id:0>100}"));
    assert!(bench.file("out.ndjson").changes()[20_000..] == Vec::from_iter(expected));
}

#[test]
fn a_tombstone_is_one_deletion_whatever_dedupe_compares() {
    for dedupe in ["dedupe = 'changes'", "dedupe = 'key'", "compare = '.n + 1'"] {
        let table = Table::new(rows([1]));
        let bench = table.source(&["deleted_when = '.gone'", dedupe]);
        bench.once();
        table.set(json!([{"id": 1, "gone": "2026-03-01", "n": "text"}]));
        let gone = bench.once().events().remove(0);
        assert_eq!(
            json!([gone["type"], gone["data"]]),
            json!(["poller.deleted", table.rows()[0]])
        );
        table.set(json!([{"id": 1}, {"id": 1, "gone": true}]));
        bench.once();
        assert_eq!(bench.once().changes(), NOTHING, "{dedupe}");
        table.set(json!([{"id": 1}]));
        assert_eq!(bench.once().changes(), ["created 1"], "{dedupe}");
    }
}

#[test]
fn a_log_that_is_read_again_leaves_a_deleted_key_deleted() {
    let table = Table::new(vec![json!({"id": 1, "gone": true})]);
    let bench = table.source(&["deleted_when = '.gone'"]);
    bench.once();
    table.set(json!([{"id": 1, "v": 2}, {"id": 1, "gone": true}]));
    assert_eq!(bench.once().changes(), ["created 1", "deleted 1"]);
}

#[test]
fn the_usual_ways_to_write_no_are_no_tombstones() {
    let noes = json!([
        null,
        false,
        0,
        "",
        "false",
        "No",
        "0",
        "0001-01-01T00:00:00Z",
        []
    ]);
    let yeses = json!([true, 1, "yes", "2026-03-01", {"reason": "deleted"}]);
    for (values, change) in [(noes, "created"), (yeses, "deleted")] {
        let values = values.as_array().unwrap().iter().enumerate();
        let table = Table::new(
            values
                .map(|(id, gone)| json!({"id": id, "gone": gone}))
                .collect(),
        );
        let changes = table.source(&["deleted_when = '.gone'"]).once().changes();
        assert_eq!(changes.len(), table.rows().len());
        assert!(
            changes.iter().all(|line| line.starts_with(change)),
            "{changes:?}"
        );
    }
}

#[test]
fn setting_editing_or_removing_compare_repeats_no_item_and_swallows_no_change() {
    let table = Table::new(Vec::new());
    let bench = table.source(&[]);
    let poll = |compare: &str, a: u8, b: u8| {
        table.set(json!([{"id": 1, "a": a, "b": b}]));
        table.edit_source(&bench, &[compare]);
        bench.once().events().len()
    };
    let (by_a, by_b) = ("compare = '.a'", "compare = '.b'");
    assert_eq!(
        [poll("", 1, 2), poll(by_a, 1, 2), poll(by_a, 1, 3)],
        [1, 0, 0]
    );
    assert_eq!(
        [poll(by_b, 5, 1), poll(by_b, 6, 1), poll(by_a, 6, 1)],
        [1, 0, 0]
    );
    assert_eq!(
        [poll("", 6, 1), poll("", 7, 1), poll(by_a, 6, 1)],
        [0, 1, 1]
    );
}

#[test]
fn compare_also_works_without_a_key_and_on_whole_responses() {
    let bodies = [(1, 1), (1, 2), (2, 3)].map(|(a, at)| json!({"items": [{"a": a, "at": at}]}));
    for lines in [
        &[SPLIT, "compare = '.a'"][..],
        &["compare = '.body | fromjson | .items[0].a'"],
    ] {
        let api = Server::in_turn(bodies.clone());
        let bench = Bench::source(&api.url, lines);
        assert_eq!([(); 3].map(|()| bench.once().events().len()), [1, 0, 1]);
    }
}

#[test]
fn skip_existing_lasts_until_a_poll_has_succeeded_and_only_without_state() {
    let first_page = json!({"items": rows([1]), "next": "?2"});
    let pages = [
        first_page,
        json!("junk"),
        json!({"items": rows([2])}),
        json!({"items": rows(1..4)}),
    ];
    let api = Server::in_turn(pages);
    let bench = Bench::source(
        &api.url,
        &[KEYED, "skip_existing = true\nnext_url = '.next'"],
    );
    assert_eq!(bench.once_failing().changes(), NOTHING);
    assert_eq!(
        bench.once().says(&["1 skipped as existing"]).changes(),
        NOTHING
    );
    assert_eq!(bench.once().changes(), ["created 3"]);

    let table = Table::new(rows([1]));
    let bench = table.source(&[]);
    bench.once();
    *table.rows() = rows([1, 2]);
    table.edit_source(&bench, &["skip_existing = true"]);
    assert_eq!(bench.once().changes(), ["created 2"]);
}

#[test]
fn try_shows_each_change_and_replay_notices_the_hooks() {
    let table = Table::new(rows([1, 2, 3]));
    let bench = table.source(&["deleted_when = '.gone'\ncompare = '.v'"]);
    bench.once();
    table.set(json!([{"id": 1}, {"id": 2, "v": 2}, {"id": 3, "gone": true}, {"id": 4}]));
    let trial = bench.poller(&["try", "s", "--json"], 0).events().remove(0);
    let changes = trial["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["change"].clone());
    assert_eq!(
        Value::from_iter(changes),
        json!([null, "updated", "deleted", "created"])
    );

    bench.poller(&["run", "--once", "--record", "tape"], 0);
    table.edit_source(&bench, &["compare = '.typo'"]);
    let differences = bench.poller(&["replay", "tape"], 1).stdout;
    assert!(
        differences.contains("item 3 is no longer a deletion"),
        "{differences}"
    );
    assert!(differences.contains("item 2: `compare` gives another value"));
    assert!(
        bench
            .poller(&["try", "s"], 0)
            .stdout
            .contains("`compare` is null for every item")
    );
}

#[test]
fn a_webhook_gets_the_change_in_a_header_and_in_its_templates() {
    let (table, hook) = (Table::new(rows([1])), Server::always(Reply::empty(204)));
    let sink = format!(
        "sink = 'h'\n[sinks.h]\nkind = 'http'\nurl = '{}/{{{{ change }}}}'",
        hook.url
    );
    let bench = table.source(&[DELETES, &sink]);
    bench.once();
    table.rows().clear();
    bench.once();
    assert_eq!(hook.targets(), ["/created", "/deleted"]);
    assert_eq!(hook.requests()[1].header("ce-change"), Some("deleted"));
}

#[test]
fn a_setting_that_lacks_what_it_needs_says_what_to_add() {
    let child = "[sources.c]\nfor_each = 's'\nurl = 'https://api.example'\nkey = '.id'";
    let grandchild = "[sources.g]\nfor_each = 'c'\nurl = 'https://api.example'\nkey = '.id'";
    let mirror = "sink = 'm'\n[sinks.m]\nkind = 'postgres'\nurl = 'postgres://app@db.example/app'\ntable = 't'\nmode = 'mirror'";
    for (lines, advice) in [
        (&[SPLIT, DELETES][..], "add `key`"),
        (&[KEYED, DELETES, "dedupe = 'off'"], "remove `dedupe"),
        (&[KEYED, DELETES, INCREMENTAL], "add `resync`"),
        (
            &[
                "split = '.[] | select(.at > $watermark)'\nkey = '.id'\nwatermark = '.at'",
                DELETES,
            ],
            "add `resync`",
        ),
        (&[SPLIT, "deleted_when = '.gone'"], "add `key`"),
        (&[SPLIT, "resync = '1h'"], "every item again"),
        (&[KEYED, "compare = '.a'\ndedupe = 'key'"], "no effect"),
        (
            &[KEYED, "max_deletes = '10%'"],
            "for a source with `deletes`",
        ),
        (&[KEYED, DELETES, "max_deletes = '0.5'"], "\"100%\""),
        (&[KEYED, "revisit = '1h'"], "`for_each`"),
        (
            &[SPLIT, child, "revisit = '1h'"],
            "in [sources.s], add `key`",
        ),
        (&[SPLIT, child, DELETES], "in [sources.s], add `key`"),
        (
            &[SPLIT, child, grandchild, "revisit = '1h'"],
            "in [sources.s], add `key`",
        ),
        (
            &[KEYED, DELETES, child, "dedupe = 'off'", grandchild, DELETES],
            "in [sources.c], remove `dedupe",
        ),
        (&[SPLIT, mirror], "one row for each key; add `key`"),
    ] {
        Bench::source("https://api.example", lines)
            .poller(&["check"], 2)
            .says(&[advice]);
    }
}
