//! Shares the cores among hooks that compute for long.
//!
//! A call runs for one slice of time. For each further slice it waits in an [`Overtime`] queue, so
//! that hundreds of spinning hooks take no more of the machine than a few.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, oneshot};
use wasmtime::UpdateDeadline;

use super::limits::TICK;

/// The first tick of the engine's clock may come at once, so this is one to two ticks' time.
pub const SLICE_TICKS: u64 = 2;

/// A queue in which this many calls at a time go on past their first slice.
#[derive(Clone)]
pub struct Overtime {
    places: Arc<Semaphore>,
    /// This much of a call's wait in the queue does not count toward its time limit.
    free_wait: Duration,
}

impl Overtime {
    pub fn new(calls_at_once: usize, free_wait: Duration) -> Self {
        Self {
            places: Arc::new(Semaphore::new(calls_at_once)),
            free_wait,
        }
    }
}

/// Keeps the time for one instance's calls.
pub struct Pacer {
    overtime: Option<Overtime>,
    deadline: Instant,
    /// How long the call has waited in the queue.
    waited: Arc<Mutex<Duration>>,
    /// Dropping this gives up the place in the queue.
    slice: Option<oneshot::Sender<()>>,
}

impl Pacer {
    pub fn new() -> Self {
        Self {
            overtime: None,
            deadline: Instant::now(),
            waited: Arc::default(),
            slice: None,
        }
    }

    /// Returns the longest that the call may take, with its waits.
    pub fn begin_call(&mut self, timeout: Duration, overtime: Option<Overtime>) -> Duration {
        self.deadline = Instant::now() + timeout;
        *self.waited.lock().expect("no holder panics") = Duration::ZERO;
        self.overtime = overtime;
        timeout + self.free_wait()
    }

    fn free_wait(&self) -> Duration {
        self.overtime
            .as_ref()
            .map_or(Duration::ZERO, |overtime| overtime.free_wait)
    }

    pub fn end_call(&mut self) {
        self.slice = None;
    }

    /// Says whether, and after which wait, the call gets another slice.
    pub fn end_slice(&mut self) -> UpdateDeadline {
        let (now, waited) = (Instant::now(), self.waited.clone());
        if now
            >= self.deadline
                + self
                    .free_wait()
                    .min(*waited.lock().expect("no holder panics"))
        {
            return UpdateDeadline::Interrupt;
        }
        let Some(Overtime { places, .. }) = self.overtime.clone() else {
            return UpdateDeadline::Continue(1);
        };
        let (slice, slice_ended) = oneshot::channel();
        self.slice = Some(slice);
        let wait = async move {
            let place = places.acquire_owned().await;
            *waited.lock().expect("no holder panics") += now.elapsed();
            // A module that sleeps never ends its slice, and must not keep its place.
            tokio::spawn(async move {
                let _ = tokio::time::timeout(2 * SLICE_TICKS as u32 * TICK, slice_ended).await;
                drop(place);
            });
        };
        UpdateDeadline::YieldCustom(SLICE_TICKS, Box::pin(wait))
    }
}
