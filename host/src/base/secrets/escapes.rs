//! Finds a value however a server has escaped it: for a URL, for JSON or for HTML.
//!
//! [`match_length`] compares a text with a secret character by character, and allows each character
//! to be escaped in any of these ways. [`possible_starts`] says where that is worth trying.

use std::iter;
use std::ops::Range;

use memchr::memmem::Finder;

/// No escape takes more bytes than this for one byte of a secret, as `&#x00002F;` does.
const MAX_ESCAPE_LENGTH: usize = 1 + MAX_ENTITY_LENGTH;
/// A text that is cut off with `…` matches if at least this many characters of the secret are left.
const MIN_TRUNCATED_MATCH: usize = 4;
/// An HTML entity has at most this many bytes after its `&`, as in `#x10FFFF;`.
const MAX_ENTITY_LENGTH: usize = 9;
/// A JSON escape has this many digits after its `\u`.
const UNICODE_ESCAPE_DIGITS: usize = 4;

/// Returns how many bytes at the start of `text` stand for `secret`, or `None` if it does not start
/// with the secret.
pub(super) fn match_length(text: &str, secret: &str) -> Option<usize> {
    if !text.starts_with(|first| starts_escape(first) || secret.starts_with(first)) {
        return None;
    }
    // A secret may itself hold what looks like an escape, so every interpretation is followed. This
    // holds the rest of the text under each of them, shortest first.
    let mut rests = vec![text];
    for (matched, wanted) in secret.chars().enumerate() {
        // A module may have cut its message short in the middle of the secret.
        if matched >= MIN_TRUNCATED_MATCH
            && let Some(rest) = rests.iter().find(|rest| rest.starts_with('…'))
        {
            return Some(text.len() - rest.len());
        }
        rests = rests
            .iter()
            .flat_map(|rest| strip_character(rest, wanted))
            .flatten()
            .collect();
        if rests.is_empty() {
            return None;
        }
        rests.sort_unstable_by_key(|rest| rest.len());
        rests.dedup_by_key(|rest| rest.len());
    }
    Some(text.len() - rests[0].len())
}

/// Returns every index at which a match of `secret` could begin, in order.
pub(super) fn possible_starts(text: &str, secret: &str) -> Vec<usize> {
    // Letters and digits are never escaped, so they can be searched for as they are. A match has
    // the secret's longest run of them, unless it is cut off before that.
    let runs = secret.split(|c: char| !c.is_ascii_alphanumeric());
    let longest_run = runs.max_by_key(|run| run.len()).unwrap_or_default();
    if longest_run.is_empty() {
        return starts_in(text, 0..text.len(), secret).collect();
    }
    let mut anchors: Vec<_> = occurrences(text, longest_run).collect();
    anchors.extend(occurrences(text, "…"));
    anchors.sort_unstable();
    let mut starts = Vec::new();
    let mut searched_up_to = 0;
    for anchor in anchors {
        let earliest = anchor.saturating_sub(MAX_ESCAPE_LENGTH * secret.len());
        starts.extend(starts_in(
            text,
            earliest.max(searched_up_to)..anchor + 1,
            secret,
        ));
        searched_up_to = anchor + 1;
    }
    starts
}

/// Returns the indices in a `range` of the text at which its start looks like that of `secret`.
fn starts_in(text: &str, range: Range<usize>, secret: &str) -> impl Iterator<Item = usize> {
    let bytes = text.as_bytes();
    let literal_length = secret.bytes().take_while(u8::is_ascii_alphanumeric).count();
    let literal = &secret.as_bytes()[..literal_length];
    let first_byte = secret.bytes().next();
    range.filter(move |at| match literal {
        [] => matches!(bytes[*at], b'%' | b'\\' | b'&') || Some(bytes[*at]) == first_byte,
        _ => bytes[*at..].starts_with(literal),
    })
}

/// Returns each index of `needle` in the text. They may overlap: `aa` is twice in `aaa`.
fn occurrences(text: &str, needle: &str) -> impl Iterator<Item = usize> {
    let finder = Finder::new(needle);
    let mut search_from = 0;
    iter::from_fn(move || {
        let found = search_from + finder.find(&text.as_bytes()[search_from..])?;
        search_from = found + 1;
        Some(found)
    })
}

/// Returns a text as a hook would have seen it after parsing the JSON or XML around it. Percent
/// escapes stay, so the result is still fit for a URL.
pub(super) fn unescape_json_and_html(mut text: &str) -> String {
    let mut unescaped = String::new();
    while let Some(first) = text.chars().next() {
        let (character, rest) = split_escape(text).unwrap_or((first, &text[first.len_utf8()..]));
        unescaped.push(character);
        text = rest;
    }
    unescaped
}

fn starts_escape(character: char) -> bool {
    matches!(character, '%' | '\\' | '+' | '&')
}

/// Returns the rest of `text` for each way in which it starts with `wanted`, escaped or not.
fn strip_character(text: &str, wanted: char) -> [Option<&str>; 4] {
    let literal = text.strip_prefix(wanted);
    if wanted.is_ascii_alphanumeric() || !text.starts_with(starts_escape) {
        return [literal, None, None, None];
    }
    // A form writes a space as `+`.
    let literal_or_plus = match text.strip_prefix('+') {
        Some(rest) if wanted == ' ' => Some(rest),
        _ => literal,
    };
    let json_or_html = match split_escape(text) {
        Some((character, rest)) if character == wanted => Some(rest),
        _ => None,
    };
    let percent_once = strip_percent_escape(text, "%", wanted);
    // A URL is encoded twice if it is itself a parameter, as in a redirect to a login page.
    let percent_twice = strip_percent_escape(text, "%25", wanted);
    [literal_or_plus, json_or_html, percent_once, percent_twice]
}

/// Returns the rest of `text` if it starts with the bytes of `wanted` in hex, each after `marker`.
fn strip_percent_escape<'a>(text: &'a str, marker: &str, wanted: char) -> Option<&'a str> {
    let escape: String = wanted
        .to_string()
        .bytes()
        .map(|byte| format!("{marker}{byte:02x}"))
        .collect();
    let (start, rest) = text.split_at_checked(escape.len())?;
    if start.eq_ignore_ascii_case(&escape) {
        Some(rest)
    } else {
        None
    }
}

/// Returns the character of the JSON or HTML escape that `text` starts with, and the text after it.
fn split_escape(text: &str) -> Option<(char, &str)> {
    match text.strip_prefix('\\') {
        Some(after_backslash) => split_json_escape(after_backslash),
        None => split_html_entity(text.strip_prefix('&')?),
    }
}

fn split_json_escape(after_backslash: &str) -> Option<(char, &str)> {
    let mut characters = after_backslash.chars();
    match characters.next()? {
        character @ ('/' | '"' | '\\') => Some((character, characters.as_str())),
        'u' => {
            let (digits, rest) = characters
                .as_str()
                .split_at_checked(UNICODE_ESCAPE_DIGITS)?;
            Some((parse_code_point(digits, 16)?, rest))
        }
        _ => None,
    }
}

fn split_html_entity(after_ampersand: &str) -> Option<(char, &str)> {
    let semicolon = after_ampersand
        .bytes()
        .take(MAX_ENTITY_LENGTH)
        .position(|byte| byte == b';')?;
    let character = match &after_ampersand[..semicolon] {
        "amp" => '&',
        "lt" => '<',
        "gt" => '>',
        "quot" => '"',
        "apos" => '\'',
        number => match number.strip_prefix("#x") {
            Some(hex_digits) => parse_code_point(hex_digits, 16)?,
            None => parse_code_point(number.strip_prefix('#')?, 10)?,
        },
    };
    Some((character, &after_ampersand[semicolon + 1..]))
}

fn parse_code_point(digits: &str, radix: u32) -> Option<char> {
    char::from_u32(u32::from_str_radix(digits, radix).ok()?)
}
