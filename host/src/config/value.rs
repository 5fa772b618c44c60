//! A [`ConfigValue`] is one value of the config. Its methods read it as each of the types that keys
//! have, and their errors name its line.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Error, Result};
use bytesize::ByteSize;
use indexmap::IndexMap;
use toml::de::DeValue;

use super::document::Document;
use super::entries::Entry;
use super::shape::Shape;
use super::table::{ConfigTable, NamedTables};
use super::variables::Expanded;
use super::{digest, limits};
use crate::base::json::Json;
use crate::base::secrets::Secrets;
use crate::base::text::suggestion;
use crate::model::span::Span;

/// The longest duration is a century.
const MAX_DURATION: Duration = Duration::from_secs(100 * 366 * 24 * 3600);
/// A longer string is more likely a key than a path, so no error quotes it.
const MAX_QUOTED_PATH_LENGTH: usize = 199;
/// The error for a name that [`is_table_name`] refuses.
pub(super) const NAME_RULE: &str = "a name may have letters, digits, `-`, `_` and `.`";

/// The value of one key, or one element of a list, with its place in the file.
#[derive(Clone)]
pub struct ConfigValue<'a> {
    pub document: &'a Document<'a>,
    /// The value as it is written, with no variable expanded.
    pub node: &'a DeValue<'a>,
    pub(super) shape: Shape,
    pub span: Span,
    /// The entry that `${each.…}` stands for, if the value is read for a copy.
    pub(super) entry: Option<Entry<'a>>,
}

impl<'a> ConfigValue<'a> {
    /// Fails with `message`, at this value's line, unless `is_valid`.
    pub fn check(&self, is_valid: bool, message: impl Display) -> Result<()> {
        if is_valid {
            Ok(())
        } else {
            Err(self.span.error(message))
        }
    }

    /// Returns the error "expected `what`, found …". It quotes a string as it is written, so it
    /// never shows a variable's value.
    pub fn expected(&self, what: impl Display) -> Error {
        let found = match self.node {
            DeValue::String(text) => format!("{text:?}"),
            DeValue::Integer(number) => number.to_string(),
            DeValue::Float(number) => number.to_string(),
            DeValue::Boolean(flag) => flag.to_string(),
            DeValue::Datetime(time) => time.to_string(),
            DeValue::Array(_) => "a list".into(),
            DeValue::Table(_) => "a table".into(),
        };
        self.span.error(format!("expected {what}, found {found}"))
    }

    /// Reads a string and looks up its variables, but keeps their values apart from the rest.
    pub fn expanded(&self) -> Result<Expanded> {
        let written = self
            .node
            .as_str()
            .ok_or_else(|| self.expected("a string"))?;
        Expanded::new(written, self).map_err(|error| self.span.error(format!("{error:#}")))
    }

    /// Returns whether this is a string with an unset variable. That happens only offline.
    pub fn has_placeholder(&self) -> bool {
        self.may_have_variables()
            && self
                .expanded()
                .is_ok_and(|text| text.first_unset_reason().is_some())
    }

    /// Returns whether this is a string that has to be expanded. Most are not, and that is quick to see.
    fn may_have_variables(&self) -> bool {
        self.node.as_str().is_some_and(|text| text.contains('$'))
    }

    /// Returns whether this is a string without a template's `{{`. It may have variables.
    pub(super) fn is_fixed_string(&self) -> bool {
        let written = self.node.as_str();
        written.is_some_and(|written| !written.contains("{{"))
    }

    /// Fails if a variable in this value is not set, even offline. This is for values that decide a
    /// hook's outcome, which a placeholder would change.
    pub(super) fn require_variables(&self) -> Result<()> {
        for string in self
            .strings()
            .iter()
            .filter(|string| string.may_have_variables())
        {
            if let Some(reason) = string.expanded()?.first_unset_reason() {
                return Err(string.span.error(reason));
            }
        }
        Ok(())
    }

    /// Returns all strings in this value, at any depth.
    pub(super) fn strings(&self) -> Vec<ConfigValue<'a>> {
        match self.node {
            DeValue::String(_) => vec![self.clone()],
            DeValue::Array(_) => self.list().iter().flat_map(Self::strings).collect(),
            DeValue::Table(_) => match self.table() {
                Ok(table) => table
                    .entries()
                    .flat_map(|(_, value)| value.strings())
                    .collect(),
                Err(_) => Vec::new(),
            },
            _ => Vec::new(),
        }
    }

    /// Returns the content of a file that this value names, or why it cannot be read.
    pub(super) fn read_file(&self, path: &Path) -> Result<Vec<u8>, String> {
        let of_entry = self.entry.map(|entry| entry.files);
        self.document.reading.files.read_named(path, of_entry)
    }

    /// Returns the content of the PEM file that the string names. If a variable has already put PEM
    /// text into the string, it returns that.
    pub fn pem(&self) -> Result<Vec<u8>> {
        let text = self.text()?;
        if text.contains("-----BEGIN") {
            return Ok(text.into());
        }
        // The value may be a key in some other form, so only what is written is quoted.
        let name = match self.node.as_str() {
            Some(written) if written.len() <= MAX_QUOTED_PATH_LENGTH => written,
            _ => "the file",
        };
        let content = self
            .read_file(&self.path()?)
            .map_err(|error| self.span.error(format!("cannot read {name}: {error}")))?;
        let byte_order_mark = "\u{FEFF}".as_bytes();
        let pem = content.strip_prefix(byte_order_mark).unwrap_or(&content);
        Ok(pem.into())
    }

    /// Reads a string, with its variables expanded.
    pub fn text(&self) -> Result<String> {
        Ok(self.expanded()?.to_text())
    }

    /// Reads a string that no message may quote, and adds the values of its variables to `secrets`.
    pub fn unquoted_text(&self, secrets: &mut Secrets) -> Result<String> {
        self.check(self.node.is_str(), "expected a string")?;
        let expanded = self.expanded()?;
        expanded.add_secrets_to(secrets, None);
        Ok(expanded.to_text())
    }

    /// Reads a string like [`text`](Self::text), but returns `None` for a value of another type.
    pub(super) fn text_if_string(&self) -> Result<Option<String>> {
        if self.node.is_str() {
            self.text().map(Some)
        } else {
            Ok(None)
        }
    }

    /// Reads a string and trims it. If `is_valid` refuses that, the error says what is `expected`.
    pub fn text_matching(&self, expected: &str, is_valid: fn(&str) -> bool) -> Result<String> {
        self.parse(expected, |text| is_valid(text).then(|| text.to_owned()))
    }

    /// Reads a string, trims it and parses it. If `parse` returns `None`, the error says what is
    /// `expected`.
    pub fn parse<T>(&self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let parsed = self.text_if_string()?.and_then(|text| parse(text.trim()));
        parsed.ok_or_else(|| self.expected(expected))
    }

    /// Reads a path. A relative one starts at the directory of the file in which it is written.
    pub fn path(&self) -> Result<PathBuf> {
        let path = self.text_matching("a path", |path| !path.is_empty())?;
        let field = self
            .node
            .as_str()
            .and_then(|written| written.strip_prefix("${each.")?.strip_suffix('}'));
        let without_default = field.and_then(|field| field.split(":-").next());
        let of_entry = without_default
            .zip(self.entry)
            .and_then(|(field, entry)| entry.field(field).ok());
        let document = of_entry.map_or(self.document, |value| value.document);
        Ok(document.directory().join(path))
    }

    /// Reads a boolean. It may be written as a string, which is the only place for a variable.
    pub fn boolean(&self) -> Result<bool> {
        match self.node.as_bool() {
            Some(flag) => Ok(flag),
            None => self.parse("true or false", |text| text.parse().ok()),
        }
    }

    /// Reads a whole number, 0 or more. It may be written as a string.
    pub fn count(&self) -> Result<u64> {
        if let Some(number) = self.node.as_integer()
            && let Ok(count) = u64::from_str_radix(number.as_str(), number.radix())
        {
            return Ok(count);
        }
        self.parse("a whole number, 0 or more", |text| text.parse().ok())
    }

    /// Reads a whole number, 1 or more. It may be written as a string.
    pub fn positive_count(&self) -> Result<u64> {
        match self.count() {
            Ok(count) if count > 0 => Ok(count),
            _ => Err(self.expected("a whole number, 1 or more")),
        }
    }

    /// Reads a duration like `"30s"`. It may be zero.
    pub fn duration(&self) -> Result<Duration> {
        self.parse(
            "a duration like \"250ms\", \"30s\" or \"10h\"",
            parse_duration,
        )
    }

    /// Reads a size like `"64MiB"`. It may not be zero.
    pub fn size(&self) -> Result<ByteSize> {
        self.parse("a size like \"64MiB\"", |text| {
            let size = text.parse::<ByteSize>().ok();
            size.filter(|size| size.as_u64() > 0)
        })
    }

    /// Reads one of the names in `choices`, in any letter case, and returns the value beside it.
    pub fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let names = choices.iter().map(|(name, _)| name);
        if let Shape::Choice(declared) = self.shape {
            debug_assert!(declared.iter().eq(names.clone()));
        }
        let quoted: Vec<_> = names.map(|name| format!("{name:?}")).collect();
        self.parse(&format!("one of {}", quoted.join(", ")), |text| {
            choices
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(text))
                .map(|(_, choice)| *choice)
        })
    }

    /// Reads the name of a table elsewhere in the file, which must be among the `known` ones.
    /// `noun` says what such a table defines, such as "sink".
    pub fn name_among<'n>(
        &self,
        noun: &str,
        known: impl Iterator<Item = &'n str> + Clone,
    ) -> Result<String> {
        let name = self.text()?;
        let is_known = known.clone().any(|other| other == name);
        if !is_known {
            let hint = suggestion(&name, known);
            return Err(self
                .span
                .error(format!("there is no [{noun}s.{name}]{hint}")));
        }
        Ok(name)
    }

    /// Returns the elements of a list. Any other value counts as a list of one.
    pub fn list(&self) -> Vec<ConfigValue<'a>> {
        match self.node {
            DeValue::Array(nodes) => nodes
                .iter()
                .map(|node| ConfigValue {
                    entry: self.entry,
                    ..self.document.child(&self.span, "", node, Shape::Any)
                })
                .collect(),
            _ => vec![self.clone()],
        }
    }

    /// Reads each element of [`list`](Self::list) with `read`.
    pub fn list_of<T>(&self, read: impl FnMut(&ConfigValue<'a>) -> Result<T>) -> Result<Vec<T>> {
        self.list().iter().map(read).collect()
    }

    /// Reads a table. A string in its place may be a credential, so the error does not quote it.
    pub fn table(&self) -> Result<ConfigTable<'a>> {
        match self.node {
            DeValue::Table(entries) => {
                let mut table =
                    ConfigTable::new(self.document, entries, self.span.clone(), self.shape);
                table.entry = self.entry;
                Ok(table)
            }
            DeValue::String(_) => Err(self.span.error("expected a table, found a string")),
            _ => Err(self.expected("a table")),
        }
    }

    /// Reads tables like `[sources.NAME]`, and checks the name and the size of each.
    pub(super) fn named_tables(&self) -> Result<NamedTables<'a>> {
        let mut tables = Vec::new();
        for (name, value) in self.table()?.entries() {
            value.check(
                value.node.is_table(),
                "expected a table with a name of its own, like [sources.orders]",
            )?;
            value.check(is_table_name(name), NAME_RULE)?;
            let table = value.table()?;
            limits::check_table(&table)?;
            tables.push((name, table));
        }
        Ok(tables)
    }

    /// Reads any value as JSON. Numbers keep their digits, and a TOML time becomes a string.
    pub fn json(&self) -> Result<Json> {
        match self.node {
            DeValue::String(_) => Ok(Json::of(&self.text()?)),
            DeValue::Datetime(time) => Ok(Json::of(&time.to_string())),
            DeValue::Boolean(flag) => self.json_literal(flag.to_string()),
            DeValue::Integer(number) => {
                match i128::from_str_radix(number.as_str(), number.radix()) {
                    Ok(integer) => self.json_literal(integer.to_string()),
                    Err(_) => self.json_literal(number.to_string()),
                }
            }
            DeValue::Float(number) => {
                self.json_literal(number.as_str().trim_start_matches('+').to_owned())
            }
            DeValue::Array(_) => Ok(Json::of(&self.list_of(Self::json)?)),
            DeValue::Table(_) => {
                let mut members = IndexMap::new();
                for (name, value) in self.table()?.entries() {
                    members.insert(name, value.json()?);
                }
                Ok(Json::of(&members))
            }
        }
    }

    /// Returns a hash that changes when the value is written differently. It expands no variable.
    pub(super) fn written_digest(&self) -> u64 {
        written_digest(self.node)
    }

    /// Parses the text of a number or a boolean. JSON lacks some of TOML's numbers, such as `inf`.
    fn json_literal(&self, text: String) -> Result<Json> {
        Json::parse(text).map_err(|_| self.expected("a number that JSON can hold"))
    }
}

fn written_digest(node: &DeValue) -> u64 {
    match node {
        DeValue::Array(nodes) => {
            let digests = nodes.iter().map(|node| written_digest(node.get_ref()));
            digest(("list", digests.collect::<Vec<_>>()))
        }
        DeValue::Table(nodes) => {
            let digests = nodes
                .iter()
                .map(|(name, node)| (name.get_ref(), written_digest(node.get_ref())));
            digest(("table", digests.collect::<Vec<_>>()))
        }
        scalar => digest(format!("{scalar:?}")),
    }
}

fn parse_duration(text: &str) -> Option<Duration> {
    // `5M` would be five months to the library, and is five minutes to most who type it.
    let mut units = text.split(|c: char| !c.is_alphabetic());
    if units.any(|unit| unit == "M") {
        return None;
    }
    let duration = humantime::parse_duration(text).ok();
    duration.filter(|duration| *duration <= MAX_DURATION)
}

/// Returns whether a table or an entry may have this name.
pub(super) fn is_table_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    !name.is_empty() && !name.starts_with('.') && name.chars().all(is_allowed)
}
