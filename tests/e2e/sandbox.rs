//! Each limit, kept and broken by a real component.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::bench::*;
use crate::server::*;

fn unruly(limit: &str) -> String {
    format!(
        "[modules.unruly]\npath = {:?}\n{limit}\n",
        repository().join("tests/modules/unruly/module.wasm")
    )
}

fn ordered_to(order: Value, limit: &str) -> Bench {
    Bench::source(
        &Server::always(order).url,
        &["module = 'unruly'", &unruly(limit)],
    )
    .with_variable("PRIVATE", "note")
}

#[track_caller]
fn keeps(order: Value, limit: &str) -> Value {
    ordered_to(order, limit).once().data()
}

#[track_caller]
fn breaks(order: Value, limit: &str, cause: &str) {
    let run = ordered_to(order, limit).once_failing();
    assert_eq!(
        run.says(&["s: page 1: split of module `unruly`", cause])
            .stdout,
        ""
    );
}

#[test]
fn time() {
    assert_eq!(keeps(json!({"spin": 1_000_000}), ""), json!([999_999]));
    assert_eq!(keeps(json!({"sleep_ms": 5}), ""), json!(["awake"]));
    breaks(
        json!({"spin": u64::MAX}),
        "timeout = '200ms'",
        "time limit (`timeout` = 200ms)",
    );
    breaks(
        json!({"sleep_ms": 3_600_000}),
        "timeout = '200ms'",
        "time limit (`timeout` = 200ms)",
    );
}

#[test]
fn memory() {
    assert_eq!(
        keeps(json!({"allocate_mib": 24}), "memory = '32MiB'"),
        json!([24])
    );
    breaks(
        json!({"allocate_mib": 40}),
        "memory = '32MiB'",
        "memory limit (`memory` = 32.0 MiB)",
    );
    breaks(
        json!({"allocate_mib": 1500}),
        "",
        "memory limit (`memory` = 1.0 GiB)",
    );
}

#[test]
fn reply_size() {
    assert_eq!(
        keeps(json!({"reply_mib": 3}), "max_reply = '4MiB'")
            .as_array()
            .unwrap()
            .len(),
        3
    );
    breaks(
        json!({"reply_mib": 5}),
        "max_reply = '4MiB'",
        "reply limit (`max_reply` = 4.0 MiB)",
    );
    breaks(
        json!({"reply_mib": 257}),
        "timeout = '2m'",
        "reply limit (`max_reply` = 256.0 MiB)",
    );
}

#[test]
fn stack() {
    assert_eq!(keeps(json!({"recurse": 1000}), ""), json!([1000]));
    breaks(json!({"recurse": u64::MAX}), "", "stack limit");
}

#[test]
fn a_panic_or_an_exit_fails_the_poll_with_its_message() {
    breaks(json!({"panic": "out of luck"}), "", "out of luck");
    breaks(json!({"exit": 0}), "", "exited instead of answering");
}

#[test]
fn no_files_sockets_or_variables() {
    let folder = tempfile::tempdir().unwrap();
    let (present, absent) = (folder.path().join("present"), folder.path().join("absent"));
    fs::write(&present, "note").unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for order in [
        json!({"read_file": present}),
        json!({"write_file": absent}),
        json!({"connect": listener.local_addr().unwrap()}),
        json!({"read_variable": "PRIVATE"}),
    ] {
        breaks(order, "", "a module has no files, network or environment");
    }
    listener.set_nonblocking(true).unwrap();
    assert!(!absent.exists() && listener.accept().is_err());
}

#[test]
fn the_clock_stands_at_the_polls_start_and_the_dice_are_seeded() {
    let [first, second] = [(); 2].map(|()| keeps(json!("clock_and_dice"), "")[0].take());
    let started = chrono::DateTime::parse_from_rfc3339(first["now"].as_str().unwrap()).unwrap();
    assert_eq!(
        (&first["seconds"], &first["dice"]),
        (&json!(started.timestamp()), &second["dice"])
    );
}

#[test]
fn each_page_gets_a_fresh_instance() {
    let api = Server::always(json!("count_calls"));
    let bench = Bench::source(
        &api.url,
        &[
            "module = 'unruly'",
            "query.page = '{{ page }}'",
            "next_cursor = 'select($page < 3) | $page'",
            &unruly(""),
        ],
    );
    assert_eq!(bench.once().data(), json!([1, 1, 1]));
}

#[test]
fn output_goes_to_the_log_escaped_and_cut_short() {
    let run = ordered_to(json!({"print": ["\u{1b}[2Jhello\nforged", 100_000]}), "").once();
    assert_eq!(
        run.says(&["bytes left out", "\\u{1b}[2Jhello\n  forged"])
            .data(),
        json!(["printed"])
    );
    assert!(run.stderr.len() < 10_000);
}

#[test]
fn modules_that_spin_keep_no_other_source_waiting() {
    let (spin, fine) = (
        Server::always(json!({"spin": u64::MAX})),
        Server::always(json!({"items": [1]})),
    );
    let spinners = 2 * std::thread::available_parallelism().unwrap().get();
    let sources: String = (0..spinners)
        .map(|index| {
            format!(
                "[sources.spin{index}]\nurl = '{}'\nmodule = 'unruly'\n",
                spin.url
            )
        })
        .collect();
    let bench = Bench::source(
        &fine.url,
        &[SPLIT, "every = '20ms'", &sources, &unruly("timeout = '1h'")],
    );
    let poller = bench.start(&[]);
    wait_for(|| spin.count() == spinners);
    let before = fine.count();
    wait_for(|| bench.file("stdout").events().len() >= before + 10);
    poller.stop(Signal::TERM);
}

#[test]
fn jq_runs_within_the_same_limits() {
    let api = Server::always(json!({}));
    for (split, limit, cause) in [
        ("last(range(1e15))", "timeout = '200ms'", "time limit"),
        ("[range(1e15)]", "memory = '32MiB'", "memory limit"),
        ("def f: 1 + f; f", "", "stack limit"),
    ] {
        Bench::source(
            &api.url,
            &[&format!("split = '{split}'"), "[modules.jq]", limit],
        )
        .once_failing()
        .says(&[split, cause]);
    }
    assert_eq!(
        Bench::source(&api.url, &["split = 'env, $ENV'"])
            .once()
            .data(),
        json!([{}, {}])
    );
}

/// A component that answers `split` with no items, around these core definitions.
fn component(definitions: &str) -> Vec<u8> {
    wat::parse_str(component_text(definitions)).unwrap()
}

fn component_text(definitions: &str) -> String {
    format!(
        r#"(component
            (core module $m (memory (export "memory") 1) {definitions} (func (export "split") (result i32) i32.const 0))
            (core instance $i (instantiate $m))
            (func $split (result (result (list string) (error string))) (canon lift (core func $i "split") (memory (core memory $i "memory"))))
            (instance $hook (export "split" (func $split)))
            (export "poller:logic/split@0.1.0" (instance $hook)))"#
    )
}

fn with_module(wasm: impl AsRef<[u8]>, limit: &str) -> Bench {
    let bench = Bench::source(
        &Server::always(json!({})).url,
        &["module = 'm'", "[modules.m]", "path = 'm.wasm'", limit],
    );
    bench.write("m.wasm", wasm);
    bench
}

#[test]
fn all_memories_and_tables_count_together_and_start_up_code_is_timed() {
    // A page is 64 KiB, and a table's element 8 bytes.
    with_module(
        component("(memory 6) (table 50000 funcref)"),
        "memory = '1MiB'",
    )
    .once();
    for greedy in ["(memory 8) (memory 8)", "(memory 10) (table 50000 funcref)"] {
        with_module(component(greedy), "memory = '1MiB'")
            .once_failing()
            .says(&["memory limit"]);
    }
    with_module(
        component("(func $spin (loop br 0)) (start $spin)"),
        "timeout = '100ms'",
    )
    .once_failing()
    .says(&["time limit"]);
}

#[test]
fn only_a_component_of_bounded_size_is_accepted() {
    for (wasm, cause) in [
        (b"(component)".to_vec(), "is not WebAssembly"),
        (wat::parse_str("(module)").unwrap(), "not a component"),
        (wat::parse_str("(component)").unwrap(), "exports no hook"),
        (component("")[..40].to_vec(), "is not a valid component"),
    ] {
        with_module(wasm, "")
            .poller(&["check"], 2)
            .says(&["m.wasm", cause]);
    }
    let bench = with_module(component(""), "");
    File::options()
        .append(true)
        .open(bench.path("m.wasm"))
        .unwrap()
        .set_len(129 << 20)
        .unwrap();
    bench
        .poller(&["check"], 2)
        .says(&["limit for a module (128.0 MiB)"]);
}

#[test]
fn a_component_for_another_host_is_told_apart() {
    let import = r#"(component (import "wasi:http/outgoing-handler@0.2.0" (instance (export "handle" (func))))"#;
    for (ours, theirs, cause) in [
        (
            "poller:logic/split",
            "other:world/split",
            "only other:world/split@0.1.0",
        ),
        (
            "@0.1.0",
            "@0.2.0",
            "for poller:logic 0.2.0, and this poller has 0.1.0; upgrade poller",
        ),
        ("(component", import, "wasi:http/outgoing-handler"),
        (
            "(list string)",
            "(list u8)",
            "exports `split` with another type",
        ),
    ] {
        let wasm = wat::parse_str(component_text("").replace(ours, theirs)).unwrap();
        with_module(wasm, "")
            .poller(&["check"], 2)
            .says(&["m.wasm", cause]);
    }
}

#[test]
fn check_lists_each_modules_hooks_size_and_digest() {
    let wasm = component("");
    let digest = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(&wasm));
    let listing = format!(
        "module m: m.wasm\n  hooks   split\n  size    {} B\n  sha256  {digest}\n",
        wasm.len()
    );
    with_module(wasm, &format!("sha256 = '{digest}'"))
        .poller(&["check"], 0)
        .says(&[&listing]);
}

#[test]
fn compiled_code_is_cached_privately_and_rebuilt_if_damaged() {
    let bench = with_module(component(""), "").with_variable("POLLER_CACHE", "cache");
    let check = |expected| {
        bench.poller(&["check", "--verbose"], 0).says(&[expected]);
    };
    check("compiling module");
    check("is in the compile cache");
    assert_eq!(
        fs::metadata(bench.path("cache"))
            .unwrap()
            .permissions()
            .mode()
            & 0o077,
        0
    );

    let entry = fs::read_dir(bench.path("cache"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let mut code = fs::read(&entry).unwrap();
    // Native code is not a module, though the cache is full of it.
    with_module(&code, "")
        .poller(&["check"], 2)
        .says(&["is not WebAssembly"]);
    code[5000] ^= 1;
    fs::write(&entry, code).unwrap();
    check("compiling module");
    check("is in the compile cache");

    fs::set_permissions(bench.path("cache"), fs::Permissions::from_mode(0o777)).unwrap();
    check("others can write");
    check("compiling module");
}

#[test]
#[ignore = "takes half a minute and a gigabyte in a debug build"]
fn the_default_limits_fit_a_body_of_the_default_max_body() {
    let item = |id| {
        format!(
            r#"{{"id":{id},"name":"item {id}","tags":["a","b","c"],"note":"{}"}}"#,
            "x".repeat(180)
        )
    };
    let count = (64 << 20) / (item(100_000).len() + 1);
    let body = format!(
        r#"{{"items":[{}]}}"#,
        (0..count).map(item).collect::<Vec<_>>().join(",")
    );
    let bench = Bench::source(
        &Server::always(Reply::json(body)).url,
        &[SPLIT, "key = '.id'", "watermark = '.id'"],
    );
    assert_eq!(bench.once().stdout.lines().count(), count);
}

#[test]
fn hooks_run_where_address_space_is_short() {
    let bench = Bench::source(&Server::always(json!({"items": [1]})).url, &[SPLIT]);
    assert_eq!(
        bench
            .start_under(
                &["sh", "-c", r#"ulimit -v 3000000 && exec "$@""#, "-"],
                &["--once"]
            )
            .wait(),
        Some(0)
    );
    assert_eq!(bench.file("stdout").data(), json!([1]));
}
