//! A large page is read in slices, each of which has some of its records.
//!
//! The items of each slice go to the store as a [`Slice`], and wait there until the hooks have read
//! the whole page. Only then do they become events, one slice in each commit. Meanwhile the
//! bookmark has a [`SlicedPage`], from which a poll goes on after a crash. Both are stored formats.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::page::{Item, Labels, NextPage, WaitProgress};
use super::state::Validator;
use crate::base::json::{Fingerprint, Json};
use crate::base::time::Timestamp;

/// Says which bodies are read in slices, and how large those are.
#[derive(Clone, Copy, PartialEq)]
pub struct SliceLimits {
    /// A body of up to this many bytes is read whole, without a look at its records.
    pub max_small_body: u64,
    /// A body that would make up to this many slices is read whole too, which spares its items the
    /// way through the store.
    pub max_whole_slices: usize,
    /// A slice ends once it has this many bytes, or this many records.
    pub slice_bytes: u64,
    pub slice_records: u64,
}

impl Default for SliceLimits {
    fn default() -> Self {
        Self {
            max_small_body: 1 << 20,
            max_whole_slices: 8,
            slice_bytes: 512 << 10,
            slice_records: 4096,
        }
    }
}

/// The items of one slice, as the store keeps them.
pub struct Slice(pub Vec<u8>);

/// An [`Item`] that borrows its texts. Postcard copies those as they are, where JSON would parse
/// them again.
#[derive(Serialize, Deserialize)]
struct StoredItem<'a> {
    data: &'a str,
    content: Fingerprint,
    key: Option<&'a str>,
    labels: Result<StoredLabels<'a>, &'a str>,
}

/// The [`Labels`] of a [`StoredItem`], apart from its key.
#[derive(Serialize, Deserialize)]
struct StoredLabels<'a> {
    watermark: Option<&'a str>,
    compared: Option<Fingerprint>,
    is_deleted: bool,
}

impl Slice {
    /// Encodes the items.
    pub fn of(items: &[Item]) -> Self {
        let stored: Vec<_> = items.iter().map(StoredItem::of).collect();
        Self(postcard::to_stdvec(&stored).expect("a Vec takes any item"))
    }

    /// Decodes the items.
    pub fn items(&self) -> Result<Vec<Item>> {
        let stored: Vec<StoredItem> =
            postcard::from_bytes(&self.0).context("it is damaged: a slice cannot be read")?;
        Ok(stored.iter().map(StoredItem::to_item).collect())
    }
}

impl<'a> StoredItem<'a> {
    fn of(item: &'a Item) -> Self {
        let labels = match &item.labels {
            Ok(labels) => Ok(StoredLabels {
                watermark: labels.watermark.as_ref().map(Json::text),
                compared: labels.compared,
                is_deleted: labels.is_deleted,
            }),
            Err(reason) => Err(reason.as_str()),
        };
        Self {
            data: item.data.text(),
            content: item.fingerprint(),
            key: item.key(),
            labels,
        }
    }

    fn to_item(&self) -> Item {
        let (labels, key_despite_error) = match &self.labels {
            Ok(stored) => {
                let labels = Labels {
                    key: self.key.map(String::from),
                    watermark: stored.watermark.map(Json::from_own_text),
                    compared: stored.compared,
                    is_deleted: stored.is_deleted,
                };
                (Ok(labels), None)
            }
            Err(reason) => (Err((*reason).into()), self.key.map(Box::from)),
        };
        Item {
            data: Json::from_own_text(self.data),
            content: self.content.into(),
            labels,
            key_despite_error,
        }
    }
}

/// A page that has been accepted, and whose slices are becoming events.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SlicedPage {
    pub slices: u64,
    /// The number of the slice that is taken next, counted from 0.
    pub next_slice: u64,
    /// Whether the page is a whole poll whose items no later poll will read again.
    pub is_read_only_once: bool,
    pub sequel: Sequel,
}

/// What a poll needs to know of a response to go on after its items.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sequel {
    pub next: Option<NextPage>,
    pub progress: Option<WaitProgress>,
    /// The response's ETag, if a 304 to it would stand for the whole answer.
    pub etag: Option<Validator>,
    /// The time of the response, by the server's clock if that is known.
    pub server_time: Timestamp,
    /// The [`EventContext`](super::event::EventContext) of the page's events, as JSON.
    pub context: Option<String>,
}
