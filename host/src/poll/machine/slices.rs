//! Takes a large page in two rounds, so that neither has more than a slice in memory.
//!
//! First each slice is stored as the hooks have read it, and [`Staging`] keeps what the checks of
//! the page need. No event exists yet, so a bad record at the very end costs nothing. Once the page
//! is accepted, the slices are loaded one by one. Each commit stores the events of one and removes
//! it, so a poll that goes on after a crash neither repeats nor skips any.

use std::mem;

use http::StatusCode;

use super::{Poll, Step};
use crate::base::json::Json;
use crate::base::time::Timestamp;
use crate::model::commit::{Commit, SliceChange};
use crate::model::page::Item;
use crate::model::slice::{Sequel, Slice, SlicedPage};
use crate::model::source::DedupeMode;
use crate::poll::advance;
use crate::poll::dropped_rows::{DroppedRows, Finder};

/// What a poll knows of the slices that it has stored for the current response.
#[derive(Default)]
pub(super) struct Staging {
    /// The items without their data. It has all of them if the pages may be read twice or in parallel, and
    /// otherwise the first item and those of the first slice in which one has passed the hooks.
    outline: Vec<Item>,
    keeps_all_items: bool,
    has_passed_an_item: bool,
    /// Whether the watermark may stay short of an item. It is known only with dedupe off.
    has_recent_item: bool,
    /// What the slices so far have shown of the rows that `split` has dropped.
    pub dropped_rows: DroppedRows,
}

impl Staging {
    /// Returns the items that stand for the page in its checks.
    pub fn take_outline(&mut self) -> Vec<Item> {
        mem::take(&mut self.outline)
    }
}

impl Poll<'_> {
    /// Returns whether a next page after this one could make the poll read its pages twice.
    pub fn may_begin_recheck(&self) -> bool {
        self.page() == 1 && self.rules.needs_recheck(|| true)
    }

    /// Prepares for the slices of the response of a [`Step::Read`]. `begins_recheck` says that
    /// [`Self::may_begin_recheck`] holds, and that there may be a next page. It returns a [`Finder`]
    /// if [`Self::stage`] needs the dropped rows of those slices.
    pub fn begin_staging(&mut self, begins_recheck: bool) -> Option<Finder> {
        self.staging = Staging {
            keeps_all_items: begins_recheck
                || self.pass.bookmark.recheck.is_some()
                || !self.rules.reads_in_order(self.page()),
            ..Staging::default()
        };
        let is_compared = begins_recheck || self.is_compared_with_another_reading();
        is_compared.then(|| self.dropped_rows_finder())
    }

    /// Returns the commit that stores one of those slices. `slice` holds the `items`, and `number`
    /// counts from 0. The caller stores the commit before any later one.
    pub fn stage(
        &mut self,
        number: u64,
        items: Vec<Item>,
        slice: Slice,
        dropped_rows: DroppedRows,
    ) -> Commit {
        let rules = self.rules;
        let staging = &mut self.staging;
        staging.dropped_rows.add(dropped_rows);
        if rules.dedupe == DedupeMode::Off && rules.uses_watermark {
            staging.has_recent_item |= advance::has_recent_item(rules, &self.pass.bookmark, &items);
        }
        let has_passed = items.iter().any(|item| item.labels.is_ok());
        let wanted = if staging.keeps_all_items || (has_passed && !staging.has_passed_an_item) {
            items.len()
        } else {
            usize::from(staging.outline.is_empty())
        };
        staging
            .outline
            .extend(items.into_iter().take(wanted).map(without_data));
        staging.has_passed_an_item |= has_passed;
        self.loaded.state.has_slices = true;
        self.complete(Commit {
            slices: SliceChange::Add(number, slice),
            ..Commit::default()
        })
    }

    /// Commits that a page with this many `slices` is accepted.
    pub(super) fn begin_slices(&mut self, slices: u64, sequel: Sequel) -> Step {
        let bookmark = &mut self.pass.bookmark;
        let is_only_page =
            bookmark.page == 1 && sequel.next.is_none() && bookmark.recheck.is_none();
        bookmark.sliced_page = Some(Box::new(SlicedPage {
            slices,
            next_slice: 0,
            is_read_only_once: is_only_page && !self.staging.has_recent_item,
            sequel,
        }));
        self.store_bookmark();
        self.commit(Commit::default())
    }

    /// Takes the items that a [`Step::LoadSlice`] has asked for, and returns the next step.
    pub fn slice_loaded(&mut self, mut items: Vec<Item>, now: Timestamp) -> Step {
        let stored = self.pass.bookmark.sliced_page.clone();
        let mut page = stored.expect("only a sliced page asks for a slice");
        let item_times = self.record_items(&mut items, &page.sequel);
        let number = page.next_slice;
        page.next_slice += 1;
        if page.next_slice == page.slices {
            self.pass.bookmark.sliced_page = None;
            return self.commit_page_end(items, &item_times, page.sequel, StatusCode::OK, now);
        }
        self.event_context = page.sequel.context.clone();
        let mut commit = self.classify_or_spool(items, &item_times, now);
        commit.slices = SliceChange::Remove(number);
        self.pass.bookmark.sliced_page = Some(page);
        self.store_bookmark();
        self.commit(commit)
    }
}

fn without_data(item: Item) -> Item {
    Item {
        data: Json::from_own_text("null"),
        content: item.fingerprint().into(),
        ..item
    }
}
