//! Marks on keys, for finding deletions. Each [`MarkSet`] maps some keys to a number, and is empty
//! for most sources most of the time. Marks go into the log like every other change.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::DedupeIndex;
use super::log::Entry;
use super::versions::Versions;
use crate::model::digest::{ContentDigest, KeyDigest, KeyNamespace};

/// What a mark says of its key. The log stores the variants by their position: add at the end only.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MarkSet {
    /// A whole listing has lacked the key, and no request has returned it since.
    Lacking,
    /// The store does not have the key's text.
    Unnamed,
    /// The sources with `revisit` have not been told of the key.
    Unintroduced,
    /// The row was at the edge of a page. Listings use these two sets in turn.
    EvenEdges,
    OddEdges,
    /// An item of the key was skipped for the sake of a later window, which has yet to be read again.
    /// If that no longer has the key, the item has moved back in time.
    Superseded,
    /// The window with this number has delivered the key again, in a pass that has not finished the
    /// window.
    Resent,
}

/// The sets that are not empty.
pub(super) type Marks = BTreeMap<MarkSet, HashMap<KeyDigest, u64>>;

impl DedupeIndex {
    /// Gives a key a mark with this number.
    pub(in crate::poll) fn mark(&mut self, set: MarkSet, key: KeyDigest, number: u64) {
        let previous = self.marks.entry(set).or_default().insert(key, number);
        if previous != Some(number) {
            self.log.push(&Entry::Marked { set, key, number });
        }
    }

    /// Removes a key's mark, and returns whether it had one.
    pub(in crate::poll) fn unmark(&mut self, set: MarkSet, key: KeyDigest) -> bool {
        let Some(marks) = self.marks.get_mut(&set) else {
            return false;
        };
        if marks.remove(&key).is_none() {
            return false;
        }
        if marks.is_empty() {
            self.marks.remove(&set);
        }
        self.log.push(&Entry::Unmarked { set, key });
        true
    }

    /// Removes all marks of a set.
    pub(in crate::poll) fn clear_marks(&mut self, set: MarkSet) {
        if self.marks.remove(&set).is_some() {
            self.log.push(&Entry::MarksCleared { set });
        }
    }

    /// Returns the number in a key's mark, if it has one.
    pub(in crate::poll) fn mark_of(&self, set: MarkSet, key: KeyDigest) -> Option<u64> {
        self.marks.get(&set)?.get(&key).copied()
    }

    /// Returns whether any key has a mark of this set.
    pub(in crate::poll) fn has_marks(&self, set: MarkSet) -> bool {
        self.marks.contains_key(&set)
    }

    /// Yields the keys of a set with their numbers, in no particular order.
    pub(in crate::poll) fn marks(&self, set: MarkSet) -> impl Iterator<Item = (KeyDigest, u64)> {
        let marks = self.marks.get(&set).into_iter().flatten();
        marks.map(|(key, number)| (*key, *number))
    }

    /// Marks every item's key that is known and not deleted.
    pub(in crate::poll) fn mark_all_keys(&mut self, set: MarkSet, number: u64) {
        let in_this_poll = self.current.iter().map(|record| record.key);
        let mut keys: Vec<_> = in_this_poll.filter(|key| is_item_key(*key)).collect();
        keys.extend(self.keys_not_in_this_poll());
        for key in keys {
            self.mark(set, key, number);
        }
    }

    /// Marks all that the poll in progress has had.
    pub(in crate::poll) fn mark_keys_of_this_poll(&mut self, set: MarkSet, number: u64) {
        let keys: Vec<_> = self.current.iter().map(|record| record.key).collect();
        for key in keys {
            self.mark(set, key, number);
        }
    }

    /// Marks every item's key whose last event was a deletion.
    pub(in crate::poll) fn mark_deleted_keys(&mut self, set: MarkSet) {
        let tables = [&self.remembered, &self.unfinished, &self.current];
        let records = tables.into_iter().flat_map(|table| table.iter());
        let keys: Vec<_> = records
            .filter(|record| is_item_key(record.key))
            .filter(|record| record.versions.last == ContentDigest::DELETED)
            .map(|record| record.key)
            .collect();
        for key in keys {
            self.mark(set, key, 0);
        }
    }

    /// Yields the items' keys that are known and not deleted, and that this poll has not had.
    pub(in crate::poll) fn keys_not_in_this_poll(&self) -> impl Iterator<Item = KeyDigest> {
        let only_unfinished = self
            .unfinished
            .iter()
            .filter(|record| !self.remembered.contains(record.key));
        let is_present = |key: &KeyDigest| {
            let versions = self.earlier_versions(*key);
            versions.is_some_and(|versions| versions.last != ContentDigest::DELETED)
        };
        self.remembered
            .iter()
            .chain(only_unfinished)
            .map(|record| record.key)
            .filter(|key| is_item_key(*key) && !self.current.contains(*key))
            .filter(is_present)
    }

    /// Returns how many items' keys the finished polls have left that are not deleted.
    pub(in crate::poll) fn count_remembered_keys(&self) -> usize {
        self.remembered
            .iter()
            .filter(|record| is_item_key(record.key) && record.tag >= self.forget_before)
            .filter(|record| record.versions.last != ContentDigest::DELETED)
            .count()
    }

    /// Records that a key is deleted. Call it only between polls.
    pub(in crate::poll) fn delete_key(&mut self, key: KeyDigest) {
        self.log.push(&Entry::Deleted { key });
        let versions = Versions::one(ContentDigest::DELETED);
        self.remembered.insert(key, versions, self.clock);
    }

    /// Forgets the keys of a set along with their marks, and returns how many were known and not
    /// deleted. Call it only between polls.
    pub(in crate::poll) fn forget_marked_keys(&mut self, set: MarkSet) -> usize {
        let Some(marks) = self.marks.remove(&set) else {
            return 0;
        };
        self.log.push(&Entry::MarkedKeysForgotten { set });
        let is_present = |key: &&KeyDigest| {
            let record = self.remembered.get(**key);
            record.is_some_and(|(versions, _)| versions.last != ContentDigest::DELETED)
        };
        let present = marks.keys().filter(is_present).count();
        self.remembered
            .retain_and_retag(|key, tag| (!marks.contains_key(&key)).then_some(tag));
        present
    }

    /// Keeps the lacking keys from growing older, since a forgotten key would never be deleted.
    pub(super) fn renew_lacking_keys(&mut self) {
        if let Some(lacking) = self.marks.get(&MarkSet::Lacking) {
            self.remembered.retain_and_retag(|key, tag| {
                Some(if lacking.contains_key(&key) {
                    self.clock
                } else {
                    tag
                })
            });
        }
    }
}

fn is_item_key(key: KeyDigest) -> bool {
    key.namespace() == KeyNamespace::Key
}
