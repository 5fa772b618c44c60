//! An allocator for an instance that lives for one page and makes a few small values for each item.
//! Those come from a list for each size, and the system's allocator only supplies the chunks.

#![expect(missing_docs)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;

const STEP: usize = 16;
const LARGEST: usize = 512;
/// Each growth of the memory is a system call of the host's.
const CHUNK: usize = 256 << 10;

pub struct Heap {
    /// For each size, a block that was freed, whose first bytes point to the next one.
    free: [Cell<*mut u8>; LARGEST / STEP + 1],
    unused: Cell<*mut u8>,
    unused_size: Cell<usize>,
}

// SAFETY: the sandbox has no threads.
unsafe impl Sync for Heap {}

impl Heap {
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self {
            free: [const { Cell::new(null_mut()) }; _],
            unused: Cell::new(null_mut()),
            unused_size: Cell::new(0),
        }
    }
}

/// In steps; `None` for what is left to the system.
fn class(size: usize, align: usize) -> Option<usize> {
    (size <= LARGEST && align <= STEP).then(|| size.div_ceil(STEP))
}

// SAFETY: a block has a whole number of steps, at least one, and starts at a step of a chunk that is
// never freed. So it is aligned, has room for the link, and is either in use or in one list.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe {
            let Some(class) = class(layout.size(), layout.align()) else {
                return System.alloc(layout);
            };
            let freed = self.free[class].get();
            if !freed.is_null() {
                self.free[class].set(freed.cast::<*mut u8>().read());
                return freed;
            }
            if self.unused_size.get() < class * STEP {
                let chunk = System.alloc(Layout::from_size_align_unchecked(CHUNK, STEP));
                if chunk.is_null() {
                    return chunk;
                }
                self.unused.set(chunk);
                self.unused_size.set(CHUNK);
            }
            self.unused_size.update(|size| size - class * STEP);
            self.unused.replace(self.unused.get().add(class * STEP))
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe {
            match class(layout.size(), layout.align()) {
                Some(class) => block
                    .cast::<*mut u8>()
                    .write(self.free[class].replace(block)),
                None => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe {
            match (
                class(layout.size(), layout.align()),
                class(size, layout.align()),
            ) {
                (None, None) => System.realloc(block, layout, size),
                (old, new) if old == new => block,
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}
