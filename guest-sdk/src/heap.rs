//! [`Heap`] is the allocator that `#[module]` installs.
//!
//! An instance lives for one page, and makes many small, short-lived values for each item. These
//! come from one free list for each [`SizeClass`]. The system allocator supplies only the chunks
//! that the small blocks are cut from, and the large blocks.
//!
//! It is here for jq expressions, which allocate for every value. The table has the median user +
//! system CPU seconds of nine interleaved runs of `poller run --once`, on two shared cores of an
//! AMD EPYC. Each run takes 200,000 items of 250 bytes, 1,000 a page, from nginx on loopback to a
//! file.
//!
//! | Hooks | `Heap` | Default allocator | `talc` 5.2 |
//! | --- | --- | --- | --- |
//! | jq, with `select` in `split` and `tostring` in `key` | 5.95 | 6.78 | 6.73 |
//! | jq, plain paths only | 2.41 | 2.45 | 2.39 |
//! | The Rust starter | 2.16 | 2.20 | 2.25 |
//! | `examples/orders` | 1.35 | 1.38 | 1.34 |
//!
//! So it saves 12% of the whole run in the first row. The other rows differ by less than the noise.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;

/// The size and the address of every small block are multiples of this.
const GRANULE: usize = 16;
/// Larger blocks come straight from the system allocator.
const MAX_SMALL_SIZE: usize = 512;
/// The layout of a chunk. It is large because each growth of the memory costs the host a system
/// call.
const CHUNK: Layout = match Layout::from_size_align(256 << 10, GRANULE) {
    Ok(layout) => layout,
    Err(_) => unreachable!(),
};

/// The size of a small block, in granules.
#[derive(Clone, Copy, PartialEq)]
struct SizeClass(usize);

impl SizeClass {
    /// Returns the class that fits the layout, or `None` if it is left to the system allocator.
    #[inline]
    fn of(layout: Layout) -> Option<Self> {
        if layout.size() > MAX_SMALL_SIZE || layout.align() > GRANULE {
            return None;
        }
        Some(Self(layout.size().div_ceil(GRANULE)))
    }
}

/// An allocator that reuses freed blocks of the same size, and never gives a chunk back.
pub struct Heap {
    /// The first free block of each size class, or null. A free block starts with a pointer to the
    /// next one.
    free_lists: [Cell<*mut u8>; MAX_SMALL_SIZE / GRANULE + 1],
    /// The start of the part of the newest chunk that has not been handed out yet.
    unused_start: Cell<*mut u8>,
    unused_size: Cell<usize>,
}

// SAFETY: the sandbox has no threads.
unsafe impl Sync for Heap {}

impl Heap {
    /// Returns a heap that has no memory yet.
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self {
            free_lists: [const { Cell::new(null_mut()) }; _],
            unused_start: Cell::new(null_mut()),
            unused_size: Cell::new(0),
        }
    }

    /// Cuts a block from the newest chunk, or from a new one if that has no room. Returns null if
    /// the memory is exhausted.
    #[inline]
    fn cut_block(&self, class: SizeClass) -> *mut u8 {
        let size = class.0 * GRANULE;
        if self.unused_size.get() < size {
            // SAFETY: a chunk's size is not zero.
            let chunk = unsafe { System.alloc(CHUNK) };
            if chunk.is_null() {
                return chunk;
            }
            self.unused_start.set(chunk);
            self.unused_size.set(CHUNK.size());
        }
        let block = self.unused_start.get();
        // SAFETY: the chunk has at least `size` bytes left.
        self.unused_start.set(unsafe { block.add(size) });
        self.unused_size.set(self.unused_size.get() - size);
        block
    }
}

// SAFETY: a small block has a whole number of granules, at least one, and starts at a granule of a
// chunk that is never freed. So it is aligned, has room for the pointer to the next block, and is
// either in use or in one free list.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(class) = SizeClass::of(layout) else {
            return unsafe { System.alloc(layout) };
        };
        let free_list = &self.free_lists[class.0];
        let block = free_list.get();
        if block.is_null() {
            return self.cut_block(class);
        }
        let next = unsafe { block.cast::<*mut u8>().read() };
        free_list.set(next);
        block
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match SizeClass::of(layout) {
            Some(class) => {
                let free_list = &self.free_lists[class.0];
                unsafe { block.cast::<*mut u8>().write(free_list.get()) };
                free_list.set(block);
            }
            None => unsafe { System.dealloc(block, layout) },
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the new size makes a valid layout.
        let new_layout = unsafe { Layout::from_size_align_unchecked(new_size, layout.align()) };
        match (SizeClass::of(layout), SizeClass::of(new_layout)) {
            (None, None) => unsafe { System.realloc(block, layout, new_size) },
            (old, new) if old == new => block,
            _ => unsafe {
                let moved = self.alloc(new_layout);
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, new_size.min(layout.size()));
                    self.dealloc(block, layout);
                }
                moved
            },
        }
    }
}
