//! Stores each running process's [`Heartbeat`] and each consumer's [`LastOutcome`], and reads them
//! back for an overview, along with the [`Retries`] that are to come.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result};

use super::Store;
use super::sql::{Database, Read, StoredId, Write, impl_from_row, values};
use crate::base::json::Json;
use crate::base::time::Timestamp;
use crate::model::ids::ConsumerId;
use crate::model::status::{Heartbeat, LastFailure, LastOutcome};

/// The clocks of nodes may differ, so the age of a heartbeat is measured by the database's.
const NOW_IN_POSTGRES: Read =
    Read("SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)");
const NOW_IN_SQLITE: Read = Read("SELECT CAST(unixepoch('subsec') * 1000 AS BIGINT)");

const SAVE_HEARTBEAT: Write = Write(
    "INSERT INTO heartbeats VALUES (?1, ?2, ?3)
     ON CONFLICT (node) DO UPDATE SET time = ?2, json = ?3",
);
const DELETE_HEARTBEAT: Write = Write("DELETE FROM heartbeats WHERE node = ?1");
const SELECT_HEARTBEATS_OF_NODES: Read =
    Read("SELECT name, time, json FROM heartbeats JOIN nodes ON id = node ORDER BY id");
const SELECT_ONLY_HEARTBEAT: Read = Read("SELECT NULL, time, json FROM heartbeats");

/// A process knows nothing of the runs before it started, so it leaves their times in place.
const SAVE_OUTCOME: Write = Write(
    "INSERT INTO outcomes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
     ON CONFLICT (reader) DO UPDATE SET
         succeeded_at = coalesce(?2, outcomes.succeeded_at),
         new_item_at = coalesce(?3, outcomes.new_item_at),
         first_run_at = coalesce(outcomes.first_run_at, ?4),
         failed_at = ?5, reason = ?6, is_final = ?7",
);
const DELETE_OUTCOME: Write = Write("DELETE FROM outcomes WHERE reader = ?1");
const SELECT_OUTCOMES: Read = Read(
    "SELECT reader, succeeded_at, new_item_at, first_run_at, failed_at, reason, is_final
     FROM outcomes",
);

/// An event keeps failing once it has failed this often.
const MIN_REPEATED_FAILURES: u64 = 3;
const SELECT_RETRIES: Read = Read(
    "SELECT reader, source, min(due), max(CASE WHEN failures >= ?1 THEN error END)
     FROM tasks
     WHERE failures > 0
     GROUP BY reader, source",
);

/// The events of one consumer that have failed, and wait for another try.
#[derive(Default)]
pub struct Retries {
    /// When the first of them is due.
    pub next: Option<Timestamp>,
    /// For each source with an event that keeps failing, this has the error of one such event.
    pub repeated_errors: BTreeMap<String, String>,
}

struct RetriesRow {
    consumer: ConsumerId,
    source: String,
    due: Option<i64>,
    error: Option<String>,
}
impl_from_row!(RetriesRow: consumer, source, due, error);

/// The last heartbeat of a process that has not stopped cleanly since.
pub struct StoredHeartbeat {
    /// The name of the process, if it is a node of a cluster.
    pub node: Option<String>,
    pub age: Duration,
    pub heartbeat: Heartbeat,
}

struct HeartbeatRow {
    node: Option<String>,
    time: i64,
    json: String,
}
impl_from_row!(HeartbeatRow: node, time, json);

struct OutcomeRow {
    consumer: ConsumerId,
    succeeded_at: Option<i64>,
    new_item_at: Option<i64>,
    first_run_at: Option<i64>,
    failed_at: Option<i64>,
    reason: Option<String>,
    is_final: bool,
}
impl_from_row!(
    OutcomeRow: consumer, succeeded_at, new_item_at, first_run_at, failed_at, reason, is_final
);

impl Store {
    /// Replaces this process's heartbeat.
    pub async fn save_heartbeat(&self, heartbeat: &Heartbeat) -> Result<()> {
        let json = Json::of(heartbeat);
        self.transact(move |database| {
            let now = now_millis(database)?;
            database.execute(
                SAVE_HEARTBEAT,
                values![database.writer_id(), now, json.text()],
            )
        })
        .await
    }

    /// Removes this process's heartbeat, so that nobody waits for the next.
    pub async fn remove_heartbeat(&self) -> Result<()> {
        self.transact(|database| database.execute(DELETE_HEARTBEAT, values![database.writer_id()]))
            .await
    }

    /// Replaces the last outcomes of these consumers.
    pub async fn save_outcomes(&self, outcomes: Vec<(ConsumerId, LastOutcome)>) -> Result<()> {
        self.transact(move |database| {
            for (consumer, outcome) in outcomes {
                save_outcome(database, &consumer, outcome)?;
            }
            Ok(())
        })
        .await
    }
}

fn save_outcome(
    database: &dyn Database,
    consumer: &ConsumerId,
    outcome: LastOutcome,
) -> Result<()> {
    let is_sink = !consumer.is_chain();
    let consumer = StoredId::of(consumer);
    // A sink that is fine has no row, so a run without trouble costs no further sync.
    if is_sink && outcome.failure.is_none() {
        return database.execute(DELETE_OUTCOME, values![consumer]);
    }
    let failure = outcome.failure.as_ref();
    let succeeded_at = outcome.success.map(|time| time.timestamp_millis());
    let new_item_at = outcome.new_item.map(|time| time.timestamp_millis());
    let first_run_at = outcome.first_run.map(|time| time.timestamp_millis());
    let failed_at = failure.map(|failure| failure.time.timestamp_millis());
    let reason = failure.map(|failure| &failure.reason);
    let is_final = failure.is_some_and(|failure| failure.is_final);
    database.execute(
        SAVE_OUTCOME,
        values![
            consumer,
            succeeded_at,
            new_item_at,
            first_run_at,
            failed_at,
            reason,
            is_final
        ],
    )
}

/// Returns the heartbeat of each process.
pub fn read_heartbeats(database: &dyn Database) -> Result<Vec<StoredHeartbeat>> {
    let select = if database.is_shared() {
        SELECT_HEARTBEATS_OF_NODES
    } else {
        SELECT_ONLY_HEARTBEAT
    };
    let now = now_millis(database)?;
    let rows: Vec<HeartbeatRow> = database.all(select, &[])?;
    let parse = |row: HeartbeatRow| {
        Ok(StoredHeartbeat {
            node: row.node,
            age: Duration::from_millis((now - row.time).try_into().unwrap_or(0)),
            heartbeat: serde_json::from_str(&row.json)
                .context("it is damaged: a heartbeat cannot be read")?,
        })
    };
    rows.into_iter().map(parse).collect()
}

/// Returns the last outcome of each consumer that has one.
pub fn read_outcomes(database: &dyn Database) -> Result<HashMap<ConsumerId, LastOutcome>> {
    let mut outcomes = HashMap::new();
    database.each(SELECT_OUTCOMES, &[], |row: OutcomeRow| {
        let failed_at = row.failed_at.and_then(Timestamp::from_timestamp_millis);
        let outcome = LastOutcome {
            success: row.succeeded_at.and_then(Timestamp::from_timestamp_millis),
            new_item: row.new_item_at.and_then(Timestamp::from_timestamp_millis),
            first_run: row.first_run_at.and_then(Timestamp::from_timestamp_millis),
            failure: failed_at.map(|time| LastFailure {
                time,
                reason: row.reason.unwrap_or_default(),
                is_final: row.is_final,
            }),
        };
        outcomes.insert(row.consumer, outcome);
        Ok(())
    })?;
    Ok(outcomes)
}

/// Returns the retries of each consumer that has any.
pub fn read_retries(database: &dyn Database) -> Result<HashMap<ConsumerId, Retries>> {
    let mut by_consumer = HashMap::<_, Retries>::new();
    database.each(
        SELECT_RETRIES,
        values![MIN_REPEATED_FAILURES],
        |row: RetriesRow| {
            let retries = by_consumer.entry(row.consumer).or_default();
            let due = row.due.and_then(Timestamp::from_timestamp_millis);
            retries.next = retries.next.into_iter().chain(due).min();
            if let Some(error) = row.error {
                retries.repeated_errors.insert(row.source, error);
            }
            Ok(())
        },
    )?;
    Ok(by_consumer)
}

fn now_millis(database: &dyn Database) -> Result<i64> {
    let select = if database.is_shared() {
        NOW_IN_POSTGRES
    } else {
        NOW_IN_SQLITE
    };
    database.one(select, &[])
}
