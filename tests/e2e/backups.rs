//! `poller state export` and `import`.

use serde_json::json;

use crate::bench::*;
use crate::server::*;

/// Leaves a watermark, keys, a dead letter and undelivered events in the state `from`, and finds
/// them all in the state `to`.
pub fn move_state(from: &str, to: &str) {
    let api = Server::always(json!({"items": [{"id": 1}, {"id": 2}, {"no": "key"}]}));
    let receiver = Server::always(Reply::empty(204));
    let bench = Bench::new("");
    let configure = |state: &str, url: &str| {
        let sinks = format!(
            "[sinks.a]\nkind = 'http'\nurl = '{url}'\n[sinks.b]\nkind = 'http'\nurl = '{url}'"
        );
        bench.edit(
            &api.url,
            &[
                SPLIT,
                SINCE,
                "key = '.id'\nwatermark = '.id'\nsink = ['a', 'b']",
                &sinks,
                "[state]",
                state,
            ],
        );
    };
    configure(from, &refusing_url());
    bench.poller(&["run", "--once", "--drain", "0s"], 1);
    bench.poller(&["pause", "s"], 0);
    let before = (
        bench.state(),
        bench.poller(&["dead", "list", "--json"], 0).stdout,
    );
    bench.poller(&["state", "export", "backup"], 0);

    configure(to, &receiver.url);
    bench.poller(&["state", "import", "backup"], 0);
    assert_eq!(
        (
            bench.state(),
            bench.poller(&["dead", "list", "--json"], 0).stdout
        ),
        before
    );
    bench
        .poller(&["state", "import", "backup"], 2)
        .says(&["not empty", "--replace"]);
    bench.poller(&["state", "import", "backup", "--replace"], 0);
    bench.poller(&["dead", "retry"], 0);
    bench.once().says(&["0 new, 3 skipped, 6 delivered"]);
    assert_eq!(
        (receiver.count(), api.targets()),
        (6, vec!["/".into(), "/?since=2".into()])
    );
}

#[test]
fn an_export_moves_the_whole_state() {
    move_state("url = 'old.db'", "url = 'new.db'");
}

#[test]
fn a_damaged_export_changes_nothing() {
    let bench = Bench::source(
        &Server::always(json!({"items": [7]})).url,
        &[SPLIT, "watermark = '.'"],
    );
    bench.once();
    let export = bench.poller(&["state", "export"], 0).stdout;
    bench.poller(&["state", "set", "s", "9"], 0);
    let without_end = &export[..export.trim_end().rfind('\n').unwrap()];
    for (text, why) in [
        ("", "empty"),
        ("{}", "no export"),
        (without_end, "cut off"),
        (&export[..export.len() / 2], "cut off"),
        (&export.replace("[\"s\",", "[\"t\","), "checksum"),
        (
            &export.replace("\"format\":2", "\"format\":3"),
            "newer poller",
        ),
    ] {
        bench.write("backup", text);
        bench
            .poller(&["state", "import", "backup", "--replace"], 2)
            .says(&[why]);
        assert_eq!(bench.state()["watermark"], 9);
    }
    bench.write(
        "backup",
        format!("\u{FEFF}{}\r\n", export.replace('\n', "\r\n")),
    );
    bench.poller(&["state", "import", "backup", "--replace"], 0);
    assert_eq!(bench.state()["watermark"], 7);
}
