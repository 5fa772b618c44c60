//! Tells by their heartbeats which processes are alive, and which are frozen.

use std::time::Duration;

use crate::base::text::format_rough_seconds;
use crate::model::ids::WorkId;
use crate::model::status::Heartbeat;
use crate::store::{Overview, StoredHeartbeat};

/// A process counts as frozen when it has stored no heartbeat for this long.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

/// Describes each process that should be running, and shows no sign of life.
pub fn frozen_processes(overview: &Overview) -> Vec<String> {
    overview
        .heartbeats
        .iter()
        .filter_map(describe_if_frozen)
        .collect()
}

/// Describes the frozen process that a piece of work depends on, if there is one.
pub(super) fn frozen_holder(work: &WorkId, overview: &Overview) -> Option<String> {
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

/// Returns the heartbeats of the processes that are not frozen.
pub(super) fn live_heartbeats(overview: &Overview) -> impl Iterator<Item = &Heartbeat> {
    let heartbeats = overview.heartbeats.iter();
    let live = heartbeats.filter(|stored| stored.age < HEARTBEAT_TIMEOUT);
    live.map(|stored| &stored.heartbeat)
}
