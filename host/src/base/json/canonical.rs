//! The canonical text of a JSON value: the same text with the members of every object sorted by
//! name, since some APIs shuffle them between responses.
//!
//! [`Canonicalizer`] writes that text and hashes it into a [`Fingerprint`]. Every item passes
//! through here, so it must be fast. Fingerprints are stored, so the text must never change.

use std::cmp::Ordering;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Json;
use super::scan::{end_of_string, end_of_value};

/// A fingerprint is the start of the SHA-256 of a value's canonical text.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Fingerprint(pub [u8; 12]);

/// Most items have no more members than this.
const USUAL_MEMBERS: usize = 16;

/// A writer of one value's canonical text.
pub(super) struct Canonicalizer {
    output: Vec<u8>,
    /// The members read so far of all objects that are still open, with the innermost object last.
    members: Vec<Member>,
}

/// One member of an object, waiting to be sorted.
struct Member {
    /// The first bytes of the name as a number, which settles most comparisons.
    name_prefix: u64,
    /// Where the name is in the input, including its quotes and the colon.
    name: Range<usize>,
    value: MemberValue,
}

/// Where the canonical text of a member's value is.
enum MemberValue {
    /// The value has no children. It is in the input, from the end of the name up to `end`.
    Leaf { end: usize },
    /// The value is an array or an object, which has been written to this part of the output.
    Nested(Range<usize>),
}

impl Canonicalizer {
    /// Returns the canonical text of a value.
    pub fn text(json: &Json) -> Vec<u8> {
        let mut writer = Self {
            output: Vec::with_capacity(json.text().len()),
            members: Vec::with_capacity(USUAL_MEMBERS),
        };
        writer.write_value(json.text().as_bytes(), 0);
        writer.output
    }

    /// Returns the fingerprint of a value.
    pub fn fingerprint(json: &Json) -> Fingerprint {
        let digest = Sha256::digest(Self::text(json));
        Fingerprint(*digest.first_chunk().expect("it has 32 bytes"))
    }

    // Each `write_*` method appends the value that begins at `start`, and returns the index after
    // it. The input is compact, so each token directly follows the one before it.

    fn write_value(&mut self, input: &[u8], start: usize) -> usize {
        if is_leaf(input, start) {
            let end = end_of_value(input, start);
            self.output.extend_from_slice(&input[start..end]);
            end
        } else if input[start] == b'{' {
            self.write_object(input, start)
        } else {
            self.write_array(input, start)
        }
    }

    fn write_array(&mut self, input: &[u8], start: usize) -> usize {
        let mut at = start;
        while input[at] != b']' {
            // This is the `[` or `,` before an element.
            self.output.push(input[at]);
            at = self.write_value(input, at + 1);
        }
        self.output.push(b']');
        at + 1
    }

    fn write_object(&mut self, input: &[u8], start: usize) -> usize {
        let first_member = self.members.len();
        let scratch_start = self.output.len();
        let mut at = start;
        while input[at] != b'}' {
            // This skips the `{` or `,` before a member.
            at = self.read_member(input, at + 1);
        }
        // The nested values are now in the output in their old order. They are copied from there to
        // their sorted places, and then removed.
        let scratch = scratch_start..self.output.len();
        self.members[first_member..].sort_by(|a, b| a.compare_names(b, input));
        self.flush_members(input, first_member);
        self.output.drain(scratch);
        at + 1
    }

    /// Adds the member that begins at `start` to `members`, and returns the index after it.
    #[inline]
    fn read_member(&mut self, input: &[u8], start: usize) -> usize {
        let colon = end_of_string(input, start);
        let value_start = colon + 1;
        let end;
        let value = if is_leaf(input, value_start) {
            end = end_of_value(input, value_start);
            MemberValue::Leaf { end }
        } else {
            let output_start = self.output.len();
            end = self.write_value(input, value_start);
            MemberValue::Nested(output_start..self.output.len())
        };
        self.members.push(Member {
            name_prefix: name_prefix(&input[start..value_start]),
            name: start..value_start,
            value,
        });
        end
    }

    /// Moves the members from `first_member` on to the output, as one object.
    #[inline]
    fn flush_members(&mut self, input: &[u8], first_member: usize) {
        for (index, Member { name, value, .. }) in self.members.drain(first_member..).enumerate() {
            self.output.push(if index == 0 { b'{' } else { b',' });
            match value {
                MemberValue::Leaf { end } => self.output.extend_from_slice(&input[name.start..end]),
                MemberValue::Nested(written) => {
                    self.output.extend_from_slice(&input[name]);
                    self.output.extend_from_within(written);
                }
            }
        }
        self.output.push(b'}');
    }
}

impl Member {
    /// Compares two names byte by byte, as they are written in the input.
    #[inline]
    fn compare_names(&self, other: &Self, input: &[u8]) -> Ordering {
        self.name_prefix
            .cmp(&other.name_prefix)
            .then_with(|| input[self.name.clone()].cmp(&input[other.name.clone()]))
    }
}

/// Returns whether the value at `start` has no children, and so is canonical as it stands.
#[inline]
fn is_leaf(input: &[u8], start: usize) -> bool {
    let is_container = matches!(input[start], b'[' | b'{');
    !is_container || matches!(input[start + 1], b']' | b'}')
}

/// Returns the first eight bytes of a name, padded with zeros, as a number that sorts as they do.
fn name_prefix(name: &[u8]) -> u64 {
    if let Some(bytes) = name.first_chunk() {
        return u64::from_be_bytes(*bytes);
    }
    let mut prefix = 0;
    for byte in name {
        prefix = prefix << u8::BITS | u64::from(*byte);
    }
    let padding_bytes = size_of::<u64>() - name.len();
    prefix << (8 * padding_bytes)
}
