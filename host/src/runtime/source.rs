//! A scheduled source's task: waits until a poll is due, and tells how it went.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};
use tracing::{debug, error, info};

use super::Mode;
use super::api::Api;
use super::runner::{Runner, pause};
use crate::Timestamp;
use crate::clock;
use crate::poll::{Commit, Report, SourceState, Status};
use crate::schedule::{Schedule, after, between};
use crate::store::Target;
use crate::wording::{self, count};

/// After the store has failed, as when the disk is full.
const STORE_PAUSE: Duration = Duration::from_secs(2);
/// Cron follows the wall clock, which can be set or jump after a suspend.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

/// `stagger` is the part of `every` by which a poll that is due at start-up is put off.
pub async fn run(runner: Runner<impl Api>, stagger: f64) {
    let target = Arc::new(runner.rules.source.target());
    // An error leaves the memory ahead of the store, so each round loads it afresh.
    while let Err(error) = poll_until_finished(&runner, &target, stagger).await {
        error!(source = runner.name(), "{error:#}\nThe watermark is unchanged.");
        if is_once(&runner) {
            return runner.shared.note_failure();
        }
        sleep(STORE_PAUSE).await;
    }
}

async fn poll_until_finished(
    runner: &Runner<impl Api>,
    target: &Arc<Target>,
    stagger: f64,
) -> Result<()> {
    let Runner { rules, shared, .. } = runner;
    let mut memory = shared.store.load(&target.scope).await?;
    let mut due = first_due(runner, target, &mut memory.state, stagger).await?;
    while let Some(time) = due {
        sleep_until(&rules.source.schedule, time).await;
        debug!(
            source = runner.name(),
            "starting {:.1} ms after its time",
            between(time, clock::now()).as_secs_f64() * 1000.0
        );
        let (started, watermark) = (Instant::now(), memory.state.watermark.clone());
        // Boxed, so that a source which sleeps does not hold the room that a poll needs.
        let report = Box::pin(runner.poll(&mut memory, target, None)).await?;
        log(runner, &report, &memory.state, memory.state.watermark != watermark, started.elapsed());
        let is_last = is_once(runner) && (report.failure.is_some() || rules.waiting.is_none());
        if report.dead > 0 || (is_last && report.failure.is_some()) {
            shared.note_failure();
        }
        if is_last && !rules.is_finished(&memory.state) {
            return Ok(());
        }
        due = rules.next_due(&memory.state, clock::now());
    }
    let name = runner.name();
    match memory.state.status {
        _ if !rules.is_finished(&memory.state) => {
            info!(source = name, "its `cron` has no more runs")
        }
        Status::Failed => {
            error!(
                source = name,
                "the wait has failed; `poller state reset {name}` starts it again"
            );
            shared.note_failure();
        }
        Status::Waiting => {
            info!(source = name, "ready; its events are held until `poller complete {name}`");
            if !is_once(runner) {
                wait_for_signal(runner).await?;
            }
        }
        _ => info!(source = name, "done"),
    }
    Ok(())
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
    stagger: f64,
) -> Result<Option<Timestamp>> {
    let now = clock::now();
    if is_once(runner) {
        return Ok((!runner.rules.is_finished(state)).then_some(now));
    }
    let due = runner.rules.first_due(state, now);
    match runner.rules.source.schedule {
        Schedule::Every(every) => {
            return Ok(
                due.map(|due| if due > now { due } else { after(now, every.mul_f64(stagger)) })
            );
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
    if report.new > 0 || is_once(runner) || state.wait.is_some() {
        info!(source = name, "{summary}");
    } else {
        debug!(source = name, "{summary}");
    }
}

fn is_once(runner: &Runner<impl Api>) -> bool {
    matches!(runner.shared.mode, Mode::Once { .. })
}
