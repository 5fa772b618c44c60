//! State, keys and the outbox, in one SQLite file. Every method is one transaction.

mod checksum;
mod file;
mod outbox;
mod sources;
mod tokens;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rusqlite::{Connection, Transaction};
use tokio::sync::Mutex;

pub use outbox::Batch;
pub use sources::Stored;

#[derive(Clone)]
pub struct Store(Arc<Mutex<Database>>);

struct Database {
    connection: Connection,
    path: PathBuf,
    /// Released after the connection has closed, which is the order of the fields.
    _lock: Option<std::fs::File>,
}

impl Store {
    /// For the one process that polls. Makes the file if there is none.
    pub fn open(path: &Path) -> Result<Self> {
        let open =
            || Ok::<_, anyhow::Error>((file::claim(path)?, file::open_to_write(path, true)?));
        let (lock, connection) = open().with_context(|| about(path))?;
        Ok(Self::new(connection, path, Some(lock)))
    }

    /// For changes that a running poller expects from outside.
    pub fn open_beside(path: &Path) -> Result<Self> {
        Ok(Self::new(file::open_to_write(path, false).with_context(|| about(path))?, path, None))
    }

    /// Works beside a running poller, and makes no file.
    pub fn open_to_read(path: &Path) -> Result<Self> {
        Ok(Self::new(file::open_to_read(path).with_context(|| about(path))?, path, None))
    }

    fn new(connection: Connection, path: &Path, lock: Option<std::fs::File>) -> Self {
        Self(Arc::new(Mutex::new(Database { connection, path: path.into(), _lock: lock })))
    }

    /// Once begun, the work runs to its end even if the caller stops waiting.
    async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut database = self.0.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || {
            let result =
                database.connection.transaction().map_err(Into::into).and_then(|transaction| {
                    let value = work(&transaction)?;
                    transaction.commit()?;
                    Ok(value)
                });
            result.map_err(file::without_codes).with_context(|| about(&database.path))
        })
        .await?
    }
}

fn about(path: &Path) -> String {
    format!("state file {}", path.display())
}
