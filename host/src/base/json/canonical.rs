//! A value's text with every object's members sorted, since some APIs shuffle them between answers.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Json;
use super::scan::{end_of_string, end_of_value};

/// The start of the SHA-256 of a value's canonical text.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Fingerprint(pub [u8; 12]);

/// Keeps its buffers from one value to the next.
#[derive(Default)]
pub struct Canonical {
    out: Vec<u8>,
    /// Of the objects that are open, innermost last.
    members: Vec<Member>,
}

struct Member {
    /// The start of `name`, which settles most comparisons.
    prefix: u64,
    /// In the text, with its quotes and colon.
    name: Range<usize>,
    value: Value,
}

enum Value {
    /// It is in the text, after the name and up to this index.
    Plain(usize),
    /// A list or an object, which has been written to this part of `out`.
    Nested(Range<usize>),
}

impl Canonical {
    pub fn of(&mut self, json: &Json) -> &[u8] {
        self.out.clear();
        self.write(json.text().as_bytes(), 0);
        &self.out
    }

    pub fn fingerprint(&mut self, json: &Json) -> Fingerprint {
        Fingerprint(
            *Sha256::digest(self.of(json))
                .first_chunk()
                .expect("it has 32 bytes"),
        )
    }

    /// Appends the value that begins at `start`, and returns the index after it.
    fn write(&mut self, text: &[u8], start: usize) -> usize {
        if let Some(end) = end_of_plain_value(text, start) {
            self.out.extend_from_slice(&text[start..end]);
            return end;
        }
        if text[start] == b'{' {
            return self.write_object(text, start);
        }
        let mut at = start;
        while text[at] != b']' {
            self.out.push(text[at]);
            at = self.write(text, at + 1);
        }
        self.out.push(b']');
        at + 1
    }

    fn write_object(&mut self, text: &[u8], start: usize) -> usize {
        let (mut at, base, first) = (start, self.out.len(), self.members.len());
        while text[at] != b'}' {
            let (name, from) = (at + 1..end_of_string(text, at + 1) + 1, self.out.len());
            let plain_end = end_of_plain_value(text, name.end);
            at = plain_end.unwrap_or_else(|| self.write(text, name.end));
            let value = plain_end.map_or(Value::Nested(from..self.out.len()), Value::Plain);
            self.members.push(Member {
                prefix: prefix(&text[name.clone()]),
                name,
                value,
            });
        }
        self.members[first..].sort_by(|a, b| {
            a.prefix
                .cmp(&b.prefix)
                .then_with(|| text[a.name.clone()].cmp(&text[b.name.clone()]))
        });
        let nested_end = self.out.len();
        for (index, Member { name, value, .. }) in self.members.drain(first..).enumerate() {
            self.out.push(if index == 0 { b'{' } else { b',' });
            match value {
                Value::Plain(end) => self.out.extend_from_slice(&text[name.start..end]),
                Value::Nested(written) => {
                    self.out.extend_from_slice(&text[name]);
                    self.out.extend_from_within(written);
                }
            }
        }
        self.out.push(b'}');
        self.out.drain(base..nested_end);
        at + 1
    }
}

/// Returns the index after the value at `start`, unless that is a list or an object with something in it.
fn end_of_plain_value(text: &[u8], start: usize) -> Option<usize> {
    let has_children =
        matches!(text[start], b'[' | b'{') && !matches!(text[start + 1], b']' | b'}');
    (!has_children).then(|| end_of_value(text, start))
}

fn prefix(name: &[u8]) -> u64 {
    match name.first_chunk() {
        Some(bytes) => u64::from_be_bytes(*bytes),
        None => {
            name.iter()
                .fold(0, |prefix, byte| prefix << 8 | u64::from(*byte))
                << (8 * (8 - name.len()))
        }
    }
}
