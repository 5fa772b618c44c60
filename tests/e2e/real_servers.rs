//! Servers that we did not write.

use std::fs;
use std::process::{Command, Stdio};

use rusqlite::Connection;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::bench::*;
use crate::databases::*;
use crate::programs::*;

/// The world's provinces and states, from Debian's iso-codes. Many share a time, as in real tables.
pub fn load_regions(database: &Connection) -> Vec<Value> {
    let regions = fs::read_to_string("/usr/share/iso-codes/json/iso_3166-2.json").unwrap();
    let create = "CREATE TABLE regions (code TEXT PRIMARY KEY, name TEXT, updated TEXT)";
    let fill = "INSERT INTO regions SELECT value ->> 'code', value ->> 'name', datetime('2025-01-01', (key % 40) || ' days')
                FROM json_each(?, '$.\"3166-2\"')";
    database
        .execute(create, [])
        .and_then(|_| database.execute(fill, [regions]))
        .unwrap();
    let mut select = database
        .prepare("SELECT code, name, updated FROM regions ORDER BY updated, code")
        .unwrap();
    let rows = select
        .query_map([], |row| <(String, String, String)>::try_from(row))
        .unwrap();
    rows.flatten()
        .map(|(code, name, updated)| json!({"code": code, "name": name, "updated": updated}))
        .collect()
}

/// The command that serves the bench's `world.db`.
pub fn datasette(bench: &Bench, port: u16) -> Command {
    let mut command = Command::new("datasette");
    command
        .arg(bench.path("world.db"))
        .args(["-p", &port.to_string()]);
    command
}

#[test]
#[ignore = "needs datasette, iso-codes and the wasm32-wasip2 target"]
fn datasette_gives_every_row_and_then_only_the_changes() {
    let module = repository().join("target/wasm32-wasip2/release/datasette.wasm");
    let build = [
        "build",
        "--release",
        "--target=wasm32-wasip2",
        "--package=datasette",
        "--target-dir=target",
    ];
    assert!(
        Command::new(env!("CARGO"))
            .args(build)
            .current_dir(repository())
            .status()
            .unwrap()
            .success()
    );
    let config = fs::read_to_string(repository().join("examples/datasette/poller.toml")).unwrap();
    let bench = Bench::new(&config.replace(
        "../../target/wasm32-wasip2/release/datasette.wasm",
        module.to_str().unwrap(),
    ));
    let database = Connection::open(bench.path("world.db")).unwrap();
    let regions = load_regions(&database);
    assert!(regions.len() > 4000);
    let (_datasette, url) = serve(|port| datasette(&bench, port));
    let bench = bench.with_variable("DATASETTE", &url);
    let check = |expected: Value| {
        for source in ["with-jq", "with-rust"] {
            assert!(
                bench.poller(&["run", "--once", source], 0).data() == expected,
                "{source}"
            );
        }
    };

    check(regions.into());
    check(json!([]));
    let changes = "INSERT INTO regions VALUES ('ZZ-1', 'Same time as the watermark', '2025-02-09 00:00:00');
                   UPDATE regions SET name = 'Île \"neuve\"', updated = '2025-03-01 10:00:00' WHERE code = 'FR-IDF';
                   INSERT INTO regions VALUES ('ZZ-2', 'Later', '2025-03-02 10:00:00');";
    database.execute_batch(changes).unwrap();
    check(json!([
        {"code": "ZZ-1", "name": "Same time as the watermark", "updated": "2025-02-09 00:00:00"},
        {"code": "FR-IDF", "name": "Île \"neuve\"", "updated": "2025-03-01 10:00:00"},
        {"code": "ZZ-2", "name": "Later", "updated": "2025-03-02 10:00:00"},
    ]));
    check(json!([]));
}

#[test]
#[ignore = "needs postgresql, datasette and iso-codes"]
fn datasette_is_backfilled_in_windows_through_kills() {
    let postgres = Postgres::start();
    for state in ["poller.db".into(), postgres.url()] {
        postgres.query("DROP TABLE IF EXISTS events");
        backfill_datasette(&postgres, &state);
    }
}

fn backfill_datasette(postgres: &Postgres, state: &str) {
    let bench = Bench::new("").with_variable("PASSWORD", PASSWORD);
    let regions = load_regions(&Connection::open(bench.path("world.db")).unwrap());
    let (_datasette, url) = serve(|port| datasette(&bench, port));
    bench.edit(
        &format!("{url}/world/regions.json"),
        &[
            "query = { _shape = 'objects', _size = 100, _sort = 'updated', updated__gte = '{{ window.start }}', updated__lt = '{{ window.end }}' }",
            "split = '.rows[]'\nkey = '.code'\nnext_url = '.next_url'\nsink = 'table'",
            "window = '2d'\ninitial_watermark = '2025-01-01 00:00:00'\nparallel = 4",
            &format!("[sinks.table]\nkind = 'postgres'\nurl = '{}'\ntable = 'events'", postgres.url()),
            &format!("[state]\nurl = '{state}'\nlease = '3s'"),
        ],
    );
    let progress = || {
        bench.state()["progress"][0]["at"]
            .as_str()
            .map(String::from)
    };
    let finish_through_kills = |days: &[&str]| {
        for day in days {
            let _poller = bench.start(&[]);
            wait_for(|| progress().is_some_and(|at| at.as_str() >= *day));
        }
        assert!(progress().is_some(), "the last kill has come too late");
        bench.once();
        Vec::from_iter(
            postgres
                .events("events")
                .into_iter()
                .map(|mut event| event["data"].take()),
        )
    };

    assert!(finish_through_kills(&["2025-01-05", "2025-01-15", "2025-01-25"]) == regions);
    let backfill = "backfill s --from 2025-01-03 --to 2026-01-01 --resend";
    bench.poller(&Vec::from_iter(backfill.split(' ')), 0);
    let again = regions
        .iter()
        .filter(|region| region["updated"].as_str() >= Some("2025-01-03"));
    let expected = Vec::from_iter(regions.iter().chain(again).cloned());
    assert!(finish_through_kills(&["2025-01-09", "2025-01-21"]) == expected);
}

#[test]
#[ignore = "needs nginx"]
fn a_new_file_in_an_nginx_folder_gives_one_event() {
    let bench = Bench::new(
        &fs::read_to_string(repository().join("examples/nginx-folder/poller.toml")).unwrap(),
    );
    fs::create_dir(bench.path("files")).unwrap();
    let location = |format| {
        format!("location /{format}/ {{ alias files/; autoindex on; autoindex_format {format}; }}")
    };
    let (_nginx, url) = nginx(&bench, "", &["json", "xml"].map(location).concat());
    let bench = bench.with_variable("NGINX", &url);
    let check = |expected: &[&str]| {
        for source in ["as-json", "as-xml"] {
            let events = bench.poller(&["run", "--once", source], 0).events();
            assert_eq!(
                events
                    .iter()
                    .map(|event| event["subject"].as_str().unwrap())
                    .collect::<Vec<_>>(),
                expected
            );
        }
    };

    check(&[]);
    bench.write("files/first.txt", "1");
    check(&["first.txt"]);
    bench.write("files/R&D <\"é\">.csv", "2");
    check(&["R&D <\"é\">.csv"]);
    check(&[]);
}

#[test]
#[ignore = "needs prometheus"]
fn a_prometheus_alert_fires_once_and_resolves() {
    let recipe = repository().join("examples/recipes/prometheus-alerts.toml");
    let bench = Bench::new(&fs::read_to_string(recipe).unwrap());
    let write_rule = |expression: &str| {
        let rule = json!({"alert": "Late", "expr": expression});
        bench.write(
            "rules.yml",
            json!({"groups": [{"name": "all", "rules": [rule]}]}).to_string(),
        );
    };
    write_rule("vector(time())");
    bench.write(
        "prometheus.yml",
        "{global: {evaluation_interval: 100ms}, rule_files: [rules.yml]}",
    );
    let (prometheus, url) = serve(|port| {
        let mut command = Command::new("prometheus");
        command
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address=127.0.0.1:{port}"))
            .current_dir(bench.path(""))
            .stderr(Stdio::null());
        command
    });
    let next_changes = || {
        let mut changes = Vec::new();
        wait_for(|| {
            let output = bench
                .command(&["run", "--once"])
                .env("API", &url)
                .output()
                .unwrap();
            let stdout = String::from_utf8(output.stdout).unwrap();
            changes = Outcome {
                stdout,
                stderr: String::new(),
            }
            .changes();
            !changes.is_empty()
        });
        changes
    };
    assert_eq!(next_changes(), [r#"created {"alertname":"Late"}"#]);
    write_rule("vector(0) > 1");
    prometheus.send(Signal::HUP);
    assert_eq!(next_changes(), [r#"deleted {"alertname":"Late"}"#]);
}

/// Runs `init`, `verify` and `run --once`, and returns the config and the sorted values of `field`.
fn first_five_minutes(url: &str, field: &str) -> (String, Vec<String>) {
    let bench = Bench::new("");
    let config = bench.poller(&["init", url, "--name", "s"], 0).stdout;
    bench.poller(&["verify", "s"], 0);
    let values = sorted(bench.once().data().as_array().unwrap(), field);
    assert_eq!(bench.once().stdout, "", "{config}");
    (config, values)
}

fn sorted(rows: &[Value], field: &str) -> Vec<String> {
    let mut values = Vec::from_iter(
        rows.iter()
            .map(|row| row[field].as_str().unwrap().to_owned()),
    );
    values.sort();
    values
}

#[test]
#[ignore = "needs datasette, json-server, djangorestframework, nginx and iso-codes"]
fn init_and_verify_get_every_row_of_four_servers() {
    let bench = Bench::new("");
    let regions = load_regions(&Connection::open(bench.path("world.db")).unwrap());
    let codes = sorted(&regions, "code");
    let check = |url: String, field, lines: &[&str]| {
        let (config, values) = first_five_minutes(&url, field);
        assert!(
            values == codes && lines.iter().all(|line| config.contains(line)),
            "{config}"
        );
    };

    let (_datasette, url) = serve(|port| datasette(&bench, port));
    check(format!("{url}/world/regions.json"), "code", &[".rows[]"]);

    let (_django, url) = python(&bench, "drf.py", &[]);
    check(
        format!("{url}/api/regions/"),
        "code",
        &["next_url = \".next\""],
    );

    let with_ids = regions
        .iter()
        .map(|region| json!({"id": region["code"], "updated": region["updated"]}));
    bench.write(
        "db.json",
        json!({"regions": Vec::from_iter(with_ids)}).to_string(),
    );
    let (_json_server, url) = serve(|port| {
        bench.program(&[
            "json-server",
            "--quiet",
            "--host",
            "127.0.0.1",
            "--port",
            &port.to_string(),
            "db.json",
        ])
    });
    check(
        format!("{url}/regions?_start=0&_limit=500"),
        "id",
        &["query._start = ", "query.updated_gte = "],
    );
    check(
        format!("{url}/regions?_page=3&_limit=500"),
        "id",
        &["next_url = \"$links.next\""],
    );

    fs::create_dir(bench.path("files")).unwrap();
    for code in &codes {
        fs::write(bench.path(&format!("files/{code}")), "").unwrap();
    }
    let (_nginx, url) = nginx(
        &bench,
        "",
        "location / { alias files/; autoindex on; autoindex_format json; }",
    );
    check(url, "name", &["key = \".name\""]);
}
