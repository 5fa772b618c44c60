//! `include`, and the copies that `each` makes.

use std::fs;

use serde_json::json;

use crate::bench::*;
use crate::client::*;
use crate::server::*;

/// Answers with one item that has the request's path and token.
pub fn echo_api() -> Server {
    Server::new(|request| {
        let token = request.header("x-token").unwrap_or_default();
        json!({"items": [{"id": request.path(), "at": request.path().len(), "token": token.len()}]})
    })
}

/// Returns a bench whose source `s` has a copy for each file in `shops`, of which there are these.
pub fn shops(api: &Server, names: &[&str], lines: &[&str]) -> Bench {
    let own = [
        "each = 'shops/*.toml'\nheaders.x-token = '${each.token}'\nkey = '.id'\nwatermark = '.at'",
        SPLIT,
        SINCE,
    ];
    let url = format!("{}/${{each.name}}", api.url);
    let bench = Bench::source(&url, &[&own, lines].concat());
    fs::create_dir(bench.path("shops")).unwrap();
    for name in names {
        add_shop(&bench, name);
    }
    bench
}

pub fn add_shop(bench: &Bench, name: &str) {
    bench.write(
        &format!("shops/{name}.toml"),
        format!("token = 'token-of-{name}'"),
    );
}

pub fn sorted_sources(outcome: &Outcome) -> Vec<String> {
    let source = |event: serde_json::Value| event["source"].as_str().unwrap().to_owned();
    let mut sources = Vec::from_iter(outcome.events().into_iter().map(source));
    sources.sort();
    sources
}

#[test]
fn included_files_have_their_own_paths_and_a_name_may_be_defined_once() {
    let api = echo_api();
    let bench = Bench::new("include = ['conf.d/*.toml']");
    bench
        .poller(&["check"], 2)
        .says(&["poller.toml:1", "`conf.d/*.toml`: no file matches"]);
    fs::create_dir(bench.path("conf.d")).unwrap();
    let source = format!(
        "[sources.a]\nurl = '{}'\nheaders.x-token = '${{file:token}}'",
        api.url
    );
    bench.write("conf.d/token", "beside");
    bench.write(
        "conf.d/a.toml",
        format!("\u{FEFF}{}", source.replace('\n', "\r\n")),
    );
    bench.write("conf.d/.a.toml", "an editor's own file");
    bench
        .command(&["run", "--once", "--config", "../poller.toml"])
        .current_dir(bench.path("conf.d"))
        .output()
        .unwrap();
    assert_eq!(api.requests()[0].header("x-token"), Some("beside"));
    bench.write("conf.d/b.toml", format!("\n{source}"));
    bench
        .poller(&["check"], 2)
        .says(&["conf.d/b.toml:2", "already defined at conf.d/a.toml:1"]);
}

#[test]
fn the_variable_names_the_config_unless_the_option_does() {
    let bench = Bench::new("broken").with_variable("POLLER_CONFIG", "other.toml");
    bench.write("other.toml", "sources.s.url = 'http://127.0.0.1:1'");
    bench.poller(&["check"], 0);
    bench.poller(&["check", "--config", "poller.toml"], 2);
}

#[test]
fn each_copy_has_its_own_state_and_a_command_takes_one_or_all() {
    let api = echo_api();
    let bench = shops(&api, &["eu", "usa"], &[]);
    assert_eq!(
        sorted_sources(&bench.poller(&["run", "--once", "s@eu"], 0)),
        ["s@eu"]
    );
    assert_eq!(
        sorted_sources(&bench.poller(&["run", "--once", "s"], 0)),
        ["s@usa"]
    );
    let state = bench.poller(&["state", "--json"], 0).events().remove(0);
    assert_eq!(
        [&state["s@eu"]["watermark"], &state["s@usa"]["watermark"]],
        [3, 4]
    );
    for request in api.requests() {
        let token = format!("token-of-{}", &request.path()[1..]);
        assert_eq!(request.header("x-token"), Some(&*token));
    }
    bench.poller(&["state", "reset", "s@usa"], 0);
    assert_eq!(sorted_sources(&bench.once()), ["s@usa"]);
    bench.poller(&["state", "reset", "s"], 0);
    assert_eq!(sorted_sources(&bench.once()), ["s@eu", "s@usa"]);
    bench
        .poller(&["try", "s@ue"], 2)
        .says(&["did you mean `s@eu`"]);
}

#[test]
fn a_value_of_an_entry_is_never_code() {
    let api = Server::always(json!({}));
    let value = r#"{{ 1 + 1 }}" + "\(2)&a=$${HOME}"#;
    let bench = Bench::source(
        &api.url,
        &[
            &format!("each.a.value = '{value}'"),
            "query.q = '{{ page }} ${each.value}'\nsplit = '\"${each.value}\"'",
        ],
    );
    let text = value.replace("$$", "$");
    assert_eq!(bench.once().data(), json!([text]));
    assert_eq!(api.requests()[0].query("q"), Some(format!("1 {text}")));
}

#[test]
fn a_field_that_no_entry_has_names_the_cause() {
    for (each, cause) in [
        (
            "each = ['eu']",
            "the entries of a list have only `${each.name}`",
        ),
        (
            "each.eu.token = 'a'",
            "no `tokn` for `${each.tokn}`; did you mean `token`?",
        ),
    ] {
        let bench = Bench::source("http://127.0.0.1:1", &[each, "query.t = '${each.tokn}'"]);
        bench.poller(&["check"], 2).says(&["poller.toml:4", cause]);
    }
}

#[test]
fn copies_that_differ_in_their_hooks_or_schedule_share_neither() {
    let api = Server::always(json!([{"in": "a"}, {"in": "b"}, {"in": "b", "too": 1}]));
    let lines = [
        "each = { a = { every = '1m' }, b = { every = '2m' } }\nevery = '${each.every}'",
        "split = '.[] | select(.in == \"${each.name}\")'",
        ADMIN,
    ];
    let bench = Bench::source(&api.url, &lines);
    let _poller = bench.start(&[]);
    wait_for(|| sorted_sources(&bench.file("stdout")) == ["s@a", "s@b", "s@b"]);
    let interval = Client::of_admin(&bench, 1).metric("poller_interval_seconds{source=\"s@b\"}");
    assert_eq!(interval, Some(120.0));
}

#[test]
fn a_wrong_entry_fails_alone_and_keeps_its_state() {
    let api = echo_api();
    let bench = shops(&api, &["a"], &[]);
    bench.once();
    add_shop(&bench, "b");
    for (content, cause) in [
        ("token = '${NOT_SET}'", "NOT_SET is not set"),
        ("tokn = 'x'", "has no `token`"),
        ("token = 'sesame-0123456789", "not valid TOML"),
    ] {
        bench.write("shops/a.toml", content);
        let check = bench.poller(&["check"], 2);
        assert!(
            !check
                .says(&["shops/a.toml", cause])
                .stderr
                .contains("sesame")
        );
        let state = bench.poller(&["state", "--json"], 0).events().remove(0);
        assert_eq!(state["s@a"]["watermark"], 2);
        assert!(state["s@a"]["last_error"].is_string());
        let asked = api.count();
        bench.once_failing().says(&["shops/a.toml", cause]);
        assert_eq!(
            Vec::from_iter(api.requests()[asked..].iter().map(Request::path)),
            ["/b"]
        );
    }
    add_shop(&bench, "a");
    assert_eq!(bench.once().data(), json!([]));
}

#[test]
fn copies_of_a_connection_have_their_own_logins_and_a_chain_follows_them() {
    let api = Server::new(|request| match request.path().ends_with("/login") {
        true => json!({"access_token": format!("granted-{}", request.number), "expires_in": 3600}),
        false => json!({"id": request.path()}),
    });
    let bench = Bench::new(&format!(
        "[connections.shop]
        each = ['eu', 'us']
        base_url = '{0}/${{each.name}}'
        auth = {{ kind = 'oauth2', token_url = '{0}/login', client_id = 'app', client_secret = 'secret' }}
        [sources.orders]
        connection = 'shop'
        url = '/orders'
        split = '.'
        key = '.id'
        [sources.lines]
        for_each = 'orders'
        connection = 'shop'
        url = '/lines'
        split = '.'
        key = '.id'",
        api.url
    ));
    let outcome = bench.once();
    let mut changes = outcome.changes();
    changes.sort();
    assert_eq!(
        changes,
        [
            "created /eu/orders//eu/lines",
            "created /us/orders//us/lines"
        ]
    );
    assert_eq!(sorted_sources(&outcome), ["lines@eu", "lines@us"]);
    let requests = api.requests();
    let token = |path| {
        let request = requests.iter().find(|request| request.path() == path);
        request.unwrap().header("authorization").unwrap()
    };
    assert_eq!(
        [token("/eu/orders"), token("/us/orders")],
        [token("/eu/lines"), token("/us/lines")]
    );
    assert_ne!(token("/eu/orders"), token("/us/orders"));
}

#[test]
fn a_rate_limit_is_each_copys_own_only_if_the_connection_has_each() {
    let api = Server::always(json!({}));
    let each = "each = ['a', 'b', 'c']";
    let config = |of_connection: &str, of_source: &str, rate: &str| {
        Bench::new(&format!(
            "[connections.c]\n{of_connection}\nbase_url = '{}'\nrate_limit = '{rate}'
            [sources.s]\n{of_source}\nconnection = 'c'",
            api.url
        ))
    };
    config("", each, "1/300ms").once();
    assert!(api.gaps().iter().all(|gap| *gap >= 300), "{:?}", api.gaps());
    let bench = config(each, "", "1/h");
    let _poller = bench.start(&[]);
    wait_for(|| api.count() == 6);
}

#[test]
fn the_state_the_page_and_the_metrics_sum_up_many_copies() {
    let api = Server::new(|request| {
        Reply::json("{}").status(if request.path() == "/7" { 403 } else { 200 })
    });
    let each = format!("each = {}\nevery = '1h'", json!(Vec::from_iter(0..30)));
    let url = format!("{}/${{each.name}}", api.url);
    let bench = Bench::source(&url, &[&each, ADMIN, "max_copies_in_metrics = 29"]);
    let poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    wait_for(|| admin.metric("poller_polls_total{source=\"s\"}") == Some(30.0));
    assert!(!admin.ask("GET", "/metrics", &[], "").1.contains("s@"));
    let copies = || admin.get("/api/overview")["sources"][0]["copies"].take();
    wait_for(|| copies() == json!({"active": 29, "failing": 1}));
    assert_eq!(admin.get("/api/overview?q=s@2")["matches"], 11);

    let table = bench.poller(&["state"], 0).stdout;
    assert!(
        table.contains("  s@7 ") && table.contains("29 more") && !table.contains("s@8"),
        "{table}"
    );
    assert!(
        bench
            .poller(&["state", "--all"], 0)
            .stdout
            .contains("  s@8 ")
    );

    admin.post("/api/sources/s/poll");
    wait_for(|| admin.metric("poller_polls_total{source=\"s\"}") == Some(60.0));

    bench.edit(&url, &[&each, ADMIN]);
    bench.reload(&poller);
    assert_eq!(
        admin.metric("poller_poll_failures_total{source=\"s@7\"}"),
        Some(2.0)
    );
}

#[test]
fn a_source_that_sleeps_among_many_wakes_for_its_poll_and_for_commands() {
    let api = echo_api();
    let names = Vec::from_iter((0..150).map(|number| number.to_string()));
    let bench = shops(
        &api,
        &Vec::from_iter(names.iter().map(String::as_str)),
        &["every = '1h'", ADMIN],
    );
    bench.once();
    let poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    let targets = || api.targets().split_off(150);
    admin.post("/api/sources/s@149/poll");
    wait_for(|| targets() == ["/149?since=4"]);
    bench.poller(&["state", "reset", "s@20"], 0);
    wait_for(|| targets() == ["/149?since=4", "/20"]);
    wait_for(|| sorted_sources(&bench.file("stdout")) == ["s@20"]);

    let config = fs::read_to_string(bench.path("poller.toml")).unwrap();
    fs::write(bench.path("poller.toml"), config.replace("'1h'", "'17s'")).unwrap();
    bench.reload(&poller);
    wait_for(|| {
        targets()
            .iter()
            .filter(|target| *target == "/20?since=3")
            .count()
            == 2
    });
    let requests = api.requests();
    let times = Vec::from_iter(requests.iter().filter(|request| request.path() == "/20"));
    assert!((times[3].at - times[2].at).as_secs() >= 16);
    assert_eq!(bench.file("stdout").events().len(), 1);
}

#[test]
fn a_secret_within_a_value_of_an_entry_is_hidden() {
    let api = Server::always(json!(["supersecret-123456"]));
    let lines = ["each.a.path = 'hooks/${secret:PART}/v1'\nsplit = '.[]'"];
    let bench = Bench::source(&format!("{}/${{each.path}}", api.url), &lines);
    let outcome = bench.with_variable("PART", "supersecret-123456").once();
    assert_eq!(outcome.data(), json!(["${PART}"]));
}

#[test]
fn a_mistake_that_fails_every_entry_is_one_error_of_the_config() {
    let bench = shops(
        &echo_api(),
        &["a", "b"],
        &["headers.region = '${each.regoin}'"],
    );
    let outcome = bench.poller(&["run", "--once"], 2);
    assert_eq!(
        outcome
            .says(&["all 2 entries"])
            .stderr
            .matches("no `regoin`")
            .count(),
        1
    );
    let unused = "sources.s.url = 'http://127.0.0.1:1'\n[connections.c]\neach = ['a']\nbogus = 1";
    Bench::new(unused)
        .poller(&["check"], 2)
        .says(&["unknown key `bogus`"]);
}

#[test]
fn a_spent_quota_pauses_only_the_copies_with_the_same_credentials() {
    let api = Server::new(|request| match request.path() {
        "/spent" => Reply::empty(429).header("Retry-After", "600"),
        _ => json!({"items": []}).into(),
    });
    let bench = shops(&api, &["spent", "other"], &["every = '20ms'"]);
    let _poller = bench.start(&[]);
    bench.wait_for_log("quota is spent");
    let asked = api.count();
    wait_for(|| api.count() > asked + 5);
}

#[test]
fn a_reload_gives_a_copy_what_its_parent_now_says_of_skip_existing() {
    let api = Server::always(json!({"id": 1}));
    let child = format!(
        "[sources.child]\nfor_each = 's'\neach = ['a']\nurl = '{}'\nsplit = '.'\nkey = '.id'",
        api.url
    );
    let parent = "split = '.'\nkey = '.id'\nevery = '1h'";
    let bench = Bench::source(&api.url, &[parent, "skip_existing = true", &child]);
    let poller = bench.start(&[]);
    bench.wait_for_log("polling 1 source");
    bench.edit(&api.url, &[parent, &child]);
    bench.reload(&poller);
    assert!(bench.log().contains("0 added, 2 changed"));
}

#[test]
fn a_definitions_name_covers_the_dead_letters_of_a_copy_that_is_gone() {
    let api = Server::always(json!({"items": [{"id": 1, "at": 1}, {"at": 1}]}));
    let bench = shops(&api, &["a", "b"], &[]);
    bench.once_failing();
    fs::remove_file(bench.path("shops/b.toml")).unwrap();
    assert!(
        bench
            .poller(&["dead", "list", "s"], 0)
            .stdout
            .contains("s@b")
    );
}

#[test]
fn a_source_that_sleeps_remembers_the_address_that_has_failed() {
    let (bad, good) = (Server::always(Reply::empty(503)), Server::always(json!({})));
    let bench = Bench::new(&format!(
        "[sources.s]\nbase_url = ['{}', '{}']\nevery = '1h'\n{NO_RETRY}\n{ADMIN}
        [sources.idle]\neach = {}\nurl = '{1}'\ncron = '0 0 29 2 *'",
        bad.url,
        good.url,
        json!(Vec::from_iter(0..101))
    ));
    let _poller = bench.start(&[]);
    let admin = Client::of_admin(&bench, 1);
    bench.wait_for_log("503");
    admin.post("/api/sources/s/poll");
    wait_for(|| good.count() == 1);
    assert_eq!(bad.count(), 1);
}
