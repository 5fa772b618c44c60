//! One value of the config, and the types that it can be read as.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Error, Result};
use bytesize::ByteSize;
use toml::de::DeValue;

use super::document::{ConfigTable, Document};
use super::shape::Shape;
use super::variables::Expanded;
use crate::base::json::Json;
use crate::base::schedule::Backoff;
use crate::base::text::suggestion;
use crate::model::span::Span;

#[derive(Clone)]
pub struct ConfigValue<'a> {
    pub document: &'a Document<'a>,
    pub node: &'a DeValue<'a>,
    pub shape: Shape,
    pub span: Span,
}

impl<'a> ConfigValue<'a> {
    pub fn check(&self, is_right: bool, otherwise: impl Display) -> Result<()> {
        if is_right {
            Ok(())
        } else {
            Err(self.span.error(otherwise))
        }
    }

    /// Quotes a string as it is written, so never with a variable's value.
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

    pub fn expanded(&self) -> Result<Expanded> {
        let written = self
            .node
            .as_str()
            .ok_or_else(|| self.expected("a string"))?;
        Expanded::new(written, self.document).map_err(|error| self.span.error(format!("{error:#}")))
    }

    pub fn has_placeholder(&self) -> bool {
        self.expanded()
            .is_ok_and(|text| text.first_unset().is_some())
    }

    /// For what decides a hook's answer, where a placeholder would give another.
    pub fn require_variables(&self) -> Result<()> {
        self.strings().iter().try_for_each(|text| {
            text.expanded()?
                .first_unset()
                .map_or(Ok(()), |why| Err(text.span.error(why)))
        })
    }

    /// All strings in it, at any depth.
    pub fn strings(&self) -> Vec<ConfigValue<'a>> {
        match self.node {
            DeValue::String(_) => vec![self.clone()],
            DeValue::Array(_) => self.list().iter().flat_map(Self::strings).collect(),
            DeValue::Table(_) => self
                .table()
                .iter()
                .flat_map(ConfigTable::entries)
                .flat_map(|(_, value)| value.strings())
                .collect(),
            _ => Vec::new(),
        }
    }

    /// A file's content; or the string itself, if a variable has already put that there.
    pub fn pem(&self) -> Result<Vec<u8>> {
        let text = self.text()?;
        if text.contains("-----BEGIN") {
            return Ok(text.into());
        }
        // The value may be a key in some other form, so only what is written is quoted.
        let written = self
            .node
            .as_str()
            .filter(|written| written.len() < 200)
            .unwrap_or("the file");
        let content = std::fs::read(self.path()?)
            .map_err(|error| self.span.error(format!("cannot read {written}: {error}")))?;
        Ok(content
            .strip_prefix("\u{FEFF}".as_bytes())
            .unwrap_or(&content)
            .into())
    }

    pub fn text(&self) -> Result<String> {
        Ok(self.expanded()?.to_text())
    }

    /// Reads a string, and says what is `expected` if `parse` makes nothing of it.
    pub fn parse<T>(&self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let text = self.node.is_str().then(|| self.text()).transpose()?;
        text.and_then(|text| parse(text.trim()))
            .ok_or_else(|| self.expected(expected))
    }

    pub fn path(&self) -> Result<PathBuf> {
        self.parse("a path", |path| {
            (!path.is_empty()).then(|| self.document.directory().join(path))
        })
    }

    /// Also from a string, which is the only place for a variable.
    pub fn boolean(&self) -> Result<bool> {
        self.node
            .as_bool()
            .map_or_else(|| self.parse("true or false", |text| text.parse().ok()), Ok)
    }

    pub fn count(&self) -> Result<u64> {
        let integer = self
            .node
            .as_integer()
            .and_then(|number| u64::from_str_radix(number.as_str(), number.radix()).ok());
        integer.map_or_else(
            || self.parse("a whole number, 0 or more", |text| text.parse().ok()),
            Ok,
        )
    }

    pub fn positive_count(&self) -> Result<u64> {
        self.count()
            .ok()
            .filter(|count| *count > 0)
            .ok_or_else(|| self.expected("a whole number, 1 or more"))
    }

    pub fn duration(&self) -> Result<Duration> {
        const CENTURY: Duration = Duration::from_secs(100 * 366 * 24 * 3600);
        self.parse("a duration like \"250ms\", \"30s\" or \"10h\"", |text| {
            // `5M` would be five months to the library, and is five minutes to most who type it.
            let is_ambiguous = text
                .split(|c: char| !c.is_alphabetic())
                .any(|unit| unit == "M");
            humantime::parse_duration(text)
                .ok()
                .filter(|duration| !is_ambiguous && *duration <= CENTURY)
        })
    }

    pub fn size(&self) -> Result<ByteSize> {
        self.parse("a size like \"64MiB\"", |text| {
            text.parse()
                .ok()
                .filter(|size: &ByteSize| size.as_u64() > 0)
        })
    }

    pub fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        debug_assert!(
            !matches!(self.shape, Shape::Choice(names) if !names.iter().eq(choices.iter().map(|(name, _)| name)))
        );
        let names: Vec<_> = choices
            .iter()
            .map(|(name, _)| format!("{name:?}"))
            .collect();
        self.parse(&format!("one of {}", names.join(", ")), |text| {
            choices
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(text))
                .map(|(_, choice)| *choice)
        })
    }

    pub fn backoff(&self) -> Result<Backoff> {
        self.one_of(&[
            ("fixed", Backoff::Fixed),
            ("linear", Backoff::Linear),
            ("exponential", Backoff::Exponential),
        ])
    }

    /// The name of a `kind` of thing that is defined elsewhere in the file.
    pub fn name_among<'n>(
        &self,
        kind: &str,
        known: impl Iterator<Item = &'n str> + Clone,
    ) -> Result<String> {
        let name = self.text()?;
        let is_known = known.clone().any(|other| other == name);
        if !is_known {
            return Err(self.span.error(format!(
                "there is no [{kind}s.{name}]{}",
                suggestion(&name, known)
            )));
        }
        Ok(name)
    }

    /// A list, or one value for a list of one.
    pub fn list(&self) -> Vec<ConfigValue<'a>> {
        match self.node {
            DeValue::Array(nodes) => nodes
                .iter()
                .map(|node| self.document.child(&self.span, "", node, Shape::Any))
                .collect(),
            _ => vec![self.clone()],
        }
    }

    pub fn table(&self) -> Result<ConfigTable<'a>> {
        match self.node {
            DeValue::Table(entries) => Ok(ConfigTable::new(
                self.document,
                entries,
                self.span.clone(),
                self.shape,
            )),
            DeValue::String(_) => Err(self.span.error("expected a table, found a string")),
            _ => Err(self.expected("a table")),
        }
    }

    /// Tables like `[sources.NAME]`.
    pub fn named_tables(&self) -> Result<Vec<(&'a str, ConfigTable<'a>)>> {
        let named = |(name, value): (&'a str, ConfigValue<'a>)| {
            value.check(
                value.node.is_table(),
                "expected a table with a name of its own, like [sources.orders]",
            )?;
            let is_plain = !name.is_empty()
                && !name.starts_with('.')
                && name
                    .chars()
                    .all(|c| c.is_alphanumeric() || "-_.".contains(c));
            value.check(
                is_plain,
                "a name may have letters, digits, `-`, `_` and `.`",
            )?;
            super::limits::check_table(&value)?;
            Ok((name, value.table()?))
        };
        self.table()?.entries().map(named).collect()
    }

    /// Any value. Numbers keep their digits, and a TOML time becomes a string.
    pub fn json(&self) -> Result<Json> {
        let text = match self.node {
            DeValue::String(_) => return Ok(Json::of(&self.text()?)),
            DeValue::Datetime(time) => return Ok(Json::of(&time.to_string())),
            DeValue::Boolean(flag) => flag.to_string(),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.to_string(), |number| number.to_string()),
            DeValue::Float(number) => number.as_str().trim_start_matches('+').to_owned(),
            DeValue::Array(_) => {
                return Ok(Json::of(
                    &self
                        .list()
                        .iter()
                        .map(Self::json)
                        .collect::<Result<Vec<_>>>()?,
                ));
            }
            DeValue::Table(_) => {
                let table = self.table()?;
                let members = table
                    .entries()
                    .map(|(name, value)| Ok((name, value.json()?)));
                return Ok(Json::of(
                    &members.collect::<Result<indexmap::IndexMap<_, _>>>()?,
                ));
            }
        };
        Json::parse(text).map_err(|_| self.expected("a number that JSON can hold"))
    }
}
