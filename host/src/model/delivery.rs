//! Concurrent delivery, as an HTTP sink and a chain use it.
//!
//! A [`Worker`] gets each event as a [`Task`], as fast as its [`DeliveryPolicy`] allows, and
//! answers with an [`Attempt`] for each.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;

use super::event::{Event, EventContext};
use super::ids::ConsumerId;
use super::retry::RetryPolicy;
use crate::base::json::Json;
use crate::base::time::Timestamp;

/// This many refusals with no success between them are an outage of the endpoint.
pub const MAX_CONSECUTIVE_REFUSALS: u64 = 10;

/// Handles a consumer's events one by one, and several at the same time.
#[async_trait]
pub trait Worker: Send + Sync {
    /// Tries each of the tasks, and returns one attempt for each, in order. It runs up to
    /// [`DeliveryPolicy::concurrency`] times at once, but never twice at once for one key.
    async fn work(&self, tasks: &[Task]) -> Vec<Attempt>;
}

/// One event that one consumer has yet to handle.
pub struct Task {
    /// The task's id in the store.
    pub id: i64,
    pub event: Event,
    pub context: Arc<EventContext>,
    pub tries: Tries,
}

/// How a task's tries have gone since the last one that went well.
#[derive(Clone, Copy, Default)]
pub struct Tries {
    /// The number of tries that have failed.
    pub failures: u64,
    /// The time at which the first of these tries started.
    pub first: Option<Timestamp>,
    /// Whether a try was refused, at a time when the endpoint may have refused everything.
    pub is_refused: bool,
    /// The last time at which a try got no response.
    pub unanswered_at: Option<Timestamp>,
}

/// How a consumer's tasks are handed to its [`Worker`], and how they are retried.
#[derive(Clone)]
pub struct DeliveryPolicy {
    /// How many calls of the worker may run at once.
    pub concurrency: usize,
    /// How many tasks one call of the worker gets at most.
    pub batch: usize,
    /// How long a task is retried, counted from its first try.
    pub expire: Duration,
    pub retry: RetryPolicy,
    /// The sink that gets the dead letters.
    pub errors: Option<ConsumerId>,
    /// The sink that gets the replies.
    pub responses: Option<ConsumerId>,
}

impl DeliveryPolicy {
    /// Returns the sinks that get the dead letters and the replies.
    pub fn followers(&self) -> Vec<ConsumerId> {
        self.errors.iter().chain(&self.responses).cloned().collect()
    }
}

/// The result of one try of a task.
#[derive(Clone)]
pub enum Attempt {
    /// The task is finished. `reply` is the record of the endpoint's response, if that is wanted.
    Done { reply: Option<Json> },
    /// Nothing is wrong, but the task is not finished. It is due again at this time.
    Continues(Timestamp),
    /// The task was not tried to its end, as when poller stops.
    Interrupted,
    /// The try has failed, and a retry may cure that.
    Failed(Failure),
    /// The endpoint has refused the task. That may be the task's fault, or the endpoint's.
    Refused(Refusal),
    /// No endpoint could take the task, as when its URL cannot be made or its wait has failed.
    Invalid(Refusal),
}

impl Attempt {
    /// Returns whether the try has gone wrong, whether or not it will be repeated.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Refused(_) | Self::Invalid(_))
    }
}

/// A failure that a retry may cure, such as a timeout or a 503.
#[derive(Clone, Default)]
pub struct Failure {
    pub reason: String,
    /// The record of the endpoint's response, if there was one.
    pub reply: Option<Json>,
    /// How long the server has asked us to wait before the next request.
    pub pause: Duration,
    /// Whether any other task would have failed too.
    pub affects_all_tasks: bool,
    /// Whether the request may have arrived although no response came.
    pub is_unanswered: bool,
}

/// A failure that a plain retry would not cure, such as a 400.
#[derive(Clone, Default)]
pub struct Refusal {
    pub reason: String,
    /// The record of the endpoint's response, if there was one.
    pub reply: Option<Json>,
    /// Whether the status is 401, which is about the login and not about the task.
    pub is_unauthorized: bool,
}

impl Refusal {
    /// Returns whether the status finds fault with what was sent, and not with the login or the
    /// address.
    pub fn is_about_content(&self) -> bool {
        #[derive(Deserialize)]
        struct Reply {
            status: u16,
        }

        let Some(reply) = &self.reply else {
            return false;
        };
        serde_json::from_str::<Reply>(reply.text())
            .is_ok_and(|reply| matches!(reply.status, 400 | 409 | 413 | 415 | 422))
    }
}
