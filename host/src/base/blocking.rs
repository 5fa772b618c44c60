//! Runs work that computes or blocks for long without holding up the other tasks of its thread.
//! [`spawn`] moves the work to another thread, and [`in_place`] moves the other tasks.
//!
//! A runtime of one thread has nowhere to move its tasks, so there the work is done on the spot.
//! The simulation uses such a runtime, so its order of events never depends on the system.

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{self, JoinError};

/// Runs `work` on another thread, where it goes on if the caller stops waiting.
pub async fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    if is_single_threaded() {
        Ok(work())
    } else {
        task::spawn_blocking(work).await
    }
}

/// Runs `work` on this thread, whose other tasks move to another one meanwhile.
pub fn in_place<T>(work: impl FnOnce() -> T) -> T {
    if is_single_threaded() {
        work()
    } else {
        task::block_in_place(work)
    }
}

/// Drives a future to its end from inside [`spawn`] or [`in_place`].
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    // tokio would suspend a future that has used up its budget, and only its own executor resumes
    // such a future.
    pollster::block_on(task::coop::unconstrained(future))
}

fn is_single_threaded() -> bool {
    Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread
}
