//! The thread that owns the connection. Whatever has queued up during one sync shares the next.

use std::sync::mpsc;
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::file::without_codes;

const MAX_GROUP: usize = 256;

/// Does its work if it is given a connection, and returns what tells its caller how the group ended.
type Job = Box<dyn FnOnce(Option<&Connection>) -> Reply + Send>;
type Reply = Box<dyn FnOnce(Result<(), &str>)>;

pub struct Worker {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub fn start(connection: Connection) -> Result<Self> {
        let (jobs, waiting) = mpsc::channel::<Job>();
        let thread = std::thread::Builder::new().name("store".into()).spawn(move || {
            while let Ok(first) = waiting.recv() {
                run_group(
                    &connection,
                    Vec::from_iter([first].into_iter().chain(waiting.try_iter().take(MAX_GROUP))),
                );
            }
        })?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread) })
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let job: Job = Box::new(move |connection| {
            let own = connection.map(|connection| all_or_nothing(connection, work));
            // Even a read waits for the commit, since it may have seen the group's writes.
            Box::new(move |group| {
                let result = match (own, group) {
                    (Some(Err(error)), _) => Err(without_codes(error)),
                    (Some(Ok(value)), Ok(())) => Ok(value),
                    (_, group) => Err(anyhow!("{}", group.err().unwrap_or_default())),
                };
                drop(answer.send(result));
            })
        });
        let _ = self.jobs.as_ref().map(|jobs| jobs.send(job));
        answered.await.unwrap_or_else(|_| Err(anyhow!("its thread has ended")))
    }
}

impl Drop for Worker {
    /// Closing the connection folds the log into the file.
    fn drop(&mut self) {
        self.jobs = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn run_group(connection: &Connection, jobs: Vec<Job>) {
    // A transaction that only later asks to write cannot wait for another process.
    let begin = if connection.is_readonly(rusqlite::MAIN_DB).unwrap_or(true) {
        "BEGIN"
    } else {
        "BEGIN IMMEDIATE"
    };
    let began = statement(connection, begin);
    // After a full disk or an I/O error, SQLite may have rolled the whole group back.
    let replies: Vec<_> = jobs
        .into_iter()
        .map(|job| job(Some(connection).filter(|connection| !connection.is_autocommit())))
        .collect();
    let ended = began.and_then(|()| match connection.is_autocommit() {
        true => Err(anyhow!("a write has failed; is the disk full?")),
        false => statement(connection, "COMMIT"),
    });
    if !connection.is_autocommit() {
        let _ = statement(connection, "ROLLBACK");
    }
    let ended = ended.map_err(|error| without_codes(error).to_string());
    replies.into_iter().for_each(|reply| reply(ended.as_ref().map(drop).map_err(String::as_str)));
}

fn all_or_nothing<T>(
    connection: &Connection,
    work: impl FnOnce(&Connection) -> Result<T>,
) -> Result<T> {
    statement(connection, "SAVEPOINT job")?;
    let result =
        work(connection).and_then(|value| statement(connection, "RELEASE job").map(|()| value));
    if result.is_err() && connection.execute_batch("ROLLBACK TO job; RELEASE job").is_err() {
        let _ = statement(connection, "ROLLBACK");
    }
    result
}

fn statement(connection: &Connection, sql: &str) -> Result<()> {
    super::execute(connection, sql, []).map(drop)
}
