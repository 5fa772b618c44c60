//! Has a source with `revisit` run again for the keys of its parent: round after round on a
//! schedule, or one round for `--once`. The store turns the keys into tasks of the source's chain.

use std::convert::Infallible;
use std::future;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout};

use super::runner::Runner;
use crate::base::time::clock;
use crate::model::ids::ConsumerId;
use crate::store::RoundProgress;

/// A round is cut into this many steps, unless they would be shorter or longer than the next two.
const STEPS_PER_ROUND: u32 = 100;
const MIN_STEP: Duration = Duration::from_millis(100);
const MAX_STEP: Duration = Duration::from_secs(5);

/// Adds the revisits as their turns come. It does nothing with `--once` or without `revisit`.
pub async fn revisit_on_schedule(runner: &Runner) -> Infallible {
    let shared = &runner.shared;
    let interval = match runner.rules.source.revisit() {
        Some(interval) if !shared.is_once() => interval,
        _ => return future::pending().await,
    };
    let step = (interval / STEPS_PER_ROUND).clamp(MIN_STEP, MAX_STEP);
    loop {
        let adding = shared
            .store
            .add_due_revisits(runner.name(), interval, clock::now());
        // The chain's own exchanges with the store report it if that is down.
        let delay = match adding.await {
            Ok(progress) => {
                wake_chain(runner, &progress);
                if progress.has_more { MIN_STEP } else { step }
            }
            Err(_) => step,
        };
        sleep(delay).await;
    }
}

/// Adds a revisit for each key that has had no run since this process began. It gives up if the
/// chain has been stuck for all of `--drain` since `began`.
pub async fn revisit_all(runner: &Runner, began: Instant) -> Result<()> {
    let shared = &runner.shared;
    let chain = ConsumerId::Chain(runner.name().into());
    let mut phase = 0;
    loop {
        let chain_progress = shared.consumer_states.progress.notified();
        let progress = shared
            .store
            .add_revisits_now(runner.name(), phase, shared.began)
            .await?;
        wake_chain(runner, &progress);
        if !progress.has_more {
            return Ok(());
        }
        if progress.phase == phase {
            if shared.has_given_up_on(began, &chain) {
                return Ok(());
            }
            let _ = timeout(MIN_STEP, chain_progress).await;
        }
        phase = progress.phase;
    }
}

fn wake_chain(runner: &Runner, progress: &RoundProgress) {
    if progress.has_keys {
        let chain = ConsumerId::Chain(runner.name().into());
        runner.shared.consumer_states.notify(&[chain]);
    }
}
