//! The start and the end of a source that waits for a condition, and then has no more polls.
//!
//! The subject of a wait is what its request asks for. Its [`WaitStatus`] says how it has ended.

use std::sync::Arc;

use anyhow::Result;
use tracing::info;

use super::{Next, log};
use crate::model::commit::CommitTarget;
use crate::model::state::{SourceState, WaitStatus};
use crate::poll::LoadedState;
use crate::runtime::runner::Runner;
use crate::runtime::shared::Stop;
use crate::runtime::task_set::TaskEnd;

/// Makes a finished wait a new one if its request now asks for something else. One that was stored
/// without a subject adopts the current one.
pub async fn restart_if_subject_changed(
    runner: &Runner,
    target: &Arc<CommitTarget>,
    loaded: &mut LoadedState,
) -> Result<()> {
    let source = &runner.rules.source;
    let store = &runner.shared.store;
    let state = &loaded.state;
    if source.status(state) != state.status {
        info!(
            source = source.name,
            "its URL has changed, so this is a new wait"
        );
        // The watermark and the keys belong to the old subject too.
        store.reset(&source.name).await?;
        *loaded = LoadedState {
            backlog: loaded.backlog,
            ..LoadedState::default()
        };
    } else if state.wait_subject.is_none() && state.status != WaitStatus::Active {
        store
            .record_wait_subject(&target.scope, &source.fetch.subject)
            .await?;
    }
    Ok(())
}

/// Reports how a wait has ended. If it holds its events for `poller complete`, this waits for that
/// command, except with `--once`.
pub async fn conclude(runner: &Runner, state: &SourceState, stop: &mut Stop) -> Result<Next> {
    let name = runner.name();
    match state.status {
        WaitStatus::Failed => log::report_failed_wait(&runner.shared, name),
        WaitStatus::Waiting => {
            let is_outdated = runner.rules.source.has_new_subject(state);
            if is_outdated {
                log::report_outdated_wait(&runner.shared, name);
            } else {
                log::report_held_events(name);
            }
            if !runner.shared.is_once() {
                tokio::select! {
                    biased;
                    _ = stop.wait_for(Option::is_some) => return Ok(Next::End(TaskEnd::Stopped)),
                    () = runner.control.wait_for_state_changes() => return Ok(Next::LoadAgain),
                    completed = Box::pin(wait_for_completion(runner)) => completed?,
                }
                if is_outdated {
                    return Ok(Next::LoadAgain);
                }
            }
        }
        WaitStatus::Active | WaitStatus::Done => info!(source = name, "done"),
    }
    Ok(Next::End(TaskEnd::Finished))
}

/// Waits until the stored wait no longer holds its events, and then wakes their consumers.
async fn wait_for_completion(runner: &Runner) -> Result<()> {
    let shared = &runner.shared;
    let source = &runner.rules.source;
    loop {
        // This is made before the state is read, so that no change in between is missed.
        let changed = shared.store_changed.notified();
        let status = shared.store.state(&source.scope()).await?.status;
        if status != WaitStatus::Waiting {
            shared.consumer_states.notify(&source.output.consumers);
            info!(source = runner.name(), "done");
            return Ok(());
        }
        changed.await;
    }
}
