//! What a module may use, and the words for when it wants more.

use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;
use wasmtime::{ResourceLimiter, Trap};

use crate::base::text;
use crate::model::module::ModuleLimits;

pub const STACK: ByteSize = ByteSize::mib(1);
pub const TICK: Duration = Duration::from_millis(25);
/// Each memory reserves gigabytes of address space, however small it is.
pub const MAX_MEMORIES: usize = 16;

impl ModuleLimits {
    pub(super) fn out_of_time(&self) -> String {
        format!(
            "the module ran past its time limit (`timeout` = {})",
            text::duration(self.timeout)
        )
    }

    pub(super) fn explain(&self, error: &wasmtime::Error) -> String {
        let cause = error.root_cause().to_string();
        match error.downcast_ref::<Trap>() {
            Some(Trap::Interrupt) => self.out_of_time(),
            Some(Trap::StackOverflow) => format!("the module recursed past the stack limit ({STACK})"),
            // Rust and C keep a second stack at the start of memory, and run off its edge.
            Some(Trap::MemoryOutOfBounds) => {
                "the module reached outside its memory, as it does when it recurses past its own stack limit".into()
            }
            Some(Trap::UnreachableCodeReached) => "the module panicked or aborted".into(),
            _ if error.is::<OutOfMemory>() => format!("the module went past its memory limit (`memory` = {})", self.memory),
            _ if error.is::<wasmtime_wasi::I32Exit>() => "the module exited instead of answering".into(),
            // wasmtime does not export this error's type.
            _ if cause.contains("fuel allocated for hostcalls") => {
                format!("the module's answer is past the reply limit (`max_reply` = {})", self.max_reply)
            }
            _ => format!("the module crashed: {cause}"),
        }
    }
}

/// wasmtime's own limiter applies its limit to each memory, of which a component can have many.
pub(super) struct MemoryBudget {
    pub bytes_left: u64,
}

impl MemoryBudget {
    fn spend(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        // Trapping names the limit, where a refusal would end as an abort of the module's own.
        self.bytes_left = self
            .bytes_left
            .checked_sub(bytes as u64)
            .ok_or(OutOfMemory)?;
        Ok(true)
    }
}

impl ResourceLimiter for MemoryBudget {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.spend(desired.saturating_sub(current))
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.spend(
            desired
                .saturating_sub(current)
                .saturating_mul(size_of::<usize>()),
        )
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}

#[derive(Debug)]
struct OutOfMemory;

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("out of memory")
    }
}

impl std::error::Error for OutOfMemory {}
