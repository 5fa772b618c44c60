//! The stored form of [`Seen`]: blocks of entries, encoded with postcard.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Content, Key, Rule, Seen, Versions};

const BLOCK_SIZE: usize = 1 << 20;
/// A short log is not worth rewriting.
const SLACK: usize = 1000;

/// The changes since the last commit.
#[derive(Debug, Default)]
pub struct KeyLog {
    /// `blocks` hold all that is known, so the stored ones can go.
    pub replaces_all: bool,
    pub blocks: Vec<Vec<u8>>,
}

/// Variants are stored by their position: add at the end only.
#[derive(Serialize, Deserialize)]
pub(super) enum Entry {
    Began { is_held: bool },
    Sighted { key: Key, content: Content, rule: Rule },
    Finished { clock: u64, horizon: u64 },
    Remembered { key: Key, versions: Versions, returned_at: u64 },
}

#[derive(Default)]
pub(super) struct Log {
    unsaved: KeyLog,
    entries: usize,
    /// How many of them the last rewrite made.
    rewritten: usize,
}

impl Log {
    pub fn push(&mut self, entry: &Entry) {
        let blocks = &mut self.unsaved.blocks;
        let mut block = blocks.pop_if(|block| block.len() < BLOCK_SIZE).unwrap_or_default();
        // Nearly all fit, and a slice takes them faster than a `Vec` does.
        match postcard::to_slice(entry, &mut [0; 64]) {
            Ok(bytes) => block.extend_from_slice(bytes),
            Err(_) => block = postcard::to_extend(entry, block).expect("a Vec takes any entry"),
        }
        blocks.push(block);
        self.entries += 1;
        self.rewritten += usize::from(matches!(entry, Entry::Remembered { .. }));
    }

    /// Waiting until the log has doubled keeps the cost for each entry constant.
    pub fn is_due_for_rewrite(&self) -> bool {
        self.entries > 2 * self.rewritten + SLACK
    }
}

impl Seen {
    /// Applies the next stored block, or what it has about `only` one key.
    pub fn replay(&mut self, mut block: &[u8], only: Option<Key>) -> Result<()> {
        while !block.is_empty() {
            let entry: Entry;
            (entry, block) = postcard::take_from_bytes(block)?;
            match entry {
                Entry::Sighted { key, .. } | Entry::Remembered { key, .. }
                    if only.is_some_and(|only| only != key) => {}
                Entry::Began { is_held } => self.begin_poll(is_held),
                Entry::Sighted { key, content, rule } => drop(self.sight(key, content, rule, 0)),
                Entry::Finished { clock, horizon } => self.close(clock, horizon),
                Entry::Remembered { key, ref versions, returned_at } => {
                    self.remembered.insert(key, versions.clone(), returned_at);
                    self.log.push(&entry);
                }
            }
        }
        self.take_log();
        Ok(())
    }

    pub fn take_log(&mut self) -> KeyLog {
        std::mem::take(&mut self.log.unsaved)
    }

    /// Only between polls, when `remembered` is all there is.
    pub(super) fn rewrite_log(&mut self) {
        self.remembered
            .retain(|_, returned_at| (returned_at >= self.horizon).then_some(returned_at));
        self.log =
            Log { unsaved: KeyLog { replaces_all: true, blocks: Vec::new() }, ..Log::default() };
        self.log.push(&Entry::Began { is_held: self.is_held });
        self.log.push(&Entry::Finished { clock: self.clock, horizon: self.horizon });
        for (key, versions, returned_at) in self.remembered.iter() {
            self.log.push(&Entry::Remembered { key, versions: versions.to_owned(), returned_at });
        }
    }
}
