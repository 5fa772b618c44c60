//! An API that never runs out of items until it is closed, a receiver, and the check that all arrived.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::bench::*;
use crate::server::*;

/// Items with these few keys, so that order matters.
const KEYS: usize = 23;
/// While the list grows, a listing ends after this many pages. On a busy machine a source that has
/// fallen behind the others would otherwise never finish its poll, and so never change nodes.
const MAX_PAGES: usize = 12;

pub struct Ledger {
    pub api: Server,
    pub receiver: Server,
    /// Every source sees the same items, numbered from 1.
    length: Arc<AtomicUsize>,
    is_closed: Arc<AtomicBool>,
    received: Arc<Mutex<Vec<Value>>>,
}

impl Ledger {
    /// Each poll finds three more pages, or nine if they are large, of `page_size` items that are `padding` bytes longer than needed.
    pub fn new(page_size: usize, padding: usize) -> Self {
        let (length, is_closed) = (
            Arc::new(AtomicUsize::new(0)),
            Arc::new(AtomicBool::new(false)),
        );
        let received = Arc::<Mutex<Vec<Value>>>::default();
        let (grows, closed, log) = (length.clone(), is_closed.clone(), received.clone());
        let api = Server::new(move |request| {
            let (since, after) = (request.count("since"), request.count("after"));
            if after == 0 && !closed.load(SeqCst) {
                grows.fetch_max(
                    since + if padding > 1000 { 9 } else { 3 } * page_size,
                    SeqCst,
                );
            }
            let (start, length) = (since.max(after), grows.load(SeqCst));
            let end = length.min(start + page_size);
            let item = |n| json!({"n": n, "id": n % KEYS, "padding": "x".repeat(padding)});
            let is_cut_short = !closed.load(SeqCst) && end >= since + MAX_PAGES * page_size;
            let next = (end < length && !is_cut_short).then_some(end);
            json!({"items": Vec::from_iter((start + 1..=end).map(item)), "next": next})
        });
        let receiver = Server::new(move |request| {
            let Value::Array(events) = request.json() else {
                panic!("not a batch")
            };
            log.lock().unwrap().extend(events);
            Reply::empty(204)
        });
        Self {
            api,
            receiver,
            length,
            is_closed,
            received,
        }
    }

    pub fn source(&self, name: &str, lines: &str) -> String {
        format!(
            "[sources.{name}]
            url = '{}/{name}'
            query = {{ since = '{{{{ watermark }}}}', after = '{{{{ cursor }}}}' }}
            {SPLIT}
            key = '.id'
            watermark = '.n'
            next_cursor = '.next'
            {lines}
            ",
            self.api.url
        )
    }

    /// The sink `hook`.
    pub fn http_sink(&self) -> String {
        format!(
            "[sinks.hook]\nkind = 'http'\nurl = '{}'\nbatch = 50\n",
            self.receiver.url
        )
    }

    pub fn len(&self) -> usize {
        self.length.load(SeqCst)
    }

    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    pub fn received(&self) -> Vec<Value> {
        self.received.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn assert_exactly_once(&self, events: &[Value], sources: usize) {
        self.assert_at_least_once(events, sources);
        assert_eq!(events.len(), sources * self.len(), "some came twice");
    }

    /// Every item, under one id, and in order for its key.
    #[track_caller]
    pub fn assert_at_least_once(&self, events: &[Value], sources: usize) {
        let (mut ids, mut newest) = (HashMap::new(), HashMap::new());
        for event in events {
            let (source, n) = (
                event["source"].as_str().unwrap(),
                event["data"]["n"].as_u64().unwrap() as usize,
            );
            assert!((1..=self.len()).contains(&n), "invented: {event}");
            let first = ids.insert((source, n), &event["id"]);
            assert!(
                first.is_none_or(|id| *id == event["id"]),
                "under two ids: {event}"
            );
            let before = newest.insert((source, n % KEYS), n).unwrap_or(0);
            assert!(
                first.is_some() || n <= before + KEYS,
                "{event} came right after {before}"
            );
        }
        assert_eq!(ids.len(), sources * self.len(), "some are missing");
    }
}
