//! Which differences between two bodies change the digest.

use http::{HeaderMap, StatusCode};

use super::*;
use crate::model::page::{Item, Labels, RowCount};

/// Examines a page of two rows, from which `split` has made items with these keys.
fn find(finder: &Finder, keys: &[&str], body: Vec<u8>) -> DroppedRows {
    find_among(2, finder, keys, body)
}

/// Does what [`find`] does, for a page of this many `rows`.
fn find_among(rows: u64, finder: &Finder, keys: &[&str], body: Vec<u8>) -> DroppedRows {
    let item = |key: &&str| {
        let labels = Labels {
            key: Some(key.to_string()),
            watermark: Some(Json::of(&5)),
            ..Labels::default()
        };
        Item::new(Json::of(&[key]), labels)
    };
    let page = Page {
        items: keys.iter().map(item).collect(),
        rows: RowCount::exactly(rows),
        ..Page::default()
    };
    let url = "http://localhost/".parse().unwrap();
    let response = Response::new(url, StatusCode::OK, HeaderMap::new(), body.into());
    finder.find(&page, &response)
}

fn digest_of(keys: &[&str], body: Vec<u8>, format: BodyFormat) -> u64 {
    let finder = Finder {
        format: Some(format),
        ..Finder::default()
    };
    find(&finder, keys, body).digest
}

/// Returns the finder for the page after these, each of which is the keys of its items and its body.
fn finder_after(pages: &[(&[&str], &str)]) -> Finder {
    let mut finder = Finder::default();
    for (keys, body) in pages {
        let fields = find(&finder, keys, body.as_bytes().into()).row_fields;
        finder.known_fields = fields.unwrap_or(finder.known_fields);
    }
    finder
}

/// Returns whether the digest of a page without items depends on the digit at each `?` of the body.
fn notices_without_items(finder: &Finder, body: &str) -> bool {
    let [one, other] = ["7", "8"].map(|digit| find(finder, &[], body.replace('?', digit).into()));
    one.digest != other.digest
}

/// Returns whether the digest depends on the digit at each `?` of the body, in UTF-8 as in UTF-16.
fn notices(keys: &[&str], body: &str, format: BodyFormat) -> bool {
    let texts = ["7", "8"].map(|digit| format!("\u{feff}{}", body.replace('?', digit)));
    let to_utf16 = |text: &String| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let [in_utf8, in_utf16] = [
        texts.clone().map(String::into_bytes),
        texts.each_ref().map(to_utf16),
    ]
    .map(|[one, other]| digest_of(keys, one, format) != digest_of(keys, other, format));
    assert_eq!(in_utf8, in_utf16, "{body}");
    in_utf8
}

#[test]
fn another_dropped_row_is_noticed() {
    let plain = r#"{"rows": [{"id": "a", "at": 5}, {"id": "x?", "at": 4}]}"#;
    let replies = r#"[{"thread": "a", "id": "x?"}, {"thread": "a", "id": "a"}]"#;
    let orders = r#"[{"id": 1, "lines": [1, 2]}, {"id": ?, "lines": []}]"#;
    for (keys, body) in [
        (&["a"][..], plain),
        (&["made from a"], plain),
        (&[], plain),
        (&["a"], replies),
        (
            &["a"],
            r#"{"data": [{"id": 1}, {"id": ?}], "included": ["a", "shop"]}"#,
        ),
        (
            &["a"],
            r#"{"a": {"id": "a", "tags": [1, 2]}, "x?": {}, "count": 2}"#,
        ),
        (&["a"], r#"[{"id": "a", "at": 5}, {"id": "x", "at": 4?}]"#),
        (
            &["a"],
            r#"[{"id": "a", "at": 5}, {"id": "a", "at": 5, "site": ?}]"#,
        ),
        (
            &["a"],
            r#"{"data": [{"no": 1}, {"no": ?}], "included": ["a", "shop"]}"#,
        ),
        (
            &["a"],
            r#"{"data": [{"no": 1}, {"no": ?}], "included": ["a", "b", "c"]}"#,
        ),
        (
            &["a", "b", "c"],
            r#"{"rows": [{"lines": ["a", "b", "c"]}], "gone": [?]}"#,
        ),
        (
            &["a"],
            r#"{"0": {"id": "a", "tags": [1, 2]}, "1": {"id": ?}, "count": 2}"#,
        ),
        (&["a"], r#"[{"id": "a"}, {"id": null, "name": ?}]"#),
        (&["a"], r#"{"a": {"tags": ["a"]}, "x?": {"tags": []}}"#),
        (&["1", "2"], orders),
        (
            &["1", "2"],
            r#"[{"lines": [1, 2]}, {"lines": [3, 3], "site": ?}]"#,
        ),
        (
            &["a"],
            r#"[{"id": "a", "at": 5}, {"id": "a", "at": 4, "site": ?}]"#,
        ),
        (&["a/", "b"], r#"[{"lines": ["a\/", "b"]}, {"id": ?}]"#),
        (&["a", "b", "c"], r#"[{"of": ["a", "b", "c"]}, {"id": ?}]"#),
        (&["a"], "]}\"x?"),
    ] {
        assert!(notices(keys, body, BodyFormat::Json), "{keys:?} {body}");
    }
    let lines = "{\"id\": \"a\", \"tags\": [1, 2]}\n{\"id\": \"x?\"}\n";
    for (keys, body, format) in [
        (&["a"][..], lines, BodyFormat::Ndjson),
        (&[], lines, BodyFormat::Ndjson),
        (&["a"], "id\na\nx?\n", BodyFormat::Csv),
        (&["a"], "<r><i id='x?'/><i id='a'/></r>", BodyFormat::Xml),
        (&["a"], "<r><i>a</i><i>x?</i></r>", BodyFormat::Xml),
        (&["a"], "<r><a/><x?/></r>", BodyFormat::Xml),
    ] {
        assert!(notices(keys, body, format), "{keys:?} {body}");
    }
}

#[test]
fn another_dropped_row_is_noticed_in_every_combination_of_shapes() {
    // Each kept row comes with the keys of its items.
    let kept_rows = [
        (&["1"][..], r#"{"id": 1, "at": 5}"#),
        (&["1"], r#"{"id": 1, "tags": ["x", "y", "z"]}"#),
        (&["1"], r#"{"id": 1, "tags": [1, 2, 3]}"#),
        (&["1"], r#"{"no": "a", "lines": [{"id": 1, "at": 5}]}"#),
        (
            &["1"],
            r#"{"no": "a", "parcels": [{"lines": [{"id": 1}]}]}"#,
        ),
        (
            &["1", "2"],
            r#"{"lines": [{"id": 1}, {"id": 2}, {"id": 9}]}"#,
        ),
        (&["1", "2", "3", "4"], r#"[1, 2, 3, 4]"#),
    ];
    // Each dropped row has what tells it from the others at `?`.
    let dropped_rows = [
        r#"{"id": 7?, "at": 5}"#,
        r#"{"id": 7, "at": 5, "site": ?}"#,
        r#"{"id": null, "name": ?}"#,
        r#"{"no": ?, "lines": []}"#,
        r#"{"no": ?, "lines": [{"id": null, "sku": "fee"}]}"#,
        r#"{"no": ?, "lines": [{"id": 7, "at": 5}]}"#,
        r#"{"no": ?, "parcels": [{"lines": []}]}"#,
        r#"{"no": ?, "parcels": [{"lines": [{}, {}]}]}"#,
        r#"[7?]"#,
        r#""gone ?""#,
    ];
    let dropped_members = dropped_rows.into_iter().chain(["null", "[]", "{}"]);
    let arrays = dropped_rows.map(|row| ("[KEPT, DROPPED, OTHER]", row));
    let objects = dropped_members.map(|row| (r#"{"a": KEPT, "x?": DROPPED, "y": OTHER}"#, row));
    for (list, dropped) in arrays.into_iter().chain(objects) {
        for (keys, kept) in kept_rows {
            for envelope in [
                "LIST",
                r#"{"rows": LIST, "next": 3}"#,
                r#"{"data": {"rows": LIST}, "errors": [], "links": [4, 5, 6]}"#,
            ] {
                let body = envelope
                    .replace("LIST", list)
                    .replace("KEPT", kept)
                    .replace("DROPPED", dropped)
                    .replace("OTHER", &dropped.replace('?', "9"));
                let [one, other] = ["7", "8"].map(|digit| {
                    let body = body.replace('?', digit).into();
                    find_among(3, &Finder::default(), keys, body).digest
                });
                assert_ne!(one, other, "{keys:?} {body}");
            }
        }
    }
}

#[test]
fn what_differs_in_every_response_is_left_out() {
    let links = r#"[{"id": "a/", "at": 5, "link": ?}, {"id": "x", "at": 4, "link": ?}]"#;
    let envelope = r#"{"took": ?, "rows": [{"id": "a"}, {"id": "x"}], "request": {"id": ?}}"#;
    let orders = r#"[{"link": ?, "lines": ["a", "b"]}, {"lines": ["c"]}]"#;
    for (keys, body) in [
        (&["a/"][..], links),
        (&["a/"], &links.replace('/', "\\/")),
        (&["x", "a/"], links),
        (&["made from a", "and from x"], links),
        (&["a"], envelope),
        (&[], envelope),
        (&["c", "b", "a"], orders),
        (
            &["a"],
            r#"{"data": ["a", "x"], "included": [{"id": 1, "link": ?}, {"id": 2}]}"#,
        ),
        (
            &["a"],
            r#"{"data": ["a", "x"], "cost": {"used": {"now": ?}, "left": {}}}"#,
        ),
        (
            &["from a"],
            r#"{"took": ?, "shards": {}, "hits": {"hits": ["a", "x"]}}"#,
        ),
        (
            &["a"],
            r#"[{"thread": "a", "id": "a"}, {"thread": "a", "id": "x", "link": ?}]"#,
        ),
        (
            &["1"],
            r#"[{"id": 1, "version": 1}, {"id": 2, "version": 1, "link": ?}]"#,
        ),
        (
            &["a"],
            r#"{"data": [{"id": "a"}, {"id": "x"}], "included": [{"link": ?}]}"#,
        ),
        (&["a"], r#"{"took": ?, "rows": [{"id": "a"}, {"id": "x"}]}"#),
        (
            &["a"],
            r#"[{"link": ?, "lines": ["a", null]}, {"lines": []}]"#,
        ),
    ] {
        assert!(!notices(keys, body, BodyFormat::Json), "{keys:?} {body}");
    }
    let sequence = "\u{1e}{\"id\": \"a\", \"link\": ?}\n\u{c}\n\u{1e}{\"id\": \"x\"}\n";
    assert!(!notices(&["a"], sequence, BodyFormat::Ndjson));
    let xml = "<r id='?'><took>?</took><l><i>a</i><i>x</i></l><at>?</at></r>";
    assert!(!notices(&["a"], xml, BodyFormat::Xml));
}

#[test]
fn white_space_and_the_order_of_members_do_not_count() {
    let [one, other] = [
        r#"[{"id":"a","tags":[1,2],"at":5},{"id":"x"}]"#,
        r#" [ { "at" : 5 , "id" : "a", "tags": [ 1, 2 ] }, {"id": "x"} ] "#,
    ]
    .map(|body| digest_of(&[], body.into(), BodyFormat::Json));
    assert_eq!(one, other);
}

const SIGNED_LINKS: &str = r#"[{"id": "x", "at": 4, "link": ?}, {"id": "y", "at": 4}]"#;
const TWO_ROWS: &str = r#"[{"id": "a", "at": 5}, {"id": "b", "at": 5}]"#;

#[test]
fn a_page_without_items_goes_by_the_fields_of_an_earlier_page() {
    for keys in [&["a"][..], &["a", "b"]] {
        let finder = finder_after(&[(keys, TWO_ROWS), (keys, TWO_ROWS), (&[], "[{}, {}]")]);
        assert!(!notices_without_items(&finder, SIGNED_LINKS));
        for body in [
            r#"[{"id": "x?", "at": 4}, {"id": "y", "at": 4}]"#,
            r#"[{"id": "x", "at": ?}, {"id": "y", "at": 4}]"#,
            r#"[{"name": ?}, {"id": "y", "at": 4}]"#,
            r#"[{"id": "x", "at": 4, "site": ?}, {"id": "x", "at": 4}]"#,
            r#"[{"id": "x", "at": 3, "site": ?}, {"id": "x", "at": 4}]"#,
            r#"[{"name": ?, "at": 4}, {"at": 4}]"#,
            r#"{"others": [{"id": ?, "at": 4}, {"id": "y", "at": 4}]}"#,
        ] {
            assert!(notices_without_items(&finder, body), "{keys:?} {body}");
        }
    }
}

#[test]
fn each_field_that_has_had_the_keys_counts_on_a_page_without_items() {
    let threads = r#"[{"thread": "a", "id": "a"}, {"thread": "b", "id": "b"}]"#;
    let replies = r#"[{"thread": "a", "id": ?}, {"thread": "a", "id": "y"}]"#;
    for keys in [&["a"][..], &["a", "b"]] {
        let finder = finder_after(&[(keys, threads), (keys, threads)]);
        assert!(notices_without_items(&finder, replies), "{keys:?}");
    }
}

#[test]
fn fields_are_forgotten_when_they_lack_the_keys_or_a_hook_is_edited() {
    let edited = Finder {
        hooks_hash: 1,
        ..finder_after(&[(&["a"], TWO_ROWS)])
    };
    for finder in [
        edited,
        finder_after(&[(&["a"], TWO_ROWS), (&["made from a"], TWO_ROWS)]),
        finder_after(&[(&["a"], TWO_ROWS), (&["from a", "from b"], TWO_ROWS)]),
    ] {
        assert!(notices_without_items(&finder, SIGNED_LINKS));
    }
}
