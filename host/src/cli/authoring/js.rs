//! Builds a JavaScript module with jco, for the [`World`] of the hooks that `module.js` exports.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use heck::ToLowerCamelCase;

use super::tool;
use super::world::{self, World};
use crate::base::json::Json;
use crate::hooks::sandbox::Interface;

const INSTALL_HINT: &str = "npm install --global @bytecodealliance/jco@1.42";
/// This script prints the module's exports on the last line, after whatever the module prints.
const LIST_EXPORTS_SCRIPT: &str =
    "console.log('\\n' + Object.keys(await import('./module.js')).join(' '))";

/// Builds the module in `directory`, with temporary files in `scratch`, and returns the component.
pub(super) fn build(directory: &Path, scratch: &Path) -> Result<Vec<u8>> {
    let node_hint = format!("install Node.js 20 or later, then run: {INSTALL_HINT}");
    let node = tool::find(directory, &["node"], &node_hint)?;
    let mut jco = tool::find(directory, &["jco"], INSTALL_HINT)?;
    let world = detect_world(node)?.with(Interface::ItemArrays);
    let entry_path = scratch.join("poller-entry.js");
    fs::write(&entry_path, entry_script(directory, &world))?;
    let wit_path = world.write_to(scratch)?;

    let output = scratch.join("module.wasm");
    jco.arg("componentize").arg(entry_path);
    jco.args(["--bundle", "--bundle-config", "poller-sdk/bundle.js"]);
    jco.args(["--disable", "http", "fetch-event"]);
    jco.args(["--world-name", world::NAME]);
    jco.arg("--wit").arg(wit_path);
    jco.arg("--out").arg(&output);
    tool::run(&mut jco)?;
    Ok(fs::read(output)?)
}

fn detect_world(mut node: Command) -> Result<World> {
    let printed = tool::run(node.args(["--input-type=module", "--eval", LIST_EXPORTS_SCRIPT]))?;
    let last_line = printed.lines().last().unwrap_or_default();
    let names: Vec<_> = last_line.split(' ').collect();
    World::from_names(&names, str::to_lower_camel_case)
}

/// Returns the component's main script, in which the SDK wraps the author's hooks as interfaces.
fn entry_script(directory: &Path, world: &World) -> String {
    let quoted_path = |file: &str| Json::of(&directory.join(file).to_string_lossy());
    let module = quoted_path("module.js");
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
