//! What steers a running source: an operator's pause or request for a poll, and back-pressure from
//! its outbox. The runtime acts on a [`SourceControl`], where the monitor only watches.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;

use crate::base::time::Timestamp;

/// The control of each source, by name. They are kept across config reloads.
#[derive(Default)]
pub struct Controls(Mutex<HashMap<String, Arc<SourceControl>>>);

impl Controls {
    /// Returns a source's control, which is made on first use.
    pub fn of(&self, source: &str) -> Arc<SourceControl> {
        self.lock().entry(source.into()).or_default().clone()
    }

    /// Forgets which events were for removed sinks, since a reload may have brought those back.
    pub fn forget_orphans(&self) {
        for control in self.lock().values() {
            control.lock().orphaned = 0;
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Arc<SourceControl>>> {
        self.0.lock().expect("no holder panics")
    }
}

/// The [`ControlState`] of one source, and the way to wake its task.
#[derive(Default)]
pub struct SourceControl {
    /// Notified when `is_paused`, `poll_request` or `has_state_changes` has changed.
    pub changed: Notify,
    state: Mutex<ControlState>,
}

impl SourceControl {
    /// Locks the state. The guard must not be held across an await, or another call of this type.
    pub fn lock(&self) -> MutexGuard<'_, ControlState> {
        self.state.lock().expect("no holder panics")
    }

    /// Returns whether a poll was cut short and is owed, and clears that.
    pub(super) fn take_owed_poll(&self) -> bool {
        mem::take(&mut self.lock().owes_poll)
    }

    /// Waits until an operator's command has to be applied to the source's state.
    pub(super) async fn wait_for_state_changes(&self) {
        while !self.lock().has_state_changes {
            self.changed.notified().await;
        }
    }

    /// Returns whether the source's poll is held up by a full outbox or by retries.
    pub(super) fn is_stuck(&self) -> bool {
        let state = self.lock();
        state.is_outbox_full || state.is_retrying
    }
}

/// What decides whether a source polls at this moment.
#[derive(Default, Clone)]
pub struct ControlState {
    /// Whether an operator has paused the source.
    pub is_paused: bool,
    /// The id of an operator's stored request for a poll, or 0 if there is none.
    pub poll_request: i64,
    /// The id of the last such request that a poll on this node has served.
    pub served_poll_request: i64,
    /// Whether the store may have an operator's commands that this node has yet to apply.
    pub has_state_changes: bool,
    /// Whether a poll was cut short, so that the next one is due at once.
    pub owes_poll: bool,
    /// Whether the source waits because its undelivered events fill `max_outbox`.
    pub is_outbox_full: bool,
    /// Whether its scheduled poll is trying a page again.
    pub is_retrying: bool,
    /// The bytes of its events that are for sinks which have left the config, as far as is known.
    pub orphaned: u64,
    /// When its next poll is due. This is `None` unless the source runs on this node.
    pub next_poll: Option<Timestamp>,
}

impl ControlState {
    /// Returns whether an operator has asked for a poll that has not been served yet.
    pub fn wants_poll(&self) -> bool {
        self.poll_request != 0 && self.poll_request != self.served_poll_request
    }
}
