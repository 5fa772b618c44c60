//! A [`ConsumerHealth`] follows from a consumer's last try, its retries and the heartbeats.

use serde::Serialize;

use super::has_letter_since;
use super::process::live_heartbeats;
use crate::base::time::clock;
use crate::model::ids::ConsumerId;
use crate::model::status::{Hold, HoldKind};
use crate::store::Overview;

/// How a sink, or a chain as the consumer of its parent's events, is doing.
#[derive(Serialize)]
pub struct ConsumerHealth {
    /// Why the consumer is failing, if it is.
    pub error: Option<String>,
    /// What keeps its deliveries or runs from going on.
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
        let retries = overview.retries.get(consumer);
        let error = outage(consumer, overview).or_else(|| {
            let (source, error) = retries?.repeated_errors.first_key_value()?;
            Some(format!("an event of {source} keeps failing: {error}"))
        });
        let next_retry = || {
            let reason = error.clone()?;
            let due = retries?.next?;
            (due > clock::now()).then_some(Hold {
                kind: HoldKind::Retry,
                reason,
                until: Some(due),
            })
        };
        let hold = hold_on(consumer, overview).cloned().or_else(next_retry);
        Self { error, hold }
    }
}

/// Returns why no event gets through to a consumer, if none does.
pub(super) fn outage(consumer: &ConsumerId, overview: &Overview) -> Option<String> {
    match hold_on(consumer, overview).and_then(Hold::fault) {
        Some(fault) => Some(fault.into()),
        None => last_failure(consumer, overview),
    }
}

fn hold_on<'a>(consumer: &ConsumerId, overview: &'a Overview) -> Option<&'a Hold> {
    live_heartbeats(overview).find_map(|beat| beat.sinks.get(consumer.sink()?))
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
    has_letter_since(failure.time, backlog.newest_letter)
        .then(|| format!("its last {subject} is a dead letter: {reason}"))
}
