//! Write a poller module in Rust: implement [`Logic`] and mark the block with [`module`].
//!
//! ```
//! use poller_sdk::{Json, Logic, Page, Result};
//! use serde::Deserialize;
//!
//! /// The source's `settings`; this module has none.
//! #[derive(Deserialize)]
//! struct Tickets {}
//!
//! #[derive(Deserialize)]
//! struct Ticket {
//!     id: u64,
//! }
//!
//! #[poller_sdk::module]
//! impl Logic for Tickets {
//!     type Item = Ticket;
//!
//!     fn split(&self, page: &Page) -> Result<Vec<Json>> {
//!         page.json()
//!     }
//!
//!     fn key(&self, ticket: &Ticket, _: &Page) -> Result<u64> {
//!         Ok(ticket.id)
//!     }
//! }
//!
//! let items = Tickets {}.split(&Page::new(r#"[{"id": 7}]"#))?;
//! assert_eq!(items[0].get(), r#"{"id": 7}"#);
//! # Ok::<(), poller_sdk::Error>(())
//! ```
//!
//! Build it as a `cdylib` for `wasm32-wasip2`, and test it with plain `cargo test`.

#![warn(missing_docs)]

#[cfg(target_family = "wasm")]
#[doc(hidden)]
#[path = "exports.rs"]
pub mod __exports;
#[doc(hidden)]
#[path = "members.rs"]
pub mod __members;
#[doc(hidden)]
#[path = "scan.rs"]
pub mod __scan;
mod answer;
#[cfg(target_family = "wasm")]
mod heap;
#[cfg(target_family = "wasm")]
mod imports;
#[cfg(target_family = "wasm")]
mod items;
mod page;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use __members::{Text, member};
pub use answer::{Next, Progress, Rows, Verdict};
pub use anyhow::{Context, Error, Result, anyhow, bail, ensure};
pub use page::Page;
pub use poller_sdk_macros::module;
pub use serde_json::{Value, json};

/// Any JSON value, kept as the text it came in: every field and every digit.
pub type Json = Box<serde_json::value::RawValue>;

/// The rules of one API. Define only the hooks that it needs.
///
/// `Self` is made from the source's `settings` table, anew for each page. An error from a hook
/// fails the poll, except that one from `key` or `watermark` sets just that item aside.
#[allow(unused_variables)]
pub trait Logic: DeserializeOwned + 'static {
    /// What `key` and `watermark` read each item as. [`module`] makes it [`Value`] if left out.
    type Item: DeserializeOwned + 'static;

    /// Refuses settings that parse but make no sense, when the config is loaded.
    fn check_settings(&self) -> Result<()> {
        Ok(())
    }

    /// Judges a response before anything else is asked, whatever its status.
    fn check_response(&self, page: &Page) -> Result<Verdict> {
        Ok(Verdict::Accept)
    }

    /// Makes the source a wait, polled until this says [`Progress::Done`].
    fn until(&self, page: &Page) -> Result<Progress> {
        Ok(Progress::Done)
    }

    /// Cuts the body into items. Return [`Json`] to pass them on as they came.
    fn split(&self, page: &Page) -> Result<Vec<impl Serialize>> {
        Ok(vec![page.json::<Json>()?])
    }

    /// What the item is about. Dedupe goes by it, and it is the event's `subject`.
    fn key(&self, item: &Self::Item, page: &Page) -> Result<impl Serialize> {
        Ok(())
    }

    /// The item's watermark: a number, a string, a tuple of those, or `None`.
    /// The host keeps the greatest.
    fn watermark(&self, item: &Self::Item, page: &Page) -> Result<impl Serialize> {
        Ok(())
    }

    /// A token that stands for the whole response, or `None`. The poll's last one is kept.
    fn response_watermark(&self, page: &Page) -> Result<impl Serialize> {
        Ok(())
    }

    /// Counts the API's rows, if `split` leaves some out or makes several items of one. A module
    /// that does not define this has as many rows as items.
    fn count_rows(&self, page: &Page) -> Result<Rows> {
        Ok(Rows::Exactly(self.split(page)?.len() as u64))
    }

    /// Finds the next page. `count` is the number of rows on this one.
    fn next_page(&self, page: &Page, count: u64) -> Result<Next> {
        Ok(Next::End)
    }
}
