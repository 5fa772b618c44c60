//! A poll's commits on their way to the store, while it goes on. They are stored in order, and none
//! after one that has failed.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::shared::Shared;
use crate::model::commit::{Commit, CommitTarget};

/// Large pages that follow each other without a pause share a sync, up to this many.
const MOST_WAITING: usize = 4;
const MOST_WAITING_BYTES: u64 = 2 << 20;
const LONGEST_WAIT: Duration = Duration::from_millis(1);

pub struct CommitPipeline<'a> {
    shared: &'a Shared,
    target: &'a Arc<CommitTarget>,
    under_way: Option<Pin<Box<dyn Future<Output = Result<u64>> + Send + 'a>>>,
    waiting: Vec<Commit>,
    /// The most that the source's undelivered events can be, with those not yet stored.
    pub backlog: u64,
}

impl<'a> CommitPipeline<'a> {
    pub fn new(shared: &'a Shared, target: &'a Arc<CommitTarget>, backlog: u64) -> Self {
        Self {
            shared,
            target,
            under_way: None,
            waiting: Vec::new(),
            backlog,
        }
    }

    /// Returns once the commit is under way or, if it `may_wait`, in line.
    pub async fn add(&mut self, commit: Commit, may_wait: bool) -> Result<()> {
        self.backlog += commit.size();
        self.waiting.push(commit);
        let has_room = may_wait
            && self.waiting.len() < MOST_WAITING
            && self.waiting_size() < MOST_WAITING_BYTES;
        if !has_room {
            self.advance().await?;
        }
        Ok(())
    }

    pub async fn finish(&mut self) -> Result<()> {
        while self.under_way.is_some() || !self.waiting.is_empty() {
            self.advance().await?;
        }
        Ok(())
    }

    /// Does `work`, and meanwhile lets the commits go on.
    pub async fn run_while<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = Box::pin(work);
        loop {
            tokio::select! {
                biased;
                stored = async { self.under_way.as_mut().expect("see the condition").await }, if self.under_way.is_some() => {
                    (self.backlog, self.under_way) = (stored? + self.waiting_size(), None);
                }
                done = &mut work => return done,
                () = sleep(LONGEST_WAIT), if self.under_way.is_none() && !self.waiting.is_empty() => self.advance().await?,
            }
        }
    }

    /// Waits for what is under way, and sends off what has waited.
    async fn advance(&mut self) -> Result<()> {
        if let Some(commits) = &mut self.under_way {
            self.backlog = commits.await? + self.waiting_size();
        }
        let (
            Shared {
                store,
                consumer_states,
                ..
            },
            target,
        ) = (self.shared, self.target);
        let commits = std::mem::take(&mut self.waiting);
        let has_events = commits
            .iter()
            .any(|commit| !commit.events.is_empty() || commit.finish_poll);
        self.under_way = None;
        if !commits.is_empty() {
            self.under_way = Some(Box::pin(async move {
                let backlog = store.commit(target, commits).await?;
                consumer_states.notify(if has_events && backlog > 0 {
                    &target.consumers
                } else {
                    &[]
                });
                Ok(backlog)
            }));
        }
        Ok(())
    }

    fn waiting_size(&self) -> u64 {
        self.waiting.iter().map(Commit::size).sum()
    }
}

impl Drop for CommitPipeline<'_> {
    /// A commit that has failed, or that nobody waits for, may be stored all the same.
    fn drop(&mut self) {
        if self.under_way.is_some() {
            self.shared.consumer_states.notify(&self.target.consumers);
        }
    }
}
