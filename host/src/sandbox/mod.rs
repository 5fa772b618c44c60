//! The one layer around wasmtime: loads components and calls their hooks within limits.

mod cache;
mod guest;
mod instance;
mod limits;
mod output;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use sha2::{Digest, Sha256};
use wasmtime::component::{InstancePre, Linker};
use wasmtime::{Config, Engine};

pub use guest::PageInput;
pub use instance::{CallError, Instance};
pub use limits::Limits;

use cache::Cache;
use guest::Guest;

pub mod wit {
    wasmtime::component::bindgen!({
        path: "wit",
        world: "logic",
        imports: { default: trappable },
        exports: { default: async },
    });

    pub use self::poller::logic::page;
    pub use exports::poller::logic::*;
}

const MAX_MODULE_SIZE: ByteSize = ByteSize::mib(128);

/// The interfaces of `poller:logic` that a module can export.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Interface {
    SettingsCheck,
    ResponseCheck,
    TerminalCondition,
    Split,
    IdempotencyKey,
    Watermark,
    ResponseWatermark,
    Paging,
}

impl Interface {
    const NAMES: [(&str, Self); 8] = [
        ("settings-check", Self::SettingsCheck),
        ("response-check", Self::ResponseCheck),
        ("terminal-condition", Self::TerminalCondition),
        ("split", Self::Split),
        ("idempotency-key", Self::IdempotencyKey),
        ("watermark", Self::Watermark),
        ("response-watermark", Self::ResponseWatermark),
        ("paging", Self::Paging),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

pub struct Sandbox {
    linker: Linker<Guest>,
    cache: Cache,
}

/// A compiled component, ready to be instantiated for a page.
pub struct Module {
    ready: InstancePre<Guest>,
    exports: Vec<Interface>,
    limits: Limits,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let mut config = Config::new();
        config.epoch_interruption(true).max_wasm_stack(limits::STACK.as_u64() as usize);
        let engine = Engine::new(&config)?;
        limits::start_clock(&engine)?;
        let mut linker = Linker::new(&engine);
        guest::link(&mut linker)?;
        Ok(Self { linker, cache: Cache::open() })
    }

    pub fn load_file(&self, path: &Path, sha256: Option<&str>, limits: Limits) -> Result<Module> {
        let file = File::open(path).context("cannot be read")?;
        let too_large = || format!("is larger than the limit for a module ({MAX_MODULE_SIZE})");
        ensure!(file.metadata()?.len() <= MAX_MODULE_SIZE.as_u64(), too_large());
        let mut wasm = Vec::new();
        file.take(MAX_MODULE_SIZE.as_u64()).read_to_end(&mut wasm).context("cannot be read")?;
        self.load(&wasm, sha256, limits)
    }

    pub fn load(&self, wasm: &[u8], sha256: Option<&str>, limits: Limits) -> Result<Module> {
        let digest = hex::encode(Sha256::digest(wasm));
        if let Some(expected) = sha256.filter(|expected| !expected.eq_ignore_ascii_case(&digest)) {
            bail!(
                "has the sha256 {digest}, not {expected}; if the change is yours, update `sha256`"
            );
        }
        match wasm {
            [0, b'a', b's', b'm', _, _, 1, 0, ..] => {}
            [0, b'a', b's', b'm', ..] => {
                bail!("is a core WebAssembly module, not a component; build it for wasm32-wasip2")
            }
            _ => bail!("is not WebAssembly"),
        }
        let component = self
            .cache
            .compile(self.linker.engine(), wasm, &digest)
            .context("is not a valid component")?;
        let is_exported = |name: &str| {
            component.get_export_index(None, format!("poller:logic/{name}@0.1.0")).is_some()
        };
        let exports: Vec<_> = Interface::NAMES
            .into_iter()
            .filter(|(name, _)| is_exported(name))
            .map(|(_, export)| export)
            .collect();
        ensure!(
            exports.iter().any(|export| *export != Interface::SettingsCheck),
            "exports no hook of poller:logic@0.1"
        );
        let ready = self.linker.instantiate_pre(&component).map_err(anyhow::Error::from);
        Ok(Module {
            ready: ready.context("imports something that poller does not provide")?,
            exports,
            limits,
        })
    }
}

impl Module {
    pub fn exports(&self, interface: Interface) -> bool {
        self.exports.contains(&interface)
    }
}
