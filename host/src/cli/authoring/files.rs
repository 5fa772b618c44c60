//! The starters and SDKs, which the binary carries so that it needs no checkout and no registry.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use super::Language;

pub type Files = Vec<(String, String)>;

pub const WIT: &str = include_str!("../../../wit/logic.wit");

/// Files from a folder of this crate, each under its own name unless it has `as`.
macro_rules! embed {
    ($folder:literal: $($file:literal $(as $name:literal)?),+) => {
        vec![$((
            [$($name,)? $file][0].to_owned(),
            include_str!(concat!("../../../", $folder, "/", $file)).to_owned(),
        )),+]
    };
}

pub fn sdk_folder(language: Language) -> &'static str {
    if language == Language::Python {
        "poller_sdk"
    } else {
        "poller-sdk"
    }
}

pub fn sdk(language: Language) -> Files {
    let files = match language {
        Language::Rust => [
            inside("src", embed!("sdk/rust": "lib.rs", "answer.rs", "exports.rs", "heap.rs", "imports.rs", "items.rs", "members.rs", "scan.rs", "page.rs")),
            embed!("sdk": "rust.toml" as "Cargo.toml", "macros.toml" as "macros/Cargo.toml", "macros/lib.rs" as "macros/src/lib.rs"),
            vec![("wit/logic.wit".into(), WIT.into())],
        ]
        .concat(),
        Language::Python => embed!("sdk/python": "__init__.py", "_component.py", "_json.py", "py.typed"),
        Language::Js => embed!("sdk/js": "index.js", "bundle.js", "component.js", "json.js", "package.json"),
        Language::C => embed!("sdk/c": "poller.h", "poller.c", "component.c"),
    };
    inside(sdk_folder(language), files)
}

pub fn starter(language: Language) -> Files {
    let (own, [name, logic, test, reference, ignored]) = match language {
        Language::Rust => (
            embed!("starters/rust": "Cargo.toml.in" as "Cargo.toml", "src/lib.rs"),
            ["Rust", "src/lib.rs", "cargo test", "src/lib.rs", "/target"],
        ),
        Language::Python => (
            embed!("starters/python": "module.py", "test_module.py"),
            [
                "Python",
                "module.py",
                "python3 -m unittest",
                "__init__.py",
                "__pycache__",
            ],
        ),
        Language::Js => (
            embed!("starters/js": "module.js", "module.test.js", "package.json"),
            [
                "JavaScript",
                "module.js",
                "npm test",
                "index.js",
                "/node_modules",
            ],
        ),
        Language::C => (
            embed!("starters/c": "module.c", "test.c", "Makefile"),
            ["C", "module.c", "make test", "poller.h", "/run-tests"],
        ),
    };
    let sdk = sdk_folder(language);
    let readme = [
        ("language", name),
        ("logic", logic),
        ("test", test),
        ("sdk", sdk),
        ("reference", &format!("{sdk}/{reference}")),
    ]
    .iter()
    .fold(
        include_str!("../../../starters/README.md").to_owned(),
        |text, (blank, value)| text.replace(&format!("@{blank}@"), value),
    );
    let made = vec![
        ("README.md".into(), readme),
        (
            ".gitignore".into(),
            format!("/module.wasm\n/poller.db*\n{ignored}\n"),
        ),
    ];
    [own, embed!("starters": "poller.toml", "sample.json"), made].concat()
}

pub fn write(folder: &Path, files: &Files) -> Result<()> {
    for (name, text) in files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| File::create_new(&path)?.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn inside(folder: &str, files: Files) -> Files {
    files
        .into_iter()
        .map(|(name, text)| (format!("{folder}/{name}"), text))
        .collect()
}
