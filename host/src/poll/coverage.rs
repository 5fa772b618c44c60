//! What a finished reading of the pages has proved.
//!
//! "There is nothing more" is a claim that needs evidence. A [`Coverage`] holds that evidence, and
//! the watermark, the ETag and the forgetting of keys all go by it.

use crate::base::json::Json;

#[derive(Debug, Clone, PartialEq)]
pub struct Coverage {
    pub end: End,
    pub extent: Extent,
    pub confirmation: Confirmation,
}

/// How the reading ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum End {
    /// A page had no next one, or a 204 or an `empty` status followed a page.
    Stated {
        /// Whether it was the only page, and no next one can appear unless its ETag changes.
        is_under_etag: bool,
    },
    /// The first page was a 204, or had a status under `empty`.
    NoContent,
    /// The first page was a 304.
    Unchanged,
    /// A page was a 200 without a body.
    Silent,
}

/// What the request asked for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Extent {
    /// The items from the watermark on.
    Stretch,
    /// All items, since it does not use the watermark.
    Listing,
}

/// Whether rows may have slipped between two pages.
#[derive(Debug, Clone, PartialEq)]
pub enum Confirmation {
    /// The pages cannot shift, or `recheck` is off.
    Needless,
    /// This was a first reading, and a second one has to follow.
    Due,
    /// A second reading has found no gap.
    Confirmed,
    /// A second reading has found rows that the first missed. This is the earliest.
    UpTo(Json),
    /// The two readings leave room for a row that both have missed.
    Doubtful,
}

impl Coverage {
    pub fn lets_watermark_move(&self) -> bool {
        self.end != End::Silent
            && !matches!(
                self.confirmation,
                Confirmation::Due | Confirmation::Doubtful
            )
    }

    /// Whether a key that the reading lacks has grown older. An outage or a 304 forgets nothing.
    pub fn ages_keys(&self) -> bool {
        matches!(self.end, End::Stated { .. }) && self.confirmation != Confirmation::Due
    }

    pub fn is_whole_listing(&self) -> bool {
        self.ages_keys() && self.extent == Extent::Listing
    }

    /// Whether a 304 to the same request would prove that the whole answer is unchanged.
    pub fn is_under_etag(&self) -> bool {
        self.end
            == End::Stated {
                is_under_etag: true,
            }
    }
}
