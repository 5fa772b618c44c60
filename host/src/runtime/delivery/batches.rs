//! Feeds a [`BatchWriter`] from the outbox, one batch at a time. A batch is acknowledged once it is
//! written, and tried again with a backoff until then.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tokio::time::{Instant, sleep};
use tracing::{error, info};

use super::Consumer;
use super::state::ConsumerState;
use crate::base::schedule::Backoff;
use crate::model::sink::{Batch, BatchWriter, Batching, SinkClosed, Written};
use crate::store::Receipt;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);

/// What one read of the outbox has led to.
enum Round {
    /// The sink has taken a batch, or has stored a checkpoint and wants it again.
    Progress,
    /// The outbox has nothing for the sink.
    Empty,
}

/// Delivers a sink's events until it is told to stop, or the sink is closed for good.
pub async fn deliver_in_order(
    mut consumer: Consumer<'_>,
    batching: Batching,
    writer: &mut dyn BatchWriter,
) -> Result<(), SinkClosed> {
    let state = consumer.consumer_states.of(consumer.id);
    let sink = consumer.id.sink();
    let mut failures = 0;
    loop {
        // This is read before the outbox is, so that an empty outbox is empty for good.
        let stop = *consumer.stop.borrow_and_update();
        if stop.is_some_and(|at| Instant::now() >= at) {
            return Ok(());
        }
        let round = deliver_next(&consumer, &state, batching, writer).await;
        state.set_stuck(round.is_err());
        let retry_delay = match round {
            Ok(Round::Progress) => {
                if failures > 0 {
                    info!(sink, "delivering again");
                }
                failures = 0;
                consumer.consumer_states.progress.notify_waiters();
                continue;
            }
            Ok(Round::Empty) => None,
            Err(error) => {
                let error = match error.downcast::<SinkClosed>() {
                    Ok(closed) => {
                        error!(sink, "{closed}; stopping");
                        return Err(closed);
                    }
                    Err(error) => error,
                };
                failures += 1;
                state.note_failure(format!("{error:#}"));
                if failures == 1 {
                    error!(
                        sink,
                        "{error:#}\nThe events stay stored, and delivery is tried again."
                    );
                }
                let delay = Backoff::Exponential.delay(MIN_RETRY_DELAY, failures);
                Some(delay.min(MAX_RETRY_DELAY))
            }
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

/// Writes the sink's oldest batch, if it has one, and acknowledges it.
async fn deliver_next(
    consumer: &Consumer<'_>,
    state: &ConsumerState,
    batching: Batching,
    writer: &mut dyn BatchWriter,
) -> Result<Round> {
    let Consumer { id, store, .. } = *consumer;
    let Some(queued) = store.next_batch(id, batching).await? else {
        return Ok(Round::Empty);
    };
    store.check_lease()?;
    let lines = Bytes::from(queued.lines);
    let batch = Batch {
        lines: lines.clone(),
        checkpoint: queued.checkpoint,
        check_lease: &|| store.check_lease(),
    };
    let Written {
        refusals,
        checkpoint,
        wants_batch_again,
    } = writer.write(batch).await?;
    if wants_batch_again {
        let receipt = Receipt {
            checkpoint,
            ..Receipt::default()
        };
        store.acknowledge(id, receipt).await?;
        return Ok(Round::Progress);
    }

    let reasons: Vec<_> = refusals.values().cloned().collect();
    let receipt = Receipt {
        ids: queued.ids,
        checkpoint,
        refusals: Some((lines, refusals)),
    };
    store.acknowledge(id, receipt).await?;
    state.note_delivered(queued.events - reasons.len() as u64);
    for reason in &reasons {
        state.note_dead(id, reason);
    }
    Ok(Round::Progress)
}
