//! When a scheduled source polls: at its due time, which its [`Start`] may put off at first, or
//! when an operator asks.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use crate::base::schedule::Schedule;
use crate::base::time::{Timestamp, after, between, clock};
use crate::model::commit::{Commit, CommitTarget};
use crate::model::state::SourceState;
use crate::poll::LoadedState;
use crate::runtime::CLOCK_CHECK_INTERVAL;
use crate::runtime::runner::{Runner, sleep_unless_zero};

/// A source sleeps only if its next poll is at least this far off.
const MIN_SLEEP: Duration = Duration::from_secs(15);
/// It wakes this long before that poll, which leaves time to load its state.
const WAKE_MARGIN: Duration = Duration::from_secs(2);
/// A source with more keys than this keeps them in memory, since they take long to load.
const MAX_KEYS_OF_SLEEPER: usize = 10_000;

/// Says when the first poll of a task is due.
#[derive(Default, Clone, Copy)]
pub enum Start {
    /// The stored state decides.
    #[default]
    ByState,
    /// The same holds, but the first polls of many sources are spread over their interval.
    Staggered {
        /// The fraction of `every` by which a first poll that is already due is put off.
        fraction: f64,
        /// Whether the run is starting. Later, only a source that has never been polled is put off.
        is_start_up: bool,
    },
    /// The source has slept until shortly before this time.
    At(Timestamp),
}

/// Returns when the task's first poll is due, or `None` if the source has no more polls to come.
pub async fn first_due(
    runner: &Runner,
    target: &Arc<CommitTarget>,
    state: &mut SourceState,
    start: Start,
) -> Result<Option<Timestamp>> {
    let now = clock::now();
    if runner.shared.is_once() {
        if runner.rules.is_finished(state) {
            return Ok(None);
        }
        return Ok(Some(now));
    }
    if let Start::At(due) = start {
        return Ok(Some(due));
    }
    let due = runner.rules.first_due(state, now);
    let is_new = state.scheduled_from.is_none();
    match runner.rules.source.schedule {
        Schedule::Every(every) if due.is_some_and(|due| due <= now) => {
            let is_asked_for = state.has_requested_work();
            let fraction = match start {
                Start::Staggered {
                    fraction,
                    is_start_up,
                } if (is_start_up || is_new) && !is_asked_for => fraction,
                _ => 0.0,
            };
            Ok(Some(after(now, every.mul_f64(fraction))))
        }
        Schedule::Cron(_) if is_new => {
            // From now on, a run that is missed while poller is stopped can be made up.
            state.scheduled_from = Some(now);
            let commit = Commit {
                state: state.clone(),
                ..Commit::default()
            };
            runner.shared.store.commit(target, [commit]).await?;
            Ok(due)
        }
        Schedule::Every(_) | Schedule::Cron(_) => Ok(due),
    }
}

/// Returns until when the source needs neither its task nor its `loaded` state, if that is worth it.
pub fn end_of_sleep(runner: &Runner, loaded: &LoadedState, due: Timestamp) -> Option<Instant> {
    let wait = between(clock::now(), due);
    let is_worth_it = runner.shared.has_many_sources()
        && !runner.shared.is_once()
        && wait >= MIN_SLEEP
        && loaded.dedupe_index.size() <= MAX_KEYS_OF_SLEEPER
        && !runner.control.lock().wants_poll();
    if !is_worth_it {
        return None;
    }
    Instant::now().checked_add(wait - WAKE_MARGIN)
}

/// Waits until `due` has come and the source is not paused, or until an operator asks for a poll or
/// changes the source's state. Not even an operator's poll comes before the `end_of_pause` that the
/// server has asked for.
pub async fn wait_until_due(runner: &Runner, due: Timestamp, end_of_pause: Option<Timestamp>) {
    let control = &runner.control;
    let mut timer = pin!(sleep_until(&runner.rules.source.schedule, due));
    let mut was_paused = false;
    let earliest = due.max(clock::now());
    let rest_of_pause = || end_of_pause.map_or(Duration::ZERO, |end| between(clock::now(), end));
    while !control.lock().has_state_changes {
        let (is_paused, wants_poll) = {
            let state = control.lock();
            (state.is_paused, state.wants_poll())
        };
        was_paused |= is_paused;
        control.lock().next_poll = match end_of_pause {
            Some(end) if wants_poll => Some(end.min(due)),
            _ => Some(due),
        };
        tokio::select! {
            biased;
            () = control.changed.notified() => {}
            () = sleep_unless_zero(rest_of_pause()), if wants_poll => return,
            () = &mut timer, if !is_paused => {
                // A poll that a pause has held back is not late.
                let delay = if was_paused {
                    None
                } else {
                    Some(between(earliest, clock::now()).as_secs_f64())
                };
                runner.status.lock().delay = delay;
                return;
            }
        }
    }
}

/// Sleeps until `due`. Only a cron schedule follows the wall clock if that changes meanwhile.
async fn sleep_until(schedule: &Schedule, due: Timestamp) {
    let remaining = || between(clock::now(), due);
    match schedule {
        Schedule::Every(_) => sleep_unless_zero(remaining()).await,
        Schedule::Cron(_) => {
            while !remaining().is_zero() {
                sleep(remaining().min(CLOCK_CHECK_INTERVAL)).await;
            }
        }
    }
}
