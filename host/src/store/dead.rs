//! Dead letters: events that were refused or expired, bad items, and failed runs of a chain.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use serde::Serialize;

use super::checksum::{append_crc, strip_crc};
use super::sql::{Database, Value, stored_names, values};
use super::tasks::NewTask;
use super::{Store, children, outbox, tasks};
use crate::base::json::Json;
use crate::base::time::clock;
use crate::model::commit::EventLines;
use crate::model::event::{Event, EventContext};
use crate::model::ids::ConsumerId;

/// What a letter counts toward its source's backlog, and so toward `max_outbox`.
pub(super) const SIZE: &str =
    "length(sealed) + length(reason) + coalesce(length(reply), 0) + coalesce(length(context), 0)";

/// Letters with one of these ids or sources; all if there is neither.
#[derive(Default, Clone)]
pub struct DeadLetterFilter {
    pub ids: Vec<i64>,
    pub sources: Vec<String>,
}

#[derive(Serialize)]
pub struct DeadLetter {
    pub id: i64,
    pub time: String,
    /// Whose event it is.
    pub source: String,
    /// The sink, or `source:NAME` for a chain's run. An item that a hook failed on has none.
    pub target: Option<ConsumerId>,
    pub reason: String,
    pub reply: Option<Json>,
    /// Sending it now would put it after a newer event with its key.
    pub is_stale: bool,
    pub event: Json,
}

impl Store {
    /// The next `count` after the id `after`, oldest first.
    pub async fn dead_letters(
        &self,
        selection: &DeadLetterFilter,
        after: i64,
        count: usize,
    ) -> Result<Vec<DeadLetter>> {
        let DeadLetterFilter { ids, sources } = selection.clone();
        let chains = stored_names(sources.iter().cloned().map(ConsumerId::Chain));
        let sql = "SELECT id, time, source, reader, reason, reply, sealed, is_stale = 1 OR EXISTS (
                SELECT 1 FROM tasks WHERE tasks.reader = dead.reader AND tasks.lane = dead.lane AND coalesce(tasks.position, tasks.id) > dead.position)
            FROM dead_letters AS dead
            WHERE id > ?1 AND (?2 = 1 OR id IN LIST(?3) OR source IN LIST(?4) OR reader IN LIST(?5)) ORDER BY id LIMIT ?6";
        self.transact(move |database| {
            let rows = database.all(
                sql,
                values![
                    after,
                    ids.is_empty() && sources.is_empty(),
                    ids,
                    sources,
                    chains,
                    count
                ],
            )?;
            let letter = |(id, time, source, target, reason, reply, sealed, is_stale): (
                _,
                _,
                _,
                _,
                _,
                Option<String>,
                _,
                _,
            )| {
                let event = Json::stored(String::from_utf8(strip_crc(sealed)?)?);
                Ok(DeadLetter {
                    id,
                    time,
                    source,
                    target,
                    reason,
                    reply: reply.map(Json::stored),
                    is_stale,
                    event,
                })
            };
            rows.into_iter().map(letter).collect()
        })
        .await
    }

    /// The id of the newest letter.
    pub async fn last_dead_letter(&self) -> Result<i64> {
        self.transact(|database| database.one("SELECT coalesce(max(id), 0) FROM dead_letters", &[]))
            .await
    }

    /// Queues letters again. A bad item goes to the `readers` of its source.
    pub async fn requeue(
        &self,
        ids: Vec<i64>,
        consumers: HashMap<String, Vec<ConsumerId>>,
    ) -> Result<()> {
        self.transact(move |database| {
            let sql = "SELECT DISTINCT reader FROM dead_letters WHERE id IN LIST(?1) AND reader IS NOT NULL ORDER BY reader";
            database.all::<String>(sql, values![ids])?.iter().try_for_each(|consumer| database.lock(consumer))?;
            for id in ids {
                let Some(Removed { source, consumer, ordering_key, position, context, line }) = remove(database, id)? else {
                    continue;
                };
                let context = context.as_deref();
                let Some(consumer) = &consumer else {
                    let consumers = consumers.get(&source).with_context(|| format!("the source `{source}` is no longer in the config"))?;
                    outbox::Writer { database, source: &source, consumers, context }.queue(EventLines { text: line, count: 1 })?;
                    continue;
                };
                let context = tasks::store_context(database, context)?;
                let size = tasks::insert(database, &NewTask { consumer: &consumer.to_string(), source: &source, ordering_key: ordering_key.as_deref(), position, context }, line)?;
                outbox::add_to_backlogs(database, [(source, size)])?;
            }
            Ok(())
        })
        .await
    }

    pub async fn drop_dead_letters(&self, ids: Vec<i64>) -> Result<()> {
        self.transact(move |database| {
            for id in ids {
                let Some(letter) = remove(database, id)? else {
                    continue;
                };
                if let Some(child) = letter.consumer.as_ref().and_then(ConsumerId::source) {
                    let context = EventContext::parse(letter.context.as_deref())?;
                    children::drop_run(database, child, &Event::parse(letter.line)?, &context)?;
                }
            }
            Ok(())
        })
        .await
    }
}

/// Runs an `INSERT INTO dead_letters`, and counts the letter.
pub(super) fn add(database: &dyn Database, insert: &str, values: &[Value]) -> Result<()> {
    let sizes = database.all(&format!("{insert} RETURNING source, {SIZE}"), values)?;
    outbox::add_to_backlogs(database, sizes)
}

struct Removed {
    source: String,
    consumer: Option<ConsumerId>,
    ordering_key: Option<String>,
    position: Option<i64>,
    context: Option<String>,
    line: Vec<u8>,
}

/// Returns `None` if another command has been quicker.
fn remove(database: &dyn Database, id: i64) -> Result<Option<Removed>> {
    let sql = format!(
        "DELETE FROM dead_letters WHERE id = ?1 RETURNING source, reader, lane, position, context, sealed, {SIZE}"
    );
    let Some((source, consumer, ordering_key, position, context, sealed, size)) =
        database.optional::<(String, _, _, _, _, _, i64)>(&sql, values![id])?
    else {
        return Ok(None);
    };
    outbox::add_to_backlogs(database, [(source.clone(), -size)])?;
    Ok(Some(Removed {
        source,
        consumer,
        ordering_key,
        position,
        context,
        line: strip_crc(sealed)?,
    }))
}

pub(super) fn now() -> String {
    clock::now().format("%FT%TZ").to_string()
}

pub(super) fn has_any_with_a_key(database: &dyn Database, consumer: &str) -> Result<bool> {
    database.one(
        "SELECT EXISTS (SELECT 1 FROM dead_letters WHERE reader = ?1 AND lane IS NOT NULL)",
        values![consumer],
    )
}

/// Of a batch that a sink has taken in order, but for the lines that it has `reasons` against.
pub(super) fn note_refusals(
    database: &dyn Database,
    consumer: &ConsumerId,
    lines: &[u8],
    reasons: &BTreeMap<usize, String>,
) -> Result<()> {
    let sink = &consumer.to_string();

    if reasons.is_empty() && !has_any_with_a_key(database, sink)? {
        return Ok(());
    }
    database.lock(sink)?;
    let overtake = |ordering_keys: Vec<String>| {
        database.execute("UPDATE dead_letters SET is_stale = 1 WHERE reader = ?1 AND lane IN LIST(?2) AND is_stale = 0", values![sink, ordering_keys])
    };
    let mut delivered = Vec::new();
    for (index, line) in lines.split_inclusive(|byte| *byte == b'\n').enumerate() {
        let event = Event::parse(line.into())?;
        let ordering_key = event.ordering_key(consumer, &EventContext::default());
        let Some(reason) = reasons.get(&index) else {
            delivered.extend(ordering_key);
            continue;
        };
        overtake(std::mem::take(&mut delivered))?;
        let sql = "INSERT INTO dead_letters (source, reader, lane, time, reason, sealed) VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
        add(
            database,
            sql,
            values![
                event.source,
                sink,
                ordering_key,
                now(),
                reason,
                append_crc(line.into())
            ],
        )?;
    }
    overtake(delivered)
}
