//! A running poller with a browser at its page. With `TEST_STATE_URL` there are two nodes, and the
//! page is that of the one that polls least.

use serde_json::{Value, json};

use crate::bench::*;
use crate::chromium::*;
use crate::client::*;

pub const SOURCES: &str = "[data-key=sources]";
pub const SINKS: &str = "[data-key=sinks]";
pub const SUMMARY: &str = "[data-key=summary]";
pub const STORY: &str = "[data-key=key] [role=status]";

/// A running poller, and a browser at its overview.
pub struct Site {
    pub browser: Browser,
    pub admin: Client,
    pub nodes: Vec<Running>,
    pub bench: Bench,
}

impl Site {
    pub fn new(config: &str) -> Self {
        Self::of(Bench::new(&format!("{config}\n{ADMIN}")), "")
    }

    /// `login` is like `me:token@`.
    pub fn of(bench: Bench, login: &str) -> Self {
        let browser = Browser::open();
        let mut nodes = vec![bench.start(&[])];
        let mut admin = Client::of_admin(&bench, 1);
        if std::env::var("TEST_STATE_URL").is_ok() {
            nodes.push(bench.start(&[]));
            admin = Client::of_admin(&bench, 2);
        }
        browser.go(&admin.url.replace("//", &format!("//{login}")));
        if nodes.len() == 2 {
            browser.wait_in(SUMMARY, "Nodes\n2");
        }
        Self {
            browser,
            admin,
            nodes,
            bench,
        }
    }

    pub fn open(&self, address: &str) {
        self.browser.go(&format!("{}/#/{address}", self.admin.url));
    }

    pub fn state(&self, source: &str) -> Value {
        self.bench.poller(&["state", "--json"], 0).events()[0][source].take()
    }

    pub fn poll(&self, source: &str) {
        self.admin.post(&format!("/api/sources/{source}/poll"));
    }

    /// A browser shows this page once its prompt is cancelled, which a driver cannot do.
    pub fn look_at_refusal(&self) {
        let headers = ["Accept: text/html", "Authorization: Bearer wrong"];
        let (status, page) = self.admin.ask("GET", "/", &headers, "");
        assert_eq!(status, 401);
        let stranger = Browser::open();
        stranger.go(&format!("{}/style.css", self.admin.url));
        stranger.evaluate(&format!(
            "document.write({}), document.close()",
            json!(page)
        ));
        stranger.wait_for("the token is missing or wrong");
        stranger.wait_until("document.readyState === 'complete'");
        stranger.look("refused");
    }

    /// Types the key into the source's lookup, and waits for this part of the answer.
    #[track_caller]
    pub fn look_up(&self, source: &str, key: &str, expected: &str) -> String {
        self.open("dead");
        self.browser.wait_in("h1", "dead letter");
        self.open(&format!("sources/{source}"));
        self.browser.at("An item's key", &format!("{key}{ENTER}"));
        self.browser.wait_in(STORY, expected);
        self.browser.text(STORY)
    }
}
