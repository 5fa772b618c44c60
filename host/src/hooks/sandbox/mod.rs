//! The one layer around wasmtime. A [`Sandbox`] compiles a WebAssembly component to a [`Module`].
//! An [`Instance`] of that runs its hooks on one [`PageInput`], within the module's limits.

mod cache;
mod component;
mod engine;
mod guest;
mod instance;
mod interface;
mod limits;
mod output;
mod pacing;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use sha2::{Digest, Sha256};
use tracing::debug;
use wasmtime::component::{Component, InstancePre, Linker};

pub use engine::MAX_INSTANCES;
pub(super) use guest::PageInput;
pub(super) use instance::{CallError, Instance, Labeling, Texts};
pub use interface::Interface;
pub use pacing::OvertimeQueue;

use crate::model::module::ModuleLimits;
use cache::CompileCache;
use guest::Guest;

/// The bindings that wasmtime generates from the WIT file.
pub(super) mod wit {
    wasmtime::component::bindgen!({
        path: "wit",
        world: "host",
        imports: { default: trappable },
        exports: { default: async },
    });

    pub use self::poller::logic::page;
    pub use exports::poller::logic::*;
}

const MAX_MODULE_SIZE: ByteSize = ByteSize::mib(128);
static JQ_WASM: &[u8] = include_bytes!("../../../prebuilt/jq.wasm");
/// The native code that the build script has made of the jq module.
static JQ_COMPILED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/jq.compiled"));

/// Compiles components, and links them to the host functions that a module may call.
pub struct Sandbox {
    linker: Linker<Guest>,
    /// This is opened on first use, since a config with only jq hooks needs no cache.
    cache: LazyLock<CompileCache>,
}

/// A compiled component, ready to be instantiated for a page.
pub struct Module {
    instance_pre: InstancePre<Guest>,
    exports: Vec<Interface>,
    pub(super) limits: ModuleLimits,
    /// The size of the `.wasm` file.
    size: ByteSize,
    /// The hash of the `.wasm` file, in hexadecimal.
    pub(super) sha256: String,
}

impl Sandbox {
    /// Returns a sandbox on the process's one engine, which starts with the first call.
    pub fn new() -> Result<Self> {
        let mut linker = Linker::new(&engine::shared()?);
        guest::add_to_linker(&mut linker)?;
        Ok(Self {
            linker,
            cache: LazyLock::new(CompileCache::open),
        })
    }

    /// Loads the bundled jq module.
    pub(super) fn load_jq(&self, limits: ModuleLimits) -> Result<Module> {
        // SAFETY: the build script has made these bytes with `Engine::precompile_component`.
        match unsafe { Component::deserialize(self.linker.engine(), JQ_COMPILED) } {
            Ok(compiled) => self.link(&compiled, JQ_WASM, sha256_of(JQ_WASM), limits),
            Err(error) => {
                debug!("the bundled native code of jq does not suit this machine: {error:#}");
                self.load("jq", JQ_WASM, None, limits)
            }
        }
    }

    /// Reads a `.wasm` file, and does what [`Self::load`] does with it.
    pub(super) fn load_file(
        &self,
        path: &Path,
        expected_sha256: Option<&str>,
        limits: ModuleLimits,
    ) -> Result<Module> {
        let file = File::open(path)
            .map_err(|error| anyhow!("cannot be read: {error}. Has `poller build` made it yet?"))?;
        ensure!(
            file.metadata()?.len() <= MAX_MODULE_SIZE.as_u64(),
            "is larger than the limit for a module ({MAX_MODULE_SIZE})"
        );
        let mut wasm = Vec::new();
        file.take(MAX_MODULE_SIZE.as_u64())
            .read_to_end(&mut wasm)
            .context("cannot be read")?;
        self.load(&path.display().to_string(), &wasm, expected_sha256, limits)
    }

    /// Checks and compiles a component. An error completes a sentence that starts with the
    /// module's `name`.
    pub fn load(
        &self,
        name: &str,
        wasm: &[u8],
        expected_sha256: Option<&str>,
        limits: ModuleLimits,
    ) -> Result<Module> {
        let sha256 = sha256_of(wasm);
        if let Some(expected) = expected_sha256 {
            ensure!(
                expected.eq_ignore_ascii_case(&sha256),
                "has the sha256 {sha256}, not {expected}; if the change is yours, update `sha256`"
            );
        }
        component::check_header(wasm)?;
        let compiled = self
            .cache
            .get_or_compile(self.linker.engine(), name, wasm, &sha256)
            .context("is not a valid component; build or copy it again")?;
        self.link(&compiled, wasm, sha256, limits)
    }

    fn link(
        &self,
        compiled: &Component,
        wasm: &[u8],
        sha256: String,
        limits: ModuleLimits,
    ) -> Result<Module> {
        component::check_version(compiled)?;
        let exports = component::exported_interfaces(compiled)?;
        let instance_pre = component::link(&self.linker, compiled, &exports)?;
        Ok(Module {
            instance_pre,
            exports,
            limits,
            size: ByteSize(wasm.len() as u64),
            sha256,
        })
    }
}

fn sha256_of(wasm: &[u8]) -> String {
    hex::encode(Sha256::digest(wasm))
}

impl Module {
    /// Returns whether the module exports this interface.
    pub(super) fn exports(&self, interface: Interface) -> bool {
        self.exports.contains(&interface)
    }
}

/// The three lines with which `poller check` and `poller build` describe a module.
impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let hooks: Vec<_> = self
            .exports
            .iter()
            .filter(|interface| interface.is_hook())
            .map(|interface| interface.hook_name())
            .collect();
        writeln!(f, "hooks   {}", hooks.join(", "))?;
        writeln!(f, "size    {}", self.size)?;
        write!(f, "sha256  {}", self.sha256)
    }
}
