//! Runs hooks off the async threads, about one page for each core at a time.
//!
//! Each source has a [`Pace`], by how its hooks did on its last page, and each pace has a [`Lane`]
//! of its own. So hundreds of sources whose hooks spin queue behind each other, and behind nobody else.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Semaphore;

use crate::base::blocking;
use crate::hooks::sandbox::{MAX_INSTANCES, Overtime};
use crate::model::hook::HookCall;

/// A page that takes longer goes on, but gives up its turn.
const TURN: Duration = Duration::from_millis(50);
/// A sound hook can run out of time because it has queued among runaways. Its next try is with them
/// again, so there its wait must not count, or it would never get out.
const FREE_WAIT_OF_RUNAWAYS: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Pace {
    /// The source has not had a page yet.
    #[default]
    Unknown,
    Quick,
    Slow,
    /// A hook took long and then crashed, as one does that runs out of time.
    Runaway,
}

impl Pace {
    pub fn of(calls: &[HookCall]) -> Self {
        let milliseconds: f64 = calls.iter().map(|call| call.milliseconds).sum();
        if milliseconds < TURN.as_secs_f64() * 1000.0 {
            Self::Quick
        } else if calls.iter().any(|call| call.has_crashed) {
            Self::Runaway
        } else {
            Self::Slow
        }
    }
}

struct Lane {
    turns: Semaphore,
    overtime: Overtime,
    /// The lane's share of the sandbox's instances.
    instances: Arc<Semaphore>,
}

impl Lane {
    fn new(cores: usize, instances: u32, free_wait: Duration) -> Self {
        Self {
            turns: Semaphore::new(cores),
            overtime: Overtime::new(cores, free_wait),
            instances: Semaphore::new(instances as usize).into(),
        }
    }
}

pub struct HookPool {
    /// In the order of [`Pace`].
    lanes: [Lane; 4],
    /// For those that read on their own thread.
    stays: Semaphore,
}

impl HookPool {
    pub fn new(cores: usize) -> Self {
        let share = MAX_INSTANCES / 10;
        Self {
            lanes: [
                Lane::new(cores, 3 * share, Duration::ZERO),
                Lane::new(cores, 3 * share, Duration::ZERO),
                Lane::new(cores, 2 * share, Duration::ZERO),
                Lane::new(1, 2 * share, FREE_WAIT_OF_RUNAWAYS),
            ],
            stays: Semaphore::new(cores.div_ceil(2)),
        }
    }

    /// Runs `work`, which makes this many `instances` and paces them by the queue that it is given.
    ///
    /// A poll of many large pages `may_stay` on its thread. The hooks' answers and its keys then
    /// stay in that core's cache, which is worth more than a second core.
    pub async fn run<T: Send + 'static>(
        &self,
        pace: Pace,
        instances: u32,
        may_stay: bool,
        work: impl AsyncFnOnce(Overtime) -> T + Send + 'static,
    ) -> Result<T> {
        let lane = &self.lanes[pace as usize];
        // A page waits for room in the sandbox, where it would else be refused.
        let room = lane.instances.clone().acquire_many_owned(instances).await?;
        let overtime = lane.overtime.clone();
        let work = move || {
            let _room = room;
            blocking::block_on(work(overtime))
        };
        if may_stay && let Ok(_stay) = self.stays.try_acquire() {
            return Ok(blocking::in_place(work));
        }
        let turn = lane.turns.acquire().await;
        let mut running = std::pin::pin!(blocking::spawn(work));
        let early = tokio::time::timeout(TURN, &mut running).await;
        drop(turn);
        match early {
            Ok(result) => Ok(result?),
            Err(_) => Ok(running.await?),
        }
    }
}
