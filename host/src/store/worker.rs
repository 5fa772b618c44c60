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
        job.reply(own.next().unwrap_or(Ok(())).and(group.clone().map_err(anyhow::Error::msg)));
    }
}

pub struct Worker {
    jobs: Option<mpsc::UnboundedSender<Box<dyn Job>>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    /// `open` runs on the thread too, and gives what runs each group.
    pub fn start<R: FnMut(Group)>(
        open: impl FnOnce() -> Result<R> + Send + 'static,
    ) -> Result<Self> {
        let (jobs, mut waiting) = mpsc::unbounded_channel();
        let (opened, has_opened) = std::sync::mpsc::channel();
        let thread = std::thread::Builder::new().name("store".into()).spawn(move || {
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
        has_opened.recv().map_or(Ok(Self { jobs: Some(jobs), thread: Some(thread) }), Err)
    }

    /// For a connection that has nothing to finish as it closes, and may hang.
    pub fn detached(mut self) -> Self {
        self.thread = None;
        self
    }

    #[cfg(test)]
    pub fn without_thread(jobs: mpsc::UnboundedSender<Box<dyn Job>>) -> Self {
        Self { jobs: Some(jobs), thread: None }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let job = Box::new(Work { work: Some(work), value: None, answer });
        let _ = self.jobs.as_ref().map(|jobs| jobs.send(job));
        answered.await.unwrap_or_else(|_| Err(anyhow!("its thread has ended")))
    }
}

impl Drop for Worker {
    /// Closing SQLite's connection folds the log into the file.
    fn drop(&mut self) {
        self.jobs = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
