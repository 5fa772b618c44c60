//! The two tasks that run beside the sources and sinks.
//!
//! [`watch_store`] acts on what other processes and the web page have stored, such as a pause.
//! [`keep_history`] saves the monitor's history of polls for the web page.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::control::AppliedControls;
use super::plan::Plan;
use super::shared::Shared;
use crate::base::time::clock;
use crate::model::ids::ConsumerId;
use crate::store::Control;

/// How soon what another process or node has stored takes effect here.
pub const STORE_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const HISTORY_SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// Old history is removed after this many saves, which is about once an hour.
const SAVES_BETWEEN_CLEANUPS: usize = 3600;
/// One transaction saves the history of this many sources, so that no commit waits long behind it.
const MAX_HISTORIES_PER_WRITE: usize = 200;

/// Wakes the tasks and applies the operator's controls whenever another process, another node or
/// the web page has changed the store.
pub async fn watch_store(shared: Arc<Shared>) -> Infallible {
    let mut known_version = None;
    loop {
        let request = timeout(
            STORE_CHECK_INTERVAL,
            shared.store_check_requested.notified(),
        )
        .await;
        let is_requested = request.is_ok();
        let version = shared.store.data_version().await.ok();
        if version == known_version && !is_requested {
            continue;
        }
        known_version = version;
        for consumer_state in shared.consumer_states.all() {
            consumer_state.notify.notify_one();
        }
        shared.store_changed.notify_waiters();
        if apply_controls(&shared).await.is_err() {
            // This makes the next round try again.
            known_version = None;
        }
    }
}

/// Passes the stored pauses, requests for a poll and changes of state on to the sources. `--once`
/// ignores the first two, and so also polls the sources that are paused.
pub async fn apply_controls(shared: &Shared) -> Result<()> {
    // The lock is held to the end, so that an older reading never overwrites a newer one.
    let mut applied = shared.applied_controls.lock().await;
    let controls = if shared.is_once() {
        Vec::new()
    } else {
        shared.store.controls().await?
    };
    let sources_where = |holds: fn(&Control) -> bool| -> HashSet<_> {
        let matching = controls.iter().filter(|control| holds(control));
        matching.map(|control| control.source.clone()).collect()
    };
    let stored = AppliedControls {
        paused: sources_where(|control| control.is_paused),
        wanting_poll: sources_where(|control| control.wants_poll),
    };
    for source in stored.paused.symmetric_difference(&applied.paused) {
        set_paused(shared, source, stored.paused.contains(source));
    }
    for source in stored
        .wanting_poll
        .symmetric_difference(&applied.wanting_poll)
    {
        set_wants_poll(shared, source, stored.wanting_poll.contains(source));
    }
    *applied = stored;
    for source in shared.store.sources_with_state_changes().await? {
        let control = shared.controls.of(&source);
        control.lock().has_state_changes = true;
        control.changed.notify_one();
        shared.state_changes_found.notify_waiters();
        shared.commands_found.notify_one();
    }
    Ok(())
}

/// Pauses or resumes a source, whether it runs on a schedule or as a chain.
fn set_paused(shared: &Shared, source: &str, is_paused: bool) {
    let control = shared.controls.of(source);
    let chain_state = shared.consumer_states.of(&ConsumerId::Chain(source.into()));
    info!(source, "{}", if is_paused { "paused" } else { "resumed" });
    control.lock().is_paused = is_paused;
    chain_state.is_paused.store(is_paused, Relaxed);
    control.changed.notify_one();
    chain_state.notify.notify_one();
}

fn set_wants_poll(shared: &Shared, source: &str, wants_poll: bool) {
    let control = shared.controls.of(source);
    control.lock().wants_poll = wants_poll;
    control.changed.notify_one();
    shared.commands_found.notify_one();
}

/// Removes the request for a poll that is about to start. It stays in the store until then, so that it
/// outlasts a restart and follows the source to another node.
pub(super) async fn clear_poll_request(shared: &Shared, source: &str) -> Result<()> {
    shared.store.set_wants_poll(source, false).await?;
    let mut applied = shared.applied_controls.lock().await;
    applied.wanting_poll.remove(source);
    shared.controls.of(source).lock().wants_poll = false;
    // An operator may have asked again meanwhile.
    shared.store_check_requested.notify_one();
    Ok(())
}

/// Saves the history of polls every second, and now and then removes what is too old.
pub async fn keep_history(shared: Arc<Shared>, plan: watch::Receiver<Arc<Plan>>) -> Infallible {
    loop {
        for _ in 0..SAVES_BETWEEN_CLEANUPS {
            sleep(HISTORY_SAVE_INTERVAL).await;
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

/// Saves the history that the monitor has collected. What the store cannot take is dropped, since
/// the log has it too.
pub async fn save_history(shared: &Shared) {
    let mut histories = shared.monitor.take_history();
    while !histories.is_empty() {
        let chunk = histories.split_off(histories.len().saturating_sub(MAX_HISTORIES_PER_WRITE));
        let _ = shared.store.add_history(chunk, clock::now()).await;
    }
}
