//! All sources and readers at a glance.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::sources::read_state;
use super::{Store, outbox};
use crate::model::ids::{ConsumerId, WorkId};
use crate::model::state::SourceState;

#[derive(Default)]
pub struct Overview {
    /// All that have stored anything.
    pub sources: HashMap<String, Box<SourceOverview>>,
    pub consumers: BTreeMap<ConsumerId, ConsumerBacklog>,
    /// With shared state: the name of the node that holds each piece of work, and of every node.
    pub holders: HashMap<WorkId, String>,
    pub nodes: Vec<String>,
}

#[derive(Default)]
pub struct SourceOverview {
    pub state: SourceState,
    /// Events that some reader has yet to take.
    pub undelivered: u64,
    pub dead_letters: u64,
    pub is_paused: bool,
}

#[derive(Default, Clone, Copy)]
pub struct ConsumerBacklog {
    pub events: u64,
    pub dead_letters: u64,
}

impl Store {
    pub async fn overview(&self) -> Result<Overview> {
        self.transact(|database| {
            let mut all = Overview::default();
            database.each("SELECT scope, sealed FROM scopes WHERE scope NOT LIKE '%/%'", &[], |(source, sealed)| {
                all.sources.entry(source).or_default().state = read_state(sealed)?;
                Ok(())
            })?;
            let sql = "SELECT source, CAST(sum(events) AS BIGINT) FROM batches WHERE id IN (SELECT batch FROM queue) GROUP BY source
                UNION ALL SELECT source, count(*) FROM tasks GROUP BY source";
            for (source, events) in database.all::<(String, u64)>(sql, &[])? {
                all.sources.entry(source).or_default().undelivered += events;
            }
            for (consumer, events) in outbox::undelivered(database)? {
                all.consumers.entry(consumer).or_default().events = events;
            }
            let sql = "SELECT source, reader, count(*) FROM dead_letters GROUP BY source, reader";
            for (source, consumer, letters) in database.all::<(String, Option<ConsumerId>, u64)>(sql, &[])? {
                all.sources.entry(source).or_default().dead_letters += letters;
                consumer.into_iter().for_each(|consumer| all.consumers.entry(consumer).or_default().dead_letters += letters);
            }
            for source in database.all("SELECT source FROM controls WHERE is_paused = 1", &[])? {
                all.sources.entry(source).or_default().is_paused = true;
            }
            if database.node().is_some() {
                let sql = "SELECT work, name FROM leases JOIN nodes ON id = node WHERE expires > clock_timestamp()";
                all.holders.extend(database.all::<(WorkId, String)>(sql, &[])?);
                all.nodes = database.all("SELECT name FROM nodes WHERE expires > clock_timestamp() ORDER BY id", &[])?;
            }
            Ok(all)
        })
        .await
    }
}
