//! Events on their way from a commit to the sinks.

use anyhow::Result;
use rusqlite::{OptionalExtension, Transaction, params};

use super::Store;
use super::checksum::{self, seal, unseal};
use crate::poll::Lines;

/// The next events for one sink.
#[derive(Default)]
pub struct Batch {
    pub lines: Vec<u8>,
    /// Hand it to [`Store::acknowledge`].
    pub last_id: i64,
}

pub struct Undelivered {
    pub sink: String,
    pub events: u64,
}

impl Store {
    /// The oldest events that a sink has not acknowledged. Until it does, every call starts with
    /// the same ones and gives at least as many, which is what a sink's recovery rests on.
    pub async fn next_batch(&self, sink: &str) -> Result<Option<Batch>> {
        const ENOUGH: usize = 4 << 20;
        let sink = sink.to_owned();
        self.transact(move |transaction| {
            let mut select = transaction.prepare_cached(
                "SELECT queue.id, sealed FROM queue JOIN batches ON batches.id = batch WHERE sink = ? ORDER BY queue.id",
            )?;
            let (mut rows, mut batch) = (select.query([sink])?, Batch::default());
            while batch.lines.len() < ENOUGH
                && let Some(row) = rows.next()?
            {
                batch.last_id = row.get(0)?;
                batch.lines.append(&mut unseal(row.get(1)?)?);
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
        self.transact(move |transaction| {
            let mut take = transaction.prepare_cached("DELETE FROM queue WHERE sink = ? AND id <= ? RETURNING batch")?;
            let batches = take.query_map(params![sink, last_id], |row| row.get(0))?.collect::<Result<Vec<i64>, _>>()?;
            for batch in batches {
                transaction
                    .prepare_cached(
                        "UPDATE sources SET backlog = backlog - (length(batches.sealed) - ?2) FROM batches
                         WHERE batches.id = ?1 AND name = source AND NOT EXISTS (SELECT 1 FROM queue WHERE batch = ?1)",
                    )?
                    .execute(params![batch, checksum::LENGTH])?;
                transaction
                    .prepare_cached("DELETE FROM batches WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM queue WHERE batch = ?1)")?
                    .execute([batch])?;
            }
            if let Some(checkpoint) = checkpoint {
                transaction.prepare_cached("REPLACE INTO sinks VALUES (?, ?)")?.execute(params![sink, seal(checkpoint)])?;
            }
            Ok(())
        })
        .await
    }

    pub async fn checkpoint(&self, sink: &str) -> Result<Option<Vec<u8>>> {
        let sink = sink.to_owned();
        self.transact(move |transaction| {
            let sealed =
                transaction
                    .query_one("SELECT sealed FROM sinks WHERE name = ?", [sink], |row| row.get(0));
            sealed.optional()?.map(unseal).transpose()
        })
        .await
    }

    /// The bytes of a source's events that some sink has yet to take.
    pub async fn backlog(&self, source: &str) -> Result<u64> {
        let source = source.to_owned();
        self.transact(move |transaction| {
            let mut select =
                transaction.prepare_cached("SELECT backlog FROM sources WHERE name = ?")?;
            Ok(select.query_one([source], |row| row.get(0)).optional()?.unwrap_or(0))
        })
        .await
    }

    pub async fn undelivered(&self) -> Result<Vec<Undelivered>> {
        self.transact(|transaction| {
            let mut select =
                transaction.prepare("SELECT sink, sum(events) FROM queue JOIN batches ON batches.id = batch GROUP BY sink")?;
            let rows = select.query_map([], |row| Ok(Undelivered { sink: row.get(0)?, events: row.get(1)? }))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
        .await
    }
}

/// The outbox's part in one commit.
pub(super) struct Writer<'a> {
    pub transaction: &'a Transaction<'a>,
    pub source: &'a str,
    pub sinks: &'a [String],
    pub queued_bytes: u64,
}

impl Writer<'_> {
    pub fn queue(&mut self, events: Lines) -> Result<()> {
        let size = events.text.len() as u64;
        let batch = self.insert(events)?;
        self.enqueue(batch, size)
    }

    pub fn hold(&self, events: Lines, key: Option<&[u8]>) -> Result<()> {
        let batch = self.insert(events)?;
        self.execute("INSERT INTO held VALUES (?, ?, ?)", params![batch, self.source, key])
    }

    pub fn withdraw(&self, key: &[u8]) -> Result<()> {
        let values = params![self.source, key];
        self.execute(
            "DELETE FROM batches WHERE id IN (SELECT batch FROM held WHERE source = ? AND key = ?)",
            values,
        )?;
        self.execute("DELETE FROM held WHERE source = ? AND key = ?", values)
    }

    pub fn discard_held(&self) -> Result<()> {
        self.execute(
            "DELETE FROM batches WHERE id IN (SELECT batch FROM held WHERE source = ?)",
            [self.source],
        )?;
        self.execute("DELETE FROM held WHERE source = ?", [self.source])
    }

    pub fn release_held(&mut self) -> Result<()> {
        let mut select = self.transaction.prepare_cached(
            "SELECT batch, length(sealed) - ?2 FROM held JOIN batches ON id = batch
             WHERE held.source = ?1 ORDER BY key IS NOT NULL, batch",
        )?;
        for held in
            select.query_map(params![self.source, checksum::LENGTH], |row| row.try_into())?
        {
            let (batch, size) = held?;
            self.enqueue(batch, size)?;
        }
        self.execute("DELETE FROM held WHERE source = ?", [self.source])
    }

    fn insert(&self, events: Lines) -> Result<i64> {
        let mut insert = self
            .transaction
            .prepare_cached("INSERT INTO batches (source, events, sealed) VALUES (?, ?, ?)")?;
        Ok(insert.insert(params![self.source, events.count, seal(events.text)])?)
    }

    fn enqueue(&mut self, batch: i64, size: u64) -> Result<()> {
        self.queued_bytes += size;
        self.sinks.iter().try_for_each(|sink| {
            self.execute("INSERT INTO queue (sink, batch) VALUES (?, ?)", params![sink, batch])
        })
    }

    fn execute(&self, sql: &str, values: impl rusqlite::Params) -> Result<()> {
        self.transaction.prepare_cached(sql)?.execute(values)?;
        Ok(())
    }
}
