//! Among many sources, one whose next poll is far off has no task and no state in memory. It is one
//! of the [`Sleepers`], and gets a task again shortly before that poll.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::CLOCK_CHECK_INTERVAL;
use super::plan::Unit;
use super::source::Start;
use crate::base::time::{Timestamp, clock};

/// No more sources than this are woken at once, since each holds memory while it loads its state.
const MAX_WOKEN_AT_ONCE: usize = 200;
const WAKE_INTERVAL: Duration = Duration::from_millis(10);
/// With more polls in progress than this, sources wake more slowly, since each poll takes memory. They
/// do still wake, so polls that are stuck starve no others.
const MANY_POLLS: usize = 1000;
const SLOW_WAKE_INTERVAL: Duration = Duration::from_millis(400);
/// A smaller difference between the wall clock and the steady one is no jump.
const MIN_CLOCK_JUMP: Duration = Duration::from_secs(1);

/// A source that has no task at present.
pub(super) struct Sleeper {
    pub unit: Arc<Unit>,
    pub start: Start,
}

/// The sources that sleep, in the order in which they wake.
pub(super) struct Sleepers {
    /// The number tells apart those that wake at the same instant.
    queue: BTreeMap<(Instant, u64), Sleeper>,
    added: u64,
    /// When sleepers were last looked for, by both clocks.
    last_check: (Instant, Timestamp),
}

impl Sleepers {
    pub fn new() -> Self {
        Self {
            queue: BTreeMap::new(),
            added: 0,
            last_check: (Instant::now(), clock::now()),
        }
    }

    /// Adds a source that is to get a task at `wake`.
    pub fn add(&mut self, wake: Instant, sleeper: Sleeper) {
        self.added += 1;
        self.queue.insert((wake, self.added), sleeper);
    }

    /// Yields the unit of each sleeper.
    pub fn units(&self) -> impl Iterator<Item = &Arc<Unit>> {
        self.queue.values().map(|sleeper| &sleeper.unit)
    }

    /// Removes and returns the sleepers for whose unit `is_taken` holds.
    pub fn take_if(&mut self, is_taken: impl Fn(&Arc<Unit>) -> bool) -> Vec<Sleeper> {
        let taken = self
            .queue
            .extract_if(.., |_, sleeper| is_taken(&sleeper.unit));
        taken.map(|(_, sleeper)| sleeper).collect()
    }

    /// Waits for the next sleepers to wake, and returns them. It is cancel safe.
    pub async fn wake_next(&mut self, polls_in_progress: usize) -> Vec<Sleeper> {
        let Some(((first, _), _)) = self.queue.first_key_value() else {
            return std::future::pending().await;
        };
        let (checked, _) = self.last_check;
        let interval = if polls_in_progress > MANY_POLLS {
            SLOW_WAKE_INTERVAL
        } else {
            WAKE_INTERVAL
        };
        sleep_until((*first).clamp(checked + interval, checked + CLOCK_CHECK_INTERVAL)).await;
        let now = Instant::now();
        if self.has_clock_jumped(now) {
            // A cron schedule follows the wall clock, so each has to work out its time again.
            for mut sleeper in self.take_if(|_| true) {
                if matches!(sleeper.start, Start::At(_)) {
                    sleeper.start = Start::ByState;
                }
                self.add(now, sleeper);
            }
        }
        let due = self.queue.extract_if(..=(now, u64::MAX), |_, _| true);
        due.take(MAX_WOKEN_AT_ONCE)
            .map(|(_, sleeper)| sleeper)
            .collect()
    }

    fn has_clock_jumped(&mut self, now: Instant) -> bool {
        let (checked, shown) = self.last_check;
        self.last_check = (now, clock::now());
        let jump = self.last_check.1 - (shown + (now - checked));
        jump.abs().to_std().is_ok_and(|jump| jump >= MIN_CLOCK_JUMP)
    }
}
