//! The stored form of a [`DedupeIndex`](super::DedupeIndex). Each change is an [`Entry`], and the
//! [`Log`] encodes entries with postcard into blocks, which a commit stores as a [`KeyLog`].

use std::mem;

use serde::{Deserialize, Serialize};

use super::marks::MarkSet;
use super::observe::Rule;
use super::versions::Versions;
use crate::base::time::{Stretch, Stretches};
use crate::model::commit::KeyLog;
use crate::model::digest::{ContentDigest, KeyDigest};

/// A block takes no more entries once it has this many bytes.
const BLOCK_SIZE: usize = 1 << 20;
/// Nearly all entries fit in this many bytes.
const SMALL_ENTRY_SIZE: usize = 64;

/// One change to the index. Variants and fields are stored by their position: never reorder them,
/// and add variants at the end only.
#[derive(Serialize, Deserialize)]
pub(super) enum Entry {
    /// A poll has begun, and the one in progress was abandoned.
    Began { is_held: bool },
    /// The current poll has had an item.
    Observed {
        key: KeyDigest,
        content: ContentDigest,
        rule: Rule,
    },
    /// The current poll has finished.
    Finished { clock: u64, forget_before: u64 },
    /// A compaction has found this key in `remembered`.
    Remembered {
        key: KeyDigest,
        versions: Versions,
        returned_at: u64,
    },
    /// A compaction has found this key in `unfinished`.
    Unfinished { key: KeyDigest, versions: Versions },
    /// A compaction has found this key in `carried`.
    Carried {
        key: KeyDigest,
        versions: Versions,
        age: u64,
    },
    /// The current poll's items were carried over to the next.
    CarriedOver { is_held_back: bool },
    /// The `carried` table was emptied.
    CarriedCleared,
    /// A first reading has had this row on this page.
    RowPage { key: KeyDigest, page: u64 },
    /// The `row_pages` table was emptied.
    RowPagesCleared,
    /// The key has got a mark.
    Marked {
        set: MarkSet,
        key: KeyDigest,
        number: u64,
    },
    /// The key has lost its mark.
    Unmarked { set: MarkSet, key: KeyDigest },
    /// All marks of a set were removed.
    MarksCleared { set: MarkSet },
    /// The keys of a set were forgotten, and their marks removed.
    MarkedKeysForgotten { set: MarkSet },
    /// The key was deleted, because listings lacked it or its parent was deleted.
    Deleted { key: KeyDigest },
    /// The poll that has just begun reads this window, or none.
    WindowBegan { window: Option<Stretch> },
    /// The key was last read in this window, which had this many copies of it.
    InWindow {
        key: KeyDigest,
        window: Stretch,
        copies: u64,
    },
    /// The items whose window has none of this time were forgotten.
    ForgottenOutside { unread: Stretches },
}

impl Entry {
    /// Returns the key that the entry is about, or `None` if it is about whole tables.
    pub fn key(&self) -> Option<KeyDigest> {
        match self {
            Self::Observed { key, .. }
            | Self::Remembered { key, .. }
            | Self::Unfinished { key, .. }
            | Self::Carried { key, .. }
            | Self::RowPage { key, .. }
            | Self::Marked { key, .. }
            | Self::Unmarked { key, .. }
            | Self::InWindow { key, .. }
            | Self::Deleted { key } => Some(*key),
            Self::Began { .. }
            | Self::Finished { .. }
            | Self::CarriedOver { .. }
            | Self::CarriedCleared
            | Self::RowPagesCleared
            | Self::MarksCleared { .. }
            | Self::WindowBegan { .. }
            | Self::ForgottenOutside { .. }
            | Self::MarkedKeysForgotten { .. } => None,
        }
    }
}

/// Collects the entries that are not stored yet, and counts all entries.
#[derive(Default)]
pub(super) struct Log {
    unsaved: KeyLog,
    /// The number of entries, stored or not.
    pub entries: usize,
    /// Deciding on a compaction visits every key, so that waits until there are this many entries.
    pub next_compaction_check: usize,
    /// While the stored log is replayed, its entries are counted but not encoded again.
    pub is_replaying: bool,
}

impl Log {
    /// Returns an empty log whose entries will replace all stored ones.
    pub fn replacing_stored() -> Self {
        Self {
            unsaved: KeyLog {
                replaces_all: true,
                blocks: Vec::new(),
            },
            ..Self::default()
        }
    }

    /// Appends an entry to the last block, or to a new one if that is full.
    pub fn push(&mut self, entry: &Entry) {
        self.entries += 1;
        if self.is_replaying {
            return;
        }
        let blocks = &mut self.unsaved.blocks;
        let mut block = blocks
            .pop_if(|block| block.len() < BLOCK_SIZE)
            .unwrap_or_default();
        // Encoding into a slice is faster than into a `Vec`.
        match postcard::to_slice(entry, &mut [0; SMALL_ENTRY_SIZE]) {
            Ok(bytes) => block.extend_from_slice(bytes),
            Err(_) => block = postcard::to_extend(entry, block).expect("a Vec takes any entry"),
        }
        blocks.push(block);
    }

    /// Returns the blocks that were written since the last call.
    pub fn take_unsaved(&mut self) -> KeyLog {
        mem::take(&mut self.unsaved)
    }
}

impl KeyLog {
    /// Returns the change that makes a source without dedupe deliver all that it reads again.
    pub fn clearing_carried() -> Self {
        let mut log = Log::default();
        log.push(&Entry::CarriedCleared);
        log.unsaved
    }
}
