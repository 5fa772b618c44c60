//! [`PageMemory`] bounds the large pages that all polls together have in memory.
//!
//! A large body waits on disk. Its poll takes a [`Reservation`] before it loads the body or a slice
//! of it, and keeps that until the items are in the store.

use std::sync::Arc;

use bytesize::{KIB, MIB};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The bound, in bytes of body. A body's items and events take several times as much.
const CAPACITY: u64 = 64 * MIB;

/// The right to have some bytes of a page in memory. Dropping it gives them back.
pub type Reservation = OwnedSemaphorePermit;

/// The memory for large pages, counted in kibibytes.
pub struct PageMemory(Arc<Semaphore>);

impl Default for PageMemory {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new((CAPACITY / KIB) as usize)))
    }
}

impl PageMemory {
    /// Waits for its turn, and for room for this many `bytes`. A page that is larger than the bound
    /// takes all of it, and so runs alone.
    pub async fn reserve(&self, bytes: u64) -> Reservation {
        let kibibytes = bytes.min(CAPACITY).div_ceil(KIB) as u32;
        let permit = self.0.clone().acquire_many_owned(kibibytes).await;
        permit.expect("it is never closed")
    }
}
