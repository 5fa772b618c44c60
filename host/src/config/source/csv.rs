//! A source's `csv` table, which states the dialect of its files.

use std::collections::HashSet;

use anyhow::Result;

use crate::config::value::ConfigValue;
use crate::model::source::{CsvDialect, Quote};

pub(super) fn read(value: &ConfigValue) -> Result<CsvDialect> {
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
        None => Some(b'"'),
    };
    value.check(
        quote.is_none() || quote != dialect.delimiter,
        "`delimiter` and `quote` are the same",
    )?;
    table.finish().map(|()| dialect)
}

fn read_character(value: &ConfigValue) -> Result<u8> {
    let text = value.node.is_str().then(|| value.text()).transpose()?;
    match text.as_deref().map(str::as_bytes) {
        // TOML leaves the escape as it is between single quotes.
        Some(b"\\t") => Ok(b'\t'),
        Some(&[byte]) if !matches!(byte, b'\r' | b'\n') => Ok(byte),
        _ => Err(value.expected("one ASCII character, like \";\" or \"\\t\"")),
    }
}

fn read_quote(value: &ConfigValue) -> Result<Quote> {
    match value.boolean() {
        Ok(true) => Ok(Quote::Byte(b'"')),
        Ok(false) => Ok(Quote::None),
        Err(_) => read_character(value).map(Quote::Byte),
    }
}

fn read_skip(value: &ConfigValue) -> Result<u64> {
    let count = value.count()?;
    value
        .check(count <= u32::MAX.into(), "no file has that many lines")
        .map(|()| count)
}

fn read_columns(value: &ConfigValue) -> Result<Vec<String>> {
    let names: Vec<_> = value
        .list()
        .iter()
        .map(ConfigValue::text)
        .collect::<Result<_>>()?;
    let distinct: HashSet<_> = names.iter().map(|name| name.trim()).collect();
    let is_sound = !names.is_empty() && distinct.len() == names.len() && !distinct.contains("");
    value
        .check(is_sound, "expected a different name for each column")
        .map(|()| names)
}
