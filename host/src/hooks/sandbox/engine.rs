//! The process's one engine, with its clock and its pool of instances.

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use super::limits::{MAX_MEMORIES, STACK, TICK};

/// How many instances may read pages at once.
pub const MAX_INSTANCES: u32 = 1000;
/// With room for logins, and for the checks of a reload.
const INSTANCES: u32 = MAX_INSTANCES + 24;

pub fn shared() -> Result<Engine> {
    static ENGINE: LazyLock<Result<Engine>> = LazyLock::new(start);
    ENGINE
        .as_ref()
        .cloned()
        .map_err(|error| anyhow!("the sandbox cannot start: {error:#}"))
}

fn start() -> Result<Engine> {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .max_wasm_stack(STACK.as_u64() as usize);
    // The pool reserves terabytes of address space, which a small board or a `ulimit -v` denies.
    let engine = Engine::new(config.clone().allocation_strategy(pool())).or_else(|_| {
        Engine::new(
            config
                .memory_reservation(0)
                .memory_guard_size(1 << 16)
                .memory_reservation_for_growth(16 << 20),
        )
    })?;
    let ticking = engine.clone();
    std::thread::Builder::new()
        .name("module-clock".into())
        .spawn(move || {
            loop {
                std::thread::sleep(TICK);
                ticking.increment_epoch();
            }
        })?;
    Ok(engine)
}

/// An instance's memory is wiped and used again, which spares the kernel mapping it anew for each
/// page. The limits that users meet are those of `Limits`; these only have to be wider.
fn pool() -> PoolingAllocationConfig {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(INSTANCES)
        .total_core_instances(u32::MAX)
        .total_stacks(INSTANCES)
        .total_memories(2 * INSTANCES)
        .total_tables(4 * INSTANCES)
        .max_memories_per_module(MAX_MEMORIES as u32)
        .max_tables_per_module(MAX_MEMORIES as u32)
        .table_elements(1 << 20)
        .max_core_instance_size(64 << 20)
        .max_component_instance_size(64 << 20)
        .linear_memory_keep_resident(4 << 20)
        .table_keep_resident(1 << 16)
        .max_unused_warm_slots(8)
        .pagemap_scan(Enabled::Auto);
    pool
}
