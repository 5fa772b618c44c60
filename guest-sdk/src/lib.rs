//! Write a poller module in Rust: implement [`Logic`] and mark the block with [`module`].
//!
//! ```
//! use poller_sdk::{Json, Logic, Page, Result};
//! use serde::Deserialize;
//!
//! /// The source's `settings`. This module has none.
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

// The modules that start with `__` are for `#[module]` and for poller's own crates.
#[doc(hidden)]
#[path = "array.rs"]
pub mod __array;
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

use __array::{Answers, Array, ArrayText, ItemHook};
pub use __members::{Text, member};
pub use answer::{Next, Progress, Rows, Verdict};
pub use anyhow::{Context, Error, Result, anyhow, bail, ensure};
pub use page::Page;
pub use poller_sdk_macros::module;
pub use serde_json::{Value, json};

/// Any JSON value, kept as the text that it came in, with every field and every digit.
pub type Json = Box<serde_json::value::RawValue>;

/// The rules of one API. Define only the hooks that it needs.
///
/// `check_settings` and `list_path` run when the config is loaded. The other hooks run on each
/// page, in the order in which they are listed here. For each page, `Self` is deserialised anew from
/// the source's `settings` table.
///
/// An error from a hook fails the poll, except that one from a hook that takes an item only makes
/// that item a dead letter.
#[allow(unused_variables)]
pub trait Logic: DeserializeOwned + 'static {
    /// The type that the hooks read each item as. If it is left out, [`module`] makes
    /// it [`Value`].
    type Item: DeserializeOwned + 'static;

    /// Refuses settings that parse but make no sense. It runs when the config is loaded.
    fn check_settings(&self) -> Result<()> {
        Ok(())
    }

    /// Lets poller read a large body of this `format` in slices. Return the names that lead to its
    /// list, like `["data", "items"]`. CSV, NDJSON and an array that is the whole body take an empty
    /// list of names, and `None` means that the hooks need the whole body.
    ///
    /// A slice is the body with only some of the list's records. `split`, `count_rows` and the
    /// hooks that take an item run on every slice, and the other hooks on the last one.
    fn list_path(&self, format: &str) -> Option<Vec<String>> {
        None
    }

    /// Decides what to do with a response. It runs before the other hooks, whatever the status.
    fn check_response(&self, page: &Page) -> Result<Verdict> {
        Ok(Verdict::Accept)
    }

    /// Makes the source a wait, which is polled until this returns [`Progress::Done`].
    fn until(&self, page: &Page) -> Result<Progress> {
        Ok(Progress::Done)
    }

    /// Splits the body into items. Return [`Json`] to pass them on as they came.
    fn split(&self, page: &Page) -> Result<Vec<impl Serialize>> {
        Ok(vec![page.json::<Json>()?])
    }

    /// Returns the key that identifies an item. Dedupe goes by it, and it is the event's `subject`.
    fn key(&self, item: &Self::Item, page: &Page) -> Result<impl Serialize> {
        Ok(())
    }

    /// Returns an item's watermark: a number, a string, a tuple of those, or `None`.
    /// The host keeps the greatest.
    fn watermark(&self, item: &Self::Item, page: &Page) -> Result<impl Serialize> {
        Ok(())
    }

    /// Returns the part of an item that counts as its content. A change in the rest is no change.
    fn compare(&self, item: &Self::Item, page: &Page) -> Result<impl Serialize> {
        Ok(())
    }

    /// Returns whether an item is the API's tombstone for its key, which makes it a deletion.
    fn deleted_when(&self, item: &Self::Item, page: &Page) -> Result<bool> {
        Ok(false)
    }

    /// Returns a token that stands for the whole response, or `None`. The host keeps the poll's
    /// last token as the watermark.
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

    /// Writes the items of `split`. The jq module replaces this, since its items are text already.
    #[doc(hidden)]
    fn __split_to_text(&self, page: &Page) -> Result<Array> {
        Array::of_values(self.split(page)?)
    }

    /// Lets the jq module run a hook on all items without reading each as a [`Self::Item`].
    #[doc(hidden)]
    fn __answer_from_text(
        &self,
        hook: ItemHook,
        items: &ArrayText,
        page: &Page,
    ) -> Option<Answers> {
        None
    }
}
