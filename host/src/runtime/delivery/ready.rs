//! The [`ReadyQueue`] holds the tasks that a consumer has claimed and not yet started, and picks
//! which of them goes next.

use std::collections::VecDeque;

use crate::model::delivery::Task;

/// No more tasks are claimed while the queued events have this many bytes.
const MAX_BYTES: usize = 4 << 20;

/// The claimed tasks of one consumer, oldest first.
#[derive(Default)]
pub struct ReadyQueue {
    tasks: VecDeque<Task>,
    /// The runs of a chain whose wait is due for its next poll. They take turns with the other
    /// tasks, so that neither kind waits behind a backlog of the other.
    waits: VecDeque<Task>,
    is_turn_of_waits: bool,
}

impl ReadyQueue {
    /// Returns whether neither a task nor a wait is queued.
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.waits.is_empty()
    }

    /// Returns whether a queued task has neither failed nor been refused.
    pub fn has_untried(&self) -> bool {
        self.tasks
            .iter()
            .any(|task| task.tries.failures == 0 && !task.tries.is_refused)
    }

    /// Returns how many of a chain's due waits are queued.
    pub fn wait_count(&self) -> usize {
        self.waits.len()
    }

    /// Returns how many tasks to claim. That is none until half of the `window` is free.
    pub fn room(&self, window: usize) -> usize {
        if self.tasks.len() < window / 2 && self.task_bytes() < MAX_BYTES {
            window - self.tasks.len()
        } else {
            0
        }
    }

    fn task_bytes(&self) -> usize {
        self.tasks.iter().map(|task| task.event.line.len()).sum()
    }

    /// Appends what an exchange has claimed.
    pub fn add(&mut self, tasks: Vec<Task>, waits: Vec<Task>) {
        self.tasks.extend(tasks);
        self.waits.extend(waits);
    }

    /// Puts a task ahead of all others.
    pub fn add_first(&mut self, task: Task) {
        self.tasks.push_front(task);
    }

    /// Removes and returns the oldest tasks beyond `limit`. Claims for probes can overfill the
    /// queue.
    pub fn trim(&mut self, limit: usize) -> impl Iterator<Item = Task> {
        let surplus = self.tasks.len().saturating_sub(limit);
        self.tasks.drain(..surplus)
    }

    /// Takes up to `size` of the oldest tasks or of the oldest waits, by turns.
    pub fn take_batch(&mut self, size: usize) -> Vec<Task> {
        self.is_turn_of_waits = !self.is_turn_of_waits;
        let takes_waits =
            !self.waits.is_empty() && (self.is_turn_of_waits || self.tasks.is_empty());
        let queue = if takes_waits {
            &mut self.waits
        } else {
            &mut self.tasks
        };
        queue.drain(..size.min(queue.len())).collect()
    }

    /// Takes the oldest task that has never failed, or else the oldest wait.
    pub fn take_fresh(&mut self) -> Option<Task> {
        match self.tasks.iter().position(|task| task.tries.failures == 0) {
            Some(index) => self.tasks.remove(index),
            None => self.waits.pop_front(),
        }
    }

    /// Takes the newest task that has never failed.
    pub fn take_newest_untried(&mut self) -> Option<Task> {
        let untried = self
            .tasks
            .iter()
            .enumerate()
            .filter(|(_, task)| task.tries.failures == 0);
        let (index, _) = untried.max_by_key(|(_, task)| task.id)?;
        self.tasks.remove(index)
    }

    /// Takes a task at random. Otherwise a few events that always fail could be the only ones that
    /// are ever tried.
    pub fn take_random(&mut self) -> Option<Task> {
        self.tasks.append(&mut self.waits);
        if self.tasks.is_empty() || fastrand::bool() {
            self.tasks.pop_back()
        } else {
            self.tasks.remove(fastrand::usize(..self.tasks.len()))
        }
    }
}
