//! Counts the deletions that `max_deletes` holds back in chains. The state of each scope has its own
//! count, but a chain may have millions of scopes, so the few that hold any are listed apart.

use std::collections::HashMap;

use anyhow::Result;

use super::sql::{Database, Read, StoredScope, Write, values};

const SAVE: Write = Write(
    "INSERT INTO held_deletions VALUES (?1, ?2, ?3)
     ON CONFLICT (scope) DO UPDATE SET keys = ?3",
);
const DELETE: Write = Write("DELETE FROM held_deletions WHERE scope = ?1");
const SUM_BY_SOURCE: Read =
    Read("SELECT source, CAST(sum(keys) AS BIGINT) FROM held_deletions GROUP BY source");

/// Notes how many deletions one of a chain's scopes holds back.
pub fn save(database: &dyn Database, source: &str, scope: &StoredScope, keys: u64) -> Result<()> {
    if keys == 0 {
        remove(database, scope)
    } else {
        database.execute(SAVE, values![scope, source, keys])
    }
}

/// Notes that a scope holds no deletions back.
pub fn remove(database: &dyn Database, scope: &StoredScope) -> Result<()> {
    database.execute(DELETE, values![scope])
}

/// Returns how many deletions each chain holds back, for those that hold any.
pub fn by_source(database: &dyn Database) -> Result<HashMap<String, u64>> {
    let sums: Vec<(String, u64)> = database.all(SUM_BY_SOURCE, &[])?;
    Ok(sums.into_iter().collect())
}
