//! The starter and the SDK of each [`Language`], as [`Files`]. The binary carries them, so that it
//! needs no checkout and no registry.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};

use super::Language;

/// Files to write: each has a relative path, and then its text.
pub type Files = Vec<(String, String)>;

/// The WIT package `poller:logic`, which every module is built against.
pub const WIT: &str = include_str!("../../../wit/logic.wit");
const README_TEMPLATE: &str = include_str!("../../../starters/README.md");

/// Embeds files from a directory of this crate, each under its own name unless it has `as`.
macro_rules! embed {
    ($directory:literal: $($file:literal $(as $name:literal)?),+) => {
        vec![$((
            [$($name,)? $file][0].to_owned(),
            include_str!(concat!("../../../", $directory, "/", $file)).to_owned(),
        )),+]
    };
}

/// Returns the name of the directory, inside a module's, that holds its copy of the SDK.
pub fn sdk_directory(language: Language) -> &'static str {
    if language == Language::Python {
        "poller_sdk"
    } else {
        "poller-sdk"
    }
}

/// Returns the SDK's files, with paths relative to the module's directory.
pub fn sdk(language: Language) -> Files {
    let files = match language {
        Language::Rust => [
            inside(
                "src",
                embed!("sdk/rust":
                "lib.rs", "answer.rs", "exports.rs", "heap.rs", "imports.rs", "items.rs",
                "members.rs", "scan.rs", "page.rs", "array.rs"),
            ),
            embed!("sdk":
                "rust.toml" as "Cargo.toml", "macros.toml" as "macros/Cargo.toml",
                "macros/lib.rs" as "macros/src/lib.rs"),
            vec![("wit/logic.wit".into(), WIT.into())],
        ]
        .concat(),
        Language::Python => embed!("sdk/python":
            "__init__.py", "_component.py", "_json.py", "py.typed"),
        Language::Js | Language::Ts => embed!("sdk/js":
            "index.js", "bundle.js", "component.js", "json.js", "package.json"),
        Language::Go => embed!("sdk/go":
            "go.mod", "poller.go", "page.go", "split.go", "component/exports.go", "component/hooks.go",
            "component/imports.go", "component/memory.go"),
        Language::C => embed!("sdk/c": "poller.h", "poller.c", "component.c"),
    };
    inside(sdk_directory(language), files)
}

/// Returns the files that a new module starts with, apart from the SDK.
pub fn starter(language: Language) -> Files {
    let starter = Starter::of(language);
    let shared = embed!("starters": "poller.toml", "sample.json");
    let readme = starter.readme(sdk_directory(language));
    let gitignore = format!("/module.wasm\n/poller.db*\n{}\n", starter.ignored);
    let generated = vec![
        ("README.md".into(), readme),
        (".gitignore".into(), gitignore),
    ];
    [starter.sources, shared, generated].concat()
}

/// The parts of a starter that depend on its language.
struct Starter {
    sources: Files,
    language_name: &'static str,
    /// The file that holds the hooks.
    logic_file: &'static str,
    test_command: &'static str,
    /// The file of the SDK that documents its API.
    reference_file: &'static str,
    /// The lines of `.gitignore` for what the language's tools leave behind.
    ignored: &'static str,
}

impl Starter {
    fn of(language: Language) -> Self {
        match language {
            Language::Rust => Self {
                sources: embed!("starters/rust": "Cargo.toml.in" as "Cargo.toml", "src/lib.rs"),
                language_name: "Rust",
                logic_file: "src/lib.rs",
                test_command: "cargo test",
                reference_file: "src/lib.rs",
                ignored: "/target",
            },
            Language::Python => Self {
                sources: embed!("starters/python": "module.py", "test_module.py"),
                language_name: "Python",
                logic_file: "module.py",
                test_command: "python3 -m unittest",
                reference_file: "__init__.py",
                ignored: "__pycache__",
            },
            Language::Js => Self {
                sources: embed!("starters/js": "module.js", "module.test.js", "package.json"),
                language_name: "JavaScript",
                logic_file: "module.js",
                test_command: "npm test",
                reference_file: "index.js",
                ignored: "/node_modules",
            },
            Language::Ts => Self {
                sources: embed!("starters/ts":
                    "module.ts", "module.test.js", "package.json", "tsconfig.json"),
                language_name: "TypeScript",
                logic_file: "module.ts",
                test_command: "npm test",
                reference_file: "index.js",
                ignored: "/node_modules\n/dist",
            },
            Language::Go => Self {
                sources: embed!("starters/go": "go.mod", "module.go", "module_test.go"),
                language_name: "Go",
                logic_file: "module.go",
                test_command: "go test",
                reference_file: "poller.go",
                ignored: "*.test",
            },
            Language::C => Self {
                sources: embed!("starters/c": "module.c", "test.c", "Makefile"),
                language_name: "C",
                logic_file: "module.c",
                test_command: "make test",
                reference_file: "poller.h",
                ignored: "/run-tests",
            },
        }
    }

    fn readme(&self, sdk_directory: &str) -> String {
        let reference = format!("{sdk_directory}/{}", self.reference_file);
        README_TEMPLATE
            .replace("@language@", self.language_name)
            .replace("@logic@", self.logic_file)
            .replace("@test@", self.test_command)
            .replace("@sdk@", sdk_directory)
            .replace("@reference@", &reference)
    }
}

/// Writes the files into `directory`. It fails at the first one that exists already.
pub fn write(directory: &Path, files: &Files) -> Result<()> {
    for (name, text) in files {
        let path = directory.join(name);
        create_file(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn create_file(path: &Path, text: &str) -> io::Result<()> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    File::create_new(path)?.write_all(text.as_bytes())
}

/// Returns the files with `directory` in front of each path.
fn inside(directory: &str, files: Files) -> Files {
    files
        .into_iter()
        .map(|(name, text)| (format!("{directory}/{name}"), text))
        .collect()
}
