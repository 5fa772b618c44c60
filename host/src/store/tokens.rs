//! OAuth tokens, which any command or node may have to renew. The store is a [`TokenStore`], whose
//! [`LockedTokens`] let one process at a time spend a refresh token.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::checksum::{append_crc, strip_crc};
use super::sql::{Read, Write, values};
use super::sqlite::lock::wait_for_lock;
use super::{Access, Store};
use crate::model::auth::{TokenLock, TokenStore};
use crate::model::storage::StoreLocation;

const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// A node that lost its lock while it was renewing gets this long to store the new tokens.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(20);
/// Storing new tokens is retried for this long while PostgreSQL is down.
const WRITE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// A lock file's name has this many characters of the tokens' name, which is a digest.
const MAX_LOCK_NAME_LENGTH: usize = 8;

const SELECT_ROW: Read = Read("SELECT sealed FROM tokens WHERE name = ?1");
const SAVE_ROW: Write = Write(
    "INSERT INTO tokens VALUES (?1, ?2)
     ON CONFLICT (name) DO UPDATE SET sealed = ?2",
);
const DELETE_ROW: Write = Write("DELETE FROM tokens WHERE name = ?1");
/// This is for PostgreSQL only, where the lock lasts as long as the connection.
const TAKE_SESSION_LOCK: Read =
    Read("SELECT 1 FROM pg_advisory_lock(hashtextextended(current_schema() || ?1, 0))");

/// The right to renew one set of tokens, which lasts until it is dropped.
struct LockedTokens {
    /// With PostgreSQL, this store has a connection of its own, which holds the lock.
    store: Store,
    name: String,
    /// With SQLite, this file holds the lock.
    _lock: Option<File>,
}

#[async_trait]
impl TokenStore for Store {
    async fn lock_tokens(&self, name: &str) -> Result<Box<dyn TokenLock>> {
        let name = name.to_owned();
        let tokens = match self.location() {
            StoreLocation::File(path) => lock_with_file(self, path.clone(), name).await?,
            shared @ StoreLocation::Shared(_) => lock_in_postgres(shared.clone(), name).await?,
        };
        Ok(Box::new(tokens))
    }
}

async fn lock_with_file(store: &Store, path: PathBuf, name: String) -> Result<LockedTokens> {
    let suffix = format!(".lock-{}", &name[..name.len().min(MAX_LOCK_NAME_LENGTH)]);
    let lock = spawn_blocking(move || wait_for_lock(&path, &suffix)).await??;
    Ok(LockedTokens {
        store: store.clone(),
        name,
        _lock: Some(lock),
    })
}

async fn lock_in_postgres(location: StoreLocation, name: String) -> Result<LockedTokens> {
    // This connection needs no lease, so a node that has spent the token keeps the lock and can
    // store the new one, however long it was frozen.
    let store = spawn_blocking(move || Store::open(&location, Access::Concurrent)).await??;
    let lock_name = name.clone();
    store
        .transact(move |database| database.one::<i64>(TAKE_SESSION_LOCK, values![lock_name]))
        .await
        .context("another node is renewing the token")?;
    let tokens = LockedTokens {
        store,
        name,
        _lock: None,
    };
    tokens.wait_for_interrupted_renewal().await?;
    Ok(tokens)
}

#[async_trait]
impl TokenLock for LockedTokens {
    async fn read(&self) -> Result<Option<Vec<u8>>> {
        self.read_row(self.name.clone()).await
    }

    async fn set_renewing(&self, is_renewing: bool) -> Result<()> {
        let marker = self.marker();
        self.store
            .transact(move |database| {
                if is_renewing && database.is_shared() {
                    database.execute(SAVE_ROW, values![marker, append_crc(Vec::new())])
                } else {
                    database.execute(DELETE_ROW, values![marker])
                }
            })
            .await
    }

    /// This waits for a database that is down, since the other nodes have only the spent token.
    async fn write(&self, tokens: Vec<u8>) -> Result<()> {
        let started = Instant::now();
        let blob = append_crc(tokens);
        loop {
            let result = self.try_write(blob.clone()).await;
            let may_retry = self.store.cluster().is_some() && started.elapsed() < WRITE_TIMEOUT;
            if result.is_ok() || !may_retry {
                return result;
            }
            sleep(RETRY_INTERVAL).await;
        }
    }
}

impl LockedTokens {
    /// Returns the name of the row that tells other nodes of a renewal in progress.
    fn marker(&self) -> String {
        format!("{} renewing", self.name)
    }

    /// Gives a node that lost its connection, and so the lock, while it spent the token some time
    /// to come back and store the new one.
    async fn wait_for_interrupted_renewal(&self) -> Result<()> {
        let max_checks = RENEWAL_TIMEOUT.div_duration_f64(RETRY_INTERVAL) as u32;
        for _ in 0..max_checks {
            if self.read_row(self.marker()).await?.is_none() {
                break;
            }
            sleep(RETRY_INTERVAL).await;
        }
        Ok(())
    }

    async fn read_row(&self, name: String) -> Result<Option<Vec<u8>>> {
        self.store
            .transact(move |database| {
                let blob = database.optional(SELECT_ROW, values![name])?;
                blob.map(strip_crc).transpose()
            })
            .await
    }

    async fn try_write(&self, blob: Vec<u8>) -> Result<()> {
        let name = self.name.clone();
        let marker = self.marker();
        self.store
            .transact(move |database| {
                database.execute(SAVE_ROW, values![name, blob])?;
                database.execute(DELETE_ROW, values![marker])
            })
            .await
    }
}
