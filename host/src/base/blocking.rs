//! Work that computes or blocks for long, and so would hold up the other tasks of its thread.
//!
//! A runtime of one thread has nowhere to move its tasks, so there the work is done on the spot.
//! That also keeps the order of events independent of the operating system's scheduler.

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::JoinError;

/// Runs `work` on another thread, where it goes on if the caller stops waiting.
pub async fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    if has_one_thread() {
        Ok(work())
    } else {
        tokio::task::spawn_blocking(work).await
    }
}

/// Runs `work` on this thread, whose other tasks move to another one meanwhile.
pub fn in_place<T>(work: impl FnOnce() -> T) -> T {
    if has_one_thread() {
        work()
    } else {
        tokio::task::block_in_place(work)
    }
}

/// Drives a future to its end from inside [`spawn`] or [`in_place`].
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    // tokio would suspend a future that has used up its budget, and only its own executor resumes one.
    pollster::block_on(tokio::task::coop::unconstrained(future))
}

fn has_one_thread() -> bool {
    Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread
}
