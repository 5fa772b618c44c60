//! Dead letters: events that were refused or expired, bad items, and failed runs of a chain.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use serde::Serialize;

use super::checksum::{seal, unseal};
use super::sql::{Database, Value, values};
use super::tasks::{self, NewTask};
use super::{Store, children, outbox};
use crate::json::Json;
use crate::poll::{CHAIN_READER, Event, EventContext, Lines, chain_reader};

/// What a letter counts toward its source's backlog, and so toward `max_outbox`.
pub(super) const SIZE: &str =
    "length(sealed) + length(reason) + coalesce(length(reply), 0) + coalesce(length(context), 0)";

/// Letters with one of these ids or sources; all if there is neither.
#[derive(Default, Clone)]
pub struct Selection {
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
    pub target: Option<String>,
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
        selection: &Selection,
        after: i64,
        count: usize,
    ) -> Result<Vec<DeadLetter>> {
        let Selection { ids, sources } = selection.clone();
        let chains = Vec::from_iter(sources.iter().map(|source| chain_reader(source)));
        let sql = "SELECT id, time, source, reader, reason, reply, sealed, is_stale = 1 OR EXISTS (
                SELECT 1 FROM tasks WHERE tasks.reader = dead.reader AND tasks.lane = dead.lane AND coalesce(tasks.position, tasks.id) > dead.position)
            FROM dead_letters AS dead
            WHERE id > ?1 AND (?2 = 1 OR id IN LIST(?3) OR source IN LIST(?4) OR reader IN LIST(?5)) ORDER BY id LIMIT ?6";
        self.transact(move |database| {
            let rows = database.all(
                sql,
                values![after, ids.is_empty() && sources.is_empty(), ids, sources, chains, count],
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
                let event = Json::stored(String::from_utf8(unseal(sealed)?)?);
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
    pub async fn revive(&self, ids: Vec<i64>, readers: HashMap<String, Vec<String>>) -> Result<()> {
        self.transact(move |database| {
            let sql = "SELECT DISTINCT reader FROM dead_letters WHERE id IN LIST(?1) AND reader IS NOT NULL ORDER BY reader";
            database.all::<String>(sql, values![ids])?.iter().try_for_each(|reader| database.lock(reader))?;
            for id in ids {
                let Some(Removed { source, reader, lane, position, context, line }) = remove(database, id)? else {
                    continue;
                };
                let context = context.as_deref();
                let Some(reader) = &reader else {
                    let readers = readers.get(&source).with_context(|| format!("the source `{source}` is no longer in the config"))?;
                    outbox::Writer { database, source: &source, readers, context }.queue(Lines { text: line, count: 1 })?;
                    continue;
                };
                let context = tasks::store_context(database, context)?;
                let size = tasks::insert(database, &NewTask { reader, source: &source, lane: lane.as_deref(), position, context }, line)?;
                outbox::add_to_backlogs(database, [(source, size)])?;
            }
            Ok(())
        })
        .await
    }

    pub async fn drop_dead_letters(&self, ids: Vec<i64>) -> Result<()> {
        self.transact(move |database| {
            for id in ids {
                let Some(letter) = remove(database, id)? else { continue };
                if let Some(child) =
                    letter.reader.as_deref().and_then(|reader| reader.strip_prefix(CHAIN_READER))
                {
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
    reader: Option<String>,
    lane: Option<String>,
    position: Option<i64>,
    context: Option<String>,
    line: Vec<u8>,
}

/// Returns `None` if another command has been quicker.
fn remove(database: &dyn Database, id: i64) -> Result<Option<Removed>> {
    let sql = format!(
        "DELETE FROM dead_letters WHERE id = ?1 RETURNING source, reader, lane, position, context, sealed, {SIZE}"
    );
    let Some((source, reader, lane, position, context, sealed, size)) =
        database.optional::<(String, _, _, _, _, _, i64)>(&sql, values![id])?
    else {
        return Ok(None);
    };
    outbox::add_to_backlogs(database, [(source.clone(), -size)])?;
    Ok(Some(Removed { source, reader, lane, position, context, line: unseal(sealed)? }))
}

pub(super) fn now() -> String {
    crate::clock::now().format("%FT%TZ").to_string()
}

pub(super) fn has_any_with_a_key(database: &dyn Database, reader: &str) -> Result<bool> {
    database.one(
        "SELECT EXISTS (SELECT 1 FROM dead_letters WHERE reader = ?1 AND lane IS NOT NULL)",
        values![reader],
    )
}

/// Of a batch that a sink has taken in order, but for the lines that it has `reasons` against.
pub(super) fn note_refusals(
    database: &dyn Database,
    sink: &str,
    lines: &[u8],
    reasons: &BTreeMap<usize, String>,
) -> Result<()> {
    if reasons.is_empty() && !has_any_with_a_key(database, sink)? {
        return Ok(());
    }
    database.lock(sink)?;
    let overtake = |lanes: Vec<String>| {
        database.execute("UPDATE dead_letters SET is_stale = 1 WHERE reader = ?1 AND lane IN LIST(?2) AND is_stale = 0", values![sink, lanes])
    };
    let mut delivered = Vec::new();
    for (index, line) in lines.split_inclusive(|byte| *byte == b'\n').enumerate() {
        let event = Event::parse(line.into())?;
        let lane = event.lane(sink, &EventContext::default());
        let Some(reason) = reasons.get(&index) else {
            delivered.extend(lane);
            continue;
        };
        overtake(std::mem::take(&mut delivered))?;
        let sql = "INSERT INTO dead_letters (source, reader, lane, time, reason, sealed) VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
        add(database, sql, values![event.source, sink, lane, now(), reason, seal(line.into())])?;
    }
    overtake(delivered)
}
