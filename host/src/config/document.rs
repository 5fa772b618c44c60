//! A [`Document`] is one parsed TOML file. It hands out the root [`ConfigTable`], and gives each
//! [`ConfigValue`] the [`Span`] by which an error names its line.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Error, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue, Error as TomlError};

use super::Reading;
use super::shape::Shape;
use super::table::ConfigTable;
use super::value::ConfigValue;
use crate::model::span::Span;

/// One of the config's files as a TOML tree, with everything that reading its values depends on.
pub struct Document<'a> {
    pub path: &'a Path,
    pub reading: Reading<'a>,
    /// The path as errors show it. All spans share this string.
    file_name: Arc<str>,
    /// The byte offset at which each line starts.
    line_starts: Vec<usize>,
    root: DeTable<'a>,
}

impl<'a> Document<'a> {
    /// Parses `text` as TOML. It does not look at the keys yet.
    pub fn parse(text: &'a str, path: &'a Path, reading: Reading<'a>) -> Result<Self> {
        let mut line_starts = vec![0];
        line_starts.extend(text.match_indices('\n').map(|(offset, _)| offset + 1));
        let mut document = Self {
            path,
            reading,
            file_name: path.display().to_string().into(),
            line_starts,
            root: DeTable::default(),
        };
        let root = DeTable::parse(text).map_err(|error| document.syntax_error(text, &error))?;
        document.root = root.into_inner();
        Ok(document)
    }

    /// Parses another file of the same config.
    pub fn parse_other(&self, text: &'a str, path: &'a Path) -> Result<Self> {
        Self::parse(text, path, self.reading)
    }

    /// Returns the top-level table, whose keys `shape` declares.
    pub fn root(&self, shape: Shape) -> ConfigTable<'_> {
        ConfigTable::new(self, &self.root, self.span(0, String::new()), shape)
    }

    /// Returns the directory that the paths in this file are relative to.
    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// Returns the span of `key`, at the line that holds the byte `offset`.
    pub fn span(&self, offset: usize, key: String) -> Span {
        Span {
            file: self.file_name.clone(),
            line: self.line_starts.partition_point(|&start| start <= offset),
            key,
        }
    }

    /// Returns `node` as the value of the key `name` under `parent`. An element of a list has an
    /// empty name, and so the same key as the list.
    pub fn child<'d>(
        &'d self,
        parent: &Span,
        name: &str,
        node: &'d Spanned<DeValue<'d>>,
        shape: Shape,
    ) -> ConfigValue<'d> {
        let key = match (parent.key(), name) {
            ("", key) | (key, "") => key.to_owned(),
            (parent, name) => [parent, name].join("."),
        };
        ConfigValue {
            document: self,
            node: node.get_ref(),
            shape,
            span: self.span(node.span().start, key),
            entry: None,
        }
    }

    fn syntax_error(&self, text: &str, error: &TomlError) -> Error {
        let offset = error.span().map_or(0, |range| range.start);
        let span = self.span(offset, String::new());
        let line_start = self.line_starts[span.line - 1];
        let before_error = text.get(line_start..offset).unwrap_or_default();
        let column = before_error.chars().count() + 1;
        span.error(format!(
            "not valid TOML at column {column}: {}",
            error.message()
        ))
    }
}
