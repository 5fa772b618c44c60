//! Sources and consumers as an operator sees them. A [`SourceView`] or a [`ConsumerView`] joins the
//! store's [`Overview`] with what only this node knows. The API sends them as JSON.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use crate::base::schedule::Schedule;
use crate::base::text::excerpt;
use crate::base::time::{Timestamp, between};
use crate::model::ids::{ConsumerId, WorkId};
use crate::model::listing::FinishedResync;
use crate::model::source::SourceSpec;
use crate::model::state::{SourceState, WaitStatus};
use crate::model::window::Progress;
use crate::poll::{PollRules, Watermark};
use crate::runtime::monitor::LiveStatus;
use crate::runtime::runner::Runner;
use crate::runtime::{Plan, Shared, Work};
use crate::store::{Overview, SourceOverview};

/// How many characters of a watermark are shown.
const MAX_WATERMARK_LENGTH: usize = 200;

/// A source's status in one word. Those that most need an operator's attention sort first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Condition {
    /// Its wait has failed, and no poll is to come.
    Failed,
    /// It has an error, and will try again.
    Failing,
    /// Its undelivered events fill `max_outbox`.
    Blocked,
    /// It holds its events back until a signal releases them.
    Waiting,
    Paused,
    Active,
    /// Its wait has succeeded, and no poll is to come.
    Done,
}

/// One source, as the API and the metrics report it.
#[derive(Serialize)]
pub(super) struct SourceView<'a> {
    pub name: &'a str,
    pub status: Condition,
    pub paused: bool,
    /// If this view sums up the copies of a definition, this says how many have each status.
    pub copies: Option<BTreeMap<Condition, usize>>,
    /// The parent of a chained source.
    pub for_each: Option<&'a str>,
    #[serde(rename = "readers")]
    pub consumers: &'a [ConsumerId],
    /// The watermark as JSON text, so that a number keeps all of its digits.
    pub watermark: Option<String>,
    /// The age of the watermark, if that is a time.
    pub lag_seconds: Option<f64>,
    pub last_poll: Option<Timestamp>,
    pub last_success: Option<Timestamp>,
    pub last_resync: Option<FinishedResync>,
    /// How many deletions `max_deletes` holds back, if the source is a scheduled one with `deletes`.
    pub deletions_held: Option<u64>,
    pub next_poll: Option<Timestamp>,
    /// The page that a poll on this node is at.
    pub running_page: Option<u64>,
    /// How far its history, resync and backfills have come, if it reads those in windows.
    pub progress: Vec<Progress>,
    pub failures: u64,
    pub error: Option<String>,
    pub undelivered: u64,
    pub dead_letters: u64,
    /// The node that holds the source's lease, if the state is shared.
    pub node: Option<&'a str>,
    /// The time from the last success to the poll after that.
    #[serde(skip)]
    pub interval_seconds: Option<f64>,
    #[serde(skip)]
    pub live: LiveStatus,
}

impl<'a> SourceView<'a> {
    /// Returns a view of each source in the plan.
    pub fn all(
        plan: &'a Plan,
        overview: &'a Overview,
        now: Timestamp,
    ) -> impl Iterator<Item = Self> {
        plan.sources()
            .map(move |runner| Self::new(runner, overview, now))
    }

    /// Returns the view of the source that `runner` polls.
    pub fn new(runner: &'a Runner, overview: &'a Overview, now: Timestamp) -> Self {
        let rules = &runner.rules;
        let source = &*rules.source;
        let live = runner.status.lock().clone();
        let control = runner.control.lock().clone();
        let nothing_stored = SourceOverview::default();
        let stored = overview.sources.get(&source.name);
        let stored = stored.unwrap_or(&nothing_stored);
        let state = &stored.state();

        let error = current_error(runner, &live, state);
        let status = match source.status(state) {
            WaitStatus::Waiting => Condition::Waiting,
            WaitStatus::Failed if rules.is_finished(state) => Condition::Failed,
            WaitStatus::Done if rules.is_finished(state) => Condition::Done,
            _ if stored.is_paused => Condition::Paused,
            _ if control.is_outbox_full => Condition::Blocked,
            _ if error.is_some() => Condition::Failing,
            _ => Condition::Active,
        };
        let mut view = Self {
            name: &source.name,
            status,
            paused: stored.is_paused,
            copies: None,
            progress: source.progress(state, now),
            for_each: source.chain.as_ref().map(|chain| &*chain.parent),
            consumers: &source.output.consumers,
            watermark: None,
            lag_seconds: None,
            last_poll: state.last_success.max(state.last_failure),
            last_success: state.last_success,
            last_resync: state.listings.last_resync,
            deletions_held: None,
            next_poll: None,
            running_page: live.running.as_ref().map(|running| running.pages + 1),
            failures: state.failures,
            error,
            undelivered: stored.undelivered,
            dead_letters: stored.dead_letters,
            node: overview.holders.get(&source.work_id()).map(String::as_str),
            interval_seconds: None,
            live,
        };
        // A chained source has no schedule, and a watermark for each parent key.
        if source.chain.is_none() {
            view.set_watermark(source, state, now);
            if source.changes.deletes {
                view.deletions_held = Some(state.listings.held_deletions());
            }
            if !stored.is_paused && !rules.is_finished(state) {
                view.next_poll = control.next_poll.or_else(|| rules.next_due(state, now));
                view.interval_seconds = interval_seconds(rules, state, now);
            }
        }
        view
    }

    fn set_watermark(&mut self, source: &SourceSpec, state: &SourceState, now: Timestamp) {
        let Some(watermark) = source.watermark(state, now) else {
            return;
        };
        let shown = source.redacted_watermark(state, now);
        self.watermark = shown.map(|json| excerpt(json.text(), MAX_WATERMARK_LENGTH));
        let lag = Watermark::read(&watermark, source.times).lag(now);
        self.lag_seconds = lag.map(|lag| lag.as_secs_f64());
    }
}

/// Returns why the running poll is retrying a page, or else why the last poll failed.
fn current_error(runner: &Runner, live: &LiveStatus, state: &SourceState) -> Option<String> {
    if let Some(running) = &live.running
        && let Some(reason) = &running.trouble
    {
        return Some(reason.clone());
    }
    match runner.rules.source.work_id().consumer() {
        Some(chain) => runner.shared.consumer_states.of(chain).error(),
        None => state.last_error.clone(),
    }
}

/// Returns the time from the source's last success to the poll after that.
fn interval_seconds(rules: &PollRules, state: &SourceState, now: Timestamp) -> Option<f64> {
    let last_success = state.last_success.unwrap_or(now);
    let interval = match &rules.source.schedule {
        Schedule::Cron(cron) => between(last_success, cron.next_after(last_success)?),
        Schedule::Every(_) if state.wait.is_some() && state.failures == 0 => {
            between(last_success, rules.next_due(state, now)?)
        }
        Schedule::Every(every) => *every,
    };
    Some(interval.as_secs_f64())
}

/// A sink, or a chain as the consumer of its parent's events. The API and the metrics call both
/// sinks.
#[derive(Serialize)]
pub(super) struct ConsumerView<'a> {
    pub name: ConsumerId,
    /// The kind of sink, or `chain`, or `removed` if only the store knows the consumer.
    pub kind: &'static str,
    /// Whether this view sums up the copies of a chain.
    pub is_group: bool,
    /// How many events the consumer has yet to take.
    pub backlog: u64,
    pub dead_letters: u64,
    /// How many events this node has delivered since it started.
    pub delivered: u64,
    /// How many of this node's attempts have failed since it started.
    pub failures: u64,
    /// This node's latest error, as long as there is a backlog.
    pub error: Option<String>,
    /// The node that holds the consumer's lease, if the state is shared.
    pub node: Option<&'a str>,
}

impl<'a> ConsumerView<'a> {
    /// Returns a view of each consumer in the plan, and then of those that only the store knows.
    pub fn all(
        plan: &'a Plan,
        shared: &'a Shared,
        overview: &'a Overview,
    ) -> impl Iterator<Item = Self> {
        let configured = plan
            .consumers()
            .filter(|name| !is_unused_stdout(name, plan, overview));
        let removed = overview
            .consumers
            .keys()
            .filter(|name| !plan.has_consumer(name));
        configured
            .chain(removed)
            .map(|name| Self::new(name, plan, shared, overview))
    }

    fn new(name: &'a ConsumerId, plan: &Plan, shared: &Shared, overview: &'a Overview) -> Self {
        let work_id = WorkId::from(name);
        let live = shared.consumer_states.of(name);
        let backlog = overview.consumers.get(name).copied().unwrap_or_default();
        let kind = match plan.units.get(&work_id).map(|unit| &unit.work) {
            None => "removed",
            Some(Work::Sink(spec, _)) => spec.kind,
            Some(_) => "chain",
        };
        let error = if backlog.events > 0 {
            live.error()
        } else {
            None
        };
        Self {
            name: name.clone(),
            kind,
            is_group: false,
            backlog: backlog.events,
            dead_letters: backlog.dead_letters,
            delivered: live.delivered.load(Relaxed),
            failures: live.failures.load(Relaxed),
            error,
            node: overview.holders.get(&work_id).map(String::as_str),
        }
    }
}

/// Returns whether this is the default sink, `stdout`, with nothing stored and no source using it.
fn is_unused_stdout(name: &ConsumerId, plan: &Plan, overview: &Overview) -> bool {
    let uses_it = |runner: &Runner| runner.rules.source.output.consumers.contains(name);
    name.sink() == Some("stdout")
        && !overview.consumers.contains_key(name)
        && !plan.sources().any(uses_it)
}
