//! Spells a source's name and a key as CloudEvents allows its `source` and `subject`, and reads them back.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, percent_decode_str, utf8_percent_encode};

use crate::base::json::Json;

/// A `source` is a URI reference, and a name may have letters of any script.
pub fn source_of(name: &str) -> Cow<'_, str> {
    utf8_percent_encode(name, &AsciiSet::EMPTY).into()
}

pub fn name_in(source: &str) -> String {
    percent_decode_str(source).decode_utf8_lossy().into_owned()
}

/// A key that has a forbidden character is written as JSON, like a key that is no string.
pub fn subject_of(key: &str) -> Cow<'_, str> {
    if !key.contains(is_forbidden) {
        return key.into();
    }
    let mut subject = String::new();
    for character in Json::of(key).text().chars() {
        if is_forbidden(character) {
            let mut units = [0; 2];
            let units = character.encode_utf16(&mut units).iter();
            subject.extend(units.map(|unit| format!("\\u{unit:04x}")));
        } else {
            subject.push(character);
        }
    }
    subject.into()
}

pub fn key_in(subject: String) -> String {
    if !subject.starts_with('"') {
        return subject;
    }
    match serde_json::from_str::<String>(&subject) {
        Ok(key) if subject_of(&key) == subject => key,
        _ => subject,
    }
}

/// CloudEvents forbids Unicode's control characters and its noncharacters.
fn is_forbidden(character: char) -> bool {
    character.is_control()
        || ('\u{FDD0}'..='\u{FDEF}').contains(&character)
        || u32::from(character) & 0xFFFE == 0xFFFE
}
