use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use heck::ToLowerCamelCase;

use super::tool;
use super::world::{self, World};

const INSTALL: &str = "npm install --global @bytecodealliance/jco@1";
const LIST_EXPORTS: &str =
    "console.log('\\n' + Object.keys(await import('./module.js')).join(' '))";

pub fn build(folder: &Path, scratch: &Path) -> Result<Vec<u8>> {
    let mut node = tool::find(
        folder,
        &["node"],
        &format!("install Node.js 20 or later, then run: {INSTALL}"),
    )?;
    let mut jco = tool::find(folder, &["jco"], INSTALL)?;
    let printed = tool::run(node.args(["--input-type=module", "--eval", LIST_EXPORTS]))?;
    let names = Vec::from_iter(printed.lines().last().unwrap_or_default().split(' '));
    let world = World::of(&names, str::to_lower_camel_case)?;

    // The engine imports only from the entry's own folder.
    let mut entry =
        tempfile::Builder::new().prefix("poller-entry").suffix(".js").tempfile_in(folder)?;
    let exports: Vec<_> =
        world.0.iter().map(|export| export.name().to_lower_camel_case()).collect();
    writeln!(
        entry,
        r#"import * as host from "poller:logic/page@0.1.0";
           import * as hooks from "./module.js";
           import {{ interfaces }} from "./poller-sdk/component.js";
           export const {{ {} }} = interfaces(hooks, host);"#,
        exports.join(", ")
    )?;
    let output = scratch.join("module.wasm");
    jco.arg("componentize").arg(entry.path()).args([
        "--disable",
        "http",
        "fetch-event",
        "--world-name",
        world::NAME,
    ]);
    // Only a bundler finds packages, but its output hides which file and line an error is from.
    jco.args(has_dependencies(folder).then_some("--bundle"));
    tool::run(jco.arg("--wit").arg(world.write_to(scratch)?).arg("--out").arg(&output))?;
    Ok(fs::read(output)?)
}

fn has_dependencies(folder: &Path) -> bool {
    let package: serde_json::Value =
        serde_json::from_slice(&fs::read(folder.join("package.json")).unwrap_or_default())
            .unwrap_or_default();
    package["dependencies"].as_object().is_some_and(|dependencies| !dependencies.is_empty())
}
