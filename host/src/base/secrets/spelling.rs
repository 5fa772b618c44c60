//! The ways in which a server writes a value back: escaped for a URL, for JSON or for HTML.

/// How much of `text` spells `secret`.
pub fn spelled_length(text: &str, secret: &str) -> Option<usize> {
    if !text.starts_with(|first| is_escape(first) || secret.starts_with(first)) {
        return None;
    }
    // A secret may itself hold what looks like an escape, so each reading is followed.
    let mut rests = vec![text];
    for (matched, wanted) in secret.chars().enumerate() {
        // A module may have cut its message short in the middle of the secret.
        if let Some(cut) = rests
            .iter()
            .find(|rest| matched >= 4 && rest.starts_with('…'))
        {
            return Some(text.len() - cut.len());
        }
        rests = rests
            .iter()
            .flat_map(|rest| after_spelling(rest, wanted))
            .flatten()
            .collect();
        rests.sort_unstable_by_key(|rest| rest.len());
        rests.dedup_by_key(|rest| rest.len());
        rests.first()?;
    }
    Some(text.len() - rests[0].len())
}

fn is_escape(character: char) -> bool {
    matches!(character, '%' | '\\' | '+' | '&')
}

/// What follows each spelling of `wanted` that `text` starts with.
fn after_spelling(text: &str, wanted: char) -> [Option<&str>; 4] {
    let plain = text.strip_prefix(wanted);
    if wanted.is_ascii_alphanumeric() || !text.starts_with(is_escape) {
        return [plain, None, None, None];
    }
    let unescaped = unescape(text)
        .filter(|(found, _)| *found == wanted)
        .map(|(_, after)| after);
    // Twice over in a URL that is itself a parameter, as in a redirect to a login page.
    let [once, twice] = ["%", "%25"].map(|sign| strip_percent_escape(text, sign, wanted));
    [
        plain.or(text.strip_prefix('+').filter(|_| wanted == ' ')),
        unescaped,
        once,
        twice,
    ]
}

/// A spelling as a hook would have seen it, after parsing the JSON or XML around it.
pub fn in_url(mut spelling: &str) -> String {
    let mut plain = String::new();
    while let Some(first) = spelling.chars().next() {
        let (character, rest) =
            unescape(spelling).unwrap_or((first, &spelling[first.len_utf8()..]));
        plain.push(character);
        spelling = rest;
    }
    plain
}

/// Where a spelling of `secret` could begin. Letters and digits are never escaped.
pub fn possible_starts(text: &str, secret: &str) -> Vec<usize> {
    match secret
        .split(|c: char| !c.is_ascii_alphanumeric())
        .next()
        .filter(|start| !start.is_empty())
    {
        // Matches may overlap: `aa` is twice in `aaa`.
        Some(start) => std::iter::successors(text.find(start), |at| {
            Some(at + 1 + text[at + 1..].find(start)?)
        })
        .collect(),
        None => text
            .match_indices(|c| "%\\&".contains(c) || secret.starts_with(c))
            .map(|(at, _)| at)
            .collect(),
    }
}

/// Where the values of the parameters of links begin.
pub fn parameter_values(text: &str) -> impl Iterator<Item = usize> {
    let mut scanned = 0;
    text.match_indices('?').flat_map(move |(start, _)| {
        let start = start.max(scanned);
        let length = text[start..]
            .find(['"', '\'', '<', ' ', '\n'])
            .unwrap_or(text.len() - start);
        scanned = start + length;
        let query = &text[start..scanned];
        let mut starts: Vec<_> = query
            .match_indices('=')
            .chain(query.match_indices("\\u003d"))
            .map(|(at, sign)| start + at + sign.len())
            .collect();
        starts.sort_unstable();
        starts
    })
}

fn strip_percent_escape<'a>(text: &'a str, sign: &str, wanted: char) -> Option<&'a str> {
    let escape = String::from_iter(
        wanted
            .to_string()
            .bytes()
            .map(|byte| format!("{sign}{byte:02x}")),
    );
    let (start, after) = text.split_at_checked(escape.len())?;
    start.eq_ignore_ascii_case(&escape).then_some(after)
}

/// The character of the JSON or HTML escape that `text` starts with, and the text after it.
fn unescape(text: &str) -> Option<(char, &str)> {
    let code = |digits, radix| char::from_u32(u32::from_str_radix(digits, radix).ok()?);
    if let Some(rest) = text.strip_prefix("\\u") {
        let (digits, after) = rest.split_at_checked(4)?;
        return Some((code(digits, 16)?, after));
    }
    if let Some(rest) = text.strip_prefix('\\') {
        return Some((
            rest.chars().next().filter(|c| "/\"\\".contains(*c))?,
            &rest[1..],
        ));
    }
    let rest = text.strip_prefix('&')?;
    let (name, after) = rest.split_at(rest.bytes().take(9).position(|byte| byte == b';')?);
    let character = match name {
        "amp" => '&',
        "lt" => '<',
        "gt" => '>',
        "quot" => '"',
        "apos" => '\'',
        _ => name.strip_prefix("#x").map_or_else(
            || code(name.strip_prefix('#')?, 10),
            |digits| code(digits, 16),
        )?,
    };
    Some((character, &after[1..]))
}
