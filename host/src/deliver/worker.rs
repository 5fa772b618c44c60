//! What works on a reader's events one by one: an HTTP sink, or a chain.
//!
//! A [`Worker`] gets tasks as its [`Policy`] allows, and answers with an [`Attempt`] for each.

use std::time::Duration;

use crate::Timestamp;
use crate::fetch::Retry;
use crate::json::Json;
use crate::store::Task;

pub trait Worker: Send + Sync + 'static {
    const KIND: WorkerKind;

    /// Returns one attempt for each task, in order.
    fn work(&self, tasks: &[Task]) -> impl Future<Output = Vec<Attempt>> + Send;
}

#[derive(Clone, Copy, PartialEq)]
pub enum WorkerKind {
    /// An attempt is one request, so one that takes long is a bad sign.
    Sink,
    /// An attempt is a poll of any number of pages, and may be one look of a wait.
    Chain,
}

#[derive(Clone)]
pub struct Policy {
    pub concurrency: usize,
    /// How many tasks one call of the worker gets at most.
    pub batch: usize,
    pub expire: Duration,
    pub retry: Retry,
    /// The sinks that get the dead letters and the replies.
    pub errors: Option<String>,
    pub responses: Option<String>,
}

#[derive(Clone)]
pub enum Attempt {
    Done {
        reply: Option<Json>,
    },
    /// Nothing is wrong, but the task is not finished. It is due again at this time.
    Continues(Timestamp),
    /// The task was not tried to its end, as when poller stops.
    Interrupted,
    Failed(Failure),
    /// The endpoint has refused it. That may be the task's fault, or the endpoint's.
    Refused(Refusal),
    /// No endpoint could take it, as when its URL cannot be made or its wait has failed.
    Invalid(Refusal),
}

/// A failure that a retry may cure, such as a time-out or a 503.
#[derive(Clone, Default)]
pub struct Failure {
    pub reason: String,
    pub reply: Option<Json>,
    /// How long the server has asked to be left alone.
    pub pause: Duration,
    /// Whether any other task would have failed too.
    pub concerns_all: bool,
    /// Whether the request may have arrived although no answer came.
    pub is_unanswered: bool,
}

#[derive(Clone, Default)]
pub struct Refusal {
    pub reason: String,
    pub reply: Option<Json>,
    /// Whether it is a 401, which is about the login and not about the task.
    pub is_unauthorized: bool,
}

impl Refusal {
    /// Whether the status finds fault with what was sent, and not with the login or the address.
    pub fn is_about_content(&self) -> bool {
        #[derive(serde::Deserialize)]
        struct Reply {
            status: u16,
        }
        let reply = self.reply.as_ref().map(|reply| serde_json::from_str(reply.text()));
        matches!(reply, Some(Ok(Reply { status: 400 | 409 | 413 | 415 | 422 })))
    }
}
