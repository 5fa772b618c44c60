//! An [`Overview`] sums up the whole store for the status command and the web page, with a
//! [`SourceOverview`] for each source and a [`ConsumerBacklog`] for each consumer.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::scopes::parse_state;
use super::sql::{Database, Read, impl_from_row};
use super::{Store, outbox, state_changes};
use crate::base::json::Json;
use crate::model::ids::{ConsumerId, WorkId};
use crate::model::state::{SourceState, StateChange};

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
const COUNT_DEAD_LETTERS: Read =
    Read("SELECT source, reader, count(*) FROM dead_letters GROUP BY source, reader");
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
}

/// A row of [`COUNT_DEAD_LETTERS`].
struct LetterCount {
    source: String,
    consumer: Option<ConsumerId>,
    letters: u64,
}
impl_from_row!(LetterCount: source, consumer, letters);

impl Store {
    /// Returns a summary of the whole store.
    pub async fn overview(&self) -> Result<Overview> {
        self.transact(Overview::read).await
    }
}

impl Overview {
    fn read(database: &dyn Database) -> Result<Self> {
        let mut overview = Self::default();
        database.each(SELECT_SOURCE_STATES, &[], |(source, blob)| {
            overview.source_entry(source).set_state(&parse_state(blob)?);
            Ok(())
        })?;
        overview.add_pending_backfills(database)?;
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
        Ok(overview)
    }

    /// Shows a backfill from the moment that it is asked for, even if no poller is running.
    fn add_pending_backfills(&mut self, database: &dyn Database) -> Result<()> {
        for (source, change) in state_changes::pending(database)? {
            let stored = self.source_entry(source);
            let mut state = stored.state();
            let windows = &mut state.windows;
            match change {
                StateChange::Backfill(request) => {
                    windows.get_or_insert_default().add_backfill(request)
                }
                StateChange::CancelBackfills => windows.get_or_insert_default().backfills.clear(),
                StateChange::SetWatermark(_)
                | StateChange::Reset
                | StateChange::Resync(_)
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
            self.source_entry(count.source).dead_letters += count.letters;
            if let Some(consumer) = count.consumer {
                self.consumers.entry(consumer).or_default().dead_letters += count.letters;
            }
        }
        Ok(())
    }

    fn source_entry(&mut self, source: String) -> &mut SourceOverview {
        self.sources.entry(source).or_default()
    }
}
