//! Takes each reader's events from the outbox, hands them on, and only then lets them go.

mod blame;
mod desks;
mod file;
mod health;
mod http;
mod nats;
mod postgres;
mod progress;
mod ready;
mod settle;
mod stdout;
mod stream;
mod tasks;
mod worker;

use tokio::sync::watch;
use tokio::time::Instant;

pub use self::http::HttpSink;
pub use self::postgres::PostgresSink;
pub use desks::{Desk, Desks};
pub use nats::NatsSink;
pub use stream::Stream;
pub use tasks::run as work_through;
pub use worker::{Attempt, Failure, Policy, Refusal, Worker, WorkerKind};

use crate::store::Store;

pub struct Reader<'a> {
    pub name: &'a str,
    pub store: &'a Store,
    pub desks: &'a Desks,
    /// Once set, the time after which nothing is started.
    pub stop: watch::Receiver<Option<Instant>>,
}
