//! What a module may use, and the messages for when it wants more. A [`MemoryBudget`] enforces the
//! memory limit of its [`ModuleLimits`].

use std::error::Error;
use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;
use wasmtime::{ResourceLimiter, Trap};
use wasmtime_wasi::I32Exit;

use crate::base::text;
use crate::model::module::ModuleLimits;

/// How much native stack a call may use.
pub(super) const MAX_STACK_SIZE: ByteSize = ByteSize::mib(1);
/// How often the engine's epoch advances. A call that computes can be stopped only at a tick.
pub(super) const EPOCH_TICK: Duration = Duration::from_millis(25);
/// How many memories an instance may have. Each reserves gigabytes of address space, however small
/// it is.
pub(super) const MAX_MEMORIES: usize = 16;

impl ModuleLimits {
    /// Returns the message for a call that has timed out.
    pub(super) fn timeout_message(&self) -> String {
        let timeout = text::duration(self.timeout);
        format!("the module ran past its time limit (`timeout` = {timeout})")
    }

    /// Returns the message for a call that has trapped. It names the limit that was broken, if any.
    pub(super) fn crash_message(&self, error: &wasmtime::Error) -> String {
        match error.downcast_ref::<Trap>() {
            Some(Trap::Interrupt) => self.timeout_message(),
            Some(Trap::StackOverflow) => {
                format!("the module recursed past the stack limit ({MAX_STACK_SIZE})")
            }
            // Rust and C keep a second stack at the start of memory, and run off its edge.
            Some(Trap::MemoryOutOfBounds) => String::from(
                "the module reached outside its memory, as it does when it recurses past its own \
                 stack limit",
            ),
            Some(Trap::UnreachableCodeReached) => "the module panicked or aborted".into(),
            _ => self.other_crash_message(error),
        }
    }

    fn other_crash_message(&self, error: &wasmtime::Error) -> String {
        if error.is::<OutOfMemory>() {
            let memory = self.memory;
            return format!("the module went past its memory limit (`memory` = {memory})");
        }
        if error.is::<I32Exit>() {
            return "the module exited instead of answering".into();
        }
        let cause = error.root_cause().to_string();
        // wasmtime does not export this error's type.
        if cause.contains("fuel allocated for hostcalls") {
            let limit = self.max_reply;
            return format!("the module's answer is past the reply limit (`max_reply` = {limit})");
        }
        format!("the module crashed: {cause}")
    }
}

/// The bytes that an instance may still take, for all of its memories and tables together.
///
/// wasmtime's own limiter applies its limit to each memory, of which a component can have many.
pub(super) struct MemoryBudget {
    pub bytes_left: u64,
}

impl MemoryBudget {
    fn spend(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        // Trapping names the limit, where a refusal would end as an abort of the module's own.
        let bytes_left = self.bytes_left.checked_sub(bytes as u64);
        self.bytes_left = bytes_left.ok_or(OutOfMemory)?;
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
        let new_elements = desired.saturating_sub(current);
        self.spend(new_elements.saturating_mul(size_of::<usize>()))
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}

/// The trap of an instance that has used up its [`MemoryBudget`].
#[derive(Debug)]
struct OutOfMemory;

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("out of memory")
    }
}

impl Error for OutOfMemory {}
