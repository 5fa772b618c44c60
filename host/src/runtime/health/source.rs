//! A [`SourceHealth`] gives a source its [`Condition`], by its own polls, its sinks and its process.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::consumer::{ConsumerHealth, outage};
use super::has_letter_since;
use super::process::{frozen_holder, live_heartbeats};
use crate::base::schedule::Schedule;
use crate::base::text::count;
use crate::base::time::Timestamp;
use crate::model::ids::ConsumerId;
use crate::model::source::SourceSpec;
use crate::model::state::{SourceState, WaitStatus};
use crate::model::status::{Hold, HoldKind};
use crate::model::window::Progress;
use crate::store::Overview;

/// A source's status in one word. Those that most need an operator's attention sort first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// Its wait has failed, and no poll is to come.
    Failed,
    /// Its last poll or run has failed, or its API does not answer.
    Failing,
    /// Its undelivered events fill `max_outbox`.
    Blocked,
    /// Its events wait for a sink that is failing, or the process that runs it is frozen.
    Stalled,
    /// It holds its events back until a signal releases them.
    Waiting,
    Paused,
    #[default]
    Active,
    /// Its wait has succeeded, and no poll is to come.
    Done,
}

impl Condition {
    /// Returns whether a source with this status is in trouble.
    pub fn is_trouble(self) -> bool {
        self <= Self::Stalled
    }
}

/// How one source is doing. The names of the fields are members of the admin API's JSON.
#[derive(Serialize)]
pub struct SourceHealth {
    pub status: Condition,
    /// Why the source is in trouble, or else why its last poll failed.
    pub error: Option<String>,
    /// What keeps its poll, or its next one, from going on.
    pub hold: Option<Hold>,
    /// The page that its poll is at, if that takes a while.
    pub running_page: Option<u64>,
    /// How far its history, resync and backfills have come, if it reads those in windows.
    pub progress: Vec<Progress>,
    /// The failing sinks that its events wait for.
    pub failing_sinks: Vec<ConsumerId>,
    pub last_poll: Option<Timestamp>,
    pub last_success: Option<Timestamp>,
    /// For a chain, this includes its failed runs, which count toward its parent too.
    pub dead_letters: u64,
    /// How many deletions `max_deletes` holds back.
    pub deletions_held: u64,
}

impl SourceHealth {
    /// Judges a source by its stored `state`. `has_until` says whether it has that hook.
    pub fn of(
        source: &SourceSpec,
        state: &SourceState,
        has_until: bool,
        overview: &Overview,
        now: Timestamp,
    ) -> Self {
        let stored = overview.source(&source.name);
        let poll = live_heartbeats(overview).find_map(|beat| beat.poll_of(&source.name));
        let poll = poll.as_ref();
        let mut health = Self {
            status: Condition::Active,
            error: last_error(source, state, overview),
            hold: match poll {
                Some(poll) => poll.hold.clone(),
                None => pause_after_failure(source, state, now),
            },
            running_page: poll.and_then(|poll| poll.page),
            progress: source.progress(state, now),
            failing_sinks: Vec::new(),
            last_poll: state.last_success.max(state.last_failure),
            last_success: state.last_success,
            dead_letters: stored.dead_letters,
            deletions_held: state.listings.held_deletions(),
        };
        let work = source.work_id();
        if let Some(chain) = work.consumer() {
            health.add_runs(source, chain, overview);
        }
        let poll_hold = poll.and_then(|poll| poll.hold.as_ref());
        if let Some(fault) = poll_hold.and_then(Hold::fault) {
            health.error = Some(fault.into());
        }
        let sink_trouble = health.add_failing_sinks(source, overview);
        let stall = frozen_holder(&work, overview).or(sink_trouble);

        let is_blocked = poll_hold.is_some_and(|hold| hold.kind == HoldKind::FullOutbox);
        health.status = match source.status(state) {
            WaitStatus::Waiting => Condition::Waiting,
            WaitStatus::Failed if has_until => Condition::Failed,
            WaitStatus::Done if has_until => Condition::Done,
            _ if stored.is_paused => Condition::Paused,
            _ if is_blocked => Condition::Blocked,
            _ if health.error.is_some() => Condition::Failing,
            _ if stall.is_some() => Condition::Stalled,
            _ => Condition::Active,
        };
        if health.status == Condition::Stalled {
            health.error = stall;
        }
        // The pace so far says nothing about a source that is not moving.
        if health.status != Condition::Active {
            for progress in &mut health.progress {
                progress.seconds_left = None;
            }
        }
        health
    }

    /// Adds the health of another copy. Counts add up, and of the rest the worst or latest remains.
    /// The last success is left to the caller, who knows which copies are expected to have one.
    pub fn add(&mut self, other: Self) {
        if other.status < self.status || self.error.is_none() {
            self.error = other.error.or(self.error.take());
        }
        self.status = self.status.min(other.status);
        self.last_poll = self.last_poll.max(other.last_poll);
        self.dead_letters += other.dead_letters;
        self.deletions_held += other.deletions_held;
        for sink in other.failing_sinks {
            if !self.failing_sinks.contains(&sink) {
                self.failing_sinks.push(sink);
            }
        }
    }

    /// Takes over how the runs of a chain have gone. Such a source has no state of its own.
    fn add_runs(&mut self, source: &SourceSpec, chain: &ConsumerId, overview: &Overview) {
        let outcome = overview.outcomes.get(chain);
        if let Some(outcome) = outcome {
            let last_failure = outcome.failure.as_ref().map(|failure| failure.time);
            self.last_success = outcome.success;
            self.last_poll = outcome.success.max(last_failure);
        }
        self.dead_letters += overview.backlog_of(chain).dead_letters;
        let runs = ConsumerHealth::of(chain, true, overview);
        let set_aside = || all_set_aside(source, outcome?.without_event_since()?, overview);
        self.error = runs.error.or_else(set_aside);
        self.hold = self.hold.take().or(runs.hold);
        if source.changes.deletes
            && let Some(&held) = overview.held_deletions.get(&source.name)
        {
            self.deletions_held = held;
            self.error.get_or_insert_with(|| {
                format!(
                    "`max_deletes` holds back {}; if the items are gone, run `poller resync {} \
                     --allow-deletes`",
                    count(held, "deletion"),
                    source.name
                )
            });
        }
    }

    /// Lists the failing sinks that the source's events wait for, and describes the first.
    fn add_failing_sinks(&mut self, source: &SourceSpec, overview: &Overview) -> Option<String> {
        let mut description = None;
        let awaited = overview.awaited_sinks.get(&source.name);
        for sink in source.output.consumers.iter().filter(|id| !id.is_chain()) {
            let own_error = || {
                overview
                    .retries
                    .get(sink)?
                    .repeated_errors
                    .get(&source.name)
                    .cloned()
            };
            let error = if awaited.is_some_and(|awaited| awaited.contains(sink)) {
                outage(sink, overview).or_else(own_error)
            } else {
                own_error()
            };
            if let Some(error) = error {
                description.get_or_insert(format!("its events wait for the sink {sink}: {error}"));
                self.failing_sinks.push(sink.clone());
            }
        }
        description
    }
}

/// Returns why the last poll has failed, or that it could use none of its new items.
fn last_error(source: &SourceSpec, state: &SourceState, overview: &Overview) -> Option<String> {
    let set_aside = || all_set_aside(source, state.all_set_aside_at?, overview);
    state.last_error.clone().or_else(set_aside)
}

/// Describes a source that has given no event `since` a time, if it has set items aside meanwhile.
fn all_set_aside(source: &SourceSpec, since: Timestamp, overview: &Overview) -> Option<String> {
    let name = &source.name;
    has_letter_since(since, overview.newest_set_aside.get(name).copied()).then(|| {
        format!("a hook has failed on all of its latest new items; see `poller dead list {name}`")
    })
}

/// Returns the hold that a failed poll has put on the next one, if that still lasts.
fn pause_after_failure(source: &SourceSpec, state: &SourceState, now: Timestamp) -> Option<Hold> {
    let end = state.end_of_pause(now)?;
    let reason = match source.schedule {
        Schedule::Every(Duration::ZERO) => "a pause follows each failed poll",
        _ => "the server has asked for a pause",
    };
    (end > now).then(|| Hold {
        kind: HoldKind::Retry,
        reason: reason.into(),
        until: Some(end),
    })
}
