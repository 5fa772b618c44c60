//! A [`DeadLetter`] is an event that was refused or has expired, an item that a hook failed on, or
//! a failed run of a chain. An operator lists them by a [`DeadLetterFilter`], and then requeues or
//! drops them.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use serde::Serialize;

use super::checksum::{append_crc, strip_crc};
use super::queue::QueueWriter;
use super::sql::{Database, Read, StoredConsumer, StoredId, Value, Write, impl_from_row, values};
use super::tasks::{self, NewTask};
use super::{Store, backlog, children};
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

const INSERT_FROM_TASK: Write = Write(concat!(
    "INSERT INTO dead_letters (source, reader, lane, position, time, reason, reply, context, sealed)
     SELECT source, reader, lane, coalesce(position, tasks.id), ?2, ?3, ?4, json, sealed
     FROM tasks LEFT JOIN contexts ON contexts.id = context
     WHERE tasks.id = ?1
     RETURNING source, ",
    letter_bytes!()
));
const INSERT_REJECTED_ITEM: Write = Write(concat!(
    "INSERT INTO dead_letters (source, time, reason, context, sealed)
     VALUES (?1, ?2, ?3, ?4, ?5)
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
     RETURNING source, reader, lane, position, context, sealed, ",
    letter_bytes!()
));
const MARK_STALE: Write = Write(
    "UPDATE dead_letters SET is_stale = 1
     WHERE reader = ?1 AND lane IN LIST(?2) AND is_stale = 0",
);

/// A letter is also stale if a later event with its ordering key is still a task.
const SELECT_LETTERS: Read = Read(
    "SELECT id, time, source, reader, reason, reply, sealed,
         is_stale = 1 OR EXISTS (
             SELECT 1 FROM tasks
             WHERE tasks.reader = dead.reader
                 AND tasks.lane = dead.lane
                 AND coalesce(tasks.position, tasks.id) > dead.position)
     FROM dead_letters AS dead
     WHERE id > ?1 AND (?2 = 1 OR id IN LIST(?3) OR source IN LIST(?4) OR reader IN LIST(?5))
     ORDER BY id
     LIMIT ?6",
);
const SELECT_IDS_OF_EVENT: Read =
    Read("SELECT id FROM dead_letters WHERE reader = ?1 AND lane = ?2 AND sealed = ?3");
const SELECT_LAST_ID: Read = Read("SELECT coalesce(max(id), 0) FROM dead_letters");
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

/// Selects the letters that have one of these ids or sources, or all letters if both are empty.
#[derive(Default, Clone)]
pub struct DeadLetterFilter {
    pub ids: Vec<i64>,
    /// A source with `for_each` also matches its failed runs, whose events are its parent's.
    pub sources: Vec<String>,
}

/// A dead letter as the commands and the admin API show it.
#[derive(Serialize)]
pub struct DeadLetter {
    pub id: i64,
    /// The event became a dead letter at this time.
    pub time: String,
    /// The event comes from this source.
    pub source: String,
    /// The event was for this sink or chain. An item that a hook failed on has none.
    pub target: Option<ConsumerId>,
    pub reason: String,
    /// The endpoint's reply to the last try, if there was one.
    pub reply: Option<Json>,
    /// Whether sending it now would put it after a newer event with its ordering key.
    pub is_stale: bool,
    pub event: Json,
}

/// A row of [`SELECT_LETTERS`].
struct LetterRow {
    id: i64,
    time: String,
    source: String,
    consumer: Option<ConsumerId>,
    reason: String,
    reply: Option<String>,
    blob: Vec<u8>,
    is_stale: bool,
}
impl_from_row!(LetterRow: id, time, source, consumer, reason, reply, blob, is_stale);

impl LetterRow {
    fn into_letter(self) -> Result<DeadLetter> {
        let event = String::from_utf8(strip_crc(self.blob)?)?;
        Ok(DeadLetter {
            id: self.id,
            time: self.time,
            source: self.source,
            target: self.consumer,
            reason: self.reason,
            reply: self.reply.map(Json::stored),
            is_stale: self.is_stale,
            event: Json::stored(event),
        })
    }
}

impl Store {
    /// Returns up to `count` letters that match `filter` and follow the id `after`, oldest first.
    pub async fn dead_letters(
        &self,
        filter: &DeadLetterFilter,
        after: i64,
        count: usize,
    ) -> Result<Vec<DeadLetter>> {
        let DeadLetterFilter { ids, sources } = filter.clone();
        let matches_all = ids.is_empty() && sources.is_empty();
        let chains: Vec<_> = sources.iter().cloned().map(ConsumerId::Chain).collect();
        let chains = StoredId::list(&chains);
        self.transact(move |database| {
            let rows: Vec<LetterRow> = database.all(
                SELECT_LETTERS,
                values![after, matches_all, ids, sources, chains, count],
            )?;
            rows.into_iter().map(LetterRow::into_letter).collect()
        })
        .await
    }

    /// Returns the id of the newest letter, or 0 if there is none.
    pub async fn last_dead_letter_id(&self) -> Result<i64> {
        self.transact(|database| database.one(SELECT_LAST_ID, &[]))
            .await
    }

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
                    requeue_letter(database, letter, &consumers_by_source)?;
                }
            }
            Ok(())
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
                if let Some(ConsumerId::Chain(child)) =
                    letter.consumer.as_ref().map(StoredId::to_id)
                {
                    let context = EventContext::parse(letter.context.as_deref())?;
                    let event = Event::parse(letter.line)?;
                    children::drop_run(database, &child, &event, &context)?;
                }
            }
            Ok(())
        })
        .await
    }
}

/// A row of [`DELETE_LETTER`].
struct RemovedLetter {
    source: String,
    consumer: Option<StoredConsumer>,
    ordering_key: Option<String>,
    position: Option<i64>,
    context: Option<String>,
    /// The event, from which [`remove`] strips the CRC.
    line: Vec<u8>,
    bytes: i64,
}
impl_from_row!(RemovedLetter: source, consumer, ordering_key, position, context, line, bytes);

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
    add(
        database,
        INSERT_REJECTED_ITEM,
        values![source, format_now(), item.reason, context, blob],
    )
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
