//! The task of a scheduled source: it loads the source's state, and polls whenever a poll is due.
//!
//! [`run`] is the task, and a [`Runner`] carries out each poll. `schedule` says when a poll starts,
//! `wait` handles a source that waits for a condition, and `log` tells how each poll went.
//!
//! Thousands of these tasks may be waiting. Large futures are therefore boxed, so that a task
//! holds the memory for them only while they run.

pub mod log;
mod schedule;
mod wait;

use std::mem;
use std::sync::Arc;

use anyhow::Result;
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

pub use schedule::Start;

use super::STORE_RETRY_DELAY;
use super::control::{ControlState, SourceControl};
use super::keys::load_state;
use super::runner::Runner;
use super::shared::Stop;
use super::task_set::TaskEnd;
use crate::base::time::{after, clock};
use crate::model::commit::CommitTarget;
use crate::model::status::{Hold, HoldKind};
use crate::poll::{LoadedState, PollReport};

/// What the task does when it stops polling with the state that it has loaded.
enum Next {
    End(TaskEnd),
    /// The task loads the state again and goes on, as after a poll that was cut short.
    LoadAgain,
}

/// Notes, however else than asleep the task ends, that this node no longer has a next poll of the source.
struct UnscheduleOnDrop<'a>(&'a SourceControl);

impl Drop for UnscheduleOnDrop<'_> {
    fn drop(&mut self) {
        let mut control = self.0.lock();
        control.next_poll = None;
        control.is_outbox_full = false;
    }
}

/// Polls a source on its schedule, until it has no more polls to come or is told to stop.
pub async fn run(runner: &Runner, mut start: Start, mut stop: Stop) -> TaskEnd {
    let target = Arc::new(runner.rules.source.target());
    let unschedule = UnscheduleOnDrop(&runner.control);
    // A poll that ends midway leaves the loaded state ahead of the store, so each round loads it.
    while stop.borrow().is_none() {
        match load_and_poll(runner, &target, mem::take(&mut start), &mut stop).await {
            Ok(Next::End(asleep @ TaskEnd::Asleep { .. })) => {
                mem::forget(unschedule);
                runner.release_api();
                return asleep;
            }
            Ok(Next::End(end)) => return end,
            Ok(Next::LoadAgain) => {}
            // A lost lease is logged once for the node, and not for each source.
            Err(_) if !runner.shared.store.holds_lease() => sleep(STORE_RETRY_DELAY).await,
            Err(error) => {
                error!(
                    source = runner.name(),
                    "{error:#}\nThe watermark is unchanged."
                );
                if runner.shared.is_once() {
                    runner.shared.note_failure();
                    return TaskEnd::Finished;
                }
                wait_after_error(runner, &error).await;
            }
        }
    }
    TaskEnd::Stopped
}

/// Waits before the next try. The state could not take the `error`, so the monitor shows it.
async fn wait_after_error(runner: &Runner, error: &anyhow::Error) {
    let running = runner.shared.monitor.running.add(runner.name(), false);
    running.lock().retry = Some(Hold {
        kind: HoldKind::Retry,
        reason: format!("{error:#}"),
        until: Some(after(clock::now(), STORE_RETRY_DELAY)),
    });
    sleep(STORE_RETRY_DELAY).await;
}

/// Loads the source's state, and polls for as long as that stays in step with the store.
async fn load_and_poll(
    runner: &Runner,
    target: &Arc<CommitTarget>,
    mut start: Start,
    stop: &mut Stop,
) -> Result<Next> {
    let Runner { rules, control, .. } = runner;
    if !runner.apply_state_changes().await?.is_empty() && matches!(start, Start::At(_)) {
        start = Start::ByState;
    }
    let mut loaded = load_state(&runner.shared.store, &target.scope).await?;
    if rules.waiting.is_some() {
        Box::pin(wait::restart_if_subject_changed(
            runner,
            target,
            &mut loaded,
        ))
        .await?;
    }
    let mut due = Box::pin(schedule::first_due(
        runner,
        target,
        &mut loaded.state,
        start,
    ))
    .await?;
    let owes_poll = control.take_owed_poll();
    if owes_poll && due.is_some() {
        due = Some(clock::now());
    }
    while let Some(time) = due {
        control.lock().next_poll = due;
        if let Some(wake) = schedule::end_of_sleep(runner, &loaded, time) {
            return Ok(Next::End(TaskEnd::Asleep { wake, due: time }));
        }
        let end_of_pause = loaded.state.end_of_pause(clock::now());
        tokio::select! {
            biased;
            _ = stop.wait_for(Option::is_some) => return Ok(Next::End(TaskEnd::Stopped)),
            () = schedule::wait_until_due(runner, time, end_of_pause) => {}
        }
        if control.lock().has_state_changes {
            return Ok(Next::LoadAgain);
        }
        let Some(report) = Box::pin(poll_and_log(runner, &mut loaded, target, stop)).await? else {
            // The poll may not have stored a page yet, which is what would make it due again.
            control.lock().owes_poll = true;
            return Ok(Next::LoadAgain);
        };
        let has_failed = report.failure.is_some();
        let is_last = runner.shared.is_once() && (has_failed || rules.waiting.is_none());
        if report.dead > 0 || (is_last && has_failed) {
            runner.shared.note_failure();
        }
        if is_last && !rules.is_finished(&loaded.state) {
            return Ok(Next::End(TaskEnd::Finished));
        }
        due = rules.next_due(&loaded.state, clock::now());
    }

    // No poll is left to serve a request, which would otherwise wait for a reset.
    let requested = control.lock().clone();
    Box::pin(clear_poll_request(runner, &requested)).await;
    if rules.is_finished(&loaded.state) {
        return wait::conclude(runner, &loaded.state, stop).await;
    }
    info!(source = runner.name(), "its `cron` has no more runs");
    Ok(Next::End(TaskEnd::Finished))
}

/// Polls once, and logs how it went. Returns `None` if an operator or a reload has cut the poll
/// short. It then goes on later from its stored page.
async fn poll_and_log(
    runner: &Runner,
    loaded: &mut LoadedState,
    target: &Arc<CommitTarget>,
    stop: &Stop,
) -> Result<Option<PollReport>> {
    let started = Instant::now();
    let old_watermark = loaded.state.watermark.clone();
    let control = runner.control.lock().clone();
    let report = tokio::select! {
        biased;
        report = runner.poll(loaded, target, None) => report?,
        () = wait_for_interruption(&runner.control) => return Ok(None),
        () = runner.wait_until_stopped_and_stuck(stop.clone()) => return Ok(None),
    };
    let summary = log::PollSummary {
        runner,
        report: &report,
        state: &loaded.state,
        has_watermark_moved: loaded.state.watermark != old_watermark,
        duration: started.elapsed(),
    };
    summary.log();
    clear_poll_request(runner, &control).await;
    Ok(Some(report))
}

/// Ends the operator's request for a poll, if `control` has one. A later request stays.
async fn clear_poll_request(runner: &Runner, control: &ControlState) {
    if !control.wants_poll() {
        return;
    }
    let (source, request) = (runner.name(), control.poll_request);
    runner.control.lock().served_poll_request = request;
    if let Err(error) = runner
        .shared
        .store
        .clear_poll_request(source, request)
        .await
    {
        warn!(
            source,
            "{error:#}\nThe requested poll may be repeated after a restart."
        );
    }
}

/// Waits until an operator changes the source's state, or until it is paused and no poll is asked for.
async fn wait_for_interruption(control: &SourceControl) {
    let is_interrupted =
        |state: &ControlState| state.has_state_changes || (state.is_paused && !state.wants_poll());
    while !is_interrupted(&control.lock()) {
        control.changed.notified().await;
    }
}
