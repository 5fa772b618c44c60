//! Builds a C module. clang makes a core module. The bindings before that, and the component for
//! its [`World`] after that, are made here, so that there is nothing else to install.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};
use wasmparser::{Parser, Payload};

use super::component::{self, parse_wit};
use super::files::WIT;
use super::tool;
use super::world::{FUNCTIONS, World};
use crate::hooks::sandbox::Interface;

const INSTALL_HINT: &str = "apt install clang-19 lld-19 wasi-libc libclang-rt-19-dev-wasm32
or unpack https://github.com/WebAssembly/wasi-sdk/releases and set WASI_SDK_PATH to its folder";
/// A plain `clang` comes last, since it is often an older one, or one without WebAssembly.
const CLANG_NAMES: [&str; 5] = ["clang-19", "clang-20", "clang-21", "clang-22", "clang"];
const LINKER_FLAGS: &str = "-Wl,--strip-all,--stack-first,-z,stack-size=1048576";
const SDK_HEADER: &str = include_str!("../../../sdk/c/poller.h");
/// The names of the hooks and of the SDK's functions start with this.
const NAME_PREFIX: &str = "poller_";
/// The interfaces that `component.c` implements.
const BINDINGS_WORLD: &str = "world bindings { include logic; export own-items; }";
/// The bindings ask for the object file that holds the whole world. This stands in for it, since
/// the module's own world is added later.
const WORLD_OBJECT_STUB: &[u8] = b"void __component_type_object_force_link_logic(void) {}\n";

/// Builds the module in `directory`, with temporary files in `scratch`, and returns the component.
pub(super) fn build(directory: &Path, scratch: &Path) -> Result<Vec<u8>> {
    let core_path = scratch.join("core.wasm");
    check_can_link(clang_command(directory, &core_path)?, scratch)?;
    write_bindings(scratch)?;
    compile(directory, scratch, &core_path)?;

    let core = fs::read(core_path)?;
    let world = detect_world(directory, &core)?.with(Interface::OwnItems);
    component::from_core(core, &world)
}

/// Returns a command for clang that runs in `directory`, and links for WASI to `output`.
fn clang_command(directory: &Path, output: &Path) -> Result<Command> {
    let candidates = match env::var_os("WASI_SDK_PATH") {
        Some(sdk) => vec![Path::new(&sdk).join("bin/clang")],
        None => CLANG_NAMES.map(PathBuf::from).into(),
    };
    let mut clang = tool::find(directory, &candidates, INSTALL_HINT)?;
    clang.args(["--target=wasm32-wasi", "-mexec-model=reactor"]);
    clang.arg("-o").arg(output);
    Ok(clang)
}

/// Links an empty program, so that a missing linker or libc is not blamed on the module's source.
fn check_can_link(mut clang: Command, scratch: &Path) -> Result<()> {
    let probe = scratch.join("probe.c");
    fs::write(&probe, "#include <stdio.h>\n")?;
    let result = clang.arg(probe).output();
    ensure!(
        result.is_ok_and(|output| output.status.success()),
        "{} cannot link for WebAssembly. To get what it lacks:\n{INSTALL_HINT}",
        clang.get_program().display()
    );
    Ok(())
}

/// Generates the C bindings of the WIT package, `logic.h` and `logic.c`, in `directory`.
fn write_bindings(directory: &Path) -> Result<()> {
    let (mut resolve, world_id) = parse_wit(&format!("{WIT}{BINDINGS_WORLD}"), "bindings")?;
    let options = wit_bindgen_c::Opts {
        no_object_file: true,
        rename_world: Some("logic".into()),
        ..Default::default()
    };
    let mut files = wit_bindgen_core::Files::default();
    options
        .build()
        .generate(&mut resolve, world_id, &mut files)?;
    for (name, text) in files.iter() {
        let mut text = text.to_vec();
        if name == "logic.c" {
            text.extend_from_slice(WORLD_OBJECT_STUB);
        }
        fs::write(directory.join(name), text)?;
    }
    Ok(())
}

/// Compiles the author's sources, the SDK and the bindings to a core module at `output`.
fn compile(directory: &Path, scratch: &Path, output: &Path) -> Result<()> {
    let mut clang = clang_command(directory, output)?;
    clang.args(["-O2", "-Wall", LINKER_FLAGS]);
    clang.arg("-I").arg(scratch);
    // The exports of the result then show which hooks the author wrote.
    for (hook, _) in FUNCTIONS {
        clang.arg(format!("-Wl,--export-if-defined={}", format_name(hook)));
    }
    clang.args(["poller-sdk/poller.c", "poller-sdk/component.c"]);
    clang.arg(scratch.join("logic.c"));
    clang.args(module_sources(directory)?);
    tool::run(&mut clang)?;
    Ok(())
}

/// Returns the names of the `.c` files in `directory`, in order and without the tests.
fn module_sources(directory: &Path) -> Result<Vec<String>> {
    let mut sources: Vec<_> = fs::read_dir(directory)?
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| is_module_source(name))
        .collect();
    sources.sort();
    Ok(sources)
}

fn is_module_source(name: &str) -> bool {
    let is_test = name == "test.c" || name.starts_with("test_");
    let is_hidden_or_option = name.starts_with(['.', '-']);
    name.ends_with(".c") && !is_test && !is_hidden_or_option
}

/// Returns the world of the hooks that the `core` module exports.
fn detect_world(directory: &Path, core: &[u8]) -> Result<World> {
    let source = fs::read(directory.join("module.c"))?;
    let source = String::from_utf8_lossy(&source);
    let mut names = exported_names(core)?;
    // A misspelt hook is not exported, so only the source shows it.
    names.extend(unknown_prefixed_names(&source));
    World::from_names(&names, format_name)
}

fn exported_names(core: &[u8]) -> Result<Vec<&str>> {
    for payload in Parser::new(0).parse_all(core) {
        if let Payload::ExportSection(section) = payload? {
            return section.into_iter().map(|export| Ok(export?.name)).collect();
        }
    }
    Ok(Vec::new())
}

/// Returns the words in `source` that have the SDK's prefix, but are no function in its header.
fn unknown_prefixed_names(source: &str) -> BTreeSet<&str> {
    source
        .split(|character: char| !character.is_alphanumeric() && character != '_')
        .filter(|word| word.starts_with(NAME_PREFIX))
        .filter(|word| !SDK_HEADER.contains(&format!("{word}(")))
        .collect()
}

/// Returns a hook's name in C.
fn format_name(hook: &str) -> String {
    format!("{NAME_PREFIX}{hook}")
}
