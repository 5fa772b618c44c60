//! State, keys and the outbox, in one SQLite file. Every method is all or nothing.

mod checksum;
mod dead;
mod file;
mod outbox;
mod sources;
mod tasks;
mod tokens;
mod worker;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rusqlite::Connection;

pub use dead::Selection;
pub use outbox::Batch;
pub use sources::{Run, Stored, Target};
pub use tasks::{Outcome, Settlement, Task};

use worker::Worker;

#[derive(Clone)]
pub struct Store(Arc<Database>);

struct Database {
    worker: Worker,
    path: PathBuf,
    /// Released after the connection has closed, which is the order of the fields.
    _lock: Option<std::fs::File>,
}

impl Store {
    /// For the one process that polls. Makes the file if there is none.
    pub fn open(path: &Path) -> Result<Self> {
        let lock = file::claim(path).with_context(|| about(path))?;
        Self::new(file::open_to_write(path, true), path, Some(lock))
    }

    /// For changes that a running poller expects from outside.
    pub fn open_beside(path: &Path) -> Result<Self> {
        Self::new(file::open_to_write(path, false), path, None)
    }

    /// Works beside a running poller, and makes no file.
    pub fn open_to_read(path: &Path) -> Result<Self> {
        Self::new(file::open_to_read(path), path, None)
    }

    fn new(
        connection: Result<Connection>,
        path: &Path,
        lock: Option<std::fs::File>,
    ) -> Result<Self> {
        let worker = Worker::start(connection.with_context(|| about(path))?)?;
        Ok(Self(Arc::new(Database { worker, path: path.into(), _lock: lock })))
    }

    /// A number that changes when another process has written.
    pub async fn outside_changes(&self) -> Result<i64> {
        self.transact(|database| {
            Ok(database.prepare_cached("PRAGMA data_version")?.query_one([], |row| row.get(0))?)
        })
        .await
    }

    /// Once begun, the work runs to its end even if the caller stops waiting.
    async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.worker.run(work).await.with_context(|| about(&self.0.path))
    }
}

fn about(path: &Path) -> String {
    format!("state file {}", path.display())
}

fn execute(database: &Connection, sql: &str, values: impl rusqlite::Params) -> Result<usize> {
    Ok(database.prepare_cached(sql)?.execute(values)?)
}

/// A store in memory whose transactions run when, and end as, the simulation says.
#[cfg(test)]
pub mod by_hand {
    use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

    pub use super::file::in_memory;
    pub use super::worker::{Job, run_group};
    use super::{Database, Store, Worker};

    pub fn open() -> (Store, UnboundedReceiver<Job>) {
        let (jobs, waiting) = unbounded_channel();
        let database = Database {
            worker: Worker::without_thread(jobs),
            path: "simulated".into(),
            _lock: None,
        };
        (Store(database.into()), waiting)
    }
}
