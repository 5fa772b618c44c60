//! The [`Store`] keeps all that must outlast the process, in SQLite or PostgreSQL: each source's
//! state and keys, the outbox, dead letters and tokens. `sqlite/schema.sql` describes the tables.
//!
//! # The outbox
//!
//! A page's events are stored in the same transaction as the watermark and keys that cover them,
//! so a crash cannot keep one without the other. The events then wait in the outbox until each
//! consumer (a sink, or a source with `for_each`) has taken them:
//!
//! ```text
//!                             ┌─> a sink that writes whole batches
//! commit ─> batches ─> queue ─┤
//!              │         ^    └─> tasks ─> a consumer that settles events one by one
//!              └─> held ─┘         │ ^
//!                                  v │
//!                              dead_letters
//! ```
//!
//! - A *batch* is one blob of many events, one a line, so that a large page costs few rows.
//! - The *queue* has an entry for each batch and each consumer that has yet to take it. A batch is
//!   deleted with its last entry. A batch that must wait for the end of its poll is *held* first.
//! - A *task* is one event for one consumer, with its own retries. A consumer that can fail on one
//!   event and go on with the next splits batches into tasks as it needs them. A task that fails
//!   for good becomes a *dead letter*.
//!
//! # Group commit
//!
//! One thread owns the connection. A method of [`Store`] sends it a closure as a [`Job`], and waits
//! for the reply. The thread runs the jobs that have queued up in one transaction, and replies to
//! them once that is committed. While it waits for the disk, the next group gathers, so a busy
//! store needs far fewer syncs than it has jobs. Each job still takes effect wholly or not at all.

mod backlog;
mod backup;
mod checksum;
mod children;
mod commit;
mod controls;
mod dead_letters;
mod held_deletions;
mod history;
mod key_texts;
mod keys;
mod letter_search;
mod lookup;
mod migrations;
mod objects;
mod outbox;
mod overview;
mod past_letters;
mod postgres;
mod queue;
mod revisits;
mod scopes;
mod slices;
mod spool;
mod sql;
pub mod sqlite;
mod state_changes;
mod status;
mod tasks;
#[cfg(test)]
mod tests;
mod tokens;
mod worker;

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

pub use controls::Control;
pub use history::{History, max_polls_kept};
pub use keys::KeyBlocks;
pub use letter_search::{DeadLetter, DeadLetterFilter};
pub use lookup::KeyLookup;
pub use objects::{ClosedObject, OpenObject};
pub use outbox::{QueuedBatch, Receipt};
pub use overview::Overview;
pub use postgres::{Cluster, Membership, Peers};
pub use revisits::RoundProgress;
pub use scopes::ScopeHead;
pub use status::StoredHeartbeat;
pub use tasks::{Claim, ClaimRequest, Probe, Settlement, TaskOutcome};
pub use worker::{Job, JobQueue};

use crate::model::storage::StoreLocation;
use sql::Database;
use worker::{JobSender, JoinOnDrop};

/// What a process opens the store for, which decides what other processes may do meanwhile.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// The process polls. A file allows one such process at a time.
    Poll,
    /// The process makes a change that a running poller does not expect, so none may be running.
    Exclusive,
    /// The process makes a change that a running poller can cope with.
    Concurrent,
    /// The process only reads. It creates nothing, even if there is no state yet.
    Read,
}

impl Access {
    /// Returns whether this access to a file keeps out every other such access.
    fn locks_file(self) -> bool {
        matches!(self, Self::Poll | Self::Exclusive)
    }
}

/// A handle to the stored state. Its clones share one connection, which closes with the last.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

/// The fields are dropped in their order, which matters: dropping `jobs` tells the thread to end,
/// dropping `_thread` waits until it has closed the connection, and only then may `_lock` go.
struct Inner {
    jobs: JobSender,
    /// SQLite's thread is waited for, since closing the connection folds the log into the file.
    _thread: Option<JoinOnDrop>,
    location: StoreLocation,
    cluster: Option<Arc<Cluster>>,
    _lock: Option<File>,
}

impl Store {
    /// Opens the store and starts its thread. Unless `access` is [`Access::Read`], this creates or
    /// migrates the tables as needed.
    pub fn open(location: &StoreLocation, access: Access) -> Result<Self> {
        Self::connect(location, access).with_context(|| location.to_string())
    }

    fn connect(location: &StoreLocation, access: Access) -> Result<Self> {
        match location {
            StoreLocation::File(path) => {
                let lock = if access.locks_file() {
                    Some(sqlite::lock::claim(path)?)
                } else {
                    None
                };
                let (jobs, queue) = JobSender::new();
                let thread = sqlite::start(path.clone(), access, queue)?;
                Ok(Self(Arc::new(Inner {
                    jobs,
                    _thread: Some(JoinOnDrop::new(thread)),
                    location: location.clone(),
                    cluster: None,
                    _lock: lock,
                })))
            }
            StoreLocation::Shared(state) => {
                let cluster = Arc::new(Cluster::new(state.clone(), access));
                let (store, queue) = Self::new(location.clone(), Some(cluster.clone()), None);
                // This thread is not waited for: it has nothing to finish as it ends, and may hang.
                postgres::start(cluster, queue)?;
                Ok(store)
            }
        }
    }

    /// Returns a store without a thread, and the queue on which its jobs arrive. Whoever takes the
    /// queue has to run them.
    pub fn new(
        location: StoreLocation,
        cluster: Option<Arc<Cluster>>,
        lock: Option<File>,
    ) -> (Self, JobQueue) {
        let (jobs, queue) = JobSender::new();
        let inner = Inner {
            jobs,
            _thread: None,
            location,
            cluster,
            _lock: lock,
        };
        (Self(Arc::new(inner)), queue)
    }

    /// Returns where the state is kept.
    pub fn location(&self) -> &StoreLocation {
        &self.0.location
    }

    /// Returns this process's place in the cluster, if the state is in PostgreSQL.
    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.0.cluster.as_ref()
    }

    /// Returns whether no other node can have taken this one's work. Call it before acting on the
    /// outside world.
    pub fn holds_lease(&self) -> bool {
        self.cluster()
            .is_none_or(|cluster| cluster.node_id().is_some())
    }

    /// Fails if another node may have taken this one's work.
    pub fn check_lease(&self) -> Result<()> {
        ensure!(self.holds_lease(), "this node's lease has run out");
        Ok(())
    }

    /// Returns a number that changes when another process has written.
    pub async fn data_version(&self) -> Result<i64> {
        self.transact(|database| database.data_version()).await
    }

    /// Waits until every earlier job has been committed, or has failed.
    pub async fn flush(&self) {
        let _ = self.transact(|_| Ok(())).await;
    }

    /// Runs `work` on the store's thread, and returns its result once it is committed. Once sent,
    /// the work runs to its end even if the caller stops waiting.
    async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let result = self.0.jobs.run(work).await;
        result.with_context(|| self.0.location.to_string())
    }
}
