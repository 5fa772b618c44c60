//! Finds and runs a language's own tools.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The tools are there, but the module's source does not build.
#[derive(Debug)]
pub struct BuildFailed(pub String);

impl fmt::Display for BuildFailed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BuildFailed {}

/// The first of `names` in the project's own environment or on the PATH, set to run in `folder`.
pub fn find(folder: &Path, names: &[impl AsRef<OsStr>], install: &str) -> Result<Command> {
    let own = [".venv/bin", "node_modules/.bin"].map(|tools| folder.join(tools));
    let program = names.iter().find_map(|name| {
        own.iter()
            .find_map(|tools| which::which(tools.join(name.as_ref())).ok())
            .or_else(|| which::which(name).ok())
    });
    let name = names[0].as_ref().display();
    let mut command = Command::new(
        program.with_context(|| format!("`{name}` is not installed. To get it:\n{install}"))?,
    );
    command.current_dir(folder).stdin(Stdio::null());
    Ok(command)
}

/// Returns the tool's standard output. Its diagnostics go straight to the user.
pub fn run(command: &mut Command) -> Result<String> {
    let name = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default()
        .display()
        .to_string();
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {name}"))?;
    ensure!(
        output.status.success(),
        BuildFailed(format!("{name} failed; see its messages above"))
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
