//! Keeps what the config puts into a request out of logs, events and modules.
//!
//! [`Secrets`] holds one source's values. Every variable is one, and is hidden in messages. Only a
//! credential is also hidden from hooks and in data. A [`Redactor`] does the hiding for one response.

mod names;
mod redactor;
mod spelling;

use std::fmt;

pub use names::{ends_in_credential_name, named_credentials, names_a_credential};
pub use redactor::Redactor;

use super::json::Json;
use super::text::percent_encode;
use spelling::spelled_length;

/// Below this length a value turns up by chance, so it is hidden only as a whole word.
const DISTINCTIVE_LENGTH: usize = 8;
/// A shorter credential may be a word that the data has too.
const DISTINCTIVE_LENGTH_IN_DATA: usize = 12;
/// A value with more parts than this is a document, and only its start is searched for tokens.
const MAX_PARTS: usize = 32;

/// The secrets of one source, longest first. They can be searched for, but not printed.
#[derive(Clone, Default)]
pub struct Secrets(Vec<Secret>);

#[derive(Clone, PartialEq)]
struct Secret {
    name: String,
    value: String,
    /// If it is sent in the URL, the text before it there, like `key=`.
    lead: Option<String>,
    reach: Reach,
}

/// Where a secret is hidden. Each variant includes the ones before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    /// In messages and recordings. This is all that an ordinary variable gets.
    Messages,
    /// In the headers and error bodies that hooks see.
    Hooks,
    /// As a parameter of a link in a successful body.
    Links,
    /// Anywhere in a successful body.
    Data,
}

impl Secrets {
    /// Adds the value of an ordinary variable.
    pub fn add(&mut self, name: &str, value: &str, lead: Option<&str>) {
        self.insert(name, value, lead, Reach::Messages);
    }

    /// Adds a part of a login that the data may have too, such as a user's name.
    pub fn add_login(&mut self, name: &str, value: &str) {
        self.insert(name, value, None, Reach::Links);
    }

    /// Adds a password or a token.
    pub fn add_credential(&mut self, name: &str, value: &str, lead: Option<&str>) {
        self.insert(name, value, lead, Reach::Links);
        // The token in "Bearer TOKEN" counts too. One of digits may be a number in the data.
        for secret in &mut self.0 {
            if value.trim().ends_with(&secret.value)
                && secret.value.len() >= DISTINCTIVE_LENGTH_IN_DATA
                && !secret.value.bytes().all(|byte| byte.is_ascii_digit())
            {
                secret.reach = Reach::Data;
            }
        }
    }

    /// Adds the values in a `Cookie` header, or in the first part of a `Set-Cookie`. Cookies also
    /// hold names and times, so data is searched only for a token that we have `sent`.
    pub fn add_cookies(&mut self, cookies: &str, sent: bool) {
        let values = cookies
            .split(';')
            .filter_map(|cookie| Some(cookie.split_once('=')?.1.trim_matches([' ', '"'])));
        for value in values.filter(|value| value.len() >= DISTINCTIVE_LENGTH) {
            if sent && value.len() >= 16 && value.contains(|c: char| c.is_ascii_digit()) {
                self.add_credential("cookie", value, None);
            } else {
                self.insert("cookie", value, None, Reach::Hooks);
            }
        }
    }

    fn insert(&mut self, name: &str, value: &str, lead: Option<&str>, reach: Reach) {
        for part in parts_of(value.trim()) {
            // A variable that turns out to be a credential keeps its own name as the placeholder.
            let mut is_known = false;
            for known in self.0.iter_mut().filter(|known| known.value == part) {
                known.reach = known.reach.max(reach);
                is_known |= known.name == name && known.lead.as_deref() == lead;
            }
            if !is_known {
                let lead = lead.map(Into::into);
                self.0.push(Secret {
                    name: name.into(),
                    value: part,
                    lead,
                    reach,
                });
            }
        }
        self.sort();
    }

    pub fn extend(&mut self, other: &Secrets) {
        let new: Vec<_> = other
            .0
            .iter()
            .filter(|secret| !self.0.contains(secret))
            .cloned()
            .collect();
        self.0.extend(new);
        self.sort();
    }

    fn sort(&mut self) {
        self.0
            .sort_by_key(|secret| std::cmp::Reverse(secret.value.len()));
    }

    /// Returns the secrets without the ordinary variables.
    pub fn credentials(mut self) -> Self {
        self.0.retain(|secret| secret.reach > Reach::Messages);
        self
    }

    pub fn redactor(&self) -> Redactor {
        Redactor::new(self.clone())
    }

    /// Makes a text fit for a message.
    pub fn redact(&self, text: &str) -> String {
        self.redactor().redact(text)
    }

    pub fn redact_json(&self, json: &Json) -> Json {
        self.redactor().redact_json(json)
    }

    pub fn any_is_in(&self, text: &str) -> bool {
        self.redactor().finds_any(text)
    }

    /// Returns the whole secrets in a watermark that is to be stored, each by its name and as it is
    /// spelt there.
    pub fn found_in(&self, json: &Json) -> Vec<(String, String)> {
        let secrets = self.renewable_in(json);
        let name_of = |spelling: &str| {
            let is_whole = |secret: &&Secret| secrets.whole(&secret.name) == Some(&secret.value);
            let is_spelt =
                |secret: &&Secret| spelled_length(spelling, &secret.value) == Some(spelling.len());
            Some(
                secrets
                    .0
                    .iter()
                    .filter(is_whole)
                    .find(is_spelt)?
                    .name
                    .clone(),
            )
        };
        let mut redactor = secrets.redactor();
        redactor.redact_json(json);
        redactor
            .into_spellings()
            .filter_map(|spelling| Some((name_of(&spelling)?, spelling)))
            .collect()
    }

    /// Returns the watermark with today's value for each secret that was `found` in it.
    pub fn renew_in(&self, json: &Json, found: &[(String, String)]) -> Json {
        let secrets = self.renewable_in(json);
        let mut text = json.to_string();
        for (name, spelling) in found {
            if let Some(value) = secrets.whole(name)
                && spelled_length(spelling, value).is_none()
            {
                text = text.replace(spelling, &percent_encode(value));
            }
        }
        Json::parse(text).unwrap_or_else(|_| json.clone())
    }

    /// A link repeats the request. In a time or an id, an ordinary variable's value is chance.
    fn renewable_in(&self, watermark: &Json) -> Self {
        let is_link = watermark.text().contains('?') || watermark.text().contains("://");
        if is_link {
            self.clone()
        } else {
            self.clone().credentials()
        }
    }

    /// Returns the longest value of this name. The others are its parts.
    fn whole(&self, name: &str) -> Option<&String> {
        self.0
            .iter()
            .find(|secret| secret.name == name)
            .map(|secret| &secret.value)
    }
}

/// Returns a value and what a server may echo of it: the token without its "Bearer", or the key
/// without the rest of its URL.
fn parts_of(value: &str) -> Vec<String> {
    let url = url::Url::parse(value).ok().filter(url::Url::has_host);
    let words = value.split([' ', '?', '&', '=', ';', ',', '"']).skip(1);
    let segments = url.iter().flat_map(url::Url::path_segments).flatten();
    let segments = segments
        .filter(|segment| segment.len() >= 20 || segment.contains(|c: char| c.is_ascii_digit()));
    let parts = words
        .chain(segments)
        .filter(|part| part.len() >= DISTINCTIVE_LENGTH);
    let whole = match &url {
        Some(url) => vec![
            url.as_str().trim_end_matches('/'),
            value.trim_end_matches('/'),
        ],
        None => vec![value],
    };
    let password = url.as_ref().and_then(url::Url::password);
    let all = whole
        .into_iter()
        .chain(parts.take(MAX_PARTS))
        .chain(password);
    all.filter(|part| !part.is_empty())
        .map(str::to_owned)
        .collect()
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list()
            .entries(self.0.iter().map(|secret| &secret.name))
            .finish()
    }
}

#[cfg(test)]
mod tests;
