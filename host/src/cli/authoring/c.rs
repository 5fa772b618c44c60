//! clang makes a core module. The bindings before it and the component after it are made here, so
//! that there is nothing else to install.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wit_bindgen_core::wit_parser::{Resolve, WorldId};
use wit_component::{ComponentEncoder, StringEncoding};

use super::files::WIT;
use super::tool::BuildFailed;
use super::world::{FUNCTIONS, World};
use super::{tool, world};

const INSTALL: &str = "apt install clang-19 lld-19 wasi-libc libclang-rt-19-dev-wasm32
or unpack https://github.com/WebAssembly/wasi-sdk/releases and set WASI_SDK_PATH to its folder";

pub fn build(folder: &Path, scratch: &Path) -> Result<Vec<u8>> {
    let output = scratch.join("core.wasm");
    let mut probe = clang(folder, &output)?;
    fs::write(scratch.join("probe.c"), "#include <stdio.h>\n")?;
    let works = probe
        .arg(scratch.join("probe.c"))
        .output()
        .is_ok_and(|result| result.status.success());
    ensure!(
        works,
        "{} cannot link for WebAssembly. To get what it lacks:\n{INSTALL}",
        probe.get_program().display()
    );

    write_bindings(scratch)?;
    let spell = |hook: &str| format!("poller_{hook}");
    let mut clang = clang(folder, &output)?;
    clang
        .args([
            "-O2",
            "-Wall",
            "-Wl,--strip-all,--stack-first,-z,stack-size=1048576",
            "-I",
        ])
        .arg(scratch);
    // So that the result shows which hooks the author wrote.
    clang.args(FUNCTIONS.map(|(hook, _)| format!("-Wl,--export-if-defined={}", spell(hook))));
    clang
        .args(["poller-sdk/poller.c", "poller-sdk/component.c"])
        .arg(scratch.join("logic.c"));
    tool::run(clang.args(own_sources(folder)?))?;

    let mut core = fs::read(output)?;
    // The source's own names too, so that a misspelt hook is noticed.
    let source = String::from_utf8_lossy(&fs::read(folder.join("module.c"))?).into_owned();
    let words = source
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("poller_"));
    let mut names = exports(&core)?;
    names.extend(std::collections::BTreeSet::from_iter(words.filter(
        |word| !include_str!("../../../sdk/c/poller.h").contains(&format!("{word}(")),
    )));
    let (resolve, world) = parse(&World::of(&names, spell)?.wit(), world::NAME)?;
    wit_component::embed_component_metadata(&mut core, &resolve, world, StringEncoding::UTF8)?;
    let mut encoder = ComponentEncoder::default();
    let component = (encoder.validate(true).module(&core)).and_then(|encoder| {
        encoder
            .adapter(
                WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME,
                WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
            )?
            .encode()
    });
    component.map_err(|error| {
        BuildFailed(format!("the result cannot be made a component: {error:#}")).into()
    })
}

fn clang(folder: &Path, output: &Path) -> Result<Command> {
    let candidates = match std::env::var_os("WASI_SDK_PATH") {
        Some(sdk) => vec![Path::new(&sdk).join("bin/clang")],
        // A plain `clang` is often an older one, or one without WebAssembly.
        None => ["clang-19", "clang-20", "clang-21", "clang-22", "clang"]
            .map(Into::into)
            .into(),
    };
    let mut clang = tool::find(folder, &candidates, INSTALL)?;
    clang
        .args(["--target=wasm32-wasi", "-mexec-model=reactor", "-o"])
        .arg(output);
    Ok(clang)
}

/// The folder's `.c` files, but for its tests.
fn own_sources(folder: &Path) -> Result<Vec<String>> {
    let names = fs::read_dir(folder)?
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let mut sources: Vec<_> = names
        .filter(|name| {
            name.ends_with(".c")
                && !name.starts_with(['.', '-'])
                && name != "test.c"
                && !name.starts_with("test_")
        })
        .collect();
    sources.sort();
    Ok(sources)
}

fn write_bindings(folder: &Path) -> Result<()> {
    let (mut resolve, world) = parse(WIT, "logic")?;
    let mut files = wit_bindgen_core::Files::default();
    wit_bindgen_c::Opts {
        no_object_file: true,
        ..Default::default()
    }
    .build()
    .generate(&mut resolve, world, &mut files)?;
    for (name, text) in files.iter() {
        // The bindings ask for the object file that holds the whole world; ours is added later.
        let stand_in: &[u8] = if name == "logic.c" {
            b"void __component_type_object_force_link_logic(void) {}\n"
        } else {
            b""
        };
        fs::write(folder.join(name), [text, stand_in].concat())?;
    }
    Ok(())
}

fn parse(wit: &str, world: &str) -> Result<(Resolve, WorldId)> {
    let mut resolve = Resolve::default();
    let package = resolve.push_str("logic.wit", wit)?;
    let world = resolve.select_world(&[package], Some(world))?;
    Ok((resolve, world))
}

fn exports(core: &[u8]) -> Result<Vec<&str>> {
    for payload in wasmparser::Parser::new(0).parse_all(core) {
        if let wasmparser::Payload::ExportSection(section) = payload? {
            return section.into_iter().map(|export| Ok(export?.name)).collect();
        }
    }
    Ok(Vec::new())
}
