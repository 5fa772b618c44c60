//! Builds a Rust module with cargo, which makes a component by itself. The [`Artifact`] messages
//! that cargo prints say where that is.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::tool::{self, BuildFailed};

const TARGET: &str = "wasm32-wasip2";
const INSTALL_HINT: &str =
    "install Rust from https://rustup.rs, then run `rustup target add wasm32-wasip2`";
const NO_MODULE: &str =
    "cargo made no module; Cargo.toml needs `crate-type = [\"cdylib\"]` under [lib]";

/// The line that cargo prints for each crate that it has built.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

/// Returns whether the crate expects a copy of the SDK in its own directory, as a starter does.
/// Other crates get the SDK from elsewhere.
pub(super) fn uses_local_sdk(directory: &Path) -> bool {
    sdk_dependency_path(directory).as_deref() == Some("poller-sdk")
}

fn sdk_dependency_path(directory: &Path) -> Option<String> {
    let text = fs::read_to_string(directory.join("Cargo.toml")).ok()?;
    let manifest: toml::Table = text.parse().ok()?;
    let dependency = manifest.get("dependencies")?.get("poller-sdk")?;
    Some(dependency.get("path")?.as_str()?.to_owned())
}

/// Builds the crate in `directory`, and returns the component.
pub(super) fn build(directory: &Path) -> Result<Vec<u8>> {
    let mut cargo = tool::find(directory, &["cargo"], INSTALL_HINT)?;
    check_target_is_installed(directory)?;
    cargo
        .args(["build", "--release", "--lib", "--target", TARGET])
        .arg("--message-format=json-render-diagnostics");
    let messages = tool::run(&mut cargo)?;
    let path = find_module(&messages, directory).with_context(|| BuildFailed(NO_MODULE.into()))?;
    Ok(fs::read(path)?)
}

fn check_target_is_installed(directory: &Path) -> Result<()> {
    let mut rustc = tool::find(directory, &["rustc"], INSTALL_HINT)?;
    rustc.args(["--print", "target-libdir", "--target", TARGET]);
    let library_directory = tool::run(&mut rustc)?;
    ensure!(
        Path::new(library_directory.trim()).exists(),
        "Rust's {TARGET} target is not installed. To get it:\nrustup target add {TARGET}"
    );
    Ok(())
}

/// Returns the `.wasm` file that cargo's `messages` name for the crate in `directory`.
fn find_module(messages: &str, directory: &Path) -> Option<PathBuf> {
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Artifact>(line).ok())
        .filter(|artifact| artifact.manifest_path.parent() == Some(directory))
        .flat_map(|artifact| artifact.filenames)
        .find(|file| file.extension() == Some("wasm".as_ref()))
}
