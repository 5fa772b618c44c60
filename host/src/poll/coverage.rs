//! What a finished pass over the pages has proved.
//!
//! "There is nothing more" is a claim that needs evidence. A [`Coverage`] holds that evidence: the
//! pass's [`End`], its [`Extent`] and its [`Confirmation`]. The watermark, the ETag, deletions
//! and the forgetting of keys all go by it.

use crate::base::json::Json;

/// The evidence that a pass has seen all the items that it asked for.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Coverage {
    pub end: End,
    pub extent: Extent,
    pub confirmation: Confirmation,
}

/// How a pass ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum End {
    /// A page had no next one, or a 204 or an `empty` status followed a page.
    LastPage {
        /// Whether it was the only page, and no next one can appear unless its ETag changes.
        is_covered_by_etag: bool,
    },
    /// The first page was a 204, or had a status listed under `empty`.
    NoContent,
    /// The first page was a 304.
    NotModified,
    /// A page was a 200 without a body, which says nothing about its items.
    MissingBody,
}

/// Which items a pass asked for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Extent {
    /// The request asked for the items from the watermark on.
    FromWatermark,
    /// The request asked for all items, since it is a resync or does not use the watermark.
    WholeListing,
}

/// Whether rows may have slipped between two pages.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Confirmation {
    /// The pages cannot shift, `recheck` is off, or the watermark would not move past any rows.
    NotNeeded,
    /// This was a first reading, and a second one has to follow.
    Due,
    /// A second reading has found no gap.
    Confirmed,
    /// A second reading has found rows that the first missed. This is their earliest watermark.
    UpTo(Json),
    /// The two readings leave room for a row that both have missed.
    Doubtful,
}

impl Confirmation {
    /// Returns whether a row may have slipped through every reading so far.
    pub fn needs_another_reading(&self) -> bool {
        matches!(self, Self::Due | Self::Doubtful)
    }
}

impl Coverage {
    /// Returns whether the evidence is enough for the watermark to move at all.
    pub fn lets_watermark_move(&self) -> bool {
        self.end != End::MissingBody && !self.confirmation.needs_another_reading()
    }

    /// Returns whether a key that the pass lacks has grown older. An outage or a 304 forgets
    /// nothing.
    pub fn ages_keys(&self) -> bool {
        matches!(self.end, End::LastPage { .. }) && self.confirmation != Confirmation::Due
    }

    /// Returns whether the pass has read the API's whole list to its end.
    pub fn is_whole_listing(&self) -> bool {
        self.spans_the_list() && self.confirmation != Confirmation::Due
    }

    /// Returns whether the pass, which may be a first reading, has gone through the whole list.
    pub fn spans_the_list(&self) -> bool {
        matches!(self.end, End::LastPage { .. }) && self.extent == Extent::WholeListing
    }

    /// Returns whether a 304 to the same request would prove that the whole answer is unchanged.
    pub fn is_covered_by_etag(&self) -> bool {
        match self.end {
            End::LastPage { is_covered_by_etag } => is_covered_by_etag,
            End::NoContent | End::NotModified | End::MissingBody => false,
        }
    }
}
