//! Stores how this process's work is going, so that every process can judge its health.
//!
//! [`beat`] is the task. It stores a [`Heartbeat`] whenever that changes, and in any case often
//! enough to show that the process is alive. It also stores each consumer's last outcome.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::monitor::Running;
use super::shared::Shared;
use crate::model::ids::ConsumerId;
use crate::model::status::{Heartbeat, Hold, HoldKind, PollStatus};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A heartbeat that has not changed is stored again after this long.
const REPEAT_INTERVAL: Duration = Duration::from_secs(3);
/// A poll that nothing holds up is reported only once it has run for this long.
const MIN_REPORTED_DURATION: Duration = Duration::from_secs(1);
/// A heartbeat has the details of no more polls than this, and prefers the most serious holds.
const MAX_DETAILED_POLLS: usize = 2000;
/// After a large heartbeat, the next check waits this many times as long as that took to store.
const PAUSE_FACTOR: u32 = 10;
/// One transaction saves this many outcomes, so that no commit waits long behind it.
const MAX_OUTCOMES_PER_WRITE: usize = 200;

/// Keeps the stored heartbeat and outcomes up to date.
pub async fn beat(shared: Arc<Shared>) -> Infallible {
    // Most of these runs are over too soon to be worth a write.
    if shared.is_once() {
        sleep(CHECK_INTERVAL).await;
    }
    let mut stored: Option<(Heartbeat, Instant)> = None;
    loop {
        save_all_outcomes(&shared).await;
        let began = Instant::now();
        let heartbeat = current_heartbeat(&shared);
        let is_up_to_date = stored
            .as_ref()
            .is_some_and(|(last, at)| *last == heartbeat && at.elapsed() < REPEAT_INTERVAL);
        if !is_up_to_date && shared.store.save_heartbeat(&heartbeat).await.is_ok() {
            stored = Some((heartbeat, Instant::now()));
        }
        sleep((PAUSE_FACTOR * began.elapsed()).clamp(CHECK_INTERVAL, REPEAT_INTERVAL)).await;
    }
}

/// Stores each outcome that the store has yet to get.
pub async fn save_all_outcomes(shared: &Shared) {
    let consumers = shared.consumer_states.with_unsaved_outcome();
    for chunk in consumers.chunks(MAX_OUTCOMES_PER_WRITE) {
        save_outcomes(shared, chunk).await;
    }
}

/// Stores the last outcomes of these consumers, as far as the store has yet to get them.
pub async fn save_outcomes(shared: &Shared, consumers: &[ConsumerId]) {
    let states = &shared.consumer_states;
    let outcomes: Vec<_> = consumers
        .iter()
        .filter_map(|id| Some((id.clone(), states.of(id).take_unsaved_outcome()?)))
        .collect();
    if outcomes.is_empty() {
        return;
    }
    // Without the lease, what another node stores meanwhile is newer.
    if shared.store.save_outcomes(outcomes).await.is_err() && shared.store.holds_lease() {
        for id in consumers {
            states.of(id).mark_outcome_unsaved();
        }
    }
}

fn current_heartbeat(shared: &Shared) -> Heartbeat {
    let mut polls = Vec::new();
    for poll in shared.monitor.running.all() {
        let hold = hold_on(&poll, shared);
        let is_slow = !poll.is_chain_run && poll.since.elapsed() >= MIN_REPORTED_DURATION;
        if hold.is_some() || is_slow {
            let page = (!poll.is_chain_run).then_some(poll.pages + 1);
            polls.push((poll.source, PollStatus { page, hold }));
        }
    }
    polls.sort_by_key(|(_, poll)| Reverse(poll.hold.as_ref().map(|hold| hold.kind)));

    let mut heartbeat = Heartbeat::default();
    for (source, poll) in polls {
        if heartbeat.sources.len() < MAX_DETAILED_POLLS {
            heartbeat.sources.entry(source).or_insert(poll);
        } else if let Some(hold) = poll.hold {
            heartbeat.more_sources.entry(source).or_insert(hold.kind);
        }
    }
    for (sink, traffic) in shared.monitor.sink_traffic().iter() {
        if let Some(hold) = traffic.hold() {
            heartbeat.sinks.insert(sink.clone(), hold);
        }
    }
    heartbeat
}

/// Returns what holds a poll up, if anything does.
fn hold_on(poll: &Running, shared: &Shared) -> Option<Hold> {
    if shared.controls.of(&poll.source).lock().is_outbox_full {
        return Some(Hold::of_kind(HoldKind::FullOutbox));
    }
    let of_traffic = poll.traffic.as_ref().and_then(|traffic| traffic.hold());
    match (poll.retry.clone(), of_traffic) {
        // A retry goes out only when the quota allows it too.
        (Some(retry), Some(quota)) if quota.kind == HoldKind::Quota => Some(Hold {
            until: retry.until.max(quota.until),
            ..retry
        }),
        (retry, of_traffic) => of_traffic.or(retry),
    }
}
