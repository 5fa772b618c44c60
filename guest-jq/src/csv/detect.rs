//! Works out from a response what the [`Dialect`] leaves open: whether the body is CSV at all, and
//! the delimiter, padding and quoting of its [`Syntax`].

use std::borrow::Cow;

use memchr::memchr;
use poller_sdk::{Page, Result, bail, ensure};

use super::{Dialect, SKIP_ADVICE, Syntax, Table};

/// The delimiters that are detected. The comma comes last, so that it wins a tie.
const DELIMITERS: [u8; 4] = [b'|', b';', b'\t', b','];
/// The number of records that are read to detect the delimiter.
const SAMPLE_SIZE: usize = 50;
/// A body that starts with one of these is markup or JSON, even if it is declared as CSV.
const DOCUMENT_STARTS: [&str; 4] = ["<!", "<?", "<html", "{\""];

/// Returns whether a body looks like markup, JSON or a one-line message, and not like CSV.
pub fn is_other_content(text: &str, page: &Page, dialect: &Dialect) -> bool {
    let text = text.trim();
    if DOCUMENT_STARTS.iter().any(|start| text.starts_with(start)) {
        return true;
    }
    let is_declared_csv = page
        .header("content-type")
        .is_some_and(|value| value.contains("csv"));
    // The width of each row will be checked, and any row can be the first of a slice.
    let has_known_columns = dialect
        .columns
        .as_ref()
        .is_some_and(|names| names.len() > 1);
    !is_declared_csv
        && !has_known_columns
        && (text.starts_with(['<', '{']) || is_message(text, dialect))
}

/// Returns whether a text is a single line like `Error: invalid key`, and not a header row.
fn is_message(text: &str, dialect: &Dialect) -> bool {
    if dialect.columns.is_some() || text.contains(['\n', '\r']) {
        return false;
    }
    let mut delimiters = DELIMITERS.into_iter().chain(dialect.delimiter);
    let has_delimiter = delimiters.any(|delimiter| text.contains(char::from(delimiter)));
    text.contains(": ") || !has_delimiter
}

/// Returns the delimiter from a first line like `sep=;`, which Excel writes.
pub fn sep_line_delimiter(text: &str) -> Option<u8> {
    match text.strip_prefix("sep=")?.as_bytes() {
        [delimiter, b'\r' | b'\n', ..] => Some(*delimiter),
        _ => None,
    }
}

/// Returns the delimiter of a file for which neither the config nor a `sep=` line names one.
pub fn delimiter(text: &str, page: &Page, dialect: &Dialect) -> Result<u8> {
    if !is_declared_tsv(page) {
        return infer_delimiter(text, dialect);
    }
    if !text.contains('\t') {
        // A file without tabs has one column, unless another delimiter cuts its first record.
        let syntax = Syntax {
            delimiter: infer_delimiter(text, dialect).unwrap_or(b'\t'),
            quote: dialect.quote_byte(),
        };
        ensure!(
            widths(text, syntax).next().is_none_or(|width| width == 1),
            "it is declared as tab-separated, and has no tab. Set `csv.delimiter`"
        );
    }
    Ok(b'\t')
}

/// Returns whether the Content-Type or the URL's extension says that the body is tab-separated.
fn is_declared_tsv(page: &Page) -> bool {
    let content_type = page
        .header("content-type")
        .unwrap_or_default()
        .to_lowercase();
    let path = page.url.split(['?', '#']).next().unwrap_or_default();
    let has_tsv_extension = path.trim_end_matches(".gz").ends_with(".tsv");
    content_type.contains("tab-separated")
        || content_type.contains("/tsv")
        || (has_tsv_extension && !content_type.contains("csv"))
}

/// The result of cutting the start of a file by one possible delimiter.
struct Candidate {
    delimiter: u8,
    /// The number of fields in the header, and then in each of the sampled rows.
    widths: Vec<usize>,
}

impl Candidate {
    fn sample(text: &str, delimiter: u8, dialect: &Dialect) -> Self {
        let configured_width = dialect.columns.as_ref().map(Vec::len);
        let syntax = Syntax {
            delimiter,
            quote: dialect.quote_byte(),
        };
        let sampled = widths(text, syntax).take(SAMPLE_SIZE);
        Self {
            delimiter,
            widths: configured_width.into_iter().chain(sampled).collect(),
        }
    }

    fn header_width(&self) -> usize {
        self.widths.first().copied().unwrap_or(0)
    }

    /// Returns whether the delimiter gives several records that all have the same several columns.
    fn fits(&self) -> bool {
        self.widths.len() > 1 && self.header_width() > 1 && are_equal(&self.widths)
    }

    /// Returns whether the delimiter occurs in at least a third of the records.
    fn is_frequent(&self) -> bool {
        let cut_records = self.widths.iter().filter(|width| **width > 1).count();
        cut_records > 0 && cut_records * 3 >= self.widths.len()
    }
}

/// Returns the delimiter that cuts the first records into the same number of fields. If there is
/// none, returns the one that cuts the header into the most.
fn infer_delimiter(text: &str, dialect: &Dialect) -> Result<u8> {
    let candidates = DELIMITERS.map(|delimiter| Candidate::sample(text, delimiter, dialect));
    let fitting: Vec<_> = candidates
        .iter()
        .filter(|candidate| candidate.fits())
        .collect();
    match fitting[..] {
        [only] => return Ok(only.delimiter),
        [first, second, ..] => bail!(
            "its delimiter may be {:?} or {:?}. Set `csv.delimiter`",
            char::from(first.delimiter),
            char::from(second.delimiter)
        ),
        [] => {}
    }
    let widest = candidates
        .iter()
        .max_by_key(|candidate| candidate.header_width())
        .expect("there are four");
    if widest.header_width() == 1
        && let Some(frequent) = candidates.iter().find(|candidate| candidate.is_frequent())
    {
        bail!(
            "its first line has one column, and the lines below have several, cut by {:?}. \
             {SKIP_ADVICE}; or set `csv.delimiter`",
            char::from(frequent.delimiter)
        );
    }
    Ok(widest.delimiter)
}

/// Removes the spaces after each delimiter, if the header has one after every delimiter. In any
/// other file, spaces are data. A row of data decides nothing, or each slice of a file could differ.
pub fn remove_padding<'t>(text: &'t str, syntax: Syntax, dialect: &Dialect) -> Cow<'t, str> {
    let header = syntax.records(text).flatten().next().unwrap_or_default();
    let is_padded = header.len() > 1 && header.iter().skip(1).all(|name| name.starts_with(' '));
    if !is_padded || dialect.columns.is_some() {
        return text.into();
    }
    let delimiter = char::from(syntax.delimiter);
    let quote = syntax.quote.map(char::from);
    let mut unpadded = String::with_capacity(text.len());
    let mut is_quoted = false;
    let mut previous = '\n';
    for character in text.chars() {
        if !is_quoted && previous == delimiter && character == ' ' {
            continue;
        }
        if Some(character) == quote {
            // A quote opens at the start of a field, or reopens as the second of a doubled quote.
            // A quote inside a bare field, as in `27" wide`, opens nothing.
            let may_open = [delimiter, '\r', '\n', character].contains(&previous);
            is_quoted = !is_quoted && may_open;
        }
        unpadded.push(character);
        previous = character;
    }
    unpadded.into()
}

/// Returns the quote with which the file is to be read, and fails if its quoting is broken or
/// ambiguous. Tab-separated files often have no quoting at all, so there a quote may be text,
/// unless the config states it.
pub fn quote(table: Table, syntax: Syntax, dialect: &Dialect) -> Result<Option<u8>> {
    let Some(quote) = syntax.quote else {
        return Ok(None);
    };
    if memchr(quote, table.text.as_bytes()).is_none() {
        return Ok(Some(quote));
    }
    let may_be_text = syntax.delimiter == b'\t' && dialect.quote.is_none();
    if let Some(offset) = find_stray_quote(table.text, syntax.delimiter, quote) {
        if may_be_text {
            return Ok(None);
        }
        let line = table.skipped_lines + table.text[..offset].matches('\n').count() + 1;
        bail!(
            "a quote in line {line} is never closed, or has text after its end. If quotes are \
             only text, set `csv.quote = false`"
        );
    }
    if may_be_text && is_quoting_ambiguous(table.text, syntax) {
        bail!(
            "its quotes may be text, or may join several lines into one row. Set `csv.quote` to \
             `false` or `true`"
        );
    }
    Ok(Some(quote))
}

/// Returns whether quoting joins lines that would make a regular table without it.
fn is_quoting_ambiguous(text: &str, syntax: Syntax) -> bool {
    let unquoted_widths: Vec<_> = widths(
        text,
        Syntax {
            quote: None,
            ..syntax
        },
    )
    .collect();
    let joins_lines = unquoted_widths.len() > syntax.records(text).count();
    joins_lines && are_equal(&unquoted_widths)
}

/// Returns the offset of the first quoted field that is never closed, or that has text after its
/// closing quote. The `csv` crate would read on, and swallow the rows after it.
fn find_stray_quote(text: &str, delimiter: u8, quote: u8) -> Option<usize> {
    let bytes = text.as_bytes();
    let is_boundary =
        |byte: Option<&u8>| byte.is_none_or(|byte| [delimiter, b'\r', b'\n'].contains(byte));
    let mut open_quote = None;
    let mut offset = 0;
    while let Some(distance) = memchr(quote, &bytes[offset..]) {
        offset += distance;
        let previous = bytes[..offset].last();
        let next = bytes.get(offset + 1);
        match open_quote {
            None if is_boundary(previous) => open_quote = Some(offset),
            // A quote inside a bare field is text.
            None => {}
            // A doubled quote is an escape.
            Some(_) if next == Some(&quote) => offset += 1,
            Some(_) if is_boundary(next) => open_quote = None,
            Some(_) => return open_quote,
        }
        offset += 1;
    }
    open_quote
}

/// Returns the number of fields in each record.
fn widths(text: &str, syntax: Syntax) -> impl Iterator<Item = usize> {
    syntax.records(text).flatten().map(|record| record.len())
}

fn are_equal(widths: &[usize]) -> bool {
    widths.windows(2).all(|pair| pair[0] == pair[1])
}
