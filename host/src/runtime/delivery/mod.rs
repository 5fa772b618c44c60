//! Takes each consumer's events from the outbox, hands them on, and only then lets them go.
//!
//! A [`Consumer`] is a sink or a chain while its task runs. `batches` feeds a sink that takes events
//! in order, and `dispatcher` one that takes them concurrently, or a chain. Each reports through its
//! [`ConsumerState`].

mod attempts;
mod batches;
mod blame;
mod dispatcher;
mod health;
mod ready;
mod settle;
mod state;

use tokio::sync::watch;
use tokio::time::Instant;

pub use batches::deliver_in_order;
pub use dispatcher::deliver_concurrently;
pub use state::ConsumerStates;

use crate::model::ids::ConsumerId;
use crate::store::Store;

/// What the task of one sink or chain works with.
pub struct Consumer<'a> {
    pub id: &'a ConsumerId,
    pub store: &'a Store,
    pub consumer_states: &'a ConsumerStates,
    /// Once set, the time after which nothing is started.
    pub stop: watch::Receiver<Option<Instant>>,
}
