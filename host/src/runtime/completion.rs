//! Waits for the point at which a run has nothing left to do, and can end by itself.
//!
//! A single process knows when its sources have finished, and then only has to [`drain`] the
//! outbox. A node must ask the store about the sources, in [`finish_in_cluster`].

use std::cmp::Reverse;
use std::future;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tracing::error;

use super::background::STORE_CHECK_INTERVAL;
use super::plan::Plan;
use super::revisits::revisit_all;
use super::runner::Runner;
use super::shared::Shared;
use super::source::log::report_failed_wait;
use crate::model::ids::ConsumerId;
use crate::model::source::SourceSpec;
use crate::model::state::WaitStatus;

/// How often a drain checks the consumers when none of them reports progress.
const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Waits until no consumer has anything left, or with `--once` until those that have are stuck.
/// With `--once` it also has every key revisited, and on a schedule revisits never end.
pub async fn drain(shared: Arc<Shared>, plan: Arc<Plan>) {
    let began = Instant::now();
    let consumers: Vec<_> = plan.consumers().cloned().collect();
    let chains: Vec<_> = consumers
        .iter()
        .filter(|id| id.is_chain())
        .cloned()
        .collect();
    for runner in revisitors_from_the_top(&plan) {
        if !shared.is_once() {
            future::pending::<()>().await;
        }
        // The runs above may still delete keys, or start runs that make a revisit needless.
        wait_until_idle_or_stuck(&shared, &chains).await;
        if let Err(error) = revisit_all(runner, began).await {
            error!(
                source = runner.name(),
                "not all keys are revisited: {error:#}"
            );
            shared.note_failure();
        }
    }
    // Chains and replies may still add events, which would each be an object of their own.
    let mut others = consumers.clone();
    others.retain(|id| !plan.collects_objects(id));
    if others.len() < consumers.len() {
        wait_while(&shared, || shared.expects_progress(began, &others)).await;
    }
    let _ending = shared.consumer_states.end_run();
    wait_while(&shared, || shared.expects_progress(began, &consumers)).await;
}

/// Waits until each of the consumers has nothing left, or only what keeps failing.
async fn wait_until_idle_or_stuck(shared: &Shared, consumers: &[ConsumerId]) {
    let has_work = || {
        let mut healthy = consumers.to_vec();
        healthy.retain(|id| shared.consumer_states.of(id).stuck_since().is_none());
        async move { shared.store.has_work(&healthy).await.unwrap_or(false) }
    };
    wait_while(shared, has_work).await;
}

/// Returns the sources with `revisit` below the scheduled ones of the plan, parents first.
fn revisitors_from_the_top(plan: &Plan) -> Vec<&Runner> {
    let scheduled = plan
        .sources()
        .filter(|runner| runner.rules.source.chain.is_none());
    let names = scheduled.flat_map(|runner| &runner.rules.source.output.revisitors);
    let mut revisitors: Vec<_> = names.filter_map(|name| plan.source(name)).collect();
    revisitors.sort_by_key(|runner| Reverse(runner.rules.source.output.descendants.len()));
    revisitors
}

/// Waits while a condition holds that the progress of consumers can end.
async fn wait_while<F: Future<Output = bool>>(shared: &Shared, condition: impl Fn() -> F) {
    loop {
        // This is made before the check, so that no progress in between is missed.
        let progress = shared.consumer_states.progress.notified();
        if !condition().await {
            return;
        }
        let _ = timeout(DRAIN_CHECK_INTERVAL, progress).await;
    }
}

/// Waits until every source is a wait that has ended, on whichever node, and all is delivered.
pub async fn finish_in_cluster(shared: Arc<Shared>, plan: Arc<Plan>) {
    let mut failed = Vec::new();
    for runner in plan.sources() {
        let source = &runner.rules.source;
        if source.chain.is_some() {
            continue;
        }
        if runner.rules.waiting.is_none() {
            // Such a source is polled for ever.
            future::pending::<()>().await;
        }
        if final_status(&shared, source).await == WaitStatus::Failed {
            failed.push(source.name.clone());
        }
    }
    drain(shared.clone(), plan).await;
    // The tasks that would report these may be on another node, or not have started yet.
    if !shared.has_failed() {
        for name in &failed {
            report_failed_wait(&shared, name);
        }
    }
}

/// Waits until the store says that a source's wait is done or has failed, and returns which.
async fn final_status(shared: &Shared, source: &SourceSpec) -> WaitStatus {
    loop {
        if let Ok(state) = shared.store.state(&source.scope()).await {
            let status = source.status(&state);
            if matches!(status, WaitStatus::Done | WaitStatus::Failed) {
                return status;
            }
        }
        sleep(STORE_CHECK_INTERVAL).await;
    }
}
