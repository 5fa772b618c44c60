//! Events one by one, for readers that can fail on one and go on with another.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, params};

use super::checksum::{seal, unseal};
use super::outbox::{self, add_to_backlog};
use super::{Store, execute};
use crate::Timestamp;
use crate::json::Json;
use crate::poll::{Event, EventContext, Lines};

/// A claim stops at this many bytes.
const MAX_CLAIM: usize = 4 << 20;

pub struct Task {
    pub id: i64,
    pub event: Event,
    pub context: Arc<EventContext>,
    /// In a row; `first_try` is the time of the first of them.
    pub failures: u64,
    pub first_try: Option<Timestamp>,
}

pub struct Settlement {
    pub task: i64,
    pub outcome: Outcome,
    /// Events that come of it, each for a sink.
    pub follow_ups: Vec<(String, Lines)>,
}

pub enum Outcome {
    Done,
    /// `not_before` is what the server asked for, which holds even if the backoff is cut short.
    Later {
        now: Timestamp,
        due: Timestamp,
        not_before: Timestamp,
        failures: u64,
        first_try: Option<Timestamp>,
    },
    Dead {
        reason: String,
        reply: Option<Json>,
    },
}

pub struct Claim {
    pub tasks: Vec<Task>,
    /// When the next task that is not due yet will be.
    pub next_due: Option<Timestamp>,
    /// Whether there are tasks, and all that could be tried have been failing.
    pub is_only_failing: bool,
}

impl Store {
    /// Settles what is finished, and then finds up to `wanted` tasks that are due and not `taken`.
    /// With `scout`, the last is from further on.
    pub async fn settle_and_claim(
        &self,
        reader: &str,
        settlements: Vec<Settlement>,
        taken: HashSet<i64>,
        wanted: usize,
        scout: bool,
        now: Timestamp,
    ) -> Result<Claim> {
        let (reader, now) = (reader.to_owned(), now.timestamp_millis());
        self.transact(move |database| {
            settlements.into_iter().try_for_each(|settlement| settle(database, settlement))?;
// A clock that has been set back must not lengthen a delay.
execute(database, "UPDATE tasks SET due = due - put_off + ?2, not_before = not_before - put_off + ?2, put_off = ?2 WHERE reader = ?1 AND put_off > ?2", params![reader, now])?;
            let find = |order, wanted| due_tasks(database, &reader, &taken, order, wanted, now);
            let (mut tasks, mut is_short) = find("due, id", wanted)?;
            // A few rounds at most, so that one key's long queue does not hold the store up.
            let (mut rounds, mut has_more) = (0..4, true);
            while is_short && has_more && rounds.next().is_some() {
                has_more = take_apart(database, &reader, wanted)?;
                if has_more {
                    (tasks, is_short) = find("due, id", wanted)?;
                }
            }
            if scout {
                take_apart(database, &reader, 1)?;
                let newest = find("id DESC", 1)?.0.pop();
                tasks.extend(newest.filter(|newest| tasks.iter().all(|task| task.id != newest.id)));
            }
            let mut select = database.prepare_cached(
                "SELECT (SELECT min(due) FROM tasks WHERE reader = ?1 AND due > ?2),
                        EXISTS (SELECT 1 FROM tasks WHERE reader = ?1)
                        AND NOT EXISTS (SELECT 1 FROM tasks WHERE reader = ?1 AND due >= 0 AND failures = 0)",
            )?;
            let (next_due, is_only_failing): (Option<i64>, bool) = select.query_one(params![reader, now], |row| row.try_into())?;
            let is_unfinished = has_more && is_short;
            let next_due = if is_unfinished { Some(now) } else { next_due }.and_then(Timestamp::from_timestamp_millis);
            Ok(Claim { tasks, next_due, is_only_failing: is_only_failing && !is_unfinished })
        })
        .await
    }

    /// Ends the backoff of the tasks that have been failing.
    pub async fn hurry(&self, reader: &str) -> Result<()> {
        let reader = reader.to_owned();
        self.transact(move |database| {
            execute(
                database,
                "UPDATE tasks SET due = not_before WHERE reader = ? AND due > 0 AND failures > 0",
                [reader],
            )
            .map(drop)
        })
        .await
    }
}

/// The tasks, and whether there was room for more.
fn due_tasks(
    database: &Connection,
    reader: &str,
    taken: &HashSet<i64>,
    order: &str,
    wanted: usize,
    now: i64,
) -> Result<(Vec<Task>, bool)> {
    let mut due = database.prepare_cached(&format!(
        "SELECT id FROM tasks WHERE reader = ? AND due <= ? ORDER BY {order}"
    ))?;
    let mut read = database
        .prepare_cached("SELECT failures, first_try, context, sealed FROM tasks WHERE id = ?")?;
    let mut read_context = database.prepare_cached("SELECT json FROM contexts WHERE id = ?")?;
    let (mut ids, mut tasks, mut size) = (due.query(params![reader, now])?, Vec::new(), 0);
    let mut contexts = HashMap::from([(None, Arc::default())]);
    while tasks.len() < wanted && size < MAX_CLAIM {
        let Some(id) = ids.next()?.map(|row| row.get(0)).transpose()? else {
            return Ok((tasks, true));
        };
        if taken.contains(&id) {
            continue;
        }
        let (failures, first_try, context, sealed): (u64, Option<i64>, Option<i64>, Vec<u8>) =
            read.query_one([id], |row| row.try_into())?;
        if let std::collections::hash_map::Entry::Vacant(entry) = contexts.entry(context) {
            let json: String = read_context.query_one([context], |row| row.get(0))?;
            size += json.len();
            entry.insert(Arc::new(EventContext::parse(Some(&json))?));
        }
        size += sealed.len();
        let (event, context) = (Event::parse(unseal(sealed)?)?, contexts[&context].clone());
        tasks.push(Task {
            id,
            event,
            context,
            failures,
            first_try: first_try.and_then(Timestamp::from_timestamp_millis),
        });
    }
    Ok((tasks, false))
}

/// Returns the id by which tasks share it.
pub(super) fn store_context(database: &Connection, json: Option<&str>) -> Result<Option<i64>> {
    json.map(|json| {
        Ok(database.prepare_cached("INSERT INTO contexts (json) VALUES (?)")?.insert([json])?)
    })
    .transpose()
}

/// Turns the reader's next batches into at least `wanted` tasks. Whether there was any.
fn take_apart(database: &Connection, reader: &str, wanted: usize) -> Result<bool> {
    let mut select = database.prepare_cached(
        "SELECT queue.id, source, context, sealed FROM queue JOIN batches ON batches.id = batch WHERE reader = ? ORDER BY queue.id LIMIT 1",
    )?;
    let mut made = 0;
    while made < wanted
        && let Some((id, source, context, sealed)) = select
            .query_one([reader], |row| <(i64, String, Option<String>, Vec<u8>)>::try_from(row))
            .optional()?
    {
        let (parsed, mut size) = (EventContext::parse(context.as_deref())?, 0);
        let context = store_context(database, context.as_deref())?;
        for line in unseal(sealed)?.split_inclusive(|byte| *byte == b'\n') {
            let lane = Event::parse(line.into())?.lane(reader, &parsed);
            size += insert(
                database,
                &NewTask {
                    reader,
                    source: &source,
                    lane: lane.as_deref(),
                    position: None,
                    context,
                },
                line.into(),
            )?;
            made += 1;
        }
        add_to_backlog(database, &source, size)?;
        outbox::dequeue(database, reader, id)?;
    }
    Ok(made > 0)
}

pub(super) struct NewTask<'a> {
    pub reader: &'a str,
    pub source: &'a str,
    pub lane: Option<&'a str>,
    pub position: Option<i64>,
    pub context: Option<i64>,
}

/// Returns its size, for the backlog.
pub(super) fn insert(database: &Connection, task: &NewTask, line: Vec<u8>) -> Result<i64> {
    let sealed = seal(line);
    let sql = "INSERT INTO tasks (reader, source, lane, position, context, sealed, due) VALUES (?1, ?2, ?3, ?4, ?5, ?6,
               iif(EXISTS (SELECT 1 FROM tasks WHERE reader = ?1 AND lane = ?3), NULL, 0))";
    execute(
        database,
        sql,
        params![task.reader, task.source, task.lane, task.position, task.context, sealed],
    )?;
    Ok(sealed.len() as i64)
}

fn settle(
    database: &Connection,
    Settlement { task, outcome, follow_ups }: Settlement,
) -> Result<()> {
    for (sink, events) in follow_ups {
        let mut select =
            database.prepare_cached("SELECT source, json FROM tasks LEFT JOIN contexts ON contexts.id = context WHERE tasks.id = ?")?;
        let (source, context): (String, Option<String>) =
            select.query_one([task], |row| row.try_into())?;
        outbox::Writer { database, source: &source, readers: &[sink], context: context.as_deref() }
            .queue(events)?;
    }
    match outcome {
        Outcome::Done => finish(database, task, true),
        Outcome::Later { now, due, not_before, failures, first_try } => {
            let values = params![
                due.timestamp_millis(),
                not_before.timestamp_millis(),
                failures,
                first_try.map(|time| time.timestamp_millis()),
                now.timestamp_millis(),
                task
            ];
            execute(
                database,
                "UPDATE tasks SET due = ?, not_before = ?, failures = ?, first_try = ?, put_off = ? WHERE id = ?",
                values,
            )
            .map(drop)
        }
        Outcome::Dead { reason, reply } => {
            let sql = "INSERT INTO dead_letters (source, reader, lane, position, reason, reply, context, sealed)
                       SELECT source, reader, lane, coalesce(position, tasks.id), ?, ?, json, sealed
                       FROM tasks LEFT JOIN contexts ON contexts.id = context WHERE tasks.id = ?";
            execute(database, sql, params![reason, reply.as_ref().map(Json::text), task])?;
            finish(database, task, false)
        }
    }
}

/// Removes a task, if it is still there, and lets the next in its lane go.
pub(super) fn finish(database: &Connection, task: i64, is_done: bool) -> Result<()> {
    let mut delete = database.prepare_cached(
        "DELETE FROM tasks WHERE id = ?
         RETURNING reader, source, lane, coalesce(position, id), length(sealed), context",
    )?;
    let deleted = delete
        .query_one([task], |row| {
            <(String, String, Option<String>, i64, i64, Option<i64>)>::try_from(row)
        })
        .optional()?;
    let Some((reader, source, lane, position, size, context)) = deleted else { return Ok(()) };
    if context.is_some() {
        execute(
            database,
            "DELETE FROM contexts WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM tasks WHERE context = ?1)",
            [context],
        )?;
    }
    if let Some(lane) = lane {
        execute(
            database,
            "UPDATE tasks SET due = 0 WHERE id = (SELECT min(id) FROM tasks WHERE reader = ? AND lane = ?)",
            params![reader, lane],
        )?;
        if is_done {
            execute(
                database,
                "UPDATE dead_letters SET is_stale = 1 WHERE reader = ? AND lane = ? AND position < ?",
                params![reader, lane, position],
            )?;
        }
    }
    add_to_backlog(database, &source, -size)
}

pub(super) fn return_to_queue(database: &Connection, reader: &str) -> Result<()> {
    let mut select = database.prepare_cached("SELECT id FROM tasks WHERE reader = ?")?;
    let mut ids = select.query_map([reader], |row| row.get(0))?.collect::<Result<Vec<i64>, _>>()?;
    ids.sort_unstable();
    for id in ids {
        let (source, sealed): (String, Vec<u8>) =
            database.query_one("SELECT source, sealed FROM tasks WHERE id = ?", [id], |row| {
                row.try_into()
            })?;
        outbox::Writer { database, source: &source, readers: &[reader.into()], context: None }
            .queue(Lines { text: unseal(sealed)?, count: 1 })?;
        finish(database, id, false)?;
    }
    Ok(())
}
