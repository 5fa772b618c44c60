//! Runs hooks off the async threads, about one page for each core at a time.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::logic::{Logic, Question, Reading};

/// A page that takes longer goes on, but gives up its turn: a module that spins until its time-out
/// must not keep other sources waiting.
const TURN: Duration = Duration::from_millis(50);

pub struct Readers {
    turns: Semaphore,
}

impl Readers {
    pub fn new() -> Self {
        Self { turns: Semaphore::new(std::thread::available_parallelism().map_or(2, usize::from)) }
    }

    pub async fn read(&self, logic: Arc<Logic>, question: Question) -> Reading {
        let turn = self.turns.acquire().await;
        let mut reading =
            tokio::task::spawn_blocking(move || Handle::current().block_on(logic.read(&question)));
        let early = tokio::time::timeout(TURN, &mut reading).await;
        drop(turn);
        let result = match early {
            Ok(result) => result,
            Err(_) => reading.await,
        };
        result.unwrap_or_else(|error| Reading::Broken(format!("a bug in poller: {error}")))
    }
}
