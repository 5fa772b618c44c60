//! An [`HttpWorker`] sends the requests of an [`HttpSink`], and turns each response or error into
//! an [`Attempt`]. The runtime decides from that whether and when to retry.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use async_trait::async_trait;
use chrono::TimeDelta;
use http::StatusCode;

use super::HttpSink;
use crate::base::time::{Timestamp, clock};
use crate::model::connection::{FetchError, HttpClient};
use crate::model::delivery::{Attempt, Failure, MAX_CONSECUTIVE_REFUSALS, Refusal, Task, Worker};
use crate::model::response::{Response, record};

/// A receiver is taken to have finished with an unanswered request after this long. Some answer 409
/// to every repeat for ever.
const CONFLICT_TIMEOUT: TimeDelta = TimeDelta::minutes(10);

/// Sends an [`HttpSink`]'s events, and classifies the responses.
pub struct HttpWorker {
    sink: Arc<HttpSink>,
    client: Arc<dyn HttpClient>,
    /// How many responses since the last success had a status that may hide a dead token.
    rejections: AtomicU64,
}

#[async_trait]
impl Worker for HttpWorker {
    /// Sends the tasks in one request. A batch that is refused may be too large, or have one event
    /// to blame, so its halves are then sent one after the other.
    async fn work(&self, tasks: &[Task]) -> Vec<Attempt> {
        let mut attempts = Vec::new();
        // This is a stack, with the earliest tasks on top.
        let mut unsent_parts = vec![tasks];
        let mut refusals_in_a_row = 0;
        while let Some(part) = unsent_parts.pop() {
            // The endpoint seems to refuse everything, and the rest is spared the halving.
            if refusals_in_a_row >= MAX_CONSECUTIVE_REFUSALS {
                attempts.extend(iter::repeat_n(Attempt::Interrupted, part.len()));
                continue;
            }
            let attempt = self.attempt(part).await;
            if part.len() > 1 && may_succeed_in_halves(&attempt) {
                let (first, second) = part.split_at(part.len() / 2);
                unsent_parts.extend([second, first]);
                continue;
            }
            match attempt {
                Attempt::Refused(_) => refusals_in_a_row += 1,
                _ => refusals_in_a_row = 0,
            }
            attempts.extend(iter::repeat_n(attempt, part.len()));
        }
        attempts
    }
}

impl HttpWorker {
    /// Returns a worker that sends the sink's requests through `client`.
    pub fn new(sink: Arc<HttpSink>, client: Arc<dyn HttpClient>) -> Self {
        Self {
            sink,
            client,
            rejections: AtomicU64::new(0),
        }
    }

    /// Sends the tasks in one request, and once more if the response has led to a fresh token.
    async fn attempt(&self, tasks: &[Task]) -> Attempt {
        let mut result = self.send(tasks).await;
        if let Ok(response) = &result
            && self.renew_suspect_token(response).await
        {
            result = self.send(tasks).await;
        }
        match result {
            Ok(response) if self.is_success(&response) => self.record_success(&response),
            Ok(response) => self.classify_rejection(&response, tasks),
            Err(error) => classify_error(error),
        }
    }

    async fn send(&self, tasks: &[Task]) -> Result<Response, FetchError> {
        let secrets = &self.sink.endpoint.http.secrets;
        match self.sink.request_for(tasks) {
            Ok(request) => self.client.fetch(request).await,
            Err(error) => Err(FetchError::Permanent(secrets.redact(&format!("{error:#}")))),
        }
    }

    fn is_success(&self, response: &Response) -> bool {
        self.sink.endpoint.http.success.contains(response.status)
    }

    /// Asks for a fresh token if the response suggests a dead one, and returns whether to repeat
    /// the request at once. Some endpoints answer a dead token with anything but a 401, and most
    /// often with a 403.
    async fn renew_suspect_token(&self, response: &Response) -> bool {
        if self.is_success(response) {
            return false;
        }
        let is_suspect = match response.status {
            StatusCode::UNAUTHORIZED | StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS => {
                false
            }
            StatusCode::FORBIDDEN => true,
            _ => {
                let earlier_rejections = self.rejections.fetch_add(1, Relaxed);
                earlier_rejections > 0
            }
        };
        if !is_suspect {
            return false;
        }
        let may_repeat_at_once = response.pause(clock::now()).is_zero();
        let is_renewed = self.client.force_token_renewal(clock::now()).await;
        is_renewed && may_repeat_at_once
    }

    fn record_success(&self, response: &Response) -> Attempt {
        self.rejections.store(0, Relaxed);
        self.client.note_accepted();
        if self.sink.policy.responses.is_none() {
            return Attempt::Done { reply: None };
        }
        let reply = record::of_reply(response, &self.sink.endpoint.http.secrets);
        Attempt::Done { reply: Some(reply) }
    }

    /// Decides whether a response that is no success is a refusal or a transient failure.
    fn classify_rejection(&self, response: &Response, tasks: &[Task]) -> Attempt {
        let secrets = &self.sink.endpoint.http.secrets;
        let status = response.status;
        let now = clock::now();
        let reason = format!("the server answered {status}{}", response.quote(secrets));
        let reply = Some(record::of_refusal(response, secrets));
        // The receiver is still at work on our own earlier try with this `Idempotency-Key`.
        let is_our_conflict = status == StatusCode::CONFLICT
            && tasks.iter().any(|task| was_recently_unanswered(task, now));
        if !response.is_retryable() && !is_our_conflict {
            return Attempt::Refused(Refusal {
                reason,
                reply,
                is_unauthorized: status == StatusCode::UNAUTHORIZED,
            });
        }
        Attempt::Failed(Failure {
            reason,
            reply,
            pause: response.pause(now),
            affects_all_tasks: status == StatusCode::TOO_MANY_REQUESTS,
            is_unanswered: matches!(
                status,
                StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT
            ),
        })
    }
}

/// Returns the attempt for a request that got no response.
fn classify_error(error: FetchError) -> Attempt {
    match error {
        FetchError::Permanent(reason) => Attempt::Invalid(Refusal {
            reason,
            ..Refusal::default()
        }),
        FetchError::Paused(reason, pause) => Attempt::Failed(Failure {
            reason,
            pause,
            affects_all_tasks: true,
            ..Failure::default()
        }),
        FetchError::Transient(reason) => Attempt::Failed(Failure {
            reason,
            is_unanswered: true,
            ..Failure::default()
        }),
        FetchError::Unreachable(reason) | FetchError::Denied(reason) => Attempt::Failed(Failure {
            reason,
            affects_all_tasks: true,
            ..Failure::default()
        }),
    }
}

/// Returns whether a batch's size or one of its events may be to blame. A 401 is about neither.
fn may_succeed_in_halves(attempt: &Attempt) -> bool {
    match attempt {
        Attempt::Refused(refusal) => !refusal.is_unauthorized,
        Attempt::Invalid(_) => true,
        _ => false,
    }
}

fn was_recently_unanswered(task: &Task, now: Timestamp) -> bool {
    let unanswered_at = task.tries.unanswered_at;
    unanswered_at.is_some_and(|time| now - time < CONFLICT_TIMEOUT)
}
