use std::fs;
use std::path::Path;

use anyhow::Result;

use super::world::World;
use super::{tool, world};

const INSTALL: &str = "pip install 'componentize-py==0.25.*'";

/// Lists the top-level names without running the module, whose imports this Python may lack.
const LIST_NAMES: &str = "
import ast, symtable, sys, tokenize
sys.tracebacklimit = 0
source = tokenize.open('module.py').read()
names = symtable.symtable(source, 'module.py', 'exec').get_symbols()
for node in ast.walk(ast.parse(source)):
    if isinstance(node, ast.ImportFrom) and node.names[0].name == '*' and node.module != 'poller_sdk':
        sys.exit(f'module.py:{node.lineno}: `import *` hides which hooks there are; name what you import')
print(*(name.get_name() for name in names if name.is_assigned() or name.is_imported()))";

pub fn build(folder: &Path, scratch: &Path) -> Result<Vec<u8>> {
    let mut componentize = tool::find(folder, &["componentize-py"], INSTALL)?;
    let names = tool::run(
        tool::find(
            folder,
            &["python3"],
            &format!("install Python 3, then run: {INSTALL}"),
        )?
        .args(["-I", "-c", LIST_NAMES]),
    )?;
    let world = World::of(&Vec::from_iter(names.split_whitespace()), str::to_owned)?;

    let output = scratch.join("module.wasm");
    fs::write(
        scratch.join("poller_entry.py"),
        "from poller_sdk._component import *\n",
    )?;
    if folder.join(".venv").is_dir() {
        // That is where componentize-py looks for the packages that the module imports.
        componentize.env("VIRTUAL_ENV", folder.join(".venv"));
    }
    componentize
        .args(["--quiet", "--world", world::NAME, "--wit-path"])
        .arg(world.write_to(scratch)?);
    componentize
        .args([
            "componentize",
            "poller_entry",
            "--python-path",
            ".",
            "--python-path",
        ])
        .arg(scratch);
    tool::run(componentize.arg("--output").arg(&output))?;
    Ok(fs::read(output)?)
}
