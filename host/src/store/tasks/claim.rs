//! Finds the tasks that a consumer should try next: [`claim`] turns a [`ClaimRequest`] into a
//! [`Claim`], and splits more batches into tasks if too few are due.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;

use super::MAX_CLAIM_BYTES;
use super::transfer::split_batches;
use crate::base::time::Timestamp;
use crate::model::delivery::{Task, Tries};
use crate::model::event::{Event, EventContext};
use crate::store::checksum::strip_crc;
use crate::store::sql::{Database, Read, StoredConsumer, Write, impl_from_row, values};

/// One claim splits batches this often at most, so that a long run of events with one ordering key
/// does not hold up the store.
const MAX_SPLIT_ROUNDS: usize = 4;

/// One claim makes about this many tasks on the way to the newest event.
const MAX_TASKS_SPLIT_FOR_PROBE: usize = 5000;

/// Fresh tasks come first, since their `due` is 0.
const SELECT_DUE_TASKS: Read = Read(
    "SELECT id, length(sealed), context
     FROM tasks
     WHERE reader = ?1 AND due <= ?2
     ORDER BY due, id
     LIMIT ?3",
);
/// A wait is a task that was postponed without having failed.
const SELECT_DUE_WAITS: Read = Read(
    "SELECT id, length(sealed), context
     FROM tasks
     WHERE reader = ?1 AND due > 0 AND due <= ?2 AND failures = 0
     ORDER BY due, id
     LIMIT ?3",
);
const SELECT_NEWEST_UNTRIED: Read = Read(
    "SELECT id, length(sealed), context
     FROM tasks
     WHERE reader = ?1 AND due = 0 AND due <= ?2 AND failures = 0
     ORDER BY id DESC
     LIMIT ?3",
);
const SELECT_CONTEXT: Read = Read("SELECT json FROM contexts WHERE id = ?1");
const SELECT_TASKS: Read = Read(
    "SELECT id, failures, first_try, is_refused, unanswered_at, context, sealed
     FROM tasks
     WHERE id IN LIST(?1)",
);
/// This moves the delays that began in the future back to now, so that a clock that has been set
/// back does not lengthen them.
const FOLLOW_CLOCK: Write = Write(
    "UPDATE tasks
     SET due = due - put_off + ?2, not_before = not_before - put_off + ?2, put_off = ?2
     WHERE reader = ?1 AND put_off > ?2",
);
const SELECT_REMAINING: Read = Read(
    "SELECT
         (SELECT min(due) FROM tasks WHERE reader = ?1 AND due > ?2),
         EXISTS (SELECT 1 FROM tasks WHERE reader = ?1)
             AND NOT EXISTS (SELECT 1 FROM tasks WHERE reader = ?1 AND due >= 0 AND failures = 0)",
);

/// Which tasks a consumer has room for.
pub struct ClaimRequest {
    /// The consumer already has the tasks with these ids.
    pub taken: HashSet<i64>,
    /// It wants up to this many more.
    pub tasks: usize,
    /// Besides those, it wants up to this many runs of a chain that are due for their next poll.
    pub waits: usize,
    pub probe: Option<Probe>,
}

/// A request for one more task from further on, with which to probe an endpoint. The tasks at the
/// front may all be bad.
#[derive(Clone, Copy, PartialEq)]
pub enum Probe {
    /// The task comes from the next batch in the queue.
    NextBatch,
    /// The task is the newest that can be tried.
    Newest,
}

/// The tasks that a consumer gets for its [`ClaimRequest`], and what is left.
pub struct Claim {
    pub tasks: Vec<Task>,
    /// These runs of a chain are due for their next poll.
    pub waits: Vec<Task>,
    /// The consumer should claim again at this time, when another task is due.
    pub next_due: Option<Timestamp>,
    /// Whether there are tasks, and all that could be tried have been failing.
    pub is_only_failing: bool,
}

/// A row of [`SELECT_REMAINING`].
struct RemainingTasks {
    next_due: Option<i64>,
    is_only_failing: bool,
}
impl_from_row!(RemainingTasks: next_due, is_only_failing);

/// Returns the tasks that are due at `now`, which is in Unix milliseconds.
pub fn claim(
    database: &dyn Database,
    consumer: &StoredConsumer,
    mut request: ClaimRequest,
    now: i64,
) -> Result<Claim> {
    database.execute(FOLLOW_CLOCK, values![consumer, now])?;
    let search = TaskSearch {
        database,
        consumer,
        now,
    };

    let waits = search
        .find(SELECT_DUE_WAITS, &request.taken, request.waits)?
        .tasks;
    request.taken.extend(waits.iter().map(|task| task.id));

    let found = search.find_or_split(&request.taken, request.tasks)?;
    let mut tasks = found.tasks;
    let mut has_more_to_split = found.may_find_more;

    if let Some(probe) = request.probe {
        let can_pick_probe = search.split_for_probe(probe)?;
        if can_pick_probe {
            request.taken.extend(tasks.iter().map(|task| task.id));
            let mut newest = search
                .find(SELECT_NEWEST_UNTRIED, &HashSet::new(), 1)?
                .tasks;
            newest.retain(|task| !request.taken.contains(&task.id));
            tasks.extend(newest);
        } else {
            has_more_to_split = true;
        }
    }

    let mut remaining: RemainingTasks = database.one(SELECT_REMAINING, values![consumer, now])?;
    if has_more_to_split {
        remaining = RemainingTasks {
            next_due: Some(now),
            is_only_failing: false,
        };
    }
    Ok(Claim {
        tasks,
        waits,
        next_due: to_timestamp(remaining.next_due),
        is_only_failing: remaining.is_only_failing,
    })
}

/// Searches one consumer's tasks at one moment.
struct TaskSearch<'a> {
    database: &'a dyn Database,
    consumer: &'a StoredConsumer,
    now: i64,
}

#[derive(Default)]
struct Found {
    tasks: Vec<Task>,
    /// Whether there is room for more tasks, which splitting further batches might bring.
    may_find_more: bool,
}

/// A task that is due, before its event has been read.
struct Candidate {
    id: i64,
    bytes: u64,
    context: Option<i64>,
}
impl_from_row!(Candidate: id, bytes, context);

/// The contexts of tasks, by the value of their column `context`.
type Contexts = HashMap<Option<i64>, Arc<EventContext>>;

impl TaskSearch<'_> {
    /// Returns up to `wanted` due tasks, and splits batches while there are fewer.
    fn find_or_split(&self, taken: &HashSet<i64>, wanted: usize) -> Result<Found> {
        let mut found = self.find(SELECT_DUE_TASKS, taken, wanted)?;
        for _ in 0..MAX_SPLIT_ROUNDS {
            if !found.may_find_more {
                break;
            }
            if split_batches(self.database, self.consumer, wanted)? {
                found = self.find(SELECT_DUE_TASKS, taken, wanted)?;
            } else {
                found.may_find_more = false;
            }
        }
        Ok(found)
    }

    /// Splits the batches that a probe needs. Returns whether its task can be picked now, or else
    /// a later claim has to split more.
    fn split_for_probe(&self, probe: Probe) -> Result<bool> {
        match probe {
            Probe::NextBatch => {
                split_batches(self.database, self.consumer, 1)?;
                Ok(true)
            }
            // Any batch may have an older event with the newest one's key, so all must be split.
            Probe::Newest => {
                let has_split =
                    split_batches(self.database, self.consumer, MAX_TASKS_SPLIT_FOR_PROBE)?;
                Ok(!has_split)
            }
        }
    }

    /// Returns up to `wanted` of the tasks that `select` finds, apart from those that are `taken`.
    fn find(&self, select: Read, taken: &HashSet<i64>, wanted: usize) -> Result<Found> {
        if wanted == 0 {
            return Ok(Found::default());
        }
        let limit = wanted + taken.len();
        let due: Vec<Candidate> = self
            .database
            .all(select, values![self.consumer, self.now, limit])?;
        let candidates = due.into_iter().filter(|task| !taken.contains(&task.id));

        let mut ids = Vec::new();
        let mut bytes = 0;
        let mut contexts = Contexts::from([(None, Arc::default())]);
        for task in candidates.take(wanted) {
            if bytes >= MAX_CLAIM_BYTES {
                break;
            }
            if let Entry::Vacant(entry) = contexts.entry(task.context) {
                let json: String = self.database.one(SELECT_CONTEXT, values![task.context])?;
                bytes += json.len() as u64;
                entry.insert(Arc::new(EventContext::parse(Some(&json))?));
            }
            ids.push(task.id);
            bytes += task.bytes;
        }
        Ok(Found {
            tasks: read_tasks(self.database, &ids, &contexts)?,
            may_find_more: ids.len() < wanted && bytes < MAX_CLAIM_BYTES,
        })
    }
}

/// A row of [`SELECT_TASKS`].
struct TaskRow {
    id: i64,
    failures: u64,
    first_try: Option<i64>,
    is_refused: bool,
    unanswered_at: Option<i64>,
    context: Option<i64>,
    blob: Vec<u8>,
}
impl_from_row!(TaskRow: id, failures, first_try, is_refused, unanswered_at, context, blob);

/// Returns the tasks with these ids, in the same order.
fn read_tasks(database: &dyn Database, ids: &[i64], contexts: &Contexts) -> Result<Vec<Task>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let mut tasks = HashMap::new();
    database.each(SELECT_TASKS, values![ids], |row: TaskRow| {
        let task = Task {
            id: row.id,
            event: Event::parse(strip_crc(row.blob)?)?,
            context: contexts[&row.context].clone(),
            tries: Tries {
                failures: row.failures,
                first: to_timestamp(row.first_try),
                is_refused: row.is_refused,
                unanswered_at: to_timestamp(row.unanswered_at),
            },
        };
        tasks.insert(task.id, task);
        Ok(())
    })?;
    Ok(ids.iter().filter_map(|id| tasks.remove(id)).collect())
}

fn to_timestamp(milliseconds: Option<i64>) -> Option<Timestamp> {
    milliseconds.and_then(Timestamp::from_timestamp_millis)
}
