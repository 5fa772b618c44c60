//! CSV as a list of objects of strings, as spreadsheets save it.

use csv::{ReaderBuilder, StringRecord};
use jaq_json::Val;
use poller_sdk::{Result, bail, ensure};

/// Ends the text. If the last record is not this, a quote was never closed.
const END: &str = "\u{0}";

pub fn read(text: &str) -> Result<Val> {
    let (delimiter, text) = match text.strip_prefix("sep=").and_then(|rest| rest.split_once('\n')) {
        Some((named, rest)) if named.trim_end_matches('\r').len() == 1 => {
            (named.as_bytes()[0], rest)
        }
        _ => (delimiter(text), text),
    };
    let ended = format!("{text}\n{END}");
    let mut records = records(&ended, delimiter).collect::<Result<Vec<_>, _>>()?;
    ensure!(records.pop().is_some_and(|last| last == vec![END]), "a quote is never closed");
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

/// The one that gives the heading most columns; the comma if there is a tie.
fn delimiter(text: &str) -> u8 {
    let columns = |delimiter: &u8| {
        records(text, *delimiter).flatten().next().map_or(0, |heading| heading.len())
    };
    [b'|', b';', b'\t', b','].into_iter().max_by_key(columns).unwrap_or(b',')
}

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let reader = ReaderBuilder::new()
        .delimiter(delimiter)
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
