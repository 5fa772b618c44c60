//! The second reading of pages that are asked for by position.
//!
//! When a row leaves a page that has been read, all later rows move up, and one slips into the gap
//! between two pages. The second reading finds it, unless it has a gap in the same place. So each
//! gap of the first reading must be closed: one page of the second has rows from both of its sides,
//! or the two readings are the same up to there. A [`Recheck`] follows this page by page.

use std::collections::HashMap;

use super::advance::{MAX_SKEW, watermark_of};
use super::coverage::Confirmation;
use super::dedupe::DedupeIndex;
use super::rules::PollRules;
use super::watermark::Watermark;
use crate::base::json::Json;
use crate::base::time::{TimeSettings, Timestamp};
use crate::model::digest::{KeyDigest, KeyNamespace};
use crate::model::page::{Item, Labels};
use crate::model::recheck::{Recheck, SecondReading, Stall};
use crate::model::state::Bookmark;

/// A list that is too busy for its gaps to close is passed after this many polls. No row is
/// missed by all of their readings but by a long run of bad luck.
const MAX_STALLED_POLLS: u64 = 3;

/// One page, as a [`Recheck`] needs it.
pub struct PageRows<'a> {
    pub number: u64,
    pub rows: u64,
    pub items: &'a [Item],
    pub is_last: bool,
}

impl Recheck {
    pub fn is_second_reading(&self) -> bool {
        self.second.is_some()
    }

    pub fn begin_second_reading(&mut self, first_began: Timestamp, last_page: u64) {
        self.pages = None;
        self.dates = None;
        self.second = Some(SecondReading {
            first_began,
            last_page,
            closed_up_to: 1,
            earliest_missed: None,
            is_volatile: false,
            has_same_dates: false,
        });
    }

    /// `goal` is the watermark that the first reading has come to.
    pub fn note_page(
        &mut self,
        dedupe_index: &mut DedupeIndex,
        page: &PageRows,
        goal: Option<&Json>,
        times: TimeSettings,
    ) {
        let identities: Vec<_> = page.items.iter().map(identity).collect();
        let dates: Vec<_> = page.items.iter().filter_map(date_without_key).collect();
        let pages = extend_digest(&mut self.pages, page.rows, &identities);
        // The inverted count keeps the two digests apart where a page has no items.
        let has_dates_alone = dates.len() == identities.len();
        let dated_pages =
            has_dates_alone.then(|| extend_digest(&mut self.dates, !page.rows, &dates));
        let is_short = page.rows < self.largest_page;
        self.largest_page = self.largest_page.max(page.rows);

        let Some(second) = &mut self.second else {
            for key in identities
                .into_iter()
                .chain(dates)
                .chain([pages])
                .chain(dated_pages)
            {
                dedupe_index.place(key, page.number);
            }
            if page.rows > 0 {
                self.last_rows = (page.number, page.rows);
            }
            return;
        };

        second.has_same_dates =
            dated_pages.is_some_and(|digest| dedupe_index.page_of(digest).is_some());
        // Rows that all have one date could also be other rows, which have moved up.
        let has_several_dates = dates.iter().any(|date| *date != dates[0]);
        if page.number == 1 && second.has_same_dates && has_several_dates {
            second.is_volatile = identities
                .iter()
                .all(|key| dedupe_index.page_of(*key).is_none());
        }
        let (identities, pages) = match dated_pages {
            Some(dated_pages) if second.is_volatile => (dates, dated_pages),
            _ => (identities, pages),
        };
        let earlier_pages: Vec<_> = identities
            .iter()
            .map(|key| dedupe_index.page_of(*key))
            .collect();
        let known = || earlier_pages.iter().flatten().copied();
        let first = if page.number == 1 {
            Some(1)
        } else {
            known().min()
        };
        if first.is_some_and(|first| first <= second.closed_up_to) {
            let last = if page.is_last || is_short {
                Some(u64::MAX)
            } else {
                known().max()
            };
            second.closed_up_to = second.closed_up_to.max(last.unwrap_or(0));
        }
        if dedupe_index.page_of(pages).is_some() {
            second.closed_up_to = second.closed_up_to.max(page.number + 1);
        }

        let Some(goal) = goal.map(|json| Watermark::read(json, times)) else {
            return;
        };
        let missed = page
            .items
            .iter()
            .zip(&earlier_pages)
            .filter(|(_, earlier)| earlier.is_none());
        for json in missed.filter_map(|(item, _)| item.labels.as_ref().ok()?.watermark.as_ref()) {
            let watermark = Watermark::read(json, times);
            let earliest = second
                .earliest_missed
                .as_ref()
                .map(|json| Watermark::read(json, times));
            if !watermark.exceeds(&goal)
                && earliest.is_none_or(|earliest| earliest.exceeds(&watermark))
            {
                second.earliest_missed = Some(json.clone());
            }
        }
    }

    /// Says what the readings have shown, once the last page of one is in.
    pub fn confirmation(&self) -> Confirmation {
        let Some(second) = &self.second else {
            return Confirmation::Due;
        };
        // No row can have slipped past a page that had room for it.
        let (last_with_rows, its_rows) = self.last_rows;
        let last_page = if its_rows < self.largest_page {
            last_with_rows
        } else {
            second.last_page
        };
        match &second.earliest_missed {
            _ if second.closed_up_to < last_page => Confirmation::Doubtful,
            Some(earliest) => Confirmation::UpTo(earliest.clone()),
            None => Confirmation::Confirmed,
        }
    }
}

/// Says of each item whether it is a row of the first reading again, though its content may differ.
/// The list is empty unless this is a second reading.
pub(super) fn rows_read_again(
    rules: &PollRules,
    dedupe_index: &DedupeIndex,
    bookmark: &Bookmark,
    items: &[Item],
) -> Vec<bool> {
    let Some(second) = bookmark
        .recheck
        .as_ref()
        .and_then(|recheck| recheck.second.as_ref())
    else {
        return Vec::new();
    };
    let mut copies = HashMap::new();
    for item in items {
        *copies.entry(identity(item)).or_insert(0) += 1;
    }
    let is_read_again = |item: &Item| {
        // An edit of the last moments may have left the row's watermark as it was.
        let edits_since = second.first_began - MAX_SKEW;
        let is_recent = watermark_of(rules, item).is_some_and(|time| time.is_open_at(edits_since));
        // Once rows have shifted, a known date may belong to a row that the first reading has missed.
        let key = if second.is_volatile && second.has_same_dates {
            date_without_key(item)
        } else {
            None
        };
        let is_known = dedupe_index
            .page_of(key.unwrap_or(identity(item)))
            .is_some();
        // Of two rows that look the same, the first reading may have had only one.
        is_known && !is_recent && copies[&identity(item)] == 1
    };
    items.iter().map(is_read_again).collect()
}

fn extend_digest(digest: &mut Option<KeyDigest>, rows: u64, keys: &[KeyDigest]) -> KeyDigest {
    let mut summary = Vec::from(rows.to_le_bytes());
    summary.extend(digest.iter().chain(keys).flat_map(|key| key.to_bytes()));
    *digest.insert(KeyDigest::new(KeyNamespace::Content, &summary))
}

fn date_without_key(item: &Item) -> Option<KeyDigest> {
    match &item.labels {
        Ok(Labels {
            key: None,
            watermark: Some(watermark),
        }) => Some(KeyDigest::new(
            KeyNamespace::Key,
            watermark.text().as_bytes(),
        )),
        _ => None,
    }
}

/// Identifies a row as long as it keeps its place in the order. A field like `checked_at` may differ
/// from one reading to the next, so the content counts only where there is no key.
pub(super) fn identity(item: &Item) -> KeyDigest {
    match &item.labels {
        Ok(Labels {
            key: Some(key),
            watermark,
        }) => {
            let watermark = watermark.as_ref().map_or("", Json::text);
            KeyDigest::new(KeyNamespace::Key, format!("{watermark} {key}").as_bytes())
        }
        _ => KeyDigest::of_content(KeyNamespace::Content, item.content),
    }
}

impl Stall {
    /// Counts one more such poll, and returns the watermark to move to if that was enough of them.
    pub fn prolong(stall: &mut Option<Box<Self>>, goal: Json) -> Option<Json> {
        stall
            .get_or_insert_with(|| Box::new(Self { goal, polls: 0 }))
            .polls += 1;
        stall
            .take_if(|stall| stall.polls >= MAX_STALLED_POLLS)
            .map(|stall| stall.goal)
    }
}
