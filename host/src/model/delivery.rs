//! What works on a reader's events one by one: an HTTP sink, or a chain.
//!
//! A [`Worker`] gets tasks as its [`DeliveryPolicy`] allows, and answers with an [`Attempt`] for each.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::event::{Event, EventContext};
use super::ids::ConsumerId;
use super::retry::RetryPolicy;
use crate::base::json::Json;
use crate::base::time::Timestamp;

/// This many refusals with no success between them are an outage of the endpoint.
pub const REFUSAL_STREAK: u64 = 10;

/// Handles a consumer's events one by one, and several at the same time.
#[async_trait]
pub trait Worker: Send + Sync {
    /// Tries each of the tasks, and returns one attempt for each, in order. It runs up to
    /// [`DeliveryPolicy::concurrency`] times at once, but never twice at once for one key.
    async fn work(&self, tasks: &[Task]) -> Vec<Attempt>;
}

pub struct Task {
    pub id: i64,
    pub event: Event,
    pub context: Arc<EventContext>,
    pub tries: Tries,
}

/// How a task's tries have gone since the last one that went well.
#[derive(Clone, Copy, Default)]
pub struct Tries {
    pub failures: u64,
    /// The start of the first of them.
    pub first: Option<Timestamp>,
    /// Whether one was refused, at a time when the endpoint may have refused everything.
    pub is_refused: bool,
    /// When one last got no answer.
    pub unanswered_at: Option<Timestamp>,
}

#[derive(Clone)]
pub struct DeliveryPolicy {
    pub concurrency: usize,
    /// How many tasks one call of the worker gets at most.
    pub batch: usize,
    pub expire: Duration,
    pub retry: RetryPolicy,
    /// The sinks that get the dead letters and the replies.
    pub errors: Option<ConsumerId>,
    pub responses: Option<ConsumerId>,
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
        let reply = self
            .reply
            .as_ref()
            .map(|reply| serde_json::from_str(reply.text()));
        matches!(
            reply,
            Some(Ok(Reply {
                status: 400 | 409 | 413 | 415 | 422
            }))
        )
    }
}

impl DeliveryPolicy {
    /// Returns the sinks that get the dead letters and the replies.
    pub fn followers(&self) -> Vec<ConsumerId> {
        self.errors.iter().chain(&self.responses).cloned().collect()
    }
}
