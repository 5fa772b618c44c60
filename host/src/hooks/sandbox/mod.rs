//! The one layer around wasmtime: loads components and calls their hooks within limits.

mod cache;
mod component;
mod engine;
mod guest;
mod instance;
mod limits;
mod output;
mod pacing;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use sha2::{Digest, Sha256};
use wasmtime::component::{InstancePre, Linker};

pub use engine::MAX_INSTANCES;
pub use guest::PageInput;
pub use instance::{CallError, Instance};
pub use pacing::Overtime;

use crate::model::module::ModuleLimits;
use cache::Cache;
use guest::Guest;

pub mod wit {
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
    RowCount,
    Paging,
    OwnItems,
}

impl Interface {
    const NAMES: [(&str, Self); 10] = [
        ("settings-check", Self::SettingsCheck),
        ("response-check", Self::ResponseCheck),
        ("terminal-condition", Self::TerminalCondition),
        ("split", Self::Split),
        ("idempotency-key", Self::IdempotencyKey),
        ("watermark", Self::Watermark),
        ("response-watermark", Self::ResponseWatermark),
        ("row-count", Self::RowCount),
        ("paging", Self::Paging),
        ("own-items", Self::OwnItems),
    ];

    /// As the manual calls it.
    pub fn hook(self) -> &'static str {
        [
            "check_settings",
            "check_response",
            "until",
            "split",
            "key",
            "watermark",
            "response_watermark",
            "count_rows",
            "paging",
            "split",
        ][self as usize]
    }

    fn is_hook(self) -> bool {
        !matches!(self, Self::SettingsCheck | Self::OwnItems)
    }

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
    pub limits: ModuleLimits,
    size: ByteSize,
    pub sha256: String,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let mut linker = Linker::new(&engine::shared()?);
        guest::link(&mut linker)?;
        Ok(Self {
            linker,
            cache: Cache::open(),
        })
    }

    pub fn load_file(
        &self,
        path: &Path,
        sha256: Option<&str>,
        limits: ModuleLimits,
    ) -> Result<Module> {
        let file = File::open(path).map_err(|error| {
            anyhow::anyhow!("cannot be read: {error}. Has `poller build` made it yet?")
        })?;
        let too_large = || format!("is larger than the limit for a module ({MAX_MODULE_SIZE})");
        ensure!(
            file.metadata()?.len() <= MAX_MODULE_SIZE.as_u64(),
            too_large()
        );
        let mut wasm = Vec::new();
        file.take(MAX_MODULE_SIZE.as_u64())
            .read_to_end(&mut wasm)
            .context("cannot be read")?;
        self.load(&path.display().to_string(), &wasm, sha256, limits)
    }

    /// An error completes a sentence that starts with the module's `name`.
    pub fn load(
        &self,
        name: &str,
        wasm: &[u8],
        expected_sha256: Option<&str>,
        limits: ModuleLimits,
    ) -> Result<Module> {
        let sha256 = hex::encode(Sha256::digest(wasm));
        if let Some(expected) =
            expected_sha256.filter(|expected| !expected.eq_ignore_ascii_case(&sha256))
        {
            bail!(
                "has the sha256 {sha256}, not {expected}; if the change is yours, update `sha256`"
            );
        }
        component::check_header(wasm)?;
        let compiled = self
            .cache
            .compile(self.linker.engine(), name, wasm, &sha256);
        let compiled = compiled.context("is not a valid component; build or copy it again")?;
        let (exports, ready) = component::link(&self.linker, &compiled)?;
        Ok(Module {
            ready,
            exports,
            limits,
            size: ByteSize(wasm.len() as u64),
            sha256,
        })
    }
}

impl Module {
    pub fn exports(&self, interface: Interface) -> bool {
        self.exports.contains(&interface)
    }
}

impl std::fmt::Display for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let hooks = self.exports.iter().filter(|hook| hook.is_hook());
        let hooks: Vec<_> = hooks.map(|hook| hook.hook()).collect();
        write!(
            f,
            "hooks   {}\nsize    {}\nsha256  {}",
            hooks.join(", "),
            self.size,
            self.sha256
        )
    }
}
