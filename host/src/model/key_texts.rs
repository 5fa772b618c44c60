//! The dedupe index knows a key only by its digest, but a deletion has to name it. So the store
//! keeps the text of each key, in blocks of [`KeyTexts`], which are read only when keys are gone.

use anyhow::{Context, Result};

/// A block costs about as much as this many texts, whatever it holds.
const BLOCK_WEIGHT: u64 = 20;

/// The texts of some keys. This is a stored format.
#[derive(Default)]
pub struct KeyTexts {
    pub bytes: Vec<u8>,
    pub count: u64,
}

impl KeyTexts {
    /// Appends the text of a key.
    pub fn push(&mut self, key: &str) {
        postcard::to_io(key, &mut self.bytes).expect("a Vec takes any text");
        self.count += 1;
    }

    /// Returns what the block counts for in a [`KeyTextUsage`](super::listing::KeyTextUsage).
    pub fn weight(&self) -> u64 {
        match self.count {
            0 => 0,
            count => count + BLOCK_WEIGHT,
        }
    }
}

/// Some consecutive blocks of one scope, as the store has returned them.
#[derive(Default)]
pub struct KeyTextBlocks {
    pub ids: Vec<i64>,
    /// The bytes of all the blocks, one after the other.
    pub bytes: Vec<u8>,
}

impl KeyTextBlocks {
    /// Returns the texts in the order in which they were stored.
    pub fn keys(&self) -> Result<Vec<&str>> {
        let mut keys = Vec::new();
        let mut rest = &self.bytes[..];
        while !rest.is_empty() {
            let key;
            (key, rest) = postcard::take_from_bytes(rest)
                .context("the state is damaged: the text of a key cannot be read")?;
            keys.push(key);
        }
        Ok(keys)
    }
}

/// What a commit does to a scope's texts. The store applies the fields in their order.
#[derive(Default)]
pub struct KeyTextChanges {
    pub removes_all: bool,
    /// The blocks with these ids are replaced by this one, which takes the first id.
    pub merged: Option<(Vec<i64>, KeyTexts)>,
    /// The texts of keys that were known before. They are kept whatever becomes of the poll.
    pub of_known_keys: KeyTexts,
    /// The texts of new keys. If the poll's events are held, these are dropped along with them.
    pub of_new_keys: KeyTexts,
}

impl KeyTextChanges {
    /// Returns the bytes of all texts that are to be written.
    pub fn size(&self) -> usize {
        let merged = self
            .merged
            .as_ref()
            .map_or(0, |(_, texts)| texts.bytes.len());
        merged + self.of_known_keys.bytes.len() + self.of_new_keys.bytes.len()
    }
}
