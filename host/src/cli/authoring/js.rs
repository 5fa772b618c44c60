use std::fs;
use std::path::Path;

use anyhow::Result;
use heck::ToLowerCamelCase;

use super::world::World;
use super::{tool, world};
use crate::base::json::Json;

const INSTALL: &str = "npm install --global @bytecodealliance/jco@1.42";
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

    let (entry, output) = (scratch.join("poller-entry.js"), scratch.join("module.wasm"));
    let [module, sdk] = ["module.js", "poller-sdk/component.js"]
        .map(|file| Json::of(&folder.join(file).to_string_lossy()));
    let exports: Vec<_> = world
        .0
        .iter()
        .map(|export| export.name().to_lower_camel_case())
        .collect();
    let code = format!(
        r#"import * as host from "poller:logic/page@0.1.0";
           import * as hooks from {module};
           import {{ interfaces }} from {sdk};
           export const {{ {} }} = interfaces(hooks, host);"#,
        exports.join(", ")
    );
    fs::write(&entry, code)?;
    jco.arg("componentize").arg(entry).args([
        "--bundle",
        "--bundle-config",
        "poller-sdk/bundle.js",
    ]);
    jco.args([
        "--disable",
        "http",
        "fetch-event",
        "--world-name",
        world::NAME,
    ]);
    tool::run(
        jco.arg("--wit")
            .arg(world.write_to(scratch)?)
            .arg("--out")
            .arg(&output),
    )?;
    Ok(fs::read(output)?)
}
