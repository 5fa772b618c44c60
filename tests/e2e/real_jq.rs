//! Compares jq hooks with jq 1.8 itself, on generated programs and items.
//!
//! A seed decides both. `JQ_SEEDS=0..500 cargo test real_jq -- --ignored` runs more than CI does.

use std::process::Command;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::bench::*;

const PROGRAMS_PER_SEED: usize = 150;

/// A form has holes for smaller programs: `#` for any, `§` for a path and `¤` for a constant.
/// Most are ill-typed for some item, so that the errors are compared too.
#[rustfmt::skip]
const FORMS: &[&str] = &[
    "# | #", "# | #", "# | #", "(#)?", "#, #", "[#]", "[#] | #", "{a: (#), \"b\": (#)}", "{(# | tostring): (#), id}",
    "# // #", "(#) // ¤", "try (#) catch \"caught\"", "select(#)", "if # then # else # end", "if # then # end",
    "(#) and (#)", "(#) or (#) | not", "§ == ¤", "(#) != (#)", "(#) < (#)", "§ >= ¤ and § != null",
    "(#) + (#)", "§ - §", "§ + ¤ * 2", "§ / 1000 % 60", "§ * 3 % 7", "(#) / ¤", "(#) % 4", "-(# | select(. != 0))", "§ * 0.5",
    "\"\\(#)-\\(#)\"", "@base64 \"x\\(#)\"", "@uri \"?q=\\(#)\"", "(#) as $x | [$x, (#)]", "(#) as [$a, {$name}] | [$name, $a]",
    "§ = (#)", "§ |= (#)", "§ += ¤", "§ -= 1", "§ //= ¤", "§ = § // ¤", "(§, §) |= (#)", "del(§)", "del(§, §)", "pick(§, §)",
    "(.. | numbers) |= . + 1", "del(.. | nulls)", "path(§)", "[paths]", "[paths(scalars)]", "delpaths([path(§)])",
    "setpath(path(§); ¤)", "getpath([\"user\", \"name\"])", "walk(if type == \"string\" then # end)", "walk(values)",
    "§ | map(#)", "§ | map_values(#)", "§ | map(select(#))", "with_entries(select(.value | #))", "§ | with_entries(.key |= ascii_upcase)",
    "§ | sort_by(#)", "§ | group_by(#)", "§ | unique_by(#)", "§ | min_by(#), max_by(#)", "§ | any(#), all(#)",
    "reduce (#) as $x (null; . + $x)", "reduce .lines[] as $l ({}; .[$l.sku] += [$l | #])", "[foreach (#) as $x (0; . + 1; [., $x])]",
    "first(#)", "last(#)", "[limit(2; #)]", "[skip(1; #)]", "nth(1; #)", "isempty(#)", "add(#)", "IN(#)", "IN(#; #)", "INDEX(.lines[]; #)",
    "label $out | (#) | if . == null then break $out end", "def f(g): [g]; f(#)", "def f($x): $x // ¤; f(#)",
    ".[(0, 1)]?", "§[1:]", "§[:-1]", "§[length / 2]?", "[tostream]", "fromstream(tostream)", "§ | contains(¤)", "§ | has(¤)",
    "§ | indices(¤), index(¤)", "§ | join(¤)", "§ | ltrimstr(¤), rtrimstr(¤)", "§ | startswith(¤)", "§ | split(¤)",
    "§ | F", "§ | F", "§ | F", "§ | F", "§ | F | F", "# | F", "# | F", "§ | R", "§ | R", "§ | tostring | R",
];
#[rustfmt::skip]
const PATHS: &[&str] = &[
    ".", ".id", ".id", ".name", ".name", ".cell", ".cell", ".at", ".time", ".price", ".tags", ".tags", ".tags[]", ".tags[]?", ".tags[0]", ".tags[-1]",
    ".tags[3]", ".tags[0, 1]", ".tags[1:]", ".user", ".user.name", ".user.email?", ".absent", ".absent.deeper", ".absent[1]", ".lines", ".lines[]",
    ".lines[].n", ".lines[0].sku", "(.lines[] | select(.n > 1))", ".[]?", ".[\"id\"]", ".pairs", ".any",
];
#[rustfmt::skip]
const CONSTANTS: &[&str] = &[
    "0", "1", "2", "-1", "1000", "2.5", "1.0", "null", "true", "false", "\"\"", "\"a\"", "\",\"", "\"name\"", "\"é\"", "[]", "[\"a\"]", "{}", "{name: \"Ann\"}",
];
#[rustfmt::skip]
const FILTERS: &[&str] = &[
    "length", "utf8bytelength", "type", "not", "keys", "keys_unsorted", "values", "scalars", "tostring", "tojson", "fromjson", "tonumber", "tonumber",
    "toboolean", "abs", "floor", "ceil", "round", "trunc", "sqrt", "isnan", "add", "any", "all", "min", "max", "sort", "unique", "reverse", "flatten",
    "flatten(1)", "transpose", "(arrays | .[:3] | combinations)", "first", "last", "to_entries", "from_entries", "ascii_downcase", "ascii_upcase", "explode", "(explode | implode)",
    "trim", "ltrim", "rtrim", "@text", "@json", "@csv", "@tsv", "@html", "@uri", "@urid", "@sh", "@base64", "(@base64 | ., rtrimstr(\"=\") | @base64d)", "..", ".[]", "empty", "error",
    "(numbers | select(fabs < 1e10) | todate, gmtime, strftime(\"%a, %d %b %Y %T %Z %j\"), (gmtime | .[2] += 40 | mktime))",
    "(strings | select(endswith(\"00Z\")) | fromdate)", "strptime(\"%Y-%m-%dT%H:%M:%S%z\")", "(strptime(\"%Y-%m-%d\") | mktime)",
    "(strptime(\"%a, %d %b %Y %H:%M:%S %Z\") | mktime)",
];
#[rustfmt::skip]
const REGEX_FILTERS: &[&str] = &[
    r#"test("^\\w+$")"#, r#"test("É"; "i")"#, r#"test("a . b"; "xp")"#, r#"test("[[:upper:]]\\B")"#, r#"gsub("\\W"; "")"#, r#"gsub("\\s+"; " ")"#,
    r#"sub("(?<first>.)"; .first | ascii_upcase)"#, r#"gsub("^\\s+|\\s+$"; "")"#, r#"sub("\\.\\d+Z$"; "Z")"#, r#"gsub("(?<=\\d)-"; "/")"#,
    r#"capture("(?<n>\\d+)(?<unit>[a-z]+)?")"#, r#"[scan("\\d+")]"#, r#"[scan("(\\w)(\\d)?")]"#, r#"[splits(", *")]"#, r#"split("[-:]"; null)"#,
    r#"[match("(a)|\\d"; "g") | .offset, .length, .captures[].string]"#,
];

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn program(rng: &mut Rng, depth: u32) -> String {
    let form = if depth == 0 {
        pick(rng, &["§", "§", "§", "¤", "F"])
    } else {
        pick(rng, FORMS)
    };
    let fill = |character| match character {
        '#' => {
            let smaller = rng.u32(..depth);
            format!("({})", program(rng, smaller))
        }
        '§' => pick(rng, PATHS).into(),
        '¤' => pick(rng, CONSTANTS).into(),
        'F' => pick(rng, FILTERS).into(),
        'R' => pick(rng, REGEX_FILTERS).into(),
        other => other.to_string(),
    };
    form.chars().map(fill).collect()
}

/// Returns the text of an item, since a `Value` would lose the spelling of its numbers.
fn item(rng: &mut Rng) -> String {
    let text = |rng: &mut Rng| {
        let texts = [
            "",
            "a",
            "Ann",
            " a, b,c ",
            "Émile Zola",
            "straße 12b",
            "😀\t\"x\"\\",
            "a\nb",
            "<a href='x'>&",
            "YQ",
            "50%25",
            "true",
        ];
        json!(pick(rng, &texts)).to_string()
    };
    let list = |rng: &mut Rng, element: &dyn Fn(&mut Rng) -> String| {
        format!(
            "[{}]",
            Vec::from_iter((0..rng.usize(..4)).map(|_| element(rng))).join(",")
        )
    };
    let number = |rng: &mut Rng| {
        pick(
            rng,
            &[
                "0",
                "1",
                "7",
                "-3",
                "2000",
                "19.90",
                "0.1",
                "1e3",
                "2.5E-7",
                "1772352000123",
            ],
        )
        .to_owned()
    };
    let cells = [
        "",
        " ",
        "12",
        "007",
        "-1.50",
        "1e2",
        "1,5",
        "12 kg",
        "2026-01-02",
        "[1]",
        "null",
    ];
    let times = [
        "2026-03-01T08:00:00Z",
        "2026-03-01T08:00:01.250Z",
        "2026-12-31T23:59:59+01:00",
        "2024-02-29",
        "Sun, 01 Mar 2026 08:00:00 GMT",
    ];
    let user = format!(
        r#"{{"name":{},"email":null,"age":{}}}"#,
        text(rng),
        number(rng)
    );
    let pair = |rng: &mut Rng| {
        let (name, value) = pick(
            rng,
            &[("key", "value"), ("Key", "Value"), ("name", "value")],
        );
        format!(r#"{{"{name}":{},"{value}":{}}}"#, text(rng), number(rng))
    };
    let scalar = |rng: &mut Rng| {
        let choices = [
            text(rng),
            text(rng),
            number(rng),
            "null".into(),
            "false".into(),
        ];
        pick(rng, &choices)
    };
    let members = [
        ("name", text(rng)),
        ("id", number(rng)),
        ("price", number(rng)),
        ("cell", json!(pick(rng, &cells)).to_string()),
        ("at", json!(pick(rng, &times)).to_string()),
        (
            "time",
            pick(rng, &["1772352000", "1772352000.75", "0", "4102444800"]).into(),
        ),
        ("user", pick(rng, &[user.clone(), user, "null".into()])),
        ("tags", list(rng, &scalar)),
        (
            "lines",
            list(rng, &|rng| {
                format!(r#"{{"sku":{},"n":{}}}"#, text(rng), number(rng))
            }),
        ),
        ("pairs", list(rng, &pair)),
        ("any", list(rng, &|rng| list(rng, &scalar))),
    ];
    format!(
        "{{{}}}",
        members
            .map(|(name, value)| format!("\"{name}\":{value}"))
            .join(",")
    )
}

/// Returns a line for each program of a seed on which the two disagree.
fn differences(seed: u64) -> Vec<String> {
    let rng = &mut Rng::with_seed(seed);
    let items = Vec::from_iter((0..8).map(|_| item(rng)));
    let programs = Vec::from_iter((0..PROGRAMS_PER_SEED).map(|_| program(rng, 3)));
    // As text, the order of members and the spelling of numbers are compared too.
    let tries = programs
        .iter()
        .map(|program| format!("map(try ([{program}] | tojson) catch \"error\")"));
    let all = format!("[{}]", Vec::from_iter(tries).join(",\n"));

    let bench = Bench::source("https://api.example", &[&format!("split = {}", json!(all))]);
    bench.write("items.json", format!("[{}]", items.join(",")));
    bench.write("all.jq", &all);
    let trial = bench
        .command(&["try", "s", "--response", "items.json", "--json"])
        .output()
        .unwrap();
    let mut trial: Value = serde_json::from_slice(&trial.stdout).unwrap();
    assert_eq!(trial["error"], Value::Null, "seed {seed}:\n{all}");
    let ours = trial["items"][0]["data"].take();
    let output = Command::new("jq")
        .arg("-f")
        .args(["all.jq", "items.json"].map(|name| bench.path(name)))
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "seed {seed}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let theirs: Value = serde_json::from_slice(&output.stdout).unwrap();

    let results = theirs
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|results| results.as_array().unwrap());
    let with_outputs = results
        .filter(|result| *result != "error" && *result != "[]")
        .count();
    assert!(
        with_outputs > PROGRAMS_PER_SEED * items.len() / 3,
        "seed {seed} compares too little"
    );

    let difference = |(index, program)| {
        let [ours, theirs] = [&ours[index], &theirs[index]];
        let at = (0..items.len()).find(|at| ours[at] != theirs[at])?;
        Some(format!(
            "seed {seed}: {program}\n  on   {}\n  ours {}\n  jq   {}",
            items[at], ours[at], theirs[at]
        ))
    };
    programs.iter().enumerate().filter_map(difference).collect()
}

#[test]
#[ignore = "needs jq 1.8"]
fn generated_programs_give_what_jq_gives() {
    let version = Command::new("jq").arg("--version").output().unwrap().stdout;
    assert!(
        version.starts_with(b"jq-1.8"),
        "{}",
        String::from_utf8_lossy(&version)
    );
    let seeds = std::env::var("JQ_SEEDS").unwrap_or("0..40".into());
    let (first, end) = seeds.split_once("..").expect("JQ_SEEDS is like 0..500");
    let all = Vec::from_iter((first.parse().unwrap()..end.parse().unwrap()).flat_map(differences));
    assert!(
        all.is_empty(),
        "{} programs differ\n{}",
        all.len(),
        all.join("\n")
    );
}
