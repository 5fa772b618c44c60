//! `poller new` and `poller build`: from nothing to a module, in each language.

mod c;
mod files;
mod js;
mod python;
mod rust;
mod tool;
mod world;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

pub use tool::BuildFailed;

use crate::hooks::sandbox::{Module, Sandbox};

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
    C,
}

impl Language {
    const ALL: [Self; 4] = [Self::Rust, Self::Python, Self::Js, Self::C];
    /// The file that shows a folder to hold a module in this language.
    fn marker(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Python => "module.py",
            Self::Js => "module.js",
            Self::C => "module.c",
        }
    }

    fn of(folder: &Path) -> Result<Self> {
        ensure!(
            folder.is_dir(),
            "{} is not a folder; `poller new` makes one",
            folder.display()
        );
        let all = Self::ALL;
        match Vec::from_iter(
            all.into_iter()
                .filter(|language| folder.join(language.marker()).exists()),
        )[..]
        {
            [language] => Ok(language),
            [] => bail!(
                "{} has none of {}; `poller new` starts a module",
                folder.display(),
                all.map(Self::marker).join(", ")
            ),
            [one, other, ..] => bail!(
                "{} has both {} and {}; keep one",
                folder.display(),
                one.marker(),
                other.marker()
            ),
        }
    }
}

/// Writes a starter, or nothing at all if one of its files is there already.
pub fn create(folder: &Path, language: Language) -> Result<()> {
    let files = [files::starter(language), files::sdk(language)].concat();
    let markers = Language::ALL.map(Language::marker);
    let in_the_way = files
        .iter()
        .map(|(name, _)| name.as_str())
        .chain(markers)
        .map(|name| folder.join(name))
        .find(|path| path.symlink_metadata().is_ok());
    if let Some(path) = in_the_way {
        bail!(
            "{} is there already, and nothing is overwritten; pick a new folder",
            path.display()
        );
    }
    files::write(folder, &files)
}

/// Builds `module.wasm` and loads it, which also fills the compile cache.
pub fn build(folder: &Path) -> Result<(PathBuf, Module)> {
    let language = Language::of(folder)?;
    let output = folder.join("module.wasm");
    let folder = &folder.canonicalize()?;
    if !folder.join(files::sdk_folder(language)).exists()
        && (language != Language::Rust || rust::uses_own_sdk(folder))
    {
        files::write(folder, &files::sdk(language))?;
    }
    let scratch = tempfile::tempdir()?;
    let wasm = match language {
        Language::Rust => rust::build(folder),
        Language::Python => python::build(folder, scratch.path()),
        Language::Js => js::build(folder, scratch.path()),
        Language::C => c::build(folder, scratch.path()),
    }?;
    let module = Sandbox::new()?.load(
        &output.display().to_string(),
        &wasm,
        None,
        Default::default(),
    );
    let module = module.map_err(|error| BuildFailed(format!("the result {error:#}")))?;
    // By renaming, so that a poller which starts now never reads half a module.
    let unfinished = output.with_extension("wasm.new");
    fs::write(&unfinished, wasm)
        .and_then(|()| fs::rename(&unfinished, &output))
        .with_context(|| format!("cannot write {}", output.display()))?;
    Ok((output, module))
}
