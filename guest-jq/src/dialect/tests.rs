//! Tests that programs give what jq 1.8 gives. `tests/e2e/real_jq.rs` compares many more programs
//! with jq itself.

use crate::tests::check;

/// Checks that each program has these outputs, which are written with commas between them.
#[track_caller]
fn check_all(examples: &[(&str, &str)]) {
    for (program, expected) in examples {
        check(&format!("[{program}]"), "0", &format!("[{expected}]"));
    }
}

#[test]
fn operators_bind_and_loop_as_in_jq() {
    check_all(&[
        ("125000 / 1000 % 60, 2 * 7 % 4, 2 * (7 % 4)", "5,2,6"),
        (
            "{} | (.a = .b // 1), (.a = (.b // 1))",
            r#"{"a":null},{"a":1}"#,
        ),
        ("(1, 2) + (10, 20)", "11,12,21,22"),
        (r#""\(1, 2)\(3, 4)""#, r#""13","23","14","24""#),
        (
            "reduce (1, 2) as $x (0; . + 1, . + 10), reduce 1 as $x (0; empty)",
            "20,null",
        ),
    ]);
}

#[test]
fn arguments_with_several_outputs_loop_as_in_jq() {
    check_all(&[
        ("pow(2, 3; 1, 2)", "2,3,4,9"),
        ("drem(7, 2; 3, -5)", "1,-1,2,2"),
        ("scalb(7, 2; 3, 1)", "56,16,14,4"),
        (
            "fma(1, 2; 3, 5; 100, 200)",
            "103,106,105,110,203,206,205,210",
        ),
        (
            "null | setpath([0], [1]; 1, 2)",
            "[1],[null,1],[2],[null,2]",
        ),
        (r#""a" | test("A", "a"; null, "i")"#, "false,true,true,true"),
        (r#""Aab" | match("a", "b"; null, "i").offset"#, "1,2,0,2"),
        (
            r#""Aab" | capture("(?<x>a)", "(?<x>b)"; null, "i").x"#,
            r#""a","b","A","b""#,
        ),
        ("nth(0, 1; 7, 8, 9)", "7,8"),
        ("range(0, 1; 2, 3)", "0,1,0,1,2,1,1,2"),
        ("def pow(a; b): [a, b]; pow(1, 2; 3, 4)", "[1,2,3,4]"),
    ]);
}

#[test]
fn assignments_go_by_paths() {
    check_all(&[
        (r#"{} | .meta.source = "x""#, r#"{"meta":{"source":"x"}}"#),
        (
            "{user: null} | del(.user.email), (.user[1] += 1)",
            r#"{"user":null},{"user":[null,1]}"#,
        ),
        (
            "[1, 2, 3, 4] | del(.[0, 1]), (.[] |= select(. > 2))",
            "[3,4],[3,4]",
        ),
        (
            "{a: 1, b: 2, c: 3} | del(.a) | keys_unsorted",
            r#"["b","c"]"#,
        ),
        ("null | .[0:2]", "null"),
    ]);
}

#[test]
fn numbers_are_read_and_written_as_in_jq() {
    check_all(&[
        (
            r#""", "2026-01-02", " 1", "007", "1.50" | tonumber?"#,
            "7,1.50",
        ),
        (
            "2000 / 1000, 1e3, 1 / 100000, 1e17 * 1 | tostring",
            r#""2","1E+3","1e-05","1e+17""#,
        ),
        (
            "[1, 2, 3] | .[length / 2], (try (1 / 0) catch 0), 5.9 % 2",
            "2,0,1",
        ),
        (r#"["a", null, 1] | join("-")"#, r#""a--1""#),
    ]);
}

#[test]
fn regular_expressions_know_unicode_and_look_around() {
    check_all(&[
        (
            r#""Émile!" | gsub("\\W"; ""), test("é"; "i"), sub("(?<=m)i"; "y")"#,
            r#""Émile",true,"Émyle!""#,
        ),
        (
            r#""b" | capture("(?<x>a)?b"), [splits("b")]"#,
            r#"{"x":null},["",""]"#,
        ),
    ]);
}

#[test]
fn everyday_conversions_are_there() {
    check_all(&[
        (
            r#"[{Key: "a", Value: 1}, {name: "b"}] | from_entries"#,
            r#"{"a":1,"b":null}"#,
        ),
        (
            r#""2026-W10-1" | strptime("%Y-W%W-%u") | mktime"#,
            "1773014400",
        ),
        (
            r#"0 | strftime("%^b %c %Z")"#,
            r#""JAN Thu Jan  1 00:00:00 1970 GMT""#,
        ),
        (r#""YQ" | @base64d"#, r#""a""#),
        ("{a: [1]} | tostream", r#"[["a",0],1],[["a",0]],[["a"]]"#),
        (
            r#""2026-03-01T08:00:00Z" | strptime("%Y-%m-%dT%H:%M:%S%z") | mktime"#,
            "1772352000",
        ),
        (
            r#""1 Mar 2026 GMT" | strptime("%d %b %Y %Z") | .[2] += 31 | todate"#,
            r#""2026-04-01T00:00:00Z""#,
        ),
    ]);
}

#[test]
fn what_cannot_follow_jq_is_refused() {
    check(". as [$a] ?// $a | $a", "0", "error: `?//`");
    check("input", "0", "error: undefined filter `input`");
    check("foreach 1 as $x (0; 1, 2)", "0", "error: one output");
}
