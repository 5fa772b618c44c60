//! An API's list, which a test edits between polls.

use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::bench::*;
use crate::server::*;

pub const KEYED: &str = "split = '.items[]'\nkey = '.id'";
pub const INCREMENTAL: &str = "query.since = '{{ watermark }}'\nwatermark = '.at'";
pub const NOTHING: [&str; 0] = [];

pub fn rows(ids: impl IntoIterator<Item = impl Into<Value>>) -> Vec<Value> {
    ids.into_iter().map(|id| json!({"id": id.into()})).collect()
}

/// Serves its rows from `since` on, `limit` at a time if that is asked for.
pub struct Table {
    rows: Arc<Mutex<Vec<Value>>>,
    /// The next request that has an offset first removes the first row.
    pub shifts: Arc<Mutex<bool>>,
    pub api: Server,
}

impl Table {
    pub fn new(rows: Vec<Value>) -> Self {
        let rows = Arc::new(Mutex::new(rows));
        let shifts = Arc::new(Mutex::new(false));
        let (served, shift) = (rows.clone(), shifts.clone());
        let api = Server::new(move |request| {
            let mut rows = served.lock().unwrap();
            let offset = request.count("offset");
            if offset > 0 && std::mem::take(&mut *shift.lock().unwrap()) {
                rows.remove(0);
            }
            let since = request.count("since") as u64;
            let is_listed = |row: &&Value| row["at"].as_u64().unwrap_or(0) >= since;
            let mut items = Vec::from_iter(rows.iter().filter(is_listed).skip(offset));
            let limit = request.count("limit");
            let next = (limit > 0 && items.len() > limit).then(|| {
                items.truncate(limit);
                format!("?since={since}&limit={limit}&offset={}", offset + limit)
            });
            json!({"items": items, "next": next})
        });
        Self { rows, shifts, api }
    }

    pub fn rows(&self) -> MutexGuard<'_, Vec<Value>> {
        self.rows.lock().unwrap()
    }

    pub fn set(&self, rows: Value) {
        *self.rows() = serde_json::from_value(rows).unwrap();
    }

    /// A source of this table, with a key.
    pub fn source(&self, lines: &[&str]) -> Bench {
        Bench::source(&self.api.url, &[&[KEYED], lines].concat())
    }

    pub fn edit_source(&self, bench: &Bench, lines: &[&str]) {
        bench.edit(&self.api.url, &[&[KEYED], lines].concat());
    }
}
