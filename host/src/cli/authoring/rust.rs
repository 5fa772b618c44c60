use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::tool;
use super::tool::BuildFailed;

const TARGET: &str = "wasm32-wasip2";
const INSTALL: &str =
    "install Rust from https://rustup.rs, then run `rustup target add wasm32-wasip2`";

/// The line that cargo prints for each crate that it has built.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

/// As a starter does, where other crates get the SDK from elsewhere.
pub fn uses_own_sdk(folder: &Path) -> bool {
    let path = || {
        let manifest: toml::Table = std::fs::read_to_string(folder.join("Cargo.toml"))
            .ok()?
            .parse()
            .ok()?;
        Some(
            manifest
                .get("dependencies")?
                .get("poller-sdk")?
                .get("path")?
                .as_str()?
                == "poller-sdk",
        )
    };
    path().unwrap_or(false)
}

pub fn build(folder: &Path) -> Result<Vec<u8>> {
    let mut cargo = tool::find(folder, &["cargo"], INSTALL)?;
    let library = tool::run(tool::find(folder, &["rustc"], INSTALL)?.args([
        "--print",
        "target-libdir",
        "--target",
        TARGET,
    ]))?;
    ensure!(
        Path::new(library.trim()).exists(),
        "Rust's {TARGET} target is not installed. To get it:\nrustup target add {TARGET}"
    );

    let messages = tool::run(cargo.args([
        "build",
        "--release",
        "--lib",
        "--target",
        TARGET,
        "--message-format=json-render-diagnostics",
    ]))?;
    let artifacts = messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let mut files = artifacts
        .filter(|artifact| artifact.manifest_path.parent() == Some(folder))
        .flat_map(|artifact| artifact.filenames);
    let wasm = files.find(|file| {
        file.extension()
            .is_some_and(|extension| extension == "wasm")
    });
    let wasm = wasm.with_context(|| {
        BuildFailed(
            "cargo made no module; Cargo.toml needs `crate-type = [\"cdylib\"]` under [lib]".into(),
        )
    })?;
    Ok(std::fs::read(wasm)?)
}
