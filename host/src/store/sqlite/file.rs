//! Opening the file: the lock, the format version, and the checks for damage.

use std::fs::{File, TryLockError};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::store::checksum::strip_crc;
use crate::store::migrations::{FORMAT_VERSION, check_format};
use crate::store::{SCHEMA, migrations};

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"poll");
const SEALED_TABLES: [&str; 8] = [
    "scopes",
    "key_blocks",
    "spool",
    "batches",
    "tasks",
    "checkpoints",
    "dead_letters",
    "tokens",
];

/// The lock of the one process that polls.
pub fn claim(path: &Path) -> Result<File> {
    let lock = lock_file(path, ".lock")?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("it is in use by another poller; stop that one first")
        }
        result => Ok(result.map(|()| lock).context("it cannot be locked")?),
    }
}

pub fn wait_for_lock(path: &Path, ending: &str) -> Result<File> {
    let lock = lock_file(path, ending)?;
    lock.lock().context("it cannot be locked")?;
    Ok(lock)
}

fn lock_file(path: &Path, ending: &str) -> Result<File> {
    let mut name = path
        .canonicalize()
        .unwrap_or_else(|_| path.into())
        .into_os_string();
    name.push(ending);
    create_private(name.as_ref()).context("it cannot be opened")
}

/// A process that `is_alone` holds the lock of [`claim`], and checks the whole file first.
pub fn open_to_write(path: &Path, is_alone: bool) -> Result<Connection> {
    let _setup = wait_for_lock(path, ".lock-setup")?;
    match path.metadata() {
        Ok(metadata) if metadata.len() == 0 => {
            tracing::warn!(
                "{} is empty, so every source starts from the beginning",
                path.display()
            )
        }
        Ok(_) => {}
        // Made here, not by SQLite, to be the owner's alone. SQLite gives its side files the same mode.
        Err(_) => drop(create_private(path).context("it cannot be made")?),
    }
    // A connection that may write would fold the log into a damaged file as it closes.
    let version = inspect(path, is_alone)?.map(|(_, version)| version);
    let old_version = version.filter(|version| *version < FORMAT_VERSION);
    // An earlier release must not have its tables changed while it runs.
    let _alone = (old_version.is_some() && !is_alone)
        .then(|| claim(path).context("it has to be upgraded to this release's format"))
        .transpose()?;
    // A copy from a backup may have lost its mode, and the file holds tokens.
    let _ = std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600));
    let connect = || {
        let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.execute_batch(
            "PRAGMA page_size = 16384; PRAGMA cache_size = -8192; PRAGMA temp_store = MEMORY; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 16777216;",
        )?;
        if version.is_none() {
            create_tables(&connection)?;
        }
        if let Some(version) = old_version {
            let statements = migrations::statements_from(version);
            connection.execute_batch(&format!(
                "BEGIN; {statements} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
            ))?;
        }
        if is_alone {
            // Gives back the room of a backlog that is gone. A full disk is for the first write to report.
            let _ = connection
                .prepare("PRAGMA incremental_vacuum")
                .and_then(|mut pages| pages.query_map([], |_| Ok(()))?.try_for_each(|page| page));
        }
        Ok(connection)
    };
    connect().map_err(without_codes)
}

pub fn open_to_read(path: &Path) -> Result<Connection> {
    if let Some((connection, _)) = path
        .try_exists()?
        .then(|| inspect(path, false))
        .transpose()?
        .flatten()
    {
        return Ok(connection);
    }
    in_memory()
}

pub fn in_memory() -> Result<Connection> {
    let empty = Connection::open_in_memory()?;
    empty.set_prepared_statement_cache_capacity(128);
    create_tables(&empty)?;
    Ok(empty)
}

/// Returns a read-only connection to a sound file, and its format; `None` if it has no tables yet.
fn inspect(path: &Path, reads_all: bool) -> Result<Option<(Connection, i64)>> {
    let inspect = || {
        let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let (application, version, tables): (i32, i64, i32) = connection.query_one(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
             FROM pragma_application_id, pragma_user_version",
            [],
            |row| row.try_into(),
        )?;
        if (application, version, tables) == (0, 0, 0) {
            return Ok(None);
        }
        ensure!(
            application == APPLICATION_ID,
            "it is another program's database"
        );
        check_format(version)?;
        if reads_all {
            verify(&connection)?;
        }
        Ok(Some((connection, version)))
    };
    inspect().map_err(|error| anyhow!("{:#}. It has been left untouched", without_codes(error)))
}

fn verify(connection: &Connection) -> Result<()> {
    let finding: String =
        connection.query_one("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    ensure!(
        finding == "ok",
        "it is damaged: {}",
        finding.lines().last().unwrap_or_default()
    );
    for table in SEALED_TABLES {
        let mut statement = connection.prepare(&format!("SELECT sealed FROM {table}"))?;
        statement
            .query_map([], |row| row.get(0))?
            .try_for_each(|sealed| strip_crc(sealed?).map(drop))?;
    }
    Ok(())
}

fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    // Absolute, so that SQLite takes no name for one of its own, like `:memory:`.
    let connection = Connection::open_with_flags(
        std::path::absolute(path)?,
        access | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.busy_timeout(Duration::from_secs(10))?;
    connection.set_prepared_statement_cache_capacity(128);
    Ok(connection)
}

fn create_tables(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(&format!(
        "BEGIN; {SCHEMA} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
    ))
}

fn create_private(path: &Path) -> std::io::Result<File> {
    File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)
}

/// rusqlite says everything twice: in words, and as a cause with a number.
pub fn without_codes(error: Error) -> Error {
    match error
        .downcast_ref::<rusqlite::Error>()
        .map(rusqlite::Error::sqlite_error_code)
    {
        Some(Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt)) => {
            anyhow!("it is damaged: {error}")
        }
        Some(_) => anyhow!("{error}"),
        None => error,
    }
}
