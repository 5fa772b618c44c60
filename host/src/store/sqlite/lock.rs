//! The lock files beside the state file. Each lock lasts until its [`File`] is dropped.

use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::file::create_private;
use crate::base::error::StateInUse;

/// Takes the lock of the one process that polls, and fails if another process has it.
pub fn claim(state_path: &Path) -> Result<File> {
    let lock = open_lock_file(state_path, ".lock")?;
    let result = lock.try_lock();
    if matches!(result, Err(TryLockError::WouldBlock)) {
        bail!(StateInUse(
            "it is in use by another poller; stop that one first".into()
        ));
    }
    result.context("it cannot be locked")?;
    Ok(lock)
}

/// Blocks until it has locked the file whose name is the state file's with `suffix` added.
pub fn wait_for_lock(state_path: &Path, suffix: &str) -> Result<File> {
    let lock = open_lock_file(state_path, suffix)?;
    lock.lock().context("it cannot be locked")?;
    Ok(lock)
}

fn open_lock_file(state_path: &Path, suffix: &str) -> Result<File> {
    // Every path to the same state file must lead to the same lock.
    let real_path = state_path
        .canonicalize()
        .unwrap_or_else(|_| state_path.into());
    let mut name = real_path.into_os_string();
    name.push(suffix);
    create_private(name.as_ref()).context("it cannot be opened")
}
