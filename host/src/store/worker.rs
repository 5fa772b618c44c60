//! The thread that owns the connection. A [`JobSender`] puts each [`Job`] on a [`JobQueue`], from
//! which the thread takes a [`Group`] at a time: the jobs that have queued up during one sync share
//! the next.

use std::mem;
use std::thread::{self, JoinHandle};

use anyhow::{Error, Result, anyhow};
use tokio::sync::{mpsc, oneshot};

use super::sql::Database;

const MAX_GROUP_SIZE: usize = 256;

/// One caller's work on the database, which takes effect wholly or not at all.
pub trait Job: Send {
    /// Runs inside the group's transaction. It does not run if the group has already failed.
    fn run(&mut self, database: &dyn Database) -> Result<()>;

    /// Runs once the transaction has been committed or has failed. Even a job that only reads waits
    /// for that, since it may have seen the group's writes.
    fn reply(self: Box<Self>, outcome: Result<()>);
}

/// The jobs that share one transaction.
pub type Group = Vec<Box<dyn Job>>;

/// The jobs that wait for the connection.
pub type JobQueue = mpsc::UnboundedReceiver<Box<dyn Job>>;

/// A job that runs a closure, and keeps the closure's value until it may reply.
struct ClosureJob<F, T> {
    work: Option<F>,
    value: Option<T>,
    caller: oneshot::Sender<Result<T>>,
}

impl<T: Send, F: FnOnce(&dyn Database) -> Result<T> + Send> Job for ClosureJob<F, T> {
    fn run(&mut self, database: &dyn Database) -> Result<()> {
        if let Some(work) = self.work.take() {
            self.value = Some(work(database)?);
        }
        Ok(())
    }

    fn reply(self: Box<Self>, outcome: Result<()>) {
        let Self { value, caller, .. } = *self;
        let result = match outcome {
            Ok(()) => Ok(value.expect("a job that succeeds has run")),
            Err(error) => Err(error),
        };
        // The caller may have stopped waiting.
        let _ = caller.send(result);
    }
}

/// The store's end of a [`JobQueue`]. Dropping it ends the thread, once the queue is empty.
pub struct JobSender(mpsc::UnboundedSender<Box<dyn Job>>);

impl JobSender {
    /// Returns both ends of a new queue.
    pub fn new() -> (Self, JobQueue) {
        let (sender, queue) = mpsc::unbounded_channel();
        (Self(sender), queue)
    }

    /// Sends `work` as a job, and waits for its reply.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (caller, reply) = oneshot::channel();
        let job = Box::new(ClosureJob {
            work: Some(work),
            value: None,
            caller,
        });
        // A job that cannot be sent is dropped, which shows below as a missing reply.
        let _ = self.0.send(job);
        reply
            .await
            .unwrap_or_else(|_| Err(anyhow!("its thread has ended")))
    }
}

/// Replies to each job with its own error if it has one, and otherwise with the group's result.
/// `job_results` is shorter than `jobs` if the group was cut short.
pub fn reply_to_all(jobs: Group, job_results: Vec<Result<()>>, group_result: Result<()>) {
    // An error cannot be cloned, but its text can.
    let group_result = group_result.map_err(|error| format!("{error:#}"));
    let mut job_results = job_results.into_iter();
    for job in jobs {
        let outcome = match job_results.next() {
            Some(Err(error)) => Err(error),
            Some(Ok(())) | None => group_result.clone().map_err(Error::msg),
        };
        job.reply(outcome);
    }
}

/// Starts the thread that runs the jobs, and waits until it has opened the database. `open` runs on
/// that thread, and returns the function that runs each group.
pub fn start_thread<R: FnMut(Group)>(
    mut queue: JobQueue,
    open: impl FnOnce() -> Result<R> + Send + 'static,
) -> Result<JoinHandle<()>> {
    let (error_sender, open_error) = std::sync::mpsc::channel();
    let builder = thread::Builder::new().name("store".into());
    let thread = builder.spawn(move || {
        let mut run_group = match open() {
            Ok(run_group) => run_group,
            Err(error) => {
                let _ = error_sender.send(error);
                return;
            }
        };
        // Closing the channel without an error says that the database is open.
        drop(error_sender);
        let mut group = Vec::new();
        while queue.blocking_recv_many(&mut group, MAX_GROUP_SIZE) > 0 {
            run_group(mem::take(&mut group));
        }
    })?;
    match open_error.recv() {
        Ok(error) => Err(error),
        Err(_) => Ok(thread),
    }
}

/// A guard that waits for a thread to end when it is dropped.
pub struct JoinOnDrop(Option<JoinHandle<()>>);

impl JoinOnDrop {
    /// Returns a guard for `thread`.
    pub fn new(thread: JoinHandle<()>) -> Self {
        Self(Some(thread))
    }
}

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            let _ = thread.join();
        }
    }
}
