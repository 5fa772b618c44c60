//! What a running poller stores about its work, so that other processes can tell how that is going.
//!
//! A [`Heartbeat`] has what is true only while the process runs, such as a [`Hold`] on a poll. A
//! [`LastOutcome`] has how a consumer's last tries went, and outlasts the process.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use crate::base::time::Timestamp;

/// The polls and deliveries of one process that are slow or held up. This is a stored format.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Heartbeat {
    pub sources: BTreeMap<String, PollStatus>,
    /// If very many polls are held up, this has the rest of their sources, without the details.
    pub more_sources: BTreeMap<String, HoldKind>,
    pub sinks: BTreeMap<String, Hold>,
}

impl Heartbeat {
    /// Returns how a source's poll is going, if that is slow or held up.
    pub fn poll_of(&self, source: &str) -> Option<PollStatus> {
        let without_details = || {
            Some(PollStatus {
                page: None,
                hold: Some(Hold::of_kind(*self.more_sources.get(source)?)),
            })
        };
        self.sources.get(source).cloned().or_else(without_details)
    }
}

/// How a source's poll, or the worst of a chain's runs, is going.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PollStatus {
    /// The page that the poll is at. A chain has many runs at once, and so no page.
    pub page: Option<u64>,
    pub hold: Option<Hold>,
}

/// Why a poll or a delivery is not moving.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub kind: HoldKind,
    pub reason: String,
    /// When the work goes on, if that is known.
    pub until: Option<Timestamp>,
}

/// The causes of a [`Hold`], from the least serious to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldKind {
    /// The API's quota is spent, which is no fault.
    Quota,
    /// The source's undelivered events and dead letters fill `max_outbox`.
    FullOutbox,
    /// The last try has failed, and another follows.
    Retry,
    /// The server has been silent for much longer than it usually is.
    Silence,
}

impl Hold {
    /// Returns a hold of which only the kind is known.
    pub fn of_kind(kind: HoldKind) -> Self {
        let reason = match kind {
            HoldKind::Quota => "the API's quota is spent",
            HoldKind::FullOutbox => "its undelivered events and dead letters fill `max_outbox`",
            HoldKind::Retry => "a request has failed, and is tried again",
            HoldKind::Silence => "no answer has come",
        };
        Self {
            kind,
            reason: reason.into(),
            until: None,
        }
    }

    /// Returns the reason if the hold is due to a fault.
    pub fn fault(&self) -> Option<&str> {
        match self.kind {
            HoldKind::Quota => None,
            HoldKind::FullOutbox | HoldKind::Retry | HoldKind::Silence => Some(&self.reason),
        }
    }
}

/// How the last tries of a sink or a chain have gone.
#[derive(Default, Clone)]
pub struct LastOutcome {
    /// When a run of a chain last succeeded. It is not kept for a sink.
    pub success: Option<Timestamp>,
    /// When a run of a chain last gave an event.
    pub new_item: Option<Timestamp>,
    /// When the first run of a chain began, as far as the state knows. An upgrade or an import
    /// leaves no record of earlier runs.
    pub first_run: Option<Timestamp>,
    /// The latest failure, unless an event has got through since.
    pub failure: Option<LastFailure>,
}

impl LastOutcome {
    /// Returns since when a chain is known to have given no event.
    pub fn without_event_since(&self) -> Option<Timestamp> {
        // A run that has given an event may have set other items aside in the same second.
        let after_last_event = self.new_item.map(|time| time + TimeDelta::seconds(1));
        after_last_event.or(self.first_run)
    }
}

/// A try of a sink or a chain that has failed.
#[derive(Clone)]
pub struct LastFailure {
    pub time: Timestamp,
    pub reason: String,
    /// Whether its event has become a dead letter. Otherwise the event is tried again.
    pub is_final: bool,
}
