//! Warns about the events that stay in the store: those of sinks and sources that have left the
//! config, and those that are still undelivered when the run ends.

use anyhow::Result;
use tracing::warn;

use super::plan::Plan;
use super::runner::Runner;
use super::shared::Shared;
use crate::base::text::count;

/// Logs what is stored for consumers that `plan` lacks, and for sources that only `old_plan` had.
pub async fn report_removed(shared: &Shared, plan: &Plan, old_plan: &Plan) -> Result<()> {
    report_removed_consumers(shared, plan).await?;
    report_removed_sources(shared, plan, old_plan).await
}

async fn report_removed_consumers(shared: &Shared, plan: &Plan) -> Result<()> {
    for (consumer, events) in shared.store.undelivered().await? {
        let is_broken = consumer
            .source()
            .is_some_and(|name| plan.has_broken_copy(name));
        if !plan.has_consumer(&consumer) && !is_broken {
            warn!(
                source = consumer.source(),
                sink = consumer.sink(),
                "no longer in the config; add it again to get its {}",
                count(events, "stored event")
            );
        }
    }
    Ok(())
}

async fn report_removed_sources(shared: &Shared, plan: &Plan, old_plan: &Plan) -> Result<()> {
    let removed: Vec<_> = old_plan
        .sources()
        .map(Runner::name)
        .filter(|name| plan.source(name).is_none())
        .collect();
    if removed.is_empty() {
        return Ok(());
    }
    let overview = shared.store.overview().await?;
    for source in removed {
        let stored = overview.source(source);
        warn!(
            source,
            "no longer in the config; its state is kept, with {} for its sinks and {}",
            count(stored.undelivered, "stored event"),
            count(stored.dead_letters, "dead letter")
        );
    }
    Ok(())
}

/// Logs how many events each consumer has left in the outbox. Returns their sum, or `None` if the
/// store cannot say.
pub async fn report_undelivered(shared: &Shared) -> Option<u64> {
    let undelivered = match shared.store.undelivered().await {
        Ok(undelivered) => undelivered,
        Err(error) => {
            warn!("{error:#}");
            return None;
        }
    };
    let successor = if shared.store.cluster().is_some() {
        "another node or the next run"
    } else {
        "the next run"
    };
    for (consumer, events) in &undelivered {
        warn!(
            source = consumer.source(),
            sink = consumer.sink(),
            "{} not delivered, and stored for {successor}",
            count(*events, "event")
        );
    }
    Some(undelivered.iter().map(|(_, events)| events).sum())
}
