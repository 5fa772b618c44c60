//! Decides whether sources, sinks and poller itself are in trouble, and why. The web page,
//! `poller state` and the metrics all report what is decided here.
//!
//! A [`SourceHealth`] or a [`ConsumerHealth`] follows from the config and the store's [`Overview`]
//! alone, so every process and every node comes to the same answer.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::schedule::Schedule;
use crate::base::text::{count, format_rough_seconds};
use crate::base::time::Timestamp;
use crate::model::ids::{ConsumerId, WorkId};
use crate::model::source::SourceSpec;
use crate::model::state::{SourceState, WaitStatus};
use crate::model::status::{Heartbeat, Hold, HoldKind};
use crate::store::{Overview, StoredHeartbeat};

/// A process counts as frozen when it has stored no heartbeat for this long.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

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
            error: state.last_error.clone(),
            hold: match poll {
                Some(poll) => poll.hold.clone(),
                None => pause_after_failure(source, state, now),
            },
            running_page: poll.and_then(|poll| poll.page),
            failing_sinks: Vec::new(),
            last_poll: state.last_success.max(state.last_failure),
            last_success: state.last_success,
            dead_letters: stored.dead_letters,
            deletions_held: state.listings.held_deletions(),
        };
        if let Some(chain) = source.work_id().consumer() {
            health.add_runs(source, chain, overview);
        }
        let poll_hold = poll.and_then(|poll| poll.hold.as_ref());
        if let Some(fault) = poll_hold.and_then(Hold::fault) {
            health.error = Some(fault.into());
        }
        let sink_trouble = health.add_failing_sinks(source, overview);
        let stall = frozen_holder(&source.work_id(), overview).or(sink_trouble);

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
        if let Some(outcome) = overview.outcomes.get(chain) {
            let last_failure = outcome.failure.as_ref().map(|failure| failure.time);
            self.last_success = outcome.success;
            self.last_poll = outcome.success.max(last_failure);
        }
        self.dead_letters += overview.backlog_of(chain).dead_letters;
        self.error = last_failure(chain, overview);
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
        for sink in overview.awaited_sinks.get(&source.name)? {
            if source.output.consumers.contains(sink)
                && let Some(error) = ConsumerHealth::of(sink, true, overview).error
            {
                description.get_or_insert(format!("its events wait for the sink {sink}: {error}"));
                self.failing_sinks.push(sink.clone());
            }
        }
        description
    }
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

/// How a sink, or a chain as the consumer of its parent's events, is doing.
#[derive(Serialize)]
pub struct ConsumerHealth {
    /// Why the consumer is failing, if it is.
    pub error: Option<String>,
    /// What keeps a sink's deliveries from going on.
    pub hold: Option<Hold>,
}

impl ConsumerHealth {
    /// Judges a consumer. `is_configured` says whether the config still has it.
    pub fn of(consumer: &ConsumerId, is_configured: bool, overview: &Overview) -> Self {
        if !is_configured {
            let has_events = overview.backlog_of(consumer).events > 0;
            return Self {
                error: has_events.then(|| "its events wait until it is in the config again".into()),
                hold: None,
            };
        }
        let hold = live_heartbeats(overview).find_map(|beat| beat.sinks.get(consumer.sink()?));
        let fault = hold.and_then(Hold::fault).map(String::from);
        Self {
            error: fault.or_else(|| last_failure(consumer, overview)),
            hold: hold.cloned(),
        }
    }
}

/// Returns why a consumer's last try has failed, unless an operator has dealt with its events.
fn last_failure(consumer: &ConsumerId, overview: &Overview) -> Option<String> {
    let failure = overview.outcomes.get(consumer)?.failure.as_ref()?;
    let backlog = overview.backlog_of(consumer);
    if !failure.is_final {
        return (backlog.events > 0).then(|| failure.reason.clone());
    }
    let subject = if consumer.is_chain() { "run" } else { "event" };
    let reason = &failure.reason;
    // A letter's time has whole seconds, and an older letter is not the one that has failed.
    let is_still_dead = backlog
        .newest_letter
        .is_some_and(|time| time.timestamp() >= failure.time.timestamp());
    is_still_dead.then(|| format!("its last {subject} is a dead letter: {reason}"))
}

/// Describes each process that should be running, and shows no sign of life.
pub fn frozen_processes(overview: &Overview) -> Vec<String> {
    overview
        .heartbeats
        .iter()
        .filter_map(describe_if_frozen)
        .collect()
}

/// Describes the frozen process that a piece of work depends on, if there is one.
fn frozen_holder(work: &WorkId, overview: &Overview) -> Option<String> {
    let heartbeats = &overview.heartbeats;
    let holder = match overview.holders.get(work) {
        Some(name) => heartbeats
            .iter()
            .find(|beat| beat.node.as_ref() == Some(name)),
        // Any process that is alive would take the work on.
        None => heartbeats.iter().min_by_key(|beat| beat.age),
    };
    describe_if_frozen(holder?)
}

fn describe_if_frozen(stored: &StoredHeartbeat) -> Option<String> {
    if stored.age < HEARTBEAT_TIMEOUT {
        return None;
    }
    let process = match &stored.node {
        Some(name) => format!("the node {name}"),
        None => "poller".into(),
    };
    Some(format!(
        "{process} has shown no sign of life for {}; it is frozen, was killed, or cannot write \
         its state",
        format_rough_seconds(stored.age.as_secs())
    ))
}

fn live_heartbeats(overview: &Overview) -> impl Iterator<Item = &Heartbeat> {
    let heartbeats = overview.heartbeats.iter();
    let live = heartbeats.filter(|stored| stored.age < HEARTBEAT_TIMEOUT);
    live.map(|stored| &stored.heartbeat)
}
