//! Runs hooks off the async threads, about one page for each core at a time.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use tokio::task::JoinError;

/// A page that takes longer goes on, but gives up its turn: a module that spins until its time-out
/// must not keep other sources waiting.
pub const TURN: Duration = Duration::from_millis(50);

pub struct Readers {
    turns: Semaphore,
    /// For those that read on their own thread.
    stays: Semaphore,
    /// A page waits for room in the sandbox, where it would else be refused.
    pub instances: Arc<Semaphore>,
}

impl Readers {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(2, usize::from);
        Self {
            turns: Semaphore::new(cores),
            stays: Semaphore::new(cores.div_ceil(2)),
            instances: Semaphore::new(crate::sandbox::MOST_INSTANCES as usize).into(),
        }
    }

    /// For a poll of many large pages. If it can stay on its thread, the hooks' answers and its keys
    /// stay in that core's cache, which is worth more than a second core.
    pub async fn run_large<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        match self.stays.try_acquire() {
            Ok(_stay) => Ok(tokio::task::block_in_place(|| Handle::current().block_on(work()))),
            Err(_) => self.run(work).await,
        }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let turn = self.turns.acquire().await;
        let mut running = tokio::task::spawn_blocking(move || Handle::current().block_on(work()));
        let early = tokio::time::timeout(TURN, &mut running).await;
        drop(turn);
        match early {
            Ok(result) => result,
            Err(_) => running.await,
        }
    }
}
