//! The user's config, to which `poller init` only ever appends.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::draft::Draft;
use crate::config::{self, Config, InputFiles, Purpose, Reading};
use crate::runtime::KINDS;

/// The config as it was when the command started.
pub(super) struct ConfigFile<'a> {
    path: &'a Path,
    /// This is empty if there is no such file yet.
    text: String,
}

impl<'a> ConfigFile<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        let directory = Path::new(".").join(path).with_file_name("");
        ensure!(
            directory.is_dir(),
            "the directory of {} does not exist",
            path.display()
        );
        let text = match fs::exists(path) {
            Ok(false) => String::new(),
            _ => config::read_toml(path)?,
        };
        Ok(Self { path, text })
    }

    /// Fails if the config would not load with a source of the draft's name, so that no request is
    /// sent in vain.
    pub fn check_has_room_for(&self, draft: &Draft) -> Result<()> {
        let table: toml::Table = self.text.parse().unwrap_or_default();
        let name = &draft.name;
        ensure!(
            table
                .get("sources")
                .and_then(|sources| sources.get(name))
                .is_none(),
            "{} has a source `{name}` already; give the new one another --name",
            self.path.display()
        );
        self.addition(&Draft {
            split: ".".into(),
            ..draft.clone()
        })
        .map(drop)
    }

    /// Appends the source.
    pub fn append(&self, draft: &Draft) -> Result<()> {
        // The user may have saved the file in the meantime.
        let addition = Self::read(self.path)?.addition(draft)?;
        let file = OpenOptions::new().create(true).append(true).open(self.path);
        file.and_then(|mut file| file.write_all(addition.as_bytes()))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Returns the text to append, with the file's own line endings. It fails if the config would not
    /// load with it.
    fn addition(&self, draft: &Draft) -> Result<String> {
        let separator = match self.text.as_str() {
            "" => "",
            text if text.ends_with('\n') => "\n",
            _ => "\n\n",
        };
        let mut addition = format!("{separator}{draft}");
        if self.text.contains("\r\n") {
            addition = addition.replace('\n', "\r\n");
        }
        let reading = Reading {
            purpose: Purpose::Offline,
            environment: &|name| env::var(name),
            kinds: &KINDS,
            files: &InputFiles::default(),
            earlier: &|_| None,
        };
        Config::read(&format!("{}{addition}", self.text), self.path, reading)
            .context("the config would not load with the new source, so nothing is written")?;
        Ok(addition)
    }
}
