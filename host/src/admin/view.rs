//! Sources and consumers as an operator sees them. A [`SourceView`] or a [`ConsumerView`] joins its
//! health and the store's [`Overview`] with what only this node knows. The API sends them as JSON.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use crate::base::schedule::Schedule;
use crate::base::text::excerpt;
use crate::base::time::{Timestamp, between};
use crate::model::ids::{ConsumerId, WorkId};
use crate::model::listing::FinishedResync;
use crate::model::source::SourceSpec;
use crate::model::state::{Bookmark, SourceState, WaitStatus};
use crate::poll::{PollRules, Watermark};
use crate::runtime::health::{Condition, ConsumerHealth, SourceHealth};
use crate::runtime::monitor::LiveStatus;
use crate::runtime::runner::Runner;
use crate::runtime::{Plan, Shared, Work};
use crate::store::Overview;

/// How many characters of a watermark are shown.
const MAX_WATERMARK_LENGTH: usize = 200;
/// The kind of a consumer that is a source with `for_each`.
pub(super) const CHAIN: &str = "chain";
/// The kind of a consumer that only the store knows.
const REMOVED: &str = "removed";

/// How far a resync has come that is not finished.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ResyncStage {
    Requested,
    /// It has begun, and polls go on with it until one has read the whole list.
    Begun,
}

/// One source, as the API and the metrics report it.
#[derive(Serialize)]
pub(super) struct SourceView<'a> {
    pub name: &'a str,
    #[serde(flatten)]
    pub health: SourceHealth,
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
    pub resync: Option<ResyncStage>,
    pub last_resync: Option<FinishedResync>,
    /// Whether the source finds deletions in whole listings.
    pub deletes: bool,
    /// Whether the source's wait ends by holding its events until it is completed.
    pub awaits_signal: bool,
    pub next_poll: Option<Timestamp>,
    pub failures: u64,
    pub undelivered: u64,
    /// How many events of its parent a chained source has yet to run for.
    pub waiting_runs: u64,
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
        let stored = overview.source(&source.name);
        let state = &stored.state();
        let work_id = source.work_id();
        let mut view = Self {
            name: &source.name,
            health: SourceHealth::of(source, state, rules.waiting.is_some(), overview, now),
            paused: stored.is_paused,
            copies: None,
            for_each: source.chain.as_ref().map(|chain| &*chain.parent),
            consumers: &source.output.consumers,
            watermark: None,
            lag_seconds: None,
            resync: resync_stage(state),
            last_resync: state.listings.last_resync,
            deletes: source.changes.deletes,
            awaits_signal: source.wait.await_signal || state.status == WaitStatus::Waiting,
            next_poll: None,
            failures: state.failures,
            undelivered: stored.undelivered,
            waiting_runs: work_id
                .consumer()
                .map_or(0, |chain| overview.backlog_of(chain).events),
            node: overview.holders.get(&work_id).map(String::as_str),
            interval_seconds: None,
            live: runner.status.lock().clone(),
        };
        // A chained source has no schedule, and a watermark for each parent key.
        if source.chain.is_none() {
            view.set_watermark(source, state, now);
            if !stored.is_paused && !rules.is_finished(state) {
                let scheduled = runner.control.lock().next_poll;
                view.next_poll = scheduled.or_else(|| rules.next_due(state, now));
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

fn resync_stage(state: &SourceState) -> Option<ResyncStage> {
    let bookmark = state.bookmark.as_deref();
    if state.listings.pending.is_some() || bookmark.is_some_and(Bookmark::is_resync) {
        Some(ResyncStage::Begun)
    } else {
        state.listings.requested.map(|_| ResyncStage::Requested)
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
    /// How many events the consumer has yet to take.
    pub backlog: u64,
    pub dead_letters: u64,
    /// How many events this node has delivered since it started.
    pub delivered: u64,
    /// How many of this node's attempts have failed since it started.
    pub failures: u64,
    #[serde(flatten)]
    pub health: ConsumerHealth,
    /// Whether its events wait in the backlog until their object is closed.
    pub collects_objects: bool,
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
        let backlog = overview.backlog_of(name);
        let kind = match plan.units.get(&work_id).map(|unit| &unit.work) {
            None => REMOVED,
            Some(Work::Sink(spec, _)) => spec.kind,
            Some(_) => CHAIN,
        };
        Self {
            name: name.clone(),
            kind,
            backlog: backlog.events,
            dead_letters: backlog.dead_letters,
            delivered: live.delivered.load(Relaxed),
            failures: live.failures.load(Relaxed),
            health: ConsumerHealth::of(name, kind != REMOVED, overview),
            collects_objects: plan.collects_objects(name),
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
