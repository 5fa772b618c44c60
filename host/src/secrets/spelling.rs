//! The ways in which a server writes a value back: escaped for a URL, for JSON or for HTML.

/// How much of `text` spells `secret`.
pub fn spelled_length(text: &str, secret: &str) -> Option<usize> {
    let mut rest = text;
    for (matched, wanted) in secret.chars().enumerate() {
        // A module may have cut its message short in the middle of the secret.
        if matched >= 4 && rest.starts_with('…') {
            break;
        }
        let may_be_escaped =
            !wanted.is_ascii_alphanumeric() && rest.starts_with(['%', '\\', '+', '&']);
        let escaped = || {
            strip_url_escape(rest, wanted).or_else(|| {
                unescape(rest).filter(|(found, _)| *found == wanted).map(|(_, after)| after)
            })
        };
        rest = may_be_escaped.then(escaped).flatten().or(rest.strip_prefix(wanted))?;
    }
    Some(text.len() - rest.len())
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
        Some(start) => text.match_indices(start).map(|(at, _)| at).collect(),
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
        let length = text[start..].find(['"', '\'', '<', ' ', '\n']).unwrap_or(text.len() - start);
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

fn strip_url_escape(text: &str, wanted: char) -> Option<&str> {
    // Twice over in a URL that is itself a parameter, as in a redirect to a login page.
    let percent = |sign: &str| {
        wanted.to_string().bytes().map(|byte| format!("{sign}{byte:02x}")).collect::<String>()
    };
    let mut escapes =
        [percent("%25"), percent("%")].into_iter().chain((wanted == ' ').then(|| "+".into()));
    escapes.find_map(|escape| {
        let (start, after) = text.split_at_checked(escape.len())?;
        start.eq_ignore_ascii_case(&escape).then_some(after)
    })
}

/// The character of the JSON or HTML escape that `text` starts with, and the text after it.
fn unescape(text: &str) -> Option<(char, &str)> {
    let code = |digits, radix| char::from_u32(u32::from_str_radix(digits, radix).ok()?);
    if let Some(rest) = text.strip_prefix("\\u") {
        let (digits, after) = rest.split_at_checked(4)?;
        return Some((code(digits, 16)?, after));
    }
    if let Some(rest) = text.strip_prefix('\\') {
        return Some((rest.chars().next().filter(|c| "/\"\\".contains(*c))?, &rest[1..]));
    }
    let rest = text.strip_prefix('&')?;
    let (name, after) = rest.split_at(rest.bytes().take(9).position(|byte| byte == b';')?);
    let character = match name {
        "amp" => '&',
        "lt" => '<',
        "gt" => '>',
        "quot" => '"',
        "apos" => '\'',
        _ => name
            .strip_prefix("#x")
            .map_or_else(|| code(name.strip_prefix('#')?, 10), |digits| code(digits, 16))?,
    };
    Some((character, &after[1..]))
}
