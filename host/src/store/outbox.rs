//! Reading the outbox in whole batches: a sink gets a [`QueuedBatch`], writes it, and hands back a
//! [`Receipt`]. This file also tells what each consumer has yet to take.

use std::collections::BTreeMap;

use anyhow::Result;
use bytes::Bytes;

use super::checksum::{append_crc, strip_crc};
use super::sql::{Database, Read, StoredConsumer, StoredId, Write, values};
use super::tasks::{self, Removal};
use super::{Store, dead_letters, queue};
use crate::model::ids::ConsumerId;
use crate::model::sink::Batching;

const SELECT_CHECKPOINT: Read = Read("SELECT sealed FROM checkpoints WHERE reader = ?1");
const SAVE_CHECKPOINT: Write = Write(
    "INSERT INTO checkpoints VALUES (?1, ?2)
     ON CONFLICT (reader) DO UPDATE SET sealed = ?2",
);
const HAS_WORK: Read = Read(
    "SELECT EXISTS (SELECT 1 FROM queue WHERE reader IN LIST(?1))
         OR EXISTS (SELECT 1 FROM tasks WHERE reader IN LIST(?1))",
);
const COUNT_UNDELIVERED: Read = Read(
    "SELECT reader, CAST(sum(events) AS BIGINT)
     FROM (
         SELECT reader, events FROM queue JOIN batches ON batches.id = batch
         UNION ALL
         SELECT reader, count(*) FROM tasks GROUP BY reader
     ) AS both_kinds
     GROUP BY reader",
);

/// The next events for one sink.
#[derive(Default)]
pub struct QueuedBatch {
    /// The events, one a line.
    pub lines: Vec<u8>,
    /// The number of lines.
    pub events: u64,
    /// The sink hands these back in its [`Receipt`].
    pub ids: BatchIds,
    /// The checkpoint that the sink last stored with a receipt.
    pub checkpoint: Option<Vec<u8>>,
}

/// The rows that a [`QueuedBatch`] was made of.
#[derive(Default)]
pub struct BatchIds {
    queue: Vec<i64>,
    tasks: Vec<i64>,
}

/// What a sink has done with a batch.
#[derive(Default)]
pub struct Receipt {
    /// These are empty if the sink has only a new checkpoint to store.
    pub ids: BatchIds,
    /// If set, this replaces the sink's stored checkpoint.
    pub checkpoint: Option<Vec<u8>>,
    /// The lines of a batch that was written, and the reason for each refusal by the index of its
    /// line. The other lines make the sink's earlier dead letters with their keys stale.
    pub refusals: Option<(Bytes, BTreeMap<usize, String>)>,
}

impl Store {
    /// Returns the oldest events that a sink has not acknowledged, if there are any.
    pub async fn next_batch(
        &self,
        sink: &ConsumerId,
        batching: Batching,
    ) -> Result<Option<QueuedBatch>> {
        let sink = StoredId::of(sink);
        self.transact(move |database| next_batch(database, &sink, batching))
            .await
    }

    /// Removes the events that a sink has taken, and stores its refusals and its checkpoint. With
    /// `read_ahead` it returns the sink's next batch too, which spares that a wait for the store's next sync.
    pub async fn acknowledge(
        &self,
        sink: &ConsumerId,
        receipt: Receipt,
        read_ahead: Option<Batching>,
    ) -> Result<Option<QueuedBatch>> {
        let sink = StoredId::of(sink);
        self.transact(move |database| {
            queue::dequeue(database, &receipt.ids.queue)?;
            tasks::remove(database, &receipt.ids.tasks, Removal::Done)?;
            if let Some((lines, reasons)) = receipt.refusals {
                dead_letters::record_refusals(database, &sink, &lines, &reasons)?;
            }
            if let Some(checkpoint) = receipt.checkpoint {
                save_checkpoint(database, sink.as_str(), checkpoint)?;
            }
            match read_ahead {
                Some(batching) => next_batch(database, &sink, batching),
                None => Ok(None),
            }
        })
        .await
    }

    /// Returns how many events each consumer has yet to take, for those that have any.
    pub async fn undelivered(&self) -> Result<Vec<(ConsumerId, u64)>> {
        self.transact(count_undelivered).await
    }

    /// Returns whether any of these consumers has events left. Unlike counting them, this is quick.
    pub async fn has_work(&self, consumers: &[ConsumerId]) -> Result<bool> {
        let consumers = StoredId::list(consumers);
        self.transact(move |database| database.one(HAS_WORK, values![consumers]))
            .await
    }
}

/// Returns how many events each consumer has in its queue and its tasks, for those that have any.
pub fn count_undelivered(database: &dyn Database) -> Result<Vec<(ConsumerId, u64)>> {
    database.all(COUNT_UNDELIVERED, &[])
}

/// Returns the checkpoint of this `name`, if there is one.
pub fn read_checkpoint(database: &dyn Database, name: &str) -> Result<Option<Vec<u8>>> {
    let blob = database.optional(SELECT_CHECKPOINT, values![name])?;
    blob.map(strip_crc).transpose()
}

/// Adds or replaces the checkpoint of this `name`.
pub fn save_checkpoint(database: &dyn Database, name: &str, checkpoint: Vec<u8>) -> Result<()> {
    database.execute(SAVE_CHECKPOINT, values![name, append_crc(checkpoint)])
}

fn next_batch(
    database: &dyn Database,
    sink: &StoredConsumer,
    batching: Batching,
) -> Result<Option<QueuedBatch>> {
    // Such a sink has tasks only from `dead retry`, or from when it was of another kind. They are
    // the older events, so they go first unless that would change a batch that has to be
    // repeatable.
    if batching.is_repeatable {
        tasks::return_to_queue(database, sink)?;
    } else if let Some(batch) = batch_from_tasks(database, sink, batching.target_bytes)? {
        return Ok(Some(batch));
    }
    batch_from_queue(database, sink, batching.target_bytes)
}

fn batch_from_tasks(
    database: &dyn Database,
    sink: &StoredConsumer,
    target_bytes: u64,
) -> Result<Option<QueuedBatch>> {
    let ids = tasks::oldest_ids(database, sink, target_bytes)?;
    if ids.is_empty() {
        return Ok(None);
    }
    Ok(Some(QueuedBatch {
        lines: tasks::read_lines(database, &ids)?,
        events: ids.len() as u64,
        ids: BatchIds {
            queue: Vec::new(),
            tasks: ids,
        },
        checkpoint: None,
    }))
}

fn batch_from_queue(
    database: &dyn Database,
    sink: &StoredConsumer,
    target_bytes: u64,
) -> Result<Option<QueuedBatch>> {
    let front = queue::peek(database, sink, |front| front.bytes < target_bytes)?;
    if front.ids.is_empty() {
        return Ok(None);
    }
    Ok(Some(QueuedBatch {
        lines: queue::read_lines(database, &front)?,
        events: front.events,
        ids: BatchIds {
            queue: front.ids,
            tasks: Vec::new(),
        },
        checkpoint: read_checkpoint(database, sink.as_str())?,
    }))
}
