//! Builds a Rust module with cargo, which makes a component by itself. The [`Artifact`] messages
//! that cargo prints say where that is.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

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
    add_rustc_flags(&mut cargo, &path_remappings(directory));
    let messages = tool::run(&mut cargo)?;
    let path = find_module(&messages, directory).with_context(|| BuildFailed(NO_MODULE.into()))?;
    Ok(fs::read(path)?)
}

/// Returns the flags that keep the builder's directories out of the locations of panics. Of two that
/// match a path, the later one counts.
fn path_remappings(directory: &Path) -> Vec<String> {
    let directories = [
        (env::home_dir(), "~"),
        (env::var_os("RUSTUP_HOME").map(PathBuf::from), "rustup"),
        (env::var_os("CARGO_HOME").map(PathBuf::from), "cargo"),
        (Some(directory.into()), "."),
    ];
    directories
        .into_iter()
        .filter_map(|(path, name)| Some(format!("--remap-path-prefix={}={name}", path?.display())))
        .collect()
}

/// Adds flags to those that the user has set. cargo takes them from only one place, and prefers the
/// variable to its config.
fn add_rustc_flags(cargo: &mut Command, flags: &[String]) {
    match env::var("RUSTFLAGS") {
        Ok(own) => {
            let all = own
                .split_whitespace()
                .chain(flags.iter().map(String::as_str));
            cargo.env("CARGO_ENCODED_RUSTFLAGS", Vec::from_iter(all).join("\x1f"));
        }
        Err(_) => {
            let flags = toml::Value::from(flags.to_vec());
            cargo.args(["--config", &format!("target.{TARGET}.rustflags={flags}")]);
        }
    }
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
