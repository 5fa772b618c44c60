//! Where each format is cut. The end-to-end tests compare what the hooks then make of the slices.

use bytesize::ByteSize;

use super::{Cutter, Uncut};
use crate::model::response::BodyFormat::{self, Csv, Json, Ndjson, Xml};
use crate::model::slice::SliceLimits;

/// Returns the body's slices of two records each, or why it has none.
fn slices(format: BodyFormat, path: &[&str], body: &str) -> Result<Vec<String>, Uncut> {
    let cutter = Cutter {
        format,
        encoding: encoding_rs::UTF_8,
        csv: None,
        limits: SliceLimits {
            slice_records: 2,
            ..SliceLimits::default()
        },
        max_record: ByteSize::mib(2),
    };
    let path: Vec<_> = path.iter().map(ToString::to_string).collect();
    let layout = cutter.cut(&path, body.len() as u64, || Box::new(body.as_bytes()))?;
    let text_of = |index| {
        let parts = layout.parts_of(index);
        String::from_iter(parts.map(|part| &body[part.start as usize..part.end as usize]))
    };
    Ok((0..layout.count()).map(text_of).collect())
}

#[test]
fn each_slice_of_json_has_all_that_is_around_the_list() {
    let body = r#"{"x":[0],"d":{"\u006c": [ "]", {"a":"\"}"} ,[3],4 ]},"next":"n"}"#;
    assert_eq!(
        slices(Json, &["d", "l"], body).unwrap(),
        [
            r#"{"x":[0],"d":{"\u006c": [ "]", {"a":"\"}"} ]},"next":"n"}"#,
            r#"{"x":[0],"d":{"\u006c": [ [3],4 ]},"next":"n"}"#
        ]
    );
}

#[test]
fn a_single_record_at_the_end_joins_the_slice_before() {
    assert_eq!(
        slices(Json, &[], "[1,2,3,4,5]").unwrap(),
        ["[1,2]", "[3,4,5]"]
    );
    assert_eq!(slices(Json, &[], "[1]").unwrap(), ["[1]"]);
}

#[test]
fn ndjson_is_cut_at_its_lines() {
    assert_eq!(
        slices(Ndjson, &[], "\u{feff}1\r\n\n2\n \n3\n4").unwrap(),
        ["\u{feff}1\r\n\n2", "\u{feff}3\n4"]
    );
}

#[test]
fn csv_is_cut_outside_quotes_and_keeps_its_header() {
    let body = "sep=;\r\na;b\r\n1;\"x\r\n\"\"y\"\r\n2;5\" disk\r\n\r\n3; \"\n\"\r4;z";
    assert_eq!(
        slices(Csv, &[], body).unwrap(),
        [
            "sep=;\r\na;b\r\n1;\"x\r\n\"\"y\"\r\n2;5\" disk\r\n",
            "sep=;\r\na;b\r\n3; \"\n\"\r4;z"
        ]
    );
}

#[test]
fn blank_rows_above_a_csv_header_are_not_taken_for_it() {
    for blank in [",,\n", "\"\",\" \"\r\n", "\u{a0}\n\n,\n"] {
        let body = format!("{blank}a,b\n1,2\n3,4\n5,6\n7,8\n");
        let second = format!("{blank}a,b\n5,6\n7,8\n");
        assert_eq!(slices(Csv, &[], &body).unwrap()[1], second);
    }
}

#[test]
fn xml_is_cut_at_the_innermost_elements_that_stand_side_by_side() {
    let path = ["r", "g", "i"];
    let one_group = "<r><g><i>1</i><i/><!-- c --><i><i/></i><i><![CDATA[</i>]]></i></g><n/></r>";
    assert_eq!(
        slices(Xml, &path, one_group).unwrap(),
        [
            "<r><g><i>1</i><i/></g><n/></r>",
            "<r><g><i><i/></i><i><![CDATA[</i>]]></i></g><n/></r>"
        ]
    );
    let groups = "<r><g><i>1</i></g><g><i>2</i></g><g/><g><i>3</i></g></r>";
    assert_eq!(
        slices(Xml, &path, groups).unwrap(),
        [
            "<r><g><i>1</i></g><g><i>2</i></g></r>",
            "<r><g/><g><i>3</i></g></r>"
        ]
    );
}

#[test]
fn a_record_may_lie_across_the_chunks_that_are_read() {
    for padding in (0..12).map(|shift| "x".repeat((256 << 10) - shift)) {
        let json = format!(r#"["{padding}\\",12345,"a",true]"#);
        assert_eq!(slices(Json, &[], &json).unwrap()[1], r#"["a",true]"#);
        let csv = format!("a\r\n\"{padding}\"\"\"\r\n2\r\n3\r\n4\r\n");
        assert_eq!(slices(Csv, &[], &csv).unwrap()[1], "a\r\n3\r\n4\r\n");
    }
}

#[test]
fn a_body_that_leaves_a_doubt_is_left_to_the_hooks() {
    let large = "x".repeat(1 << 20);
    for (format, path, body, cause) in [
        (Json, &["l"][..], r#"{"l":[1],"l":[2]}"#.into(), "`l` twice"),
        (Json, &["l"], r#"{"l":{"a":1}}"#.into(), "no list"),
        (Json, &["l"], r#"{"error":"busy"}"#.into(), "no list"),
        (
            Json,
            &["l"],
            format!(r#"{{"l":[1],"m":"{large}"}}"#),
            "outside its list",
        ),
        (
            Json,
            &[],
            format!(r#"["{}"]"#, large.repeat(5)),
            "by itself",
        ),
        (Csv, &[], "a,b;c\n1,2;3\n".into(), "`csv.delimiter`"),
        (Csv, &[], ";\na,b\n1,2\n".into(), "`csv.delimiter`"),
        (Csv, &[], "a,b\n1,2\n\"3,4\n".into(), "row 2"),
        (
            Xml,
            &["r", "i"],
            "<r><i/><n/><i/></r>".into(),
            "side by side",
        ),
    ] {
        let result = slices(format, path, &body);
        let is_expected =
            matches!(&result, Err(Uncut::Unsuitable(reason)) if reason.contains(cause));
        assert!(is_expected, "{cause}: {result:?}");
    }
}

#[test]
fn a_fault_between_two_slices_is_not_cut_away() {
    for (format, path, body) in [
        (Json, &[][..], "[1,2,,3,4]"),
        (Json, &[], "[1,2 3,4]"),
        (Json, &[], "[1,2,3,4"),
        (Xml, &["r", "i"], "<r><i/><i/></x><i/><i/></r>"),
        (Xml, &["r", "i"], "<r><i/><i/><i/><i/>"),
    ] {
        let result = slices(format, path, body);
        assert!(
            matches!(result, Err(Uncut::Unreadable(_))),
            "{body}: {result:?}"
        );
    }
}
