//! The thread that owns the connection. Whatever has queued up during one sync shares the next.

use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use tokio::sync::{mpsc, oneshot};

use super::sql::Database;

const MAX_GROUP: usize = 256;

pub trait Job: Send {
    fn run(&mut self, database: &dyn Database) -> Result<()>;

    /// Even a read waits for the group's commit, since it may have seen the group's writes.
    fn reply(self: Box<Self>, outcome: Result<()>);
}

pub type Group = Vec<Box<dyn Job>>;

struct Work<F, T> {
    work: Option<F>,
    value: Option<T>,
    answer: oneshot::Sender<Result<T>>,
}

impl<T: Send, F: FnOnce(&dyn Database) -> Result<T> + Send> Job for Work<F, T> {
    fn run(&mut self, database: &dyn Database) -> Result<()> {
        self.value = self.work.take().map(|work| work(database)).transpose()?;
        Ok(())
    }

    fn reply(self: Box<Self>, outcome: Result<()>) {
        let Self { value, answer, .. } = *self;
        drop(answer.send(outcome.map(|()| value.expect("a job that succeeds has run"))));
    }
}

/// A job's `own` error goes before that of the `group`.
pub fn reply_to_all(jobs: Group, own: Vec<Result<()>>, group: Result<()>) {
    let (mut own, group) = (own.into_iter(), group.map_err(|error| format!("{error:#}")));
    for job in jobs {
        job.reply(
            own.next()
                .unwrap_or(Ok(()))
                .and(group.clone().map_err(anyhow::Error::msg)),
        );
    }
}

/// The transactions that wait for the connection.
pub type JobQueue = mpsc::UnboundedReceiver<Box<dyn Job>>;

/// Starts the thread that runs the jobs. `open` runs on it too, and returns what runs each group.
pub fn start_thread<R: FnMut(Group)>(
    mut waiting: JobQueue,
    open: impl FnOnce() -> Result<R> + Send + 'static,
) -> Result<JoinHandle<()>> {
    let (opened, has_opened) = std::sync::mpsc::channel();
    let thread = std::thread::Builder::new()
        .name("store".into())
        .spawn(move || {
            let mut run = match open() {
                Ok(run) => run,
                Err(error) => return drop(opened.send(error)),
            };
            drop(opened);
            let mut group = Vec::new();
            while waiting.blocking_recv_many(&mut group, MAX_GROUP) > 0 {
                run(std::mem::take(&mut group));
            }
        })?;
    has_opened.recv().map_or(Ok(thread), Err)
}

/// The store's end of a [`JobQueue`].
pub struct JobSender {
    jobs: Option<mpsc::UnboundedSender<Box<dyn Job>>>,
    thread: std::sync::OnceLock<JoinHandle<()>>,
}

impl JobSender {
    pub fn new() -> (Self, JobQueue) {
        let (jobs, queue) = mpsc::unbounded_channel();
        (
            Self {
                jobs: Some(jobs),
                thread: Default::default(),
            },
            queue,
        )
    }

    /// Keeps the thread that runs the jobs, to wait for it when the store is closed.
    pub fn keep(&self, thread: JoinHandle<()>) {
        self.thread.get_or_init(|| thread);
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let job = Box::new(Work {
            work: Some(work),
            value: None,
            answer,
        });
        let _ = self.jobs.as_ref().map(|jobs| jobs.send(job));
        answered
            .await
            .unwrap_or_else(|_| Err(anyhow!("its thread has ended")))
    }
}

impl Drop for JobSender {
    /// Closing SQLite's connection folds the log into the file.
    fn drop(&mut self) {
        self.jobs = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
