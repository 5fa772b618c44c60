//! The process's one wasmtime [`Engine`], with its epoch clock and its pool of instances.

use std::sync::LazyLock;
use std::thread;

use anyhow::{Result, anyhow};
use bytesize::{KIB, MIB};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use super::limits::{EPOCH_TICK, MAX_MEMORIES, MAX_STACK_SIZE};

/// How many instances may read pages at once.
pub const MAX_INSTANCES: u32 = 1000;
/// How many instances the pool holds. It has room for logins, and for the checks of a reload.
const POOL_SIZE: u32 = MAX_INSTANCES + 24;
const MAX_TABLE_ELEMENTS: usize = 1 << 20;
/// How many bytes wasmtime may use for its own data about one instance.
const MAX_INSTANCE_METADATA_SIZE: usize = 64 * MIB as usize;
/// How many unused slots of the pool stay set up for the module that had them last.
const MAX_WARM_SLOTS: u32 = 8;

/// Returns the engine, which the first call starts.
pub(super) fn shared() -> Result<Engine> {
    static ENGINE: LazyLock<Result<Engine>> = LazyLock::new(start);
    match &*ENGINE {
        Ok(engine) => Ok(engine.clone()),
        Err(error) => Err(anyhow!("the sandbox cannot start: {error:#}")),
    }
}

fn start() -> Result<Engine> {
    let mut config = Config::new();
    // A setting that changes the compiled code must also be in `build.rs`.
    config
        .epoch_interruption(true)
        .max_wasm_stack(MAX_STACK_SIZE.as_u64() as usize);
    // The pool reserves terabytes of address space, which a small board or a `ulimit -v` denies.
    let engine = pooled_engine(config.clone()).or_else(|_| unpooled_engine(config))?;
    let clock_engine = engine.clone();
    thread::Builder::new()
        .name("module-clock".into())
        .spawn(move || run_epoch_clock(&clock_engine))?;
    Ok(engine)
}

fn run_epoch_clock(engine: &Engine) {
    loop {
        thread::sleep(EPOCH_TICK);
        engine.increment_epoch();
    }
}

/// Returns an engine that wipes an instance's memory and uses it again, which spares the kernel
/// mapping it anew for each page.
///
/// The limits that users meet are those of `ModuleLimits`. The pool's only have to be wider.
fn pooled_engine(mut config: Config) -> wasmtime::Result<Engine> {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(POOL_SIZE)
        .total_core_instances(u32::MAX)
        .total_stacks(POOL_SIZE)
        .total_memories(2 * POOL_SIZE)
        .total_tables(4 * POOL_SIZE)
        .max_memories_per_module(MAX_MEMORIES as u32)
        .max_tables_per_module(MAX_MEMORIES as u32)
        .table_elements(MAX_TABLE_ELEMENTS)
        .max_core_instance_size(MAX_INSTANCE_METADATA_SIZE)
        .max_component_instance_size(MAX_INSTANCE_METADATA_SIZE)
        .linear_memory_keep_resident(4 * MIB as usize)
        .table_keep_resident(64 * KIB as usize)
        .max_unused_warm_slots(MAX_WARM_SLOTS)
        .pagemap_scan(Enabled::Auto);
    config.allocation_strategy(pool);
    Engine::new(&config)
}

/// Returns an engine that reserves little more address space than its instances use.
fn unpooled_engine(mut config: Config) -> wasmtime::Result<Engine> {
    config
        .memory_reservation(0)
        .memory_guard_size(64 * KIB)
        .memory_reservation_for_growth(16 * MIB);
    Engine::new(&config)
}
