//! Keeps what the config puts into a request out of logs, events and modules.
//!
//! [`Secrets`] holds one source's values, each as a [`Secret`]. A [`Redactor`] replaces them by
//! placeholders in one response. Three things decide whether a piece of text is replaced:
//!
//! - How sensitive the secret is, which [`HiddenIn`] says. Every variable is a secret, and is
//!   hidden in messages. Only a credential is also hidden from hooks and in data.
//! - What kind of text it is in, which [`secret::TextKind`] says. That decides how sure a match
//!   must be.
//! - How the server has written it. [`escapes`] finds a value whether it is escaped for a URL, for
//!   JSON or for HTML.

mod escapes;
mod names;
mod redactor;
mod secret;
#[cfg(test)]
mod tests;
mod watermark;

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

use url::Url;

use super::json::Json;
use secret::{HiddenIn, MIN_DISTINCTIVE_LENGTH, Secret};

pub use names::{ends_in_credential_name, is_credential_name, named_credentials};
pub use redactor::Redactor;

/// A shorter credential may be a word that the data has too.
const MIN_DISTINCTIVE_LENGTH_IN_DATA: usize = 12;
/// A shorter cookie is not taken for a token.
const MIN_COOKIE_TOKEN_LENGTH: usize = 16;
/// A shorter segment of a URL's path is taken for a token only if it has a digit.
const MIN_PATH_TOKEN_LENGTH: usize = 20;
/// A value with more parts than this is a document, and only its start is searched for tokens.
const MAX_PARTS: usize = 32;

/// The secrets of one source, longest first. They can be searched for, but not printed.
#[derive(Clone, Default, Hash)]
pub struct Secrets(Arc<Vec<Secret>>);

impl Secrets {
    /// Adds the value of an ordinary variable. If the value is sent in the URL, `url_prefix` is the
    /// text before it there, such as `key=`.
    pub fn add(&mut self, name: &str, value: &str, url_prefix: Option<&str>) {
        self.insert(name, value, url_prefix, HiddenIn::Messages);
    }

    /// Adds a part of a login that the data may have too, such as a user's name.
    pub fn add_login(&mut self, name: &str, value: &str) {
        self.insert(name, value, None, HiddenIn::Links);
    }

    /// Adds a password or a token. `url_prefix` means the same as for [`Secrets::add`].
    pub fn add_credential(&mut self, name: &str, value: &str, url_prefix: Option<&str>) {
        self.insert(name, value, url_prefix, HiddenIn::Links);
        for secret in self.list_mut() {
            // The token in "Bearer TOKEN" counts too.
            let is_this_credential = value.trim().ends_with(&secret.value);
            if is_this_credential && is_distinctive_in_data(&secret.value) {
                secret.hidden_in = HiddenIn::Data;
            }
        }
    }

    /// Adds the values in a `Cookie` header, or in the first part of a `Set-Cookie`. Cookies also
    /// hold names and times, so data is searched only for a token that poller has sent.
    pub fn add_cookies(&mut self, cookies: &str, were_sent: bool) {
        for cookie in cookies.split(';') {
            let Some((_, value)) = cookie.split_once('=') else {
                continue;
            };
            let value = value.trim_matches([' ', '"']);
            let is_token = value.len() >= MIN_COOKIE_TOKEN_LENGTH && has_digit(value);
            if were_sent && is_token {
                self.add_credential("cookie", value, None);
            } else if value.len() >= MIN_DISTINCTIVE_LENGTH {
                self.insert("cookie", value, None, HiddenIn::Hooks);
            }
        }
    }

    /// Adds those secrets of `other` that are not here yet.
    pub fn extend(&mut self, other: &Secrets) {
        let missing: Vec<_> = other
            .0
            .iter()
            .filter(|secret| !self.0.contains(secret))
            .cloned()
            .collect();
        self.list_mut().extend(missing);
        self.sort_longest_first();
    }

    /// Returns the secrets without the ordinary variables.
    pub fn credentials(mut self) -> Self {
        self.list_mut()
            .retain(|secret| secret.hidden_in > HiddenIn::Messages);
        self
    }

    /// Returns a redactor for these secrets that has hidden nothing yet.
    pub fn redactor(&self) -> Redactor {
        Redactor::new(self.clone())
    }

    /// Returns the text with every secret hidden, fit for a message.
    pub fn redact(&self, text: &str) -> String {
        self.redactor().redact(text)
    }

    /// Returns the JSON with the secrets hidden, as [`Redactor::redact_json`] does.
    pub fn redact_json(&self, json: &Json) -> Json {
        self.redactor().redact_json(json)
    }

    /// Returns whether the text holds a secret that a message would hide.
    pub fn occur_in(&self, text: &str) -> bool {
        self.redactor().finds_any(text)
    }

    /// Frees the room for further secrets.
    pub fn shrink_to_fit(&mut self) {
        self.list_mut().shrink_to_fit();
    }

    /// Returns the list, which clones share until one of them changes it.
    fn list_mut(&mut self) -> &mut Vec<Secret> {
        Arc::make_mut(&mut self.0)
    }

    /// Adds a value and each of its parts.
    fn insert(&mut self, name: &str, value: &str, url_prefix: Option<&str>, hidden_in: HiddenIn) {
        for part in parts_of(value.trim()) {
            self.insert_part(Secret {
                name: name.into(),
                value: part,
                url_prefix: url_prefix.map(String::from),
                hidden_in,
            });
        }
        self.sort_longest_first();
    }

    fn insert_part(&mut self, new: Secret) {
        let mut is_duplicate = false;
        for known in self
            .list_mut()
            .iter_mut()
            .filter(|known| known.value == new.value)
        {
            // A variable that turns out to be a credential keeps its own name as the placeholder.
            known.hidden_in = known.hidden_in.max(new.hidden_in);
            if known.name == new.name && known.url_prefix == new.url_prefix {
                is_duplicate = true;
            }
        }
        if !is_duplicate {
            self.list_mut().push(new);
        }
    }

    /// The first secret that matches is the one replaced, so a value must come before its parts.
    fn sort_longest_first(&mut self) {
        self.list_mut()
            .sort_by_key(|secret| Reverse(secret.value.len()));
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names = self.0.iter().map(|secret| &secret.name);
        f.debug_list().entries(names).finish()
    }
}

/// Returns a value and what a server may echo of it: the token without its "Bearer", or the key
/// without the rest of its URL.
fn parts_of(value: &str) -> Vec<String> {
    let url = Url::parse(value).ok().filter(Url::has_host);
    let mut parts = match &url {
        Some(url) => vec![
            url.as_str().trim_end_matches('/'),
            value.trim_end_matches('/'),
        ],
        None => vec![value],
    };

    let later_words = value.split([' ', '?', '&', '=', ';', ',', '"']).skip(1);
    let path_segments = url.iter().flat_map(Url::path_segments).flatten();
    let path_tokens = path_segments
        .filter(|segment| segment.len() >= MIN_PATH_TOKEN_LENGTH || has_digit(segment));
    let tokens = later_words
        .chain(path_tokens)
        .filter(|token| token.len() >= MIN_DISTINCTIVE_LENGTH);
    parts.extend(tokens.take(MAX_PARTS));

    if let Some(password) = url.as_ref().and_then(Url::password) {
        parts.push(password);
    }
    parts.retain(|part| !part.is_empty());
    parts.into_iter().map(str::to_owned).collect()
}

/// Returns whether a credential is unlikely to be in the data by chance. One of only digits may be
/// a number there.
fn is_distinctive_in_data(value: &str) -> bool {
    let is_number = value.bytes().all(|byte| byte.is_ascii_digit());
    value.len() >= MIN_DISTINCTIVE_LENGTH_IN_DATA && !is_number
}

fn has_digit(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit())
}
