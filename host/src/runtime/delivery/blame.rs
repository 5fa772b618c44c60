//! Decides whether a task that is refused again is itself to blame.
//!
//! It is, if the endpoint has accepted another task after refusing it. Requests overlap, though:
//! when an outage begins, answers to earlier requests still arrive as successes. So [`Blame`]
//! numbers the calls of the worker as they start, and goes by that order.

use std::collections::HashMap;

use crate::model::delivery::Task;

/// The order of one consumer's successes and refusals.
#[derive(Default)]
pub struct Blame {
    /// The number of the call that started last.
    latest_call: u64,
    /// The greatest number of a call that has succeeded.
    latest_success: Option<u64>,
    /// The tasks that have been refused since that call started, by id.
    refused: HashMap<i64, RefusedTask>,
}

struct RefusedTask {
    /// The number of the task's first refused call, or 0 if an earlier run made that call.
    first_call: u64,
    /// The number of the latest call when the task's last refusal came.
    answered_after: u64,
}

impl Blame {
    /// Returns the number of a call that starts now.
    pub fn begin_call(&mut self) -> u64 {
        self.latest_call += 1;
        self.latest_call
    }

    /// Notes that the call with this `number` has succeeded.
    pub fn note_success(&mut self, number: u64) {
        self.latest_success = self.latest_success.max(Some(number));
        self.refused
            .retain(|_, refused| refused.answered_after >= number);
    }

    /// Notes that the task was refused in the call with this `number`.
    pub fn note_refusal(&mut self, task: &Task, number: u64) {
        let first_call = if task.tries.is_refused { 0 } else { number };
        let refused = self.refused.entry(task.id).or_insert(RefusedTask {
            first_call,
            answered_after: 0,
        });
        refused.answered_after = self.latest_call;
    }

    /// Returns whether a call that started after the task's refusal has succeeded.
    pub fn has_success_since_refusal(&self, task: &Task) -> bool {
        !self.refused.contains_key(&task.id)
    }

    /// Returns whether a refusal in the call that starts now is final for the task. A success that
    /// overlapped with its earlier refusal counts only if no untried task is left to give better
    /// evidence.
    pub fn is_last_try(&self, task: &Task, has_untried: impl FnOnce() -> bool) -> bool {
        if !task.tries.is_refused {
            return false;
        }
        match (self.latest_success, self.refused.get(&task.id)) {
            (None, _) => false,
            (Some(_), None) => true,
            (Some(success), Some(refused)) => success >= refused.first_call && !has_untried(),
        }
    }
}
