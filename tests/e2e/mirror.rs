//! The `postgres` sink's mirror, on a real server.

use std::thread::sleep;
use std::time::Duration;

use rusqlite::Connection;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::bench::*;
use crate::databases::*;
use crate::programs::serve;
use crate::real_servers::{datasette, load_regions};
use crate::recipes::recipe;
use crate::server::*;
use crate::table::*;

fn sink(url: &str, mode: &str) -> String {
    format!("[sinks.copy]\nkind = 'postgres'\nurl = '{url}'\ntable = 'copy'\nmode = '{mode}'\n")
}

/// The data of the mirror's rows, in the order of their keys. It is null while there are none.
fn mirrored(server: &Postgres) -> Value {
    if server.query("SELECT to_regclass('copy')").is_empty() {
        return Value::Null;
    }
    let rows = server.query("SELECT json_agg(data ORDER BY key) FROM copy");
    serde_json::from_str(&rows).unwrap_or_default()
}

#[test]
#[ignore = "needs postgresql"]
fn the_recipe_keeps_a_row_for_each_key() {
    let server = Postgres::start();
    let order = |id, updated| json!({"id": id, "updated": updated});
    let api = Server::in_turn([
        json!({"orders": [order(1, 1), order(2, 2), order(1, 3)]}),
        json!({"orders": [order(1, 4)]}),
    ]);
    let url = server.url().replace(
        "${PASSWORD}",
        &PASSWORD.replace('@', "%40").replace('/', "%2F"),
    );
    let bench = recipe("mirror", &api).with_variable("DATABASE", &url);
    let rows =
        || server.query("SELECT source, parent, key, data -> 'updated' FROM orders ORDER BY key");
    bench.once();
    assert_eq!(rows(), "orders||1|3\norders||2|2");
    bench.poller(&["resync", "orders"], 0);
    bench.once();
    assert_eq!(rows(), "orders||1|4");
}

#[test]
#[ignore = "needs postgresql"]
fn children_are_told_apart_and_a_refused_version_cannot_undo_a_later_one() {
    let server = Postgres::start();
    let (parents, children) = (
        Table::new(rows(["p", "q"])),
        Table::new(vec![json!({"id": "t", "v": "\0"})]),
    );
    let child = format!(
        "[sources.c]\nfor_each = 's'\nrevisit = '1h'\nurl = '{}'\n{KEYED}\ndeletes = true\nsink = 'copy'",
        children.api.url
    );
    let bench = parents
        .source(&["deletes = true", &child, &sink(&server.url(), "mirror")])
        .with_variable("PASSWORD", PASSWORD);
    bench.once_failing().says(&["PostgreSQL refuses it"]);
    *children.rows() = rows(["t", ""]);
    bench.once();
    let rows = || server.query("SELECT parent, key FROM copy ORDER BY 1, 2");
    assert_eq!(rows(), "p|\np|t\nq|\nq|t");
    let letters = bench.poller(&["dead", "list", "--json"], 0).events();
    assert_eq!(
        Value::from_iter(letters.iter().map(|letter| letter["is_stale"].clone())),
        json!([true, true])
    );
    parents.rows().remove(0);
    bench.once();
    assert_eq!(rows(), "q|\nq|t");
}

#[test]
#[ignore = "needs postgresql"]
fn an_appending_table_has_the_change_if_it_has_the_column_and_is_no_mirror() {
    let (server, table) = (Postgres::start(), Table::new(rows([1])));
    let lines = |mode| {
        format!(
            "deletes = true\nsink = 'copy'\n{}",
            sink(&server.url(), mode)
        )
    };
    let bench = table
        .source(&[&lines("append")])
        .with_variable("PASSWORD", PASSWORD);
    bench.once();
    *table.rows() = rows([2]);
    bench.once();
    let changes = server.query("SELECT change, subject FROM copy ORDER BY position");
    assert_eq!(changes, "created|1\ncreated|2\ndeleted|1");
    server.query("ALTER TABLE copy DROP change, DROP parent");
    table.rows().clear();
    bench.once();
    assert_eq!(server.query("SELECT count(*) FROM copy"), "4");

    *table.rows() = rows([3]);
    table.edit_source(&bench, &[&lines("mirror")]);
    bench
        .poller(&["run", "--once", "--drain", "0s"], 1)
        .says(&["a mirror needs a table of its own"]);
}

#[test]
#[ignore = "needs postgresql"]
fn a_late_write_from_a_node_that_froze_changes_nothing() {
    let (server, table) = (Postgres::start(), Table::new(rows([1])));
    let config = format!(
        "deletes = true\nevery = '100ms'\nsink = 'copy'\n{}[state]\nurl = '{}'\nlease = '3s'",
        sink(&server.url(), "mirror"),
        server.url()
    );
    let bench = table.source(&[&config]).with_variable("PASSWORD", PASSWORD);
    let frozen = bench.start(&[]);
    wait_for(|| mirrored(&server) == json!([{"id": 1}]));

    // The first write of row 2 hangs in the server for as long as the gate is shut.
    server.run_script(
        "CREATE TABLE gate AS SELECT true AS is_shut; CREATE SEQUENCE writes;
         CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF nextval('writes') = 1 THEN
                 WHILE (SELECT is_shut FROM gate) LOOP PERFORM pg_sleep(0.02); END LOOP;
             END IF;
             RETURN NEW;
         END $$;
         CREATE TRIGGER hang BEFORE INSERT ON copy FOR EACH ROW EXECUTE FUNCTION hang();",
    );
    *table.rows() = rows([1, 2]);
    wait_for(|| server.query("SELECT is_called FROM writes") == "t");
    frozen.send(Signal::STOP);
    *table.rows() = rows([3]);
    let _successor = bench.start(&[]);
    wait_for(|| mirrored(&server) == json!([{"id": 3}]));

    server.query("UPDATE gate SET is_shut = false");
    frozen.send(Signal::CONT);
    wait_for(|| bench.log().matches("joined the cluster").count() >= 3);
    bench
        .poller(&["state", "reset", "s"], 0)
        .says(&["are forgotten"]);
    *table.rows() = rows([3, 4]);
    wait_for(|| {
        mirrored(&server)
            .as_array()
            .unwrap()
            .contains(&json!({"id": 4}))
    });
    assert_eq!(mirrored(&server), json!(rows([3, 4])));
}

#[test]
#[ignore = "needs postgresql, datasette and iso-codes"]
fn a_datasette_table_is_mirrored_through_changes_and_kills() {
    let server = Postgres::start();
    for state in ["poller.db".into(), server.url()] {
        server.query("DROP TABLE IF EXISTS copy");
        mirror_datasette(&server, &state);
    }
}

fn mirror_datasette(server: &Postgres, state: &str) {
    let bench = Bench::new("").with_variable("PASSWORD", PASSWORD);
    let database = Connection::open(bench.path("world.db")).unwrap();
    database.pragma_update(None, "journal_mode", "WAL").unwrap();
    load_regions(&database);
    let (_datasette, url) = serve(|port| datasette(&bench, port));
    bench.edit(
        &format!("{url}/world/regions.json"),
        &[
            "query = { _shape = 'objects', _size = 1000, _sort = 'updated', updated__gte = '{{ watermark }}' }",
            "split = '.rows[]'\nkey = '.code'\nwatermark = '.updated'\nnext_url = '.next_url'",
            "every = '100ms'\ndeletes = true\nresync = '2s'\nsink = 'copy'",
            &sink(&server.url(), "mirror"),
            &format!("[state]\nurl = '{state}'\nlease = '3s'"),
        ],
    );
    let in_datasette = || -> Value {
        let rows =
            "SELECT json_group_array(json_object('code', code, 'name', name, 'updated', updated))
                    FROM (SELECT * FROM regions ORDER BY code)";
        let text: String = database.query_row(rows, [], |row| row.get(0)).unwrap();
        serde_json::from_str(&text).unwrap()
    };

    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..8 {
        let polls = bench.log().matches(" new").count();
        let poller = bench.start(&[]);
        // The last statement changes rows without dating them, which only a resync can see.
        let changes = format!(
            "INSERT INTO regions SELECT 'ZZ-{round}-' || code, name, datetime('2025-06-01', '{round} days')
                 FROM regions WHERE rowid % 97 = {round};
             UPDATE regions SET name = name || '!', updated = datetime('2025-06-01', '{round} days')
                 WHERE rowid % 89 = {round};
             DELETE FROM regions WHERE rowid % 83 = {round};
             UPDATE regions SET name = name || '?' WHERE rowid % 79 = {round};"
        );
        database.execute_batch(&changes).unwrap();
        if round % 2 == 1 {
            wait_for(|| bench.log().matches(" new").count() > polls);
        }
        sleep(Duration::from_millis(rng.u64(..1500)));
        poller.send(Signal::KILL);
    }
    let _poller = bench.start(&[]);
    let expected = in_datasette();
    wait_for(|| mirrored(server) == expected);
    assert!(bench.log().contains(" deleted"));
}
