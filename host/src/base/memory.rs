//! Hands freed memory back to the system.

/// Has the allocator give back the pages that it no longer uses. Reading a config of many sources
/// leaves many such pages, in places where the next reading would not reuse them.
pub fn release_free_pages() {
    // SAFETY: The call takes no pointer, and glibc allows it at any time and on any thread.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
