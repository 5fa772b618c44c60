//! CSV as a list of objects of strings, as spreadsheets save it.
//!
//! What the config's [`Dialect`] leaves open is taken from the file. Where the file can be read in two
//! ways, the error names the key that decides.

use std::borrow::Cow;

use csv::{ReaderBuilder, StringRecord};
use jaq_json::Val;
use poller_sdk::{Result, bail, ensure};
use serde::Deserialize;

const DELIMITERS: [u8; 4] = [b'|', b';', b'\t', b','];
/// This many records are looked at to find the delimiter.
const SAMPLE: usize = 50;
const SKIP_ADVICE: &str = "If there are lines above the heading, count them in `csv.skip`";

/// The source's `csv` table. The host has checked it.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Dialect {
    pub delimiter: Option<u8>,
    quote: Option<Quote>,
    skip: usize,
    pub columns: Option<Vec<String>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Quote {
    None,
    Byte(u8),
}

/// How one file is cut into fields.
#[derive(Clone, Copy)]
struct Syntax {
    delimiter: u8,
    quote: Option<u8>,
}

/// A file's text from its first line that counts.
#[derive(Clone, Copy)]
struct Table<'a> {
    text: &'a str,
    lines_before: usize,
}

pub fn read(text: &str, dialect: &Dialect, is_declared_tsv: bool) -> Result<Val> {
    let mut table = Table { text, lines_before: 0 }.without_lines(dialect.skip)?;
    let mut delimiter = dialect.delimiter;
    // Excel names its delimiter in a first line like `sep=;`.
    if let [b's', b'e', b'p', b'=', named, b'\r' | b'\n', ..] = table.text.as_bytes() {
        delimiter.get_or_insert(*named);
        table = table.without_lines(1)?;
    }
    let quote = match dialect.quote {
        Some(Quote::None) => None,
        Some(Quote::Byte(quote)) => Some(quote),
        None => Some(b'"'),
    };
    let find = || find_delimiter(table.text, quote, dialect.columns.as_ref().map(Vec::len));
    let delimiter = match delimiter {
        Some(delimiter) => delimiter,
        None if is_declared_tsv && table.text.contains('\t') => b'\t',
        None if is_declared_tsv => {
            let other = Syntax { delimiter: find().unwrap_or(b'\t'), quote };
            ensure!(
                widths(table.text, other, 1).iter().all(|width| *width == 1),
                "it is declared as tab-separated, and has no tab. Set `csv.delimiter`"
            );
            b'\t'
        }
        None => find()?,
    };
    let mut syntax = Syntax { delimiter, quote };
    let text = without_padding(table.text, syntax);
    let table = Table { text: &text, ..table };
    syntax.quote = check_quotes(table, syntax, dialect.quote.is_some())?;

    let given_heading = dialect.columns.as_ref().map(|names| Ok(StringRecord::from(names.clone())));
    let records = given_heading.into_iter().chain(records(table.text, syntax));
    to_objects(&records.collect::<Result<Vec<_>, _>>()?, table)
}

impl Table<'_> {
    fn without_lines(self, count: usize) -> Result<Self> {
        let mut text = self.text;
        for _ in 0..count {
            ensure!(!text.is_empty(), "it has fewer lines than `csv.skip`");
            let rest = &text[text.find(['\r', '\n']).unwrap_or(text.len())..];
            text = rest.strip_prefix("\r\n").or(rest.get(1..)).unwrap_or_default();
        }
        Ok(Self { text, lines_before: self.lines_before + count })
    }

    /// Says where a record is, for a message.
    fn place_of(&self, record: &StringRecord) -> String {
        match record.position() {
            Some(position) => format!("line {}", position.line() + self.lines_before as u64),
            None => "`csv.columns`".into(),
        }
    }
}

fn to_objects(records: &[StringRecord], table: Table) -> Result<Val> {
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
            "{} is taken for the heading, and its column {} has no name. {SKIP_ADVICE}, or name the columns in `csv.columns`",
            table.place_of(heading),
            column + 1
        );
        ensure!(
            seen.insert(name),
            "the heading has the column `{name}` twice. Name the columns in `csv.columns`, and pass over the heading with `csv.skip`"
        );
    }
    let names: Vec<_> = names.into_iter().map(|name| Val::from(name.to_owned())).collect();
    let object = |row: &StringRecord| {
        if row.len() < width || row.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
            bail!(
                "{} has {} fields, and the heading in {} has {width}. {SKIP_ADVICE}; or set `csv.delimiter`",
                table.place_of(row),
                row.len(),
                table.place_of(heading)
            );
        }
        Ok(Val::obj(
            names.iter().cloned().zip(row.iter().map(|cell| Val::from(cell.to_owned()))).collect(),
        ))
    };
    rows.iter().map(object).collect()
}

/// Returns the quote that the file is to be read with. Tab-separated files often have no quoting at
/// all, so there a quote may be text, unless the config `is_stated` it.
fn check_quotes(table: Table, syntax: Syntax, is_stated: bool) -> Result<Option<u8>> {
    let Some(quote) = syntax.quote else { return Ok(None) };
    if !table.text.as_bytes().contains(&quote) {
        return Ok(syntax.quote);
    }
    let may_be_text = syntax.delimiter == b'\t' && !is_stated;
    match stray_quote(table.text, syntax.delimiter, quote) {
        Some(_) if may_be_text => return Ok(None),
        Some(at) => bail!(
            "a quote in line {} is never closed, or has text after its end. If quotes are only text, set `csv.quote = false`",
            table.lines_before + table.text[..at].matches('\n').count() + 1
        ),
        None if !may_be_text => return Ok(syntax.quote),
        None => {}
    }
    let unquoted = widths(table.text, Syntax { quote: None, ..syntax }, usize::MAX);
    let merges_rows = unquoted.len() > records(table.text, syntax).count();
    ensure!(
        !(merges_rows && is_even(&unquoted)),
        "its quotes may be text, or may join several lines into one row. Set `csv.quote` to `false` or `true`"
    );
    Ok(syntax.quote)
}

/// Where a quoted field starts that does not end as one must. The library would read on, and
/// swallow the rows after it.
fn stray_quote(text: &str, delimiter: u8, quote: u8) -> Option<usize> {
    let bytes = text.as_bytes();
    let is_edge =
        |byte: Option<&u8>| byte.is_none_or(|byte| [delimiter, b'\r', b'\n'].contains(byte));
    let (mut at, mut opened) = (0, None);
    while at < bytes.len() {
        match opened {
            _ if bytes[at] != quote => {}
            None if is_edge(bytes[..at].last()) => opened = Some(at),
            Some(_) if bytes.get(at + 1) == Some(&quote) => at += 1,
            Some(_) if is_edge(bytes.get(at + 1)) => opened = None,
            Some(_) => break,
            _ => {}
        }
        at += 1;
    }
    opened
}

/// For a file that has a space after every delimiter, as its heading shows. In any other, spaces are data.
fn without_padding(text: &str, syntax: Syntax) -> Cow<'_, str> {
    let heading = records(text, syntax).flatten().next().unwrap_or_default();
    if heading.len() < 2 || !heading.iter().skip(1).all(|name| name.starts_with(' ')) {
        return text.into();
    }
    let (delimiter, quote) = (char::from(syntax.delimiter), syntax.quote.map(char::from));
    let (mut is_quoted, mut previous) = (false, '\n');
    let is_kept = |character: &char| {
        if !is_quoted && previous == delimiter && *character == ' ' {
            return false;
        }
        // A quote inside a bare field, as in `27" wide`, opens nothing.
        let may_open = [delimiter, '\r', '\n', *character].contains(&previous);
        is_quoted ^= Some(*character) == quote && (is_quoted || may_open);
        previous = *character;
        true
    };
    text.chars().filter(is_kept).collect()
}

/// Returns the delimiter that cuts the first records into the same number of fields.
fn find_delimiter(text: &str, quote: Option<u8>, given_columns: Option<usize>) -> Result<u8> {
    let with_heading = |widths| Vec::from_iter(given_columns.into_iter().chain(widths));
    let tables = DELIMITERS.map(|delimiter| {
        (delimiter, with_heading(widths(text, Syntax { delimiter, quote }, SAMPLE)))
    });
    let columns = |widths: &[usize]| widths.first().copied().unwrap_or(0);
    let fitting = tables
        .iter()
        .filter(|(_, widths)| widths.len() > 1 && columns(widths) > 1 && is_even(widths));
    match Vec::from_iter(fitting.map(|(delimiter, _)| *delimiter))[..] {
        [delimiter] => return Ok(delimiter),
        [one, other, ..] => bail!(
            "its delimiter may be {:?} or {:?}. Set `csv.delimiter`",
            char::from(one),
            char::from(other)
        ),
        [] => {}
    }
    // The comma comes last, so it wins a tie.
    let (widest, its_widths) =
        tables.iter().max_by_key(|(_, widths)| columns(widths)).expect("there are four");
    if columns(its_widths) == 1 {
        for (delimiter, widths) in &tables {
            ensure!(
                widths.iter().filter(|width| **width > 1).count() * 3 < widths.len().max(1),
                "its first line has one column, and the lines below have several, cut by {:?}. {SKIP_ADVICE}; or set `csv.delimiter`",
                char::from(*delimiter)
            );
        }
    }
    Ok(*widest)
}

/// Returns the number of fields in each of the first records.
fn widths(text: &str, syntax: Syntax, count: usize) -> Vec<usize> {
    records(text, syntax).flatten().take(count).map(|record| record.len()).collect()
}

fn is_even(widths: &[usize]) -> bool {
    widths.windows(2).all(|pair| pair[0] == pair[1])
}

fn records(text: &str, syntax: Syntax) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let reader = ReaderBuilder::new()
        .delimiter(syntax.delimiter)
        .quoting(syntax.quote.is_some())
        .quote(syntax.quote.unwrap_or(b'"'))
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    reader.into_records().filter(|record| {
        !record.as_ref().is_ok_and(|record| record.iter().all(|cell| cell.trim().is_empty()))
    })
}
