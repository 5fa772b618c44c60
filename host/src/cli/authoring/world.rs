//! A [`World`] is the WIT world of a module that exports just the hooks that its author wrote.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use strsim::normalized_damerau_levenshtein;

use super::files::WIT;
use super::tool::BuildFailed;
use crate::hooks::sandbox::Interface;

/// The name of the world in the WIT text.
pub(super) const NAME: &str = "module";

/// The functions that an author may write, as Python names them, and the interface of each.
pub(super) const FUNCTIONS: [(&str, Interface); 13] = [
    ("check_settings", Interface::SettingsCheck),
    ("list_path", Interface::RecordList),
    ("check_response", Interface::ResponseCheck),
    ("until", Interface::TerminalCondition),
    ("split", Interface::Split),
    ("key", Interface::IdempotencyKey),
    ("watermark", Interface::Watermark),
    ("compare", Interface::Comparison),
    ("deleted_when", Interface::DeletionCheck),
    ("response_watermark", Interface::ResponseWatermark),
    ("count_rows", Interface::RowCount),
    ("next_url", Interface::Paging),
    ("next_cursor", Interface::Paging),
];

/// A name that is more similar than this to a hook's, on a scale from 0 to 1, is taken for a typo.
const TYPO_SIMILARITY: f64 = 0.85;

/// The interfaces that one module exports.
pub(super) struct World {
    pub exports: Vec<Interface>,
}

/// One of the [`FUNCTIONS`], under its name in the module's language.
struct Function {
    name: String,
    interface: Interface,
}

impl World {
    /// Returns the world of a module that has the `defined` names. `format_name` turns the name of
    /// one of the [`FUNCTIONS`] into its name in the module's language.
    pub fn from_names(defined: &[&str], format_name: impl Fn(&str) -> String) -> Result<Self> {
        let functions = FUNCTIONS.map(|(name, interface)| Function {
            name: format_name(name),
            interface,
        });
        let exports = functions
            .iter()
            .filter(|function| defined.contains(&function.name.as_str()))
            .map(|function| function.interface)
            .collect();
        let world = Self { exports };
        for name in defined {
            world.check_for_typo(name, &functions)?;
        }
        world.check_has_hook(&functions)?;
        let paging = world
            .exports
            .iter()
            .filter(|export| **export == Interface::Paging);
        ensure!(
            paging.count() < 2,
            BuildFailed(format!(
                "the module defines both {} and {}; keep one",
                format_name("next_url"),
                format_name("next_cursor")
            ))
        );
        Ok(world)
    }

    /// Refuses a name that resembles a hook which the module lacks. A misspelt `next_url` would
    /// silently end every poll after one page.
    fn check_for_typo(&self, name: &str, functions: &[Function]) -> Result<()> {
        if name.starts_with('_') || functions.iter().any(|function| function.name == name) {
            return Ok(());
        }
        for Function {
            name: hook,
            interface,
        } in functions
        {
            if !self.exports.contains(interface) && is_similar(name, hook) {
                bail!(BuildFailed(format!(
                    "`{name}` is not a hook; did you mean `{hook}`? If it is a helper, call it \
                     `_{name}`"
                )));
            }
        }
        Ok(())
    }

    fn check_has_hook(&self, functions: &[Function]) -> Result<()> {
        if self.exports.iter().any(|export| export.is_hook()) {
            return Ok(());
        }
        let hooks: Vec<_> = functions
            .iter()
            .filter(|function| function.interface.is_hook())
            .map(|function| function.name.as_str())
            .collect();
        bail!(BuildFailed(format!(
            "the module defines no hook; they are {}",
            hooks.join(", ")
        )))
    }

    /// Returns the world with the SDK's `shortcut` for the items of `split`, if it has that hook.
    pub fn with(mut self, shortcut: Interface) -> Self {
        if self.exports.contains(&Interface::Split) {
            self.exports.push(shortcut);
        }
        self
    }

    /// Returns the WIT package with this world added to it.
    pub fn to_wit(&self) -> String {
        let exports: String = self
            .exports
            .iter()
            .map(|export| format!("export {}; ", export.wit_name()))
            .collect();
        format!("{WIT}\nworld {NAME} {{ import page; {exports}}}\n")
    }

    /// Writes the text of [`Self::to_wit`] to a file in `directory`, and returns the file's path.
    pub fn write_to(&self, directory: &Path) -> Result<PathBuf> {
        let path = directory.join("module.wit");
        fs::write(&path, self.to_wit())?;
        Ok(path)
    }
}

/// Returns whether two names are nearly the same, apart from case and underscores.
fn is_similar(one: &str, other: &str) -> bool {
    let normalize = |name: &str| name.to_lowercase().replace('_', "");
    normalized_damerau_levenshtein(&normalize(one), &normalize(other)) > TYPO_SIMILARITY
}
