//! Takes each reader's events from the outbox, hands them on, and only then lets them go.

mod file;
mod health;
mod http;
mod stdout;
mod stream;
mod tasks;

use std::sync::Mutex;

use tokio::sync::{Notify, watch};
use tokio::time::Instant;

pub use self::http::HttpSink;
pub use stream::{ClosedPipe, Stream};
pub use tasks::{Attempt, Failure, Policy, Worker, run as work_through};

use crate::store::Store;

/// What a reader shares with the rest of the run.
#[derive(Default)]
pub struct Desk {
    /// Rung when there may be new events for it.
    pub bell: Notify,
    /// Since when it has had events and got none of them through.
    stuck_since: Mutex<Option<Instant>>,
}

impl Desk {
    pub fn stuck_since(&self) -> Option<Instant> {
        *self.stuck_since.lock().expect("no holder panics")
    }

    fn set_stuck(&self, is_stuck: bool) {
        let mut since = self.stuck_since.lock().expect("no holder panics");
        *since = is_stuck.then(|| since.unwrap_or_else(Instant::now));
    }
}

pub struct Reader<'a> {
    pub name: &'a str,
    pub store: &'a Store,
    pub desk: &'a Desk,
    /// Called when the outbox has changed, with the readers that have new events.
    pub on_progress: &'a (dyn Fn(&[String]) + Sync),
    /// Called for each new dead letter.
    pub on_dead: &'a (dyn Fn() + Sync),
    /// Once set, the time after which nothing is started.
    pub stop: watch::Receiver<Option<Instant>>,
}
