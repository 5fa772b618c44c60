//! A [`Page`] is what the hooks have found in one response: its [`Item`]s, and the [`NextPage`].
//!
//! Items are stored in the spool, and the next page in the bookmark, so those are stored formats.

use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use url::Url;

use crate::base::json::{Fingerprint, Json};

/// One response, as the hooks have read it.
#[derive(Default, Clone)]
pub struct Page {
    /// The items. If the page has `slices`, these are only its outline, without their data.
    pub items: Vec<Item>,
    /// How many slices of items the store holds for a large page. It is 0 for any other page.
    pub slices: u64,
    /// How many of the API's rows the page has. That need not be the number of its items.
    pub rows: RowCount,
    /// The watermark that the `response_watermark` hook has given for the whole response.
    pub response_watermark: Option<Json>,
    /// The page to request next, or `None` if this is the last.
    pub next: Option<NextPage>,
    /// The URL in `next`, as the hook wrote it.
    pub link: Option<String>,
    /// What the `until` hook has said, if it was asked.
    pub progress: Option<WaitProgress>,
}

impl Page {
    /// Returns whether the page is sure to have as many rows as `items`.
    pub fn has_item_per_row(&self) -> bool {
        self.rows == RowCount::exactly(self.items.len() as u64)
    }
}

/// One value that a response was split into. It becomes an event unless it is a duplicate.
#[derive(Clone, Deserialize)]
pub struct Item {
    pub data: Json,
    /// This is that of `data` unless it is set. It is worked out on first use, so that the request
    /// for the next page need not wait for it.
    #[serde(deserialize_with = "stored_fingerprint")]
    pub content: OnceLock<Fingerprint>,
    /// What the hooks have said of the item, or the error that makes it a dead letter.
    pub labels: Result<Labels, String>,
    /// The item's key, if that is known although another hook has failed.
    #[serde(default)]
    pub key_despite_error: Option<Box<str>>,
}

impl Item {
    /// Returns an item that has passed the hooks.
    pub fn new(data: Json, labels: Labels) -> Self {
        Self {
            data,
            content: OnceLock::new(),
            labels: Ok(labels),
            key_despite_error: None,
        }
    }

    /// Returns the item's key, even if it is a dead letter.
    pub fn key(&self) -> Option<&str> {
        match &self.labels {
            Ok(labels) => labels.key.as_deref(),
            Err(_) => self.key_despite_error.as_deref(),
        }
    }

    /// Returns whether the hooks have given the item a watermark.
    pub fn has_watermark(&self) -> bool {
        self.labels
            .as_ref()
            .is_ok_and(|labels| labels.watermark.is_some())
    }

    /// Returns the fingerprint that is compared with those of earlier items.
    pub fn fingerprint(&self) -> Fingerprint {
        *self.content.get_or_init(|| self.data.fingerprint())
    }
}

/// Returns the keys that someone may mean by `typed`, likeliest first. A key that is not a string is
/// its canonical JSON, which people type with spaces, and a string may be pasted with its quotes.
pub fn key_spellings(typed: &str) -> Vec<String> {
    let mut keys = vec![typed.to_owned(), typed.trim().to_owned()];
    if let Ok(json) = Json::parse(typed) {
        keys.extend(key_text(json));
    }
    keys.dedup();
    keys
}

/// Returns the text of a key. One that is not a string becomes its canonical JSON.
pub fn key_text(key: Json) -> anyhow::Result<String> {
    match key.into_string() {
        Ok(string) => Ok(string),
        Err(other) => Ok(String::from_utf8(other.canonical())?),
    }
}

fn stored_fingerprint<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<OnceLock<Fingerprint>, D::Error> {
    Fingerprint::deserialize(deserializer).map(OnceLock::from)
}

/// What the hooks that take items have returned for one.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Labels {
    pub key: Option<String>,
    pub watermark: Option<Json>,
    /// The fingerprint of what `compare` has returned.
    pub compared: Option<Fingerprint>,
    /// Whether `deleted_when` has found the item to be a tombstone.
    pub is_deleted: bool,
}

/// A number of the API's rows, as two bounds. They differ where it is unclear which list of the
/// response is the paginated one.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct RowCount {
    pub least: u64,
    pub most: u64,
}

impl RowCount {
    /// Adds the rows of another part of the same page.
    pub fn add(&mut self, other: Self) {
        self.least = self.least.saturating_add(other.least);
        self.most = self.most.saturating_add(other.most);
    }

    /// Returns whether `count` is within the bounds.
    pub fn allows(self, count: u64) -> bool {
        (self.least..=self.most).contains(&count)
    }

    /// Returns a count whose two bounds are the same.
    pub fn exactly(count: u64) -> Self {
        Self {
            least: count,
            most: count,
        }
    }
}

/// How to request the next page.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NextPage {
    /// The request goes to this URL, which `next_url` has returned.
    Url(Url),
    /// The request is rendered again with this cursor, which `next_cursor` has returned.
    Cursor(Json),
}

/// What the `until` hook says about a response.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum WaitProgress {
    /// The condition is not true yet. The hook may name the delay until the next poll.
    Pending(Option<Duration>),
    Done,
}
