//! Scans JSON text without parsing it.
//!
//! [`end_of_compact`] and [`end_of_valid`] validate. The other functions expect valid JSON; on other text their result
//! means nothing, but they do not panic and return no index past the end.
//!
//! Every item passes through here, both in a module and in the host. The host includes this very
//! file, so it may use only `std`.

/// The nesting up to which the validating functions recurse.
const MAX_CHECKED_DEPTH: u8 = 32;

/// Returns the index after the value at `start`, if that is valid JSON with no white space between
/// its tokens, nested at most 32 deep, as most items are.
#[cfg_attr(target_arch = "wasm32", target_feature(enable = "simd128"))]
pub fn end_of_compact(text: &[u8], start: usize) -> Option<usize> {
    check_value::<false>(text, start, MAX_CHECKED_DEPTH)
}

/// Does what [`end_of_compact`] does, but allows white space inside the value. A value that it
/// refuses needs a full parser, which may accept it or can name the fault.
#[cfg_attr(target_arch = "wasm32", target_feature(enable = "simd128"))]
pub fn end_of_valid(text: &[u8], start: usize) -> Option<usize> {
    check_value::<true>(text, start, MAX_CHECKED_DEPTH)
}

/// Returns the index of the first byte from `start` on that is no white space.
#[inline(always)]
pub fn skip_white_space(text: &[u8], start: usize) -> usize {
    let mut at = start;
    while let Some(b' ' | b'\n' | b'\r' | b'\t') = text.get(at) {
        at += 1;
        // Indentation comes in long runs.
        while text[at..].starts_with(b"    ") {
            at += 4;
        }
    }
    at
}

/// Returns the index after the closing quote of the string that opens at `start`.
#[cfg_attr(target_arch = "wasm32", target_feature(enable = "simd128"))]
#[inline]
pub fn end_of_string(text: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    loop {
        at = find_special_byte(text, at);
        match text.get(at) {
            Some(b'"') => return at + 1,
            // A backslash, and the byte that it escapes.
            Some(_) => at += 2,
            None => return text.len(),
        }
    }
}

/// Returns the index after the value whose first byte is at `start`.
#[cfg_attr(target_arch = "wasm32", target_feature(enable = "simd128"))]
#[inline]
pub fn end_of_value(text: &[u8], start: usize) -> usize {
    match text.get(start) {
        Some(b'"') => end_of_string(text, start),
        Some(b'[' | b'{') => end_of_container(text, start),
        Some(_) => end_of_literal(text, start),
        None => text.len(),
    }
}

/// Returns the JSON without the white space between its tokens.
#[cfg_attr(target_arch = "wasm32", target_feature(enable = "simd128"))]
pub fn compact(valid_json: &str) -> String {
    let text = valid_json.as_bytes();
    let mut compacted = String::with_capacity(text.len());
    let mut copied_up_to = 0;
    let mut at = 0;
    while let Some(&byte) = text.get(at) {
        if byte == b'"' {
            at = end_of_string(text, at);
        } else if is_white_space(byte) {
            compacted.push_str(&valid_json[copied_up_to..at]);
            at = skip_white_space(text, at + 1);
            copied_up_to = at;
        } else {
            at += 1;
        }
    }
    compacted.push_str(&valid_json[copied_up_to..]);
    compacted
}

/// Returns how deeply arrays and objects are nested: 0 for `7`, 1 for `[]`, 2 for `[{}]`.
pub fn depth(valid_json: &[u8]) -> usize {
    let mut deepest = 0;
    let mut current: usize = 0;
    let mut at = 0;
    while let Some(byte) = valid_json.get(at) {
        match byte {
            b'"' => {
                at = end_of_string(valid_json, at);
                continue;
            }
            b'[' | b'{' => {
                current += 1;
                deepest = deepest.max(current);
            }
            b']' | b'}' => current = current.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
    deepest
}

/// Returns the index after the array or object that opens at `start`.
#[cfg_attr(target_arch = "wasm32", target_feature(enable = "simd128"))]
fn end_of_container(text: &[u8], start: usize) -> usize {
    let mut open_containers: usize = 1;
    let mut at = start + 1;
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => {
                at = end_of_string(text, at);
                continue;
            }
            b'[' | b'{' => open_containers += 1,
            b']' | b'}' if open_containers == 1 => return at + 1,
            b']' | b'}' => open_containers -= 1,
            _ => {}
        }
        at += 1;
    }
    text.len()
}

/// Returns the index after the number, `true`, `false` or `null` that begins at `start`.
#[inline]
fn end_of_literal(text: &[u8], start: usize) -> usize {
    let is_delimiter = |&byte: &u8| matches!(byte, b',' | b']' | b'}') || is_white_space(byte);
    match text[start..].iter().position(is_delimiter) {
        Some(length) => start + length,
        None => text.len(),
    }
}

/// Outside its strings, valid JSON has no byte this low except white space.
#[inline]
fn is_white_space(byte: u8) -> bool {
    byte <= b' '
}

// Each `check_*` function returns the index after what begins at `start`, or `None` if that is not
// valid. White space between tokens is valid only if `SPACED` is set.

#[cfg_attr(target_arch = "wasm32", target_feature(enable = "simd128"))]
fn check_value<const SPACED: bool>(text: &[u8], start: usize, depth_left: u8) -> Option<usize> {
    match text.get(start)? {
        b'"' => check_string(text, start),
        b'[' => check_container::<SPACED>(text, start, b']', depth_left),
        b'{' => check_container::<SPACED>(text, start, b'}', depth_left),
        b't' => check_token(text, start, b"true"),
        b'f' => check_token(text, start, b"false"),
        b'n' => check_token(text, start, b"null"),
        _ => check_number(text, start),
    }
}

#[inline(always)]
fn check_container<const SPACED: bool>(
    text: &[u8],
    start: usize,
    closing: u8,
    depth_left: u8,
) -> Option<usize> {
    let next_token = |at| {
        if SPACED {
            skip_white_space(text, at)
        } else {
            at
        }
    };
    let mut at = next_token(start + 1);
    if text.get(at) == Some(&closing) {
        return Some(at + 1);
    }
    let depth_left = depth_left.checked_sub(1)?;
    loop {
        if closing == b'}' {
            at = next_token(check_string(text, at)?);
            at = next_token(check_token(text, at, b":")?);
        }
        at = next_token(check_value::<SPACED>(text, at, depth_left)?);
        match *text.get(at)? {
            b',' => at = next_token(at + 1),
            byte if byte == closing => return Some(at + 1),
            _ => return None,
        }
    }
}

#[inline(always)]
fn check_string(text: &[u8], start: usize) -> Option<usize> {
    let mut at = check_token(text, start, b"\"")?;
    loop {
        at = find_special_byte(text, at);
        match &text[at..] {
            [b'"', ..] => return Some(at + 1),
            [b'\\', escaped, ..] if b"\"\\/bfnrt".contains(escaped) => at += 2,
            [b'\\', b'u', rest @ ..] if rest.get(..4)?.iter().all(u8::is_ascii_hexdigit) => at += 6,
            _ => return None,
        }
    }
}

fn check_number(text: &[u8], start: usize) -> Option<usize> {
    let mut at = start;
    if text.get(at) == Some(&b'-') {
        at += 1;
    }
    if text.get(at) == Some(&b'0') {
        at += 1;
    } else {
        at = check_digits(text, at)?;
    }
    if text.get(at) == Some(&b'.') {
        at = check_digits(text, at + 1)?;
    }
    if let Some(b'e' | b'E') = text.get(at) {
        at += 1;
        if let Some(b'+' | b'-') = text.get(at) {
            at += 1;
        }
        at = check_digits(text, at)?;
    }
    Some(at)
}

#[inline(always)]
fn check_digits(text: &[u8], start: usize) -> Option<usize> {
    let rest = text.get(start..)?;
    let count = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    if count > 0 { Some(start + count) } else { None }
}

#[inline(always)]
fn check_token(text: &[u8], start: usize, token: &[u8]) -> Option<usize> {
    let end = start + token.len();
    if text.get(start..end)? == token {
        Some(end)
    } else {
        None
    }
}

/// Returns the index of the first quote, backslash or control character from `start` on, or the
/// length of the text if there is none.
///
/// It looks at a block of bytes at a time. Most strings are too short for `memchr` to pay.
#[cfg_attr(target_arch = "wasm32", target_feature(enable = "simd128"), inline)]
#[cfg_attr(not(target_arch = "wasm32"), inline(always))]
pub fn find_special_byte(text: &[u8], start: usize) -> usize {
    let mut at = start.min(text.len());
    while let Some(block) = text[at..].first_chunk() {
        if let Some(offset) = find_in_block(block) {
            return at + offset;
        }
        at += block.len();
    }
    let is_special = |byte: &u8| matches!(byte, b'"' | b'\\' | ..b' ');
    match text[at..].iter().position(is_special) {
        Some(offset) => at + offset,
        None => text.len(),
    }
}

/// Returns the offset of the block's first special byte, found with SIMD instructions.
#[cfg(target_arch = "wasm32")]
#[target_feature(enable = "simd128")]
#[inline]
fn find_in_block(block: &[u8; 16]) -> Option<usize> {
    use std::arch::wasm32::{u8x16_bitmask, u8x16_eq, u8x16_lt, u8x16_splat, v128_load, v128_or};

    // SAFETY: the block has sixteen bytes, and the load needs no alignment.
    let bytes = unsafe { v128_load(block.as_ptr().cast()) };
    let quotes = u8x16_eq(bytes, u8x16_splat(b'"'));
    let backslashes = u8x16_eq(bytes, u8x16_splat(b'\\'));
    let controls = u8x16_lt(bytes, u8x16_splat(b' '));
    match u8x16_bitmask(v128_or(v128_or(quotes, backslashes), controls)) {
        0 => None,
        found => Some(found.trailing_zeros() as usize),
    }
}

/// Returns the offset of the block's first special byte, found with arithmetic on one word (SWAR).
#[cfg(not(target_arch = "wasm32"))]
#[inline(always)]
fn find_in_block(block: &[u8; 8]) -> Option<usize> {
    let splat = |byte: u8| u64::from_le_bytes([byte; 8]);
    // This sets the top bit of each byte that is below the limit. A borrow may also set it in later
    // bytes, so only the first match can be trusted.
    let below = |word: u64, limit: u8| word.wrapping_sub(splat(limit)) & !word & splat(0x80);

    let word = u64::from_le_bytes(*block);
    let quotes = below(word ^ splat(b'"'), 1);
    let backslashes = below(word ^ splat(b'\\'), 1);
    let controls = below(word, b' ');
    match quotes | backslashes | controls {
        0 => None,
        found => Some(found.trailing_zeros() as usize / 8),
    }
}
