//! What all tasks of a run share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytesize::ByteSize;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::control::Controls;
use super::delivery::{Consumer, ConsumerStates};
use super::monitor::Monitor;
use crate::model::ids::ConsumerId;
use crate::store::Store;

#[derive(Clone, Copy)]
pub enum Mode {
    OnSchedule,
    /// `drain` is how long to wait for a sink that is down.
    Once {
        drain: Duration,
    },
}

/// Tells one task to end. Once set, it holds the time after which the task starts nothing.
pub type Stop = watch::Receiver<Option<Instant>>;

pub struct Shared {
    pub mode: Mode,
    pub store: Store,
    pub consumer_states: ConsumerStates,
    pub controls: Controls,
    pub monitor: Monitor,
    /// Rung when another process, or the web page, has changed the state.
    pub outside_change: Notify,
    /// Has the runtime look for such a change now.
    pub nudge: Notify,
    /// Set when the whole process stops, which also cuts the runs of chains short.
    pub(super) is_stopping: watch::Sender<bool>,
    /// The sources that have been told so.
    pub(super) paused: tokio::sync::Mutex<std::collections::HashSet<String>>,
    max_outbox: AtomicU64,
    /// Those of the config.
    consumers: std::sync::Mutex<Vec<ConsumerId>>,
    has_failed: AtomicBool,
}

impl Shared {
    pub fn new(mode: Mode, store: Store, max_outbox: ByteSize, monitor: Monitor) -> Arc<Self> {
        Arc::new(Self {
            mode,
            store,
            consumer_states: ConsumerStates::default(),
            controls: Controls::default(),
            monitor,
            outside_change: Notify::new(),
            nudge: Notify::new(),
            is_stopping: watch::Sender::new(false),
            max_outbox: max_outbox.as_u64().into(),
            paused: Default::default(),
            consumers: Default::default(),
            has_failed: false.into(),
        })
    }

    pub fn consumer<'a>(&'a self, id: &'a ConsumerId, stop: Stop) -> Consumer<'a> {
        Consumer {
            id,
            store: &self.store,
            consumer_states: &self.consumer_states,
            stop,
        }
    }

    pub(super) fn is_once(&self) -> bool {
        matches!(self.mode, Mode::Once { .. })
    }

    pub(super) fn max_outbox(&self) -> u64 {
        self.max_outbox.load(Relaxed)
    }

    pub(super) fn consumers(&self) -> Vec<ConsumerId> {
        self.consumers.lock().expect("no holder panics").clone()
    }

    pub fn follow_config(&self, max_outbox: ByteSize, consumers: Vec<ConsumerId>) {
        self.max_outbox.store(max_outbox.as_u64(), Relaxed);
        *self.consumers.lock().expect("no holder panics") = consumers;
        self.controls.forget_orphans();
    }

    /// Whether one of the `readers` has work, and has not been stuck for all of `--drain` since `began`.
    pub(super) async fn expects_progress(&self, began: Instant, consumers: &[ConsumerId]) -> bool {
        let is_given_up = |since: Instant| matches!(self.mode, Mode::Once { drain } if since.max(began).elapsed() >= drain);
        let hopeful = consumers.iter().filter(|name| {
            !self
                .consumer_states
                .of(name)
                .stuck_since()
                .is_some_and(is_given_up)
        });
        self.store
            .has_work(&hopeful.cloned().collect::<Vec<_>>())
            .await
            .unwrap_or(!is_given_up(began))
    }

    pub(super) fn note_failure(&self) {
        self.has_failed.store(true, Relaxed);
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
            || self
                .consumer_states
                .all()
                .iter()
                .any(|consumer_state| consumer_state.dead.load(Relaxed) > 0)
    }
}
