//! Tells a credential by the name of its variable, header or parameter.

use std::ops::Range;

use heck::ToSnakeCase;

/// A name that ends in one of these is a credential. Not just any key is: a `project_key` is data.
const ENDINGS: [&str; 20] = [
    "authorization",
    "auth",
    "cookie",
    "password",
    "passwd",
    "passphrase",
    "pwd",
    "secret",
    "token",
    "signature",
    "credential",
    "credentials",
    "apikey",
    "accesskey",
    "appkey",
    "consumerkey",
    "hmac",
    "privatekey",
    "secretkey",
    "subscriptionkey",
];
/// These words mark a credential anywhere in a name, as in `API_TOKEN_EU`.
const WORDS: [&str; 6] = [
    "token",
    "secret",
    "secrets",
    "password",
    "signature",
    "apikey",
];
/// A name that ends in one of these only says something about a credential, as `TOKEN_URL` does.
const DESCRIPTIONS: [&str; 18] = [
    "url",
    "uri",
    "endpoint",
    "type",
    "method",
    "version",
    "name",
    "id",
    "ids",
    "symbol",
    "address",
    "status",
    "state",
    "format",
    "algorithm",
    "required",
    "count",
    "length",
];
/// A token whose name has one of these is a position in a list.
const POSITIONS: [&str; 7] = [
    "page",
    "paging",
    "next",
    "skip",
    "delta",
    "sync",
    "continuation",
];
const MAX_NAME_LENGTH: usize = 100;

pub fn names_a_credential(name: &str) -> bool {
    // A variable like `PAGE_TOKEN` holds a login, since no position is ever configured.
    let is_variable = !name.contains(char::is_lowercase);
    let name = name.to_snake_case().replace("api_key", "apikey");
    let words: Vec<_> = name
        .split('_')
        .map(|word| word.trim_end_matches(char::is_numeric))
        .collect();
    let joined = words.concat();
    let is_position = POSITIONS
        .iter()
        .any(|position| joined.ends_with(&format!("{position}token")));
    if is_position && !is_variable {
        return false;
    }
    let is_description = words.last().is_some_and(|word| DESCRIPTIONS.contains(word));
    matches!(&*joined, "key" | "xkey" | "sig")
        || ENDINGS.iter().any(|ending| joined.ends_with(ending))
        || (!is_description && words.iter().any(|word| WORDS.contains(word)))
}

/// Whether a value that follows `text` would be a credential's, as after `&token=`, `"secret": "`
/// or `<password>`.
pub fn ends_in_credential_name(text: &str) -> bool {
    let before_sign = text
        .trim_end_matches([' ', '"', '\''])
        .strip_suffix(['=', ':', '>']);
    before_sign
        .is_some_and(|text| names_a_credential(last_name(text.trim_end_matches([' ', '"', '\'']))))
}

/// Returns the name and the place of each value in a text like `?day=1&token=abc` that is named
/// as a credential.
pub fn named_credentials(text: &str) -> impl Iterator<Item = (&str, Range<usize>)> {
    let mut scanned = 0;
    text.match_indices('=').filter_map(move |(at, _)| {
        let name = last_name(&text[..at]);
        let before = &text[..at - name.len()];
        // Some JSON encoders write `&` as an escape.
        let unescaped = if before.ends_with('\\') {
            name.strip_prefix("u0026")
        } else {
            None
        };
        let is_parameter =
            before.is_empty() || before.ends_with(['?', '&', ';']) || unescaped.is_some();
        let name = unescaped.unwrap_or(name);
        if at < scanned || !is_parameter || !names_a_credential(name) {
            return None;
        }
        let value = &text[at + 1..];
        let is_end = |c: char| c.is_whitespace() || "&#\"'<>\\".contains(c);
        scanned = at + 1 + value.find(is_end).unwrap_or(value.len());
        (scanned > at + 1).then_some((name, at + 1..scanned))
    })
}

fn last_name(text: &str) -> &str {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
    let length = text
        .bytes()
        .rev()
        .take(MAX_NAME_LENGTH)
        .take_while(is_in_name)
        .count();
    &text[text.len() - length..]
}
