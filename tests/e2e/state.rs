use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::bench::*;
use crate::server::*;

#[test]
fn the_watermark_survives_an_edit_and_can_be_moved_and_forgotten() {
    let api = Server::always(json!({"items": [5]}));
    let bench = Bench::source(&api.url, &[SINCE, SPLIT, "watermark = '.'"]);
    assert_eq!(bench.state()["watermark"], json!(null));
    assert!(!bench.path("poller.db").exists());
    bench.once();
    assert_eq!(
        fs::metadata(bench.path("poller.db"))
            .unwrap()
            .permissions()
            .mode()
            & 0o077,
        0
    );
    bench.edit(
        &format!("{}/v2", api.url),
        &[SINCE, SPLIT, "watermark = '. | .'", "every = '1h'"],
    );
    bench.once();
    bench.poller(&["state", "set", "s", "-2"], 0);
    assert_eq!(bench.once().data(), json!([]));
    bench.poller(&["state", "reset", "s"], 0);
    assert_eq!(bench.once().data(), json!([5]));
    assert_eq!(api.targets(), ["/", "/v2?since=5", "/v2?since=-2", "/v2"]);
    bench
        .poller(&["state", "set", "s", "2026-03-01"], 2)
        .says(&[r#"'"2026-03-01"'"#]);
    bench
        .poller(&["state", "reset", "t"], 2)
        .says(&["no source `t`"]);
    assert!(
        bench
            .poller(&["state"], 0)
            .stdout
            .contains("s       active  5 ")
    );
}

#[test]
fn moving_the_watermark_drops_the_stored_page() {
    let api = Server::in_turn([
        json!({"items": [1], "next": "/2"}).into(),
        Reply::empty(500),
        json!({"items": [1, 3]}).into(),
    ]);
    let bench = Bench::source(
        &api.url,
        &[
            SINCE,
            SPLIT,
            "next_url = '.next'",
            "atomic = true",
            NO_RETRY,
        ],
    );
    bench.once_failing();
    bench.poller(&["state", "set", "s", "7"], 0);
    assert_eq!(bench.once().data(), json!([1, 3]));
    assert_eq!(api.targets()[2], "/?since=7");
}

#[test]
fn one_process_writes_and_any_may_look() {
    let api = Server::always(json!({}));
    let bench = Bench::source(&api.url, &["every = '1h'"]);
    let _running = bench.start(&[]);
    wait_for(|| !bench.file("stdout").stdout.is_empty());
    bench.poller(&["run", "--once"], 2).says(&["in use"]);
    bench.poller(&["state", "export", "backup"], 0);
    bench
        .poller(&["state", "import", "backup", "--replace"], 2)
        .says(&["in use"]);
    assert_eq!(
        (api.count(), &bench.state()["status"]),
        (1, &json!("active"))
    );
}

#[test]
fn a_damaged_foreign_or_newer_file_is_refused_and_left_untouched() {
    let api = Server::always(json!({"items": ["mark-1"]}));
    let bench = Bench::source(&api.url, &[SPLIT, "watermark = '.'"]);
    bench.once();
    let sound = fs::read(bench.path("poller.db")).unwrap();
    let overwrite =
        |at: usize, bytes: &[u8]| [&sound[..at], bytes, &sound[at + bytes.len()..]].concat();
    let watermark = sound
        .windows(19)
        .position(|window| window == br#""watermark":"mark-1"#)
        .unwrap();
    for (content, cause) in [
        (
            b"not a database at all, just some text".repeat(9),
            "damaged",
        ),
        (sound[..sound.len() / 2].to_vec(), "damaged"),
        (overwrite(2 << 14, &[0xff; 4096]), "damaged"),
        (overwrite(watermark + 18, b"9"), "checksum"),
        // The header's user version and application id.
        (
            overwrite(60, &99_u32.to_be_bytes()),
            "format 99, from a newer poller",
        ),
        (overwrite(68, b"else"), "another program"),
    ] {
        bench.write("poller.db", &content);
        for command in [&["run", "--once"][..], &["state", "reset", "s"]] {
            bench
                .poller(command, 2)
                .says(&["poller.db", cause, "untouched"]);
        }
        assert!(fs::read(bench.path("poller.db")).unwrap() == content);
    }
    assert_eq!(api.count(), 1);
}
