//! Puts variables into templates and jq expressions so that they stay text and never become code.
//!
//! How a value must be escaped depends on where it lands, such as inside a string or outside one.
//! The scanners in [`jinja`] and [`jq`] find that out from the source in front of the variable.

mod jinja;
mod jq;

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::variables::{Expanded, Piece};
use crate::base::json::Json;
use crate::model::request::EncodeContext;

/// The characters that are encoded in a URL's path. A variable may hold several segments of a path,
/// but may not end the path.
const ENCODED_IN_PATH: &AsciiSet = &CONTROLS.add(b'?').add(b'#').add(b'%').add(b'\\').add(b' ');
/// A template that prints `{`, which as plain text could open a tag.
const OPENING_BRACE: &str = r#"{{ "{" | safe }}"#;

impl Expanded {
    /// Returns the source of a Jinja template. A variable in the template's output is encoded for
    /// `encode_context`.
    pub(super) fn to_jinja(&self, encode_context: EncodeContext) -> String {
        let has_userinfo = self.has_written_userinfo();
        self.splice(|source, text| {
            let position = jinja::scan(source);
            let is_in_userinfo =
                has_userinfo && after_scheme(source).is_some_and(|rest| !rest.contains('@'));
            // A whole body, or the start of a URL, is already what it is meant to be.
            let encoded: Cow<str> = match encode_context {
                _ if self.pieces.len() == 1 => text.into(),
                EncodeContext::Url if source.is_empty() => text.into(),
                // In `//me:${PASSWORD}@host`, even a slash is part of the value.
                EncodeContext::Url if !position.is_in_query && !is_in_userinfo => {
                    utf8_percent_encode(text, ENCODED_IN_PATH).into()
                }
                _ => encode_context.encode(text),
            };
            match position.state {
                jinja::State::Output => push_output(source, &encoded),
                jinja::State::Raw => push_output_in_raw_block(source, &encoded),
                jinja::State::Comment => {}
                jinja::State::Tag => source.push_str(&format_literal(text)),
                jinja::State::String { .. } => source.push_str(&escape_in_string(text)),
            }
        })
    }

    /// Returns the source of a jq expression.
    pub fn to_jq(&self) -> String {
        self.splice(|source, text| {
            if jq::ends_in_string(source) {
                source.push_str(&escape_in_string(text));
            } else {
                source.push_str(&format_literal(text));
            }
        })
    }

    /// Joins the pieces. For each variable, `insert` gets the source so far and the value to add.
    fn splice(&self, mut insert: impl FnMut(&mut String, &str)) -> String {
        let mut source = String::new();
        for piece in &self.pieces {
            match piece {
                Piece::Written(text) => source.push_str(text),
                inserted => insert(&mut source, inserted.text()),
            }
        }
        source
    }

    /// Returns whether the text outside the variables is a URL with an `@` in front of its host.
    fn has_written_userinfo(&self) -> bool {
        let written = self.splice(|_source, _value| {});
        let authority = after_scheme(&written).and_then(|rest| rest.split('/').next());
        authority.is_some_and(|authority| authority.contains('@'))
    }
}

fn after_scheme(url: &str) -> Option<&str> {
    let (_scheme, rest) = url.split_once("://")?;
    Some(rest)
}

/// Adds text to a template's output, in such a way that it cannot open a tag.
fn push_output(source: &mut String, text: &str) {
    // With the text after it, a written `{` could open a tag too.
    if source.ends_with('{') {
        source.pop();
        source.push_str(OPENING_BRACE);
    }
    source.push_str(&escape_in_output(text));
}

/// Adds text inside `{% raw %}`. No escape works there, so the block is closed around the text.
fn push_output_in_raw_block(source: &mut String, text: &str) {
    source.push_str("{% endraw %}");
    source.push_str(&escape_in_output(text));
    source.push_str("{% raw %}");
}

fn escape_in_output(text: &str) -> String {
    text.replace('{', OPENING_BRACE)
}

/// Escapes text for the inside of a string, in either language and with either quote.
fn escape_in_string(text: &str) -> String {
    let escape = |c: char| match c {
        ' ' | '0'..='9' | 'a'..='z' | 'A'..='Z' | '\u{80}'.. => c.to_string(),
        _ => format!("\\u{:04x}", u32::from(c)),
    };
    text.chars().map(escape).collect()
}

/// Formats text as a literal of either language. A number stays a number, or `.size > ${MIN}` would
/// compare with a string.
fn format_literal(text: &str) -> String {
    let is_number =
        text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) && Json::parse(text).is_ok();
    if is_number {
        format!("({text})")
    } else {
        format!("\"{}\"", escape_in_string(text))
    }
}
