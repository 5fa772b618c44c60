//! Sources and sinks as an operator sees them: what is stored, joined with what this node knows.

use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use crate::base::schedule::Schedule;
use crate::base::text::excerpt;
use crate::base::time::{Timestamp, between};
use crate::model::ids::{ConsumerId, WorkId};
use crate::model::state::{SourceState, WaitStatus};
use crate::poll::{PollRules, Watermark};
use crate::runtime::monitor::LiveStatus;
use crate::runtime::runner::Runner;
use crate::runtime::{Plan, Shared, Work};
use crate::store::{Overview, SourceOverview};

/// In the order of how much they need a look.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Failed,
    Failing,
    /// Its undelivered events fill `max_outbox`.
    Blocked,
    Waiting,
    Paused,
    Active,
    Done,
}

#[derive(Serialize)]
pub struct SourceView<'a> {
    pub name: &'a str,
    pub status: Condition,
    pub paused: bool,
    pub for_each: Option<&'a str>,
    #[serde(rename = "readers")]
    pub consumers: &'a [ConsumerId],
    /// As JSON text, which keeps its digits.
    pub watermark: Option<String>,
    pub lag_seconds: Option<f64>,
    pub last_poll: Option<Timestamp>,
    pub last_success: Option<Timestamp>,
    pub next_poll: Option<Timestamp>,
    /// The page that a poll on this node is at.
    pub running_page: Option<u64>,
    pub failures: u64,
    pub error: Option<String>,
    pub undelivered: u64,
    pub dead_letters: u64,
    pub node: Option<&'a str>,
    /// From its last success to the poll after that.
    #[serde(skip)]
    pub interval_seconds: Option<f64>,
    #[serde(skip)]
    pub live: LiveStatus,
}

impl<'a> SourceView<'a> {
    pub fn new(runner: &'a Runner, overview: &'a Overview, now: Timestamp) -> Self {
        let rules = &runner.rules;
        let live = runner.status.lock().clone();
        let control = runner.control.lock().clone();

        let (source, work, nothing) = (
            &*rules.source,
            rules.source.work_id(),
            SourceOverview::default(),
        );
        let SourceOverview {
            state,
            undelivered,
            dead_letters,
            is_paused,
        } = overview
            .sources
            .get(&source.name)
            .map_or(&nothing, Box::as_ref);
        let error = match work.consumer() {
            Some(chain) => runner.shared.consumer_states.of(chain).error(),
            None => state.last_error.clone(),
        };
        let error = live
            .running
            .as_ref()
            .and_then(|running| running.trouble.clone())
            .or(error);
        let status = match source.status(state) {
            WaitStatus::Waiting => Condition::Waiting,
            WaitStatus::Failed if rules.is_finished(state) => Condition::Failed,
            WaitStatus::Done if rules.is_finished(state) => Condition::Done,
            _ if *is_paused => Condition::Paused,
            _ if control.is_outbox_full => Condition::Blocked,
            _ if error.is_some() => Condition::Failing,
            _ => Condition::Active,
        };
        let watermark = source.watermark(state).filter(|_| source.chain.is_none());
        let is_scheduled = source.chain.is_none() && !is_paused && !rules.is_finished(state);
        Self {
            name: &source.name,
            status,
            paused: *is_paused,
            for_each: source.chain.as_ref().map(|chain| &*chain.parent),
            consumers: &source.output.consumers,
            watermark: watermark
                .as_ref()
                .and(source.shown_watermark(state))
                .map(|json| excerpt(json.text(), 200)),
            lag_seconds: watermark
                .and_then(|json| Watermark::read(&json, source.times).lag(now))
                .map(|lag| lag.as_secs_f64()),
            last_poll: state.last_success.max(state.last_failure),
            last_success: state.last_success,
            next_poll: is_scheduled
                .then(|| control.next_poll.or_else(|| rules.next_due(state, now)))
                .flatten(),
            running_page: live.running.as_ref().map(|running| running.pages + 1),
            failures: state.failures,
            error,
            undelivered: *undelivered,
            dead_letters: *dead_letters,
            node: overview.holders.get(&work).map(String::as_str),
            interval_seconds: is_scheduled.then(|| interval(rules, state, now)).flatten(),
            live,
        }
    }

    pub fn all(plan: &'a Plan, overview: &'a Overview, now: Timestamp) -> Vec<Self> {
        let mut all = Vec::with_capacity(plan.units.len());
        all.extend(
            plan.sources()
                .map(|runner| Self::new(runner, overview, now)),
        );
        all
    }
}

fn interval(rules: &PollRules, state: &SourceState, now: Timestamp) -> Option<f64> {
    let last = state.last_success.unwrap_or(now);
    let interval = match &rules.source.schedule {
        Schedule::Cron(cron) => between(last, cron.next_after(last)?),
        Schedule::Every(_) if state.wait.is_some() && state.failures == 0 => {
            between(last, rules.next_due(state, now)?)
        }
        Schedule::Every(every) => *every,
    };
    Some(interval.as_secs_f64())
}

/// A sink, or a chain as the reader of its parent's events.
#[derive(Serialize)]
pub struct SinkView<'a> {
    pub name: &'a ConsumerId,
    /// `removed` if only the state knows it.
    pub kind: &'static str,
    pub backlog: u64,
    pub dead_letters: u64,
    /// These three by this node, since it started.
    pub delivered: u64,
    pub failures: u64,
    pub error: Option<String>,
    pub node: Option<&'a str>,
}

impl<'a> SinkView<'a> {
    pub fn all(plan: &'a Plan, shared: &Shared, overview: &'a Overview) -> Vec<Self> {
        let removed = overview
            .consumers
            .keys()
            .filter(|name| !plan.has_consumer(name));
        let is_used = |name: &&ConsumerId| {
            name.sink() != Some("stdout")
                || overview.consumers.contains_key(*name)
                || plan
                    .sources()
                    .any(|source| source.rules.source.output.consumers.contains(name))
        };
        let view = |name: &'a ConsumerId| {
            let (consumer_state, waiting) = (
                shared.consumer_states.of(name),
                overview.consumers.get(name).copied().unwrap_or_default(),
            );
            let kind = match plan.units.get(&WorkId::from(name)).map(|unit| &unit.work) {
                None => "removed",
                Some(Work::Sink(spec, _)) => spec.kind,
                Some(_) => "chain",
            };
            Self {
                name,
                kind,
                backlog: waiting.events,
                dead_letters: waiting.dead_letters,
                delivered: consumer_state.delivered.load(Relaxed),
                failures: consumer_state.failures.load(Relaxed),
                error: consumer_state.error().filter(|_| waiting.events > 0),
                node: overview
                    .holders
                    .get(&WorkId::from(name))
                    .map(String::as_str),
            }
        };
        plan.consumers()
            .filter(is_used)
            .chain(removed)
            .map(view)
            .collect()
    }
}
