//! Rewrites the source of a template so that some of its variables are kept. For example,
//! `watermark | default(now)` becomes `watermark | default(_kept('DIGEST-0', now))`.
//!
//! The names like `DIGEST-0` are stored, so neither the digest nor the numbering may change. All
//! indices here count [`Tokens`].

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use minijinja::machinery::Token;
use sha2::{Digest, Sha256};

use super::KEEP_FUNCTION;
use crate::model::request::ITEM_VARIABLES;
use crate::model::request::tokens::{Tokens, tokenize};

/// The name of a kept value starts with this many bytes of its template's SHA-256.
const DIGEST_BYTES: usize = 8;

/// Rewrites a template to keep the variables in whatever stands in for a missing `watermark`.
/// The values are named after `written`, the template's text in the config, so an edit there starts
/// afresh.
pub fn keep_defaults(source: String, written: &str) -> Result<String> {
    if !source.contains("watermark") {
        return Ok(source);
    }
    let tokens = tokenize(&source)?;
    let mut in_defaults = BTreeSet::new();
    for at in 0..tokens.count() {
        if is_variable(&tokens, at, &["watermark"]) {
            in_defaults.extend(defaults_of(&tokens, at).into_iter().flatten());
        }
    }
    Ok(wrap_variables(&source, &tokens, in_defaults, written))
}

/// Rewrites a template to keep all of its variables. The values are named after `written`, the
/// template's text in the config.
pub fn keep_all(source: String, written: &str) -> Result<String> {
    let tokens = tokenize(&source)?;
    Ok(wrap_variables(&source, &tokens, 0..tokens.count(), written))
}

/// Returns the ranges of tokens that are used in place of the `watermark` at this index.
fn defaults_of(tokens: &Tokens, watermark: usize) -> Vec<Range<usize>> {
    let mut defaults = Vec::new();
    // This follows the members, filters and tests that are applied to the watermark.
    let mut at = watermark + 1;
    loop {
        match tokens.get(at) {
            Some(Token::Dot | Token::Pipe) => at += 2,
            Some(Token::Ident("is")) if tokens.identifier(at + 1) == Some("defined") => at += 2,
            Some(Token::ParenClose) => at += 1,
            Some(Token::ParenOpen | Token::BracketOpen) => {
                let end = end_of_group(tokens, at + 1);
                if matches!(tokens.identifier(at - 1), Some("default" | "d")) {
                    defaults.push(at..end);
                }
                at = end + 1;
            }
            _ => break,
        }
    }
    let is_condition = tokens.identifier(watermark - 1) == Some("if");
    match tokens.get(at) {
        Some(Token::Ident("or")) => defaults.push(at..end_of_group(tokens, at)),
        Some(Token::Ident("else")) if is_condition => defaults.push(at..end_of_group(tokens, at)),
        Some(Token::BlockEnd) if is_condition => defaults.extend(else_block(tokens, at)),
        _ => {}
    }
    defaults
}

/// Returns the index of the bracket or the end of tag that closes what `start` is inside of.
fn end_of_group(tokens: &Tokens, start: usize) -> usize {
    let mut depth = 0;
    let mut at = start;
    while let Some(token) = tokens.get(at) {
        match token {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose if depth > 0 => depth -= 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose => return at,
            Token::VariableEnd | Token::BlockEnd => return at,
            _ => {}
        }
        at += 1;
    }
    tokens.count()
}

/// Returns the tokens from `{% else %}` to `{% endif %}` of the `if` whose tag ends at `start`.
fn else_block(tokens: &Tokens, start: usize) -> Option<Range<usize>> {
    let mut depth = 0;
    let mut else_tag = None;
    for at in start..tokens.count() {
        if !matches!(tokens.get(at), Some(Token::BlockStart)) {
            continue;
        }
        match tokens.identifier(at + 1) {
            // A `for` may have an `else` too.
            Some("if" | "for") => depth += 1,
            Some("endif" | "endfor") if depth > 0 => depth -= 1,
            Some("else") if depth == 0 => else_tag = Some(at),
            Some("endif") => return Some(else_tag?..at),
            _ => {}
        }
    }
    None
}

/// Returns whether the token at this index reads a variable with one of the `names`.
fn is_variable(tokens: &Tokens, at: usize, names: &[&str]) -> bool {
    let Some(name) = tokens.identifier(at) else {
        return false;
    };
    let is_member_or_filter = matches!(tokens.get(at - 1), Some(Token::Dot | Token::Pipe));
    let is_assigned = matches!(tokens.get(at + 1), Some(Token::Assign));
    names.contains(&name) && !is_member_or_filter && !is_assigned
}

/// Returns the source with a call of [`KEEP_FUNCTION`] around each variable that can be kept and is
/// at one of the ascending `indices`. The call includes the members that follow the variable.
fn wrap_variables(
    source: &str,
    tokens: &Tokens,
    indices: impl IntoIterator<Item = usize>,
    written: &str,
) -> String {
    let names = keepable_names(tokens);
    let variables = indices
        .into_iter()
        .filter(|&at| is_variable(tokens, at, &names));
    let digest = hex::encode(&Sha256::digest(written)[..DIGEST_BYTES]);
    let mut rewritten = String::new();
    let mut copied_up_to = 0;
    for (number, at) in variables.enumerate() {
        let range = tokens.source_range(at, last_member(tokens, at));
        let variable = &source[range.clone()];
        rewritten += &source[copied_up_to..range.start];
        rewritten += &format!("{KEEP_FUNCTION}('{digest}-{number}', {variable})");
        copied_up_to = range.end;
    }
    rewritten + &source[copied_up_to..]
}

/// Returns the variables that can be kept: `now`, those of an item, and those the template sets.
fn keepable_names<'a>(tokens: &Tokens<'a>) -> Vec<&'a str> {
    let mut names = vec!["now"];
    names.extend(ITEM_VARIABLES);
    for at in 0..tokens.count() {
        if tokens.identifier(at) == Some("set")
            && let Some(name) = tokens.identifier(at + 1)
        {
            names.push(name);
        }
    }
    names
}

/// Returns the index of the last name in a path like `item.owner.id` that begins at `start`.
fn last_member(tokens: &Tokens, start: usize) -> usize {
    let mut last = start;
    while matches!(tokens.get(last + 1), Some(Token::Dot)) && tokens.identifier(last + 2).is_some()
    {
        last += 2;
    }
    last
}
