//! Opens the state file as a [`Connection`]. The file is first inspected read-only, for its format
//! and for damage, and only then are its tables created or migrated.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{self, Path};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::{describe, lock};
use crate::store::Access;
use crate::store::checksum::strip_crc;
use crate::store::migrations::{FORMAT_VERSION, Schema, check_format};
use crate::store::sql::Database;

const SCHEMA: Schema = Schema {
    tables: include_str!("schema.sql"),
    migrations: [include_str!("to_format_2.sql")],
};

/// This number in the file's header marks the file as poller's.
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"poll");
const OWNER_ONLY_MODE: u32 = 0o600;
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CACHED_STATEMENTS: usize = 128;

const TABLES_WITH_CHECKSUMS: [&str; 11] = [
    "scopes",
    "key_blocks",
    "key_texts",
    "revisits",
    "slices",
    "spool",
    "batches",
    "tasks",
    "checkpoints",
    "dead_letters",
    "tokens",
];

const WRITER_SETTINGS: &str = "
    PRAGMA page_size = 16384;
    PRAGMA cache_size = -8192;
    PRAGMA temp_store = MEMORY;
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA wal_autocheckpoint = 2000;
    PRAGMA journal_size_limit = 41943040;";
const SELECT_HEADER: &str = "
    SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
    FROM pragma_application_id, pragma_user_version";
const CHECK_INTEGRITY: &str = "PRAGMA integrity_check(1)";
const VACUUM: &str = "PRAGMA incremental_vacuum";

fn create_tables_sql() -> String {
    let tables = SCHEMA.tables;
    format!(
        "BEGIN;
         {tables}
         PRAGMA application_id = {APPLICATION_ID};
         PRAGMA user_version = {FORMAT_VERSION};
         COMMIT;"
    )
}

fn migrate_sql(from_version: i64) -> String {
    let migrations = SCHEMA.migrations_from(from_version);
    format!("BEGIN; {migrations} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
}

fn select_blobs_sql(table: &str) -> String {
    format!("SELECT sealed FROM {table}")
}

/// Opens the file for writing, and creates or migrates it as needed. If `access` locks the file,
/// the caller holds that lock, and the whole file is checked first.
pub(super) fn open_to_write(path: &Path, access: Access) -> Result<Connection> {
    let _setup_lock = lock::wait_for_lock(path, ".lock-setup")?;
    create_if_missing(path)?;

    // A connection that may write would fold the log into a damaged file as it closes, so a
    // read-only one looks first.
    let version = inspect(path, access)?.map(|inspected| inspected.version);

    // An earlier release must not have its tables changed while it runs.
    let needs_migration = version.is_some_and(|version| version < FORMAT_VERSION);
    let _migration_lock = if needs_migration && !access.locks_file() {
        Some(lock::claim(path).context("it has to be upgraded to this release's format")?)
    } else {
        None
    };

    // A copy from a backup may have lost its mode, and the file holds tokens.
    let _ = fs::set_permissions(path, Permissions::from_mode(OWNER_ONLY_MODE));

    let connection = connect_and_set_up(path, version).map_err(describe)?;
    if access.locks_file() {
        // A full disk is for the first write to report.
        let _ = vacuum(&connection);
    }
    Ok(connection)
}

/// Opens the file read-only. If it is missing or has no tables yet, an empty database stands in.
pub(super) fn open_to_read(path: &Path) -> Result<Connection> {
    if path.try_exists()?
        && let Some(inspected) = inspect(path, Access::Read)?
    {
        return Ok(inspected.connection);
    }
    in_memory()
}

/// Returns a database in memory, with empty tables.
pub fn in_memory() -> Result<Connection> {
    let connection = Connection::open_in_memory()?;
    keep_statements_prepared(&connection)?;
    connection.execute_batch(&create_tables_sql())?;
    Ok(connection)
}

fn create_if_missing(path: &Path) -> Result<()> {
    match path.metadata() {
        Ok(metadata) if metadata.len() == 0 => {
            tracing::warn!(
                "{} is empty, so every source starts from the beginning",
                path.display()
            );
        }
        Ok(_) => {}
        // The file is created here, not by SQLite, so that it is the owner's alone. SQLite gives
        // its side files the same mode.
        Err(_) => {
            create_private(path).context("it cannot be made")?;
        }
    }
    Ok(())
}

/// Opens a file, and creates it for its owner alone if it is missing.
pub(super) fn create_private(path: &Path) -> io::Result<File> {
    File::options()
        .append(true)
        .create(true)
        .mode(OWNER_ONLY_MODE)
        .open(path)
}

/// Connects for writing, and brings the tables from `version` to today's format. A file without
/// tables has no version.
fn connect_and_set_up(path: &Path, version: Option<i64>) -> Result<Connection> {
    let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.execute_batch(WRITER_SETTINGS)?;
    match version {
        None => connection.execute_batch(&create_tables_sql())?,
        Some(version) if version < FORMAT_VERSION => {
            connection.execute_batch(&migrate_sql(version))?
        }
        Some(_) => {}
    }
    Ok(connection)
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    // SQLite cannot take an absolute path for one of its own names, such as `:memory:`.
    let path = path::absolute(path)?;
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    keep_statements_prepared(&connection)?;
    Ok(connection)
}

fn keep_statements_prepared(connection: &Connection) -> Result<()> {
    // Otherwise SQLite plans a statement anew each time that its `LIMIT` is bound.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.set_prepared_statement_cache_capacity(MAX_CACHED_STATEMENTS);
    Ok(())
}

/// Gives the space of a backlog that is gone back to the file system.
fn vacuum(connection: &Connection) -> rusqlite::Result<()> {
    let mut statement = connection.prepare(VACUUM)?;
    let mut steps = statement.query([])?;
    // Each step frees one page.
    while steps.next()?.is_some() {}
    Ok(())
}

/// A read-only connection to a sound file, and the file's format.
struct Inspected {
    connection: Connection,
    version: i64,
}

/// Checks that the file is poller's and has a known format, and reads all of it if `access` locks
/// it. Returns `None` if it has no tables yet.
fn inspect(path: &Path, access: Access) -> Result<Option<Inspected>> {
    connect_and_check(path, access)
        .map_err(|error| anyhow!("{:#}. It has been left untouched", describe(error)))
}

fn connect_and_check(path: &Path, access: Access) -> Result<Option<Inspected>> {
    let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let (application_id, version, table_count): (i32, i64, i32) =
        connection.query_one(SELECT_HEADER, [], |row| row.try_into())?;
    if application_id == 0 && version == 0 && table_count == 0 {
        return Ok(None);
    }
    ensure!(
        application_id == APPLICATION_ID,
        "it is another program's database"
    );
    check_format(version)?;
    if access.locks_file() {
        check_for_damage(&connection)?;
    }
    Ok(Some(Inspected {
        connection,
        version,
    }))
}

/// Checks the structure of the whole file, and the checksum of every blob.
fn check_for_damage(connection: &Connection) -> Result<()> {
    let finding: String = connection.query_one(CHECK_INTEGRITY, [], |row| row.get(0))?;
    ensure!(
        finding == "ok",
        "it is damaged: {}",
        finding.lines().last().unwrap_or_default()
    );
    for table in TABLES_WITH_CHECKSUMS {
        if !connection.has_table(table)? {
            continue;
        }
        let mut statement = connection.prepare(&select_blobs_sql(table))?;
        for blob in statement.query_map([], |row| row.get(0))? {
            strip_crc(blob?)?;
        }
    }
    Ok(())
}
