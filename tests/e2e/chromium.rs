//! Drives Chromium. With `SCREENSHOTS=DIR` it also saves each view that it looks at.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::bench::*;
use crate::client::*;
use crate::programs::serve;

pub const TAB: &str = "\u{E004}";
pub const ENTER: &str = "\u{E007}";

pub struct Browser {
    driver: Client,
    session: String,
    _process: Running,
}

impl Browser {
    pub fn open() -> Self {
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
        let browser = Self {
            driver,
            session,
            _process,
        };
        browser.resize(1200, 700);
        browser
    }

    #[track_caller]
    pub fn send(&self, command: &str, body: Value) -> Value {
        self.driver.json(
            "POST",
            &format!("{}/{command}", self.session),
            &body.to_string(),
        )["value"]
            .take()
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.send(
            "execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    pub fn go(&self, url: &str) {
        self.send("url", json!({"url": url}));
    }

    /// The text of the first element that matches, or nothing.
    pub fn text(&self, selector: &str) -> String {
        let text = self.evaluate(&format!(
            "document.querySelector({})?.innerText ?? ''",
            json!(selector)
        ));
        text.as_str().unwrap().into()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        self.wait_in("body", text);
    }

    #[track_caller]
    pub fn wait_in(&self, selector: &str, text: &str) {
        wait_for(|| self.text(selector).contains(text));
    }

    #[track_caller]
    pub fn wait_until(&self, expression: &str) {
        wait_for(|| self.evaluate(expression) == true);
    }

    /// Scrolls to the first control that starts with this text, and returns where it is then. The
    /// page keeps the control as `found`.
    #[track_caller]
    fn find(&self, within: &str, text: &str) -> Value {
        let script = format!(
            "window.found = [...document.querySelectorAll({})].find(e => e.innerText.startsWith({})),
            found?.scrollIntoView({{block: 'center'}}), found?.getClientRects()[0].toJSON()",
            json!(format!("{within} :is(a, button, summary)")),
            json!(text)
        );
        let mut place = Value::Null;
        wait_for(|| {
            place = self.evaluate(&script);
            place.is_object()
        });
        place
    }

    /// With the mouse, at a place that `click` has returned.
    pub fn click_at(&self, place: &Value) {
        let [x, y] = ["x", "y"].map(|axis| place[axis].as_f64().unwrap() as i64 + 5);
        let actions = json!([
            {"type": "pointerMove", "x": x, "y": y},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        ]);
        self.send(
            "actions",
            json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]}),
        );
    }

    /// Clicks the first control that starts with this text, and returns where that was. A refresh
    /// may move it before the click lands, so a click that misses has no effect and is tried again.
    #[track_caller]
    pub fn click(&self, within: &str, text: &str) -> Value {
        const WATCH_CLICK: &str = "window.hit = null, addEventListener('click', event => {
            if (found.contains(event.target)) hit = found.getClientRects()[0].toJSON();
            else event.preventDefault(), event.stopPropagation();
        }, {capture: true, once: true})";
        wait_for(|| {
            let place = self.find(within, text);
            self.evaluate(WATCH_CLICK);
            self.click_at(&place);
            self.evaluate("hit").is_object()
        });
        self.evaluate("hit")
    }

    pub fn resize(&self, width: u64, height: u64) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.emulate("setDeviceMetricsOverride", size);
    }

    fn emulate(&self, command: &str, params: Value) {
        let command = format!("Emulation.{command}");
        self.send(
            "goog/cdp/execute",
            json!({"cmd": command, "params": params}),
        );
    }

    pub fn type_keys(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.send("actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)}]}));
    }

    /// By keyboard alone: goes on to the control with this text, and types.
    #[track_caller]
    pub fn at(&self, text: &str, keys: &str) {
        let is_there = || {
            self.evaluate("(e => e.tagName === 'BODY' || e.tagName === 'MAIN' ? '' : e.ariaLabel ?? e.innerText)(document.activeElement)").as_str().unwrap().contains(text)
        };
        wait_for(|| is_there() || (self.type_keys(TAB), false).1);
        self.type_keys(keys);
    }

    /// On a desk and a phone, in light and dark. Nothing may be wider than the screen.
    pub fn look(&self, view: &str) {
        let mut backgrounds = Vec::new();
        for (width, scheme) in [(375, "dark"), (1200, "light")] {
            self.emulate(
                "setEmulatedMedia",
                json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
            );
            self.resize(width, 400);
            let height = self.evaluate("document.documentElement.scrollHeight");
            self.resize(width, height.as_u64().unwrap().min(3000));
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
        self.resize(1200, 700);
        assert_ne!(backgrounds[0], backgrounds[1]);
        assert_eq!(self.evaluate("document.images.length"), 0);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = json!({"script": "return location + document.body.innerText", "args": []});
            let path = format!("{}/execute/sync", self.session);
            let (_, shown) = self.driver.ask("POST", &path, &[], &script.to_string());
            eprintln!("the browser shows {shown:.4000}");
        }
        self.driver.ask("DELETE", &self.session, &[], "");
    }
}
