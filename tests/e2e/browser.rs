//! The web page, in Chromium.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::bench::*;
use crate::chromium::*;
use crate::client::ADMIN;
use crate::databases::{PASSWORD, Postgres};
use crate::server::*;
use crate::site::*;
use crate::timeline::Timeline;

const MARKUP: &str = "<img src=x onerror=document.title='taken'>";

fn source(name: &str, url: &str, lines: &str) -> String {
    format!("[sources.{name}]\nurl = '{url}'\nevery = '1h'\n{SPLIT}\n{lines}\n")
}

/// Returns a number that a test changes, and an API whose answers go by it.
fn api_in_stages(
    script: impl Fn(usize, &Request) -> Reply + Send + Sync + 'static,
) -> (Arc<AtomicUsize>, Server) {
    let stage = Arc::new(AtomicUsize::new(0));
    let shared = stage.clone();
    let api = Server::new(move |request| script(shared.load(SeqCst), request));
    (stage, api)
}

fn items(items: impl IntoIterator<Item = Value>) -> Reply {
    json!({"items": Vec::from_iter(items)}).into()
}

#[test]
#[ignore = "needs chromium, chromium-driver and postgresql"]
fn the_page_tells_the_same_of_two_nodes() {
    let server = Postgres::start();
    let url = server
        .url()
        .replace("${PASSWORD}", &PASSWORD.replace('@', "%40"));
    let output = Command::new(std::env::current_exe().unwrap())
        .args([
            "browser::",
            "--ignored",
            "--skip=of_two_nodes",
            "--test-threads=2",
        ])
        .env("TEST_STATE_URL", url)
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{report}");
    let states = server.query("SELECT count(*) FROM pg_tables WHERE tablename = 'leases'");
    assert!(report.contains(&format!("{states} passed")), "{report}");
}

#[test]
#[ignore = "needs chromium and chromium-driver"]
fn an_operator_finds_a_lost_item_and_mends_it_by_keyboard() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let api = Server::new(move |request| {
        match request.path() {
        "/orders" => json!({"items": [{"id": "A-1", "at": "2026-01-01T08:00:00Z"}, {"id": MARKUP, "at": "2026-01-01T09:00:00Z"}]}).into(),
        "/hook" if request.body.contains("img") && !mended.load(SeqCst) => Reply::json(MARKUP).status(422),
        "/tickets" => Reply::json(MARKUP).status(403),
        _ => Reply::json("{}"),
    }
    });
    let config = format!(
        "{ADMIN}token = 'open-sesame'
        [sources.orders]
        url = '{0}/orders'
        every = '1h'
        {SPLIT}
        key = '.id | debug'
        watermark = '.at'
        sink = 'billing'
        [sources.tickets]
        url = '{0}/tickets'
        [sources.export]
        url = '{0}/export'
        until = 'true'
        await_signal = true
        [sinks.billing]
        kind = 'http'
        url = '{0}/hook'",
        api.url
    );
    let mut site = Site::of(Bench::new(&config), "me:open-sesame@");
    let Site { browser, bench, .. } = &site;
    browser.wait_in(SUMMARY, "Dead letters\n1");
    browser.wait_in("h1", "1 source is not keeping up");
    browser.wait_for(MARKUP);
    browser.wait_for("3 items");
    browser.look("overview");

    browser.at("Find a source", "ord");
    browser.wait_for("1 to 1 of 1");
    browser.at("orders", ENTER);
    browser.at("Pause", ENTER);
    browser.at("Resume", ENTER);
    browser.at("Poll now", ENTER);
    // It comes with no key pressed.
    browser.wait_for("0 new, 2 skipped");
    browser.at("An item's key", &format!("{MARKUP}{ENTER}"));
    browser.wait_for("It is in a dead letter for billing.");
    browser.at("2 new", ENTER);
    browser.wait_for("Module log");
    browser.look("source");

    browser.at("Dead letters", ENTER);
    browser.at("orders → billing", ENTER);
    browser.wait_for("Reply");
    browser.look("dead");
    is_mended.store(true, SeqCst);
    let tries = || {
        api.requests()
            .iter()
            .filter(|request| request.path() == "/hook")
            .count()
    };
    let before = tries();
    browser.type_keys(&format!("{TAB}{ENTER}"));
    browser.wait_for("1 dead letter queued again.");
    wait_for(|| tries() == before + 1);

    browser.at("Overview", ENTER);
    browser.at("export", ENTER);
    browser.at("Complete", ENTER);
    wait_for(|| bench.file("stdout").events().len() == 1);
    assert_eq!(
        browser.send("se/log", json!({"type": "browser"})),
        json!([])
    );
    site.look_at_refusal();
    site.nodes.clear();
    site.browser.wait_for("poller does not answer");
}

#[test]
#[ignore = "needs chromium and chromium-driver"]
fn copies_are_one_row_that_leads_to_each_with_its_progress() {
    let timeline = Timeline::with_fault(0..10, |request, day| {
        (day == 5 && request.path() == "/slow").then(|| Reply::json("{}").fault(Fault::Stall))
    });
    let url = format!("{}/${{each.path}}", timeline.api.url);
    let each = "each = { a.path = 'quick', b.path = 'slow', c.paht = 'wrong' }";
    let bench = Bench::source(&url, &[&timeline.keys(), each, ADMIN]);
    let site = Site::of(bench, "");
    let browser = &site.browser;
    browser.wait_for("Copies: 1 active, 1 failing");
    browser.wait_for("One entry is wrong");
    browser.look("groups");
    browser.click(SOURCES, "s");
    browser.wait_in(SUMMARY, "s@b: no answer has come for");
    browser.look("group");
    browser.click(SUMMARY, "1 failing");
    browser.wait_in(SOURCES, "1 to 1 of 1");
    browser.wait_for("history 49% done");
    assert!(!browser.text(SOURCES).contains("left"));
    browser.look("copies");
}

#[test]
#[ignore = "needs chromium and chromium-driver"]
fn what_refuses_hangs_or_is_frozen_is_trouble_everywhere() {
    let api = Server::new(|request| match request.path() {
        "/items" => items([json!({"id": 1})]),
        "/refuses" => Reply::json("no such field").status(422),
        _ => Reply::json("{ }").fault(Fault::Stall),
    });
    let url = |path| format!("{}/{path}", api.url);
    let site = Site::new(
        &[
            source("fine", &url("items"), ""),
            source("refused", &url("items"), "sink = 'picky'"),
            source("unheard", &url("items"), "sink = 'mute'"),
            source("hanging", &url("hangs"), ""),
            webhook("picky", &url("refuses")),
            webhook("mute", &url("hangs")),
        ]
        .concat(),
    );
    let browser = &site.browser;
    browser.wait_in("h1", "2 sources and 2 sinks are not keeping up");
    browser.wait_in(
        "[data-key=picky]",
        "422 Unprocessable Entity: no such field",
    );
    browser.wait_in("[data-key=mute]", "no answer has come for");
    browser.wait_in("[data-key=hanging]", "no answer has come for");
    browser.wait_in("[data-key=unheard]", "its events wait for the sink mute");
    browser.look("trouble");
    for (name, health, is_healthy) in [
        ("fine", "active", 1.0),
        ("unheard", "stalled", 0.0),
        ("hanging", "failing", 0.0),
    ] {
        assert_eq!(site.state(name)["health"], health);
        let metric = format!("poller_source_healthy{{source=\"{name}\"}}");
        assert_eq!(site.admin.metric(&metric), Some(is_healthy), "{name}");
    }
    let metric = site.admin.metric("poller_sink_healthy{sink=\"picky\"}");
    assert_eq!(metric, Some(0.0));
    let text = site.bench.poller(&["state"], 0).stdout;
    assert!(
        text.contains("sink picky: its last event is a dead letter"),
        "{text}"
    );

    browser.resize(375, 500);
    browser.evaluate("scrollTo(0, 900)");
    site.nodes.iter().for_each(|node| node.send(Signal::STOP));
    browser.wait_in("#trouble", "poller does not answer");
    assert_eq!(browser.text("h1"), "Not known");
    browser.wait_until("scrollY > 500 && trouble.getBoundingClientRect().top === 0");
    browser.look("frozen");
    wait_for(|| site.state("fine")["health"] == "stalled");
    let text = site.bench.poller(&["state"], 0).stdout;
    assert!(text.contains("has shown no sign of life for"), "{text}");
    site.nodes.iter().for_each(|node| node.send(Signal::CONT));
    browser.wait_in("[data-key=fine]", "active");
    browser.wait_until("trouble.hidden");
}

/// Returns 2,000 sources that are not due for a long time, of which the last has the sink `down`.
fn many_sources(url: &str) -> String {
    let mut config = webhook("down", &refusing_url());
    for number in 0..12 {
        config += &webhook(&format!("app{number}"), url);
    }
    for number in 0..2000 {
        let name = match number {
            1 => "long".repeat(24),
            _ => format!("s{number}"),
        };
        let sink = if number == 1999 { "down" } else { "app0" };
        config += &format!("[sources.{name}]\nurl = '{url}'\ncron = '@yearly'\nsink = '{sink}'\n");
    }
    config
}

#[test]
#[ignore = "needs chromium and chromium-driver"]
fn among_thousands_the_source_whose_sink_is_down_comes_first_and_places_are_kept() {
    let api = Server::always(json!({}));
    let site = Site::new(&many_sources(&api.url));
    let browser = &site.browser;
    site.poll("s1999");
    browser.wait_in(
        &format!("{SOURCES} tbody tr"),
        "s1999\nits events wait for the sink down",
    );
    browser.wait_in(&format!("{SINKS} tbody tr"), "down\ncannot connect");
    browser.look("thousands");
    browser.click(SINKS, "Next");
    browser.wait_in(SINKS, "6 to 10 of 13");
    browser.click(SOURCES, "down");
    wait_for(|| !browser.text(SINKS).contains("app"));
    browser.wait_in(SINKS, "cannot connect");
    site.open("");
    browser.wait_in(SOURCES, "1 to 50 of 2,000");
    browser.click(SINKS, "down");
    browser.wait_in(SOURCES, "1 to 1 of 1");
    browser.wait_in(SOURCES, "s1999");

    site.open("?offset=50");
    browser.wait_in(SOURCES, "51 to 100 of 2,000");
    browser.click(SOURCES, "Next");
    browser.wait_in(SOURCES, "101 to 150 of 2,000");
    browser.wait_until("Math.abs(document.activeElement.getBoundingClientRect().top) < 3");
    let row = browser.click(SOURCES, "s134");
    let is_at_row = format!(
        "(e => e.innerText === 's134' && Math.abs(e.getClientRects()[0].y - {}) < 3)(document.activeElement)",
        row["y"]
    );
    browser.wait_in("h1", "s134");
    // The banner about this pushes the list down while it is out of sight.
    site.bench.write("poller.toml", "[sources");
    site.nodes.iter().for_each(|node| site.bench.reload(node));
    browser.send("back", json!({}));
    browser.wait_for("The last reload was refused");
    browser.wait_until(&is_at_row);
    browser.send("refresh", json!({}));
    browser.wait_until(&is_at_row);

    browser.click(SOURCES, "active");
    browser.wait_in(SOURCES, "1 to 50 of 1,999");
    browser.at("Find a source", "s199");
    browser.wait_in(SOURCES, "1 to 10 of 10");
    browser.send("back", json!({}));
    browser.wait_in(SOURCES, "101 to 150 of 2,000");
    assert_eq!(
        browser.evaluate("document.querySelector('input').value"),
        ""
    );
    browser.send("forward", json!({}));
    browser.wait_in(SOURCES, "1 to 10 of 10");
    assert_eq!(
        browser.evaluate("document.querySelector('input').value"),
        "s199"
    );

    site.open("?q=s19&offset=500");
    browser.wait_in(SOURCES, "101 to 111 of 111");
    browser.resize(375, 400);
    browser.click(SOURCES, "s1998");
    browser.wait_in("h1", "s1998");
    assert_eq!(browser.evaluate("scrollY"), 0);
}

#[test]
#[ignore = "needs chromium and chromium-driver"]
fn the_status_of_a_chain_follows_its_runs() {
    let (stage, api) = api_in_stages(|stage, request| match (request.path(), stage) {
        ("/orders", _) => items([json!({"id": stage.min(1)})]),
        (_, 1) => Reply::empty(503),
        (_, 2) => Reply::empty(404),
        _ => items([json!({"id": "line"})]),
    });
    let site = Site::new(&format!(
        "{}[sources.lines]\nfor_each = 'orders'\nurl = '{}/lines'\n{SPLIT}\nkey = '.id'
        retry = {{ times = 1, delay = '100ms', max_delay = '100ms' }}",
        source("orders", &format!("{}/orders", api.url), "key = '.id'"),
        api.url
    ));
    let browser = &site.browser;
    let is_healthy = || site.admin.metric("poller_source_healthy{source=\"lines\"}") == Some(1.0);
    wait_for(|| site.state("lines")["last_success"].is_string());
    let last_success = site.state("lines")["last_success"].take();
    site.open("sources/lines");
    stage.store(1, SeqCst);
    site.poll("orders");
    browser.wait_in(SUMMARY, "503 Service Unavailable");
    browser.wait_in(".status", "failing");

    stage.store(2, SeqCst);
    browser.wait_in(
        SUMMARY,
        "its last run is a dead letter: page 1: the server answered 404",
    );
    browser.wait_in(SUMMARY, "Dead letters\n1");
    assert!(browser.text(SUMMARY).contains(" ago") && !is_healthy());
    let state = site.state("lines");
    assert_eq!(
        json!([
            state["health"],
            state["dead_letters"],
            state["last_success"]
        ]),
        json!(["failing", 1, last_success])
    );
    for source in ["orders", "lines"] {
        let expected = "The run of lines for this key has failed, and is a dead letter.";
        assert!(!site.look_up(source, "1", expected).contains("delivered"));
    }
    browser.look("chain");

    stage.store(3, SeqCst);
    browser.click("main", "Retry");
    wait_for(|| site.state("lines")["last_success"] != last_success);
    browser.wait_in(".status", "active");
    assert!(!browser.text(SUMMARY).contains("404") && is_healthy());
}

#[test]
#[ignore = "needs chromium and chromium-driver"]
fn a_lookup_follows_its_item_and_tells_each_true_story() {
    let (stage, api) = api_in_stages(|stage, request| match request.path() {
        "/orders" => items(
            [
                json!({"id": "good", "at": 1}),
                json!({"id": "odd", "at": {}}),
                json!({"id": "odder", "at": {}, "of": "good"}),
                json!({"id": ["eu", 42], "at": 1}),
            ]
            .into_iter()
            .chain((stage > 0).then(|| json!({"id": "late", "at": 2}))),
        ),
        "/once" => items([json!({"id": "same", "stage": stage})]),
        _ => Reply::empty(422),
    });
    let url = |path| format!("{}/{path}", api.url);
    let site = Site::new(
        &[
            source("orders", &url("orders"), "key = '.id'\nwatermark = '.at'"),
            source("once", &url("once"), "key = '.id'\ndedupe = 'key'"),
            source("refused", &url("once"), "key = '.id'\nsink = 'picky'"),
            webhook("picky", &url("hook")),
        ]
        .concat(),
    );
    let browser = &site.browser;
    browser.wait_in(SUMMARY, "Dead letters\n3");
    site.look_up("orders", "late", "No poll has returned it");
    stage.store(1, SeqCst);
    site.poll("orders");
    browser.wait_in(STORY, "It has been delivered to the sinks");

    assert!(
        !site
            .look_up("orders", "good", "It has been delivered to the sinks")
            .contains("failed")
    );
    site.look_up(
        "orders",
        "[\"eu\", 42]",
        "[\"eu\",42]: The last successful poll returned it. It has been delivered",
    );
    site.look_up(
        "orders",
        " odd",
        "odd: A hook failed on it, so it was set aside",
    );
    browser.click("main", "Retry");
    browser.wait_in(STORY, "That dead letter was retried");
    site.poll("once");
    site.look_up(
        "once",
        "same",
        "every later item with this key is skipped, even if it has changed",
    );
    browser.wait_for("skip, its key has been seen.");

    site.bench.poller(&["dead", "drop", "--all"], 0);
    for (source, key) in [("refused", "same"), ("orders", "odder")] {
        let story = site.look_up(source, key, "its dead letter was dropped");
        assert!(
            !story.contains("delivered") && !story.contains("No poll"),
            "{story}"
        );
    }
}

#[test]
#[ignore = "needs chromium and chromium-driver"]
fn one_of_hundreds_of_dead_letters_is_found_and_retried() {
    let item = |id| json!({"id": id, "at": if id == 0 { json!(1) } else { json!({}) }, "to": format!("Town {}", id % 100)});
    let api = Server::always(items((0..=300).map(item)));
    let site = Site::new(&source("s", &api.url, "key = '.id'\nwatermark = '.at'"));
    let browser = &site.browser;
    browser.wait_in("h1", "Keeping up, with 300 dead letters");
    browser.click(SUMMARY, "300");
    browser.wait_for("1 to 20 of 300");
    browser.click("main", "Next");
    browser.wait_in("summary code", "21");
    browser.look("letters");
    browser.at("Find a key or a text", "27");
    browser.wait_for("1 to 13 of 13");
    assert_eq!(browser.text("summary code"), "27");

    site.open("dead?q=town+99");
    browser.wait_for("1 to 3 of 3");
    browser.click("main", "Retry these");
    browser.wait_for("3 dead letters queued again.");
    site.look_up("s", "271", "set aside");
    browser.click("main", "dead letter 271");
    browser.wait_in("details[open]", "Town 71");
    browser.click("details", "Retry");
    browser.wait_in("h1", "0 dead letters");
    wait_for(|| site.bench.file("stdout").events().len() == 5);
    let ids = site.bench.file("stdout").data();
    let ids = Vec::from_iter(ids.as_array().unwrap().iter().map(|item| &item["id"]));
    assert_eq!(json!(ids), json!([0, 99, 199, 299, 271]));
}

#[test]
#[ignore = "needs chromium and chromium-driver"]
fn a_button_keeps_its_meaning_and_an_open_poll_stays() {
    let (stage, api) =
        api_in_stages(|stage, _| json!({"done": stage > 0, "items": ["the report"]}).into());
    let site = Site::new(&source(
        "job",
        &api.url,
        "until = '.done'\nawait_signal = true",
    ));
    let browser = &site.browser;
    site.open("sources/job");
    let pause = browser.click(SUMMARY, "Pause");
    browser.wait_in(".status", "paused");
    // This is the second click of a double click, as late as it can come.
    browser.click_at(&pause);
    browser.wait_until("document.querySelector('[data-key=Resume]').ariaDisabled === 'false'");
    // Nor does a second click count if the page has moved another button under it.
    browser.evaluate("document.querySelector('[data-key=Resume]').dispatchEvent(new MouseEvent('click', {detail: 2, bubbles: true}))");

    browser.click("[data-key=polls]", "");
    let opened = browser.evaluate("document.querySelector('details[open]').dataset.key");
    let started = opened.as_str().unwrap().split(' ').next().unwrap();
    wait_for(|| {
        site.poll("job");
        !site.admin.get("/api/sources/job")["polls"]
            .to_string()
            .contains(started)
    });
    browser.wait_for("Paused while one is open");
    let shown = browser.text(SUMMARY);
    wait_for(|| browser.text(SUMMARY) != shown);
    assert_eq!(
        browser.evaluate("document.querySelector('details[open]').dataset.key"),
        opened
    );
    assert_eq!(site.state("job")["paused"], true);

    browser.at("Poll now", "");
    stage.store(1, SeqCst);
    browser.type_keys(ENTER);
    browser.wait_for("Complete will release 1 event");
    browser.wait_in("[data-key=held]", "the report");
    browser.type_keys(ENTER);
    browser.look("waiting");
    assert_eq!(
        browser.evaluate("document.activeElement.innerText"),
        "Poll now"
    );
    assert_eq!(site.state("job")["status"], "waiting");
}

#[test]
#[ignore = "needs chromium and chromium-driver"]
fn poll_now_says_why_it_has_to_wait_and_until_when() {
    let busy = || Server::always(Reply::empty(503).header("Retry-After", "600"));
    let (retried, given_up) = (busy(), busy());
    let large = Server::new(|request| items([json!([request.number, "x".repeat(100_000)])]));
    let bench = Bench::new(
        &[
            source("retrying", &retried.url, ""),
            source("pausing", &given_up.url, NO_RETRY),
            source("full", &large.url, "sink = 'down'"),
            webhook("down", &refusing_url()),
            ADMIN.into(),
        ]
        .concat(),
    );
    let config = bench.file("poller.toml").stdout;
    let table = if config.contains("[state]") {
        ""
    } else {
        "[state]"
    };
    bench.write(
        "poller.toml",
        format!("{config}{table}\nmax_outbox = '64KiB'\n"),
    );
    let site = Site::of(bench, "");
    let browser = &site.browser;
    browser.wait_in("[data-key=full]", "stalled");
    site.poll("full");
    for (name, next_poll, reason) in [
        ("retrying", "in 9m", "page 1: the server answered 503"),
        (
            "pausing",
            "It waits until",
            "the server has asked for a pause",
        ),
        (
            "full",
            "when there is room",
            "its undelivered events and dead letters fill",
        ),
    ] {
        site.open(&format!("sources/{name}"));
        browser.wait_in("h1", name);
        browser.wait_in(SUMMARY, next_poll);
        browser.click(SUMMARY, "Poll now");
        browser.wait_in("#notice", reason);
        assert!(
            browser
                .text("#notice")
                .starts_with("The poll has to wait until ")
        );
        browser.look(name);
    }
    assert!(site.state("pausing")["hold"]["until"].is_string());
    assert_eq!(given_up.count(), 1);
}

#[test]
#[ignore = "needs chromium and chromium-driver"]
fn changes_show_by_kind_and_so_do_deletions_that_are_held_back() {
    let (stage, api) = api_in_stages(|stage, _| {
        let item = |id| json!({"id": id, "stage": if id < 3 { stage } else { 0 }});
        items((0..[300, 298, 50][stage]).map(item))
    });
    let site = Site::new(&source("s", &api.url, "key = '.id'\ndeletes = true"));
    let browser = &site.browser;
    site.open("sources/s");
    browser.wait_in("figcaption", "300 new");
    stage.store(1, SeqCst);
    site.poll("s");
    browser.wait_in("figcaption", "3 updated");
    browser.wait_in("figcaption", "2 deleted");
    browser.wait_in("summary", "0 new, 3 updated, 2 deleted");
    stage.store(2, SeqCst);
    site.poll("s");
    browser.wait_for("Deletions held back: 248");
    browser.click(SUMMARY, "Pause");
    browser.wait_in(".status", "paused");
    site.bench.poller(&["resync", "s", "--allow-deletes"], 0);
    browser.wait_for("A resync is requested.");
    browser.look("changes");
    browser.click(SUMMARY, "Resume");
    browser.wait_in("figcaption", "250 deleted");
}
