//! The stored form of [`DedupeIndex`]: blocks of entries, encoded with postcard.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::table::{Table, Versions};
use super::{DedupeIndex, Rule};
use crate::model::commit::KeyLog;
use crate::model::digest::{ContentDigest, KeyDigest};

const BLOCK_SIZE: usize = 1 << 20;
/// A short log is not worth rewriting.
const SLACK: usize = 1000;

/// Variants are stored by their position: add at the end only.
#[derive(Serialize, Deserialize)]
pub(super) enum Entry {
    Began {
        is_held: bool,
    },
    Sighted {
        key: KeyDigest,
        content: ContentDigest,
        rule: Rule,
    },
    Finished {
        clock: u64,
        horizon: u64,
    },
    Remembered {
        key: KeyDigest,
        versions: Versions,
        returned_at: u64,
    },
    Unfinished {
        key: KeyDigest,
        versions: Versions,
    },
    Carried {
        key: KeyDigest,
        versions: Versions,
        age: u64,
    },
    CarriedOver {
        is_held_back: bool,
    },
    CarriedDropped,
    Placed {
        key: KeyDigest,
        page: u64,
    },
    PlacesDropped,
}

#[derive(Default)]
pub(super) struct Log {
    unsaved: KeyLog,
    entries: usize,
    /// Counting the keys takes a look at each, so that waits until the log has this many entries.
    next_look: usize,
    /// While the stored log is replayed, its entries need not be encoded again.
    is_replaying: bool,
}

impl Log {
    pub fn push(&mut self, entry: &Entry) {
        self.entries += 1;
        if self.is_replaying {
            return;
        }
        let blocks = &mut self.unsaved.blocks;
        let mut block = blocks
            .pop_if(|block| block.len() < BLOCK_SIZE)
            .unwrap_or_default();
        // Nearly all fit, and a slice takes them faster than a `Vec` does.
        match postcard::to_slice(entry, &mut [0; 64]) {
            Ok(bytes) => block.extend_from_slice(bytes),
            Err(_) => block = postcard::to_extend(entry, block).expect("a Vec takes any entry"),
        }
        blocks.push(block);
    }
}

impl KeyLog {
    /// The change that makes a source without dedupe deliver all that it reads again.
    pub fn dropping_carried() -> Self {
        let mut log = Log::default();
        log.push(&Entry::CarriedDropped);
        log.unsaved
    }
}

impl DedupeIndex {
    /// Applies the next stored block, or what it has about `only` one key.
    pub fn replay(&mut self, mut block: &[u8], only: Option<KeyDigest>) -> Result<()> {
        self.log.is_replaying = true;
        while !block.is_empty() {
            let entry: Entry;
            (entry, block) = postcard::take_from_bytes(block)?;
            match entry {
                Entry::Sighted { key, .. }
                | Entry::Remembered { key, .. }
                | Entry::Unfinished { key, .. }
                | Entry::Carried { key, .. }
                | Entry::Placed { key, .. }
                    if only.is_some_and(|only| only != key) => {}
                Entry::Began { is_held } => self.give_up_poll(is_held),
                Entry::Sighted { key, content, rule } => drop(self.observe(key, content, rule, 0)),
                Entry::Finished { clock, horizon } => self.close(clock, horizon),
                Entry::CarriedOver { is_held_back } => self.carry_over(is_held_back),
                Entry::CarriedDropped => self.carried = Table::default(),
                Entry::Placed { key, page } => self.place(key, page),
                Entry::PlacesDropped => self.drop_places(),
                Entry::Remembered {
                    key,
                    versions,
                    returned_at,
                } => {
                    self.remembered.insert(key, versions, returned_at);
                    self.log.entries += 1;
                }
                Entry::Unfinished { key, versions } => {
                    self.unfinished.insert(key, versions, 0);
                    self.log.entries += 1;
                }
                Entry::Carried { key, versions, age } => {
                    self.carried.insert(key, versions, age);
                    self.log.entries += 1;
                }
            }
        }
        self.log.is_replaying = false;
        Ok(())
    }

    pub fn take_log(&mut self) -> KeyLog {
        std::mem::take(&mut self.log.unsaved)
    }

    /// Rewrites the log once it has doubled, which keeps the cost for each entry constant. Call it
    /// only between polls, when `current` is empty.
    pub(super) fn compact_log(&mut self) {
        // Forgotten keys stay in their table until a rewrite, and must not put it off.
        let is_known = |(.., returned_at): &(KeyDigest, _, u64)| *returned_at >= self.horizon;
        if self.log.entries < self.log.next_look {
            return;
        }
        let forgotten = self.remembered.len() - self.remembered.iter().filter(is_known).count();
        let needed = self.len() - forgotten;
        if self.log.entries <= 2 * needed + SLACK {
            self.log.next_look = self.log.entries + needed / 2 + 1;
            return;
        }
        self.remembered
            .retain(|_, returned_at| (returned_at >= self.horizon).then_some(returned_at));
        self.log = Log {
            unsaved: KeyLog {
                replaces_all: true,
                blocks: Vec::new(),
            },
            ..Log::default()
        };
        self.log.push(&Entry::Began {
            is_held: self.is_held,
        });
        self.log.push(&Entry::Finished {
            clock: self.clock,
            horizon: self.horizon,
        });
        for (key, versions, returned_at) in self.remembered.iter() {
            self.log.push(&Entry::Remembered {
                key,
                versions: versions.to_owned(),
                returned_at,
            });
        }
        for (key, versions, _) in self.unfinished.iter() {
            self.log.push(&Entry::Unfinished {
                key,
                versions: versions.to_owned(),
            });
        }
        for (key, versions, age) in self.carried.iter() {
            self.log.push(&Entry::Carried {
                key,
                versions: versions.to_owned(),
                age,
            });
        }
        for (key, _, page) in self.places.iter() {
            self.log.push(&Entry::Placed { key, page });
        }
    }
}
