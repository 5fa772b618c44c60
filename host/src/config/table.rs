//! A [`ConfigTable`] is one table of the config. It hands out its keys as [`ConfigValue`]s, and
//! refuses any key that its [`Shape`] does not declare.

use std::collections::BTreeSet;
use std::fmt::Display;

use anyhow::{Error, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::document::Document;
use super::entries::{EACH, Entry};
use super::shape::Shape;
use super::value::ConfigValue;
use super::{Purpose, digest};
use crate::base::text::suggestion;
use crate::model::span::Span;

/// Tables like `[sources.NAME]`, each with its name.
pub type NamedTables<'a> = Vec<(&'a str, ConfigTable<'a>)>;

/// A table that is being read. Ask it for every declared key, then call [`finish`](Self::finish).
#[derive(Clone)]
pub struct ConfigTable<'a> {
    document: &'a Document<'a>,
    entries: &'a DeTable<'a>,
    pub span: Span,
    shape: Shape,
    /// The entry that `${each.…}` stands for, if the table is read for a copy.
    pub(super) entry: Option<Entry<'a>>,
    /// The keys that were asked for. They are those of `shape`, or the parser has a bug.
    requested_keys: Vec<&'static str>,
}

impl<'a> ConfigTable<'a> {
    pub(super) fn new(
        document: &'a Document<'a>,
        entries: &'a DeTable<'a>,
        span: Span,
        shape: Shape,
    ) -> Self {
        Self {
            document,
            entries,
            span,
            shape,
            entry: None,
            requested_keys: Vec::new(),
        }
    }

    /// Returns the table, to be read for the copy of one entry.
    pub(super) fn for_entry(&self, entry: Entry<'a>) -> Self {
        Self {
            entry: Some(entry),
            ..self.clone()
        }
    }

    /// Returns what the config is read for.
    pub fn purpose(&self) -> Purpose {
        self.document.reading.purpose
    }

    /// Returns the value of an environment variable that stands in for a key, unless it is empty.
    #[cfg(feature = "aws")]
    pub fn variable(&self, name: &str) -> Option<String> {
        let value = (self.document.reading.environment)(name).ok()?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// Fails with `message`, at this table's line, unless `is_valid`.
    pub(super) fn check(&self, is_valid: bool, message: impl Display) -> Result<()> {
        if is_valid {
            Ok(())
        } else {
            Err(self.span.error(message))
        }
    }

    /// Returns the value of a key, without counting as having asked for it.
    pub(super) fn peek(&self, key: &str) -> Option<ConfigValue<'a>> {
        Some(self.member(key, self.entries.get(key)?))
    }

    fn member(&self, key: &str, node: &'a Spanned<DeValue<'a>>) -> ConfigValue<'a> {
        ConfigValue {
            entry: self.entry,
            ..self
                .document
                .child(&self.span, key, node, self.shape_of(key))
        }
    }

    /// Returns the name under which the table's limits count. A connection's copies each have their own.
    pub(super) fn limit_owner(&self) -> String {
        match self.entry {
            Some(entry) if entry.is_of_connection => entry.copy_of(self.span.key()),
            _ => self.span.key().into(),
        }
    }

    /// Asks for a declared key, and returns its value if the table has one.
    pub fn get(&mut self, key: &'static str) -> Option<ConfigValue<'a>> {
        self.requested_keys.push(key);
        self.peek(key)
    }

    /// Asks for a declared key, and returns what `parse` makes of its value if the table has one.
    pub fn read<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&ConfigValue<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.get(key) else {
            return Ok(None);
        };
        match parse(&value) {
            // A placeholder is no duration or size; offline, the default serves as well.
            Err(_) if value.has_placeholder() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Reads the required key `kind`, and returns the one of `kinds` that it names.
    pub(super) fn read_kind<'k, K>(
        &mut self,
        kinds: &'k [K],
        name_of: fn(&K) -> &'static str,
    ) -> Result<&'k K> {
        let choices: Vec<_> = kinds.iter().map(|kind| (name_of(kind), kind)).collect();
        let kind = self.read("kind", |value| value.one_of(&choices))?;
        self.require("kind", kind)
    }

    /// Returns every key with its value. This is for tables whose keys are the user's own.
    pub fn entries(&self) -> impl Iterator<Item = (&'a str, ConfigValue<'a>)> {
        self.entries.iter().map(|(name, node)| {
            let name: &str = name.get_ref();
            (name, self.member(name, node))
        })
    }

    /// Returns what [`Self::entries`] does, without `each`. No copy depends on the other entries.
    pub(super) fn entries_but_each(&self) -> impl Iterator<Item = (&'a str, ConfigValue<'a>)> {
        self.entries().filter(|(name, _)| *name != EACH)
    }

    /// Fails if the table has a key that is not declared. Call it before reporting a missing key,
    /// which may be there but misspelt.
    pub fn finish(&self) -> Result<()> {
        debug_assert_eq!(
            self.declared_keys(),
            self.requested_keys.iter().copied().collect()
        );
        for key in self.entries.keys() {
            let name: &str = key.get_ref();
            if !self.requested_keys.contains(&name) {
                let hint = suggestion(name, self.requested_keys.iter().copied());
                let span = self.span_at(key.span().start);
                return Err(span.error(format!("unknown key `{name}`{hint}")));
            }
        }
        Ok(())
    }

    /// Returns what was read for a required key, or the error that the key is missing.
    pub fn require<T>(&self, key: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| self.missing_key_error(key))
    }

    /// Returns the error for a required key that the table lacks.
    pub(super) fn missing_key_error(&self, key: &str) -> Error {
        self.span.error(format!("`{key}` is missing"))
    }

    /// Returns the table's span, but at the line of `key` if the table has that key.
    pub fn span_of(&self, key: &str) -> Span {
        match self.entries.get(key) {
            Some(node) => self.span_at(node.span().start),
            None => self.span.clone(),
        }
    }

    /// Returns the unchecked text of `kind`, if this is a table whose `kind` decides its keys.
    pub(super) fn kind(&self) -> Option<String> {
        if !matches!(self.shape, Shape::Kinds(_)) {
            return None;
        }
        let node = self.entries.get("kind")?;
        let mut value = self.document.child(&self.span, "kind", node, Shape::Text);
        value.entry = self.entry;
        let text = value.text().ok()?;
        Some(text.trim().into())
    }

    /// Returns a hash that changes when anything in the table does, or a variable that it uses.
    pub(super) fn digest(&self) -> u64 {
        let entries: Vec<_> = self
            .entries_but_each()
            .map(|(name, value)| (name, value.json().ok()))
            .collect();
        digest(entries)
    }

    /// Returns a hash that changes when the table is written differently, or moves to another file.
    pub(super) fn written_digest(&self) -> u64 {
        let entries = self.entries_but_each();
        let entries: Vec<_> = entries
            .map(|(name, value)| (name, value.written_digest()))
            .collect();
        digest((&self.span.file, &self.span.key, entries))
    }

    fn declared_keys(&self) -> BTreeSet<&'static str> {
        let kind = self.kind();
        let keys = self
            .shape
            .keys(kind.as_deref(), self.document.reading.kinds);
        let mut names: BTreeSet<_> = keys.map(|key| key.name()).collect();
        if kind.is_some() {
            names.insert("kind");
        }
        names
    }

    fn shape_of(&self, key: &str) -> Shape {
        let kind = self.kind();
        self.shape
            .of_member(kind.as_deref(), key, self.document.reading.kinds)
    }

    fn span_at(&self, offset: usize) -> Span {
        self.document.span(offset, self.span.key.clone())
    }
}
