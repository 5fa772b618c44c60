//! An API that serves a list by offset or page number, oldest first, and the config that reads it.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::bench::*;
use crate::server::*;

pub const KEY: &str = "key = '.id'";
pub const BY_TIME: &str = "watermark = '.at'";
pub const BY_NUMBER: &str = "query.page = '{{ page }}'\nnext_cursor = 'select($count > 0) | $page'";
pub const BY_OFFSET: &str =
    "query.offset = '{{ cursor }}'\nnext_cursor = 'select($count > 0) | $total + $count'";
pub const BY_LINK: &str = "next_url = '$links.next'";

pub type Table = Arc<Mutex<Vec<Value>>>;

pub fn minute(number: usize) -> String {
    format!("2026-03-01T{:02}:{:02}:00Z", number / 60, number % 60)
}

pub fn dated(count: usize) -> Table {
    Arc::new(Mutex::new(
        (0..count)
            .map(|id| json!({"id": id, "at": minute(id)}))
            .collect(),
    ))
}

pub fn page_of(table: &Table, size: usize, request: &Request) -> Reply {
    let since = request.query("since").unwrap_or_default();
    let mut rows = table.lock().unwrap().clone();
    rows.retain(|row| row["at"].as_str().unwrap() >= since.as_str());
    rows.sort_by_key(|row| row["at"].to_string());
    let number = request.count("page").max(1);
    let start = request.count("offset") + (number - 1) * size;
    let reply = Reply::json(json!({"items": Vec::from_iter(rows.iter().skip(start).take(size))}));
    if start + size >= rows.len() {
        return reply;
    }
    reply.header(
        "Link",
        &format!("</?since={since}&page={}>; rel=next", number + 1),
    )
}

/// Serves the table oldest first, and makes the `change` once, between the first two pages.
pub fn listing(table: &Table, size: usize, change: fn(&mut Vec<Value>)) -> Server {
    let table = table.clone();
    Server::new(move |request| {
        if request.number == 2 {
            change(&mut table.lock().unwrap());
        }
        page_of(&table, size, request)
    })
}

pub fn ids_of_polls(bench: &Bench, polls: usize) -> Vec<u64> {
    let events = (0..polls).flat_map(|_| bench.once().events());
    let mut ids = Vec::from_iter(events.map(|event| event["data"]["id"].as_u64().unwrap()));
    ids.sort();
    ids
}
