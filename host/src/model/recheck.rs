//! The stored progress of the confirming pass over pages that may shift, which the manual calls the
//! second reading.
//!
//! A [`Recheck`] follows the two passes of one poll, and a [`Stall`] counts the polls that could
//! not confirm their watermark. `poll::recheck` has their logic.

use serde::{Deserialize, Serialize};

use super::digest::KeyDigest;
use crate::base::json::Json;
use crate::base::time::Timestamp;

/// What a poll that reads its pages in two passes has seen so far.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Recheck {
    /// A digest of the current pass's pages so far.
    pub pages: Option<KeyDigest>,
    /// A digest of the same pages, in which each row counts by its watermark alone.
    pub dates: Option<KeyDigest>,
    /// The sum of those pages' digests of the rows that `split` has dropped.
    #[serde(default)]
    pub dropped_rows: u64,
    /// The most rows that a page of either pass has had.
    pub largest_page: u64,
    /// The page number and the row count of the first pass's last page that had any rows.
    pub last_rows: (u64, u64),
    /// This is present once the first pass has ended.
    pub second: Option<SecondReading>,
}

/// How much of the first pass the confirming pass has confirmed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SecondReading {
    /// The time at which the first pass began, by the server's clock if that is known.
    pub first_began: Timestamp,
    /// The number of the first pass's last page.
    pub last_page: u64,
    /// No row can be hidden in a gap between the first pass's pages, up to the page of this number.
    pub closed_up_to: u64,
    /// The least watermark among the rows that the first pass has missed.
    pub earliest_missed: Option<Json>,
    /// Whether the rows have no key, and a content that differs in every response. They are then
    /// identified by their watermarks.
    pub is_volatile: bool,
    /// How many pages of this pass have had items.
    #[serde(default)]
    pub pages_with_items: u64,
    /// Whether the first of those has had the first pass's watermarks, and none of its contents.
    #[serde(default)]
    pub may_be_volatile: bool,
    /// Whether the pages so far have had exactly the first pass's watermarks, in the same order.
    #[serde(default)]
    pub has_same_dates: bool,
}

/// The fields that identify an API's rows, each as a hash of its path.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RowFields {
    /// Each field that has had the items' keys.
    pub keys: Vec<u64>,
    pub watermark: Option<u64>,
}

impl RowFields {
    /// Returns whether no field is known.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }
}

/// A series of polls whose confirming passes have all kept the watermark where it was.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stall {
    /// The watermark that the first of these polls reached. All of them have read up to there.
    pub goal: Json,
    /// The number of these polls.
    pub polls: u64,
    /// A digest of what these polls have asked for, and from which watermark.
    #[serde(default)]
    pub subject: String,
}
