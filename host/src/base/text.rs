//! Small operations on text: the phrases that messages share, and percent-encoding.

use std::borrow::Cow;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// A known name is suggested for an unknown one only if their [`similarity`] is at least this.
const MIN_SIMILARITY: f64 = 0.5;
/// Jaro-Winkler scores even unrelated names highly, so this much is taken off its score.
const JARO_WINKLER_PENALTY: f64 = 0.3;
/// A message lists the known names only if there are at most this many.
const MAX_LISTED_NAMES: usize = 12;

/// Returns a number with its noun, such as "1 page" or "2 pages".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// Formats a duration as the config writes it, to the millisecond.
pub fn duration(duration: Duration) -> String {
    let seconds = Duration::from_secs(duration.as_secs());
    let milliseconds = Duration::from_millis(duration.subsec_millis().into());
    humantime::format_duration(seconds + milliseconds).to_string()
}

/// Formats a number of seconds in its two largest units, such as "3h 12m".
pub fn format_rough_seconds(seconds: u64) -> String {
    let minutes = seconds / 60;
    let hours = minutes / 60;
    let days = hours / 24;
    if days > 0 {
        format!("{days}d {}h", hours % 24)
    } else if hours > 0 {
        format!("{hours}h {}m", minutes % 60)
    } else if minutes > 0 {
        format!("{minutes}m {}s", seconds % 60)
    } else {
        format!("{seconds}s")
    }
}

/// Returns the end of a message about a name that is not among `known`. It suggests a similar name,
/// or else lists the known ones if they are few, or else is empty.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let name = name.to_lowercase();
    let nearest = known
        .iter()
        .max_by(|a, b| similarity(&name, a).total_cmp(&similarity(&name, b)));
    let Some(nearest) = nearest else {
        return String::new();
    };
    if similarity(&name, nearest) >= MIN_SIMILARITY {
        format!("; did you mean `{nearest}`?")
    } else if known.len() <= MAX_LISTED_NAMES {
        format!("; expected one of `{}`", known.join("`, `"))
    } else {
        String::new()
    }
}

/// Returns how alike two names are, from 0 to 1.
fn similarity(lowercase_name: &str, other: &str) -> f64 {
    let by_edits = strsim::normalized_damerau_levenshtein(lowercase_name, &other.to_lowercase());
    let by_prefix = strsim::jaro_winkler(lowercase_name, other) - JARO_WINKLER_PENALTY;
    by_edits.max(by_prefix)
}

/// Returns the start of a text, which may be a whole body, on one line. A `…` marks a cut.
pub fn excerpt(text: &str, max_bytes: usize) -> String {
    let end = text.floor_char_boundary(max_bytes);
    let words: Vec<_> = text[..end].split_whitespace().collect();
    let mut line = words.join(" ");
    if end < text.len() {
        line.push('…');
    }
    line
}

/// Returns whether a terminal would take the character for a command, or reorder the text around
/// it.
pub fn is_terminal_control(character: char) -> bool {
    let is_bidi_control_or_separator = matches!(
        character,
        '\u{061C}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}'
    );
    character.is_control() || is_bidi_control_or_separator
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

/// Decodes Base64 as people paste it: with or without its padding, and with space around it.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD_NO_PAD
        .decode(text.trim().trim_end_matches('='))
        .ok()
}
