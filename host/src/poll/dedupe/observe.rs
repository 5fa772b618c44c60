//! Judges one item: [`DedupeIndex::observe`] applies a [`Rule`] to it, and gives a [`Verdict`].
//! This runs for every item of every poll.

use serde::{Deserialize, Serialize};

use super::DedupeIndex;
use super::log::Entry;
use super::versions::{Versions, VersionsRef};
use crate::model::digest::{ContentDigest, KeyDigest};

/// How an item is compared with the earlier items of its key. The log stores the variants by their
/// position: add at the end only.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Rule {
    /// Only a key's first item is new, apart from those that delete it or bring it back.
    Once,
    /// An item is new if its poll has more copies of it than the poll before.
    Copies,
    /// Adjacent equal items are merged, and then counted as with `Copies`. A key's last item is
    /// also new if it differs from the last one of the poll before.
    Changes,
    /// Like `Changes`, for an item that a resync has read. If the API lists the history of a key,
    /// the versions before the one that was last delivered are old, though no longer remembered.
    ChangesSinceDelivered,
}

/// Whether an item is to be delivered.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    New,
    Repeat,
    /// The item is new if the poll brings nothing more for its key, which only the end can show.
    NewIfLast,
}

/// What the index has found out about one item.
pub struct Observation {
    pub verdict: Verdict,
    /// Whether this poll or an earlier one has had the item's key.
    pub is_known_key: bool,
    /// Whether an earlier poll has had it.
    pub is_from_earlier_poll: bool,
    /// Whether the last event of the key was a deletion.
    pub was_deleted: bool,
    /// Whether the item only repeats the one that this poll had before for its key.
    pub is_merged: bool,
    /// Whether the key's previous item was [`Verdict::NewIfLast`], and so was not the last after
    /// all.
    pub supersedes_deferred: bool,
}

/// What the current poll knows of a key besides its versions. It is packed into the key's tag.
#[derive(Clone, Copy)]
pub(super) struct KeyState {
    pub last_verdict: Verdict,
    /// The Unix time of the watermark of the key's first item, or 0. The log does not store it.
    first_item_time: u32,
}

impl KeyState {
    /// The verdict takes the tag's lowest byte, and the time the rest.
    const VERDICT_BITS: u32 = u8::BITS;
    /// The verdicts in the order of their discriminants.
    const VERDICTS: [Verdict; 3] = [Verdict::New, Verdict::Repeat, Verdict::NewIfLast];

    fn pack(self) -> u64 {
        (u64::from(self.first_item_time) << Self::VERDICT_BITS) | self.last_verdict as u64
    }

    /// Reads the tag of a key in the `current` table.
    pub fn unpack(tag: u64) -> Self {
        Self {
            last_verdict: Self::VERDICTS[usize::from(tag as u8)],
            first_item_time: (tag >> Self::VERDICT_BITS) as u32,
        }
    }
}

impl DedupeIndex {
    /// Records an item of the current poll, and returns whether it is new. `item_time` is the Unix
    /// time of the item's watermark, or 0.
    pub(in crate::poll) fn observe(
        &mut self,
        key: KeyDigest,
        content: ContentDigest,
        rule: Rule,
        item_time: u32,
    ) -> Observation {
        self.log.push(&Entry::Observed { key, content, rule });
        let in_this_poll = self.current.take_for_update(key);
        let previous_state = in_this_poll.as_ref().map(|(_, tag)| KeyState::unpack(*tag));
        let previous_verdict = previous_state.map(|state| state.last_verdict);
        let previous_content = in_this_poll.as_ref().map(|(versions, _)| versions.last);
        let is_deletion = content == ContentDigest::DELETED;
        let merges_with = |previous| match rule {
            Rule::Changes | Rule::ChangesSinceDelivered => previous == content,
            Rule::Once => (previous == ContentDigest::DELETED) == is_deletion,
            Rule::Copies => false,
        };
        let versions = match in_this_poll {
            // The verdict of the item before stands.
            Some((versions, tag)) if merges_with(versions.last) => {
                let versions = if rule == Rule::Once {
                    Versions::one(content)
                } else {
                    versions
                };
                self.current.insert(key, versions, tag);
                return Observation {
                    verdict: Verdict::Repeat,
                    is_known_key: true,
                    is_from_earlier_poll: true,
                    was_deleted: is_deletion,
                    is_merged: true,
                    supersedes_deferred: false,
                };
            }
            Some((mut versions, _)) if rule != Rule::Once => {
                versions.push(content);
                versions
            }
            _ => Versions::one(content),
        };

        let earlier = self.earlier_versions(key);
        let current = versions.as_ref();
        let is_from_earlier_poll = earlier.is_some();
        let last_delivered = match previous_verdict {
            Some(Verdict::New) => previous_content,
            _ => earlier.as_ref().map(|earlier| earlier.last),
        };
        let was_deleted = last_delivered == Some(ContentDigest::DELETED);
        let verdict = match (earlier, rule) {
            (None, _) => Verdict::New,
            (Some(_), Rule::Once) if is_deletion && !was_deleted => Verdict::New,
            (Some(earlier), Rule::ChangesSinceDelivered) if current.count(earlier.last) == 0 => {
                Verdict::NewIfLast
            }
            (Some(earlier), Rule::Changes | Rule::ChangesSinceDelivered | Rule::Copies)
                if current.count(content)
                    > self
                        .known_copies(key)
                        .unwrap_or_else(|| earlier.count(content)) =>
            {
                Verdict::New
            }
            // Whether the key exists must end up right, even by an item that has come before.
            (Some(_), _) if is_deletion != was_deleted => Verdict::NewIfLast,
            (Some(earlier), Rule::Changes | Rule::ChangesSinceDelivered)
                if self.ends_differently(key, &earlier, &current) =>
            {
                Verdict::NewIfLast
            }
            (Some(_), _) => Verdict::Repeat,
        };

        let state = KeyState {
            last_verdict: verdict,
            first_item_time: previous_state.map_or(item_time, |state| state.first_item_time),
        };
        match previous_state {
            Some(_) => self.current.insert(key, versions, state.pack()),
            None => self.current.insert_new(key, versions, state.pack()),
        }
        Observation {
            verdict,
            is_known_key: previous_state.is_some() || is_from_earlier_poll,
            is_from_earlier_poll,
            was_deleted,
            is_merged: false,
            supersedes_deferred: previous_verdict == Some(Verdict::NewIfLast),
        }
    }

    /// Returns whether the current poll has had an item with this key and content.
    pub(in crate::poll) fn has_in_this_poll(&self, key: KeyDigest, content: ContentDigest) -> bool {
        let record = self.current.get(key);
        record.is_some_and(|(versions, _)| versions.count(content) > 0)
    }

    /// Returns the `item_time` of the key's first item in the current poll, if there was one.
    pub(in crate::poll) fn first_item_time(&self, key: KeyDigest) -> Option<u32> {
        let (_, tag) = self.current.get(key)?;
        Some(KeyState::unpack(tag).first_item_time)
    }

    /// Returns whether the key's last item so far differs from its last item in the poll before.
    fn ends_differently(
        &self,
        key: KeyDigest,
        earlier: &VersionsRef,
        current: &VersionsRef,
    ) -> bool {
        if earlier.last == current.last {
            return false;
        }
        // An unfinished poll stopped at some item. If this poll has that item too, it was no end,
        // and the last finished poll counts instead.
        if current.count(earlier.last) == 0 {
            return true;
        }
        self.get_remembered(key)
            .is_none_or(|(finished, _)| finished.last != current.last)
    }
}
