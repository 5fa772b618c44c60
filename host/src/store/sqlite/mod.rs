//! The store in one SQLite file. [`start`] opens it on the store's thread, and [`run_group`] runs
//! each group of jobs in one transaction, with a savepoint for each job.

mod database;
pub mod file;
pub(super) mod lock;

use std::path::PathBuf;
use std::thread::JoinHandle;

use anyhow::{Error, Result, anyhow};
use rusqlite::{Connection, ErrorCode};

use super::Access;
use super::sql::{Database, Write};
use super::worker::{Group, Job, JobQueue, reply_to_all, start_thread};

const BEGIN_READING: Write = Write("BEGIN");
/// This takes the write lock at once. A transaction that only asks for it later cannot wait for
/// another process.
const BEGIN_WRITING: Write = Write("BEGIN IMMEDIATE");
const COMMIT: Write = Write("COMMIT");
const ROLLBACK: Write = Write("ROLLBACK");
const BEGIN_JOB: Write = Write("SAVEPOINT job");
const END_JOB: Write = Write("RELEASE job");
const ROLLBACK_JOB: &str = "ROLLBACK TO job; RELEASE job";

/// Opens the file on a thread of its own, which then runs the jobs.
pub(super) fn start(path: PathBuf, access: Access, jobs: JobQueue) -> Result<JoinHandle<()>> {
    start_thread(jobs, move || {
        let connection = if access == Access::Read {
            file::open_to_read(&path)?
        } else {
            file::open_to_write(&path, access)?
        };
        Ok(move |group| run_group(&connection, group, || run(&connection, COMMIT)))
    })
}

/// Runs the jobs in one transaction, ends that with `commit`, and replies to them. The simulation
/// passes a `commit` that can fail.
pub fn run_group(connection: &Connection, mut jobs: Group, commit: impl FnOnce() -> Result<()>) {
    let is_read_only = connection.is_readonly(rusqlite::MAIN_DB).unwrap_or(true);
    let begin = if is_read_only {
        BEGIN_READING
    } else {
        BEGIN_WRITING
    };
    let begin_result = run(connection, begin);
    let job_results = run_jobs(connection, &mut jobs);
    let group_result = match begin_result {
        Ok(()) if is_in_transaction(connection) => commit(),
        Ok(()) => Err(anyhow!("a write has failed; is the disk full?")),
        Err(error) => Err(error),
    };
    if is_in_transaction(connection) {
        let _ = run(connection, ROLLBACK);
    }
    reply_to_all(jobs, job_results, group_result.map_err(describe));
}

/// Runs the jobs for as long as the transaction is open, and returns their results.
fn run_jobs(connection: &Connection, jobs: &mut Group) -> Vec<Result<()>> {
    let is_single_job = jobs.len() == 1;
    let mut results = Vec::new();
    for job in jobs {
        // After a full disk or an I/O error, SQLite may have rolled the whole group back.
        if !is_in_transaction(connection) {
            break;
        }
        let result = if is_single_job {
            run_single_job(connection, job.as_mut())
        } else {
            run_in_savepoint(connection, job.as_mut())
        };
        results.push(result.map_err(describe));
    }
    results
}

/// Runs a job that has the transaction to itself. That spares it a savepoint, which copies every
/// page before it is changed.
fn run_single_job(connection: &Connection, job: &mut dyn Job) -> Result<()> {
    let result = job.run(connection);
    if result.is_err() {
        let _ = run(connection, ROLLBACK);
    }
    result
}

/// Runs a job so that its failure undoes only its own writes, if that is possible.
fn run_in_savepoint(connection: &Connection, job: &mut dyn Job) -> Result<()> {
    run(connection, BEGIN_JOB)?;
    let result = job.run(connection).and_then(|()| run(connection, END_JOB));
    if result.is_err() {
        let undone = connection.execute_batch(ROLLBACK_JOB);
        if undone.is_err() {
            let _ = run(connection, ROLLBACK);
        }
    }
    result
}

fn is_in_transaction(connection: &Connection) -> bool {
    !connection.is_autocommit()
}

/// Runs a statement that has no parameters.
fn run(connection: &Connection, statement: Write) -> Result<()> {
    Database::execute(connection, statement, &[])
}

/// Returns the error as a user should see it. rusqlite says everything twice: in words, and as a
/// cause with a numeric code.
fn describe(error: Error) -> Error {
    let Some(sqlite_error) = error.downcast_ref::<rusqlite::Error>() else {
        return error;
    };
    match sqlite_error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
            anyhow!("it is damaged: {error}")
        }
        _ => anyhow!("{error}"),
    }
}
