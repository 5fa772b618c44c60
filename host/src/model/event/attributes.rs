//! Encodes a source's name and an item's key as the CloudEvents attributes `source` and `subject`,
//! which allow only some characters, and decodes them again.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, percent_decode_str, utf8_percent_encode};

use crate::base::json::Json;

/// Returns the `source` attribute for a source's name. It is percent-encoded, since the attribute
/// is a URI reference and a name may have letters of any script.
pub fn encode_source(name: &str) -> Cow<'_, str> {
    utf8_percent_encode(name, &AsciiSet::EMPTY).into()
}

/// Returns the source's name that a `source` attribute stands for.
pub(super) fn decode_source(source: &str) -> String {
    percent_decode_str(source).decode_utf8_lossy().into_owned()
}

/// Returns the `subject` attribute for a key. A key that has a forbidden character is written as
/// JSON, like a key that is no string.
pub fn encode_subject(key: &str) -> Cow<'_, str> {
    let is_printable_ascii = key
        .bytes()
        .fold(true, |all, byte| all & matches!(byte, b' '..=b'~'));
    if is_printable_ascii || !key.contains(is_forbidden) {
        return key.into();
    }
    let mut subject = String::new();
    for character in Json::of(key).text().chars() {
        if is_forbidden(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                subject.push_str(&format!("\\u{unit:04x}"));
            }
        } else {
            subject.push(character);
        }
    }
    subject.into()
}

/// Returns the `parent` attribute for the keys of an event's ancestors. One key is written as its
/// own event's `subject`, and several as a JSON array of those.
pub(super) fn encode_parent(lineage: &[String]) -> Option<String> {
    let subjects: Vec<_> = lineage.iter().map(|key| encode_subject(key)).collect();
    match &subjects[..] {
        [] => None,
        [only] => Some(only.to_string()),
        several => Some(Json::of(several).to_string()),
    }
}

/// Returns the key that a `subject` attribute stands for.
pub(super) fn decode_subject(subject: String) -> String {
    if !subject.starts_with('"') {
        return subject;
    }
    // A key may itself look like a JSON string, so it must encode to this very subject.
    match serde_json::from_str::<String>(&subject) {
        Ok(key) if encode_subject(&key) == subject => key,
        _ => subject,
    }
}

/// Returns whether CloudEvents forbids the character, as it does Unicode's control characters and
/// noncharacters.
fn is_forbidden(character: char) -> bool {
    let is_last_two_of_plane = u32::from(character) & 0xFFFE == 0xFFFE;
    let is_noncharacter = is_last_two_of_plane || ('\u{FDD0}'..='\u{FDEF}').contains(&character);
    character.is_control() || is_noncharacter
}
