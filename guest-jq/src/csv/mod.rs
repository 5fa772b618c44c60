//! Parses CSV, as spreadsheets save it, into an array of objects of strings.
//!
//! The config gives a [`Dialect`], and `detect` takes what that leaves open from the file. The
//! result is the [`Syntax`] by which the file's [`Table`] is cut into records. If a file can be
//! read in two ways, the error names the config key that decides.

mod detect;

use std::collections::HashSet;

use csv::{ReaderBuilder, StringRecord};

use poller_sdk::{Page, Result, ensure};
use serde::Deserialize;

use crate::json;

const DEFAULT_QUOTE: u8 = b'"';
const SKIP_ADVICE: &str = "If there are lines above the heading, count them in `csv.skip`";

/// The source's `csv` table, which the host has validated.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Dialect {
    delimiter: Option<u8>,
    quote: Option<Quote>,
    /// The number of lines to drop from the start of the file.
    skip: usize,
    /// The column names for a file that has no header row.
    columns: Option<Vec<String>>,
}

/// The setting `csv.quote`.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Quote {
    /// The file has no quoting, so a quote is ordinary text.
    None,
    Byte(u8),
}

/// How one file is cut into fields.
#[derive(Clone, Copy)]
struct Syntax {
    delimiter: u8,
    quote: Option<u8>,
}

/// The text of a file, without the lines that are skipped at its start.
#[derive(Clone, Copy)]
struct Table<'a> {
    text: &'a str,
    /// The number of lines before `text`, which the line numbers in messages include.
    skipped_lines: usize,
}

/// Returns a JSON array with one object for each row of `text`, which is the body of `page`.
pub fn to_json(text: &str, page: &Page, dialect: &Dialect) -> Result<Vec<u8>> {
    // Almost any text is valid CSV of one column, so an error page would pass for data.
    ensure!(
        !detect::is_other_content(text, page, dialect),
        "it is markup or JSON, or a message"
    );
    let mut table = Table {
        text,
        skipped_lines: 0,
    };
    table.skip_lines(dialect.skip)?;
    let sep_delimiter = detect::sep_line_delimiter(table.text);
    if sep_delimiter.is_some() {
        table.skip_lines(1)?;
    }
    let delimiter = match dialect.delimiter.or(sep_delimiter) {
        Some(delimiter) => delimiter,
        None => detect::delimiter(table.text, page, dialect)?,
    };
    let mut syntax = Syntax {
        delimiter,
        quote: dialect.quote_byte(),
    };
    let unpadded = detect::remove_padding(table.text, syntax, dialect);
    table.text = &unpadded;
    syntax.quote = detect::quote(table, syntax, dialect)?;

    let mut records = Vec::new();
    if let Some(names) = &dialect.columns {
        records.push(StringRecord::from(names.clone()));
    }
    for record in syntax.records(table.text) {
        records.push(record?);
    }
    to_objects(&records, table)
}

impl Dialect {
    /// Returns the quote that the config states or defaults to, or `None` for no quoting.
    fn quote_byte(&self) -> Option<u8> {
        match self.quote {
            Some(Quote::None) => None,
            Some(Quote::Byte(quote)) => Some(quote),
            None => Some(DEFAULT_QUOTE),
        }
    }
}

impl Syntax {
    /// Returns the records of a text, without those whose fields are all blank.
    fn records(self, text: &str) -> impl Iterator<Item = csv::Result<StringRecord>> {
        let reader = ReaderBuilder::new()
            .delimiter(self.delimiter)
            .quoting(self.quote.is_some())
            .quote(self.quote.unwrap_or(DEFAULT_QUOTE))
            .has_headers(false)
            .flexible(true)
            .from_reader(text.as_bytes());
        reader.into_records().filter(|record| match record {
            Ok(record) => !record.iter().all(is_blank),
            Err(_) => true,
        })
    }
}

impl Table<'_> {
    fn skip_lines(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            ensure!(!self.text.is_empty(), "it has fewer lines than `csv.skip`");
            let line_end = self.text.find(['\r', '\n']).unwrap_or(self.text.len());
            let rest = &self.text[line_end..];
            self.text = rest
                .strip_prefix("\r\n")
                .or(rest.get(1..))
                .unwrap_or_default();
        }
        self.skipped_lines += count;
        Ok(())
    }

    /// Says where a record comes from, for a message.
    fn format_location(&self, record: &StringRecord) -> String {
        match record.position() {
            Some(position) => format!("line {}", position.line() + self.skipped_lines as u64),
            None => "`csv.columns`".into(),
        }
    }
}

/// Takes the first record as the header, and returns an object for each of the others.
fn to_objects(records: &[StringRecord], table: Table) -> Result<Vec<u8>> {
    let Some((header, rows)) = records.split_first() else {
        return Ok(b"[]".into());
    };
    let width = used_width(header, records);
    let names = column_names(header, width, table)?;
    let names_length: usize = names.iter().map(Vec::len).sum();
    let mut out =
        Vec::with_capacity(table.text.len() + rows.len() * (names_length + 2 * width + 2));
    out.push(b'[');
    for (index, row) in rows.iter().enumerate() {
        ensure!(
            row.len() >= width && row.iter().skip(width).all(is_blank),
            "{} has {} fields, and the heading in {} has {width}. {SKIP_ADVICE}; or set \
             `csv.delimiter`",
            table.format_location(row),
            row.len(),
            table.format_location(header)
        );
        if index > 0 {
            out.push(b',');
        }
        out.push(b'{');
        for (name, field) in names.iter().zip(row) {
            out.extend_from_slice(name);
            json::append_string(field, &mut out);
        }
        out.push(b'}');
    }
    out.push(b']');
    Ok(out)
}

/// Returns the number of the header's columns, without those at the end that are blank in all
/// `records`. Spreadsheets save such columns if they were once touched.
fn used_width(header: &StringRecord, records: &[StringRecord]) -> usize {
    let is_used = |column: &usize| {
        let mut fields = records.iter().filter_map(|record| record.get(*column));
        fields.any(|field| !is_blank(field))
    };
    (0..header.len()).rfind(is_used).map_or(0, |last| last + 1)
}

/// Returns the JSON that stands before the value of each of the first `width` columns. Fails if a
/// name is missing or repeated.
fn column_names(header: &StringRecord, width: usize, table: Table) -> Result<Vec<Vec<u8>>> {
    let mut names = Vec::new();
    let mut seen = HashSet::new();
    for (column, name) in header.iter().take(width).map(str::trim).enumerate() {
        // An unnamed first column is a data frame's index.
        ensure!(
            !name.is_empty() || column == 0,
            "{} is taken for the heading, and its column {} has no name. {SKIP_ADVICE}, or name \
             the columns in `csv.columns`",
            table.format_location(header),
            column + 1
        );
        let is_new = seen.insert(name);
        ensure!(
            is_new,
            "the heading has the column `{name}` twice. Name the columns in `csv.columns`, and \
             pass over the heading with `csv.skip`"
        );
        let mut prefix = if column == 0 { Vec::new() } else { vec![b','] };
        json::append_string(name, &mut prefix);
        prefix.push(b':');
        names.push(prefix);
    }
    Ok(names)
}

fn is_blank(field: &str) -> bool {
    field.chars().all(char::is_whitespace)
}
