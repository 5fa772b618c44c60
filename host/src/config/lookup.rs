//! Finds the value of one `${…}`: in the environment, in a file or in the entry of `each`.

use std::borrow::Cow;
use std::env::VarError;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use toml::de::DeValue;

use super::Purpose;
use super::entries::Fields;
use super::value::ConfigValue;
use super::variables::Piece;
use crate::base::secrets::is_credential_name;

/// This is the one variable that may stand within another, as in `${file:keys/${each.name}}`.
const ENTRY_NAME: &str = "${each.name}";

/// Splits the text after a `${` into the reference and what follows its `}`.
pub(super) fn split_reference<'t>(
    text: &'t str,
    value: &ConfigValue,
) -> Result<(Cow<'t, str>, &'t str)> {
    let is_end = |at: &usize| !text[..=*at].ends_with(ENTRY_NAME);
    let end = text.match_indices('}').map(|(at, _)| at).find(is_end);
    let end = end.context("`${` is not closed; write `$${` for the text itself")?;
    let (reference, after) = (&text[..end], &text[end + 1..]);
    ensure!(
        !reference.replace(ENTRY_NAME, "").contains("${each."),
        "of an entry, only `{ENTRY_NAME}` may stand inside another variable"
    );
    if !reference.contains(ENTRY_NAME) {
        return Ok((reference.into(), after));
    }
    let name = look_up_in_entry("name", None, value)?;
    Ok((reference.replace(ENTRY_NAME, name.text()).into(), after))
}

/// Returns the piece for a `reference`, which is the text between `${` and `}`.
pub(super) fn look_up(reference: &str, value: &ConfigValue) -> Result<Piece> {
    match reference.strip_prefix("secret:") {
        // In `${secret:-default}`, `secret` is the variable.
        Some(unmarked) if !unmarked.starts_with('-') => {
            let mut piece = look_up_unmarked(unmarked, value)?;
            if let Piece::Variable { is_credential, .. } = &mut piece {
                *is_credential = true;
            }
            Ok(piece)
        }
        _ => look_up_unmarked(reference, value),
    }
}

/// Returns the piece for a `reference` that has no `secret:` in front.
fn look_up_unmarked(reference: &str, value: &ConfigValue) -> Result<Piece> {
    let document = value.document;
    if let Some(path) = reference.strip_prefix("file:") {
        return match read_secret_file(path, value) {
            Ok(text) => Ok(variable(reference, text)),
            Err(error) => placeholder_if_offline(reference, error, document.reading.purpose),
        };
    }

    let (name, default) = match reference.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (reference, None),
    };
    if let Some(field) = name.strip_prefix("each.") {
        return look_up_in_entry(field, default, value);
    }
    ensure!(
        is_variable_name(name),
        "`${{{reference}}}` is none of `${{VAR}}`, `${{VAR:-default}}`, `${{secret:VAR}}` and \
         `${{file:path}}`; write `$${{` for the text itself"
    );
    match ((document.reading.environment)(name), default) {
        (Err(VarError::NotUnicode(_)), _) => {
            bail!("the environment variable {name} is not valid UTF-8")
        }
        (Ok(text), _) if !text.is_empty() || default.is_none() => Ok(variable(name, text)),
        (_, Some(default)) => Ok(Piece::Default {
            text: default.into(),
            is_credential: false,
        }),
        (_, None) => {
            let error = anyhow!("the environment variable {name} is not set");
            placeholder_if_offline(reference, error, document.reading.purpose)
        }
    }
}

/// Returns the piece for `${each.FIELD}`.
fn look_up_in_entry(field: &str, default: Option<&str>, value: &ConfigValue) -> Result<Piece> {
    let name = format!("each.{field}");
    let Some(entry) = value.entry else {
        bail!("there is no `${{{name}}}`, since no `each` applies to this table");
    };
    let public = |text: &str| Piece::Default {
        text: text.into(),
        is_credential: false,
    };
    if field == "name" {
        return Ok(public(entry.name));
    }
    let written = match (entry.field(field), default) {
        (Ok(written), _) => written,
        (Err(_), Some(default)) => return Ok(public(default)),
        (Err(error), None) if matches!(entry.fields, Fields::Placeholders) => {
            return placeholder_if_offline(&name, error, Purpose::Offline);
        }
        (Err(error), None) => return Err(error),
    };
    let mut is_credential = is_credential_name(field);
    let mut inner = None;
    let text = match written.node {
        DeValue::String(_) => {
            let expanded = written.expanded()?;
            if let Some(reason) = expanded.first_unset_reason() {
                return placeholder_if_offline(
                    &name,
                    Error::msg(reason.to_owned()),
                    Purpose::Offline,
                );
            }
            is_credential |= expanded.pieces.iter().any(Piece::is_credential);
            inner.insert(Box::new(expanded)).to_text()
        }
        DeValue::Array(_) | DeValue::Table(_) => {
            return Err(written.expected("a string, number or boolean"));
        }
        _ => written.json()?.plain_text().into_owned(),
    };
    match default {
        Some(default) if text.is_empty() => Ok(public(default)),
        _ => Ok(Piece::Variable {
            text,
            name,
            is_credential,
            inner,
        }),
    }
}

fn variable(name: &str, text: String) -> Piece {
    Piece::Variable {
        text,
        name: name.into(),
        is_credential: is_credential_name(name),
        inner: None,
    }
}

fn placeholder_if_offline(reference: &str, error: Error, purpose: Purpose) -> Result<Piece> {
    match purpose {
        Purpose::Polling | Purpose::Probing => Err(error),
        Purpose::Offline => Ok(Piece::Unset {
            placeholder: format!("${{{reference}}}"),
            reason: format!("{error:#}"),
        }),
    }
}

fn read_secret_file(path: &str, value: &ConfigValue) -> Result<String> {
    let path = value.document.directory().join(path);
    let content = value.read_file(&path).map_err(Error::msg);
    let text = content
        .and_then(|content| Ok(String::from_utf8(content)?))
        .with_context(|| format!("cannot read {}", path.display()))?;
    // Editors add a byte order mark and a final line break, and neither is part of a token.
    let text = text.trim_start_matches('\u{FEFF}');
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
