//! Each scope's log of dedupe keys, which the store holds as opaque blocks. A commit appends a
//! [`KeyLog`], and a poll reads the log back in parts, as [`KeyBlocks`].

use anyhow::Result;

use super::Store;
use super::checksum::{append_crc, strip_crc};
use super::scopes::is_scope_of_source;
use super::sql::{Database, Read, StoredId, StoredScope, Write, values};
use crate::model::commit::KeyLog;
use crate::model::ids::Scope;

/// One job stops reading blocks once it has this many bytes, or this many blocks.
const MAX_BYTES_PER_READ: u64 = 2 << 20;
const MAX_BLOCKS_PER_READ: usize = 1000;

const SELECT_NEXT_SIZES: Read = Read(
    "SELECT id, length(sealed)
     FROM key_blocks
     WHERE scope = ?1 AND id > ?2
     ORDER BY id
     LIMIT ?3",
);
const SELECT_BLOCKS: Read =
    Read("SELECT sealed FROM key_blocks WHERE scope = ?1 AND id > ?2 AND id <= ?3 ORDER BY id");
const SELECT_BLOCKS_OF_SOURCE: Read = Read(concat!(
    "SELECT scope, sealed FROM key_blocks WHERE ",
    is_scope_of_source!(),
    " ORDER BY scope, id"
));
const INSERT_BLOCK: Write = Write("INSERT INTO key_blocks (scope, sealed) VALUES (?1, ?2)");
const DELETE_BLOCKS: Write = Write("DELETE FROM key_blocks WHERE scope = ?1");

/// A part of a scope's log of keys.
pub struct KeyBlocks {
    blocks: Vec<Vec<u8>>,
    /// If more blocks may follow, this is the id of the last one here.
    pub more_after: Option<i64>,
}

impl KeyBlocks {
    /// Returns the bytes of the blocks.
    pub fn size(&self) -> usize {
        self.blocks.iter().map(Vec::len).sum()
    }

    /// Returns the blocks in order. Their checksums are verified here, off the store's thread.
    pub fn into_blocks(self) -> impl Iterator<Item = Result<Vec<u8>>> {
        self.blocks.into_iter().map(strip_crc)
    }
}

impl Store {
    /// Returns the part of a scope's keys that follows a [`KeyBlocks::more_after`].
    pub async fn more_keys(&self, scope: &Scope, after: i64) -> Result<KeyBlocks> {
        let scope = StoredId::of(scope);
        self.transact(move |database| read_after(database, &scope, after))
            .await
    }

    /// Folds over the blocks of all of a source's key logs, in order. `visit` also learns whether a
    /// block is the first of its scope.
    pub async fn fold_key_blocks<T: Send + 'static>(
        &self,
        source: &str,
        mut state: T,
        visit: fn(&mut T, bool, &[u8]) -> Result<()>,
    ) -> Result<T> {
        let source = source.to_owned();
        self.transact(move |database| {
            let mut last_scope: Option<StoredScope> = None;
            let visit_row = |(scope, blob): (StoredScope, Vec<u8>)| {
                let is_first = last_scope.as_ref().map(StoredId::as_str) != Some(scope.as_str());
                last_scope = Some(scope);
                visit(&mut state, is_first, &strip_crc(blob)?)
            };
            database.each(SELECT_BLOCKS_OF_SOURCE, values![source], visit_row)?;
            Ok(state)
        })
        .await
    }
}

/// Returns the next part of a scope's log, which starts after the block with the id `after`.
pub fn read_after(database: &dyn Database, scope: &StoredScope, after: i64) -> Result<KeyBlocks> {
    let sizes: Vec<(i64, u64)> = database.all(
        SELECT_NEXT_SIZES,
        values![scope, after, MAX_BLOCKS_PER_READ],
    )?;
    let mut last_id = None;
    let mut total_bytes = 0;
    for (id, bytes) in &sizes {
        last_id = Some(*id);
        total_bytes += bytes;
        if total_bytes >= MAX_BYTES_PER_READ {
            break;
        }
    }
    let blocks = match last_id {
        Some(last_id) => database.all(SELECT_BLOCKS, values![scope, after, last_id])?,
        None => Vec::new(),
    };
    let may_have_more = total_bytes >= MAX_BYTES_PER_READ || sizes.len() == MAX_BLOCKS_PER_READ;
    let more_after = if may_have_more { last_id } else { None };
    Ok(KeyBlocks { blocks, more_after })
}

/// Appends a commit's blocks to a scope's log, or replaces the log with them.
pub fn save(database: &dyn Database, scope: &StoredScope, log: KeyLog) -> Result<()> {
    if log.replaces_all {
        delete_all(database, scope)?;
    }
    for block in log.blocks {
        database.execute(INSERT_BLOCK, values![scope, append_crc(block)])?;
    }
    Ok(())
}

/// Deletes a scope's log.
pub fn delete_all(database: &dyn Database, scope: &StoredScope) -> Result<()> {
    database.execute(DELETE_BLOCKS, values![scope])
}
