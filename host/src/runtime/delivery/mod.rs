//! Takes each consumer's events from the outbox, hands them on, and only then removes them.
//!
//! A [`Consumer`] is a sink or a chain while its task runs. [`deliver_in_order`] feeds a sink that
//! takes events in order. [`deliver_concurrently`] feeds one that takes them concurrently, or a
//! chain. [`deliver_objects`] feeds one that collects them into objects. Each consumer reports
//! through its entry in [`ConsumerStates`].

mod attempts;
mod batches;
mod blame;
mod closing;
mod dispatcher;
mod endpoint;
mod objects;
mod outage;
mod ready;
mod settle;
mod state;

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

pub use batches::deliver_in_order;
pub use dispatcher::deliver_concurrently;
pub use objects::deliver_objects;
pub use state::{ConsumerState, ConsumerStates};

use crate::model::ids::ConsumerId;
use crate::store::Store;

/// A sink that gives no answer for this long counts as stuck, and `--drain` starts to count.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);

/// What the task of one sink or chain works with.
pub struct Consumer<'a> {
    pub id: &'a ConsumerId,
    pub store: &'a Store,
    pub consumer_states: &'a ConsumerStates,
    /// Once set, this holds the time after which the consumer starts nothing.
    pub stop: watch::Receiver<Option<Instant>>,
}
