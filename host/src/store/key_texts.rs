//! The texts of a scope's keys, which the store holds as opaque blocks. A commit applies
//! [`KeyTextChanges`], and a poll reads the blocks back a few at a time.

use anyhow::Result;

use super::Store;
use super::checksum::{append_crc, verify_crc};
use super::sql::{Database, Read, StoredId, StoredScope, Write, values};
use crate::model::ids::Scope;
use crate::model::key_texts::{KeyTextBlocks, KeyTextChanges};

/// One job stops reading blocks once it has this many bytes.
const TARGET_READ_BYTES: u64 = 256 << 10;

const SELECT_NEXT_SIZES: Read = Read(
    "SELECT id, length(sealed) FROM key_texts WHERE scope = ?1 AND id > ?2 ORDER BY id LIMIT 1000",
);
const SELECT_BLOCKS: Read = Read("SELECT sealed FROM key_texts WHERE id IN LIST(?1) ORDER BY id");
const INSERT: Write = Write("INSERT INTO key_texts (scope, is_held, sealed) VALUES (?1, ?2, ?3)");
const INSERT_WITH_ID: Write = Write("INSERT INTO key_texts VALUES (?1, ?2, 0, ?3)");
const RELEASE_HELD: Write =
    Write("UPDATE key_texts SET is_held = 0 WHERE scope = ?1 AND is_held = 1");
const DELETE_BLOCKS: Write = Write("DELETE FROM key_texts WHERE id IN LIST(?1)");
const DELETE_HELD: Write = Write("DELETE FROM key_texts WHERE scope = ?1 AND is_held = 1");
const DELETE_ALL: Write = Write("DELETE FROM key_texts WHERE scope = ?1");

impl Store {
    /// Returns the first few blocks of a scope that follow the one with the id `after`.
    pub async fn key_texts(&self, scope: &Scope, after: i64) -> Result<KeyTextBlocks> {
        let scope = StoredId::of(scope);
        self.transact(move |database| {
            let sizes: Vec<(i64, u64)> = database.all(SELECT_NEXT_SIZES, values![scope, after])?;
            let mut blocks = KeyTextBlocks::default();
            let mut total_bytes = 0;
            for (id, bytes) in sizes {
                blocks.ids.push(id);
                total_bytes += bytes;
                if total_bytes >= TARGET_READ_BYTES {
                    break;
                }
            }
            database.each(SELECT_BLOCKS, values![blocks.ids], |blob: Vec<u8>| {
                blocks.bytes.extend_from_slice(verify_crc(&blob)?);
                Ok(())
            })?;
            Ok(blocks)
        })
        .await
    }
}

/// Applies the changes of one commit. `is_held` says whether that holds its events.
pub fn change(
    database: &dyn Database,
    scope: &StoredScope,
    changes: KeyTextChanges,
    is_held: bool,
) -> Result<()> {
    if changes.removes_all {
        delete_all(database, scope)?;
    }
    if let Some((ids, merged)) = changes.merged {
        database.execute(DELETE_BLOCKS, values![ids])?;
        if merged.count > 0 {
            let blob = append_crc(merged.bytes);
            database.execute(INSERT_WITH_ID, values![ids[0], scope, blob])?;
        }
    }
    for (texts, is_held) in [
        (changes.of_known_keys, false),
        (changes.of_new_keys, is_held),
    ] {
        if texts.count > 0 {
            database.execute(INSERT, values![scope, is_held, append_crc(texts.bytes)])?;
        }
    }
    Ok(())
}

/// Keeps the held texts for good, now that their poll has ended.
pub fn release_held(database: &dyn Database, scope: &StoredScope) -> Result<()> {
    database.execute(RELEASE_HELD, values![scope])
}

/// Deletes the texts of a poll that will never finish.
pub fn discard_held(database: &dyn Database, scope: &StoredScope) -> Result<()> {
    database.execute(DELETE_HELD, values![scope])
}

/// Deletes all of a scope's texts.
pub fn delete_all(database: &dyn Database, scope: &StoredScope) -> Result<()> {
    database.execute(DELETE_ALL, values![scope])
}
