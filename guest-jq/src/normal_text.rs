//! Writes the text that an item would have after a trip through jq values, without making the trip.
//!
//! Dedupe compares the text of items, escapes included. So an item that passes a `select` must
//! always get the same text, whichever way the module has taken to it.

use poller_sdk::{__scan as scan, Result};

use crate::json;

/// An object with more members than this is not searched for a repeated name.
const MAX_CHECKED_MEMBERS: usize = 128;
/// Deeper values take the slow way, which spares the stack.
const MAX_DEPTH: usize = 32;

/// Appends what [`json::append`] would for the value of a text that is known to be JSON.
pub fn write(valid_json: &str, out: &mut Vec<u8>) -> Result<()> {
    // Most values that a template picks are strings without an escape.
    if json::is_plain_string(valid_json) {
        out.extend_from_slice(valid_json.as_bytes());
        return Ok(());
    }
    let old_length = out.len();
    let mut writer = Writer {
        text: valid_json,
        out,
        at: 0,
        copied_up_to: 0,
        names: Vec::new(),
    };
    if writer.value(MAX_DEPTH).is_some() {
        writer.flush();
        return Ok(());
    }
    out.truncate(old_length);
    json::append(&json::read_valid(valid_json)?, out)
}

/// Copies a text in long stretches, and stops only where it has to leave out or change something.
/// Its methods return `None` for what is rare enough to be left to jq values.
struct Writer<'a> {
    text: &'a str,
    out: &'a mut Vec<u8>,
    at: usize,
    copied_up_to: usize,
    /// The names so far of all objects that are open.
    names: Vec<&'a str>,
}

impl Writer<'_> {
    fn value(&mut self, depth_left: usize) -> Option<()> {
        match self.peek()? {
            b'"' => self.string(),
            b'[' | b'{' => self.container(depth_left.checked_sub(1)?),
            _ => {
                let start = self.at;
                self.at = scan::end_of_value(self.text.as_bytes(), start);
                // jq has no integer `-0`.
                (&self.text[start..self.at] != "-0").then_some(())
            }
        }
    }

    fn container(&mut self, depth_left: usize) -> Option<()> {
        let is_object = self.peek()? == b'{';
        let first_name = self.names.len();
        self.at += 1;
        while !matches!(self.peek()?, b']' | b'}') {
            if is_object {
                self.name(first_name)?;
            }
            self.value(depth_left)?;
            if self.peek()? == b',' {
                self.at += 1;
            }
        }
        self.at += 1;
        self.names.truncate(first_name);
        Some(())
    }

    /// Moves past a name and its colon, unless the name has an escape or its object has had it.
    fn name(&mut self, first_name: usize) -> Option<()> {
        let start = self.at + 1;
        let end = scan::find_special_byte(self.text.as_bytes(), start);
        let name = &self.text[start..end];
        let earlier = &self.names[first_name..];
        let has_escape = self.text.as_bytes().get(end) != Some(&b'"');
        if has_escape || earlier.len() >= MAX_CHECKED_MEMBERS || earlier.contains(&name) {
            return None;
        }
        self.names.push(name);
        self.at = end + 1;
        self.peek()?;
        self.at += 1;
        Some(())
    }

    fn string(&mut self) -> Option<()> {
        let bytes = self.text.as_bytes();
        let start = self.at;
        let special = scan::find_special_byte(bytes, start + 1);
        if bytes.get(special) == Some(&b'"') {
            self.at = special + 1;
            return Some(());
        }
        let end = scan::end_of_string(bytes, start);
        let content: String = serde_json::from_str(&self.text[start..end]).ok()?;
        self.leave_out_up_to(end);
        serde_json::to_writer(&mut *self.out, &content).ok()
    }

    /// Leaves out any white space, and returns the byte after it.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        let end = scan::skip_white_space(self.text.as_bytes(), self.at);
        if end > self.at {
            self.leave_out_up_to(end);
        }
        self.text.as_bytes().get(self.at).copied()
    }

    fn leave_out_up_to(&mut self, end: usize) {
        self.flush();
        self.at = end;
        self.copied_up_to = end;
    }

    fn flush(&mut self) {
        let stretch = &self.text.as_bytes()[self.copied_up_to..self.at];
        self.out.extend_from_slice(stretch);
    }
}
