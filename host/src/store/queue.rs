//! The batches of the outbox, and each consumer's queue of them. A [`QueueWriter`] adds batches,
//! [`peek`] finds a consumer's next ones as a [`QueueFront`], and [`dequeue`] removes them.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::backlog;
use super::checksum::{append_crc, verify_crc};
use super::sql::{
    Database, Read, StoredConsumer, StoredId, StoredScope, Value, Write, impl_from_row, values,
};
use crate::model::commit::EventLines;
use crate::model::ids::ConsumerId;

const INSERT_BATCH: Write = Write(
    "INSERT INTO batches (source, events, context, sealed) VALUES (?1, ?2, ?3, ?4)
     RETURNING id",
);
const COPY_BATCH: Write = Write(
    "INSERT INTO batches (source, events, context, sealed)
     SELECT source, events, context, sealed FROM batches WHERE id = ?1
     RETURNING id",
);
const INSERT_ENTRY: Write = Write("INSERT INTO queue (reader, batch) VALUES (?1, ?2)");

const INSERT_HELD: Write = Write("INSERT INTO held VALUES (?1, ?2, ?3)");
/// Whole batches come first, and then the deferred events, which have a key.
const SELECT_HELD: Read = Read(
    "SELECT batch, length(sealed)
     FROM held JOIN batches ON id = batch
     WHERE scope = ?1
     ORDER BY key IS NOT NULL, batch",
);
const DELETE_HELD: Write = Write("DELETE FROM held WHERE scope = ?1");
const DELETE_HELD_BATCHES: Write =
    Write("DELETE FROM batches WHERE id IN (SELECT batch FROM held WHERE scope = ?1)");
const DELETE_HELD_OF_KEY: Write = Write("DELETE FROM held WHERE scope = ?1 AND key = ?2");
const DELETE_HELD_BATCHES_OF_KEY: Write = Write(
    "DELETE FROM batches
     WHERE id IN (SELECT batch FROM held WHERE scope = ?1 AND key = ?2)",
);

/// This is cheap, since `length` does not read the blob.
const SELECT_NEXT_ENTRIES: Read = Read(
    "SELECT queue.id, length(sealed), events
     FROM queue JOIN batches ON batches.id = batch
     WHERE reader = ?1
     ORDER BY queue.id
     LIMIT 1000",
);
const SELECT_LINES: Read = Read(
    "SELECT sealed
     FROM queue JOIN batches ON batches.id = batch
     WHERE queue.id IN LIST(?1)
     ORDER BY queue.id",
);
const DELETE_ENTRIES: Write = Write("DELETE FROM queue WHERE id IN LIST(?1) RETURNING batch");
/// This is apart from [`DELETE_BATCHES`], because `RETURNING` would read each blob.
const SELECT_UNUSED_BATCHES: Read = Read(
    "SELECT id, source, length(sealed)
     FROM batches
     WHERE id IN LIST(?1) AND NOT EXISTS (SELECT 1 FROM queue WHERE batch = batches.id)",
);
const DELETE_BATCHES: Write = Write("DELETE FROM batches WHERE id IN LIST(?1)");

/// Adds one source's events to the outbox.
pub struct QueueWriter<'a> {
    pub database: &'a dyn Database,
    pub source: &'a str,
    pub consumers: &'a [ConsumerId],
    /// The events' `EventContext`, as JSON.
    pub context: Option<&'a str>,
}

/// A row of `batches`.
struct StoredBatch {
    id: i64,
    bytes: i64,
}
impl_from_row!(StoredBatch: id, bytes);

impl QueueWriter<'_> {
    /// Stores a batch and queues it for every consumer.
    pub fn queue(&self, events: EventLines) -> Result<()> {
        let batch = self.insert(events)?;
        self.enqueue(&batch)
    }

    /// Stores a batch, but keeps it from the consumers until [`Self::release_held`]. With a `key`,
    /// it can be withdrawn before that.
    pub fn hold(&self, scope: &StoredScope, events: EventLines, key: Option<&[u8]>) -> Result<()> {
        let batch = self.insert(events)?;
        self.database
            .execute(INSERT_HELD, values![batch.id, scope, key])
    }

    /// Deletes what is held under `key`.
    pub fn withdraw(&self, scope: &StoredScope, key: &[u8]) -> Result<()> {
        self.database
            .execute(DELETE_HELD_BATCHES_OF_KEY, values![scope, key])?;
        self.database
            .execute(DELETE_HELD_OF_KEY, values![scope, key])
    }

    /// Queues all that is held for a scope.
    pub fn release_held(&self, scope: &StoredScope) -> Result<()> {
        let held: Vec<StoredBatch> = self.database.all(SELECT_HELD, values![scope])?;
        if held.is_empty() {
            return Ok(());
        }
        for batch in &held {
            self.enqueue(batch)?;
        }
        self.database.execute(DELETE_HELD, values![scope])
    }

    fn insert(&self, events: EventLines) -> Result<StoredBatch> {
        let blob = append_crc(events.text);
        let id = self.database.one(
            INSERT_BATCH,
            values![self.source, events.count, self.context, blob],
        )?;
        Ok(StoredBatch {
            id,
            bytes: blob.len() as i64,
        })
    }

    fn enqueue(&self, batch: &StoredBatch) -> Result<()> {
        if self.consumers.is_empty() {
            return self
                .database
                .execute(DELETE_BATCHES, values![vec![batch.id]]);
        }
        let mut batch_id = batch.id;
        let mut copies = 1;
        for (index, consumer) in self.consumers.iter().enumerate() {
            if index > 0 && self.database.is_shared() {
                batch_id = copy_batch(self.database, batch_id)?;
                copies += 1;
            }
            let consumer = StoredId::of(consumer);
            self.database
                .execute(INSERT_ENTRY, values![consumer, batch_id])?;
        }
        backlog::add(
            self.database,
            [(self.source.to_owned(), copies * batch.bytes)],
        )
    }
}

/// Copies a batch, and returns the copy's id. In a cluster each consumer gets its own copy, so that
/// no node has to wait for another to let go of the row.
pub fn copy_batch(database: &dyn Database, batch: i64) -> Result<i64> {
    database.one(COPY_BATCH, values![batch])
}

/// Deletes all that is held for a scope.
pub fn discard_held(database: &dyn Database, scope: &StoredScope) -> Result<()> {
    database.execute(DELETE_HELD_BATCHES, values![scope])?;
    database.execute(DELETE_HELD, values![scope])
}

/// The first entries of a consumer's queue, and the totals of their batches. As part of a closed
/// object, this is a stored format.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct QueueFront {
    pub ids: Vec<i64>,
    pub bytes: u64,
    pub events: u64,
}

impl QueueFront {
    /// Adds an entry.
    pub(super) fn push(&mut self, id: i64, bytes: u64, events: u64) {
        self.ids.push(id);
        self.bytes += bytes;
        self.events += events;
    }
}

struct QueueEntry {
    id: i64,
    bytes: u64,
    events: u64,
}
impl_from_row!(QueueEntry: id, bytes, events);

/// Returns a consumer's first entries. It adds one more for as long as `wants_more` holds for
/// those that it has.
pub fn peek(
    database: &dyn Database,
    consumer: &StoredConsumer,
    wants_more: impl Fn(&QueueFront) -> bool,
) -> Result<QueueFront> {
    let entries: Vec<QueueEntry> = database.all(SELECT_NEXT_ENTRIES, values![consumer])?;
    let mut front = QueueFront::default();
    for entry in entries {
        if !wants_more(&front) {
            break;
        }
        front.push(entry.id, entry.bytes, entry.events);
    }
    Ok(front)
}

/// Returns the events of these entries, one a line. It fails if any has left the queue.
pub fn read_lines(database: &dyn Database, entries: &QueueFront) -> Result<Vec<u8>> {
    let mut lines = Vec::with_capacity(entries.bytes as usize);
    let mut found = 0;
    // The blobs are borrowed from the rows, so that the events are copied only once.
    database.query(SELECT_LINES.into(), values![entries.ids], &mut |row| {
        let Value::Blob(blob) = row[0] else {
            bail!("it is damaged: a batch is no blob")
        };
        lines.extend_from_slice(verify_crc(blob)?);
        found += 1;
        Ok(())
    })?;
    ensure!(
        found == entries.ids.len(),
        "another node has delivered these events"
    );
    Ok(lines)
}

struct UnusedBatch {
    id: i64,
    source: String,
    bytes: i64,
}
impl_from_row!(UnusedBatch: id, source, bytes);

/// Deletes entries of the queue, and the batches that no other entry needs. It takes each id, not
/// just the highest, because in PostgreSQL a lower id can be committed later.
pub fn dequeue(database: &dyn Database, ids: &[i64]) -> Result<()> {
    let batches: Vec<i64> = database.all(DELETE_ENTRIES, values![ids])?;
    let unused: Vec<UnusedBatch> = database.all(SELECT_UNUSED_BATCHES, values![batches])?;
    let unused_ids: Vec<i64> = unused.iter().map(|batch| batch.id).collect();
    database.execute(DELETE_BATCHES, values![unused_ids])?;
    let changes = unused.into_iter().map(|batch| (batch.source, -batch.bytes));
    backlog::add(database, changes)
}
