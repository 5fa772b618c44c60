//! A [`Table`] maps a key to its [`Versions`] and a tag, in about 32 bytes a key.
//!
//! A `HashMap` of the same takes two to three times that, because its spare room is in whole
//! entries. Here the [`Row`]s are dense, and the spare room is in the four-byte slots of a
//! [`HashIndex`].

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::iter;

use foldhash::fast::RandomState;

use super::hash_index::HashIndex;
use super::versions::{Copies, Versions, VersionsRef};
use crate::model::digest::{ContentDigest, KeyDigest};

const TAG_BYTES: usize = 5;
/// [`Table::drain`] frees memory each time it has yielded this many rows.
const DRAIN_SHRINK_INTERVAL: usize = 1 << 16;

/// One key as a table keeps it. It has byte arrays only, so that there is no padding.
struct Row {
    key: KeyDigest,
    last: ContentDigest,
    /// The tag's low bytes, in little-endian order.
    tag: [u8; TAG_BYTES],
}

impl Row {
    fn encode_tag(tag: u64) -> [u8; TAG_BYTES] {
        *tag.to_le_bytes().first_chunk().expect("it has eight")
    }

    fn tag(&self) -> u64 {
        let mut bytes = [0; size_of::<u64>()];
        bytes[..TAG_BYTES].copy_from_slice(&self.tag);
        u64::from_le_bytes(bytes)
    }

    fn to_record<C>(&self, copies: Option<C>) -> Record<C> {
        Record {
            key: self.key,
            versions: Versions {
                last: self.last,
                copies,
            },
            tag: self.tag(),
        }
    }
}

/// One key as the iterators of a [`Table`] yield it. `C` is [`Copies`], or a reference to them.
pub(super) struct Record<C> {
    pub key: KeyDigest,
    pub versions: Versions<C>,
    pub tag: u64,
}

/// A compact map from keys to versions. Each key also has a tag: a number of 40 bits, whose meaning
/// is up to the table's owner.
#[derive(Default)]
pub(super) struct Table {
    rows: Vec<Row>,
    index: HashIndex,
    hasher: RandomState,
    /// The counts of the few keys that have had more than one item.
    copies: HashMap<KeyDigest, Copies>,
}

impl Table {
    /// The greatest tag that a table can hold.
    pub const MAX_TAG: u64 = (1 << (8 * TAG_BYTES)) - 1;

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn contains(&self, key: KeyDigest) -> bool {
        self.find(key).is_some()
    }

    /// Returns the versions and the tag of `key`.
    pub fn get(&self, key: KeyDigest) -> Option<(VersionsRef<'_>, u64)> {
        let row = &self.rows[self.find(key)?];
        let record = row.to_record(self.copies.get(&key));
        Some((record.versions, record.tag))
    }

    /// Returns the versions and the tag of `key`, for changing the versions without copying them.
    /// Their counts leave the table, so the caller must insert the key again.
    pub fn take_for_update(&mut self, key: KeyDigest) -> Option<(Versions, u64)> {
        let position = self.find(key)?;
        let copies = self.remove_copies(key);
        let record = self.rows[position].to_record(copies);
        Some((record.versions, record.tag))
    }

    /// Adds `key`, or replaces its versions and its tag.
    pub fn insert(&mut self, key: KeyDigest, versions: Versions, tag: u64) {
        let Some(position) = self.find(key) else {
            return self.insert_new(key, versions, tag);
        };
        self.remove_copies(key);
        self.rows[position] = self.make_row(key, versions, tag);
    }

    /// Adds a `key` that the table is known to lack.
    pub fn insert_new(&mut self, key: KeyDigest, versions: Versions, tag: u64) {
        let position = self.rows.len();
        if !self.index.can_hold(position + 1) {
            self.reindex();
        }
        self.index.insert(self.hasher.hash_one(key), position);
        let row = self.make_row(key, versions, tag);
        self.rows.push(row);
    }

    /// Returns the row of a key, and keeps its counts if it has any.
    fn make_row(&mut self, key: KeyDigest, versions: Versions, tag: u64) -> Row {
        if let Some(copies) = versions.copies {
            self.copies.insert(key, copies);
        }
        Row {
            key,
            last: versions.last,
            tag: Row::encode_tag(tag),
        }
    }

    /// Gives each key the tag that `new_tag` returns for it and its old tag, and removes the keys
    /// for which that is `None`.
    pub fn retain_and_retag(&mut self, new_tag: impl Fn(KeyDigest, u64) -> Option<u64>) {
        let old_len = self.rows.len();
        self.rows.retain_mut(|row| {
            let Some(tag) = new_tag(row.key, row.tag()) else {
                self.copies.remove(&row.key);
                return false;
            };
            row.tag = Row::encode_tag(tag);
            true
        });
        if self.rows.len() < old_len {
            self.rows.shrink_to_fit();
            self.reindex();
        }
    }

    /// Yields the keys in the order in which they were added.
    pub fn iter(&self) -> impl Iterator<Item = Record<&Copies>> {
        self.rows
            .iter()
            .map(|row| row.to_record(self.copies.get(&row.key)))
    }

    /// Yields the keys from last to first. It frees memory as it goes, so that moving the keys to
    /// another table takes no more.
    pub fn drain(mut self) -> impl Iterator<Item = Record<Copies>> {
        self.index = HashIndex::default();
        iter::from_fn(move || {
            if self.rows.len().is_multiple_of(DRAIN_SHRINK_INTERVAL) {
                self.rows.shrink_to_fit();
            }
            let row = self.rows.pop()?;
            Some(row.to_record(self.copies.remove(&row.key)))
        })
    }

    /// Returns the position of the key's row.
    fn find(&self, key: KeyDigest) -> Option<usize> {
        let hash = self.hasher.hash_one(key);
        self.index
            .find(hash, |position| self.rows[position].key == key)
    }

    fn remove_copies(&mut self, key: KeyDigest) -> Option<Copies> {
        // `remove` would hash the key even if the map is empty, which it usually is.
        if self.copies.is_empty() {
            return None;
        }
        self.copies.remove(&key)
    }

    /// Builds a new index from the rows, which is quicker than growing the old one.
    fn reindex(&mut self) {
        // The old index goes first, so that there are never two in memory.
        self.index = HashIndex::default();
        self.index = HashIndex::with_room_for(self.rows.len());
        for (position, row) in self.rows.iter().enumerate() {
            self.index.insert(self.hasher.hash_one(row.key), position);
        }
    }
}
