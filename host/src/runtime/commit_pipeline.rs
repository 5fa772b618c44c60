//! Stores a poll's commits while the poll goes on.
//!
//! The [`CommitPipeline`] has one transaction in flight at a time, and queues the commits that come
//! meanwhile. They are stored in order, and none after one that has failed.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::time::sleep;

use super::shared::Shared;
use crate::model::commit::{Commit, CommitTarget};

/// Large pages that follow each other without a pause share a sync, up to this many.
const MAX_QUEUED: usize = 4;
const MAX_QUEUED_BYTES: u64 = 2 << 20;
/// A queued commit waits this long for another one once the store is free.
const MAX_QUEUE_DELAY: Duration = Duration::from_millis(1);

/// When a commit goes to the store.
#[derive(Clone, Copy, PartialEq)]
pub enum CommitTiming {
    /// It goes as soon as the transaction before it has ended.
    Immediate,
    /// It may wait a moment for the next page, so that both share one sync to disk.
    MayShareSync,
}

/// The commits of one poll that are not stored yet. They make progress only while one of its async
/// methods runs.
pub struct CommitPipeline<'a> {
    shared: &'a Shared,
    target: &'a Arc<CommitTarget>,
    /// The transaction that the store has been given. It returns the source's backlog.
    in_flight: Option<BoxFuture<'a, Result<u64>>>,
    queued: Vec<Commit>,
    /// An upper bound on the bytes of the source's undelivered events, with those not yet stored.
    pub backlog: u64,
}

impl<'a> CommitPipeline<'a> {
    /// Returns an empty pipeline for a source that has this `backlog`.
    pub fn new(shared: &'a Shared, target: &'a Arc<CommitTarget>, backlog: u64) -> Self {
        Self {
            shared,
            target,
            in_flight: None,
            queued: Vec::new(),
            backlog,
        }
    }

    /// Adds a commit, and returns once it is in flight or, if `timing` allows, queued.
    pub async fn add(&mut self, commit: Commit, timing: CommitTiming) -> Result<()> {
        self.backlog += commit.size();
        self.queued.push(commit);
        let may_wait = timing == CommitTiming::MayShareSync
            && self.queued.len() < MAX_QUEUED
            && self.queued_bytes() < MAX_QUEUED_BYTES;
        if !may_wait {
            self.advance().await?;
        }
        Ok(())
    }

    /// Waits until every commit is stored.
    pub async fn finish(&mut self) -> Result<()> {
        while self.in_flight.is_some() || !self.queued.is_empty() {
            self.advance().await?;
        }
        Ok(())
    }

    /// Runs `work`, and meanwhile lets the commits go on. A commit that fails ends it with that
    /// error.
    pub async fn run_while<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = Box::pin(work);
        loop {
            let can_send = self.in_flight.is_none() && !self.queued.is_empty();
            tokio::select! {
                biased;
                Some(stored) = OptionFuture::from(self.in_flight.as_mut()) => {
                    self.end_transaction(stored?);
                }
                result = &mut work => return result,
                () = sleep(MAX_QUEUE_DELAY), if can_send => self.advance().await?,
            }
        }
    }

    /// Waits for the transaction in flight, and starts one for the queued commits.
    async fn advance(&mut self) -> Result<()> {
        if let Some(transaction) = &mut self.in_flight {
            let stored_backlog = transaction.await?;
            self.end_transaction(stored_backlog);
        }
        if !self.queued.is_empty() {
            let commits = mem::take(&mut self.queued);
            self.in_flight = Some(Box::pin(store_commits(self.shared, self.target, commits)));
        }
        Ok(())
    }

    /// Notes that the transaction in flight has succeeded, and left this backlog in the store.
    fn end_transaction(&mut self, stored_backlog: u64) {
        self.backlog = stored_backlog + self.queued_bytes();
        self.in_flight = None;
    }

    fn queued_bytes(&self) -> u64 {
        self.queued.iter().map(Commit::size).sum()
    }
}

impl Drop for CommitPipeline<'_> {
    /// Wakes the consumers, since a commit that has failed, or that nobody waits for, may be stored
    /// all the same.
    fn drop(&mut self) {
        if self.in_flight.is_some() {
            self.shared.consumer_states.notify(&self.target.consumers);
        }
    }
}

/// Stores commits in one transaction, and wakes their consumers. Returns the source's backlog.
async fn store_commits(
    shared: &Shared,
    target: &Arc<CommitTarget>,
    commits: Vec<Commit>,
) -> Result<u64> {
    let may_add_events = commits
        .iter()
        .any(|commit| !commit.events.is_empty() || commit.releases_held);
    let backlog = shared.store.commit(target, commits).await?;
    if may_add_events && backlog > 0 {
        shared.consumer_states.notify(&target.consumers);
    }
    Ok(backlog)
}
