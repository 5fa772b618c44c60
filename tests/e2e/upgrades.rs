//! State, recordings and modules from each release, opened by today's build. See `tests/fixtures`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use url::Url;

use crate::bench::*;
use crate::databases::{PASSWORD, Postgres};
use crate::programs::shell;
use crate::server::*;

const RELEASES: [&str; 1] = ["format-1"];
const CATALOG: &str = r#"{"id": 1, "name": "caf\u00e9 \/ bar", "price": 1.10}, {"id": 2, "price": 2e3}, {"name": "no id"}"#;
const NEWS: &str = "<item><guid>a</guid><title>One &amp; all</title><link>http://shop.example/a</link>\
    <description>&lt;b&gt;Bold&lt;/b&gt; text</description><category>trees</category>\
    <pubDate>Thu, 01 Jan 2026 09:00:00 +0100</pubDate></item>\
    <item><title>No id</title><link>http://shop.example/b</link></item>";

/// The API before the upgrade, when parts of it fail, or after it, when each list has grown.
fn shop(is_upgraded: bool) -> Server {
    let has_polled_job = AtomicBool::new(false);
    Server::new(move |request| {
        let added = |text: &'static str| if is_upgraded { text } else { "" };
        let url = Url::parse(&request.target).unwrap();
        let number = |name: &str| {
            let pair = url.query_pairs().find(|(key, _)| key == name);
            pair.map_or(0, |(_, value)| value.parse::<usize>().unwrap())
        };
        match url.path() {
            "/catalog" => Reply::json(format!(
                r#"{{"items": [{CATALOG}{}]}}"#,
                added(r#", {"id": 3}"#)
            )),
            "/prices.csv" => Reply::raw(
                "text/csv",
                format!("id;name\n1;\"a; b\"\n{}", added("2;c\n")),
            ),
            "/less-news.rss" => Reply::raw(
                "application/rss+xml",
                "<rss version='2.0'><channel><item><guid>c</guid></item></channel></rss>",
            ),
            "/trees.xml" => Reply::raw(
                "text/xml",
                format!(
                    "<wood><tree id='1'><name>ash</name></tree>{}</wood>",
                    added("<tree id='2'/>")
                ),
            ),
            "/news.rss" => Reply::raw(
                "application/rss+xml",
                format!(
                    "<rss version='2.0'><channel>{NEWS}{}</channel></rss>",
                    added("<item><guid>c</guid></item>")
                ),
            ),
            "/motto" => Reply::raw("text/plain", "unchanged"),
            "/numbers" if number("offset") == 4 && !is_upgraded => Reply::empty(503),
            "/numbers" => {
                let offset = number("offset");
                let items = Vec::from_iter((number("since").max(1)..=6).skip(offset).take(2));
                let next = (offset < 4).then(|| format!("?offset={}", offset + 2));
                json!({"items": items, "next": next}).into()
            }
            "/alerts" => json!(["a1", "a2", "b1"]).into(),
            "/away" if !is_upgraded => Reply::empty(503),
            "/strict" if request.body == r#""b1""# && !is_upgraded => Reply::empty(422),
            "/away" | "/strict" => Reply::empty(204),
            "/rooms" => json!([{"id": "busy", "changed": is_upgraded}, {"id": "gone"}]).into(),
            "/rooms/busy" if number("since") == 0 => json!([7, 8]).into(),
            "/rooms/busy" => json!([number("since"), 9]).into(),
            "/rooms/gone" if !is_upgraded => Reply::empty(404),
            "/rooms/gone" => json!([1]).into(),
            "/job" => json!({"job": 7}).into(),
            "/job/7" if is_upgraded => json!({"ready": 7}).into(),
            "/job/7" if has_polled_job.swap(true, Ordering::SeqCst) => Reply::empty(503),
            "/job/7" => json!({"ready": false}).into(),
            "/ready" => json!({"ready": true}).into(),
            "/token" => {
                let spent = u8::from(is_upgraded);
                let tokens = json!({
                    "access_token": format!("access-{}", spent + 1),
                    "refresh_token": format!("refresh-{}", spent + 1),
                });
                let is_valid = request.body.contains(&format!("refresh-{spent}"));
                Reply::json(tokens).status(if is_valid { 200 } else { 400 })
            }
            "/private" => match (request.header("authorization"), is_upgraded) {
                (Some("Bearer access-1"), false) => json!(["old"]).into(),
                (Some("Bearer access-2"), true) => json!(["old", "new"]).into(),
                _ => Reply::empty(401),
            },
            other => panic!("the shop has no {other}"),
        }
    })
}

fn fixture(name: impl AsRef<Path>) -> PathBuf {
    repository().join("tests/fixtures").join(name)
}

fn unpack(path: &Path) -> Vec<u8> {
    zstd::decode_all(fs::File::open(path).unwrap()).unwrap()
}

fn bench(api: &Server, database: Option<&Postgres>) -> Bench {
    let config = fs::read_to_string(fixture("poller.toml")).unwrap();
    let state = database.map_or("poller.db".into(), Postgres::url);
    Bench::new(&format!("{config}\n[state]\nurl = '{state}'"))
        .with_variable("HTTP_PROXY", &api.url)
        .with_variable("http_proxy", &api.url)
        .with_variable("PASSWORD", PASSWORD)
}

/// The data of the events, by source.
fn by_source(run: &Outcome) -> Value {
    let mut sources = BTreeMap::<String, Vec<Value>>::new();
    for mut event in run.events() {
        let source = event["source"].as_str().unwrap().to_owned();
        let data = event["data"].take();
        sources
            .entry(source)
            .or_default()
            .push(data.get("id").cloned().unwrap_or(data));
    }
    json!(sources)
}

fn bodies_sent_to(api: &Server, path: &str) -> Vec<String> {
    let requests = api
        .requests()
        .into_iter()
        .filter(|request| request.target.ends_with(path));
    let mut bodies = Vec::from_iter(requests.map(|request| request.body.replace('"', "")));
    // Different keys go side by side, so only the order within a key counts.
    bodies.sort_by_key(|body| body.chars().next());
    bodies
}

/// Polls the API as it is after the upgrade. All that is new arrives, and nothing else.
#[track_caller]
fn goes_on(bench: &Bench, api: &Server) {
    let state = bench.poller(&["state", "--json"], 0).events().remove(0);
    assert_eq!(
        json!([
            state["orders"]["next_page"],
            state["alerts"]["undelivered"],
            state["done"]["status"]
        ]),
        json!([3, 3, "done"])
    );
    assert_eq!(state["motto"]["paused"], true);
    assert_eq!(
        bench.poller(&["dead", "list", "--json"], 0).events().len(),
        3
    );
    bench.poller(&["state", "export"], 0);

    assert_eq!(
        by_source(&bench.once()),
        json!({
            "catalog": [3], "filtered": [3], "prices": ["2"], "trees": [{"@id": "2"}], "news": ["c"],
            "orders": [5, 6], "held": [1, 2, 3, 4, 5, 6], "spooled": [6, 5, 4, 3, 2, 1],
            "posts": [9], "job": [{"ready": 7}], "private": ["new"],
            "approved": [{"ready": true}],
        })
    );
    assert_eq!(bodies_sent_to(api, "/away"), ["a1", "a2", "b1"]);
    let count = |ending: &str| {
        api.targets()
            .iter()
            .filter(|target| target.ends_with(ending))
            .count()
    };
    // The three unfinished polls go on from their page. One has a watermark, and so a second reading.
    assert_eq!([count("/numbers"), count("/numbers?offset=4")], [1, 4]);
    assert_eq!([count("/ready"), count("/busy?since=8")], [0, 1]);

    bench.poller(&["dead", "retry"], 0);
    bench.poller(&["complete", "approval"], 0);
    assert_eq!(
        by_source(&bench.poller(&["run", "--once", "orders", "catalog"], 0)),
        json!({"approval": [{"ready": true}], "catalog": [{"name": "no id"}], "posts": [1]})
    );
    assert_eq!(bodies_sent_to(api, "/strict"), ["b1"]);
    assert_eq!(
        bench.poller(&["state", "--json"], 0).events()[0]["orders"]["watermark"],
        6
    );
}

#[test]
fn a_released_sqlite_file_goes_on() {
    for release in RELEASES {
        let api = shop(true);
        let bench = bench(&api, None);
        bench.write("poller.db", unpack(&fixture(release).join("poller.db.zst")));
        goes_on(&bench, &api);
    }
}

#[test]
fn a_released_file_takes_deletes_and_revisit() {
    for release in RELEASES {
        let api = shop(true);
        let bench = bench(&api, None);
        bench.write("poller.db", unpack(&fixture(release).join("poller.db.zst")));
        let config = fs::read_to_string(bench.path("poller.toml")).unwrap();
        let config = config
            .replace("[sources.news]", "[sources.news]\ndeletes = true")
            .replace("[sources.posts]", "[sources.posts]\nrevisit = '1h'");
        bench.write("poller.toml", &config);
        let poll = || bench.poller(&["run", "--once", "news", "rooms"], 0);
        assert_eq!(by_source(&poll())["news"], json!(["c"]));

        let before = api.count();
        let narrowed = config.replace("/news.rss", "/less-news.rss");
        bench.write("poller.toml", narrowed);
        assert!(poll().changes().contains(&"deleted a".into()));
        let mut requests = api.targets().split_off(before);
        requests.retain(|target| target.contains("/rooms/"));
        assert_eq!(requests.len(), 2);
    }
}

fn goes_on_from_the_export(release: &str, database: Option<&Postgres>) {
    let api = shop(true);
    let bench = bench(&api, database);
    bench.poller(
        &[
            "state",
            "import",
            fixture(release).join("export.ndjson").to_str().unwrap(),
        ],
        0,
    );
    goes_on(&bench, &api);
}

#[test]
fn a_released_export_goes_on() {
    for release in RELEASES {
        goes_on_from_the_export(release, None);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_released_database_goes_on_and_so_does_an_export_in_a_new_one() {
    for release in RELEASES {
        let database = Postgres::start();
        database.run_script(&fs::read_to_string(fixture(release).join("postgres.sql")).unwrap());
        let api = shop(true);
        goes_on(&bench(&api, Some(&database)), &api);

        database.query("DROP SCHEMA poller CASCADE");
        goes_on_from_the_export(release, Some(&database));
    }
}

#[test]
fn a_command_that_only_reads_leaves_a_released_file_as_it_is() {
    for release in RELEASES {
        let (bench, file) = (
            bench(&shop(true), None),
            unpack(&fixture(release).join("poller.db.zst")),
        );
        bench.write("poller.db", &file);
        for command in [&["state"][..], &["state", "export"], &["dead", "list"]] {
            assert!(
                bench.poller(command, 0).stdout.contains("catalog"),
                "{command:?}"
            );
        }
        assert!(fs::read(bench.path("poller.db")).unwrap() == file);
    }
}

#[test]
fn a_released_recording_replays_unchanged() {
    for release in RELEASES {
        let recording = fixture(release).join("recording");
        bench(&shop(true), None)
            .poller(&["replay", recording.to_str().unwrap()], 0)
            .says(&["nothing differs"]);
    }
}

/// The starter module splits, labels and pages.
fn starter_runs(wasm: Vec<u8>) {
    let api = Server::new(|request| match request.path() {
        "/" => json!({"items": [{"id": "a", "updated": "2026-01-02T08:00:00Z"}], "next": "/more"}),
        _ => json!({"items": [{"id": "b", "updated": "2026-01-03T08:00:00Z"}]}),
    });
    let bench = Bench::source(
        &api.url,
        &["module = 'm'", "[modules.m]", "path = 'module.wasm'"],
    );
    bench.write("module.wasm", wasm);
    assert_eq!(bench.once().pluck("id"), json!(["a", "b"]));
    assert_eq!(bench.state()["watermark"], "2026-01-03T08:00:00Z");
}

fn released_starters_run(languages: [&str; 2]) {
    for release in RELEASES {
        for language in languages {
            starter_runs(unpack(
                &fixture(release).join(format!("{language}.wasm.zst")),
            ));
        }
    }
}

#[test]
fn released_rust_and_c_modules_run() {
    released_starters_run(["rust", "c"]);
}

#[test]
#[ignore = "compiles 30 MB of WebAssembly"]
fn released_python_and_javascript_modules_run() {
    released_starters_run(["python", "js"]);
}

/// This is also how a release's fixtures are made.
#[test]
#[ignore = "needs PostgreSQL"]
fn todays_state_goes_on_too() {
    let folder = std::env::var_os("SAVE_FIXTURES").map(PathBuf::from);
    let database = Postgres::start();
    for database in [None, Some(&database)] {
        let before = bench(&shop(false), database);
        before.poller(
            &["run", "--once", "--drain", "1s", "--record", "recording"],
            1,
        );
        before.poller(&["complete", "approved"], 0);
        before.poller(&["pause", "motto"], 0);
        if let Some(folder) = &folder {
            save_state(folder, &before, database);
        }
        let api = shop(true);
        let before = before.with_variable("HTTP_PROXY", &api.url);
        goes_on(&before.with_variable("http_proxy", &api.url), &api);
    }
    if let Some(folder) = &folder {
        save_modules(folder);
    }
}

fn pack(from: &Path, to: &Path) {
    fs::write(
        to,
        zstd::encode_all(fs::File::open(from).unwrap(), 19).unwrap(),
    )
    .unwrap();
}

fn save_state(folder: &Path, bench: &Bench, database: Option<&Postgres>) {
    fs::create_dir_all(folder).unwrap();
    if let Some(database) = database {
        return fs::write(folder.join("postgres.sql"), database.dump("poller")).unwrap();
    }
    pack(&bench.path("poller.db"), &folder.join("poller.db.zst"));
    fs::write(
        folder.join("export.ndjson"),
        bench.poller(&["state", "export"], 0).stdout,
    )
    .unwrap();
    shell(bench, &format!("cp -r recording '{}'", folder.display()));
}

fn save_modules(folder: &Path) {
    // Panic messages name source files, and the builder's folders do not belong in a fixture.
    let registries =
        fs::read_dir(Path::new(&std::env::var("CARGO_HOME").unwrap()).join("registry/src"))
            .unwrap();
    let flags = registries.map(|registry| {
        format!(
            "--remap-path-prefix={}=crates ",
            registry.unwrap().path().display()
        )
    });
    let bench = Bench::new("").with_variable("RUSTFLAGS", &String::from_iter(flags));
    for language in ["rust", "c", "python", "js"] {
        bench.poller(&["new", language, "--lang", language], 0);
        bench.poller(&["build", language], 0);
        let module = bench.path(language).join("module.wasm");
        pack(&module, &folder.join(format!("{language}.wasm.zst")));
    }
}
