//! The far end of an HTTP sink.

use std::time::Duration;

use super::world::{Fault, Handle};
use crate::deliver::{Attempt, Failure, Policy, Worker, WorkerKind};
use crate::fetch::Retry;
use crate::store::Task;

pub fn policy() -> Policy {
    Policy {
        concurrency: fastrand::usize(1..=4),
        batch: fastrand::usize(1..=3),
        expire: Duration::from_secs(30 * 24 * 3600),
        retry: Retry { max_delay: Duration::from_secs(8), ..Retry::default() },
        errors: None,
        responses: None,
    }
}

impl Worker for Handle {
    const KIND: WorkerKind = WorkerKind::Sink;

    async fn work(&self, tasks: &[Task]) -> Vec<Attempt> {
        let failed = |failure| vec![Attempt::Failed(failure); tasks.len()];
        // A source without dedupe can keep a slow receiver busy for ever, and the run must come to rest.
        let latency = if self.lock().is_calm { 40 } else { 200 };
        self.step(latency).await;
        {
            let mut world = self.lock();
            if world.is_receiver_down {
                return failed(Failure { concerns_all: true, ..Failure::default() });
            }
            if world.strikes(Fault::TooManyRequests, 0.5) {
                let pause = Duration::from_secs(fastrand::u64(1..20));
                return failed(Failure { pause, concerns_all: true, ..Failure::default() });
            }
            if world.strikes(Fault::ServerError, 2.0) {
                return failed(Failure::default());
            }
            for task in tasks {
                world.tell(format_args!("the receiver gets {}", task.event.line));
                world.oracle.note_received(&task.event.line);
            }
        }
        self.step(latency).await;
        if self.lock().strikes(Fault::LostReply, 1.0) {
            return failed(Failure::default());
        }
        vec![Attempt::Done { reply: None }; tasks.len()]
    }
}
