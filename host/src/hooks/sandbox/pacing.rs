//! Shares the cores among hooks that compute for long.
//!
//! A call runs for one slice of time. For each further slice, its instance's [`Pacer`] makes it
//! wait in an [`OvertimeQueue`], so that hundreds of spinning hooks take no more of the
//! machine than a few.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;
use wasmtime::UpdateDeadline;

use super::limits::EPOCH_TICK;

/// The length of a slice. The first tick may come at once, so it lasts one to two ticks' time.
pub(super) const SLICE_TICKS: u64 = 2;
/// A module that sleeps never ends its slice, so it loses its permit after this long.
const PERMIT_TIMEOUT: Duration = EPOCH_TICK.saturating_mul(2 * SLICE_TICKS as u32);

/// A queue that lets a limited number of calls at a time go on past their first slice.
#[derive(Clone)]
pub struct OvertimeQueue {
    permits: Arc<Semaphore>,
    /// This much of a call's wait in the queue does not count toward its timeout.
    free_wait: Duration,
}

impl OvertimeQueue {
    /// Returns a queue that runs `calls_at_once` calls. Up to `free_wait` of the time that a call
    /// spends in it is added to the call's timeout.
    pub fn new(calls_at_once: usize, free_wait: Duration) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(calls_at_once)),
            free_wait,
        }
    }
}

/// Keeps the time for one instance's calls.
pub(super) struct Pacer {
    overtime: Option<OvertimeQueue>,
    /// When the current call times out, if it never waits in the queue.
    deadline: Instant,
    /// How long the current call has waited in the queue.
    waited: Arc<Mutex<Duration>>,
    /// Dropping this releases the permit of the current slice.
    slice_guard: Option<oneshot::Sender<()>>,
}

impl Pacer {
    /// Returns a pacer with no call under way.
    pub fn new() -> Self {
        Self {
            overtime: None,
            deadline: Instant::now(),
            waited: Arc::default(),
            slice_guard: None,
        }
    }

    /// Starts the clock for a call. Returns the longest that the call may take, with its waits.
    pub fn begin_call(&mut self, timeout: Duration, overtime: Option<OvertimeQueue>) -> Duration {
        self.deadline = Instant::now() + timeout;
        *self.waited.lock().expect("no holder panics") = Duration::ZERO;
        self.overtime = overtime;
        timeout + self.free_wait()
    }

    /// Releases the call's permit, if it has one.
    pub fn end_call(&mut self) {
        self.slice_guard = None;
    }

    /// Returns whether, and after which wait, the call gets another slice. wasmtime calls this
    /// each time that a slice has run out.
    pub fn end_slice(&mut self) -> UpdateDeadline {
        let now = Instant::now();
        let waited_so_far = *self.waited.lock().expect("no holder panics");
        if now >= self.deadline + waited_so_far.min(self.free_wait()) {
            return UpdateDeadline::Interrupt;
        }
        let Some(overtime) = &self.overtime else {
            return UpdateDeadline::Continue(1);
        };
        let permits = overtime.permits.clone();
        let waited = self.waited.clone();
        let (slice_guard, slice_ended) = oneshot::channel();
        self.slice_guard = Some(slice_guard);
        let wait_for_turn = async move {
            // A caller that has tried the call on an async thread gives it up here.
            yield_once().await;
            let permit = permits.acquire_owned().await;
            *waited.lock().expect("no holder panics") += now.elapsed();
            tokio::spawn(async move {
                let _ = timeout(PERMIT_TIMEOUT, slice_ended).await;
                drop(permit);
            });
        };
        UpdateDeadline::YieldCustom(SLICE_TICKS, Box::pin(wait_for_turn))
    }

    fn free_wait(&self) -> Duration {
        match &self.overtime {
            Some(overtime) => overtime.free_wait,
            None => Duration::ZERO,
        }
    }
}

/// Returns to the executor once. Unlike tokio's own, this works on any executor.
async fn yield_once() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if has_yielded {
            return Poll::Ready(());
        }
        has_yielded = true;
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
