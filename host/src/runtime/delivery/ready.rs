//! The tasks that a reader has claimed and not yet started, and which of them goes next.

use std::collections::VecDeque;

use crate::model::delivery::Task;

const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct ReadyQueue {
    tasks: VecDeque<Task>,
    /// Runs of a chain that are due for their next look. They take turns with the other tasks, so
    /// that neither kind waits behind a backlog of the other.
    waits: VecDeque<Task>,
    is_turn_of_waits: bool,
}

impl ReadyQueue {
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.waits.is_empty()
    }

    pub fn has_untried(&self) -> bool {
        self.tasks
            .iter()
            .any(|task| task.tries.failures == 0 && !task.tries.is_refused)
    }

    pub fn waits(&self) -> usize {
        self.waits.len()
    }

    /// Returns how many tasks to claim. That is none until half of the `window` is free.
    pub fn room(&self, window: usize) -> usize {
        let bytes = || {
            self.tasks
                .iter()
                .map(|task| task.event.line.len())
                .sum::<usize>()
        };
        if self.tasks.len() < window / 2 && bytes() < MAX_BYTES {
            window - self.tasks.len()
        } else {
            0
        }
    }

    pub fn add(&mut self, tasks: Vec<Task>, waits: Vec<Task>) {
        self.tasks.extend(tasks);
        self.waits.extend(waits);
    }

    pub fn add_first(&mut self, task: Task) {
        self.tasks.push_front(task);
    }

    /// Removes the oldest tasks beyond the `window`, which scouts can overfill.
    pub fn trim(&mut self, window: usize) -> impl Iterator<Item = Task> {
        self.tasks.drain(..self.tasks.len().saturating_sub(window))
    }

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

    /// Takes the oldest task that has never failed.
    pub fn take_fresh(&mut self) -> Option<Task> {
        let at = self.tasks.iter().position(|task| task.tries.failures == 0);
        at.and_then(|at| self.tasks.remove(at))
            .or_else(|| self.waits.pop_front())
    }

    pub fn take_newest_untried(&mut self) -> Option<Task> {
        let untried = self
            .tasks
            .iter()
            .enumerate()
            .filter(|(_, task)| task.tries.failures == 0);
        let (at, _) = untried.max_by_key(|(_, task)| task.id)?;
        self.tasks.remove(at)
    }

    /// Takes one at random, or a few events that always fail would be the only ones ever tried.
    pub fn take_any(&mut self) -> Option<Task> {
        self.tasks.append(&mut self.waits);
        if self.tasks.is_empty() || fastrand::bool() {
            self.tasks.pop_back()
        } else {
            self.tasks.remove(fastrand::usize(..self.tasks.len()))
        }
    }
}
