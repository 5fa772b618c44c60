//! Finds the rows of a CSV body. All that comes before the first row, such as the header, is in
//! every slice.
//!
//! A row ends at a line break that is not inside quotes, and a quote opens only at the start of a
//! field. So the [`Syntax`] needs the delimiter. It is taken from the header only if that leaves no
//! doubt, because the hooks then find the same one in each slice.

use encoding_rs::Encoding;
use memchr::{memchr, memchr2, memchr3};

use super::Uncut;
use super::layout::Layout;
use super::window::Window;
use crate::model::source::{CsvDialect, Quote};

const USUAL_DELIMITERS: &[u8] = b",;\t|";
const DEFAULT_QUOTE: u8 = b'"';

/// Adds each row after the header to the `layout`.
pub fn find_records(
    window: &mut Window,
    encoding: &'static Encoding,
    dialect: Option<&CsvDialect>,
    layout: &mut Layout,
) -> Result<(), Uncut> {
    for _ in 0..dialect.map_or(0, |dialect| dialect.skip) {
        if skip_line(window)? == 0 {
            break;
        }
    }
    let named_delimiter = read_sep_line(window)?;
    let delimiters = match dialect
        .and_then(|dialect| dialect.delimiter)
        .or(named_delimiter)
    {
        Some(delimiter) => vec![delimiter],
        None => USUAL_DELIMITERS.into(),
    };
    let quote = match dialect.and_then(|dialect| dialect.quote.as_ref()) {
        Some(Quote::None) => None,
        Some(Quote::Byte(quote)) => Some(*quote),
        None => Some(DEFAULT_QUOTE),
    };
    let mut syntax = Syntax { delimiters, quote };

    let header_length = syntax.find_first_row(window, encoding)?;
    if dialect.is_none_or(|dialect| dialect.columns.is_none()) {
        window.advance(header_length);
    }
    loop {
        match syntax.peek_row(window, layout.records() + 1)?.len() {
            0 => return Ok(()),
            length => layout.add_record(window.advance(length)),
        }
    }
}

/// Moves past one line and its line break, and returns their length.
fn skip_line(window: &mut Window) -> Result<usize, Uncut> {
    let end_of_line = |bytes: &[u8]| end_of_line_break(bytes, memchr2(b'\r', b'\n', bytes)?);
    let length = window.peek_token(end_of_line)?.len();
    window.advance(length);
    Ok(length)
}

/// Moves past a line like `sep=;` if there is one, and returns its delimiter.
fn read_sep_line(window: &mut Window) -> Result<Option<u8>, Uncut> {
    let line = window.peek_token(|bytes| memchr2(b'\r', b'\n', bytes))?;
    let Some(&[delimiter]) = line.strip_prefix(b"sep=") else {
        return Ok(None);
    };
    skip_line(window)?;
    Ok(Some(delimiter))
}

/// Returns the index after the line break that starts at `start`, once that is certain.
fn end_of_line_break(bytes: &[u8], start: usize) -> Option<usize> {
    match bytes[start..] {
        [b'\r'] => None,
        [b'\r', b'\n', ..] => Some(start + 2),
        _ => Some(start + 1),
    }
}

/// What it takes to find the end of a row.
struct Syntax {
    /// The bytes that may be the delimiter. After the header there is at most one.
    delimiters: Vec<u8>,
    quote: Option<u8>,
}

/// What a search for the end of a row has found.
enum RowEnd {
    At(usize),
    /// The bytes end in the row, outside any quotes.
    NotYet,
    /// The bytes end in a quoted field, or such a field has text after its closing quote.
    StrayQuote {
        is_certain: bool,
    },
}

impl Syntax {
    /// Moves to the first row that has text, learns the delimiter from it, and returns its length.
    /// The hooks must take the same row for the header, or they would take a record of each slice.
    fn find_first_row(
        &mut self,
        window: &mut Window,
        encoding: &'static Encoding,
    ) -> Result<usize, Uncut> {
        let mut unused_delimiters = self.delimiters.clone();
        loop {
            let row = self.peek_row(window, 1)?;
            let length = row.len();
            if length > 0 && self.has_no_text(&encoding.decode_without_bom_handling(row).0) {
                unused_delimiters.retain(|byte| *byte == b'\t' || !row.contains(byte));
                window.advance(length);
                continue;
            }
            self.keep_delimiter_of(row, &unused_delimiters)?;
            return Ok(length);
        }
    }

    /// Returns whether each field of a row is blank, whether it is quoted or not.
    fn has_no_text(&self, row: &str) -> bool {
        let delimiters = Vec::from_iter(self.delimiters.iter().copied().map(char::from));
        let quote = self.quote.map(char::from);
        row.split(&delimiters[..]).map(str::trim).all(|field| {
            let unquoted = quote.and_then(|quote| field.strip_prefix(quote)?.strip_suffix(quote));
            unquoted.unwrap_or(field).trim().is_empty()
        })
    }

    /// Moves past blank rows, and returns the next row with its line break. It is empty at the end
    /// of the body. `number` is for messages.
    fn peek_row<'w>(&self, window: &'w mut Window, number: u64) -> Result<&'w [u8], Uncut> {
        loop {
            let mut has_stray_quote = false;
            let peeked = window.peek_token(|bytes| {
                let end = self.find_row_end(bytes);
                has_stray_quote = matches!(end, RowEnd::StrayQuote { .. });
                match end {
                    RowEnd::At(end) => Some(end),
                    RowEnd::StrayQuote { is_certain: true } => Some(0),
                    RowEnd::StrayQuote { is_certain: false } | RowEnd::NotYet => None,
                }
            });
            if has_stray_quote {
                return Err(Uncut::Unsuitable(format!(
                    "a quote in row {number} is never closed, or has text after its end. If quotes \
                     are only text, set `csv.quote = false`"
                )));
            }
            let row = peeked?;
            let length = row.len();
            if length == 0 || !row.iter().all(|byte| self.is_blank(*byte)) {
                return window.peek_token(|_| Some(length));
            }
            window.advance(length);
        }
    }

    /// Returns whether a byte is sure to add no text to its field.
    fn is_blank(&self, byte: u8) -> bool {
        byte.is_ascii_whitespace() || self.delimiters == [byte]
    }

    fn find_row_end(&self, bytes: &[u8]) -> RowEnd {
        let quote = self.quote.unwrap_or(b'\n');
        let mut at = 0;
        while let Some(offset) = memchr3(quote, b'\r', b'\n', &bytes[at..]) {
            at += offset;
            if matches!(bytes[at], b'\r' | b'\n') {
                return end_of_line_break(bytes, at).map_or(RowEnd::NotYet, RowEnd::At);
            }
            if !self.is_at_field_start(&bytes[..at]) {
                at += 1;
                continue;
            }
            let Some(end) = end_of_quoted(bytes, at) else {
                return RowEnd::StrayQuote { is_certain: false };
            };
            if bytes.get(end).is_some_and(|byte| !self.ends_field(*byte)) {
                return RowEnd::StrayQuote { is_certain: true };
            }
            at = end;
        }
        RowEnd::NotYet
    }

    /// Returns whether a field starts after this much of a row. Some files have a space after each
    /// delimiter.
    fn is_at_field_start(&self, before: &[u8]) -> bool {
        match before.iter().rfind(|byte| **byte != b' ') {
            Some(byte) => self.delimiters.contains(byte),
            None => before.is_empty(),
        }
    }

    fn ends_field(&self, byte: u8) -> bool {
        matches!(byte, b'\r' | b'\n') || self.delimiters.contains(&byte)
    }

    /// Drops each of the `unused` delimiters that the first row does not have outside its quotes,
    /// and fails if several are left.
    fn keep_delimiter_of(&mut self, row: &[u8], unused: &[u8]) -> Result<(), Uncut> {
        if self.delimiters.len() == 1 {
            return Ok(());
        }
        let outside_quotes = row.split(|byte| Some(*byte) == self.quote).step_by(2);
        let unquoted: Vec<u8> = outside_quotes.flatten().copied().collect();
        self.delimiters
            .retain(|delimiter| unquoted.contains(delimiter) || !unused.contains(delimiter));
        if let [first, second, ..] = self.delimiters[..] {
            return Err(Uncut::Unsuitable(format!(
                "its delimiter may be {:?} or {:?}. Set `csv.delimiter`",
                char::from(first),
                char::from(second)
            )));
        }
        Ok(())
    }
}

/// Returns the index after the quote that closes the one at `start`. A doubled quote is text.
fn end_of_quoted(bytes: &[u8], start: usize) -> Option<usize> {
    let quote = bytes[start];
    let mut at = start + 1;
    loop {
        at += memchr(quote, &bytes[at..])? + 1;
        if bytes.get(at) != Some(&quote) {
            return Some(at);
        }
        at += 1;
    }
}
