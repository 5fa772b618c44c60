//! Checks that a [`Component`] is a module that this release can run. Each error says what to do,
//! and completes a sentence that starts with the module's name.

use anyhow::{Result, anyhow, bail, ensure};
use wasmtime::component::types::{ComponentFunc, ComponentItem};
use wasmtime::component::{Component, ComponentNamedList, InstancePre, Lift, Linker, Lower};

use super::Interface;
use super::guest::Guest;
use super::instance::ItemAnswers;
use super::wit::item_arrays::Answers;
use super::wit::paging::Next;
use super::wit::response_check::Verdict;
use super::wit::terminal_condition::Progress;

const PACKAGE_PREFIX: &str = "poller:logic/";
const PACKAGE_VERSION: &str = "0.1.0";

/// Checks that the bytes start as a WebAssembly component does.
pub(super) fn check_header(wasm: &[u8]) -> Result<()> {
    // The magic number is followed by two bytes of version, and two of layer: 1 for a component.
    match wasm {
        [0, b'a', b's', b'm', _, _, 1, 0, ..] => Ok(()),
        [0, b'a', b's', b'm', ..] => {
            bail!("is a core WebAssembly module, not a component; make it with `poller build`")
        }
        _ => bail!("is not WebAssembly; `path` must name the .wasm file that `poller build` makes"),
    }
}

/// Checks that all that the component imports or exports of `poller:logic` has our version.
pub(super) fn check_version(component: &Component) -> Result<()> {
    let component_type = component.component_type();
    let imports = component_type.imports(component.engine());
    let exports = component_type.exports(component.engine());
    for (name, _) in imports.chain(exports) {
        let Some(interface) = name.strip_prefix(PACKAGE_PREFIX) else {
            continue;
        };
        let version = match interface.split_once('@') {
            Some((_, version)) => version,
            None => "no version",
        };
        ensure!(
            version == PACKAGE_VERSION,
            "is for poller:logic {version}, and this poller has {PACKAGE_VERSION}; upgrade \
             poller, or build the module with this one's SDK"
        );
    }
    Ok(())
}

/// Returns the interfaces that the component exports. At least one must be a hook.
pub(super) fn exported_interfaces(component: &Component) -> Result<Vec<Interface>> {
    let component_type = component.component_type();
    let exports = component_type.exports(component.engine());
    let names: Vec<_> = exports.map(|(name, _)| name).collect();
    let interfaces: Vec<_> = Interface::ALL
        .into_iter()
        .filter(|interface| names.contains(&qualified_name(*interface).as_str()))
        .collect();
    if interfaces.iter().any(|interface| interface.is_hook()) {
        return Ok(interfaces);
    }
    let found = if names.is_empty() {
        "nothing at all".into()
    } else {
        format!("only {}", names.join(", "))
    };
    bail!(
        "exports no hook of poller:logic ({found}); it is for another world, and `poller new` \
         starts one for this"
    )
}

/// Links the component to the host, and checks the type of each interface that it `exports`.
pub(super) fn link(
    linker: &Linker<Guest>,
    component: &Component,
    exports: &[Interface],
) -> Result<InstancePre<Guest>> {
    let instance_pre = linker.instantiate_pre(component).map_err(|error| {
        anyhow!(
            "needs what the sandbox does not provide: {error}. A module has no network; build it \
             without that import"
        )
    })?;
    for interface in exports {
        if let Err(error) = check_type(*interface, &instance_pre) {
            bail!(
                "exports `{}` with another type ({error:#}); build it against this poller's \
                 wit/logic.wit",
                interface.wit_name()
            );
        }
    }
    Ok(instance_pre)
}

fn qualified_name(interface: Interface) -> String {
    format!("{PACKAGE_PREFIX}{}@{PACKAGE_VERSION}", interface.wit_name())
}

/// Checks the type of an interface's function. The generated bindings do that only once there is
/// an instance, which is too late for `poller check`.
fn check_type(interface: Interface, instance_pre: &InstancePre<Guest>) -> wasmtime::Result<()> {
    let (name, check) = match interface {
        Interface::SettingsCheck => ("check-settings", signature::<(), ()>()),
        Interface::ResponseCheck => ("check-response", signature::<(), Verdict>()),
        Interface::TerminalCondition => ("check-progress", signature::<(), Progress>()),
        Interface::Split => ("split", signature::<(), Vec<String>>()),
        Interface::IdempotencyKey => ("keys", signature::<(Vec<String>,), ItemAnswers>()),
        Interface::Watermark => ("watermarks", signature::<(Vec<String>,), ItemAnswers>()),
        Interface::Comparison => ("compared-parts", signature::<(Vec<String>,), ItemAnswers>()),
        Interface::DeletionCheck => ("deletions", signature::<(Vec<String>,), ItemAnswers>()),
        Interface::ResponseWatermark => ("response-watermark", signature::<(), String>()),
        Interface::RowCount => ("count-rows", signature::<(), Vec<u64>>()),
        Interface::RecordList => ("list-path", signature::<(String,), String>()),
        Interface::ItemArrays => ("keys", signature::<(), Answers>()),
        Interface::OwnItems => ("keys", signature::<(), ItemAnswers>()),
        Interface::Paging => ("next-page", signature::<(u64,), Next>()),
    };
    let component = instance_pre.component();
    let interface_index = component.get_export_index(None, qualified_name(interface));
    match component.get_export(interface_index.as_ref(), name) {
        Some((ComponentItem::ComponentFunc(function), _)) => check(&function, instance_pre),
        _ => wasmtime::bail!("it has no function `{name}`"),
    }
}

type TypeCheck = fn(&ComponentFunc, &InstancePre<Guest>) -> wasmtime::Result<()>;

/// Returns a check that a function takes `Params`, and returns an `Answer` or an error message.
fn signature<Params: ComponentNamedList + Lower, Answer: Lift>() -> TypeCheck {
    |function, instance_pre| {
        function.typecheck::<Params, (Result<Answer, String>,)>(&instance_pre.instance_type())
    }
}
