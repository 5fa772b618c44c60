//! The demo's sample API: a [`Shop`] with orders, reviews and an export that takes a while.

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Json, Router};
use chrono::{SecondsFormat, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpListener;

const PAGE_SIZE: usize = 2;
const INITIAL_ORDERS: usize = 3;
const INITIAL_REVIEWS: u64 = 3;
/// The shop's first orders are about this old.
const INITIAL_ORDER_AGE_SECONDS: i64 = 600;
/// The export is ready when it is asked for this many times.
const CHECKS_UNTIL_EXPORT_READY: u64 = 3;

/// A handle to the running sample API. Its clones share one state.
#[derive(Clone)]
pub(super) struct Shop(Arc<Mutex<ShopState>>);

struct ShopState {
    orders: Vec<Order>,
    /// How many reviews there are. Each is made up from its number.
    reviews: u64,
    /// How often `/export` has been requested.
    export_checks: u64,
}

#[derive(Serialize)]
struct Order {
    id: usize,
    status: &'static str,
    updated: String,
}

impl Shop {
    /// Starts to serve on loopback, and returns the shop and its URL. Port 0 takes any free one.
    pub async fn start(port: u16) -> Result<(Self, String)> {
        let initial_orders = (1..=INITIAL_ORDERS).map(|id| Order {
            id,
            status: "paid",
            updated: seconds_ago(INITIAL_ORDER_AGE_SECONDS - id as i64),
        });
        let shop = Self(Arc::new(Mutex::new(ShopState {
            orders: initial_orders.collect(),
            reviews: INITIAL_REVIEWS,
            export_checks: 0,
        })));
        let listener = TcpListener::bind(("127.0.0.1", port))
            .await
            .with_context(|| format!("cannot listen on port {port}"))?;
        let url = format!("http://{}", listener.local_addr()?);
        let routes = Router::new()
            .route("/orders", get(orders))
            .route("/reviews", get(reviews))
            .route("/export", get(export));
        tokio::spawn(axum::serve(listener, routes.with_state(shop.clone())).into_future());
        Ok((shop, url))
    }

    /// Ships one order, takes one, and gets a review.
    pub fn trade(&self) {
        let mut state = self.lock();
        if let Some(order) = state.orders.iter_mut().find(|order| order.status == "paid") {
            order.status = "shipped";
            order.updated = seconds_ago(0);
        }
        let id = state.orders.len() + 1;
        state.orders.push(Order {
            id,
            status: "paid",
            updated: seconds_ago(0),
        });
        state.reviews += 1;
    }

    fn lock(&self) -> MutexGuard<'_, ShopState> {
        self.0.lock().expect("no holder panics")
    }
}

fn seconds_ago(seconds: i64) -> String {
    (Utc::now() - TimeDelta::seconds(seconds)).to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// The query string of `/orders` and `/reviews`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Filter {
    updated_since: String,
    /// The cursor of `/orders`: the id of the last order on the page before.
    after: usize,
    /// `/reviews` starts after the review with this id.
    since: u64,
}

async fn orders(State(shop): State<Shop>, Query(filter): Query<Filter>) -> Json<Value> {
    let state = shop.lock();
    let mut matching = state
        .orders
        .iter()
        .filter(|order| order.id > filter.after && order.updated >= filter.updated_since);
    let page: Vec<_> = matching.by_ref().take(PAGE_SIZE).collect();
    let has_more = matching.next().is_some();
    let next = match page.last() {
        Some(last) if has_more => Some(last.id.to_string()),
        _ => None,
    };
    Json(json!({ "orders": page, "next": next }))
}

async fn reviews(State(shop): State<Shop>, Query(filter): Query<Filter>) -> Json<Value> {
    let newest = shop.lock().reviews;
    let last = newest.min(filter.since.saturating_add(PAGE_SIZE as u64));
    let page: Vec<_> = (filter.since..last)
        .map(|before| json!({ "id": before + 1, "stars": 5 - before % 3 }))
        .collect();
    let next = if last < newest {
        Some(format!("/reviews?since={last}"))
    } else {
        None
    };
    Json(json!({ "reviews": page, "next": next }))
}

async fn export(State(shop): State<Shop>) -> Json<Value> {
    let mut state = shop.lock();
    state.export_checks += 1;
    if state.export_checks < CHECKS_UNTIL_EXPORT_READY {
        return Json(json!({ "state": "running" }));
    }
    Json(json!({ "state": "ready", "rows": state.orders.len() }))
}
