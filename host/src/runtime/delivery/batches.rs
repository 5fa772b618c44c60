//! Feeds a [`BatchWriter`] from the outbox, one batch at a time. A batch is acknowledged once it is
//! written, and tried again with a backoff until then.

use anyhow::Result;
use bytes::Bytes;
use tokio::time::{Instant, sleep};
use tracing::error;

use super::Consumer;
use super::outage::Outage;
use super::state::ConsumerState;
use crate::model::sink::{Batch, BatchWriter, Batching, SinkClosed, Written};
use crate::model::traffic::Traffic;
use crate::store::{QueuedBatch, Receipt};

/// What one read of the outbox has led to.
enum Round {
    /// The sink has taken a batch, or has stored a checkpoint and wants it again. This holds the next
    /// batch, if the outbox had one.
    Progress(Option<QueuedBatch>),
    /// The outbox has nothing for the sink.
    Empty,
}

/// Delivers a sink's events until it is told to stop, or the sink is closed for good.
pub async fn deliver_in_order(
    mut consumer: Consumer<'_>,
    batching: Batching,
    writer: &mut dyn BatchWriter,
    traffic: &Traffic,
) -> Result<(), SinkClosed> {
    let state = consumer.consumer_states.of(consumer.id);
    let mut outage = Outage::default();
    let mut next = None;
    loop {
        // This is read before the outbox is, so that an empty outbox is empty for good.
        let stop = *consumer.stop.borrow_and_update();
        if stop.is_some_and(|at| Instant::now() >= at) {
            return Ok(());
        }
        // A next batch that cannot be read undoes the receipt, so that is not risked twice.
        let read_ahead = (!outage.is_on()).then_some(batching);
        let round = match oldest_batch(&consumer, batching, next.take()).await {
            Ok(Some(batch)) => deliver(&consumer, &state, writer, traffic, batch, read_ahead)
                .await
                .map(Round::Progress),
            Ok(None) => Ok(Round::Empty),
            Err(error) => Err(error),
        };
        let retry_delay = match round {
            Ok(Round::Progress(batch)) => {
                next = batch;
                outage.note_progress(&consumer);
                continue;
            }
            Ok(Round::Empty) => {
                state.set_stuck(false);
                None
            }
            Err(error) => match error.downcast::<SinkClosed>() {
                Ok(closed) => {
                    state.set_stuck(true);
                    error!(sink = consumer.id.sink(), "{closed}; stopping");
                    return Err(closed);
                }
                Err(error) => Some(outage.note_failure(&consumer, &error)),
            },
        };
        if stop.is_some() {
            return Ok(());
        }
        tokio::select! {
            biased;
            () = state.notify.notified(), if retry_delay.is_none() => {}
            () = sleep(retry_delay.unwrap_or_default()), if retry_delay.is_some() => {}
            Ok(()) = consumer.stop.changed() => {}
        }
    }
}

/// Returns the sink's oldest batch, which the last round may have read ahead.
async fn oldest_batch(
    consumer: &Consumer<'_>,
    batching: Batching,
    known: Option<QueuedBatch>,
) -> Result<Option<QueuedBatch>> {
    match known {
        Some(batch) => Ok(Some(batch)),
        None => consumer.store.next_batch(consumer.id, batching).await,
    }
}

/// Writes a batch and acknowledges it. With `read_ahead`, it returns the next one if there is one.
async fn deliver(
    consumer: &Consumer<'_>,
    state: &ConsumerState,
    writer: &mut dyn BatchWriter,
    traffic: &Traffic,
    queued: QueuedBatch,
    read_ahead: Option<Batching>,
) -> Result<Option<QueuedBatch>> {
    let Consumer { id, store, .. } = *consumer;
    store.check_lease()?;
    let lines = Bytes::from(queued.lines);
    let batch = Batch {
        lines: lines.clone(),
        checkpoint: queued.checkpoint,
        check_lease: &|| store.check_lease(),
    };
    let mut exchange = traffic.begin();
    let Written {
        refusals,
        checkpoint,
        wants_batch_again,
    } = writer.write(batch).await?;
    exchange.note_data();
    drop(exchange);
    if wants_batch_again {
        let receipt = Receipt {
            checkpoint,
            ..Receipt::default()
        };
        return store.acknowledge(id, receipt, read_ahead).await;
    }

    let reasons: Vec<_> = refusals.values().cloned().collect();
    let delivered = queued.events - reasons.len() as u64;
    if !reasons.is_empty() {
        state.count_failed_try();
    }
    if let (0, Some(reason)) = (delivered, reasons.last()) {
        state.note_final_failure(reason);
    }
    let receipt = Receipt {
        ids: queued.ids,
        checkpoint,
        refusals: Some((lines, refusals)),
    };
    let next = store.acknowledge(id, receipt, read_ahead).await?;
    if delivered > 0 {
        state.note_delivered(delivered);
    }
    for reason in &reasons {
        state.note_dead(id, reason);
    }
    Ok(next)
}
