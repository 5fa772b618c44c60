//! OAuth tokens, which any command or node may have to renew.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::checksum::{append_crc, strip_crc};
use super::sql::values;
use super::sqlite::file;
use super::{Access, Store};
use crate::model::auth::{TokenLock, TokenStore};
use crate::model::storage::StoreLocation;

const WRITE: &str =
    "INSERT INTO tokens VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET sealed = ?2";
const DELETE: &str = "DELETE FROM tokens WHERE name = ?1";
const PAUSE: Duration = Duration::from_millis(250);
const RETURN_TIME: Duration = Duration::from_secs(20);
const LONGEST_OUTAGE: Duration = Duration::from_secs(24 * 3600);

/// The right to renew one set of tokens, until it is dropped.
pub struct TokenSlot {
    store: Store,
    name: String,
    _lock: Option<File>,
}

#[async_trait]
impl TokenStore for Store {
    async fn lock_tokens(&self, name: &str) -> Result<Box<dyn TokenLock>> {
        let (location, name) = (self.0.location.clone(), name.to_owned());
        if let StoreLocation::File(path) = location {
            let ending = format!(".lock-{}", &name[..name.len().min(8)]);
            let lock =
                tokio::task::spawn_blocking(move || file::wait_for_lock(&path, &ending)).await??;
            return Ok(Box::new(TokenSlot {
                store: self.clone(),
                name,
                _lock: Some(lock),
            }));
        }
        // A connection of its own, with no lease: a node that has spent the token keeps the lock, and
        // can store the new one, however long it was frozen.
        let store =
            tokio::task::spawn_blocking(move || Store::open(&location, Access::Beside)).await??;
        let lock = name.clone();
        let sql = "SELECT 1 FROM pg_advisory_lock(hashtextextended(current_schema() || ?1, 0))";
        store
            .transact(move |database| database.one::<i64>(sql, values![lock]))
            .await
            .context("another node is renewing the token")?;
        let slot = TokenSlot {
            store,
            name,
            _lock: None,
        };
        // A lock goes with its connection. A node that lost it while it spent the token is given time to come back.
        for _ in 0..RETURN_TIME.div_duration_f64(PAUSE) as u32 {
            if slot.read_row(slot.marker()).await?.is_none() {
                break;
            }
            sleep(PAUSE).await;
        }
        Ok(Box::new(slot))
    }
}

#[async_trait]
impl TokenLock for TokenSlot {
    async fn read(&self) -> Result<Option<Vec<u8>>> {
        self.read_row(self.name.clone()).await
    }

    /// Tells other nodes, before the token is spent and if that has failed.
    async fn set_renewing(&self, is_renewing: bool) -> Result<()> {
        let marker = self.marker();
        self.store
            .transact(move |database| match database.node() {
                Some(_) if is_renewing => {
                    database.execute(WRITE, values![marker, append_crc(Vec::new())])
                }
                _ => database.execute(DELETE, values![marker]),
            })
            .await
    }

    /// A database that is away is waited for, since the other nodes have only the token that is spent.
    async fn write(&self, tokens: Vec<u8>) -> Result<()> {
        let (began, sealed) = (Instant::now(), append_crc(tokens));
        loop {
            let (name, marker, sealed) = (self.name.clone(), self.marker(), sealed.clone());
            let written = self.store.transact(move |database| {
                database.execute(WRITE, values![name, sealed])?;
                database.execute(DELETE, values![marker])
            });
            match written.await {
                Err(_) if self.store.cluster().is_some() && began.elapsed() < LONGEST_OUTAGE => {
                    sleep(PAUSE).await
                }
                result => return result,
            }
        }
    }
}

impl TokenSlot {
    fn marker(&self) -> String {
        format!("{} renewing", self.name)
    }

    async fn read_row(&self, name: String) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT sealed FROM tokens WHERE name = ?1";
        self.store
            .transact(move |database| {
                database
                    .optional(sql, values![name])?
                    .map(strip_crc)
                    .transpose()
            })
            .await
    }
}
