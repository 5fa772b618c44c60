//! The thread that owns the connection. Whatever has queued up during one sync shares the next.

use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot};

use super::file::without_codes;

const MAX_GROUP: usize = 256;

/// Does its work if it is given a connection, and returns what tells its caller how the group ended.
pub type Job = Box<dyn FnOnce(Option<&Connection>, bool) -> Reply + Send>;
pub type Reply = Box<dyn FnOnce(Result<(), &str>)>;

pub struct Worker {
    jobs: Option<mpsc::UnboundedSender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub fn start(connection: Connection) -> Result<Self> {
        let (jobs, mut waiting) = mpsc::unbounded_channel();
        let thread = std::thread::Builder::new().name("store".into()).spawn(move || {
            let mut group = Vec::new();
            while waiting.blocking_recv_many(&mut group, MAX_GROUP) > 0 {
                run_group(&connection, std::mem::take(&mut group), || {
                    statement(&connection, "COMMIT")
                });
            }
        })?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread) })
    }

    #[cfg(test)]
    pub fn without_thread(jobs: mpsc::UnboundedSender<Job>) -> Self {
        Self { jobs: Some(jobs), thread: None }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let job: Job = Box::new(move |connection, is_alone| {
            let own = connection.map(|connection| all_or_nothing(connection, is_alone, work));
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

pub fn run_group(connection: &Connection, jobs: Vec<Job>, commit: impl FnOnce() -> Result<()>) {
    // A transaction that only later asks to write cannot wait for another process.
    let begin = if connection.is_readonly(rusqlite::MAIN_DB).unwrap_or(true) {
        "BEGIN"
    } else {
        "BEGIN IMMEDIATE"
    };
    let is_alone = jobs.len() == 1;
    let began = statement(connection, begin);
    // After a full disk or an I/O error, SQLite may have rolled the whole group back.
    let replies: Vec<_> = jobs
        .into_iter()
        .map(|job| job(Some(connection).filter(|connection| !connection.is_autocommit()), is_alone))
        .collect();
    let ended = began.and_then(|()| match connection.is_autocommit() {
        true => Err(anyhow!("a write has failed; is the disk full?")),
        false => commit(),
    });
    if !connection.is_autocommit() {
        let _ = statement(connection, "ROLLBACK");
    }
    let ended = ended.map_err(|error| without_codes(error).to_string());
    replies.into_iter().for_each(|reply| reply(ended.as_ref().map(drop).map_err(String::as_str)));
}

fn all_or_nothing<T>(
    connection: &Connection,
    is_alone: bool,
    work: impl FnOnce(&Connection) -> Result<T>,
) -> Result<T> {
    // A savepoint copies every page before it is changed.
    if is_alone {
        return work(connection).inspect_err(|_| drop(statement(connection, "ROLLBACK")));
    }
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
