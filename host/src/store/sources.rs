//! A source's state and keys, and the commit that stores a page.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::checksum::{seal, unseal};
use super::sql::{Database, values};
use super::{Store, dead, outbox, tasks};
use crate::blocking;
use crate::poll::{Commit, Memory, SourceState, Spool, SpooledPage, Status, chain_reader};

/// The source `?1`, and its scopes in a chain. `0` is the character after `/`.
pub(super) const SCOPES_OF_SOURCE: &str =
    "(scope = ?1 OR (scope > ?1 || '/' AND scope < ?1 || '0'))";

/// One transaction reads about this many bytes of a source's keys.
const KEY_BYTES_AT_ONCE: u64 = 2 << 20;
/// Replaying fewer bytes of keys is quicker than moving to another thread for it.
const FEW_KEY_BYTES: usize = 64 << 10;
const NEXT_BLOCK_SIZES: &str =
    "SELECT id, length(sealed) FROM key_blocks WHERE scope = ?1 AND id > ?2 ORDER BY id LIMIT ?3";
const BLOCKS: &str =
    "SELECT sealed FROM key_blocks WHERE scope = ?1 AND id > ?2 AND id <= ?3 ORDER BY id";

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

impl Store {
    /// Reads the keys a part at a time and replays them here, so that the store's thread goes on
    /// serving the other sources.
    pub async fn load(&self, scope: &str) -> Result<Box<Memory>> {
        let name = scope.to_owned();
        let (state, backlog, mut part) = self
            .transact(move |database| {
                let backlog =
                    outbox::backlog(database, name.split('/').next().unwrap_or_default())?;
                Ok((state_of(database, &name)?, backlog, KeyBlocks::read(database, &name, 0)?))
            })
            .await?;
        let mut memory = Box::new(Memory { state, backlog, ..Memory::default() });
        loop {
            let is_small = part.blocks.iter().map(Vec::len).sum::<usize>() < FEW_KEY_BYTES;
            let replay = move || {
                part.blocks
                    .into_iter()
                    .try_for_each(|block| memory.seen.replay(&unseal(block)?, None))?;
                anyhow::Ok(memory)
            };
            let replayed = if is_small { replay() } else { blocking::apart(replay).await? };
            memory = replayed
                .with_context(|| format!("{}: the keys cannot be read", self.0.location))?;
            let Some(after) = part.more_after else { return Ok(memory) };
            let name = scope.to_owned();
            part = self.transact(move |database| KeyBlocks::read(database, &name, after)).await?;
        }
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
        let (scope, sql) = (
            scope.to_owned(),
            "SELECT sealed FROM spool WHERE scope = ?1 ORDER BY id DESC LIMIT 1",
        );
        self.transact(move |database| {
            Ok(serde_json::from_slice(&unseal(database.one(sql, values![scope])?)?)?)
        })
        .await
    }

    /// Releases the events of a source that is `waiting`. Returns the status that it had.
    pub async fn complete(&self, target: Target) -> Result<Status> {
        self.transact(move |database| {
            database.lock(&format!("complete {}", target.scope))?;
            let state = state_of(database, &target.scope)?;
            let status = state.status;
            if status == Status::Waiting {
                let state = SourceState { status: Status::Done, ..state };
                apply(database, &target, Commit { finish_poll: true, state, ..Commit::default() })?;
            }
            Ok(status)
        })
        .await
    }

    /// Notes what a finished wait was for, where the release that finished it did not.
    pub async fn adopt_subject(&self, scope: &str, subject: &str) -> Result<()> {
        let (scope, wait_subject) = (scope.to_owned(), Some(subject.to_owned()));
        self.transact(move |database| {
            // `poller complete` may be changing the status at this moment.
            database.lock(&format!("complete {scope}"))?;
            save_state(
                database,
                &scope,
                &SourceState { wait_subject, ..state_of(database, &scope)? },
            )
        })
        .await
    }

    /// Forgets a source's watermark, keys and unfinished poll, for every parent key too.
    pub async fn reset(&self, source: &str) -> Result<()> {
        let source = source.to_owned();
        self.transact(move |database| {
            let scopes: Vec<String> = database.all(
                &format!("SELECT scope FROM scopes WHERE {SCOPES_OF_SOURCE}"),
                values![source],
            )?;
            scopes.iter().try_for_each(|scope| forget(database, scope))
        })
        .await
    }
}

/// A part of a source's log of keys.
struct KeyBlocks {
    blocks: Vec<Vec<u8>>,
    /// The id of the last of them, if others may follow.
    more_after: Option<i64>,
}

impl KeyBlocks {
    fn read(database: &dyn Database, scope: &str, after: i64) -> Result<Self> {
        const MAX_BLOCKS: usize = 1000;
        let sizes: Vec<(i64, u64)> =
            database.all(NEXT_BLOCK_SIZES, values![scope, after, MAX_BLOCKS])?;
        let (mut last, mut bytes) = (None, 0);
        for (id, size) in &sizes {
            last = Some(*id);
            bytes += size;
            if bytes >= KEY_BYTES_AT_ONCE {
                break;
            }
        }
        let may_have_more = bytes >= KEY_BYTES_AT_ONCE || sizes.len() == MAX_BLOCKS;
        let blocks = match last {
            Some(last) => database.all(BLOCKS, values![scope, after, last])?,
            None => Vec::new(),
        };
        Ok(Self { blocks, more_after: last.filter(|_| may_have_more) })
    }
}

fn apply(database: &dyn Database, target: &Target, commit: Commit) -> Result<()> {
    let (scope, context) = (&*target.scope, commit.context.as_deref());
    let outbox =
        outbox::Writer { database, source: &target.source, readers: &target.readers, context };
    if commit.discard_unfinished {
        discard_unfinished(database, scope)?;
    }
    match commit.spool {
        Spool::Keep => {}
        Spool::Push(page) => database.execute(
            "INSERT INTO spool (scope, sealed) VALUES (?1, ?2)",
            values![scope, seal(serde_json::to_vec(&page)?)],
        )?,
        Spool::Pop => database.execute(
            "DELETE FROM spool WHERE id = (SELECT max(id) FROM spool WHERE scope = ?1)",
            values![scope],
        )?,
    }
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
        let sql = "INSERT INTO dead_letters (source, time, reason, context, sealed) VALUES (?1, ?2, ?3, ?4, ?5)";
        dead::add(
            database,
            sql,
            values![target.source, dead::now(), letter.reason, context, seal(letter.event.text)],
        )?;
    }
    if commit.keys.replaces_all {
        database.execute("DELETE FROM key_blocks WHERE scope = ?1", values![scope])?;
    }
    for block in commit.keys.blocks {
        database.execute(
            "INSERT INTO key_blocks (scope, sealed) VALUES (?1, ?2)",
            values![scope, seal(block)],
        )?;
    }
    save_state(database, scope, &commit.state)?;
    if let Some(run) = target.run.as_ref().filter(|_| commit.is_success_for_good) {
        database.lock(&chain_reader(&target.source))?;
        tasks::finish(database, &[run.task], true)?;
        if run.leaves_nothing {
            forget(database, scope)?;
        }
    }
    Ok(())
}

pub(super) fn discard_unfinished(database: &dyn Database, scope: &str) -> Result<()> {
    let statements = [
        "DELETE FROM batches WHERE id IN (SELECT batch FROM held WHERE scope = ?1)",
        "DELETE FROM held WHERE scope = ?1",
        "DELETE FROM spool WHERE scope = ?1",
    ];
    statements.iter().try_for_each(|sql| database.execute(sql, values![scope]))
}

pub(super) fn forget(database: &dyn Database, scope: &str) -> Result<()> {
    discard_unfinished(database, scope)?;
    database.execute("DELETE FROM key_blocks WHERE scope = ?1", values![scope])?;
    database.execute("DELETE FROM scopes WHERE scope = ?1", values![scope])
}

pub(super) fn save_state(database: &dyn Database, scope: &str, state: &SourceState) -> Result<()> {
    let sql = "INSERT INTO scopes VALUES (?1, ?2) ON CONFLICT (scope) DO UPDATE SET sealed = ?2";
    database.execute(sql, values![scope, seal(serde_json::to_vec(state)?)])
}

pub(super) fn state_of(database: &dyn Database, scope: &str) -> Result<SourceState> {
    let sealed = database.optional("SELECT sealed FROM scopes WHERE scope = ?1", values![scope])?;
    Ok(sealed.map(read_state).transpose()?.unwrap_or_default())
}

pub(super) fn read_state(sealed: Vec<u8>) -> Result<SourceState> {
    serde_json::from_slice(&unseal(sealed)?)
        .context("it is damaged: a source's state cannot be read")
}
