//! `${VAR}`, `${VAR:-default}`, `${secret:VAR}` and `${file:path}` in the config's strings.

use std::env::VarError;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use super::Purpose;
use super::document::Document;
use crate::base::secrets::{
    Secrets, ends_in_credential_name, named_credentials, names_a_credential,
};

/// A string whose inserted parts are still apart, so that they never become code.
pub struct Expanded(pub Vec<Piece>);

pub enum Piece {
    Written(String),
    /// A default has no `secret_name`: it is there to read in the config.
    Inserted {
        text: String,
        secret_name: Option<String>,
        /// Whether `secret:`, or the name of its variable or parameter, says that it is one.
        is_credential: bool,
    },
    /// Offline only: `text` is a placeholder.
    Unset {
        text: String,
        why: String,
    },
}

impl Expanded {
    pub fn new(written: &str, document: &Document) -> Result<Self> {
        let (mut pieces, mut rest) = (Vec::new(), written);
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                pieces.push(Piece::Written(format!("{before}${{")));
                rest = after;
            } else if after.starts_with('{') {
                // A dollar sign in front of a template's `{{`.
                pieces.push(Piece::Written(format!("{before}${{")));
                rest = after;
            } else {
                let (reference, after) = after
                    .split_once('}')
                    .context("`${` is not closed; write `$${` for the text itself")?;
                let mut piece = look_up(reference, document)?;
                if let Piece::Inserted { is_credential, .. } = &mut piece {
                    *is_credential |= ends_in_credential_name(before);
                }
                pieces.extend([Piece::Written(before.into()), piece]);
                rest = after;
            }
        }
        pieces.push(Piece::Written(rest.into()));
        pieces.retain(|piece| !matches!(piece, Piece::Written(text) if text.is_empty()));
        Ok(Self(pieces))
    }

    pub fn to_text(&self) -> String {
        self.0
            .iter()
            .map(
                |(Piece::Written(text)
                 | Piece::Inserted { text, .. }
                 | Piece::Unset { text, .. })| text.as_str(),
            )
            .collect()
    }

    pub fn first_unset(&self) -> Option<&str> {
        self.0.iter().find_map(|piece| {
            if let Piece::Unset { why, .. } = piece {
                Some(why.as_str())
            } else {
                None
            }
        })
    }

    /// `lead` is what stands before this string, if it goes into a URL.
    pub fn add_secrets_to(&self, secrets: &mut Secrets, lead: Option<&str>) {
        let mut lead = lead.map(str::to_owned);
        for piece in &self.0 {
            match piece {
                Piece::Written(text) => {
                    // As much as a link will repeat: the parameter's name, or the path's last step.
                    let path_step = text.trim_end_matches('/').rfind('/');
                    let start = text.rfind(['?', '&', '}']).map(|at| at + 1).max(path_step);
                    lead = lead.map(|lead| start.map_or(lead + text, |start| text[start..].into()));
                }
                Piece::Inserted {
                    text,
                    secret_name: Some(name),
                    is_credential: true,
                } => secrets.add_credential(name, text, lead.as_deref()),
                Piece::Inserted {
                    text,
                    secret_name: Some(name),
                    ..
                } => secrets.add(name, text, lead.as_deref()),
                _ => {}
            }
        }
        // A whole URL, typed in or from one variable, may have a parameter like `api_key`.
        let text = self.to_text();
        for (name, span) in named_credentials(&text) {
            // A short value is rather a field's name, as in `?key=id`.
            if span.len() >= 8 && !text[span.clone()].contains('{') {
                let value = percent_encoding::percent_decode_str(&text[span]).decode_utf8_lossy();
                secrets.add_credential(name, &value, Some(&format!("{name}=")));
            }
        }
    }

    /// Returns the text without anything that changes when a credential is rotated.
    pub fn without_credentials(&self) -> String {
        let texts = self.0.iter().map(|piece| match piece {
            Piece::Inserted {
                is_credential: true,
                ..
            } => "",
            Piece::Written(text) | Piece::Inserted { text, .. } | Piece::Unset { text, .. } => text,
        });
        let mut text: String = texts.collect();
        let places: Vec<_> = named_credentials(&text).map(|(_, span)| span).collect();
        for span in places.into_iter().rev() {
            text.replace_range(span, "");
        }
        let login = text.find("://").and_then(|scheme| {
            let authority = text[scheme + 3..].split(['/', '?']).next()?;
            Some(scheme + 3..scheme + 3 + authority.rfind('@')?)
        });
        text.replace_range(login.unwrap_or_default(), "");
        text
    }
}

fn look_up(reference: &str, document: &Document) -> Result<Piece> {
    // In `${secret:-default}`, `secret` is the variable.
    let marked = reference
        .strip_prefix("secret:")
        .filter(|rest| !rest.starts_with('-'));
    let reference = marked.unwrap_or(reference);
    let inserted = |text: String, name: &str| Piece::Inserted {
        text,
        secret_name: Some(name.into()),
        is_credential: marked.is_some() || names_a_credential(name),
    };
    let unset = |error: Error| match document.purpose {
        Purpose::Polling => Err(error),
        Purpose::Offline => Ok(Piece::Unset {
            text: format!("${{{reference}}}"),
            why: format!("{error:#}"),
        }),
    };
    if let Some(path) = reference.strip_prefix("file:") {
        let path = document.directory().join(path);
        return match std::fs::read_to_string(&path)
            .with_context(|| format!("cannot read {}", path.display()))
        {
            Ok(text) => {
                // Editors add both, and neither is part of a token.
                let text = text
                    .trim_start_matches('\u{FEFF}')
                    .trim_end_matches(['\r', '\n'])
                    .to_owned();
                Ok(inserted(text, reference))
            }
            Err(error) => unset(error),
        };
    }
    let (name, default) = reference
        .split_once(":-")
        .map_or((reference, None), |(name, default)| (name, Some(default)));
    ensure!(
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        "`${{{reference}}}` is none of `${{VAR}}`, `${{VAR:-default}}`, `${{secret:VAR}}` and `${{file:path}}`; write `$${{` for the text itself"
    );
    match ((document.environment)(name), default) {
        (Err(VarError::NotUnicode(_)), _) => {
            bail!("the environment variable {name} is not valid UTF-8")
        }
        (Ok(text), default) if !text.is_empty() || default.is_none() => Ok(inserted(text, name)),
        (_, Some(default)) => Ok(Piece::Inserted {
            text: default.into(),
            secret_name: None,
            is_credential: false,
        }),
        (_, None) => unset(anyhow!("the environment variable {name} is not set")),
    }
}
