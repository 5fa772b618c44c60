//! State, keys and the outbox, in SQLite or PostgreSQL. Every method is all or nothing.

mod backup;
mod checksum;
mod children;
mod controls;
mod dead;
mod history;
mod lookup;
mod migrations;
mod outbox;
mod overview;
mod postgres;
mod sources;
mod sql;
pub mod sqlite;
mod tasks;
mod tokens;
mod worker;

use std::sync::Arc;

use anyhow::ensure;
use anyhow::{Context, Result};

pub use controls::Control;
pub use dead::{DeadLetter, DeadLetterFilter};
pub use history::{History, polls_kept};
pub use outbox::Receipt;
pub use overview::{Overview, SourceOverview};
pub use postgres::{Cluster, Membership, Peers};
pub use sources::{KeyBlocks, ScopeHead};
pub use tasks::{Claim, ClaimRequest, Probe, Settlement, TaskOutcome};
pub use worker::{Job, JobQueue};

use crate::model::storage::StoreLocation;
use sql::Database;
use sqlite::file;
use worker::JobSender;

const SCHEMA: &str = include_str!("schema.sql");

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// For a process that polls. A file allows one at a time.
    Poll,
    /// For a change that no running poller expects.
    Alone,
    /// For one that it does.
    Beside,
    /// Makes nothing, also if there is no state yet.
    Read,
}

#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    worker: JobSender,
    location: StoreLocation,
    cluster: Option<Arc<Cluster>>,
    /// Released after the connection has closed, which is the order of the fields.
    _lock: Option<std::fs::File>,
}

impl Store {
    pub fn open(location: &StoreLocation, access: Access) -> Result<Self> {
        Self::connect(location, access).with_context(|| location.to_string())
    }

    fn connect(location: &StoreLocation, access: Access) -> Result<Self> {
        match location {
            StoreLocation::File(path) => {
                let is_alone = matches!(access, Access::Poll | Access::Alone);
                let lock = is_alone.then(|| file::claim(path)).transpose()?;
                let (store, jobs) = Self::new(location.clone(), None, lock);
                store
                    .0
                    .worker
                    .keep(sqlite::start(path.clone(), access, jobs)?);
                Ok(store)
            }
            StoreLocation::Shared(state) => {
                let cluster = Arc::new(Cluster::new(state.clone(), access));
                let (store, jobs) = Self::new(location.clone(), Some(cluster.clone()), None);
                // Its thread is not waited for: it has nothing to finish as it closes, and may hang.
                postgres::start(cluster, jobs)?;
                Ok(store)
            }
        }
    }

    /// Returns a store, and the queue on which its transactions arrive. Whoever takes the queue has to
    /// run them.
    pub fn new(
        location: StoreLocation,
        cluster: Option<Arc<Cluster>>,
        lock: Option<std::fs::File>,
    ) -> (Self, JobQueue) {
        let (worker, jobs) = JobSender::new();
        (
            Self(Arc::new(Inner {
                worker,
                location,
                cluster,
                _lock: lock,
            })),
            jobs,
        )
    }

    pub fn location(&self) -> &StoreLocation {
        &self.0.location
    }

    /// If the state is shared.
    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.0.cluster.as_ref()
    }

    /// Whether no other node can have taken this one's work. Ask before acting on the outside world.
    pub fn holds_lease(&self) -> bool {
        self.cluster()
            .is_none_or(|cluster| cluster.term().is_some())
    }

    /// Fails if another node may have taken this one's work.
    pub fn check_lease(&self) -> Result<()> {
        ensure!(self.holds_lease(), "this node's lease has run out");
        Ok(())
    }

    /// A number that changes when another process has written.
    pub async fn outside_changes(&self) -> Result<i64> {
        self.transact(|database| database.outside_changes()).await
    }

    /// Waits until all that was asked before has been stored, or has failed.
    pub async fn flush(&self) {
        let _ = self.transact(|_| Ok(())).await;
    }

    /// Once begun, the work runs to its end even if the caller stops waiting.
    async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0
            .worker
            .run(work)
            .await
            .with_context(|| self.0.location.to_string())
    }
}
