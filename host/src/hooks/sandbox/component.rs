//! Whether a component is a module that this release can run, and what to do if not.

use anyhow::{Result, anyhow, bail, ensure};
use wasmtime::component::types::{ComponentFunc, ComponentItem};
use wasmtime::component::{Component, ComponentNamedList, InstancePre, Lift, Linker, Lower};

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
        let version = name
            .split_once('@')
            .map_or("no version", |(_, version)| version);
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
        hooks.iter().any(|hook| hook.is_hook()),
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

/// The generated bindings check types only once there is an instance, which is too late for `check`.
fn check_type(hook: Interface, ready: &InstancePre<Guest>) -> wasmtime::Result<()> {
    type Answer<T> = (Result<T, String>,);
    type ItemAnswers = Answer<Vec<Result<String, String>>>;
    type Check = fn(&ComponentFunc, &InstancePre<Guest>) -> wasmtime::Result<()>;
    fn is<Params: ComponentNamedList + Lower, Return: ComponentNamedList + Lift>() -> Check {
        |function, ready| function.typecheck::<Params, Return>(&ready.instance_type())
    }
    let (name, check) = match hook {
        Interface::SettingsCheck => ("check-settings", is::<(), Answer<()>>()),
        Interface::ResponseCheck => (
            "check-response",
            is::<(), Answer<wit::response_check::Verdict>>(),
        ),
        Interface::TerminalCondition => (
            "check-progress",
            is::<(), Answer<wit::terminal_condition::Progress>>(),
        ),
        Interface::Split => ("split", is::<(), Answer<Vec<String>>>()),
        Interface::IdempotencyKey => ("keys", is::<(Vec<String>,), ItemAnswers>()),
        Interface::Watermark => ("watermarks", is::<(Vec<String>,), ItemAnswers>()),
        Interface::ResponseWatermark => ("response-watermark", is::<(), Answer<String>>()),
        Interface::RowCount => ("count-rows", is::<(), Answer<Vec<u64>>>()),
        Interface::OwnItems => ("keys", is::<(), ItemAnswers>()),
        Interface::Paging => ("next-page", is::<(u64,), Answer<wit::paging::Next>>()),
    };
    let interface = ready
        .component()
        .get_export_index(None, format!("{PACKAGE}{}@{VERSION}", hook.name()));
    match ready.component().get_export(interface.as_ref(), name) {
        Some((ComponentItem::ComponentFunc(function), _)) => check(&function, ready),
        _ => wasmtime::bail!("it has no function `{name}`"),
    }
}
