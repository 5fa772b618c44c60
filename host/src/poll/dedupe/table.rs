//! A map from key to versions in about 32 bytes a key. A `HashMap` of the same takes two to three
//! times that, because its spare room is in whole entries; here it is in 4-byte indices.

use std::collections::HashMap;
use std::hash::BuildHasher;

use hashbrown::DefaultHashBuilder;
use serde::{Deserialize, Serialize};

use super::index::Index;
use crate::model::digest::{ContentDigest, KeyDigest};

type Copies = HashMap<ContentDigest, u64>;

/// What one poll had for one key.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Versions<C = Copies> {
    pub last: ContentDigest,
    /// `None` in the usual case: one copy of `last`.
    copies: Option<C>,
}

pub type VersionsRef<'a> = Versions<&'a Copies>;

impl VersionsRef<'_> {
    pub fn count(&self, content: ContentDigest) -> u64 {
        match self.copies {
            Some(copies) => copies.get(&content).copied().unwrap_or(0),
            None => (content == self.last).into(),
        }
    }

    pub fn to_owned(&self) -> Versions {
        Versions {
            last: self.last,
            copies: self.copies.cloned(),
        }
    }
}

impl Versions {
    pub fn one(content: ContentDigest) -> Self {
        Self {
            last: content,
            copies: None,
        }
    }

    /// Keeps the greater count of each content.
    pub fn unite(&mut self, other: VersionsRef) {
        if self.copies.is_some() || other.copies.is_some() || self.last != other.last {
            for (content, count) in other.to_owned().copies().drain() {
                let copies = self.copies().entry(content).or_default();
                *copies = count.max(*copies);
            }
        }
    }

    pub fn as_ref(&self) -> VersionsRef<'_> {
        Versions {
            last: self.last,
            copies: self.copies.as_ref(),
        }
    }

    pub fn copies(&mut self) -> &mut Copies {
        self.copies.get_or_insert_with(|| [(self.last, 1)].into())
    }

    pub fn push(&mut self, content: ContentDigest) {
        *self.copies().entry(content).or_default() += 1;
        self.last = content;
    }
}

/// Byte arrays only, so that there is no padding.
struct Row {
    key: KeyDigest,
    last: ContentDigest,
    note: [u8; 5],
}

impl Row {
    fn note(&self) -> u64 {
        self.note
            .iter()
            .rev()
            .fold(0, |note, byte| note << 8 | u64::from(*byte))
    }
}

/// Each key also has a note of 40 bits.
#[derive(Default)]
pub struct Table {
    rows: Vec<Row>,
    index: Index,
    hasher: DefaultHashBuilder,
    copies: HashMap<KeyDigest, Copies>,
}

impl Table {
    pub const MAX_NOTE: u64 = (1 << 40) - 1;

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn get(&self, key: KeyDigest) -> Option<(VersionsRef<'_>, u64)> {
        let row = &self.rows[self.find(key)?];
        Some((
            Versions {
                last: row.last,
                copies: self.copies.get(&key),
            },
            row.note(),
        ))
    }

    /// For changing the versions without copying them. Insert them again afterwards.
    pub fn borrow(&mut self, key: KeyDigest) -> Option<(Versions, u64)> {
        let row = &self.rows[self.find(key)?];
        Some((
            Versions {
                last: row.last,
                copies: if self.copies.is_empty() {
                    None
                } else {
                    self.copies.remove(&key)
                },
            },
            row.note(),
        ))
    }

    pub fn insert(&mut self, key: KeyDigest, versions: Versions, note: u64) {
        match versions.copies {
            Some(copies) => drop(self.copies.insert(key, copies)),
            None if self.copies.is_empty() => {}
            None => drop(self.copies.remove(&key)),
        }
        let row = Row {
            key,
            last: versions.last,
            note: *note.to_le_bytes().first_chunk().expect("it has eight"),
        };
        if let Some(at) = self.find(key) {
            return self.rows[at] = row;
        }
        if !self.index.can_hold(self.rows.len() + 1) {
            self.reindex();
        }
        self.index
            .insert(self.hasher.hash_one(key), self.rows.len());
        self.rows.push(row);
    }

    /// Drops the keys for which `note` gives `None`, and gives the others that note.
    pub fn retain(&mut self, note: impl Fn(KeyDigest, u64) -> Option<u64>) {
        let before = self.rows.len();
        self.rows.retain_mut(|row| {
            let note = note(row.key, row.note())
                .map(|note| row.note.copy_from_slice(&note.to_le_bytes()[..5]));
            if note.is_none() {
                self.copies.remove(&row.key);
            }
            note.is_some()
        });
        if self.rows.len() < before {
            self.rows.shrink_to_fit();
            self.reindex();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (KeyDigest, VersionsRef<'_>, u64)> {
        self.rows.iter().map(|row| {
            (
                row.key,
                Versions {
                    last: row.last,
                    copies: self.copies.get(&row.key),
                },
                row.note(),
            )
        })
    }

    /// Gives its memory back as it goes, so that moving keys to another table takes no more.
    pub fn drain(mut self) -> impl Iterator<Item = (KeyDigest, Versions, u64)> {
        self.index = Index::default();
        std::iter::from_fn(move || {
            if self.rows.len().is_multiple_of(1 << 16) {
                self.rows.shrink_to_fit();
            }
            let row = self.rows.pop()?;
            Some((
                row.key,
                Versions {
                    last: row.last,
                    copies: self.copies.remove(&row.key),
                },
                row.note(),
            ))
        })
    }

    fn find(&self, key: KeyDigest) -> Option<usize> {
        self.index
            .find(self.hasher.hash_one(key), |at| self.rows[at].key == key)
    }

    /// From the rows, which is quicker than growing and never holds two indices at once.
    fn reindex(&mut self) {
        self.index = Index::default();
        self.index = Index::with_room_for(self.rows.len());
        for (at, row) in self.rows.iter().enumerate() {
            self.index.insert(self.hasher.hash_one(row.key), at);
        }
    }
}
