//! Recognises a credential by the name of its variable, header or parameter.
//! [`is_credential_name`] judges one name, and the other functions find such names in a text.

use std::ops::Range;

use heck::ToSnakeCase;

/// A name that ends in one of these is a credential. Not just any key is: a `project_key` is data.
const CREDENTIAL_ENDINGS: [&str; 20] = [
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
const CREDENTIAL_WORDS: [&str; 6] = [
    "token",
    "secret",
    "secrets",
    "password",
    "signature",
    "apikey",
];
/// A name that ends in one of these only says something about a credential, as `TOKEN_URL` does.
const DESCRIPTIVE_WORDS: [&str; 18] = [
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
/// A name that ends in one of these and `token`, as `nextPageToken` does, is a position in a list.
const PAGINATION_WORDS: [&str; 7] = [
    "page",
    "paging",
    "next",
    "skip",
    "delta",
    "sync",
    "continuation",
];
/// These are credentials only as a whole name.
const CREDENTIAL_NAMES: [&str; 3] = ["key", "xkey", "sig"];
/// Only this many bytes before a value are searched for its name.
const MAX_NAME_LENGTH: usize = 100;
/// These may stand on either side of the `=` or `:` between a name and its value.
const SPACE_AND_QUOTES: [char; 3] = [' ', '"', '\''];

/// Returns whether a variable, header or parameter of this name holds a credential.
pub fn is_credential_name(name: &str) -> bool {
    let snake_case = name.to_snake_case().replace("api_key", "apikey");
    let words: Vec<_> = snake_case
        .split('_')
        .map(|word| word.trim_end_matches(char::is_numeric))
        .collect();
    let joined = words.concat();

    // A variable like `PAGE_TOKEN` holds a login, since no position is ever configured.
    let is_variable = !name.contains(char::is_lowercase);
    if is_pagination_token(&joined) && !is_variable {
        return false;
    }
    let has_credential_ending = CREDENTIAL_ENDINGS.iter().any(|end| joined.ends_with(end));
    if has_credential_ending || CREDENTIAL_NAMES.contains(&joined.as_str()) {
        return true;
    }
    let has_credential_word = words.iter().any(|word| CREDENTIAL_WORDS.contains(word));
    let is_description = words
        .last()
        .is_some_and(|word| DESCRIPTIVE_WORDS.contains(word));
    has_credential_word && !is_description
}

fn is_pagination_token(joined_words: &str) -> bool {
    let Some(start) = joined_words.strip_suffix("token") else {
        return false;
    };
    PAGINATION_WORDS.iter().any(|word| start.ends_with(word))
}

/// Returns whether a value that follows `text` would be a credential, as after `&token=`,
/// `"secret": "` or `<password>`.
pub fn ends_in_credential_name(text: &str) -> bool {
    let text = text.trim_end_matches(SPACE_AND_QUOTES);
    let Some(before_sign) = text.strip_suffix(['=', ':', '>']) else {
        return false;
    };
    let name = trailing_name(before_sign.trim_end_matches(SPACE_AND_QUOTES));
    is_credential_name(name)
}

/// Finds the parameters that are named as credentials in a text like `?day=1&token=abc`. It returns
/// the name of each and the range of its value, unless that is empty.
pub fn named_credentials(text: &str) -> impl Iterator<Item = (&str, Range<usize>)> {
    let mut found = Vec::new();
    let mut value_end = 0;
    for (equals_sign, _) in text.match_indices('=') {
        if equals_sign < value_end {
            continue;
        }
        let Some(name) = trailing_parameter_name(&text[..equals_sign]) else {
            continue;
        };
        if !is_credential_name(name) {
            continue;
        }
        let value_start = equals_sign + 1;
        let rest = &text[value_start..];
        value_end = value_start + rest.find(ends_value).unwrap_or(rest.len());
        if value_end > value_start {
            found.push((name, value_start..value_end));
        }
    }
    found.into_iter()
}

fn ends_value(character: char) -> bool {
    character.is_whitespace() || matches!(character, '&' | '#' | '"' | '\'' | '<' | '>' | '\\')
}

/// Returns the name that `text` ends in, if it stands where the name of a parameter would.
fn trailing_parameter_name(text: &str) -> Option<&str> {
    let name = trailing_name(text);
    let before = &text[..text.len() - name.len()];
    if before.is_empty() || before.ends_with(['?', '&', ';']) {
        Some(name)
    } else if before.ends_with('\\') {
        // Some JSON encoders write `&` as an escape.
        name.strip_prefix("u0026")
    } else {
        None
    }
}

/// Returns the name that `text` ends in, which may be empty.
fn trailing_name(text: &str) -> &str {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
    let length = text
        .bytes()
        .rev()
        .take(MAX_NAME_LENGTH)
        .take_while(is_in_name)
        .count();
    &text[text.len() - length..]
}
