//! Work that would hold up the other tasks of its thread. A runtime of one thread, as the
//! simulation has, does it on the spot, so that the order of events never depends on the system.

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::JoinError;

/// On another thread, where it goes on if the caller stops waiting.
pub async fn apart<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    if has_one_thread() { Ok(work()) } else { tokio::task::spawn_blocking(work).await }
}

/// On this thread, whose other tasks move away.
pub fn in_place<T>(work: impl FnOnce() -> T) -> T {
    if has_one_thread() { work() } else { tokio::task::block_in_place(work) }
}

fn has_one_thread() -> bool {
    Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread
}
