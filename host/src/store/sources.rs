//! A source's state and keys, and the commit that stores a page.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::checksum::{append_crc, strip_crc};
use super::sql::{Database, values};
use super::{Store, dead, outbox, tasks};
use crate::model::commit::{Commit, CommitTarget, Spool, SpooledPage};
use crate::model::ids::{ConsumerId, Scope};
use crate::model::state::{SourceState, WaitStatus};

/// The source `?1`, and its scopes in a chain. `0` is the character after `/`.
pub(super) const SCOPES_OF_SOURCE: &str =
    "(scope = ?1 OR (scope > ?1 || '/' AND scope < ?1 || '0'))";

/// One transaction reads about this many bytes of a source's keys.
const KEY_BYTES_AT_ONCE: u64 = 2 << 20;

const NEXT_BLOCK_SIZES: &str =
    "SELECT id, length(sealed) FROM key_blocks WHERE scope = ?1 AND id > ?2 ORDER BY id LIMIT ?3";
const BLOCKS: &str =
    "SELECT sealed FROM key_blocks WHERE scope = ?1 AND id > ?2 AND id <= ?3 ORDER BY id";

/// What a poll needs to start, apart from the later parts of the keys.
pub struct ScopeHead {
    pub state: SourceState,
    /// The bytes of the source's undelivered events and dead letters.
    pub backlog: u64,
    pub keys: KeyBlocks,
}

impl Store {
    /// Returns a scope's state and the first part of its keys. The keys are read a part at a time, so
    /// that the store's thread goes on serving the other sources.
    pub async fn load(&self, scope: &Scope) -> Result<ScopeHead> {
        let source = scope.source.clone();
        let scope = scope.to_string();
        self.transact(move |database| {
            Ok(ScopeHead {
                state: state_of(database, &scope)?,
                backlog: outbox::backlog(database, &source)?,
                keys: KeyBlocks::read(database, &scope, 0)?,
            })
        })
        .await
    }

    /// Returns the part of a scope's keys that follows `after`, which is from [`KeyBlocks::more_after`].
    pub async fn more_keys(&self, scope: &Scope, after: i64) -> Result<KeyBlocks> {
        let scope = scope.to_string();
        self.transact(move |database| KeyBlocks::read(database, &scope, after))
            .await
    }

    pub async fn state(&self, scope: &Scope) -> Result<SourceState> {
        let scope = scope.to_string();
        self.transact(move |database| state_of(database, &scope))
            .await
    }

    /// Durable when it returns. The result is the source's backlog, in bytes.
    pub async fn commit(
        &self,
        target: &Arc<CommitTarget>,
        commits: impl Into<Vec<Commit>>,
    ) -> Result<u64> {
        let (target, commits) = (target.clone(), commits.into());
        self.transact(move |database| {
            commits
                .into_iter()
                .try_for_each(|commit| apply(database, &target, commit))?;
            outbox::backlog(database, &target.scope.source)
        })
        .await
    }

    pub async fn top_of_spool(&self, scope: &Scope) -> Result<SpooledPage> {
        let (scope, sql) = (
            scope.to_string(),
            "SELECT sealed FROM spool WHERE scope = ?1 ORDER BY id DESC LIMIT 1",
        );
        self.transact(move |database| {
            Ok(serde_json::from_slice(&strip_crc(
                database.one(sql, values![scope])?,
            )?)?)
        })
        .await
    }

    /// Releases the events of a source that is `waiting`. Returns the status that it had.
    pub async fn complete(&self, target: CommitTarget) -> Result<WaitStatus> {
        self.transact(move |database| {
            database.lock(&format!("complete {}", target.scope))?;
            let state = state_of(database, &target.scope.to_string())?;
            let status = state.status;
            if status == WaitStatus::Waiting {
                let state = SourceState {
                    status: WaitStatus::Done,
                    ..state
                };
                apply(
                    database,
                    &target,
                    Commit {
                        finish_poll: true,
                        state,
                        ..Commit::default()
                    },
                )?;
            }
            Ok(status)
        })
        .await
    }

    /// Notes what a finished wait was for, where the release that finished it did not.
    pub async fn adopt_subject(&self, scope: &Scope, subject: &str) -> Result<()> {
        let (scope, wait_subject) = (scope.to_string(), Some(subject.to_owned()));
        self.transact(move |database| {
            // `poller complete` may be changing the status at this moment.
            database.lock(&format!("complete {scope}"))?;
            save_state(
                database,
                &scope,
                &SourceState {
                    wait_subject,
                    ..state_of(database, &scope)?
                },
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
pub struct KeyBlocks {
    blocks: Vec<Vec<u8>>,
    /// The id of the last of them, if others may follow.
    pub more_after: Option<i64>,
}

impl KeyBlocks {
    /// Returns the bytes of the blocks.
    pub fn size(&self) -> usize {
        self.blocks.iter().map(Vec::len).sum()
    }

    /// Returns the blocks in order. Their checksums are verified here, off the store's thread.
    pub fn into_blocks(self) -> impl Iterator<Item = Result<Vec<u8>>> {
        self.blocks.into_iter().map(strip_crc)
    }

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
        Ok(Self {
            blocks,
            more_after: last.filter(|_| may_have_more),
        })
    }
}

fn apply(database: &dyn Database, target: &CommitTarget, commit: Commit) -> Result<()> {
    let scope = &target.scope.to_string();
    let context = commit.context.as_deref();
    let outbox = outbox::Writer {
        database,
        source: &target.scope.source,
        consumers: &target.consumers,
        context,
    };
    if commit.discard_unfinished {
        discard_unfinished(database, scope)?;
    }
    match commit.spool {
        Spool::Keep => {}
        Spool::Push(page) => database.execute(
            "INSERT INTO spool (scope, sealed) VALUES (?1, ?2)",
            values![scope, append_crc(serde_json::to_vec(&page)?)],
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
        if commit.hold {
            outbox.hold(scope, batch, None)?
        } else {
            outbox.queue(batch)?
        }
    }
    for letter in commit.dead_letters {
        let sql = "INSERT INTO dead_letters (source, time, reason, context, sealed) VALUES (?1, ?2, ?3, ?4, ?5)";
        dead::add(
            database,
            sql,
            values![
                target.scope.source,
                dead::now(),
                letter.reason,
                context,
                append_crc(letter.event.text)
            ],
        )?;
    }
    if commit.keys.replaces_all {
        database.execute("DELETE FROM key_blocks WHERE scope = ?1", values![scope])?;
    }
    for block in commit.keys.blocks {
        database.execute(
            "INSERT INTO key_blocks (scope, sealed) VALUES (?1, ?2)",
            values![scope, append_crc(block)],
        )?;
    }
    save_state(database, scope, &commit.state)?;
    if let Some(run) = target.run.as_ref().filter(|_| commit.is_success_for_good) {
        database.lock(&ConsumerId::Chain(target.scope.source.clone()).to_string())?;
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
    statements
        .iter()
        .try_for_each(|sql| database.execute(sql, values![scope]))
}

pub(super) fn forget(database: &dyn Database, scope: &str) -> Result<()> {
    discard_unfinished(database, scope)?;
    database.execute("DELETE FROM key_blocks WHERE scope = ?1", values![scope])?;
    database.execute("DELETE FROM scopes WHERE scope = ?1", values![scope])
}

pub(super) fn save_state(database: &dyn Database, scope: &str, state: &SourceState) -> Result<()> {
    let sql = "INSERT INTO scopes VALUES (?1, ?2) ON CONFLICT (scope) DO UPDATE SET sealed = ?2";
    database.execute(sql, values![scope, append_crc(serde_json::to_vec(state)?)])
}

pub(super) fn state_of(database: &dyn Database, scope: &str) -> Result<SourceState> {
    let sealed = database.optional("SELECT sealed FROM scopes WHERE scope = ?1", values![scope])?;
    Ok(sealed.map(read_state).transpose()?.unwrap_or_default())
}

pub(super) fn read_state(sealed: Vec<u8>) -> Result<SourceState> {
    serde_json::from_slice(&strip_crc(sealed)?)
        .context("it is damaged: a source's state cannot be read")
}
