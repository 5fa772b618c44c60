//! Sources and sinks as an operator sees them: what is stored, joined with what this node knows.

use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use crate::Timestamp;
use crate::deliver::Stream;
use crate::monitor::Now;
use crate::poll::{CHAIN_READER, Rules, SourceState, Status, Watermark};
use crate::runtime::{Plan, Shared, Work};
use crate::schedule::{Schedule, between};
use crate::store::{Overview, Stored};
use crate::wording::excerpt;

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
    pub readers: &'a [String],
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
    pub live: Now,
}

impl<'a> SourceView<'a> {
    pub fn new(
        rules: &'a Rules,
        live: Now,
        shared: &Shared,
        overview: &'a Overview,
        now: Timestamp,
    ) -> Self {
        let (source, work, nothing) = (&*rules.source, rules.source.work_name(), Stored::default());
        let Stored { state, undelivered, dead_letters, is_paused } =
            overview.sources.get(&source.name).map_or(&nothing, Box::as_ref);
        let error = if source.chain.is_some() {
            shared.desks.of(&work).error()
        } else {
            state.last_error.clone()
        };
        let error = live.running.as_ref().and_then(|running| running.trouble.clone()).or(error);
        let status = match source.status(state) {
            Status::Waiting => Condition::Waiting,
            Status::Failed if rules.is_finished(state) => Condition::Failed,
            Status::Done if rules.is_finished(state) => Condition::Done,
            _ if *is_paused => Condition::Paused,
            _ if live.is_outbox_full => Condition::Blocked,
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
            readers: &source.readers,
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
                .then(|| live.next_poll.or_else(|| rules.next_due(state, now)))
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

    pub fn all(
        plan: &'a Plan,
        shared: &Shared,
        overview: &'a Overview,
        now: Timestamp,
    ) -> Vec<Self> {
        let mut all = Vec::with_capacity(plan.units.len());
        all.extend(plan.sources().map(|source| {
            Self::new(&source.rules, source.watch.now().clone(), shared, overview, now)
        }));
        all
    }
}

fn interval(rules: &Rules, state: &SourceState, now: Timestamp) -> Option<f64> {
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
    pub name: &'a str,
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
        let removed = overview.readers.keys().filter(|name| !plan.units.contains_key(*name));
        let is_used = |name: &&String| {
            *name != "stdout"
                || overview.readers.contains_key(*name)
                || plan.sources().any(|source| source.rules.source.readers.contains(name))
        };
        let view = |name: &'a String| {
            let (desk, waiting) =
                (shared.desks.of(name), overview.readers.get(name).copied().unwrap_or_default());
            let kind = match plan.units.get(name).map(|unit| &unit.work) {
                None => "removed",
                Some(_) if name.starts_with(CHAIN_READER) => "chain",
                Some(Work::Stream(Stream::Stdout)) => "stdout",
                Some(Work::Stream(Stream::File(_))) => "file",
                Some(Work::Stream(Stream::Postgres(_))) => "postgres",
                Some(Work::Stream(Stream::Nats(_))) => "nats",
                Some(_) => "http",
            };
            Self {
                name,
                kind,
                backlog: waiting.events,
                dead_letters: waiting.dead_letters,
                delivered: desk.delivered.load(Relaxed),
                failures: desk.failures.load(Relaxed),
                error: desk.error().filter(|_| waiting.events > 0),
                node: overview.holders.get(name).map(String::as_str),
            }
        };
        plan.readers().filter(is_used).chain(removed).map(view).collect()
    }
}
