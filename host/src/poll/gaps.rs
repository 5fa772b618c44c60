//! A row can slip through the gap between two pages while they are read. This file tells whether a
//! later reading has closed the gaps of an earlier one, so that no row can have slipped through both.
//!
//! [`Overlap`] is the rule. `recheck.rs` applies it to the two readings of one poll, and the methods
//! of [`Gaps`] to two whole listings, before a key that both lack is deleted. Those remember only the
//! rows at the edges of each page.

use super::dedupe::{DedupeIndex, MarkSet};
use super::recheck::row_identity;
use crate::model::digest::{KeyDigest, KeyNamespace};
use crate::model::listing::{Gaps, ListingHistory};
use crate::model::page::{Item, RowCount};

/// This many rows at each end of a page are remembered, since one may be edited meanwhile.
const EDGE_ROWS: usize = 2;

/// How a page of the later reading lies over the pages of the earlier one.
pub(super) struct Overlap {
    /// The least and the greatest page on which the earlier reading had rows of this page.
    pub span: Option<(u64, u64)>,
    /// Whether the list ends on this page, because it is the last or has room for more rows.
    pub reaches_end: bool,
    /// Whether the two readings are the same up to and including this page.
    pub is_same_so_far: bool,
    /// Whether the earlier reading has had this page before the next. Only then does a page that has
    /// stayed the same show that nothing moved between the two.
    pub is_in_order: bool,
}

impl Overlap {
    /// Returns a span that also covers this page.
    pub fn widen(span: Option<(u64, u64)>, &page: &u64) -> Option<(u64, u64)> {
        let (least, greatest) = span.unwrap_or((page, page));
        Some((least.min(page), greatest.max(page)))
    }

    /// Returns up to which page the gaps are closed after this `page`. A gap counts only if it
    /// follows on from those that are closed already.
    pub fn close_gaps(&self, page: u64, mut closed_up_to: u64) -> u64 {
        let follows_on = self.span.is_some_and(|(least, _)| least <= closed_up_to);
        if page == 1 || follows_on {
            let greatest = match self.span {
                _ if self.reaches_end => u64::MAX,
                Some((_, greatest)) => greatest,
                None => 0,
            };
            closed_up_to = closed_up_to.max(greatest).max(1);
        }
        if self.is_same_so_far {
            closed_up_to = closed_up_to.max(page + u64::from(self.is_in_order));
        }
        closed_up_to
    }
}

/// The sets in which the index has the edges of the last whole listing, and of the current one.
#[derive(Clone, Copy)]
pub(super) struct EdgeSets {
    pub earlier: MarkSet,
    pub current: MarkSet,
}

impl EdgeSets {
    /// Returns the sets for the listing that follows the last one in `history`.
    pub fn after(history: &ListingHistory) -> Self {
        let (earlier, current) = if history.has_odd_edges {
            (MarkSet::OddEdges, MarkSet::EvenEdges)
        } else {
            (MarkSet::EvenEdges, MarkSet::OddEdges)
        };
        Self { earlier, current }
    }
}

impl Gaps {
    /// Begins the `page` of this number, which has so many of the API's `rows`. `dropped_rows` is its
    /// [`DroppedRows::digest`](super::dropped_rows::DroppedRows::digest).
    pub(super) fn begin_page(&mut self, page: u64, rows: RowCount, dropped_rows: u64) {
        let mut checksum = crc32fast::Hasher::new_with_initial(self.keys_so_far);
        checksum.update(&dropped_rows.to_le_bytes());
        self.keys_so_far = checksum.finalize();
        self.span = None;
        self.untracked_rows = self.untracked_rows.saturating_add_unsigned(rows.least);
        self.has_dropped_rows |= dropped_rows != 0;
        self.is_short = rows.most < self.largest_page;
        self.largest_page = self.largest_page.max(rows.least);
        // No row can have slipped past a page that had room for it.
        if rows.most > 0 {
            self.last_page = if self.is_short { page } else { page + 1 };
        }
    }

    /// Records the items of a page, or of one of its slices.
    pub(super) fn add_items(
        &mut self,
        index: &mut DedupeIndex,
        sets: EdgeSets,
        page: u64,
        items: &[Item],
    ) {
        let mut checksum = crc32fast::Hasher::new_with_initial(self.keys_so_far);
        for key in items.iter().filter_map(Item::key) {
            checksum.update(key.as_bytes());
            checksum.update(b"\n");
        }
        self.keys_so_far = checksum.finalize();
        let is_tracked = |item: &&Item| item.labels.as_ref().is_ok_and(|labels| !labels.is_deleted);
        self.untracked_rows -= items.iter().filter(is_tracked).count() as i64;

        if index.has_marks(sets.earlier) {
            let earlier_page = |item| index.mark_of(sets.earlier, unedited_identity(item));
            for earlier_page in items.iter().filter_map(earlier_page) {
                self.span = Overlap::widen(self.span, &earlier_page);
            }
        }
        let last_rows = items.iter().rev().take(EDGE_ROWS);
        for item in items.iter().take(EDGE_ROWS).chain(last_rows) {
            let identity = unedited_identity(item);
            if index.mark_of(sets.current, identity).is_none() {
                index.mark(sets.current, identity, page);
            }
        }
    }

    /// Ends the page, once all of its items are recorded.
    pub(super) fn end_page(
        &mut self,
        index: &mut DedupeIndex,
        sets: EdgeSets,
        page: u64,
        is_last: bool,
        is_in_order: bool,
    ) {
        let summary = format!("{page} {}", self.keys_so_far);
        let keys_so_far = KeyDigest::new(KeyNamespace::Content, summary.as_bytes());
        index.mark(sets.current, keys_so_far, page);
        let overlap = Overlap {
            span: self.span,
            reaches_end: is_last || self.is_short,
            is_same_so_far: index.mark_of(sets.earlier, keys_so_far).is_some(),
            is_in_order,
        };
        self.closed_up_to = overlap.close_gaps(page, self.closed_up_to);
        self.is_unchanged = overlap.is_same_so_far && (page == 1 || self.is_unchanged);
        if page == 1 {
            self.has_same_start = self.span.is_some_and(|(least, _)| least == 1);
        }
        if is_last {
            self.last_page = self.last_page.min(page);
        }
    }

    /// Returns whether a row that the last whole listing has missed would be in this one, unless it
    /// was edited while this one was read.
    ///
    /// Where the newest row comes first, an edit moves a row to before the first page. So this
    /// listing's first page must reach down to where the earlier one began.
    pub(super) fn are_closed(&self, history: &ListingHistory) -> bool {
        self.has_same_start && self.closed_up_to >= history.last_page
    }

    /// Returns whether the listing has had rows that can go without a key being missed.
    pub(super) fn has_untracked_rows(&self) -> bool {
        self.untracked_rows != 0 || self.has_dropped_rows
    }

    /// Returns whether a row may have left the list while the last whole listing was read, and so
    /// have made another slip. `lacks_new_keys` says whether this listing lacks a key of that one.
    pub(super) fn may_follow_a_slip(&self, history: &ListingHistory, lacks_new_keys: bool) -> bool {
        lacks_new_keys || (history.had_untracked_rows && !self.is_unchanged)
    }
}

/// Returns a digest that identifies a row until it is edited, which may move it.
pub(super) fn unedited_identity(item: &Item) -> KeyDigest {
    let content = match &item.labels {
        Ok(labels) if labels.watermark.is_some() => return row_identity(item),
        Ok(labels) => labels.compared,
        Err(_) => None,
    };
    // Other rows may have the same compared part, so the key counts too.
    let mut text = Vec::from(content.unwrap_or_else(|| item.fingerprint()).0);
    text.extend(item.key().unwrap_or_default().bytes());
    KeyDigest::new(KeyNamespace::Content, &text)
}
