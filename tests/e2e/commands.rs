use serde_json::json;

use crate::bench::*;
use crate::server::*;

#[test]
fn the_demos_second_poll_brings_only_what_is_new() {
    let bench = Bench::new("");
    let mut seen: Vec<_> = (bench.poller(&["demo"], 0).events().iter())
        .map(|event| {
            format!(
                "{} {} {}",
                event["source"], event["subject"], event["data"]["status"]
            )
            .replace('"', "")
            .replace(" null", "")
        })
        .collect();
    let mut second = seen.split_off(7);
    seen.sort();
    second.sort();
    assert_eq!(
        seen,
        [
            "export",
            "orders 1 paid",
            "orders 2 paid",
            "orders 3 paid",
            "reviews 1",
            "reviews 2",
            "reviews 3"
        ]
    );
    assert_eq!(second, ["orders 1 shipped", "orders 4 paid", "reviews 4"]);
    assert!(!bench.path("poller.db").exists());
}

#[test]
fn the_example_config_is_fine_from_any_folder() {
    let config = repository().join("poller.toml");
    Bench::new("")
        .poller(&["check", "--config", config.to_str().unwrap()], 0)
        .says(&["3 sources, 1 module"]);
}

#[test]
fn what_only_the_modules_can_show_is_still_found_before_any_request() {
    let api = Server::always(json!({}));
    let orders = format!(
        "[modules.m]\npath = {:?}",
        repository().join("examples/orders/module.wasm")
    );
    let wrong_sum = format!("sha256 = '{}'", "0".repeat(64));
    for (lines, cause) in [
        (
            &["split = '.items['"][..],
            "poller.toml:3: sources.s.split: `.items[`: expected closing bracket",
        ),
        (
            &["key = '$cuont'"],
            "poller.toml:3: sources.s.key: `$cuont`: undefined variable",
        ),
        (
            &["max_polls = 3"],
            "poller.toml:3: sources.s.max_polls: this is for a source that waits",
        ),
        (
            &["until = { module = 'm' }", &orders],
            "poller.toml:3: sources.s.until: module `m` does not export",
        ),
        (
            &["module = 'm'", "settings.tests = 1", &orders],
            "poller.toml:4: sources.s.settings: module `m` refuses its settings: unknown field `tests`",
        ),
        (&[&orders, &wrong_sum], "has the sha256"),
        (
            &["[modules.m]", "path = 'absent.wasm'"],
            "poller.toml:4: modules.m.path: absent.wasm cannot be read",
        ),
    ] {
        let bench = Bench::source(&api.url, lines);
        bench.poller(&["check"], 2).says(&[cause]);
        bench.poller(&["run", "--once"], 2).says(&[cause]);
    }
    Bench::source(&api.url, &[SPLIT]).poller(&["check"], 0);
    Bench::source(&api.url, &[])
        .poller(&["run", "ss"], 2)
        .says(&["did you mean `s`"]);
    assert_eq!(api.count(), 0);
}
