//! The [`Report`] of `poller verify`, with a [`Finding`] for each mistake, and how it is printed.

use anyhow::Result;
use serde::Serialize;

use crate::base::json::Json;
use crate::base::secrets::Secrets;
use crate::base::text::{count, excerpt};
use crate::cli::log;
use crate::cli::output::{OutputFormat, print};
use crate::cli::sampling::SampledItem;

const MAX_EVIDENCE_LENGTH: usize = 120;

/// The result of `poller verify`, as `--json` prints it.
#[derive(Default, Serialize)]
pub(super) struct Report {
    source: String,
    pub findings: Vec<Finding>,
    /// Why the source cannot be polled at all.
    pub error: Option<String>,
    /// What could not be tested.
    notes: Vec<String>,
    pub requests: usize,
    /// The size of the first reading.
    pub pages: usize,
    pub items: usize,
}

/// One mistake in the config.
#[derive(Serialize)]
pub(super) struct Finding {
    kind: Kind,
    /// What is wrong, and the evidence for it.
    message: String,
    /// The lines of the config that mend it.
    fix: String,
}

/// The mistakes that are looked for.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    MissedItems,
    WatermarkIgnored,
    KeyNotUnique,
    VolatileContent,
    UnreadPages,
}

impl Report {
    pub fn new(source: &str) -> Self {
        Self {
            source: source.into(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, kind: Kind, message: String, fix: String) {
        self.findings.push(Finding { kind, message, fix });
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// Prints the report without the source's `secrets`. An error goes to the log as well.
    pub fn print(&mut self, secrets: &Secrets, format: OutputFormat) -> Result<()> {
        let findings = self
            .findings
            .iter_mut()
            .flat_map(|finding| [&mut finding.message, &mut finding.fix]);
        for text in findings.chain(&mut self.notes).chain(&mut self.error) {
            *text = secrets.redact(text);
        }
        if let Some(error) = &self.error {
            log::say_error(&format!("{}: {error}", self.source));
        }
        match format {
            OutputFormat::Json => print(&Json::of(self).escape_for_terminal()),
            OutputFormat::Text if self.error.is_some() => Ok(()),
            OutputFormat::Text => self
                .lines()
                .iter()
                .try_for_each(|line| print(&log::printable(line))),
        }
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for Finding { kind, message, fix } in &self.findings {
            lines.push(format!("{}: {message}", Json::of(kind).plain_text()));
            lines.extend(fix.lines().map(|line| format!("  fix: {line}")));
            lines.push(String::new());
        }
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        let findings = match self.findings.len() {
            0 => "no findings".into(),
            number => count(number, "finding"),
        };
        lines.push(format!(
            "{}: {findings} ({} on {}, {})",
            self.source,
            count(self.items, "item"),
            count(self.pages, "page"),
            count(self.requests, "request")
        ));
        lines
    }
}

/// Returns a line of the config.
pub(super) fn config_line(key: &str, value: &str) -> String {
    format!("{key} = {}", toml::Value::from(value))
}

/// Returns the start of a text from the API, without the source's `secrets`. They are removed first,
/// so that the cut leaves no half of one.
pub(super) fn evidence(text: &str, secrets: &Secrets) -> String {
    excerpt(&secrets.redact(text), MAX_EVIDENCE_LENGTH)
}

/// Names an item by its key, or else by its start.
pub(super) fn name_item(item: &SampledItem, secrets: &Secrets) -> String {
    match &item.key {
        Some(key) => format!("the item `{}`", evidence(key, secrets)),
        None => format!("the item {}", evidence(item.data.text(), secrets)),
    }
}
