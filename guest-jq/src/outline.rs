//! Finds the records of a list in a JSON text, without building any value.
//!
//! One pass validates the whole text and gives its [`Outline`]. `split` then reads the records one
//! by one, and the hooks that do not need the list read the small rest.

use std::ops::Range;

use poller_sdk::__scan as scan;
use serde::de::IgnoredAny;

use crate::json;

/// A valid JSON text that has an array under some names.
pub struct Outline {
    /// Where each element of the array is in the text.
    pub records: Vec<Range<usize>>,
    /// The text with that array emptied.
    pub envelope: String,
}

/// The array that a search has found.
struct List {
    bytes: Range<usize>,
    records: Vec<Range<usize>>,
}

impl Outline {
    /// Returns `None` if the text is not valid, or if the `names` lead to no array. jaq then gives
    /// the result or the error.
    pub fn of(text: &str, names: &[String]) -> Option<Self> {
        let mut cursor = Cursor { text, at: 0 };
        let list = cursor.find_list(names)??;
        if cursor.peek().is_some() {
            return None;
        }
        Some(Self {
            envelope: [&text[..list.bytes.start], "[]", &text[list.bytes.end..]].concat(),
            records: list.records,
        })
    }
}

/// A position in a text. Its methods return `None` if the text is not valid there.
struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl Cursor<'_> {
    /// Moves past one value, and returns the array under its `names` if it has one.
    fn find_list(&mut self, names: &[String]) -> Option<Option<List>> {
        match (self.peek()?, names) {
            (b'[', []) => {
                let start = self.at;
                let mut records = Vec::new();
                self.for_each_child(b']', |cursor| {
                    records.push(cursor.skip_value()?);
                    Some(())
                })?;
                let bytes = start..self.at;
                Some(Some(List { bytes, records }))
            }
            (b'{', [wanted, inner_names @ ..]) => {
                let mut list = None;
                // The search goes on after a match, because the last of a repeated name counts.
                self.for_each_child(b'}', |cursor| {
                    if cursor.read_name()? == *wanted {
                        list = cursor.find_list(inner_names)?;
                    } else {
                        cursor.skip_value()?;
                    }
                    Some(())
                })?;
                Some(list)
            }
            _ => self.skip_value().map(|_| None),
        }
    }

    /// Moves through the array or object that opens here, and calls `read` at each child.
    fn for_each_child(
        &mut self,
        closing: u8,
        mut read: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.at += 1;
        if self.peek()? != closing {
            read(self)?;
            while self.peek()? == b',' {
                self.at += 1;
                read(self)?;
            }
        }
        self.expect(closing)
    }

    /// Moves past a member's name and its colon.
    fn read_name(&mut self) -> Option<String> {
        let name = self.skip_value()?;
        self.expect(b':')?;
        serde_json::from_str(&self.text[name]).ok()
    }

    /// Moves past a value, and returns where it is.
    fn skip_value(&mut self) -> Option<Range<usize>> {
        self.peek()?;
        let start = self.at;
        let bytes = self.text.as_bytes();
        self.at = match scan::end_of_valid(bytes, start) {
            Some(end) => end,
            None => {
                // It may be valid, and only nested too deeply for the scanner.
                let end = scan::end_of_value(bytes, start);
                serde_json::from_str::<IgnoredAny>(self.text.get(start..end)?).ok()?;
                json::check_depth(scan::depth(&bytes[start..end])).ok()?;
                end
            }
        };
        Some(start..self.at)
    }

    fn expect(&mut self, byte: u8) -> Option<()> {
        if self.peek()? != byte {
            return None;
        }
        self.at += 1;
        Some(())
    }

    /// Moves past white space, and returns the byte after it.
    fn peek(&mut self) -> Option<u8> {
        self.at = scan::skip_white_space(self.text.as_bytes(), self.at);
        self.text.as_bytes().get(self.at).copied()
    }
}
