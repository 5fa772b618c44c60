//! The second reading of pages that are requested by position.
//!
//! When a row leaves a page that has been read, all later rows move up, and one slips into the gap
//! between two pages. The second reading finds it, unless it has a gap in the same place. So each
//! gap of the first reading must be closed: one page of the second has rows from both of its sides,
//! or the two readings are the same up to there.
//!
//! A [`Recheck`] follows this page by page. In the first reading it records each row's page in the
//! dedupe index. In the [`SecondReading`] it looks the rows up, and arrives at a [`Confirmation`].

use std::collections::HashMap;

use super::advance::MAX_CLOCK_SKEW;
use super::coverage::Confirmation;
use super::dedupe::DedupeIndex;
use super::gaps::{Overlap, unedited_identity};
use super::rules::PollRules;
use super::watermark::Watermark;
use crate::base::json::Json;
use crate::base::time::{TimeSettings, Timestamp};
use crate::model::digest::{KeyDigest, KeyNamespace};
use crate::model::page::{Item, Labels, RowCount};
use crate::model::recheck::{Recheck, SecondReading};
use crate::model::state::Bookmark;

/// One page, as a [`Recheck`] needs it.
pub(super) struct PageRows<'a> {
    pub number: u64,
    /// The number of the API's rows on the page, which may differ from that of `items`.
    pub rows: RowCount,
    /// The page's [`DroppedRows::digest`](super::dropped_rows::DroppedRows::digest).
    pub dropped_rows: u64,
    pub items: &'a [Item],
    pub is_last: bool,
    /// The value of [`Overlap::is_in_order`].
    pub is_in_order: bool,
}

/// The digests by which the second reading recognises what the first has read.
struct PageDigests {
    /// The [`unedited_identity`] of each item.
    identities: Vec<KeyDigest>,
    /// The [`watermark_identity`] of each item that has one.
    watermarks: Vec<KeyDigest>,
    /// A digest of each [`row_identity`] of the reading, up to and including this page.
    identities_so_far: KeyDigest,
    /// A digest of the reading's `watermarks` so far, if every item of this page has one.
    watermarks_so_far: Option<KeyDigest>,
    /// A digest of the rows that `split` has dropped so far, if there are any.
    dropped_so_far: Option<KeyDigest>,
}

impl Bookmark {
    /// Returns whether this pass reads the pages for the second time.
    pub(super) fn is_second_reading(&self) -> bool {
        self.second_reading().is_some()
    }

    /// Returns when the first reading of these pages began, by the server's clock if that is known.
    pub(super) fn first_start_time(&self) -> Timestamp {
        self.second_reading()
            .map_or(self.start_time(), |second| second.first_began)
    }

    fn second_reading(&self) -> Option<&SecondReading> {
        self.recheck.as_ref()?.second.as_ref()
    }
}

impl Recheck {
    /// Ends the first reading, which began at `first_began` and ended on `last_page`.
    pub(super) fn begin_second_reading(&mut self, first_began: Timestamp, last_page: u64) {
        self.pages = None;
        self.dates = None;
        self.dropped_rows = 0;
        self.second = Some(SecondReading {
            first_began,
            last_page,
            closed_up_to: 1,
            earliest_missed: None,
            is_volatile: false,
            may_be_volatile: false,
            pages_with_items: 0,
            has_same_dates: false,
        });
    }

    /// Records a page of the first reading, or compares a page of the second with the first.
    /// `target` is the watermark that the first reading has come to.
    pub(super) fn record_page(
        &mut self,
        dedupe_index: &mut DedupeIndex,
        page: &PageRows,
        target: Option<&Json>,
        times: TimeSettings,
    ) {
        let digests = self.digest_page(page);
        let is_short = page.rows.most < self.largest_page;
        self.largest_page = self.largest_page.max(page.rows.least);
        let Some(second) = &mut self.second else {
            self.record_first_reading(dedupe_index, page, &digests);
            return;
        };

        second.detect_volatile_rows(dedupe_index, &digests);
        let (rows, rows_so_far) = match digests.watermarks_so_far {
            Some(so_far) if second.is_volatile => (&digests.watermarks, so_far),
            _ => (&digests.identities, digests.identities_so_far),
        };
        let first_pages: Vec<_> = rows.iter().map(|row| dedupe_index.page_of(*row)).collect();
        let mut so_far = digests.dropped_so_far.into_iter().chain([rows_so_far]);
        let overlap = Overlap {
            span: first_pages.iter().flatten().fold(None, Overlap::widen),
            reaches_end: page.is_last || is_short,
            is_same_so_far: so_far.all(|digest| dedupe_index.page_of(digest).is_some()),
            is_in_order: page.is_in_order,
        };
        second.closed_up_to = overlap.close_gaps(page.number, second.closed_up_to);

        let Some(target) = target else { return };
        let target = Watermark::read(target, times);
        for (item, first_page) in page.items.iter().zip(&first_pages) {
            if first_page.is_none()
                && let Some(watermark) = Watermark::of_item(item, times)
                && !watermark.exceeds(&target)
            {
                second.record_missed_row(&watermark, times);
            }
        }
    }

    /// Returns what the readings have shown. Call it once the last page of one is recorded.
    pub(super) fn confirmation(&self) -> Confirmation {
        let Some(second) = &self.second else {
            return Confirmation::Due;
        };
        // No row can have slipped past a page that had room for it.
        let (last_page_with_rows, its_rows) = self.last_rows;
        let last_page = if its_rows < self.largest_page {
            last_page_with_rows
        } else {
            second.last_page
        };
        if second.closed_up_to < last_page {
            return Confirmation::Doubtful;
        }
        match &second.earliest_missed {
            Some(earliest) => Confirmation::UpTo(earliest.clone()),
            None => Confirmation::Confirmed,
        }
    }

    /// Returns the digests of `page`, and adds them to the running digests of this reading.
    fn digest_page(&mut self, page: &PageRows) -> PageDigests {
        let mut identities: Vec<_> = page.items.iter().map(row_identity).collect();
        let watermarks: Vec<_> = page.items.iter().filter_map(watermark_identity).collect();
        let rows = page.rows.least;
        let identities_so_far = extend_digest(&mut self.pages, rows, &identities);
        // Only its content shows whether a row without a watermark has been edited.
        for (identity, item) in identities.iter_mut().zip(page.items) {
            if !item.has_watermark() {
                *identity = unedited_identity(item);
            }
        }
        let watermarks_so_far = if watermarks.len() == identities.len() {
            // The inverted count keeps the two digests apart where a page has no items.
            Some(extend_digest(&mut self.dates, !rows, &watermarks))
        } else {
            None
        };
        self.dropped_rows = self.dropped_rows.wrapping_add(page.dropped_rows);
        let dropped_so_far = (self.dropped_rows != 0).then(|| {
            let summary = format!("dropped {} {}", page.number, self.dropped_rows);
            KeyDigest::new(KeyNamespace::Content, summary.as_bytes())
        });
        PageDigests {
            dropped_so_far,
            identities,
            watermarks,
            identities_so_far,
            watermarks_so_far,
        }
    }

    fn record_first_reading(
        &mut self,
        dedupe_index: &mut DedupeIndex,
        page: &PageRows,
        digests: &PageDigests,
    ) {
        for row in digests.identities.iter().chain(&digests.watermarks) {
            dedupe_index.record_row_page(*row, page.number);
        }
        dedupe_index.record_row_page(digests.identities_so_far, page.number);
        for so_far in digests
            .watermarks_so_far
            .iter()
            .chain(&digests.dropped_so_far)
        {
            dedupe_index.record_row_page(*so_far, page.number);
        }
        if page.rows.most > 0 {
            self.last_rows = (page.number, page.rows.most);
        }
    }
}

impl SecondReading {
    /// Notes whether the watermarks so far are those of the first reading. If on the first page
    /// with items they are, and yet no content is, then the content differs in every response.
    fn detect_volatile_rows(&mut self, index: &DedupeIndex, digests: &PageDigests) {
        let is_known = |digest: &KeyDigest| index.page_of(*digest).is_some();
        self.has_same_dates = digests.watermarks_so_far.as_ref().is_some_and(is_known);
        if digests.identities.is_empty() {
            return;
        }
        self.pages_with_items += 1;
        let looks_volatile = self.has_same_dates && !digests.identities.iter().any(is_known);
        if self.pages_with_items == 1 {
            // Rows that all have one watermark could also be other rows, which have moved up. They are
            // delivered, and the second page decides.
            let watermarks = &digests.watermarks;
            let has_several_watermarks = watermarks.iter().any(|other| *other != watermarks[0]);
            self.may_be_volatile = looks_volatile;
            self.is_volatile = looks_volatile && has_several_watermarks;
        } else if self.pages_with_items == 2 && self.may_be_volatile && looks_volatile {
            self.is_volatile = true;
            // The first page's rows were not missed after all.
            self.earliest_missed = None;
        }
    }

    /// Keeps the watermark of a row that the first reading has missed, if it is the earliest.
    fn record_missed_row(&mut self, watermark: &Watermark, times: TimeSettings) {
        let is_earliest = self
            .earliest_missed
            .as_ref()
            .is_none_or(|earliest| Watermark::read(earliest, times).exceeds(watermark));
        if is_earliest {
            self.earliest_missed = Some(watermark.json.clone());
        }
    }

    /// Returns whether `item` is a row of the first reading that cannot have been edited since.
    fn is_unedited_row(&self, index: &DedupeIndex, item: &Item, times: TimeSettings) -> bool {
        // An edit of the last moments may have left the row's watermark as it was.
        let edits_since = self.first_began - MAX_CLOCK_SKEW;
        let is_recent = Watermark::of_item(item, times)
            .is_some_and(|watermark| watermark.is_tick_open_at(edits_since));
        // Once rows have shifted, a known watermark may belong to a row that was missed.
        let identity = if self.is_volatile && self.has_same_dates {
            watermark_identity(item).unwrap_or_else(|| unedited_identity(item))
        } else {
            unedited_identity(item)
        };
        index.page_of(identity).is_some() && !is_recent
    }
}

/// Returns for each item whether it is a row of the first reading again, though its content may
/// differ. The list is empty unless this is a second reading.
pub(super) fn rows_read_again(
    rules: &PollRules,
    dedupe_index: &DedupeIndex,
    bookmark: &Bookmark,
    items: &[Item],
) -> Vec<bool> {
    let Some(second) = bookmark.second_reading() else {
        return Vec::new();
    };
    let mut copies = HashMap::new();
    for item in items {
        *copies.entry(row_identity(item)).or_insert(0) += 1;
    }
    // Of two rows that look the same, the first reading may have had only one.
    let is_read_again = |item: &Item| {
        second.is_unedited_row(dedupe_index, item, rules.source.times)
            && copies[&row_identity(item)] == 1
    };
    items.iter().map(is_read_again).collect()
}

/// Returns a digest that identifies a row as long as it keeps its place in the order. A field like
/// `checked_at` may differ from one reading to the next, so the content counts only where there is
/// no key.
pub(super) fn row_identity(item: &Item) -> KeyDigest {
    match &item.labels {
        Ok(Labels {
            key: Some(key),
            watermark,
            ..
        }) => {
            let watermark = watermark.as_ref().map_or("", Json::text);
            KeyDigest::new(KeyNamespace::Key, format!("{watermark} {key}").as_bytes())
        }
        _ => KeyDigest::of_content(KeyNamespace::Content, item.fingerprint()),
    }
}

/// Returns a digest of the watermark of an item that has no key. It stands in for the
/// [`row_identity`] where the content differs in every response.
fn watermark_identity(item: &Item) -> Option<KeyDigest> {
    let labels = item.labels.as_ref().ok()?;
    if labels.key.is_some() {
        return None;
    }
    let watermark = labels.watermark.as_ref()?.text();
    Some(KeyDigest::new(KeyNamespace::Key, watermark.as_bytes()))
}

/// Adds a page's number of `rows` and its `identities` to a running digest, and returns the result.
fn extend_digest(digest: &mut Option<KeyDigest>, rows: u64, identities: &[KeyDigest]) -> KeyDigest {
    let mut input = Vec::from(rows.to_le_bytes());
    for part in digest.iter().chain(identities) {
        input.extend(part.to_bytes());
    }
    let extended = KeyDigest::new(KeyNamespace::Content, &input);
    *digest = Some(extended);
    extended
}
