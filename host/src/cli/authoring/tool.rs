//! Finds and runs a language's own tools. One that runs and fails gives a [`BuildFailed`].

use std::error::Error;
use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use which::which;

/// The directories in which a project keeps tools of its own.
const PROJECT_TOOL_DIRECTORIES: [&str; 2] = [".venv/bin", "node_modules/.bin"];

/// The error for when the tools are there, but the module's source does not build.
#[derive(Debug)]
pub struct BuildFailed(pub String);

impl fmt::Display for BuildFailed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for BuildFailed {}

/// Returns a command for the first of `names` that is installed, set to run in `directory`. If
/// none is, the error ends with `install_hint`.
pub(super) fn find(
    directory: &Path,
    names: &[impl AsRef<OsStr>],
    install_hint: &str,
) -> Result<Command> {
    let preferred = names[0].as_ref().display();
    let program = names
        .iter()
        .find_map(|name| locate(directory, name.as_ref()))
        .with_context(|| format!("`{preferred}` is not installed. To get it:\n{install_hint}"))?;
    let mut command = Command::new(program);
    command.current_dir(directory).stdin(Stdio::null());
    Ok(command)
}

/// Looks for a program among the project's own tools, and then on the `PATH`.
fn locate(directory: &Path, name: &OsStr) -> Option<PathBuf> {
    for tools in PROJECT_TOOL_DIRECTORIES {
        if let Ok(program) = which(directory.join(tools).join(name)) {
            return Some(program);
        }
    }
    which(name).ok()
}

/// Runs a tool and returns its standard output. Its diagnostics go straight to the user.
pub(super) fn run(command: &mut Command) -> Result<String> {
    let program = Path::new(command.get_program());
    let name = program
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
