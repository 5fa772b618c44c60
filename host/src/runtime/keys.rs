//! Turns a source's stored log of keys into a [`DedupeIndex`].
//!
//! The store only hands out the blocks of the log. They are replayed outside its thread, so that a
//! source with millions of keys stalls nobody.

use std::mem;

use anyhow::{Context, Result};

use crate::base::blocking;
use crate::model::digest::{KeyDigest, KeyNamespace};
use crate::model::ids::Scope;
use crate::poll::{DedupeIndex, KeyRecord, LoadedState};
use crate::store::{KeyBlocks, ScopeHead, Store};

/// Replaying fewer bytes of keys is quicker than moving to another thread for it.
const MIN_OFFLOADED_BYTES: usize = 64 << 10;

/// Loads all that a scope remembers between polls.
pub async fn load_state(store: &Store, scope: &Scope) -> Result<Box<LoadedState>> {
    let ScopeHead {
        state,
        backlog,
        mut keys,
    } = store.load(scope).await?;
    let mut loaded = Box::new(LoadedState {
        state,
        backlog,
        ..LoadedState::default()
    });
    loop {
        let more_after = keys.more_after;
        let replayed = if keys.size() < MIN_OFFLOADED_BYTES {
            replay(loaded, keys)
        } else {
            blocking::spawn(move || replay(loaded, keys)).await?
        };
        loaded =
            replayed.with_context(|| format!("{}: the keys cannot be read", store.location()))?;
        let Some(after) = more_after else {
            return Ok(loaded);
        };
        keys = store.more_keys(scope, after).await?;
    }
}

/// Adds the blocks to the index. It owns `loaded`, so that it can run on another thread.
fn replay(mut loaded: Box<LoadedState>, keys: KeyBlocks) -> Result<Box<LoadedState>> {
    for block in keys.into_blocks() {
        loaded.dedupe_index.replay(&block?, None)?;
    }
    Ok(loaded)
}

/// Returns what dedupe knows of one key, in the first of the source's scopes that knows it.
pub async fn find_key_record(store: &Store, source: &str, key: &str) -> Result<Option<KeyRecord>> {
    let search = KeySearch {
        key: KeyDigest::new(KeyNamespace::Key, key.as_bytes()),
        index: DedupeIndex::default(),
        found: None,
    };
    let mut search = store
        .fold_key_blocks(source, search, KeySearch::visit)
        .await?;
    search.finish_scope();
    Ok(search.found)
}

/// Replays only the entries about one key, a scope at a time.
struct KeySearch {
    key: KeyDigest,
    index: DedupeIndex,
    found: Option<KeyRecord>,
}

impl KeySearch {
    /// Replays the next block, which may be the first of another scope.
    fn visit(&mut self, starts_scope: bool, block: &[u8]) -> Result<()> {
        if starts_scope {
            self.finish_scope();
        }
        self.index.replay(block, Some(self.key))
    }

    /// Keeps what this scope knows of the key, unless an earlier scope knew it, and clears the
    /// index.
    fn finish_scope(&mut self) {
        let index = mem::take(&mut self.index);
        self.found = self.found.or(index.look_up_key(self.key));
    }
}
