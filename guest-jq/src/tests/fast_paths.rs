//! Holds each fast path to what jaq gives on the whole parsed text.

use jaq_json::Val;
use poller_sdk::{Logic, Page, Result, Value, json};
use proptest::prelude::*;

use crate::evaluator::Evaluator;
use crate::expression::{Expression, Variables};
use crate::{Jq, json as json_text, rows, split};

const LEAVES: &[&str] = &[
    "null",
    "false",
    "true",
    "1",
    "-0",
    "1.10",
    "1.0",
    "1E+2",
    "-12345678901234567890",
    r#""a""#,
    r#""a\n\u00e9\/""#,
    r#""\ud83d""#,
    r#""]}""#,
];
const NAMES: &[&str] = &[
    r#""a""#,
    r#""b""#,
    r#""c""#,
    r#""a""#,
    r#""b""#,
    r#""\u0061""#,
];
const PATHS: &[&str] = &[
    ".", ".a", ".b", ".a.b", ".b.a", ".a?", ".a[0]?", ".[.c]?", "1", "null", "\"a\"", ".c",
];
const LISTS: &[&str] = &[
    ".a[]", ".a[]?", ".a | .[]", ".a[].b", ".a[]?.a?", ".b[]", ".[]",
];

/// Generates nested JSON texts, with white space and repeated names.
fn values() -> impl Strategy<Value = String> {
    let leaf = prop::sample::select(LEAVES).prop_map(String::from);
    leaf.prop_recursive(
        3,
        12,
        3,
        |inner| prop_oneof![1 => arrays(inner.clone()), 3 => objects(inner)],
    )
}

fn arrays(elements: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    prop::collection::vec(elements, 0..4).prop_map(|values| format!("[ {} ]", values.join(",")))
}

fn objects(values: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let member =
        (prop::sample::select(NAMES), values).prop_map(|(name, value)| format!("{name} : {value}"));
    prop::collection::vec(member, 0..4).prop_map(|members| format!("{{{}}}", members.join(",\n")))
}

/// Generates bodies. Most have a list under `a`, and a few are not valid.
fn bodies() -> impl Strategy<Value = String> {
    let usual = (
        arrays(objects(values())),
        values(),
        prop::sample::select(&["", "", "", "", "", ","][..]),
    )
        .prop_map(|(list, other, fault)| format!(r#"{{"a": {list}, "b": {other}{fault}}}"#));
    prop_oneof![5 => usual, 1 => values()]
}

/// Generates expressions with each construct that the analysis of needs knows, and some others.
fn filters() -> impl Strategy<Value = String> {
    const FORMS: &[&str] = &[
        "(X | Y)",
        "(X, Y)",
        "(X // Y)",
        "(X == Y)",
        "(X and Y)",
        "(X or Y)",
        "(X != Y)",
        "(X | not)",
        "[X, Y]",
        "select(X)",
        "(select(X) | Y)",
        "[X]",
        "{a, x: X}",
        "\"\\(X)\"",
        "(X as $x | [$x, Y])",
        "if X then Y end",
        "if X then 1 else Y end",
        "(X)?",
        "(X).a",
        "(X | type)",
        "(.c = X)",
        "(try X catch .)",
    ];
    let path = prop::sample::select(PATHS).prop_map(String::from);
    path.prop_recursive(3, 6, 2, |inner| {
        (prop::sample::select(FORMS), inner.clone(), inner).prop_map(|(form, x, y)| {
            form.replace('X', &format!("({x})"))
                .replace('Y', &format!("({y})"))
        })
    })
}

fn splits() -> impl Strategy<Value = String> {
    let stage = prop_oneof![
        filters(),
        filters().prop_map(|filter| format!("select({filter})"))
    ];
    (
        prop::sample::select(LISTS),
        prop::collection::vec(stage, 0..3),
    )
        .prop_map(|(list, stages)| [vec![list.to_owned()], stages].concat().join(" | "))
}

fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 1500,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

fn expression(text: &str) -> Expression {
    serde_json::from_value(text.into()).unwrap()
}

fn jq(settings: Value) -> Jq {
    serde_json::from_value(settings).unwrap()
}

/// Returns a text as jq values would give it back, or that there was an error.
fn normal(text: Result<String>) -> Option<String> {
    let value = json_text::read(&text.ok()?).unwrap();
    Some(json_text::write(&value).unwrap().get().into())
}

fn output_of_jaq(filter: &str, text: &str) -> Result<String> {
    let variables = Variables::new(&Page::new(""), Val::Null)?;
    let output = expression(filter).run_single(json_text::read(text)?, &variables, None)?;
    Ok(json_text::write(&output)?.get().into())
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn split_gives_the_same_items_and_rows(text in splits(), body in bodies()) {
        let (hook, page) = (expression(&text), Page::new(body));
        let evaluator = Evaluator::default();
        evaluator.set_split(Some(&hook));
        let describe = |output: Result<split::SplitOutput>| {
            let output = output.map_err(|error| error.to_string())?;
            Ok::<_, String>((output.items.finish().text, rows::max_count(&output.rows)))
        };
        let mut fast = describe(split::run(&hook, &page, &evaluator));
        let slow = describe(split::run_on_whole_body(&hook, &page, &Evaluator::default()));
        // Only these keep an item's own text.
        if let Ok((items, _)) = &mut fast && [".a[]", ".a[]?", ".b[]", ".[]"].contains(&&*text) {
            *items = normal(Ok(items.clone())).unwrap();
        }
        prop_assert_eq!(fast, slow);
    }

    #[test]
    fn a_hook_on_an_item_gives_the_same_output(filter in filters(), item in objects(values())) {
        let parsed = serde_json::from_str(&item).unwrap();
        let key = jq(json!({"key": filter})).key(&parsed, &Page::new(""));
        prop_assert_eq!(normal(key.map(|key| key.get().into())), output_of_jaq(&filter, &item).ok());
    }

    #[test]
    fn a_hook_beside_a_list_gives_the_same_output(filter in filters(), body in bodies()) {
        prop_assume!(json_text::validate(&body).is_ok());
        let hooks = jq(json!({"split": ".a[]", "response_watermark": filter}));
        let token = hooks.response_watermark(&Page::new(&*body));
        prop_assert_eq!(normal(token.map(|token| token.get().into())), output_of_jaq(&filter, &body).ok());
    }
}

#[test]
fn a_body_is_read_in_slices_only_if_no_hook_needs_its_list() {
    for (settings, format, expected) in [
        (
            json!({"split": ".data.items[]"}),
            "json",
            json!(["data", "items"]),
        ),
        (
            json!({"split": ".data | .\"a b\"[]?.x | select(.ok)"}),
            "json",
            json!(["data", "a b"]),
        ),
        (
            json!({"split": ".[] | .export = 1", "next_url": "$links.next"}),
            "csv",
            json!([]),
        ),
        (
            json!({"split": ".a[]", "next_url": ".meta.next // empty", "fail_when": ".ok | not"}),
            "json",
            json!(["a"]),
        ),
        (
            json!({"split": ".a[]", "next_cursor": "select($count > 0) | $page"}),
            "json",
            json!(["a"]),
        ),
        (
            json!({"split": ".reply.orders[].order[]"}),
            "xml",
            json!(["reply", "orders", "order"]),
        ),
        (json!({"split": ".a[]"}), "csv", json!(null)),
        (
            json!({"split": ".a[]", "next_cursor": ".a[-1].id"}),
            "json",
            json!(null),
        ),
        (
            json!({"split": ".a[]", "until": "length > 1"}),
            "json",
            json!(null),
        ),
        (
            json!({"split": ".[]", "next_cursor": "last.id"}),
            "ndjson",
            json!(null),
        ),
        (
            json!({"split": ".a[]", "key": "$response.a | length"}),
            "json",
            json!(null),
        ),
        (
            json!({"split": ".a[]", "count_rows": ".count"}),
            "json",
            json!(null),
        ),
        (json!({"split": ".a[] as $row | .b"}), "json", json!(null)),
        (json!({"split": ".a[][.b]"}), "json", json!(null)),
        (json!({"split": ".a | sort_by(.id)[]"}), "json", json!(null)),
        (json!({"split": "limit(3; .a[])"}), "json", json!(null)),
        (json!({"split": ".a[], .b[]"}), "json", json!(null)),
    ] {
        assert_eq!(
            json!(jq(settings.clone()).list_path(format)),
            expected,
            "{settings}"
        );
    }
}
