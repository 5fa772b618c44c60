//! OAuth tokens, which any command or node may have to renew.

use std::fs::File;

use anyhow::{Context, Result};

use super::checksum::{seal, unseal};
use super::sql::values;
use super::{Access, Location, Store, file};

/// The right to renew one set of tokens, until it is dropped.
pub struct TokenSlot {
    store: Store,
    name: String,
    _lock: Option<File>,
}

impl Store {
    pub async fn lock_tokens(&self, name: &str) -> Result<TokenSlot> {
        let (location, name) = (self.0.location.clone(), name.to_owned());
        if let Location::File(path) = location {
            let ending = format!(".lock-{}", &name[..name.len().min(8)]);
            let lock =
                tokio::task::spawn_blocking(move || file::wait_for_lock(&path, &ending)).await??;
            return Ok(TokenSlot { store: self.clone(), name, _lock: Some(lock) });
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
        Ok(TokenSlot { store, name, _lock: None })
    }
}

impl TokenSlot {
    pub async fn read(&self) -> Result<Option<Vec<u8>>> {
        let (name, sql) = (self.name.clone(), "SELECT sealed FROM tokens WHERE name = ?1");
        self.store
            .transact(move |database| {
                database.optional(sql, values![name])?.map(unseal).transpose()
            })
            .await
    }

    pub async fn write(&self, tokens: Vec<u8>) -> Result<()> {
        let (name, sql) = (
            self.name.clone(),
            "INSERT INTO tokens VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET sealed = ?2",
        );
        self.store
            .transact(move |database| database.execute(sql, values![name, seal(tokens)]))
            .await
    }
}
