//! A source's state, keys and dead letters, and the commit that stores a page.

use std::collections::HashMap;

use anyhow::{Context, Result};
use rusqlite::{OptionalExtension, Transaction, params};

use super::checksum::{seal, unseal};
use super::{Store, outbox};
use crate::json::Json;
use crate::logic::Item;
use crate::poll::{Commit, Memory, SourceState, Spool};

#[derive(Default)]
pub struct Stored {
    pub state: SourceState,
    /// Events that some sink has yet to take.
    pub undelivered: u64,
    pub dead_letters: u64,
}

#[derive(serde::Serialize)]
pub struct DeadLetter {
    pub id: i64,
    pub source: String,
    pub reason: String,
    pub event: Json,
}

impl Store {
    pub async fn load(&self, source: &str) -> Result<Memory> {
        let source = source.to_owned();
        self.transact(move |transaction| {
            let mut select =
                transaction.prepare_cached("SELECT sealed FROM sources WHERE name = ?")?;
            let state = select.query_one([&source], |row| row.get(0)).optional()?;
            let mut memory = Memory {
                state: state.map(read_state).transpose()?.unwrap_or_default(),
                ..Memory::default()
            };
            let mut select = transaction
                .prepare_cached("SELECT sealed FROM key_blocks WHERE source = ? ORDER BY id")?;
            for block in select.query_map([&source], |row| row.get(0))? {
                memory
                    .seen
                    .replay(&unseal(block?)?)
                    .context("it is damaged: the keys cannot be read")?;
            }
            Ok(memory)
        })
        .await
    }

    /// Durable when it returns. The result is the source's backlog, in bytes.
    pub async fn commit(&self, source: &str, sinks: &[String], commit: Commit) -> Result<u64> {
        let (source, sinks) = (source.to_owned(), sinks.to_owned());
        self.transact(move |transaction| apply(transaction, &source, &sinks, commit)).await
    }

    pub async fn top_of_spool(&self, source: &str) -> Result<Vec<Item>> {
        let source = source.to_owned();
        self.transact(move |transaction| {
            let mut select = transaction.prepare_cached(
                "SELECT sealed FROM spool WHERE source = ? ORDER BY id DESC LIMIT 1",
            )?;
            Ok(serde_json::from_slice(&unseal(select.query_one([source], |row| row.get(0))?)?)?)
        })
        .await
    }

    /// Every source that has stored anything.
    pub async fn overview(&self) -> Result<HashMap<String, Stored>> {
        self.transact(|transaction| {
            let mut select = transaction.prepare(
                "SELECT name, sealed, coalesce(waiting.events, 0), coalesce(dead.letters, 0) FROM sources
                 LEFT JOIN (SELECT source, sum(events) AS events FROM batches
                            WHERE id IN (SELECT batch FROM queue) GROUP BY source) AS waiting ON waiting.source = name
                 LEFT JOIN (SELECT source, count(*) AS letters FROM dead_letters GROUP BY source) AS dead
                           ON dead.source = name",
            )?;
            let rows = select.query_map([], |row| <(String, Vec<u8>, u64, u64)>::try_from(row))?;
            rows.map(|row| {
                let (name, sealed, undelivered, dead_letters) = row?;
                Ok((name, Stored { state: read_state(sealed)?, undelivered, dead_letters }))
            })
            .collect()
        })
        .await
    }

    /// The next few after the id `after`, oldest first.
    pub async fn dead_letters(&self, after: i64) -> Result<Vec<DeadLetter>> {
        self.transact(move |transaction| {
            let mut select = transaction
                .prepare_cached("SELECT id, source, reason, sealed FROM dead_letters WHERE id > ? ORDER BY id LIMIT 100")?;
            let rows = select.query_map([after], |row| row.try_into())?;
            rows.map(|row| {
                let (id, source, reason, sealed) = row?;
                Ok(DeadLetter { id, source, reason, event: Json::stored(String::from_utf8(unseal(sealed)?)?) })
            })
            .collect()
        })
        .await
    }
}

fn apply(transaction: &Transaction, source: &str, sinks: &[String], commit: Commit) -> Result<u64> {
    let mut outbox = outbox::Writer { transaction, source, sinks, queued_bytes: 0 };
    if commit.discard_unfinished {
        outbox.discard_held()?;
        transaction.prepare_cached("DELETE FROM spool WHERE source = ?")?.execute([source])?;
    }
    match commit.spool {
        Spool::Keep => 0,
        Spool::Push(items) => transaction
            .prepare_cached("INSERT INTO spool (source, sealed) VALUES (?, ?)")?
            .execute(params![source, seal(serde_json::to_vec(&items)?)])?,
        Spool::Pop => transaction
            .prepare_cached(
                "DELETE FROM spool WHERE id = (SELECT max(id) FROM spool WHERE source = ?)",
            )?
            .execute([source])?,
    };
    for (key, event) in commit.deferred {
        match event {
            Some(event) => outbox.hold(event, Some(&key))?,
            None => outbox.withdraw(&key)?,
        }
    }
    if commit.finish_poll {
        outbox.release_held()?;
    }
    for batch in commit.events {
        if commit.hold { outbox.hold(batch, None)? } else { outbox.queue(batch)? }
    }
    for letter in commit.dead_letters {
        transaction
            .prepare_cached("INSERT INTO dead_letters (source, reason, sealed) VALUES (?, ?, ?)")?
            .execute(params![source, letter.reason, seal(letter.event.text)])?;
    }
    if commit.keys.replaces_all {
        transaction.prepare_cached("DELETE FROM key_blocks WHERE source = ?")?.execute([source])?;
    }
    for block in commit.keys.blocks {
        transaction
            .prepare_cached("INSERT INTO key_blocks (source, sealed) VALUES (?, ?)")?
            .execute(params![source, seal(block)])?;
    }
    let mut save = transaction.prepare_cached(
        "INSERT INTO sources (name, backlog, sealed) VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET backlog = backlog + ?2, sealed = ?3 RETURNING backlog",
    )?;
    Ok(save.query_one(
        params![source, outbox.queued_bytes, seal(serde_json::to_vec(&commit.state)?)],
        |row| row.get(0),
    )?)
}

fn read_state(sealed: Vec<u8>) -> Result<SourceState> {
    serde_json::from_slice(&unseal(sealed)?)
        .context("it is damaged: a source's state cannot be read")
}
