//! Records what each page has had, where another reading or listing is compared with this one.

use std::mem;

use http::StatusCode;

use super::Poll;
use crate::model::page::{Item, Page, RowCount};
use crate::model::response::Response;
use crate::poll::absence;
use crate::poll::dropped_rows::Finder;
use crate::poll::gaps::EdgeSets;
use crate::poll::rules::Pagination;

impl Poll<'_> {
    /// Returns whether the pages of this pass are compared with those of another, to find gaps.
    pub(super) fn is_compared_with_another_reading(&self) -> bool {
        let bookmark = &self.pass.bookmark;
        let is_paged_listing =
            bookmark.listing.is_some() && self.rules.pagination != Pagination::None;
        bookmark.recheck.is_some() || (is_paged_listing && self.follows_gaps())
    }

    /// Returns the finder of the rows that `split` drops from the current page.
    pub(super) fn dropped_rows_finder(&self) -> Finder {
        let of_this_pass = self.pass.bookmark.row_fields.as_ref();
        let known_fields = of_this_pass.unwrap_or(&self.loaded.state.row_fields);
        Finder::new(self.rules, known_fields.clone())
    }

    /// Notes the fields that the page shows, and returns the digest of its dropped rows. That is 0 if
    /// no other reading is compared with this one.
    pub(super) fn record_dropped_rows(&mut self, page: &Page, response: &Response) -> u64 {
        let is_only_page = self.page() == 1 && page.next.is_none();
        if is_only_page || !self.is_compared_with_another_reading() {
            return 0;
        }
        let dropped = if page.slices > 0 {
            mem::take(&mut self.staging.dropped_rows)
        } else {
            self.dropped_rows_finder().find(page, response)
        };
        if dropped.row_fields.is_some() {
            self.pass.bookmark.row_fields = dropped.row_fields;
        }
        dropped.digest
    }

    /// Keeps the fields that a pass has shown for the later ones. Call it unless a second reading is due.
    pub(super) fn keep_row_fields(&mut self) {
        if let Some(fields) = self.pass.bookmark.row_fields.take() {
            self.loaded.state.row_fields = fields;
        }
    }

    /// Returns whether the pass is the first reading of a listing that looks for deletions.
    pub(super) fn follows_gaps(&self) -> bool {
        self.rules.source.changes.deletes && !self.pass.bookmark.is_second_reading()
    }

    /// Notes that a page with this many `rows`, and this digest of the dropped ones, has been accepted.
    pub(super) fn begin_listed_page(&mut self, rows: RowCount, dropped_rows: u64) {
        let follows_gaps = self.follows_gaps();
        let bookmark = &mut self.pass.bookmark;
        if follows_gaps && let Some(listing) = &mut bookmark.listing {
            // A continuation counts as a page only if it turns out to bring something further.
            if listing.continuation.is_none() {
                listing.pages = bookmark.page;
            }
            listing.gaps.begin_page(bookmark.page, rows, dropped_rows);
        }
    }

    /// Notes the items of a page, or of one of its slices, as soon as they are read.
    pub(super) fn record_listed_items(&mut self, items: &[Item], is_last_page: bool) {
        if !self.rules.source.changes.deletes {
            return;
        }
        let follows_gaps = self.follows_gaps();
        let index = &mut self.loaded.dedupe_index;
        let bookmark = &mut self.pass.bookmark;
        let listing = match &mut self.loaded.state.windows {
            _ if !follows_gaps => None,
            Some(windows) => windows.listing.as_mut().map(|whole| &mut whole.listing),
            None => bookmark.listing.as_deref_mut(),
        };
        absence::note_returned(index, listing, items);
        let is_only_page = bookmark.page == 1 && is_last_page;
        if follows_gaps
            && !is_only_page
            && let Some(listing) = &mut bookmark.listing
        {
            let edges = EdgeSets::after(&self.loaded.state.listings);
            listing.gaps.add_items(index, edges, bookmark.page, items);
        }
    }

    /// Notes that all items of a page with this `status` have been recorded.
    pub(super) fn end_listed_page(&mut self, is_last: bool, status: StatusCode) {
        let follows_gaps = self.follows_gaps();
        let bookmark = &mut self.pass.bookmark;
        let Some(listing) = &mut bookmark.listing else {
            return;
        };
        let has_no_content = status == StatusCode::NO_CONTENT || self.rules.means_empty(status);
        listing.is_in_doubt |= has_no_content && bookmark.rows == 0;
        let is_only_page = bookmark.page == 1 && is_last;
        if follows_gaps && !is_only_page {
            let edges = EdgeSets::after(&self.loaded.state.listings);
            let index = &mut self.loaded.dedupe_index;
            let is_in_order = self.rules.reads_in_order(bookmark.page);
            listing
                .gaps
                .end_page(index, edges, bookmark.page, is_last, is_in_order);
        }
    }
}
