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
mod sqlite;
mod tasks;
mod tokens;
mod worker;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

pub use controls::Control;
pub use dead::{DeadLetter, Selection};
pub use history::{History, polls_kept};
pub use outbox::{Batch, Receipt};
pub use overview::{Overview, Stored};
pub use postgres::{Cluster, Membership, Peers, SharedState};
pub use sources::{Run, Target};
pub use tasks::{Claim, Demand, Outcome, Scout, Settlement, Task, Tries};

use migrations::{FORMAT_VERSION, check_format};
use sql::Database;
use sqlite::file;
use worker::Worker;

const SCHEMA: &str = include_str!("schema.sql");

#[derive(Clone, PartialEq)]
pub enum Location {
    File(PathBuf),
    Shared(Arc<SharedState>),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "state file {}", path.display()),
            Self::Shared(state) => write!(f, "state database {}", state.address),
        }
    }
}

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
    worker: Worker,
    location: Location,
    cluster: Option<Arc<Cluster>>,
    /// Released after the connection has closed, which is the order of the fields.
    _lock: Option<std::fs::File>,
}

impl Store {
    pub fn open(location: &Location, access: Access) -> Result<Self> {
        let open = || -> Result<_> {
            let (worker, cluster, _lock) = match location {
                Location::File(path) => {
                    let is_alone = matches!(access, Access::Poll | Access::Alone);
                    let (path, lock) =
                        (path.clone(), is_alone.then(|| file::claim(path)).transpose()?);
                    let worker = Worker::start(move || {
                        let connection = match access {
                            Access::Read => file::open_to_read(&path)?,
                            _ => file::open_to_write(&path, is_alone)?,
                        };
                        Ok(move |jobs| {
                            sqlite::run_group(&connection, jobs, || {
                                sqlite::statement(&connection, "COMMIT")
                            })
                        })
                    });
                    (worker?, None, lock)
                }
                Location::Shared(state) => {
                    let cluster = Arc::new(Cluster::new(state.clone(), access));
                    (postgres::start(cluster.clone())?.detached(), Some(cluster), None)
                }
            };
            Ok(Self(Arc::new(Inner { worker, location: location.clone(), cluster, _lock })))
        };
        open().with_context(|| location.to_string())
    }

    /// If the state is shared.
    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.0.cluster.as_ref()
    }

    /// Whether no other node can have taken this one's work. Ask before acting on the outside world.
    pub fn is_in_term(&self) -> bool {
        self.cluster().is_none_or(|cluster| cluster.term().is_some())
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
        self.0.worker.run(work).await.with_context(|| self.0.location.to_string())
    }
}

/// A store in memory whose transactions run when, and end as, the simulation says.
#[cfg(test)]
pub mod by_hand {
    use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

    pub use super::file::in_memory;
    pub use super::sqlite::run_group;
    pub use super::worker::Job;
    use super::{Inner, Location, Store, Worker};

    pub fn open() -> (Store, UnboundedReceiver<Box<dyn Job>>) {
        let (jobs, waiting) = unbounded_channel();
        let (worker, location) = (Worker::without_thread(jobs), Location::File("simulated".into()));
        (Store(Inner { worker, location, cluster: None, _lock: None }.into()), waiting)
    }
}
