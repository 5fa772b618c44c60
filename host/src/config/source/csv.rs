//! Reads a source's `csv` table into a [`CsvDialect`].

use std::collections::HashSet;

use anyhow::Result;

use crate::config::shape::{ConfigKey, Shape};
use crate::config::value::ConfigValue;
use crate::model::source::{CsvDialect, Quote};

const DEFAULT_QUOTE: u8 = b'"';

/// The keys of `csv`.
pub const CSV: Shape = Shape::Table(&[&[
    ConfigKey(
        "delimiter",
        Shape::Text,
        "The character between fields (found from the file).",
    ),
    ConfigKey(
        "quote",
        Shape::TextOr(&Shape::Boolean),
        "One character, or false if quotes are text (\").",
    ),
    ConfigKey(
        "skip",
        Shape::Count,
        "The number of lines above the header row (0).",
    ),
    ConfigKey(
        "columns",
        Shape::OneOrMany(&Shape::Text),
        "The columns' names, for a file without a heading.",
    ),
]]);

/// Reads the `csv` table.
pub fn read(value: &ConfigValue) -> Result<CsvDialect> {
    let mut table = value.table()?;
    let dialect = CsvDialect {
        delimiter: table.read("delimiter", read_character)?,
        quote: table.read("quote", read_quote)?,
        skip: table.read("skip", read_skip)?.unwrap_or(0),
        columns: table.read("columns", read_columns)?,
    };
    let quote = match dialect.quote {
        Some(Quote::None) => None,
        Some(Quote::Byte(quote)) => Some(quote),
        None => Some(DEFAULT_QUOTE),
    };
    value.check(
        quote.is_none() || quote != dialect.delimiter,
        "`delimiter` and `quote` are the same",
    )?;
    table.finish()?;
    Ok(dialect)
}

fn read_character(value: &ConfigValue) -> Result<u8> {
    let text = value.text_if_string()?;
    match text.as_deref().map(str::as_bytes) {
        // TOML leaves the escape as it is between single quotes.
        Some(b"\\t") => Ok(b'\t'),
        Some(&[byte]) if !matches!(byte, b'\r' | b'\n') => Ok(byte),
        _ => Err(value.expected("one ASCII character, like \";\" or \"\\t\"")),
    }
}

fn read_quote(value: &ConfigValue) -> Result<Quote> {
    match value.boolean() {
        Ok(true) => Ok(Quote::Byte(DEFAULT_QUOTE)),
        Ok(false) => Ok(Quote::None),
        Err(_) => read_character(value).map(Quote::Byte),
    }
}

fn read_skip(value: &ConfigValue) -> Result<u64> {
    let count = value.count()?;
    value.check(count <= u32::MAX.into(), "no file has that many lines")?;
    Ok(count)
}

fn read_columns(value: &ConfigValue) -> Result<Vec<String>> {
    let names = value.list_of(ConfigValue::text)?;
    let distinct: HashSet<_> = names.iter().map(|name| name.trim()).collect();
    let is_valid = !names.is_empty() && distinct.len() == names.len() && !distinct.contains("");
    value.check(is_valid, "expected a different name for each column")?;
    Ok(names)
}
