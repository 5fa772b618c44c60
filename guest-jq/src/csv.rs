//! CSV as a list of objects of strings, as spreadsheets save it.

use std::borrow::Cow;

use csv::{ReaderBuilder, StringRecord};
use jaq_json::Val;
use poller_sdk::{Result, bail, ensure};

pub fn read(text: &str) -> Result<Val> {
    let (delimiter, text) = match text.strip_prefix("sep=").and_then(|rest| rest.split_once('\n')) {
        Some((named, rest)) if named.trim_end_matches('\r').len() == 1 => {
            (named.as_bytes()[0], rest)
        }
        _ => (delimiter(text), text),
    };
    let text = without_padding(text, delimiter);
    let stray = stray_quote(&text, delimiter);
    // Tab-separated files often have no quoting at all.
    if let Some(at) = stray.filter(|_| delimiter != b'\t') {
        bail!(
            "a quote in line {} is never closed, or has text after its end",
            text[..at].matches('\n').count() + 1
        );
    }
    let records = records(&text, delimiter, stray.is_none()).collect::<Result<Vec<_>, _>>()?;
    let Some((heading, rows)) = records.split_first() else { return Ok(Val::from_iter([])) };

    // Spreadsheets save columns that were once touched, with no name and nothing in them.
    let is_used = |column: &usize| {
        records.iter().any(|record| record.get(*column).is_some_and(|cell| !cell.trim().is_empty()))
    };
    let width = (0..heading.len()).rfind(is_used).map_or(0, |last| last + 1);
    let names: Vec<_> = heading.iter().take(width).map(str::trim).collect();
    let mut seen = std::collections::HashSet::new();
    for (column, name) in names.iter().enumerate() {
        // An unnamed first column is a data frame's index.
        ensure!(
            !name.is_empty() || column == 0,
            "line {} is taken for the heading, and its column {} has no name",
            line(heading),
            column + 1
        );
        ensure!(seen.insert(name), "the heading has the column `{name}` twice");
    }
    let names: Vec<_> = names.into_iter().map(|name| Val::from(name.to_owned())).collect();
    let object = |row: &StringRecord| {
        if row.len() < width || row.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
            bail!(
                "line {} has {} fields, and the heading on line {} has {width}",
                line(row),
                row.len(),
                line(heading)
            );
        }
        Ok(Val::obj(
            names.iter().cloned().zip(row.iter().map(|cell| Val::from(cell.to_owned()))).collect(),
        ))
    };
    rows.iter().map(object).collect()
}

/// Where a quoted field starts that does not end as one must. The library would read on, and
/// swallow the rows after it.
fn stray_quote(text: &str, delimiter: u8) -> Option<usize> {
    let bytes = text.as_bytes();
    let is_edge =
        |byte: Option<&u8>| byte.is_none_or(|byte| [delimiter, b'\r', b'\n'].contains(byte));
    let (mut at, mut opened) = (0, None);
    while at < bytes.len() {
        match (bytes[at], opened) {
            (b'"', None) if is_edge(bytes[..at].last()) => opened = Some(at),
            (b'"', Some(_)) if bytes.get(at + 1) == Some(&b'"') => at += 1,
            (b'"', Some(_)) if is_edge(bytes.get(at + 1)) => opened = None,
            (b'"', Some(_)) => break,
            _ => {}
        }
        at += 1;
    }
    opened
}

/// For a file that has a space after every delimiter, as its heading shows. In any other, spaces are data.
fn without_padding(text: &str, delimiter: u8) -> Cow<'_, str> {
    let heading = records(text, delimiter, true).flatten().next().unwrap_or_default();
    if heading.len() < 2 || !heading.iter().skip(1).all(|name| name.starts_with(' ')) {
        return text.into();
    }
    let (mut is_quoted, mut follows_delimiter) = (false, false);
    let is_kept = |c: &char| {
        is_quoted ^= *c == '"';
        let is_padding = follows_delimiter && *c == ' ';
        follows_delimiter = is_padding || (!is_quoted && *c == char::from(delimiter));
        !is_padding
    };
    text.chars().filter(is_kept).collect()
}

/// The one that gives the heading most columns; the comma if there is a tie.
fn delimiter(text: &str) -> u8 {
    let columns = |delimiter: &u8| {
        records(text, *delimiter, true).flatten().next().map_or(0, |heading| heading.len())
    };
    [b'|', b';', b'\t', b','].into_iter().max_by_key(columns).unwrap_or(b',')
}

fn records(
    text: &str,
    delimiter: u8,
    has_quotes: bool,
) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .quoting(has_quotes)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    reader.into_records().filter(|record| {
        !record.as_ref().is_ok_and(|record| record.iter().all(|cell| cell.trim().is_empty()))
    })
}

fn line(record: &StringRecord) -> u64 {
    record.position().map_or(0, csv::Position::line)
}
