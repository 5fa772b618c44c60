//! Takes a sink's events from the outbox, writes them, and only then acknowledges them.

mod file;
mod stdout;

use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};
use tracing::{error, info};

use crate::config::{Sink, SinkKind};
use crate::schedule::Backoff;
use crate::store::{Batch, Store};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Phase {
    Polling,
    /// No more events will come. A sink that is down at `give_up` leaves the rest stored.
    Draining {
        give_up: Option<Instant>,
    },
    /// The same, and no sink starts a write after `at`.
    Stopping {
        at: Instant,
    },
}

/// Nobody reads standard output any more, and nobody can start to.
#[derive(Debug)]
pub struct ClosedPipe;

pub struct Delivery<'a> {
    pub sink: &'a Sink,
    pub store: &'a Store,
    /// Rung when a commit has queued events for this sink.
    pub bell: &'a Notify,
    /// Rung here when the outbox has shrunk.
    pub progress: &'a Notify,
    pub phase: watch::Receiver<Phase>,
}

impl Delivery<'_> {
    pub async fn run(mut self) -> Result<(), ClosedPipe> {
        let mut failures = 0;
        loop {
            // Read before the outbox is, so that an empty one is empty for good.
            let phase = *self.phase.borrow_and_update();
            if matches!(phase, Phase::Stopping { at } if Instant::now() >= at) {
                return Ok(());
            }
            match self.deliver_next().await {
                Ok(true) => {
                    if std::mem::take(&mut failures) > 0 {
                        info!(sink = self.sink.name, "delivering again");
                    }
                    self.progress.notify_waiters();
                }
                Ok(false) if !matches!(phase, Phase::Polling) => return Ok(()),
                Ok(false) => tokio::select! {
                    () = self.bell.notified() => {}
                    Ok(()) = self.phase.changed() => {}
                },
                Err(error)
                    if matches!(self.sink.kind, SinkKind::Stdout) && stdout::is_closed(&error) =>
                {
                    error!(sink = self.sink.name, "standard output is closed; stopping");
                    return Err(ClosedPipe);
                }
                Err(error) => {
                    failures += 1;
                    if failures == 1 {
                        error!(
                            sink = self.sink.name,
                            "{error:#}\nThe events stay stored, and delivery is tried again."
                        );
                    }
                    if !self.pause(phase, failures).await {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Whether to try again.
    async fn pause(&mut self, phase: Phase, failures: u64) -> bool {
        let now = Instant::now();
        let next_try = now + Backoff::Exponential.delay(FIRST_PAUSE, failures).min(LONGEST_PAUSE);
        let next_try = match phase {
            Phase::Polling | Phase::Draining { give_up: None } => next_try,
            Phase::Draining { give_up: Some(give_up) } if now < give_up => next_try.min(give_up),
            Phase::Draining { .. } | Phase::Stopping { .. } => return false,
        };
        tokio::select! {
            () = sleep_until(next_try) => {}
            Ok(()) = self.phase.changed() => {}
        }
        true
    }

    /// Whether there was anything to deliver.
    async fn deliver_next(&self) -> Result<bool> {
        let Some(Batch { lines, last_id }) = self.store.next_batch(&self.sink.name).await? else {
            return Ok(false);
        };
        match &self.sink.kind {
            SinkKind::Stdout => {
                tokio::task::spawn_blocking(move || stdout::write(&lines)).await??;
                self.store.acknowledge(&self.sink.name, last_id, None).await?;
            }
            SinkKind::File(path) => {
                let (path, checkpoint) =
                    (path.clone(), self.store.checkpoint(&self.sink.name).await?);
                let outcome = tokio::task::spawn_blocking(move || {
                    file::write(&path, checkpoint.as_deref(), &lines)
                })
                .await??;
                let last_id = if outcome.is_written { last_id } else { 0 };
                self.store.acknowledge(&self.sink.name, last_id, Some(outcome.checkpoint)).await?;
            }
        }
        Ok(true)
    }
}
