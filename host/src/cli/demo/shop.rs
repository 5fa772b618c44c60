//! The sample API: a shop with orders, reviews and an export that takes a while.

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

#[derive(Clone, Default)]
pub struct Shop(Arc<Mutex<Books>>);

#[derive(Default)]
struct Books {
    orders: Vec<Order>,
    reviews: u64,
    export_checks: u64,
}

#[derive(Serialize)]
struct Order {
    id: usize,
    status: &'static str,
    updated: String,
}

impl Shop {
    /// Serves on loopback, and returns the URL. Port 0 takes any that is free.
    pub async fn open(port: u16) -> Result<(Self, String)> {
        let shop = Self::default();
        shop.books().orders.extend((1..=3).map(|id| Order {
            id,
            status: "paid",
            updated: ago(600 - id as i64),
        }));
        shop.books().reviews = 3;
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
        let mut books = self.books();
        if let Some(order) = books.orders.iter_mut().find(|order| order.status == "paid") {
            (order.status, order.updated) = ("shipped", ago(0));
        }
        let id = books.orders.len() + 1;
        books.orders.push(Order {
            id,
            status: "paid",
            updated: ago(0),
        });
        books.reviews += 1;
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().expect("no holder panics")
    }
}

fn ago(seconds: i64) -> String {
    (Utc::now() - TimeDelta::seconds(seconds)).to_rfc3339_opts(SecondsFormat::Secs, true)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Filter {
    updated_since: String,
    after: usize,
    since: u64,
}

async fn orders(State(shop): State<Shop>, Query(filter): Query<Filter>) -> Json<Value> {
    let books = shop.books();
    let mut matching = books
        .orders
        .iter()
        .filter(|order| order.id > filter.after && order.updated >= filter.updated_since);
    let page: Vec<_> = matching.by_ref().take(PAGE_SIZE).collect();
    let next = matching
        .next()
        .and(page.last())
        .map(|last| last.id.to_string());
    Json(json!({ "orders": page, "next": next }))
}

async fn reviews(State(shop): State<Shop>, Query(filter): Query<Filter>) -> Json<Value> {
    let newest = shop.books().reviews;
    let last = newest.min(filter.since.saturating_add(PAGE_SIZE as u64));
    let page: Vec<_> = (filter.since..last)
        .map(|before| json!({ "id": before + 1, "stars": 5 - before % 3 }))
        .collect();
    Json(
        json!({ "reviews": page, "next": (last < newest).then(|| format!("/reviews?since={last}")) }),
    )
}

async fn export(State(shop): State<Shop>) -> Json<Value> {
    let mut books = shop.books();
    books.export_checks += 1;
    Json(match books.export_checks {
        ..3 => json!({ "state": "running" }),
        _ => json!({ "state": "ready", "rows": books.orders.len() }),
    })
}
