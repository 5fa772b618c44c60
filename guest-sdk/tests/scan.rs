//! Compares the scanner, and the member reader that is built on it, with serde_json.

use poller_sdk::__scan::{
    compact, depth, end_of_compact, end_of_string, end_of_valid, end_of_value,
};
use poller_sdk::{__members, Value, json, member};
use serde::Deserialize;
use serde::de::IgnoredAny;

fn is_compact(text: &[u8]) -> bool {
    end_of_compact(text, 0) == Some(text.len())
}

/// Returns values of every kind, with a special character at every offset of a search block.
fn samples() -> Vec<Value> {
    let mut samples = vec![
        json!(null),
        json!(true),
        json!(-1.5e-30),
        json!([]),
        json!({}),
    ];
    for offset in 0..20 {
        for special in ["", "\"", "\\", "\n", "\u{1}", "é", " ]}"] {
            let text = "a".repeat(offset) + special;
            samples.push(json!({ "a": [0, { &text: false }], "id": text }));
            samples.push(json!(text));
        }
    }
    samples
}

#[test]
fn a_value_ends_after_its_last_byte() {
    for sample in samples() {
        for text in [format!("{sample}"), format!("{sample:#}")] {
            for suffix in ["", " ", ",1]", "]", "}"] {
                let embedded = format!("[{text}{suffix}");
                assert_eq!(end_of_value(embedded.as_bytes(), 1), 1 + text.len());
            }
        }
    }
}

#[test]
fn compacting_drops_only_white_space() {
    for sample in samples() {
        let spaced = format!(" {sample:#}\r\n");
        assert!(!is_compact(spaced.as_bytes()));
        assert_eq!(compact(&spaced), sample.to_string());
        assert!(is_compact(sample.to_string().as_bytes()));
    }
}

#[test]
fn depth_counts_brackets_outside_strings() {
    assert_eq!(depth(b"7"), 0);
    assert_eq!(depth(br#"["\"[{"]"#), 1);
    assert_eq!(depth(b"[[], {\"a\": []}, []]"), 3);
}

#[test]
fn deep_nesting_is_left_to_a_parser() {
    let nested = |depth| "[".repeat(depth) + "0" + &"]".repeat(depth);
    assert!(is_compact(nested(32).as_bytes()));
    assert!(!is_compact(nested(33).as_bytes()));
}

#[test]
fn damaged_text_is_refused_and_causes_no_panic() {
    let valid = r#"{"a":[-0.5e+10,12,true,false,null,{}],"b\n":"\u00e9é\\","c":[]}"#;
    for (at, original) in valid.char_indices() {
        let before = &valid[..at];
        let after = &valid[at + original.len_utf8()..];
        check_any_text(before);
        for replacement in r#""\{}[],:-+.0eu"#.chars().chain(['\u{1}', 'é', ' ', '\n']) {
            check_any_text(&format!("{before}{replacement}{after}"));
            check_any_text(&format!("{before}{replacement}{original}{after}"));
        }
    }
}

fn check_any_text(text: &str) {
    let bytes = text.as_bytes();
    let is_valid = serde_json::from_str::<IgnoredAny>(text).is_ok();
    assert_eq!(
        is_compact(bytes),
        is_valid && compact(text) == text,
        "{text}"
    );
    let trimmed = text.trim().as_bytes();
    assert_eq!(
        end_of_valid(trimmed, 0) == Some(trimmed.len()),
        is_valid,
        "{text}"
    );
    for start in 0..=text.len() {
        assert!(text.is_char_boundary(end_of_string(bytes, start)));
        assert!(text.is_char_boundary(end_of_value(bytes, start)));
    }
    depth(bytes);
    compact(text);
    member(text, "c");
}

#[test]
fn members_are_read_as_serde_json_reads_them() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Item {
        id: String,
    }

    for sample in samples() {
        for text in [format!("{sample}"), format!("{sample:#}")] {
            let expected = serde_json::from_str::<Item>(&text).ok();
            assert_eq!(__members::read(&text).ok(), expected);
        }
    }
}

#[test]
fn the_last_member_of_a_name_counts() {
    let object = r#" { "a" : 1 , "b" : [ 2 ] , "a" : 3 } "#;
    assert_eq!(member(object, "a"), Some("3"));
    assert_eq!(member(object, "b"), Some("[ 2 ]"));
    assert_eq!(member(object, "c"), Some("null"));
    assert_eq!(member(r#"{"\u0061":1}"#, "a"), None);
    assert_eq!(member("[1]", "a"), None);
}
