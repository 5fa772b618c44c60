//! The [`DedupeIndex`] knows which items a source has already delivered.
//!
//! It consists of five [`Table`]s, each of which maps a key to the [`Versions`] (the contents) that
//! one poll had for it. An item is recorded in `current`, and compared with the first of
//! `unfinished`, `carried` and `remembered` that has its key. When the poll finishes, `unfinished`
//! and `current` move to `remembered`. When it is abandoned, `current` moves to `unfinished`.
//!
//! In this example, `a1` is an item with the key `a` and the content `1`:
//!
//! | What happens | Verdicts | `current` | `unfinished` | `remembered` |
//! | --- | --- | --- | --- | --- |
//! | Poll 1 reads a1 and b1. | new, new | a1 b1 | | |
//! | Poll 1 finishes. | | | | a1 b1 |
//! | Poll 2 reads a2, and fails. | new | a2 | | a1 b1 |
//! | Poll 3 starts from the watermark. | | | a2 | a1 b1 |
//! | Poll 3 reads a2 and b1. | repeat, repeat | a2 b1 | a2 | a1 b1 |
//! | Poll 3 finishes. | | | | a2 b1 |
//!
//! The other two tables serve special cases. With dedupe off, items are not remembered, but
//! `carried` keeps those that were delivered ahead of the watermark, since the next poll reads them
//! again. `row_pages` has the page of each row of a first reading, for the second reading to check.
//! To the index, each of the two readings is a poll of its own.
//!
//! The index is in memory, and the store keeps a log of the changes to it, one block a page: a
//! database row for each key would touch a B-tree page for each key. Loading replays the log.
//!
//! `observe.rs` judges an item, and `lifecycle.rs` moves keys between the tables. `marks.rs` has what
//! finding deletions needs, and `windows.rs` what windows need. `log.rs` has the stored format, which
//! `replay.rs` reads and `compact.rs` rewrites.
//!
//! [`Versions`]: versions::Versions

mod compact;
mod hash_index;
mod lifecycle;
mod log;
mod marks;
mod observe;
mod replay;
mod table;
#[cfg(test)]
mod tests;
mod versions;
mod windows;

use std::time::Duration;

use serde::Serialize;

pub(super) use marks::MarkSet;
pub(super) use observe::{Observation, Rule, Verdict};

use crate::model::commit::KeyLog;
use crate::model::digest::{ContentDigest, KeyDigest, KeyNamespace};
use log::{Entry, Log};
use marks::Marks;
use table::Table;
use versions::{Versions, VersionsRef};
use windows::KeyWindows;

/// The keys and contents that one source's polls have returned.
#[derive(Default)]
pub struct DedupeIndex {
    /// The keys of finished polls, each tagged with the `clock` of the last poll that returned it.
    remembered: Table,
    /// The keys of the polls that were abandoned since the last one finished. This table takes
    /// precedence over `remembered`.
    unfinished: Table,
    /// The keys of the poll in progress, each tagged with a [`observe::KeyState`].
    current: Table,
    /// With dedupe off, the items that were delivered ahead of the watermark and so are read again.
    /// Each is tagged with the number of polls since one returned it.
    carried: Table,
    /// The rows of a first reading that is to be checked, each tagged with its page.
    row_pages: Table,
    marks: Marks,
    /// This is present if the source has `window`.
    windows: Option<Box<KeyWindows>>,
    /// Whether the current poll's events are held back, and so are lost with it.
    is_held: bool,
    /// The source's total time of successful polling, in milliseconds.
    clock: u64,
    /// Keys last returned before this value of `clock` are forgotten.
    forget_before: u64,
    log: Log,
}

/// What a [`DedupeIndex`] knows of one key.
#[derive(Clone, Copy, Serialize)]
pub struct KeyRecord {
    is_in_unfinished_poll: bool,
    /// Whether its last event was a deletion.
    is_deleted: bool,
    /// Whether a whole listing has lacked it, and its deletion is still to come.
    is_lacking: bool,
    /// The time of successful polling since a finished poll last returned the key.
    seconds_ago: Option<u64>,
}

impl DedupeIndex {
    /// Returns roughly how many keys it holds.
    pub fn size(&self) -> usize {
        self.remembered.len() + self.unfinished.len() + self.current.len()
    }

    /// Returns what is known of `key`, or `None` if it is new or forgotten.
    pub fn look_up_key(&self, key: KeyDigest) -> Option<KeyRecord> {
        let is_in_unfinished_poll = self.current.contains(key) || self.unfinished.contains(key);
        let seconds_ago = self
            .get_remembered(key)
            .map(|(_, returned_at)| (self.clock - returned_at) / 1000);
        if !is_in_unfinished_poll && seconds_ago.is_none() {
            return None;
        }
        let in_this_poll = self.current.get(key).map(|(versions, _)| versions);
        let versions = in_this_poll.or_else(|| self.earlier_versions(key));
        Some(KeyRecord {
            is_in_unfinished_poll,
            is_deleted: versions.is_some_and(|versions| versions.last == ContentDigest::DELETED),
            is_lacking: self.mark_of(MarkSet::Lacking, key).is_some(),
            seconds_ago,
        })
    }

    /// Returns whether a poll within `remember` has had `key`, even if that is deleted now.
    pub(super) fn knows(&self, key: KeyDigest) -> bool {
        self.earlier_versions(key).is_some() || self.current.contains(key)
    }

    /// Returns whether a poll within `remember` has returned this parent key.
    pub fn knows_parent(&self, key: &str) -> bool {
        let is_known_in = |namespace| self.knows(KeyDigest::new(namespace, key.as_bytes()));
        is_known_in(KeyNamespace::Key) || is_known_in(KeyNamespace::Parent)
    }

    /// Returns the number of entries in all tables.
    pub(super) fn len(&self) -> usize {
        self.remembered.len()
            + self.unfinished.len()
            + self.current.len()
            + self.carried.len()
            + self.row_pages.len()
            + self.windows.as_ref().map_or(0, |windows| windows.len())
            + self.marks.values().map(|set| set.len()).sum::<usize>()
    }

    /// Returns the time of successful polling before which all keys are forgotten.
    pub(super) fn forget_before(&self) -> Duration {
        Duration::from_millis(self.forget_before)
    }

    /// Returns the time of successful polling, with which a key is tagged when its poll finishes.
    pub(super) fn clock(&self) -> u64 {
        self.clock
    }

    /// Returns whether a finished poll has returned the key since the index had this `clock`.
    pub(super) fn is_returned_since(&self, key: KeyDigest, clock: u64) -> bool {
        self.remembered
            .get(key)
            .is_some_and(|(_, returned_at)| returned_at >= clock)
    }

    /// Returns whether an earlier poll has delivered items that this one must skip even with dedupe
    /// off.
    pub(super) fn expects_repeats(&self) -> bool {
        !self.unfinished.is_empty() || !self.carried.is_empty()
    }

    /// Returns the changes since the last call, which the next commit has to store.
    pub(super) fn take_log(&mut self) -> KeyLog {
        self.log.take_unsaved()
    }

    /// Records the page of a row in a first reading, unless an earlier page has had the row.
    pub(super) fn record_row_page(&mut self, key: KeyDigest, page: u64) {
        if !self.row_pages.contains(key) {
            self.log.push(&Entry::RowPage { key, page });
            let no_content = Versions::one(ContentDigest::NONE);
            self.row_pages.insert(key, no_content, page);
        }
    }

    /// Returns the page on which the first reading had the row, if it had it.
    pub(super) fn page_of(&self, key: KeyDigest) -> Option<u64> {
        self.row_pages.get(key).map(|(_, page)| page)
    }

    /// Forgets the rows of the first reading.
    pub(super) fn clear_row_pages(&mut self) {
        if !self.row_pages.is_empty() {
            self.log.push(&Entry::RowPagesCleared);
        }
        self.row_pages = Table::default();
    }

    /// Returns the versions that the items of `key` in the current poll are compared with.
    fn earlier_versions(&self, key: KeyDigest) -> Option<VersionsRef<'_>> {
        if self.known_copies(key) == Some(0) {
            return None;
        }
        let (versions, _) = self
            .unfinished
            .get(key)
            .or_else(|| self.carried.get(key))
            .or_else(|| self.get_remembered(key))?;
        Some(versions)
    }

    /// Returns the versions of `key` in the last finished poll that returned it, and the `clock` of
    /// that poll, unless the key is forgotten.
    fn get_remembered(&self, key: KeyDigest) -> Option<(VersionsRef<'_>, u64)> {
        self.remembered
            .get(key)
            .filter(|(_, returned_at)| *returned_at >= self.forget_before)
    }
}
