//! Reads, writes and forgets what is stored for a [`Scope`]. A poll starts from a [`ScopeHead`].

use anyhow::{Context, Result};

use super::checksum::{append_crc, strip_crc};
use super::keys::{self, KeyBlocks};
use super::sql::{Database, Read, StoredId, StoredScope, Write, values};
use super::{Store, backlog, held_deletions, key_texts, queue, slices, spool};
use crate::model::commit::SliceChange;
use crate::model::ids::Scope;
use crate::model::state::SourceState;

/// Expands to the SQL condition that `scope` is the source `?1` or one of its scopes in a chain.
/// `0` is the character after `/`.
macro_rules! is_scope_of_source {
    () => {
        "(scope = ?1 OR (scope > ?1 || '/' AND scope < ?1 || '0'))"
    };
}
pub(super) use is_scope_of_source;

const SELECT_STATE: Read = Read("SELECT sealed FROM scopes WHERE scope = ?1");
const SAVE_STATE: Write = Write(
    "INSERT INTO scopes VALUES (?1, ?2)
     ON CONFLICT (scope) DO UPDATE SET sealed = ?2",
);
const DELETE_STATE: Write = Write("DELETE FROM scopes WHERE scope = ?1");
const SELECT_SCOPES_OF_SOURCE: Read = Read(concat!(
    "SELECT scope FROM scopes WHERE ",
    is_scope_of_source!()
));

/// What a poll needs to start, apart from the later parts of the keys.
pub struct ScopeHead {
    pub state: SourceState,
    /// The bytes of the source's undelivered events and dead letters.
    pub backlog: u64,
    /// The first part of the scope's keys. [`Store::more_keys`] returns the others.
    pub keys: KeyBlocks,
}

impl Store {
    /// Returns a scope's state and the first part of its keys. The keys are read a part at a time,
    /// so that the store's thread goes on serving the other sources.
    pub async fn load(&self, scope: &Scope) -> Result<ScopeHead> {
        let source = scope.source.clone();
        let scope = StoredId::of(scope);
        self.transact(move |database| {
            Ok(ScopeHead {
                state: read_state(database, &scope)?,
                backlog: backlog::read(database, &source)?,
                keys: keys::read_after(database, &scope, 0)?,
            })
        })
        .await
    }

    /// Returns a scope's state, which is the default if none is stored.
    pub async fn state(&self, scope: &Scope) -> Result<SourceState> {
        let scope = StoredId::of(scope);
        self.transact(move |database| read_state(database, &scope))
            .await
    }

    /// Records what a finished wait was for, if it was finished by a release of poller that did not
    /// record that.
    pub async fn record_wait_subject(&self, scope: &Scope, subject: &str) -> Result<()> {
        let scope = StoredId::of(scope);
        let subject = subject.to_owned();
        self.transact(move |database| {
            lock_wait_status(database, &scope)?;
            let mut state = read_state(database, &scope)?;
            state.wait_subject = Some(subject);
            save_state(database, &scope, &state)
        })
        .await
    }

    /// Forgets a source's watermark, keys and unfinished poll, for every parent key too.
    pub async fn reset(&self, source: &str) -> Result<()> {
        let source = source.to_owned();
        self.transact(move |database| reset(database, &source))
            .await
    }
}

/// Returns those of a source's scopes that have any state.
pub fn of_source(database: &dyn Database, source: &str) -> Result<Vec<StoredScope>> {
    database.all(SELECT_SCOPES_OF_SOURCE, values![source])
}

/// Does what [`Store::reset`] does.
pub fn reset(database: &dyn Database, source: &str) -> Result<()> {
    for scope in &of_source(database, source)? {
        forget(database, scope)?;
    }
    Ok(())
}

/// Keeps `poller complete` in another process from changing the scope's status meanwhile.
pub fn lock_wait_status(database: &dyn Database, scope: &StoredScope) -> Result<()> {
    database.lock(&format!("complete {}", scope.as_str()))
}

/// Returns a scope's state, which is the default if none is stored.
pub fn read_state(database: &dyn Database, scope: &StoredScope) -> Result<SourceState> {
    match database.optional(SELECT_STATE, values![scope])? {
        Some(blob) => parse_state(blob),
        None => Ok(SourceState::default()),
    }
}

/// Replaces a scope's state.
pub fn save_state(database: &dyn Database, scope: &StoredScope, state: &SourceState) -> Result<()> {
    let blob = append_crc(serde_json::to_vec(state)?);
    database.execute(SAVE_STATE, values![scope, blob])
}

/// Verifies and parses a blob of the table `scopes`.
pub fn parse_state(blob: Vec<u8>) -> Result<SourceState> {
    let json = strip_crc(blob)?;
    serde_json::from_slice(&json).context("it is damaged: a source's state cannot be read")
}

/// Deletes the held events and spooled pages of a poll that will never finish.
pub fn discard_unfinished(database: &dyn Database, scope: &StoredScope) -> Result<()> {
    queue::discard_held(database, scope)?;
    key_texts::discard_held(database, scope)?;
    spool::discard(database, scope)
}

/// Deletes a scope's state, keys and unfinished poll. Its queued events stay.
pub fn forget(database: &dyn Database, scope: &StoredScope) -> Result<()> {
    discard_unfinished(database, scope)?;
    slices::change(database, scope, SliceChange::RemoveAll)?;
    keys::delete_all(database, scope)?;
    key_texts::delete_all(database, scope)?;
    held_deletions::remove(database, scope)?;
    database.execute(DELETE_STATE, values![scope])
}
