//! [`PageMemory`] bounds the large pages that all polls together have in memory.
//!
//! A large body waits on disk. Its poll takes a [`Reservation`] before it loads the body or a slice
//! of it, and keeps that until the items are in the store. The pages that are fetched before
//! their turn have a bound of their own, since no poll may wait for room that it holds itself.

use std::sync::Arc;

use bytesize::{KIB, MIB};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The bound, in bytes of body. A body's items and events take several times as much.
const CAPACITY: u64 = 64 * MIB;
/// A page with a small body still has its request and its headers.
const MIN_PAGE_BYTES: u64 = 4 * KIB;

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
    /// Returns room for this many `bytes`, if there is any now.
    pub fn try_reserve(&self, bytes: u64) -> Option<Reservation> {
        let kibibytes = bytes.max(MIN_PAGE_BYTES).div_ceil(KIB).try_into().ok()?;
        self.0.clone().try_acquire_many_owned(kibibytes).ok()
    }

    /// Waits for its turn, and for room for this many `bytes`. A page that is larger than the bound
    /// takes all of it, and so runs alone.
    pub async fn reserve(&self, bytes: u64) -> Reservation {
        let kibibytes = bytes.min(CAPACITY).div_ceil(KIB) as u32;
        let permit = self.0.clone().acquire_many_owned(kibibytes).await;
        permit.expect("it is never closed")
    }
}
