//! Events on their way from a commit to their readers.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, params};

use super::checksum::{self, seal, unseal};
use super::{Store, execute, tasks};
use crate::poll::Lines;

/// The next events for one sink.
#[derive(Default)]
pub struct Batch {
    pub lines: Vec<u8>,
    /// Hand it to [`Store::acknowledge`].
    pub last_id: i64,
    /// What the sink stored with its last acknowledgement.
    pub checkpoint: Option<Vec<u8>>,
}

impl Store {
    /// The oldest events that a sink has not acknowledged. Until it does, every call starts with
    /// the same ones and gives at least as many, which is what a sink's recovery rests on.
    pub async fn next_batch(&self, sink: &str) -> Result<Option<Batch>> {
        const ENOUGH: usize = 4 << 20;
        let sink = sink.to_owned();
        self.transact(move |database| {
            // From when a sink of this name was of another kind, or from `dead retry`.
            tasks::return_to_queue(database, &sink)?;
            let mut select = database
                .prepare_cached("SELECT queue.id, sealed FROM queue JOIN batches ON batches.id = batch WHERE reader = ? ORDER BY queue.id")?;
            let (mut rows, mut batch) = (select.query([&sink])?, Batch::default());
            let checkpoint = database.prepare_cached("SELECT sealed FROM checkpoints WHERE reader = ?")?.query_one([&sink], |row| row.get(0));
            batch.checkpoint = checkpoint.optional()?.map(unseal).transpose()?;
            while batch.lines.len() < ENOUGH
                && let Some(row) = rows.next()?
            {
                batch.last_id = row.get(0)?;
                batch.lines.extend_from_slice(checksum::verified(row.get_ref(1)?.as_blob()?)?);
            }
            Ok((!batch.lines.is_empty()).then_some(batch))
        })
        .await
    }

    /// Records that a sink has its events up to `last_id`, together with where that leaves it.
    pub async fn acknowledge(
        &self,
        sink: &str,
        last_id: i64,
        checkpoint: Option<Vec<u8>>,
    ) -> Result<()> {
        let sink = sink.to_owned();
        self.transact(move |database| {
            dequeue(database, &sink, last_id)?;
            checkpoint
                .map_or(Ok(0), |checkpoint| {
                    execute(
                        database,
                        "REPLACE INTO checkpoints VALUES (?, ?)",
                        params![sink, seal(checkpoint)],
                    )
                })
                .map(drop)
        })
        .await
    }

    /// The bytes of a source's events that some reader has yet to take.
    pub async fn backlog(&self, source: &str) -> Result<u64> {
        let source = source.to_owned();
        self.transact(move |database| backlog(database, &source)).await
    }

    /// How many events each reader has yet to take, if any.
    pub async fn undelivered(&self) -> Result<Vec<(String, u64)>> {
        self.transact(|database| {
            let mut select = database.prepare_cached(
                "SELECT reader, sum(events) FROM (SELECT reader, events FROM queue JOIN batches ON batches.id = batch
                 UNION ALL SELECT reader, count(*) FROM tasks GROUP BY reader) GROUP BY reader",
            )?;
            Ok(select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
        })
        .await
    }

    /// Whether any of these readers has events left. Unlike counting them, this is quick.
    pub async fn has_work(&self, readers: Vec<String>) -> Result<bool> {
        self.transact(move |database| {
            let mut select = database
                .prepare_cached("SELECT EXISTS (SELECT 1 FROM queue WHERE reader = ?1) OR EXISTS (SELECT 1 FROM tasks WHERE reader = ?1)")?;
            readers.iter().try_fold(false, |found, reader| Ok(found || select.query_one([reader], |row| row.get(0))?))
        })
        .await
    }
}

pub(super) fn backlog(database: &Connection, source: &str) -> Result<u64> {
    let mut select = database.prepare_cached("SELECT bytes FROM backlogs WHERE source = ?")?;
    Ok(select.query_one([source], |row| row.get(0)).optional()?.unwrap_or(0))
}

pub(super) fn add_to_backlog(database: &Connection, source: &str, bytes: i64) -> Result<()> {
    execute(
        database,
        "INSERT INTO backlogs VALUES (?1, ?2) ON CONFLICT DO UPDATE SET bytes = bytes + ?2",
        params![source, bytes],
    )
    .map(drop)
}

pub(super) fn dequeue(database: &Connection, reader: &str, last_id: i64) -> Result<()> {
    let mut take = database
        .prepare_cached("DELETE FROM queue WHERE reader = ? AND id <= ? RETURNING batch")?;
    // `length` reads only the row's header, where RETURNING would read the blob.
    let mut unwanted = database.prepare_cached("SELECT source, length(sealed) FROM batches WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM queue WHERE batch = ?1)")?;
    for batch in take
        .query_map(params![reader, last_id], |row| row.get(0))?
        .collect::<Result<Vec<i64>, _>>()?
    {
        if let Some((source, size)) =
            unwanted.query_one([batch], |row| <(String, i64)>::try_from(row)).optional()?
        {
            execute(database, "DELETE FROM batches WHERE id = ?", [batch])?;
            add_to_backlog(database, &source, -size)?;
        }
    }
    Ok(())
}

/// Adds one source's events.
pub(super) struct Writer<'a> {
    pub database: &'a Connection,
    pub source: &'a str,
    pub readers: &'a [String],
    pub context: Option<&'a str>,
}

impl Writer<'_> {
    pub fn queue(&self, events: Lines) -> Result<()> {
        let (batch, size) = self.insert(events)?;
        self.enqueue(batch, size)
    }

    pub fn hold(&self, scope: &str, events: Lines, key: Option<&[u8]>) -> Result<()> {
        execute(
            self.database,
            "INSERT INTO held VALUES (?, ?, ?)",
            params![self.insert(events)?.0, scope, key],
        )
        .map(drop)
    }

    pub fn withdraw(&self, scope: &str, key: &[u8]) -> Result<()> {
        execute(
            self.database,
            "DELETE FROM batches WHERE id IN (SELECT batch FROM held WHERE scope = ? AND key = ?)",
            params![scope, key],
        )?;
        execute(self.database, "DELETE FROM held WHERE scope = ? AND key = ?", params![scope, key])
            .map(drop)
    }

    pub fn release_held(&self, scope: &str) -> Result<()> {
        let mut select = self.database.prepare_cached(
            "SELECT batch, length(sealed) FROM held JOIN batches ON id = batch WHERE scope = ? ORDER BY key IS NOT NULL, batch",
        )?;
        for held in select.query_map([scope], |row| row.try_into())? {
            let (batch, size) = held?;
            self.enqueue(batch, size)?;
        }
        execute(self.database, "DELETE FROM held WHERE scope = ?", [scope]).map(drop)
    }

    fn insert(&self, events: Lines) -> Result<(i64, i64)> {
        let sealed = seal(events.text);
        let mut insert = self.database.prepare_cached(
            "INSERT INTO batches (source, events, context, sealed) VALUES (?, ?, ?, ?)",
        )?;
        Ok((
            insert.insert(params![self.source, events.count, self.context, sealed])?,
            sealed.len() as i64,
        ))
    }

    fn enqueue(&self, batch: i64, size: i64) -> Result<()> {
        for reader in self.readers {
            execute(
                self.database,
                "INSERT INTO queue (reader, batch) VALUES (?, ?)",
                params![reader, batch],
            )?;
        }
        add_to_backlog(self.database, self.source, size)
    }
}
