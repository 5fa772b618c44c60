//! The rules of a shop's order API: it pages by cursor, reports errors inside a 200, and lists
//! test orders among the real ones.

use std::time::Duration;

use poller_sdk::{Json, Logic, Next, Page, Result, Value, Verdict};
use serde::Deserialize;

/// The source's `settings`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Orders {
    include_tests: bool,
}

/// The body of a response that lists orders.
#[derive(Deserialize)]
struct Listing {
    orders: Vec<Json>,
    next: Option<String>,
}

/// The fields of an order that `key` and `watermark` need.
#[derive(Deserialize)]
struct Order {
    id: u64,
    updated: String,
}

/// The part of any response that reports an error.
#[derive(Deserialize)]
struct Envelope {
    error: Option<String>,
}

#[poller_sdk::module]
impl Logic for Orders {
    type Item = Order;

    /// A listing can be of any size, since poller may then read it in slices.
    fn list_path(&self, _format: &str) -> Option<Vec<String>> {
        Some(vec!["orders".into()])
    }

    fn check_response(&self, page: &Page) -> Result<Verdict> {
        let envelope: Envelope = page.json()?;
        Ok(match envelope.error.as_deref() {
            None => Verdict::Accept,
            Some("throttled") => Verdict::Retry(Duration::from_secs(1)),
            Some(error) => Verdict::Fail(format!("the shop says: {error}")),
        })
    }

    fn split(&self, page: &Page) -> Result<Vec<Json>> {
        let mut orders = page.json::<Listing>()?.orders;
        orders.retain(|order| self.include_tests || !is_test(order));
        Ok(orders)
    }

    fn key(&self, order: &Order, _: &Page) -> Result<u64> {
        Ok(order.id)
    }

    fn watermark(&self, order: &Order, _: &Page) -> Result<String> {
        Ok(order.updated.clone())
    }

    fn next_page(&self, page: &Page, _: u64) -> Result<Next> {
        Next::cursor(page.json::<Listing>()?.next)
    }
}

fn is_test(order: &Json) -> bool {
    serde_json::from_str::<Value>(order.get()).is_ok_and(|order| order["test"] == true)
}

#[cfg(test)]
mod tests;
