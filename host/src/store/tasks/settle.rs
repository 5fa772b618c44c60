//! Stores how tasks went. The [`TaskOutcome`] of each [`Settlement`] removes its task, postpones
//! it, or turns it into a dead letter.

use anyhow::Result;

use crate::base::json::Json;
use crate::base::time::Timestamp;
use crate::model::commit::EventLines;
use crate::model::delivery::Tries;
use crate::model::ids::ConsumerId;
use crate::store::queue::QueueWriter;
use crate::store::sql::{Database, Read, StoredConsumer, Write, impl_from_row, values};
use crate::store::{backlog, dead_letters};

const SELECT_SOURCE_AND_CONTEXT: Read = Read(
    "SELECT source, json
     FROM tasks LEFT JOIN contexts ON contexts.id = context
     WHERE tasks.id = ?1",
);
const POSTPONE_TASK: Write = Write(
    "UPDATE tasks
     SET due = ?2, not_before = ?3, failures = ?4, first_try = ?5, put_off = ?6,
         is_refused = ?7, unanswered_at = ?8, error = coalesce(?9, error)
     WHERE id = ?1",
);
const DELETE_TASKS: Write = Write(
    "DELETE FROM tasks
     WHERE id IN LIST(?1)
     RETURNING reader, source, lane, coalesce(position, id), length(sealed), context",
);
const DELETE_UNUSED_CONTEXTS: Write = Write(
    "DELETE FROM contexts
     WHERE id IN LIST(?1) AND NOT EXISTS (SELECT 1 FROM tasks WHERE context = contexts.id)",
);
const UNBLOCK_NEXT_OF_KEY: Write = Write(
    "UPDATE tasks SET due = 0
     WHERE id = (SELECT min(id) FROM tasks WHERE reader = ?1 AND lane = ?2)",
);
const MARK_EARLIER_LETTERS_STALE: Write = Write(
    "UPDATE dead_letters SET is_stale = 1
     WHERE reader = ?1 AND lane = ?2 AND position < ?3",
);

/// A consumer's report on one task that it has tried.
pub struct Settlement {
    pub task: i64,
    pub outcome: TaskOutcome,
    /// The try has led to these events, each of which is queued for a sink.
    pub follow_ups: Vec<(ConsumerId, EventLines)>,
}

/// What becomes of a task after a try.
pub enum TaskOutcome {
    /// The task has succeeded, and is removed.
    Done,
    /// The task is tried again at `due`.
    Later {
        now: Timestamp,
        due: Timestamp,
        /// The server asked for no try before this, which holds even if the backoff is cut short.
        not_before: Timestamp,
        tries: Tries,
        /// Why the try has failed, if it has.
        error: Option<String>,
    },
    /// The task has failed for good, and becomes a dead letter.
    Dead { reason: String, reply: Option<Json> },
}

/// The reason for which tasks are removed.
#[derive(Clone, Copy, PartialEq)]
pub enum Removal {
    /// They have succeeded, which makes earlier dead letters with their ordering keys stale.
    Done,
    /// Their events have moved to the dead letters or back to the queue.
    Moved,
}

/// Applies the settlements of one consumer.
pub fn settle(database: &dyn Database, settlements: Vec<Settlement>) -> Result<()> {
    let mut done = Vec::new();
    let mut dead = Vec::new();
    for settlement in settlements {
        let task = settlement.task;
        for (sink, events) in settlement.follow_ups {
            queue_follow_up(database, task, sink, events)?;
        }
        match settlement.outcome {
            TaskOutcome::Done => done.push(task),
            TaskOutcome::Later {
                now,
                due,
                not_before,
                tries,
                error,
            } => {
                let first_try = tries.first.map(|time| time.timestamp_millis());
                let unanswered_at = tries.unanswered_at.map(|time| time.timestamp_millis());
                database.execute(
                    POSTPONE_TASK,
                    values![
                        task,
                        due.timestamp_millis(),
                        not_before.timestamp_millis(),
                        tries.failures,
                        first_try,
                        now.timestamp_millis(),
                        tries.is_refused,
                        unanswered_at,
                        error,
                    ],
                )?;
            }
            TaskOutcome::Dead { reason, reply } => {
                dead_letters::add_task(database, task, &reason, reply.as_ref())?;
                dead.push(task);
            }
        }
    }
    remove(database, &done, Removal::Done)?;
    remove(database, &dead, Removal::Moved)
}

/// Queues events for `sink`, with the source and context of the task that led to them.
fn queue_follow_up(
    database: &dyn Database,
    task: i64,
    sink: ConsumerId,
    events: EventLines,
) -> Result<()> {
    let (source, context): (String, Option<String>) =
        database.one(SELECT_SOURCE_AND_CONTEXT, values![task])?;
    let writer = QueueWriter {
        database,
        source: &source,
        consumers: &[sink],
        context: context.as_deref(),
    };
    writer.queue(events)
}

/// A row of [`DELETE_TASKS`].
struct DeletedTask {
    consumer: StoredConsumer,
    source: String,
    ordering_key: Option<String>,
    position: i64,
    bytes: i64,
    context: Option<i64>,
}
impl_from_row!(DeletedTask: consumer, source, ordering_key, position, bytes, context);

/// Removes those of one consumer's tasks that are still there, and makes the next task of each
/// ordering key due.
pub fn remove(database: &dyn Database, ids: &[i64], removal: Removal) -> Result<()> {
    if ids.is_empty() {
        return Ok(());
    }
    let deleted: Vec<DeletedTask> = database.all(DELETE_TASKS, values![ids])?;
    let Some(DeletedTask { consumer, .. }) = deleted.first() else {
        return Ok(());
    };

    let contexts: Vec<i64> = deleted.iter().filter_map(|task| task.context).collect();
    if !contexts.is_empty() {
        database.execute(DELETE_UNUSED_CONTEXTS, values![contexts])?;
    }

    for ordering_key in deleted.iter().filter_map(|task| task.ordering_key.as_ref()) {
        database.execute(UNBLOCK_NEXT_OF_KEY, values![consumer, ordering_key])?;
    }

    let has_keys = deleted.iter().any(|task| task.ordering_key.is_some());
    if removal == Removal::Done
        && has_keys
        && dead_letters::has_any_with_ordering_key(database, consumer)?
    {
        for task in &deleted {
            database.execute(
                MARK_EARLIER_LETTERS_STALE,
                values![consumer, task.ordering_key, task.position],
            )?;
        }
    }

    let changes = deleted.into_iter().map(|task| (task.source, -task.bytes));
    backlog::add(database, changes)
}
