//! A source's backlog: the bytes of its queued batches, tasks and dead letters, which `max_outbox`
//! limits. It is a running sum, so whatever adds or removes such a row must call [`add`].

use std::collections::BTreeMap;

use anyhow::Result;

use super::Store;
use super::sql::{Database, Read, StoredId, Write, values};
use crate::model::ids::ConsumerId;

const SELECT_BACKLOG: Read =
    Read("SELECT CAST(coalesce(sum(bytes), 0) AS BIGINT) FROM backlogs WHERE source = ?1");
const ADD_TO_BACKLOG: Write = Write(
    "INSERT INTO backlogs VALUES (?1, ?2, ?3)
     ON CONFLICT (source, node) DO UPDATE SET bytes = backlogs.bytes + ?3",
);
const SELECT_ORPHANED_BYTES: Read = Read(
    "SELECT CAST(coalesce(sum(size), 0) AS BIGINT)
     FROM (
         SELECT length(sealed) AS size FROM tasks
         WHERE source = ?1 AND NOT reader IN LIST(?2)
         UNION ALL
         SELECT length(sealed) FROM batches
         WHERE source = ?1
             AND id IN (SELECT batch FROM queue WHERE NOT reader IN LIST(?2))
             AND NOT EXISTS (SELECT 1 FROM queue WHERE batch = batches.id AND reader IN LIST(?2))
     ) AS both_kinds",
);

impl Store {
    /// Returns the bytes of a source's dead letters, and of its events that some consumer has yet
    /// to take.
    pub async fn backlog(&self, source: &str) -> Result<u64> {
        let source = source.to_owned();
        self.transact(move |database| read(database, &source)).await
    }

    /// Returns the bytes of a source's undelivered events that are for none of `consumers`.
    pub async fn orphaned(&self, source: &str, consumers: &[ConsumerId]) -> Result<u64> {
        let source = source.to_owned();
        let consumers = StoredId::list(consumers);
        self.transact(move |database| {
            database.one(SELECT_ORPHANED_BYTES, values![source, consumers])
        })
        .await
    }
}

/// Returns a source's backlog, in bytes.
pub fn read(database: &dyn Database, source: &str) -> Result<u64> {
    database.one(SELECT_BACKLOG, values![source])
}

/// Applies changes to the backlogs. Each is a source and a number of bytes, which may be negative.
pub fn add(
    database: &dyn Database,
    changes: impl IntoIterator<Item = (String, i64)>,
) -> Result<()> {
    let mut sums = BTreeMap::<String, i64>::new();
    for (source, bytes) in changes {
        *sums.entry(source).or_default() += bytes;
    }
    for (source, bytes) in sums {
        database.execute(ADD_TO_BACKLOG, values![source, database.writer_id(), bytes])?;
    }
    Ok(())
}
