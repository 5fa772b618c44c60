//! Reading the outbox in objects. A source's events for one sink are an [`OpenObject`], until the
//! oldest of them become a [`ClosedObject`]. The sink's closed objects are stored as a checkpoint,
//! and each counts as finished once its entries have left the queue.

use std::collections::HashMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::outbox::{read_checkpoint, save_checkpoint};
use super::queue::{self, QueueFront};
use super::sql::{Database, Read, StoredConsumer, StoredId, impl_from_row, values};
use super::{Store, tasks};
use crate::base::time::Timestamp;
use crate::model::event::Event;
use crate::model::ids::ConsumerId;

/// An object is read in chunks of about this size, so that it is never in memory as a whole.
const CHUNK_BYTES: u64 = 2 << 20;

/// Without `MATERIALIZED`, SQLite would copy every blob to sort it, and take its length afterwards.
const SELECT_OPEN_OBJECTS: Read = Read(
    "WITH entries AS MATERIALIZED (
         SELECT source, queue.id, length(sealed) AS size
         FROM queue JOIN batches ON batches.id = batch
         WHERE reader = ?1
     )
     SELECT source, first_entry, bytes,
         (SELECT CAST(coalesce(sum(backlogs.bytes), 0) AS BIGINT)
          FROM backlogs WHERE backlogs.source = waiting.source)
     FROM (
         SELECT source, min(id) AS first_entry, CAST(sum(size) AS BIGINT) AS bytes
         FROM entries
         GROUP BY source
     ) AS waiting
     ORDER BY first_entry",
);
/// An event's time is among its first attributes.
const SELECT_STARTS: Read = Read(
    "SELECT queue.id, substr(sealed, 1, 4096)
     FROM queue JOIN batches ON batches.id = batch
     WHERE queue.id IN LIST(?1)",
);
const SELECT_ENTRIES: Read = Read(
    "SELECT source, queue.id, length(sealed), events
     FROM queue JOIN batches ON batches.id = batch
     WHERE reader = ?1 AND source IN LIST(?2)
     ORDER BY queue.id",
);
const COUNT_ENTRIES: Read = Read("SELECT count(*) FROM queue WHERE id IN LIST(?1)");

/// All the events of one source that wait for one sink.
pub struct OpenObject {
    pub source: String,
    /// The id of the oldest entry in the queue.
    pub first_entry: i64,
    pub bytes: u64,
    /// The bytes that the source has in the outbox for all consumers, with its dead letters.
    pub backlog: u64,
}
impl_from_row!(OpenObject: source, first_entry, bytes, backlog);

/// Events that belong to one object for good. This is a stored format.
#[derive(Serialize, Deserialize)]
pub struct ClosedObject {
    pub source: String,
    pub name: String,
    pub max_size: u64,
    pub chunks: Vec<QueueFront>,
}

impl ClosedObject {
    /// Returns how many events the object has.
    pub fn events(&self) -> u64 {
        self.chunks.iter().map(|chunk| chunk.events).sum()
    }

    /// Returns the size of its batches.
    pub fn bytes(&self) -> u64 {
        self.chunks.iter().map(|chunk| chunk.bytes).sum()
    }

    fn ids(&self) -> Vec<i64> {
        self.chunks
            .iter()
            .flat_map(|chunk| &chunk.ids)
            .copied()
            .collect()
    }

    /// Adds an entry, unless the object has some already and would grow too large. Returns whether
    /// it did.
    fn try_push(&mut self, entry: &Entry) -> bool {
        let bytes = self.bytes();
        if bytes > 0 && bytes + entry.bytes > self.max_size {
            return false;
        }
        if self
            .chunks
            .last()
            .is_none_or(|chunk| chunk.bytes >= CHUNK_BYTES)
        {
            self.chunks.push(QueueFront::default());
        }
        let chunk = self.chunks.last_mut().expect("one was just added");
        chunk.push(entry.id, entry.bytes, entry.events);
        true
    }
}

/// A row of [`SELECT_ENTRIES`].
struct Entry {
    source: String,
    id: i64,
    bytes: u64,
    events: u64,
}
impl_from_row!(Entry: source, id, bytes, events);

impl Store {
    /// Returns what each source has waiting for the sink, the oldest first.
    pub async fn open_objects(&self, sink: &ConsumerId) -> Result<Vec<OpenObject>> {
        let sink = StoredId::of(sink);
        self.transact(move |database| {
            // The sink has tasks only from `dead retry`, or from when it was of another kind.
            tasks::return_to_queue(database, &sink)?;
            database.all(SELECT_OPEN_OBJECTS, values![sink])
        })
        .await
    }

    /// Returns the time of the first event in each of these entries of the queue.
    pub async fn first_event_times(&self, entries: Vec<i64>) -> Result<HashMap<i64, Timestamp>> {
        self.transact(move |database| {
            let mut times = HashMap::new();
            database.each(
                SELECT_STARTS,
                values![entries],
                |(id, start): (i64, Vec<u8>)| {
                    let time = Event::time_of_first(&start).and_then(|time| time.parse().ok());
                    times.extend(time.map(|time| (id, time)));
                    Ok(())
                },
            )?;
            Ok(times)
        })
        .await
    }

    /// Closes an object of each source under this `name`, with its oldest events up to `max_size`.
    /// All earlier objects of the sink must be finished, since these take their place.
    pub async fn close_objects(
        &self,
        sink: &ConsumerId,
        sources: Vec<String>,
        name: String,
        max_size: u64,
    ) -> Result<Vec<ClosedObject>> {
        let sink = StoredId::of(sink);
        self.transact(move |database| {
            let empty_object = |source: &String| ClosedObject {
                source: source.clone(),
                name: name.clone(),
                max_size,
                chunks: Vec::new(),
            };
            let mut filling: HashMap<_, _> = sources
                .iter()
                .map(|source| (source.clone(), empty_object(source)))
                .collect();
            let mut objects = Vec::new();
            database.each(SELECT_ENTRIES, values![sink, sources], |entry: Entry| {
                if let Some(object) = filling.get_mut(&entry.source)
                    && !object.try_push(&entry)
                {
                    objects.extend(filling.remove(&entry.source));
                }
                Ok(())
            })?;
            objects.extend(filling.into_values());
            objects.retain(|object| !object.chunks.is_empty());
            save_checkpoint(
                database,
                &checkpoint_name(&sink),
                serde_json::to_vec(&objects)?,
            )?;
            Ok(objects)
        })
        .await
    }

    /// Returns the sink's objects that are closed but not finished.
    pub async fn unfinished_objects(&self, sink: &ConsumerId) -> Result<Vec<ClosedObject>> {
        let sink = StoredId::of(sink);
        self.transact(move |database| unfinished_objects(database, &sink))
            .await
    }

    /// Returns the events of one chunk of a closed object.
    pub async fn read_chunk(&self, chunk: &QueueFront) -> Result<Vec<u8>> {
        let chunk = chunk.clone();
        self.transact(move |database| queue::read_lines(database, &chunk))
            .await
    }

    /// Removes the events of an object that has been written.
    pub async fn finish_object(&self, object: &ClosedObject) -> Result<()> {
        let ids = object.ids();
        self.transact(move |database| queue::dequeue(database, &ids))
            .await
    }
}

fn unfinished_objects(database: &dyn Database, sink: &StoredConsumer) -> Result<Vec<ClosedObject>> {
    let Some(json) = read_checkpoint(database, &checkpoint_name(sink))? else {
        return Ok(Vec::new());
    };
    let mut unfinished = Vec::new();
    for object in serde_json::from_slice::<Vec<ClosedObject>>(&json)? {
        let ids = object.ids();
        let queued: u64 = database.one(COUNT_ENTRIES, values![ids])?;
        // Only some are left if the sink has been of another kind meanwhile. The object can then
        // not be made again, and they go into a new one.
        if queued == ids.len() as u64 {
            unfinished.push(object);
        }
    }
    Ok(unfinished)
}

/// Returns a name apart from the sink's own checkpoint, which is for a sink of another kind.
fn checkpoint_name(sink: &StoredConsumer) -> String {
    format!("{} objects", sink.as_str())
}
