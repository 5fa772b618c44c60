//! Quick passes over JSON text, which every item goes through.

/// Whether it is JSON with no white space between its tokens, and not nested deeply: the usual item.
/// All else is for serde_json to judge, and to find words for.
pub fn is_compact_json(text: &[u8]) -> bool {
    end_of_value(text, 0, 32) == Some(text.len())
}

/// In valid JSON, the index after the closing quote of the string that opens at `start`.
pub fn end_of_string(text: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    loop {
        at = next_special(text, at);
        if text[at] == b'"' {
            return at + 1;
        }
        at += 2;
    }
}

fn end_of_value(text: &[u8], start: usize, depth_left: u8) -> Option<usize> {
    let word = |word: &[u8]| text[start..].starts_with(word).then_some(start + word.len());
    match *text.get(start)? {
        b'"' => end_of_checked_string(text, start),
        opening @ (b'{' | b'[') => {
            let (closing, mut at) = (opening + 2, start + 1);
            if text.get(at) == Some(&closing) {
                return Some(at + 1);
            }
            loop {
                if opening == b'{' {
                    at = end_of_checked_string(text, at)
                        .filter(|end| text.get(*end) == Some(&b':'))?
                        + 1;
                }
                at = end_of_value(text, at, depth_left.checked_sub(1)?)? + 1;
                if *text.get(at - 1)? != b',' {
                    return (text[at - 1] == closing).then_some(at);
                }
            }
        }
        b't' => word(b"true"),
        b'f' => word(b"false"),
        b'n' => word(b"null"),
        _ => end_of_number(text, start),
    }
}

#[inline(always)]
fn end_of_checked_string(text: &[u8], start: usize) -> Option<usize> {
    let mut at = text.get(start).filter(|quote| **quote == b'"').map(|_| start + 1)?;
    loop {
        at = next_special(text, at);
        at += match &text[at..] {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', rest @ ..] if rest.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
            _ => return None,
        };
    }
}

fn end_of_number(text: &[u8], start: usize) -> Option<usize> {
    let is = |at: usize, bytes: &[u8]| text.get(at).is_some_and(|byte| bytes.contains(byte));
    let digits = |at: usize| {
        let count = text.get(at..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(at + count)
    };
    let mut at = start + usize::from(is(start, b"-"));
    at = if is(at, b"0") { at + 1 } else { digits(at)? };
    if is(at, b".") {
        at = digits(at + 1)?;
    }
    if is(at, b"eE") {
        at = digits(at + 1 + usize::from(is(at + 1, b"+-")))?;
    }
    Some(at)
}

/// The next quote, backslash or control character, or the end. It looks at eight bytes at a time,
/// since most strings are too short for a call of `memchr` to pay.
#[inline(always)]
fn next_special(text: &[u8], mut at: usize) -> usize {
    const EACH: u64 = u64::MAX / 255;
    let below =
        |word: u64, byte: u8| word.wrapping_sub(EACH * u64::from(byte)) & !word & (EACH << 7);
    while let Some(word) = text[at..].first_chunk().copied().map(u64::from_le_bytes) {
        let equal = |byte: u8| below(word ^ (EACH * u64::from(byte)), 1);
        let found = equal(b'"') | equal(b'\\') | below(word, b' ');
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + text[at..].iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..b' ')).count()
}
