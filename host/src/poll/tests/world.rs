//! A [`World`] drives the state machine on a virtual clock, against a real store in memory.

use std::env;
use std::path::Path;

use http::{HeaderMap, StatusCode};
use serde_json::{Deserializer, Value};
use tokio::runtime::{Builder, Runtime};

use crate::base::time::{Timestamp, after, between};
use crate::config::{Config, Purpose};
use crate::model::hook::{Hook, HookOutcome};
use crate::model::ids::{ConsumerId, Scope};
use crate::model::response::Response;
use crate::model::sink::Batching;
use crate::model::storage::StoreLocation;
use crate::poll::{LoadedState, Poll, PollRules, Step};
use crate::runtime::KINDS;
use crate::runtime::keys::load_state;
use crate::store::{Access, Receipt, Store};

/// An item of the tests, which is a key and a value.
pub type Row = (u8, u8);

/// One source with its store and its clock.
pub struct World {
    pub rules: PollRules,
    pub loaded: LoadedState,
    pub now: Timestamp,
    store: Store,
    runtime: Runtime,
}

impl World {
    /// Returns a source that has these `lines` in its config, and is taken to have these `hooks`.
    pub fn new(lines: &str, hooks: &[Hook]) -> Self {
        let url = "https://api.example/?cursor={{ cursor }}";
        let text = format!("[sources.s]\nurl = '{url}'\n{lines}");
        let mut config = Config::parse(
            &text,
            Path::new("poller.toml"),
            Purpose::Polling,
            &|name| env::var(name),
            &KINDS,
        )
        .unwrap();
        let source = config.sources.remove(0);
        Self {
            rules: PollRules::new(source, |hook| hooks.contains(&hook), "".into(), None).unwrap(),
            loaded: LoadedState::default(),
            now: "2026-03-01T00:00:00Z".parse().unwrap(),
            store: Store::open(&StoreLocation::File("absent".into()), Access::Read).unwrap(),
            runtime: Builder::new_current_thread().build().unwrap(),
        }
    }

    /// Runs one poll. `read` gets the page's number, and returns `None` to simulate a crash.
    pub fn poll(&mut self, mut read: impl FnMut(usize) -> Option<HookOutcome>) {
        let scope = Scope::of_source("s");
        let (mut poll, mut step) = Poll::start(&self.rules, &mut self.loaded, None, self.now, 0);
        loop {
            step = match step {
                Step::Fetch {
                    after: delay,
                    request,
                    ..
                } => {
                    self.now = after(self.now, delay);
                    let response =
                        Response::new(request.url, StatusCode::OK, HeaderMap::new(), "{}".into());
                    poll.fetched(Ok(response), self.now)
                }
                Step::Read(input) => {
                    let Some(outcome) = read(input.position.page as usize) else {
                        let stored = self.runtime.block_on(load_state(&self.store, &scope));
                        self.loaded = *stored.unwrap();
                        return;
                    };
                    poll.read(&input.response, outcome, self.now)
                }
                Step::Commit(commit) => {
                    let target = self.rules.source.target().into();
                    let committing = self.store.commit(&target, [*commit]);
                    self.runtime.block_on(committing).unwrap();
                    poll.committed(self.now)
                }
                Step::LoadSlice(_) => unreachable!("these pages are never staged"),
                Step::LoadKeyTexts(after) => {
                    let blocks = self.runtime.block_on(self.store.key_texts(&scope, after));
                    poll.key_texts_loaded(&blocks.unwrap(), self.now).unwrap()
                }
                Step::Unspool => {
                    let page = self.runtime.block_on(self.store.top_of_spool(&scope));
                    poll.unspooled(page.unwrap().remove(0), self.now)
                }
                Step::Finish(_) => return,
            };
        }
    }

    /// Acknowledges the next batch of events in the outbox, and returns their rows.
    pub fn take_delivered(&self) -> Vec<Row> {
        let sink = ConsumerId::Sink("stdout".into());
        let next_batch = self.store.next_batch(&sink, Batching::default());
        let Some(batch) = self.runtime.block_on(next_batch).unwrap() else {
            return Vec::new();
        };
        let receipt = Receipt {
            ids: batch.ids,
            ..Receipt::default()
        };
        let acknowledging = self.store.acknowledge(&sink, receipt, None);
        self.runtime.block_on(acknowledging).unwrap();
        Deserializer::from_slice(&batch.lines)
            .into_iter::<Value>()
            .map(|event| serde_json::from_value(event.unwrap()["data"].take()).unwrap())
            .collect()
    }

    /// Runs up to `count` polls, each when it is due, and returns the intervals in seconds.
    pub fn intervals(&mut self, count: usize, outcome: impl Fn() -> HookOutcome) -> Vec<u64> {
        let mut intervals = Vec::new();
        for _ in 0..count {
            self.poll(|_| Some(outcome()));
            let Some(due) = self.rules.next_due(&self.loaded.state, self.now) else {
                break;
            };
            intervals.push(between(self.now, due).as_secs());
            self.now = due;
        }
        intervals
    }
}
