//! All sources and readers at a glance.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::sources::read_state;
use super::{Store, outbox};
use crate::poll::SourceState;

#[derive(Default)]
pub struct Overview {
    /// All that have stored anything.
    pub sources: HashMap<String, Box<Stored>>,
    pub readers: BTreeMap<String, Waiting>,
    /// With shared state: the name of the node that holds each piece of work, and of every node.
    pub holders: HashMap<String, String>,
    pub nodes: Vec<String>,
}

#[derive(Default)]
pub struct Stored {
    pub state: SourceState,
    /// Events that some reader has yet to take.
    pub undelivered: u64,
    pub dead_letters: u64,
    pub is_paused: bool,
}

#[derive(Default, Clone, Copy)]
pub struct Waiting {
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
            for (reader, events) in outbox::undelivered(database)? {
                all.readers.entry(reader).or_default().events = events;
            }
            let sql = "SELECT source, reader, count(*) FROM dead_letters GROUP BY source, reader";
            for (source, reader, letters) in database.all::<(String, Option<String>, u64)>(sql, &[])? {
                all.sources.entry(source).or_default().dead_letters += letters;
                reader.into_iter().for_each(|reader| all.readers.entry(reader).or_default().dead_letters += letters);
            }
            for source in database.all("SELECT source FROM controls WHERE is_paused = 1", &[])? {
                all.sources.entry(source).or_default().is_paused = true;
            }
            if database.node().is_some() {
                let sql = "SELECT work, name FROM leases JOIN nodes ON id = node WHERE expires > clock_timestamp()";
                all.holders.extend(database.all::<(String, String)>(sql, &[])?);
                all.nodes = database.all("SELECT name FROM nodes WHERE expires > clock_timestamp() ORDER BY id", &[])?;
            }
            Ok(all)
        })
        .await
    }
}
