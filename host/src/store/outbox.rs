//! Events on their way from a commit to their readers.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use bytes::Bytes;

use super::checksum::{append_crc, strip_crc};
use super::sql::{Database, Value, stored_names, values};
use super::{Store, checksum, dead, tasks};
use crate::model::commit::EventLines;
use crate::model::ids::ConsumerId;
use crate::model::sink::Batching;

/// The next events for one sink.
#[derive(Default)]
pub struct QueuedBatch {
    pub lines: Vec<u8>,
    pub events: u64,
    /// For the [`Receipt`].
    pub ids: Ids,
    /// What the sink stored with its last one.
    pub checkpoint: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Ids {
    queue: Vec<i64>,
    tasks: Vec<i64>,
}

/// What a sink has done with a batch.
#[derive(Default)]
pub struct Receipt {
    /// None if it has only a new checkpoint.
    pub ids: Ids,
    pub checkpoint: Option<Vec<u8>>,
    /// From a sink that can refuse an event: the batch, and by line why it did.
    pub refusals: Option<(Bytes, BTreeMap<usize, String>)>,
}

impl Store {
    /// The oldest events that a sink has not acknowledged.
    pub async fn next_batch(
        &self,
        sink: &ConsumerId,
        batching: Batching,
    ) -> Result<Option<QueuedBatch>> {
        let sink = sink.clone();
        self.transact(move |database| {
            // Tasks are from `dead retry`, or from when the sink was of another kind. They are the older events.
if batching.is_repeatable { tasks::return_to_queue(database, &sink)?; }
else if let (tasks, lines) = tasks::oldest(database, &sink.to_string(), batching.target_bytes)? && !tasks.is_empty() {
    return Ok(Some(QueuedBatch { lines, events: tasks.len() as u64, ids: Ids { tasks, queue: Vec::new() }, checkpoint: None }));
}
            let (ids, size, events) = next_in_queue(database, &sink.to_string(), |size, _| size < batching.target_bytes)?;
            if ids.is_empty() {
                return Ok(None);
            }
            let mut lines = Vec::with_capacity(size as usize);
            let sql = "SELECT sealed FROM queue JOIN batches ON batches.id = batch WHERE queue.id IN LIST(?1) ORDER BY queue.id";
            database.query(sql, values![ids], &mut |row| {
                let Value::Blob(sealed) = row[0] else { bail!("it is damaged: a batch is no blob") };
                lines.extend_from_slice(checksum::verified(sealed)?);
                Ok(())
            })?;
            let checkpoint = database.optional("SELECT sealed FROM checkpoints WHERE reader = ?1", values![sink.to_string()])?;
            Ok(Some(QueuedBatch { lines, events, ids: Ids { queue: ids, tasks: Vec::new() }, checkpoint: checkpoint.map(strip_crc).transpose()? }))
        })
        .await
    }

    pub async fn acknowledge(&self, sink: &ConsumerId, receipt: Receipt) -> Result<()> {
        let sink = sink.clone();
        self.transact(move |database| {
            dequeue(database, &receipt.ids.queue)?;
tasks::finish(database, &receipt.ids.tasks, true)?;
            if let Some((lines, reasons)) = receipt.refusals {
                dead::note_refusals(database, &sink, &lines, &reasons)?;
            }
            let Some(checkpoint) = receipt.checkpoint else { return Ok(()) };
            let sql = "INSERT INTO checkpoints VALUES (?1, ?2) ON CONFLICT (reader) DO UPDATE SET sealed = ?2";
            database.execute(sql, values![sink.to_string(), append_crc(checkpoint)])
        })
        .await
    }

    /// The bytes of a source's dead letters, and of its events that some reader has yet to take.
    pub async fn backlog(&self, source: &str) -> Result<u64> {
        let source = source.to_owned();
        self.transact(move |database| backlog(database, &source))
            .await
    }

    /// The part of a source's backlog that is for none of these `readers`.
    pub async fn orphaned(&self, source: &str, consumers: &[ConsumerId]) -> Result<u64> {
        let consumers = stored_names(consumers);

        let source = source.to_owned();
        let sql = "SELECT CAST(coalesce(sum(size), 0) AS BIGINT) FROM (
        SELECT length(sealed) AS size FROM tasks WHERE source = ?1 AND NOT reader IN LIST(?2)
        UNION ALL SELECT length(sealed) FROM batches WHERE source = ?1 AND id IN (SELECT batch FROM queue WHERE NOT reader IN LIST(?2))
            AND NOT EXISTS (SELECT 1 FROM queue WHERE batch = batches.id AND reader IN LIST(?2))) AS both_kinds";
        self.transact(move |database| database.one(sql, values![source, consumers]))
            .await
    }

    /// How many events each reader has yet to take, if any.
    pub async fn undelivered(&self) -> Result<Vec<(ConsumerId, u64)>> {
        self.transact(undelivered).await
    }

    /// Whether any of these readers has events left. Unlike counting them, this is quick.
    pub async fn has_work(&self, consumers: &[ConsumerId]) -> Result<bool> {
        let consumers = stored_names(consumers);

        let sql = "SELECT EXISTS (SELECT 1 FROM queue WHERE reader IN LIST(?1)) OR EXISTS (SELECT 1 FROM tasks WHERE reader IN LIST(?1))";
        self.transact(move |database| database.one(sql, values![consumers]))
            .await
    }
}

pub(super) fn undelivered(database: &dyn Database) -> Result<Vec<(ConsumerId, u64)>> {
    let sql = "SELECT reader, CAST(sum(events) AS BIGINT) FROM (SELECT reader, events FROM queue JOIN batches ON batches.id = batch
        UNION ALL SELECT reader, count(*) FROM tasks GROUP BY reader) AS both_kinds GROUP BY reader";
    database.all(sql, &[])
}

/// The ids of a reader's next places in the queue, for as long as it `wants_more` after so many
/// bytes and events; and how many of both that makes.
pub(super) fn next_in_queue(
    database: &dyn Database,
    consumer: &str,
    wants_more: impl Fn(u64, u64) -> bool,
) -> Result<(Vec<i64>, u64, u64)> {
    // `length` does not read the blob.
    let sql = "SELECT queue.id, length(sealed), events FROM queue JOIN batches ON batches.id = batch WHERE reader = ?1 ORDER BY queue.id LIMIT 1000";
    let (mut ids, mut size, mut events) = (Vec::new(), 0, 0);
    for (id, its_size, its_events) in database.all::<(i64, u64, u64)>(sql, values![consumer])? {
        if !wants_more(size, events) {
            break;
        }
        ids.push(id);
        (size, events) = (size + its_size, events + its_events);
    }
    Ok((ids, size, events))
}

pub(super) fn backlog(database: &dyn Database, source: &str) -> Result<u64> {
    database.one(
        "SELECT CAST(coalesce(sum(bytes), 0) AS BIGINT) FROM backlogs WHERE source = ?1",
        values![source],
    )
}

/// By source.
pub(super) fn add_to_backlogs(
    database: &dyn Database,
    changes: impl IntoIterator<Item = (String, i64)>,
) -> Result<()> {
    let mut sums = BTreeMap::<String, i64>::new();
    changes
        .into_iter()
        .for_each(|(source, bytes)| *sums.entry(source).or_default() += bytes);
    let sql = "INSERT INTO backlogs VALUES (?1, ?2, ?3) ON CONFLICT (source, node) DO UPDATE SET bytes = backlogs.bytes + ?3";
    sums.iter().try_for_each(|(source, bytes)| {
        database.execute(sql, values![source, database.node().unwrap_or(0), bytes])
    })
}

/// By their ids, not up to one: in PostgreSQL a lower id can be committed later.
pub(super) fn dequeue(database: &dyn Database, ids: &[i64]) -> Result<()> {
    let batches: Vec<i64> = database.all(
        "DELETE FROM queue WHERE id IN LIST(?1) RETURNING batch",
        values![ids],
    )?;
    // RETURNING would read each blob.
    let sql = "SELECT id, source, length(sealed) FROM batches WHERE id IN LIST(?1) AND NOT EXISTS (SELECT 1 FROM queue WHERE batch = batches.id)";
    let unwanted: Vec<(i64, String, i64)> = database.all(sql, values![batches])?;
    database.execute(
        "DELETE FROM batches WHERE id IN LIST(?1)",
        values![Vec::from_iter(unwanted.iter().map(|(id, ..)| *id))],
    )?;
    add_to_backlogs(
        database,
        unwanted
            .into_iter()
            .map(|(_, source, size)| (source, -size)),
    )
}

/// Readers on different nodes each get a copy, so that none has to wait for another to let one go.
pub(super) fn copy_batch(database: &dyn Database, batch: i64) -> Result<i64> {
    let sql = "INSERT INTO batches (source, events, context, sealed) SELECT source, events, context, sealed FROM batches WHERE id = ?1 RETURNING id";
    database.one(sql, values![batch])
}

/// Adds one source's events.
pub(super) struct Writer<'a> {
    pub database: &'a dyn Database,
    pub source: &'a str,
    pub consumers: &'a [ConsumerId],
    pub context: Option<&'a str>,
}

impl Writer<'_> {
    pub fn queue(&self, events: EventLines) -> Result<()> {
        let (batch, size) = self.insert(events)?;
        self.enqueue(batch, size)
    }

    pub fn hold(&self, scope: &str, events: EventLines, key: Option<&[u8]>) -> Result<()> {
        self.database.execute(
            "INSERT INTO held VALUES (?1, ?2, ?3)",
            values![self.insert(events)?.0, scope, key],
        )
    }

    pub fn withdraw(&self, scope: &str, key: &[u8]) -> Result<()> {
        let statements = [
            "DELETE FROM batches WHERE id IN (SELECT batch FROM held WHERE scope = ?1 AND key = ?2)",
            "DELETE FROM held WHERE scope = ?1 AND key = ?2",
        ];
        statements
            .iter()
            .try_for_each(|sql| self.database.execute(sql, values![scope, key]))
    }

    pub fn release_held(&self, scope: &str) -> Result<()> {
        let sql = "SELECT batch, length(sealed) FROM held JOIN batches ON id = batch WHERE scope = ?1 ORDER BY key IS NOT NULL, batch";
        let held: Vec<(i64, i64)> = self.database.all(sql, values![scope])?;
        held.iter()
            .try_for_each(|(batch, size)| self.enqueue(*batch, *size))?;
        if held.is_empty() {
            Ok(())
        } else {
            self.database
                .execute("DELETE FROM held WHERE scope = ?1", values![scope])
        }
    }

    fn insert(&self, events: EventLines) -> Result<(i64, i64)> {
        let sealed = append_crc(events.text);
        let sql = "INSERT INTO batches (source, events, context, sealed) VALUES (?1, ?2, ?3, ?4) RETURNING id";
        Ok((
            self.database.one(
                sql,
                values![self.source, events.count, self.context, sealed],
            )?,
            sealed.len() as i64,
        ))
    }

    fn enqueue(&self, mut batch: i64, size: i64) -> Result<()> {
        let mut copies = 1;
        for (index, consumer) in self.consumers.iter().enumerate() {
            if index > 0 && self.database.node().is_some() {
                (batch, copies) = (copy_batch(self.database, batch)?, copies + 1);
            }
            self.database.execute(
                "INSERT INTO queue (reader, batch) VALUES (?1, ?2)",
                values![consumer.to_string(), batch],
            )?;
        }
        add_to_backlogs(self.database, [(self.source.to_owned(), copies * size)])
    }
}
