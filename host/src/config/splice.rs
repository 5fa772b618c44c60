//! Puts variables into templates and jq expressions so that they stay text.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::variables::{Expanded, Piece};
use crate::base::json::Json;
use crate::model::request::EncodeContext;

/// A variable may hold several segments of a path, but may not end the path.
const ENDS_A_PATH: &AsciiSet = &CONTROLS.add(b'?').add(b'#').add(b'%').add(b'\\').add(b' ');

impl Expanded {
    pub fn to_jinja(&self, encode_context: EncodeContext) -> String {
        // In `//me:${PASSWORD}@host`, even a slash is part of the value.
        let written = String::from_iter(self.0.iter().map(|piece| {
            if let Piece::Written(text) = piece {
                text.as_str()
            } else {
                ""
            }
        }));
        let has_login = authority(&written).is_some_and(|rest| {
            rest.split('/')
                .next()
                .is_some_and(|host| host.contains('@'))
        });
        self.splice(|source, text| {
            let is_in_login =
                has_login && authority(source).is_some_and(|rest| !rest.contains('@'));
            let (context, is_in_query) = jinja_context(source);
            let encoded = || match encode_context {
                // The start of a URL, or a whole body, is already what it is meant to be.
                EncodeContext::Url if source.is_empty() => text.into(),
                _ if self.0.len() == 1 => text.into(),
                EncodeContext::Url if !is_in_query && !is_in_login => {
                    utf8_percent_encode(text, ENDS_A_PATH).into()
                }
                _ => encode_context.encode(text),
            };
            let as_output = || encoded().replace('{', OPENING_BRACE);
            match context {
                // With the text after it, a written `{` could open a tag.
                Jinja::Output if source.ends_with('{') => {
                    let output = as_output();
                    source.pop();
                    *source += &format!("{OPENING_BRACE}{output}");
                }
                Jinja::Output => *source += &as_output(),
                Jinja::Raw => *source += &format!("{{% endraw %}}{}{{% raw %}}", as_output()),
                Jinja::Comment => {}
                Jinja::Tag => *source += &literal(text),
                Jinja::String => *source += &escape(text),
            }
        })
    }

    pub fn to_jq(&self) -> String {
        self.splice(|source, text| {
            *source += &if ends_in_jq_string(source) {
                escape(text)
            } else {
                literal(text)
            }
        })
    }

    fn splice(&self, mut insert: impl FnMut(&mut String, &str)) -> String {
        let mut source = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Written(text) => source += text,
                Piece::Inserted { text, .. } | Piece::Unset { text, .. } => {
                    insert(&mut source, text)
                }
            }
        }
        source
    }
}

fn authority(url: &str) -> Option<&str> {
    Some(url.split_once("://")?.1)
}

const OPENING_BRACE: &str = r#"{{ "{" | safe }}"#;

/// For the inside of a string, in either language and with either quote.
fn escape(text: &str) -> String {
    let escape = |c: char| match c {
        ' ' | '0'..='9' | 'a'..='z' | 'A'..='Z' | '\u{80}'.. => c.to_string(),
        _ => format!("\\u{:04x}", u32::from(c)),
    };
    text.chars().map(escape).collect()
}

/// Outside quotes a number stays one, or `.size > ${MIN}` would compare with a string.
fn literal(text: &str) -> String {
    let is_number =
        text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) && Json::parse(text).is_ok();
    if is_number {
        format!("({text})")
    } else {
        format!("\"{}\"", escape(text))
    }
}

enum Jinja {
    Output,
    Raw,
    Comment,
    Tag,
    String,
}

/// What the end of `source` is inside of, and whether its output has had a `?`.
fn jinja_context(mut source: &str) -> (Jinja, bool) {
    let mut is_in_query = false;
    let context = 'scan: loop {
        let opening = ["{{", "{%", "{#"]
            .iter()
            .filter_map(|opening| source.find(opening))
            .min();
        is_in_query |= source[..opening.unwrap_or(source.len())].contains('?');
        let Some(at) = opening else {
            break Jinja::Output;
        };
        let (opening, inside) = source[at..].split_at(2);
        if opening == "{#" {
            let Some((_, after)) = inside.split_once("#}") else {
                break Jinja::Comment;
            };
            source = after;
            continue;
        }
        let (mut quote, mut depth, mut characters) = (None, 0, inside.char_indices());
        let end = loop {
            match (characters.next(), quote) {
                (None, None) => break 'scan Jinja::Tag,
                (None, Some(_)) => break 'scan Jinja::String,
                (Some((_, '\\')), Some(_)) => drop(characters.next()),
                (Some((_, c)), Some(open)) => quote = quote.filter(|_| c != open),
                (Some((_, c @ ('"' | '\''))), None) => quote = Some(c),
                (Some((_, '{')), None) => depth += 1,
                (Some((_, '}')), None) if depth > 0 => depth -= 1,
                (Some((at, '}' | '%')), None) if inside[at + 1..].starts_with('}') => break at,
                _ => {}
            }
        };
        source = &inside[end + 2..];
        if opening == "{%" && inside[..end].trim_matches([' ', '-', '+']) == "raw" {
            let Some((raw, after)) = source.split_once("endraw") else {
                break Jinja::Raw;
            };
            is_in_query |= raw.contains('?');
            source = after;
        }
    };
    (context, is_in_query)
}

fn ends_in_jq_string(source: &str) -> bool {
    // For each open parenthesis, whether it is a `\(` that a string goes on after.
    let (mut is_in_string, mut parentheses) = (false, Vec::new());
    let mut characters = source.chars();
    while let Some(character) = characters.next() {
        match (character, is_in_string) {
            ('"', _) => is_in_string = !is_in_string,
            ('\\', true) if characters.next() == Some('(') => {
                parentheses.push(true);
                is_in_string = false;
            }
            ('(', false) => parentheses.push(false),
            (')', false) => is_in_string = parentheses.pop().unwrap_or_default(),
            ('#', false) => drop(characters.find(|&c| c == '\n')),
            _ => {}
        }
    }
    is_in_string
}
