//! Expands `${VAR}`, `${VAR:-default}`, `${secret:VAR}`, `${file:path}` and `${each.FIELD}` in the
//! config's strings.
//!
//! The result is an [`Expanded`] string, a list of [`Piece`]s that still tells what the user wrote
//! from what a variable inserted.

use std::ops::Range;

use anyhow::Result;
use percent_encoding::percent_decode_str;

use super::lookup::{look_up, split_reference};
use super::value::ConfigValue;
use crate::base::secrets::{Secrets, ends_in_credential_name, named_credentials};

/// A shorter value of a parameter is more likely a field's name, as in `?key=id`.
const MIN_PARAMETER_CREDENTIAL_LENGTH: usize = 8;

/// A string whose inserted parts are still apart, so that they never become code.
pub struct Expanded {
    pub(super) pieces: Vec<Piece>,
}

/// One part of an [`Expanded`] string.
pub(super) enum Piece {
    /// Text that stands in the config outside any variable.
    Written(String),
    /// The value of an environment variable, or the content of a file.
    Variable {
        text: String,
        /// The name under which the value is redacted.
        name: String,
        /// Whether `secret:`, or the name of the variable or its parameter, marks a credential.
        is_credential: bool,
        /// The value of an entry has variables of its own, and each is a secret by itself.
        inner: Option<Box<Expanded>>,
    },
    /// The default in `${VAR:-default}`, or the name of an entry. Neither is a secret.
    Default {
        text: String,
        /// Whether the name of its parameter marks a credential.
        is_credential: bool,
    },
    /// A variable that is not set, which is allowed only offline.
    Unset { placeholder: String, reason: String },
}

impl Piece {
    /// Returns what the piece adds to the string.
    pub(super) fn text(&self) -> &str {
        match self {
            Self::Written(text) | Self::Variable { text, .. } | Self::Default { text, .. } => text,
            Self::Unset { placeholder, .. } => placeholder,
        }
    }

    pub(super) fn is_credential(&self) -> bool {
        match self {
            Self::Variable { is_credential, .. } | Self::Default { is_credential, .. } => {
                *is_credential
            }
            Self::Written(_) | Self::Unset { .. } => false,
        }
    }

    fn mark_as_credential(&mut self) {
        if let Self::Variable { is_credential, .. } | Self::Default { is_credential, .. } = self {
            *is_credential = true;
        }
    }
}

impl Expanded {
    /// Splits the string of `value` at its variables, and looks each of them up.
    pub(super) fn new(written: &str, value: &ConfigValue) -> Result<Self> {
        let mut pieces = Vec::new();
        let mut rest = written;
        while rest.contains('$')
            && let Some((before, after)) = rest.split_once("${")
        {
            if let Some(before) = before.strip_suffix('$') {
                // `$${` is the escape for the text `${`.
                pieces.push(Piece::Written(format!("{before}${{")));
                rest = after;
            } else if after.starts_with('{') {
                // This is a dollar sign in front of a template's `{{`.
                pieces.push(Piece::Written(format!("{before}${{")));
                rest = after;
            } else {
                let (reference, after) = split_reference(after, value)?;
                let mut piece = look_up(&reference, value)?;
                if ends_in_credential_name(before) {
                    piece.mark_as_credential();
                }
                pieces.push(Piece::Written(before.into()));
                pieces.push(piece);
                rest = after;
            }
        }
        pieces.push(Piece::Written(rest.into()));
        pieces.retain(|piece| !matches!(piece, Piece::Written(text) if text.is_empty()));
        Ok(Self { pieces })
    }

    /// Returns the string with each variable's value in its place, and nothing escaped.
    pub fn to_text(&self) -> String {
        self.pieces.iter().map(Piece::text).collect()
    }

    /// Returns why the first unset variable has no value, if there is such a variable.
    pub(super) fn first_unset_reason(&self) -> Option<&str> {
        self.pieces.iter().find_map(|piece| match piece {
            Piece::Unset { reason, .. } => Some(reason.as_str()),
            _ => None,
        })
    }

    /// Adds the values of the variables to `secrets`, and any credential among the parameters. If
    /// the string goes into a URL, `url_prefix` is what stands before it there.
    pub fn add_secrets_to(&self, secrets: &mut Secrets, url_prefix: Option<&str>) {
        let mut url_prefix = url_prefix.map(str::to_owned);
        for piece in &self.pieces {
            if let Piece::Variable {
                inner: Some(inner), ..
            } = piece
            {
                inner.add_secrets_to(secrets, url_prefix.as_deref());
            }
            match piece {
                Piece::Written(text) => {
                    if let Some(prefix) = &mut url_prefix {
                        advance_url_prefix(prefix, text);
                    }
                }
                Piece::Variable { text, name, .. } if piece.is_credential() => {
                    secrets.add_credential(name, text, url_prefix.as_deref());
                }
                Piece::Variable { text, name, .. } => {
                    secrets.add(name, text, url_prefix.as_deref());
                }
                Piece::Default { .. } | Piece::Unset { .. } => {}
            }
        }
        add_parameter_credentials(&self.to_text(), secrets);
    }

    /// Returns the text without anything that changes when a credential is rotated.
    pub(super) fn without_credentials(&self) -> String {
        let kept_pieces = self.pieces.iter().filter(|piece| !piece.is_credential());
        let mut text: String = kept_pieces.map(Piece::text).collect();
        let ranges: Vec<_> = named_credentials(&text).map(|(_, range)| range).collect();
        for range in ranges.into_iter().rev() {
            text.replace_range(range, "");
        }
        if let Some(range) = find_userinfo(&text) {
            text.replace_range(range, "");
        }
        text
    }
}

/// Moves `prefix` past the written `text`. It keeps as much as a link will repeat in front of a
/// secret: the parameter's name, or the last segment of the path.
fn advance_url_prefix(prefix: &mut String, text: &str) {
    let segment_start = text.trim_end_matches('/').rfind('/');
    let parameter_start = text.rfind(['?', '&', '}']).map(|offset| offset + 1);
    match parameter_start.max(segment_start) {
        Some(start) => *prefix = text[start..].into(),
        None => prefix.push_str(text),
    }
}

/// Adds the values of parameters like `api_key`, which a whole URL may have whether it is typed in
/// or comes from one variable.
fn add_parameter_credentials(text: &str, secrets: &mut Secrets) {
    for (name, range) in named_credentials(text) {
        let encoded = &text[range];
        if encoded.len() >= MIN_PARAMETER_CREDENTIAL_LENGTH && !encoded.contains('{') {
            let value = percent_decode_str(encoded).decode_utf8_lossy();
            secrets.add_credential(name, &value, Some(&format!("{name}=")));
        }
    }
}

/// Returns where `user:password` is in a URL like `https://user:password@host`.
fn find_userinfo(url: &str) -> Option<Range<usize>> {
    let start = url.find("://")? + "://".len();
    let authority = url[start..].split(['/', '?']).next()?;
    let length = authority.rfind('@')?;
    Some(start..start + length)
}
