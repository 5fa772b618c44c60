//! Events one by one, for readers that can fail on one and go on with another.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;

use super::checksum::{append_crc, strip_crc};
use super::outbox::add_to_backlogs;
use super::sql::{Database, values};
use super::{Store, dead, outbox};
use crate::base::json::Json;
use crate::base::time::Timestamp;
use crate::model::commit::EventLines;
use crate::model::delivery::{Task, Tries};
use crate::model::event::{Event, EventContext};
use crate::model::ids::ConsumerId;

/// A claim stops at this many bytes.
const MAX_CLAIM: u64 = 4 << 20;

/// Fresh tasks come first, since theirs is 0.
const DUE_TASKS: &str = "SELECT id, length(sealed), context FROM tasks WHERE reader = ?1 AND due <= ?2 ORDER BY due, id LIMIT ?3";
const DUE_WAITS: &str = "SELECT id, length(sealed), context FROM tasks
    WHERE reader = ?1 AND due > 0 AND due <= ?2 AND failures = 0 ORDER BY due, id LIMIT ?3";
const NEWEST_UNTRIED: &str = "SELECT id, length(sealed), context FROM tasks
    WHERE reader = ?1 AND due = 0 AND due <= ?2 AND failures = 0 ORDER BY id DESC LIMIT ?3";
const TASKS: &str = "SELECT id, failures, first_try, is_refused, unanswered_at, context, sealed
    FROM tasks WHERE id IN LIST(?1)";
/// A clock that has been set back must not lengthen a delay.
const FOLLOW_CLOCK: &str = "UPDATE tasks SET due = due - put_off + ?2, not_before = not_before - put_off + ?2, put_off = ?2
    WHERE reader = ?1 AND put_off > ?2";
const OUTLOOK: &str = "SELECT (SELECT min(due) FROM tasks WHERE reader = ?1 AND due > ?2),
    EXISTS (SELECT 1 FROM tasks WHERE reader = ?1)
        AND NOT EXISTS (SELECT 1 FROM tasks WHERE reader = ?1 AND due >= 0 AND failures = 0)";
const PUT_OFF: &str =
    "UPDATE tasks SET due = ?2, not_before = ?3, failures = ?4, first_try = ?5, put_off = ?6,
    is_refused = ?7, unanswered_at = ?8 WHERE id = ?1";
const MARK_RUNNING: &str = "INSERT INTO checkpoints VALUES (?1 || ' running', ?2) ON CONFLICT (reader) DO NOTHING RETURNING reader";
const MARK_STOPPED: &str = "DELETE FROM checkpoints WHERE reader = ?1 || ' running'";
const MARK_UNANSWERED: &str = "UPDATE tasks SET unanswered_at = ?2 WHERE reader = ?1 AND due >= 0";

pub struct Settlement {
    pub task: i64,
    pub outcome: TaskOutcome,
    /// Events that come of it, each for a sink.
    pub follow_ups: Vec<(ConsumerId, EventLines)>,
}

pub enum TaskOutcome {
    Done,
    /// `not_before` is what the server asked for, which holds even if the backoff is cut short.
    Later {
        now: Timestamp,
        due: Timestamp,
        not_before: Timestamp,
        tries: Tries,
    },
    Dead {
        reason: String,
        reply: Option<Json>,
    },
}

/// Which tasks a reader has room for.
pub struct ClaimRequest {
    /// The ids of those that it has.
    pub taken: HashSet<i64>,
    pub tasks: usize,
    /// The runs of a chain that are due for their next look, besides `tasks`.
    pub waits: usize,
    pub probe: Option<Probe>,
}

/// One more task from further on, to probe an endpoint with. Those at the front may all be bad.
#[derive(Clone, Copy, PartialEq)]
pub enum Probe {
    NextBatch,
    Newest,
}

pub struct Claim {
    pub tasks: Vec<Task>,
    pub waits: Vec<Task>,
    /// When the next task that is not due yet will be.
    pub next_due: Option<Timestamp>,
    /// Whether there are tasks, and all that could be tried have been failing.
    pub is_only_failing: bool,
}

impl Store {
    /// Settles what is finished, and then finds tasks that are due.
    pub async fn settle_and_claim(
        &self,
        consumer: &ConsumerId,
        settlements: Vec<Settlement>,
        demand: ClaimRequest,
        now: Timestamp,
    ) -> Result<Claim> {
        let consumer = consumer.clone();
        self.transact(move |database| {
            database.lock(&consumer.to_string())?;
            settle(database, settlements)?;
            claim(database, &consumer, demand, now.timestamp_millis())
        })
        .await
    }

    /// Notes that a sink starts sending. If it did not stop in order, any of its tasks may have been
    /// under way.
    pub async fn mark_running(&self, sink: &ConsumerId, now: Timestamp) -> Result<()> {
        let sink = sink.to_string();
        self.transact(move |database| {
            match database
                .optional::<String>(MARK_RUNNING, values![sink, append_crc(Vec::new())])?
            {
                Some(_) => Ok(()),
                None => database.execute(MARK_UNANSWERED, values![sink, now.timestamp_millis()]),
            }
        })
        .await
    }

    pub async fn mark_stopped(&self, sink: &ConsumerId) -> Result<()> {
        let sink = sink.to_string();
        self.transact(move |database| database.execute(MARK_STOPPED, values![sink]))
            .await
    }

    /// Ends the backoff of the tasks that have been failing.
    pub async fn reset_backoff(&self, consumer: &ConsumerId) -> Result<()> {
        let (consumer, sql) = (
            consumer.to_string(),
            "UPDATE tasks SET due = not_before WHERE reader = ?1 AND due > 0 AND failures > 0",
        );
        self.transact(move |database| database.execute(sql, values![consumer]))
            .await
    }
}

fn claim(
    database: &dyn Database,
    id: &ConsumerId,
    mut demand: ClaimRequest,
    now: i64,
) -> Result<Claim> {
    let consumer = &id.to_string();

    database.execute(FOLLOW_CLOCK, values![consumer, now])?;
    let (waits, _) = due_tasks(
        database,
        DUE_WAITS,
        consumer,
        &demand.taken,
        demand.waits,
        now,
    )?;
    demand.taken.extend(waits.iter().map(|task| task.id));

    let find = || {
        due_tasks(
            database,
            DUE_TASKS,
            consumer,
            &demand.taken,
            demand.tasks,
            now,
        )
    };
    let (mut tasks, mut is_short) = find()?;
    // A few rounds at most, so that one key's long queue does not hold the store up.
    let (mut rounds, mut has_more) = (0..4, true);
    while is_short && has_more && rounds.next().is_some() {
        has_more = take_apart(database, id, demand.tasks)?;
        if has_more {
            (tasks, is_short) = find()?;
        }
    }
    let mut is_unfinished = has_more && is_short;

    if let Some(probe) = demand.probe {
        // The newest event may have an older one of its key in any batch, so all are taken apart.
        let wanted = if probe == Probe::Newest { 5000 } else { 1 };
        let is_on_the_way = take_apart(database, id, wanted)? && probe == Probe::Newest;
        is_unfinished |= is_on_the_way;
        if !is_on_the_way {
            demand.taken.extend(tasks.iter().map(|task| task.id));
            let (newest, _) =
                due_tasks(database, NEWEST_UNTRIED, consumer, &HashSet::new(), 1, now)?;
            tasks.extend(
                newest
                    .into_iter()
                    .filter(|task| !demand.taken.contains(&task.id)),
            );
        }
    }
    let (next_due, is_only_failing): (Option<i64>, bool) =
        database.one(OUTLOOK, values![consumer, now])?;
    let next_due = if is_unfinished { Some(now) } else { next_due };
    Ok(Claim {
        tasks,
        waits,
        next_due: next_due.and_then(Timestamp::from_timestamp_millis),
        is_only_failing: is_only_failing && !is_unfinished,
    })
}

/// Returns the tasks that `sql` finds, and whether there was room for more.
fn due_tasks(
    database: &dyn Database,
    sql: &str,
    consumer: &str,
    taken: &HashSet<i64>,
    wanted: usize,
    now: i64,
) -> Result<(Vec<Task>, bool)> {
    if wanted == 0 {
        return Ok((Vec::new(), false));
    }
    let due: Vec<(i64, u64, Option<i64>)> =
        database.all(sql, values![consumer, now, wanted + taken.len()])?;
    let (mut ids, mut size, mut contexts) =
        (Vec::new(), 0, HashMap::from([(None, Arc::default())]));
    for (id, length, context) in due
        .into_iter()
        .filter(|(id, ..)| !taken.contains(id))
        .take(wanted)
    {
        if size >= MAX_CLAIM {
            break;
        }
        if let Entry::Vacant(entry) = contexts.entry(context) {
            let json: String =
                database.one("SELECT json FROM contexts WHERE id = ?1", values![context])?;
            size += json.len() as u64;
            entry.insert(Arc::new(EventContext::parse(Some(&json))?));
        }
        ids.push(id);
        size += length;
    }
    let mut tasks = HashMap::new();
    if !ids.is_empty() {
        let time =
            |milliseconds: Option<i64>| milliseconds.and_then(Timestamp::from_timestamp_millis);
        database.each(
            TASKS,
            values![ids],
            |(id, failures, first, is_refused, unanswered_at, context, sealed)| {
                let tries = Tries {
                    failures,
                    first: time(first),
                    is_refused,
                    unanswered_at: time(unanswered_at),
                };
                let event = Event::parse(strip_crc(sealed)?)?;
                tasks.insert(
                    id,
                    Task {
                        id,
                        event,
                        context: contexts[&context].clone(),
                        tries,
                    },
                );
                Ok(())
            },
        )?;
    }
    Ok((
        ids.iter().filter_map(|id| tasks.remove(id)).collect(),
        ids.len() < wanted && size < MAX_CLAIM,
    ))
}

/// Returns the id by which tasks share it.
pub(super) fn store_context(database: &dyn Database, json: Option<&str>) -> Result<Option<i64>> {
    json.map(|json| {
        database.one(
            "INSERT INTO contexts (json) VALUES (?1) RETURNING id",
            values![json],
        )
    })
    .transpose()
}

/// Turns the reader's next batches into about `wanted` tasks. Whether there was any.
fn take_apart(database: &dyn Database, id: &ConsumerId, wanted: usize) -> Result<bool> {
    let consumer = &id.to_string();

    let (ids, ..) = outbox::next_in_queue(database, consumer, |size, events| {
        events < wanted as u64 && size < MAX_CLAIM
    })?;
    if ids.is_empty() {
        return Ok(false);
    }
    let sql = "SELECT source, context, sealed FROM queue JOIN batches ON batches.id = batch WHERE queue.id IN LIST(?1) ORDER BY queue.id";
    let mut sizes = Vec::new();
    for (source, context, sealed) in
        database.all::<(String, Option<String>, _)>(sql, values![ids])?
    {
        let (parsed, mut size) = (EventContext::parse(context.as_deref())?, 0);
        let context = store_context(database, context.as_deref())?;
        for line in strip_crc(sealed)?.split_inclusive(|byte| *byte == b'\n') {
            let ordering_key = Event::parse(line.into())?.ordering_key(id, &parsed);
            size += insert(
                database,
                &NewTask {
                    consumer,
                    source: &source,
                    ordering_key: ordering_key.as_deref(),
                    position: None,
                    context,
                },
                line.into(),
            )?;
        }
        sizes.push((source, size));
    }
    add_to_backlogs(database, sizes)?;
    outbox::dequeue(database, &ids).map(|()| true)
}

pub(super) struct NewTask<'a> {
    pub consumer: &'a str,
    pub source: &'a str,
    pub ordering_key: Option<&'a str>,
    pub position: Option<i64>,
    pub context: Option<i64>,
}

/// Returns its size, for the backlog.
pub(super) fn insert(database: &dyn Database, task: &NewTask, line: Vec<u8>) -> Result<i64> {
    let sealed = append_crc(line);
    let sql = "INSERT INTO tasks (reader, source, lane, position, context, sealed, due) VALUES (?1, ?2, ?3, ?4, ?5, ?6,
        CASE WHEN EXISTS (SELECT 1 FROM tasks WHERE reader = ?1 AND lane = ?3) THEN NULL ELSE 0 END)";
    database.execute(
        sql,
        values![
            task.consumer,
            task.source,
            task.ordering_key,
            task.position,
            task.context,
            sealed
        ],
    )?;
    Ok(sealed.len() as i64)
}

fn settle(database: &dyn Database, settlements: Vec<Settlement>) -> Result<()> {
    let (mut done, mut died) = (Vec::new(), Vec::new());
    for Settlement {
        task,
        outcome,
        follow_ups,
    } in settlements
    {
        for (sink, events) in follow_ups {
            let sql = "SELECT source, json FROM tasks LEFT JOIN contexts ON contexts.id = context WHERE tasks.id = ?1";
            let (source, context): (String, Option<String>) = database.one(sql, values![task])?;
            outbox::Writer {
                database,
                source: &source,
                consumers: &[sink],
                context: context.as_deref(),
            }
            .queue(events)?;
        }
        match outcome {
            TaskOutcome::Done => done.push(task),
            TaskOutcome::Later {
                now,
                due,
                not_before,
                tries,
            } => {
                let [now, due, not_before] =
                    [now, due, not_before].map(|time| time.timestamp_millis());
                let [first, unanswered_at] = [tries.first, tries.unanswered_at]
                    .map(|time| time.map(|time| time.timestamp_millis()));
                let Tries {
                    failures,
                    is_refused,
                    ..
                } = tries;
                database.execute(
                    PUT_OFF,
                    values![
                        task,
                        due,
                        not_before,
                        failures,
                        first,
                        now,
                        is_refused,
                        unanswered_at
                    ],
                )?;
            }
            TaskOutcome::Dead { reason, reply } => {
                let sql = "INSERT INTO dead_letters (source, reader, lane, position, time, reason, reply, context, sealed)
                    SELECT source, reader, lane, coalesce(position, tasks.id), ?2, ?3, ?4, json, sealed
                    FROM tasks LEFT JOIN contexts ON contexts.id = context WHERE tasks.id = ?1";
                dead::add(
                    database,
                    sql,
                    values![task, dead::now(), reason, reply.as_ref().map(Json::text)],
                )?;
                died.push(task);
            }
        }
    }
    finish(database, &done, true)?;
    finish(database, &died, false)
}

/// Removes the tasks that are still there, and lets the next in each lane go.
pub(super) fn finish(database: &dyn Database, tasks: &[i64], is_done: bool) -> Result<()> {
    if tasks.is_empty() {
        return Ok(());
    }
    let sql = "DELETE FROM tasks WHERE id IN LIST(?1) RETURNING reader, source, lane, coalesce(position, id), length(sealed), context";
    let deleted = database
        .all::<(String, String, Option<String>, i64, i64, Option<i64>)>(sql, values![tasks])?;
    let Some((consumer, ..)) = deleted.first() else {
        return Ok(());
    };
    let contexts = Vec::from_iter(deleted.iter().filter_map(|(.., context)| *context));
    if !contexts.is_empty() {
        let sql = "DELETE FROM contexts WHERE id IN LIST(?1) AND NOT EXISTS (SELECT 1 FROM tasks WHERE context = contexts.id)";
        database.execute(sql, values![contexts])?;
    }
    let ordering_keys = Vec::from_iter(
        deleted
            .iter()
            .filter_map(|(_, _, ordering_key, ..)| ordering_key.clone()),
    );
    if !ordering_keys.is_empty() {
        let sql = "UPDATE tasks SET due = 0 WHERE id = (SELECT min(id) FROM tasks WHERE reader = ?1 AND lane = ?2)";
        ordering_keys
            .iter()
            .try_for_each(|ordering_key| database.execute(sql, values![consumer, ordering_key]))?;
    }
    if is_done && !ordering_keys.is_empty() && dead::has_any_with_a_key(database, consumer)? {
        for (_, _, ordering_key, position, ..) in &deleted {
            let sql = "UPDATE dead_letters SET is_stale = 1 WHERE reader = ?1 AND lane = ?2 AND position < ?3";
            database.execute(sql, values![consumer, ordering_key, position])?;
        }
    }
    add_to_backlogs(
        database,
        deleted
            .into_iter()
            .map(|(_, source, _, _, size, _)| (source, -size)),
    )
}

/// The ids and lines of a reader's first tasks, up to about `enough` bytes.
pub(super) fn oldest(
    database: &dyn Database,
    consumer: &str,
    enough: u64,
) -> Result<(Vec<i64>, Vec<u8>)> {
    let sql = "SELECT id, length(sealed) FROM tasks WHERE reader = ?1 ORDER BY coalesce(position, id) LIMIT 5000";
    let (mut size, mut lines) = (0, Vec::new());
    let all = database
        .all::<(i64, u64)>(sql, values![consumer])?
        .into_iter();
    let ids = Vec::from_iter(
        all.take_while(|(_, length)| {
            size += length;
            size - length < enough
        })
        .map(|(id, _)| id),
    );
    if !ids.is_empty() {
        let sql = "SELECT sealed FROM tasks WHERE id IN LIST(?1) ORDER BY coalesce(position, id)";
        database.each(sql, values![ids], |sealed| {
            strip_crc(sealed).map(|line| lines.extend(line))
        })?;
    }
    Ok((ids, lines))
}

pub(super) fn return_to_queue(database: &dyn Database, consumer: &ConsumerId) -> Result<()> {
    let mut ids: Vec<i64> = database.all(
        "SELECT id FROM tasks WHERE reader = ?1",
        values![consumer.to_string()],
    )?;
    ids.sort_unstable();
    for id in &ids {
        let (source, sealed): (String, _) = database.one(
            "SELECT source, sealed FROM tasks WHERE id = ?1",
            values![id],
        )?;
        outbox::Writer {
            database,
            source: &source,
            consumers: std::slice::from_ref(consumer),
            context: None,
        }
        .queue(EventLines {
            text: strip_crc(sealed)?,
            count: 1,
        })?;
    }
    finish(database, &ids, false)
}
