//! `${VAR}`, `${VAR:-default}` and `${file:path}` in the config's strings.

use std::env::VarError;

use anyhow::{Context, Result, bail, ensure};

use super::document::Document;
use crate::secrets::Secrets;

/// A string whose inserted parts are still apart, so that they never become code.
pub struct Expanded(pub Vec<Piece>);

pub enum Piece {
    Written(String),
    /// A default has no `secret_name`: it is there to read in the config.
    Inserted {
        text: String,
        secret_name: Option<String>,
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
                pieces.extend([Piece::Written(before.into()), look_up(reference, document)?]);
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
            .map(|(Piece::Written(text) | Piece::Inserted { text, .. })| text.as_str())
            .collect()
    }

    pub fn add_secrets_to(&self, secrets: &mut Secrets) {
        for piece in &self.0 {
            if let Piece::Inserted { text, secret_name: Some(name) } = piece {
                secrets.add(name, text);
            }
        }
    }
}

fn look_up(reference: &str, document: &Document) -> Result<Piece> {
    if let Some(path) = reference.strip_prefix("file:") {
        let path = document.folder().join(path);
        let text = std::fs::read_to_string(&path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        // Editors add both, and neither is part of a token.
        let text = text.trim_start_matches('\u{FEFF}').trim_end_matches(['\r', '\n']).to_owned();
        return Ok(Piece::Inserted { text, secret_name: Some(reference.into()) });
    }
    let (name, default) = reference
        .split_once(":-")
        .map_or((reference, None), |(name, default)| (name, Some(default)));
    ensure!(
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        "`${{{reference}}}` is none of `${{VAR}}`, `${{VAR:-default}}` and `${{file:path}}`; write `$${{` for the text itself"
    );
    Ok(match ((document.environment)(name), default) {
        (Err(VarError::NotUnicode(_)), _) => {
            bail!("the environment variable {name} is not valid UTF-8")
        }
        (Ok(text), default) if !text.is_empty() || default.is_none() => {
            Piece::Inserted { text, secret_name: Some(name.into()) }
        }
        (_, Some(default)) => Piece::Inserted { text: default.into(), secret_name: None },
        (_, None) => bail!("the environment variable {name} is not set"),
    })
}
