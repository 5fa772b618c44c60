//! A dead letter is an event that was refused or has expired, an item that a hook failed on, or
//! a failed run of a chain. This file adds, requeues and drops them, and `letter_search` finds
//! them.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};

use super::checksum::{append_crc, strip_crc};
use super::queue::QueueWriter;
use super::sql::{Database, Read, StoredConsumer, StoredId, Value, Write, impl_from_row, values};
use super::tasks::{self, NewTask};
use super::{Store, backlog, children, past_letters};
use crate::base::json::Json;
use crate::base::time::clock;
use crate::model::commit::{EventLines, SetAsideItem};
use crate::model::event::{Event, EventContext};
use crate::model::ids::ConsumerId;

/// Expands to the SQL for what a letter counts toward its source's backlog, and so toward
/// `max_outbox`.
macro_rules! letter_bytes {
    () => {
        "length(sealed) + length(reason)
         + coalesce(length(reply), 0) + coalesce(length(context), 0)"
    };
}

/// A longer key of an item that a hook failed on is not kept, since an index covers its column.
const MAX_SET_ASIDE_KEY_BYTES: usize = 1000;

const INSERT_FROM_TASK: Write = Write(concat!(
    "INSERT INTO dead_letters (source, reader, lane, position, time, reason, reply, context, sealed)
     SELECT source, reader, lane, coalesce(position, tasks.id), ?2, ?3, ?4, json, sealed
     FROM tasks LEFT JOIN contexts ON contexts.id = context
     WHERE tasks.id = ?1
     RETURNING source, ",
    letter_bytes!()
));
const INSERT_REJECTED_ITEM: Write = Write(concat!(
    "INSERT INTO dead_letters (source, lane, time, reason, context, sealed)
     VALUES (?1, ?2, ?3, ?4, ?5, ?6)
     RETURNING source, ",
    letter_bytes!()
));
const INSERT_REFUSAL: Write = Write(concat!(
    "INSERT INTO dead_letters (source, reader, lane, time, reason, sealed)
     VALUES (?1, ?2, ?3, ?4, ?5, ?6)
     RETURNING source, ",
    letter_bytes!()
));
const DELETE_LETTER: Write = Write(concat!(
    "DELETE FROM dead_letters
     WHERE id = ?1
     RETURNING source, reader, lane, position, reason, context, sealed, ",
    letter_bytes!()
));
const MARK_STALE: Write = Write(
    "UPDATE dead_letters SET is_stale = 1
     WHERE reader = ?1 AND lane IN LIST(?2) AND is_stale = 0",
);

const SELECT_IDS_OF_EVENT: Read =
    Read("SELECT id FROM dead_letters WHERE reader = ?1 AND lane = ?2 AND sealed = ?3");
const SELECT_CONSUMERS: Read = Read(
    "SELECT DISTINCT reader
     FROM dead_letters
     WHERE id IN LIST(?1) AND reader IS NOT NULL
     ORDER BY reader",
);
const HAS_ANY_WITH_ORDERING_KEY: Read =
    Read("SELECT EXISTS (SELECT 1 FROM dead_letters WHERE reader = ?1 AND lane IS NOT NULL)");
/// This returns each letter's source, and what it counts toward that source's backlog.
pub const SELECT_SIZES: Read = Read(concat!(
    "SELECT source, ",
    letter_bytes!(),
    " FROM dead_letters"
));

impl Store {
    /// Puts letters back into the outbox, each for the consumer that it failed at. An item that a
    /// hook failed on goes to all consumers of its source.
    pub async fn requeue(
        &self,
        ids: Vec<i64>,
        consumers_by_source: HashMap<String, Vec<ConsumerId>>,
    ) -> Result<()> {
        self.transact(move |database| {
            let consumers: Vec<StoredConsumer> = database.all(SELECT_CONSUMERS, values![ids])?;
            for consumer in &consumers {
                database.lock(consumer.as_str())?;
            }
            for id in ids {
                if let Some(letter) = remove(database, id)? {
                    past_letters::note_retry(database, &letter)?;
                    requeue_letter(database, letter, &consumers_by_source)?;
                }
            }
            past_letters::trim(database)
        })
        .await
    }

    /// Deletes letters, and what the failed runs among them have left behind.
    pub async fn drop_dead_letters(&self, ids: Vec<i64>) -> Result<()> {
        self.transact(move |database| {
            for id in ids {
                let Some(letter) = remove(database, id)? else {
                    continue;
                };
                past_letters::note_drop(database, &letter)?;
                if let Some(ConsumerId::Chain(child)) =
                    letter.consumer.as_ref().map(StoredId::to_id)
                {
                    let context = EventContext::parse(letter.context.as_deref())?;
                    let event = Event::parse(letter.line)?;
                    children::drop_run(database, &child, &event, &context)?;
                }
            }
            past_letters::trim(database)
        })
        .await
    }
}

/// A row of [`DELETE_LETTER`].
pub(super) struct RemovedLetter {
    pub source: String,
    pub consumer: Option<StoredConsumer>,
    pub ordering_key: Option<String>,
    position: Option<i64>,
    pub reason: String,
    context: Option<String>,
    /// The event, from which [`remove`] strips the CRC.
    pub line: Vec<u8>,
    bytes: i64,
}
impl_from_row!(RemovedLetter: source, consumer, ordering_key, position, reason, context, line, bytes);

/// Deletes a letter and returns it, unless another command has been quicker.
fn remove(database: &dyn Database, id: i64) -> Result<Option<RemovedLetter>> {
    let letter: Option<RemovedLetter> = database.optional(DELETE_LETTER, values![id])?;
    let Some(mut letter) = letter else {
        return Ok(None);
    };
    backlog::add(database, [(letter.source.clone(), -letter.bytes)])?;
    letter.line = strip_crc(letter.line)?;
    Ok(Some(letter))
}

/// Deletes a consumer's letters for the event in `line`.
pub fn remove_letters_of(
    database: &dyn Database,
    consumer: &StoredConsumer,
    ordering_key: Option<&str>,
    line: &[u8],
) -> Result<()> {
    let blob = append_crc(line.into());
    for id in database.all(SELECT_IDS_OF_EVENT, values![consumer, ordering_key, blob])? {
        remove(database, id)?;
    }
    Ok(())
}

fn requeue_letter(
    database: &dyn Database,
    letter: RemovedLetter,
    consumers_by_source: &HashMap<String, Vec<ConsumerId>>,
) -> Result<()> {
    let source = &letter.source;
    let context = letter.context.as_deref();
    match &letter.consumer {
        Some(consumer) => {
            let task = NewTask {
                consumer,
                source,
                ordering_key: letter.ordering_key.as_deref(),
                position: letter.position,
                context: tasks::insert_context(database, context)?,
            };
            let bytes = tasks::insert(database, &task, letter.line)?;
            backlog::add(database, [(letter.source, bytes)])
        }
        None => {
            let consumers = consumers_by_source
                .get(source)
                .with_context(|| format!("the source `{source}` is no longer in the config"))?;
            let writer = QueueWriter {
                database,
                source,
                consumers,
                context,
            };
            writer.queue(EventLines {
                text: letter.line,
                count: 1,
            })
        }
    }
}

/// Copies a task that has failed for good into the dead letters. The caller removes the task.
pub fn add_task(
    database: &dyn Database,
    task: i64,
    reason: &str,
    reply: Option<&Json>,
) -> Result<()> {
    let reply = reply.map(Json::text);
    add(
        database,
        INSERT_FROM_TASK,
        values![task, format_now(), reason, reply],
    )
}

/// Stores an item that a hook failed on.
pub fn add_rejected_item(
    database: &dyn Database,
    source: &str,
    context: Option<&str>,
    item: SetAsideItem,
) -> Result<()> {
    let blob = append_crc(item.event.text);
    let key = item.key.map(|key| Json::of(&key));
    let key = key.as_ref().map(Json::text);
    let indexed_key = key.filter(|key| key.len() <= MAX_SET_ASIDE_KEY_BYTES);
    add(
        database,
        INSERT_REJECTED_ITEM,
        values![
            source,
            indexed_key,
            format_now(),
            item.reason,
            context,
            blob
        ],
    )
}

/// Returns the key of a letter's `event`. An item that a hook failed on has it beside the event, in
/// place of an `ordering_key`.
pub fn key_of(event: &Event, ordering_key: Option<&str>) -> Option<String> {
    let of_set_aside_item = || serde_json::from_str(ordering_key?).ok();
    event.subject.clone().or_else(of_set_aside_item)
}

/// Runs one of the `INSERT_*` statements, and adds the letter to its source's backlog.
fn add(database: &dyn Database, insert: Write, values: &[Value]) -> Result<()> {
    let sizes: Vec<(String, i64)> = database.all(insert, values)?;
    backlog::add(database, sizes)
}

fn format_now() -> String {
    clock::now().format("%FT%TZ").to_string()
}

/// Returns whether a consumer has any letter that a later event could make stale.
pub fn has_any_with_ordering_key(
    database: &dyn Database,
    consumer: &StoredConsumer,
) -> Result<bool> {
    database.one(HAS_ANY_WITH_ORDERING_KEY, values![consumer])
}

/// Goes through a batch that a sink has taken in order. Each line whose index is in `reasons`
/// becomes a letter, and each other line makes the earlier letters with its ordering key stale.
pub fn record_refusals(
    database: &dyn Database,
    sink: &StoredConsumer,
    lines: &[u8],
    reasons: &BTreeMap<usize, String>,
) -> Result<()> {
    if reasons.is_empty() && !has_any_with_ordering_key(database, sink)? {
        return Ok(());
    }
    database.lock(sink.as_str())?;
    let sink_id = sink.to_id();
    let mut delivered_keys: Vec<String> = Vec::new();
    for (index, line) in lines.split_inclusive(|byte| *byte == b'\n').enumerate() {
        let event = Event::parse(line.into())?;
        let ordering_key = event.ordering_key(&sink_id, &EventContext::default());
        let Some(reason) = reasons.get(&index) else {
            delivered_keys.extend(ordering_key);
            continue;
        };
        // The events so far are older than the new letter, so they must not make it stale.
        database.execute(MARK_STALE, values![sink, delivered_keys])?;
        delivered_keys.clear();
        let blob = append_crc(line.into());
        add(
            database,
            INSERT_REFUSAL,
            values![event.source, sink, ordering_key, format_now(), reason, blob],
        )?;
    }
    database.execute(MARK_STALE, values![sink, delivered_keys])
}
