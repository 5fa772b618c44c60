//! Runs hooks off the async threads, about one page for each core at a time.
//!
//! Each source has a [`SpeedClass`], by how its hooks did on its last page, and the [`HookPool`]
//! has a [`Queue`] for each class. So hundreds of sources whose hooks spin wait behind each other,
//! and hold up nobody else.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio::task::coop::unconstrained;
use tokio::time::timeout;

use crate::base::blocking;
use crate::hooks::sandbox::{MAX_INSTANCES, OvertimeQueue};
use crate::model::hook::HookCall;

/// A page that takes longer than this goes on, but gives up its slot to the next in the queue.
const TIME_SLICE: Duration = Duration::from_millis(50);
/// Hooks that take less than this cost more to hand to another thread than to wait for.
const MAX_INSTANT_MILLISECONDS: f64 = 1.0;
/// In the queue of runaway hooks, this much waiting does not count toward a hook's timeout. A sound
/// hook lands there if it has once timed out on a busy machine. If its wait behind the real runaways
/// counted, it would time out again on every page, and never leave that queue.
const RUNAWAY_FREE_WAIT: Duration = Duration::from_secs(120);

/// How fast a source's hooks were on its last page.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum SpeedClass {
    /// The source has not had a page yet.
    #[default]
    Unknown,
    /// The hooks took next to no time.
    Instant,
    /// The hooks together took less than a [`TIME_SLICE`].
    Quick,
    Slow,
    /// The hooks took long and one crashed, as it does when it times out.
    Runaway,
}

impl SpeedClass {
    /// Returns the class of a source whose last page took these calls.
    pub fn of(calls: &[HookCall]) -> Self {
        let milliseconds = total_milliseconds(calls);
        if milliseconds < MAX_INSTANT_MILLISECONDS {
            Self::Instant
        } else if milliseconds < TIME_SLICE.as_secs_f64() * 1000.0 {
            Self::Quick
        } else if calls.iter().any(|call| call.has_crashed) {
            Self::Runaway
        } else {
            Self::Slow
        }
    }
}

/// Returns how long the calls took together.
pub(super) fn total_milliseconds(calls: &[HookCall]) -> f64 {
    calls.iter().map(|call| call.milliseconds).sum()
}

/// On which thread the hooks of a page run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Placement {
    BlockingThread,
    /// They start on the poll's own thread, unless too many other polls do that. If they have not
    /// finished within their first slice of time, they start again on a blocking thread, which
    /// hooks allow since they have no effects.
    PreferInline,
}

/// Where the pages of one [`SpeedClass`] wait.
struct Queue {
    /// A page holds one of these for its first [`TIME_SLICE`].
    slots: Semaphore,
    /// This paces the hooks that run for long.
    overtime: OvertimeQueue,
    /// The queue's share of the sandbox's instances.
    instances: Arc<Semaphore>,
}

impl Queue {
    fn new(cores: usize, instances: u32, free_wait: Duration) -> Self {
        Self {
            slots: Semaphore::new(cores),
            overtime: OvertimeQueue::new(cores, free_wait),
            instances: Semaphore::new(instances as usize).into(),
        }
    }
}

/// Shares the cores and the sandbox's instances among the hooks of all sources.
pub struct HookPool {
    unknown: Queue,
    quick: Queue,
    slow: Queue,
    runaway: Queue,
    /// This limits how many polls run their hooks on their own thread at once.
    inline_slots: Semaphore,
    cores: usize,
}

impl HookPool {
    /// Returns a pool for a machine with this many cores.
    pub fn new(cores: usize) -> Self {
        let tenth = MAX_INSTANCES / 10;
        Self {
            unknown: Queue::new(cores, 3 * tenth, Duration::ZERO),
            quick: Queue::new(cores, 3 * tenth, Duration::ZERO),
            slow: Queue::new(cores, 2 * tenth, Duration::ZERO),
            runaway: Queue::new(1, 2 * tenth, RUNAWAY_FREE_WAIT),
            inline_slots: Semaphore::new(cores.div_ceil(2)),
            cores,
        }
    }

    /// Returns how many pages the pool can work on at the same time.
    pub fn cores(&self) -> usize {
        self.cores
    }

    fn queue(&self, class: SpeedClass) -> &Queue {
        match class {
            SpeedClass::Unknown => &self.unknown,
            SpeedClass::Instant | SpeedClass::Quick => &self.quick,
            SpeedClass::Slow => &self.slow,
            SpeedClass::Runaway => &self.runaway,
        }
    }

    /// Runs `work` when its turn has come, and returns its result. `work` makes this many sandbox
    /// `instances`, and paces them with the [`OvertimeQueue`] that it is given.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        class: SpeedClass,
        instances: u32,
        placement: Placement,
        work: impl AsyncFn(OvertimeQueue) -> T + Send + 'static,
    ) -> Result<T> {
        let queue = self.queue(class);
        // A page waits here for its instances, since a full sandbox would refuse it.
        let permit = queue
            .instances
            .clone()
            .acquire_many_owned(instances)
            .await?;
        let overtime = queue.overtime.clone();
        if placement == Placement::PreferInline
            && let Ok(_slot) = self.inline_slots.try_acquire()
            && let Some(result) = unconstrained(work(overtime.clone())).now_or_never()
        {
            return Ok(result);
        }
        let work = move || {
            // The work keeps the instances to its end, even if the poll is dropped before that.
            let _permit = permit;
            blocking::block_on(work(overtime))
        };
        let slot = queue.slots.acquire().await;
        let mut running = pin!(blocking::spawn(work));
        let within_slice = timeout(TIME_SLICE, &mut running).await;
        drop(slot);
        match within_slice {
            Ok(result) => Ok(result?),
            Err(_) => Ok(running.await?),
        }
    }
}
