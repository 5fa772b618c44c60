//! `poller new` and `poller build`, which lead from nothing to a module in each [`Language`].
//!
//! [`files`] holds the starters and SDKs. Each language has a file that runs its compiler, with the
//! help of [`tool`] and [`world`].

mod c;
mod component;
mod files;
mod go;
mod js;
mod python;
mod rust;
mod stale;
mod tool;
mod world;

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

pub(super) use stale::warn_of_stale_modules;
pub(super) use tool::BuildFailed;

use super::log;
use crate::hooks::sandbox::Sandbox;
use crate::model::module::ModuleLimits;

/// The file that `poller build` writes into a module's directory.
const OUTPUT_FILE: &str = "module.wasm";

// A language that modules can be written in, and a value of `--lang`.
#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
    #[value(alias = "typescript")]
    Ts,
    #[value(alias = "golang")]
    Go,
    C,
}

impl Language {
    const ALL: [Self; 6] = [
        Self::Rust,
        Self::Python,
        Self::Js,
        Self::Ts,
        Self::Go,
        Self::C,
    ];

    /// Returns the file that shows a directory to hold a module in this language.
    fn marker_file(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Python => "module.py",
            Self::Js => "module.js",
            Self::Ts => "module.ts",
            Self::Go => "module.go",
            Self::C => "module.c",
        }
    }

    /// Returns the extensions of the files that go into a module's build.
    fn source_extensions(self) -> &'static [&'static str] {
        match self {
            Self::Rust => &["rs"],
            Self::Python => &["py"],
            Self::Js => &["js", "mjs"],
            Self::Ts => &["ts", "js", "mjs"],
            Self::Go => &["go", "mod"],
            Self::C => &["c", "h"],
        }
    }

    /// Returns the language of the module in `directory`, which must have exactly one marker file.
    fn detect(directory: &Path) -> Result<Self> {
        let shown = directory.display();
        ensure!(
            directory.is_dir(),
            "{shown} is not a folder; `poller new` makes one"
        );
        let found: Vec<_> = Self::ALL
            .into_iter()
            .filter(|language| directory.join(language.marker_file()).exists())
            .collect();
        match found[..] {
            [language] => Ok(language),
            [] => bail!(
                "{shown} has none of {}; `poller new` starts a module",
                Self::ALL.map(Self::marker_file).join(", ")
            ),
            [one, other, ..] => bail!(
                "{shown} has both {} and {}; keep one",
                one.marker_file(),
                other.marker_file()
            ),
        }
    }
}

/// Runs `poller new`. It writes a starter, or nothing at all if one of its files, or a module in
/// any language, is there already.
pub(super) fn create(directory: &Path, language: Language) -> Result<()> {
    let files = [files::starter(language), files::sdk(language)].concat();
    let names = files.iter().map(|(name, _)| name.as_str());
    for name in names.chain(Language::ALL.map(Language::marker_file)) {
        let path = directory.join(name);
        ensure!(
            path.symlink_metadata().is_err(),
            "{} is there already, and nothing is overwritten; pick a new folder",
            path.display()
        );
    }
    files::write(directory, &files)?;
    log::say(&format!(
        "{} has a module to start from. In that folder, run\n\
         poller build .\n\
         poller try items --response sample.json",
        directory.display()
    ));
    Ok(())
}

/// Runs `poller build`. It builds `module.wasm` and loads it, which also fills the compile cache.
pub(super) fn build(directory: &Path) -> Result<()> {
    let language = Language::detect(directory)?;
    let output = directory.join(OUTPUT_FILE);
    let output_name = output.display().to_string();
    let directory = &directory.canonicalize()?;
    write_sdk_if_missing(directory, language)?;
    let scratch = tempfile::tempdir()?;
    let wasm = match language {
        Language::Rust => rust::build(directory)?,
        Language::Python => python::build(directory, scratch.path())?,
        Language::Js => js::build(directory, scratch.path())?,
        Language::Ts => js::build_typescript(directory, scratch.path())?,
        Language::Go => go::build(directory, scratch.path())?,
        Language::C => c::build(directory, scratch.path())?,
    };
    let module = Sandbox::new()?
        .load(&output_name, &wasm, None, ModuleLimits::default())
        .map_err(|error| BuildFailed(format!("the result {error:#}")))?;
    write_atomically(&output, &wasm).with_context(|| format!("cannot write {output_name}"))?;
    log::say(&format!("built {output_name}\n{module}"));
    Ok(())
}

fn write_sdk_if_missing(directory: &Path, language: Language) -> Result<()> {
    if directory.join(files::sdk_directory(language)).exists() {
        return Ok(());
    }
    if language == Language::Rust && !rust::uses_local_sdk(directory) {
        return Ok(());
    }
    files::write(directory, &files::sdk(language))
}

/// Writes a module by renaming, so that a poller which starts now never reads half of it.
fn write_atomically(path: &Path, wasm: &[u8]) -> io::Result<()> {
    let temporary = path.with_extension("wasm.new");
    fs::write(&temporary, wasm)?;
    fs::rename(&temporary, path)
}
