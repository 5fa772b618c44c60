//! Keeps the parent's last event for each key of a source with `revisit`, and makes a task of it
//! once in each round.
//!
//! A key's *phase* is its fixed place in the round, which a hash spreads evenly. One stored
//! [`Cursor`] for the source moves through the phases as time passes. So a revisit needs no due time
//! of its own, and an edit of the interval takes effect at once.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::checksum::{append_crc, strip_crc};
use super::sql::{
    Database, Read, StoredConsumer, StoredId, StoredScope, Write, impl_from_row, values,
};
use super::tasks::{self, NewTask};
use super::{Store, backlog, dead_letters, outbox};
use crate::base::time::{Timestamp, after, between};
use crate::model::commit::Revisit;
use crate::model::event::{Event, EventContext};
use crate::model::ids::ConsumerId;

const PHASE_BITS: u32 = 48;
/// Phases run from 1 to this.
const LAST_PHASE: u64 = 1 << PHASE_BITS;
/// One job adds at most this many tasks, or stops at this many bytes.
const MAX_TASKS_PER_JOB: usize = 500;
const MAX_BYTES_PER_JOB: u64 = 4 << 20;

const SAVE: Write = Write(
    "INSERT INTO revisits VALUES (?1, ?2, ?3, ?4, ?5, ?6)
     ON CONFLICT (scope) DO UPDATE SET ran_at = ?4, context = ?5, sealed = ?6",
);
const DELETE: Write = Write("DELETE FROM revisits WHERE scope = ?1");
const SELECT_SIZES: Read = Read(
    "SELECT phase, length(sealed) + length(context)
     FROM revisits
     WHERE source = ?1 AND phase > ?2 AND phase <= ?3
     ORDER BY phase
     LIMIT ?4",
);
const SELECT_EVENTS: Read = Read(
    "SELECT context, sealed
     FROM revisits
     WHERE source = ?1 AND phase > ?2 AND phase <= ?3 AND ran_at < ?4
     ORDER BY phase",
);
/// Whether the chain has queued events of its parent, or more than `?2` tasks that are ready. Those
/// go first.
const IS_BUSY: Read = Read(
    "SELECT EXISTS (SELECT 1 FROM queue WHERE reader = ?1)
         OR EXISTS (SELECT 1 FROM tasks WHERE reader = ?1 AND due = 0 LIMIT 1 OFFSET ?2)",
);
const HAS_TASK_OF_KEY: Read =
    Read("SELECT EXISTS (SELECT 1 FROM tasks WHERE reader = ?1 AND lane = ?2)");

/// How far through the round a source has come, and the time at which that place was due.
#[derive(Serialize, Deserialize)]
struct Cursor {
    phase: u64,
    time: Timestamp,
}

/// What one job has done about a range of phases.
pub struct RoundProgress {
    /// The keys up to this phase have been handled.
    pub phase: u64,
    /// Whether the range had any key.
    pub has_keys: bool,
    /// Whether the job has stopped short of the range's end.
    pub has_more: bool,
}

/// A row of [`SELECT_EVENTS`].
struct StoredRevisit {
    context: String,
    blob: Vec<u8>,
}
impl_from_row!(StoredRevisit: context, blob);

impl Store {
    /// Adds a task for some of the keys whose turn has come, if a round takes this `interval`.
    pub async fn add_due_revisits(
        &self,
        source: &str,
        interval: Duration,
        now: Timestamp,
    ) -> Result<RoundProgress> {
        let source = source.to_owned();
        self.transact(move |database| {
            let name = cursor_name(&source);
            let stored = outbox::read_checkpoint(database, &name)?;
            let cursor = match &stored {
                Some(json) => serde_json::from_slice(json)?,
                None => Cursor {
                    phase: 0,
                    time: now,
                },
            };
            // After a long stop each key is due once, and a clock that is set back puts none off.
            let elapsed = between(cursor.time, now).min(interval);
            let since = now - elapsed;
            let due_phases = (elapsed.div_duration_f64(interval) * LAST_PHASE as f64) as u64;
            let end = LAST_PHASE.min(cursor.phase + due_phases);
            let progress = add_tasks(database, &source, cursor.phase, end, i64::MAX)?;

            let is_round_over = progress.phase == LAST_PHASE;
            if progress.has_keys || is_round_over || stored.is_none() || cursor.time > now {
                let share = (progress.phase - cursor.phase) as f64 / LAST_PHASE as f64;
                let moved = Cursor {
                    phase: progress.phase % LAST_PHASE,
                    time: after(since, interval.mul_f64(share)),
                };
                outbox::save_checkpoint(database, &name, serde_json::to_vec(&moved)?)?;
            }
            Ok(progress)
        })
        .await
    }

    /// Adds a task for some of the keys after `phase`, whenever their turn would be. It leaves out
    /// those for which a run has begun `since`.
    pub async fn add_revisits_now(
        &self,
        source: &str,
        phase: u64,
        since: Timestamp,
    ) -> Result<RoundProgress> {
        let source = source.to_owned();
        let since = since.timestamp_millis();
        self.transact(move |database| add_tasks(database, &source, phase, LAST_PHASE, since))
            .await
    }
}

/// Adds tasks for the first keys whose phase is after `start` and up to `end`, and whose last run
/// began before `ran_before`.
fn add_tasks(
    database: &dyn Database,
    source: &str,
    start: u64,
    end: u64,
    ran_before: i64,
) -> Result<RoundProgress> {
    let sizes: Vec<(u64, u64)> =
        database.all(SELECT_SIZES, values![source, start, end, MAX_TASKS_PER_JOB])?;
    let mut progress = RoundProgress {
        phase: end,
        has_keys: !sizes.is_empty(),
        has_more: false,
    };
    if !progress.has_keys {
        return Ok(progress);
    }
    let chain = StoredId::of(&ConsumerId::Chain(source.into()));
    database.lock(chain.as_str())?;
    if database.one(IS_BUSY, values![chain, MAX_TASKS_PER_JOB])? {
        return Ok(RoundProgress {
            phase: start,
            has_keys: false,
            has_more: true,
        });
    }

    let mut total_bytes = 0;
    for (index, (phase, bytes)) in sizes.into_iter().enumerate() {
        total_bytes += bytes;
        if total_bytes >= MAX_BYTES_PER_JOB || index + 1 == MAX_TASKS_PER_JOB {
            progress.phase = phase;
            progress.has_more = true;
            break;
        }
    }
    let revisits: Vec<StoredRevisit> = database.all(
        SELECT_EVENTS,
        values![source, start, progress.phase, ran_before],
    )?;
    let has_dead_letters = dead_letters::has_any_with_ordering_key(database, &chain)?;
    for revisit in revisits {
        add_task(database, &chain, revisit, has_dead_letters)?;
    }
    Ok(progress)
}

/// Adds the task for one revisit, unless its key has a task already.
fn add_task(
    database: &dyn Database,
    chain: &StoredConsumer,
    revisit: StoredRevisit,
    has_dead_letters: bool,
) -> Result<()> {
    let line = strip_crc(revisit.blob)?;
    let event = Event::parse(line.clone())?;
    let context = EventContext::parse(Some(&revisit.context))?;
    let ordering_key = event.ordering_key(&chain.to_id(), &context);
    if database.one(HAS_TASK_OF_KEY, values![chain, ordering_key])? {
        return Ok(());
    }
    // The revisit is that letter's retry, or a key that keeps failing would add one in each round.
    if has_dead_letters {
        dead_letters::remove_letters_of(database, chain, ordering_key.as_deref(), &line)?;
    }
    let task = NewTask {
        consumer: chain,
        source: &event.source,
        ordering_key: ordering_key.as_deref(),
        position: None,
        context: tasks::insert_context(database, Some(&revisit.context))?,
    };
    let bytes = tasks::insert(database, &task, line)?;
    backlog::add(database, [(event.source, bytes)])
}

/// Stores the event for which `source` revisits one of its scopes.
pub fn save(
    database: &dyn Database,
    source: &str,
    scope: &StoredScope,
    revisit: &Revisit,
) -> Result<()> {
    let hash = Sha256::digest(scope.as_str());
    let number = u64::from_le_bytes(*hash.first_chunk().expect("it has 32 bytes"));
    let phase = number % LAST_PHASE + 1;
    let ran_at = revisit.ran_at.timestamp_millis();
    let blob = append_crc(revisit.line.clone().into());
    database.execute(
        SAVE,
        values![scope, source, phase, ran_at, revisit.context, blob],
    )
}

/// Ends the revisits of a scope.
pub fn remove(database: &dyn Database, scope: &StoredScope) -> Result<()> {
    database.execute(DELETE, values![scope])
}

/// Makes the turn of all of a source's keys come now.
pub fn make_all_due(database: &dyn Database, source: &str) -> Result<()> {
    let cursor = Cursor {
        phase: 0,
        time: Timestamp::UNIX_EPOCH,
    };
    outbox::save_checkpoint(database, &cursor_name(source), serde_json::to_vec(&cursor)?)
}

/// Returns the name under which the table `checkpoints` has a source's cursor.
fn cursor_name(source: &str) -> String {
    format!("{source} revisits")
}
