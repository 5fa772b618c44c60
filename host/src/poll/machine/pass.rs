//! A [`Pass`] is one run through a source's pages. A poll replaces its pass when it starts again
//! from the watermark, and when it starts the second reading or another window.

use super::trail::Trail;
use crate::model::state::{Bookmark, Validator};

/// The state of one run through the pages. Only the bookmark survives a restart of the process.
pub(super) struct Pass {
    pub bookmark: Bookmark,
    pub trail: Trail,
    /// The pages accepted since this poll started or resumed the pass, which `max_pages` bounds.
    pub pages_in_one_go: u64,
    /// The ETag of the first page, if a later poll could send it. It is set when the last page
    /// arrives, and taken when the pass ends.
    pub etag: Option<Validator>,
}

impl Pass {
    /// Returns a pass that goes on from the page of `bookmark`.
    pub fn new(bookmark: Bookmark) -> Self {
        Self {
            bookmark,
            trail: Trail::default(),
            pages_in_one_go: 0,
            etag: None,
        }
    }

    /// Returns the pass that reads this one's pages again from the first. It continues the event
    /// ids, and keeps the watermarks that this pass has found.
    pub fn second_reading(&self) -> Self {
        let first = &self.bookmark;
        let mut recheck = first.recheck.clone();
        if let Some(recheck) = &mut recheck {
            recheck.begin_second_reading(first.start_time(), first.page);
        }
        let mut listing = first.listing.clone();
        if let Some(listing) = &mut listing {
            listing.continuation = None;
        }
        Self::new(Bookmark {
            events: first.events,
            stops: first.stops,
            greatest_watermark: first.greatest_watermark.clone(),
            response_watermark: first.response_watermark.clone(),
            wait_is_over: first.wait_is_over,
            recheck,
            listing,
            window: first.window.clone(),
            ..Bookmark::first_page(first.poll_id.clone(), first.started)
        })
    }
}
