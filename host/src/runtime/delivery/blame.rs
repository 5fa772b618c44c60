//! Decides whether a task that is refused again is itself to blame.
//!
//! It is, if the endpoint has taken another task after refusing it. Requests overlap, though: when an
//! outage begins, answers to earlier requests still arrive as successes. So [`Blame`] numbers the
//! starts of all tries, and goes by that order.

use std::collections::HashMap;

use crate::model::delivery::Task;

#[derive(Default)]
pub struct Blame {
    /// The number of the latest try.
    tries: u64,
    /// The greatest number of a try that has succeeded.
    latest_success: Option<u64>,
    /// The tasks that have been refused since that try started.
    refused: HashMap<i64, RefusedTry>,
}

struct RefusedTry {
    /// The number of its first try that was refused, or 0 if an earlier run made that.
    first_try: u64,
    /// The number of the latest try when its last refusal came.
    answered_after: u64,
}

impl Blame {
    /// Returns the number of a try that starts now.
    pub fn begin_try(&mut self) -> u64 {
        self.tries += 1;
        self.tries
    }

    pub fn note_success(&mut self, number: u64) {
        self.latest_success = self.latest_success.max(Some(number));
        self.refused
            .retain(|_, refused| refused.answered_after >= number);
    }

    pub fn note_refusal(&mut self, task: &Task, number: u64) {
        let first_try = if task.tries.is_refused { 0 } else { number };
        let refused = self.refused.entry(task.id).or_insert(RefusedTry {
            first_try,
            answered_after: 0,
        });
        refused.answered_after = self.tries;
    }

    /// Whether a try that started after the task's refusal has succeeded.
    pub fn has_success_since_refusal(&self, task: &Task) -> bool {
        !self.refused.contains_key(&task.id)
    }

    /// Whether a refusal of the try that starts now is the task's last. A success that overlapped
    /// with its refusal counts only if no untried task is left to give better evidence.
    pub fn is_last_try(&self, task: &Task, has_untried: impl FnOnce() -> bool) -> bool {
        match (self.latest_success, self.refused.get(&task.id)) {
            _ if !task.tries.is_refused => false,
            (None, _) => false,
            (Some(_), None) => true,
            (Some(success), Some(refused)) => success >= refused.first_try && !has_untried(),
        }
    }
}
