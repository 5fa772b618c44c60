use poller_sdk::json;

use super::*;

fn jq(hook: &str, expression: &str) -> Jq {
    serde_json::from_value(json!({ hook: expression })).unwrap()
}

/// The items with spaces between, or the error.
pub(crate) fn split(expression: &str, page: &Page) -> String {
    match jq("split", expression).split(page) {
        Ok(items) => items.iter().map(|item| item.get()).collect::<Vec<_>>().join(" "),
        Err(error) => format!("error: {error:#}"),
    }
}

#[track_caller]
pub(crate) fn check(expression: &str, body: &str, expected: &str) {
    check_as(
        if body.trim_start().starts_with('<') { "xml" } else { "json" },
        expression,
        body,
        expected,
    );
}

#[test]
fn numbers_keep_their_digits() {
    let numbers = "12345678901234567890123 9007199254740993 1.10 1E400 -0.000000000000000000001";
    check(".[] | .", &format!("[{}]", numbers.replace(' ', ",")), numbers);
    check(".[0] + 1", "[9007199254740993]", "9007199254740994");
    check("6 / 2, 7 / 2", "0", "3 3.5");
}

#[test]
fn only_json_goes_in_and_comes_out() {
    for body in ["[NaN]", "[1,]", "[1] [2]", "[1", "{1: 2}", "[1] # note"] {
        check(".[]?", body, "error: not valid JSON");
    }
    check("nan", "0", "error: not a JSON number");
    check("{(1): 2}", "0", "error: as object key");
}

#[test]
fn half_an_emoji_is_read_as_jq_reads_it() {
    check(".[] | .", r#"["a\ud83d", "\ud83d\ude00\\ud83d", "\ude00"]"#, r#""a�" "😀\\ud83d" "�""#);
}

#[test]
fn a_missing_list_is_named() {
    check(
        ".items[]",
        r#"{"error": 1, "id": 2}"#,
        "error: found no `items`; the body has `error`, `id`",
    );
    check(".data.items", r#"{"data": {}}"#, "error: found no `items`; `data` is empty");
    check(".items[]", r#"{"items": null}"#, "error: `items` is null");
    check(".items[]", r#"{"items": [1, null]}"#, "error: item 2 is null");
    check(".items[]?", "{}", "");
}

#[test]
fn jq_filters_that_jaq_lacks_are_there() {
    check(".[] | select(IN(1, 3))", "[1, 2, 3]", "1 3");
    check("INDEX(.id)", r#"[{"id": 1}]"#, r#"{"1":{"id":1}}"#);
    check("@csv, @tsv", r#"["a\"\t\\", null, 1]"#, r#""\"a\"\"\t\\\",,1" "a\"\\t\\\\\t\t1""#);
}

#[test]
fn one_xml_element_reads_like_many() {
    check(".", "<r><a><b>1</b></a></r>", r#"{"r":{"a":[{"b":"1"}]}}"#);
    check(".r", "<r><b>1</b><c/><b> 2 </b></r>", r#"{"b":["1"," 2 "],"c":""}"#);
    check(
        ".r",
        r#"<r n="1"><f size="2">x</f></r>"#,
        r##"{"@n":"1","f":[{"@size":"2","#text":"x"}]}"##,
    );
    check(".list.file[]?", "\n<?xml version=\"1.0\"?><list>\n</list>", "");
}

#[test]
fn xml_text_is_whole_and_names_keep_their_prefix() {
    check(".r", "<r>a &amp; <![CDATA[<b>]]><!-- no -->&#233;</r>", r#""a & <b>é""#);
    check(
        ".",
        r#"<s:r xmlns:s="u" s:a="1"><s:b>2</s:b></s:r>"#,
        r#"{"s:r":{"@s:a":"1","s:b":"2"}}"#,
    );
}

#[test]
fn broken_xml_is_refused() {
    for body in ["<r><a>1</a>", "<r><a>1</b></r>", "<r>&nbsp;</r>", "<r/><r/>"] {
        check(".", body, "error: not valid XML");
    }
    check(".", r#"<!DOCTYPE r [<!ENTITY x SYSTEM "note.txt">]><r>&x;</r>"#, "error: not valid XML");
}

#[test]
fn hooks_see_the_page() {
    let page = Page::new("7").with_header("X-Total", "3").with_watermark(5).with_cursor("c");
    let all = r#"[$status, $headers["x-total"], $response, $watermark, $cursor, $page, $total]"#;
    assert_eq!(split(all, &page), r#"[200,"3",7,5,"c",1,0]"#);
}

#[test]
fn bad_expressions_are_refused_up_front() {
    let error = |hook, text| jq(hook, text).check_settings().unwrap_err().to_string();
    assert_eq!(error("split", ".items["), "expected closing bracket at the end");
    assert_eq!(error("key", "lenght"), "undefined filter `lenght`");
    assert_eq!(error("split", "$count"), "only `next_url` and `next_cursor` see `$count`");
    jq("next_cursor", "$count").check_settings().unwrap();
}

#[test]
fn an_empty_body_says_nothing_but_its_status_does() {
    let empty = Page::new("").with_status(204);
    assert_eq!(jq("fail_when", ".ok | not").check_response(&empty).unwrap(), Verdict::Accept);
    assert_eq!(jq("until", r#".state != "busy""#).until(&empty).unwrap(), Progress::Pending);
    assert_eq!(jq("until", "$status == 204").until(&empty).unwrap(), Progress::Done);
}

#[test]
fn retry_and_reset_are_asked_of_any_response() {
    let gone = Page::new("<html>gone").with_status(410).with_header("x-wait", "2");
    let verdict = |hook, text| jq(hook, text).check_response(&gone).unwrap();
    assert_eq!(verdict("reset_when", ".expired or $status == 410"), Verdict::Reset);
    assert_eq!(
        verdict("retry_when", r#"$headers["x-wait"]"#),
        Verdict::Retry(Duration::from_secs(2))
    );
    assert_eq!(verdict("retry_when", "any(.errors[]; .)"), Verdict::Accept);
    assert_eq!(verdict("fail_when", "true"), Verdict::Accept);
}

#[test]
fn several_outputs_are_no_answer() {
    let error = jq("until", ".[]").until(&Page::new("[true, false]")).unwrap_err();
    assert!(error.to_string().contains("several outputs"));
}

#[track_caller]
pub(crate) fn check_as(format: &str, expression: &str, body: &str, expected: &str) {
    let mut page = Page::new(body);
    page.format = format.into();
    let actual = split(expression, &page);
    match expected.strip_prefix("error: ") {
        Some(part) => assert!(actual.starts_with("error: ") && actual.contains(part), "{actual}"),
        None => assert_eq!(actual, expected),
    }
}

#[test]
fn csv_reads_the_same_however_it_was_saved() {
    for body in [
        "id,note\n007,\"a, \"\"b\"\"\nc\"",
        "\r\n id , note \r\n,\r\n007,\"a, \"\"b\"\"\nc\"\r\n\r\n",
        "id, note\n007, \"a, \"\"b\"\"\nc\"",
        "id;note;;\n007;\"a, \"\"b\"\"\nc\";;\n",
        "sep=|\r\nid|note\r007|\"a, \"\"b\"\"\nc\"\r",
        "id\tnote\n007\t\"a, \"\"b\"\"\nc\"\n",
    ] {
        check_as("csv", ".[]", body, r#"{"id":"007","note":"a, \"b\"\nc"}"#);
    }
    check_as("csv", ".[]", "id,note\n", "");
    check_as("csv", ".[].n", "size, n\n27\" tv, x\nb, y", r#""x" "y""#);
    check_as("csv", ".[].b", "a\tb\n1\t\"Hi\" she said", r#""\"Hi\" she said""#);
}

#[test]
fn doubtful_csv_is_refused() {
    for (body, cause) in [
        ("id,note\n1,\"cut", "error: a quote in line 2 is never closed"),
        ("a,b\n1,\"12 inch\n2,\"x\"\n3,y", "error: a quote in line 2"),
        ("Error: invalid API key", "error: or a message"),
        ("id,note\n1,a\n2", "error: line 3 has 1 fields"),
        ("id,note\n1,a,b", "error: line 2 has 3 fields"),
        ("Report\nid,note\n1,a", "error: `csv.skip`"),
        ("Report\nid;note\n1;a", "error: `csv.skip`"),
        ("Report\n\nid\tnote\n1\ta", "error: `csv.skip`"),
        ("Name (last, first);Age\nDoe, Jo;3", "error: `csv.delimiter`"),
        ("id\tq\n1\t\"open\n2\tplain\n3\tscreen 27\"\n", "error: `csv.quote`"),
        ("Report,\nid,note\n1,a", "error: column 2 has no name"),
        ("id,id\n1,2", "error: `id` twice"),
        ("<html>sign in</html>", "error: markup or JSON"),
        (r#"{"error": "busy"}"#, "error: markup or JSON"),
    ] {
        check_as("csv", ".[]", body, cause);
    }
}

#[test]
fn a_declared_tsv_is_split_by_tabs() {
    let body = "Name (last, first)\tAge\nDoe, Jo\t3\n";
    let mut by_extension = Page::new(body);
    by_extension.url = "https://files.example/people.tsv?day=1".into();
    for mut page in
        [by_extension, Page::new(body).with_header("Content-Type", "text/tab-separated-values")]
    {
        page.format = "csv".into();
        assert_eq!(split(".[]", &page), r#"{"Name (last, first)":"Doe, Jo","Age":"3"}"#);
    }
    let mut page = Page::new("id,name\n1,Ann").with_header("Content-Type", "text/tsv");
    page.format = "csv".into();
    assert!(split(".[]", &page).contains("has no tab"));
}

#[test]
fn ndjson_is_a_list() {
    check_as("ndjson", ".[]", "{\"id\": 1}\r\n\n1.10", r#"{"id":1} 1.10"#);
    check_as("ndjson", ".[]", "{\"id\": 1}\n{\"id\"", "error: in line 2");
}

/// The counts that the page's rows may have, without repeats.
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
    assert_eq!(rows(".r.list[].id[]", "<r><list><id>1</id><id>2</id></list></r>"), [2]);
}

#[test]
fn where_several_lists_may_be_the_paged_one_each_is_counted() {
    assert_eq!(rows(".items[].lines[]", ORDERS), [3, 5]);
    assert_eq!(rows(".items[] | {line: .lines[]} | select(.line > 4)", ORDERS), [3, 5]);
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
    assert!(count("-1").unwrap_err().to_string().contains("neither a count nor a list"));
}

#[test]
fn an_optional_list_may_be_missing_and_nothing_else() {
    check(".items[]?", r#"{"items": null}"#, "");
    check(".items[]?", r#"{"items": "busy"}"#, r#"error: `.items` is not a list, but "busy""#);
    check(".a | .b[]? | {id}", r#"{"a": {"b": 429}}"#, "error: `.a.b` is not a list");
    check(".[]?", "false", "error: `.` is not a list");
    check(".[][]?", r#"["note", [1]]"#, "1");
    check(".r.id[]?", "<r><id>3</id></r>", r#""3""#);
    check(".r.id[]?", "<r><id/></r>", "");
    check(".r.a[].id[]", "<r><a><id>1</id></a><a><id>2</id><id>3</id></a></r>", r#""1" "2" "3""#);
}

#[test]
fn an_error_beside_an_empty_list_is_no_empty_page() {
    check(".items[]?", r#"{"error": "busy"}"#, r#"error: no rows, and `.error` is "busy""#);
    check(".items[]", r#"{"ok": false, "items": []}"#, "error: `.ok` is false");
    check(".items[]", r#"{"errors": [], "error": "none", "ok": true, "items": []}"#, "");
    check(".items[] | select(. > 1)", r#"{"errors": ["slow"], "items": [1]}"#, "");
    let lenient: Jq =
        serde_json::from_value(json!({"split": ".items[]?", "fail_when": "false"})).unwrap();
    assert!(lenient.split(&Page::new(r#"{"error": "nothing found"}"#)).unwrap().is_empty());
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
        assert_eq!(jq("until", "$page == 1").until(&page).unwrap(), Progress::Done);
    }
    for hook in
        [". != 1", "select(true)", "{a}", "tojson", "@json", "$response == 1", ". as $x | $x"]
    {
        assert!(jq("until", hook).until(&Page::new("<html>")).is_err(), "{hook}");
    }
}

#[test]
fn a_paging_hook_that_looks_in_the_wrong_place_is_named_with_the_right_one() {
    let long_list = format!(r#"{{"items": [{}0], "meta": {{"next_page": 2}}}}"#, "0,".repeat(5000));
    for (hook, body, places) in [
        (".nxt", r#"{"next": "/b"}"#, Some("`.nxt`, but `.next`")),
        (".next // empty", &long_list, Some("`.next`, but `.meta.next_page`")),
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
        ("select(.has_more) | .cursr", r#"{"has_more": true}"#, Some("`.cursr`, but `.has_more`")),
        (".next", r#"{"links": [{"rel": "next"}]}"#, Some("but `.links`")),
        (".nxt", r#"{"next": null, "next_run": "soon", "items": [{"next": 1}]}"#, None),
        (".next", r#"{"next": null, "has_more": true}"#, None),
        (".cursor", r#"{"next_page": 2, "has_more": false}"#, None),
        ("select(.has_more) | .next_cursor", r#"{"next_cursor": "a"}"#, None),
    ] {
        let mut page = Page::new(body);
        match (jq("next_url", hook).next_page(&page, 1), places) {
            (Err(error), Some(places)) => assert!(error.to_string().contains(places), "{error}"),
            (answer, _) => assert_eq!((answer.unwrap(), places), (Next::End, None), "{hook}"),
        }
        page.has_paged = true;
        assert_eq!(jq("next_url", hook).next_page(&page, 1).unwrap(), Next::End);
    }
}
