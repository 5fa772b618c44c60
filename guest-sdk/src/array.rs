//! A page's items, keys and watermarks each go to the host as one JSON array. An [`Array`] builds
//! such a text, and [`Answers`] adds the errors of single items to one.

use std::io;
use std::ops::Range;

use serde::Serialize;

use crate::Result;

/// A text that doubles its room again and again needs four times its size, which counts toward the
/// module's memory limit. So from this size on, the rest of the text is measured first.
const MAX_UNMEASURED_BYTES: usize = 16 << 20;

/// The hooks that run on each item.
#[derive(Clone, Copy)]
pub enum ItemHook {
    /// [`Logic::key`](crate::Logic::key)
    Key,
    /// [`Logic::watermark`](crate::Logic::watermark)
    Watermark,
    /// [`Logic::compare`](crate::Logic::compare)
    Compare,
    /// [`Logic::deleted_when`](crate::Logic::deleted_when)
    DeletedWhen,
}

/// A JSON array that is written element by element.
#[derive(Default)]
pub struct Array {
    /// The text so far, which lacks the closing bracket.
    text: Vec<u8>,
    elements: Vec<Range<usize>>,
}

/// A finished [`Array`].
#[derive(Default)]
pub struct ArrayText {
    /// The array as JSON.
    pub text: String,
    elements: Vec<Range<usize>>,
}

/// A writer that only counts its bytes.
struct ByteCounter(usize);

impl io::Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Array {
    /// Returns an array with the `values` as its elements.
    pub fn of_values(values: Vec<impl Serialize>) -> Result<Self> {
        let mut array = Self::default();
        let mut values = values.into_iter();
        while array.text.len() < MAX_UNMEASURED_BYTES
            && let Some(value) = values.next()
        {
            array.push_value(&value)?;
        }
        let mut rest = ByteCounter(0);
        serde_json::to_writer(&mut rest, values.as_slice())?;
        array.text.reserve_exact(rest.0);
        for value in values {
            array.push_value(&value)?;
        }
        Ok(array)
    }

    /// Makes room for this many more bytes.
    pub fn reserve(&mut self, bytes: usize) {
        self.text.reserve(bytes);
    }

    /// Adds an element that is known to be valid JSON.
    pub fn push_text(&mut self, json: &str) {
        let _ = self.push_with(|text| {
            text.extend_from_slice(json.as_bytes());
            Ok(())
        });
    }

    /// Adds a value as an element.
    pub fn push_value(&mut self, value: &impl Serialize) -> Result<()> {
        self.push_with(|text| Ok(serde_json::to_writer(text, value)?))
    }

    /// Adds the element that `write` appends to the text. If that fails, nothing is added.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let old_length = self.text.len();
        self.text.push(if old_length == 0 { b'[' } else { b',' });
        let result = write(&mut self.text);
        match result {
            Ok(()) => self.elements.push(old_length + 1..self.text.len()),
            Err(_) => self.text.truncate(old_length),
        }
        result
    }

    /// Returns the number of elements.
    pub fn count(&self) -> usize {
        self.elements.len()
    }

    /// Closes the array.
    pub fn finish(mut self) -> ArrayText {
        if self.elements.is_empty() {
            self.text.push(b'[');
        }
        self.text.push(b']');
        ArrayText {
            text: String::from_utf8(self.text).expect("JSON is UTF-8"),
            elements: self.elements,
        }
    }
}

impl ArrayText {
    /// Returns the text of each element.
    pub fn elements(&self) -> impl Iterator<Item = &str> {
        self.elements.iter().map(|range| &self.text[range.clone()])
    }
}

/// The results of one [`ItemHook`] for all items.
#[derive(Default)]
pub struct Answers {
    /// An element for each item, which is `null` if the hook has failed on it.
    pub values: Array,
    /// The index and the message of each failure.
    pub errors: Vec<(u32, String)>,
}

impl Answers {
    /// Adds the next item's result, which `write` appends as JSON to the text.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) {
        if let Err(error) = self.values.push_with(write) {
            let index = self.values.count() as u32;
            self.errors.push((index, format!("{error:#}")));
            self.values.push_text("null");
        }
    }

    /// Returns a result for each item.
    pub fn into_results(self) -> Vec<Result<String, String>> {
        let values = self.values.finish();
        let mut results: Vec<_> = values.elements().map(|text| Ok(text.into())).collect();
        for (index, message) in self.errors {
            results[index as usize] = Err(message);
        }
        results
    }
}
