//! Builds a Go module with the standard toolchain, for the [`World`] of the hooks that its package
//! exports. The main package is generated, and exists only in an overlay.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use heck::ToUpperCamelCase;
use serde_json::json;

use super::component;
use super::tool::{self, BuildFailed};
use super::world::{FUNCTIONS, World};
use crate::base::json::Json;
use crate::hooks::sandbox::Interface;

const INSTALL_HINT: &str = "install Go 1.24 or later from https://go.dev/dl";
/// The directory of the generated main package, inside the module's.
const MAIN_DIRECTORY: &str = "poller-main";
/// The SDK takes the memory for the host's strings from the runtime's own `sbrk`.
const LINKER_FLAGS: &str = "-ldflags=-s -checklinkname=0";

/// Builds the module in `directory`, with temporary files in `scratch`, and returns the component.
pub(super) fn build(directory: &Path, scratch: &Path) -> Result<Vec<u8>> {
    // This comes first, so that a mistake in the source is reported with its line.
    tool::run(
        go(directory)?
            .args(["build", "-trimpath", "-buildvcs=false", "-o"])
            .arg(scratch.join("package")),
    )?;
    let package = import_path(directory)?;
    let documentation = tool::run(go(directory)?.args(["doc", "-u", "-all", "-src"]))?;
    let names = function_names(&documentation);
    let world = World::from_names(&names, format_name)?.with(Interface::OwnItems);

    let main_path = scratch.join("main.go");
    fs::write(&main_path, main_package(&package, &names))?;
    let overlay_path = scratch.join("overlay.json");
    let overlay = json!({"Replace": {format!("{MAIN_DIRECTORY}/main.go"): main_path}});
    fs::write(&overlay_path, overlay.to_string())?;

    let output = scratch.join("core.wasm");
    let mut build = go(directory)?;
    build.args([
        "build",
        "-buildmode=c-shared",
        "-trimpath",
        "-buildvcs=false",
        LINKER_FLAGS,
    ]);
    build.arg("-overlay").arg(overlay_path);
    build.arg("-o").arg(&output);
    tool::run(build.arg(format!("./{MAIN_DIRECTORY}"))).map_err(|_| {
        BuildFailed(
            "go failed; see its messages above. poller-sdk/poller.go lists each hook's signature"
                .into(),
        )
    })?;
    component::from_core(fs::read(output)?, &world)
}

/// Returns a command for Go that runs in `directory`, and builds for WASI.
fn go(directory: &Path) -> Result<Command> {
    let mut go = tool::find(directory, &["go"], INSTALL_HINT)?;
    go.env("GOOS", "wasip1").env("GOARCH", "wasm");
    // A workspace around the module does not know its SDK.
    go.env("GOWORK", "off");
    Ok(go)
}

fn import_path(directory: &Path) -> Result<String> {
    let printed = tool::run(go(directory)?.args(["list", "-f", "{{.Name}} {{.ImportPath}}"]))?;
    let (name, path) = printed.trim().split_once(' ').unwrap_or_default();
    ensure!(
        name != "main",
        BuildFailed(
            "module.go: a module is a library; call its package `logic`, not `main`".into()
        )
    );
    Ok(path.into())
}

/// Returns the names of the functions and variables in the declarations that `go doc` has printed. It
/// formats them as gofmt does, so only their own first lines start in the first column.
fn function_names(declarations: &str) -> Vec<&str> {
    let mut names = Vec::new();
    let mut is_in_group = false;
    for line in declarations.lines() {
        let declared = match line.split_once(' ') {
            _ if line == "var (" || line == ")" => {
                is_in_group = line != ")";
                None
            }
            Some(("func" | "var", rest)) => Some(rest),
            _ if is_in_group => line.strip_prefix('\t'),
            _ => None,
        };
        // One line may declare several variables, with commas between them. A method has no name here.
        for part in declared.unwrap_or_default().split(", ") {
            let rest = part.trim_start_matches(|character: char| {
                character.is_alphanumeric() || character == '_'
            });
            names.push(&part[..part.len() - rest.len()]);
            if !rest.is_empty() {
                break;
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// Returns the source of a main package that hands each hook among the `names` to the SDK. Its
/// `line` comments make the compiler name the hook whose signature is wrong.
fn main_package(package: &str, names: &[&str]) -> String {
    let package = Json::of(&package);
    let registrations: String = FUNCTIONS
        .iter()
        .map(|(hook, _)| format_name(hook))
        .filter(|hook| names.contains(&hook.as_str()))
        .map(|hook| format!("\n//line /hook {hook}:1\ncomponent.{hook}(hooks.{hook})"))
        .collect();
    format!(
        r#"package main
           import (hooks {package}; "poller/component")
           func init() {{
               component.Package = {package}
               {registrations}
           }}
           func main() {{}}"#
    )
}

/// Returns a hook's name in Go.
fn format_name(hook: &str) -> String {
    hook.to_upper_camel_case().replace("Url", "URL")
}
