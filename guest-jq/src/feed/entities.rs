//! Unescapes and escapes the text of a feed.
//!
//! Publishers write bare `&`s, and entities of HTML like `&nbsp;` that XML does not define. A text
//! with such an entity is mostly HTML itself, so the entity stays as it is in both directions.

use quick_xml::escape::{resolve_predefined_entity, unescape};

/// Resolves the references that are valid in XML, and leaves every other `&` as it is.
pub fn unescape_leniently(text: &str) -> String {
    let mut unescaped = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(ampersand) = rest.find('&') {
        unescaped += &rest[..ampersand];
        let reference = leading_reference(&rest[ampersand..]).unwrap_or("&");
        unescaped += unescape(reference).as_deref().unwrap_or(reference);
        rest = &rest[ampersand + reference.len()..];
    }
    unescaped + rest
}

/// Appends a text to `markup` and escapes it again, except for the entities of HTML in it.
pub fn write_escaped(text: &str, markup: &mut String) {
    for (offset, character) in text.char_indices() {
        match character {
            '&' if !starts_with_html_entity(&text[offset..]) => *markup += "&amp;",
            '<' => *markup += "&lt;",
            '>' => *markup += "&gt;",
            other => markup.push(other),
        }
    }
}

fn starts_with_html_entity(text: &str) -> bool {
    let Some(reference) = leading_reference(text) else {
        return false;
    };
    let name = reference.trim_matches(['&', ';']);
    !name.starts_with('#') && resolve_predefined_entity(name).is_none()
}

/// Returns the reference like `&amp;` or `&#38;` that a text starts with.
fn leading_reference(text: &str) -> Option<&str> {
    let rest = text.strip_prefix('&')?;
    let name_length = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '#')?;
    if name_length == 0 || !rest[name_length..].starts_with(';') {
        return None;
    }
    Some(&text[..name_length + "&;".len()])
}
