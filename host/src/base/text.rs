//! Small operations on text: the phrases that messages share, and percent-encoding.

use std::borrow::Cow;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// "1 page", "2 pages".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// As the config spells it, to the millisecond.
pub fn duration(duration: Duration) -> String {
    let whole_milliseconds =
        Duration::new(duration.as_secs(), duration.subsec_millis() * 1_000_000);
    humantime::format_duration(whole_milliseconds).to_string()
}

/// In the two largest units, like "3h 12m".
pub fn rough_seconds(seconds: u64) -> String {
    let units = [
        (seconds / 86_400, 'd'),
        (seconds / 3600 % 24, 'h'),
        (seconds / 60 % 60, 'm'),
        (seconds % 60, 's'),
    ];
    let parts = units
        .iter()
        .skip_while(|(number, unit)| *number == 0 && *unit != 's')
        .take(2);
    Vec::from_iter(parts.map(|(number, unit)| format!("{number}{unit}"))).join(" ")
}

/// Ends a sentence about a name that is not among `known`.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let lower = name.to_lowercase();
    let likeness = |other: &str| {
        strsim::normalized_damerau_levenshtein(&lower, &other.to_lowercase())
            .max(strsim::jaro_winkler(&lower, other) - 0.3)
    };
    match known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
    {
        Some(nearest) if likeness(nearest) >= 0.5 => format!("; did you mean `{nearest}`?"),
        Some(_) if known.len() <= 12 => format!("; expected one of `{}`", known.join("`, `")),
        _ => String::new(),
    }
}

/// The start of a text that may be a whole body, on one line.
pub fn excerpt(text: &str, limit: usize) -> String {
    let end = text.floor_char_boundary(limit);
    let start = text[..end].split_whitespace().collect::<Vec<_>>().join(" ");
    if end < text.len() {
        start + "…"
    } else {
        start
    }
}

/// Whether a terminal would take the character for a command, or reorder the text around it.
pub fn is_terminal_control(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{061C}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Encodes a text for any part of a URL, leaving only RFC 3986's unreserved characters.
pub fn percent_encode(text: &str) -> Cow<'_, str> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    utf8_percent_encode(text, RESERVED).into()
}
