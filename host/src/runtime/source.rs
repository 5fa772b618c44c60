//! A scheduled source's task: waits until a poll is due, and tells how it went.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};
use tracing::{debug, error, info};

use super::api::Api;
use super::crew::Ending;
use super::runner::{Runner, pause};
use super::shared::Stop;
use crate::Timestamp;
use crate::clock;
use crate::monitor::Watch;
use crate::poll::{Commit, Memory, Report, SourceState, Status};
use crate::schedule::{Schedule, after, between};
use crate::store::Target;
use crate::wording::{self, count};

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

pub async fn run(runner: &Runner<impl Api>, stagger: Stagger, mut stop: Stop) -> Ending {
    /// Whichever way the task ends, this node no longer has a next poll of the source.
    struct Leaves<'a>(&'a Watch);

    impl Drop for Leaves<'_> {
        fn drop(&mut self) {
            let mut now = self.0.now();
            (now.next_poll, now.is_outbox_full) = (None, false);
        }
    }

    let (target, _leaves) = (Arc::new(runner.rules.source.target()), Leaves(&runner.watch));
    // A poll that ends in the middle leaves the memory ahead of the store, so each round loads it afresh.
    while stop.borrow().is_none() {
        match poll_until_finished(runner, &target, stagger, &mut stop).await {
            Ok(Some(ending)) => return ending,
            Ok(None) => {}
            // The runtime has one word for all sources about that.
            Err(_) if !runner.shared.store.is_in_term() => sleep(STORE_PAUSE).await,
            Err(error) => {
                error!(source = runner.name(), "{error:#}\nThe watermark is unchanged.");
                if runner.shared.is_once() {
                    runner.shared.note_failure();
                    return Ending::Finished;
                }
                sleep(STORE_PAUSE).await;
            }
        }
    }
    Ending::Stopped
}

/// Returns `None` if the source has to be loaded again, as after a poll that was cut short.
async fn poll_until_finished(
    runner: &Runner<impl Api>,
    target: &Arc<Target>,
    stagger: Stagger,
    stop: &mut Stop,
) -> Result<Option<Ending>> {
    let Runner { rules, shared, watch, .. } = runner;
    let mut memory = shared.store.load(&target.scope).await?;
    if rules.waiting.is_some() {
        Box::pin(follow_subject(runner, target, &mut memory)).await?;
    }
    let mut due = Box::pin(first_due(runner, target, &mut memory.state, stagger)).await?;
    if std::mem::take(&mut watch.now().owes_poll) {
        due = due.map(|_| clock::now());
    }
    while let Some(time) = due {
        watch.now().next_poll = due;
        tokio::select! {
            biased;
            _ = stop.wait_for(Option::is_some) => return Ok(Some(Ending::Stopped)),
            () = wait_for_turn(runner, time) => {}
        }
        let (started, watermark) = (Instant::now(), memory.state.watermark.clone());
        // Boxed, so that a source which sleeps does not hold the room that a poll needs.
        let Some(report) = Box::pin(poll(runner, &mut memory, target, stop)).await? else {
            // It may not have stored a page yet, which would make it due.
            watch.now().owes_poll = true;
            return Ok(None);
        };
        log(runner, &report, &memory.state, memory.state.watermark != watermark, started.elapsed());
        let is_last = shared.is_once() && (report.failure.is_some() || rules.waiting.is_none());
        if report.dead > 0 || (is_last && report.failure.is_some()) {
            shared.note_failure();
        }
        if is_last && !rules.is_finished(&memory.state) {
            return Ok(Some(Ending::Finished));
        }
        due = rules.next_due(&memory.state, clock::now());
    }

    let name = runner.name();
    match memory.state.status {
        _ if !rules.is_finished(&memory.state) => {
            info!(source = name, "its `cron` has no more runs")
        }
        Status::Failed => report_failed_wait(shared, name),
        Status::Waiting => {
            let is_outdated = rules.source.has_new_subject(&memory.state);
            if is_outdated {
                error!(
                    source = name,
                    "its URL has changed, but it still holds the events of the earlier wait; `poller complete {name}` delivers them, and `poller state reset {name}` drops them"
                );
                shared.note_failure();
            } else {
                info!(source = name, "ready; its events are held until `poller complete {name}`");
            }
            if !runner.shared.is_once() {
                tokio::select! {
                    biased;
                    _ = stop.wait_for(Option::is_some) => return Ok(Some(Ending::Stopped)),
                    completed = Box::pin(wait_for_signal(runner)) => completed?,
                }
                if is_outdated {
                    return Ok(None);
                }
            }
        }
        _ => info!(source = name, "done"),
    }
    Ok(Some(Ending::Finished))
}

/// Makes a finished wait a new one if its request now asks for something else.
async fn follow_subject(
    Runner { rules, shared, .. }: &Runner<impl Api>,
    target: &Arc<Target>,
    memory: &mut Memory,
) -> Result<()> {
    let (source, state) = (&rules.source, &mut memory.state);
    if source.status(state) != state.status {
        info!(source = source.name, "its URL has changed, so this is a new wait");
        // The watermark and the keys were of the other thing too.
        shared.store.reset(&source.name).await?;
        *memory = Memory { backlog: memory.backlog, ..Memory::default() };
    } else if state.wait_subject.is_none() && state.status != Status::Active {
        shared.store.adopt_subject(&target.scope, &source.subject).await?;
    }
    Ok(())
}

pub(super) fn report_failed_wait(shared: &super::Shared, name: &str) {
    error!(source = name, "the wait has failed; `poller state reset {name}` starts it again");
    shared.note_failure();
}

/// Until `due` unless the source is paused, or until an operator asks for a poll.
async fn wait_for_turn(Runner { rules, watch, .. }: &Runner<impl Api>, due: Timestamp) {
    let (mut sleep, mut was_paused) =
        (std::pin::pin!(sleep_until(&rules.source.schedule, due)), false);
    let earliest = due.max(clock::now());
    while !std::mem::take(&mut watch.now().wants_poll) {
        let is_paused = watch.now().is_paused;
        was_paused |= is_paused;
        tokio::select! {
            biased;
            () = watch.bell.notified() => {}
            () = &mut sleep, if !is_paused => {
                watch.now().delay = (!was_paused).then(|| between(earliest, clock::now()).as_secs_f64());
                return;
            }
        }
    }
}

/// `None` if a pause or a reload has cut it short. It then goes on from its stored page.
async fn poll(
    runner: &Runner<impl Api>,
    memory: &mut Memory,
    target: &Arc<Target>,
    stop: &Stop,
) -> Result<Option<Report>> {
    let watch = &runner.watch;
    let is_paused = async {
        // A poll that was asked for during a pause goes on.
        let mut was_paused = watch.now().is_paused;
        loop {
            watch.bell.notified().await;
            let is_paused = watch.now().is_paused;
            if is_paused && !was_paused {
                return;
            }
            was_paused = is_paused;
        }
    };
    tokio::select! {
        biased;
        report = runner.poll(memory, target, None) => report.map(Some),
        () = is_paused => Ok(None),
        () = runner.is_retired_while_stuck(stop.clone()) => Ok(None),
    }
}

async fn wait_for_signal(runner: &Runner<impl Api>) -> Result<()> {
    loop {
        let change = runner.shared.outside_change.notified();
        if runner.shared.store.state(runner.name()).await?.status != Status::Waiting {
            runner.shared.desks.ring(&runner.rules.source.readers);
            info!(source = runner.name(), "done");
            return Ok(());
        }
        change.await;
    }
}

async fn first_due(
    runner: &Runner<impl Api>,
    target: &Arc<Target>,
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
            return Ok(due.map(|due| if due > now { due } else { after(now, every.mul_f64(part)) }));
        }
        // From now on, a run that is missed while stopped can be made up.
        Schedule::Cron(_) if state.scheduled_from.is_none() => {
            state.scheduled_from = Some(now);
            runner
                .shared
                .store
                .commit(target, [Commit { state: state.clone(), ..Commit::default() }])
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

fn log(
    runner: &Runner<impl Api>,
    report: &Report,
    state: &SourceState,
    has_moved: bool,
    took: Duration,
) {
    let name = runner.name();
    if let Some(failure) = &report.failure {
        let watermark = if has_moved { "" } else { "\nThe watermark is unchanged." };
        let stored = state
            .bookmark
            .as_ref()
            .filter(|stored| state.status == Status::Active && stored.page > 1);
        let resume = stored.map(|stored| format!(" The pages before {} are stored.", stored.page));
        return error!(source = name, "{failure}{watermark}{}", resume.unwrap_or_default());
    }
    let mut parts = vec![match &state.wait {
        Some(wait) if state.status == Status::Active && report.new == 0 => {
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
        wording::duration(took)
    );
    if let Some(watermark) = state.watermark.as_ref().filter(|_| has_moved) {
        let watermark = runner.rules.source.route.secrets.hide_in_json(watermark);
        summary += &format!("; watermark {}", wording::excerpt(watermark.text(), 80));
    }
    // A quiet source would otherwise fill the log.
    if report.new > 0 || runner.shared.is_once() || state.wait.is_some() {
        info!(source = name, "{summary}");
    } else {
        debug!(source = name, "{summary}");
    }
}
