//! Sinks that take events in order, many at a time.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};
use tracing::{error, info};

use super::{Reader, file, stdout};
use crate::blocking;
use crate::schedule::Backoff;
use crate::store::Batch;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub enum Stream {
    Stdout,
    File(PathBuf),
}

/// Nobody reads standard output any more, and nobody can start to.
#[derive(Debug)]
pub struct ClosedPipe;

impl Stream {
    pub async fn run(&self, mut reader: Reader<'_>) -> Result<(), ClosedPipe> {
        let (desk, mut failures) = (reader.desks.of(reader.name), 0);
        loop {
            // Read before the outbox is, so that an empty one is empty for good.
            let stop = *reader.stop.borrow_and_update();
            if stop.is_some_and(|at| Instant::now() >= at) {
                return Ok(());
            }
            let result = self.deliver_next(&reader).await;
            desk.set_stuck(result.is_err());
            let pause = match result {
                Ok(true) => {
                    if std::mem::take(&mut failures) > 0 {
                        info!(sink = reader.name, "delivering again");
                    }
                    reader.desks.progress.notify_waiters();
                    continue;
                }
                Ok(false) => None,
                Err(error) if matches!(self, Self::Stdout) && stdout::is_closed(&error) => {
                    error!(sink = reader.name, "standard output is closed; stopping");
                    return Err(ClosedPipe);
                }
                Err(error) => {
                    failures += 1;
                    if failures == 1 {
                        error!(
                            sink = reader.name,
                            "{error:#}\nThe events stay stored, and delivery is tried again."
                        );
                    }
                    Some(Backoff::Exponential.delay(FIRST_PAUSE, failures).min(LONGEST_PAUSE))
                }
            };
            if stop.is_some() {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = desk.bell.notified(), if pause.is_none() => {}
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
                Ok(()) = reader.stop.changed() => {}
            }
        }
    }

    /// Whether there was anything to deliver.
    async fn deliver_next(&self, Reader { name, store, .. }: &Reader<'_>) -> Result<bool> {
        let Some(Batch { lines, last_id, checkpoint }) = store.next_batch(name).await? else {
            return Ok(false);
        };
        match self {
            Self::Stdout => {
                blocking::apart(move || stdout::write(&lines)).await??;
                store.acknowledge(name, last_id, None).await?;
            }
            Self::File(path) => {
                let path = path.clone();
                let outcome =
                    blocking::apart(move || file::write(&path, checkpoint.as_deref(), &lines))
                        .await??;
                store
                    .acknowledge(
                        name,
                        if outcome.is_written { last_id } else { 0 },
                        Some(outcome.checkpoint),
                    )
                    .await?;
            }
        }
        Ok(true)
    }
}
