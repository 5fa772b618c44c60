//! The WIT world of a module that exports just the hooks its author wrote.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::files::WIT;
use super::tool::BuildFailed;
use crate::hooks::sandbox::Interface;

pub const NAME: &str = "module";

/// The functions that an author may write, as Python names them.
pub const FUNCTIONS: [(&str, Interface); 10] = [
    ("check_settings", Interface::SettingsCheck),
    ("check_response", Interface::ResponseCheck),
    ("until", Interface::TerminalCondition),
    ("split", Interface::Split),
    ("key", Interface::IdempotencyKey),
    ("watermark", Interface::Watermark),
    ("response_watermark", Interface::ResponseWatermark),
    ("count_rows", Interface::RowCount),
    ("next_url", Interface::Paging),
    ("next_cursor", Interface::Paging),
];

pub struct World(pub Vec<Interface>);

impl World {
    /// `defined` are the module's names, and `spell` gives a hook's name in its language.
    pub fn of(defined: &[&str], spell: impl Fn(&str) -> String) -> Result<Self> {
        let hooks = FUNCTIONS.map(|(name, interface)| (spell(name), interface));
        let exports: Vec<_> = hooks
            .iter()
            .filter(|(name, _)| defined.contains(&name.as_str()))
            .map(|(_, export)| *export)
            .collect();
        // A misspelt `next_url` would silently end every poll after one page.
        let is_helper = |name: &&&str| hooks.iter().all(|(hook, _)| hook != *name);
        for name in defined
            .iter()
            .filter(is_helper)
            .filter(|name| !name.starts_with('_'))
        {
            let plain = |name: &str| name.to_lowercase().replace('_', "");
            let mut missing = hooks
                .iter()
                .filter(|(_, interface)| !exports.contains(interface));
            if let Some((hook, _)) = missing.find(|(hook, _)| {
                strsim::normalized_damerau_levenshtein(&plain(name), &plain(hook)) > 0.85
            }) {
                bail!(BuildFailed(format!(
                    "`{name}` is not a hook; did you mean `{hook}`? If it is a helper, call it `_{name}`"
                )));
            }
        }
        let names = hooks.each_ref().map(|(name, _)| name.as_str());
        ensure!(
            exports
                .iter()
                .any(|export| *export != Interface::SettingsCheck),
            BuildFailed(format!(
                "the module defines no hook; they are {}",
                names[1..].join(", ")
            ))
        );
        ensure!(
            exports
                .iter()
                .filter(|export| **export == Interface::Paging)
                .count()
                < 2,
            BuildFailed(format!(
                "the module defines both {} and {}; keep one",
                names[8], names[9]
            ))
        );
        Ok(Self(exports))
    }

    pub fn wit(&self) -> String {
        let exports: String = self
            .0
            .iter()
            .map(|export| format!("export {}; ", export.name()))
            .collect();
        format!("{WIT}\nworld {NAME} {{ import page; {exports}}}\n")
    }

    pub fn write_to(&self, folder: &Path) -> Result<PathBuf> {
        let path = folder.join("module.wit");
        std::fs::write(&path, self.wit())?;
        Ok(path)
    }
}
