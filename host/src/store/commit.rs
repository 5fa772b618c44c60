//! Stores a page: a [`Commit`] of events, keys and state is applied to its [`CommitTarget`], wholly
//! or not at all.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Result;

use super::queue::QueueWriter;
use super::sql::{Database, StoredId, StoredScope};
use super::tasks::{self, Removal};
use super::{
    Store, backlog, dead_letters, held_deletions, key_texts, keys, revisits, scopes, slices, spool,
};
use crate::model::commit::{Commit, CommitTarget};
use crate::model::ids::ConsumerId;
use crate::model::state::WaitStatus;

impl Store {
    /// Applies the commits in order, and returns the source's backlog in bytes once they are
    /// durable.
    pub async fn commit(
        &self,
        target: &Arc<CommitTarget>,
        commits: impl Into<Vec<Commit>>,
    ) -> Result<u64> {
        let target = target.clone();
        let commits = commits.into();
        self.transact(move |database| {
            let scope = StoredId::of(&target.scope);
            if let Some(revisit) = target.run.as_ref().and_then(|run| run.revisit.as_ref()) {
                revisits::save(database, &target.scope.source, &scope, revisit)?;
            }
            for commit in commits {
                apply(database, &target, &scope, commit)?;
            }
            backlog::read(database, &target.scope.source)
        })
        .await
    }

    /// Releases the events of a source that is `waiting`. Returns the status that it had.
    pub async fn complete(&self, target: CommitTarget) -> Result<WaitStatus> {
        self.transact(move |database| {
            let scope = StoredId::of(&target.scope);
            scopes::lock_wait_status(database, &scope)?;
            let mut state = scopes::read_state(database, &scope)?;
            let old_status = state.status;
            if old_status == WaitStatus::Waiting {
                state.status = WaitStatus::Done;
                let commit = Commit {
                    releases_held: true,
                    state,
                    ..Commit::default()
                };
                apply(database, &target, &scope, commit)?;
            }
            Ok(old_status)
        })
        .await
    }
}

/// Applies the fields of `commit` in their order. `scope` is the stored form of the target's.
fn apply(
    database: &dyn Database,
    target: &CommitTarget,
    scope: &StoredScope,
    commit: Commit,
) -> Result<()> {
    let source = &target.scope.source;
    let context = commit.context.as_deref();
    let mut consumers = Cow::from(&target.consumers);
    if commit.is_for_chains_only {
        consumers.to_mut().retain(ConsumerId::is_chain);
    }
    let writer = QueueWriter {
        database,
        source,
        consumers: &consumers,
        context,
    };

    if commit.discard_unfinished {
        scopes::discard_unfinished(database, scope)?;
    }
    slices::change(database, scope, commit.slices)?;
    spool::change(database, scope, commit.spool)?;
    for (key, event) in commit.deferred {
        match event {
            Some(event) => writer.hold(scope, event, Some(&key))?,
            None => writer.withdraw(scope, &key)?,
        }
    }
    if commit.releases_held {
        writer.release_held(scope)?;
        if commit.state.listings.key_texts.is_some() {
            key_texts::release_held(database, scope)?;
        }
    }
    for batch in commit.events {
        if commit.hold {
            writer.hold(scope, batch, None)?;
        } else {
            writer.queue(batch)?;
        }
    }
    if commit.introductions.events.count > 0 {
        let writer = QueueWriter {
            consumers: &target.revisit_paths,
            context: commit.introductions.context.as_deref(),
            ..writer
        };
        writer.queue(commit.introductions.events)?;
    }
    for item in commit.dead_letters {
        dead_letters::add_rejected_item(database, source, context, item)?;
    }
    keys::save(database, scope, commit.keys)?;
    key_texts::change(database, scope, commit.key_texts, commit.hold)?;
    scopes::save_state(database, scope, &commit.state)?;
    let listings = &commit.state.listings;
    if target.run.is_some() && commit.is_final_success && listings.key_texts.is_some() {
        held_deletions::save(database, source, scope, listings.held_deletions())?;
    }

    if commit.is_final_success
        && let Some(run) = &target.run
    {
        let chain = StoredId::of(&ConsumerId::Chain(source.clone()));
        database.lock(chain.as_str())?;
        tasks::remove(database, &[run.task], Removal::Done)?;
        if run.deletes_state {
            scopes::forget(database, scope)?;
            revisits::remove(database, scope)?;
        }
    }
    Ok(())
}
