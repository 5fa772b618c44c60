//! Stores a poll's commits while the poll goes on.
//!
//! The [`CommitPipeline`] has one transaction in flight at a time, and queues the commits that come
//! meanwhile. They are stored in order, and none after one that has failed.

use std::sync::Arc;
use std::time::Duration;
use std::{future, mem};

use anyhow::Result;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::time::{Instant, sleep_until};

use super::shared::Shared;
use crate::model::commit::{Commit, CommitTarget};

/// The queued commits go to the store as soon as it is free once they hold this many bytes, and the
/// poll waits for that once they hold twice as many.
const TARGET_TRANSACTION_BYTES: u64 = 2 << 20;
/// Otherwise one poll starts its transactions at least this far apart, so that the pages of a fast
/// API share a sync. The pages of a slower one are stored at once.
const MIN_TRANSACTION_INTERVAL: Duration = Duration::from_millis(10);

/// The commits of one poll that are not stored yet. They make progress only while one of its async
/// methods runs.
pub struct CommitPipeline<'a> {
    shared: &'a Shared,
    target: &'a Arc<CommitTarget>,
    /// The transaction that the store has been given. It returns the source's backlog.
    in_flight: Option<BoxFuture<'a, Result<u64>>>,
    queued: Vec<Commit>,
    /// The [`Commit::footprint`] of all that are queued.
    queued_footprint: u64,
    /// The earliest time for the next transaction, unless that is large or is waited for.
    next_send: Instant,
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
            queued_footprint: 0,
            next_send: Instant::now(),
            backlog,
        }
    }

    /// Adds a commit, and returns once it is in flight or queued.
    pub async fn add(&mut self, commit: Commit) -> Result<()> {
        self.backlog += commit.size();
        self.queued_footprint += commit.footprint();
        self.queued.push(commit);
        if self.queued_footprint >= 2 * TARGET_TRANSACTION_BYTES {
            self.advance().await?;
        }
        // This starts the transaction if it is due, even if the poll has nothing else to wait for.
        self.run_while(future::ready(Ok(()))).await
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
            let is_large = self.queued_footprint >= TARGET_TRANSACTION_BYTES;
            if can_send && (is_large || self.next_send <= Instant::now()) {
                self.advance().await?;
                continue;
            }
            tokio::select! {
                biased;
                Some(stored) = OptionFuture::from(self.in_flight.as_mut()) => {
                    self.end_transaction(stored?);
                }
                result = &mut work => return result,
                () = sleep_until(self.next_send), if can_send => {}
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
            self.queued_footprint = 0;
            self.next_send = Instant::now() + MIN_TRANSACTION_INTERVAL;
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
        .any(|commit| commit.size() > 0 || commit.releases_held);
    let backlog = shared.store.commit(target, commits).await?;
    if may_add_events && backlog > 0 {
        shared.consumer_states.notify(&target.consumers);
    }
    Ok(backlog)
}
