//! A source's state and keys, and the commit that stores a page.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension, params};

use super::checksum::{seal, unseal};
use super::{Store, execute, outbox, tasks};
use crate::poll::{Commit, Memory, SourceState, Spool, SpooledPage, Status};

/// Whose commit it is, and where its events go.
pub struct Target {
    pub source: String,
    pub scope: String,
    pub readers: Vec<String>,
    /// For a run of a chain.
    pub run: Option<Run>,
}

pub struct Run {
    /// Settled in the run's last commit, so that a crash cannot repeat a finished run.
    pub task: i64,
    /// Whether the scope's state goes too, having nothing that a later run could use.
    pub leaves_nothing: bool,
}

#[derive(Default)]
pub struct Stored {
    pub state: SourceState,
    /// Events that some reader has yet to take.
    pub undelivered: u64,
    pub dead_letters: u64,
}

impl Store {
    pub async fn load(&self, scope: &str) -> Result<Memory> {
        let scope = scope.to_owned();
        self.transact(move |database| {
            let mut memory = Memory { state: state_of(database, &scope)?, ..Memory::default() };
            let mut select = database
                .prepare_cached("SELECT sealed FROM key_blocks WHERE scope = ? ORDER BY id")?;
            for block in select.query_map([&scope], |row| row.get(0))? {
                memory
                    .seen
                    .replay(&unseal(block?)?)
                    .context("it is damaged: the keys cannot be read")?;
            }
            memory.backlog =
                outbox::backlog(database, scope.split('/').next().unwrap_or_default())?;
            Ok(memory)
        })
        .await
    }

    pub async fn state(&self, scope: &str) -> Result<SourceState> {
        let scope = scope.to_owned();
        self.transact(move |database| state_of(database, &scope)).await
    }

    /// Durable when it returns. The result is the source's backlog, in bytes.
    pub async fn commit(
        &self,
        target: &Arc<Target>,
        commits: impl Into<Vec<Commit>>,
    ) -> Result<u64> {
        let (target, commits) = (target.clone(), commits.into());
        self.transact(move |database| {
            commits.into_iter().try_for_each(|commit| apply(database, &target, commit))?;
            outbox::backlog(database, &target.source)
        })
        .await
    }

    pub async fn top_of_spool(&self, scope: &str) -> Result<SpooledPage> {
        let scope = scope.to_owned();
        self.transact(move |database| {
            let mut select = database.prepare_cached(
                "SELECT sealed FROM spool WHERE scope = ? ORDER BY id DESC LIMIT 1",
            )?;
            Ok(serde_json::from_slice(&unseal(select.query_one([scope], |row| row.get(0))?)?)?)
        })
        .await
    }

    /// Releases the events of a source that is `waiting`. Returns the status that it had.
    pub async fn complete(&self, target: Target) -> Result<Status> {
        self.transact(move |database| {
            let state = state_of(database, &target.scope)?;
            let status = state.status;
            if status == Status::Waiting {
                apply(
                    database,
                    &target,
                    Commit {
                        finish_poll: true,
                        state: SourceState { status: Status::Done, ..state },
                        ..Commit::default()
                    },
                )?;
            }
            Ok(status)
        })
        .await
    }

    /// Forgets a source's watermark, keys and unfinished poll, for every parent key too.
    pub async fn reset(&self, source: &str) -> Result<()> {
        let source = source.to_owned();
        self.transact(move |database| {
            // `0` is the character after `/`.
            let mut select = database.prepare("SELECT scope FROM scopes WHERE scope = ?1 OR (scope > ?1 || '/' AND scope < ?1 || '0')")?;
            let scopes = select.query_map([source], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()?;
            scopes.iter().try_for_each(|scope| forget(database, scope))
        })
        .await
    }

    /// Every source that has stored anything.
    pub async fn overview(&self) -> Result<HashMap<String, Stored>> {
        self.transact(|database| {
            let mut all = HashMap::<String, Stored>::new();
            for row in database.prepare("SELECT scope, sealed FROM scopes WHERE instr(scope, '/') = 0")?.query_map([], |row| row.try_into())? {
                let (source, sealed) = row?;
                all.entry(source).or_default().state = read_state(sealed)?;
            }
            let counts = "SELECT source, sum(events), 0 FROM batches WHERE id IN (SELECT batch FROM queue) GROUP BY source
                          UNION ALL SELECT source, count(*), 0 FROM tasks GROUP BY source
                          UNION ALL SELECT source, 0, count(*) FROM dead_letters GROUP BY source";
            for row in database.prepare(counts)?.query_map([], |row| <(String, u64, u64)>::try_from(row))? {
                let (source, undelivered, dead) = row?;
                let stored = all.entry(source).or_default();
                (stored.undelivered, stored.dead_letters) = (stored.undelivered + undelivered, stored.dead_letters + dead);
            }
            Ok(all)
        })
        .await
    }
}

fn apply(database: &Connection, target: &Target, commit: Commit) -> Result<()> {
    let (scope, context) = (&*target.scope, commit.context.as_deref());
    let outbox =
        outbox::Writer { database, source: &target.source, readers: &target.readers, context };
    if commit.discard_unfinished {
        discard_unfinished(database, scope)?;
    }
    match commit.spool {
        Spool::Keep => 0,
        Spool::Push(page) => execute(
            database,
            "INSERT INTO spool (scope, sealed) VALUES (?, ?)",
            params![scope, seal(serde_json::to_vec(&page)?)],
        )?,
        Spool::Pop => execute(
            database,
            "DELETE FROM spool WHERE id = (SELECT max(id) FROM spool WHERE scope = ?)",
            [scope],
        )?,
    };
    for (key, event) in commit.deferred {
        match event {
            Some(event) => outbox.hold(scope, event, Some(&key))?,
            None => outbox.withdraw(scope, &key)?,
        }
    }
    if commit.finish_poll {
        outbox.release_held(scope)?;
    }
    for batch in commit.events {
        if commit.hold { outbox.hold(scope, batch, None)? } else { outbox.queue(batch)? }
    }
    for letter in commit.dead_letters {
        let values = params![target.source, letter.reason, context, seal(letter.event.text)];
        execute(
            database,
            "INSERT INTO dead_letters (source, reason, context, sealed) VALUES (?, ?, ?, ?)",
            values,
        )?;
    }
    if commit.keys.replaces_all {
        execute(database, "DELETE FROM key_blocks WHERE scope = ?", [scope])?;
    }
    for block in commit.keys.blocks {
        execute(
            database,
            "INSERT INTO key_blocks (scope, sealed) VALUES (?, ?)",
            params![scope, seal(block)],
        )?;
    }
    let save = "INSERT INTO scopes VALUES (?1, ?2) ON CONFLICT DO UPDATE SET sealed = ?2";
    execute(database, save, params![scope, seal(serde_json::to_vec(&commit.state)?)])?;
    if let Some(run) = target.run.as_ref().filter(|_| commit.is_success_for_good) {
        tasks::finish(database, run.task, true)?;
        if run.leaves_nothing {
            forget(database, scope)?;
        }
    }
    Ok(())
}

fn discard_unfinished(database: &Connection, scope: &str) -> Result<()> {
    let statements = [
        "DELETE FROM batches WHERE id IN (SELECT batch FROM held WHERE scope = ?)",
        "DELETE FROM held WHERE scope = ?",
        "DELETE FROM spool WHERE scope = ?",
    ];
    statements.iter().try_for_each(|sql| execute(database, sql, [scope]).map(drop))
}

fn forget(database: &Connection, scope: &str) -> Result<()> {
    discard_unfinished(database, scope)?;
    execute(database, "DELETE FROM key_blocks WHERE scope = ?", [scope])?;
    execute(database, "DELETE FROM scopes WHERE scope = ?", [scope]).map(drop)
}

fn state_of(database: &Connection, scope: &str) -> Result<SourceState> {
    let sealed = database
        .prepare_cached("SELECT sealed FROM scopes WHERE scope = ?")?
        .query_one([scope], |row| row.get(0));
    Ok(sealed.optional()?.map(read_state).transpose()?.unwrap_or_default())
}

fn read_state(sealed: Vec<u8>) -> Result<SourceState> {
    serde_json::from_slice(&unseal(sealed)?)
        .context("it is damaged: a source's state cannot be read")
}
