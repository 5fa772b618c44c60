//! An [`Overview`] sums up the whole store for the status command and the web page, with a
//! [`SourceOverview`] for each source and a [`ConsumerBacklog`] for each consumer.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::scopes::parse_state;
use super::sql::{Database, Read, impl_from_row, values};
use super::status::{self, Retries, StoredHeartbeat};
use super::{Store, held_deletions, outbox, state_changes};
use crate::base::json::Json;
use crate::base::time::Timestamp;
use crate::model::ids::{ConsumerId, WorkId};
use crate::model::state::{SourceState, StateChange};
use crate::model::status::LastOutcome;

/// This leaves out the scopes that a chain has for each parent.
const SELECT_SOURCE_STATES: Read =
    Read("SELECT scope, sealed FROM scopes WHERE scope NOT LIKE '%/%'");
const COUNT_UNDELIVERED_BY_SOURCE: Read = Read(
    "SELECT source, CAST(sum(events) AS BIGINT)
     FROM batches
     WHERE id IN (SELECT batch FROM queue)
     GROUP BY source
     UNION ALL
     SELECT source, count(*) FROM tasks GROUP BY source",
);
const SELECT_AWAITED_SINKS: Read = Read(
    "SELECT source, reader FROM queue JOIN batches ON batches.id = batch WHERE reader IN LIST(?1)
     UNION
     SELECT source, reader FROM tasks WHERE reader IN LIST(?1)
     ORDER BY reader",
);
const COUNT_DEAD_LETTERS: Read =
    Read("SELECT source, reader, count(*), max(time) FROM dead_letters GROUP BY source, reader");
const SELECT_PAUSED: Read = Read("SELECT source FROM controls WHERE is_paused = 1");
const SELECT_LEASE_HOLDERS: Read = Read(
    "SELECT work, name
     FROM leases JOIN nodes ON id = node
     WHERE expires > clock_timestamp()",
);
const SELECT_LIVE_NODES: Read =
    Read("SELECT name FROM nodes WHERE expires > clock_timestamp() ORDER BY id");

/// A summary of all sources, consumers and nodes.
#[derive(Default)]
pub struct Overview {
    /// This has every source that has stored anything.
    pub sources: HashMap<String, SourceOverview>,
    /// This has every consumer with undelivered events or dead letters.
    pub consumers: BTreeMap<ConsumerId, ConsumerBacklog>,
    /// In a cluster, this names the node that holds each piece of work.
    pub holders: HashMap<WorkId, String>,
    /// In a cluster, this names every live node.
    pub nodes: Vec<String>,
    /// This has every process that is running, or has not stopped cleanly.
    pub heartbeats: Vec<StoredHeartbeat>,
    /// Whether the state is in format 1, whose processes store no heartbeat.
    pub lacks_heartbeats: bool,
    pub outcomes: HashMap<ConsumerId, LastOutcome>,
    pub retries: HashMap<ConsumerId, Retries>,
    /// By source, this has when the newest of its items that a hook failed on was set aside.
    pub newest_set_aside: HashMap<String, Timestamp>,
    /// By source, this has the sinks that its events wait for. Sinks that are fine are left out.
    pub awaited_sinks: HashMap<String, Vec<ConsumerId>>,
    /// This has every chain in which `max_deletes` holds deletions back, and their number.
    pub held_deletions: HashMap<String, u64>,
}

/// A summary of what is stored for one source.
#[derive(Default)]
pub struct SourceOverview {
    /// Its state as JSON, which takes a third of the memory.
    state: Option<Box<[u8]>>,
    /// The number of its events that some consumer has yet to take.
    pub undelivered: u64,
    pub dead_letters: u64,
    pub is_paused: bool,
}

impl SourceOverview {
    /// Returns the source's state.
    pub fn state(&self) -> SourceState {
        let parse = |json: &[u8]| serde_json::from_slice(json).expect("it has been parsed before");
        self.state.as_deref().map(parse).unwrap_or_default()
    }

    fn set_state(&mut self, state: &SourceState) {
        self.state = Some(Json::of(state).text().as_bytes().into());
    }
}

/// How many events one consumer has yet to take, and how many it has failed on.
#[derive(Default, Clone, Copy)]
pub struct ConsumerBacklog {
    pub events: u64,
    pub dead_letters: u64,
    /// When the newest of the dead letters was made.
    pub newest_letter: Option<Timestamp>,
}

/// A row of [`COUNT_DEAD_LETTERS`].
struct LetterCount {
    source: String,
    consumer: Option<ConsumerId>,
    letters: u64,
    newest: String,
}
impl_from_row!(LetterCount: source, consumer, letters, newest);

impl Store {
    /// Returns a summary of the whole store.
    pub async fn overview(&self) -> Result<Overview> {
        self.transact(Overview::read).await
    }
}

impl Overview {
    /// Returns what is stored for a source, which may be nothing.
    pub fn source(&self, name: &str) -> &SourceOverview {
        static NOTHING: SourceOverview = SourceOverview {
            state: None,
            undelivered: 0,
            dead_letters: 0,
            is_paused: false,
        };
        self.sources.get(name).unwrap_or(&NOTHING)
    }

    /// Returns what is stored for a consumer, which may be nothing.
    pub fn backlog_of(&self, consumer: &ConsumerId) -> ConsumerBacklog {
        self.consumers.get(consumer).copied().unwrap_or_default()
    }

    fn read(database: &dyn Database) -> Result<Self> {
        let mut overview = Self::default();
        database.each(SELECT_SOURCE_STATES, &[], |(source, blob)| {
            overview.source_entry(source).set_state(&parse_state(blob)?);
            Ok(())
        })?;
        overview.add_pending_requests(database)?;
        overview.count_undelivered(database)?;
        overview.count_dead_letters(database)?;
        for source in database.all(SELECT_PAUSED, &[])? {
            overview.source_entry(source).is_paused = true;
        }
        if database.is_shared() {
            let holders: Vec<(WorkId, String)> = database.all(SELECT_LEASE_HOLDERS, &[])?;
            overview.holders.extend(holders);
            overview.nodes = database.all(SELECT_LIVE_NODES, &[])?;
        }
        // Format 1 lacks these tables, and a command that only reads does not migrate.
        overview.lacks_heartbeats = !database.has_table("heartbeats")?;
        if !overview.lacks_heartbeats {
            overview.heartbeats = status::read_heartbeats(database)?;
            overview.outcomes = status::read_outcomes(database)?;
            overview.retries = status::read_retries(database)?;
            overview.held_deletions = held_deletions::by_source(database)?;
            overview.find_awaited_sinks(database)?;
        }
        Ok(overview)
    }

    fn find_awaited_sinks(&mut self, database: &dyn Database) -> Result<()> {
        let with_failure = self.outcomes.keys().filter_map(ConsumerId::sink);
        let mut sinks: Vec<_> = with_failure.map(String::from).collect();
        for stored in &self.heartbeats {
            sinks.extend(stored.heartbeat.sinks.keys().cloned());
        }
        if sinks.is_empty() {
            return Ok(());
        }
        database.each(SELECT_AWAITED_SINKS, values![sinks], |(source, sink)| {
            self.awaited_sinks.entry(source).or_default().push(sink);
            Ok(())
        })
    }

    /// Shows a backfill or a resync from the moment that it is asked for, even if no poller is running.
    fn add_pending_requests(&mut self, database: &dyn Database) -> Result<()> {
        for (source, change) in state_changes::pending(database)? {
            let stored = self.source_entry(source);
            let mut state = stored.state();
            let windows = &mut state.windows;
            match change {
                StateChange::Backfill(request) => {
                    windows.get_or_insert_default().add_backfill(request)
                }
                StateChange::CancelBackfills => windows.get_or_insert_default().backfills.clear(),
                StateChange::Resync(request) => state.listings.request_resync(request),
                StateChange::SetWatermark(_)
                | StateChange::Reset
                | StateChange::BackfillChain(_) => {}
            }
            stored.set_state(&state);
        }
        Ok(())
    }

    fn count_undelivered(&mut self, database: &dyn Database) -> Result<()> {
        let by_source: Vec<(String, u64)> = database.all(COUNT_UNDELIVERED_BY_SOURCE, &[])?;
        for (source, events) in by_source {
            self.source_entry(source).undelivered += events;
        }
        for (consumer, events) in outbox::count_undelivered(database)? {
            self.consumers.entry(consumer).or_default().events = events;
        }
        Ok(())
    }

    fn count_dead_letters(&mut self, database: &dyn Database) -> Result<()> {
        let counts: Vec<LetterCount> = database.all(COUNT_DEAD_LETTERS, &[])?;
        for count in counts {
            let newest = count.newest.parse().ok();
            if let Some(consumer) = count.consumer {
                let backlog = self.consumers.entry(consumer).or_default();
                backlog.dead_letters += count.letters;
                backlog.newest_letter = backlog.newest_letter.max(newest);
            } else if let Some(newest) = newest {
                self.newest_set_aside.insert(count.source.clone(), newest);
            }
            self.source_entry(count.source).dead_letters += count.letters;
        }
        Ok(())
    }

    fn source_entry(&mut self, source: String) -> &mut SourceOverview {
        self.sources.entry(source).or_default()
    }
}
