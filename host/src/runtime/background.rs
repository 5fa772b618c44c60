//! The two tasks that run beside the sources and sinks.
//!
//! [`watch_store`] acts on what other processes and the web page have stored, such as a pause.
//! [`keep_history`] saves the monitor's history of polls for the web page.

use std::collections::HashMap;
use std::convert::Infallible;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::plan::Plan;
use super::shared::Shared;
use crate::base::time::clock;
use crate::model::ids::ConsumerId;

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
    let stored: HashMap<_, _> = controls
        .into_iter()
        .map(|control| (control.source.clone(), control))
        .collect();
    for source in applied
        .keys()
        .filter(|source| !stored.contains_key(*source))
    {
        apply_control(shared, source, false, 0);
    }
    for (source, control) in &stored {
        if applied.get(source) != Some(control) {
            apply_control(shared, source, control.is_paused, control.poll_request);
        }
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

/// Passes a [`Control`](crate::store::Control) on to a source, whether that runs on a schedule or as a
/// chain.
fn apply_control(shared: &Shared, source: &str, is_paused: bool, poll_request: i64) {
    let control = shared.controls.of(source);
    let was_paused = {
        // A task that saw the pause together with an older request would poll in spite of it.
        let mut state = control.lock();
        state.poll_request = poll_request;
        mem::replace(&mut state.is_paused, is_paused)
    };
    control.changed.notify_one();
    if poll_request != 0 {
        shared.commands_found.notify_one();
    }
    if is_paused != was_paused {
        info!(source, "{}", if is_paused { "paused" } else { "resumed" });
        let chain_state = shared.consumer_states.of(&ConsumerId::Chain(source.into()));
        chain_state.is_paused.store(is_paused, Relaxed);
        chain_state.notify.notify_one();
    }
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
