//! Keeps each [`Slice`] of a large page until its items have become events.

use anyhow::Result;

use super::Store;
use super::checksum::{append_crc, strip_crc};
use super::sql::{Database, Read, StoredId, StoredScope, Write, values};
use crate::model::commit::SliceChange;
use crate::model::ids::Scope;
use crate::model::slice::Slice;

const INSERT: Write = Write("INSERT INTO slices VALUES (?1, ?2, ?3)");
const SELECT_RANGE: Read =
    Read("SELECT sealed FROM slices WHERE scope = ?1 AND number >= ?2 ORDER BY number LIMIT ?3");
const DELETE_ONE: Write = Write("DELETE FROM slices WHERE scope = ?1 AND number = ?2");
const DELETE_ALL: Write = Write("DELETE FROM slices WHERE scope = ?1");

impl Store {
    /// Returns up to `count` of a scope's slices in their order, from the number `first` on.
    pub async fn slices(&self, scope: &Scope, first: u64, count: u64) -> Result<Vec<Slice>> {
        let scope = StoredId::of(scope);
        self.transact(move |database| {
            let blobs: Vec<Vec<u8>> = database.all(SELECT_RANGE, values![scope, first, count])?;
            let verify = |blob| Ok(Slice(strip_crc(blob)?));
            blobs.into_iter().map(verify).collect()
        })
        .await
    }
}

/// Makes one change to a scope's slices.
pub fn change(database: &dyn Database, scope: &StoredScope, change: SliceChange) -> Result<()> {
    match change {
        SliceChange::Keep => Ok(()),
        SliceChange::Add(number, slice) => {
            if number == 0 {
                database.execute(DELETE_ALL, values![scope])?;
            }
            database.execute(INSERT, values![scope, number, append_crc(slice.0)])
        }
        SliceChange::Remove(number) => database.execute(DELETE_ONE, values![scope, number]),
        SliceChange::RemoveAll => database.execute(DELETE_ALL, values![scope]),
    }
}
