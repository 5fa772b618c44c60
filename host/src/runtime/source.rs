//! A scheduled source's task: waits until a poll is due, and tells how it went.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};
use tracing::{debug, error, info};

use super::control::SourceControl;
use super::keys::load_state;
use super::runner::{Runner, pause};
use super::shared::{Shared, Stop};
use super::task_set::TaskEnd;
use crate::base::schedule::Schedule;
use crate::base::text;
use crate::base::text::count;
use crate::base::time::{Timestamp, after, between, clock};
use crate::model::commit::{Commit, CommitTarget};
use crate::model::state::{SourceState, WaitStatus};
use crate::poll::{LoadedState, PollReport};

/// After the store has failed, as when the disk is full.
const STORE_PAUSE: Duration = Duration::from_secs(2);
/// Cron follows the wall clock, which can be set or jump after a suspend.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

/// Spreads the first polls of many sources.
#[derive(Default, Clone, Copy)]
pub struct Stagger {
    /// Of `every`, by which a poll that is due is put off.
    pub part: f64,
    /// If not, this is only for a source that has never been polled.
    pub is_start_up: bool,
}

pub async fn run(runner: &Runner, stagger: Stagger, mut stop: Stop) -> TaskEnd {
    /// Whichever way the task ends, this node no longer has a next poll of the source.
    struct Leaves<'a>(&'a SourceControl);

    impl Drop for Leaves<'_> {
        fn drop(&mut self) {
            let mut now = self.0.lock();
            (now.next_poll, now.is_outbox_full) = (None, false);
        }
    }

    let (target, _leaves) = (
        Arc::new(runner.rules.source.target()),
        Leaves(&runner.control),
    );
    // A poll that ends in the middle leaves the memory ahead of the store, so each round loads it afresh.
    while stop.borrow().is_none() {
        match poll_until_finished(runner, &target, stagger, &mut stop).await {
            Ok(Some(ending)) => return ending,
            Ok(None) => {}
            // The runtime has one word for all sources about that.
            Err(_) if !runner.shared.store.holds_lease() => sleep(STORE_PAUSE).await,
            Err(error) => {
                error!(
                    source = runner.name(),
                    "{error:#}\nThe watermark is unchanged."
                );
                if runner.shared.is_once() {
                    runner.shared.note_failure();
                    return TaskEnd::Finished;
                }
                sleep(STORE_PAUSE).await;
            }
        }
    }
    TaskEnd::Stopped
}

/// Returns `None` if the source has to be loaded again, as after a poll that was cut short.
async fn poll_until_finished(
    runner: &Runner,
    target: &Arc<CommitTarget>,
    stagger: Stagger,
    stop: &mut Stop,
) -> Result<Option<TaskEnd>> {
    let Runner {
        rules,
        shared,
        control,
        ..
    } = runner;
    let mut loaded = load_state(&shared.store, &target.scope).await?;
    if rules.waiting.is_some() {
        Box::pin(follow_subject(runner, target, &mut loaded)).await?;
    }
    let mut due = Box::pin(first_due(runner, target, &mut loaded.state, stagger)).await?;
    if std::mem::take(&mut control.lock().owes_poll) {
        due = due.map(|_| clock::now());
    }
    while let Some(time) = due {
        control.lock().next_poll = due;
        tokio::select! {
            biased;
            _ = stop.wait_for(Option::is_some) => return Ok(Some(TaskEnd::Stopped)),
            () = wait_for_turn(runner, time) => {}
        }
        let (started, watermark) = (Instant::now(), loaded.state.watermark.clone());
        // Boxed, so that a source which sleeps does not hold the room that a poll needs.
        let Some(report) = Box::pin(poll(runner, &mut loaded, target, stop)).await? else {
            // It may not have stored a page yet, which would make it due.
            control.lock().owes_poll = true;
            return Ok(None);
        };
        log(
            runner,
            &report,
            &loaded.state,
            loaded.state.watermark != watermark,
            started.elapsed(),
        );
        let is_last = shared.is_once() && (report.failure.is_some() || rules.waiting.is_none());
        if report.dead > 0 || (is_last && report.failure.is_some()) {
            shared.note_failure();
        }
        if is_last && !rules.is_finished(&loaded.state) {
            return Ok(Some(TaskEnd::Finished));
        }
        due = rules.next_due(&loaded.state, clock::now());
    }

    let name = runner.name();
    match loaded.state.status {
        _ if !rules.is_finished(&loaded.state) => {
            info!(source = name, "its `cron` has no more runs")
        }
        WaitStatus::Failed => report_failed_wait(shared, name),
        WaitStatus::Waiting => {
            let is_outdated = rules.source.has_new_subject(&loaded.state);
            if is_outdated {
                error!(
                    source = name,
                    "its URL has changed, but it still holds the events of the earlier wait; `poller complete {name}` delivers them, and `poller state reset {name}` drops them"
                );
                shared.note_failure();
            } else {
                info!(
                    source = name,
                    "ready; its events are held until `poller complete {name}`"
                );
            }
            if !runner.shared.is_once() {
                tokio::select! {
                    biased;
                    _ = stop.wait_for(Option::is_some) => return Ok(Some(TaskEnd::Stopped)),
                    completed = Box::pin(wait_for_signal(runner)) => completed?,
                }
                if is_outdated {
                    return Ok(None);
                }
            }
        }
        _ => info!(source = name, "done"),
    }
    Ok(Some(TaskEnd::Finished))
}

/// Makes a finished wait a new one if its request now asks for something else.
async fn follow_subject(
    Runner { rules, shared, .. }: &Runner,
    target: &Arc<CommitTarget>,
    loaded: &mut LoadedState,
) -> Result<()> {
    let (source, state) = (&rules.source, &mut loaded.state);
    if source.status(state) != state.status {
        info!(
            source = source.name,
            "its URL has changed, so this is a new wait"
        );
        // The watermark and the keys were of the other thing too.
        shared.store.reset(&source.name).await?;
        *loaded = LoadedState {
            backlog: loaded.backlog,
            ..LoadedState::default()
        };
    } else if state.wait_subject.is_none() && state.status != WaitStatus::Active {
        shared
            .store
            .adopt_subject(&target.scope, &source.fetch.subject)
            .await?;
    }
    Ok(())
}

pub(super) fn report_failed_wait(shared: &Shared, name: &str) {
    error!(
        source = name,
        "the wait has failed; `poller state reset {name}` starts it again"
    );
    shared.note_failure();
}

/// Until `due` unless the source is paused, or until an operator asks for a poll.
async fn wait_for_turn(
    Runner {
        rules,
        control,
        status,
        ..
    }: &Runner,
    due: Timestamp,
) {
    let (mut sleep, mut was_paused) = (
        std::pin::pin!(sleep_until(&rules.source.schedule, due)),
        false,
    );
    let earliest = due.max(clock::now());
    while !std::mem::take(&mut control.lock().wants_poll) {
        let is_paused = control.lock().is_paused;
        was_paused |= is_paused;
        tokio::select! {
            biased;
            () = control.changed.notified() => {}
            () = &mut sleep, if !is_paused => {
                status.lock().delay = (!was_paused).then(|| between(earliest, clock::now()).as_secs_f64());
                return;
            }
        }
    }
}

/// `None` if a pause or a reload has cut it short. It then goes on from its stored page.
async fn poll(
    runner: &Runner,
    loaded: &mut LoadedState,
    target: &Arc<CommitTarget>,
    stop: &Stop,
) -> Result<Option<PollReport>> {
    let control = &runner.control;
    let is_paused = async {
        // A poll that was asked for during a pause goes on.
        let mut was_paused = control.lock().is_paused;
        loop {
            control.changed.notified().await;
            let is_paused = control.lock().is_paused;
            if is_paused && !was_paused {
                return;
            }
            was_paused = is_paused;
        }
    };
    tokio::select! {
        biased;
        report = runner.poll(loaded, target, None) => report.map(Some),
        () = is_paused => Ok(None),
        () = runner.is_retired_while_stuck(stop.clone()) => Ok(None),
    }
}

async fn wait_for_signal(runner: &Runner) -> Result<()> {
    loop {
        let change = runner.shared.outside_change.notified();
        if runner
            .shared
            .store
            .state(&runner.rules.source.scope())
            .await?
            .status
            != WaitStatus::Waiting
        {
            runner
                .shared
                .consumer_states
                .notify(&runner.rules.source.output.consumers);
            info!(source = runner.name(), "done");
            return Ok(());
        }
        change.await;
    }
}

async fn first_due(
    runner: &Runner,
    target: &Arc<CommitTarget>,
    state: &mut SourceState,
    stagger: Stagger,
) -> Result<Option<Timestamp>> {
    let now = clock::now();
    if runner.shared.is_once() {
        return Ok((!runner.rules.is_finished(state)).then_some(now));
    }
    let due = runner.rules.first_due(state, now);
    match runner.rules.source.schedule {
        Schedule::Every(every) => {
            let part = if stagger.is_start_up || state.scheduled_from.is_none() {
                stagger.part
            } else {
                0.0
            };
            return Ok(due.map(|due| {
                if due > now {
                    due
                } else {
                    after(now, every.mul_f64(part))
                }
            }));
        }
        // From now on, a run that is missed while stopped can be made up.
        Schedule::Cron(_) if state.scheduled_from.is_none() => {
            state.scheduled_from = Some(now);
            runner
                .shared
                .store
                .commit(
                    target,
                    [Commit {
                        state: state.clone(),
                        ..Commit::default()
                    }],
                )
                .await?;
        }
        Schedule::Cron(_) => {}
    }
    Ok(due)
}

async fn sleep_until(schedule: &Schedule, due: Timestamp) {
    let left = || between(clock::now(), due);
    match schedule {
        Schedule::Every(_) => pause(left()).await,
        Schedule::Cron(_) => {
            while !left().is_zero() {
                sleep(left().min(CLOCK_CHECK)).await;
            }
        }
    }
}

fn log(runner: &Runner, report: &PollReport, state: &SourceState, has_moved: bool, took: Duration) {
    let name = runner.name();
    if let Some(failure) = &report.failure {
        let watermark = if has_moved {
            ""
        } else {
            "\nThe watermark is unchanged."
        };
        let stored = state
            .bookmark
            .as_ref()
            .filter(|stored| state.status == WaitStatus::Active && stored.page > 1);
        let resume = stored.map(|stored| format!(" The pages before {} are stored.", stored.page));
        return error!(
            source = name,
            "{failure}{watermark}{}",
            resume.unwrap_or_default()
        );
    }
    let mut parts = vec![match &state.wait {
        Some(wait) if state.status == WaitStatus::Active && report.new == 0 => {
            format!("not yet, after {}", count(wait.polls, "poll"))
        }
        _ => format!("{} new", report.new),
    }];
    parts.extend((report.repeated > 0).then(|| format!("{} seen before", report.repeated)));
    parts.extend((report.dead > 0).then(|| format!("{} set aside", report.dead)));
    let mut summary = format!(
        "{} ({} in {})",
        parts.join(", "),
        count(report.pages, "page"),
        text::duration(took)
    );
    if let Some(watermark) = state.watermark.as_ref().filter(|_| has_moved) {
        let watermark = runner.rules.source.secrets().redact_json(watermark);
        summary += &format!("; watermark {}", text::excerpt(watermark.text(), 80));
    }
    // A quiet source would otherwise fill the log.
    if report.new > 0 || runner.shared.is_once() || state.wait.is_some() {
        info!(source = name, "{summary}");
    } else {
        debug!(source = name, "{summary}");
    }
}
