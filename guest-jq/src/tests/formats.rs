//! Tests how bodies in JSON, XML, CSV and NDJSON look to a hook.

use poller_sdk::Page;

use super::{check, check_as, split};

#[test]
fn numbers_keep_their_digits() {
    let numbers = "12345678901234567890123 9007199254740993 1.10 1E400 -0.000000000000000000001";
    check(
        ".[] | .",
        &format!("[{}]", numbers.replace(' ', ",")),
        numbers,
    );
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
    check(
        ".[] | .",
        r#"["a\ud83d", "\ud83d\ude00\\ud83d", "\ude00"]"#,
        r#""a�" "😀\\ud83d" "�""#,
    );
}

#[test]
fn one_xml_element_reads_like_many() {
    check(".", "<r><a><b>1</b></a></r>", r#"{"r":{"a":[{"b":"1"}]}}"#);
    check(
        ".r",
        "<r><b>1</b><c/><b> 2 </b></r>",
        r#"{"b":["1"," 2 "],"c":""}"#,
    );
    check(
        ".r",
        r#"<r n="1"><f size="2">x</f></r>"#,
        r##"{"@n":"1","f":[{"@size":"2","#text":"x"}]}"##,
    );
    check(
        ".list.file[]?",
        "\n<?xml version=\"1.0\"?><list>\n</list>",
        "",
    );
}

#[test]
fn xml_text_is_whole_and_names_keep_their_prefix() {
    check(
        ".r",
        "<r>a &amp; <![CDATA[<b>]]><!-- no -->&#233;</r>",
        r#""a & <b>é""#,
    );
    check(
        ".",
        r#"<s:r xmlns:s="u" s:a="1"><s:b>2</s:b></s:r>"#,
        r#"{"s:r":{"@s:a":"1","s:b":"2"}}"#,
    );
}

#[test]
fn broken_xml_is_refused() {
    for body in [
        "<r><a>1</a>",
        "<r><a>1</b></r>",
        "<r>&nbsp;</r>",
        "<r/><r/>",
    ] {
        check(".", body, "error: not valid XML");
    }
    check(
        ".",
        r#"<!DOCTYPE r [<!ENTITY x SYSTEM "note.txt">]><r>&x;</r>"#,
        "error: not valid XML",
    );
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
    check_as(
        "csv",
        ".[].b",
        "a\tb\n1\t\"Hi\" she said",
        r#""\"Hi\" she said""#,
    );
}

#[test]
fn doubtful_csv_is_refused() {
    for (body, cause) in [
        (
            "id,note\n1,\"cut",
            "error: a quote in line 2 is never closed",
        ),
        ("a,b\n1,\"12 inch\n2,\"x\"\n3,y", "error: a quote in line 2"),
        ("Error: invalid API key", "error: or a message"),
        ("id,note\n1,a\n2", "error: line 3 has 1 fields"),
        ("id,note\n1,a,b", "error: line 2 has 3 fields"),
        ("Report\nid,note\n1,a", "error: `csv.skip`"),
        ("Report\nid;note\n1;a", "error: `csv.skip`"),
        ("Report\n\nid\tnote\n1\ta", "error: `csv.skip`"),
        (
            "Name (last, first);Age\nDoe, Jo;3",
            "error: `csv.delimiter`",
        ),
        (
            "id\tq\n1\t\"open\n2\tplain\n3\tscreen 27\"\n",
            "error: `csv.quote`",
        ),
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
    for mut page in [
        by_extension,
        Page::new(body).with_header("Content-Type", "text/tab-separated-values"),
    ] {
        page.format = "csv".into();
        assert_eq!(
            split(".[]", &page),
            r#"{"Name (last, first)":"Doe, Jo","Age":"3"}"#
        );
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
