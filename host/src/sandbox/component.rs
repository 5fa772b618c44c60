//! Whether a component is a module that this release can run, and what to do if not.

use anyhow::{Result, anyhow, bail, ensure};
use wasmtime::component::{Component, InstancePre, Linker};

use super::guest::Guest;
use super::{Interface, wit};

const PACKAGE: &str = "poller:logic/";
const VERSION: &str = "0.1.0";

pub fn check_header(wasm: &[u8]) -> Result<()> {
    match wasm {
        [0, b'a', b's', b'm', _, _, 1, 0, ..] => Ok(()),
        [0, b'a', b's', b'm', ..] => {
            bail!("is a core WebAssembly module, not a component; make it with `poller build`")
        }
        _ => bail!("is not WebAssembly; `path` must name the .wasm file that `poller build` makes"),
    }
}

/// The component's hooks, and the component linked to the host.
pub fn link(
    linker: &Linker<Guest>,
    component: &Component,
) -> Result<(Vec<Interface>, InstancePre<Guest>)> {
    let (engine, shape) = (component.engine(), component.component_type());
    let imports: Vec<_> = shape.imports(engine).map(|(name, _)| name).collect();
    let exports: Vec<_> = shape.exports(engine).map(|(name, _)| name).collect();
    let ours = |name: &str| name.strip_prefix(PACKAGE).map(str::to_owned);
    for name in imports.iter().chain(&exports).filter_map(|name| ours(name)) {
        let version = name.split_once('@').map_or("no version", |(_, version)| version);
        ensure!(
            version == VERSION,
            "is for poller:logic {version}, and this poller has {VERSION}; upgrade poller, or build the module with this one's SDK"
        );
    }
    let is_exported = |name: &str| exports.contains(&format!("{PACKAGE}{name}@{VERSION}").as_str());
    let hooks: Vec<_> = Interface::NAMES
        .into_iter()
        .filter(|(name, _)| is_exported(name))
        .map(|(_, hook)| hook)
        .collect();
    ensure!(
        hooks.iter().any(|hook| *hook != Interface::SettingsCheck),
        "exports no hook of poller:logic ({}); it is for another world, and `poller new` starts one for this",
        if exports.is_empty() {
            "nothing at all".into()
        } else {
            format!("only {}", exports.join(", "))
        }
    );
    let ready = linker.instantiate_pre(component).map_err(|error| {
        anyhow!("needs what the sandbox does not provide: {error}. A module has no network; build it without that import")
    })?;
    for hook in &hooks {
        check_type(*hook, &ready).map_err(|error| {
            anyhow!("exports `{}` with another type ({error:#}); build it against this poller's wit/logic.wit", hook.name())
        })?;
    }
    Ok((hooks, ready))
}

fn check_type(hook: Interface, ready: &InstancePre<Guest>) -> wasmtime::Result<()> {
    match hook {
        Interface::SettingsCheck => wit::settings_check::GuestIndices::new(ready).map(drop),
        Interface::ResponseCheck => wit::response_check::GuestIndices::new(ready).map(drop),
        Interface::TerminalCondition => wit::terminal_condition::GuestIndices::new(ready).map(drop),
        Interface::Split => wit::split::GuestIndices::new(ready).map(drop),
        Interface::IdempotencyKey => wit::idempotency_key::GuestIndices::new(ready).map(drop),
        Interface::Watermark => wit::watermark::GuestIndices::new(ready).map(drop),
        Interface::ResponseWatermark => wit::response_watermark::GuestIndices::new(ready).map(drop),
        Interface::Paging => wit::paging::GuestIndices::new(ready).map(drop),
    }
}
