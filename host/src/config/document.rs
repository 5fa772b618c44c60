//! The TOML file and its tables. Everything read from it knows its line.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::kinds::Kinds;
use super::shape::Shape;
use super::value::ConfigValue;
use super::{Environment, Purpose, ROOT, digest};
use crate::base::text::suggestion;
use crate::model::span::Span;

pub struct Document<'a> {
    pub path: &'a Path,
    pub kinds: &'a Kinds,
    name: Arc<str>,
    line_starts: Vec<usize>,
    root: DeTable<'a>,
    pub purpose: Purpose,
    pub environment: Environment<'a>,
}

impl<'a> Document<'a> {
    pub fn parse(
        text: &'a str,
        path: &'a Path,
        purpose: Purpose,
        environment: Environment<'a>,
        kinds: &'a Kinds,
    ) -> Result<Self> {
        let mut document = Self {
            path,
            kinds,
            name: path.display().to_string().into(),
            line_starts: [0]
                .into_iter()
                .chain(text.match_indices('\n').map(|(at, _)| at + 1))
                .collect(),
            root: DeTable::default(),
            purpose,
            environment,
        };
        document.root = DeTable::parse(text)
            .map(Spanned::into_inner)
            .map_err(|error| {
                let at = error.span().map_or(0, |span| span.start);
                let span = document.span(at, String::new());
                let column = text
                    .get(document.line_starts[span.line - 1]..at)
                    .map_or(0, |start| start.chars().count());
                span.error(format!(
                    "not valid TOML at column {}: {}",
                    column + 1,
                    error.message()
                ))
            })?;
        Ok(document)
    }

    pub fn root(&self) -> ConfigTable<'_> {
        ConfigTable::new(self, &self.root, self.span(0, String::new()), ROOT)
    }

    /// Paths in the config are relative to this.
    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub fn span(&self, offset: usize, key: String) -> Span {
        Span {
            file: self.name.clone(),
            line: self.line_starts.partition_point(|&start| start <= offset),
            key,
        }
    }

    pub fn child<'d>(
        &'d self,
        parent: &Span,
        name: &str,
        node: &'d Spanned<DeValue<'d>>,
        shape: Shape,
    ) -> ConfigValue<'d> {
        let key = [parent.key.as_str(), name]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>();
        ConfigValue {
            document: self,
            node: node.get_ref(),
            shape,
            span: self.span(node.span().start, key.join(".")),
        }
    }
}

/// A table that refuses the keys which its shape does not have.
pub struct ConfigTable<'a> {
    document: &'a Document<'a>,
    entries: &'a DeTable<'a>,
    pub span: Span,
    shape: Shape,
    /// The keys that were asked for. They are those of `shape`, or the parser has a bug.
    known: Vec<&'static str>,
}

impl<'a> ConfigTable<'a> {
    pub fn new(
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
            known: Vec::new(),
        }
    }

    pub fn get(&mut self, key: &'static str) -> Option<ConfigValue<'a>> {
        self.known.push(key);
        Some(
            self.document
                .child(&self.span, key, self.entries.get(key)?, self.shape_of(key)),
        )
    }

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

    /// For tables whose keys are the user's own.
    pub fn entries(&self) -> impl Iterator<Item = (&'a str, ConfigValue<'a>)> {
        self.entries.iter().map(|(name, node)| {
            let name: &str = name.get_ref();
            (
                name,
                self.document
                    .child(&self.span, name, node, self.shape_of(name)),
            )
        })
    }

    /// Call it before reporting a missing key, which may be there but misspelt.
    pub fn finish(&self) -> Result<()> {
        let kind = self.kind();
        let declared = || {
            self.shape
                .keys(kind.as_deref(), self.document.kinds)
                .map(|key| key.0)
                .chain(kind.is_some().then_some("kind"))
        };
        debug_assert_eq!(
            BTreeSet::from_iter(declared()),
            BTreeSet::from_iter(self.known.iter().copied())
        );
        let Some(unknown) = self
            .entries
            .keys()
            .find(|name| declared().all(|key| key != name.get_ref()))
        else {
            return Ok(());
        };
        let span = self
            .document
            .span(unknown.span().start, self.span.key.clone());
        let name = unknown.get_ref();
        Err(span.error(format!(
            "unknown key `{name}`{}",
            suggestion(name, self.known.iter().copied())
        )))
    }

    pub fn kind(&self) -> Option<String> {
        let node = self
            .entries
            .get("kind")
            .filter(|_| matches!(self.shape, Shape::Kinds(_)))?;
        Some(
            self.document
                .child(&self.span, "kind", node, Shape::Text)
                .text()
                .ok()?
                .trim()
                .into(),
        )
    }

    fn shape_of(&self, key: &str) -> Shape {
        self.shape
            .of_member(self.kind().as_deref(), key, self.document.kinds)
    }

    /// Changes when anything in the table does, or a variable that it uses.
    pub fn digest(&self) -> u64 {
        digest(Vec::from_iter(
            self.entries()
                .map(|(name, value)| (name, value.json().ok())),
        ))
    }

    /// This table, but at the line of `key` if it has that.
    pub fn span_of(&self, key: &str) -> Span {
        let at =
            |node: &Spanned<DeValue>| self.document.span(node.span().start, self.span.key.clone());
        self.entries.get(key).map_or_else(|| self.span.clone(), at)
    }

    pub fn require<T>(&self, key: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| self.span.error(format!("`{key}` is missing")))
    }
}
