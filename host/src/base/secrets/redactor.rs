//! A [`Redactor`] replaces secrets by placeholders like `${API_TOKEN}`. It keeps a [`Replacement`]
//! for each, so that it can put them back.

use std::borrow::Cow;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use memchr::{memchr, memchr_iter};

use super::names::named_credentials;
use super::secret::{HiddenIn, Secret, TextKind};
use super::{Secrets, escapes};
use crate::base::json::{self, Json};

/// A redactor hides secrets in one response, and puts them back in the link or cursor that a hook
/// returns. It restores only what it has hidden, so a hook cannot ask for a secret by name.
#[derive(Clone)]
pub struct Redactor {
    secrets: Secrets,
    replacements: Replacements,
}

impl Redactor {
    pub(super) fn new(secrets: Secrets) -> Self {
        Self {
            secrets,
            replacements: Replacements::default(),
        }
    }

    /// Returns the text with every secret hidden, fit for a message. A link from an item has
    /// credentials that the config does not know, so those are found by their parameter's name.
    pub fn redact(&mut self, text: &str) -> String {
        let text = self.replace(text, TextKind::Message);
        let mut redacted = String::new();
        let mut copied_up_to = 0;
        for (name, value) in named_credentials(&text) {
            let is_placeholder = text[value.clone()].starts_with("${");
            if !is_placeholder {
                redacted.push_str(&text[copied_up_to..value.start]);
                redacted.push_str(&format_placeholder(name));
                copied_up_to = value.end;
            }
        }
        redacted + &text[copied_up_to..]
    }

    /// Returns whether the text holds a secret that a message would hide.
    pub(super) fn finds_any(&mut self, text: &str) -> bool {
        self.replace(text, TextKind::Message) != text
    }

    /// Hides the secrets in a URL. A short one is hidden only where the request had it.
    pub fn redact_url(&mut self, text: &str) -> String {
        self.replace(text, TextKind::Url)
    }

    /// Hides the secrets in a value, such as a header's. A short one is hidden only after the name
    /// of the credential as which it was sent.
    pub fn redact_value(&mut self, text: &str) -> String {
        self.replace(text, TextKind::Value)
    }

    /// Hides the secrets in JSON. If that leaves no valid JSON, as when a secret was a number, the
    /// whole text becomes one string.
    pub fn redact_json(&mut self, json: &Json) -> Json {
        let redacted = self.redact_value(json.text());
        Json::parse(redacted.as_str()).unwrap_or_else(|_| Json::of(&redacted))
    }

    /// Hides every secret in a body, as for an error page, which may echo any part of the request.
    pub fn redact_body(&mut self, body: &Bytes, charset: &'static Encoding) -> Bytes {
        if self.secrets.0.is_empty() {
            return body.clone();
        }
        self.replace_in_body(body, charset, TextKind::Value)
    }

    /// Hides only credentials in a body. The rest of it is the user's data.
    pub fn redact_data(&mut self, body: &Bytes, charset: &'static Encoding) -> Bytes {
        let concerns_data = |secret: &Secret| secret.hidden_in >= HiddenIn::Links;
        if !self.secrets.0.iter().any(concerns_data) {
            return body.clone();
        }
        // Nearly every body is UTF-8 and holds no secret, and then it need not be copied.
        if charset == UTF_8
            && memchr(0, body).is_none()
            && let Ok(text) = str::from_utf8(body)
        {
            return match self.replace_in_data(text) {
                Cow::Borrowed(_) => body.clone(),
                Cow::Owned(redacted) => redacted.into(),
            };
        }
        self.replace_in_body(body, charset, TextKind::Data)
    }

    /// Puts the secrets back into a text such as a link.
    pub fn restore(&self, mut text: String) -> String {
        for replacement in &self.replacements.0 {
            let secret = escapes::unescape_json_and_html(&replacement.original);
            text = text.replace(&replacement.placeholder, &secret);
        }
        text
    }

    /// Puts the secrets back inside the strings of a JSON text.
    pub fn restore_in_json(&self, mut text: String) -> String {
        for replacement in &self.replacements.0 {
            let secret = escapes::unescape_json_and_html(&replacement.original);
            text = text.replace(&replacement.placeholder, &json::escape(&secret));
        }
        text
    }

    /// Returns each text that was replaced by a placeholder, with its escapes.
    pub(super) fn into_originals(self) -> impl Iterator<Item = String> {
        let replacements = self.replacements.0.into_iter();
        replacements.map(|replacement| replacement.original)
    }

    /// Redacts a body as UTF-8, and then in each other charset that it may be in.
    fn replace_in_body(
        &mut self,
        body: &Bytes,
        charset: &'static Encoding,
        kind: TextKind,
    ) -> Bytes {
        let mut redacted = Vec::with_capacity(body.len());
        for chunk in body.utf8_chunks() {
            redacted.extend_from_slice(self.replace(chunk.valid(), kind).as_bytes());
            redacted.extend_from_slice(chunk.invalid());
        }
        let other_charsets: &[&'static Encoding] = if body.contains(&0) {
            // A body that does not declare UTF-16 still reaches an event, as base64.
            &[UTF_16LE, UTF_16BE]
        } else if charset == UTF_8 {
            &[]
        } else {
            &[charset]
        };
        for &charset in other_charsets {
            let (text, _) = charset.decode_without_bom_handling(&redacted);
            let replaced = self.replace(&text, kind);
            if replaced != text {
                redacted = encode(&replaced, charset);
            }
        }
        redacted.into()
    }

    fn replace(&mut self, text: &str, kind: TextKind) -> String {
        if self.secrets.0.is_empty() {
            return text.into();
        }
        if kind == TextKind::Data {
            return self.replace_in_data(text).into();
        }
        let everywhere = text.char_indices().map(|(at, _)| at);
        self.replace_matches(text, everywhere, |secret, start| {
            secret.end_of_match(text, start, kind)
        })
        .into()
    }

    /// Redacts a successful body. That may be large, so only the indices are tried at which a
    /// credential could begin.
    fn replace_in_data<'t>(&mut self, text: &'t str) -> Cow<'t, str> {
        let parameter_starts = parameter_value_starts(text);
        let mut starts = parameter_starts.clone();
        for secret in self.secrets.0.iter() {
            if secret.hidden_in == HiddenIn::Data {
                starts.extend(escapes::possible_starts(text, &secret.value));
            }
        }
        starts.sort_unstable();
        self.replace_matches(text, starts, |secret, start| {
            let end = secret.end_of_match(text, start, TextKind::Data)?;
            let starts_parameter = parameter_starts.binary_search(&start).is_ok();
            if secret.is_hidden_in_data(&text[end..], starts_parameter) {
                Some(end)
            } else {
                None
            }
        })
    }

    /// Tries the secrets at each of the ascending `starts`, and replaces the first one for which
    /// `end_of_match` returns an index.
    fn replace_matches<'t>(
        &mut self,
        text: &'t str,
        starts: impl IntoIterator<Item = usize>,
        end_of_match: impl Fn(&Secret, usize) -> Option<usize>,
    ) -> Cow<'t, str> {
        let mut redacted = String::new();
        let mut copied_up_to = 0;
        for start in starts {
            if start < copied_up_to {
                continue;
            }
            for secret in self.secrets.0.iter() {
                if let Some(end) = end_of_match(secret, start) {
                    let placeholder = self.replacements.record(&secret.name, &text[start..end]);
                    redacted.push_str(&text[copied_up_to..start]);
                    redacted.push_str(&placeholder);
                    copied_up_to = end;
                    break;
                }
            }
        }
        if copied_up_to == 0 {
            return text.into();
        }
        (redacted + &text[copied_up_to..]).into()
    }
}

/// What a redactor has hidden so far, in the order in which it was first found.
#[derive(Clone, Default)]
struct Replacements(Vec<Replacement>);

#[derive(Clone)]
struct Replacement {
    placeholder: String,
    /// The text that the placeholder stands for. It is a secret as the server has escaped it.
    original: String,
}

impl Replacements {
    /// Returns the placeholder for `original`, adding one if the text is new. Different texts of
    /// one name are told apart by a number, as in `${KEY~1}`.
    fn record(&mut self, name: &str, original: &str) -> String {
        if let Some(known) = self.0.iter().find(|known| known.original == original) {
            return known.placeholder.clone();
        }
        let mut placeholder = format_placeholder(name);
        if self.0.iter().any(|known| known.placeholder == placeholder) {
            placeholder = format_placeholder(&format!("{name}~{}", self.0.len()));
        }
        self.0.push(Replacement {
            placeholder: placeholder.clone(),
            original: original.into(),
        });
        placeholder
    }
}

fn format_placeholder(name: &str) -> String {
    format!("${{{name}}}")
}

/// Returns the index at which the value of each parameter of each link begins, in order.
fn parameter_value_starts(text: &str) -> Vec<usize> {
    let mut starts = Vec::new();
    let mut query_end = 0;
    for question_mark in memchr_iter(b'?', text.as_bytes()) {
        if question_mark < query_end {
            continue;
        }
        let rest = &text[question_mark..];
        let length = rest.find(['"', '\'', '<', ' ', '\n']).unwrap_or(rest.len());
        let query = &rest[..length];
        // Some JSON encoders write `=` as an escape.
        let equals_signs = query
            .match_indices('=')
            .chain(query.match_indices("\\u003d"));
        for (offset, sign) in equals_signs {
            starts.push(question_mark + offset + sign.len());
        }
        query_end = question_mark + length;
    }
    starts.sort_unstable();
    starts
}

/// Encodes a text in any charset. encoding_rs on its own writes every one but UTF-16.
fn encode(text: &str, charset: &'static Encoding) -> Vec<u8> {
    if charset == UTF_16LE {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    } else if charset == UTF_16BE {
        text.encode_utf16().flat_map(u16::to_be_bytes).collect()
    } else {
        let (bytes, _, _) = charset.encode(text);
        bytes.into_owned()
    }
}
