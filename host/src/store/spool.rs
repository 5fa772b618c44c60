//! The spool is the stack on which a `reverse` poll keeps each [`SpooledPage`] until its last page
//! is in.

use anyhow::Result;

use super::Store;
use super::checksum::{append_crc, strip_crc};
use super::sql::{Database, Read, StoredId, StoredScope, Write, values};
use crate::model::commit::{Spool, SpooledPage};
use crate::model::ids::Scope;
use crate::model::slice::Slice;

/// Pages are loaded together, up to about this many bytes.
const TARGET_LOAD_BYTES: u64 = 2 << 20;
/// A page starts with this byte. One in format 1 is JSON, and so starts with `{`.
const BINARY_MARK: u8 = 0;

const PUSH: Write = Write("INSERT INTO spool (scope, sealed) VALUES (?1, ?2)");
const POP: Write =
    Write("DELETE FROM spool WHERE id = (SELECT max(id) FROM spool WHERE scope = ?1)");
const SELECT_TOP_SIZES: Read =
    Read("SELECT length(sealed) FROM spool WHERE scope = ?1 ORDER BY id DESC LIMIT 100");
const SELECT_TOP: Read =
    Read("SELECT sealed FROM spool WHERE scope = ?1 ORDER BY id DESC LIMIT ?2");
const DELETE_ALL: Write = Write("DELETE FROM spool WHERE scope = ?1");

impl Store {
    /// Returns the pages that were spooled last, starting with the top one. There is at least one,
    /// unless the spool is empty.
    pub async fn top_of_spool(&self, scope: &Scope) -> Result<Vec<SpooledPage>> {
        let scope = StoredId::of(scope);
        let blobs: Vec<Vec<u8>> = self
            .transact(move |database| {
                let sizes: Vec<u64> = database.all(SELECT_TOP_SIZES, values![scope])?;
                let mut count: u64 = 0;
                let mut bytes = 0;
                for size in sizes {
                    count += 1;
                    bytes += size;
                    if bytes >= TARGET_LOAD_BYTES {
                        break;
                    }
                }
                database.all(SELECT_TOP, values![scope, count])
            })
            .await?;
        blobs.into_iter().map(parse_page).collect()
    }
}

/// Makes one change to a scope's spool.
pub fn change(database: &dyn Database, scope: &StoredScope, change: Spool) -> Result<()> {
    match change {
        Spool::Keep => Ok(()),
        Spool::Push(page) => {
            let mut blob = postcard::to_extend(&page.context, vec![BINARY_MARK])?;
            blob.extend(Slice::of(&page.items).0);
            database.execute(PUSH, values![scope, append_crc(blob)])
        }
        Spool::Pop => database.execute(POP, values![scope]),
    }
}

/// Deletes all of a scope's pages.
pub fn discard(database: &dyn Database, scope: &StoredScope) -> Result<()> {
    database.execute(DELETE_ALL, values![scope])
}

/// Verifies and parses a blob of the table `spool`.
pub fn parse_page(blob: Vec<u8>) -> Result<SpooledPage> {
    let bytes = strip_crc(blob)?;
    let Some(encoded) = bytes.strip_prefix(&[BINARY_MARK]) else {
        return Ok(serde_json::from_slice(&bytes)?);
    };
    let (context, items) = postcard::take_from_bytes(encoded)?;
    Ok(SpooledPage {
        items: Slice(items.into()).items()?,
        context,
    })
}
