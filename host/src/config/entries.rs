//! Reads `each` into a list of [`EntryOrigin`]s. Each of those gives an [`Entry`], whose values one
//! copy of a source or a connection sees as `${each.…}`.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use toml::de::DeValue;

use super::document::Document;
use super::files::FilesOfEntry;
use super::shape::{ConfigKey, Shape};
use super::table::ConfigTable;
use super::value::{ConfigValue, NAME_RULE, is_table_name};
use super::{files, limits};
use crate::base::text::suggestion;
use crate::model::ids::copy_name;

/// The name of the key, which sources and connections have.
pub const EACH: &str = "each";

/// The declaration of that key.
pub const KEYS: &[ConfigKey] = &[ConfigKey(
    EACH,
    Shape::Any,
    "Makes a copy for each entry: of a list, of a table, or each file that a pattern matches.",
)];

/// The values for one copy.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub name: &'a str,
    pub fields: Fields<'a>,
    /// Whether `each` is a connection's, so that the copy has limits and tokens of its own.
    pub is_of_connection: bool,
    pub files: &'a FilesOfEntry,
}

/// What an [`Entry`] has besides its name.
#[derive(Clone, Copy)]
pub enum Fields<'a> {
    Table(&'a ConfigTable<'a>),
    /// It has no fields that can be used here, for this reason.
    None(&'static str),
    /// It is made up, to check a definition, and has a placeholder for any field.
    Placeholders,
}

impl<'a> Fields<'a> {
    fn of(table: &'a ConfigTable<'a>) -> Result<Self> {
        limits::check_table(table)?;
        if let Some(name) = table.peek("name") {
            let message = "`${each.name}` is the entry's own name, so call this something else";
            return Err(name.span.error(message));
        }
        Ok(Self::Table(table))
    }
}

impl<'a> Entry<'a> {
    /// Returns an entry to check a definition with.
    pub fn made_up(is_of_connection: bool, files: &'a FilesOfEntry) -> Self {
        Self {
            name: "example",
            fields: Fields::Placeholders,
            is_of_connection,
            files,
        }
    }

    /// Returns the name of this entry's copy of a source or a connection.
    pub fn copy_of(&self, definition: &str) -> String {
        copy_name(definition, self.name)
    }

    /// Returns the value of a field, or the reason why there is none.
    pub fn field(&self, name: &str) -> Result<ConfigValue<'a>> {
        let table = match self.fields {
            Fields::Table(table) => table,
            Fields::None(reason) => bail!("there is no `${{each.{name}}}`: {reason}"),
            Fields::Placeholders => bail!("there is no entry"),
        };
        let Some(mut value) = table.peek(name) else {
            let names = table.entries().map(|(name, _)| name).chain(["name"]);
            bail!(
                "the entry has no `{name}` for `${{each.{name}}}`{}",
                suggestion(name, names)
            );
        };
        value.entry = Some(Entry {
            fields: Fields::None("an entry's own values can use only `${each.name}`"),
            ..*self
        });
        Ok(value)
    }
}

/// Where one entry is written.
pub struct EntryOrigin<'a> {
    pub name: String,
    place: Place<'a>,
}

enum Place<'a> {
    /// It is an element of a list, or a member of a table.
    Inline(Box<ConfigValue<'a>>),
    File(PathBuf),
}

/// Returns the entries of `each`, in their order. It fails if there are none, or two of one name.
pub fn list<'a>(each: &ConfigValue<'a>) -> Result<Vec<EntryOrigin<'a>>> {
    let origins = match each.node {
        DeValue::String(_) => {
            let paths = each.document.reading.files.matching(each)?;
            paths.into_iter().map(EntryOrigin::of_file).collect()
        }
        DeValue::Array(_) => each.list_of(EntryOrigin::of_element)?,
        DeValue::Table(_) => {
            let table = each.table()?;
            table
                .entries()
                .map(EntryOrigin::of_member)
                .collect::<Result<Vec<_>>>()?
        }
        _ => {
            return Err(each.expected(
                "a list of names, a table of entries, or a pattern like \"shops/*.toml\"",
            ));
        }
    };
    each.check(!origins.is_empty(), "there is no entry")?;
    let mut by_name = HashMap::with_capacity(origins.len());
    for origin in &origins {
        if let Some(first) = by_name.insert(&origin.name, origin) {
            return Err(each.span.error(format!(
                "two entries have the name `{}`: {} and {}",
                origin.name,
                first.describe_place(),
                origin.describe_place()
            )));
        }
    }
    Ok(origins)
}

impl<'a> EntryOrigin<'a> {
    fn of_file(path: PathBuf) -> Self {
        Self {
            name: path
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            place: Place::File(path),
        }
    }

    fn of_element(value: &ConfigValue<'a>) -> Result<Self> {
        let advice = "for other values, use a table, like `each = { eu = { path = \"a/b\" } }`";
        let is_scalar = value.node.is_str() || value.node.is_integer();
        value.check(is_scalar, format_args!("a list has only names; {advice}"))?;
        let name = value.json()?.plain_text().into_owned();
        value.check(
            !name.contains('*'),
            "a pattern stands without brackets, like `each = \"shops/*.toml\"`",
        )?;
        value.check(is_table_name(&name), format_args!("{NAME_RULE}; {advice}"))?;
        Ok(Self {
            name,
            place: Place::Inline(value.clone().into()),
        })
    }

    fn of_member((name, value): (&str, ConfigValue<'a>)) -> Result<Self> {
        let example = "expected a table for each entry, like `each = { eu = { token = \"…\" } }`";
        value.check(value.node.is_table(), example)?;
        value.check(is_table_name(name), NAME_RULE)?;
        Ok(Self {
            name: name.into(),
            place: Place::Inline(value.into()),
        })
    }

    /// Returns whether the entry has a file of its own.
    pub fn is_file(&self) -> bool {
        matches!(self.place, Place::File(_))
    }

    /// Returns the entry's file, or the file and the line on which it is written.
    pub fn describe_place(&self) -> String {
        match &self.place {
            Place::Inline(value) => value.span.describe_line(),
            Place::File(path) => path.display().to_string(),
        }
    }

    /// Returns a hash that changes when the entry does. A file is noted for `--watch`, but not read.
    pub fn digest(&self, document: &Document) -> u64 {
        match &self.place {
            Place::Inline(value) => value.written_digest(),
            Place::File(path) => document.reading.files.note_entry(path),
        }
    }

    /// Reads the entry, and calls `visit` with it. `document` is the one that has `each`.
    pub fn with_entry<T>(
        &self,
        document: &Document,
        is_of_connection: bool,
        files: &FilesOfEntry,
        visit: impl FnOnce(Entry) -> Result<T>,
    ) -> Result<T> {
        let (text, own_document, table);
        let fields = match &self.place {
            Place::Inline(value) if value.node.is_table() => {
                table = value.table()?;
                Fields::of(&table)?
            }
            Place::Inline(_) => Fields::None("the entries of a list have only `${each.name}`"),
            Place::File(path) => {
                ensure!(is_table_name(&self.name), NAME_RULE);
                text = files::read_toml(path)?;
                own_document = document.parse_other(&text, path)?;
                table = own_document.root(Shape::Any);
                Fields::of(&table)?
            }
        };
        visit(Entry {
            name: &self.name,
            fields,
            is_of_connection,
            files,
        })
    }
}
