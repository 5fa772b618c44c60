//! What the runtime does now and then, beside the sources and sinks.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::plan::Plan;
use super::shared::Shared;
use super::source::report_failed_wait;
use crate::base::text::count;
use crate::base::time::clock;
use crate::model::ids::ConsumerId;
use crate::model::state::WaitStatus;
use crate::store::Control;

/// How soon what another process or node has stored takes effect here.
const OUTSIDE_CHECK: Duration = Duration::from_millis(250);

pub async fn watch_outside(shared: Arc<Shared>) -> Infallible {
    let mut known = None;
    loop {
        let is_nudged = timeout(OUTSIDE_CHECK, shared.nudge.notified())
            .await
            .is_ok();
        let changes = shared.store.outside_changes().await.ok();
        if std::mem::replace(&mut known, changes) != changes || is_nudged {
            shared
                .consumer_states
                .all()
                .iter()
                .for_each(|consumer_state| consumer_state.notify.notify_one());
            shared.outside_change.notify_waiters();
            if follow_controls(&shared).await.is_err() {
                known = None;
            }
        }
    }
}

/// `--once` also polls the sources that are paused.
pub async fn follow_controls(shared: &Shared) -> Result<()> {
    let mut paused = shared.paused.lock().await;
    let controls = if shared.is_once() {
        Vec::new()
    } else {
        shared.store.controls().await?
    };
    let now_paused: HashSet<_> = controls
        .iter()
        .filter(|control| control.is_paused)
        .map(|control| control.source.clone())
        .collect();
    for source in now_paused.symmetric_difference(&paused) {
        let (control, consumer_state, is_paused) = (
            shared.controls.of(source),
            shared
                .consumer_states
                .of(&ConsumerId::Chain(source.clone())),
            now_paused.contains(source),
        );
        info!(source, "{}", if is_paused { "paused" } else { "resumed" });
        control.lock().is_paused = is_paused;
        consumer_state.is_paused.store(is_paused, Relaxed);
        control.changed.notify_one();
        consumer_state.notify.notify_one();
    }
    *paused = now_paused;
    for Control { source, .. } in controls.iter().filter(|control| control.wants_poll) {
        // Only on the node that runs it.
        let control = shared.controls.of(source);
        if control.lock().next_poll.is_some() {
            shared.store.set_wants_poll(source, false).await?;
            control.lock().wants_poll = true;
            control.changed.notify_one();
        }
    }
    Ok(())
}

pub async fn keep_history(shared: Arc<Shared>, plan: watch::Receiver<Arc<Plan>>) -> Infallible {
    loop {
        for _ in 0..3600 {
            sleep(Duration::from_secs(1)).await;
            save_history(&shared).await;
        }
        let sources = plan
            .borrow()
            .sources()
            .map(|source| source.name().to_owned())
            .collect();
        let _ = shared.store.drop_old_history(sources, clock::now()).await;
    }
}

/// If the store cannot take it, it is dropped: the log has it too.
pub async fn save_history(shared: &Shared) {
    let mut histories = shared.monitor.take_history();
    // A few at a time, so that no commit waits long behind them.
    while !histories.is_empty() {
        let _ = shared
            .store
            .add_history(
                histories.split_off(histories.len().saturating_sub(200)),
                clock::now(),
            )
            .await;
    }
}

/// Waits until no reader has anything left, or with `--once` until those that have are stuck.
pub async fn drain(shared: Arc<Shared>, plan: Arc<Plan>) {
    let (began, consumers) = (Instant::now(), Vec::from_iter(plan.consumers().cloned()));
    loop {
        let progress = shared.consumer_states.progress.notified();
        if !shared.expects_progress(began, &consumers).await {
            return;
        }
        let _ = timeout(Duration::from_millis(100), progress).await;
    }
}

/// Waits until every source is a wait that has ended, on whichever node, and all is delivered.
pub async fn finish_in_cluster(shared: Arc<Shared>, plan: Arc<Plan>) {
    let mut failed = Vec::new();
    for rules in plan
        .sources()
        .map(|source| &source.rules)
        .filter(|rules| rules.source.chain.is_none())
    {
        if rules.waiting.is_none() {
            std::future::pending().await
        }
        loop {
            match shared
                .store
                .state(&rules.source.scope())
                .await
                .map(|state| rules.source.status(&state))
            {
                Ok(WaitStatus::Done) => break,
                Ok(WaitStatus::Failed) => break failed.push(rules.source.name.clone()),
                _ => sleep(OUTSIDE_CHECK).await,
            }
        }
    }
    drain(shared.clone(), plan).await;
    // Their tasks may be on another node, or not have started yet.
    if !shared.has_failed() {
        failed
            .iter()
            .for_each(|name| report_failed_wait(&shared, name));
    }
}

/// Tells of the events that are stored for sinks which the `plan` lacks, and for sources that only the `old` one had.
pub async fn report_removed(shared: &Shared, plan: &Plan, old: &Plan) -> Result<()> {
    for (consumer, events) in shared
        .store
        .undelivered()
        .await?
        .iter()
        .filter(|(consumer, _)| !plan.has_consumer(consumer))
    {
        warn!(
            source = consumer.source(),
            sink = consumer.sink(),
            "no longer in the config; add it again to get its {}",
            count(*events, "stored event")
        );
    }
    let gone = Vec::from_iter(
        old.sources()
            .map(|source| source.name())
            .filter(|name| plan.source(name).is_none()),
    );
    if !gone.is_empty() {
        let stored = shared.store.overview().await?.sources;
        for source in gone {
            let (events, letters) = stored
                .get(source)
                .map_or((0, 0), |stored| (stored.undelivered, stored.dead_letters));
            warn!(
                source,
                "no longer in the config; its state is kept, with {} for its sinks and {}",
                count(events, "stored event"),
                count(letters, "dead letter")
            );
        }
    }
    Ok(())
}

/// How many events are left in the outbox, if that can be known.
pub async fn report_undelivered(shared: &Shared) -> Option<u64> {
    let undelivered = shared
        .store
        .undelivered()
        .await
        .inspect_err(|error| warn!("{error:#}"))
        .ok()?;
    let when = if shared.store.cluster().is_some() {
        "another node or the next run"
    } else {
        "the next run"
    };
    for (consumer, events) in &undelivered {
        warn!(
            source = consumer.source(),
            sink = consumer.sink(),
            "{} not delivered, and stored for {when}",
            count(*events, "event")
        );
    }
    Some(undelivered.iter().map(|(_, events)| events).sum())
}
