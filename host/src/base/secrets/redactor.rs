//! A [`Redactor`] replaces secrets by placeholders like `${API_TOKEN}`, and can put them back.

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::names::{named_credentials, names_a_credential};
use super::spelling::spelled_length;
use super::{DISTINCTIVE_LENGTH, Reach, Secret, Secrets, spelling};
use crate::base::json::Json;

/// Where a text is going decides how sure a match must be: a message can spare a "10", while a hook
/// that counts pages cannot.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    /// Long secrets anywhere, and short ones as whole words.
    Message,
    /// Long secrets anywhere, and short ones where the request had them.
    Url,
    /// Long secrets anywhere.
    Value,
    /// Credentials only: long ones anywhere, and others as a parameter of a link.
    Data,
}

/// Hides secrets in one response and puts them back in the link or cursor that a hook returns.
/// It restores only what it hid, so a hook cannot ask for a secret by name.
#[derive(Clone)]
pub struct Redactor {
    secrets: Secrets,
    /// Placeholders, each with the spelling that it replaced.
    hidden: Vec<(String, String)>,
}

impl Redactor {
    pub(super) fn new(secrets: Secrets) -> Self {
        Self {
            secrets,
            hidden: Vec::new(),
        }
    }

    /// Makes a text fit for a message. A link from an item has credentials that the config does not
    /// know, so those are found by their parameter's name.
    pub fn redact(&mut self, text: &str) -> String {
        let text = self.replace(text, Scope::Message);
        let (mut out, mut copied) = (String::new(), 0);
        for (name, place) in named_credentials(&text) {
            if !text[place.clone()].starts_with("${") {
                out += &format!("{}${{{name}}}", &text[copied..place.start]);
                copied = place.end;
            }
        }
        out + &text[copied..]
    }

    pub(super) fn finds_any(&mut self, text: &str) -> bool {
        self.replace(text, Scope::Message) != text
    }

    pub fn redact_url(&mut self, text: &str) -> String {
        self.replace(text, Scope::Url)
    }

    pub fn redact_value(&mut self, text: &str) -> String {
        self.replace(text, Scope::Value)
    }

    pub fn redact_json(&mut self, json: &Json) -> Json {
        // A secret that was a number leaves no JSON behind.
        let hidden = self.redact_value(json.text());
        Json::parse(&*hidden).unwrap_or_else(|_| Json::of(&hidden))
    }

    /// Hides every secret in a body, as for an error page, which may echo any part of the request.
    pub fn redact_body(&mut self, body: &Bytes, charset: &'static Encoding) -> Bytes {
        self.replace_in_body(body, charset, Scope::Value)
    }

    /// Hides only credentials in a body. The rest of it is the user's data.
    pub fn redact_data(&mut self, body: &Bytes, charset: &'static Encoding) -> Bytes {
        self.replace_in_body(body, charset, Scope::Data)
    }

    pub fn restore(&self, text: String) -> String {
        self.hidden
            .iter()
            .fold(text, |text, (placeholder, secret)| {
                text.replace(placeholder, &spelling::in_url(secret))
            })
    }

    /// Restores the secrets inside the strings of a JSON text.
    pub fn restore_in_json(&self, text: String) -> String {
        self.hidden
            .iter()
            .fold(text, |text, (placeholder, secret)| {
                let quoted = Json::of(&spelling::in_url(secret));
                text.replace(placeholder, &quoted.text()[1..quoted.text().len() - 1])
            })
    }

    /// Returns the text of each secret that was hidden, as it was spelt.
    pub(super) fn into_spellings(self) -> impl Iterator<Item = String> {
        self.hidden.into_iter().map(|(_, spelling)| spelling)
    }

    fn replace_in_body(&mut self, body: &Bytes, charset: &'static Encoding, scope: Scope) -> Bytes {
        let least_reach = if scope == Scope::Data {
            Reach::Links
        } else {
            Reach::Messages
        };
        if self
            .secrets
            .0
            .iter()
            .all(|secret| secret.reach < least_reach)
        {
            return body.clone();
        }
        let mut hidden = Vec::with_capacity(body.len());
        for chunk in body.utf8_chunks() {
            hidden.extend_from_slice(self.replace(chunk.valid(), scope).as_bytes());
            hidden.extend_from_slice(chunk.invalid());
        }
        // A body that does not declare UTF-16 still reaches an event, as base64.
        let charsets = if body.contains(&0) {
            vec![UTF_16LE, UTF_16BE]
        } else {
            vec![charset]
        };
        for charset in charsets.into_iter().filter(|charset| *charset != UTF_8) {
            let (text, _) = charset.decode_without_bom_handling(&hidden);
            let replaced = self.replace(&text, scope);
            if replaced != text {
                hidden = encode(&replaced, charset);
            }
        }
        hidden.into()
    }

    fn replace(&mut self, text: &str, scope: Scope) -> String {
        if self.secrets.0.is_empty() {
            return text.into();
        }
        let mut parameters = Vec::new();
        let starts: Box<dyn Iterator<Item = usize>> = if scope == Scope::Data {
            parameters = spelling::parameter_values(text).collect();
            let mut starts = parameters.clone();
            for secret in self
                .secrets
                .0
                .iter()
                .filter(|secret| secret.reach == Reach::Data)
            {
                starts.extend(spelling::possible_starts(text, &secret.value));
            }
            starts.sort_unstable();
            Box::new(starts.into_iter())
        } else {
            Box::new(text.char_indices().map(|(at, _)| at))
        };
        let (mut out, mut copied) = (String::new(), 0);
        for at in starts {
            if at < copied {
                continue;
            }
            let found = self.secrets.0.iter().find_map(|secret| {
                let end = secret.end_of_match(text, at, scope)?;
                let is_hidden = scope != Scope::Data
                    || secret
                        .is_hidden_in_data(&text[end..], parameters.binary_search(&at).is_ok());
                is_hidden.then_some((secret, end))
            });
            if let Some((secret, end)) = found {
                out.push_str(&text[copied..at]);
                out.push_str(&placeholder(&mut self.hidden, &secret.name, &text[at..end]));
                copied = end;
            }
        }
        out + &text[copied..]
    }
}

/// encoding_rs writes every charset but UTF-16.
fn encode(text: &str, charset: &'static Encoding) -> Vec<u8> {
    if charset == UTF_16LE {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    } else if charset == UTF_16BE {
        text.encode_utf16().flat_map(u16::to_be_bytes).collect()
    } else {
        charset.encode(text).0.into_owned()
    }
}

impl Secret {
    fn is_hidden_in_data(&self, after: &str, starts_parameter: bool) -> bool {
        let ends_parameter = after.is_empty()
            || after.starts_with(['&', '#', '"', '\'', '<', '>', '\\', ' ', '\n', '\r', ',']);
        self.reach == Reach::Data
            || (self.reach == Reach::Links && starts_parameter && ends_parameter)
    }

    fn end_of_match(&self, text: &str, at: usize, scope: Scope) -> Option<usize> {
        let (before, end) = (&text[..at], at + spelled_length(&text[at..], &self.value)?);
        let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
        let ends_word = !text[end..].starts_with(is_in_word);
        let follows_lead = || {
            let start = self.lead.as_ref().and_then(|lead| {
                before
                    .strip_suffix(lead.as_str())
                    .filter(|_| !lead.is_empty())
            });
            start.is_some_and(|start| {
                !start.ends_with(is_in_word) || !text[start.len()..].starts_with(is_in_word)
            })
        };
        let counts = match scope {
            _ if self.value.len() >= DISTINCTIVE_LENGTH => true,
            Scope::Message => ends_word && (!before.ends_with(is_in_word) || follows_lead()),
            Scope::Url => ends_word && follows_lead(),
            Scope::Value | Scope::Data => {
                ends_word && follows_lead() && self.lead.as_deref().is_some_and(names_a_credential)
            }
        };
        counts.then_some(end)
    }
}

fn placeholder(hidden: &mut Vec<(String, String)>, name: &str, spelling: &str) -> String {
    if let Some((placeholder, _)) = hidden.iter().find(|(_, earlier)| earlier == spelling) {
        return placeholder.clone();
    }
    let mut placeholder = format!("${{{name}}}");
    if hidden.iter().any(|(earlier, _)| *earlier == placeholder) {
        placeholder = format!("${{{name}~{}}}", hidden.len());
    }
    hidden.push((placeholder.clone(), spelling.into()));
    placeholder
}
