//! Sinks that take events in order, many at a time.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep};
use tracing::{error, info};

use super::{NatsSink, PostgresSink, Reader, file, nats, stdout};
use crate::blocking;
use crate::poll::Event;
use crate::schedule::Backoff;
use crate::store::{Batch, Receipt};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub enum Stream {
    Stdout,
    File(PathBuf),
    Postgres(Arc<PostgresSink>),
    Nats(Arc<NatsSink>),
}

/// Nobody reads standard output any more, and nobody can start to.
#[derive(Debug)]
pub struct ClosedPipe;

/// What a sink keeps open from one batch to the next.
#[derive(Default)]
struct Links {
    postgres: Option<tokio_postgres::Client>,
    nats: nats::Link,
}

impl Stream {
    /// Connects, if it is a sink with a server. It changes nothing there.
    pub async fn probe(&self) -> Option<Result<()>> {
        match self {
            Self::Stdout | Self::File(_) => None,
            Self::Postgres(sink) => Some(sink.probe().await),
            Self::Nats(sink) => Some(sink.probe().await),
        }
    }

    pub async fn run(&self, mut reader: Reader<'_>) -> Result<(), ClosedPipe> {
        let (desk, mut failures) = (reader.desks.of(reader.name), 0);
        let mut links = Links::default();
        loop {
            // Read before the outbox is, so that an empty one is empty for good.
            let stop = *reader.stop.borrow_and_update();
            if stop.is_some_and(|at| Instant::now() >= at) {
                return Ok(());
            }
            let result = self.deliver_next(&reader, &mut links).await;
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
                    desk.note_failure(format!("{error:#}"));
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
    async fn deliver_next(
        &self,
        Reader { name, store, desks, .. }: &Reader<'_>,
        links: &mut Links,
    ) -> Result<bool> {
        let Some(Batch { lines, events, ids, checkpoint }) =
            store.next_batch(name, matches!(self, Self::File(_))).await?
        else {
            return Ok(false);
        };
        ensure!(store.is_in_term(), "this node's lease has run out");
        let mut receipt = Receipt { ids, ..Receipt::default() };
        match self {
            Self::Stdout => blocking::apart(move || stdout::write(&lines)).await??,
            Self::File(path) => {
                let path = path.clone();
                let outcome =
                    blocking::apart(move || file::write(&path, checkpoint.as_deref(), &lines))
                        .await??;
                receipt.checkpoint = Some(outcome.checkpoint);
                if !outcome.is_written {
                    receipt.ids = Default::default();
                    return store.acknowledge(name, receipt).await.map(|()| true);
                }
            }
            Self::Postgres(sink) => {
                let reasons = sink.write(&mut links.postgres, &Event::parse_all(&lines)?).await?;
                receipt.refusals = Some((lines, reasons));
            }
            Self::Nats(sink) => {
                let reasons = sink.write(&mut links.nats, Event::parse_all(&lines)?, store).await?;
                receipt.refusals = Some((lines, reasons));
            }
        }
        let reasons = Vec::from_iter(
            receipt.refusals.iter().flat_map(|(_, reasons)| reasons.values().cloned()),
        );
        store.acknowledge(name, receipt).await?;
        let desk = desks.of(name);
        desk.note_delivered(events - reasons.len() as u64);
        reasons.iter().for_each(|reason| desk.note_dead(name, reason));
        Ok(true)
    }
}
