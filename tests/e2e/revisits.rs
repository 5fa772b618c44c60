//! Children that run again for unchanged parents, and what a parent's deletion does to them.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::bench::*;
use crate::recipes::recipe;
use crate::server::*;
use crate::table::*;

const DELETES: &str = "deletes = true";
const HOURLY: &str = "revisit = '1h'";

/// Serves a list at each of some paths.
struct Tree {
    lists: Arc<Mutex<BTreeMap<String, Vec<Value>>>>,
    api: Server,
}

impl Tree {
    fn new(lists: &[(&str, &[&str])]) -> Self {
        let shared = Arc::<Mutex<BTreeMap<String, Vec<Value>>>>::default();
        let served = shared.clone();
        let api = Server::new(
            move |request| match served.lock().unwrap().get(request.path()) {
                Some(rows) => Reply::json(json!(rows)),
                None => Reply::empty(404),
            },
        );
        let tree = Self { lists: shared, api };
        for (path, ids) in lists {
            tree.set(path, ids);
        }
        tree
    }

    fn set(&self, path: &str, ids: &[&str]) {
        self.lists
            .lock()
            .unwrap()
            .insert(path.into(), rows(ids.iter().copied()));
    }

    /// The sources `s`, `s1`, `s2`…, each a child of the one before, with these lines.
    fn config(&self, levels: &[&str]) -> String {
        let url = &self.api.url;
        let mut config = format!("[sources.s]\nurl = '{url}'\n");
        let mut parent = "s".to_owned();
        for (level, lines) in levels.iter().enumerate() {
            if level > 0 {
                config += &format!(
                    "[sources.s{level}]\nfor_each = '{parent}'\nurl = '{url}/{{{{ item.id }}}}'\n"
                );
                parent = format!("s{level}");
            }
            config += &format!("split = '.[]'\nkey = '.id'\n{lines}\n");
        }
        config
    }

    fn requests_for(&self, path: &str) -> usize {
        self.api
            .targets()
            .iter()
            .filter(|target| *target == path)
            .count()
    }
}

fn sorted_changes(bench: &Bench) -> Vec<String> {
    let mut changes = bench.once().changes();
    changes.sort();
    changes
}

#[test]
fn the_recipe_finds_new_children_of_unchanged_parents_and_a_deletion_passes_down() {
    let tree = Tree::new(&[
        ("/projects", &["p", "q"]),
        ("/projects/p/tasks", &["t"]),
        ("/projects/q/tasks", &["u"]),
        ("/tasks/t/comments", &["c"]),
        ("/tasks/u/comments", &[]),
    ]);
    let bench = recipe("projects-tasks-comments", &tree.api);
    assert_eq!(
        sorted_changes(&bench),
        [
            r#"created ["p","t"]/c"#,
            "created p",
            "created p/t",
            "created q",
            "created q/u"
        ]
    );
    assert_eq!(tree.api.count(), 5);
    tree.set("/tasks/u/comments", &["d"]);
    assert_eq!(sorted_changes(&bench), [r#"created ["q","u"]/d"#]);
    assert_eq!(tree.api.count(), 10);

    tree.set("/projects", &["q"]);
    assert_eq!(
        sorted_changes(&bench),
        [r#"deleted ["p","t"]/c"#, "deleted p", "deleted p/t"]
    );
    assert_eq!(sorted_changes(&bench), NOTHING);
    assert_eq!(tree.api.count(), 16);
    tree.set("/projects", &["p", "q"]);
    assert_eq!(
        sorted_changes(&bench),
        [r#"created ["p","t"]/c"#, "created p", "created p/t"]
    );
}

#[test]
fn a_deletion_passes_through_a_child_without_deletes_and_starts_no_run() {
    let tree = Tree::new(&[("/", &["p"]), ("/p", &["t"]), ("/t", &["c"])]);
    let bench =
        Bench::new(&tree.config(&[DELETES, "sink = 'stdout'", &format!("{DELETES}\n{HOURLY}")]));
    bench.once();
    tree.set("/", &[]);
    assert_eq!(bench.once().changes(), [r#"deleted ["p","t"]/c"#]);
    bench.once();
    assert_eq!([tree.requests_for("/p"), tree.requests_for("/t")], [1, 1]);
}

#[test]
fn a_deletion_ends_the_revisits_below_a_child_that_was_reset() {
    let tree = Tree::new(&[("/", &["p"]), ("/p", &["t"]), ("/t", &["c"])]);
    let bench = Bench::new(&tree.config(&[DELETES, "", HOURLY]));
    bench.once();
    bench.poller(&["state", "reset", "s1"], 0);
    tree.set("/", &[]);
    bench.once();
    let before = tree.requests_for("/t");
    bench.once();
    assert_eq!(tree.requests_for("/t"), before);
}

#[test]
fn allowing_a_childs_deletions_holds_only_where_they_were_held_back() {
    let ids = Vec::from_iter((0..200).map(|id| id.to_string()));
    let ids = Vec::from_iter(ids.iter().map(String::as_str));
    let tree = Tree::new(&[("/", &["p", "q"]), ("/p", &ids), ("/q", &ids)]);
    let bench = Bench::new(&tree.config(&["", &format!("{DELETES}\n{HOURLY}")]));
    bench.once();
    tree.set("/p", &[]);
    bench.once_failing().says(&["for the parent key p"]);
    bench.poller(&["resync", "s1", "--allow-deletes"], 0);
    tree.set("/q", &[]);
    let run = bench.once_failing();
    run.says(&["key p: 200 deleted", "key q: nothing is deleted"]);
    assert_eq!(run.changes().len(), 200);
}

#[test]
fn turning_revisit_on_reaches_older_keys_and_no_other_consumer() {
    let tree = Tree::new(&[
        ("/", &["p", "gone"]),
        ("/p", &["t"]),
        ("/gone", &[]),
        ("/t", &[]),
    ]);
    let other = format!(
        "[sources.other]\nfor_each = 's'\nurl = '{}/other'\nempty = '404'\nsplit = '.[]'",
        tree.api.url
    );
    let bench = Bench::new(&(tree.config(&["sink = 'stdout'", "", ""]) + &other));
    bench.once();
    tree.set("/", &["p"]);
    tree.set("/t", &["c"]);
    bench.write(
        "poller.toml",
        tree.config(&["sink = 'stdout'", "", HOURLY]) + &other,
    );
    assert_eq!(
        bench.once().says(&["dropped 1 key"]).changes(),
        [r#"created ["p","t"]/c"#]
    );
    tree.set("/t", &["c", "d"]);
    assert_eq!(bench.once().changes(), [r#"created ["p","t"]/d"#]);
    assert_eq!(
        [tree.requests_for("/other"), tree.requests_for("/gone")],
        [2, 1]
    );
}

#[test]
fn revisits_are_spread_over_their_interval_and_go_on_after_a_kill() {
    let ids = Vec::from_iter((0..40).map(|id| id.to_string()));
    let tree = Tree::new(&[("/", &Vec::from_iter(ids.iter().map(String::as_str)))]);
    let bench = Bench::new(&tree.config(&["every = '1h'", "revisit = '8s'\nempty = '404'"]));
    bench.once();
    let revisited = || HashSet::<String>::from_iter(tree.api.targets().split_off(41));
    let poller = bench.start(&[]);
    wait_for(|| revisited().len() >= 10);
    drop(poller);
    assert!(revisited().len() < 40);
    let _poller = bench.start(&[]);
    wait_for(|| revisited().len() == 40);
    assert_eq!(tree.requests_for("/"), 1);
}

#[test]
fn a_key_that_keeps_failing_has_one_revisit_waiting_or_one_dead_letter() {
    let api = Server::new(|request| match request.path() {
        "/" => json!(rows(["away", "refused", "fine"])).into(),
        "/away" => Reply::empty(503),
        "/refused" => Reply::empty(422),
        _ => Reply::json("[]"),
    });
    let tree = Tree {
        api,
        ..Tree::new(&[])
    };
    let bench = Bench::new(&tree.config(&["", &format!("{HOURLY}\n{NO_RETRY}")]));
    for _ in 0..3 {
        bench.poller(&["run", "--once", "--drain", "1s"], 1);
    }
    let state = bench.state();
    let left = state["undelivered"].as_u64().unwrap() + state["dead_letters"].as_u64().unwrap();
    assert_eq!([left as usize, tree.requests_for("/fine")], [2, 3]);
}

#[test]
fn an_incremental_parents_quiet_keys_are_revisited_for_good() {
    let table = Table::new(vec![
        json!({"id": "quiet", "at": 1}),
        json!({"id": "busy", "at": 2}),
    ]);
    let tree = Tree::new(&[("/quiet", &["t"]), ("/busy", &[])]);
    let child = format!(
        "[sources.c]\nfor_each = 's'\nurl = '{}/{{{{ key }}}}'\nsplit = '.[]'\nkey = '.id'",
        tree.api.url
    );
    let bench = table.source(&[INCREMENTAL, "remember = '1ms'", &child, HOURLY]);
    bench.polls(4);
    tree.set("/quiet", &["t", "u"]);
    assert_eq!(bench.once().changes(), ["created quiet/u"]);
}

#[test]
fn skip_existing_holds_only_for_the_parents_of_the_first_poll() {
    let skip = "skip_existing = true";
    for (parent, child, first_poll) in [
        (skip, skip, &NOTHING[..]),
        ("", skip, &NOTHING),
        (skip, "", &NOTHING),
        (skip, "skip_existing = false", &["created p/t"]),
    ] {
        let tree = Tree::new(&[("/", &["p"]), ("/p", &["t"]), ("/q", &["v"])]);
        let bench = Bench::new(&tree.config(&[parent, &format!("{child}\n{HOURLY}")]));
        assert_eq!(bench.once().changes(), first_poll);
        tree.set("/", &["p", "q"]);
        tree.set("/p", &["t", "u"]);
        assert_eq!(sorted_changes(&bench), ["created p/u", "created q/v"]);
    }
}

#[test]
fn a_child_is_reset_and_resent_beside_a_running_poller() {
    let tree = Tree::new(&[("/", &["p"]), ("/p", &["t"])]);
    let bench = Bench::new(&tree.config(&["every = '1h'", "revisit = '1000h'"]));
    let _poller = bench.start(&[]);
    let changes = || bench.file("stdout").changes();
    wait_for(|| changes().len() == 1);
    bench.poller(&["resync", "s1", "--resend"], 0);
    wait_for(|| changes().len() == 2);
    bench
        .poller(&["state", "reset", "s1"], 0)
        .says(&["are forgotten"]);
    bench.poller(&["resync", "s1"], 0);
    wait_for(|| changes().len() == 3);
    assert_eq!(changes(), ["created p/t", "updated p/t", "created p/t"]);
}
