//! Moves events between batches and tasks. [`split_batches`] makes a [`NewTask`] of each event in a
//! consumer's next batches. For a sink that takes only whole batches, tasks are read as one
//! ([`oldest_ids`], [`read_lines`]) or put back ([`return_to_queue`]).

use anyhow::Result;

use super::{MAX_CLAIM_BYTES, Removal, remove};
use crate::model::commit::EventLines;
use crate::model::event::{Event, EventContext};
use crate::store::backlog;
use crate::store::checksum::{append_crc, strip_crc};
use crate::store::queue::{self, QueueWriter};
use crate::store::sql::{Database, Read, StoredConsumer, Write, impl_from_row, values};

const SELECT_BATCHES: Read = Read(
    "SELECT source, context, sealed
     FROM queue JOIN batches ON batches.id = batch
     WHERE queue.id IN LIST(?1)
     ORDER BY queue.id",
);
const INSERT_CONTEXT: Write = Write("INSERT INTO contexts (json) VALUES (?1) RETURNING id");
/// The task is due at once, unless another has its ordering key.
const INSERT_TASK: Write = Write(
    "INSERT INTO tasks (reader, source, lane, position, context, sealed, due)
     VALUES (?1, ?2, ?3, ?4, ?5, ?6,
         CASE WHEN EXISTS (SELECT 1 FROM tasks WHERE reader = ?1 AND lane = ?3)
         THEN NULL ELSE 0 END)",
);
const SELECT_OLDEST_SIZES: Read = Read(
    "SELECT id, length(sealed)
     FROM tasks
     WHERE reader = ?1
     ORDER BY coalesce(position, id)
     LIMIT 5000",
);
const SELECT_LINES: Read =
    Read("SELECT sealed FROM tasks WHERE id IN LIST(?1) ORDER BY coalesce(position, id)");
const SELECT_IDS: Read = Read("SELECT id FROM tasks WHERE reader = ?1");
const SELECT_SOURCE_AND_LINE: Read = Read("SELECT source, sealed FROM tasks WHERE id = ?1");

/// The columns of a new task, apart from its event.
pub struct NewTask<'a> {
    pub consumer: &'a StoredConsumer,
    pub source: &'a str,
    pub ordering_key: Option<&'a str>,
    /// For an event that has been a dead letter, this is the id of its first task.
    pub position: Option<i64>,
    /// This is an id from [`insert_context`].
    pub context: Option<i64>,
}

/// Stores a task for the event in `line`. Returns its bytes, which the caller adds to the backlog.
pub fn insert(database: &dyn Database, task: &NewTask, line: Vec<u8>) -> Result<i64> {
    let blob = append_crc(line);
    database.execute(
        INSERT_TASK,
        values![
            task.consumer,
            task.source,
            task.ordering_key,
            task.position,
            task.context,
            blob
        ],
    )?;
    Ok(blob.len() as i64)
}

/// Stores an event context, if there is one. Returns the id by which tasks share it.
pub fn insert_context(database: &dyn Database, json: Option<&str>) -> Result<Option<i64>> {
    let Some(json) = json else {
        return Ok(None);
    };
    let id = database.one(INSERT_CONTEXT, values![json])?;
    Ok(Some(id))
}

/// A row of [`SELECT_BATCHES`].
struct BatchRow {
    source: String,
    context: Option<String>,
    blob: Vec<u8>,
}
impl_from_row!(BatchRow: source, context, blob);

/// Turns a consumer's next batches into about `wanted` tasks. Returns whether there was any batch.
pub fn split_batches(
    database: &dyn Database,
    consumer: &StoredConsumer,
    wanted: usize,
) -> Result<bool> {
    let front = queue::peek(database, consumer, |front| {
        front.events < wanted as u64 && front.bytes < MAX_CLAIM_BYTES
    })?;
    if front.ids.is_empty() {
        return Ok(false);
    }
    let consumer_id = consumer.to_id();
    let batches: Vec<BatchRow> = database.all(SELECT_BATCHES, values![front.ids])?;
    let mut backlog_changes = Vec::new();
    for batch in batches {
        let context = EventContext::parse(batch.context.as_deref())?;
        let context_id = insert_context(database, batch.context.as_deref())?;
        let lines = strip_crc(batch.blob)?;
        let mut bytes = 0;
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            let ordering_key = Event::parse(line.into())?.ordering_key(&consumer_id, &context);
            let task = NewTask {
                consumer,
                source: &batch.source,
                ordering_key: ordering_key.as_deref(),
                position: None,
                context: context_id,
            };
            bytes += insert(database, &task, line.into())?;
        }
        backlog_changes.push((batch.source, bytes));
    }
    backlog::add(database, backlog_changes)?;
    queue::dequeue(database, &front.ids)?;
    Ok(true)
}

/// Returns the ids of a consumer's first tasks, up to the one that reaches `target_bytes`.
pub fn oldest_ids(
    database: &dyn Database,
    consumer: &StoredConsumer,
    target_bytes: u64,
) -> Result<Vec<i64>> {
    let sizes: Vec<(i64, u64)> = database.all(SELECT_OLDEST_SIZES, values![consumer])?;
    let mut ids = Vec::new();
    let mut total_bytes = 0;
    for (id, bytes) in sizes {
        if total_bytes >= target_bytes {
            break;
        }
        ids.push(id);
        total_bytes += bytes;
    }
    Ok(ids)
}

/// Returns the events of these tasks, one a line and oldest first.
pub fn read_lines(database: &dyn Database, ids: &[i64]) -> Result<Vec<u8>> {
    let mut lines = Vec::new();
    database.each(SELECT_LINES, values![ids], |blob| {
        lines.extend(strip_crc(blob)?);
        Ok(())
    })?;
    Ok(lines)
}

/// Turns each of a consumer's tasks into a batch at the end of its queue.
pub fn return_to_queue(database: &dyn Database, consumer: &StoredConsumer) -> Result<()> {
    let mut ids: Vec<i64> = database.all(SELECT_IDS, values![consumer])?;
    ids.sort_unstable();
    let consumers = [consumer.to_id()];
    for id in &ids {
        let (source, blob): (String, Vec<u8>) =
            database.one(SELECT_SOURCE_AND_LINE, values![id])?;
        let writer = QueueWriter {
            database,
            source: &source,
            consumers: &consumers,
            context: None,
        };
        let text = strip_crc(blob)?;
        writer.queue(EventLines { text, count: 1 })?;
    }
    remove(database, &ids, Removal::Moved)
}
