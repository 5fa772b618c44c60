//! Compiles the jq module to native code, which the binary carries. A start with an empty cache
//! directory, as in a container, would otherwise spend seconds on that.

use std::path::Path;
use std::{env, fs};

use wasmtime::{Config, Engine, Result};

const JQ_MODULE: &str = "prebuilt/jq.wasm";
/// The extensions of x86-64-v3, which processors have had since 2013. wasmtime refuses the code on a
/// processor that lacks one, and poller then compiles the module as it does any other.
const X86_EXTENSIONS: [&str; 11] = [
    "has_sse3",
    "has_ssse3",
    "has_sse41",
    "has_sse42",
    "has_popcnt",
    "has_avx",
    "has_avx2",
    "has_fma",
    "has_bmi1",
    "has_bmi2",
    "has_lzcnt",
];

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed={JQ_MODULE}");
    // A build for another architecture has no compiler for it.
    let code = precompile(&env::var("TARGET")?).unwrap_or_else(|error| {
        println!("cargo::warning=jq will be compiled at poller's first start: {error}");
        Vec::new()
    });
    fs::write(Path::new(&env::var("OUT_DIR")?).join("jq.compiled"), code)?;
    Ok(())
}

/// Returns the native code for the settings of `src/hooks/sandbox/engine.rs`.
fn precompile(target: &str) -> Result<Vec<u8>> {
    let mut config = Config::new();
    config.target(target)?.epoch_interruption(true);
    if target.starts_with("x86_64") {
        for extension in X86_EXTENSIONS {
            // SAFETY: wasmtime compares these flags with the processor before it loads the code.
            unsafe { config.cranelift_flag_enable(extension) };
        }
    }
    Engine::new(&config)?.precompile_component(&fs::read(JQ_MODULE)?)
}
