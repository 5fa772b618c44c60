//! Tests how the list behind `split` is found, checked and counted.

use poller_sdk::{Logic, Page, Rows, json};

use super::{check, jq};
use crate::Jq;

#[test]
fn a_missing_list_is_named() {
    check(
        ".items[]",
        r#"{"error": 1, "id": 2}"#,
        "error: found no `items`; the body has `error`, `id`",
    );
    check(
        ".data.items",
        r#"{"data": {}}"#,
        "error: found no `items`; `data` is empty",
    );
    check(".items[]", r#"{"items": null}"#, "error: `items` is null");
    check(
        ".items[]",
        r#"{"items": [1, null]}"#,
        "error: item 2 is null",
    );
    check(".items[]?", "{}", "");
}

/// Returns the possible row counts of a body under this `split`, sorted and without repeats.
fn rows(expression: &str, body: &str) -> Vec<u64> {
    let mut page = Page::new(body);
    if body.starts_with('<') {
        page.format = "xml".into();
    }
    let jq = jq("split", expression);
    jq.split(&page).unwrap();
    let mut counts = match jq.count_rows(&page).unwrap() {
        Rows::Exactly(count) => vec![count],
        Rows::OneOf(counts) => counts,
    };
    counts.sort_unstable();
    counts.dedup();
    counts
}

const ORDERS: &str = r#"{"tags": [1], "by-id": {"a": 1, "b": 2, "c": 3},
    "items": [{"ok": true, "lines": [1, 2, 3, 4]}, {"lines": []}, {"lines": [5]}]}"#;

#[test]
fn a_filter_or_a_reshaping_does_not_change_the_rows() {
    for expression in [
        ".items[]",
        ".items[]? | select(.ok) | {ok}",
        ".items[] | select(any(.lines[]; . == 5))",
        ".items[] | {all: [.lines[]]}, 7",
        ".items[].lines",
        ".items | map(select(.ok)) | .[]",
        ".items | map(select(.ok))[] | .more = .lines[0]",
        "[.items[] | select(.ok)] | reverse | .[]",
        "(.items // [])[] | if .ok then . else empty end",
        ".tags as $tags | $response.items[] | select(.ok) | . + {$tags}",
        ".items[] as $item | $item | select(.ok)",
        "def wanted: select(.ok); .items[] | wanted",
        r#".["by-id"] | to_entries[] | select(.value > 2)"#,
        "limit(1; .items[])",
        ".absent[]?, (.items[] | select(.ok))",
    ] {
        assert_eq!(rows(expression, ORDERS), [3], "{expression}");
    }
    assert_eq!(rows(".", ORDERS), [1]);
    assert_eq!(rows(".absent[]? | select(.ok)", ORDERS), [0]);
    assert_eq!(
        rows(".r.list[].id[]", "<r><list><id>1</id><id>2</id></list></r>"),
        [2]
    );
}

#[test]
fn where_several_lists_may_be_the_paged_one_each_is_counted() {
    assert_eq!(rows(".items[].lines[]", ORDERS), [3, 5]);
    assert_eq!(
        rows(".items[] | {line: .lines[]} | select(.line > 4)", ORDERS),
        [3, 5]
    );
    assert_eq!(rows(".tags[], .items[]", ORDERS), [1, 3, 4]);
    assert_eq!(rows(".items[1:][]", ORDERS), [2, 3]);
    assert_eq!(rows("(.absent // .items)[] | select(.ok)", ORDERS), [1, 3]);
}

#[test]
fn the_rows_can_be_stated_as_a_count_or_a_list() {
    let count = |expression| jq("count_rows", expression).count_rows(&Page::new(ORDERS));
    for expression in [".items", ".items | length", r#""3""#] {
        assert_eq!(count(expression).unwrap(), Rows::Exactly(3));
    }
    assert!(
        count("-1")
            .unwrap_err()
            .to_string()
            .contains("neither a count nor a list")
    );
}

#[test]
fn an_optional_list_may_be_missing_and_nothing_else() {
    check(".items[]?", r#"{"items": null}"#, "");
    check(
        ".items[]?",
        r#"{"items": "busy"}"#,
        r#"error: `.items` is not a list, but "busy""#,
    );
    check(
        ".a | .b[]? | {id}",
        r#"{"a": {"b": 429}}"#,
        "error: `.a.b` is not a list",
    );
    check(".[]?", "false", "error: `.` is not a list");
    check(".[][]?", r#"["note", [1]]"#, "1");
    check(".r.id[]?", "<r><id>3</id></r>", r#""3""#);
    check(".r.id[]?", "<r><id/></r>", "");
    check(
        ".r.a[].id[]",
        "<r><a><id>1</id></a><a><id>2</id><id>3</id></a></r>",
        r#""1" "2" "3""#,
    );
}

#[test]
fn an_error_beside_an_empty_list_is_no_empty_page() {
    check(
        ".items[]?",
        r#"{"error": "busy"}"#,
        r#"error: no rows, and `.error` is "busy""#,
    );
    check(
        ".items[]",
        r#"{"ok": false, "items": []}"#,
        "error: `.ok` is false",
    );
    check(
        ".items[]",
        r#"{"errors": [], "error": "none", "ok": true, "items": []}"#,
        "",
    );
    check(
        ".items[] | select(. > 1)",
        r#"{"errors": ["slow"], "items": [1]}"#,
        "",
    );
    let lenient: Jq =
        serde_json::from_value(json!({"split": ".items[]?", "fail_when": "false"})).unwrap();
    assert!(
        lenient
            .split(&Page::new(r#"{"error": "nothing found"}"#))
            .unwrap()
            .is_empty()
    );
}
