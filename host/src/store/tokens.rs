//! OAuth tokens, which any command may have to renew, also beside a running poller.

use std::fs::File;

use anyhow::Result;
use rusqlite::{OptionalExtension, params};

use super::checksum::{seal, unseal};
use super::{Store, file};

/// The right to renew one set of tokens, until it is dropped.
pub struct TokenSlot {
    store: Store,
    name: String,
    _lock: File,
}

impl Store {
    pub async fn lock_tokens(&self, name: &str) -> Result<TokenSlot> {
        let (path, ending) = (self.0.path.clone(), format!(".lock-{}", &name[..name.len().min(8)]));
        let lock =
            tokio::task::spawn_blocking(move || file::wait_for_lock(&path, &ending)).await??;
        Ok(TokenSlot { store: self.clone(), name: name.into(), _lock: lock })
    }
}

impl TokenSlot {
    pub async fn read(&self) -> Result<Option<Vec<u8>>> {
        let name = self.name.clone();
        self.store
            .transact(move |transaction| {
                let sealed = transaction.query_one(
                    "SELECT sealed FROM tokens WHERE name = ?",
                    [name],
                    |row| row.get(0),
                );
                sealed.optional()?.map(unseal).transpose()
            })
            .await
    }

    pub async fn write(&self, tokens: Vec<u8>) -> Result<()> {
        let name = self.name.clone();
        self.store
            .transact(move |transaction| {
                Ok(transaction
                    .execute("REPLACE INTO tokens VALUES (?, ?)", params![name, seal(tokens)])
                    .map(drop)?)
            })
            .await
    }
}
