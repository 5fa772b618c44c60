//! Builds a Python module with componentize-py, for the [`World`] of the hooks in `module.py`.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::tool;
use super::world::{self, World};
use crate::hooks::sandbox::Interface;

const INSTALL_HINT: &str = "pip install 'componentize-py==0.25.*'";

/// This script lists the top-level names without running the module, whose imports this Python may
/// lack.
const LIST_NAMES_SCRIPT: &str = "
import ast, symtable, sys, tokenize
sys.tracebacklimit = 0
source = tokenize.open('module.py').read()
names = symtable.symtable(source, 'module.py', 'exec').get_symbols()
for node in ast.walk(ast.parse(source)):
    if isinstance(node, ast.ImportFrom) and node.names[0].name == '*' \
        and node.module != 'poller_sdk':
        sys.exit(f'module.py:{node.lineno}: `import *` hides which hooks there are; \
            name what you import')
print(*(name.get_name() for name in names if name.is_assigned() or name.is_imported()))";

const ENTRY_SCRIPT: &str = include_str!("poller_entry.py");

/// Builds the module in `directory`, with temporary files in `scratch`, and returns the component.
pub(super) fn build(directory: &Path, scratch: &Path) -> Result<Vec<u8>> {
    let mut componentize = tool::find(directory, &["componentize-py"], INSTALL_HINT)?;
    let world = detect_world(directory)?.with(Interface::ItemArrays);
    fs::write(scratch.join("poller_entry.py"), ENTRY_SCRIPT)?;
    let wit_path = world.write_to(scratch)?;

    let virtual_environment = directory.join(".venv");
    if virtual_environment.is_dir() {
        // That is where componentize-py looks for the packages that the module imports.
        componentize.env("VIRTUAL_ENV", virtual_environment);
    }
    let output = scratch.join("module.wasm");
    // Its own backtrace would bury the module's error.
    componentize.env("RUST_BACKTRACE", "0");
    componentize.args(["--quiet", "--world", world::NAME]);
    componentize.arg("--wit-path").arg(wit_path);
    componentize.args(["componentize", "poller_entry"]);
    componentize.args(["--python-path", "."]);
    componentize.arg("--python-path").arg(scratch);
    componentize.arg("--output").arg(&output);
    tool::run(&mut componentize)?;
    Ok(fs::read(output)?)
}

fn detect_world(directory: &Path) -> Result<World> {
    let install_hint = format!("install Python 3, then run: {INSTALL_HINT}");
    let mut python = tool::find(directory, &["python3"], &install_hint)?;
    let printed = tool::run(python.args(["-I", "-c", LIST_NAMES_SCRIPT]))?;
    let names: Vec<_> = printed.split_whitespace().collect();
    World::from_names(&names, str::to_owned)
}
