//! One [`Secret`], and the rules for when a piece of text counts as an occurrence of it. They
//! depend on where the secret is hidden ([`HiddenIn`]) and on the kind of text ([`TextKind`]).

use super::escapes;
use super::names::is_credential_name;

/// A shorter value turns up by chance, so it is hidden only as a whole word. The comments here call
/// a secret of at least this length "long".
pub(super) const MIN_DISTINCTIVE_LENGTH: usize = 8;

/// Any of these ends the value of a link's parameter in a body.
const PARAMETER_ENDS: [char; 11] = ['&', '#', '"', '\'', '<', '>', '\\', ' ', '\n', '\r', ','];

/// One value to hide.
#[derive(Clone, PartialEq, Hash)]
pub(super) struct Secret {
    /// The name in its placeholder, such as `API_TOKEN` in `${API_TOKEN}`.
    pub name: String,
    pub value: String,
    /// The text before the value if it is sent in the URL, such as `key=`.
    pub url_prefix: Option<String>,
    pub hidden_in: HiddenIn,
}

/// Where a secret is hidden. Each variant includes the ones before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum HiddenIn {
    /// It is hidden in messages and recordings. This is all that an ordinary variable gets.
    Messages,
    /// It is also hidden in the headers and error bodies that hooks see.
    Hooks,
    /// It is also hidden where it is a parameter of a link in a successful body.
    Links,
    /// It is hidden anywhere in a successful body.
    Data,
}

/// The kind of text that is being redacted. It decides how sure a match must be: a message can
/// spare a "10", while a hook that counts pages cannot.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TextKind {
    /// In a message, long secrets are hidden anywhere, and short ones as whole words.
    Message,
    /// In a URL, long secrets are hidden anywhere, and short ones where the request had them.
    Url,
    /// In a header, a JSON value or an error body, long secrets are hidden anywhere. A short one is
    /// hidden only after its URL prefix, and only if that names a credential.
    Value,
    /// In a successful body, a match must be as sure as in a value, and only credentials are
    /// hidden: distinctive ones anywhere, and others as a parameter of a link.
    Data,
}

impl Secret {
    /// Returns the index after the secret if it occurs at `start`, surely enough for this kind of
    /// text.
    pub fn end_of_match(&self, text: &str, start: usize, kind: TextKind) -> Option<usize> {
        let end = start + escapes::match_length(&text[start..], &self.value)?;
        let is_long = self.value.len() >= MIN_DISTINCTIVE_LENGTH;
        if is_long || self.is_sure_short_match(&text[..start], &text[end..], kind) {
            Some(end)
        } else {
            None
        }
    }

    /// Returns whether a match in a successful body is to be hidden. `after` is the text that
    /// follows it, and `starts_parameter` says whether it starts the value of a link's parameter.
    pub fn is_hidden_in_data(&self, after: &str, starts_parameter: bool) -> bool {
        let ends_parameter = after.is_empty() || after.starts_with(PARAMETER_ENDS);
        match self.hidden_in {
            HiddenIn::Messages | HiddenIn::Hooks => false,
            HiddenIn::Links => starts_parameter && ends_parameter,
            HiddenIn::Data => true,
        }
    }

    /// Returns whether the text around a match of a short secret shows that it is not chance.
    fn is_sure_short_match(&self, before: &str, after: &str, kind: TextKind) -> bool {
        if after.starts_with(is_word_character) {
            return false;
        }
        match kind {
            TextKind::Message => {
                !before.ends_with(is_word_character) || self.follows_url_prefix(before)
            }
            TextKind::Url => self.follows_url_prefix(before),
            TextKind::Value | TextKind::Data => {
                self.follows_url_prefix(before)
                    && self.url_prefix.as_deref().is_some_and(is_credential_name)
            }
        }
    }

    /// Returns whether `before` ends in the URL prefix. The end of a longer word does not count, so
    /// `page_size=` is not `size=`.
    fn follows_url_prefix(&self, before: &str) -> bool {
        let prefix = match self.url_prefix.as_deref() {
            None | Some("") => return false,
            Some(prefix) => prefix,
        };
        let Some(before_prefix) = before.strip_suffix(prefix) else {
            return false;
        };
        let continues_word =
            before_prefix.ends_with(is_word_character) && prefix.starts_with(is_word_character);
        !continues_word
    }
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}
