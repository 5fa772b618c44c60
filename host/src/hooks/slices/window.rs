//! A [`Window`] moves over a body, and keeps in memory only the record that it is at.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use bytesize::ByteSize;

use super::Uncut;
use crate::model::response::UTF8_BOM;

/// The window reads at least this much at a time.
const CHUNK_BYTES: usize = 256 << 10;

/// A position in a body, with the bytes from there on that have been read.
pub struct Window<'a> {
    reader: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    /// The index of the position in `buffer`.
    start: usize,
    /// The offset of the position in the body.
    offset: u64,
    max_record: ByteSize,
}

impl<'a> Window<'a> {
    /// Returns a window at the start of a body, after its byte order mark.
    pub fn new(reader: Box<dyn Read + 'a>, max_record: ByteSize) -> io::Result<Self> {
        let mut window = Self {
            reader,
            buffer: Vec::new(),
            start: 0,
            offset: 0,
            max_record,
        };
        if window.fill_buf()?.starts_with(UTF8_BOM) {
            window.consume(UTF8_BOM.len());
        }
        Ok(window)
    }

    /// Returns the offset of the position in the body.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Returns the limit on one record.
    pub fn max_record(&self) -> ByteSize {
        self.max_record
    }

    /// Returns the bytes of the token at the position, and does not move. `find_end` is given the
    /// bytes that are read so far, and returns the token's length if it ends within them. Otherwise
    /// more are read. A token that never ends takes the rest of the body, which may be nothing.
    pub fn peek_token(
        &mut self,
        mut find_end: impl FnMut(&[u8]) -> Option<usize>,
    ) -> Result<&[u8], Uncut> {
        loop {
            if let Some(length) = find_end(self.unread()) {
                return Ok(&self.unread()[..length]);
            }
            if self.unread().len() as u64 > self.max_record.as_u64() {
                return Err(self.record_too_large());
            }
            if self.read_more()? == 0 {
                return Ok(self.unread());
            }
        }
    }

    /// Moves past `length` bytes that have been peeked at, and returns where they are in the body.
    pub fn advance(&mut self, length: usize) -> Range<u64> {
        let start = self.offset;
        self.consume(length);
        start..self.offset
    }

    /// Moves past white space, and returns the byte after it unless the body ends there.
    pub fn skip_white_space(&mut self) -> io::Result<Option<u8>> {
        loop {
            let unread = self.fill_buf()?;
            if unread.is_empty() {
                return Ok(None);
            }
            let rest = unread.trim_ascii_start();
            let next = rest.first().copied();
            let blank_length = unread.len() - rest.len();
            self.consume(blank_length);
            if next.is_some() {
                return Ok(next);
            }
        }
    }

    /// Returns the error for a record that is past the limit.
    pub fn record_too_large(&self) -> Uncut {
        Uncut::Unsuitable("one of its records is past the limit by itself, or never ends".into())
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Drops the bytes before the position, and reads as many as are left but at least a chunk, so
    /// that a long token is searched only a few times. Returns how many it has read.
    fn read_more(&mut self) -> io::Result<usize> {
        self.buffer.drain(..self.start);
        self.start = 0;
        let wanted = self.buffer.len().max(CHUNK_BYTES);
        self.buffer.reserve(wanted);
        let mut limited = self.reader.by_ref().take(wanted as u64);
        limited.read_to_end(&mut self.buffer)
    }
}

impl Read for Window<'_> {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(target)?;
        self.consume(length);
        Ok(length)
    }
}

impl BufRead for Window<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread().is_empty() {
            self.read_more()?;
        }
        Ok(self.unread())
    }

    fn consume(&mut self, length: usize) {
        self.start += length;
        self.offset += length as u64;
    }
}
