//! Reads the bytes of a [`Response`]'s body, whether they are in memory or on disk.

use std::io::{self, Read};
use std::ops::Range;

use bytes::Bytes;

use super::Response;

impl Response {
    /// Returns the length of the whole body.
    pub fn body_length(&self) -> u64 {
        match &self.file {
            Some(file) => file.length(),
            None => self.body.len() as u64,
        }
    }

    /// Returns a reader of the whole body.
    pub fn body_reader(&self) -> Box<dyn Read + '_> {
        self.reader_of(0..self.body_length())
    }

    /// Returns a copy whose body is in memory, and consists of these `parts` of this one's.
    pub fn with_parts(&self, parts: &[Range<u64>]) -> io::Result<Self> {
        let length: u64 = parts.iter().map(|part| part.end - part.start).sum();
        let mut body = vec![0; length as usize];
        let mut rest = &mut body[..];
        for part in parts {
            let target;
            (target, rest) = rest.split_at_mut((part.end - part.start) as usize);
            self.reader_of(part.clone()).read_exact(target)?;
        }
        Ok(Self {
            body: Bytes::from(body),
            file: None,
            ..self.clone()
        })
    }

    /// Returns the response with its whole body in memory.
    pub fn into_memory(self) -> io::Result<Self> {
        if self.file.is_none() {
            return Ok(self);
        }
        let whole = 0..self.body_length();
        self.with_parts(&[whole])
    }

    fn reader_of(&self, range: Range<u64>) -> Box<dyn Read + '_> {
        match &self.file {
            Some(file) => Box::new(file.reader(range)),
            None => Box::new(&self.body[range.start as usize..range.end as usize]),
        }
    }
}
