//! The web page, in Chromium. With `SCREENSHOTS=DIR` it also saves each view.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::bench::*;
use crate::client::*;
use crate::programs::serve;
use crate::server::*;
use crate::timeline::Timeline;

const MARKUP: &str = "<img src=x onerror=document.title='taken'>";
const TAB: &str = "\u{E004}";
const ENTER: &str = "\u{E007}";

struct Browser {
    driver: Client,
    session: String,
    _process: Running,
}

impl Browser {
    fn open() -> Self {
        let (_process, url) = serve(|port| {
            let mut command = Command::new("chromedriver");
            command.arg(format!("--port={port}"));
            command
        });
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --no-proxy-server";
        let flags = Vec::from_iter(
            flags.split(' ').chain(
                rustix::process::geteuid()
                    .is_root()
                    .then_some("--no-sandbox"),
            ),
        );
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}}}});
        let driver = Client { url };
        let session = format!(
            "/session/{}",
            driver.json("POST", "/session", &wanted.to_string())["value"]["sessionId"]
                .as_str()
                .unwrap()
        );
        Self {
            driver,
            session,
            _process,
        }
    }

    #[track_caller]
    fn send(&self, command: &str, body: Value) -> Value {
        self.driver.json(
            "POST",
            &format!("{}/{command}", self.session),
            &body.to_string(),
        )["value"]
            .take()
    }

    fn evaluate(&self, expression: &str) -> Value {
        self.send(
            "execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        wait_for(|| {
            self.evaluate("document.body.innerText")
                .as_str()
                .unwrap()
                .contains(text)
        });
    }

    fn type_keys(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.send("actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)}]}));
    }

    /// By keyboard alone: goes on to the control with this text, and types.
    #[track_caller]
    fn at(&self, text: &str, keys: &str) {
        let is_there = || {
            self.evaluate("(e => e.tagName === 'BODY' || e.tagName === 'MAIN' ? '' : e.ariaLabel ?? e.innerText)(document.activeElement)").as_str().unwrap().contains(text)
        };
        wait_for(|| is_there() || (self.type_keys(TAB), false).1);
        self.type_keys(keys);
    }

    /// On a desk and a phone, in light and dark. Nothing may be wider than the screen.
    fn look(&self, view: &str) {
        let mut backgrounds = Vec::new();
        for (width, scheme) in [(375, "dark"), (1200, "light")] {
            let emulate = |cmd: &str, params| {
                self.send(
                    "goog/cdp/execute",
                    json!({"cmd": format!("Emulation.{cmd}"), "params": params}),
                )
            };
            let resize = |height| {
                emulate(
                    "setDeviceMetricsOverride",
                    json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}),
                )
            };
            emulate(
                "setEmulatedMedia",
                json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
            );
            resize(json!(400));
            resize(self.evaluate("document.documentElement.scrollHeight"));
            assert!(
                self.evaluate("document.documentElement.scrollWidth")
                    .as_u64()
                    .unwrap()
                    <= width,
                "{view} at {width}"
            );
            backgrounds.push(self.evaluate("getComputedStyle(document.body).backgroundColor"));
            if let Ok(folder) = std::env::var("SCREENSHOTS") {
                let picture = self.driver.get(&format!("{}/screenshot", self.session));
                std::fs::write(
                    format!("{folder}/{view}-{scheme}.png"),
                    BASE64_STANDARD
                        .decode(picture["value"].as_str().unwrap())
                        .unwrap(),
                )
                .unwrap();
            }
        }
        assert_ne!(backgrounds[0], backgrounds[1]);
        assert_eq!(self.evaluate("document.images.length"), 0);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.driver.ask("DELETE", &self.session, &[], "");
    }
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
    let bench = Bench::new(&config);
    let poller = bench.start(&[]);
    let (admin, browser) = (Client::of_admin(&bench, 1), Browser::open());
    browser.send(
        "url",
        json!({"url": admin.url.replace("//", "//me:open-sesame@")}),
    );
    browser.wait_for("1 source is not keeping up");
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
    browser.wait_for("It is in a dead letter.");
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
    drop(poller);
    browser.wait_for("poller does not answer");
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
    let _poller = bench.start(&[]);
    let (admin, browser) = (Client::of_admin(&bench, 1), Browser::open());
    browser.send("url", json!({"url": admin.url}));
    browser.wait_for("Copies: 2 active");
    browser.wait_for("One entry is wrong");
    browser.look("groups");
    browser.evaluate("document.querySelector('tbody a').click()");
    browser.wait_for("s@b");
    browser.wait_for("history 49% done, about");
    browser.look("copies");
}
