//! Builds a JavaScript or TypeScript module with jco, for the [`World`] of the hooks that it exports.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use anyhow::Result;
use heck::ToLowerCamelCase;
use tracing::warn;

use super::world::{self, World};
use super::{OUTPUT_FILE, tool};
use crate::base::json::Json;
use crate::hooks::sandbox::Interface;

const INSTALL_HINT: &str = "npm install --global @bytecodealliance/jco@1.42";
/// This script prints the module's exports on the last line, after whatever the module prints.
const LIST_EXPORTS_SCRIPT: &str =
    "console.log('\\n' + Object.keys(await import('./module.js')).join(' '))";
/// Node.js 20 cannot import TypeScript, so this config has jco's bundler print the exports, and stop.
const LIST_EXPORTS_CONFIG: &str = "export default { plugins: [{ name: 'poller-exports',
    generateBundle(_, chunks) {
        console.log('\\n' + Object.values(chunks)[0].exports.join(' '));
        process.exit(0);
    } }] };";

/// Builds the module in `directory`, with temporary files in `scratch`, and returns the component.
pub(super) fn build(directory: &Path, scratch: &Path) -> Result<Vec<u8>> {
    let mut node = find_node(directory)?;
    node.args(["--input-type=module", "--eval", LIST_EXPORTS_SCRIPT]);
    let world = detect_world(node)?;
    componentize(directory, scratch, "module.js", &world)
}

/// Does the same for TypeScript.
pub(super) fn build_typescript(directory: &Path, scratch: &Path) -> Result<Vec<u8>> {
    find_node(directory)?;
    let config_path = scratch.join("exports.mjs");
    fs::write(&config_path, LIST_EXPORTS_CONFIG)?;
    let empty_world = World {
        exports: Vec::new(),
    };
    let mut jco = jco_command(directory, scratch, &empty_world)?;
    jco.arg("module.ts").arg("--bundle-config").arg(config_path);
    check_types(directory)?;
    let world = detect_world(jco)?;
    componentize(directory, scratch, "module.ts", &world)
}

fn find_node(directory: &Path) -> Result<Command> {
    let hint = format!("install Node.js 20 or later, then run: {INSTALL_HINT}");
    tool::find(directory, &["node"], &hint)
}

/// Runs TypeScript's compiler, since the bundler only strips the types.
fn check_types(directory: &Path) -> Result<()> {
    match tool::find(directory, &["tsc"], "") {
        Ok(mut tsc) => drop(tool::run(tsc.arg("--noEmit").stdout(io::stderr()))?),
        Err(_) => {
            warn!("the types are not checked, since `tsc` is not installed; run `npm install`")
        }
    }
    Ok(())
}

/// Returns the world of the exports that the `lister` prints on its last line.
fn detect_world(mut lister: Command) -> Result<World> {
    let printed = tool::run(&mut lister)?;
    let last_line = printed.lines().last().unwrap_or_default();
    let names: Vec<_> = last_line.split(' ').collect();
    Ok(World::from_names(&names, str::to_lower_camel_case)?.with(Interface::ItemArrays))
}

/// Returns a command that bundles a script, and makes of it a component for this `world`.
fn jco_command(directory: &Path, scratch: &Path, world: &World) -> Result<Command> {
    let mut jco = tool::find(directory, &["jco"], INSTALL_HINT)?;
    // The component keeps the path of jco's temporary directory, which must not be a user's own.
    if tempfile::tempdir_in("/tmp").is_ok() {
        jco.env("TMPDIR", "/tmp");
    }
    jco.args(["componentize", "--bundle"]);
    jco.args(["--disable", "http", "fetch-event"]);
    jco.args(["--world-name", world::NAME]);
    jco.arg("--wit").arg(world.write_to(scratch)?);
    jco.arg("--out").arg(scratch.join(OUTPUT_FILE));
    Ok(jco)
}

fn componentize(directory: &Path, scratch: &Path, source: &str, world: &World) -> Result<Vec<u8>> {
    let entry_path = scratch.join("poller-entry.js");
    fs::write(&entry_path, entry_script(directory, source, world))?;
    let mut jco = jco_command(directory, scratch, world)?;
    jco.arg(entry_path);
    tool::run(jco.args(["--bundle-config", "poller-sdk/bundle.js"]))?;
    Ok(fs::read(scratch.join(OUTPUT_FILE))?)
}

/// Returns the component's main script, in which the SDK wraps the author's hooks as interfaces.
fn entry_script(directory: &Path, source: &str, world: &World) -> String {
    let quoted_path = |file: &str| Json::of(&directory.join(file).to_string_lossy());
    let module = quoted_path(source);
    let sdk = quoted_path("poller-sdk/component.js");
    let exports: Vec<_> = world
        .exports
        .iter()
        .map(|export| export.wit_name().to_lower_camel_case())
        .collect();
    format!(
        r#"import * as host from "poller:logic/page@0.1.0";
           import * as hooks from {module};
           import {{ interfaces }} from {sdk};
           export const {{ {} }} = interfaces(hooks, host);"#,
        exports.join(", ")
    )
}
