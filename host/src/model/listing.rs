//! What is stored about whole listings: polls that read the API's list from its beginning.
//!
//! A pass that may become one has a [`Listing`] in its bookmark, and the source's state has the
//! [`ListingHistory`]. All of these are stored formats: a new field needs a default.

use serde::{Deserialize, Serialize};

use crate::base::json::Json;
use crate::base::time::Timestamp;

/// What a source keeps from one whole listing to the next.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ListingHistory {
    /// When the last whole listing began.
    pub last_began: Option<Timestamp>,
    pub last_resync: Option<FinishedResync>,
    /// A resync that has been asked for, and has not begun.
    pub requested: Option<ResyncRequest>,
    /// A resync that has begun. Polls go on trying it until one is a whole listing.
    pub pending: Option<ResyncRequest>,
    /// How many more polls are to be whole listings, to confirm that keys are gone.
    pub looks_left: u8,
    /// This is present while `max_deletes` holds deletions back.
    pub held: Option<HeldDeletions>,
    /// This is present if the store keeps the text of the source's keys.
    pub key_texts: Option<KeyTextUsage>,
    /// How many tries at a resync have failed since the last poll from the watermark.
    pub failed_resyncs: u64,
    /// Where the listings of a source with `deletes` start.
    pub start: Option<ListingStart>,
    /// The sources with `revisit` below this one that have been, or are being, told of all its keys.
    pub revisitors: Vec<String>,
    /// The [`Listing::keyless_items`] of the last whole listing.
    pub keyless_items: u64,
    /// The [`Gaps::last_page`] of the last whole listing.
    pub last_page: u64,
    /// Whether the last whole listing had rows that can go without a key being missed.
    pub had_untracked_rows: bool,
    /// Which of the index's two sets of page edges is that of the last whole listing.
    pub has_odd_edges: bool,
}

impl ListingHistory {
    /// Returns whether there is nothing to store.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns how many deletions `max_deletes` holds back.
    pub fn held_deletions(&self) -> u64 {
        self.held.map_or(0, |held| held.lacking)
    }

    /// Asks for a resync, on top of one that may have been asked for already.
    pub fn request_resync(&mut self, request: ResyncRequest) {
        self.requested = Some(request.and(self.requested));
    }
}

/// What a resync is to do besides reading the whole list.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResyncRequest {
    /// Whether every item is delivered again.
    pub resends: bool,
    /// Whether the keys that it lacks are exempt from `max_deletes`.
    pub allows_deletes: bool,
    /// Whether it is to settle which keys the sources with `revisit` run for.
    pub is_for_revisits: bool,
}

impl ResyncRequest {
    /// Returns a request that does all that this one and the `other` ask for.
    pub fn and(self, other: Option<Self>) -> Self {
        let other = other.unwrap_or_default();
        Self {
            resends: self.resends || other.resends,
            allows_deletes: self.allows_deletes || other.allows_deletes,
            is_for_revisits: self.is_for_revisits || other.is_for_revisits,
        }
    }
}

/// The place in the API's list from which a listing starts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ListingStart {
    Beginning,
    /// A number or a time.
    Watermark(Json),
    /// A digest of anything that cannot be put in order.
    Other(String),
}

/// The outcome of a resync.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FinishedResync {
    pub ended: Timestamp,
    /// How many items it delivered that the other polls had missed.
    pub missed: u64,
}

/// The deletions that `max_deletes` holds back.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct HeldDeletions {
    /// How many keys the last whole listing lacked.
    pub lacking: u64,
    /// How many keys the source had before that began.
    pub known: u64,
}

/// Measures the stored texts of keys, to tell when many may be of forgotten keys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyTextUsage {
    /// The sum of [`KeyTexts::weight`](super::key_texts::KeyTexts::weight) over all blocks.
    pub weight: u64,
    /// What that was at the end of the last scan.
    pub weight_after_scan: u64,
}

/// A pass that has begun at the beginning of the API's list.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    /// Whether the pass goes by `initial_watermark`, whatever the stored watermark is.
    pub is_resync: bool,
    /// Whether its only purpose is to confirm that keys are gone.
    pub is_second_look: bool,
    /// How many items it has delivered that the other polls had missed.
    pub missed: u64,
    /// Whether it cannot count as whole. A status without content may have ended it before any page
    /// had a row, or the config may have changed under it.
    pub is_in_doubt: bool,
    /// How many pages the first reading has had.
    pub pages: u64,
    /// How many keys the source had before it. This is set when the first reading ends.
    pub known: u64,
    /// A digest of the items that the `key` hook has failed on, or 0 if there are none.
    pub keyless_items: u64,
    pub gaps: Gaps,
    /// This is present once a source without a pagination hook has gone past its first response.
    pub continuation: Option<Continuation>,
    /// Whether it is read in windows, none of which has left a gap between its pages open.
    pub has_checked_windows: bool,
}

/// A further request of a listing, which has the watermark that the responses so far lead to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Continuation {
    pub watermark: Json,
    /// How many rows the earlier responses have had.
    pub rows: u64,
    /// How many the largest of them has had.
    pub most_rows: u64,
}

/// Follows whether a listing covers the gaps between the pages of the one before it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Gaps {
    /// A checksum of this listing's keys so far, in their order, and of the rows that `split` has dropped.
    pub keys_so_far: u32,
    /// The gaps of the earlier listing are closed up to this page of it.
    pub closed_up_to: u64,
    /// Whether the first page has a row, unchanged, of the earlier listing's first page.
    pub has_same_start: bool,
    /// The least and the greatest page on which the earlier listing had rows of the current page.
    pub span: Option<(u64, u64)>,
    pub largest_page: u64,
    /// Whether the current page has room for more rows.
    pub is_short: bool,
    /// The last page of this listing before which a row may have slipped through.
    pub last_page: u64,
    /// Whether each page so far has had the same rows as in the earlier listing.
    pub is_unchanged: bool,
    /// The rows so far, less the items whose key a later listing could lack.
    pub untracked_rows: i64,
    /// Whether `split` may have dropped a row, even if other rows have made up for it in that count.
    pub has_dropped_rows: bool,
}

/// How far a poll has come through the stored texts of its keys, after its last page.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct KeyTextScan {
    /// The id of the last block that has been read.
    pub after: i64,
    /// The weight of the blocks that have been kept.
    pub weight: u64,
}
