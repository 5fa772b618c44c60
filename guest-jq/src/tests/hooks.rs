//! Tests what hooks see of a page, and how their outputs become answers to the host.

use std::time::Duration;

use poller_sdk::{Logic, Next, Page, Progress, Verdict};

use super::{check, jq, split};

#[test]
fn jq_filters_that_jaq_lacks_are_there() {
    check(".[] | select(IN(1, 3))", "[1, 2, 3]", "1 3");
    check("INDEX(.id)", r#"[{"id": 1}]"#, r#"{"1":{"id":1}}"#);
    check(
        "@csv, @tsv",
        r#"["a\"\t\\", null, 1]"#,
        r#""\"a\"\"\t\\\",,1" "a\"\\t\\\\\t\t1""#,
    );
}

#[test]
fn hooks_see_the_page() {
    let page = Page::new("7")
        .with_header("X-Total", "3")
        .with_watermark(5)
        .with_cursor("c");
    let all = r#"[$status, $headers["x-total"], $response, $watermark, $cursor, $page, $total]"#;
    assert_eq!(split(all, &page), r#"[200,"3",7,5,"c",1,0]"#);
    assert_eq!(split("[$window]", &page), "[null]");
    assert_eq!(split("$window.end", &page.with_window(5, 8)), "8");
}

#[test]
fn bad_expressions_are_refused_up_front() {
    let error = |hook, text| jq(hook, text).check_settings().unwrap_err().to_string();
    assert_eq!(
        error("split", ".items["),
        "expected closing bracket at the end"
    );
    assert_eq!(error("key", "lenght"), "undefined filter `lenght`");
    assert_eq!(
        error("split", "$count"),
        "only `next_url` and `next_cursor` see `$count`"
    );
    jq("next_cursor", "$count").check_settings().unwrap();
}

#[test]
fn an_empty_body_says_nothing_but_its_status_does() {
    let empty = Page::new("").with_status(204);
    assert_eq!(
        jq("fail_when", ".ok | not").check_response(&empty).unwrap(),
        Verdict::Accept
    );
    assert_eq!(
        jq("until", r#".state != "busy""#).until(&empty).unwrap(),
        Progress::Pending
    );
    assert_eq!(
        jq("until", "$status == 204").until(&empty).unwrap(),
        Progress::Done
    );
}

#[test]
fn retry_and_reset_are_asked_of_any_response() {
    let gone = Page::new("<html>gone")
        .with_status(410)
        .with_header("x-wait", "2");
    let verdict = |hook, text| jq(hook, text).check_response(&gone).unwrap();
    assert_eq!(
        verdict("reset_when", ".expired or $status == 410"),
        Verdict::Reset
    );
    assert_eq!(
        verdict("retry_when", r#"$headers["x-wait"]"#),
        Verdict::Retry(Duration::from_secs(2))
    );
    assert_eq!(verdict("retry_when", "any(.errors[]; .)"), Verdict::Accept);
    assert_eq!(verdict("fail_when", "true"), Verdict::Accept);
}

#[test]
fn several_outputs_are_no_answer() {
    let error = jq("until", ".[]")
        .until(&Page::new("[true, false]"))
        .unwrap_err();
    assert!(error.to_string().contains("several outputs"));
}

#[test]
fn a_hook_that_does_not_read_the_body_is_asked_whatever_the_body_is() {
    for body in ["", "<html>", "{}"] {
        let page = Page::new(body);
        let next = |hook| jq("next_cursor", hook).next_page(&page, 0).unwrap();
        assert_eq!(next("select($page < 3) | $page"), Next::Cursor("1".into()));
        assert_eq!(
            next(r#"if $total == 0 then "p\($page)" else null end"#),
            Next::Cursor(r#""p1""#.into())
        );
        assert_eq!(next("$page + 1") == Next::End, body.is_empty());
        assert_eq!(
            jq("until", "$page == 1").until(&page).unwrap(),
            Progress::Done
        );
    }
    for hook in [
        ". != 1",
        "select(true)",
        "{a}",
        "tojson",
        "@json",
        "$response == 1",
        ". as $x | $x",
    ] {
        assert!(
            jq("until", hook).until(&Page::new("<html>")).is_err(),
            "{hook}"
        );
    }
}

#[test]
fn a_paging_hook_that_looks_in_the_wrong_place_is_named_with_the_right_one() {
    let long_list = format!(
        r#"{{"items": [{}0], "meta": {{"next_page": 2}}}}"#,
        "0,".repeat(5000)
    );
    for (hook, body, paths) in [
        (".nxt", r#"{"next": "/b"}"#, Some("`.nxt`, but `.next`")),
        (
            ".next // empty",
            &long_list,
            Some("`.next`, but `.meta.next_page`"),
        ),
        (
            "$links.next",
            r#"{"@odata.nextLink": "/b"}"#,
            Some(r#"`$links.next`, but `.["@odata.nextLink"]`"#),
        ),
        (
            ".paging.next.cursor",
            r#"{"paging": {"next": {"after": "a"}}}"#,
            Some("but `.paging.next`"),
        ),
        (
            "select(.has_more) | .cursr",
            r#"{"has_more": true}"#,
            Some("`.cursr`, but `.has_more`"),
        ),
        (
            ".next",
            r#"{"links": [{"rel": "next"}]}"#,
            Some("but `.links`"),
        ),
        (
            ".nxt",
            r#"{"next": null, "next_run": "soon", "items": [{"next": 1}]}"#,
            None,
        ),
        (".next", r#"{"next": null, "has_more": true}"#, None),
        (".cursor", r#"{"next_page": 2, "has_more": false}"#, None),
        (
            "select(.has_more) | .next_cursor",
            r#"{"next_cursor": "a"}"#,
            None,
        ),
    ] {
        let mut page = Page::new(body);
        match (jq("next_url", hook).next_page(&page, 1), paths) {
            (Err(error), Some(paths)) => assert!(error.to_string().contains(paths), "{error}"),
            (answer, _) => assert_eq!((answer.unwrap(), paths), (Next::End, None), "{hook}"),
        }
        page.has_paged = true;
        assert_eq!(jq("next_url", hook).next_page(&page, 1).unwrap(), Next::End);
    }
}
