//! A [`Cursor`] moves through a JSON body without parsing it, and skips what it is not asked for.
//!
//! It does not validate. On a text that is no JSON it gives nonsense, but it ends and never panics.

use std::borrow::Cow;
use std::iter;

use super::scan;

/// The place of one value in a body. It holds the body from the value's first byte on.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(&'a [u8]);

/// A step from an array or an object to the values in it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PathStep<'a> {
    /// Each element of an array.
    Each,
    /// The member of this name, as it is written in the body.
    Member(&'a [u8]),
}

impl<'a> Cursor<'a> {
    /// Returns the place of the first value in `text`. It skips all control characters, since
    /// `application/json-seq` has one before each value.
    pub fn new(text: &'a [u8]) -> Self {
        let start = text.iter().position(|byte| *byte > b' ');
        Self(&text[start.unwrap_or(text.len())..])
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with(b"[")
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    /// Returns a number that tells this value from all others in the same body.
    pub fn place(self) -> usize {
        self.0.len()
    }

    /// Returns the value's JSON text.
    pub fn text(self) -> &'a [u8] {
        &self.0[..scan::end_of_value(self.0, 0)]
    }

    /// Returns the content of a string, or the text of a number or a boolean.
    pub fn plain_text(self) -> Option<Cow<'a, [u8]>> {
        if self.is_array() || self.is_object() {
            return None;
        }
        match self.text() {
            b"" | b"null" => None,
            [b'"', content @ .., b'"'] if !content.contains(&b'\\') => Some(content.into()),
            string @ [b'"', ..] => {
                let content: String = serde_json::from_slice(string).ok()?;
                Some(content.into_bytes().into())
            }
            literal => Some(literal.into()),
        }
    }

    /// Returns whether [`Self::plain_text`] is this `text`.
    pub fn has_plain_text(self, text: &str) -> bool {
        self.plain_text().as_deref() == Some(text.as_bytes())
    }

    /// Returns the values in an array or an object, each with the step that leads to it.
    pub fn children(self) -> impl Iterator<Item = (PathStep<'a>, Self)> {
        let mut previous: Option<Self> = None;
        let is_container = self.is_array() || self.is_object();
        iter::from_fn(move || {
            // A value is skipped only once the next one is asked for.
            let next = match previous {
                Some(value) => value.after_value().after(b','),
                None if is_container => Self::new(&self.0[1..]),
                None => return None,
            };
            if matches!(next.0.first()?, b']' | b'}' | b',') {
                return None;
            }
            let (step, value) = if self.is_object() {
                (
                    PathStep::Member(next.text()),
                    next.after_value().after(b':'),
                )
            } else {
                (PathStep::Each, next)
            };
            previous = Some(value);
            Some((step, value))
        })
    }

    fn after_value(self) -> Self {
        Self::new(&self.0[self.text().len()..])
    }

    /// Moves past the `separator`, if that is here. The lines of NDJSON have none between them.
    fn after(self, separator: u8) -> Self {
        self.0.strip_prefix(&[separator]).map_or(self, Self::new)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::testing::seeded_config;

    fn leaves(cursor: Cursor) -> Vec<String> {
        let own = cursor.plain_text();
        let own = own.map(|text| String::from_utf8_lossy(&text).into_owned());
        let inner = cursor.children().flat_map(|(_, child)| leaves(child));
        own.into_iter().chain(inner).collect()
    }

    #[test]
    fn every_value_is_reached() {
        let text = br#" { "a" : [ 1 , {}, [], null, "]\/\"" ] ,"b":{"c":true}} 7"#;
        assert_eq!(leaves(Cursor::new(text)), ["1", "]/\"", "true"]);
    }

    proptest! {
        #![proptest_config(seeded_config())]

        #[test]
        fn a_text_that_is_no_json_has_no_more_values_than_bytes(text in r#"[\[\]{}:,"\\ 1\x00\x1eé]{0,20}"#) {
            prop_assert!(leaves(Cursor::new(text.as_bytes())).len() <= text.len());
        }
    }
}
